//! What an erasure asks of a store, and what it leaves.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;

use super::{Batch, Record};
use crate::error::Result;
use crate::payload::Shared;
use crate::proto::event::Kind;
use crate::proto::{Delegation, Event, Message, Outcome};

/// Stands in a tombstone for the fingerprint, from which a short request could be guessed.
const ERASED: &[u8] = b"erased";

/// Any replica may make these calls, and make them again.
#[async_trait]
pub(crate) trait Erasing: Send + Sync {
    /// Removes a delegation with all that is kept beside it but its jobs, and leaves what [`Record::after_erasure`]
    /// keeps. Returns false, and changes nothing, if it has not ended. An unknown id is no error.
    async fn erase(&self, id: &str) -> Result<bool>;

    /// Passes the events that a delegation has now through `redaction`, in order, and stores what comes out in their
    /// place. Appends go on meanwhile. An unknown id is no error.
    async fn redact(&self, id: &str, redaction: &mut Redaction) -> Result<()>;

    /// Clears the store's files of what has been erased or redacted, as far as a client of the store can.
    async fn scrub(&self) -> Result<()> {
        Ok(())
    }
}

/// Empties the lanes that are copies of one delegation, and takes out what later turns repeat of it. Each event stays,
/// since a takeover counts them.
#[derive(Default)]
pub(crate) struct Redaction {
    erased: String,
    /// The delegation that it is a lane of, if any.
    parent: String,
    repeats: Option<Repeats>,
    /// Those of the lanes that have opened and not settled, as far as it has read.
    open: BTreeSet<String>,
    /// The parent's lane is open, and has yet to bring the end of the erased delegation.
    is_on_its_way: bool,
}

/// What the later turns of a task may repeat of an erased turn, in the agent's snapshots of that task.
///
/// Replicas of different versions exchange it: never reuse or renumber a tag.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Repeats {
    /// The id of the message that began each later turn, by the id of that turn.
    #[prost(btree_map = "string, string", tag = "1")]
    turns: BTreeMap<String, String>,
    #[prost(string, tag = "2")]
    message_id: String,
    #[prost(string, repeated, tag = "3")]
    artifact_ids: Vec<String>,
    /// The id of the message in which it asked, if it did.
    #[prost(string, optional, tag = "4")]
    question_id: Option<String>,
}

impl Repeats {
    /// `erased` is a whole record.
    pub(crate) fn of(erased: &Record, later: &[Record]) -> Repeats {
        let outcome = erased.delegation.outcome.as_ref();
        let question = outcome.and_then(|outcome| outcome.input_request.as_ref()?.message.as_ref());
        Repeats {
            turns: later.iter().map(|turn| (turn.id().to_owned(), turn.message_id.clone())).collect(),
            message_id: erased.message_id.clone(),
            artifact_ids: outcome.iter().flat_map(|it| &it.artifacts).map(|it| it.artifact_id.clone()).collect(),
            question_id: question.map(|message| message.message_id.clone()),
        }
    }

    /// Says whether the event had anything to take out.
    fn take_out(&self, event: &mut Event) -> bool {
        let turn = event.lane_id.rsplit('/').next().filter(|id| !id.is_empty()).unwrap_or(&event.delegation_id);
        let (true, Some(Kind::Task(task))) = (self.turns.contains_key(turn), &mut event.kind) else { return false };
        // An agent may cut its history short, or give the messages other ids. What is in doubt then goes too.
        let start = task.history.iter().position(|said| said.message_id == self.message_id).unwrap_or(0);
        let is_erased = |said: &&Message| !self.turns.values().any(|id| *id == said.message_id);
        let (messages, artifacts) = (task.history[start..].iter().take_while(is_erased).count(), task.artifacts.len());
        task.history.drain(start..start + messages);
        task.artifacts.retain(|artifact| !self.artifact_ids.contains(&artifact.artifact_id));
        let is_question = |said: &mut Message| self.question_id.as_ref() == Some(&said.message_id);
        let question = task.status.as_mut().and_then(|status| status.message.take_if(is_question));
        messages > 0 || task.artifacts.len() < artifacts || question.is_some()
    }
}

impl Redaction {
    pub(crate) fn of(erased: &str) -> Redaction {
        Redaction { erased: erased.to_owned(), ..Redaction::default() }
    }

    /// The erased delegation is a lane of `parent`, so its events come up wherever the parent's do.
    pub(crate) fn under(self, parent: &str) -> Redaction {
        Redaction { parent: parent.to_owned(), ..self }
    }

    pub(crate) fn with(self, repeats: Option<Repeats>) -> Redaction {
        Redaction { repeats, ..self }
    }

    /// Whether more events of the erased delegation may yet be copied.
    pub(crate) fn expects_more(&self) -> bool {
        self.is_on_its_way || !self.open.is_empty()
    }

    fn follow(&mut self, event: &Event) {
        let delegation = event.lane_id.rsplit('/').next().filter(|id| !id.is_empty());
        let (is_parents, is_own) = (delegation == Some(&*self.parent), delegation == Some(&*self.erased));
        match &event.kind {
            Some(Kind::Lane(lane)) if is_parents => self.is_on_its_way = !lane.state().is_settled(),
            // Where there was no room for its lane, only its outcome tells of its end.
            Some(Kind::Lane(_) | Kind::Outcome(_)) if is_own => self.is_on_its_way = false,
            _ => {}
        }
    }

    /// `None` if there is nothing to take out.
    pub(super) fn apply(&mut self, mut events: Batch) -> Result<Option<Batch>> {
        let (mut redacted, mut has_changed) = (Batch::default(), false);
        while let Some(Shared { mut message, large }) = events.pop_event().transpose()? {
            self.follow(&message);
            if message.lane_id.split('/').any(|id| id == self.erased) {
                has_changed |= self.empty(&mut message);
            }
            has_changed |= self.repeats.as_ref().is_some_and(|repeats| repeats.take_out(&mut message));
            redacted.extend_sharing(std::slice::from_mut(&mut message), &large);
        }
        Ok(has_changed.then_some(redacted))
    }

    /// Says whether the event had anything to take out.
    fn empty(&mut self, event: &mut Event) -> bool {
        let left = match &event.kind {
            Some(Kind::Lane(lane)) => {
                _ = if lane.state().is_settled() {
                    self.open.remove(&lane.id)
                } else {
                    self.open.insert(lane.id.clone())
                };
                event.kind.clone()
            }
            Some(Kind::Handoff(_)) => event.kind.clone(),
            Some(Kind::Outcome(outcome)) => {
                let (state, usage, cost) = (outcome.state, outcome.usage, outcome.cost.clone());
                Some(Kind::Outcome(Box::new(Outcome { state, usage, cost, ..Outcome::default() })))
            }
            _ => None,
        };
        let had_content = event.kind != left || !event.activities.is_empty();
        (event.kind, event.activities) = (left, Vec::new());
        had_content
    }
}

impl Record {
    /// What stays of it when it is erased, so that a retry does not run it again. Nothing, if it had no request id.
    pub(super) fn after_erasure(&self) -> Option<Record> {
        let Delegation { state, create_time, end_time, .. } = self.delegation;
        (!self.fingerprint.is_empty()).then(|| Record {
            delegation: Delegation { id: self.id().to_owned(), state, create_time, end_time, ..Delegation::default() },
            caller: self.caller.clone(),
            fingerprint: ERASED.to_vec(),
            is_tombstone: true,
            ..Record::default()
        })
    }

    pub(crate) fn is_erased(&self) -> bool {
        self.fingerprint == ERASED
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::{Lane, State};

    #[test]
    fn a_lane_is_waited_for_while_the_lane_that_brings_it_is_open() {
        use State::{Completed, Working};
        let expects_more = |reports: &[(&str, State)]| {
            let report = |(sequence, (id, state)): (u64, &(&str, State))| {
                let lane = Lane { id: (*id).into(), state: (*state).into(), ..Lane::default() };
                Event { sequence, lane_id: lane.id.clone(), kind: Some(Kind::Lane(lane)), ..Event::default() }
            };
            let mut redaction = Redaction::of("x").under("parent");
            redaction.apply(Batch::of(&(1..).zip(reports).map(report).collect::<Vec<_>>())).unwrap();
            redaction.expects_more()
        };
        assert!(expects_more(&[("parent", Working)]) && expects_more(&[("parent", Working), ("parent/x", Working)]));
        assert!(!expects_more(&[("parent", Working), ("parent/x", Working), ("parent/x", Completed)]));
        assert!(!expects_more(&[("parent", Working), ("parent", Completed)]) && !expects_more(&[("other", Working)]));
    }
}
