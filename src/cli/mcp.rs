//! `baton mcp`: an MCP server on standard input and output, with an engine of its own.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Duration;

use super::exit::{Exit, Failure};
use super::output::note;
use super::serve::reload;
use super::settings::Settings;
use super::signals;
use crate::api::mcp::serve_stdio;
use crate::config::{self, Config};
use crate::discovery;
use crate::engine::Engine;
use crate::error::Result;
use crate::telemetry::Exporters;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    settings: Settings,
    /// Record long work here, so that it outlives the process [default: keep it in memory]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

impl Args {
    fn over(&self, mut config: Config) -> Result<Config> {
        self.settings.apply(&mut config);
        // The config's state folder is not used: only one process can hold it, and a gateway may share the config.
        config.journal.state_dir = self.state_dir.clone();
        config.validate()?;
        Ok(config)
    }
}

pub(super) async fn run(args: Args) -> Result<Exit, Failure> {
    let stop = signals::stop()?;
    let changes = args.settings.config.as_deref().map(config::changes);
    let config = args.over(args.settings.file()?)?;
    if config.agents.is_empty() && !config.discovery.is_on() {
        return Err(Failure::usage("there are no agents to offer; pass --agent NAME=URL or --config FILE"));
    }
    if io::stdin().is_terminal() {
        note("This waits for MCP on standard input. Put the command in an MCP client's config; Ctrl-C ends it.");
    }
    let exporters = Exporters::install(true)?;
    let engine = Engine::new(config)?;
    discovery::start(&engine).await?;
    if let Some(changes) = changes {
        let running = engine.clone();
        tokio::spawn(reload(changes, move |file| running.reconfigure(args.over(file)?), engine.clone()));
    }
    let served = serve_stdio(engine.clone(), stop).await;
    // Nobody is left to wait for, but the agents' tasks must still be canceled.
    engine.shutdown(Duration::ZERO).await;
    exporters.flush().await;
    Ok(served.map(|()| Exit::Success)?)
}
