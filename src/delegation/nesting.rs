//! Nested handoffs: a delegation that comes with a parent's token becomes a lane of that parent.

use std::time::Duration;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use opentelemetry::trace::SpanContext;
use tokio::time::Instant;

use super::Engine;
use super::backoff::Backoff;
use super::events::Batches;
use super::handle::{Adoption, Stop};
use super::token::Token;
use crate::config::Limits;
use crate::error::{Error, Reason, Result};
use crate::journal::Record;
use crate::telemetry::parse_traceparent;
use crate::timeline::Child;

/// How long a child waits for a parent that is between two owners.
const TAKEOVER: Duration = Duration::from_secs(30);
/// A child's outcome may reach its caller just before it reaches the parent's driver. It is waited for this long.
pub(super) const CHILD_LAG: Duration = Duration::from_secs(1);

/// What a delegation's children need to know of it.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Lineage {
    #[prost(bytes = "vec", tag = "1")]
    token_digest: Vec<u8>,
    #[prost(string, tag = "2")]
    pub(super) agent: String,
    #[prost(uint32, tag = "3")]
    depth: u32,
    #[prost(string, tag = "4")]
    traceparent: String,
    /// It may be driven by another process, now or later, which can only read a child through the durable store.
    #[prost(bool, tag = "5")]
    pub(super) durable: bool,
    #[prost(string, tag = "6")]
    pub(super) caller: String,
}

impl Lineage {
    pub(super) fn of(record: &Record, durable: bool) -> Lineage {
        Lineage {
            token_digest: record.token_digest.clone(),
            agent: record.delegation.agent.clone(),
            depth: record.depth,
            traceparent: record.traceparent.clone(),
            durable,
            caller: record.caller.clone(),
        }
    }
}

/// A running delegation whose token a request has shown.
pub(super) struct Parent {
    pub(super) id: String,
    pub(super) lineage: Lineage,
}

impl Parent {
    pub(super) fn depth_of_child(&self, limits: &Limits) -> Result<u32> {
        let depth = self.lineage.depth.saturating_add(1);
        if depth < limits.depth {
            return Ok(depth);
        }
        let message = format!(
            "delegations are nested {depth} deep, the most that `limits.depth` allows; does agent {:?} delegate in a circle?",
            self.lineage.agent
        );
        Err(Error::new(Reason::NestingLimit, message))
    }

    /// The span that a child nests under: its caller's, if that is in the parent's trace, else the parent's own.
    pub(super) fn context_of_child(&self, callers: Option<SpanContext>) -> Option<SpanContext> {
        match (parse_traceparent(&self.lineage.traceparent), callers) {
            (Some(own), Some(callers)) if own.trace_id() == callers.trace_id() => Some(callers),
            (own, callers) => own.or(callers),
        }
    }

    pub(super) fn too_many_children(&self, limits: &Limits) -> Error {
        let (agent, most) = (&self.lineage.agent, limits.fan_out);
        let message =
            format!("agent {agent:?} already has {most} sub-agents running, the most that `limits.fan_out` allows");
        Error::new(Reason::NestingLimit, message)
    }
}

impl Engine {
    /// The delegation that a token belongs to, unless the token is forged or has expired.
    pub(super) async fn parent(&self, token: &Token) -> Option<Parent> {
        let id = token.delegation_id()?;
        let lineage = match self.handle(id) {
            Some(handle) => handle.lineage.clone(),
            None => Lineage::of(&self.locate(id).await.ok()?.filter(|(record, _)| !record.has_ended())?.0, true),
        };
        verify_slices_are_equal(&lineage.token_digest, &token.digest()).ok()?;
        Some(Parent { id: id.to_owned(), lineage })
    }

    /// Offers a child to its parent. Without `events`, the parent reads the child from the journal.
    pub(super) async fn offer(&self, parent: &Parent, child: Child, mut events: Option<Batches>) -> Adoption {
        let (mut backoff, give_up) = (Backoff::up_to(Duration::from_secs(1)), Instant::now() + TAKEOVER);
        // An agent that works at the fan-out limit starts a child as soon as another has answered.
        let (lag, fan_out) = (Instant::now() + CHILD_LAG, self.config().limits.fan_out);
        while self.handle(&parent.id).is_some_and(|it| it.is_full(fan_out)) && Instant::now() < lag {
            backoff.wait().await;
        }
        backoff.reset();
        loop {
            backoff.wait().await;
            let mut adoption = self.offer_here(&parent.id, child.clone(), events.take());
            if adoption == Adoption::Absent && parent.lineage.durable {
                adoption = self.offer_elsewhere(&parent.id, &child).await;
                if adoption == Adoption::Full && Instant::now() < lag {
                    continue;
                }
                let is_running =
                    async || matches!(self.locate(&parent.id).await, Ok(Some((record, _))) if !record.has_ended());
                if adoption == Adoption::Absent && self.is_ready() && Instant::now() < give_up && is_running().await {
                    continue;
                }
            }
            return adoption;
        }
    }

    /// Cancel runs down the tree.
    pub(super) fn cancel_child(&self, id: &str) {
        const WHY: &str = "its parent has ended";
        if let Some(child) = self.handle(id) {
            child.stop(Stop::Canceled(WHY));
        } else if self.0.journal.durable.is_some() {
            let (engine, id) = (self.clone(), id.to_owned());
            self.0.work.spawn(async move { _ = engine.end(&id, WHY).await });
        }
    }

    pub(super) fn offer_here(&self, parent_id: &str, child: Child, events: Option<Batches>) -> Adoption {
        let Some(parent) = self.handle(parent_id) else { return Adoption::Absent };
        let events = events.unwrap_or_else(|| self.follow_durable(&child.delegation_id, 0));
        parent.adopt(child, events, self.config().limits.fan_out)
    }
}
