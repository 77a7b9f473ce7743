//! The engine: it runs delegations, and holds the rules for deadlines, cancelling, resuming and nesting.
//!
//! [`admit`] turns a request into a delegation and gives it a [`driver`], one task that owns it to its end. Everyone
//! else reaches it through its [`handle`], and reads it through [`events`] or the journal.

mod admit;
mod agents;
mod backoff;
mod driver;
mod events;
mod handle;
mod history;
mod lookup;
mod nesting;
mod origin;
mod outbox;
mod overload;
mod ownership;
mod push;
mod replicas;
mod request;
mod takeover;
mod token;
mod watch;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub(crate) use events::Events;
pub(crate) use origin::{Caller, Options, Origin};
pub(crate) use push::PUSH_PATH;
pub(crate) use request::page_size;

use self::agents::Settings;
use self::handle::{Handle, Stop};
use crate::config::Config;
use crate::error::{Error, Reason, Result};
use crate::journal::Journal;
use crate::telemetry::Telemetry;

/// At shutdown, how long work that was stopped gets to cancel its remote tasks.
const CLEANUP: Duration = Duration::from_secs(3);

/// The engine behind every door. Clones share it.
#[derive(Clone)]
pub(crate) struct Engine(Arc<Shared>);

struct Shared {
    settings: ArcSwap<Settings>,
    journal: Journal,
    telemetry: Telemetry,
    /// The delegations that this process drives.
    running: Mutex<HashMap<String, Arc<Handle>>>,
    /// Requests with the same request id take the same lock, and so are admitted one after the other.
    turnstiles: [tokio::sync::Mutex<()>; 64],
    /// Everything that shutdown waits for.
    work: TaskTracker,
    /// Shutdown has begun: only children of running work are admitted.
    draining: CancellationToken,
    /// Shutdown has ended: nothing more will be written.
    closed: CancellationToken,
}

impl Engine {
    /// Must be called inside a runtime.
    pub(crate) fn new(config: Config) -> Result<Engine> {
        let engine = Engine(Arc::new(Shared {
            journal: Journal::open(&config.journal)?,
            telemetry: Telemetry::new(&config.telemetry),
            settings: ArcSwap::from_pointee(Settings::new(config, None)?),
            running: Mutex::default(),
            turnstiles: std::array::from_fn(|_| tokio::sync::Mutex::default()),
            work: TaskTracker::new(),
            draining: CancellationToken::new(),
            closed: CancellationToken::new(),
        }));
        engine.0.telemetry.expect(engine.config().agents.keys());
        if let Some(store) = &engine.0.journal.durable {
            engine.0.work.spawn(engine.clone().take_over_orphans(store.clone()));
        }
        if let Some(replicas) = &engine.0.journal.replicas {
            tokio::spawn(engine.clone().answer_replicas(replicas.clone()));
        }
        Ok(engine)
    }

    /// Applies new agents and limits to work that starts from now on. On an error nothing changes.
    pub(crate) fn reconfigure(&self, config: Config) -> Result<()> {
        let settings = Settings::new(config, Some(&self.0.settings.load()))?;
        self.0.telemetry.expect(settings.config.agents.keys());
        self.0.settings.store(Arc::new(settings));
        Ok(())
    }

    /// The settings in force.
    pub(crate) fn config(&self) -> Arc<Config> {
        self.0.settings.load().config.clone()
    }

    pub(crate) fn telemetry(&self) -> &Telemetry {
        &self.0.telemetry
    }

    /// Whether new work is taken.
    pub(crate) fn is_ready(&self) -> bool {
        !self.0.draining.is_cancelled()
    }

    /// Gives attached work `grace` to finish, and stops what is left, with its remote tasks. Detached work is handed
    /// over to the next process.
    pub(crate) async fn shutdown(&self, grace: Duration) {
        self.0.draining.cancel();
        self.0.work.close();
        self.0.running.lock().values().for_each(|handle| handle.drain());
        if timeout(grace, self.0.work.wait()).await.is_err() {
            self.0.running.lock().values().for_each(|handle| handle.stop(Stop::Shutdown));
            let _ = timeout(CLEANUP, self.0.work.wait()).await;
        }
        self.0.closed.cancel();
    }

    fn handle(&self, id: &str) -> Option<Arc<Handle>> {
        self.0.running.lock().get(id).cloned()
    }

    fn register(&self, handle: &Arc<Handle>) {
        self.0.running.lock().insert(handle.id.clone(), handle.clone());
        if !self.is_ready() {
            handle.drain();
        }
    }

    fn unregister(&self, handle: &Arc<Handle>) {
        let mut running = self.0.running.lock();
        if running.get(&handle.id).is_some_and(|registered| Arc::ptr_eq(registered, handle)) {
            running.remove(&handle.id);
        }
    }
}

fn shutting_down() -> Error {
    Error::new(Reason::ShuttingDown, "the gateway is shutting down; try again")
}
