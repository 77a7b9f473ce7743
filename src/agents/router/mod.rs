//! Takes one delegation's requests to the process that has its conversation.

mod searching;
mod sending;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use parking_lot::Mutex;
use tokio::time::Instant;

pub(crate) use self::searching::LOST_AFTER;
use super::endpoints::{Endpoint, Endpoints, Running, USABLE, none_takes_work};
use super::route::is_storable;
use super::{Agent, CallContext, Callback, Registry, Route};
use crate::error::{Error, Result};
use crate::net::Affinity;
use crate::proto::Message;
use crate::telemetry::TRACE_HEADERS;

pub(crate) struct Router {
    registry: Arc<Registry>,
    agent: Arc<Agent>,
    /// How long a task's endpoint must have been down for the task to count as lost.
    lost_after: Duration,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    call: CallContext,
    /// Where the conversation was.
    earlier: Option<Route>,
    endpoint: Option<Arc<Endpoint>>,
    running: Option<Running>,
    stage: Stage,
    /// The conversation is known to live at `endpoint`, which was not merely picked.
    is_home: bool,
    /// The agent has named the task that requests are about, so it must be somewhere.
    is_named: bool,
    is_behind_balancer: bool,
    /// The record does not have the latest route.
    has_moved: bool,
    /// What came of the last request for the task.
    finding: Finding,
    /// Endpoints that did not take the message.
    failed: Vec<Arc<Endpoint>>,
    /// Endpoints that were passed over for being slow. Each is passed over only once.
    slow: Vec<Arc<Endpoint>>,
    /// The last failure only passed over a slow endpoint, which may be tried again.
    is_passing_over: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Unsent,
    Sent,
    /// The delegation has ended, and only a cancel may follow.
    Ended,
}

#[derive(Clone, Default)]
enum Finding {
    #[default]
    None,
    Found,
    /// Every process that was asked has denied knowing it.
    Unknown(Error),
    /// Its endpoint cannot be reached, and no other knows it.
    OutOfReach(Error),
}

impl Router {
    /// For a message that has yet to be sent.
    pub(crate) fn new(registry: Arc<Registry>, agent: Arc<Agent>, call: CallContext, lost_after: Duration) -> Router {
        let call = CallContext { affinity: Some(Arc::default()), ..call };
        Router { registry, agent, lost_after, state: Mutex::new(State { call, ..State::default() }) }
    }

    /// Makes it one for a task that another process began, on this route.
    pub(crate) fn resumed(self, route: Route) -> Router {
        self.follow(route);
        self.state.lock().stage = Stage::Sent;
        self
    }

    /// The turn goes on with a conversation whose last turn took this route.
    pub(crate) fn follow(&self, route: Route) {
        let mut state = self.state.lock();
        (state.earlier, state.is_named) = (Some(route), true);
    }

    pub(crate) fn agent(&self) -> &Agent {
        &self.agent
    }

    /// The delegation has ended. It no longer counts as running, and neither its deadline nor its memory holds.
    pub(crate) fn end(&self) {
        let mut state = self.state.lock();
        (state.stage, state.running, state.call.deadline, state.call.memory) = (Stage::Ended, None, None, None);
    }

    /// The endpoint's name and the route to store, if they have changed since this was last called.
    pub(crate) fn take_move(&self) -> Option<(Arc<str>, Bytes)> {
        let mut state = self.state.lock();
        let has_moved = std::mem::take(&mut state.has_moved) && !self.agent.is_absent();
        let endpoint = has_moved.then(|| state.endpoint.clone())??;
        let mut cookies = state.call.affinity.iter().flat_map(|affinity| affinity.cookies()).collect::<Vec<_>>();
        cookies.retain(|cookie| is_storable(cookie, &self.agent.config.affinity_cookies));
        let (endpoints, is_behind_balancer) = (&self.agent.endpoints, state.is_behind_balancer);
        let is_plain = cookies.is_empty() && !is_behind_balancer && !endpoints.is_listed() && !endpoints.are_many();
        // The route that is stored for the context must be replaced if it names another endpoint.
        let was_elsewhere =
            state.earlier.as_ref().is_some_and(|it| !it.endpoint.is_empty() && *it.endpoint != *endpoint.name);
        if is_plain && !was_elsewhere && !endpoints.has_left(&endpoint) {
            return Some((endpoint.name.clone(), Bytes::new()));
        }
        let route = Route { endpoint: endpoint.name.to_string(), cookies, is_behind_balancer };
        Some((endpoint.name.clone(), route.to_bytes()))
    }

    /// The agent has sent its first event.
    pub(crate) fn answered(&self) {
        self.state.lock().endpoint.iter().for_each(|endpoint| endpoint.answered());
    }

    /// The call, which began at `began`, has ended before the agent's first event: with this error, or for a stop.
    pub(crate) fn went_unheard(&self, began: Instant, error: Option<&Error>) {
        let state = self.state.lock();
        // `OutOfReach` is the router's own error, not an answer from the endpoint, which is noted as down already.
        if let Some(endpoint) = state.endpoint.as_ref().filter(|_| !matches!(state.finding, Finding::OutOfReach(_))) {
            endpoint.went_unheard(began, error);
        }
    }

    pub(crate) async fn offers_push(&self) -> bool {
        match self.endpoint().await {
            Ok(endpoint) => endpoint.transport.offers_push().await,
            Err(_) => false,
        }
    }

    pub(crate) async fn ask_for_push(&self, task_id: &str, callback: &Callback) -> Result<()> {
        let endpoint = self.endpoint().await?;
        // This finds the process that has the task.
        if endpoint.is_balancer() {
            self.get(task_id).await?;
        }
        endpoint.transport.ask_for_push(&self.call(&endpoint), task_id, callback).await
    }

    /// Takes out of an agent's message whatever the agent was sent in confidence.
    pub(crate) fn conceal(&self, message: &mut Message) {
        let endpoint = self.state.lock().endpoint.clone();
        endpoint.iter().for_each(|endpoint| endpoint.transport.conceal(&self.call(endpoint), message));
    }

    /// The agent's endpoints as they are now, which a reload or discovery may have changed since the delegation began.
    fn endpoints(&self) -> Arc<Endpoints> {
        let current = self.registry.configured(&self.agent.name).filter(|_| !self.agent.is_absent());
        current.as_ref().unwrap_or(&self.agent).endpoints.clone()
    }

    /// Where requests go. The first call settles that.
    async fn endpoint(&self) -> Result<Arc<Endpoint>> {
        let settled = self.state.lock().endpoint.clone();
        if let Some(endpoint) = settled {
            return Ok(endpoint);
        }
        let endpoints = &self.agent.endpoints;
        endpoints.refresh(USABLE).await;
        let mut state = self.state.lock();
        if let Some(endpoint) = &state.endpoint {
            return Ok(endpoint.clone());
        }
        let earlier = state.earlier.clone().filter(|_| !self.agent.is_absent()).unwrap_or_default();
        let connect = &|agent: &_, limits: &_| self.registry.connect(agent, limits);
        if let Some(home) =
            Some(&earlier.endpoint).filter(|it| !it.is_empty()).and_then(|it| endpoints.named(it, connect))
        {
            let is_behind_balancer = earlier.is_behind_balancer || home.is_balancer();
            state.move_to(&home, Affinity::new(earlier.cookies, is_behind_balancer), true);
            state.is_behind_balancer = is_behind_balancer;
            return Ok(home);
        }
        let endpoint = match state.stage {
            Stage::Unsent => endpoints.choose(&[])?,
            // The task is searched for from here.
            _ => endpoints.all().into_iter().next().ok_or_else(none_takes_work)?,
        };
        let affinity = state.call.affinity.take().unwrap_or_default();
        state.move_to(&endpoint, affinity, false);
        Ok(endpoint)
    }

    /// What goes with a request to the endpoint that the conversation is at.
    fn call(&self, endpoint: &Endpoint) -> CallContext {
        let mut call = self.state.lock().call.clone();
        if let Some(affinity) = call.affinity.as_ref().filter(|affinity| affinity.has_cookies()) {
            // Among these headers, they are hidden wherever the agent repeats them.
            affinity.add_cookies(Arc::make_mut(&mut call.headers));
        }
        for_endpoint(call, endpoint)
    }

    /// The same for a request that is to reach some other process: it has none of the conversation's cookies.
    fn call_with(&self, endpoint: &Endpoint, affinity: &Arc<Affinity>) -> CallContext {
        for_endpoint(CallContext { affinity: Some(affinity.clone()), ..self.state.lock().call.clone() }, endpoint)
    }
}

/// The caller's headers may be its credentials.
fn for_endpoint(mut call: CallContext, endpoint: &Endpoint) -> CallContext {
    if endpoint.is_anonymous {
        let harmless = call.headers.iter().filter(|(name, _)| TRACE_HEADERS.contains(&name.as_str()));
        call.headers = Arc::new(harmless.map(|(name, value)| (name.clone(), value.clone())).collect::<HeaderMap>());
    }
    call
}

impl State {
    fn move_to(&mut self, endpoint: &Arc<Endpoint>, affinity: Arc<Affinity>, is_home: bool) {
        self.running = (self.stage != Stage::Ended).then(|| endpoint.count());
        (self.endpoint, self.call.affinity) = (Some(endpoint.clone()), Some(affinity));
        (self.is_home, self.is_behind_balancer, self.has_moved) = (is_home, endpoint.is_balancer(), true);
    }
}
