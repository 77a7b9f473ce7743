//! Seals what work needs after its caller has gone, and no store may read: its webhook, and its forwarded headers.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use parking_lot::Mutex;
use url::Url;

use crate::agents::{Agent, Registry};
use crate::config::{WEBHOOK_SECRET_PREFIX, signing_key};
use crate::error::{Error, Reason, Result, invalid};
use crate::proto::Webhook;
use crate::seal::{Seal, secret_in};

const SEAL_KEY_FILE: &str = "seal.key";
const WEBHOOK_SECRET_FILE: &str = "webhook.secret";
const URL_BYTES: usize = 2 << 10;
const HEADER_BYTES: usize = 16 << 10;

pub(crate) struct Vault {
    registry: Arc<Registry>,
    /// The secrets of the state folder, which are read once.
    files: Mutex<BTreeMap<&'static str, Vec<u8>>>,
}

impl Vault {
    pub(super) fn new(registry: Arc<Registry>) -> Vault {
        Vault { registry, files: Mutex::default() }
    }

    pub(crate) fn seal_webhook(&self, caller: &str, webhook: &Webhook) -> Result<Bytes> {
        if webhook.url.len() > URL_BYTES {
            return Err(invalid(format!("`webhook.url` is longer than {URL_BYTES} bytes")));
        }
        self.allowed_url(caller, &webhook.url)?;
        Ok(self.seal_of_webhooks(caller)?.close(&format!("webhook/{caller}"), webhook.url.clone().into_bytes())?.into())
    }

    /// It fails if the host is no longer allowed.
    pub(super) fn open_webhook(&self, caller: &str, sealed: &[u8]) -> Result<Url> {
        let url = self.seal_of_webhooks(caller)?.open(&format!("webhook/{caller}"), sealed);
        let other_key = || Error::new(Reason::InvalidConfig, "it was sealed with another webhook_secret or seal_key");
        self.allowed_url(caller, &String::from_utf8_lossy(&url.ok_or_else(other_key)?))
    }

    pub(super) fn signing_key(&self, caller: &str) -> Result<Vec<u8>> {
        let secret = match self.registry.config().webhook_secret(caller) {
            Some(secret) => secret.expose().as_bytes().to_vec(),
            None => self.file(WEBHOOK_SECRET_FILE, "webhook_secret", |random| {
                format!("{WEBHOOK_SECRET_PREFIX}{}\n", BASE64_STANDARD.encode(random)).into_bytes()
            })?,
        };
        let damaged =
            || Error::new(Reason::InvalidConfig, format!("{WEBHOOK_SECRET_FILE} in the state folder is damaged"));
        signing_key(&String::from_utf8_lossy(&secret)).ok_or_else(damaged)
    }

    /// The headers of a request that the agent's config passes on and keeps. Empty if there are none.
    pub(crate) fn seal_headers(&self, agent: &Agent, headers: &HeaderMap) -> Result<Bytes> {
        let mut lines = Vec::new();
        for (name, value) in headers.iter().filter(|(name, _)| is_kept(agent, name)) {
            lines.extend([name.as_str().as_bytes(), b":", value.as_bytes(), b"\n"].concat());
        }
        if lines.len() > HEADER_BYTES {
            return Err(invalid(format!("the forwarded headers are over {HEADER_BYTES} bytes, too large to be kept")));
        }
        if lines.is_empty() {
            return Ok(Bytes::new());
        }
        Ok(self.seal()?.close(&format!("headers/{}", agent.name), lines)?.into())
    }

    /// The work goes on without headers that cannot be opened, as it would if none were kept.
    pub(crate) fn open_headers(&self, agent: &Agent, sealed: &[u8]) -> HeaderMap {
        if sealed.is_empty() || !agent.config.keep_forwarded_headers {
            return HeaderMap::new();
        }
        let other_key = || Error::new(Reason::InvalidConfig, "they were sealed with another journal.seal_key");
        let lines =
            self.seal().and_then(|seal| seal.open(&format!("headers/{}", agent.name), sealed).ok_or_else(other_key));
        let lines =
            lines.inspect_err(|error| tracing::warn!(agent = agent.name, %error, "cannot open the kept headers"));
        let header = |line: &[u8]| {
            let (name, value) = line.split_at(memchr::memchr(b':', line)?);
            let (name, mut value) = (HeaderName::from_bytes(name).ok()?, HeaderValue::from_bytes(&value[1..]).ok()?);
            value.set_sensitive(true);
            is_kept(agent, &name).then_some((name, value))
        };
        lines.unwrap_or_default().split(|byte| *byte == b'\n').filter_map(header).collect()
    }

    fn allowed_url(&self, caller: &str, url: &str) -> Result<Url> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| invalid("`webhook.url` must be an http or https URL"))?;
        match self.registry.config().allows_webhook(caller, &url) {
            true => Ok(url),
            false => {
                Err(invalid("the host of `webhook.url` is not among the caller's or the gateway's `webhook_hosts`"))
            }
        }
    }

    fn seal(&self) -> Result<Seal> {
        match &self.registry.config().journal.seal_key {
            Some(key) => Seal::with(key.expose().as_bytes()),
            None => Seal::with(&self.file(SEAL_KEY_FILE, "journal.seal_key", Vec::from)?),
        }
    }

    /// Replicas with no `seal_key` have only the webhooks' secret in common.
    fn seal_of_webhooks(&self, caller: &str) -> Result<Seal> {
        let (key, journal) = (self.signing_key(caller)?, &self.registry.config().journal);
        let has_own_key = journal.seal_key.is_some() || (journal.valkey_url.is_none() && journal.state_dir.is_some());
        if has_own_key { self.seal() } else { Seal::with(&key) }
    }

    fn file(&self, name: &'static str, setting: &str, spell: fn([u8; 32]) -> Vec<u8>) -> Result<Vec<u8>> {
        let mut files = self.files.lock();
        if let Some(secret) = files.get(name) {
            return Ok(secret.clone());
        }
        let secret = secret_in(self.registry.config().journal.state_dir.as_deref(), name, setting, spell)?;
        Ok(files.entry(name).or_insert(secret).clone())
    }
}

fn is_kept(agent: &Agent, name: &HeaderName) -> bool {
    let config = &agent.config;
    config.keep_forwarded_headers && config.forward_headers.iter().any(|kept| kept.eq_ignore_ascii_case(name.as_str()))
}
