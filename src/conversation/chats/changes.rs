//! Changes entries of the store in the background, so that nobody has to wait. Those of one key keep their order.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use prost::Message;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::backoff::Backoff;
use crate::cluster::Cluster;
use crate::error::{Error, Reason, Result};
use crate::journal::{Entry, Store, Transaction};
use crate::runtime;
use crate::shutdown::Shutdown;

/// With so many changes under way, no turn begins that would add to them.
const MOST: usize = 8192;
/// How long a change is tried for if it can be done without, or once the gateway is shutting down.
const PERSISTENCE: Duration = Duration::from_secs(5);
/// How long a request waits to hear what a change found.
const PATIENCE: Duration = Duration::from_millis(1500);

pub(super) struct Changes {
    cluster: Arc<Cluster>,
    shutdown: Shutdown,
    queue: Arc<Mutex<Queue>>,
    /// Held by the one change that keeps trying a store that has failed. The others wait behind it.
    retrying: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Default)]
struct Queue {
    /// For each key, how many of its changes are under way, and what tells of the end of the last.
    keys: HashMap<String, (usize, CancellationToken)>,
    len: usize,
}

impl Changes {
    pub(super) fn new(cluster: Arc<Cluster>, shutdown: Shutdown) -> Changes {
        Changes { cluster, shutdown, queue: Arc::default(), retrying: Arc::default() }
    }

    /// Fails if too many changes wait for the store.
    pub(super) fn check_room(&self) -> Result<()> {
        if self.queue.lock().len < MOST {
            return Ok(());
        }
        let message = format!("{MOST} writes about chats wait for the journal's store; check it, and try again");
        Err(Error::new(Reason::JournalUnavailable, message))
    }

    /// Lets `edit` change the entry at `key`, which is the default if there is none. If it does, the entry is kept for
    /// `lifetime`. `edit` may run more than once. The change is tried for a few seconds, whether or not
    /// [`Change::found`] is awaited.
    pub(super) fn start<V, T, E>(&self, key: String, lifetime: Duration, edit: E) -> Change<T>
    where
        V: Message + Default + 'static,
        T: Send + 'static,
        E: FnMut(&mut V) -> T + Send + 'static,
    {
        if let Err(error) = self.check_room() {
            tracing::warn!(%error, "a chat's turn is not remembered");
            return Change(None);
        }
        self.spawn(key, lifetime, PERSISTENCE, edit)
    }

    /// The same for a change that outlasts an outage of the store, and that other replicas wait for. Only a turn that
    /// [had room](Self::check_room) makes one.
    pub(super) fn insist<V, T, E>(&self, key: String, lifetime: Duration, mut edit: E)
    where
        V: Message + Default + 'static,
        E: FnMut(&mut V) -> T + Send + 'static,
    {
        let unwritten = self.cluster.note_unwritten(&key);
        self.spawn(key, lifetime, lifetime.max(PERSISTENCE), move |value: &mut V| {
            let _until_the_change_ends = &unwritten;
            edit(value);
        });
    }

    fn spawn<V, T, E>(&self, key: String, lifetime: Duration, persistence: Duration, mut edit: E) -> Change<T>
    where
        V: Message + Default + 'static,
        T: Send + 'static,
        E: FnMut(&mut V) -> T + Send + 'static,
    {
        let done = CancellationToken::new();
        let before = self.queue.lock().join(&key, done.clone());
        let (store, queue) = (self.cluster.store_of_detached().clone(), self.queue.clone());
        let (shutdown, retrying) = (self.shutdown.clone(), self.retrying.clone());
        Change(Some(self.shutdown.spawn(async move {
            let (mut backoff, mut failure) = (Backoff::up_to(Duration::from_millis(500)), None);
            let changing = async {
                before.cancelled().await;
                let mut turn = None;
                loop {
                    match try_once(&*store, &key, lifetime, &mut edit).await {
                        Ok(Some(found)) => return Some(found),
                        Ok(None) => {}
                        Err(error) if failure.insert(error.clone()).reason() == Reason::JournalDamaged => return None,
                        Err(_) if turn.is_none() => turn = Some(retrying.lock().await),
                        Err(_) => {}
                    }
                    backoff.wait().await;
                }
            };
            let shutting_down = async {
                shutdown.until_draining(std::future::pending::<()>()).await;
                sleep(PERSISTENCE).await;
            };
            let found = tokio::select! {
                biased;
                found = timeout(persistence, changing) => found.ok().flatten(),
                () = shutting_down => None,
            };
            if found.is_none() {
                tracing::warn!(error = %failure.unwrap_or_else(silent), "a chat's turn is not remembered");
                // The next change must not pass the earlier ones.
                before.cancelled().await;
            }
            queue.lock().leave(&key);
            done.cancel();
            found
        })))
    }
}

/// A change that has been started.
pub(super) struct Change<T>(Option<tokio::task::JoinHandle<Option<T>>>);

impl<T> Change<T> {
    /// What its `edit` returned, once the store has the change.
    pub(super) async fn found(self) -> Result<T> {
        timeout(PATIENCE, self.0.ok_or_else(silent)?).await.ok().and_then(Result::ok).flatten().ok_or_else(silent)
    }
}

impl Queue {
    /// Gives what to wait for.
    fn join(&mut self, key: &str, done: CancellationToken) -> CancellationToken {
        self.len += 1;
        let (count, last) = self.keys.entry(key.to_owned()).or_default();
        if *count == 0 {
            last.cancel();
        }
        *count += 1;
        std::mem::replace(last, done)
    }

    fn leave(&mut self, key: &str) {
        self.len -= 1;
        match self.keys.get_mut(key) {
            Some((count @ 2.., _)) => *count -= 1,
            _ => drop(self.keys.remove(key)),
        }
    }
}

/// `None` if another replica changed the entry meanwhile.
async fn try_once<V: Message + Default, T>(
    store: &dyn Store,
    key: &str,
    lifetime: Duration,
    edit: &mut impl FnMut(&mut V) -> T,
) -> Result<Option<T>> {
    let stored = store.entry(key).await?;
    let before = stored.clone().unwrap_or_default();
    let damaged = |_| Error::new(Reason::JournalDamaged, "what the journal holds of a chat is damaged");
    let mut value = V::decode(before.clone()).map_err(damaged)?;
    let found = edit(&mut value);
    let value = value.encode_to_vec();
    if value == before {
        return Ok(Some(found));
    }
    let expires = runtime::micros().saturating_add(runtime::in_micros(lifetime));
    let entry = Entry { key: key.to_owned(), value: value.into(), expires, is_listed: false };
    let transaction = Transaction { expected: vec![(key.to_owned(), stored)], puts: vec![entry], removals: Vec::new() };
    Ok(store.commit(&transaction).await?.then_some(found))
}

pub(super) fn silent() -> Error {
    Error::new(Reason::JournalUnavailable, "the journal's store does not answer; try again")
}
