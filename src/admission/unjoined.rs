//! Work whose parent token cannot be joined still runs, so only the log can tell why the top caller does not see it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::Options;
use crate::agents::Agent;
use crate::cluster::Cluster;
use crate::delegation::Parent;
use crate::delegation::token::Token;

/// The causes that have been logged. Each is logged once in a process's life, since it holds for every call.
#[derive(Default)]
pub(super) struct Unjoined {
    foreign_token: AtomicBool,
    hidden_lanes: AtomicBool,
    shared_name: AtomicBool,
}

impl Unjoined {
    /// `parent` is the running delegation that `token` belongs to, if one was found.
    pub(super) async fn explain(
        &self,
        cluster: &Cluster,
        token: &Token,
        parent: Option<&Parent>,
        agent: &Agent,
        options: &Options,
    ) {
        if !options.join_parent {
            return self.explain_handoff(parent, agent);
        }
        // A library passes the token on, for a gateway further down to join.
        if parent.is_some() || options.inherit_token || self.foreign_token.load(Relaxed) {
            return;
        }
        // A parent that is known here has ended, which no setting would mend.
        let Some(id) = token.delegation_id() else { return };
        if matches!(cluster.find(id).await, Ok(None)) && is_first(&self.foreign_token) {
            tracing::warn!(
                agent = agent.name,
                "a call came with a parent token of another gateway, which this one cannot join, so the parent's \
                 caller does not see its work; have that gateway call the delegating agent through this one, with \
                 `expose: {{ share_lanes: true }}`, or give both gateways the same journal.valkey_url"
            );
        }
    }

    /// Another gateway hands work to an agent that this one serves. Lanes reach it only over that call's stream.
    fn explain_handoff(&self, parent: Option<&Parent>, agent: &Agent) {
        if agent.config.expose.as_ref().is_some_and(|expose| !expose.share_lanes) && is_first(&self.hidden_lanes) {
            tracing::info!(
                agent = agent.name,
                "a gateway called with a parent token, which this one cannot join, and will see nothing of this \
                 agent's sub-agents; to show them, set `share_lanes: true` under the agent's `expose`"
            );
        }
        if parent.is_some_and(|parent| parent.lineage.agent == agent.name) && is_first(&self.shared_name) {
            tracing::warn!(
                agent = agent.name,
                "a gateway on the same Valkey reaches this agent under the same name, so each takes the other's work \
                 for its own; rename the agent in one of the two, or give them different values of journal.valkey_prefix"
            );
        }
    }
}

fn is_first(is_logged: &AtomicBool) -> bool {
    !is_logged.swap(true, Relaxed)
}
