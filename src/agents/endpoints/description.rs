//! One description of an agent, from those of its endpoints.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;

use super::watch::{HUNG, LOOK};
use super::{Endpoint, Endpoints, Member, USABLE, none_takes_work, parts_of};
use crate::error::{Error, Reason, Result};
use crate::proto::{self, Agent, Health};

/// More than fetching a card and a ping may take.
const WHOLE_LOOK: Duration = Duration::from_secs(60);

/// How much trouble a description takes.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::agents) enum Scrutiny {
    /// It answers at once from what is known, as a list must.
    Known,
    /// It waits for an agent that has never been looked at.
    Patient,
    /// It takes nothing on a card's word that a harmless request can test.
    Thorough,
}

impl Endpoints {
    pub(in crate::agents) async fn describe(self: &Arc<Self>, scrutiny: Scrutiny) -> Agent {
        let _ = timeout(if scrutiny == Scrutiny::Known { LOOK } else { WHOLE_LOOK }, self.refresh(USABLE)).await;
        let members = self.state.lock().members.clone();
        let patience = match scrutiny {
            Scrutiny::Known => LOOK,
            _ if members.len() > 1 => HUNG,
            _ => WHOLE_LOOK,
        };
        let looks = members.iter().map(|member| member.endpoint.clone()).map(|endpoint| async move {
            match scrutiny {
                Scrutiny::Thorough => endpoint.transport.examine().await,
                _ => endpoint.health(patience).await,
            }
        });
        let seen = join_all(looks.collect::<Vec<_>>()).await;

        let mut endpoints: Vec<_> = members.iter().zip(&seen).map(|(member, seen)| shown(member, seen)).collect();
        // One that has left is shown for as long as it runs this gateway's work.
        for (name, status) in self.state.lock().statuses.iter().filter(|(_, status)| status.running() > 0) {
            if members.iter().all(|member| member.endpoint.name != *name) {
                let (name, running) = (name.to_string(), status.running());
                endpoints.push(proto::Endpoint { name, running, ..proto::Endpoint::default() });
            }
        }
        let rank = |(member, seen): &(&Member, Agent)| {
            (seen.health() != Health::Ready, seen.health() == Health::Unavailable, member.weight == 0)
        };
        let (weight, mut agent) =
            members.iter().zip(seen).min_by_key(rank).map(|it| (it.0.weight, it.1)).unwrap_or_default();
        if weight == 0 && agent.error.is_none() {
            (agent.health, agent.error) = (Health::Unavailable.into(), Some((&none_takes_work()).into()));
        }
        Agent { endpoints, ..agent }
    }

    /// An address that has left a name may have been given to another agent since, which must not get the message.
    pub(in crate::agents) async fn check_identity(self: &Arc<Self>, endpoint: &Endpoint) -> Result<()> {
        if !self.has_left(endpoint) || parts_of(&endpoint.name).is_none_or(|(_, address)| address.is_none()) {
            return Ok(());
        }
        let (its, agents) = (endpoint.card().await.display_name, self.describe(Scrutiny::Known).await.display_name);
        if agents.is_empty() || its == agents {
            return Ok(());
        }
        Err(Error::new(Reason::AgentUntrusted, format!("the card of another agent is now served at {}", endpoint.name)))
    }

    /// What the card of a healthy endpoint says. Its `health` may be as old as the card.
    pub(in crate::agents) async fn card(self: &Arc<Self>) -> Agent {
        self.refresh(USABLE).await;
        if self.are_many() {
            return self.describe(Scrutiny::Patient).await;
        }
        match self.all().pop() {
            Some(only) => only.card().await,
            None => Agent::default(),
        }
    }
}

fn shown(member: &Member, seen: &Agent) -> proto::Endpoint {
    proto::Endpoint {
        name: member.endpoint.name.to_string(),
        weight: member.weight,
        health: seen.health,
        error: seen.error.clone(),
        running: member.endpoint.status.running(),
        version: seen.version.clone(),
    }
}
