//! Where a client reaches this gateway, for replies that name it.

use http::header::HOST;
use http::request::Parts;
use http::uri::{Authority, Scheme};

use crate::config::Config;

/// The host and port that a request was sent to.
pub(super) fn host(request: &Parts) -> Authority {
    let host = request.headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    host.or_else(|| request.uri.authority().cloned()).unwrap_or(Authority::from_static("localhost"))
}

/// `listen.public_url`, or else where the request was sent, with no slash at its end.
pub(super) fn base(config: &Config, request: &Parts) -> String {
    match &config.listen.public_url {
        Some(url) => format!("{}{}", url.origin().ascii_serialization(), url.path().trim_end_matches('/')),
        None => format!("{}://{}", request.extensions.get().map_or("http", Scheme::as_str), host(request)),
    }
}
