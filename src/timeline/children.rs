//! Nested delegations. Each is a lane with the child's id, and the child's own lanes lie beneath it as `CHILD/LANE`.
//!
//! Each event of a child gives exactly one event in those lanes. The only others there are the two that open and settle
//! the child's lane, and those that cut the child off. So counting them tells how far the child has been read.

use std::collections::BTreeMap;

use super::lanes::MAIN;
use super::output::Output;
use super::{Child, Timeline};
use crate::proto::{Event, Lane, State, event::Kind};

/// The children with a lane still open, by their own lane.
#[derive(Default)]
pub(super) struct Children(BTreeMap<usize, Progress>);

struct Progress {
    /// The sequence of the last event taken from it.
    taken: u64,
    /// Its lanes, beginning with its own.
    lanes: Vec<usize>,
    open: usize,
}

impl Children {
    /// Each child's lane, and the sequence of the last event taken from it.
    pub(super) fn iter(&self) -> impl Iterator<Item = (usize, u64)> {
        self.0.iter().map(|(&child, progress)| (child, progress.taken))
    }

    /// Counts an event that is met again in a replay.
    pub(super) fn count_event(&mut self, child: usize) {
        self.0.entry(child).and_modify(|progress| progress.taken += 1);
    }

    pub(super) fn clear(&mut self) {
        self.0.clear();
    }
}

impl Timeline {
    pub(super) fn join(&mut self, child: Child, out: &mut Output<'_>) {
        let parent = self.calls.find(&child.tool_call_id).map_or(MAIN, |call| call.lane);
        let lane = Lane {
            id: child.delegation_id.clone(),
            parent_id: self.lanes[parent].lane.id.clone(),
            name: child.agent,
            background: child.background,
            tool_call_id: child.tool_call_id,
            delegation_id: child.delegation_id,
            ..Lane::default()
        };
        self.open_child(lane, out);
    }

    pub(super) fn open_child(&mut self, lane: Lane, out: &mut Output<'_>) {
        if self.lanes.find(&lane.id).is_none()
            && let Some(child) = self.lanes.open(lane, Some(self.lanes.next()), out)
        {
            self.children.0.insert(child, Progress { taken: 0, lanes: vec![child], open: 1 });
            self.tally.open(&self.lanes[child].lane);
        }
    }

    pub(super) fn take_child_event(&mut self, mut event: Event, out: &mut Output<'_>) {
        let Some(child) = self.lanes.find(&event.delegation_id) else { return };
        match self.children.0.get_mut(&child) {
            Some(progress) if event.sequence > progress.taken => progress.taken = event.sequence,
            _ => return,
        }
        let child_id = std::mem::take(&mut event.delegation_id);
        let nest = |id: &str| if id.is_empty() { child_id.clone() } else { format!("{child_id}/{id}") };
        let outcome = event.outcome().map(|outcome| outcome.state());
        event.lane_id = nest(&event.lane_id);
        // A leap in the child's count is none in this one's.
        event.previous_sequence = None;
        if let Some(Kind::Lane(lane)) = &mut event.kind {
            (lane.id, lane.parent_id) = (nest(&lane.id), nest(&lane.parent_id));
            event.lane_id.clone_from(&lane.id);
            if !self.note_child_lane(child, lane) {
                return;
            }
        }
        self.tally.take(&event);
        out.forward(event);
        if let Some(state) = outcome {
            self.settle_child_lane(child, child, state, out);
        }
    }

    /// Follows a child's report that one of its lanes opened or settled. False if there is no room for the lane.
    pub(super) fn note_child_lane(&mut self, child: usize, lane: &Lane) -> bool {
        let mut unheard = Vec::new();
        let out = &mut Output::new(&mut unheard);
        let index = self.lanes.find(&lane.id).or_else(|| {
            let index = self.lanes.open(lane.clone(), Some(child), out)?;
            let progress = self.children.0.get_mut(&child)?;
            progress.lanes.push(index);
            progress.open += 1;
            Some(index)
        });
        if let Some(index) = index.filter(|_| lane.state().is_settled()) {
            self.settle_child_lane(child, index, lane.state(), out);
        }
        index.is_some()
    }

    /// Settles whatever of a child is still open, and takes no more from it.
    pub(super) fn cut_off(&mut self, child: usize, state: State, out: &mut Output<'_>) {
        let lanes = self.children.0.remove(&child).map(|progress| progress.lanes).unwrap_or_default();
        lanes.into_iter().rev().for_each(|lane| self.lanes.settle(lane, state, out));
    }

    /// The children that the outcome would cut off.
    pub(super) fn foreground_children(&self) -> impl Iterator<Item = usize> {
        self.children
            .iter()
            .map(|(child, _)| child)
            .filter(|&child| self.lanes[child].is_open() && !self.lanes[child].outlives_outcome)
    }

    fn settle_child_lane(&mut self, child: usize, lane: usize, state: State, out: &mut Output<'_>) {
        let is_open = self.lanes[lane].is_open() && self.lanes[lane].child == Some(child);
        let Some(progress) = self.children.0.get_mut(&child).filter(|_| is_open) else { return };
        progress.open -= 1;
        if progress.open == 0 {
            self.children.0.remove(&child);
        }
        self.lanes.settle(lane, state, out);
    }
}
