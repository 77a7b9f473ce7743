//! Where a conversation lives, for its next turn.

use std::time::Duration;

use tokio::time::timeout;

use super::Conversations;
use crate::agents::{Agent, Route};
use crate::error::{Error, Reason, Result};
use crate::journal::{Filter, Record};

/// How long the journal is waited for: if the agent has one endpoint, and if it has several.
const GLANCE: Duration = Duration::from_millis(250);
const PATIENCE: Duration = Duration::from_secs(1);
/// How long the other replicas are waited for, whose notes of a context may not have reached the store yet.
const REPLICAS_PATIENCE: Duration = Duration::from_millis(500);
/// How many turns back one is looked for that reached the agent.
const TURNS: u32 = 4;

/// Where the last turn ran.
pub(crate) struct Whereabouts {
    pub(crate) route: Route,
    /// That turn's task, if it was looked up. Behind a balancer, the process that knows it has the conversation.
    pub(crate) task_id: String,
}

impl Conversations {
    /// `turn` names a task or a context. This fails only where a guess would put the turn before a process that does
    /// not know what was said: a task can be searched for, but a context cannot.
    pub(crate) async fn whereabouts(&self, agent: &Agent, turn: Filter) -> Result<Option<Whereabouts>> {
        let has_many = agent.has_many_endpoints().await;
        let turn = Filter { limit: TURNS, ..turn };
        let late = |_| Err(Error::new(Reason::JournalUnavailable, "the journal does not answer"));
        let stored = timeout(if has_many { PATIENCE } else { GLANCE }, self.stored(agent, &turn, has_many)).await;
        match stored.unwrap_or_else(late) {
            Ok(None) if has_many && turn.task_id.is_empty() && self.cluster.is_shared() => {
                let listing = timeout(REPLICAS_PATIENCE, self.cluster.list(&turn)).await;
                Ok(listing.ok().and_then(Result::ok).and_then(|listing| last_of(listing.records)))
            }
            Ok(found) => Ok(found),
            Err(error) if has_many && turn.task_id.is_empty() && !agent.config.endpoints.is_empty() => {
                let message = format!("cannot look up which endpoint has the conversation: {error}");
                Err(Error::new(Reason::JournalUnavailable, message))
            }
            Err(error) => {
                tracing::debug!(agent = agent.name, %error, "a turn goes on without its conversation's route");
                Ok(None)
            }
        }
    }

    async fn stored(&self, agent: &Agent, turn: &Filter, has_many: bool) -> Result<Option<Whereabouts>> {
        if !turn.task_id.is_empty()
            && let Some(last) = self.last_turn(turn).await?
        {
            return Ok(Some(last));
        }
        if turn.context_id.is_empty() {
            return Ok(None);
        }
        let noted = self
            .contexts
            .route(&turn.agent, &turn.context_id)
            .await
            .map(|route| route.map(|route| Route::read(&route)).filter(|route| !route.endpoint().is_empty()));
        let is_enough = match &noted {
            Ok(Some(route)) => !route.is_behind_balancer() && !agent.is_behind_balancer(),
            _ => !has_many && !agent.is_behind_balancer(),
        };
        if !is_enough && let Some(last) = self.last_turn(&Filter { task_id: String::new(), ..turn.clone() }).await? {
            let route = noted.ok().flatten().unwrap_or(last.route);
            return Ok(Some(Whereabouts { route, task_id: last.task_id }));
        }
        Ok(noted?.map(|route| Whereabouts { route, task_id: String::new() }))
    }

    /// Memory comes first, so that the store is not needed for a turn that ran here.
    async fn last_turn(&self, turn: &Filter) -> Result<Option<Whereabouts>> {
        for store in self.cluster.stores() {
            if let Some(last) = last_of(store.list(turn).await?) {
                return Ok(Some(last));
            }
        }
        Ok(None)
    }
}

/// A turn whose handoff broke may never have reached its endpoint, so it counts only if there is no other.
fn last_of(turns: Vec<Record>) -> Option<Whereabouts> {
    let reached =
        turns.iter().filter(|turn| !turn.delegation.task_id.is_empty() || !turn.delegation.endpoint.is_empty());
    let last = reached.min_by_key(|turn| Error::ending(&turn.delegation).is_some())?;
    Some(Whereabouts { route: Route::of(last), task_id: last.delegation.task_id.clone() })
}
