//! `callers.NAME`: how a caller is known, and what it may use.

use std::collections::HashSet;
use std::path::PathBuf;

use serde::Deserialize;
use url::{Host, Url};

use super::check::{Checked, Key};
use super::{Config, Secret};
use crate::error::{Error, Reason, Result};

/// Shorter keys could be guessed.
pub(crate) const MIN_KEY_LENGTH: usize = 16;
const EVERY_AGENT: &str = "*";

/// One caller. Any one of its proofs is enough.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct CallerConfig {
    /// The agents that it may use. It has no default, so that leaving it out grants nothing by mistake.
    pub(crate) agents: Vec<String>,
    #[serde(default)]
    pub(crate) api_keys: Vec<Secret>,
    /// One key a line.
    pub(crate) api_keys_file: Option<PathBuf>,
    pub(crate) jwt: Option<JwtConfig>,
    /// Names in a client certificate that `listen.tls.client_ca_file` vouches for.
    #[serde(default)]
    pub(crate) certificate_names: Vec<String>,
    /// It is whoever calls over loopback with no credentials.
    #[serde(default)]
    pub(crate) loopback: bool,
    /// It sees, cancels and erases everyone's work.
    #[serde(default)]
    pub(crate) admin: bool,
    #[serde(default)]
    pub(crate) quota: super::Quota,
    pub(crate) budget: Option<super::BudgetConfig>,
    /// Where its webhooks may go, beside `listen.webhook_hosts`.
    #[serde(default)]
    pub(crate) webhook_hosts: Vec<super::HostPattern>,
    pub(crate) webhook_secret: Option<Secret>,
}

impl CallerConfig {
    pub(crate) fn uses_every_agent(&self) -> bool {
        self.agents.iter().any(|agent| agent == EVERY_AGENT)
    }

    pub(crate) fn may_use(&self, agent: &str) -> bool {
        self.uses_every_agent() || self.agents.iter().any(|allowed| allowed == agent)
    }

    pub(crate) fn has_api_keys(&self) -> bool {
        !self.api_keys.is_empty() || self.api_keys_file.is_some()
    }
}

/// `jwt`: the tokens that stand for a caller.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct JwtConfig {
    pub(crate) issuer: String,
    /// What a token's `aud` must hold.
    pub(crate) audience: Option<String>,
    /// What the `client_id` of a token with no `aud` must be.
    pub(crate) client_id: Option<String>,
    /// Each is a whole `sub`, or the start of one followed by `*`.
    pub(crate) subjects: Vec<String>,
    /// A token's subject is the end user, who has only their own work.
    #[serde(default)]
    pub(crate) per_user: bool,
    pub(crate) jwks: JwksConfig,
}

/// `jwt.jwks`: where the issuer's public keys are.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct JwksConfig {
    pub(crate) url: Option<Url>,
    pub(crate) file: Option<PathBuf>,
    /// The authorities to trust for `url`, in place of the system's.
    pub(crate) ca_file: Option<PathBuf>,
    /// A token to fetch `url` with, as the Kubernetes API server wants.
    pub(crate) bearer_file: Option<PathBuf>,
}

/// Something that can stand for only one caller.
#[derive(PartialEq, Eq, Hash)]
enum Proof<'a> {
    Key(&'a str),
    Token { issuer: &'a str, recipient: Recipient<'a>, subject: &'a str, jwks: &'a JwksConfig },
    Certificate(&'a str),
    Loopback,
}

/// Whom a token says that it is for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Recipient<'a> {
    Audience(&'a str),
    Client(&'a str),
}

impl Config {
    /// Apart from `validate`, since it holds only for a gateway that listens, and flags may yet change the outcome.
    pub(crate) fn validate_exposure(&self) -> Result<()> {
        let (listen, is_settled) = (&self.listen, self.listen.allow_unauthenticated || !self.callers.is_empty());
        let mut addresses = [("grpc", listen.grpc), ("http", listen.http)].into_iter();
        let exposed = addresses.find(|(_, address)| !address.ip().to_canonical().is_loopback());
        let Some((name, address)) = exposed.filter(|_| !is_settled) else { return Ok(()) };
        let message = format!(
            "listen.{name}: {address} is not loopback, so anyone who can reach it could use every agent; configure \
             `callers`, or accept that with --allow-unauthenticated (listen.allow_unauthenticated). To expose only the \
             probes and metrics, use --probes (listen.probes)"
        );
        Err(Error::new(Reason::InvalidConfig, message))
    }

    pub(super) fn check_callers(&self, top: &Key) -> Checked {
        let mut proofs = HashSet::new();
        let mut claim = |key: Key, proof| key.require(proofs.insert(proof), "already stands for a caller");
        let verifies_certificates = self.listen.tls.as_ref().is_some_and(|tls| tls.client_ca_file.is_some());
        for (name, caller) in &self.callers {
            let key = top.at("callers").at(name);
            check_caller(name, caller, &key)?;
            for (index, secret) in caller.api_keys.iter().enumerate() {
                claim(key.at("api_keys").at(index), Proof::Key(secret.expose().trim()))?;
            }
            if let Some(JwtConfig { issuer, audience, client_id, subjects, jwks, .. }) = &caller.jwt {
                let recipients =
                    [audience.as_deref().map(Recipient::Audience), client_id.as_deref().map(Recipient::Client)];
                for recipient in recipients.into_iter().flatten() {
                    for (index, subject) in subjects.iter().enumerate() {
                        claim(
                            key.at("jwt").at("subjects").at(index),
                            Proof::Token { issuer, recipient, subject, jwks },
                        )?;
                    }
                }
            }
            for (index, name) in caller.certificate_names.iter().enumerate() {
                key.at("certificate_names").require(verifies_certificates, "needs listen.tls.client_ca_file")?;
                claim(key.at("certificate_names").at(index), Proof::Certificate(name))?;
            }
            if caller.loopback {
                claim(key.at("loopback"), Proof::Loopback)?;
            }
        }
        let clear = self.callers.is_empty() || !self.listen.allow_unauthenticated;
        top.at("listen").at("allow_unauthenticated").require(clear, "cannot be set together with `callers`")
    }
}

fn check_caller(name: &str, caller: &CallerConfig, key: &Key) -> Checked {
    key.clone().name(name)?;
    caller.budget.map_or(Ok(()), |budget| budget.check(&key.at("budget")))?;
    for (index, agent) in caller.agents.iter().enumerate().filter(|(_, agent)| *agent != EVERY_AGENT) {
        key.at("agents").at(index).name(agent)?;
    }
    for (index, secret) in caller.api_keys.iter().enumerate() {
        let message = "must be at least 16 printable ASCII characters, with no space; try `openssl rand -hex 32`";
        key.at("api_keys").at(index).require(is_api_key(secret.expose().trim()), message)?;
    }
    let known =
        caller.has_api_keys() || caller.jwt.is_some() || !caller.certificate_names.is_empty() || caller.loopback;
    key.clone().require(known, "needs one of api_keys, api_keys_file, jwt, certificate_names and loopback")?;
    caller.jwt.as_ref().map_or(Ok(()), |jwt| check_jwt(jwt, &key.at("jwt")))
}

pub(crate) fn is_api_key(text: &str) -> bool {
    text.len() >= MIN_KEY_LENGTH && text.bytes().all(|byte| byte.is_ascii_graphic())
}

fn check_jwt(jwt: &JwtConfig, key: &Key) -> Checked {
    key.at("issuer").require(!jwt.issuer.is_empty(), "is empty")?;
    let names_recipient = jwt.audience.is_some() || jwt.client_id.is_some();
    key.at("audience").require(names_recipient, "is required; for tokens that have no `aud`, set client_id")?;
    for (name, value) in [("audience", &jwt.audience), ("client_id", &jwt.client_id)] {
        key.at(name).require(value.as_deref() != Some(""), "is empty")?;
    }
    key.at("subjects").require(!jwt.subjects.is_empty(), "is empty; write [\"*\"] for every subject")?;
    for (index, subject) in jwt.subjects.iter().enumerate() {
        let holds = !subject.is_empty() && !subject.strip_suffix('*').unwrap_or(subject).contains('*');
        key.at("subjects").at(index).require(holds, "expected a subject, or the start of one followed by `*`")?;
    }
    let (JwksConfig { url, file, ca_file, bearer_file }, key) = (&jwt.jwks, key.at("jwks"));
    key.clone().require(url.is_some() != file.is_some(), "set one of url and file")?;
    let Some(url) = url else {
        return key.require(ca_file.is_none() && bearer_file.is_none(), "ca_file and bearer_file go with url");
    };
    // Whoever could change the keys on their way could be any caller.
    let safe = url.scheme() == "https" || (url.scheme() == "http" && url.host().is_some_and(is_loopback));
    key.at("url").require(safe, "must start with https://, unless the host is loopback")
}

/// Whether a host can only mean this machine.
fn is_loopback(host: Host<&str>) -> bool {
    match host {
        Host::Domain(name) => name == "localhost",
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.to_canonical().is_loopback(),
    }
}
