//! Agents that are found at run time. They are merged into the config, so that every part sees them as it sees the rest.

use std::collections::BTreeMap;

use super::Engine;
use crate::config::{AgentConfig, Config};
use crate::error::Result;

/// What the settings in force are made of.
pub(super) struct Sources {
    configured: Config,
    found: BTreeMap<String, AgentConfig>,
    /// Those of `found` that lost to the config. They have been logged.
    clashes: Vec<String>,
}

impl Engine {
    /// Applies new agents and limits to work that starts from now on. Discovered agents stay. On an error nothing
    /// changes.
    pub(crate) fn reconfigure(&self, mut config: Config) -> Result<()> {
        let mut sources = self.0.sources.lock();
        let in_force = self.config();
        if config.discovery != in_force.discovery {
            tracing::warn!("the changes under `discovery` wait for a restart");
            config.discovery = in_force.discovery.clone();
        }
        let Some(sources) = &mut *sources else { return self.apply(config) };
        sources.clashes = self.merge(&config, &sources.found, &sources.clashes)?;
        sources.configured = config;
        Ok(())
    }

    /// Replaces the discovered agents. On an error nothing changes.
    pub(crate) fn discover(&self, found: BTreeMap<String, AgentConfig>) -> Result<()> {
        let mut sources = self.0.sources.lock();
        let sources = sources.get_or_insert_with(|| {
            Box::new(Sources { configured: Config::clone(&self.config()), found: BTreeMap::new(), clashes: Vec::new() })
        });
        sources.clashes = self.merge(&sources.configured, &found, &sources.clashes)?;
        sources.found = found;
        Ok(())
    }

    /// Returns the clashes, and logs those that are not among `logged`.
    fn merge(&self, config: &Config, found: &BTreeMap<String, AgentConfig>, logged: &[String]) -> Result<Vec<String>> {
        let (merged, clashes) = config.with_discovered(found);
        self.apply(merged)?;
        for agent in clashes.iter().filter(|agent| !logged.contains(agent)) {
            tracing::warn!(agent, "a discovered agent is left out, since the config has its name or its tool's");
        }
        Ok(clashes)
    }
}
