//! Reading one turn back: from its events, or from its record where those are gone.

use prost::Message as _;
use prost_types::Timestamp;

use super::stored::{StoredTasks, Turn};
use crate::error::{Reason, Result};
use crate::journal::{Page, Record};
use crate::payload::{LARGE, Shared};
use crate::proto::{Activity, Channel, Delegation, Event, Message, Part, Role, State, Task, Text, activity, event};

/// What has happened in a turn so far.
pub(crate) struct Transcript<'a> {
    tasks: &'a StoredTasks,
    turn: &'a Turn,
    delegation: Delegation,
    /// The outcome's answer was large and has been let go, and must be read again if the events are gone.
    lacks_answer: bool,
    after: u64,
    next: Source,
    /// The events have come as far as the outcome.
    has_outcome: bool,
}

enum Source {
    Events,
    Record,
    Nothing,
}

impl StoredTasks {
    /// What the caller said in a turn, without the bytes of its files, and what came of it. Unless `with_events`, only
    /// its record is read, and its artifacts may be incomplete.
    pub(crate) async fn transcript<'a>(
        &'a self,
        turn: &'a Turn,
        with_events: bool,
    ) -> Result<(Message, Transcript<'a>)> {
        let Record { mut delegation, served_message, .. } = self.record(turn).await?;
        let request = delegation.request.take().unwrap_or_default();
        let text = Some(request.text).filter(|text| !text.is_empty()).map(Part::text);
        let message = Message {
            role: Role::User.into(),
            parts: text.into_iter().chain(request.parts).collect(),
            metadata: request.metadata,
            extensions: request.extensions,
            ..*served_message.unwrap_or_default()
        };
        let next = if with_events { Source::Events } else { Source::Record };
        let large = delegation.outcome.as_mut().filter(|outcome| outcome.encoded_len() >= LARGE);
        let lacks_answer = with_events && large.is_some();
        if let Some(outcome) = large {
            (outcome.text, outcome.artifacts) = Default::default();
        }
        Ok((message, Transcript { tasks: self, turn, delegation, lacks_answer, after: 0, next, has_outcome: false }))
    }
}

impl Transcript<'_> {
    pub(crate) fn create_time(&self) -> Option<Timestamp> {
        self.delegation.create_time
    }

    /// The sequence of the last stored event that it has given.
    pub(crate) fn sequence(&self) -> u64 {
        self.after
    }

    /// The next events. It never waits for more to happen.
    pub(crate) async fn next(&mut self) -> Result<Option<Vec<Shared<Event>>>> {
        if matches!(self.next, Source::Events) {
            match self.read().await {
                Ok(events) => return Ok(Some(events)),
                Err(error) if matches!(error.reason(), Reason::EventsNotKept | Reason::JournalDamaged) => {
                    self.next = Source::Record;
                }
                Err(error) => return Err(error),
            }
        }
        let is_told_by_record = matches!(std::mem::replace(&mut self.next, Source::Nothing), Source::Record);
        if is_told_by_record && self.lacks_answer {
            self.delegation = self.tasks.record(self.turn).await?.delegation;
        }
        Ok(is_told_by_record
            .then(|| retold(std::mem::take(&mut self.delegation)).into_iter().map(Shared::of).collect()))
    }

    async fn read(&mut self) -> Result<Vec<Shared<Event>>> {
        let Page { mut events, ended } = self.tasks.store().read(&self.delegation.id, self.after, false).await?;
        let events = std::iter::from_fn(|| events.pop_event()).collect::<Result<Vec<_>>>()?;
        self.after = events.last().map_or(self.after, |last| last.message.sequence);
        self.has_outcome |= events.iter().any(|event| event.message.outcome().is_some());
        if ended || events.is_empty() {
            // The store may not have been told of the end.
            let lacks_outcome = self.delegation.outcome.is_some() && !self.has_outcome;
            self.next = if lacks_outcome { Source::Record } else { Source::Nothing };
        }
        Ok(events)
    }
}

/// Events that come to the same as a turn's own, from its record alone.
fn retold(mut turn: Delegation) -> Vec<Event> {
    let outcome = turn.outcome.take();
    let event = |kind, activities| Event {
        delegation_id: turn.id.clone(),
        time: turn.update_time,
        kind: Some(kind),
        activities,
        ..Event::default()
    };
    let Some(outcome) = outcome else {
        let working = turn.state() == State::Working;
        return working.then(|| event(event::Kind::Task(Box::default()), Vec::new())).into_iter().collect();
    };
    let answer = Text { text: outcome.text.clone(), channel: Channel::Answer.into(), replace: true, ..Text::default() };
    let task = Task { artifacts: outcome.artifacts.clone(), ..Task::default() };
    vec![
        event(event::Kind::Task(Box::new(task)), vec![Activity { kind: Some(activity::Kind::Text(answer)) }]),
        event(event::Kind::Outcome(Box::new(outcome)), Vec::new()),
    ]
}
