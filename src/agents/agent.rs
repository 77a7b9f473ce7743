//! One configured agent.

use std::sync::Arc;

use tokio::time::Instant;

use super::absent::Absent;
use super::endpoints::{Connect, Endpoints, Scrutiny, USABLE};
use crate::config::{AgentConfig, Limits};
use crate::error::Result;
use crate::proto;
use crate::timeline::Conventions;

/// What all delegations to one agent share. A delegation keeps the agent that it started with.
pub(crate) struct Agent {
    pub(crate) name: String,
    pub(crate) config: AgentConfig,
    pub(crate) conventions: Arc<Conventions>,
    pub(super) endpoints: Arc<Endpoints>,
    is_absent: bool,
}

impl Agent {
    /// It keeps what its `earlier` self knew of the endpoints that they have in common.
    pub(super) fn new(
        name: &str,
        config: &AgentConfig,
        limits: &Limits,
        connect: Connect<'_>,
        earlier: Option<&Arc<Agent>>,
    ) -> Result<Arc<Agent>> {
        Ok(Arc::new(Agent {
            name: name.to_owned(),
            config: config.clone(),
            endpoints: Endpoints::new(name, config, limits, connect, earlier.map(|earlier| &*earlier.endpoints))?,
            conventions: Arc::new(Conventions::new(config)?),
            is_absent: false,
        }))
    }

    /// One that this gateway's config lacks. Nothing can be asked of it.
    pub(super) fn absent(name: &str, config: &AgentConfig) -> Arc<Agent> {
        Arc::new(Agent {
            name: name.to_owned(),
            config: config.clone(),
            endpoints: Endpoints::only(name, config, Arc::new(Absent)),
            conventions: Arc::default(),
            is_absent: true,
        })
    }

    pub(crate) fn is_absent(&self) -> bool {
        self.is_absent
    }

    /// See [`Transport::keeps_tasks`](super::Transport::keeps_tasks).
    pub(crate) fn keeps_tasks(&self) -> bool {
        self.endpoints.transports().all(|transport| transport.keeps_tasks())
    }

    /// See [`Transport::needs_conversation`](super::Transport::needs_conversation).
    pub(crate) fn needs_conversation(&self) -> bool {
        self.endpoints.transports().any(|transport| transport.needs_conversation())
    }

    pub(crate) async fn has_many_endpoints(&self) -> bool {
        self.endpoints.refresh(USABLE).await;
        self.endpoints.are_many()
    }

    /// Whether an endpoint has shown that it hides several processes.
    pub(crate) fn is_behind_balancer(&self) -> bool {
        self.endpoints.all().iter().any(|endpoint| endpoint.is_balancer())
    }

    /// Runs `admit` unless the breaker of every endpoint is open.
    pub(crate) fn unless_down<T>(&self, admit: impl FnOnce(Instant) -> Result<T>) -> Result<T> {
        self.endpoints.unless_down(admit)
    }

    pub(crate) fn breaker_is_open(&self) -> bool {
        self.endpoints.are_all_open()
    }

    pub(super) async fn describe(&self, scrutiny: Scrutiny) -> proto::Agent {
        self.with_config(self.endpoints.describe(scrutiny).await)
    }

    pub(super) async fn card(&self) -> proto::Agent {
        self.with_config(self.endpoints.card().await)
    }

    fn with_config(&self, found: proto::Agent) -> proto::Agent {
        let description = self.config.description.clone().unwrap_or(found.description);
        let skills = match &self.config.skills[..] {
            [] => found.skills,
            configured => configured.iter().map(Into::into).collect(),
        };
        proto::Agent { name: self.name.clone(), description, skills, ..found }
    }
}
