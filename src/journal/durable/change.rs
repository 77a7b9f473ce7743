//! A create or an append, encoded for a durable store.

use prost::Message;

use crate::journal::{Batch, Job, Record};
use crate::payload::Rope;

pub(crate) struct Change {
    /// The sequence that the store must have reached.
    pub(crate) previous: u64,
    pub(crate) events: Batch,
    pub(crate) record: Option<EncodedRecord>,
    pub(crate) jobs: Vec<Job>,
}

pub(crate) struct EncodedRecord {
    pub(crate) whole: Rope,
    pub(crate) summary: Vec<u8>,
    #[cfg(feature = "sqlite")]
    pub(crate) labels: [String; 7],
    #[cfg(feature = "valkey")]
    pub(crate) facets: Vec<super::terms::Facet>,
    #[cfg(feature = "valkey")]
    pub(crate) id: String,
    /// Empty until it has ended.
    pub(crate) terms: String,
    pub(crate) has_ended: bool,
    pub(crate) has_asked: bool,
    /// See [`Record::outcome_time`].
    pub(crate) outcome_time: Option<i64>,
}

impl Change {
    /// `known_last` is the latest sequence that the writer knows the store to have had.
    pub(crate) fn new(known_last: u64, events: &Batch, record: Option<&Record>, jobs: &[Job]) -> Change {
        let record = record.map(|record| EncodedRecord {
            // First, so that the clone is gone before the record is encoded.
            summary: { record.clone().into_summary().encode_to_vec() },
            whole: record.large.encode(record),
            #[cfg(feature = "sqlite")]
            labels: record.labels().map(str::to_owned),
            #[cfg(feature = "valkey")]
            facets: record.facets(),
            #[cfg(feature = "valkey")]
            id: record.id().to_owned(),
            terms: if record.has_ended() { record.terms() } else { String::new() },
            has_ended: record.has_ended(),
            has_asked: record.has_asked(),
            outcome_time: record.outcome_time(),
        });
        let previous = if events.is_empty() { known_last } else { events.previous() };
        Change { previous, events: events.clone(), record, jobs: jobs.to_vec() }
    }
}
