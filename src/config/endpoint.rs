//! `agents.NAME.endpoints`: the places where one agent is served.

use std::net::SocketAddr;

use serde::Deserialize;
use url::{Position, Url};

use super::AgentConfig;
use super::check::{Checked, Key};

/// The most entries in `endpoints`.
const MOST_ENTRIES: usize = 256;

/// One URL of an agent. Each address behind its name is an endpoint.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct EndpointConfig {
    pub(crate) url: Url,
    /// Its share of new conversations, which its addresses divide among them. With 0 it takes none.
    #[serde(default = "one")]
    pub(crate) weight: u32,
    /// Set by code that knows the addresses behind the name, which is then never looked up. The list may be empty.
    #[serde(skip)]
    pub(crate) addresses: Option<Vec<Address>>,
}

/// One process behind a name. Requests and TLS still name the URL's host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Address {
    /// Where connections to the URL's host and port go.
    pub(crate) socket: SocketAddr,
    /// If not, it takes no new conversation, and keeps those that it has.
    pub(crate) is_ready: bool,
}

fn one() -> u32 {
    1
}

/// The `url` of an agent that has none.
pub(super) fn nowhere() -> Url {
    #[expect(clippy::expect_used, reason = "a constant")]
    Url::parse("about:blank").expect("it is a URL")
}

impl EndpointConfig {
    pub(crate) fn at(url: Url) -> Self {
        EndpointConfig { url, weight: one(), addresses: None }
    }
}

pub(super) fn is_internal(url: &Url) -> bool {
    matches!(url.scheme(), "grpc" | "grpcs")
}

pub(super) fn check_endpoints(agent: &AgentConfig, key: &Key) -> Checked {
    let has_url = agent.url != nowhere();
    if agent.endpoints.is_empty() {
        key.at("url").require(has_url, "is required, unless there are `endpoints`")?;
        return check_url(&agent.url, key.at("url"));
    }
    let key = key.at("endpoints");
    key.clone().require(!has_url, "takes the place of `url`; keep only one of the two")?;
    key.clone().require(agent.endpoints.len() <= MOST_ENTRIES, "may have at most 256 entries")?;
    for (index, endpoint) in agent.endpoints.iter().enumerate() {
        let (url, key) = (&endpoint.url, key.at(index).at("url"));
        check_url(url, key.clone())?;
        key.clone().require(is_internal(url) == agent.is_internal(), "cannot mix A2A and internal endpoints")?;
        let is_new = agent.endpoints[..index].iter().all(|earlier| place(&earlier.url) != place(url));
        key.require(is_new, "is listed twice")?;
    }
    Ok(())
}

/// A URL without its secrets.
fn place(url: &Url) -> (&str, &str) {
    (url.scheme(), &url[Position::BeforeHost..Position::AfterPath])
}

fn check_url(url: &Url, key: Key) -> Checked {
    if is_internal(url) {
        let holds = url.has_host() && url.port().is_some() && matches!(url.path(), "" | "/");
        return key.require(holds, "an internal agent's URL is grpc://HOST:PORT or grpcs://HOST:PORT");
    }
    let holds = matches!(url.scheme(), "http" | "https");
    key.require(holds, "must start with http:// or https://, or grpc:// for an internal agent")
}
