//! The doors. Each one only translates between its protocol and the engine.

use std::net::SocketAddr;

use crate::delegation::Engine;
use crate::error::Result;

/// A gateway that has bound its listeners.
pub(crate) struct Server;

#[allow(unused_variables)]
impl Server {
    /// Binds the addresses in the engine's config.
    pub(crate) async fn bind(engine: Engine) -> Result<Server> {
        todo!()
    }
    pub(crate) fn grpc_address(&self) -> SocketAddr {
        todo!()
    }
    pub(crate) fn http_address(&self) -> SocketAddr {
        todo!()
    }
    /// Serves until `stop` resolves, then drains the engine and closes the connections.
    pub(crate) async fn run(self, stop: impl Future<Output = ()>) {
        todo!()
    }
}
