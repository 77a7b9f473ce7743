//! The one interface of the memory, SQLite and Valkey stores.

use std::collections::BTreeMap;
use std::time::SystemTime;

use async_trait::async_trait;
use bytes::Bytes;

use super::{Batch, Entries, Erasing, Job, Matches, Position, Record};
use crate::error::{Error, Reason, Result};
use crate::proto::{RemoteCancel, State};

/// Keeps delegations, their events, and the jobs of the outbox.
///
/// A delegation has one writer: the store that created or claimed it holds it until it ends or is released.
///
/// A failure that may pass is `Reason::JournalUnavailable`, and a row that is missing or unreadable is
/// `Reason::JournalDamaged`. Every call but a waiting `read` returns within a few seconds.
///
/// A store may forget its latest writes, in a failover or a crash of its machine. The time between two such moments is
/// an *epoch*, and each delegation is stamped with the epoch in which its record was last written.
#[async_trait]
pub(crate) trait Store: Entries + Erasing {
    /// Records a new delegation with its first events, which must follow sequence 0, and holds it. If the id is taken,
    /// nothing changes and the record or tombstone that has it is returned.
    async fn create(&self, record: &Record, events: &Batch) -> Result<Option<Record>>;

    /// Adds events, replaces the record and puts the jobs, all or nothing. Readers see none of it before it is safe.
    /// After an error the same call may be made again, and doubles nothing.
    ///
    /// An event with `previous_sequence` is a *leap*: it follows that sequence, and its own may be anything larger,
    /// below 2^53. A leap comes first in its append.
    ///
    /// A record that has an outcome sets `due` to 0 in the delegation's `Webhooks` jobs. With no events, record or
    /// jobs, the call only asks where the store stands.
    async fn append(&self, id: &str, events: &Batch, record: Option<&Record>, jobs: &[Job]) -> Result<Appended>;

    /// The record, or its tombstone.
    async fn get(&self, id: &str) -> Result<Option<Record>>;

    /// The record's summary, as a listing has it, or its tombstone.
    async fn summary(&self, id: &str) -> Result<Option<Record>>;

    /// Summaries of the records that [have asked](Record::has_asked) and have no closing, newest first. Retention never
    /// removes one from a durable store, and its age counts from its closing.
    async fn open_questions(&self, before: Option<&Position>, most: usize) -> Result<Vec<Record>>;

    /// Replaces the closing of a delegation's question and puts the jobs, unless it is neither `expected` nor `new`
    /// already: then it returns false. Empty bytes are no closing. Fails with `Reason::UnknownDelegation`.
    async fn swap_closing(&self, id: &str, expected: &Bytes, new: &Bytes, jobs: &[Job]) -> Result<bool>;

    /// Summaries of the matching records, newest first: no artifacts, request parts, `unsent` or `earlier`, and texts
    /// cut at 1 KiB. Tombstones are left out. Fewer than `filter.limit` means that there are no more.
    async fn list(&self, filter: &Filter) -> Result<Vec<Record>> {
        let mut found = self.search(filter).await?;
        while let Some(rest) = found.rest_of(filter) {
            found.extend(self.search(&rest).await?);
        }
        Ok(found.records)
    }

    /// The same, but where no index narrows the search enough it stops after a bounded scan, and says where.
    async fn search(&self, filter: &Filter) -> Result<Matches>;

    /// The next events after sequence `after`, about 256 KiB at most. A page never ends inside one `append`.
    ///
    /// With `wait`, it returns only once there are events or the delegation has ended. Fails with
    /// `Reason::EventsNotKept` if the next event is gone, or `after` is inside a leap or past the last event, and with
    /// `Reason::UnknownDelegation`.
    async fn read(&self, id: &str, after: u64, wait: bool) -> Result<Page>;

    /// Takes hold of the wanted delegations that have not ended and that nobody holds. Cheap when there are none.
    async fn claim(&self, wanted: Wanted<'_>) -> Result<Vec<Claimed>>;

    /// Lets go of a delegation that has not ended, so that it can be claimed. This holds even if the store is down.
    async fn release(&self, id: &str);

    /// The replica that holds a delegation and has a lease. `None` if there is none, or the store is not shared.
    async fn owner(&self, id: &str) -> Result<Option<String>>;

    /// Changes when the store is found to be in a new epoch. It does no I/O.
    fn generation(&self) -> u64;

    /// Sets `remote_cancel`, from any replica and after the end too, without rewriting the record. It wins over the
    /// record's own field from then on. An unknown id is no error.
    async fn set_remote_cancel(&self, id: &str, state: RemoteCancel) -> Result<()>;

    /// Sets or removes a small value that is kept as long as the delegation `id`, by any replica.
    async fn set_note(&self, id: &str, key: &str, value: Option<Bytes>) -> Result<()>;

    /// The notes of the delegation `id`, sorted by key.
    async fn notes(&self, id: &str) -> Result<Vec<(String, Bytes)>>;

    /// Adds a job, or replaces the one with its id. Its delegation need not be in this store, and retention never
    /// removes it.
    async fn put_job(&self, job: &Job) -> Result<()>;

    /// Sets `due` to `until` in at most `most` jobs that are due by `now`, and returns them so. They are those of
    /// `agents`, those of no agent, and any that has been due for 24 hours. Cheap when there are none.
    async fn claim_jobs(&self, agents: &[String], now: i64, until: i64, most: usize) -> Result<Vec<Job>>;

    /// Removes a job, unless its `due` is no longer `job.due`: then it has been put or woken again meanwhile.
    async fn finish_job(&self, job: &Job) -> Result<()>;
}

/// What came of an append. Nothing was written unless it is `Done`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub(crate) enum Appended {
    Done,
    /// This store no longer holds the delegation.
    Fenced,
    /// The store's events end at `last`, and the append does not follow them; or the stamp is of another epoch, and no
    /// record was passed. The holder repeats it with the events after `last`, and with the record.
    ///
    /// An empty batch counts as following the events that the store last reported to this holder, as `Done` or here.
    Behind {
        last: u64,
    },
    /// The store has forgotten the delegation. The hold stays good, and the holder may `create` it again.
    Missing,
}

/// Events in sequence. The store has checked their framing and their sequences, and has not decoded them.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Page {
    pub(crate) events: Batch,
    /// No event follows these.
    pub(crate) ended: bool,
}

/// Which delegations to claim.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Wanted<'a> {
    /// The work of these agents, and any work that is past its `deadline_time`.
    Agents(&'a [String]),
    /// This one, whatever its agent.
    Id(&'a str),
}

impl Wanted<'_> {
    /// `record` may be a summary.
    pub(super) fn includes(self, record: &Record) -> bool {
        match self {
            Wanted::Id(id) => record.id() == id,
            Wanted::Agents(agents) => {
                let deadline = record.delegation.deadline_time.and_then(|time| SystemTime::try_from(time).ok());
                agents.contains(&record.delegation.agent) || deadline.is_some_and(|time| time <= crate::runtime::now())
            }
        }
    }
}

/// A delegation that this store has taken hold of.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Claimed {
    pub(crate) record: Record,
    /// The sequence of its latest stored event.
    pub(crate) last: u64,
    /// The bytes of its events and its record.
    pub(crate) size: usize,
    /// Its stamp is of another epoch, so readers may have seen events after `last`, and the record may be an old one.
    /// Every claim says so until a holder has written a record.
    pub(crate) may_have_lost_writes: bool,
    /// The record cannot be read, and `record` has only what its summary and its labels tell.
    pub(crate) is_damaged: bool,
    /// The record is large, so `record` is its summary. [`Store::get`] reads it within the memory budget.
    pub(crate) is_summary: bool,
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
    #[prost(string, tag = "10")]
    pub(crate) user: String,
    /// In lower case, as [`words_in`](super::words_in) gives them.
    #[prost(string, repeated, tag = "11")]
    pub(crate) words: Vec<String>,
    /// Entries of `Delegation.labels`.
    #[prost(btree_map = "string, string", tag = "12")]
    pub(crate) tags: BTreeMap<String, String>,
    #[prost(string, tag = "13")]
    pub(crate) trace_id: String,
    /// The earliest creation time, in microseconds since 1970.
    #[prost(int64, optional, tag = "14")]
    pub(crate) since: Option<i64>,
    #[prost(string, tag = "15")]
    pub(crate) id_prefix: String,
}

pub(super) fn unknown(id: &str) -> Error {
    Error::new(Reason::UnknownDelegation, format!("no delegation has the id {id:?}, or it is no longer kept"))
}

pub(super) fn past_the_end(id: &str, after: u64, last: u64) -> Error {
    Error::new(Reason::EventsNotKept, format!("delegation {id:?} has no event {after}: its latest is {last}"))
}

pub(super) fn in_a_leap(id: &str, after: u64) -> Error {
    let message =
        format!("event {after} of delegation {id:?} was lost in a failure of the journal; read from the start");
    Error::new(Reason::EventsNotKept, message)
}

pub(super) fn buried(id: &str) -> Error {
    Error::new(
        Reason::EventsNotKept,
        format!("the events of delegation {id:?} were removed to make room in the journal"),
    )
}

pub(super) fn gap(id: &str, first: u64) -> Error {
    Error::new(Reason::Internal, format!("event {first} of delegation {id:?} would leave a gap in the journal"))
}

pub(super) fn damaged(id: &str) -> Error {
    Error::new(Reason::JournalDamaged, format!("what the journal holds of delegation {id:?} is damaged"))
}
