//! The config in force, and the agents built from it.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use arc_swap::ArcSwap;
use futures_util::future::join_all;

use super::endpoints::Scrutiny;
use super::{Agent, Transport};
use crate::caller::Caller;
use crate::config::{AgentConfig, Config, Limits};
use crate::error::{Error, Reason, Result, quoted};
use crate::paging::page_size;
use crate::proto::{self, ListAgentsRequest, ListAgentsResponse};
use crate::telemetry::refused;
use crate::timeline::Conventions;

/// How many names an error about an unknown agent lists.
const NAMES_LISTED: usize = 20;

/// Makes an agent's transport.
pub(crate) type Connector = Box<dyn Fn(&AgentConfig, &Limits) -> Result<Arc<dyn Transport>> + Send + Sync>;

pub(crate) struct Registry {
    settings: ArcSwap<Settings>,
    connect: Connector,
    /// The config of an agent that has none.
    no_config: AgentConfig,
}

/// One config, and its agents.
struct Settings {
    config: Arc<Config>,
    agents: BTreeMap<String, Arc<Agent>>,
}

impl Registry {
    pub(crate) fn new(config: Config, connect: Connector) -> Result<Registry> {
        let settings = ArcSwap::from_pointee(Settings::new(config, None, &connect)?);
        Ok(Registry { settings, connect, no_config: AgentConfig::at_endpoints(Vec::new()) })
    }

    /// On an error nothing changes.
    pub(crate) fn reconfigure(&self, config: Config) -> Result<()> {
        self.settings.store(Arc::new(Settings::new(config, Some(&self.settings.load()), &self.connect)?));
        Ok(())
    }

    pub(crate) fn config(&self) -> Arc<Config> {
        self.settings.load().config.clone()
    }

    /// The agent of stored work, which may be [absent](Agent::is_absent) here.
    pub(crate) fn get(&self, name: &str) -> Arc<Agent> {
        self.configured(name).unwrap_or_else(|| Agent::absent(name, &self.no_config))
    }

    pub(super) fn configured(&self, name: &str) -> Option<Arc<Agent>> {
        self.settings.load().agents.get(name).cloned()
    }

    pub(super) fn connect(&self, agent: &AgentConfig, limits: &Limits) -> Result<Arc<dyn Transport>> {
        (self.connect)(agent, limits)
    }

    /// Fails unless the caller may use it.
    pub(crate) fn agent(&self, caller: &Caller, name: &str) -> Result<Arc<Agent>> {
        self.settings.load().agent(caller, name).cloned()
    }

    pub(crate) fn agents(&self) -> Vec<Arc<Agent>> {
        self.settings.load().agents.values().cloned().collect()
    }

    pub(crate) fn names(&self) -> Vec<String> {
        self.settings.load().agents.keys().cloned().collect()
    }

    /// This name, and every other under which the same agent is configured.
    pub(crate) fn names_of(&self, name: &str) -> Vec<String> {
        let settings = self.settings.load();
        let Some(agent) = settings.agents.get(name) else { return vec![name.to_owned()] };
        let same = settings.agents.values().filter(|it| it.name == name || it.config.is_same_agent(&agent.config));
        same.map(|it| it.name.clone()).collect()
    }

    /// How an agent's reports are told from its content. Fails unless the caller may use the agent.
    pub(crate) fn conventions(&self, caller: &Caller, name: &str) -> Result<Arc<Conventions>> {
        Ok(self.agent(caller, name)?.conventions.clone())
    }

    pub(crate) async fn describe(&self, caller: &Caller, name: &str) -> Result<proto::Agent> {
        Ok(self.agent(caller, name)?.describe(Scrutiny::Patient).await)
    }

    /// What an agent's card and its config say of it. This does not ask how it is.
    pub(crate) async fn card(&self, caller: &Caller, name: &str) -> Result<proto::Agent> {
        Ok(self.agent(caller, name)?.card().await)
    }

    /// Describes an agent after putting its endpoints to the test.
    pub(crate) async fn examine(&self, name: &str) -> Result<proto::Agent> {
        Ok(self.agent(&Caller::default(), name)?.describe(Scrutiny::Thorough).await)
    }

    pub(crate) async fn list(&self, caller: &Caller, request: ListAgentsRequest) -> Result<ListAgentsResponse> {
        let size = page_size(request.page_size, 100)?;
        let settings = self.settings.load_full();
        let after = settings.agents.range::<str, _>((Bound::Excluded(request.page_token.as_str()), Bound::Unbounded));
        let mut usable = after.map(|(_, agent)| agent).filter(|agent| caller.may_use(&agent.name));
        let page: Vec<_> = usable.by_ref().take(size).collect();
        let next_page_token = usable.next().and(page.last()).map(|last| last.name.clone()).unwrap_or_default();
        let agents = join_all(page.into_iter().map(|agent| agent.describe(Scrutiny::Known))).await;
        Ok(ListAgentsResponse { agents, next_page_token })
    }
}

impl Settings {
    /// An agent that is the same in `previous` keeps its connections, its card and its tokens.
    fn new(config: Config, previous: Option<&Settings>, connect: &Connector) -> Result<Settings> {
        let same_limits = previous.is_some_and(|previous| previous.config.limits == config.limits);
        let mut agents = BTreeMap::new();
        for (name, wanted) in &config.agents {
            let agent = match previous.and_then(|previous| previous.agents.get(name)) {
                Some(kept) if same_limits && kept.config == *wanted => kept.clone(),
                earlier => {
                    Agent::new(name, wanted, &config.limits, connect, earlier).map_err(|error| error.of_agent(name))?
                }
            };
            agents.insert(name.clone(), agent);
        }
        Ok(Settings { config: Arc::new(config), agents })
    }

    fn agent(&self, caller: &Caller, name: &str) -> Result<&Arc<Agent>> {
        match self.agents.get(name) {
            Some(agent) if caller.may_use(name) => Ok(agent),
            Some(_) => {
                let message = format!("caller {:?} may not use it; add it to the caller's `agents`", caller.name);
                Err(refused(caller, Error::new(Reason::PermissionDenied, message).of_agent(name)))
            }
            None if name.is_empty() => {
                Err(Error::new(Reason::InvalidRequest, format!("`agent` is required; {}", self.known_to(caller))))
            }
            None => {
                let message = format!("no agent is named {}; {}", quoted(name), self.known_to(caller));
                Err(Error::new(Reason::UnknownAgent, message))
            }
        }
    }

    fn known_to(&self, caller: &Caller) -> String {
        let names: Vec<_> = self.agents.keys().map(String::as_str).filter(|name| caller.may_use(name)).collect();
        match names.split_at_checked(NAMES_LISTED) {
            _ if names.is_empty() => "no agents are configured".into(),
            Some((first, rest @ [_, ..])) => format!("known agents: {}, and {} more", first.join(", "), rest.len()),
            _ => format!("known agents: {}", names.join(", ")),
        }
    }
}
