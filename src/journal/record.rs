//! What is kept about a delegation beside its events. This is a stored format: never reuse or renumber a tag.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost_types::Timestamp;

use super::{Answerer, Undelivered};
use crate::payload::{LargeFields, Payload, Shared, Slot};
use crate::proto::{Ancestor, Budget, DelegateRequest, Delegation, Message, Task, TotalUsage};

/// A delegation, and what another process needs to take it over. Its secrets are sealed, or kept as digests.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Record {
    /// What callers see. It has ended once `end_time` is set.
    #[prost(message, required, tag = "1")]
    pub(crate) delegation: Delegation,
    /// Who it belongs to. Empty for callers with no identity.
    #[prost(string, tag = "2")]
    pub(crate) caller: String,
    /// A digest of the request, to tell a retry from a reused request id.
    #[prost(bytes = "vec", tag = "3")]
    pub(crate) fingerprint: Vec<u8>,
    /// The whole request, until the message may have been sent. From then on it is never sent again.
    #[prost(message, optional, boxed, tag = "4")]
    pub(crate) unsent: Option<Box<DelegateRequest>>,
    #[prost(string, tag = "5")]
    pub(crate) message_id: String,
    /// A digest of the parent token that the agent was given.
    #[prost(bytes = "vec", tag = "6")]
    pub(crate) token_digest: Vec<u8>,
    /// How many delegations are above this one.
    #[prost(uint32, tag = "7")]
    pub(crate) depth: u32,
    /// The W3C context of the handoff's span.
    #[prost(string, tag = "8")]
    pub(crate) traceparent: String,
    /// The task before this follow-up turn, until the turn has ended.
    #[prost(message, optional, boxed, tag = "9")]
    pub(crate) earlier: Option<Box<Task>>,
    #[prost(uint32, tag = "10")]
    pub(crate) skipped_events: u32,
    /// The A2A task that Baton serves and this delegation is a turn of, if any.
    #[prost(string, tag = "11")]
    pub(crate) served_task_id: String,
    /// The ids in the message that began that turn, as its client gave them.
    #[prost(message, optional, boxed, tag = "12")]
    pub(crate) served_message: Option<Box<Message>>,
    /// It was removed to make room, and only what [`tombstone`](Self::tombstone) keeps is left.
    #[prost(bool, tag = "13")]
    pub(crate) is_tombstone: bool,
    /// Some of its events were lost in a failure of the journal.
    #[prost(bool, tag = "14")]
    pub(crate) lost_events: bool,
    /// How many sequence numbers each child's events have leapt over, by the child's id.
    #[prost(btree_map = "string, uint64", tag = "15")]
    pub(crate) child_offsets: BTreeMap<String, u64>,
    /// How many gateways in a row have ended while it was large and new to them.
    #[prost(uint32, tag = "16")]
    pub(crate) takeovers: u32,
    /// The conversation that it is a turn of.
    #[prost(string, tag = "17")]
    pub(crate) conversation: String,
    /// Where its task lives, as `agents` encodes that.
    #[prost(bytes = "bytes", tag = "18")]
    pub(crate) route: Bytes,
    /// The delegations above it, from the top down.
    #[prost(message, repeated, tag = "19")]
    pub(crate) ancestors: Vec<Above>,
    /// When its question expires, in microseconds since 1970. 0 if it has put none in the inbox.
    #[prost(int64, tag = "20")]
    pub(crate) question_expiry: i64,
    /// The encoded [`Closing`](super::Closing) of its question. A store keeps it beside the record, and fills it in.
    #[prost(bytes = "bytes", tag = "21")]
    pub(crate) closed_by: Bytes,
    /// Who gave the answer that this turn carries. The turn itself belongs to the caller whose work asked.
    #[prost(message, optional, tag = "22")]
    pub(crate) answerer: Option<Answerer>,
    #[prost(enumeration = "Undelivered", tag = "23")]
    pub(crate) undelivered: i32,
    /// A call waits for the answer to its question, and then goes on with the next turn.
    #[prost(bool, tag = "24")]
    pub(crate) is_awaited: bool,
    /// It carries an answer that an attached call waits for, so its parent treats it as attached.
    #[prost(bool, tag = "25")]
    pub(crate) is_for_attached: bool,
    #[prost(message, optional, tag = "26")]
    pub(crate) asked_at: Option<Timestamp>,
    /// What it and all below it may spend: the lowest of its request's limits and those above it.
    #[prost(message, optional, tag = "30")]
    pub(crate) budget: Option<Budget>,
    /// Set if it serves the handoff of a gateway with the same journal: that delegation, which its spend is entered for.
    #[prost(message, optional, boxed, tag = "31")]
    pub(crate) payer: Option<Box<Ancestor>>,
    /// The URL of its webhook, sealed. Empty if it has none.
    #[prost(bytes = "bytes", tag = "32")]
    pub(crate) webhook: bytes::Bytes,
    /// The forwarded headers that its agent's config keeps, sealed, until it has ended with no question.
    #[prost(bytes = "bytes", tag = "33")]
    pub(crate) kept_headers: bytes::Bytes,
    /// What the turns whose questions led to this one have spent of its budget.
    #[prost(message, optional, boxed, tag = "34")]
    pub(crate) spent_before: Option<Box<TotalUsage>>,
    /// Set in a later turn of a served task.
    #[prost(message, optional, boxed, tag = "35")]
    pub(crate) turns_before: Option<Box<TurnsBefore>>,
    /// It is stored as an empty field. A record that is written may have stand-ins for these; one that is read is whole.
    #[prost(message, required, tag = "100")]
    pub(crate) large: LargeFields,
}

/// What a turn of a served task knows of the turns before it, so that a reader need not list them all.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct TurnsBefore {
    #[prost(uint32, tag = "1")]
    pub(crate) count: u32,
    /// The task's context, as its client knows it.
    #[prost(string, tag = "2")]
    pub(crate) context_id: String,
    /// The id of the last of them in which a client may see artifacts. Empty if there is none.
    #[prost(string, tag = "3")]
    pub(crate) artifacts_in: String,
}

/// A delegation above another.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Above {
    #[prost(message, required, tag = "1")]
    pub(crate) ancestor: Ancestor,
    /// Its end user.
    #[prost(string, tag = "2")]
    pub(crate) user: String,
}

/// Only what a record passes on and never reads: what was asked, what was answered, and the task before.
impl Payload for Record {
    fn visit(&mut self, visit: &mut impl FnMut(Slot<'_>)) {
        for request in self.delegation.request.iter_mut().chain(self.unsent.as_deref_mut()) {
            visit(Slot::Text(&mut request.text));
            request.parts.visit(visit);
            visit(Slot::Json(&mut request.metadata));
            visit(Slot::Json(&mut request.request_metadata));
        }
        if let Some(outcome) = &mut self.delegation.outcome {
            visit(Slot::Text(&mut outcome.text));
            outcome.artifacts.visit(visit);
        }
        self.earlier.visit(visit);
    }
}

impl Record {
    /// Leaves stand-ins for its payloads, if they are large.
    pub(crate) fn share(&mut self) {
        let mut large = std::mem::take(&mut self.large);
        large.take(self);
        // Fields that it no longer has are let go.
        self.large = if large.is_empty() { large } else { large.used_by(&prost::Message::encode_to_vec(self)) };
    }

    /// The opposite of [`share`](Self::share).
    pub(crate) fn into_whole(mut self) -> Record {
        std::mem::take(&mut self.large).restore(&mut self);
        self
    }

    pub(crate) fn shared_delegation(&self) -> Shared<Delegation> {
        Shared { message: self.delegation.clone(), large: self.large.clone() }
    }

    /// What callers see. The first format kept the caller only beside it.
    pub(crate) fn into_delegation(self) -> Delegation {
        Delegation { caller: self.caller, ..self.delegation }
    }

    pub(crate) fn id(&self) -> &str {
        &self.delegation.id
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.delegation.end_time.is_some()
    }

    /// Its place in a listing.
    pub(crate) fn position(&self) -> Position {
        Position { micros: self.delegation.create_time.map_or(0, micros), id: self.id().to_owned() }
    }

    /// When it last changed, in microseconds since 1970, if it has an outcome.
    pub(super) fn outcome_time(&self) -> Option<i64> {
        self.delegation.outcome.as_ref().map(|_| self.delegation.update_time.map_or(0, micros))
    }

    /// What stays of it when it is removed to make room, so that a retry does not run it again. Nothing, if it has no
    /// fingerprint. `valkey/lua/sweep.lua` keeps the same fields.
    pub(super) fn tombstone(&self) -> Option<Record> {
        let it = &self.delegation;
        (!self.fingerprint.is_empty()).then(|| Record {
            delegation: Delegation {
                id: it.id.clone(),
                agent: it.agent.clone(),
                state: it.state,
                task_id: it.task_id.clone(),
                context_id: it.context_id.clone(),
                trace_id: it.trace_id.clone(),
                create_time: it.create_time,
                update_time: it.update_time,
                end_time: it.end_time,
                deadline_time: it.deadline_time,
                detached: it.detached,
                parent_id: it.parent_id.clone(),
                ..Delegation::default()
            },
            caller: self.caller.clone(),
            fingerprint: self.fingerprint.clone(),
            is_tombstone: true,
            ..Record::default()
        })
    }
}

/// A time in microseconds since 1970.
pub(crate) fn micros(time: Timestamp) -> i64 {
    time.seconds.saturating_mul(1_000_000).saturating_add(i64::from(time.nanos) / 1000)
}

/// A place in a listing, which runs from the greatest to the least: by creation time, then by id.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, prost::Message)]
pub(crate) struct Position {
    #[prost(int64, tag = "1")]
    pub(crate) micros: i64,
    #[prost(string, tag = "2")]
    pub(crate) id: String,
}
