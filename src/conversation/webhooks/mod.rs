//! The webhooks of served tasks. They are sealed notes on a task's first turn, so that any replica can deliver them.
//!
//! A webhook is owed a notification while its task has settled in a state other than the one that it was last told of.
//! Whatever may bring that about stores an [`Intent`] first, so a job of the outbox always exists to look.

mod delivery;
mod job;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName};
use prost::Message as _;
use url::Url;
use uuid::Uuid;

pub(crate) use self::delivery::{Delivery, Notification, Notifier};
use self::job::{Body, Intent};

use super::tasks::{ServedTask, StoredTasks};
use crate::agents::Registry;
use crate::agents::a2a::proto::TaskPushNotificationConfig as PushConfig;
use crate::config::ExposeConfig;
use crate::error::{Result, invalid};
use crate::outbox::Outbox;
use crate::seal::{Seal, secret_in};
use crate::shutdown::shutting_down;

/// Notes under this prefix hold a sealed [`Webhook`], by its id.
const WEBHOOK: &str = "a2a/push/";
/// Notes under this prefix name the last state that a webhook was told of.
const TOLD: &str = "a2a/told/";
const MAX_WEBHOOKS: usize = 16;
const MAX_WEBHOOK_BYTES: usize = 16 << 10;

/// Where a task's updates go. This is a stored format: never reuse or renumber a tag.
#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub(crate) struct Webhook {
    #[prost(message, required, tag = "1")]
    pub(crate) config: PushConfig,
    /// It was set in A2A 0.3, and is sent that version's JSON.
    #[prost(bool, tag = "2")]
    pub(crate) legacy: bool,
}

/// A webhook that is ready to be stored. This is a stored format too.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Sealed {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(bytes = "bytes", tag = "2")]
    webhook: Bytes,
}

fn require(holds: bool, message: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(invalid(message)) }
}

impl Webhook {
    /// Gives it its task, and an id if it has none.
    fn name(&mut self, task_id: &str) {
        (self.config.task_id, self.config.tenant) = (task_id.into(), String::new());
        if self.config.id.is_empty() {
            // A 0.3 client that names no config expects to have just one.
            self.config.id = if self.legacy { "default".into() } else { Uuid::now_v7().to_string() };
        }
    }

    /// As its owner may see it. Credentials are never sent back.
    fn shown(mut self) -> PushConfig {
        self.config.authentication.iter_mut().for_each(|authentication| authentication.credentials.clear());
        self.config
    }

    fn allowed_url(&self, expose: &ExposeConfig) -> Result<Url> {
        let url = Url::parse(&self.config.url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| invalid("a webhook's url must be an http or https URL"))?;
        let is_allowed = expose.push_hosts.iter().any(|host| host.matches(&url));
        require(is_allowed, "the webhook's host is not among the agent's push_hosts")?;
        Ok(url)
    }

    /// The headers that tell it who is calling.
    fn credentials(&self) -> Result<HeaderMap> {
        let token = Some(self.config.token.clone()).filter(|token| !token.is_empty());
        let token = token.map(|token| (HeaderName::from_static("x-a2a-notification-token"), token));
        let given = self.config.authentication.as_ref().filter(|given| !given.credentials.is_empty());
        let authorization = given.map(|given| format!("{} {}", given.scheme, given.credentials).trim().to_owned());
        let headers = token.into_iter().chain(authorization.map(|value| (AUTHORIZATION, value)));
        let headers: Option<_> = headers.map(|(name, value)| Some((name, value.try_into().ok()?))).collect();
        headers
            .ok_or_else(|| invalid("a webhook's token and credentials cannot hold a line break or a control character"))
    }
}

/// Keeps webhooks, and sees to it that the outbox looks at them whenever they may be owed something.
pub(crate) struct Webhooks {
    tasks: StoredTasks,
    registry: Arc<Registry>,
    outbox: Outbox,
}

impl Webhooks {
    pub(super) fn new(tasks: StoredTasks, registry: Arc<Registry>, outbox: Outbox) -> Webhooks {
        Webhooks { tasks, registry, outbox }
    }

    /// Has the outbox deliver what `notifier` writes, for as long as the value that is returned lives.
    pub(crate) fn deliver_with(self: &Arc<Self>, notifier: Box<dyn Notifier>) -> Arc<Delivery> {
        let delivery = Arc::new(Delivery::new(self.clone(), notifier));
        self.outbox.set_webhook_handler(Arc::<Delivery>::downgrade(&delivery));
        delivery
    }

    /// Adds a webhook or replaces the one with its id, and returns it as its owner may see it.
    pub(crate) async fn add(&self, task: &ServedTask, mut webhook: Webhook) -> Result<PushConfig> {
        webhook.name(&task.id);
        let sealed = self.prepare(&task.agent, &task.id, Some(task), webhook.clone()).await?;
        let intent = self.intend(&task.caller, &task.agent, &task.id, None).await?;
        self.save(task, &sealed).await?;
        self.fulfil(intent).await;
        Ok(webhook.shown())
    }

    pub(crate) async fn list(&self, task: &ServedTask) -> Result<Vec<PushConfig>> {
        let (notes, mut configs) = (self.notes(task).await?, Vec::new());
        for sealed in sealed_in(&notes) {
            configs.extend(self.unseal(task, &sealed).await?.map(Webhook::shown));
        }
        Ok(configs)
    }

    pub(crate) async fn remove(&self, task: &ServedTask, id: &str) -> Result<()> {
        require(!id.is_empty(), "the id of a push notification config is required")?;
        self.set_note(task, WEBHOOK, id, None).await?;
        self.set_note(task, TOLD, id, None).await
    }

    pub(super) fn are_offered(&self, agent: &str) -> bool {
        !self.settings(agent).push_hosts.is_empty()
    }

    /// Checks a webhook and seals it. `task` is unset if the task is yet to begin.
    pub(super) async fn prepare(
        &self,
        agent: &str,
        task_id: &str,
        task: Option<&ServedTask>,
        mut webhook: Webhook,
    ) -> Result<Sealed> {
        webhook.name(task_id);
        let id = webhook.config.id.clone();
        let is_small = id.len() <= 256 && webhook.config.encoded_len() <= MAX_WEBHOOK_BYTES;
        require(is_small, "a push notification config is at most 16 KiB, and its id 256 bytes")?;
        webhook.allowed_url(&self.settings(agent))?;
        webhook.credentials()?;
        if let Some(task) = task {
            let others = sealed_in(&self.notes(task).await?).iter().filter(|other| other.id != id).count();
            require(others < MAX_WEBHOOKS, "a task has at most 16 push notification configs")?;
        }
        let sealed = self.seal(agent).await?.close(&[task_id, WEBHOOK, &id].concat(), webhook.encode_to_vec())?;
        Ok(Sealed { id, webhook: sealed.into() })
    }

    /// Stores that the task is about to change, and the webhook that comes with the change, if any.
    pub(super) async fn intend(&self, caller: &str, agent: &str, task_id: &str, new: Option<Sealed>) -> Result<Intent> {
        let intent =
            Intent::new(agent, Body { caller: caller.into(), task_id: task_id.into(), new, ..Body::default() });
        self.tasks.store().put_job(&intent.job).await?;
        Ok(intent)
    }

    /// The change has been made.
    pub(super) async fn fulfil(&self, mut intent: Intent) {
        let followed = self.follow_through(&intent.job.agent, &mut intent.body).await;
        match followed {
            Ok(task) => {
                let outbox = self.outbox.clone();
                self.tasks.after_outcome(task.last(), move || outbox.look_now());
                self.withdraw(intent).await;
            }
            Err(error) => {
                let (agent, task_id) = (intent.job.agent, intent.body.task_id);
                tracing::warn!(agent, task_id, %error, "a task's webhooks are left to the outbox, and will be told late");
            }
        }
    }

    /// The change has not been made, or its intent is no longer needed.
    pub(super) async fn withdraw(&self, intent: Intent) {
        // If this fails, the intent comes due and finds nothing to do.
        _ = self.tasks.store().finish_job(&intent.job).await;
    }

    /// Does what an intent stands for: saves its webhook, and makes the task's own job due.
    async fn follow_through(&self, agent: &str, intent: &mut Body) -> Result<ServedTask> {
        let task = self.tasks.load(&intent.caller, agent, &intent.task_id).await?;
        if let Some(sealed) = &intent.new {
            self.save(&task, sealed).await?;
        }
        intent.new = None;
        self.tasks.store().put_job(&job::of(&task)).await?;
        self.outbox.look_now();
        Ok(task)
    }

    async fn save(&self, task: &ServedTask, sealed: &Sealed) -> Result<()> {
        self.set_note(task, TOLD, &sealed.id, None).await?;
        self.set_note(task, WEBHOOK, &sealed.id, Some(sealed.webhook.clone())).await
    }

    async fn notes(&self, task: &ServedTask) -> Result<BTreeMap<String, Bytes>> {
        Ok(self.tasks.store().notes(&task.first().id).await?.into_iter().collect())
    }

    async fn set_note(&self, task: &ServedTask, prefix: &str, id: &str, value: Option<Bytes>) -> Result<()> {
        self.tasks.store().set_note(&task.first().id, &[prefix, id].concat(), value).await
    }

    /// An agent that is not exposed allows no host.
    fn settings(&self, agent: &str) -> ExposeConfig {
        let config = self.registry.config();
        config.exposed().find(|(name, _)| *name == agent).map(|(_, expose)| expose.clone()).unwrap_or_default()
    }

    async fn seal(&self, agent: &str) -> Result<Seal> {
        if let Some(key) = self.settings(agent).push_key {
            return Seal::with(key.expose().as_bytes());
        }
        let config = self.registry.config();
        let read = tokio::task::spawn_blocking(move || {
            secret_in(config.journal.state_dir.as_deref(), "push.key", "push_key", Vec::from)
        });
        Seal::with(&read.await.map_err(|_| shutting_down())??)
    }

    /// `None` if it was sealed with another key.
    async fn unseal(&self, task: &ServedTask, sealed: &Sealed) -> Result<Option<Webhook>> {
        let (agent, task_id) = (&task.agent, &task.id);
        let opened = self.seal(agent).await?.open(&[task_id, WEBHOOK, &sealed.id].concat(), &sealed.webhook);
        if opened.is_none() {
            tracing::warn!(agent, task_id, "a webhook was sealed with another push key, and is ignored");
        }
        Ok(opened.and_then(|bytes| Webhook::decode(&bytes[..]).ok()))
    }
}

fn sealed_in(notes: &BTreeMap<String, Bytes>) -> Vec<Sealed> {
    let webhooks = notes.iter().filter_map(|(key, webhook)| key.strip_prefix(WEBHOOK).zip(Some(webhook)));
    webhooks.map(|(id, webhook)| Sealed { id: id.into(), webhook: webhook.clone() }).collect()
}
