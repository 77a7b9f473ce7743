//! One listening socket, and its connections in HTTP/1.1 or HTTP/2.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpSocket};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::error::{Error, Reason, Result};

const BACKLOG: u32 = 4096;
const STREAMS_PER_CONNECTION: u32 = 10_000;
/// A peer that has vanished is noticed by pings, so that its attached work is canceled.
const PING_INTERVAL: Duration = Duration::from_secs(30);
const PING_TIMEOUT: Duration = Duration::from_secs(20);
/// The pause after a failed accept, which is nearly always a lack of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// Once the engine has drained, how long connections get to deliver their last events.
const FLUSH: Duration = Duration::from_secs(2);

pub(super) struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    routes: Router,
}

impl Listener {
    /// `name` is the listener's key in the config, and its flag.
    pub(super) fn bind(name: &str, address: SocketAddr, routes: Router) -> Result<Listener> {
        let bound = listen(address).and_then(|socket| Ok((socket.local_addr()?, socket)));
        let (address, socket) = bound.map_err(|error| {
            let message =
                format!("cannot listen on {address}: {error}; choose another with --{name} or `listen.{name}`");
            Error::new(Reason::InvalidConfig, message)
        })?;
        // Giving the state now builds each route's service once, and not for every request.
        Ok(Listener { socket, address, routes: routes.with_state(()) })
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.address
    }

    pub(super) async fn serve(self, stop: &CancellationToken) {
        let (protocols, connections) = (Arc::new(protocols()), GracefulShutdown::new());
        while let Some(accepted) = stop.run_until_cancelled(self.socket.accept()).await {
            let stream = match accepted {
                Ok((stream, _)) => stream,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(ACCEPT_PAUSE).await;
                    continue;
                }
            };
            let _ = stream.set_nodelay(true);
            let (protocols, watcher) = (protocols.clone(), connections.watcher());
            let service = TowerToHyperService::new(self.routes.clone());
            tokio::spawn(
                async move { _ = watcher.watch(protocols.serve_connection(TokioIo::new(stream), service)).await },
            );
        }
        drop(self.socket);
        let _ = timeout(FLUSH, connections.shutdown()).await;
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

fn protocols() -> Builder<TokioExecutor> {
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new());
    builder
        .http2()
        .timer(TokioTimer::new())
        .max_concurrent_streams(STREAMS_PER_CONNECTION)
        .keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT);
    builder
}
