//! The settings, as `baton.yaml` spells them.

mod agent;
mod journal;
mod limits;
mod listen;
mod telemetry;
mod values;

use std::collections::BTreeMap;

use serde::Deserialize;

pub(crate) use self::{agent::*, journal::*, limits::*, listen::*, telemetry::*, values::*};

/// Everything that can be configured. Every section has defaults.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Config {
    pub(crate) agents: BTreeMap<String, AgentConfig>,
    pub(crate) listen: ListenConfig,
    pub(crate) limits: Limits,
    pub(crate) journal: JournalConfig,
    pub(crate) telemetry: TelemetryConfig,
}
