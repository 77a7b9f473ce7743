//! `agents.NAME`: where an agent is, and how to speak to it.

use std::collections::BTreeMap;

use serde::Deserialize;
use url::Url;

use super::{ConventionsConfig, EndpointConfig, ExposeConfig, Secret, SkillConfig, Span};

/// One agent. It needs nothing but `url` or `endpoints`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct AgentConfig {
    /// A base URL, a card URL or the JSON-RPC endpoint. It leads nowhere if there are `endpoints`.
    #[serde(default = "super::endpoint::nowhere")]
    pub(crate) url: Url,
    /// Several URLs, in place of `url`.
    #[serde(default)]
    pub(crate) endpoints: Vec<EndpointConfig>,
    /// Names of a balancer's cookies that may be stored, beside those that are known by their names.
    #[serde(default)]
    pub(crate) affinity_cookies: Vec<String>,
    /// The deadline of attached work that names none.
    pub(crate) timeout: Option<Span>,
    /// The deadline of detached work that names none.
    pub(crate) detached_timeout: Option<Span>,
    /// How long one of its questions stays open.
    pub(crate) question_timeout: Option<Span>,
    /// Whether calls that do not say go on past its questions.
    #[serde(default)]
    pub(crate) wait_for_answer: bool,
    /// If there are any, only these callers may answer its questions.
    #[serde(default)]
    pub(crate) approvers: Vec<String>,
    #[serde(default)]
    pub(crate) quota: super::Quota,
    #[serde(default)]
    pub(crate) breaker: super::BreakerConfig,
    /// What its tokens and calls cost.
    pub(crate) price: Option<super::Price>,
    /// Sent with every request to the agent.
    #[serde(default)]
    pub(crate) headers: BTreeMap<String, Secret>,
    /// Headers of the caller's request that are passed on to the agent.
    #[serde(default)]
    pub(crate) forward_headers: Vec<String>,
    /// Store those headers, sealed, for whatever is done for the call after its gateway has gone.
    #[serde(default)]
    pub(crate) keep_forwarded_headers: bool,
    /// Where the card is. `url` is then the endpoint itself.
    pub(crate) card_url: Option<Url>,
    /// Files of public keys. If there are any, the card must be signed by one of them.
    #[serde(default)]
    pub(crate) card_keys: Vec<std::path::PathBuf>,
    /// Other origins that the card may lead to. They get no credentials.
    #[serde(default)]
    pub(crate) allowed_origins: Vec<Url>,
    /// The only version of A2A to speak.
    pub(crate) protocol: Option<super::Protocol>,
    /// The only binding to use.
    pub(crate) binding: Option<super::Binding>,
    /// Replaces what the card says about streaming.
    pub(crate) streaming: Option<bool>,
    /// When detached work is followed by push notifications.
    #[serde(default)]
    pub(crate) push: super::PushMode,
    /// Replaces the card's tenant.
    pub(crate) tenant: Option<String>,
    /// URIs of A2A extensions to ask for in every request.
    #[serde(default)]
    pub(crate) extensions: Vec<String>,
    #[serde(default)]
    pub(crate) credentials: super::CredentialsConfig,
    #[serde(default)]
    pub(crate) tls: super::AgentTlsConfig,
    /// Replaces the card's description.
    pub(crate) description: Option<String>,
    /// How the agent reports tool calls, thinking and sub-agents, where the built-in shapes do not fit.
    #[serde(default)]
    pub(crate) conventions: ConventionsConfig,
    /// Replace the card's skills.
    #[serde(default)]
    pub(crate) skills: Vec<SkillConfig>,
    /// Serve it as A2A.
    #[serde(default, deserialize_with = "super::values::flag_or_options")]
    pub(crate) expose: Option<ExposeConfig>,
}

impl AgentConfig {
    /// Whether it implements `baton.v1.InternalAgent`, rather than A2A.
    pub(crate) fn is_internal(&self) -> bool {
        super::endpoint::is_internal(self.endpoints.first().map_or(&self.url, |first| &first.url))
    }

    /// The agent at these endpoints, with every default.
    pub(crate) fn at_endpoints(endpoints: Vec<EndpointConfig>) -> Self {
        AgentConfig { endpoints, ..AgentConfig::at(super::endpoint::nowhere()) }
    }

    /// Its `endpoints`, or else its `url` as the only one.
    pub(crate) fn entries(&self) -> Vec<EndpointConfig> {
        if self.endpoints.is_empty() { vec![EndpointConfig::at(self.url.clone())] } else { self.endpoints.clone() }
    }

    /// Whether both lead to one agent: they have a URL in common, or that of its card, and the same tenant.
    pub(crate) fn is_same_agent(&self, other: &AgentConfig) -> bool {
        self.tenant == other.tenant && self.places().any(|place| other.places().any(|other| other == place))
    }

    fn places(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        let only = self.endpoints.is_empty().then_some(&self.url);
        self.endpoints.iter().map(|endpoint| &endpoint.url).chain(only).map(|url| {
            let place = &url[url::Position::BeforeHost..url::Position::AfterPath];
            (place.split_once("/.well-known/").map_or(place, |(base, _)| base).trim_end_matches('/'), url.query())
        })
    }

    /// The same agent, with `url` as its only place.
    pub(crate) fn only_at(&self, url: Url) -> Self {
        AgentConfig { url, endpoints: Vec::new(), ..self.clone() }
    }

    /// The same agent, which is sent nothing in confidence.
    pub(crate) fn without_credentials(self) -> Self {
        let tls = super::AgentTlsConfig { ca_file: self.tls.ca_file.clone(), ..Default::default() };
        AgentConfig { headers: BTreeMap::new(), credentials: Default::default(), tls, ..self }
    }

    /// The agent at `url`, with every default.
    pub(crate) fn at(url: Url) -> Self {
        AgentConfig {
            url,
            endpoints: Vec::new(),
            affinity_cookies: Vec::new(),
            timeout: None,
            detached_timeout: None,
            question_timeout: None,
            wait_for_answer: false,
            approvers: Vec::new(),
            quota: Default::default(),
            breaker: Default::default(),
            price: None,
            headers: BTreeMap::new(),
            forward_headers: Vec::new(),
            keep_forwarded_headers: false,
            card_url: None,
            card_keys: Vec::new(),
            allowed_origins: Vec::new(),
            protocol: None,
            binding: None,
            streaming: None,
            push: Default::default(),
            tenant: None,
            extensions: Vec::new(),
            credentials: Default::default(),
            tls: Default::default(),
            description: None,
            conventions: ConventionsConfig::default(),
            skills: Vec::new(),
            expose: None,
        }
    }
}
