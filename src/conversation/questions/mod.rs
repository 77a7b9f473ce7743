//! Questions that wait for people. A question is the ended turn that asked it, and the [`Closing`] that its store keeps
//! beside that. Whoever swaps a closing in has closed it, so of two answers only one is ever sent.

mod answering;
mod guard;
mod inbox;
mod jobs;
mod rights;
mod waiting;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use prost::Message as _;
use tokio::sync::broadcast;
use tokio::time::timeout;

pub(crate) use self::inbox::Inbox;
pub(crate) use self::jobs::{expiry_job, withdrawal_job};
pub(crate) use self::waiting::Waiting;
use crate::agents::Registry;
use crate::backoff::Backoff;
use crate::caller::Caller;
use crate::cluster::Cluster;
use crate::error::{Error, Reason, Result};
use crate::journal::{Closing, Job, JobKind, Record};
use crate::outbox::{self, CancelTask, News, Outbox};
use crate::proto::{Outcome, Question, QuestionState, RemoteCancel, Resolution};
use crate::runtime;
use crate::telemetry::Telemetry;

/// How soon a change that another replica makes is noticed.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

pub(crate) struct Questions {
    cluster: Arc<Cluster>,
    registry: Arc<Registry>,
    telemetry: Arc<Telemetry>,
    outbox: Outbox,
    /// The ids of questions that this gateway has just closed or opened again.
    changed: broadcast::Sender<String>,
}

/// The summary of a turn that may have asked, from the store that decides whether its question is open.
#[derive(Clone)]
pub(crate) struct Asked {
    pub(crate) turn: Record,
    pub(crate) is_durable: bool,
}

/// Wakes one who waits for a question to change. It is made before the first look, so that no change is missed.
pub(in crate::conversation) struct Changes {
    id: String,
    changed: broadcast::Receiver<String>,
    backoff: Backoff,
}

impl Changes {
    /// Returns when the question has changed, or may have.
    pub(in crate::conversation) async fn next(&mut self) {
        let this_one = async { while self.changed.recv().await.is_ok_and(|id| id != self.id) {} };
        _ = timeout(self.backoff.next(), this_one).await;
    }
}

impl Questions {
    pub(super) fn new(
        cluster: Arc<Cluster>,
        registry: Arc<Registry>,
        telemetry: Arc<Telemetry>,
        outbox: Outbox,
    ) -> Arc<Questions> {
        let questions =
            Arc::new(Questions { cluster, registry, telemetry, outbox, changed: broadcast::Sender::new(256) });
        questions.outbox.set_question_handler(Arc::<Questions>::downgrade(&questions));
        questions
    }

    /// Memory decides only until the durable store has taken the question.
    pub(crate) async fn find(&self, id: &str) -> Result<Option<Asked>> {
        let in_memory = self.cluster.keeping(false).store().summary(id).await?;
        if let Some(turn) = in_memory.filter(|turn| !turn.is_tombstone && !turn.has_moved_its_question()) {
            return Ok(Some(Asked { turn, is_durable: false }));
        }
        let Some(store) = self.cluster.durable() else { return Ok(None) };
        Ok(store.summary(id).await?.filter(|turn| !turn.is_tombstone).map(|turn| Asked { turn, is_durable: true }))
    }

    pub(in crate::conversation) fn changes(&self, id: &str) -> Changes {
        let backoff = Backoff::between(Duration::from_millis(50), LOOK_AGAIN);
        Changes { id: id.to_owned(), changed: self.changed.subscribe(), backoff }
    }

    fn approvers(&self, agent: &str) -> Vec<String> {
        self.registry.get(agent).config.approvers.clone()
    }

    /// Replaces the closing that `asked` shows. False if that has changed meanwhile.
    async fn swap(&self, asked: &Asked, new: Option<&Closing>, jobs: &[Job]) -> Result<bool> {
        let (Asked { turn, is_durable }, encoded) = (asked, new.map(|new| Bytes::from(new.encode_to_vec())));
        let (keeping, jobs) = (self.cluster.keeping(*is_durable), if *is_durable { jobs } else { &[] });
        let is_swapped =
            keeping.store().swap_closing(turn.id(), &turn.closed_by, &encoded.unwrap_or_default(), jobs).await?;
        if is_swapped {
            _ = self.changed.send(turn.id().to_owned());
        }
        Ok(is_swapped)
    }

    /// Closes a question for good, with the jobs that follow from that. False if it has changed meanwhile.
    async fn close(&self, asked: &Asked, closing: Closing, mut jobs: Vec<Job>) -> Result<bool> {
        let (turn, closing) = (&asked.turn, Closing { is_tentative: false, nonce: runtime::random(), ..closing });
        let offers_push =
            self.registry.get(&turn.delegation.agent).config.expose.as_ref().is_none_or(|it| !it.push_hosts.is_empty());
        if !turn.served_task_id.is_empty() && offers_push {
            jobs.push(Job::webhooks(turn.id(), &turn.delegation.agent, runtime::micros()));
        }
        if !self.swap(asked, Some(&closing), &jobs).await? {
            return Ok(false);
        }
        self.telemetry.question_closed(turn, &closing);
        for job in jobs {
            match job.kind() {
                JobKind::Webhooks | JobKind::News if asked.is_durable => self.outbox.look_now(),
                JobKind::CancelTask => {
                    // If this fails, the job still records how it ends.
                    _ = self.cluster.set_remote_cancel(turn.id(), asked.is_durable, RemoteCancel::Pending).await;
                    self.outbox.deliver(job, asked.is_durable, None);
                }
                _ => self.outbox.deliver(job, asked.is_durable, None),
            }
        }
        if asked.is_durable {
            // If this fails, the job comes due and finds nothing to do.
            _ = self.cluster.store_of_detached().finish_job(&expiry_job(turn)).await;
        }
        Ok(true)
    }

    /// Closes an open question with no answer, and cancels its task and whatever runs or waits below it. `by` is unset
    /// if the gateway does it. Fails with `Reason::QuestionClosed`.
    pub(crate) async fn abandon(&self, id: &str, state: QuestionState, by: Option<&Caller>) -> Result<()> {
        let (caller, user) = by.map(|by| (by.name.clone(), by.user.clone())).unwrap_or_default();
        let resolution = Some(Resolution { time: Some(runtime::now().into()), caller, user, ..Resolution::default() });
        let closing = Closing { state: state.into(), resolution, ..Closing::default() };
        loop {
            let asked = self.find_open(id).await?;
            let jobs = self.cancels_of(&asked).into_iter().chain(News::of_end().job(&asked.turn));
            if self.close(&asked, closing.clone(), jobs.collect()).await? {
                return Ok(());
            }
        }
    }

    /// Like [`abandon`](Self::abandon), where it is no failure if there is no open question.
    pub(crate) async fn abandon_if_open(&self, id: &str, state: QuestionState, by: Option<&Caller>) -> Result<()> {
        match self.abandon(id, state, by).await {
            Err(error) if matches!(error.reason(), Reason::QuestionClosed | Reason::UnknownDelegation) => Ok(()),
            result => result,
        }
    }

    fn cancels_of(&self, Asked { turn, is_durable }: &Asked) -> Vec<Job> {
        let (it, mut jobs) = (&turn.delegation, Vec::new());
        if self.registry.get(&it.agent).keeps_tasks() && !it.task_id.is_empty() {
            jobs.push(CancelTask::of(turn, *is_durable).job(turn));
        }
        for child in it.lanes.iter().filter(|lane| lane.id == lane.delegation_id) {
            if child.state().is_question() {
                jobs.push(withdrawal_job(&child.id));
            } else if !child.state().is_settled() {
                jobs.push(outbox::cancel_delegation(&child.id, true));
            }
        }
        jobs
    }

    /// An answer that is known not to have arrived does not count. Fails with `Reason::QuestionClosed`.
    async fn find_open(&self, id: &str) -> Result<Asked> {
        let find = async || self.find(id).await?.ok_or_else(|| unknown_question(id));
        let mut asked = find().await?;
        if asked.turn.closing().is_some_and(|closing| closing.is_tentative) {
            // If nothing is learned in time, the answer stands for now.
            _ = timeout(answering::INQUIRY, self.review(&asked)).await;
            asked = find().await?;
        }
        match asked.turn.closing() {
            Some(closing) => Err(closed(&asked.turn, &closing)),
            None if asked.turn.has_asked() || asked.turn.delegation.state().is_question() => Ok(asked),
            None => Err(unknown_question(id)),
        }
    }
}

fn unknown_question(id: &str) -> Error {
    let message = format!("no question {} waits for you; the inbox lists those that do", crate::error::quoted(id));
    Error::new(Reason::UnknownDelegation, message)
}

/// How a question was closed, by whom and when: the end of a sentence about it.
fn what_closed(closing: &Closing) -> String {
    let Resolution { time, caller, .. } = closing.resolution.clone().unwrap_or_default();
    let what = match closing.state() {
        QuestionState::Withdrawn => "was withdrawn",
        QuestionState::Expired => "expired",
        _ => "was answered",
    };
    let by = if caller.is_empty() { String::new() } else { format!(" by caller {caller:?}") };
    let at = time.map(|time| format!(" at {}", prost_types::Timestamp { nanos: 0, ..time })).unwrap_or_default();
    format!("{what}{by}{at}")
}

fn closed(turn: &Record, closing: &Closing) -> Error {
    let error = Error::new(Reason::QuestionClosed, format!("its question {}; nothing was sent", what_closed(closing)));
    error.of_agent(&turn.delegation.agent).with("delegation_id", turn.id()).with("task_id", &turn.delegation.task_id)
}

/// A turn's question as callers see it. `outcome` is the whole one, where `turn` may be a summary.
fn shown(turn: &Record, outcome: Outcome) -> Question {
    let it = &turn.delegation;
    let (seconds, micros) = (turn.question_expiry / 1_000_000, turn.question_expiry % 1_000_000);
    Question {
        id: it.id.clone(),
        agent: it.agent.clone(),
        question: outcome.question,
        input_request: outcome.input_request,
        ancestors: turn.ancestors.iter().map(|above| above.ancestor.clone()).collect(),
        state: outcome.state,
        caller: turn.caller.clone(),
        user: it.user.clone(),
        create_time: turn.asked_at,
        expire_time: Some(prost_types::Timestamp { seconds, nanos: micros as i32 * 1000 }),
        task_id: outcome.task_id,
        context_id: outcome.context_id,
        trace_id: it.trace_id.clone(),
    }
}
