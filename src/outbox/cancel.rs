//! The outbox's cancels: of an agent's task, and of a delegation. Their bodies are stored: never reuse or renumber a tag.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http::HeaderMap;
use parking_lot::Mutex;
use prost::Message as _;
use tokio::time::timeout;

use super::{Attempt, Handler, OWN_LEASE, Vault, age_of};
use crate::agents::{Agent, CallContext, Frames, LOST_AFTER, Outgoing, Registry, Route, Router};
use crate::backoff::Backoff;
use crate::cluster::Cluster;
use crate::error::{Error, Reason, Result};
use crate::journal::{Job, JobKind, Record};
use crate::proto::{Message, RemoteCancel};
use crate::runtime::{self, in_micros};
use crate::telemetry::Telemetry;

/// After a stop, how long an agent gets to name the task that must be canceled.
pub(crate) const NAMING_PATIENCE: Duration = Duration::from_secs(30);
/// The longest that one attempt may wait for the agent, and for a look at the journal.
const ATTEMPT: Duration = Duration::from_secs(8);
const LOOK: Duration = Duration::from_millis(500);

/// The body of a job that cancels an agent's task.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct CancelTask {
    /// Empty while the agent has not named it. It is then looked for by its message.
    #[prost(string, tag = "1")]
    pub(crate) task_id: String,
    #[prost(string, tag = "2")]
    pub(crate) context_id: String,
    #[prost(string, tag = "3")]
    pub(crate) message_id: String,
    #[prost(string, tag = "4")]
    pub(crate) conversation: String,
    /// The delegation is in the durable store.
    #[prost(bool, tag = "5")]
    pub(crate) is_durable: bool,
    /// Another replica has the delegation. The task is left alone if that replica knows of it.
    #[prost(bool, tag = "6")]
    pub(crate) unless_followed: bool,
    /// The agent has shown that nothing runs, and only that is left to be recorded.
    #[prost(bool, tag = "7")]
    pub(crate) is_gone: bool,
    /// The [`Route`] to the process that has the task.
    #[prost(bytes = "bytes", tag = "8")]
    pub(crate) route: Bytes,
    /// As in the record.
    #[prost(bytes = "bytes", tag = "30")]
    pub(crate) kept_headers: Bytes,
}

impl CancelTask {
    /// For the task of this delegation.
    pub(crate) fn of(record: &Record, is_durable: bool) -> CancelTask {
        CancelTask {
            task_id: record.delegation.task_id.clone(),
            context_id: record.delegation.context_id.clone(),
            message_id: record.message_id.clone(),
            conversation: record.conversation.clone(),
            route: Route::of(record).to_bytes(),
            kept_headers: record.kept_headers.clone(),
            is_durable,
            ..CancelTask::default()
        }
    }

    /// The way to the task for a process that did not start it.
    pub(crate) fn router(&self, registry: &Arc<Registry>, agent: Arc<Agent>, headers: HeaderMap) -> Router {
        let call = CallContext {
            headers: Arc::new(headers),
            conversation: self.conversation.clone(),
            ..CallContext::default()
        };
        let router = Router::new(registry.clone(), agent, call, LOST_AFTER).resumed(Route::read(&self.route));
        router.end();
        router
    }

    pub(crate) fn job(&self, record: &Record) -> Job {
        let (now, whose) = (runtime::micros(), if self.unless_followed { "stale-task" } else { "task" });
        let naming = if self.task_id.is_empty() { NAMING_PATIENCE } else { Duration::ZERO };
        Job {
            id: format!("{whose}/{}/{}", record.id(), self.message_id),
            delegation_id: record.id().to_owned(),
            agent: record.delegation.agent.clone(),
            kind: JobKind::CancelTask.into(),
            created: now,
            due: now + in_micros(OWN_LEASE + naming),
            body: self.encode_to_vec().into(),
        }
    }

    pub(crate) fn into_body_of(self, job: Job) -> Job {
        Job { body: self.encode_to_vec().into(), ..job }
    }
}

/// What the process that started a task has, and the journal has not.
pub(crate) struct Session {
    /// With the headers and the cookies of the call.
    pub(crate) router: Arc<Router>,
    /// Some agents freeze a task whose client has gone, so its stream stays open for the first attempt.
    pub(crate) stream: Option<Frames>,
}

pub(super) struct TaskCanceler {
    registry: Arc<Registry>,
    cluster: Arc<Cluster>,
    telemetry: Arc<Telemetry>,
    vault: Arc<Vault>,
    session: Option<Arc<Router>>,
    stream: Mutex<Option<Frames>>,
}

fn body_of(job: &Job) -> Result<CancelTask> {
    CancelTask::decode(job.body.clone()).map_err(|_| Error::new(Reason::JournalDamaged, "the stored cancel is damaged"))
}

impl TaskCanceler {
    pub(super) fn new(
        registry: &Arc<Registry>,
        cluster: &Arc<Cluster>,
        telemetry: &Arc<Telemetry>,
        vault: &Arc<Vault>,
        session: Option<Session>,
    ) -> TaskCanceler {
        let (session, stream) = session.map(|Session { router, stream }| (router, stream)).unzip();
        let (registry, cluster, telemetry) = (registry.clone(), cluster.clone(), telemetry.clone());
        TaskCanceler {
            registry,
            cluster,
            telemetry,
            vault: vault.clone(),
            session,
            stream: Mutex::new(stream.flatten()),
        }
    }

    /// The record of the run that the job is about.
    async fn record(&self, job: &Job, cancel: &CancelTask) -> Result<Option<Record>> {
        let slow = |_| Err(Error::new(Reason::JournalUnavailable, "the journal does not answer"));
        let found = timeout(LOOK, self.cluster.find_stored(&job.delegation_id)).await.unwrap_or_else(slow)?;
        Ok(found.map(|(record, _)| record).filter(|record| record.message_id == cancel.message_id))
    }

    /// What the journal says of the job, if it settles this attempt.
    async fn consult_journal(&self, job: &Job, cancel: &CancelTask) -> Option<Attempt> {
        if !cancel.unless_followed {
            let record = self.record(job, cancel).await.ok()??;
            return (record.delegation.remote_cancel() == RemoteCancel::Confirmed).then_some(Attempt::Done);
        }
        match self.record(job, cancel).await {
            Err(error) => Some(Attempt::Retry(error)),
            Ok(Some(record)) if !record.delegation.task_id.is_empty() => Some(Attempt::Done),
            Ok(Some(record)) if !record.has_ended() => {
                Some(Attempt::Retry(Error::new(Reason::DeliveryUnknown, "its new owner has yet to find the task")))
            }
            Ok(_) => None,
        }
    }
}

#[async_trait]
impl Handler for TaskCanceler {
    async fn attempt(&self, job: &mut Job) -> Attempt {
        let _open = self.stream.lock().take();
        let mut cancel = match body_of(job) {
            Ok(cancel) if cancel.is_gone => return Attempt::Done,
            Ok(cancel) => cancel,
            Err(error) => return Attempt::GiveUp(error),
        };
        if (self.session.is_none() || cancel.unless_followed)
            && let Some(attempt) = self.consult_journal(job, &cancel).await
        {
            // Whoever saw to the task has reported on it.
            if matches!(attempt, Attempt::Done) {
                job.body.clear();
            }
            return attempt;
        }
        let router = self.session.clone().unwrap_or_else(|| {
            let agent = self.registry.get(&job.agent);
            let headers = self.vault.open_headers(&agent, &cancel.kept_headers);
            Arc::new(cancel.router(&self.registry, agent, headers))
        });
        let stopped = timeout(ATTEMPT, stop(&router, &mut cancel)).await;
        job.body = cancel.encode_to_vec().into();
        match stopped.unwrap_or_else(|_| Err(Error::new(Reason::AgentUnavailable, "it did not answer"))) {
            Ok(()) => Attempt::Done,
            Err(error) if error.reason() == Reason::DeliveryUnknown && age_of(job) < NAMING_PATIENCE => {
                Attempt::Retry(error)
            }
            Err(error) if error.reason().is_transient() || error.reason() == Reason::UnknownAgent => {
                Attempt::Retry(error)
            }
            Err(error) => Attempt::GiveUp(error),
        }
    }

    async fn settle(&self, job: &Job, result: Result<()>) -> Result<()> {
        if job.body.is_empty() {
            return Ok(());
        }
        let cancel = body_of(job).unwrap_or_default();
        // The replica that has the delegation reports what it cannot stop.
        if cancel.unless_followed && (cancel.task_id.is_empty() || self.record(job, &cancel).await?.is_none()) {
            return Ok(());
        }
        if let Err(error) = &result {
            let (agent, delegation_id, task_id) = (&job.agent, &job.delegation_id, &cancel.task_id);
            tracing::warn!(agent, delegation_id, task_id, %error, "could not cancel the task, which may still be running");
        }
        self.telemetry.remote_cancel_ended(&job.agent, result.is_ok());
        self.cluster.set_remote_cancel(&job.delegation_id, cancel.is_durable, state_after(result.is_ok())).await
    }

    async fn restate(&self, job: &Job, has_succeeded: bool) -> Result<()> {
        let cancel: CancelTask = body_of(job).unwrap_or_default();
        if !cancel.is_durable || cancel.unless_followed {
            return Ok(());
        }
        self.cluster.set_remote_cancel(&job.delegation_id, true, state_after(has_succeeded)).await
    }
}

fn state_after(has_succeeded: bool) -> RemoteCancel {
    if has_succeeded { RemoteCancel::Confirmed } else { RemoteCancel::Failed }
}

/// Succeeds if the agent takes the cancel, or the task is over.
async fn stop(router: &Router, cancel: &mut CancelTask) -> Result<()> {
    let is_over = |task: &crate::proto::Task| {
        task.status.as_ref().is_some_and(|status| status.state().is_settled() && !status.state().is_question())
    };
    if cancel.task_id.is_empty() {
        let (message_id, context_id) = (cancel.message_id.clone(), cancel.context_id.clone());
        let sent =
            Outgoing { message: Message { message_id, context_id, ..Message::default() }, ..Outgoing::default() };
        match router.find(&sent).await?.filter(|task| !task.id.is_empty()) {
            Some(task) if is_over(&task) => return Ok(()),
            Some(task) => cancel.task_id = task.id,
            None => return Err(Error::new(Reason::DeliveryUnknown, "the agent never named a task")),
        }
    }
    let refusal = match router.cancel(&cancel.task_id).await {
        Err(error) if error.reason() == Reason::AgentUnreachable => return Err(error),
        Err(error) if error.reason() != Reason::TaskNotFound => error,
        _ => return Ok(()),
    };
    // Agents refuse to cancel a task that has ended, each with an error of its own.
    match router.get(&cancel.task_id).await {
        Ok(task) if is_over(&task) => Ok(()),
        Err(error) if error.reason() == Reason::TaskNotFound => Ok(()),
        Err(error) if error.reason().is_transient() => Err(error),
        _ => Err(refusal),
    }
}

/// The body of a job that cancels a delegation.
#[derive(Clone, PartialEq, prost::Message)]
struct CancelDelegation {
    #[prost(bool, tag = "1")]
    with_parent: bool,
}

/// A job that tells a delegation's owner to stop it, until its record says that it has ended.
pub(crate) fn cancel_delegation(id: &str, with_parent: bool) -> Job {
    let now = runtime::micros();
    Job {
        id: format!("delegation/{id}"),
        delegation_id: id.to_owned(),
        agent: String::new(),
        kind: JobKind::CancelDelegation.into(),
        created: now,
        due: now + in_micros(OWN_LEASE),
        body: CancelDelegation { with_parent }.encode_to_vec().into(),
    }
}

pub(super) struct DelegationCanceler(pub(super) Arc<Cluster>);

#[async_trait]
impl Handler for DelegationCanceler {
    async fn attempt(&self, job: &mut Job) -> Attempt {
        let CancelDelegation { with_parent } = CancelDelegation::decode(job.body.clone()).unwrap_or_default();
        let (id, mut backoff) = (&job.delegation_id, Backoff::between(LOOK / 20, LOOK));
        let ended = async {
            let asked = self.0.ask_to_cancel(id, with_parent).await;
            while self.0.find_summary(id).await?.is_some_and(|(record, _)| !record.has_ended()) {
                asked.clone()?;
                backoff.wait().await;
            }
            Ok(())
        };
        let slow = |_| Err(Error::new(Reason::JournalUnavailable, "no gateway has ended the delegation"));
        timeout(2 * LOOK, ended).await.unwrap_or_else(slow).map_or_else(Attempt::Retry, |()| Attempt::Done)
    }

    async fn settle(&self, job: &Job, result: Result<()>) -> Result<()> {
        if let Err(error) = result {
            tracing::warn!(delegation_id = job.delegation_id, %error, "could not cancel a delegation");
        }
        Ok(())
    }
}
