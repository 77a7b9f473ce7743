//! What an erasure asks of a store, and what it leaves.

use std::collections::BTreeSet;

use async_trait::async_trait;

use super::{Batch, Record};
use crate::error::Result;
use crate::payload::Shared;
use crate::proto::event::Kind;
use crate::proto::{Delegation, Event, Outcome};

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

/// Empties the lanes that are copies of one delegation. Each event stays, since a takeover counts them.
pub(crate) struct Redaction {
    erased: String,
    /// Those of the lanes that have opened and not settled, as far as it has read.
    open: BTreeSet<String>,
}

impl Redaction {
    pub(crate) fn of(erased: &str) -> Redaction {
        Redaction { erased: erased.to_owned(), open: BTreeSet::new() }
    }

    /// Whether more events of the erased delegation may yet be copied.
    pub(crate) fn expects_more(&self) -> bool {
        !self.open.is_empty()
    }

    /// `None` if there is nothing to take out.
    pub(super) fn apply(&mut self, mut events: Batch) -> Result<Option<Batch>> {
        let (mut redacted, mut has_changed) = (Batch::default(), false);
        while let Some(Shared { mut message, large }) = events.pop_event().transpose()? {
            if message.lane_id.split('/').any(|id| id == self.erased) {
                has_changed |= self.empty(&mut message);
            }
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
