//! `baton serve`: runs the gateway.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use futures_util::{Stream, StreamExt};

use super::exit::{Exit, Failure};
use super::settings::{Settings, user_state_dir};
use super::signals;
use crate::api::Server;
use crate::config::{self, Config};
use crate::discovery;
use crate::engine::Engine;
use crate::error::Result;
use crate::telemetry::Exporters;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    settings: Settings,
    /// Where to listen for gRPC [default: 127.0.0.1:7410]
    #[arg(long, env = "BATON_GRPC", value_name = "ADDR", value_parser = address)]
    grpc: Option<SocketAddr>,
    /// Where to listen for HTTP [default: 127.0.0.1:7411]
    #[arg(long, env = "BATON_HTTP", value_name = "ADDR", value_parser = address)]
    http: Option<SocketAddr>,
    /// Also serve /healthz, /readyz and /metrics here, alone and with no credentials
    #[arg(long, env = "BATON_PROBES", value_name = "ADDR", value_parser = address)]
    probes: Option<SocketAddr>,
    /// Listen beyond loopback with no `callers`: whoever can connect may use every agent
    #[arg(long, env = "BATON_ALLOW_UNAUTHENTICATED", value_parser = clap::builder::BoolishValueParser::new())]
    allow_unauthenticated: bool,
    /// Where detached work is recorded [default: baton, in your state folder]
    #[arg(long, env = "BATON_STATE_DIR", value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Worker threads [default: the CPUs that the process may use]
    #[arg(long, env = "BATON_THREADS", value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
}

impl Args {
    pub(super) fn threads(&self) -> usize {
        // The standard library counts the cgroup's CPU quota and the affinity mask.
        self.threads.map_or_else(|| std::thread::available_parallelism().map_or(1, usize::from), usize::from)
    }

    /// Lays the flags over what the file says.
    fn over(&self, mut config: Config) -> Result<Config> {
        self.settings.apply(&mut config);
        config.listen.grpc = self.grpc.unwrap_or(config.listen.grpc);
        config.listen.http = self.http.unwrap_or(config.listen.http);
        config.listen.probes = self.probes.or(config.listen.probes);
        config.listen.allow_unauthenticated |= self.allow_unauthenticated;
        config.journal.state_dir = self.state_dir.clone().or(config.journal.state_dir).or_else(user_state_dir);
        config.validate()?;
        Ok(config)
    }
}

pub(super) async fn run(args: Args) -> Result<Exit, Failure> {
    let stop = signals::stop()?;
    // Begun before the file is read, so that no change falls between the two.
    let changes = args.settings.config.as_deref().map(config::changes);
    let config = args.over(args.settings.file()?)?;
    let exporters = Exporters::install(true)?;
    #[cfg(unix)]
    if let Err(error) = crate::net::shortage::raise_open_file_limit() {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
    let engine = Engine::new(config)?;
    discovery::start(&engine).await?;
    let server = Server::bind(engine.clone()).await?;
    if engine.config().agents.is_empty() && !engine.config().discovery.is_on() {
        tracing::warn!("no agents are configured; pass --agent NAME=URL or --config FILE");
    }
    if let Some(changes) = changes {
        let guard = server.guard();
        let apply = move |file| guard.reconfigure(args.over(file)?);
        tokio::spawn(stop.clone().run_until_cancelled_owned(reload(changes, apply, engine)));
    }
    server.run(stop.cancelled_owned()).await;
    exporters.flush().await;
    Ok(Exit::Success)
}

/// Applies each new version of the file, and reports how that went.
pub(super) async fn reload(
    mut changes: impl Stream<Item = Result<Config>> + Unpin,
    apply: impl Fn(Config) -> Result<()>,
    engine: Engine,
) {
    while let Some(file) = changes.next().await {
        let applied = file.and_then(&apply);
        engine.telemetry().reloaded(applied.is_ok());
        match applied {
            Ok(()) => tracing::info!(agents = engine.config().agents.len(), "config reloaded"),
            Err(error) => tracing::error!(%error, "config refused; the previous one stays in force"),
        }
    }
}

pub(super) fn address(text: &str) -> Result<SocketAddr, &'static str> {
    // Of the addresses that a name such as `localhost` has, IPv4 is the one that every client tries.
    let found = text.to_socket_addrs().ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
    found.ok_or("expected HOST:PORT, such as 127.0.0.1:7410 or 0.0.0.0:7410")
}
