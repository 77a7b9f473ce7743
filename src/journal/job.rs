//! What must still happen after a caller has gone. This is a stored format: never reuse or renumber a tag.

use bytes::Bytes;

/// A job that has been due for this many microseconds goes to any replica, since none may have its agent any more.
pub(crate) const OVERDUE: i64 = 24 * 3600 * 1_000_000;

/// One entry of the outbox. Its times are microseconds since 1970, by the clock of the store's caller.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Job {
    #[prost(string, tag = "1")]
    pub(crate) id: String,
    #[prost(string, tag = "2")]
    pub(crate) delegation_id: String,
    /// The agent that a replica must have to do it. Empty if any replica can.
    #[prost(string, tag = "3")]
    pub(crate) agent: String,
    #[prost(enumeration = "JobKind", tag = "4")]
    pub(crate) kind: i32,
    #[prost(int64, tag = "5")]
    pub(crate) created: i64,
    /// When it may next be claimed.
    #[prost(int64, tag = "6")]
    pub(crate) due: i64,
    /// Whatever its kind needs. The store never reads it.
    #[prost(bytes = "bytes", tag = "7")]
    pub(crate) body: Bytes,
}

/// What a job does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
#[repr(i32)]
pub(crate) enum JobKind {
    /// Cancels an agent's task.
    CancelTask = 1,
    /// Cancels a delegation.
    CancelDelegation = 2,
    /// Tells the webhooks of a served task what they are owed. The outcome of its delegation makes it due.
    Webhooks = 3,
    /// Tells a delegation's own webhook of a question, or of the end.
    News = 10,
    /// Expires or withdraws a question, or finds out whether its answer arrived.
    Question = 5,
}

impl Job {
    /// The one job that looks at a task's webhooks when this turn has its outcome. It is due at once.
    pub(crate) fn webhooks(delegation_id: &str, agent: &str, now: i64) -> Job {
        Job {
            id: format!("webhooks/{delegation_id}"),
            delegation_id: delegation_id.to_owned(),
            agent: agent.to_owned(),
            kind: JobKind::Webhooks.into(),
            created: now,
            due: now,
            body: Bytes::new(),
        }
    }

    pub(super) fn awaits_outcome(&self) -> bool {
        self.kind == JobKind::Webhooks as i32
    }

    /// The time from which it counts toward [`OVERDUE`].
    pub(super) fn waiting_since(&self) -> i64 {
        self.due.max(self.created)
    }
}
