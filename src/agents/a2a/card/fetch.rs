//! Looks for an agent's card, and says for how long the answer holds.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, StatusCode, Version, header};
use url::Url;

use super::Card;
use crate::agents::a2a::client::{Client, Request};
use crate::agents::a2a::failure::{Failure, Refusal};
use crate::agents::a2a::hosted;
use crate::agents::a2a::wire::nests_deeper;
use crate::config::{AgentConfig, Binding, Size};
use crate::error::{Error, Reason, Result};
use crate::net::{self, Effect, shown};

const WELL_KNOWN: [&str; 2] = ["agent-card.json", "agent.json"];
const SIZE_LIMIT: Size = Size::mebibytes(1);
/// For all the places together.
const TIMEOUT: Duration = Duration::from_secs(15);
/// How long a card, or its absence, is kept if the agent does not say.
const DEFAULT_LIFETIME: Duration = Duration::from_secs(60);
const MAX_LIFETIME: Duration = Duration::from_secs(24 * 3600);
/// How long an absence is kept when an error may have hidden the card.
const DOUBTFUL_LIFETIME: Duration = Duration::from_secs(5);

/// A card, as it was served.
#[derive(Clone)]
pub(in crate::agents::a2a) struct Served {
    pub(in crate::agents::a2a) card: Card,
    pub(in crate::agents::a2a) json: String,
    pub(in crate::agents::a2a) url: Url,
    etag: Option<HeaderValue>,
    lifetime: Duration,
}

pub(in crate::agents::a2a) struct Fetched {
    /// The card, or why there is none.
    pub(in crate::agents::a2a) served: Result<Served, String>,
    pub(in crate::agents::a2a) lifetime: Duration,
}

/// Whether a URL names a card rather than an agent.
pub(super) fn is_card_url(url: &Url) -> bool {
    url.path().ends_with(".json") || url.path().contains("/.well-known/") || url.path().ends_with("/v1/card")
}

/// Fetches the card, or revalidates the `known` one. No error means that a message was sent.
pub(in crate::agents::a2a) async fn fetch(
    client: &Client,
    agent: &AgentConfig,
    known: Option<&Served>,
) -> Result<Fetched> {
    // Otherwise a token server's refusal would pass for the agent's, and be asked for again at each place.
    client.obtain_credentials().await?;
    let Ok(fetched) = tokio::time::timeout(TIMEOUT, search(client, agent, known)).await else {
        let message = format!("{} did not answer the request for its card in {TIMEOUT:?}", shown(&agent.url));
        return Err(Error::new(Reason::AgentUnreachable, message));
    };
    fetched.map_err(|error| match error.reason() {
        Reason::StreamBroken => {
            let advice = if agent.url.scheme() == "http" { "; if it speaks TLS, use https://" } else { "" };
            Error::new(Reason::AgentUnreachable, format!("cannot fetch the card: {error}{advice}"))
        }
        _ => error,
    })
}

async fn search(client: &Client, agent: &AgentConfig, known: Option<&Served>) -> Result<Fetched> {
    if let Some(url) = agent.card_url.as_ref().or(Some(&agent.url).filter(|url| is_card_url(url))) {
        let served = get(client, url, known).await.map_err(|failure| failure.error)?;
        return Ok(Fetched { lifetime: served.lifetime, served: Ok(served) });
    }
    let prefix = agent.url.path().trim_end_matches('/');
    let folders = if prefix.is_empty() { &[prefix][..] } else { &[prefix, ""] };
    let hosted = hosted::card_paths(agent).iter().map(|path| (format!("{prefix}/{path}"), true));
    let well_known = folders
        .iter()
        .flat_map(|folder| WELL_KNOWN.map(|name| (format!("{folder}/.well-known/{name}"), *folder == prefix)));
    // An agent on 0.3's REST may serve no other card.
    let rest_card = (format!("{prefix}/v1/card"), true);
    let mut places = Vec::new();
    for (path, is_own) in hosted.chain(well_known).chain([rest_card]) {
        let mut url = agent.url.clone();
        url.set_path(&path);
        if !places.iter().any(|(known, _)| *known == url) {
            places.push((url, is_own));
        }
    }
    places.sort_by_key(|(url, _)| known.is_none_or(|known| known.url != *url));

    let (mut doubt, mut other_card) = (None, "");
    for (url, is_own) in places {
        match get(client, &url, known).await {
            // A card at the root may be that of another agent on the same host.
            Ok(served) if is_own || names_path(&served, prefix) => {
                return Ok(Fetched { lifetime: served.lifetime, served: Ok(served) });
            }
            Ok(_) => other_card = "; the card at the host's root is for another path",
            Err(Failure { refusal: Some(_), .. }) => {}
            Err(Failure { error, .. }) => match error.reason() {
                // A gRPC port does not speak HTTP/1.1.
                Reason::StreamBroken | Reason::BadReply if agent.binding == Some(Binding::Grpc) => break,
                Reason::AgentUnreachable | Reason::AgentUntrusted | Reason::InvalidConfig | Reason::Overloaded => {
                    return Err(error);
                }
                Reason::StreamBroken | Reason::AgentRateLimited | Reason::TooLarge if is_own => return Err(error),
                // An endpoint with no card may well answer a GET with 401 or 500.
                _ if is_own => doubt = doubt.or(Some(error)),
                _ => {}
            },
        }
    }
    match doubt {
        Some(error) if known.is_some() => Err(error),
        Some(error) => {
            Ok(Fetched { served: Err(format!("no card could be read ({error})")), lifetime: DOUBTFUL_LIFETIME })
        }
        None => {
            let why = format!("no card at {} (tried both well-known paths{other_card})", shown(&agent.url));
            Ok(Fetched { served: Err(why), lifetime: DEFAULT_LIFETIME })
        }
    }
}

fn names_path(served: &Served, path: &str) -> bool {
    let urls = served.card.interfaces().into_iter().filter_map(|interface| served.url.join(interface.url).ok());
    urls.into_iter().any(|url| url.path().trim_end_matches('/') == path)
}

/// A refusal means that no card is there.
async fn get(client: &Client, url: &Url, known: Option<&Served>) -> Result<Served, Failure> {
    let known = known.filter(|known| known.url == *url);
    let mut headers = HeaderMap::new();
    headers.insert(header::ACCEPT, HeaderValue::from_static("application/json"));
    // An agent that speaks several versions may serve the 0.3 card to a client that does not ask.
    headers.insert("a2a-version", HeaderValue::from_static("1.0"));
    headers.extend(known.and_then(|known| known.etag.clone()).map(|etag| (header::IF_NONE_MATCH, etag)));
    let (target, passed_on, body) = (&client.target(url.clone())?, &HeaderMap::new(), Bytes::new());
    let request = Request {
        version: Version::HTTP_11,
        method: Method::GET,
        target,
        passed_on,
        conversation: "",
        affinity: None,
        headers,
        body,
        effect: &Effect::Repeatable,
    };
    let response = client.send(request).await?;
    let lifetime = lifetime(response.headers());
    if let Some(known) = known.filter(|_| response.status() == StatusCode::NOT_MODIFIED) {
        return Ok(Served { lifetime: lifetime.unwrap_or(known.lifetime), ..known.clone() });
    }
    if !response.status().is_success() {
        return Err(Failure::of_response(target, response, &client.secrets(passed_on)).await);
    }
    let not_a_card = |why: &str| Error::new(Reason::BadReply, format!("{} is not an agent card: {why}", shown(url)));
    let etag = response.headers().get(header::ETAG).cloned();
    let body = net::read_rest(response.into_body(), SIZE_LIMIT).await.map_err(|error| match error.reason() {
        Reason::TooLarge => Error::new(Reason::TooLarge, format!("the card at {} is over {SIZE_LIMIT}", shown(url))),
        _ => error,
    })?;
    let json = String::from_utf8_lossy(&body).trim_start_matches('\u{feff}').trim().to_owned();
    if nests_deeper(&body, client.json_depth) {
        return Err(not_a_card("it is nested deeper than limits.json_depth").into());
    }
    let card = match serde_json::from_str(&json).map(Card::new) {
        Ok(Some(card)) => card,
        Err(error) if json.starts_with('{') => return Err(not_a_card(&error.to_string()).into()),
        // A catch-all route answers every path.
        _ => return Err(Failure { error: not_a_card("it names no agent"), refusal: Some(Refusal::Endpoint) }),
    };
    Ok(Served { card, json, url: url.clone(), etag, lifetime: lifetime.unwrap_or(DEFAULT_LIFETIME) })
}

/// What `Cache-Control` allows, less the time already spent in other caches.
fn lifetime(headers: &HeaderMap) -> Option<Duration> {
    let mut max_age = None;
    let values = headers.get_all(header::CACHE_CONTROL).iter().filter_map(|value| value.to_str().ok());
    for directive in values.flat_map(|value| value.split(',')).map(|directive| directive.trim().to_ascii_lowercase()) {
        match directive.split_once('=') {
            None if directive == "no-cache" || directive == "no-store" => return Some(Duration::ZERO),
            Some(("max-age", seconds)) => max_age = seconds.trim_matches('"').parse::<u64>().ok(),
            _ => {}
        }
    }
    let age = headers.get(header::AGE).and_then(|age| age.to_str().ok()?.parse().ok()).unwrap_or(0);
    max_age.map(|seconds| Duration::from_secs(seconds.saturating_sub(age)).min(MAX_LIFETIME))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cache_control_sets_the_lifetime_up_to_a_day() {
        for (control, seconds) in [
            ("public, Max-Age=300", Some(290)),
            ("max-age=300, no-cache", Some(0)),
            ("no-store", Some(0)),
            ("max-age=18446744073709551615", Some(86_400)),
            ("private", None),
        ] {
            let headers = [(header::CACHE_CONTROL, control), (header::AGE, "10")];
            let headers = headers.into_iter().map(|(name, value)| (name, value.parse().unwrap())).collect();
            assert_eq!(lifetime(&headers), seconds.map(Duration::from_secs), "{control}");
        }
    }
}
