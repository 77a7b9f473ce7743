//! The settings, as `baton.yaml` spells them.
//!
//! A section is a struct that derives `Deserialize` with `deny_unknown_fields`. The loader puts the file, line and key
//! on any error that deserializing gives, so a type that refuses bad values (`NonZeroU32`, or one with
//! `#[serde(try_from = "String")]`) needs nothing more. Other rules go in `check`.

mod agent;
mod callers;
mod check;
mod conventions;
mod discovery;
mod endpoint;
mod expose;
#[cfg(feature = "server")]
mod file;
mod journal;
mod limits;
mod listen;
mod outbound;
mod overload;
mod schema;
mod sealed;
mod spend;
mod telemetry;
mod tools;
mod values;

use std::collections::BTreeMap;

use serde::Deserialize;

#[cfg(feature = "server")]
pub(crate) use self::file::{changes, load};
pub use self::tools::{DelegationMode, MessageFormat, ResultFormat};
pub(crate) use self::{
    agent::*,
    callers::*,
    conventions::*,
    discovery::*,
    endpoint::{Address, EndpointConfig},
    expose::*,
    journal::*,
    limits::*,
    listen::*,
    outbound::*,
    overload::*,
    schema::*,
    sealed::*,
    spend::*,
    telemetry::*,
    tools::*,
    values::*,
};

/// Everything that can be configured. Every section has defaults.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Config {
    pub(crate) agents: BTreeMap<String, AgentConfig>,
    pub(crate) discovery: DiscoveryConfig,
    pub(crate) tools: BTreeMap<String, ToolConfig>,
    pub(crate) callers: BTreeMap<String, CallerConfig>,
    pub(crate) listen: ListenConfig,
    pub(crate) limits: Limits,
    pub(crate) journal: JournalConfig,
    pub(crate) telemetry: TelemetryConfig,
}
