//! A TCP connection to the first of a name's addresses that answers (RFC 8305, "Happy Eyeballs").

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::shortage;

/// How long an address has to answer before the next one is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);
const KEEP_ALIVE: Duration = Duration::from_secs(15);

pub(super) async fn connect(host: &str, port: u16) -> io::Result<TcpStream> {
    connect_any(resolve(host, port).await?).await
}

pub(super) async fn connect_any(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let stream = first_to_answer(addresses).await?;
    stream.set_nodelay(true)?;
    let keep_alive = TcpKeepalive::new().with_time(KEEP_ALIVE).with_interval(KEEP_ALIVE).with_retries(3);
    // Some sandboxes lack these options, and a connection is of use without them.
    if let Err(error) = SockRef::from(&stream).set_tcp_keepalive(&keep_alive) {
        tracing::debug!(%error, "cannot turn on TCP keepalive");
    }
    Ok(stream)
}

pub(super) async fn resolve(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    if let Ok(ip) = host.parse() {
        return Ok(vec![SocketAddr::new(ip, port)]);
    }
    let name = (host.to_owned(), port);
    // A resolver that cannot open its files or its socket says that the name is not known.
    let look_up =
        move || name.to_socket_addrs().map_err(|error| shortage::of_descriptors().map_or(error, io::Error::other));
    Ok(alternating(tokio::task::spawn_blocking(look_up).await??))
}

/// The addresses with their families taking turns, since a whole family may be broken.
fn alternating(addresses: impl Iterator<Item = SocketAddr>) -> Vec<SocketAddr> {
    let mut counts = [0, 0];
    let ranked = addresses.map(|address| {
        let count = &mut counts[usize::from(address.is_ipv6())];
        *count += 1;
        (*count, address)
    });
    let mut ranked: Vec<_> = ranked.collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, address)| address).collect()
}

async fn first_to_answer(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let (mut untried, mut trying, mut failure) = (addresses.into_iter(), FuturesUnordered::new(), None);
    loop {
        trying.extend(untried.next().map(connect_to));
        match timeout(HEAD_START, trying.next()).await {
            Ok(Some(Ok(stream))) => return Ok(stream),
            // An address that could not be tried may be healthy, so a shortage says more than another's refusal.
            Ok(Some(Err(error))) if failure.is_none() || shortage::behind(&error).is_some() => failure = Some(error),
            Ok(None) => return Err(failure.unwrap_or_else(|| io::Error::other("the name has no address"))),
            Ok(Some(Err(_))) | Err(_) => {}
        }
    }
}

async fn connect_to(address: SocketAddr) -> io::Result<TcpStream> {
    TcpStream::connect(address).await.map_err(|error| match error.kind() {
        // This means that the local ports are used up, but also that IPv6 is turned off.
        io::ErrorKind::AddrNotAvailable if !has_route(address) => io::Error::other(format!("no route to {address}")),
        _ => error,
    })
}

/// Connecting a UDP socket sends nothing, and takes no TCP port.
fn has_route(address: SocketAddr) -> bool {
    let any: IpAddr = if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    UdpSocket::bind((any, 0)).and_then(|socket| socket.connect(address)).is_ok()
}

#[cfg(test)]
mod tests {
    use tokio::net::{TcpListener, TcpSocket};

    use super::*;

    fn bound() -> (SocketAddr, TcpSocket) {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        (socket.local_addr().unwrap(), socket)
    }

    #[tokio::test]
    async fn addresses_that_are_silent_or_refuse_are_passed_over() {
        // A listener whose queue is full drops what comes, as a dead host does.
        let ((silent, socket), (refusing, _closed)) = (bound(), bound());
        let (_listener, mut queued) = (socket.listen(1).unwrap(), Vec::new());
        while let Ok(stream) = timeout(HEAD_START, TcpStream::connect(silent)).await {
            queued.push(stream.unwrap());
        }
        let healthy = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let addresses = vec![silent, refusing, silent, healthy.local_addr().unwrap()];
        let stream = timeout(Duration::from_secs(60), first_to_answer(addresses)).await.unwrap().unwrap();
        assert_eq!(stream.peer_addr().unwrap(), healthy.local_addr().unwrap());
        assert_eq!(first_to_answer(vec![refusing; 2]).await.unwrap_err().kind(), io::ErrorKind::ConnectionRefused);
    }

    #[test]
    fn the_families_take_turns_in_the_resolvers_order() {
        let [a, b, c, d] = ["[::1]:1", "[::1]:2", "127.0.0.1:3", "127.0.0.1:4"].map(|text| text.parse().unwrap());
        assert_eq!(alternating([a, b, c, d].into_iter()), [a, c, b, d]);
    }
}
