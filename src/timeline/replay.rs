//! Rebuilds a timeline from its events.
//!
//! The four A2A kinds are faithful, so reading them again restores all that followed from them. Lane and outcome events
//! restore what other inputs did, and change nothing where the reading has already done the same.

use std::hash::{DefaultHasher, Hasher};

use super::Timeline;
use super::lanes::MAIN;
use super::output::Output;
use crate::proto::{Channel, Event, Lane, Outcome, State, Update, activity, event::Kind};

impl Timeline {
    /// Takes back events that an earlier timeline gave. Each call holds the whole output of one or more steps, in order
    /// from the first. Afterwards this timeline goes on as that one would have.
    pub(crate) fn replay(&mut self, events: Vec<Event>) {
        let mut unheard = Vec::new();
        let (mut recorded, mut read_now) = (DefaultHasher::new(), DefaultHasher::new());
        for mut event in events {
            hash_answer(&event, &mut recorded);
            // They are about to be drawn afresh, and may be large.
            event.activities = Vec::new();
            self.continue_after(event.sequence);
            self.take_back(event, &mut Output::new(&mut unheard));
            unheard.drain(..).for_each(|event| hash_answer(&event, &mut read_now));
        }
        // Another release may have read the same updates differently, and the channel must add up to the outcome.
        if recorded.finish() != read_now.finish() && self.outcome.is_none() {
            self.lanes.write(MAIN, &mut Output::new(&mut unheard), |text, _| text.redraw_at_end());
        }
    }

    fn take_back(&mut self, event: Event, out: &mut Output<'_>) {
        let lane = self.lanes.find(&event.lane_id);
        let parent = || match &event.kind {
            Some(Kind::Lane(lane)) => self.lanes.find(&lane.parent_id),
            _ => None,
        };
        if let Some(child) = lane.or_else(parent).and_then(|lane| self.lanes[lane].child) {
            return self.take_back_from_child(child, lane, &event);
        }
        match event.kind {
            Some(Kind::Task(task)) => self.take_update(Update::Task(task), out),
            Some(Kind::StatusUpdate(update)) => self.take_update(Update::Status(Box::new(update)), out),
            Some(Kind::ArtifactUpdate(update)) => self.take_update(Update::Artifact(Box::new(update)), out),
            Some(Kind::Message(message)) => self.take_update(Update::Message(Box::new(message)), out),
            Some(Kind::Lane(report)) => self.take_back_lane(lane, report, out),
            Some(Kind::Outcome(outcome)) => self.take_back_outcome(outcome, out),
            Some(Kind::Handoff(_) | Kind::Question(_)) | None => {}
        }
    }

    fn take_back_from_child(&mut self, child: usize, lane: Option<usize>, event: &Event) {
        self.tally.take(event);
        let is_childs_own = !matches!(event.kind, Some(Kind::Lane(_))) || lane != Some(child);
        if is_childs_own {
            self.children.count_event(child);
        }
        if let Some(Kind::Lane(report)) = &event.kind {
            self.note_child_lane(child, report);
        }
    }

    fn take_back_lane(&mut self, known: Option<usize>, report: Lane, out: &mut Output<'_>) {
        match known {
            Some(lane) if report.state().is_settled() => self.lanes.settle(lane, report.state(), out),
            Some(_) => {}
            None if report.delegation_id.is_empty() => _ = self.lanes.open(report, None, out),
            None => self.open_child(report, out),
        }
    }

    fn take_back_outcome(&mut self, mut outcome: Box<Outcome>, out: &mut Output<'_>) {
        let state = outcome.state();
        if state == State::Completed {
            self.task.complete();
        }
        self.seal_answer(state, out);
        (_, outcome.artifacts) = self.answer_and_artifacts(out);
        self.share(&mut outcome.artifacts);
        self.tally.own.state(&outcome);
        self.outcome = Some(outcome);
    }
}

/// Feeds the hasher what the event does to the main lane's answer.
fn hash_answer(event: &Event, hasher: &mut DefaultHasher) {
    for activity in event.activities.iter().filter(|_| event.lane_id.is_empty()) {
        if let Some(activity::Kind::Text(text)) = &activity.kind
            && text.channel() == Channel::Answer
        {
            hasher.write(text.text.as_bytes());
            hasher.write_u8(text.replace.into());
        }
    }
}
