//! Who can be called, and how: A2A agents and internal agents, behind one [`Transport`].

pub(crate) mod a2a;
mod absent;
mod agent;
mod endpoints;
mod internal;
mod registry;
mod route;
mod router;
mod transport;

use std::sync::Arc;

pub(crate) use agent::Agent;
pub(crate) use registry::{Connector, Registry};
pub(crate) use route::Route;
pub(crate) use router::{LOST_AFTER, Router};
pub(crate) use transport::{CallContext, Callback, Frame, Frames, Outgoing, Reply, Transport};

use crate::config::{AgentConfig, Limits};
use crate::error::Result;

/// The transport for an agent. Nothing touches the network until it is used.
pub(crate) fn transport(agent: &AgentConfig, limits: &Limits) -> Result<Arc<dyn Transport>> {
    if agent.is_internal() {
        return Ok(Arc::new(internal::Internal::new(agent, limits)?));
    }
    Ok(Arc::new(a2a::Remote::new(agent, limits)?))
}
