//! One delegation in memory.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::log::{Chunk, Log};
use crate::error::Result;
use crate::journal::store::damaged;
use crate::journal::{Position, Record};
use crate::payload::LargeFields;
use crate::proto::RemoteCancel;

/// How long a reader that keeps up is given to fetch what it has not seen, even over the budget.
pub(super) const GRACE: Duration = Duration::from_secs(3);

/// What an entry and its places in the index take beside its record and events.
const OVERHEAD_BYTES: usize = 1024;

pub(super) struct Entry {
    pub(super) position: Position,
    pub(super) kept: Mutex<Kept>,
    pub(super) changed: Notify,
}

impl Entry {
    pub(super) fn record(&self) -> Result<Record> {
        self.shared_record().map(Record::into_whole)
    }

    pub(super) fn shared_record(&self) -> Result<Record> {
        let kept = self.kept.lock();
        let (encoded, large, remote_cancel) = (kept.record.clone(), kept.large.clone(), kept.remote_cancel);
        let closing = kept.closing.clone();
        drop(kept);
        let mut record = Record::decode(encoded).map_err(|_| damaged(&self.position.id))?;
        remote_cancel.inspect(|state| record.delegation.set_remote_cancel(*state));
        record.show_closing(closing);
        Ok(Record { large, ..record })
    }
}

#[derive(Default)]
pub(super) struct Kept {
    pub(super) log: Log,
    /// With stand-ins for `large`.
    record: Bytes,
    large: LargeFields,
    /// Its size with none.
    pub(super) record_bytes: usize,
    pub(super) labels: [Box<str>; 7],
    pub(super) notes: BTreeMap<String, Bytes>,
    pub(super) remote_cancel: Option<RemoteCancel>,
    pub(super) has_asked: bool,
    pub(super) closing: Bytes,
    /// What will stay of it, once it has ended and is evicted.
    pub(super) tombstone: Option<Bytes>,
    pub(super) held: bool,
    pub(super) ended_at: Option<Instant>,
    /// It has left the index, and no longer counts against the budget.
    pub(super) evicted: bool,
    /// A reader waits for `changed`.
    pub(super) awaited: bool,
    /// The furthest that a reader has come, and when it was last there.
    pub(super) reader: Option<(u64, Instant)>,
}

impl Kept {
    pub(super) fn set_record(&mut self, record: &Record) {
        self.record = record.encode_to_vec().into();
        self.has_asked = record.has_asked();
        self.large = if record.large.is_empty() { LargeFields::default() } else { record.large.used_by(&self.record) };
        self.record_bytes =
            if self.large.is_empty() { self.record.len() } else { self.large.fill_protobuf(self.record.clone()).len() };
        for (label, value) in self.labels.iter_mut().zip(record.labels()) {
            if label.len() != value.len() || (!value.is_empty() && **label != *value) {
                *label = value.into();
            }
        }
        if record.has_ended() {
            self.log.seal();
            self.ended_at = Some(Instant::now());
            self.held = false;
            self.tombstone = record.tombstone().map(|tombstone| tombstone.encode_to_vec().into());
        }
    }

    /// Lets go of all that it holds, as one that has been evicted.
    pub(super) fn empty(&mut self) {
        *self = Kept { evicted: true, ended_at: self.ended_at, ..Kept::default() };
    }

    pub(super) fn is_in_conversation_of(&self, record: &Record) -> bool {
        let [task_id, _, _, context_id, ..] = &self.labels;
        **task_id == record.delegation.task_id && **context_id == record.delegation.context_id
    }

    pub(super) fn caller(&self) -> &str {
        let [.., caller] = &self.labels;
        caller
    }

    pub(super) fn weight(&self) -> usize {
        let notes: usize = self.notes.iter().map(|(key, value)| key.len() + value.len()).sum();
        OVERHEAD_BYTES + self.record_bytes + self.log.bytes() + notes
    }

    /// How far the reader has come, unless it has stalled or left.
    pub(super) fn followed_to(&self, now: Instant) -> Option<u64> {
        self.reader.filter(|(_, seen_at)| now < *seen_at + GRACE).map(|(after, _)| after)
    }

    /// Whether a reader that keeps up has yet to fetch this chunk.
    pub(super) fn owes(&self, chunk: &Chunk, now: Instant) -> bool {
        now < chunk.sealed_at + GRACE && self.followed_to(now).is_some_and(|after| after < chunk.last)
    }
}
