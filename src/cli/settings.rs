//! Where settings come from: a config file, agents named on the command line, and the user's state folder.

use std::path::PathBuf;

use etcetera::BaseStrategy;
use url::Url;

use crate::config::{self, AgentConfig, Config};
use crate::error::Result;

#[derive(Clone, clap::Args)]
pub(super) struct Settings {
    /// The config file
    #[arg(short, long, env = "BATON_CONFIG", value_name = "FILE")]
    pub(super) config: Option<PathBuf>,
    /// Add an agent, or change the URL of one in the file; may be repeated
    #[arg(long = "agent", value_name = "NAME=URL", value_parser = named_url, value_delimiter = ',')]
    #[arg(env = "BATON_AGENTS", hide_env_values = true)]
    agents: Vec<(String, Url)>,
}

impl Settings {
    /// The file alone, or the defaults if there is none.
    pub(super) fn file(&self) -> Result<Config> {
        self.config.as_deref().map_or_else(|| Ok(Config::default()), config::load)
    }

    /// Lays the flags' agents over a config.
    pub(super) fn apply(&self, config: &mut Config) {
        for (name, url) in &self.agents {
            let agent = config.agents.get(name).map(|agent| agent.only_at(url.clone()));
            config.agents.insert(name.clone(), agent.unwrap_or_else(|| AgentConfig::at(url.clone())));
        }
    }
}

/// Baton's folder within the user's state folder.
pub(super) fn user_state_dir() -> Option<PathBuf> {
    let folders = etcetera::choose_base_strategy().ok()?;
    Some(folders.state_dir().unwrap_or_else(|| folders.data_dir()).join("baton"))
}

fn named_url(flag: &str) -> Result<(String, Url), String> {
    match flag.trim().split_once('=') {
        Some((name, url)) if !name.contains("://") => Ok((name.to_owned(), agent_url(url)?)),
        _ => Err("expected NAME=URL, such as planner=http://localhost:3000".into()),
    }
}

pub(super) fn agent_url(text: &str) -> Result<Url, String> {
    let scheme = text.split_once("://").map(|(scheme, _)| scheme.trim_start().to_ascii_lowercase());
    if !matches!(scheme.as_deref(), Some("http" | "https" | "grpc" | "grpcs")) {
        return Err("an agent's URL begins with http:// or https://, or grpc:// for an internal agent".into());
    }
    Url::parse(text).map_err(|error| format!("the agent's URL is not valid: {error}"))
}

/// A name for an agent that is known only by its URL.
pub(super) fn name_for(url: &Url) -> String {
    let is_name = |host: &&str| host.len() <= 64 && host.starts_with(|c: char| c.is_ascii_alphanumeric());
    let is_plain = |host: &&str| host.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
    url.host_str().filter(is_name).filter(is_plain).unwrap_or("remote").to_owned()
}
