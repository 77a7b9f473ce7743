//! HTTP/2 connections, as many to an origin as its limit on streams makes necessary.
//!
//! A request never queues behind other streams. Those may last for hours, and the request may be the one that cancels
//! them.

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use h2::RecvStream;
use h2::client::{Builder, ResponseFuture, SendRequest};
use http::{Request, Uri, header};
use http_body::Frame;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tonic::codegen::StdError;
use url::{Position, Url};

use super::attempts::Attempts;
use super::body::Source;
use super::connect::{Connector, Link, in_time};
use super::failure::{Stage, cut_short, failure};
use super::{Effect, Response};
use crate::error::{Error, Reason, Result};

/// How far an agent may run ahead of a slow reader.
const STREAM_WINDOW: u32 = 256 << 10;
/// With the largest window, slow readers do not hold up the others on their connection.
const CONNECTION_WINDOW: u32 = i32::MAX as u32;
const HEADERS_LIMIT: u32 = 16 << 10;
const IDLE_TIMEOUT: Duration = Duration::from_secs(90);
/// How long a request waits for the connection that another is opening, before it doubts the origin.
const OPENING_WAIT: Duration = Duration::from_secs(1);
/// How often a request is offered to a server that refuses it unread. Each refusal adds `REFUSAL_PAUSE` to the pause.
const MAX_OFFERS: u32 = 32;
const REFUSAL_PAUSE: Duration = Duration::from_millis(5);

pub(super) struct Client {
    connector: Connector,
    attempts: Attempts,
    origins: Mutex<HashMap<Box<str>, Arc<Origin>>>,
}

#[derive(Default)]
struct Origin {
    connections: Mutex<Vec<Connection>>,
    /// Held while a connection is opened, since one serves many of those who wait.
    opening: tokio::sync::Mutex<()>,
}

struct Connection {
    sender: SendRequest<Bytes>,
    /// Each of its streams holds a clone.
    streams: Arc<()>,
    /// When it was last given a stream.
    used: Instant,
}

/// Room for one stream.
struct Slot {
    sender: SendRequest<Bytes>,
    stream: Arc<()>,
}

pub(super) struct Body {
    incoming: RecvStream,
    has_ended: bool,
    _stream: Arc<()>,
}

impl Client {
    pub(super) fn new(connector: Connector) -> Client {
        Client { connector, attempts: Attempts::default(), origins: Mutex::default() }
    }

    /// Sends a request, and again while the server says that it did not read it (RFC 9113, section 8.7).
    pub(super) async fn send(&self, url: &Url, mut request: Request<Bytes>, effect: &Effect) -> Result<Response> {
        // HTTP/2 forbids these, and an agent's configured headers may hold them.
        for name in ["connection", "keep-alive", "proxy-connection", "transfer-encoding", "upgrade"] {
            request.headers_mut().remove(name);
        }
        if request.headers().get(header::TE).is_some_and(|value| value != "trailers") {
            request.headers_mut().remove(header::TE);
        }
        let mut offers = 0;
        loop {
            let Slot { sender, stream } = self.slot(url, request.uri()).await?;
            effect.pass()?;
            let refusal = match start(sender, request.clone()) {
                Err(unsent) => unsent,
                Ok(response) => match response.await {
                    Ok(response) => {
                        let body = |incoming| Box::new(Body { incoming, has_ended: false, _stream: stream });
                        return Ok(response.map(|incoming| super::Body(Source::Http2(body(incoming)))));
                    }
                    Err(error) if is_refusal(&error) => error,
                    Err(error) => return Err(failure(url, Stage::Exchange, &error)),
                },
            };
            effect.refused();
            drop(stream);
            if offers + 1 == MAX_OFFERS {
                let origin = url.origin().ascii_serialization();
                let message = format!("{origin} turned the request away unread {MAX_OFFERS} times: {refusal}");
                return Err(Error::new(Reason::AgentUnreachable, message));
            }
            sleep(REFUSAL_PAUSE * offers).await;
            offers += 1;
        }
    }

    pub(super) async fn reach(&self, url: &Url, uri: &Uri) -> Result<()> {
        self.slot(url, uri).await.map(drop)
    }

    async fn slot(&self, url: &Url, uri: &Uri) -> Result<Slot> {
        let name = &url[..Position::AfterPort];
        let origin = &self.origin(name);
        loop {
            if let Some(slot) = origin.slot() {
                return Ok(slot);
            }
            let turn = timeout(OPENING_WAIT, origin.opening.lock()).await;
            if let Some(slot) = origin.slot() {
                return Ok(slot);
            }
            if turn.is_err() {
                self.attempts.suspect(name);
            }
            // Callers of a failing origin share attempts, and must not also take turns.
            let _turn = turn.ok().filter(|_| !self.attempts.is_failing(name));
            let open = |_| async {
                in_time(self.open(origin, uri)).await.map_err(|error| failure(url, Stage::Connect, &*error))
            };
            if let Some(slot) = self.attempts.connect(name, open).await? {
                return Ok(slot);
            }
        }
    }

    fn origin(&self, name: &str) -> Arc<Origin> {
        let mut origins = self.origins.lock();
        if let Some(origin) = origins.get(name) {
            return origin.clone();
        }
        origins.retain(|_, origin| Arc::strong_count(origin) > 1 || !origin.connections.lock().is_empty());
        origins.entry(name.into()).or_default().clone()
    }

    /// A new connection is of use once the server has said how many streams it takes.
    async fn open(&self, origin: &Arc<Origin>, uri: &Uri) -> Result<Slot, StdError> {
        let link = self.connector.connect(uri).await?;
        let mut settings = Builder::new();
        settings.initial_max_send_streams(0).enable_push(false).max_header_list_size(HEADERS_LIMIT);
        settings.initial_window_size(STREAM_WINDOW).initial_connection_window_size(CONNECTION_WINDOW);
        let (sender, mut io) = settings.handshake(link).await?;
        poll_fn(|cx| match Pin::new(&mut io).poll(cx) {
            Poll::Ready(Err(error)) if error.is_library() => Poll::Ready(Err("it does not speak HTTP/2".into())),
            Poll::Ready(Err(error)) => Poll::Ready(Err(StdError::from(error))),
            Poll::Ready(Ok(())) => Poll::Ready(Err("it closed the connection at once".into())),
            Poll::Pending if io.max_concurrent_send_streams() > 0 => Poll::Ready(Ok(())),
            Poll::Pending => Poll::Pending,
        })
        .await?;
        let mut connection = Connection { sender, streams: Arc::default(), used: Instant::now() };
        let slot = connection.slot();
        origin.connections.lock().push(connection);
        tokio::spawn(drive(io, Arc::downgrade(origin)));
        Ok(slot)
    }
}

/// If this fails, nothing was sent.
fn start(mut sender: SendRequest<Bytes>, request: Request<Bytes>) -> Result<ResponseFuture, h2::Error> {
    let (head, body) = request.into_parts();
    let (response, mut stream) = sender.send_request(Request::from_parts(head, ()), false)?;
    // This fails only on a stream that has been closed already, and then the response tells why.
    _ = stream.send_data(body, true);
    Ok(response)
}

/// A stream fails with the server's GOAWAY only if it is past the last one that the server took.
fn is_refusal(error: &h2::Error) -> bool {
    error.is_remote() && (error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM))
}

/// Runs a connection until it fails, or until it is out of the pool and its last stream has ended. Its streams are told
/// of any error.
async fn drive(mut io: h2::client::Connection<Link>, origin: Weak<Origin>) {
    let prune = || origin.upgrade().iter().for_each(|origin| origin.prune());
    while timeout(IDLE_TIMEOUT / 3, &mut io).await.is_err() {
        prune();
    }
    // Only dropping it tells its senders that it has gone.
    drop(io);
    prune();
}

impl Origin {
    /// The oldest connection with room is taken, so that the newer ones fall idle and close.
    fn slot(&self) -> Option<Slot> {
        let mut connections = self.connections.lock();
        connections.retain_mut(Connection::takes_streams);
        let has_room = |connection: &&mut Connection| connection.load() < connection.sender.current_max_send_streams();
        connections.iter_mut().find(has_room).map(Connection::slot)
    }

    fn prune(&self) {
        let is_wanted = |connection: &Connection| connection.load() > 0 || connection.used.elapsed() < IDLE_TIMEOUT;
        self.connections.lock().retain_mut(|connection| connection.takes_streams() && is_wanted(connection));
    }
}

impl Connection {
    fn load(&self) -> usize {
        Arc::strong_count(&self.streams) - 1
    }

    /// Not after a GOAWAY or a break.
    fn takes_streams(&mut self) -> bool {
        !matches!(self.sender.poll_ready(&mut Context::from_waker(Waker::noop())), Poll::Ready(Err(_)))
    }

    fn slot(&mut self) -> Slot {
        self.used = Instant::now();
        Slot { sender: self.sender.clone(), stream: self.streams.clone() }
    }
}

impl Body {
    pub(super) fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>>>> {
        if self.has_ended {
            return Poll::Ready(None);
        }
        let last = match ready!(self.incoming.poll_data(cx)) {
            Some(Ok(data)) => {
                self.incoming.flow_control().release_capacity(data.len()).map_err(|error| cut_short(&error))?;
                return Poll::Ready(Some(Ok(Frame::data(data))));
            }
            // This is how a server that has answered says that it does not want the rest of the request.
            Some(Err(error)) if error.is_reset() && error.reason() == Some(h2::Reason::NO_ERROR) => Ok(None),
            Some(Err(error)) => Err(error),
            None => ready!(self.incoming.poll_trailers(cx)),
        };
        self.has_ended = true;
        Poll::Ready(last.map_err(|error| cut_short(&error)).transpose().map(|trailers| trailers.map(Frame::trailers)))
    }
}
