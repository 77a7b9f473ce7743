//! Version 0.1.0 kept no [notes of contexts](super::contexts). This writes them for the turns that it stored, before
//! retention or an erasure removes those turns.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use prost::Message;

use super::contexts::{KnownContext, key};
use crate::agents::Registry;
use crate::backoff::Backoff;
use crate::cluster::Cluster;
use crate::error::Result;
use crate::journal::{Entry, Filter, Record, Store, Transaction};
use crate::runtime::{self, in_micros};

/// The key of the [`Progress`].
const PROGRESS: &str = "older-contexts";
const PAGE: u32 = 256;
/// A replica of 0.1.0 may still be at work, so a shared store is gone through until a pass finds nothing.
const BETWEEN_PASSES: Duration = Duration::from_secs(3600);

/// This is a stored format: never reuse or renumber a tag.
#[derive(Clone, PartialEq, Message)]
struct Progress {
    /// When the last pass began, in microseconds since 1970.
    #[prost(int64, optional, tag = "1")]
    passed: Option<i64>,
    #[prost(bool, tag = "2")]
    is_done: bool,
}

pub(crate) struct OlderContexts {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) registry: Arc<Registry>,
}

impl OlderContexts {
    /// Goes through the durable store, until that has been done for good. Version 0.1.0 had no users, so with no
    /// callers its contexts were nobody's.
    pub(crate) async fn note_all(&self) {
        let Some(store) = self.cluster.durable().filter(|_| !self.registry.config().callers.is_empty()) else { return };
        let mut backoff = Backoff::between(Duration::from_secs(1), BETWEEN_PASSES);
        loop {
            match self.pass(&**store).await {
                Ok(true) => return,
                Ok(false) => tokio::time::sleep(BETWEEN_PASSES).await,
                Err(error) => {
                    tracing::warn!(%error, "the owners of an older version's conversations are not noted yet");
                    backoff.wait().await;
                }
            }
        }
    }

    /// Goes through the turns since the last pass. Returns true if no further pass is needed.
    async fn pass(&self, store: &dyn Store) -> Result<bool> {
        let stored = store.entry(PROGRESS).await?;
        let Progress { passed, is_done } = Progress::decode(stored.unwrap_or_default()).unwrap_or_default();
        if is_done {
            return Ok(true);
        }
        // A turn that was under way at the last pass may have learned its context since.
        let (now, since) = (runtime::micros(), passed.map(|time| time - in_micros(BETWEEN_PASSES)));
        let (mut filter, mut noted) = (Filter { since, limit: PAGE, ..Filter::default() }, 0);
        while let turns = store.list(&filter).await?
            && let Some(last) = turns.last()
        {
            filter.before = Some(last.position());
            noted += self.note(turns.iter()).await?;
        }
        let is_alone = !self.cluster.is_shared();
        // A store that is empty may have no file yet, and needs none.
        if passed.is_none() && filter.before.is_none() {
            return Ok(is_alone);
        }
        let is_done = is_alone || (noted == 0 && passed.is_some_and(|time| now - time >= in_micros(BETWEEN_PASSES)));
        let value = Progress { passed: Some(now), is_done }.encode_to_vec().into();
        let expires = now.saturating_add(in_micros(self.registry.config().journal.context_age.0));
        let puts = vec![Entry { key: PROGRESS.to_owned(), value, expires, is_listed: false }];
        store.commit(&Transaction { puts, ..Transaction::default() }).await?;
        if noted > 0 {
            tracing::info!(conversations = noted, "the owners of an older version's conversations are noted");
        }
        Ok(is_done)
    }

    /// Notes those of these turns' contexts that have no note, and returns how many they were.
    pub(crate) async fn note(&self, turns: impl Iterator<Item = &Record>) -> Result<usize> {
        let (store, age) = (self.cluster.store_of_detached(), in_micros(self.registry.config().journal.context_age.0));
        let mut notes = BTreeMap::new();
        for turn in turns.filter(|turn| !turn.caller.is_empty() && !turn.delegation.context_id.is_empty()) {
            let key = key(&turn.delegation.agent, &turn.delegation.context_id);
            let expires = turn.position().micros.saturating_add(age);
            notes.entry(key.clone()).or_insert_with(|| KnownContext::of(turn).into_entry(key, expires));
        }
        let (notes, mut noted): (Vec<_>, _) = (notes.into_values().collect(), 0);
        for notes in notes.chunks(PAGE as usize) {
            let keys: Vec<_> = notes.iter().map(|note| note.key.clone()).collect();
            // It is tried again only if one of them has been given a note meanwhile.
            noted += loop {
                let missing = notes.iter().zip(store.entries(&keys).await?).filter(|(_, stored)| stored.is_none());
                let puts: Vec<_> = missing.map(|(note, _)| note.clone()).collect();
                let expected = puts.iter().map(|note| (note.key.clone(), None)).collect();
                let transaction = Transaction { expected, puts, removals: Vec::new() };
                if transaction.puts.is_empty() || store.commit(&transaction).await? {
                    break transaction.puts.len();
                }
            };
        }
        Ok(noted)
    }
}
