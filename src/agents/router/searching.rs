//! Requests about a task. One that its endpoint cannot answer is put to the other processes that may have the task.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::time::{Instant, sleep};

use super::sending::silence_of;
use super::{Finding, Router, Stage};
use crate::agents::endpoints::{Endpoint, JUST_NOW, is_unreachable};
use crate::agents::{CallContext, Frames, Outgoing};
use crate::error::{Error, Reason, Result};
use crate::net::{Affinity, SendGate};
use crate::proto::Task;
use crate::runtime;

/// How long an endpoint must have been down for its tasks to count as lost, unless a caller is waiting.
pub(crate) const LOST_AFTER: Duration = Duration::from_secs(30);
/// Behind a balancer that picks one of three replicas at random, this many all miss once in 430,000 searches.
pub(super) const FRESH_CONNECTIONS: u32 = 32;
/// The longest pause between two of them. Searches that kept step behind a round robin would each meet one replica.
const JITTER_MICROS: u64 = 8000;
/// How many other endpoints are asked at once.
const AT_ONCE: usize = 16;

#[derive(Clone, Copy)]
enum Request<'a> {
    Get(&'a str),
    Cancel(&'a str),
}

fn is_not_found(error: &Error) -> bool {
    error.reason() == Reason::TaskNotFound
}

/// Whether the reply came from a process that has the task, if only to refuse a cancel.
fn knows(answer: &Result<Task>) -> bool {
    answer.as_ref().err().is_none_or(|error| error.reason() == Reason::AgentRefusedRequest)
}

impl Router {
    /// Fetches a task, with its artifacts and history.
    pub(crate) async fn get(&self, task_id: &str) -> Result<Task> {
        self.ask(Request::Get(task_id)).await
    }

    /// Asks the agent to stop a task. It is `TaskNotFound` only if no process that may have the task is left.
    pub(crate) async fn cancel(&self, task_id: &str) -> Result<()> {
        self.ask(Request::Cancel(task_id)).await.map(drop)
    }

    /// Follows a running task. It does not search: after `AgentUnsupported` or `TaskNotFound`, a poll will.
    pub(crate) async fn subscribe(&self, task_id: &str) -> Result<Frames> {
        let endpoint = self.endpoint().await?;
        let (call, gate) = (self.call(&endpoint), SendGate::default());
        let subscribed = tokio::select! {
            biased;
            subscribed = endpoint.transport.subscribe(&call, task_id) => subscribed,
            error = silence_of(&endpoint, &gate), if self.has_choice(&endpoint) => Err(error),
        };
        let error = match subscribed {
            Err(error) if is_unreachable(&error) => error,
            subscribed => return subscribed.inspect(|_| endpoint.answered()),
        };
        self.endpoints().refresh(JUST_NOW).await;
        Err(if self.has_choice(&endpoint) { Error::new(Reason::AgentUnsupported, error.to_string()) } else { error })
    }

    /// Looks for the task that a message started, when its reply was lost. `None` proves nothing.
    pub(crate) async fn find(&self, outgoing: &Outgoing) -> Result<Option<Task>> {
        let home = self.endpoint().await?;
        let found = home.transport.find(&self.call(&home), outgoing).await;
        // The store may have forgotten that the message moved on.
        for other in self.others(&home).into_iter().filter(|_| !matches!(found, Ok(Some(_)))).collect::<Vec<_>>() {
            let affinity = Arc::default();
            if let Ok(Some(task)) = other.transport.find(&self.call_with(&other, &affinity), outgoing).await {
                self.state.lock().move_to(&other, affinity, true);
                return Ok(Some(task));
            }
        }
        found
    }

    fn others(&self, home: &Endpoint) -> Vec<Arc<Endpoint>> {
        self.endpoints().all().into_iter().filter(|other| other.name != home.name).collect()
    }

    async fn ask(&self, request: Request<'_>) -> Result<Task> {
        let home = self.endpoint().await?;
        let answer = self.ask_at(&home, self.call(&home), request).await;
        self.state.lock().finding = if answer.is_ok() { Finding::Found } else { Finding::None };
        match answer {
            Err(error) if is_not_found(&error) || self.is_gone(&home, &error) => {
                Box::pin(self.search(&home, error, request)).await
            }
            answer => answer.inspect(|_| self.state.lock().is_home = true),
        }
    }

    async fn ask_at(&self, endpoint: &Endpoint, call: CallContext, request: Request<'_>) -> Result<Task> {
        let (began, gate) = (Instant::now(), SendGate::default());
        let asking = async {
            match request {
                Request::Get(id) => endpoint.transport.get(&call, id).await,
                Request::Cancel(id) => endpoint.transport.cancel(&call, id).await.map(|()| Task::default()),
            }
        };
        let answer = tokio::select! {
            biased;
            answer = asking => answer,
            error = silence_of(endpoint, &gate), if self.has_choice(endpoint) => Err(error),
        };
        match &answer {
            Err(error) if self.is_gone(endpoint, error) => {
                endpoint.note(began, Some(&Error::new(Reason::AgentUnreachable, "it is gone")));
            }
            // An internal agent's transport answers these by itself.
            _ if !self.agent.keeps_tasks() => {}
            answer => endpoint.note(began, answer.as_ref().err()),
        }
        answer
    }

    /// `failure` is what the conversation's endpoint, `home`, has said.
    async fn search(&self, home: &Arc<Endpoint>, failure: Error, request: Request<'_>) -> Result<Task> {
        let (is_home, is_named, stage) = {
            let state = self.state.lock();
            (state.is_home, state.is_named, state.stage)
        };
        let endpoints = self.endpoints();
        endpoints.refresh(JUST_NOW).await;
        let (has_left, others) = (endpoints.has_left(home), self.others(home));
        let may_hide_it = if others.is_empty() { is_named || home.is_balancer() } else { is_home };
        if is_not_found(&failure)
            && may_hide_it
            && let Some(answer) = self.try_fresh_connections(home, request).await
        {
            return answer;
        }

        let asking: Vec<_> = others.iter().map(|other| self.ask_other(other, request)).collect();
        let mut answers = stream::iter(asking).buffer_unordered(AT_ONCE);
        let (mut denials, mut silent) = (0, None);
        while let Some((other, affinity, answer)) = answers.next().await {
            if knows(&answer) {
                // While the process that runs the task may be back, the others only stand in for it.
                if !is_home || has_left || stage == Stage::Unsent || is_not_found(&failure) {
                    self.state.lock().move_to(&other, affinity, true);
                }
                self.state.lock().finding = Finding::Found;
                return answer;
            }
            match answer {
                Err(error) if is_not_found(&error) => denials += 1,
                answer => silent = answer.err().filter(|error| error.reason().is_transient()).or(silent),
            }
        }

        let error = match (is_not_found(&failure), silent) {
            // The task may be at the endpoint that did not answer.
            (true, Some(silent)) if !is_home => return Err(silent),
            (true, _) if may_hide_it => self.forgotten(home, &failure),
            (true, _) => failure,
            (false, _) if denials == 0 || !is_home => return Err(failure),
            (false, _) => {
                let is_overdue = home.down_for() >= self.lost_after;
                let is_to_stop = stage == Stage::Ended || matches!(request, Request::Cancel(_));
                let is_lost = match is_to_stop {
                    // A process that refuses the gateway, or that may be back, may still be running the task.
                    true if !is_unreachable(&failure) => return Err(failure),
                    true => has_left && is_overdue,
                    false => is_overdue || (has_left && stage == Stage::Unsent),
                };
                // The gateway's own network may have come back just before the others were asked.
                if is_lost && is_overdue {
                    let again = self.ask_at(home, self.call(home), request).await;
                    if !again.as_ref().is_err_and(|error| self.is_gone(home, error)) {
                        return again;
                    }
                }
                let error = out_of_reach(home, &failure, is_lost);
                self.state.lock().finding = Finding::OutOfReach(error.clone());
                return Err(error);
            }
        };
        self.state.lock().finding = Finding::Unknown(error.clone());
        Err(error)
    }

    async fn ask_other(
        &self,
        other: &Arc<Endpoint>,
        request: Request<'_>,
    ) -> (Arc<Endpoint>, Arc<Affinity>, Result<Task>) {
        let affinity = Arc::default();
        let answer = self.ask_at(other, self.call_with(other, &affinity), request).await;
        (other.clone(), affinity, answer)
    }

    /// A balancer gives each new connection to some replica. The one that knows the task is kept, with its cookies.
    async fn try_fresh_connections(&self, home: &Arc<Endpoint>, request: Request<'_>) -> Option<Result<Task>> {
        let mut failure = None;
        for _ in 0..FRESH_CONNECTIONS {
            let affinity = Affinity::new(Vec::new(), true);
            let answer = self.ask_at(home, self.call_with(home, &affinity), request).await;
            if knows(&answer) {
                self.state.lock().move_to(home, affinity, true);
                self.note_balancer(home);
                self.state.lock().finding = Finding::Found;
                return Some(answer);
            }
            match answer {
                Err(error) if is_not_found(&error) => {}
                Err(error) if is_unreachable(&error) => return Some(Err(error)),
                answer => failure = Some(answer),
            }
            sleep(Duration::from_micros(runtime::random() % JITTER_MICROS)).await;
        }
        // The replica that failed may be the one that has the task.
        failure
    }

    pub(super) fn note_balancer(&self, endpoint: &Endpoint) {
        endpoint.note_balancer();
        self.state.lock().is_behind_balancer = true;
    }

    /// The error for a task that its own endpoint denies.
    pub(super) fn forgotten(&self, home: &Endpoint, denial: &Error) -> Error {
        let message = format!(
            "{denial}; {} does not know the task on any of {FRESH_CONNECTIONS} fresh connections. Either it was lost \
             with a process that has restarted, or a load balancer hides the replica that has it: then list the \
             replicas in `endpoints`, turn on the balancer's cookie affinity, or give the replicas one task store",
            home.name
        );
        Error::new(Reason::TaskNotFound, message)
    }
}

fn out_of_reach(home: &Endpoint, failure: &Error, is_lost: bool) -> Error {
    let (reason, fate) = match is_lost {
        true => (Reason::TaskNotFound, "was lost with its endpoint"),
        false => (Reason::AgentUnreachable, "is lost unless its endpoint comes back"),
    };
    let message = format!("the task {fate}: {} is gone ({failure}), and no other endpoint knows the task", home.name);
    Error::new(reason, message).with("endpoint", &home.name)
}
