//! A driver's actions up to the agent's first reply.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::machine::Report;
use super::{Driver, OPTIONAL_FETCH};
use crate::delegation::nesting::{Joined, join, too_many_children};
use crate::delegation::{Batches, CANCELED_WITH_PARENT, Offer, Stop};
use crate::error::{Error, Reason};
use crate::proto::{Decision, Task};
use crate::timeline::decision_parts;

/// How long after a write this process may assume that no other replica has taken the delegation over.
const HOLD_IS_FRESH: Duration = Duration::from_secs(2);

/// What a child needs to become a lane.
pub(in crate::delegation) struct Joining {
    pub(in crate::delegation) parent_agent: String,
    /// The child's events, unless the parent can read them from the durable store.
    pub(in crate::delegation) events: Option<Batches>,
    /// Told whether the child is a lane.
    pub(in crate::delegation) answer: Option<oneshot::Sender<bool>>,
}

impl Driver {
    pub(super) async fn join(&mut self) -> Result<Report, Stop> {
        let (launcher, child) = (self.launcher(), self.scope.recorder.record());
        let (parent_id, offer) = (child.delegation.parent_id.clone(), Offer::of(child));
        let events = self.joining.as_mut().and_then(|joining| joining.events.take());
        let joined = self.scope.during(join(&launcher.cluster, &parent_id, offer, events)).await?;
        let Some(joining) = self.joining.take() else { return Ok(Report::Joined) };
        let is_lane = matches!(joined, Joined::Lane | Joined::ParentStopped { is_lane: true });
        if !is_lane {
            self.scope.recorder.amend(|record| record.delegation.parent_id.clear());
        }
        joining.answer.map(|answer| answer.send(is_lane));
        match joined {
            Joined::Lane | Joined::TooLate => Ok(Report::Joined),
            Joined::ParentStopped { .. } => Err(Stop::Canceled(CANCELED_WITH_PARENT)),
            Joined::Full => Err(Stop::Broken(too_many_children(&joining.parent_agent, self.scope.limits()))),
        }
    }

    pub(super) async fn prepare(&mut self) -> Result<Report, Stop> {
        if !self.link.task_to_continue().is_empty() || !self.link.context_to_continue().is_empty() {
            Box::pin(self.find_conversation()).await?;
        }
        self.scope.during(self.link.prepare()).await?.map_err(Stop::Broken)?;
        if !self.link.keeps_tasks() {
            Box::pin(self.recall_history()).await?;
        }
        let task_id = self.link.task_to_continue();
        let mut earlier = Ok(None);
        if !task_id.is_empty() {
            let fetched = self.scope.during(timeout(OPTIONAL_FETCH, self.link.get(task_id))).await?;
            let late = |_| Err(Error::new(Reason::AgentUnavailable, "it did not give the task in time"));
            earlier = fetched.unwrap_or_else(late).map(Some);
        }
        if let Some(decision) =
            self.scope.recorder.record().delegation.request.as_ref().and_then(|it| it.decision.clone())
        {
            Box::pin(self.write_decision(decision, earlier.as_ref().map(Option::as_deref))).await?;
        }
        if let Ok(Some(earlier)) = earlier {
            self.scope.recorder.remember_earlier(earlier);
        }
        if self.carries_answer {
            Box::pin(self.claim_question()).await?;
        } else if !self.link.context_to_continue().is_empty() && !self.link.agent.config.approvers.is_empty() {
            Box::pin(self.guard_conversation()).await?;
        }
        if self.push_replaces_stream().await? {
            self.link.outgoing().stream = false;
        }
        Ok(Report::Prepared)
    }

    async fn recall_history(&mut self) -> Result<(), Stop> {
        let (launcher, turn) = (self.launcher(), self.scope.recorder.record().clone().into_whole());
        self.link.remind(self.scope.during(launcher.conversations.history(turn)).await?.map_err(Stop::Broken)?);
        Ok(())
    }

    /// Makes the request's decision the content of the message. `fetched` is the task that waits.
    async fn write_decision(&mut self, decision: Decision, fetched: Result<Option<&Task>, &Error>) -> Result<(), Stop> {
        let (launcher, turn, earlier) = (self.launcher(), self.scope.recorder.record().clone(), fetched.ok().flatten());
        let asked = match self.scope.during(launcher.conversations.outcome_before(&turn)).await? {
            // The task itself tells what it asks.
            Err(_) if earlier.is_some() => None,
            asked => asked.map_err(Stop::Broken)?,
        };
        // Without the question its shape is unknown, and an agent might read plain words as the opposite.
        if let Err(error) = fetched
            && self.link.keeps_tasks()
            && error.reason() != Reason::AgentUnsupported
            && !asked.as_ref().is_some_and(|outcome| outcome.state().is_question())
        {
            return Err(Stop::Broken(error.clone()));
        }
        let parts = decision_parts(&decision, self.link.task_to_continue(), earlier, asked.as_ref());
        self.link.outgoing().message.parts = parts.map_err(Stop::Broken)?;
        Ok(())
    }

    pub(super) async fn send(&mut self) -> Result<Report, Stop> {
        let is_shared = self.scope.recorder.is_shared();
        loop {
            // A process that was frozen, or slow to connect, may have lost the work to a replica that has since told
            // the caller of its end. So the message leaves only soon after a write that no other holder could make.
            let fresh_until = Instant::now() + HOLD_IS_FRESH;
            self.note_route();
            self.scope.recorder.mark_sent();
            self.scope.commit().await?;
            let link = &mut self.link;
            let sent = poll_fn(|context| {
                let is_stale = is_shared && !link.may_have_left() && Instant::now() > fresh_until;
                if is_stale { Poll::Ready(None) } else { link.poll_send(context).map(Some) }
            });
            let sent = self.scope.during(sent).await?;
            self.scope.must_note_context |= self.link.is_sent();
            match sent {
                Some(Ok(streamed)) => {
                    self.scope.recorder.allowance().sent();
                    return Ok(Report::Replied { streamed });
                }
                Some(Err(error)) => {
                    if let Err(error) = self.scope.during(Box::pin(self.link.move_on(error))).await? {
                        return Ok(Report::StreamFailed(error));
                    }
                }
                None => {}
            }
        }
    }
}
