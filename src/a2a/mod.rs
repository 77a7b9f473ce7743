//! Speaking to agents: cards, and one module for each dialect and binding. No rule about what events mean lives here.

pub(crate) mod extension;
pub(crate) mod proto;
mod transport;
pub(crate) mod wire;

use std::sync::Arc;

pub(crate) use transport::{Call, Frame, Frames, Outgoing, Reply, Transport};

use crate::config::{AgentConfig, Limits};
use crate::error::Result;

/// The transport for an agent. Nothing touches the network until it is used.
pub(crate) fn transport(_agent: &AgentConfig, _limits: &Limits) -> Result<Arc<dyn Transport>> {
    todo!()
}
