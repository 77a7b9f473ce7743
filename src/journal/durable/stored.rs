//! What a durable store gives back, and what is made of it when it is damaged.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message;

use crate::error::Result;
use crate::journal::store::{buried, damaged, past_the_end};
use crate::journal::{Claimed, Page, Position, Record, batch};
use crate::memory::Claim;
use crate::payload::Rope;

/// A record or a summary, and what is kept beside it.
#[derive(Default)]
pub(crate) struct StoredRecord {
    pub(crate) encoded: Rope,
    pub(crate) remote_cancel: Option<i32>,
    pub(crate) closing: Bytes,
}

impl StoredRecord {
    pub(crate) fn decode(self, id: &str) -> Result<Record> {
        let record = Record::decode(self.encoded).ok().filter(|record| record.id() == id);
        let mut record = record.ok_or_else(|| damaged(id))?;
        record.delegation.remote_cancel = self.remote_cancel.unwrap_or(record.delegation.remote_cancel);
        record.show_closing(self.closing);
        Ok(record)
    }

    /// The same, with the claim under which it was read.
    pub(crate) fn decode_under(self, id: &str, claim: Option<Arc<Claim>>) -> Result<Record> {
        let mut record = self.decode(id)?;
        claim.into_iter().for_each(|claim| record.large.keep(claim));
        Ok(record)
    }

    /// One entry of a listing. If it is damaged it keeps its place, as a bare id, so that the others can still be listed.
    pub(crate) fn into_listed(self, position: &Position) -> Record {
        self.decode(&position.id).unwrap_or_else(|_| bare_record(position))
    }
}

/// A record that has only its id and its creation time.
pub(crate) fn bare_record(position: &Position) -> Record {
    let mut record = Record::default();
    record.delegation.id.clone_from(&position.id);
    let (seconds, micros) = (position.micros.div_euclid(1_000_000), position.micros.rem_euclid(1_000_000));
    record.delegation.create_time = Some(prost_types::Timestamp { seconds, nanos: micros as i32 * 1000 });
    record
}

/// A running delegation that is being claimed.
pub(crate) struct Orphan {
    /// `None` if it is too large to be read with no claim.
    pub(crate) record: Option<StoredRecord>,
    /// What is known of it without the record.
    pub(crate) summary: Record,
    pub(crate) last: u64,
    pub(crate) size: usize,
    pub(crate) may_have_lost_writes: bool,
}

impl Orphan {
    pub(super) fn into_claimed(self) -> Claimed {
        let Orphan { record, mut summary, last, size, may_have_lost_writes } = self;
        let is_summary = record.is_none();
        let record = record.and_then(|record| record.decode(summary.id()).ok()).filter(|record| !record.has_ended());
        summary.delegation.end_time = None;
        Claimed {
            is_damaged: record.is_none() && !is_summary,
            is_summary,
            record: record.unwrap_or(summary),
            last,
            size,
            may_have_lost_writes,
        }
    }
}

/// What a durable store has of a delegation after some sequence.
pub(crate) enum StoredEvents {
    Kept {
        last: u64,
        has_ended: bool,
        batches: Vec<Rope>,
    },
    /// Only its tombstone is left.
    Removed,
}

impl StoredEvents {
    pub(crate) fn into_page(self, id: &str, after: u64, claim: Option<Arc<Claim>>) -> Result<Page> {
        match self {
            StoredEvents::Removed => Err(buried(id)),
            StoredEvents::Kept { last, .. } if after > last => Err(past_the_end(id, after, last)),
            StoredEvents::Kept { last, has_ended, batches } => {
                let mut runs: Vec<_> = batches.into_iter().map(batch::Run::from).collect();
                runs.iter_mut().zip(claim).for_each(|(run, claim)| run.large.keep(claim));
                batch::page(id, after, runs, last, has_ended)
            }
        }
    }
}
