//! May this start: rights, request ids, nesting and quotas. A request that may is recorded and given its driver.

mod answer;
mod application;
mod checks;
mod funding;
mod origin;
mod quotas;
mod request;
mod start;
mod tickets;
mod unjoined;
mod usage;

use std::sync::Arc;

use tokio::sync::oneshot;
use tokio::time::Instant;

pub(crate) use self::origin::{Options, Origin};
pub(crate) use self::quotas::{Permit, Quotas};
pub(crate) use self::tickets::{Grant, TICKET_PREFIX, Tickets};
use self::unjoined::Unjoined;
use crate::cluster::{Place, Presence};
use crate::conversation::questions::Waiting;
use crate::delegation::{Batches, Events, Launcher};
use crate::error::Result;
use crate::locks::Locks;
use crate::payload::Shared;
use crate::proto::{DelegateRequest, Delegation};

pub(crate) struct Admission {
    launcher: Arc<Launcher>,
    quotas: Arc<Quotas>,
    waiting: Arc<Waiting>,
    /// Requests with the same request id are admitted one after the other.
    request_ids: Locks,
    unjoined: Unjoined,
}

/// What the caller waits for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Wait {
    Outcome,
    Events,
    Record,
}

/// The caller's hold on a delegation. The optional ends are there if the caller wants them, and they can be had.
pub(crate) struct Admitted {
    pub(crate) id: String,
    pub(crate) place: Place,
    /// When the call must end.
    pub(crate) deadline: Instant,
    pub(crate) presence: Presence,
    pub(crate) outcome: Option<oneshot::Receiver<Result<Shared<Delegation>>>>,
    pub(crate) events: Option<Batches>,
    pub(crate) accepted: Option<Box<Shared<Delegation>>>,
    /// The call goes on past questions.
    pub(crate) waits: bool,
}

impl Admission {
    pub(crate) fn new(launcher: Arc<Launcher>, quotas: Arc<Quotas>, waiting: Arc<Waiting>) -> Admission {
        Admission { launcher, quotas, waiting, request_ids: Locks::default(), unjoined: Unjoined::default() }
    }

    pub(crate) async fn admit(
        self: &Arc<Self>,
        origin: Origin,
        request: DelegateRequest,
        wait: Wait,
    ) -> Result<Admitted> {
        let telemetry = &self.launcher.telemetry;
        let agent = self.launcher.registry.agent(&origin.caller, &request.agent);
        let agent = agent.inspect_err(|error| telemetry.refused("", error.reason()))?;
        let admitted = Box::pin(self.admit_in_time(origin, request, agent.clone(), wait)).await;
        admitted.inspect_err(|error| telemetry.refused(&agent.name, error.reason()))
    }

    /// Admits a request, and waits for its outcome. Dropping the future cancels attached work.
    pub(crate) async fn delegate(
        self: &Arc<Self>,
        origin: Origin,
        request: DelegateRequest,
    ) -> Result<Shared<Delegation>> {
        let is_attached = !request.detach;
        let Admitted { id, deadline, mut presence, outcome, waits, .. } =
            self.admit(origin, request, Wait::Outcome).await?;
        if waits && is_attached {
            presence = self.waiting.attend(&id, presence, Arc::default());
        }
        let mut outcome = self.launcher.cluster.outcome(&id, outcome, deadline).await?;
        if waits {
            outcome = Box::pin(self.waiting.outcome(outcome, deadline)).await?;
        }
        // Background lanes go on without the caller.
        presence.let_go();
        Ok(outcome)
    }

    /// Admits a request, and follows it from its first event.
    pub(crate) async fn stream(self: &Arc<Self>, origin: Origin, request: DelegateRequest) -> Result<Events> {
        let is_attached = !request.detach;
        let Admitted { id, place, deadline, mut presence, events, waits, .. } =
            self.admit(origin, request, Wait::Events).await?;
        let mut batches = events.unwrap_or_else(|| self.launcher.cluster.follow(place, &id, deadline));
        if waits {
            let is_over = Arc::default();
            batches = self.waiting.events(&id, batches, 0, deadline, Arc::clone(&is_over));
            if is_attached {
                presence = self.waiting.attend(&id, presence, is_over);
            }
        }
        Ok(Events::new(id, batches, presence))
    }
}
