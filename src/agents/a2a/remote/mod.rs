//! The transport for an A2A agent: it finds the route that the agent answers on, and remembers it.

mod report;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use http::HeaderValue;

use super::binding::{Exchange, Route};
use super::card::Keys;
use super::client::Client;
use super::failure::{Failure, Refusal};
use super::hosted;
use super::profile::{Learned, Profile, joined};
use super::quote::without_token;
use super::wire::Dialect;
use crate::agents::{CallContext, Callback, Frames, Outgoing, Reply, Transport};
use crate::config::{AgentConfig, Limits};
use crate::error::{Error, Reason, Result};
use crate::net::cache::Cache;
use crate::net::{Effect, shown};
use crate::proto::{Agent, Message, Task};

/// How many pages of the newest tasks are searched for a lost message.
const PAGES_TO_SEARCH: usize = 4;
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);

pub(in crate::agents) struct Remote {
    agent: Arc<AgentConfig>,
    client: Arc<Client>,
    profile: Cache<Profile>,
}

/// What a request that the agent understood proves about its route.
#[derive(Clone, Copy, PartialEq)]
enum Proof {
    Dialect,
    Endpoint,
}

impl Remote {
    pub(in crate::agents) fn new(agent: &AgentConfig, limits: &Limits) -> Result<Remote> {
        Keys::load(&agent.card_keys)?;
        let agent = Arc::new(hosted::located(agent));
        Ok(Remote { client: Client::new(&agent.url, &agent, limits)?, agent, profile: Cache::new() })
    }

    async fn discover(&self) -> Result<(Arc<Profile>, Duration)> {
        Profile::discover(&self.client, &self.agent, self.profile.last()).await
    }

    /// Only `prepare` renews the card, so that a delegation costs at most one fetch, however short the card's life.
    async fn profile(&self) -> Result<Arc<Profile>> {
        match self.profile.last() {
            Some(profile) => Ok(profile),
            None => self.profile.get(|| self.discover()).await,
        }
    }

    fn exchange<'a>(
        &'a self,
        route: &'a Route,
        call: &'a CallContext,
        extensions: &'a Option<HeaderValue>,
    ) -> Exchange<'a> {
        Exchange { client: &self.client, route, call, effect: &Effect::Repeatable, extensions: extensions.as_ref() }
    }

    /// Makes a request on the best route, and on the next only while each refusal proves that nothing ran.
    async fn attempt<'a, T>(
        &self,
        profile: &'a Profile,
        proof: Proof,
        request: impl Fn(&'a Route) -> BoxFuture<'a, Result<T, Failure>>,
    ) -> Result<T> {
        let (learned, routes) = (profile.learned(), &profile.plan.routes);
        let mut refusals: Vec<(&Route, Failure)> = Vec::new();
        for index in [learned.route].into_iter().chain((0..routes.len()).filter(|index| *index != learned.route)) {
            let route = &routes[index];
            let is_void = |(tried, failure): &(&Route, Failure)| {
                (failure.refusal == Some(Refusal::Endpoint) && tried.has_paths_of(route))
                    || (is_unreachable(failure) && tried.target.url.origin() == route.target.url.origin())
            };
            if refusals.iter().any(is_void) {
                continue;
            }
            let result = request(route).await;
            // On a proven route, only a message that is refused outright suggests that the agent has been replaced.
            let move_on = match result.as_ref().err().and_then(|failure| failure.refusal) {
                None | Some(Refusal::Operation) => false,
                Some(Refusal::Request) => !learned.proven || index != learned.route,
                Some(_) => !learned.proven || proof == Proof::Dialect,
            };
            match result {
                // A card may prefer a port that only the agent's own network can reach.
                Err(failure) if move_on || (is_unreachable(&failure) && !learned.proven) => {
                    refusals.push((route, failure))
                }
                // The Python SDK 0.2 says this of an unknown method, and 0.3 of a large message, which is not worth
                // sending on every route. So this call fails, and the next one finds out which it was.
                Err(Failure { error, refusal: Some(Refusal::Request) }) => {
                    profile.learned.lock().proven = false;
                    self.profile.expire(|_| true);
                    return Err(error);
                }
                result => {
                    let result = result.map_err(|failure| failure.error);
                    self.learn(profile, index, proof, result.as_ref().err());
                    return result;
                }
            }
        }
        self.profile.expire(|_| true);
        let rank = |failure: &Failure| match failure.refusal {
            Some(Refusal::Request) => 0,
            Some(Refusal::Endpoint) => 2,
            _ => 1,
        };
        let clearest = refusals.into_iter().map(|(_, failure)| failure).min_by_key(rank);
        Err(clearest
            .map_or_else(|| Error::new(Reason::Internal, "no route"), |failure| profile.explain(&self.agent, failure)))
    }

    fn learn(&self, profile: &Profile, route: usize, proof: Proof, error: Option<&Error>) {
        let answered = match error.map(Error::reason) {
            None | Some(Reason::TaskNotFound) => true,
            // If the message did arrive, its task is to be looked for on this route.
            Some(Reason::StreamBroken) if proof == Proof::Dialect => false,
            // It may come back as another agent, and until then it is not healthy.
            Some(Reason::AgentUnreachable) => return self.profile.expire(|_| true),
            Some(_) => return,
        };
        let mut learned = profile.learned.lock();
        if learned.route != route {
            *learned = Learned { route, cannot_stream: learned.cannot_stream, ..Learned::default() };
        }
        learned.answered |= answered;
        learned.proven |= error.is_none() && proof == Proof::Dialect;
    }

    /// Streams if it can. Some agents refuse to, whatever their card says.
    async fn send_on(&self, profile: &Profile, exchange: Exchange<'_>, outgoing: &Outgoing) -> Result<Reply, Failure> {
        let stream = outgoing.stream && profile.streams(&self.agent);
        let refused = match send_once(exchange, outgoing, stream).await {
            Err(refused @ Failure { refusal: Some(Refusal::Method | Refusal::Operation), .. }) if stream => refused,
            result => return result,
        };
        let reply = send_once(exchange, outgoing, false).await;
        profile.learned.lock().cannot_stream |= reply.is_ok();
        match reply {
            Err(Failure { refusal: Some(Refusal::Operation), .. }) => Err(refused),
            reply => reply,
        }
    }

    async fn search(&self, exchange: Exchange<'_>, outgoing: &Outgoing) -> Result<Option<String>, Failure> {
        let mut token = String::new();
        for _ in 0..PAGES_TO_SEARCH {
            let page = exchange.operations().list(exchange, &outgoing.message.context_id, &token).await?;
            let found = page.tasks.into_iter().find(|task| holds(task, outgoing));
            if found.is_some() || page.next_token.is_empty() {
                return Ok(found.map(|task| task.id));
            }
            token = page.next_token;
        }
        Ok(None)
    }
}

/// The one way in which a message is sent, so that every binding's request passes the gate.
async fn send_once(exchange: Exchange<'_>, outgoing: &Outgoing, stream: bool) -> Result<Reply, Failure> {
    let effect = &Effect::StartsWork(outgoing.gate.clone());
    let sent = exchange.operations().send(Exchange { effect, ..exchange }, outgoing, stream).await;
    if sent.as_ref().is_err_and(Failure::ran_nothing) {
        effect.refused();
    }
    sent
}

fn is_unreachable(failure: &Failure) -> bool {
    failure.error.reason() == Reason::AgentUnreachable
}

fn holds(task: &Task, outgoing: &Outgoing) -> bool {
    task.history.iter().any(|message| message.message_id == outgoing.message.message_id)
}

#[async_trait]
impl Transport for Remote {
    fn at(&self, address: SocketAddr) -> Arc<dyn Transport> {
        Arc::new(Remote { agent: self.agent.clone(), client: self.client.at(address), profile: Cache::new() })
    }

    async fn describe(&self) -> Agent {
        self.report(true).await
    }

    async fn examine(&self) -> Agent {
        self.report(false).await
    }

    /// Asks for a task that cannot exist.
    async fn ping(&self) -> Result<()> {
        let profile = self.profile().await?;
        let (call, id) = (CallContext::default(), uuid::Uuid::new_v4().to_string());
        let Ok(answer) = tokio::time::timeout(PROBE_TIMEOUT, self.get(&call, &id)).await else {
            let message = format!("{} did not answer in {PROBE_TIMEOUT:?}", shown(&profile.route().target.url));
            return Err(Error::new(Reason::AgentUnreachable, message));
        };
        answer.map(drop)
    }

    async fn prepare(&self) -> Result<()> {
        let will_do = |_: &Profile, error: Option<&Error>| {
            !matches!(error.map(Error::reason), Some(Reason::AgentUntrusted | Reason::InvalidConfig))
        };
        self.profile.get_or_last(|| self.discover(), will_do).await.map(drop)
    }

    async fn send(&self, call: &CallContext, outgoing: &Outgoing) -> Result<Reply> {
        if self.needs_conversation() && call.conversation.is_empty() {
            return Err(Error::new(Reason::Internal, "the message has no conversation, and would share a session"));
        }
        let profile = &*self.profile().await?;
        let extensions = &match &outgoing.message.extensions[..] {
            [] => profile.extensions.clone(),
            own => {
                let always =
                    profile.extensions.iter().filter_map(|list| list.to_str().ok()).flat_map(|list| list.split(','));
                joined(always.chain(own.iter().map(String::as_str)))?
            }
        };
        let send = |route| Box::pin(self.send_on(profile, self.exchange(route, call, extensions), outgoing)) as _;
        self.attempt(profile, Proof::Dialect, send).await
    }

    async fn subscribe(&self, call: &CallContext, task_id: &str) -> Result<Frames> {
        let profile = self.profile().await?;
        let exchange = self.exchange(profile.route(), call, &profile.extensions);
        // Before 1.0 a subscription has no snapshot, and the Python SDK then loses one chunk and stores others twice.
        if exchange.route.dialect != Dialect::V1_0 || !profile.streams(&self.agent) {
            return Err(Error::new(Reason::AgentUnsupported, "its tasks cannot be subscribed to"));
        }
        match exchange.operations().subscribe(exchange, task_id).await {
            Ok(reply) => Ok(reply.frames),
            Err(Failure { error, refusal }) if refusal.is_some() || error.reason() == Reason::AgentRefusedRequest => {
                Err(Error::new(Reason::AgentUnsupported, error.to_string()))
            }
            Err(failure) => Err(failure.error),
        }
    }

    async fn get(&self, call: &CallContext, task_id: &str) -> Result<Task> {
        let profile = &*self.profile().await?;
        let get = |route| {
            let exchange = self.exchange(route, call, &profile.extensions);
            exchange.operations().get(exchange, task_id)
        };
        self.attempt(profile, Proof::Endpoint, get).await
    }

    fn conceal(&self, call: &CallContext, message: &mut Message) {
        self.client.secrets(&call.headers).hide_in_message(message);
    }

    async fn cancel(&self, call: &CallContext, task_id: &str) -> Result<()> {
        let profile = &*self.profile().await?;
        let cancel = |route| {
            let exchange = self.exchange(route, call, &profile.extensions);
            exchange.operations().cancel(exchange, task_id)
        };
        self.attempt(profile, Proof::Endpoint, cancel).await
    }

    fn needs_conversation(&self) -> bool {
        self.client.needs_conversation()
    }

    async fn offers_push(&self) -> bool {
        self.profile().await.is_ok_and(|profile| profile.pushes())
    }

    async fn ask_for_push(&self, call: &CallContext, task_id: &str, callback: &Callback) -> Result<()> {
        let profile = self.profile().await?;
        let exchange = self.exchange(profile.route(), call, &profile.extensions);
        let asked = exchange.operations().set_push(exchange, task_id, callback).await;
        asked.map_err(|Failure { error, .. }| {
            Error::new(error.reason(), without_token(&error.to_string(), &callback.token))
        })
    }

    async fn find(&self, call: &CallContext, outgoing: &Outgoing) -> Result<Option<Task>> {
        let (profile, message) = (self.profile().await?, &outgoing.message);
        let exchange = self.exchange(profile.route(), call, &profile.extensions);
        let mut listed = None;
        if message.task_id.is_empty() && exchange.route.dialect == Dialect::V1_0 {
            listed = match self.search(exchange, outgoing).await {
                Err(Failure { error, refusal: None }) => return Err(error),
                searched => searched.unwrap_or_default(),
            };
        }
        // After a restart, an agent that has yet to take a message may turn out to speak 0.1.
        let maybe_oldest =
            exchange.route.dialect == Dialect::V0_1 || (profile.plan.version.is_empty() && !profile.learned().proven);
        let id = match &listed {
            Some(id) => id,
            None if !message.task_id.is_empty() => &message.task_id,
            None if maybe_oldest => &message.message_id,
            None => return Ok(None),
        };
        match self.get(call, id).await {
            // A follow-up's task was there before, so it counts only if it has the message.
            Ok(task) => Ok(Some(task).filter(|task| message.task_id.is_empty() || holds(task, outgoing))),
            Err(error) if matches!(error.reason(), Reason::TaskNotFound | Reason::AgentUnsupported) => Ok(None),
            Err(error) => Err(error),
        }
    }
}
