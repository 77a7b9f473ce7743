//! Writes a recorder's pending events to the store, and then gives them out.

use std::mem;

use super::log::Write;
use super::{Pending, Recorder, Stored, closing_event, news};
use crate::delegation::{Handle, Stop, UnstoredEnding};
use crate::error::{Error, Result};
use crate::journal::Job;
use crate::timeline::Need;

/// Telemetry records no more than this of any text.
const OBSERVED_BYTES: usize = 16 << 10;

impl Recorder {
    /// Writes what the steps so far have given. Nobody sees an event before the journal has it. It waits for as long as
    /// the store is away, and may be dropped and called again.
    pub(in crate::delegation) async fn commit(&mut self, handle: &Handle) -> Result<(), Stop> {
        self.update_record();
        self.add_jobs(self.news());
        // Before anyone can see the outcome, so that a caller's next request finds the place free.
        if self.record.has_ended() || self.timeline.need() == Need::Children {
            self.permit = None;
        }
        loop {
            let Pending { batch, record_changed, must_write, jobs, .. } = &self.pending;
            if batch.is_empty() && !record_changed && !must_write && jobs.is_empty() {
                break;
            }
            let write = Write { events: batch, record: &self.record, record_changed: *record_changed, jobs };
            match self.log.write(write).await {
                // Too little is left to go back for: the outcome says it all.
                Err(Stop::LostEvents) if self.record.has_ended() => {
                    let mut closing = [closing_event(&self.record.delegation, self.log.last())];
                    let earlier = mem::take(&mut self.pending.batch);
                    earlier.large().restore(&mut self.pending.events);
                    self.pending.batch.extend_sharing(&mut closing, &self.record.large);
                    self.pending.record_changed = true;
                }
                written => break written?,
            }
        }
        self.publish(handle);
        Ok(())
    }

    /// Gives out what the store has taken.
    pub(in crate::delegation) fn publish(&mut self, handle: &Handle) {
        self.account.charge(&self.record, &self.timeline);
        news::send(&self.outbox, self.news(), self.is_durable());
        let Pending { mut events, batch, .. } = mem::take(&mut self.pending);
        self.durable_size = self.durable_size.map(|size| size + batch.size());
        if !events.is_empty() {
            batch.large().restore_start(&mut events, OBSERVED_BYTES);
            self.observer.draw_lanes(!self.timeline.is_traced_by_agent());
            self.observer.observe(&events);
            if !batch.large().is_empty() {
                events = Vec::new();
            }
            if let (Some(caller), Some(_)) = (&self.caller, &self.parent) {
                caller.push(Ok(batch.clone()));
            }
            if let Some(reader) = self.parent.as_ref().or(self.caller.as_ref()) {
                reader.push(Ok(batch.with_events(events)));
            }
        }
        let before = mem::replace(&mut self.stored, Stored::of(&self.record));
        if self.stored.has_outcome && !before.has_outcome {
            self.announce_outcome(handle);
        }
    }

    fn news(&self) -> Vec<Job> {
        news::jobs(&self.record, &self.pending.events, self.stored.has_outcome)
    }

    fn announce_outcome(&self, handle: &Handle) {
        handle.announce_outcome(|| Some(self.error().map_or_else(|| Ok(self.record.shared_delegation()), Err)));
    }

    /// Tells this gateway's callers of an end that the store cannot be told of. They are not told while the store still
    /// has the message, since another process might yet send it.
    pub(in crate::delegation) fn announce_unstored(&self, handle: &Handle) {
        if !self.stored.has_unsent {
            self.announce_outcome(handle);
            let (record, is_outcome_stored) = (self.record.clone().into_whole(), self.stored.has_outcome);
            handle.announce_unstored_ending(UnstoredEnding { record, is_outcome_stored });
        }
    }

    fn error(&self) -> Option<Error> {
        Error::ending(&self.record.delegation).map(|error| error.with_retry_after(self.retry_after))
    }

    /// Ends the readers' streams, with the error if the handoff broke.
    pub(in crate::delegation) fn close(self) {
        if let Some(error) = self.error() {
            self.caller.iter().chain(&self.parent).for_each(|reader| reader.push(Err(error.clone())));
        }
    }
}
