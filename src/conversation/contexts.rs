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
    notes: BTreeMap<String, Note>,
    has_writer: bool,
    has_overflowed: bool,
}

/// What one turn says of its context.
#[derive(Clone, PartialEq)]
struct Note {
    known: KnownContext,
    /// In microseconds since 1970.
    expires: i64,
    /// The turn named no user, so the context keeps the user that the store has for it.
    keeps_user: bool,
}

impl KnownContext {
    pub(super) fn of(turn: &Record) -> KnownContext {
        KnownContext {
            caller: turn.caller.clone(),
            user: user_digest(&turn.delegation.user),
            route: turn.route.clone(),
        }
    }

    pub(super) fn into_entry(self, key: String, expires: i64) -> Entry {
        Entry { key, value: self.encode_to_vec().into(), expires, is_listed: false }
    }

    fn read(value: Bytes) -> Result<KnownContext> {
        let damaged = |_| Error::new(Reason::JournalDamaged, "what the journal holds of the conversation is damaged");
        KnownContext::decode(value).map_err(damaged)
    }
}

fn short_digest(text: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(&digest(&SHA256, text.as_bytes()).as_ref()[..18])
}

/// A note outlives the erasure of its user, so it does not hold their name. Empty for no user.
pub(super) fn user_digest(user: &str) -> String {
    if user.is_empty() { String::new() } else { short_digest(user) }
}

pub(super) fn key(agent: &str, context_id: &str) -> String {
    format!("context/{}", short_digest(&format!("{agent} {context_id}")))
}

impl Contexts {
    pub(super) fn new(cluster: Arc<Cluster>, shutdown: Shutdown) -> Arc<Contexts> {
        Arc::new(Contexts { cluster, shutdown, unwritten: Mutex::default() })
    }

    /// Where a context lives: see [`Record::route`].
    pub(super) async fn route(&self, agent: &str, context_id: &str) -> Result<Option<Bytes>> {
        let key = key(agent, context_id);
        let unwritten = self.unwritten.lock().notes.get(&key).map(|note| note.known.route.clone());
        if unwritten.is_some() { Ok(unwritten) } else { Ok(self.stored(key).await?.map(|known| known.route)) }
    }

    pub(super) async fn find(&self, agent: &str, context_id: &str) -> Result<Option<KnownContext>> {
        let key = key(agent, context_id);
        let unwritten = self.unwritten.lock().notes.get(&key).cloned();
        Ok(match unwritten {
            Some(Note { known, keeps_user: false, .. }) => Some(known),
            Some(Note { known, .. }) => {
                Some(KnownContext { user: self.stored(key).await?.unwrap_or_default().user, ..known })
            }
            None => self.stored(key).await?,
        })
    }

    async fn stored(&self, key: String) -> Result<Option<KnownContext>> {
        self.cluster.store_of_detached().entry(&key).await?.map(KnownContext::read).transpose()
    }

    /// Notes a turn's context, to be kept for `age`. It does not wait.
    pub(crate) fn note(self: &Arc<Self>, turn: &Record, context_id: &str, age: Duration) {
        let (caller, user, route) = (&turn.caller, &turn.delegation.user, &turn.route);
        if caller.is_empty() && user.is_empty() && route.is_empty() {
            return;
        }
        let goes_on = turn.delegation.request.as_ref().is_some_and(|it| it.context_id.len() + it.task_id.len() > 0);
        let (key, expires) =
            (key(&turn.delegation.agent, context_id), runtime::micros().saturating_add(in_micros(age)));
        let mut note = Note { known: KnownContext::of(turn), expires, keeps_user: goes_on && user.is_empty() };
        let mut unwritten = self.unwritten.lock();
        if let Some(earlier) = unwritten.notes.get_mut(&key) {
            if note.keeps_user {
                (note.known.user, note.keeps_user) = (earlier.known.user.clone(), earlier.keeps_user);
            }
            *earlier = note;
        } else if unwritten.notes.len() < MOST_UNWRITTEN {
            unwritten.notes.insert(key, note);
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
            if unwritten.notes.is_empty() {
                return *unwritten = Unwritten::default();
            }
        }
    }

    /// Writes the notes that are waiting now.
    pub(crate) async fn flush(&self) -> Result<()> {
        let writes = self.unwritten.lock().notes.len().div_ceil(WRITTEN_AT_ONCE);
        for _ in 0..writes {
            let copy = |(key, note): (&String, &Note)| (key.clone(), note.clone());
            let notes: Vec<_> = self.unwritten.lock().notes.iter().take(WRITTEN_AT_ONCE).map(copy).collect();
            // A shutdown flushes only once, so a write that lost to another replica cannot be left for later.
            while !self.write(&notes).await? {}
            let unwritten = &mut self.unwritten.lock().notes;
            for (key, written) in &notes {
                if unwritten.get(key) == Some(written) {
                    unwritten.remove(key);
                }
            }
        }
        Ok(())
    }

    /// False if another replica came between. Nothing is written then.
    async fn write(&self, notes: &[(String, Note)]) -> Result<bool> {
        let store = self.cluster.store_of_detached();
        let keys: Vec<_> = notes.iter().filter(|(_, note)| note.keeps_user).map(|(key, _)| key.clone()).collect();
        let values = if keys.is_empty() { Vec::new() } else { store.entries(&keys).await? };
        let stored: BTreeMap<_, _> = keys.into_iter().zip(values).collect();
        let entry = |(key, note): &(String, Note)| {
            let mut known = note.known.clone();
            // A note that is damaged is replaced, since it would stop every write.
            if let Some(Ok(earlier)) = stored.get(key).cloned().flatten().map(KnownContext::read) {
                known.user = earlier.user;
            }
            known.into_entry(key.clone(), note.expires)
        };
        let puts = notes.iter().map(entry).collect();
        store.commit(&Transaction { expected: stored.into_iter().collect(), puts, removals: Vec::new() }).await
    }
}
