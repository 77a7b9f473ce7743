//! `listen`: the gateway's addresses, who may reach them, and how long a client may take.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use serde::Deserialize;
use url::Url;

use super::check::{Checked, Key};
use super::{HostPattern, Span};

/// Where and how the gateway listens.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ListenConfig {
    pub(crate) grpc: SocketAddr,
    pub(crate) http: SocketAddr,
    /// A listener for the probes and metrics alone, with no TLS and no credentials.
    pub(crate) probes: Option<SocketAddr>,
    /// Where others reach the HTTP listener.
    pub(crate) public_url: Option<Url>,
    /// Where others reach the gRPC listener, as `host:port`.
    pub(crate) public_grpc: Option<String>,
    pub(crate) tls: Option<ListenTlsConfig>,
    /// Listen beyond loopback with no `callers`.
    pub(crate) allow_unauthenticated: bool,
    /// The web pages that may call.
    pub(crate) allowed_origins: Vec<Url>,
    /// More names that the gateway answers to.
    pub(crate) allowed_hosts: Vec<HostPattern>,
    /// Where every caller's webhooks may go.
    pub(crate) webhook_hosts: Vec<HostPattern>,
    /// Signs the webhooks of callers that have no secret of their own.
    pub(crate) webhook_secret: Option<super::Secret>,
    /// The most connections that each listener holds.
    pub(crate) max_connections: usize,
    /// From a new connection to the end of its TLS handshake and its first request's head.
    pub(crate) handshake_timeout: Span,
    /// How long a request's body may take to arrive.
    pub(crate) body_timeout: Span,
    /// How long a client may take none of a reply that is waiting for it.
    pub(crate) send_timeout: Span,
    /// How long a connection may have no request running.
    pub(crate) idle_timeout: Span,
}

/// `listen.tls`: PEM files, which may rotate.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ListenTlsConfig {
    pub(crate) cert_file: PathBuf,
    pub(crate) key_file: PathBuf,
    /// The authorities that sign callers' certificates.
    pub(crate) client_ca_file: Option<PathBuf>,
}

impl Default for ListenConfig {
    fn default() -> Self {
        ListenConfig {
            grpc: (Ipv4Addr::LOCALHOST, 7410).into(),
            http: (Ipv4Addr::LOCALHOST, 7411).into(),
            probes: None,
            public_url: None,
            public_grpc: None,
            tls: None,
            allow_unauthenticated: false,
            allowed_origins: Vec::new(),
            allowed_hosts: Vec::new(),
            webhook_hosts: Vec::new(),
            webhook_secret: None,
            max_connections: 20_000,
            handshake_timeout: Span::seconds(10),
            body_timeout: Span::seconds(60),
            send_timeout: Span::seconds(300),
            idle_timeout: Span::seconds(120),
        }
    }
}

impl ListenConfig {
    /// Takes from the settings of a `running` gateway what it cannot change, and says whether any of that differed.
    pub(crate) fn keep_sockets_of(&mut self, running: &ListenConfig) -> bool {
        let kept = ListenConfig {
            public_url: self.public_url.clone(),
            public_grpc: self.public_grpc.clone(),
            allowed_origins: self.allowed_origins.clone(),
            allowed_hosts: self.allowed_hosts.clone(),
            webhook_hosts: self.webhook_hosts.clone(),
            webhook_secret: self.webhook_secret.clone(),
            ..running.clone()
        };
        std::mem::replace(self, kept) != *self
    }

    pub(super) fn check(&self, key: &Key) -> Checked {
        if let Some(url) = &self.public_url {
            key.at("public_url").http_url(url)?;
        }
        let apart = |one: SocketAddr, other| one != other || one.port() == 0;
        key.at("http").require(apart(self.http, self.grpc), "must differ from listen.grpc")?;
        let alone = self.probes.is_none_or(|probes| apart(probes, self.grpc) && apart(probes, self.http));
        key.at("probes").require(alone, "must differ from listen.grpc and listen.http")?;
        for (index, origin) in self.allowed_origins.iter().enumerate() {
            let exact = origin.host_str().is_some_and(|host| !host.contains('*')) && matches!(origin.path(), "" | "/");
            let message = "expected an origin with no path and no `*`, such as https://app.example.com";
            key.at("allowed_origins").at(index).require(exact, message)?;
        }
        key.at("max_connections").positive(self.max_connections)?;
        key.at("handshake_timeout").timeout(self.handshake_timeout)?;
        key.at("body_timeout").timeout(self.body_timeout)?;
        key.at("send_timeout").timeout(self.send_timeout)?;
        key.at("idle_timeout").timeout(self.idle_timeout)
    }
}
