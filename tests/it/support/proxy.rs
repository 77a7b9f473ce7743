//! Network faults: connections that are cut, and connections that are refused.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

/// A TCP proxy that the test can cut. It also gives a fixed address to a server that starts later, or restarts.
pub(crate) struct Proxy {
    pub(crate) address: SocketAddr,
    state: Arc<Mutex<State>>,
    _accepting: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct State {
    target: Option<SocketAddr>,
    open: JoinSet<()>,
    accepted: usize,
}

impl Proxy {
    pub(crate) async fn to(target: SocketAddr) -> Proxy {
        let proxy = Proxy::unconnected().await;
        proxy.point_at(Some(target));
        proxy
    }

    /// One that hangs up on everyone until it is pointed at a server.
    pub(crate) async fn unconnected() -> Proxy {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let address = listener.local_addr().unwrap();
        let state = Arc::new(Mutex::new(State::default()));
        let shared = Arc::clone(&state);
        let accepting = tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let mut state = shared.lock();
                state.accepted += 1;
                if let Some(target) = state.target {
                    state.open.spawn(async move { drop(pipe(client, target).await) });
                }
            }
        });
        Proxy { address, state, _accepting: AbortOnDropHandle::new(accepting) }
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Says where new connections go. With `None`, they are closed at once.
    pub(crate) fn point_at(&self, target: Option<SocketAddr>) {
        self.state.lock().target = target;
    }

    /// Closes every open connection.
    pub(crate) fn cut(&self) {
        self.state.lock().open = JoinSet::new();
    }

    /// How many connections it has accepted.
    pub(crate) fn connections(&self) -> usize {
        self.state.lock().accepted
    }
}

async fn pipe(mut client: TcpStream, target: SocketAddr) -> std::io::Result<(u64, u64)> {
    let mut server = TcpStream::connect(target).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    copy_bidirectional(&mut client, &mut server).await
}

/// A port that refuses connections. It stays bound, so that no other server can take it.
pub(crate) struct ClosedPort {
    pub(crate) address: SocketAddr,
    socket: TcpSocket,
}

impl ClosedPort {
    pub(crate) fn new() -> ClosedPort {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        ClosedPort { address: socket.local_addr().unwrap(), socket }
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Starts to accept connections.
    pub(crate) fn listen(self) -> TcpListener {
        self.socket.listen(1024).unwrap()
    }
}
