//! The tasks that Baton serves. A task is a series of detached delegations, its turns: one that ends in a question is
//! followed by the one that answers it.

mod excerpt;
mod list;
mod stored;
mod transcript;

use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use uuid::Uuid;

pub(crate) use self::list::{TaskFilter, TaskPage};
use self::stored::MAX_TURNS;
pub(crate) use self::stored::{ServedTask, StoredTasks, Turn};
use super::questions::Questions;
use super::webhooks::{Webhook, Webhooks};
use crate::admission::{Admission, Origin};
use crate::agents::Registry;
use crate::backoff::Backoff;
use crate::caller::Caller;
use crate::delegation::Events;
use crate::engine::Lookup;
use crate::error::{Error, Reason, Result};
use crate::outbox::Outbox;
use crate::proto::{DelegateRequest, QuestionState, State};
use crate::shutdown::{Shutdown, shutting_down};
use crate::telemetry::audit::audit;

const MAX_REFERENCES: usize = 32;

/// Why a task cannot be continued or canceled.
#[derive(Debug)]
pub(crate) enum TaskError {
    Ended(State),
    /// It has asked no question.
    StillWorking,
    /// Its question has just been answered or withdrawn, or has expired.
    Closed(Error),
    /// It has this many turns, which is the most.
    TooManyTurns(u32),
    Failed(Error),
}

impl From<Error> for TaskError {
    fn from(error: Error) -> TaskError {
        TaskError::Failed(error)
    }
}

/// A turn that has just been recorded.
pub(crate) struct Begun {
    pub(crate) task_id: String,
    pub(crate) context_id: String,
    pub(crate) events: Events,
}

/// Starts, continues and cancels served tasks.
pub(crate) struct Tasks {
    stored: StoredTasks,
    webhooks: Arc<Webhooks>,
    admission: Arc<Admission>,
    lookup: Arc<Lookup>,
    questions: Arc<Questions>,
    shutdown: Shutdown,
}

impl Tasks {
    pub(crate) fn new(
        stored: StoredTasks,
        registry: Arc<Registry>,
        admission: Arc<Admission>,
        lookup: Arc<Lookup>,
        questions: Arc<Questions>,
        outbox: Outbox,
        shutdown: Shutdown,
    ) -> Tasks {
        let webhooks = Arc::new(Webhooks::new(stored.clone(), registry, outbox));
        Tasks { stored, webhooks, admission, lookup, questions, shutdown }
    }

    pub(crate) fn stored(&self) -> &StoredTasks {
        &self.stored
    }

    pub(crate) fn webhooks(&self) -> &Arc<Webhooks> {
        &self.webhooks
    }

    /// Starts a task with its first turn, or answers the question that `waiting` has asked. It is not stopped halfway
    /// if the caller leaves.
    pub(crate) async fn begin_turn(
        self: &Arc<Self>,
        origin: Origin,
        request: DelegateRequest,
        waiting: Option<ServedTask>,
        webhook: Option<Webhook>,
    ) -> Result<Begun, TaskError> {
        let begun = self.shutdown.spawn(self.clone().record_turn(origin, request, waiting, webhook));
        begun.await.map_err(|_| shutting_down())?
    }

    async fn record_turn(
        self: Arc<Self>,
        mut origin: Origin,
        mut request: DelegateRequest,
        waiting: Option<ServedTask>,
        webhook: Option<Webhook>,
    ) -> Result<Begun, TaskError> {
        let (caller, agent) = (origin.caller.clone(), request.agent.clone());
        let (task_id, context_id) = match &waiting {
            Some(task) => (task.id.clone(), task.context_id.clone()),
            None if request.context_id.is_empty() => (Uuid::now_v7().to_string(), Uuid::now_v7().to_string()),
            None => (Uuid::now_v7().to_string(), request.context_id.clone()),
        };
        origin.options.served_task_id.clone_from(&task_id);
        origin.options.begins_context = waiting.is_none() && request.context_id.is_empty();
        request.detach = true;
        request.context_id.clone_from(&context_id);
        request.reference_task_ids = self.as_the_agent_knows(&caller, &agent, &request.reference_task_ids).await?;
        if let Some(task) = &waiting {
            task.check_waiting()?;
            task.last().follow_up_with(&mut request);
            origin.options.question_id.clone_from(&task.last().id);
        }
        let sealed = match webhook {
            Some(webhook) => Some(self.webhooks.prepare(&agent, &task_id, waiting.as_ref(), webhook).await?),
            None => None,
        };
        // A task that is under way may be given a webhook at any moment.
        let may_be_owed = sealed.is_some() || (waiting.is_some() && self.webhooks.are_offered(&agent));
        let intent = match may_be_owed {
            true => Some(self.webhooks.intend(&caller.name, &agent, &task_id, sealed).await?),
            false => None,
        };

        let started = self.admission.stream(origin, request).await;
        // A record that the store did not confirm may yet land, and then the intent is needed.
        let may_land = |error: &Error| matches!(error.reason(), Reason::JournalUnavailable | Reason::DeadlineExceeded);
        let failure_may_land = started.as_ref().err().map(may_land);
        match (intent, failure_may_land) {
            (Some(intent), None) => self.webhooks.fulfil(intent).await,
            (Some(intent), Some(false)) => self.webhooks.withdraw(intent).await,
            _ => {}
        }
        let events = started.map_err(|error| match error.reason() {
            Reason::QuestionClosed => TaskError::Closed(error),
            _ => error.into(),
        })?;
        // The task still waits, and so has not failed with this turn.
        if let Some(task) = &waiting
            && self.questions.has_reopened(&task.last().id, events.delegation_id()).await
        {
            let unsent = || Error::new(Reason::AgentUnavailable, "the answer did not reach the agent; send it again");
            return Err(events.try_for_each(|_| async { Ok(()) }).await.err().unwrap_or_else(unsent).into());
        }
        Ok(Begun { task_id, context_id, events })
    }

    /// The agent's own ids for served tasks. Any other id is passed on as it is.
    async fn as_the_agent_knows(&self, caller: &Caller, agent: &str, task_ids: &[String]) -> Result<Vec<String>> {
        if task_ids.len() > MAX_REFERENCES {
            let message = format!("message.referenceTaskIds names at most {MAX_REFERENCES} tasks");
            return Err(Error::new(Reason::InvalidRequest, message));
        }
        let mut known = Vec::with_capacity(task_ids.len());
        for id in task_ids {
            known.push(match self.stored.load_own(caller, agent, id).await {
                Err(error) if error.reason() == Reason::TaskNotFound => id.clone(),
                task => task?.last().agents_task_id.clone(),
            });
        }
        known.retain(|id| !id.is_empty());
        Ok(known)
    }

    /// Cancels a task that is working or waiting, and returns it so. It is not stopped halfway if the caller leaves.
    pub(crate) async fn cancel(
        self: &Arc<Self>,
        caller: Arc<Caller>,
        task: ServedTask,
    ) -> Result<ServedTask, TaskError> {
        if task.has_ended() {
            return Err(TaskError::Ended(task.state()));
        }
        let task = self.shutdown.spawn(self.clone().end(caller, task)).await.map_err(|_| shutting_down())??;
        if task.state() == State::Canceled { Ok(task) } else { Err(TaskError::Ended(task.state())) }
    }

    /// The turn may end in a question, or the question be answered, while this is under way.
    async fn end(self: Arc<Self>, caller: Arc<Caller>, mut task: ServedTask) -> Result<ServedTask> {
        let mut backoff = Backoff::up_to(Duration::from_secs(1));
        while !task.has_ended() {
            backoff.wait().await;
            let id = &task.last().id;
            self.lookup.cancel(&caller, id).await?;
            if task.state().is_question() {
                self.questions.abandon_if_open(id, QuestionState::Withdrawn, Some(&caller)).await?;
                audit!(&caller, "withdraw", delegation_id = id);
            }
            task = self.stored.reload(&task).await?;
        }
        Ok(task)
    }

    /// Waits until a task that has asked a question has another turn or is canceled, and returns it so.
    pub(crate) async fn until_moved(&self, waiting: &ServedTask) -> Result<ServedTask> {
        let mut changes = self.questions.changes(&waiting.last().id);
        loop {
            let task = self.stored.reload(waiting).await?;
            if task.last().id != waiting.last().id || task.canceled.is_some() {
                return Ok(task);
            }
            if self.shutdown.until_draining(changes.next()).await.is_none() {
                return Err(Error::new(Reason::ShuttingDown, "the gateway is stopping; subscribe again"));
            }
        }
    }
}

impl ServedTask {
    /// Fails unless it can take another turn.
    pub(crate) fn check_waiting(&self) -> Result<(), TaskError> {
        match self.state() {
            state if self.has_ended() => Err(TaskError::Ended(state)),
            state if !state.is_question() => Err(TaskError::StillWorking),
            _ if self.turn_count() >= MAX_TURNS => Err(TaskError::TooManyTurns(MAX_TURNS)),
            _ => Ok(()),
        }
    }
}
