//! The engine behind every door. It only wires its parts together: each has its own state and its own rules.

mod discovered;
mod erasure;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod lookup;
mod search;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::timeout;

use self::erasure::Eraser;
pub(crate) use self::lookup::Lookup;
use crate::admission::{Admission, Quotas, Tickets, Wait};
pub(crate) use crate::admission::{Options, Origin};
use crate::agents::{self, Connector, Registry};
pub(crate) use crate::caller::Caller;
use crate::cluster::{Cluster, Takeover};
use crate::config::Config;
use crate::conversation::questions::{Inbox, Waiting};
use crate::conversation::{Chats, Conversations, Mailbox, OlderContexts, StoredTasks, Tasks};
pub(crate) use crate::delegation::{Events, PUSH_PATH};
use crate::delegation::{Keeper, Launcher, Stop, check_push_token};
use crate::error::Result;
use crate::journal::Journal;
use crate::ledger::Ledger;
use crate::memory::Budget;
use crate::outbox::Outbox;
use crate::payload::Shared;
use crate::proto::{DelegateRequest, Delegation};
use crate::runtime;
use crate::shutdown::Shutdown;
use crate::telemetry::{Load, Telemetry};

/// At shutdown, how long work that was stopped gets to store its end and cancel its task.
const CLEANUP: Duration = Duration::from_secs(3);
/// How long each of the last steps may take: storing the notes of contexts, and telling the other replicas.
const FAREWELL: Duration = Duration::from_millis(500);

/// Clones share it.
#[derive(Clone)]
pub(crate) struct Engine(Arc<Parts>);

struct Parts {
    memory: Budget,
    registry: Arc<Registry>,
    /// Set once discovery has begun. The lock is held while the settings change.
    sources: Mutex<Option<Box<discovered::Sources>>>,
    telemetry: Arc<Telemetry>,
    quotas: Arc<Quotas>,
    ledger: Arc<Ledger>,
    cluster: Arc<Cluster>,
    admission: Arc<Admission>,
    lookup: Arc<Lookup>,
    eraser: Arc<Eraser>,
    chats: Arc<Chats>,
    tasks: Arc<Tasks>,
    conversations: Arc<Conversations>,
    inbox: Inbox,
    shutdown: Shutdown,
}

impl Engine {
    /// Must be called inside a runtime.
    pub(crate) fn new(config: Config) -> Result<Engine> {
        Engine::with(
            Journal::open(&config.journal, &Budget::new(config.limits.memory))?,
            config,
            Box::new(agents::transport),
        )
    }

    /// An engine on these stores, which reaches its agents through `connect`.
    pub(crate) fn with(journal: Journal, config: Config, connect: Connector) -> Result<Engine> {
        let (shutdown, telemetry) = (Shutdown::default(), Arc::new(Telemetry::new(&config.telemetry)));
        let memory = journal.budget.clone();
        let quotas = Arc::new(Quotas::new(&config));
        let registry = Arc::new(Registry::new(config, connect)?);
        let cluster = Arc::new(Cluster::new(journal, shutdown.clone()));
        let outbox = Outbox::new(registry.clone(), cluster.clone(), telemetry.clone(), shutdown.clone());
        let conversations = Arc::new(Conversations::new(
            cluster.clone(),
            registry.clone(),
            telemetry.clone(),
            outbox.clone(),
            shutdown.clone(),
        ));
        let questions = conversations.questions.clone();
        let waiting = Waiting::new(questions.clone(), shutdown.clone());
        let ledger = Arc::new(Ledger::new(cluster.store_of_detached().clone(), registry.clone(), telemetry.clone()));
        let launcher = Arc::new(Launcher {
            ledger: ledger.clone(),
            memory: memory.clone(),
            large_replay: Default::default(),
            keeper: Keeper::new(cluster.clone(), telemetry.clone(), shutdown.clone()),
            registry: registry.clone(),
            telemetry: telemetry.clone(),
            cluster: cluster.clone(),
            conversations: conversations.clone(),
            outbox: outbox.clone(),
            shutdown: shutdown.clone(),
        });
        let takeover = Takeover::new(launcher.clone(), quotas.clone());
        let admission = Arc::new(Admission::new(launcher, quotas.clone(), waiting.clone()));
        let inbox = Inbox::new(questions.clone(), admission.clone());

        telemetry.expect(&registry.names());
        shutdown.spawn(takeover.run());
        shutdown.spawn(outbox.clone().run());
        runtime::spawn(cluster.clone().serve_replicas());
        runtime::spawn(ledger.clone().run(shutdown.clone()));
        let older_contexts = Arc::new(OlderContexts { cluster: cluster.clone(), registry: registry.clone() });
        runtime::spawn({
            let (older_contexts, shutdown) = (older_contexts.clone(), shutdown.clone());
            async move { shutdown.until_closed(older_contexts.note_all()).await }
        });
        let lookup =
            Arc::new(Lookup { cluster: cluster.clone(), outbox: outbox.clone(), waiting, audited: Default::default() });
        let stored = StoredTasks::new(cluster.clone());
        let tasks = Arc::new(Tasks::new(
            stored,
            registry.clone(),
            admission.clone(),
            lookup.clone(),
            questions,
            outbox,
            shutdown.clone(),
        ));
        let eraser = Arc::new(Eraser {
            older_contexts,
            ledger: ledger.clone(),
            cluster: cluster.clone(),
            questions: conversations.questions.clone(),
            lookup: lookup.clone(),
            shutdown: shutdown.clone(),
        });
        let chats = Arc::new(Chats::new(registry.clone(), cluster.clone(), shutdown.clone()));
        Ok(Engine(Arc::new(Parts {
            chats,
            sources: Mutex::default(),
            eraser,
            memory,
            registry,
            telemetry,
            quotas,
            ledger,
            cluster,
            admission,
            lookup,
            tasks,
            conversations,
            inbox,
            shutdown,
        })))
    }

    /// Puts these settings in force. On an error nothing changes.
    fn apply(&self, config: Config) -> Result<()> {
        self.0.registry.reconfigure(config)?;
        self.0.memory.set_limit(self.config().limits.memory);
        self.0.quotas.reconfigure(&self.config());
        self.0.telemetry.expect(&self.0.registry.names());
        Ok(())
    }

    /// The settings in force.
    pub(crate) fn config(&self) -> Arc<Config> {
        self.0.registry.config()
    }

    pub(crate) fn agents(&self) -> &Registry {
        &self.0.registry
    }

    pub(crate) fn delegations(&self) -> &Lookup {
        &self.0.lookup
    }

    pub(crate) fn questions(&self) -> &Inbox {
        &self.0.inbox
    }

    pub(crate) fn eraser(&self) -> &Arc<Eraser> {
        &self.0.eraser
    }

    pub(crate) fn mailbox(&self) -> Mailbox {
        Mailbox::new(self.0.cluster.clone())
    }

    pub(crate) fn tasks(&self) -> &Arc<Tasks> {
        &self.0.tasks
    }

    pub(crate) fn chats(&self) -> &Arc<Chats> {
        &self.0.chats
    }

    pub(crate) fn tickets(&self) -> Tickets {
        Tickets(self.0.cluster.clone())
    }

    pub(crate) fn ledger(&self) -> &Ledger {
        &self.0.ledger
    }

    pub(crate) fn memory(&self) -> &Budget {
        &self.0.memory
    }

    pub(crate) fn telemetry(&self) -> &Telemetry {
        &self.0.telemetry
    }

    /// Every metric, in the OpenMetrics text format.
    pub(crate) async fn metrics(&self) -> String {
        let questions = self.0.inbox.count().await;
        let agents = self.0.registry.agents();
        let breakers = agents.iter().map(|agent| (agent.name.as_str(), agent.breaker_is_open())).collect();
        self.0.quotas.with_loads(|quotas| self.0.telemetry.render(&Load { questions, quotas, breakers }))
    }

    /// Whether new work is taken.
    pub(crate) fn is_ready(&self) -> bool {
        !self.0.shutdown.is_draining()
    }

    /// Whether any delegation or job is under way, beside the two loops that look for more.
    #[cfg(test)]
    pub(crate) fn is_busy(&self) -> bool {
        self.0.shutdown.tasks() > 2
    }

    /// Waits for the outcome. Dropping the future cancels attached work.
    pub(crate) async fn delegate(&self, origin: Origin, request: DelegateRequest) -> Result<Shared<Delegation>> {
        self.0.admission.delegate(origin, request).await
    }

    pub(crate) async fn stream(&self, origin: Origin, request: DelegateRequest) -> Result<Events> {
        self.0.admission.stream(origin, request).await
    }

    pub(crate) async fn start(&self, origin: Origin, request: DelegateRequest) -> Result<Shared<Delegation>> {
        let admitted =
            self.0.admission.admit(origin, DelegateRequest { detach: true, ..request }, Wait::Record).await?;
        Ok(admitted.accepted.map(|accepted| *accepted).unwrap_or_default())
    }

    /// Takes an agent's push notification that came with these tokens.
    pub(crate) async fn notify(&self, id: &str, tokens: &[&[u8]]) -> Result<()> {
        check_push_token(self.0.cluster.durable(), id, tokens).await?;
        self.0.cluster.notify(id).await
    }

    /// Gives attached work `grace` to finish, and stops what is left, with its remote tasks. Detached work is handed
    /// over to the next process.
    pub(crate) async fn shutdown(&self, grace: Duration) {
        let Parts { cluster, shutdown, .. } = &*self.0;
        shutdown.drain();
        cluster.running().all().iter().for_each(|handle| handle.drain());
        if timeout(grace, shutdown.idle()).await.is_err() {
            cluster.running().all().iter().for_each(|handle| handle.stop(Stop::Shutdown));
            let _ = timeout(CLEANUP, shutdown.idle()).await;
        }
        if !matches!(timeout(FAREWELL, self.0.conversations.contexts.flush()).await, Ok(Ok(()))) {
            tracing::warn!("the journal did not take the notes of the latest conversations");
        }
        self.0.ledger.close().await;
        shutdown.close();
        // A replica that is not told sees the lease run out.
        let _ = timeout(FAREWELL, cluster.leave()).await;
    }
}
