//! The one interface of the memory, SQLite and Valkey stores.

use async_trait::async_trait;
use bytes::Bytes;

use super::{Batch, Position, Record};
use crate::error::{Error, Reason, Result};
use crate::proto::{Event, State};

/// Keeps delegations and their events.
///
/// A delegation has one writer: the store that created or claimed it holds it until it ends or is released. Failures
/// are `Reason::JournalUnavailable`, and every call but a waiting `read` returns within a few seconds.
#[async_trait]
pub(crate) trait Store: Send + Sync {
    /// Records a new delegation with its first events, and holds it. If the id is taken, nothing changes and the record
    /// that has it is returned.
    async fn create(&self, record: &Record, events: &[Event]) -> Result<Option<Record>>;

    /// Adds events and replaces the record, all or nothing. Readers see neither before they are safe. After an error
    /// the same call may be made again, and doubles nothing.
    async fn append(&self, id: &str, events: &Batch, record: Option<&Record>) -> Result<Appended>;

    async fn get(&self, id: &str) -> Result<Option<Record>>;

    /// Summaries of the matching records, newest first: no artifacts, request parts, `unsent` or `earlier`, and texts
    /// cut at 1 KiB. Fewer than `filter.limit` means that there are no more.
    async fn list(&self, filter: &Filter) -> Result<Vec<Record>>;

    /// The next events after sequence `after`, about 256 KiB at most. A page never ends inside one `append`.
    ///
    /// With `wait`, it returns only once there are events or the delegation has ended. Fails with
    /// `Reason::EventsNotKept` if the next event is gone or `after` is past the last one, and with
    /// `Reason::UnknownDelegation`.
    async fn read(&self, id: &str, after: u64, wait: bool) -> Result<Page>;

    /// A page of the events that are there after sequence `after`, never decoded. `None` promises nothing:
    /// [`read`](Self::read) can wait, and says what is wrong.
    async fn read_encoded(&self, _id: &str, _after: u64) -> Option<Batch> {
        None
    }

    /// Takes hold of delegations that have not ended and that nobody holds. Cheap when there are none.
    async fn claim(&self) -> Result<Vec<Record>>;

    /// Lets go of a delegation that has not ended, so that it can be claimed. This holds even if the store is down.
    async fn release(&self, id: &str);

    /// Sets or removes a small value that is kept as long as the delegation `id`, by any replica.
    async fn set_note(&self, id: &str, key: &str, value: Option<Bytes>) -> Result<()>;

    /// The notes of the delegation `id`, sorted by key.
    async fn notes(&self, id: &str) -> Result<Vec<(String, Bytes)>>;
}

/// What came of an append.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub(crate) enum Appended {
    Done,
    /// This store no longer holds the delegation, and nothing was written.
    Fenced,
}

/// Events in sequence.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Page {
    #[prost(message, repeated, tag = "1")]
    pub(crate) events: Vec<Event>,
    /// No event follows these.
    #[prost(bool, tag = "2")]
    pub(crate) ended: bool,
}

/// Which records to list. An empty or unset field matches all.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Filter {
    #[prost(string, optional, tag = "1")]
    pub(crate) caller: Option<String>,
    #[prost(string, tag = "2")]
    pub(crate) agent: String,
    #[prost(enumeration = "State", tag = "3")]
    pub(crate) state: i32,
    #[prost(string, tag = "4")]
    pub(crate) context_id: String,
    #[prost(string, tag = "5")]
    pub(crate) task_id: String,
    #[prost(string, tag = "6")]
    pub(crate) parent_id: String,
    #[prost(string, tag = "7")]
    pub(crate) served_task_id: String,
    /// Only records that come after this place in the listing.
    #[prost(message, optional, tag = "8")]
    pub(crate) before: Option<Position>,
    #[prost(uint32, tag = "9")]
    pub(crate) limit: u32,
}

/// The other gateways that share a store.
#[async_trait]
pub(crate) trait Replicas: Send + Sync {
    /// Puts a question to every other live replica, and gathers the answers that come within two seconds.
    async fn ask(&self, question: Bytes) -> Result<Vec<Bytes>>;

    /// Waits for another replica's question. It survives outages of the store.
    async fn next_question(&self) -> Question;
}

/// A question from another replica. Dropping `answer` tells the asker that this replica has nothing to say.
pub(crate) struct Question {
    pub(crate) body: Bytes,
    pub(crate) answer: tokio::sync::oneshot::Sender<Bytes>,
}

pub(super) fn unknown(id: &str) -> Error {
    Error::new(Reason::UnknownDelegation, format!("no delegation has the id {id:?}, or it is no longer kept"))
}

pub(super) fn past_the_end(id: &str, after: u64, last: u64) -> Error {
    Error::new(Reason::EventsNotKept, format!("delegation {id:?} has no event {after}: its latest is {last}"))
}

pub(super) fn gap(id: &str, first: u64) -> Error {
    Error::new(Reason::Internal, format!("event {first} of delegation {id:?} would leave a gap in the journal"))
}

pub(super) fn damaged(id: &str) -> Error {
    Error::new(Reason::JournalUnavailable, format!("what the journal holds of delegation {id:?} is damaged"))
}
