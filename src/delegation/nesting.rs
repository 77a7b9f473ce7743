//! Nested handoffs: a delegation that comes with a parent's token becomes a lane of that parent.
//!
//! A child sends nothing until the journal has its lane, so no work runs that a cancel of the parent would miss.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use opentelemetry::trace::SpanContext;
use tokio::time::Instant;

use super::token::Token;
use super::{Adoption, Batches, Offer};
use crate::backoff::Backoff;
use crate::cluster::Cluster;
use crate::config::Limits;
use crate::error::{Error, Reason, Result};
use crate::journal::{Above, Record};
use crate::proto::{Ancestor, Delegation, State};
use crate::spend::Limit;
use crate::telemetry::parse_traceparent;

/// A child's outcome may reach its caller just before it reaches the parent's driver. It is waited for this long.
pub(super) const CHILD_LAG: Duration = Duration::from_secs(1);

/// What a delegation's children need to know of it.
#[derive(Clone)]
pub(crate) struct Lineage {
    token_digest: Vec<u8>,
    pub(crate) agent: String,
    depth: u32,
    traceparent: String,
    /// It may be driven by another process, now or later, which can only read a child through the durable store.
    pub(crate) durable: bool,
    pub(crate) caller: String,
    pub(crate) budget: Limit,
    pub(crate) user: String,
    pub(crate) labels: BTreeMap<String, String>,
    ancestors: Vec<Above>,
}

impl Lineage {
    pub(crate) fn of(record: &Record, durable: bool) -> Lineage {
        Lineage {
            token_digest: record.token_digest.clone(),
            agent: record.delegation.agent.clone(),
            depth: record.depth,
            traceparent: record.traceparent.clone(),
            budget: record.budget.as_ref().into(),
            durable,
            caller: record.caller.clone(),
            user: record.delegation.user.clone(),
            labels: record.delegation.labels.clone(),
            ancestors: record.ancestors.clone(),
        }
    }
}

/// A running delegation whose token a request has shown.
pub(crate) struct Parent {
    pub(crate) id: String,
    pub(crate) lineage: Lineage,
}

impl Parent {
    /// The delegation that a token belongs to, unless the token is forged or has expired.
    pub(crate) async fn of(token: &Token, cluster: &Cluster) -> Result<Option<Parent>> {
        let Some(id) = token.delegation_id() else { return Ok(None) };
        let is_genuine =
            |parent: &Parent| verify_slices_are_equal(&parent.lineage.token_digest, &token.digest()).is_ok();
        Ok(Parent::running(id, cluster).await?.filter(is_genuine))
    }

    /// The delegation with this id, unless it has ended.
    pub(crate) async fn running(id: &str, cluster: &Cluster) -> Result<Option<Parent>> {
        let lineage = match cluster.running().get(id) {
            Some(handle) => handle.lineage.clone(),
            None => match cluster.find_summary(id).await? {
                Some((record, _)) if !record.has_ended() => Lineage::of(&record, true),
                _ => return Ok(None),
            },
        };
        Ok(Some(Parent { id: id.to_owned(), lineage }))
    }

    /// The delegations above a child of this one, from the top down.
    pub(crate) fn ancestors_of_child(&self) -> Vec<Above> {
        let Lineage { ancestors, agent, caller, user, .. } = &self.lineage;
        let ancestor = Ancestor { delegation_id: self.id.clone(), agent: agent.clone(), caller: caller.clone() };
        ancestors.iter().cloned().chain([Above { ancestor, user: user.clone() }]).collect()
    }

    pub(crate) fn depth_of_child(&self, limits: &Limits) -> Result<u32> {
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
    pub(crate) fn context_of_child(&self, callers: Option<SpanContext>) -> Option<SpanContext> {
        match (parse_traceparent(&self.lineage.traceparent), callers) {
            (Some(own), Some(callers)) if own.trace_id() == callers.trace_id() => Some(callers),
            (own, callers) => own.or(callers),
        }
    }
}

/// What came of a child's wish to be a lane.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Joined {
    Lane,
    /// The parent ended well before the child came, or is gone. The child runs on its own.
    TooLate,
    /// The parent was stopped, and the child goes with it.
    ParentStopped {
        is_lane: bool,
    },
    Full,
}

/// Offers a child to its parent until the parent answers or has ended. A child that is kept in memory can be read only
/// by a parent in this process, through the queue that `events` opens.
pub(super) async fn join(cluster: &Arc<Cluster>, parent_id: &str, offer: Offer, mut events: Option<Batches>) -> Joined {
    let (mut backoff, lag) = (Backoff::up_to(Duration::from_secs(1)), Instant::now() + CHILD_LAG);
    let is_durable = events.is_none();
    loop {
        backoff.wait().await;
        let adoption = match cluster.running().get(parent_id) {
            // An agent that works at the fan-out limit starts a child as soon as another has answered.
            Some(parent) if parent.is_full() && Instant::now() < lag => continue,
            Some(parent) if is_durable || events.is_some() => parent.adopt(offer.clone(), events.take()).await,
            None if is_durable => cluster.offer(parent_id, offer.clone()).await.unwrap_or(Adoption::Absent),
            _ => Adoption::Absent,
        };
        match adoption {
            Adoption::Adopted => return Joined::Lane,
            Adoption::Full if is_durable && Instant::now() < lag => continue,
            Adoption::Full => return Joined::Full,
            Adoption::Taken => return Joined::TooLate,
            Adoption::Absent => {}
        }
        match cluster.find_summary(parent_id).await {
            Ok(Some((parent, _))) if parent.has_ended() => return after(&parent.delegation, &offer),
            Ok(None) => return Joined::TooLate,
            // The parent is ending here, and its record will soon say how.
            _ if cluster.running().get(parent_id).is_some() => {}
            _ if !is_durable => return Joined::TooLate,
            _ => {}
        }
    }
}

/// What becomes of a child whose parent has ended.
fn after(parent: &Delegation, child: &Offer) -> Joined {
    let lane = parent.lanes.iter().find(|lane| lane.id == child.delegation_id);
    let was_stopped = matches!(parent.state(), State::Canceled) || Error::ending(parent).is_some();
    match lane.map(|lane| lane.state()) {
        None if was_stopped => Joined::ParentStopped { is_lane: false },
        None => Joined::TooLate,
        Some(state) if child.detached && !was_stopped && state != State::Canceled => Joined::Lane,
        Some(_) => Joined::ParentStopped { is_lane: true },
    }
}

pub(super) fn too_many_children(parent_agent: &str, limits: &Limits) -> Error {
    let most = limits.fan_out;
    let message =
        format!("agent {parent_agent:?} already has {most} sub-agents running, the most that `limits.fan_out` allows");
    Error::new(Reason::NestingLimit, message)
}
