//! What is kept of a context after its delegations are gone: whose it is, and where it lives.
//!
//! Attached work is kept only in memory, and never waits for the store, so these notes are written behind it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message as _;

use crate::backoff::Backoff;
use crate::cluster::Cluster;
use crate::error::{Error, Reason, Result};
use crate::journal::{Entry, Record, Transaction};
use crate::runtime::{self, in_micros};
use crate::shutdown::Shutdown;

/// How many notes may wait for the store, and how many one write takes.
const MOST_UNWRITTEN: usize = 50_000;
const WRITTEN_AT_ONCE: usize = 512;
/// The rest between writes, so that a busy gateway makes one for many notes.
const PAUSE: Duration = Duration::from_millis(20);

/// This is a stored format: never reuse or renumber a tag.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct KnownContext {
    #[prost(string, required, tag = "1")]
    pub(super) caller: String,
    /// See [`user_digest`].
    #[prost(string, tag = "2")]
    pub(super) user: String,
    /// See [`Record::route`].
    #[prost(bytes = "bytes", tag = "3")]
    pub(crate) route: Bytes,
}

pub(crate) struct Contexts {
    cluster: Arc<Cluster>,
    shutdown: Shutdown,
    unwritten: Mutex<Unwritten>,
}

#[derive(Default)]
struct Unwritten {
    entries: BTreeMap<String, Entry>,
    has_writer: bool,
    has_overflowed: bool,
}

fn short_digest(text: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(&digest(&SHA256, text.as_bytes()).as_ref()[..18])
}

/// A note outlives the erasure of its user, so it does not hold their name. Empty for no user.
pub(super) fn user_digest(user: &str) -> String {
    if user.is_empty() { String::new() } else { short_digest(user) }
}

fn key(agent: &str, context_id: &str) -> String {
    format!("context/{}", short_digest(&format!("{agent} {context_id}")))
}

impl Contexts {
    pub(super) fn new(cluster: Arc<Cluster>, shutdown: Shutdown) -> Arc<Contexts> {
        Arc::new(Contexts { cluster, shutdown, unwritten: Mutex::default() })
    }

    pub(crate) async fn find(&self, agent: &str, context_id: &str) -> Result<Option<KnownContext>> {
        let key = key(agent, context_id);
        let unwritten = self.unwritten.lock().entries.get(&key).map(|entry| entry.value.clone());
        let value = match unwritten {
            None => self.cluster.store_of_detached().entries(&[key]).await?.pop().flatten(),
            value => value,
        };
        let damaged = |_| Error::new(Reason::JournalDamaged, "what the journal holds of the conversation is damaged");
        value.map(KnownContext::decode).transpose().map_err(damaged)
    }

    /// Notes a turn's context, to be kept for `age`. It does not wait.
    pub(crate) fn note(self: &Arc<Self>, turn: &Record, context_id: &str, age: Duration) {
        let (caller, user, route) = (&turn.caller, &turn.delegation.user, &turn.route);
        if caller.is_empty() && user.is_empty() && route.is_empty() {
            return;
        }
        let known = KnownContext { caller: caller.clone(), user: user_digest(user), route: route.clone() };
        let (key, expires) =
            (key(&turn.delegation.agent, context_id), runtime::micros().saturating_add(in_micros(age)));
        let mut unwritten = self.unwritten.lock();
        if unwritten.entries.len() < MOST_UNWRITTEN {
            let entry = Entry { key: key.clone(), value: known.encode_to_vec().into(), expires, is_listed: false };
            unwritten.entries.insert(key, entry);
        } else if !std::mem::replace(&mut unwritten.has_overflowed, true) {
            tracing::error!("the journal is too far behind to note new conversations; they will not outlive a restart");
        }
        if !std::mem::replace(&mut unwritten.has_writer, true) {
            runtime::spawn(self.clone().keep_writing());
        }
    }

    async fn keep_writing(self: Arc<Self>) {
        let (mut backoff, mut has_warned) = (Backoff::between(PAUSE, Duration::from_secs(2)), false);
        while !self.shutdown.is_closed() {
            if let Err(error) = self.flush().await {
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!(%error, "notes of conversations wait for the journal");
                }
                backoff.wait().await;
            }
            tokio::time::sleep(PAUSE).await;
            let mut unwritten = self.unwritten.lock();
            if unwritten.entries.is_empty() {
                return *unwritten = Unwritten::default();
            }
        }
    }

    /// Writes the notes that are waiting now.
    pub(crate) async fn flush(&self) -> Result<()> {
        let writes = self.unwritten.lock().entries.len().div_ceil(WRITTEN_AT_ONCE);
        for _ in 0..writes {
            let puts = self.unwritten.lock().entries.values().take(WRITTEN_AT_ONCE).cloned().collect();
            let transaction = Transaction { puts, ..Transaction::default() };
            self.cluster.store_of_detached().commit(&transaction).await?;
            let unwritten = &mut self.unwritten.lock().entries;
            for written in &transaction.puts {
                if unwritten.get(&written.key) == Some(written) {
                    unwritten.remove(&written.key);
                }
            }
        }
        Ok(())
    }
}
