//! Changes entries of the store in the background, so that nobody has to wait. Those of one key keep their order.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use prost::Message;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::backoff::Backoff;
use crate::cluster::Cluster;
use crate::error::{Error, Reason, Result};
use crate::journal::{Entry, Store, Transaction};
use crate::runtime;
use crate::shutdown::Shutdown;

/// How many changes may be under way.
const MOST: usize = 4096;
/// How long a change is tried for.
const PERSISTENCE: Duration = Duration::from_secs(5);
/// How long a request waits to hear what a change found.
const PATIENCE: Duration = Duration::from_millis(1500);

pub(super) struct Changes {
    cluster: Arc<Cluster>,
    shutdown: Shutdown,
    queue: Arc<Mutex<Queue>>,
}

#[derive(Default)]
struct Queue {
    /// For each key, how many of its changes are under way, and what tells of the end of the last.
    keys: HashMap<String, (usize, CancellationToken)>,
    len: usize,
}

impl Changes {
    pub(super) fn new(cluster: Arc<Cluster>, shutdown: Shutdown) -> Changes {
        Changes { cluster, shutdown, queue: Arc::default() }
    }

    /// Lets `edit` change the entry at `key`, which is the default if there is none. If it does, the entry is kept for
    /// `lifetime`. `edit` may run more than once. The change goes on whether or not [`Change::found`] is awaited.
    pub(super) fn start<V, T, E>(&self, key: String, lifetime: Duration, mut edit: E) -> Change<T>
    where
        V: Message + Default + 'static,
        T: Send + 'static,
        E: FnMut(&mut V) -> T + Send + 'static,
    {
        let done = CancellationToken::new();
        let Some(before) = self.queue.lock().join(&key, done.clone()) else {
            tracing::warn!("a chat's turn is not remembered: {MOST} writes wait for the journal's store");
            return Change(None);
        };
        let (store, queue) = (self.cluster.store_of_detached().clone(), self.queue.clone());
        Change(Some(self.shutdown.spawn(async move {
            let (mut backoff, mut failure) = (Backoff::up_to(Duration::from_millis(500)), None);
            let changing = async {
                before.cancelled().await;
                loop {
                    match try_once(&*store, &key, lifetime, &mut edit).await {
                        Ok(Some(found)) => return found,
                        Ok(None) => {}
                        Err(error) => failure = Some(error),
                    }
                    backoff.wait().await;
                }
            };
            let found = timeout(PERSISTENCE, changing).await.ok();
            if found.is_none() {
                tracing::warn!(error = %failure.unwrap_or_else(silent), "a chat's turn is not remembered");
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
    /// Gives what to wait for, or `None` if there is no room.
    fn join(&mut self, key: &str, done: CancellationToken) -> Option<CancellationToken> {
        if self.len >= MOST {
            return None;
        }
        self.len += 1;
        let (count, last) = self.keys.entry(key.to_owned()).or_default();
        if *count == 0 {
            last.cancel();
        }
        *count += 1;
        Some(std::mem::replace(last, done))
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
    let stored = store.entries(&[key.to_owned()]).await?.pop().flatten();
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

fn silent() -> Error {
    Error::new(Reason::JournalUnavailable, "the journal's store does not answer; try again")
}
