//! Opens one connection: directly, or through the proxy that the environment names.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::{HeaderValue, Uri};
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tonic::codegen::{Service, StdError};
use url::Url;

use super::proxy::Proxies;
use super::tls::{Tls, Trust};
use super::{root_cause, shortage, tcp};

/// For the name lookup, the proxy and the TLS handshake together.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(super) struct Connector {
    tls: Arc<Tls>,
    /// `None` for the connection to a proxy itself.
    proxies: Option<Arc<Proxies>>,
    http2: bool,
    pin: Option<Arc<PinnedHost>>,
}

/// A host whose connections all go to one machine.
struct PinnedHost {
    host: String,
    /// This port becomes that of `address`. Any other stays, as when a card names a port for gRPC.
    port: Option<u16>,
    address: SocketAddr,
}

impl Connector {
    pub(super) fn new(tls: Tls) -> Connector {
        Connector { tls: Arc::new(tls), proxies: Some(Arc::new(Proxies::from_env())), http2: false, pin: None }
    }

    pub(super) fn for_http2(&self) -> Connector {
        Connector { http2: true, ..self.clone() }
    }

    pub(super) fn pinned(&self, url: &Url, address: SocketAddr) -> Connector {
        let pin = PinnedHost {
            host: url.host_str().unwrap_or_default().to_owned(),
            port: url.port_or_known_default(),
            address,
        };
        Connector { pin: Some(Arc::new(pin)), ..self.clone() }
    }

    fn pinned_address(&self, uri: &Uri) -> Option<SocketAddr> {
        let pin = self.pin.as_ref().filter(|pin| uri.host() == Some(&*pin.host))?;
        Some(if pin.port == Some(port(uri)) { pin.address } else { SocketAddr::new(pin.address.ip(), port(uri)) })
    }

    /// What a request must carry itself, because a proxy forwards it rather than tunnels it.
    pub(super) fn proxy_authorization(&self, uri: &Uri) -> Option<HeaderValue> {
        if is_https(uri) { None } else { self.proxy_for(uri)?.basic_auth().cloned() }
    }

    fn proxy_for(&self, uri: &Uri) -> Option<Intercept> {
        self.proxies.as_ref().filter(|_| self.pinned_address(uri).is_none())?.for_uri(uri)
    }

    /// It has no time limit of its own: see [`in_time`].
    pub(super) async fn connect(&self, uri: &Uri) -> Result<Link, StdError> {
        let link = match self.proxy_for(uri) {
            Some(proxy) => self.through(&proxy, uri).await.map_err(|error| {
                let place = proxy.uri().authority().map_or("", |authority| authority.as_str());
                let failed = || format!("the proxy at {place} failed: {}", root_cause(&*error)).into();
                shortage::behind(&*error).map_or_else(failed, StdError::from)
            })?,
            None => {
                let stream = match self.pinned_address(uri) {
                    Some(address) => tcp::connect_any(vec![address]).await?,
                    None => tcp::connect(host(uri), port(uri)).await?,
                };
                Link { io: Box::new(stream), forwarded: false }
            }
        };
        if !is_https(uri) {
            return Ok(link);
        }
        Ok(Link { io: Box::new(self.tls.handshake(host(uri), self.http2, link).await?), forwarded: false })
    }

    async fn through(&self, proxy: &Intercept, uri: &Uri) -> Result<Link, StdError> {
        if !matches!(proxy.uri().scheme_str(), Some("http" | "https")) {
            return Err("only http:// and https:// proxies are supported".into());
        }
        let mut to_proxy =
            Connector { tls: Arc::new(Tls::new(Trust::default())?), proxies: None, http2: false, pin: None };
        if !is_https(uri) && !self.http2 {
            return Ok(Link { forwarded: true, ..to_proxy.call(proxy.uri().clone()).await?.into_inner() });
        }
        let mut tunnel = Tunnel::new(proxy.uri().clone(), to_proxy);
        if let Some(credentials) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(credentials.clone());
        }
        Ok(tunnel.call(format!("{}:{}", uri.host().unwrap_or_default(), port(uri)).parse()?).await?.into_inner())
    }
}

/// Limits all that it takes to make a connection ready.
pub(super) async fn in_time<T>(connecting: impl Future<Output = Result<T, StdError>>) -> Result<T, StdError> {
    tokio::time::timeout(CONNECT_TIMEOUT, connecting).await.map_err(|_| format!("no answer in {CONNECT_TIMEOUT:?}"))?
}

fn is_https(uri: &Uri) -> bool {
    uri.scheme_str() == Some("https")
}

pub(super) fn host(uri: &Uri) -> &str {
    uri.host().unwrap_or_default().trim_matches(['[', ']'])
}

pub(super) fn port(uri: &Uri) -> u16 {
    uri.port_u16().unwrap_or(if is_https(uri) { 443 } else { 80 })
}

/// How a tunnel reaches its proxy.
impl Service<Uri> for Connector {
    type Response = TokioIo<Link>;
    type Error = StdError;
    type Future = BoxFuture<'static, Result<Self::Response, StdError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), StdError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let connector = self.clone();
        Box::pin(async move { connector.connect(&uri).await.map(TokioIo::new) })
    }
}

trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// An open connection.
pub(super) struct Link {
    io: Box<dyn Io>,
    /// It leads to a proxy that needs each request's whole URL.
    pub(super) forwarded: bool,
}

impl AsyncRead for Link {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, into)
    }
}

impl AsyncWrite for Link {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, bytes)
    }

    fn poll_write_vectored(mut self: Pin<&mut Self>, cx: &mut Context<'_>, all: &[IoSlice]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(cx, all)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use rustls::ServerConfig;
    use rustls::pki_types::PrivateKeyDer;
    use tokio::net::TcpListener;
    use tokio_rustls::TlsAcceptor;

    use super::*;
    use crate::config::AgentTlsConfig;

    /// Connects to `agent.test`, pinned to a server whose certificate is trusted and is for `certified`. Gives the name
    /// that the server was asked for.
    async fn handshake_with(certified: &str, http2: bool) -> Result<Option<String>, StdError> {
        let issued = rcgen::generate_simple_self_signed([certified.to_owned()]).unwrap();
        let key = PrivateKeyDer::try_from(issued.signing_key.serialize_der()).unwrap();
        let server = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
        let server = server.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let server =
            TlsAcceptor::from(Arc::new(server.with_single_cert(vec![issued.cert.der().clone()], key).unwrap()));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();

        let ca_file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&ca_file, issued.cert.pem()).unwrap();
        let files = AgentTlsConfig { ca_file: Some(ca_file.path().into()), ..AgentTlsConfig::default() };
        let connector = Connector { http2, ..Connector::new(Tls::new(Trust { files, also_system: false }).unwrap()) };
        let (url, address) = ("https://agent.test/", listener.local_addr().unwrap());
        let (connector, uri) = (connector.pinned(&url.parse().unwrap(), address), Uri::from_static(url));

        let accepting = async { server.accept(listener.accept().await?.0).await };
        let (link, accepted) = tokio::join!(connector.connect(&uri), tokio::time::timeout(CONNECT_TIMEOUT, accepting));
        link?;
        Ok(accepted??.get_ref().1.server_name().map(str::to_owned))
    }

    #[tokio::test]
    async fn tls_to_a_pinned_address_checks_the_configured_name() {
        for http2 in [false, true] {
            assert_eq!(handshake_with("agent.test", http2).await.unwrap().as_deref(), Some("agent.test"));
            for certified in ["127.0.0.1", "other.test"] {
                let refusal = handshake_with(certified, http2).await.unwrap_err().to_string();
                assert!(refusal.contains(r#"not valid for name "agent.test""#), "{refusal}");
            }
        }
    }
}
