//! What calls show of whether an endpoint is up, which is all that its breaker goes by.
//!
//! Only a connection that cannot be made proves that it is down. A 500, a hang-up or silence may be the work of one
//! caller's input or impatience, so before the breaker opens for those, the endpoint is asked a question of Baton's own.
//!
//! One failed connection is enough to doubt it, and new conversations then go elsewhere if they can.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::Endpoint;
use super::breaker::Breaker;
use crate::error::{Error, Reason, Result};
use crate::runtime;

/// Whether the agent itself has turned a request down, and so is there.
fn is_an_answer(error: &Error) -> bool {
    use Reason::*;
    let reason = error.reason();
    matches!(reason, AgentRefusedRequest | AgentUnsupported | AgentError | TaskNotFound | BadReply | TooLarge)
        || matches!(reason, AgentUnauthenticated | AgentForbidden | AgentRateLimited | AgentUntrusted)
}

/// Whether the gateway itself was short of something, which says nothing of the agent.
fn is_own_shortage(error: &Error) -> bool {
    error.reason() == Reason::Overloaded
}

pub(in crate::agents) fn is_unreachable(error: &Error) -> bool {
    error.reason() == Reason::AgentUnreachable
}

impl Endpoint {
    pub(in crate::agents) fn answered(&self) {
        self.tell_breaker(|breaker| breaker.answered(Instant::now()));
    }

    /// A request that began at `began`, and that the breaker does not count, has ended with this error or with none.
    pub(in crate::agents) fn note(&self, began: Instant, error: Option<&Error>) {
        match error {
            Some(error) if is_unreachable(error) => self.status.breaker.lock().doubt(began, Instant::now()),
            Some(error) if !is_an_answer(error) => {}
            _ => self.answered(),
        }
    }

    /// A call that began at `began` has ended before the agent's first event, with this error or because it was stopped.
    pub(in crate::agents) fn went_unheard(self: &Arc<Self>, began: Instant, error: Option<&Error>) {
        if error.is_some_and(is_an_answer) {
            return self.answered();
        }
        if error.is_some_and(is_own_shortage) {
            return;
        }
        self.tell_breaker(|breaker| {
            let unreachable = error.filter(|error| is_unreachable(error));
            unreachable.inspect(|_| breaker.doubt(began, Instant::now()));
            if !breaker.failed(&self.breaker_config, began) {
                return;
            }
            if let Some(error) = unreachable {
                breaker.open(error.clone(), began, Instant::now());
            } else if !std::mem::replace(&mut breaker.is_pinging, true) {
                runtime::spawn(self.clone().find_out());
            }
        });
    }

    async fn find_out(self: Arc<Self>) {
        let began = Instant::now();
        let pinged = self.ping().await;
        self.tell_breaker(|breaker| {
            breaker.is_pinging = false;
            match pinged {
                Ok(()) => breaker.answered(Instant::now()),
                Err(error) if is_own_shortage(&error) => {}
                Err(error) => breaker.open(error, began, Instant::now()),
            }
        });
    }

    /// Keeps new conversations away from it until it has answered a ping.
    pub(in crate::agents) fn suspect(self: &Arc<Self>) {
        let now = Instant::now();
        self.status.breaker.lock().doubt(now, now);
        self.ping_in_background();
    }

    /// No call comes to an endpoint that is doubted while others are healthy, so a ping must show that it is back.
    pub(super) fn ping_if_due(self: &Arc<Self>) {
        let is_due = self.status.breaker.lock().has_rested(&self.breaker_config, Instant::now());
        if is_due {
            self.ping_in_background();
        }
    }

    fn ping_in_background(self: &Arc<Self>) {
        if std::mem::replace(&mut self.status.breaker.lock().is_pinging, true) {
            return;
        }
        let (endpoint, began) = (self.clone(), Instant::now());
        runtime::spawn(async move {
            let pinged = endpoint.ping().await;
            endpoint.tell_breaker(|breaker| {
                breaker.is_pinging = false;
                match pinged {
                    // It takes connections, which is all that was in doubt.
                    Err(error) if error.reason() == Reason::AgentUnavailable && !breaker.is_open() => breaker.trust(),
                    Err(error) if is_own_shortage(&error) => {}
                    Err(_) => breaker.doubt(began, Instant::now()),
                    Ok(()) => breaker.answered(Instant::now()),
                }
            });
        });
    }

    pub(in crate::agents) async fn ping(&self) -> Result<()> {
        self.transport.ping().await.or_else(|error| if is_an_answer(&error) { Ok(()) } else { Err(error) })
    }

    fn tell_breaker(&self, news: impl FnOnce(&mut Breaker)) {
        let mut breaker = self.status.breaker.lock();
        let was_open = breaker.is_open();
        news(&mut breaker);
        let (agent, endpoint) = (&self.agent, &*self.name);
        match (was_open, breaker.is_open()) {
            (false, true) => tracing::warn!(agent, endpoint, "the agent is down; its circuit breaker has opened"),
            (true, false) => tracing::info!(agent, endpoint, "the agent is back; its circuit breaker has closed"),
            _ => {}
        }
    }

    /// Fails if its breaker is open and the pause is not over.
    pub(super) fn check(&self) -> Result<()> {
        self.status.breaker.lock().check(&self.breaker_config, Instant::now())
    }

    pub(super) fn is_open(&self) -> bool {
        self.status.breaker.lock().is_open()
    }

    pub(super) fn is_doubted(&self) -> bool {
        self.status.breaker.lock().is_doubted()
    }

    /// Whether it has answered, and has not been doubted since.
    pub(in crate::agents) fn is_proven(&self) -> bool {
        self.status.breaker.lock().is_heard_within(Duration::MAX, Instant::now())
    }

    /// Whether nothing is known of it yet.
    pub(in crate::agents) fn is_untried(&self) -> bool {
        !self.is_proven() && !self.is_doubted()
    }

    /// For how long every connection to it has failed.
    pub(in crate::agents) fn down_for(&self) -> Duration {
        self.status.breaker.lock().down_for()
    }
}
