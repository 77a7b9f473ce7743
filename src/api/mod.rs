//! The doors. Each one only translates between its protocol and the engine.

mod a2a;
mod console;
mod grpc;
mod http;
mod listener;
pub(crate) mod mcp;
mod probes;
mod push;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use tokio_util::sync::CancellationToken;

use self::listener::Listener;
use crate::delegation::Engine;
use crate::error::Result;

/// A gateway that has bound its listeners.
pub(crate) struct Server {
    engine: Engine,
    grpc: Listener,
    http: Listener,
    health: grpc::Health,
}

impl Server {
    /// Binds the addresses in the engine's config.
    pub(crate) async fn bind(engine: Engine) -> Result<Server> {
        let listen = &engine.config().listen;
        let health = grpc::Health::serving().await;
        let a2a = a2a::Door::open(&engine);
        let grpc = Listener::bind("grpc", listen.grpc, grpc::routes(&engine, &health, &a2a)?)?;
        let http = Listener::bind("http", listen.http, http_routes(&engine, &a2a, grpc.address()))?;
        tracing::info!(grpc = %grpc.address(), http = %http.address(), "listening");
        Ok(Server { engine, grpc, http, health })
    }

    pub(crate) fn grpc_address(&self) -> SocketAddr {
        self.grpc.address()
    }

    pub(crate) fn http_address(&self) -> SocketAddr {
        self.http.address()
    }

    /// Serves until `stop` resolves, then drains the engine and closes the connections. The listeners stay open while
    /// it drains, since running work may still start sub-agents, and callers may still cancel.
    pub(crate) async fn run(self, stop: impl Future<Output = ()>) {
        let Server { engine, grpc, http, health } = self;
        let drained = CancellationToken::new();
        let drain = async {
            stop.await;
            tracing::info!("draining");
            tokio::join!(engine.shutdown(engine.config().limits.drain_timeout.0), health.stop_serving());
            drained.cancel();
        };
        tokio::join!(drain, grpc.serve(&drained), http.serve(&drained));
    }
}

fn http_routes(engine: &Engine, a2a: &Arc<a2a::Door>, grpc_address: SocketAddr) -> Router {
    let doors = Router::new()
        .merge(console::routes())
        .merge(probes::routes(engine))
        .merge(http::routes(engine, grpc_address))
        .merge(a2a::routes(a2a, grpc_address.port()))
        .merge(push::routes(engine))
        .merge(mcp::routes(engine));
    http::refuse_the_rest(doors)
}
