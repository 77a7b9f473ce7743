//! The tree of lanes: which are open, and who carries each. A lane is known by its place in the order of opening.

use std::collections::HashMap;

use super::output::Output;
use super::text::LaneText;
use crate::proto::{Activity, Lane, State, event::Kind};

pub(super) const MAIN: usize = 0;

pub(super) struct Lanes {
    entries: Vec<Entry>,
    by_id: HashMap<String, usize>,
    limit: usize,
    /// A lane was refused for being one too many.
    pub(super) overflowed: bool,
    /// How many bytes all lanes have assembled.
    size: usize,
    status_data_size: usize,
    open: usize,
    open_on_stream: usize,
    open_in_background: usize,
    /// The stream's background lanes since they were last taken. Some may have settled.
    background: Vec<usize>,
    /// The lanes that the update being read has ended.
    ending: Vec<(usize, State)>,
    /// The lane of each sub-agent's artifact.
    by_artifact: HashMap<String, usize>,
    /// The lanes that have been handed the stream, latest last. Some may have settled.
    handed_over: Vec<usize>,
}

#[derive(Default)]
pub(super) struct Entry {
    pub(super) lane: Lane,
    pub(super) text: LaneText,
    /// The lane of the nested delegation that carries it. None if the agent's stream does.
    pub(super) child: Option<usize>,
    /// It is in the background, or beneath a lane that is.
    pub(super) outlives_outcome: bool,
    /// The agent says when it settles, so its call's result does not.
    pub(super) is_declared: bool,
    beneath: Vec<usize>,
}

impl Entry {
    pub(super) fn is_open(&self) -> bool {
        self.lane.state == i32::from(State::Working)
    }
}

impl std::ops::Index<usize> for Lanes {
    type Output = Entry;

    fn index(&self, index: usize) -> &Entry {
        &self.entries[index]
    }
}

impl Lanes {
    pub(super) fn new(limit: usize) -> Self {
        Lanes {
            entries: vec![Entry::default()],
            by_id: HashMap::new(),
            limit,
            overflowed: false,
            size: 0,
            status_data_size: 0,
            open: 0,
            open_on_stream: 0,
            open_in_background: 0,
            background: Vec::new(),
            ending: Vec::new(),
            by_artifact: HashMap::new(),
            handed_over: Vec::new(),
        }
    }

    pub(super) fn limit(&self) -> usize {
        self.limit
    }

    pub(super) fn size(&self) -> usize {
        self.size
    }

    pub(super) fn status_data_size(&self) -> usize {
        self.status_data_size
    }

    pub(super) fn any_open(&self) -> bool {
        self.open > 0
    }

    pub(super) fn any_open_on_stream(&self) -> bool {
        self.open_on_stream > 0
    }

    /// Whether the agent's stream carries an open background lane.
    pub(super) fn any_open_in_background(&self) -> bool {
        self.open_in_background > 0
    }

    /// Every lane but the main one.
    pub(super) fn iter(&self) -> impl Iterator<Item = &Lane> {
        self.entries.iter().skip(1).map(|entry| &entry.lane)
    }

    pub(super) fn find(&self, id: &str) -> Option<usize> {
        if id.is_empty() { Some(MAIN) } else { self.by_id.get(id).copied() }
    }

    /// The lane that has this artifact. A snapshot does not keep the metadata of the events that brought it.
    pub(super) fn holder_of(&self, artifact_id: &str) -> Option<usize> {
        let main = self.entries[MAIN].text.purpose_of(artifact_id).map(|_| MAIN);
        main.or_else(|| self.by_artifact.get(artifact_id).copied())
    }

    /// Whether any sub-agent has an artifact.
    pub(super) fn hold_artifacts(&self) -> bool {
        !self.by_artifact.is_empty()
    }

    pub(super) fn give_artifact(&mut self, artifact_id: &str, lane: usize) {
        self.by_artifact.insert(artifact_id.into(), lane);
    }

    /// Lets a lane speak in all events that name none, until it settles.
    pub(super) fn hand_over(&mut self, lane: usize) {
        self.handed_over.retain(|&earlier| earlier != lane && self.entries[earlier].is_open());
        self.handed_over.push(lane);
    }

    #[inline]
    pub(super) fn in_charge(&self) -> usize {
        self.handed_over.iter().copied().rfind(|&lane| self.entries[lane].is_open()).unwrap_or(MAIN)
    }

    /// The place that the next lane will have.
    pub(super) fn next(&self) -> usize {
        self.entries.len()
    }

    /// Lets `write` change a lane's text and add to its activities.
    #[inline]
    pub(super) fn write(
        &mut self,
        index: usize,
        out: &mut Output<'_>,
        write: impl FnOnce(&mut LaneText, &mut Vec<Activity>),
    ) {
        let Entry { lane, text, .. } = &mut self.entries[index];
        let others = (self.size - text.size(), self.status_data_size - text.status_data_size());
        out.show(&lane.id, |activities| write(text, activities));
        (self.size, self.status_data_size) = (others.0 + text.size(), others.1 + text.status_data_size());
    }

    /// Opens a lane with a new id, unless there are too many.
    pub(super) fn open(&mut self, lane: Lane, child: Option<usize>, out: &mut Output<'_>) -> Option<usize> {
        let index = self.entries.len();
        if index > self.limit {
            self.overflowed = true;
            return None;
        }
        let lane = Lane { state: State::Working.into(), ..lane };
        let parent = self.find(&lane.parent_id).unwrap_or(MAIN);
        let parent = &mut self.entries[parent];
        let outlives_outcome = lane.background || parent.outlives_outcome && parent.is_open();
        self.open += 1;
        if child.is_none() {
            parent.beneath.push(index);
            self.open_on_stream += 1;
            if lane.background {
                self.open_in_background += 1;
                self.background.push(index);
            }
        }
        self.by_id.insert(lane.id.clone(), index);
        out.announce(&lane.id, Kind::Lane(lane.clone()));
        self.entries.push(Entry { lane, child, outlives_outcome, ..Entry::default() });
        Some(index)
    }

    /// Takes what is learnt of one of the stream's lanes after it has spoken.
    pub(super) fn describe(&mut self, index: usize, name: &str, background: bool, is_declared: bool) {
        let entry = &mut self.entries[index];
        entry.is_declared |= is_declared;
        if !entry.is_open() {
            return;
        }
        if !name.is_empty() && (is_declared || entry.lane.name.is_empty()) {
            entry.lane.name = name.into();
        }
        if background && !entry.lane.background {
            (entry.lane.background, entry.outlives_outcome) = (true, true);
            self.open_in_background += 1;
            self.background.push(index);
        }
    }

    pub(super) fn take_background(&mut self) -> Vec<usize> {
        std::mem::take(&mut self.background)
    }

    /// Has a lane settle once the update being read is through, so that all that it says there comes before its end.
    pub(super) fn settle_later(&mut self, index: usize, state: State) {
        self.ending.push((index, state));
    }

    /// Settles the lanes that waited for the end of an update.
    #[inline]
    pub(super) fn end_update(&mut self, out: &mut Output<'_>) {
        for (lane, state) in std::mem::take(&mut self.ending) {
            self.settle_with_those_beneath(lane, state, out);
        }
    }

    /// Settles a lane, after the foreground lanes that the stream carries beneath it.
    fn settle_with_those_beneath(&mut self, index: usize, state: State, out: &mut Output<'_>) {
        let mut lanes = vec![index];
        let mut next = 0;
        while let Some(&lane) = lanes.get(next).filter(|_| self.entries[index].is_open()) {
            let beneath = self.entries[lane].beneath.iter().copied();
            lanes.extend(beneath.filter(|&lane| self.entries[lane].is_open() && !self.entries[lane].lane.background));
            next += 1;
        }
        lanes.into_iter().rev().for_each(|lane| self.settle(lane, state, out));
    }

    /// Settles the open lanes that `choose` gives a state for. The newest go first, so each precedes its parent.
    pub(super) fn settle_each(&mut self, out: &mut Output<'_>, choose: impl Fn(&Entry) -> Option<State>) {
        for index in (1..self.entries.len()).rev() {
            if let Some(state) = choose(&self.entries[index]) {
                self.settle(index, state, out);
            }
        }
    }

    /// Settles a lane, if it is open.
    pub(super) fn settle(&mut self, index: usize, state: State, out: &mut Output<'_>) {
        if !self.entries[index].is_open() {
            return;
        }
        self.write(index, out, |text, activities| text.settle(state == State::Completed, activities));
        let Entry { lane, child, .. } = &mut self.entries[index];
        lane.set_state(if state.is_settled() { state } else { State::Failed });
        self.open -= 1;
        if child.is_none() {
            self.open_on_stream -= 1;
            self.open_in_background -= usize::from(lane.background);
        }
        out.announce(&lane.id, Kind::Lane(lane.clone()));
    }
}
