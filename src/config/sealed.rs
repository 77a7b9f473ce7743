//! Webhooks of detached work and kept headers: the settings of what is stored sealed.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use url::Url;

use super::check::{Checked, Key};
use super::{Config, Secret};

pub(crate) const WEBHOOK_SECRET_PREFIX: &str = "whsec_";

/// The key in a secret as Standard Webhooks spells it.
pub(crate) fn signing_key(secret: &str) -> Option<Vec<u8>> {
    let key = BASE64_STANDARD.decode(secret.trim().strip_prefix(WEBHOOK_SECRET_PREFIX)?).ok()?;
    (24..=64).contains(&key.len()).then_some(key)
}

impl Config {
    pub(crate) fn allows_webhook(&self, caller: &str, url: &Url) -> bool {
        let own = self.callers.get(caller).into_iter().flat_map(|caller| &caller.webhook_hosts);
        own.chain(&self.listen.webhook_hosts).any(|host| host.matches(url))
    }

    pub(crate) fn webhook_secret(&self, caller: &str) -> Option<&Secret> {
        let own = self.callers.get(caller).and_then(|caller| caller.webhook_secret.as_ref());
        own.or(self.listen.webhook_secret.as_ref())
    }

    pub(super) fn check_sealed(&self, top: &Key) -> Checked {
        let is_shared = self.journal.valkey_url.is_some();
        let callers = self.callers.iter();
        let callers = callers.map(|(name, it)| (top.at("callers").at(name), &it.webhook_hosts, &it.webhook_secret));
        for (key, hosts, secret) in
            callers.chain([(top.at("listen"), &self.listen.webhook_hosts, &self.listen.webhook_secret)])
        {
            let is_valid = secret.as_ref().is_none_or(|secret| signing_key(secret.expose()).is_some());
            let message = "expected whsec_ and 24 to 64 bytes in base64; try `echo whsec_$(openssl rand -base64 32)`";
            key.at("webhook_secret").require(is_valid, message)?;
            let is_keyed = hosts.is_empty() || !is_shared || secret.is_some() || self.listen.webhook_secret.is_some();
            key.at("webhook_hosts")
                .require(is_keyed, "replicas that share Valkey also need the same webhook_secret")?;
        }
        let is_long = self.journal.seal_key.as_ref().is_none_or(|key| key.expose().len() >= 32);
        top.at("journal")
            .at("seal_key")
            .require(is_long, "must be at least 32 characters; try `openssl rand -hex 32`")?;
        for (name, agent) in self.agents.iter().filter(|(_, agent)| agent.keep_forwarded_headers) {
            let key = || top.at("agents").at(name).at("keep_forwarded_headers");
            key().require(!agent.forward_headers.is_empty(), "needs `forward_headers` beside it")?;
            let is_keyed = !is_shared || self.journal.seal_key.is_some();
            key().require(is_keyed, "replicas that share Valkey also need the same journal.seal_key")?;
        }
        Ok(())
    }
}
