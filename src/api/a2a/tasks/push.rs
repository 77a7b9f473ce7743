//! Push notifications: A2A's operations on a task's webhooks, and the JSON that a webhook is sent.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::Mutex;

use super::super::fault::{Kind, Result};
use super::super::view::Audience;
use super::Tasks;
use super::replay::Reader;
use crate::agents::a2a::proto::TaskPushNotificationConfig as PushConfig;
use crate::agents::a2a::wire::Dialect;
use crate::conversation::{Notification, Notifier, ServedTask, Webhook};
use crate::engine::{Caller, Engine};
use crate::error::{Error, Reason};
use crate::proto::Update;

impl Tasks {
    pub(crate) async fn create_webhook(&self, webhook: Webhook) -> Result<PushConfig> {
        let task = self.load_for_push(&webhook.config.task_id).await?;
        Ok(self.engine().tasks().webhooks().add(&task, webhook).await?)
    }

    /// With no id, the task's first.
    pub(crate) async fn webhook(&self, task_id: &str, id: &str) -> Result<PushConfig> {
        let found = self.webhooks(task_id).await?.into_iter().find(|config| id.is_empty() || config.id == id);
        found.ok_or_else(|| Kind::TaskNotFound.because(format!("the task has no push notification config {id:?}")))
    }

    pub(crate) async fn webhooks(&self, task_id: &str) -> Result<Vec<PushConfig>> {
        Ok(self.engine().tasks().webhooks().list(&self.load_for_push(task_id).await?).await?)
    }

    pub(crate) async fn delete_webhook(&self, task_id: &str, id: &str) -> Result<()> {
        Ok(self.engine().tasks().webhooks().remove(&self.load_for_push(task_id).await?, id).await?)
    }

    pub(super) fn check_push_is_offered(&self) -> Result<()> {
        if self.expose.push_hosts.is_empty() {
            let message = "push notifications are off; the agent's config lists no push_hosts";
            return Err(Kind::PushNotSupported.because(message));
        }
        Ok(())
    }

    async fn load_for_push(&self, task_id: &str) -> Result<ServedTask> {
        self.check_push_is_offered()?;
        self.load(task_id).await
    }
}

/// Writes a task for a webhook, as a client with no extension sees it.
pub(crate) struct TaskWriter {
    pub(crate) engine: Engine,
    pub(crate) large_replay: Arc<Mutex<()>>,
}

#[async_trait]
impl Notifier for TaskWriter {
    async fn write(&self, task: &ServedTask, legacy: bool) -> Result<Notification, Error> {
        let conventions = self.engine.agents().conventions(&Caller::default(), &task.agent)?;
        let reader =
            Reader { engine: &self.engine, large_replay: &self.large_replay, audience: Audience::Plain, conventions };
        let task = Update::Task(Box::new(reader.replay(task, true).await?.fold.into_task(None)));
        let (dialect, media_type) = match legacy {
            true => (Dialect::V0_3, "application/json"),
            false => (Dialect::V1_0, "application/a2a+json"),
        };
        let body = serde_json::to_vec(&dialect.encode(&task));
        let body =
            body.map_err(|error| Error::new(Reason::Internal, format!("the task cannot be written: {error}")))?;
        Ok(Notification { media_type, body: body.into() })
    }
}
