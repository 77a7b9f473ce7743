//! The processes that serve one agent: those that its config and DNS name now, and those that have left.

mod balance;
mod breaker;
mod description;
mod endpoint;
mod health;
mod names;
#[cfg(test)]
mod tests;
mod watch;

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;
use url::Url;

use self::balance::Candidate;
pub(super) use self::description::Scrutiny;
pub(super) use self::endpoint::{Endpoint, Running};
use self::endpoint::{Status, name_of, parts_of};
pub(super) use self::health::is_unreachable;
use self::names::{Found, Lookups};
pub(super) use self::names::{JUST_NOW, USABLE};
use super::Transport;
use crate::config::{AgentConfig, EndpointConfig, Limits};
use crate::error::{Error, Reason, Result};
use crate::net::{has_own_addresses, shown};

/// How many endpoints that have left keep their card and their connections.
const DEPARTED_KEPT: usize = 64;

/// Makes the transport for an agent's `url`.
pub(super) type Connect<'a> = &'a dyn Fn(&AgentConfig, &Limits) -> Result<Arc<dyn Transport>>;

pub(super) struct Endpoints {
    agent: String,
    config: AgentConfig,
    limits: Limits,
    entries: Vec<Entry>,
    lookups: tokio::sync::watch::Sender<Lookups>,
    state: Mutex<State>,
}

/// One URL of the config.
struct Entry {
    config: EndpointConfig,
    /// For the name as a whole. Those for its addresses are made from it, and share its credentials.
    transport: Arc<dyn Transport>,
    is_looked_up: bool,
}

#[derive(Default)]
struct State {
    /// For each entry.
    found: Vec<Option<Found>>,
    members: Vec<Member>,
    /// The latest first.
    departed: VecDeque<Arc<Endpoint>>,
    /// By name, for every endpoint that anything still refers to.
    statuses: BTreeMap<Arc<str>, Arc<Status>>,
}

/// An endpoint that the config and DNS name now.
#[derive(Clone)]
struct Member {
    endpoint: Arc<Endpoint>,
    entry: usize,
    weight: u32,
    credit: f64,
}

fn has(endpoints: &[Arc<Endpoint>], endpoint: &Endpoint) -> bool {
    endpoints.iter().any(|other| other.name == endpoint.name)
}

/// An internal agent's URL has an opaque origin, which equals no other.
fn origin_of(url: &Url) -> (&str, Option<&str>, Option<u16>) {
    (url.scheme(), url.host_str(), url.port_or_known_default())
}

impl Endpoints {
    /// An endpoint that is the same in `earlier` keeps its load and its breaker. If the agent's other settings are the
    /// same too, it keeps its connections, its card and its tokens.
    pub(super) fn new(
        agent: &str,
        config: &AgentConfig,
        limits: &Limits,
        connect: Connect<'_>,
        earlier: Option<&Endpoints>,
    ) -> Result<Arc<Endpoints>> {
        let (mut entries, mut state) = (Vec::new(), State::default());
        let known = earlier.map(|earlier| (earlier, earlier.state.lock()));
        for entry in config.entries() {
            let settings = config.only_at(entry.url.clone());
            let same = known.as_ref().and_then(|(earlier, known)| {
                Some((earlier, known, earlier.entries.iter().position(|other| other.config.url == entry.url)?))
            });
            state.found.push(same.and_then(|(_, known, index)| known.found[index].clone()));
            let kept = same.filter(|(it, ..)| it.limits == *limits && it.config.only_at(entry.url.clone()) == settings);
            let transport = match kept {
                Some((earlier, known, index)) => {
                    state.members.extend(known.members.iter().filter(|member| member.entry == index).cloned());
                    let is_its = |it: &&Arc<Endpoint>| it.name.split(' ').next() == Some(&*shown(&entry.url));
                    state.departed.extend(known.departed.iter().filter(is_its).cloned());
                    earlier.entries[index].transport.clone()
                }
                None => connect(&settings, limits)?,
            };
            let is_looked_up = entry.addresses.is_none() && has_own_addresses(&entry.url);
            entries.push(Entry { config: entry, transport, is_looked_up });
        }
        if let Some((_, known)) = known.filter(|(earlier, _)| earlier.config.breaker == config.breaker) {
            state.statuses = known.statuses.clone();
        }
        Ok(Endpoints::of(agent, config, limits, entries, state))
    }

    /// One endpoint, whatever the config says.
    pub(super) fn only(agent: &str, config: &AgentConfig, transport: Arc<dyn Transport>) -> Arc<Endpoints> {
        let entry = Entry { config: EndpointConfig::at(config.url.clone()), transport, is_looked_up: false };
        Endpoints::of(agent, config, &Limits::default(), vec![entry], State { found: vec![None], ..State::default() })
    }

    fn of(agent: &str, config: &AgentConfig, limits: &Limits, entries: Vec<Entry>, state: State) -> Arc<Endpoints> {
        let endpoints = Endpoints {
            agent: agent.to_owned(),
            config: config.clone(),
            limits: limits.clone(),
            entries,
            lookups: Default::default(),
            state: Mutex::new(state),
        };
        endpoints.rebuild(&mut endpoints.state.lock());
        Arc::new(endpoints)
    }

    /// Makes the members those that the entries stand for.
    fn rebuild(&self, state: &mut State) {
        let mut before = std::mem::take(&mut state.members);
        for (index, Entry { config, transport, .. }) in self.entries.iter().enumerate() {
            let places: Vec<_> = match (&config.addresses, &state.found[index]) {
                (Some(fixed), _) => fixed.iter().map(|address| (Some(address.socket), address.is_ready)).collect(),
                (None, Some(found)) if !found.addresses.is_empty() => {
                    found.addresses.iter().map(|address| (Some(*address), true)).collect()
                }
                (None, _) => vec![(None, true)],
            };
            for (address, is_ready) in places {
                let name = name_of(&config.url, address);
                let stays = before.iter().position(|member| *member.endpoint.name == name);
                let returns = state.departed.iter().position(|endpoint| *endpoint.name == name);
                let known = stays.map(|at| before.remove(at)).map(|member| (member.endpoint, member.credit));
                let known = known.or_else(|| Some((state.departed.remove(returns?)?, 0.0)));
                let (endpoint, credit) =
                    known.unwrap_or_else(|| (self.endpoint(state, &name, transport, address, false), 0.0));
                let weight = if is_ready { config.weight } else { 0 };
                state.members.push(Member { endpoint, entry: index, weight, credit });
            }
        }
        before.into_iter().for_each(|member| state.depart(member.endpoint));
    }

    fn endpoint(
        &self,
        state: &mut State,
        name: &str,
        transport: &Arc<dyn Transport>,
        address: Option<SocketAddr>,
        is_anonymous: bool,
    ) -> Arc<Endpoint> {
        let name: Arc<str> = name.into();
        state.statuses.retain(|_, status| Arc::strong_count(status) > 1);
        Arc::new(Endpoint {
            status: state.statuses.entry(name.clone()).or_default().clone(),
            transport: address.map_or_else(|| transport.clone(), |address| transport.at(address)),
            agent: self.agent.clone(),
            breaker_config: self.config.breaker,
            sight: Default::default(),
            is_anonymous,
            name,
        })
    }

    /// One for each URL, for questions that need no request.
    pub(super) fn transports(&self) -> impl Iterator<Item = &Arc<dyn Transport>> {
        self.entries.iter().map(|entry| &entry.transport)
    }

    /// Whether the config has `endpoints`, rather than one `url`.
    pub(super) fn is_listed(&self) -> bool {
        !self.config.endpoints.is_empty()
    }

    pub(super) fn are_many(&self) -> bool {
        self.state.lock().members.len() > 1
    }

    pub(super) fn all(&self) -> Vec<Arc<Endpoint>> {
        self.state.lock().members.iter().map(|member| member.endpoint.clone()).collect()
    }

    pub(super) fn has_left(&self, endpoint: &Endpoint) -> bool {
        self.state.lock().members.iter().all(|member| member.endpoint.name != endpoint.name)
    }

    /// The endpoint of that name, even if it has left. `None` if the name stands for no one process now.
    pub(super) fn named(&self, name: &str, connect: Connect<'_>) -> Option<Arc<Endpoint>> {
        let mut state = self.state.lock();
        if let Some(member) = state.members.iter().find(|member| *member.endpoint.name == *name) {
            return Some(member.endpoint.clone());
        }
        let (url, address) = parts_of(name)?;
        let entry = self.entries.iter().find(|entry| shown(&entry.config.url) == shown(&url));
        if entry.is_some() && address.is_none() {
            return None;
        }
        if let Some(endpoint) = state.departed.iter().find(|endpoint| *endpoint.name == *name) {
            return Some(endpoint.clone());
        }
        let is_anonymous = self.entries.iter().all(|entry| origin_of(&entry.config.url) != origin_of(&url));
        let transport = match entry {
            Some(entry) => entry.transport.clone(),
            None => {
                let settings = self.config.only_at(url);
                let settings = if is_anonymous { settings.without_credentials() } else { settings };
                if settings.is_internal() != self.config.is_internal() {
                    return None;
                }
                let warn = |error: &Error| tracing::warn!(agent = self.agent, endpoint = name, %error, "cannot use it");
                connect(&settings, &self.limits).inspect_err(warn).ok()?
            }
        };
        let endpoint = self.endpoint(&mut state, name, &transport, address, is_anonymous);
        state.depart(endpoint.clone());
        Some(endpoint)
    }

    /// Runs `admit` unless every breaker is open. If both agree, this is the call that a lone endpoint's open breaker
    /// lets through.
    pub(super) fn unless_down<T>(&self, admit: impl FnOnce(Instant) -> Result<T>) -> Result<T> {
        let refusal = |error: Error| error.of_agent(&self.agent);
        let (state, now) = (self.state.lock(), Instant::now());
        if let [only] = &state.members[..] {
            let mut breaker = only.endpoint.status.breaker.lock();
            breaker.check(&self.config.breaker, now).map_err(refusal)?;
            return admit(now).inspect(|_| breaker.let_through(now));
        }
        let refusals: Option<Vec<_>> = state.members.iter().map(|member| member.endpoint.check().err()).collect();
        match refusals.into_iter().flatten().min_by_key(Error::retry_after) {
            Some(soonest) => Err(refusal(soonest)),
            None => admit(now),
        }
    }

    pub(super) fn are_all_open(&self) -> bool {
        let members = &self.state.lock().members;
        !members.is_empty() && members.iter().all(|member| member.endpoint.is_open())
    }

    /// Where a new conversation goes: to a healthy endpoint, or else to one that may be back.
    pub(super) fn choose(&self, but: &[Arc<Endpoint>]) -> Result<Arc<Endpoint>> {
        let members = &mut self.state.lock().members;
        let is_eligible = |member: &Member| member.weight > 0 && !has(but, &member.endpoint);
        if let [only] = &members[..]
            && is_eligible(only)
        {
            return Ok(only.endpoint.clone());
        }
        let eligible = members.iter_mut().filter(|member| is_eligible(member));
        let (mut healthy, mut doubted): (Vec<_>, Vec<_>) = eligible.partition(|it| !it.endpoint.is_doubted());
        if let Some(endpoint) = pick(&mut healthy) {
            doubted.iter().for_each(|member| member.endpoint.ping_if_due());
            return Ok(endpoint);
        }
        let refusal = doubted.iter().find_map(|member| member.endpoint.check().err());
        doubted.retain(|member| member.endpoint.check().is_ok());
        let endpoint = pick(&mut doubted).ok_or_else(|| refusal.unwrap_or_else(none_takes_work))?;
        endpoint.status.breaker.lock().let_through(Instant::now());
        Ok(endpoint)
    }

    /// Whether another endpoint takes new conversations, and has answered since it was last doubted.
    pub(super) fn has_proven(&self, but: &[Arc<Endpoint>]) -> bool {
        self.state.lock().members.iter().any(|it| it.weight > 0 && !has(but, &it.endpoint) && it.endpoint.is_proven())
    }
}

impl State {
    fn depart(&mut self, endpoint: Arc<Endpoint>) {
        self.departed.truncate(DEPARTED_KEPT - 1);
        self.departed.push_front(endpoint);
    }
}

/// An entry's weight is divided among those of its addresses that are in the running.
fn pick(members: &mut [&mut Member]) -> Option<Arc<Endpoint>> {
    let mut sizes = BTreeMap::<usize, f64>::new();
    members.iter().for_each(|member| *sizes.entry(member.entry).or_default() += 1.0);
    let mut candidates = Vec::with_capacity(members.len());
    for member in members.iter_mut() {
        let (share, running) = (f64::from(member.weight) / sizes[&member.entry], member.endpoint.status.running());
        candidates.push(Candidate { share, running, credit: &mut member.credit });
    }
    balance::pick(&mut candidates).map(|index| members[index].endpoint.clone())
}

pub(super) fn none_takes_work() -> Error {
    Error::new(Reason::AgentUnreachable, "no endpoint takes new conversations: each has weight 0, or none is ready")
}
