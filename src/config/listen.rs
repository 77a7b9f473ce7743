//! `listen`: the gateway's addresses.

use std::net::{Ipv4Addr, SocketAddr};

use serde::Deserialize;
use url::Url;

/// Where the gateway listens.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ListenConfig {
    pub(crate) grpc: SocketAddr,
    pub(crate) http: SocketAddr,
    /// Where others reach the HTTP listener.
    pub(crate) public_url: Option<Url>,
    /// Where others reach the gRPC listener, as `host:port`.
    pub(crate) public_grpc: Option<String>,
}

impl Default for ListenConfig {
    fn default() -> Self {
        ListenConfig {
            grpc: (Ipv4Addr::LOCALHOST, 7410).into(),
            http: (Ipv4Addr::LOCALHOST, 7411).into(),
            public_url: None,
            public_grpc: None,
        }
    }
}
