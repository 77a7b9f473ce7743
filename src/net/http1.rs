//! HTTP/1.1 connections that are driven by whoever reads the reply, and kept between requests.
//!
//! hyper's own pool gives each connection a task, which hands over one chunk for each of its turns. Every token is a
//! chunk, so it would cost two task switches.

use std::collections::HashMap;
use std::pin::{Pin, pin};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Request, Uri, header};
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::AsyncReadExt;
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep, timeout};
use tonic::codegen::StdError;
use url::{Position, Url};

use super::attempts::{Attempts, Standing};
use super::body::Source;
use super::connect::{Connector, Link, in_time};
use super::failure::{Stage, cut_short, failure};
use super::{Effect, Response};
use crate::error::{Error, Reason, Result};

/// A message that is written just as the agent closes an idle connection can be neither confirmed nor sent again.
/// Gunicorn closes after 2 s, and Uvicorn and Node after 5 s, so Baton lets go first.
const IDLE_TIMEOUT: Duration = Duration::from_millis(1500);
/// How long a conversation's own connection is kept for its next poll, which may be repeated if it meets a close.
const POLL_IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// The most that one connection reads ahead, which is also the limit on a reply's headers.
const READ_BUFFER: usize = 32 << 10;
/// How long a new connection to a failing origin must stay open before it is believed.
const PROBATION: Duration = Duration::from_millis(100);

pub(super) struct Client {
    connector: Connector,
    attempts: Attempts,
    idle: Arc<Mutex<Idle>>,
}

#[derive(Default)]
struct Idle {
    /// Each origin's connections with the time that they fell idle, oldest first.
    by_origin: HashMap<Arc<str>, Vec<(Box<Connection>, Instant)>>,
    is_swept: bool,
    is_for_polling: bool,
}

struct Connection {
    origin: Arc<str>,
    host: HeaderValue,
    /// It leads to a proxy that needs each request's whole URL.
    forwarded: bool,
    sender: http1::SendRequest<Full<Bytes>>,
    io: http1::Connection<TokioIo<Link>, Full<Bytes>>,
}

/// One request's hold on a connection. Dropping it keeps the connection for the next, if its reply has ended.
struct Lease {
    /// `None` once it has closed.
    connection: Option<Box<Connection>>,
    idle: Weak<Mutex<Idle>>,
}

/// A reply's body.
pub(super) struct Body {
    /// Dropped before the lease, which tells the connection that the rest is unwanted.
    incoming: Incoming,
    lease: Lease,
}

impl Client {
    pub(super) fn new(connector: Connector) -> Client {
        Client { connector, attempts: Attempts::default(), idle: Arc::default() }
    }

    pub(super) fn for_polling(self) -> Client {
        self.idle.lock().is_for_polling = true;
        self
    }

    /// Sends a request once. It moves to another connection only if none of it was written.
    pub(super) async fn send(&self, url: &Url, request: Request<Bytes>, effect: &Effect) -> Result<Response> {
        let mut request = request.map(Full::new);
        if let Some(credentials) = self.connector.proxy_authorization(request.uri()) {
            request.headers_mut().insert(header::PROXY_AUTHORIZATION, credentials);
        }
        let (origin, uri) = (&url[..Position::AfterPort], request.uri().clone());
        let mut was_shut_out = false;
        loop {
            let kept = self.idle.lock().take(origin, effect);
            let is_new = kept.is_none();
            let mut connection = match kept {
                Some(connection) => connection,
                None => {
                    match Box::pin(self.attempts.connect(origin, |standing| self.connect(url, &uri, standing))).await? {
                        Some(connection) => connection,
                        None => continue,
                    }
                }
            };
            *request.uri_mut() = match uri.path_and_query() {
                Some(path) if !connection.forwarded => path.clone().into(),
                _ => uri.clone(),
            };
            request.headers_mut().entry(header::HOST).or_insert_with(|| connection.host.clone());
            effect.pass()?;
            let reply = connection.sender.try_send_request(request);
            let mut lease = Lease { connection: Some(connection), idle: Arc::downgrade(&self.idle) };
            let mut error = match lease.drive_until(reply).await {
                Ok(reply) => return Ok(reply.map(|incoming| super::Body(Source::Http1(Body { incoming, lease })))),
                Err(error) => error,
            };
            if is_new {
                // Either the request made the server hang up, or it hangs up on everyone. The next connection will tell.
                self.attempts.suspect(origin);
            }
            let Some(unsent) = error.take_message() else { return Err(failure(url, Stage::Exchange, error.error())) };
            effect.refused();
            if is_new && std::mem::replace(&mut was_shut_out, true) {
                return Err(failure(url, Stage::Connect, error.error()));
            }
            request = unsent;
        }
    }

    async fn connect(&self, url: &Url, uri: &Uri, standing: Standing) -> Result<Box<Connection>> {
        let failed = |error: StdError| failure(url, Stage::Connect, &*error);
        let host = HeaderValue::from_str(&url[Position::BeforeHost..Position::AfterPort]);
        let host = host.map_err(|error| failed(error.into()))?;
        let mut link = in_time(self.connector.connect(uri)).await.map_err(failed)?;
        // A proxy with nothing behind it accepts and then hangs up. Seeing that before anything is written proves that
        // no request is to blame, and that none has run.
        if standing == Standing::Failing {
            match timeout(PROBATION, link.read(&mut [0])).await {
                Err(_still_open) => {}
                Ok(Ok(0)) => return Err(failed("it closed the connection at once".into())),
                Ok(Err(error)) => return Err(failed(error.into())),
                Ok(Ok(_)) => {
                    let origin = url.origin().ascii_serialization();
                    let message = format!("{origin} does not answer in HTTP/1.1 (it speaks before it is asked)");
                    return Err(Error::new(Reason::BadReply, message));
                }
            }
        }
        let forwarded = link.forwarded;
        let handshake = http1::Builder::new().max_buf_size(READ_BUFFER).handshake(TokioIo::new(link)).await;
        let (sender, io) = handshake.map_err(|error| failed(error.into()))?;
        Ok(Box::new(Connection { origin: url[..Position::AfterPort].into(), host, forwarded, sender, io }))
    }
}

impl Idle {
    fn timeout(&self) -> Duration {
        if self.is_for_polling { POLL_IDLE_TIMEOUT } else { IDLE_TIMEOUT }
    }

    fn take(&mut self, origin: &str, effect: &Effect) -> Option<Box<Connection>> {
        let (connection, since) = self.by_origin.get_mut(origin)?.pop()?;
        let limit = if matches!(effect, Effect::Repeatable) { self.timeout() } else { IDLE_TIMEOUT };
        (since.elapsed() < limit).then_some(connection)
    }
}

/// Closes connections that have been idle for too long, until none is left.
async fn sweep(idle: Weak<Mutex<Idle>>) {
    loop {
        sleep(IDLE_TIMEOUT).await;
        let Some(idle) = idle.upgrade() else { return };
        let mut idle = idle.lock();
        let limit = idle.timeout();
        idle.by_origin.retain(|_, connections| {
            connections.retain(|(_, since)| since.elapsed() < limit);
            !connections.is_empty()
        });
        if idle.by_origin.is_empty() {
            idle.is_swept = false;
            return;
        }
    }
}

impl Lease {
    /// Lets the connection read and write. It tells its errors to the reply, or to the reply's body.
    fn drive(&mut self, cx: &mut Context<'_>) {
        self.connection.take_if(|connection| Pin::new(&mut connection.io).poll(cx).is_ready());
    }

    async fn drive_until<T>(&mut self, reply: impl Future<Output = T>) -> T {
        let mut reply = pin!(reply);
        let driven = std::future::poll_fn(|cx| {
            self.drive(cx);
            reply.as_mut().poll(cx)
        });
        driven.await
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.drive(&mut Context::from_waker(Waker::noop()));
        if let Some(connection) = self.connection.take().filter(|connection| connection.sender.is_ready())
            && let (Some(idle), Ok(runtime)) = (self.idle.upgrade(), Handle::try_current())
        {
            let mut idle = idle.lock();
            idle.by_origin.entry(connection.origin.clone()).or_default().push((connection, Instant::now()));
            if !std::mem::replace(&mut idle.is_swept, true) {
                runtime.spawn(sweep(self.idle.clone()));
            }
        }
    }
}

impl Body {
    pub(super) fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>>>> {
        let (mut incoming, lease) = (Pin::new(&mut self.incoming), &mut self.lease);
        // The connection and the body wake each other for every chunk. Both are polled right here, so the task's waker
        // is given only when there is something else to wait for: the socket.
        let unheard = &mut Context::from_waker(Waker::noop());
        lease.drive(unheard);
        let mut frame = incoming.as_mut().poll_frame(unheard);
        if frame.is_pending() {
            lease.drive(cx);
            frame = incoming.poll_frame(unheard);
        }
        frame.map_err(|error| cut_short(&error))
    }

    pub(super) fn size_hint(&self) -> SizeHint {
        self.incoming.size_hint()
    }
}

#[cfg(test)]
mod tests {
    use http_body_util::BodyExt;
    use tokio::io::AsyncWriteExt;
    use tokio::net::{TcpListener, TcpStream};

    use super::*;
    use crate::net::tls::{Tls, Trust};

    const WHOLE: &str = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n1\r\na\r\n1\r\nb\r\n0\r\n\r\n";
    const UNFINISHED: &str = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n1\r\na\r\n";

    async fn client_and_agent() -> (Client, TcpListener) {
        let client = Client::new(Connector::new(Tls::new(Trust::default()).unwrap()));
        (client, TcpListener::bind("127.0.0.1:0").await.unwrap())
    }

    /// One request, which must come on the `known` connection or else on a new one.
    async fn exchange(
        client: &Client,
        agent: &TcpListener,
        known: Option<TcpStream>,
        reply: &str,
    ) -> (crate::net::Body, TcpStream) {
        let address = agent.local_addr().unwrap();
        let url = Url::parse(&format!("http://{address}/a?b")).unwrap();
        let answer = async {
            let mut socket = if let Some(known) = known { known } else { agent.accept().await.unwrap().0 };
            let expected = format!("GET /a?b HTTP/1.1\r\nhost: {address}\r\n\r\n");
            let mut head = vec![0; expected.len()];
            socket.read_exact(&mut head).await.unwrap();
            assert_eq!(head, expected.as_bytes());
            socket.write_all(reply.as_bytes()).await.unwrap();
            socket
        };
        let request = Request::get(url.as_str()).body(Bytes::new()).unwrap();
        let both = async { tokio::join!(client.send(&url, request, &Effect::Repeatable), answer) };
        let (response, socket) = tokio::time::timeout(Duration::from_secs(60), both).await.unwrap();
        (response.unwrap().into_body(), socket)
    }

    #[tokio::test]
    async fn a_connection_serves_the_next_request_and_is_closed_once_idle() {
        let ((client, agent), mut known) = (client_and_agent().await, None);
        for _ in 0..2 {
            let (body, socket) = exchange(&client, &agent, known, WHOLE).await;
            assert_eq!(body.collect().await.unwrap().to_bytes(), "ab");
            known = Some(socket);
        }
        assert_eq!(known.unwrap().read(&mut [0]).await.unwrap(), 0);
    }

    #[tokio::test]
    async fn a_connection_whose_reply_was_abandoned_is_closed() {
        let (client, agent) = client_and_agent().await;
        let (body, mut socket) = exchange(&client, &agent, None, UNFINISHED).await;
        drop(body);
        assert!(client.idle.lock().by_origin.is_empty());
        assert_eq!(socket.read(&mut [0]).await.unwrap_or(0), 0);
    }

    #[tokio::test]
    async fn a_request_moves_on_from_a_connection_that_the_agent_has_closed() {
        let (client, agent) = client_and_agent().await;
        let (body, socket) = exchange(&client, &agent, None, WHOLE).await;
        body.collect().await.unwrap();
        // A timer fires only after the runtime has looked at its sockets, and so has seen this one close.
        drop(socket);
        sleep(Duration::from_millis(100)).await;
        exchange(&client, &agent, None, WHOLE).await;
    }
}
