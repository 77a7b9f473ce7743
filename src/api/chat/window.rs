//! Reads a turn's events through the fold.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout, timeout_at};

use super::attachments;
use super::fold::{Fold, Shown, What};
use crate::engine::{Caller, Engine, Events, Origin};
use crate::error::{Error, Reason, Result};
use crate::memory::{Claim, Purpose};
use crate::payload::Shared;
use crate::proto::event::Kind;
use crate::proto::{DelegateRequest, Event, Outcome};

/// How long progress is held back, in case it is the answer or the question.
const HOLD: Duration = Duration::from_millis(200);
/// How long a reply's head waits for the agent's first word, so that a refusal can have a status of its own.
const FIRST_WORD: Duration = Duration::from_secs(3);

/// How a turn is shown.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::api) enum Manner {
    /// Up to its outcome, with the answer once, as it finally is.
    Whole,
    /// Up to its outcome, as it happens.
    Live,
    /// As it happens, until its background lanes have settled too. A question does not wait for them.
    LiveWithBackground,
}

pub(in crate::api) struct Window {
    engine: Engine,
    caller: Arc<Caller>,
    events: Events,
    manner: Manner,
    fold: Fold,
    /// Counts what the fold has copied.
    claim: Claim,
    release_at: Option<Instant>,
    has_heard_agent: bool,
    outcome: Option<Box<Outcome>>,
    is_over: bool,
}

impl Window {
    /// Starts the turn. Dropping the window before its end cancels it.
    pub(in crate::api) async fn open(
        engine: &Engine,
        origin: Origin,
        request: DelegateRequest,
        manner: Manner,
    ) -> Result<Window> {
        Ok(Window {
            engine: engine.clone(),
            caller: origin.caller.clone(),
            events: engine.stream(origin, request).await?,
            manner,
            fold: Fold::new(manner != Manner::Whole),
            claim: engine.memory().claim(),
            release_at: None,
            has_heard_agent: false,
            outcome: None,
            is_over: false,
        })
    }

    pub(in crate::api) fn delegation_id(&self) -> &str {
        self.events.delegation_id()
    }

    /// Whether the handoff breaks before the agent has said anything. It waits only for a moment.
    pub(in crate::api) async fn breaks_at_once(&mut self) -> bool {
        let first_word = async {
            while !self.has_heard_agent && !self.is_over {
                self.read().await;
            }
        };
        timeout(FIRST_WORD, first_word).await.is_ok()
            && matches!(self.fold.out.front(), Some(Shown { what: What::Broke { .. }, .. }))
    }

    /// The last is always `End` or `Broke`.
    pub(in crate::api) async fn next(&mut self) -> Option<Shown> {
        while self.fold.out.is_empty() && !self.is_over {
            self.read().await;
        }
        self.fold.out.pop_front()
    }

    async fn read(&mut self) {
        let next = poll_fn(|context| self.events.poll_shared(context));
        let next = if self.fold.is_holding && self.manner != Manner::Whole {
            let release_at = *self.release_at.get_or_insert_with(|| Instant::now() + HOLD);
            let Ok(next) = Box::pin(timeout_at(release_at, next)).await else {
                self.release_at = None;
                return self.fold.release();
            };
            next
        } else {
            next.await
        };
        match next {
            Some(Ok(event)) => {
                if let Some(outcome) = self.take(event) {
                    Box::pin(self.conclude(outcome)).await;
                }
            }
            Some(Err(error)) => self.finish(Some(error)),
            None => self.finish(None),
        }
    }

    fn take(&mut self, Shared { message: mut event, large }: Shared<Event>) -> Option<Box<Outcome>> {
        // Only what is shown is copied. The door takes long texts out again before it writes them.
        match &mut event.kind {
            None | Some(Kind::Handoff(_)) => {}
            Some(Kind::Lane(_) | Kind::Question(_)) => self.has_heard_agent = true,
            Some(Kind::Outcome(outcome)) if event.lane_id.is_empty() => {
                outcome
                    .artifacts
                    .iter_mut()
                    .for_each(|artifact| artifact.parts.retain(|part| part.as_text().is_none()));
            }
            Some(Kind::Outcome(outcome)) => (outcome.text, outcome.artifacts) = Default::default(),
            Some(_) => (event.kind, self.has_heard_agent) = (None, true),
        }
        let copied = if large.is_empty() { 0 } else { large.footprint() };
        if copied + self.fold.kept() + self.claim.held() > 0 {
            self.claim.set(Purpose::Reply, copied + self.fold.kept());
        }
        large.restore(&mut event);
        self.fold.take(event)
    }

    async fn conclude(&mut self, mut outcome: Box<Outcome>) {
        let id = self.delegation_id().to_owned();
        if attachments::lacks_bytes(&outcome) {
            // A file that cannot be had here is named, with the place to get it.
            match self.engine.delegations().get(&self.caller, &id).await {
                Ok(whole) => outcome.artifacts = whole.outcome.map_or(outcome.artifacts, |whole| whole.artifacts),
                Err(error) => tracing::warn!(delegation_id = id, %error, "a chat's reply goes without its files"),
            }
        }
        self.fold.end(&mut outcome, &id);
        // The error of a broken handoff follows its outcome.
        let is_broken = Error::after(&outcome).is_some();
        let awaits_lanes = self.manner == Manner::LiveWithBackground && !outcome.state().is_question();
        self.outcome = Some(outcome);
        if !is_broken && !awaits_lanes {
            self.events.let_go();
            self.finish(None);
        }
    }

    fn finish(&mut self, error: Option<Error>) {
        self.fold.release();
        let outcome = self.outcome.take();
        let what = match (error.or_else(|| outcome.as_deref().and_then(Error::after)), outcome) {
            (None, Some(outcome)) => self.fold.ending(*outcome),
            (error, _) => {
                let error = error.unwrap_or_else(|| Error::new(Reason::Internal, "the work ended with no outcome"));
                What::Broke { is_unsent: !self.has_heard_agent && is_turned_away(error.reason()), error }
            }
        };
        self.fold.out.push_back(Shown { lane: String::new(), what });
        self.is_over = true;
    }
}

/// Whether an agent that has said nothing is known not to have begun. After a 5xx it may have.
fn is_turned_away(reason: Reason) -> bool {
    use Reason::*;
    matches!(reason, AgentUnreachable | AgentUntrusted | AgentUnauthenticated | AgentForbidden | AgentRateLimited)
        || matches!(reason, CircuitOpen | InvalidRequest | QuestionClosed | TaskNotFound)
}
