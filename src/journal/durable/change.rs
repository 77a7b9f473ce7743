//! A create or an append, encoded for a durable store.

use bytes::Bytes;
use prost::Message;

use crate::error::Result;
use crate::journal::store::{damaged, past_the_end};
use crate::journal::{Batch, Page, Position, Record, batch};

pub(crate) struct Change {
    /// The sequences of the first and the last event. Both are 0 if there is none.
    pub(crate) first: u64,
    pub(crate) last: u64,
    pub(crate) events: Vec<u8>,
    pub(crate) record: Option<EncodedRecord>,
}

pub(crate) struct EncodedRecord {
    pub(crate) whole: Vec<u8>,
    pub(crate) summary: Vec<u8>,
    pub(crate) labels: [String; 7],
    pub(crate) has_ended: bool,
}

impl Change {
    pub(crate) fn new(events: &Batch, record: Option<&Record>) -> Change {
        let record = record.map(|record| EncodedRecord {
            whole: record.encode_to_vec(),
            summary: record.clone().into_summary().encode_to_vec(),
            labels: record.labels().map(str::to_owned),
            has_ended: record.has_ended(),
        });
        Change { first: events.first, last: events.last, events: events.encoded.clone(), record }
    }
}

pub(crate) fn decode_record(id: &str, encoded: Vec<u8>) -> Result<Record> {
    Record::decode(Bytes::from(encoded)).ok().filter(|record| record.id() == id).ok_or_else(|| damaged(id))
}

/// One entry of a listing. If it is damaged it keeps its place, as a bare id, so that the others can still be listed.
pub(crate) fn decode_summary(position: &Position, encoded: Vec<u8>) -> Record {
    decode_record(&position.id, encoded).unwrap_or_else(|_| {
        let mut record = Record::default();
        record.delegation.id.clone_from(&position.id);
        let (seconds, micros) = (position.micros.div_euclid(1_000_000), position.micros.rem_euclid(1_000_000));
        record.delegation.create_time = Some(prost_types::Timestamp { seconds, nanos: micros as i32 * 1000 });
        record
    })
}

/// What a durable store has of a delegation after some sequence.
pub(crate) struct Stored {
    pub(crate) last: u64,
    pub(crate) has_ended: bool,
    pub(crate) batches: Vec<Vec<u8>>,
}

impl Stored {
    pub(crate) fn into_page(self, id: &str, after: u64) -> Result<Page> {
        if after > self.last {
            return Err(past_the_end(id, after, self.last));
        }
        let end = self.has_ended.then_some(self.last);
        let page = batch::page(id, after, self.batches.into_iter().map(Bytes::from), end)?;
        if page.events.is_empty() && after < self.last { Err(damaged(id)) } else { Ok(page) }
    }
}
