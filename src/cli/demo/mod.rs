//! `baton demo`: a gateway, a few scripted agents, and one handoff to watch.

mod scene;
mod scripts;
mod server;

use std::fs::{self, DirBuilder};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use console::style;
use futures_util::future::join;
use serde_json::json;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic::transport::Endpoint;

use super::exit::{Exit, Failure};
use super::follow::{self, Interrupt, Source};
use super::gateway::Gateway;
use super::output::note;
use super::{serve, signals};
use crate::api::Server;
use crate::config::{AgentConfig, Config, ListenConfig, Span};
use crate::engine::Engine;
use crate::proto::DelegateRequest;
use crate::proto::delegation_service_client::DelegationServiceClient as Client;
use crate::telemetry::Exporters;

/// The pause between handoffs, in a demo that stays.
const INTERVAL: Duration = Duration::from_secs(20);
/// How long an approval waits in the inbox before another takes its place.
const APPROVAL_TIMEOUT: Span = Span::seconds(3600);

#[derive(clap::Args)]
pub(super) struct Args {
    /// Keep running after the handoff, even when the output is not a terminal
    #[arg(long)]
    stay: bool,
    /// Where to listen for gRPC [default: 127.0.0.1:7410, or a free port]
    #[arg(long, value_name = "ADDR", value_parser = serve::address)]
    grpc: Option<SocketAddr>,
    /// Where to listen for HTTP [default: 127.0.0.1:7411, or a free port]
    #[arg(long, value_name = "ADDR", value_parser = serve::address)]
    http: Option<SocketAddr>,
    /// Let the addresses be other than loopback, as in a container
    #[arg(long)]
    allow_unauthenticated: bool,
}

pub(super) async fn run(args: Args) -> Result<Exit, Failure> {
    let stop = signals::stop()?;
    let stays = args.stay || console::user_attended();
    let exporters = Exporters::install(false)?;
    let state = Scratch::new();

    let mut config = Config::default();
    config.listen.grpc = args.grpc.unwrap_or_else(|| if_free(config.listen.grpc));
    config.listen.http = args.http.unwrap_or_else(|| if_free(config.listen.http));
    config.listen.allow_unauthenticated = args.allow_unauthenticated;
    config.journal.state_dir = state.0.clone();
    config.journal.is_temporary = true;
    let price = Some(serde_json::from_value(json!({ "input": "3", "output": "15" })).map_err(cannot_start)?);
    config.limits.drain_timeout = Span::seconds(0);
    let mut listeners = Vec::new();
    for script in &scripts::ALL {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(cannot_start)?;
        let url = format!("http://{}/", listener.local_addr().map_err(cannot_start)?);
        let agent = AgentConfig::at(url.parse().map_err(cannot_start)?);
        config.agents.insert(script.name.into(), AgentConfig { price, timeout: Some(APPROVAL_TIMEOUT), ..agent });
        listeners.push((script, listener, url));
    }
    config.validate()?;

    let server = Server::bind(Engine::new(config)?).await?;
    let (grpc, http) = (reachable(server.grpc_address()), reachable(server.http_address()));
    let channel = Endpoint::from_shared(format!("http://{grpc}")).map_err(cannot_start)?.connect_lazy();
    let gateway = Gateway { channel, headers: Default::default() };
    for (script, listener, url) in listeners {
        // The pauses are for people to watch.
        tokio::spawn(server::serve(listener, url, script, gateway.clone(), if stays { 1 } else { 10 }));
    }

    let done = CancellationToken::new();
    let show = async {
        let _done = done.drop_guard_ref();
        introduce(http, stays);
        let events = gateway.call(Client::stream_delegate, opening()).await?;
        let interrupt = Interrupt::Cancels(stop.clone());
        let exit =
            follow::run(events, Source::Gateway(&gateway), String::new(), &Default::default(), interrupt).await?;
        if stays && exit == Exit::Success {
            invite(grpc, http);
            let again = async {
                tokio::time::sleep(INTERVAL).await;
                repeat(&gateway, opening()).await;
            };
            stop.run_until_cancelled(join(again, repeat(&gateway, request("oncall", scripts::MITIGATION, "bob"))))
                .await;
        }
        Ok(exit)
    };
    let (ending, ()) = tokio::join!(show, server.run(done.cancelled()));
    exporters.flush().await;
    ending
}

fn opening() -> DelegateRequest {
    request(scripts::ALL[0].name, scripts::OPENING, "ann")
}

fn request(agent: &str, text: &str, user: &str) -> DelegateRequest {
    DelegateRequest { agent: agent.into(), text: text.into(), user: user.into(), ..Default::default() }
}

/// Whoever opens the console after the first handoff still finds agents at work, and an approval that waits.
async fn repeat(gateway: &Gateway, request: DelegateRequest) {
    loop {
        // The console shows how it went.
        let _ = gateway.call(Client::delegate, request.clone()).await;
        tokio::time::sleep(INTERVAL).await;
    }
}

fn introduce(http: SocketAddr, stays: bool) {
    let dim = |text| style(text).for_stderr().dim();
    let count = scripts::ALL.len();
    note(format_args!(
        "{}  a gateway and {count} agents, all on this machine",
        style("Baton demo").for_stderr().bold()
    ));
    note(dim("The agents are scripted and use no model. They speak real A2A, 1.0 and 0.3."));
    if stays {
        note(format_args!("{} {}", dim("Console:"), link(http)));
    }
    note(format_args!("\n{} baton delegate {} {:?}\n", dim("$"), scripts::ALL[0].name, scripts::OPENING));
}

fn invite(grpc: SocketAddr, http: SocketAddr) {
    note("\nThe gateway is still running, and repeats this handoff about twice a minute.");
    note(format_args!("Watch it in the console, where a sub-agent also waits for your approval: {}", link(http)));
    note("Or try these in another terminal:\n");
    if grpc != ListenConfig::default().grpc {
        note(format_args!("  export BATON_GATEWAY={grpc}"));
    }
    let commands = [
        ("baton agents", "who is there"),
        ("baton delegate rollback \"Roll back checkout\"", "this one asks a question"),
        ("baton questions", "what waits for you"),
        ("baton list", "what has been delegated"),
        ("baton usage --by agent", "what it has cost, at made-up prices"),
    ];
    for (command, comment) in commands {
        note(format_args!("  {command:<46}{}", style(format!("# {comment}")).for_stderr().dim()));
    }
    note(style("\nCtrl-C stops the demo.").for_stderr().dim());
}

fn link(http: SocketAddr) -> String {
    style(format!("http://{http}/")).for_stderr().cyan().underlined().to_string()
}

fn if_free(address: SocketAddr) -> SocketAddr {
    if std::net::TcpListener::bind(address).is_ok() { address } else { SocketAddr::new(address.ip(), 0) }
}

fn reachable(address: SocketAddr) -> SocketAddr {
    match address {
        SocketAddr::V4(_) if address.ip().is_unspecified() => (Ipv4Addr::LOCALHOST, address.port()).into(),
        SocketAddr::V6(_) if address.ip().is_unspecified() => (std::net::Ipv6Addr::LOCALHOST, address.port()).into(),
        _ => address,
    }
}

fn cannot_start(error: impl std::fmt::Display) -> Failure {
    Failure::broken(format!("cannot start the demo's agents: {error}"))
}

/// A state folder that goes when the demo does. On a read-only system there is none, and only detached work fails.
struct Scratch(Option<PathBuf>);

impl Scratch {
    fn new() -> Scratch {
        let path = std::env::temp_dir().join(format!("baton-demo-{}", uuid::Uuid::new_v4()));
        let mut folder = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
        Scratch(folder.create(&path).ok().map(|()| path))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = self.0.as_ref().map(fs::remove_dir_all);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_busy_port_gives_way_to_a_free_one() {
        let busy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        assert_eq!(super::if_free(busy.local_addr().unwrap()).port(), 0);
    }
}
