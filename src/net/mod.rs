//! Connections to agents, webhooks and identity providers: pools, proxies, TLS and credentials.

mod addresses;
mod affinity;
mod attempts;
mod body;
pub(crate) mod cache;
mod client;
mod connect;
pub(crate) mod credentials;
mod decompress;
#[cfg(feature = "server")]
mod document;
mod failure;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod gate;
mod http1;
mod http2;
mod proxy;
pub(crate) mod shortage;
mod tcp;
mod tls;

use std::net::SocketAddr;
use std::sync::{Arc, LazyLock, Weak};

use bytes::Bytes;
use http::{HeaderValue, Uri, Version, header};
use parking_lot::Mutex;
use tokio::runtime::{self, Handle};
use url::{Position, Url};

pub(crate) use self::addresses::{addresses_of, has_own_addresses, is_private};
pub(crate) use self::affinity::Affinity;
pub(crate) use self::body::{Body, next_chunk, read_rest};
pub(crate) use self::client::{Client, Request};
use self::connect::Connector;
#[cfg(feature = "server")]
pub(crate) use self::document::Document;
pub(crate) use self::failure::{causes, root_cause};
pub(crate) use self::gate::{Effect, SendGate};
use self::tls::Tls;
pub(crate) use self::tls::Trust;
use crate::error::{Error, Reason, Result};

pub(crate) type Response = http::Response<Body>;

/// All connections that have the same TLS settings.
pub(crate) struct Pool {
    connector: Connector,
    /// For all but gRPC, since a token costs least on a connection that its reader drives.
    http1: http1::Client,
    http2: http2::Client,
}

impl Pool {
    /// The pool for these settings. It fails if their files cannot be used.
    pub(crate) fn shared(trust: Trust) -> Result<Arc<Pool>> {
        // A connection dies with the runtime that opened it, so runtimes do not share.
        type Pools = Vec<((Trust, Option<runtime::Id>), Weak<Pool>)>;
        static POOLS: LazyLock<Mutex<Pools>> = LazyLock::new(Mutex::default);

        let key = (trust, Handle::try_current().ok().map(|runtime| runtime.id()));
        let mut pools = POOLS.lock();
        pools.retain(|(_, pool)| pool.strong_count() > 0);
        if let Some(pool) = pools.iter().find(|(other, _)| *other == key).and_then(|(_, pool)| pool.upgrade()) {
            return Ok(pool);
        }
        let pool = Arc::new(Pool::new(Connector::new(Tls::new(key.0.clone())?)));
        pools.push((key, Arc::downgrade(&pool)));
        Ok(pool)
    }

    fn new(connector: Connector) -> Pool {
        Pool {
            http2: http2::Client::new(connector.for_http2()),
            http1: http1::Client::new(connector.clone()),
            connector,
        }
    }

    /// A pool like this one, whose connections to the host of `url` go to `address`, and never through a proxy.
    pub(crate) fn pinned(&self, url: &Url, address: SocketAddr) -> Arc<Pool> {
        Arc::new(Pool::new(self.connector.pinned(url, address)))
    }

    /// A pool like this one for one conversation. It keeps a connection for as long as the pauses between polls.
    fn apart(&self) -> Arc<Pool> {
        let pool = Pool::new(self.connector.clone());
        Arc::new(Pool { http1: pool.http1.for_polling(), ..pool })
    }

    /// Makes sure of an HTTP/2 connection, and sends nothing.
    pub(crate) async fn reach(&self, url: &Url) -> Result<()> {
        self.http2.reach(url, &uri_of(url)?).await
    }

    /// Sends a request once. It moves to another connection only if the first provably did not take it.
    pub(crate) async fn send(&self, url: &Url, mut request: http::Request<Bytes>, effect: &Effect) -> Result<Response> {
        if request.version() == Version::HTTP_2 {
            return Box::pin(self.http2.send(url, request, effect)).await;
        }
        // A server that compresses a stream usually holds its events back. One that does so anyway is understood.
        request.headers_mut().entry(header::ACCEPT_ENCODING).or_insert(HeaderValue::from_static("identity"));
        self.http1.send(url, request, effect).await.map(decompress::response)
    }
}

/// A URL as it may be shown: with no user, password or query.
pub(crate) fn shown(url: &Url) -> String {
    format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPath])
}

/// A URL as it is requested: with no user, password or fragment.
pub(crate) fn uri_of(url: &Url) -> Result<Uri> {
    let uri = Uri::try_from(format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterQuery]));
    uri.map_err(|error| Error::new(Reason::BadReply, format!("a URL cannot be used: {error}")))
}
