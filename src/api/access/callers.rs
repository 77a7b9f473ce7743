//! The configured callers, and which of them a request proves to be.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName};

use super::Peer;
use super::jwt::Tokens;
use super::unauthenticated;
use crate::api::rotating::Rotating;
use crate::config::{Config, MIN_KEY_LENGTH, is_api_key};
use crate::engine::Caller;
use crate::error::Result;

pub(in crate::api) const API_KEY_HEADER: &str = "x-api-key";

/// Keys are looked up by digest, so the time that a look-up takes says nothing about them.
type Digests = HashSet<Vec<u8>>;

#[derive(Default)]
pub(super) struct Callers {
    keys: HashMap<Vec<u8>, Arc<Caller>>,
    key_files: Vec<(Arc<Rotating<Digests>>, Arc<Caller>)>,
    tokens: Tokens,
    by_name: HashMap<String, Arc<Caller>>,
    certificates: HashMap<String, Arc<Caller>>,
    pub(super) loopback: Option<Arc<Caller>>,
    /// Headers that some agent is passed, and that may therefore hold credentials which are not meant for the gateway.
    forwarded: HashSet<String>,
}

impl Callers {
    pub(super) fn new(config: &Config, previous: Option<&Callers>) -> Result<Callers> {
        let forwarded = config.agents.values().flat_map(|agent| &agent.forward_headers);
        let forwarded = forwarded.map(|name| name.to_ascii_lowercase()).collect();
        let mut callers = Callers { forwarded, ..Callers::default() };
        for (name, known) in &config.callers {
            let agents = (!known.uses_every_agent()).then(|| Arc::new(known.agents.iter().cloned().collect()));
            let caller = Arc::new(Caller { name: name.clone(), agents, is_admin: known.admin, ..Caller::default() });
            callers.by_name.insert(name.clone(), caller.clone());
            callers.keys.extend(known.api_keys.iter().map(|key| (digest_of(key.expose()), caller.clone())));
            if let Some(path) = &known.api_keys_file {
                let keys = Rotating::files(format!("callers.{name}.api_keys_file"), vec![path.clone()], parse_keys)?;
                callers.key_files.push((keys, caller.clone()));
            }
            if let Some(jwt) = &known.jwt {
                callers.tokens.add(caller.clone(), jwt, previous.map(|previous| &previous.tokens))?;
            }
            callers.certificates.extend(known.certificate_names.iter().map(|name| (name.clone(), caller.clone())));
            callers.loopback = callers.loopback.or(known.loopback.then_some(caller));
        }
        Ok(callers)
    }

    /// The first proof that a request brings decides: an API key header, a bearer token, a certificate, loopback.
    /// One of the gateway's own keys is taken out of `headers`, so that no agent can be passed it.
    pub(super) async fn identify(&self, headers: &mut HeaderMap, peer: &Peer, is_local: bool) -> Result<Arc<Caller>> {
        let (mut found, mut refusal) = (None, None);
        for header in [HeaderName::from_static(API_KEY_HEADER), AUTHORIZATION] {
            let Some(value) = headers.get(&header) else { continue };
            let value = value.to_str().unwrap_or_default();
            let secret = if header == AUTHORIZATION { bearer(value) } else { value };
            if let Some(caller) = self.by_key(secret)? {
                headers.remove(&header);
                found = found.or(Some(caller));
                continue;
            }
            if found.is_some() {
                continue;
            }
            let verdict = if header == AUTHORIZATION { Box::pin(self.tokens.caller(secret)).await } else { None };
            match verdict.unwrap_or_else(|| Err(unauthenticated(format!("the {header} header holds no valid key")))) {
                Ok(caller) => found = Some(caller),
                Err(error) if self.forwarded.contains(header.as_str()) => refusal = Some(error),
                Err(error) => return Err(error),
            }
        }
        let names = peer.certificate.as_ref().map_or(&[][..], |certificate| certificate.names());
        let certified = || names.iter().find_map(|name| self.certificates.get(name)).cloned();
        let found = found.or_else(certified).or_else(|| self.loopback.clone().filter(|_| is_local));
        found.ok_or_else(|| refusal.unwrap_or_else(|| unauthenticated(advice(peer, is_local))))
    }

    pub(super) fn named(&self, name: &str) -> Option<&Arc<Caller>> {
        self.by_name.get(name)
    }

    fn by_key(&self, key: &str) -> Result<Option<Arc<Caller>>> {
        let digest = digest_of(key);
        let in_files = self.key_files.iter().filter(|(keys, _)| keys.get().is_some_and(|keys| keys.contains(&digest)));
        let mut holders = self.keys.get(&digest).into_iter().chain(in_files.map(|(_, caller)| caller));
        let Some(caller) = holders.next() else { return Ok(None) };
        match holders.all(|other| other.name == caller.name) {
            true => Ok(Some(caller.clone())),
            false => Err(unauthenticated("two callers have this key; give each its own")),
        }
    }
}

fn advice(peer: &Peer, is_local: bool) -> &'static str {
    match &peer.certificate {
        Some(certificate) if certificate.has_expired() => "the client certificate has expired; connect with a new one",
        Some(_) => "no name in the client certificate is among the callers' `certificate_names`",
        None if is_local => {
            "credentials are required, as `Authorization: Bearer KEY`; to do without on loopback, give a caller \
             `loopback: true`"
        }
        None => "credentials are required, as `Authorization: Bearer KEY`",
    }
}

/// Empty for any other scheme.
pub(in crate::api) fn bearer(authorization: &str) -> &str {
    let token = authorization.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    token.map_or("", |(_, token)| token.trim())
}

fn digest_of(key: &str) -> Vec<u8> {
    digest(&SHA256, key.trim().as_bytes()).as_ref().to_vec()
}

/// An empty file is valid: it revokes every key.
fn parse_keys(contents: &[Vec<u8>]) -> Result<Digests, String> {
    let text = String::from_utf8_lossy(&contents.concat()).into_owned();
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..);
    let keys = lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')).map(|(line, number)| {
        is_api_key(line).then(|| digest_of(line)).ok_or_else(|| {
            format!("line {number} is not a key of at least {MIN_KEY_LENGTH} printable ASCII characters with no space")
        })
    });
    keys.collect()
}
