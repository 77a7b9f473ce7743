//! An engine inside the command, for an agent that is given by its URL.

use std::time::Duration;

use http::HeaderMap;
use url::Url;

use super::exit::{Exit, Failure};
use super::settings;
use crate::config::{AgentConfig, Config, Secret};
use crate::engine::{Engine, Origin};
use crate::telemetry::{Exporters, TRACE_HEADERS};

/// The URL, unless this is an agent's name.
pub(super) fn url_in(agent: &str) -> Result<Option<Url>, Failure> {
    // No agent's name has a colon, so `localhost:3000` is a URL that lacks its scheme.
    agent.contains(':').then(|| settings::agent_url(agent)).transpose().map_err(Failure::usage)
}

/// Runs `work` with an engine, the origin of its requests, and the agent's name in it.
pub(super) async fn with_engine(
    url: Url,
    headers: &HeaderMap,
    work: impl AsyncFnOnce(&Engine, Origin, String) -> Result<Exit, Failure>,
) -> Result<Exit, Failure> {
    let name = settings::name_for(&url);
    let (mut agent, mut origin) = (AgentConfig::at(url), Origin::default());
    for (header, value) in headers {
        // These speak to the engine, which passes on a context of its own.
        if TRACE_HEADERS.contains(&header.as_str()) {
            origin.headers.append(header, value.clone());
        } else {
            agent.headers.insert(header.to_string(), Secret::new(String::from_utf8_lossy(value.as_bytes())));
        }
    }
    let config = Config { agents: [(name.clone(), agent)].into(), ..Config::default() };
    config.validate()?;

    let exporters = Exporters::install(false)?;
    let engine = Engine::new(config)?;
    let ending = work(&engine, origin, name).await;
    // A cancel is sent to the agent in the background, and would be lost with the process.
    engine.shutdown(Duration::ZERO).await;
    exporters.flush().await;
    ending
}
