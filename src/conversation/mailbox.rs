//! Hands a small value to a call that waits for it, on whichever replica that runs.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use crate::backoff::Backoff;
use crate::caller::Caller;
use crate::cluster::Cluster;
use crate::error::Result;
use crate::journal::{Entry, Transaction};
use crate::runtime;

/// The longest between two looks for a value.
const POLL: Duration = Duration::from_millis(250);
/// How long a value waits to be taken, and how long it is kept if its sender dies meanwhile.
const PATIENCE: Duration = Duration::from_secs(2);
const KEPT_MICROS: i64 = 60_000_000;

/// An address holds for one caller and user alone.
pub(crate) struct Mailbox {
    cluster: Arc<Cluster>,
}

impl Mailbox {
    pub(crate) fn new(cluster: Arc<Cluster>) -> Mailbox {
        Mailbox { cluster }
    }

    /// Whether a call took the value. If none did, none will.
    pub(crate) async fn hand_over(&self, caller: &Caller, address: &str, value: Bytes) -> Result<bool> {
        let (key, store) = (key(caller, address), self.cluster.store_of_detached());
        let entry = Entry { key: key.clone(), value, expires: runtime::micros() + KEPT_MICROS, is_listed: false };
        let put = Transaction { expected: vec![(key.clone(), None)], puts: vec![entry], removals: Vec::new() };
        if !store.commit(&put).await? {
            return Ok(false);
        }
        let (deadline, mut backoff) = (Instant::now() + PATIENCE, Backoff::up_to(POLL));
        while Instant::now() < deadline {
            backoff.wait().await;
            if self.look(&key).await?.is_none() {
                return Ok(true);
            }
        }
        Ok(self.take(&key).await?.is_none())
    }

    /// Waits for a value, with no limit of its own.
    pub(crate) async fn receive(&self, caller: &Caller, address: &str) -> Result<Bytes> {
        let (key, mut backoff) = (key(caller, address), Backoff::up_to(POLL));
        loop {
            backoff.wait().await;
            if let Some(value) = self.take(&key).await? {
                return Ok(value);
            }
        }
    }

    async fn look(&self, key: &String) -> Result<Option<Bytes>> {
        Ok(self.cluster.store_of_detached().entries(std::slice::from_ref(key)).await?.pop().flatten())
    }

    async fn take(&self, key: &String) -> Result<Option<Bytes>> {
        let Some(value) = self.look(key).await? else { return Ok(None) };
        let expected = vec![(key.clone(), Some(value.clone()))];
        let removal = Transaction { expected, puts: Vec::new(), removals: vec![key.clone()] };
        Ok(self.cluster.store_of_detached().commit(&removal).await?.then_some(value))
    }
}

fn key(Caller { name, user, .. }: &Caller, address: &str) -> String {
    format!("mailbox:{}:{name}:{}:{user}:{address}", name.len(), user.len())
}
