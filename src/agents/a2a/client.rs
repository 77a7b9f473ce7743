//! Sends HTTP requests for one agent, and keeps its credentials to its own origin.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Uri, Version, header};
use url::{Origin, Url};

use super::hosted::{AgentCore, is_agentcore};
use super::quote::Secrets;
use crate::config::{AgentConfig, AgentTlsConfig, Limits, Size};
use crate::error::{Error, Reason, Result};
use crate::net::credentials::{Credentials, Signed, basic_of};
use crate::net::{Affinity, Effect, Pool, Response, Trust, shown, uri_of};
use crate::telemetry::TRACE_HEADERS;

const MAX_REDIRECTS: usize = 5;
const USER_AGENT: HeaderValue = HeaderValue::from_static(concat!("baton/", env!("CARGO_PKG_VERSION")));

#[derive(Clone)]
pub(in crate::agents) struct Client {
    /// The configured URLs. The first one's origin is the only one that gets credentials.
    urls: Vec<Url>,
    home: Origin,
    credentials: Arc<Credentials>,
    agentcore: Option<Arc<AgentCore>>,
    pool: Arc<Pool>,
    /// Like `pool`, with no client certificate.
    anonymous_pool: Arc<Pool>,
    has_certificate: bool,
    pub(in crate::agents) event_size: Size,
    pub(in crate::agents) json_depth: usize,
}

/// A URL that is ready for requests.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::agents) struct Target {
    pub(in crate::agents) url: Url,
    uri: Uri,
    /// It is at the agent's configured origin.
    pub(in crate::agents) is_home: bool,
}

pub(in crate::agents) struct Request<'a> {
    pub(in crate::agents) version: Version,
    pub(in crate::agents) method: Method,
    pub(in crate::agents) target: &'a Target,
    /// The delegation's headers.
    pub(in crate::agents) passed_on: &'a HeaderMap,
    /// Empty for a request of Baton's own, such as for the card.
    pub(in crate::agents) conversation: &'a str,
    /// `None` for the same.
    pub(in crate::agents) affinity: Option<&'a Affinity>,
    /// The binding's own headers.
    pub(in crate::agents) headers: HeaderMap,
    pub(in crate::agents) body: Bytes,
    pub(in crate::agents) effect: &'a Effect,
}

impl Client {
    /// A client for the agent at `url`, which is `agent.url` with an HTTP scheme.
    pub(in crate::agents) fn new(url: &Url, agent: &AgentConfig, limits: &Limits) -> Result<Arc<Client>> {
        let pool = |files| Pool::shared(Trust { files, also_system: false });
        Ok(Arc::new(Client {
            urls: [url].into_iter().chain(&agent.card_url).cloned().collect(),
            home: url.origin(),
            credentials: Arc::new(Credentials::new(url, agent)?),
            agentcore: is_agentcore(url).then(|| Arc::new(AgentCore::new())),
            pool: pool(agent.tls.clone())?,
            anonymous_pool: pool(AgentTlsConfig { ca_file: agent.tls.ca_file.clone(), ..AgentTlsConfig::default() })?,
            has_certificate: agent.tls.cert_file.is_some(),
            event_size: limits.event_size,
            json_depth: limits.json_depth,
        }))
    }

    /// The same client for one of the addresses behind its host's name. They share their tokens.
    pub(in crate::agents) fn at(&self, address: SocketAddr) -> Arc<Client> {
        let pinned = |pool: &Pool| pool.pinned(&self.urls[0], address);
        Arc::new(Client { pool: pinned(&self.pool), anonymous_pool: pinned(&self.anonymous_pool), ..self.clone() })
    }

    /// Makes sure of an HTTP/2 connection to its own origin.
    pub(in crate::agents) async fn reach(&self) -> Result<()> {
        self.pool.reach(&self.urls[0]).await
    }

    pub(in crate::agents) fn has_credentials(&self) -> bool {
        self.has_certificate || !self.credentials.is_empty()
    }

    pub(in crate::agents) fn needs_conversation(&self) -> bool {
        self.agentcore.is_some()
    }

    /// Fails if the credentials cannot be had, as when a token server refuses.
    pub(in crate::agents) async fn obtain_credentials(&self) -> Result<()> {
        self.credentials.obtain().await
    }

    /// Whatever an agent must not be quoted as saying.
    pub(in crate::agents) fn secrets(&self, passed_on: &HeaderMap) -> Secrets {
        let callers = passed_on.iter().filter(|(name, _)| !TRACE_HEADERS.contains(&name.as_str()));
        // The first member of the baggage is the parent token.
        let token = passed_on.get("baggage").and_then(|value| value.to_str().ok()?.split(',').next()?.parse().ok());
        Secrets::new(self.credentials.values().chain(callers.map(|(_, value)| value.clone())).chain(token), &self.urls)
    }

    /// At the agent's own origin the configured URL's query is kept, since some agents take their key there.
    pub(in crate::agents) fn target(&self, mut url: Url) -> Result<Target> {
        let is_home = url.origin() == self.home;
        for (name, value) in self.urls.iter().take(1).filter(|_| is_home).flat_map(Url::query_pairs) {
            if !url.query_pairs().any(|(other, _)| other == name) {
                url.query_pairs_mut().append_pair(&name, &value);
            }
        }
        let uri = uri_of(&url)?;
        Ok(Target { url, uri, is_home })
    }

    /// Sends a request, and again only where that cannot run it twice: after a redirect, after a 401 when there are
    /// newer credentials, while its session is busy, and after a break if it is repeatable. A redirect that is not
    /// followed is returned.
    pub(in crate::agents) async fn send(&self, mut request: Request<'_>) -> Result<Response> {
        let is_home = request.target.is_home;
        let headers = &mut request.headers;
        headers.insert(header::USER_AGENT, USER_AGENT);
        for name in request.passed_on.keys().filter(|name| is_home || TRACE_HEADERS.contains(&name.as_str())) {
            if !headers.contains_key(name) {
                request.passed_on.get_all(name).iter().for_each(|value| _ = headers.append(name, value.clone()));
            }
        }
        headers.extend(basic_of(&request.target.url).map(|value| (header::AUTHORIZATION, value)));
        if is_home {
            self.credentials.apply(headers).await?;
            request.affinity.inspect(|affinity| affinity.add_cookies(headers));
        }
        if let Some(agentcore) = &self.agentcore {
            agentcore.name_session(request.conversation, headers);
        }
        let pool = if is_home { &self.pool } else { &self.anonymous_pool };
        let own_pool = request.affinity.and_then(|affinity| affinity.pool(pool));
        let pool = own_pool.as_ref().unwrap_or(pool);
        let (mut moved, mut redirects, mut may_renew) = (None, 0, is_home);
        let (mut may_repeat, mut busy_replies) = (matches!(request.effect, Effect::Repeatable), 0);
        loop {
            let target = moved.as_ref().unwrap_or(request.target);
            let mut attempt = request.to(target);
            let signed = if is_home { self.credentials.sign(&mut attempt).await? } else { Signed::default() };
            let mut response = match pool.send(&target.url, attempt, request.effect).await {
                Err(error) if error.reason() == Reason::StreamBroken && std::mem::take(&mut may_repeat) => {
                    continue;
                }
                sent => sent?,
            };
            if let Some(affinity) = request.affinity.filter(|_| is_home) {
                affinity.take_cookies(response.headers());
            }
            if self.agentcore.is_some() {
                let Some(answer) = Box::pin(AgentCore::unless_busy(response)).await? else {
                    request.effect.refused();
                    Box::pin(AgentCore::pause(busy_replies)).await?;
                    busy_replies += 1;
                    continue;
                };
                response = answer;
            }
            if self.credentials.are_refused_by(&response) && std::mem::take(&mut may_renew) {
                request.effect.refused();
                if self.credentials.renew(&mut request.headers, signed).await? {
                    continue;
                }
            } else if let Some(url) = redirect(&request.method, &target.url, &response) {
                request.effect.refused();
                redirects += 1;
                if redirects > MAX_REDIRECTS {
                    let message = format!("{} redirects more than {MAX_REDIRECTS} times", shown(&request.target.url));
                    return Err(Error::new(Reason::BadReply, message));
                }
                moved = Some(self.target(url)?);
                continue;
            }
            return Ok(response);
        }
    }
}

impl Request<'_> {
    fn to(&self, target: &Target) -> http::Request<Bytes> {
        let mut request = http::Request::new(self.body.clone());
        *request.version_mut() = self.version;
        *request.method_mut() = self.method.clone();
        *request.uri_mut() = target.uri.clone();
        *request.headers_mut() = self.headers.clone();
        request
    }
}

/// Where a response says to go.
pub(in crate::agents) fn location(from: &Url, response: &Response) -> Option<Url> {
    let location = response.headers().get(header::LOCATION).filter(|_| response.status().is_redirection())?;
    from.join(location.to_str().ok()?).ok()
}

/// The redirect to follow, if any.
fn redirect(method: &Method, from: &Url, response: &Response) -> Option<Url> {
    let to = location(from, response)?;
    let only_slash = to.path() != from.path() && to.path().trim_end_matches('/') == from.path().trim_end_matches('/');
    // A 302 or 303 may point to the result of a POST that has run.
    let did_not_run = match response.status().as_u16() {
        301 | 307 | 308 => true,
        302 => only_slash || method == Method::GET,
        _ => method == Method::GET,
    };
    // Behind a proxy that ends TLS, Starlette adds its slash and turns https into http.
    if did_not_run && only_slash && to.host() == from.host() && (from.scheme(), to.scheme()) == ("https", "http") {
        let mut here = from.clone();
        here.set_path(to.path());
        return Some(here);
    }
    (did_not_run && to.origin() == from.origin()).then_some(to)
}
