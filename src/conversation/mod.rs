//! Many turns: whose a task or a context is, what was said in it before, its open question, where a chat stands, and
//! the tasks that Baton serves.

mod chats;
mod contexts;
mod history;
mod mailbox;
mod older_contexts;
mod ownership;
pub(crate) mod questions;
mod routes;
mod tasks;
mod webhooks;

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use uuid::Uuid;

pub(crate) use self::chats::{Bookmark, ChatTurn, Chats, Retries, Said, Speaker, ThreadTurn, Transcript, verdict_in};
use self::contexts::Contexts;
pub(crate) use self::history::History;
pub(crate) use self::mailbox::Mailbox;
pub(crate) use self::older_contexts::OlderContexts;
use self::questions::Questions;
pub(crate) use self::routes::Whereabouts;
pub(crate) use self::tasks::{Begun, ServedTask, StoredTasks, TaskError, TaskFilter, TaskPage, Tasks, Turn};
pub(crate) use self::webhooks::{Delivery, Notification, Notifier, Webhook};
use crate::agents::Registry;
use crate::caller::Caller;
use crate::cluster::Cluster;
use crate::error::{Error, Reason, Result};
use crate::journal::Filter;
use crate::outbox::Outbox;
use crate::proto::DelegateRequest;
use crate::shutdown::Shutdown;
use crate::telemetry::Telemetry;

pub(crate) struct Conversations {
    cluster: Arc<Cluster>,
    registry: Arc<Registry>,
    pub(crate) contexts: Arc<Contexts>,
    pub(crate) questions: Arc<Questions>,
}

impl Conversations {
    pub(crate) fn new(
        cluster: Arc<Cluster>,
        registry: Arc<Registry>,
        telemetry: Arc<Telemetry>,
        outbox: Outbox,
        shutdown: Shutdown,
    ) -> Conversations {
        let questions = Questions::new(cluster.clone(), registry.clone(), telemetry, outbox);
        Conversations { questions, contexts: Contexts::new(cluster.clone(), shutdown), cluster, registry }
    }

    /// The key of the conversation that a request belongs to, for a host that routes by it. A request that begins one is
    /// given its `context_id` here, so that the key can be derived again when the journal has forgotten it.
    pub(crate) async fn key_for(&self, caller: &Caller, request: &mut DelegateRequest) -> Result<String> {
        if request.context_id.is_empty() && request.task_id.is_empty() {
            request.context_id = Uuid::new_v4().to_string();
        } else if let Some(key) = self.recorded_key(caller, request).await? {
            return Ok(key);
        }
        if request.context_id.is_empty() {
            let message =
                "the journal does not know in which session of its host that task is; pass its `context_id` too";
            return Err(Error::new(Reason::InvalidRequest, message));
        }
        let hash = digest(&SHA256, format!("{}:{}{}", caller.name.len(), caller.name, request.context_id).as_bytes());
        Ok(hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
    }

    /// An agent may answer with a context id of its own, and a caller may name only the task.
    async fn recorded_key(&self, caller: &Caller, request: &DelegateRequest) -> Result<Option<String>> {
        let earlier = Filter {
            caller: Some(caller.name.clone()),
            agent: request.agent.clone(),
            context_id: request.context_id.clone(),
            task_id: request.task_id.clone(),
            limit: 1,
            ..Filter::default()
        };
        Ok(self.cluster.find_any(&earlier).await?.map(|record| record.conversation).filter(|key| !key.is_empty()))
    }
}
