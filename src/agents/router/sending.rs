//! Gets a message to an endpoint. It moves on to another only while it provably has not run.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::searching::FRESH_CONNECTIONS;
use super::{Finding, Router, Stage};
use crate::agents::endpoints::{Endpoint, JUST_NOW, is_unreachable};
use crate::agents::{Outgoing, Reply};
use crate::error::{Error, Reason, Result};
use crate::net::{Affinity, SendGate};

/// How long a new conversation waits for its endpoint before it goes to one that is known to answer.
const HEAD_START: Duration = Duration::from_millis(500);
/// How often it then checks whether another endpoint has answered.
const RECHECK_INTERVAL: Duration = Duration::from_millis(50);
/// How long any other request waits before its endpoint is pinged, and how long that ping may take.
const SILENCE: Duration = Duration::from_secs(1);
const PING: Duration = Duration::from_secs(6);

/// Whether another endpoint of the same agent might take what this one has not.
fn may_work_elsewhere(error: &Error) -> bool {
    use Reason::*;
    matches!(error.reason(), AgentUnreachable | AgentUntrusted | AgentUnavailable | AgentRateLimited | BadReply)
        || matches!(error.reason(), AgentUnauthenticated | AgentForbidden | AgentUnsupported)
}

impl Router {
    /// Settles on an endpoint, and does there whatever must come before the message and starts no work.
    pub(crate) async fn prepare(&self, outgoing: &Outgoing) -> Result<()> {
        loop {
            let (began, endpoint) = (Instant::now(), self.endpoint().await?);
            let prepared = if self.has_choice(&endpoint) {
                let preparing = async {
                    endpoint.transport.prepare().await?;
                    self.endpoints().check_identity(&endpoint).await?;
                    endpoint.transport.reach().await
                };
                Box::pin(self.unless_stuck(&endpoint, outgoing, preparing)).await
            } else {
                endpoint.transport.prepare().await
            };
            match prepared {
                Err(error) => Box::pin(self.move_on(began, error, outgoing)).await?,
                Ok(()) => return Ok(()),
            }
        }
    }

    /// Sends the message to the endpoint that it was prepared for. After an error, [`move_on`](Self::move_on) says
    /// whether another may be tried.
    pub(crate) async fn send(&self, outgoing: &Outgoing) -> Result<Reply> {
        let (endpoint, finding) = (self.endpoint().await?, self.state.lock().finding.clone());
        let is_follow_up = !outgoing.message.task_id.is_empty();
        if let (Finding::OutOfReach(error), true) = (&finding, is_follow_up) {
            return Err(error.clone());
        }
        let call = self.call(&endpoint);
        let sending = endpoint.transport.send(&call, outgoing);
        let mut sent = match self.has_choice(&endpoint) {
            true => Box::pin(self.unless_stuck(&endpoint, outgoing, sending)).await,
            false => sending.await,
        };
        if is_follow_up && is_turned_away(&sent, &outgoing.gate) {
            sent = match finding {
                Finding::Unknown(error) => Err(error),
                Finding::Found => Box::pin(self.send_on_fresh_connections(&endpoint, outgoing)).await,
                _ => sent,
            };
        }
        if outgoing.gate.has_passed() || sent.is_ok() {
            let mut state = self.state.lock();
            if state.stage == Stage::Unsent {
                state.stage = Stage::Sent;
            }
            (state.is_home, state.is_named) = (true, true);
            state.has_moved |= state.call.affinity.as_ref().is_some_and(|affinity| affinity.has_cookies());
        }
        sent
    }

    /// The endpoint gave the task a moment ago and now denies it, so a balancer has picked another process.
    async fn send_on_fresh_connections(&self, endpoint: &Arc<Endpoint>, outgoing: &Outgoing) -> Result<Reply> {
        let mut attempts = 0;
        loop {
            self.state.lock().move_to(endpoint, Affinity::new(Vec::new(), true), true);
            let sent = endpoint.transport.send(&self.call(endpoint), outgoing).await;
            attempts += 1;
            match (is_turned_away(&sent, &outgoing.gate), sent) {
                (true, Err(error)) if attempts == FRESH_CONNECTIONS => return Err(self.forgotten(endpoint, &error)),
                (true, _) => {}
                (false, sent) => return sent.inspect(|_| self.note_balancer(endpoint)),
            }
        }
    }

    /// Turns to another endpoint after a failure to prepare or to send, or gives the error to end with.
    pub(crate) async fn move_on(&self, began: Instant, error: Error, outgoing: &Outgoing) -> Result<()> {
        let (from, is_home, is_slow, is_searched) = {
            let mut state = self.state.lock();
            let is_searched = matches!(state.finding, Finding::Unknown(_) | Finding::OutOfReach(_));
            (state.endpoint.clone(), state.is_home, std::mem::take(&mut state.is_passing_over), is_searched)
        };
        let Some(from) = from.filter(|_| !outgoing.gate.has_passed() && may_work_elsewhere(&error)) else {
            return Err(error);
        };
        let endpoints = self.endpoints();
        if !is_slow {
            endpoints.refresh(JUST_NOW).await;
            self.state.lock().failed.push(from.clone());
        }
        let (task_id, failed) = (&outgoing.message.task_id, self.state.lock().failed.clone());
        // A conversation leaves its endpoint only if that is gone.
        if !self.has_choice(&from) || (is_home && !self.is_gone(&from, &error)) {
            return Err(error);
        }
        if !task_id.is_empty() && self.agent.keeps_tasks() {
            if is_searched {
                return Err(error);
            }
            self.get(task_id).await?;
            let to = self.endpoint().await?;
            return if failed.iter().any(|it| it.name == to.name) { Err(error) } else { Ok(()) };
        }

        let Ok(to) = endpoints.choose(&failed) else { return Err(error) };
        if !is_slow {
            from.went_unheard(began, Some(&error));
        }
        let (agent, endpoint, next) = (&self.agent.name, &*from.name, &*to.name);
        if is_home {
            let what = "a conversation's endpoint is gone; it goes on at another, which may not know what was said";
            tracing::warn!(agent, endpoint, next, context_id = outgoing.message.context_id, %error, "{what}");
        } else {
            tracing::debug!(agent, endpoint, next, %error, "a message moves on to another endpoint");
        }
        let mut state = self.state.lock();
        state.move_to(&to, Arc::default(), false);
        state.finding = Finding::None;
        Ok(())
    }

    /// Whether a request that fails at this endpoint has anywhere else to go.
    pub(super) fn has_choice(&self, endpoint: &Endpoint) -> bool {
        let endpoints = self.endpoints();
        endpoints.are_many() || endpoints.has_left(endpoint)
    }

    /// Whether the error shows that the process is not there. What answers in place of one that has left is a stranger,
    /// or a proxy with nothing behind it.
    pub(super) fn is_gone(&self, endpoint: &Endpoint, error: &Error) -> bool {
        use Reason::*;
        let is_stranger = matches!(
            error.reason(),
            AgentUntrusted | AgentUnavailable | BadReply | AgentUnauthenticated | AgentForbidden
        );
        is_unreachable(error) || (is_stranger && self.endpoints().has_left(endpoint))
    }

    /// Gives `work` up if the endpoint is slow or silent, but never once the message may have left.
    async fn unless_stuck<T>(
        &self,
        endpoint: &Arc<Endpoint>,
        outgoing: &Outgoing,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let may_pass_over = {
            let state = self.state.lock();
            !state.is_home
                && outgoing.message.task_id.is_empty()
                && state.slow.iter().all(|it| it.name != endpoint.name)
        };
        let stuck = async {
            if may_pass_over {
                self.pass_over(endpoint, &outgoing.gate).await
            } else if self.endpoints().has_left(endpoint) {
                silence_of(endpoint, &outgoing.gate).await
            } else {
                // One that is listed may only be busy, and a conversation that leaves it loses what was said.
                pending::<Error>().await
            }
        };
        tokio::select! {
            biased;
            done = work => done,
            error = stuck => Err(error),
        }
    }

    /// Ends once the endpoint has had its head start and another is known to answer.
    async fn pass_over(&self, endpoint: &Arc<Endpoint>, gate: &SendGate) -> Error {
        sleep(HEAD_START).await;
        let endpoints = self.endpoints();
        let mut but = self.state.lock().failed.clone();
        but.push(endpoint.clone());
        if !gate.has_passed() {
            endpoints.all().iter().filter(|it| it.is_untried()).for_each(Endpoint::suspect);
        }
        while !gate.has_passed() {
            if endpoints.has_proven(&but) {
                endpoint.suspect();
                let mut state = self.state.lock();
                state.slow.push(endpoint.clone());
                state.is_passing_over = true;
                return Error::new(Reason::AgentUnreachable, format!("{} is slow to answer", endpoint.name));
            }
            sleep(RECHECK_INTERVAL).await;
        }
        pending().await
    }
}

/// Ends if the endpoint does not answer a ping either, as an address does whose machine is gone, and nothing has passed
/// the gate.
pub(super) async fn silence_of(endpoint: &Endpoint, gate: &SendGate) -> Error {
    sleep(SILENCE).await;
    if gate.has_passed() || timeout(PING, endpoint.ping()).await.is_ok() || gate.has_passed() {
        pending::<()>().await;
    }
    Error::new(Reason::AgentUnreachable, format!("{} has not answered in {:?}", endpoint.name, SILENCE + PING))
}

/// Whether the message met a process that does not know its task, and so did not run.
fn is_turned_away(sent: &Result<Reply>, gate: &SendGate) -> bool {
    sent.as_ref().is_err_and(|error| error.reason() == Reason::TaskNotFound) && !gate.has_passed()
}
