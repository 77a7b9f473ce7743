//! `agents.NAME`: where an agent is, and how to speak to it.

use std::collections::BTreeMap;

use serde::Deserialize;
use url::Url;

use super::{ConventionsConfig, Secret, Span};

/// One agent. It needs nothing but `url`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct AgentConfig {
    /// A base URL, a card URL or the JSON-RPC endpoint.
    pub(crate) url: Url,
    /// The deadline of attached work that names none.
    pub(crate) timeout: Option<Span>,
    /// The deadline of detached work that names none.
    pub(crate) detached_timeout: Option<Span>,
    /// Sent with every request to the agent.
    #[serde(default)]
    pub(crate) headers: BTreeMap<String, Secret>,
    /// Headers of the caller's request that are passed on to the agent.
    #[serde(default)]
    pub(crate) forward_headers: Vec<String>,
    /// Replaces the card's description.
    pub(crate) description: Option<String>,
    /// How the agent reports tool calls, thinking and sub-agents, where the built-in shapes do not fit.
    #[serde(default)]
    pub(crate) conventions: ConventionsConfig,
}

impl AgentConfig {
    /// The agent at `url`, with every default.
    pub(crate) fn at(url: Url) -> Self {
        AgentConfig {
            url,
            timeout: None,
            detached_timeout: None,
            headers: BTreeMap::new(),
            forward_headers: Vec::new(),
            description: None,
            conventions: ConventionsConfig::default(),
        }
    }
}
