//! `wait_for_answer`: a call that goes on past a question, with the turn that answers it.
//!
//! Each turn is a delegation of its own, and between two nothing runs. So a wait holds no connection to the agent and no
//! place in a quota, and a retry on any gateway finds the same turns in the journal.

mod stream;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{Asked, Questions, unknown_question};
use crate::backoff::Backoff;
use crate::cluster::Presence;
use crate::error::{Error, Reason, Result};
use crate::outbox;
use crate::payload::Shared;
use crate::proto::{self, Delegation, Outcome, QuestionState, State};
use crate::runtime;
use crate::shutdown::{Shutdown, shutting_down};

/// How long the end of a wait gives the store to take note of it.
const FAREWELL: Duration = Duration::from_secs(1);
/// How long a question may be missing from the store, since after a failover its owner may yet store it again.
const FORGOTTEN: Duration = Duration::from_secs(3);
/// How long the store is tried, to withdraw the question of a caller that has left.
const OUTAGE: Duration = Duration::from_secs(600);

pub(crate) struct Waiting {
    questions: Arc<Questions>,
    shutdown: Shutdown,
}

/// What a wait has come to.
enum Sequel {
    /// The id of the turn that answers.
    Turn(String),
    /// There is none, and this takes the place of its outcome.
    End(Box<Outcome>),
}

fn ending(asked: &Delegation, state: State, error: proto::Error) -> Sequel {
    let (task_id, context_id) = (asked.task_id.clone(), asked.context_id.clone());
    Sequel::End(Box::new(Outcome {
        state: state.into(),
        error: Some(error),
        task_id,
        context_id,
        ..Outcome::default()
    }))
}

fn unanswered(agent: &str) -> Error {
    let message = "nobody answered its question in time; if people need longer, raise `timeout`";
    Error::new(Reason::DeadlineExceeded, message).of_agent(agent)
}

impl Waiting {
    pub(crate) fn new(questions: Arc<Questions>, shutdown: Shutdown) -> Arc<Waiting> {
        Arc::new(Waiting { questions, shutdown })
    }

    /// Goes on from a turn's outcome to one that is no question.
    pub(crate) async fn outcome(&self, mut turn: Shared<Delegation>, deadline: Instant) -> Result<Shared<Delegation>> {
        while turn.message.state().is_question() {
            match self.sequel(&turn.message.id, deadline).await? {
                Sequel::Turn(id) => turn = self.questions.cluster.outcome(&id, None, deadline).await?,
                Sequel::End(outcome) => {
                    let it = &mut turn.message;
                    if let Ok(Some(Asked { turn: closed, .. })) = self.questions.find(&it.id).await {
                        (it.question_state, it.resolution) =
                            (closed.delegation.question_state, closed.delegation.resolution);
                    }
                    (it.state, it.outcome) = (outcome.state, Some(*outcome));
                    return Error::ending(it).map_or(Ok(turn), Err);
                }
            }
        }
        Ok(turn)
    }

    /// Waits until a question is closed for good. It sits out a failure of the store.
    async fn sequel(&self, id: &str, deadline: Instant) -> Result<Sequel> {
        let (mut changes, mut last_seen) = (self.questions.changes(id), None);
        let closed = async {
            let mut missing_since = None;
            loop {
                match self.questions.find(id).await {
                    Ok(Some(Asked { turn, .. })) => {
                        let closing = turn.closing().filter(|closing| !closing.is_tentative);
                        let (asked, _) = last_seen.insert((turn.delegation, turn.question_expiry));
                        match closing.map(|closing| (closing.state(), closing.resolution.unwrap_or_default())) {
                            Some((QuestionState::Answered, it)) => return Ok(Sequel::Turn(it.delegation_id)),
                            Some((QuestionState::Expired, _)) => {
                                return Ok(ending(asked, State::Failed, (&unanswered(&asked.agent)).into()));
                            }
                            Some(_) => {
                                let error = proto::Error::canceled("its question was withdrawn");
                                return Ok(ending(asked, State::Canceled, error));
                            }
                            None => missing_since = None,
                        }
                    }
                    Ok(None) if missing_since.get_or_insert_with(Instant::now).elapsed() > FORGOTTEN => {
                        return Err(unknown_question(id));
                    }
                    Err(error) if error.reason() != Reason::JournalUnavailable => return Err(error),
                    Ok(None) | Err(_) => {}
                }
                changes.next().await;
            }
        };
        match self.shutdown.until_draining(timeout_at(deadline, closed)).await {
            // The question stays open, and a retry on the next gateway waits on.
            None => Err(shutting_down().with("delegation_id", id)),
            Some(Ok(sequel)) => sequel,
            Some(Err(_)) => {
                let (asked, expiry) = last_seen.unwrap_or_default();
                // A retry may have less time than the question has. If this fails, the outbox does it.
                if expiry <= runtime::micros() + runtime::in_micros(FAREWELL) {
                    _ = timeout(FAREWELL, self.questions.abandon_if_open(id, QuestionState::Expired, None)).await;
                }
                Err(unanswered(&asked.agent).with("delegation_id", id).with("task_id", &asked.task_id))
            }
        }
    }

    /// Extends an attached caller's presence over all the turns that follow `id`. When the last such caller on any
    /// replica leaves before `is_over` is set, the open question is withdrawn, or the running turn canceled.
    pub(crate) fn attend(self: &Arc<Self>, id: &str, first: Presence, is_over: Arc<AtomicBool>) -> Presence {
        let (waiting, id, (presence, left)) = (self.clone(), id.to_owned(), oneshot::channel());
        let wait = self.questions.cluster.note_wait(&id);
        runtime::spawn(async move {
            let lets_go = left.await.is_ok();
            if lets_go {
                first.let_go()
            } else {
                drop(first)
            }
            drop(wait);
            if !lets_go && !is_over.load(Relaxed) && !waiting.shutdown.is_draining() {
                waiting.shutdown.clone().spawn(waiting.give_up(id));
            }
        });
        Presence::Remote(presence)
    }

    async fn give_up(self: Arc<Self>, first: String) {
        let until = Instant::now() + OUTAGE;
        // A turn may ask just as it is stopped, and an answer that is stopped unsent opens its question again.
        for _ in 0..2 {
            let mut backoff = Backoff::up_to(Duration::from_secs(2));
            while let Err(error) = self.stop_latest_turn(&first).await {
                if error.reason() == Reason::JournalUnavailable
                    && Instant::now() < until
                    && !self.shutdown.is_draining()
                {
                    backoff.wait().await;
                    continue;
                }
                tracing::warn!(delegation_id = first, %error, "a question that its caller has left will only expire");
                break;
            }
            sleep(FAREWELL / 2).await;
        }
    }

    /// Does nothing while another call waits.
    async fn stop_latest_turn(&self, first: &str) -> Result<()> {
        if self.questions.cluster.is_waited_for(first).await? {
            return Ok(());
        }
        let mut id = first.to_owned();
        while let Some(Asked { turn, .. }) = self.questions.find(&id).await? {
            match turn.closing().and_then(|closing| closing.resolution) {
                Some(resolution) if !resolution.delegation_id.is_empty() => id = resolution.delegation_id,
                // The first turn has a presence of its own.
                _ if turn.delegation.outcome.is_none() && id != first => {
                    self.questions.outbox.deliver(outbox::cancel_delegation(&id, false), false, None);
                    break;
                }
                _ => return self.questions.abandon_if_open(&id, QuestionState::Withdrawn, None).await,
            }
        }
        Ok(())
    }
}
