//! The doors. Each one only translates between its protocol and the engine.

mod a2a;
mod access;
mod ag_ui;
pub(crate) mod chat;
mod console;
mod event_stream;
mod grpc;
mod http;
mod intake;
mod listener;
pub(crate) mod mcp;
mod openai;
mod probes;
mod public_url;
mod push;
mod reply;
mod rotating;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use futures_util::future::join_all;
use tokio_util::sync::CancellationToken;

pub(crate) use self::access::Guard;
#[cfg(any(test, fuzzing))]
pub(crate) use self::access::fuzz::ticket as fuzz_ticket;
use self::listener::{Listener, Site, Tls};
use crate::config::Config;
use crate::engine::Engine;
use crate::error::Result;

/// A gateway that has bound its listeners.
pub(crate) struct Server {
    engine: Engine,
    guard: Guard,
    grpc: SocketAddr,
    http: SocketAddr,
    listeners: Vec<(Listener, Site)>,
    health: grpc::Health,
}

impl Server {
    /// Fails if the settings would not let a server start, short of binding its addresses.
    pub(crate) fn check(config: &Config) -> Result<()> {
        config.listen.tls.as_ref().map(Tls::load).transpose()?;
        access::check(config)
    }

    /// Binds the addresses in the engine's config.
    pub(crate) async fn bind(engine: Engine) -> Result<Server> {
        let listen = &engine.config().listen;
        let (guard, tls) = (Guard::new(&engine)?, listen.tls.as_ref().map(Tls::load).transpose()?);
        engine.ledger().open().await;
        let (for_grpc, for_http) = (Listener::bind("grpc", listen.grpc)?, Listener::bind("http", listen.http)?);
        let for_probes = listen.probes.map(|address| Listener::bind("probes", address)).transpose()?;
        let (grpc, http) = (for_grpc.address(), for_http.address());
        let probes = for_probes.as_ref().map(|listener| listener.address().to_string());

        engine.telemetry().report_memory(engine.memory());
        let health = grpc::Health::serving().await;
        let a2a = a2a::Door::open(&engine);
        let site = |routes| Site {
            routes,
            memory: engine.memory().clone(),
            guard: guard.clone(),
            tls: tls.clone(),
            is_for_probes: false,
        };
        let mut listeners = vec![
            (for_grpc, site(grpc::routes(&engine, &health, &a2a)?)),
            (for_http, site(http_routes(&engine, &a2a, grpc))),
        ];
        let probe_site = || Site { tls: None, is_for_probes: true, ..site(probes::routes(&engine)) };
        listeners.extend(for_probes.map(|listener| (listener, probe_site())));
        tracing::info!(%grpc, %http, probes, tls = tls.is_some(), "listening");
        if listen.allow_unauthenticated {
            tracing::warn!("listen.allow_unauthenticated is set: whoever can connect may use every agent");
        }
        Ok(Server { engine, guard, grpc, http, listeners, health })
    }

    pub(crate) fn grpc_address(&self) -> SocketAddr {
        self.grpc
    }

    pub(crate) fn http_address(&self) -> SocketAddr {
        self.http
    }

    pub(crate) fn guard(&self) -> Guard {
        self.guard.clone()
    }

    /// Serves until `stop` resolves, then drains the engine and closes the connections. The listeners stay open while
    /// it drains, since running work may still start sub-agents, and callers may still cancel.
    pub(crate) async fn run(self, stop: impl Future<Output = ()>) {
        let Server { engine, listeners, health, .. } = self;
        let (draining, drained) = (CancellationToken::new(), CancellationToken::new());
        let drain = async {
            stop.await;
            tracing::info!("draining");
            draining.cancel();
            tokio::join!(engine.shutdown(engine.config().limits.drain_timeout.0), health.stop_serving());
            drained.cancel();
        };
        let serve = |(listener, site): (Listener, Site)| {
            listener.serve(site, engine.config().listen.clone(), &draining, &drained)
        };
        tokio::join!(drain, join_all(listeners.into_iter().map(serve)));
    }
}

fn http_routes(engine: &Engine, a2a: &Arc<a2a::Door>, grpc_address: SocketAddr) -> Router {
    let doors = Router::new()
        .merge(console::routes())
        .merge(probes::routes(engine))
        .merge(http::routes(engine, grpc_address))
        .merge(a2a::routes(a2a, grpc_address.port(), console::page))
        .merge(openai::routes(engine))
        .merge(ag_ui::routes(engine))
        .merge(push::routes(engine))
        .merge(mcp::routes(engine));
    http::refuse_the_rest(doors, grpc_address)
}

fn is_grpc(headers: &::http::HeaderMap) -> bool {
    headers.get(::http::header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
}
