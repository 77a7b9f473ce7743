//! Delivers notifications, at least once. Each attempt reads everything afresh, so that a webhook that was deleted, or a
//! host that is no longer allowed, gets nothing.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::join_all;
use http::HeaderValue;
use http::header::CONTENT_TYPE;
use prost::Message as _;
use tokio::sync::OnceCell;

use super::job::{self, Body};
use super::{Sealed, TOLD, Webhook, Webhooks, sealed_in};
use crate::cluster::unknown;
use crate::conversation::tasks::ServedTask;
use crate::error::{Error, Reason, Result};
use crate::journal::Job;
use crate::locks::Locks;
use crate::net;
use crate::outbox::{Attempt, Handler, age_of};
use crate::runtime::in_micros;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
const GIVE_UP: Duration = Duration::from_secs(3600);
/// How long the change that an intent stands for may take to reach the store.
const INTENT_PATIENCE: Duration = Duration::from_secs(60);
/// How often a running turn is looked at, since a replica of format 1 wakes no job when it ends one. It
/// is less than the time for which a job is claimed, so that the two never give the same `due`.
const LOOK_AGAIN: Duration = Duration::from_secs(20);

/// Writes a task in the protocol that its webhooks were set in.
#[async_trait]
pub(crate) trait Notifier: Send + Sync {
    async fn write(&self, task: &ServedTask, legacy: bool) -> Result<Notification>;
}

/// The body of a request to a webhook.
pub(crate) struct Notification {
    pub(crate) media_type: &'static str,
    pub(crate) body: Bytes,
}

/// A task in each version, written once for all its webhooks.
#[derive(Default)]
struct Written {
    current: OnceCell<Notification>,
    legacy: OnceCell<Notification>,
}

/// The outbox's handler of webhooks.
pub(crate) struct Delivery {
    webhooks: Arc<Webhooks>,
    notifier: Box<dyn Notifier>,
    client: OnceLock<Result<net::Client>>,
    /// A job may be woken while it is being done. By taking turns, the two attempts tell a webhook once.
    tasks: Locks,
}

/// What a webhook is told once.
fn news(task: &ServedTask) -> String {
    format!("{} {}", task.last().id, task.state().label())
}

fn is_gone(error: &Error) -> bool {
    matches!(error.reason(), Reason::TaskNotFound | Reason::UnknownDelegation)
}

#[async_trait]
impl Handler for Delivery {
    async fn attempt(&self, job: &mut Job) -> Attempt {
        let Ok(mut body) = Body::decode(job.body.clone()) else {
            return Attempt::GiveUp(Error::new(Reason::JournalDamaged, "the stored job is damaged"));
        };
        let result = match body.is_intent {
            true => self.recover(job, &mut body).await,
            false => self.look_at_task(job, &mut body).await,
        };
        job.body = body.encode_to_vec().into();
        match result {
            Err(error) if error.reason() == Reason::JournalDamaged => Attempt::GiveUp(error),
            Err(error) if !is_gone(&error) => Attempt::Retry(error),
            _ => Attempt::Done,
        }
    }

    async fn settle(&self, job: &Job, result: Result<()>) -> Result<()> {
        let Err(error) = result else { return Ok(()) };
        let Body { task_id, caller, failing, .. } = Body::decode(job.body.clone()).unwrap_or_default();
        // It was the store that failed, and no webhook has had its tries. The job stays.
        if failing.is_empty() && error.reason() == Reason::JournalUnavailable {
            return Err(error);
        }
        tracing::warn!(agent = job.agent, task_id, %error, "gave up on a push notification");
        if failing.is_empty() {
            return Ok(());
        }
        let task = self.webhooks.tasks.load(&caller, &job.agent, &task_id).await?;
        if news(&task) == failing {
            for sealed in self.owed(&task).await? {
                self.mark_told(&task, &sealed).await?;
            }
        }
        Ok(())
    }

    fn patience(&self) -> Duration {
        GIVE_UP
    }
}

impl Delivery {
    pub(super) fn new(webhooks: Arc<Webhooks>, notifier: Box<dyn Notifier>) -> Delivery {
        Delivery { webhooks, notifier, client: OnceLock::new(), tasks: Locks::default() }
    }

    /// Follows an intent through for the process that stored it, which may be dead or only slow.
    async fn recover(&self, job: &Job, intent: &mut Body) -> Result<()> {
        let followed = self.webhooks.follow_through(&job.agent, intent).await.map(drop);
        match age_of(job) < INTENT_PATIENCE {
            true => Err(Error::new(Reason::JournalUnavailable, "the task may yet change")),
            false => followed,
        }
    }

    async fn look_at_task(&self, job: &mut Job, body: &mut Body) -> Result<()> {
        let (tasks, store) = (&self.webhooks.tasks, self.webhooks.tasks.store());
        if body.task_id.is_empty() {
            let turn = store.get(&job.delegation_id).await?.filter(|turn| !turn.served_task_id.is_empty());
            let turn = turn.ok_or_else(|| unknown(&job.delegation_id))?;
            (body.task_id, body.caller) = (turn.served_task_id, turn.caller);
        }
        let _turn = self.tasks.lock(&body.task_id).await;
        let mut task = tasks.load(&body.caller, &job.agent, &body.task_id).await?;
        while !task.state().is_settled() {
            if sealed_in(&self.webhooks.notes(&task).await?).is_empty() {
                return Ok(());
            }
            // With another `due` in the store, the job outlasts this attempt.
            let own = job::of(&task);
            let waiting = Job { due: own.due + in_micros(LOOK_AGAIN), ..own };
            store.put_job(&waiting).await?;
            // An outcome or a turn that came just before has had its wake-up overwritten.
            task = tasks.reload(&task).await?;
            if task.state().is_settled() {
                *job = waiting;
            } else if task.last().id == waiting.delegation_id {
                return Ok(());
            }
        }
        let owed = self.owed(&task).await?;
        self.tell_all(&task, &owed).await.inspect_err(|_| body.fail(job, news(&task)))
    }

    async fn owed(&self, task: &ServedTask) -> Result<Vec<Sealed>> {
        let (notes, news) = (self.webhooks.notes(task).await?, news(task));
        let is_owed = |sealed: &Sealed| notes.get(&[TOLD, &sealed.id].concat()).is_none_or(|told| *told != news);
        Ok(sealed_in(&notes).into_iter().filter(is_owed).collect())
    }

    /// All at once, so that one which is slow or failing keeps no other waiting.
    async fn tell_all(&self, task: &ServedTask, owed: &[Sealed]) -> Result<()> {
        let (written, mut telling) = (Written::default(), Vec::new());
        for sealed in owed {
            telling.push(self.tell(task, sealed, &written));
        }
        join_all(telling).await.into_iter().collect()
    }

    async fn tell(&self, task: &ServedTask, sealed: &Sealed, written: &Written) -> Result<()> {
        if let Some(webhook) = self.webhooks.unseal(task, sealed).await? {
            let once = if webhook.legacy { &written.legacy } else { &written.current };
            let notification = once.get_or_try_init(|| self.notifier.write(task, webhook.legacy)).await?;
            self.post(task, &webhook, notification).await?;
        }
        self.mark_told(task, sealed).await
    }

    async fn mark_told(&self, task: &ServedTask, sealed: &Sealed) -> Result<()> {
        self.webhooks.set_note(task, TOLD, &sealed.id, Some(news(task).into())).await
    }

    async fn post(&self, task: &ServedTask, webhook: &Webhook, notification: &Notification) -> Result<()> {
        let url = webhook.allowed_url(&self.webhooks.settings(&task.agent))?;
        let host = url.host_str().unwrap_or_default();
        let failed =
            |why: &dyn std::fmt::Display| Error::new(Reason::Internal, format!("the webhook at {host}: {why}"));
        let client = self.client.get_or_init(|| net::Client::new(net::Trust::default(), REQUEST_TIMEOUT));
        let client = client.as_ref().map_err(|error| failed(error))?;
        let mut headers = webhook.credentials()?;
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(notification.media_type));
        let request = net::Request::post(&url, headers, notification.body.clone());
        match client.deliver(request).await.map_err(|error| failed(&error))? {
            status if status.is_success() => Ok(()),
            status => Err(failed(&status)),
        }
    }
}
