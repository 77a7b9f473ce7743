//! Keeps a record in step with its timeline, and ends one that has none.

use prost_types::Timestamp;

use crate::journal::Record;
use crate::proto::{self, Activity, Channel, Delegation, Event, Outcome, State, Text, activity, event::Kind};
use crate::runtime;
use crate::timeline::{Need, Timeline};

/// The record lists every lane, so rewriting it for each would cost their square. It is exact up to this many, and
/// may lag by one change for every `LANE_LAG` lanes beyond them, until the delegation ends.
const EXACT_LANES: usize = 64;
const LANE_LAG: usize = 4;

/// Says whether the record has changed. `lane_changes` counts the lane events that the record has yet to show.
pub(super) fn update(record: &mut Record, timeline: &Timeline, lane_changes: &mut usize, now: Timestamp) -> bool {
    let delegation = &mut record.delegation;
    let differs = |kept: &str, known: &str| !known.is_empty() && kept != known;
    let ended = timeline.need() == Need::Nothing;
    let changed = delegation.state() != timeline.state()
        || differs(&delegation.task_id, timeline.task_id())
        || differs(&delegation.context_id, timeline.context_id())
        || *lane_changes * LANE_LAG > delegation.lanes.len().saturating_sub(EXACT_LANES)
        || record.skipped_events != timeline.skipped()
        || ended != delegation.end_time.is_some();
    if !changed {
        return false;
    }
    delegation.set_state(timeline.state());
    for (kept, known) in
        [(&mut delegation.task_id, timeline.task_id()), (&mut delegation.context_id, timeline.context_id())]
    {
        if differs(kept, known) {
            known.clone_into(kept);
        }
    }
    if std::mem::take(lane_changes) > 0 || ended {
        delegation.lanes = timeline.lanes().cloned().collect();
    }
    if delegation.outcome.is_none() && timeline.outcome().is_some() {
        delegation.outcome = timeline.outcome().cloned();
        (record.earlier, record.unsent) = (None, None);
    }
    delegation.total_usage = Some(timeline.tally().total().into());
    delegation.update_time = Some(now);
    delegation.end_time = ended.then_some(now);
    record.skipped_events = timeline.skipped();
    if ended {
        forget_headers(record);
    }
    true
}

/// Ends a record whose timeline cannot be had. Its answer is unknown, and so is left empty.
pub(super) fn end(record: &mut Record, state: State, error: proto::Error, now: Timestamp) {
    let delegation = &mut record.delegation;
    if delegation.outcome.is_none() {
        delegation.set_state(state);
        delegation.outcome = Some(Outcome {
            state: state.into(),
            error: Some(error),
            task_id: delegation.task_id.clone(),
            context_id: delegation.context_id.clone(),
            ..Outcome::default()
        });
    }
    delegation.lanes.iter_mut().filter(|lane| !lane.state().is_settled()).for_each(|lane| lane.set_state(state));
    (delegation.update_time, delegation.end_time) = (Some(now), Some(now));
    forget_headers(record);
    (record.earlier, record.unsent) = (None, None);
}

/// Of work that has ended, only the answer to a question still needs them. A cancel has its own copy.
fn forget_headers(record: &mut Record) {
    if !record.delegation.state().is_question() {
        record.kept_headers.clear();
    }
}

/// A sequence that no reader can have been given, whatever the store has forgotten: the microseconds since the
/// delegation began. Events never come as fast as that count grows.
pub(super) fn unused_sequence(delegation: &Delegation, after: u64) -> u64 {
    // Lua and JavaScript count exactly up to 2^53.
    let micros = runtime::since(delegation.create_time).as_micros().min(1 << 52) as u64;
    micros.max(after + 1)
}

/// An ended delegation's outcome, for a reader who has the events up to `previous` and cannot be given those between. It
/// states the whole answer afresh.
pub(crate) fn closing_event(delegation: &Delegation, previous: u64) -> Event {
    let outcome = delegation.outcome.clone().unwrap_or_default();
    let answer = Text { text: outcome.text.clone(), channel: Channel::Answer.into(), replace: true, ..Text::default() };
    Event {
        delegation_id: delegation.id.clone(),
        sequence: unused_sequence(delegation, previous),
        previous_sequence: Some(previous),
        time: delegation.end_time,
        activities: vec![Activity { kind: Some(activity::Kind::Text(answer)) }],
        kind: Some(Kind::Outcome(Box::new(outcome))),
        ..Event::default()
    }
}
