//! One listening socket, and its connections in HTTP/1.1 or HTTP/2.

mod connection;
mod cork;
mod pace;
mod tls;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper_util::rt::TokioTimer;
use hyper_util::server::conn::auto::Builder;
use tokio::net::{TcpListener, TcpSocket};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::pace::Executor;
pub(super) use self::tls::Tls;
use super::access::{Entrance, Guard};
use crate::config::ListenConfig;
use crate::error::{Error, Reason, Result};
use crate::memory::Budget;

const BACKLOG: u32 = 4096;
/// How much the kernel queues for a client that is behind, beyond what is on its way. Left alone it takes megabytes for
/// each, which count against the container and not against the budget.
#[cfg(target_os = "linux")]
const UNSENT: u32 = 128 << 10;
const STREAMS_PER_CONNECTION: u32 = 10_000;
/// The largest head of a request. In HTTP/1.1 it is also the most that a connection buffers each way.
const HEAD_SIZE: u32 = 64 << 10;
/// A peer that has vanished is noticed by pings, so that its attached work is canceled.
const PING_INTERVAL: Duration = Duration::from_secs(30);
const PING_TIMEOUT: Duration = Duration::from_secs(20);
/// The pause after a failed accept, which is nearly always a lack of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);
/// Once the engine has drained, how long connections get to deliver their last events.
const FLUSH: Duration = Duration::from_secs(2);

pub(super) struct Listener {
    /// Its key in the config, and its flag.
    name: &'static str,
    socket: TcpListener,
    address: SocketAddr,
}

/// What a listener serves, and behind which rules.
pub(super) struct Site {
    pub(super) routes: Router,
    pub(super) memory: Budget,
    pub(super) guard: Guard,
    pub(super) tls: Option<Tls>,
    pub(super) is_for_probes: bool,
}

/// What a listener's connections share.
struct Shared {
    routes: Router,
    memory: Budget,
    guard: Guard,
    entrance: Entrance,
    tls: Option<Tls>,
    config: ListenConfig,
    protocols: Builder<Executor>,
}

impl Listener {
    pub(super) fn bind(name: &'static str, address: SocketAddr) -> Result<Listener> {
        let bound = listen(address).and_then(|socket| Ok((socket.local_addr()?, socket)));
        let (address, socket) = bound.map_err(|error| {
            let message =
                format!("cannot listen on {address}: {error}; choose another with --{name} or `listen.{name}`");
            Error::new(Reason::InvalidConfig, message)
        })?;
        Ok(Listener { name, socket, address })
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `stop`. The connections that are open at `draining` are told to close once their requests have
    /// ended, so that their clients take new calls to another replica.
    pub(super) async fn serve(
        self,
        site: Site,
        config: ListenConfig,
        draining: &CancellationToken,
        stop: &CancellationToken,
    ) {
        let Site { routes, memory, guard, tls, is_for_probes } = site;
        let is_exposed = !self.address.ip().to_canonical().is_loopback();
        let entrance = Entrance { is_exposed, has_tls: tls.is_some(), is_for_probes };
        // Giving the state now builds each route's service once, and not for every request.
        let (routes, protocols) = (routes.with_state(()), protocols(&config, &memory));
        let shared = Arc::new(Shared { routes, memory, guard, entrance, tls, config, protocols });
        let (connections, mut quiet_until) = (TaskTracker::new(), Instant::now());
        let mut warn = |problem: &dyn std::fmt::Display| {
            if Instant::now() >= quiet_until {
                quiet_until = Instant::now() + WARNING_INTERVAL;
                tracing::warn!(listener = self.name, error = %problem, "cannot accept a connection");
            }
        };
        while let Some(accepted) = stop.run_until_cancelled(self.socket.accept()).await {
            match accepted {
                Ok(_) if connections.len() >= shared.config.max_connections => warn(&"listen.max_connections are open"),
                Ok(_) if !is_for_probes && shared.memory.is_exhausted() => warn(&"limits.memory is used up"),
                Ok((stream, address)) => {
                    let _ = stream.set_nodelay(true);
                    #[cfg(target_os = "linux")]
                    let _ = socket2::SockRef::from(&stream).set_tcp_notsent_lowat(UNSENT);
                    // Polling a token locks it, so each connection has its own.
                    let close = if draining.is_cancelled() { stop } else { draining }.child_token();
                    connections.spawn(connection::serve(shared.clone(), stream, address, close));
                }
                Err(error) => {
                    warn(&error);
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
        drop(self.socket);
        connections.close();
        let _ = timeout(FLUSH, connections.wait()).await;
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

fn protocols(config: &ListenConfig, memory: &Budget) -> Builder<Executor> {
    let mut builder = Builder::new(Executor(config.send_timeout.0, memory.clone()));
    // The connection times the wait for a head itself, in the same way for both versions.
    builder.http1().header_read_timeout(None).max_buf_size(HEAD_SIZE as usize);
    builder
        .http2()
        .timer(TokioTimer::new())
        .max_header_list_size(HEAD_SIZE)
        .max_concurrent_streams(STREAMS_PER_CONNECTION)
        .keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT);
    builder
}
