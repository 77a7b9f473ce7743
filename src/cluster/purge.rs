//! One step of an erasure, in every place that may keep a delegation: each replica's memory, and then the durable store.

use bytes::Bytes;
use futures_util::future::try_join_all;
use prost::Message;

use super::Cluster;
use crate::error::{Reason, Result};
use crate::journal::{Closing, Redaction, Repeats, Store};

/// So many removals share one write to a disk.
const AT_ONCE: usize = 64;
/// How many erased ids are remembered, for the copies that were waiting for the store.
const ERASED_KEPT: usize = 4096;

/// Replicas of different versions exchange it: never reuse or renumber a tag.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Purge {
    /// The delegation whose copies are taken out of `ancestors`.
    #[prost(string, tag = "1")]
    pub(crate) copied: String,
    #[prost(string, repeated, tag = "2")]
    pub(crate) ancestors: Vec<String>,
    /// Questions whose resolutions are to lose their answers.
    #[prost(string, repeated, tag = "3")]
    pub(crate) answered: Vec<String>,
    #[prost(string, repeated, tag = "4")]
    pub(crate) removed: Vec<String>,
    /// The delegation that has `copied` as a lane, if any.
    #[prost(string, tag = "5")]
    pub(crate) parent: String,
    /// Set if `ancestors` are the later turns of its task, and the delegations above those.
    #[prost(message, optional, tag = "6")]
    pub(crate) repeats: Option<Repeats>,
}

impl Cluster {
    /// Returns false if it must be done again, because something is still running or being copied.
    pub(crate) async fn purge(&self, purge: &Purge) -> Result<bool> {
        // Memory comes first, since what is there may yet be copied to the durable store.
        let (here, there) = futures_util::try_join!(self.purge_memory(purge), self.purge_on_replicas(purge))?;
        match self.durable() {
            Some(store) if here && there => purge.apply(&**store).await,
            _ => Ok(here && there),
        }
    }

    pub(super) async fn purge_memory(&self, purge: &Purge) -> Result<bool> {
        let mut erased = self.erased.write().await;
        for id in &purge.removed {
            erased.truncate(ERASED_KEPT - 1);
            erased.push_front(id.clone());
        }
        purge.apply(&*self.journal.memory).await
    }

    /// Makes a copy of a delegation from memory to the durable store, unless it has been erased.
    pub(crate) async fn unless_erased<T>(&self, id: &str, copy: impl Future<Output = T>) -> Option<T> {
        let erased = self.erased.read().await;
        if erased.iter().any(|other| other == id) { None } else { Some(copy.await) }
    }
}

impl Purge {
    async fn apply(&self, store: &dyn Store) -> Result<bool> {
        let mut is_done = true;
        for id in &self.ancestors {
            // Asked first, since the events that come with an end must not be missed.
            let Some(ancestor) = store.summary(id).await? else { continue };
            let mut redaction = Redaction::of(&self.copied).under(&self.parent).with(self.repeats.clone());
            store.redact(id, &mut redaction).await?;
            is_done &= ancestor.has_ended() || !redaction.expects_more();
        }
        for id in &self.answered {
            is_done &= forget_answer(store, id).await?;
        }
        for ids in self.removed.chunks(AT_ONCE) {
            is_done &= !try_join_all(ids.iter().map(|id| store.erase(id))).await?.contains(&false);
        }
        Ok(is_done)
    }
}

/// Leaves of a question's resolution only when it was answered, by which caller, and whether that approved.
async fn forget_answer(store: &dyn Store, id: &str) -> Result<bool> {
    let Some(asker) = store.summary(id).await? else { return Ok(true) };
    let Some(mut closing) = asker.closing() else { return Ok(true) };
    let Closing { resolution: Some(resolution), .. } = &mut closing else { return Ok(true) };
    (resolution.text, resolution.user) = Default::default();
    resolution.decision.iter_mut().for_each(|decision| decision.reason.clear());
    match store.swap_closing(id, &asker.closed_by, &Bytes::from(closing.encode_to_vec()), &[]).await {
        Err(error) if error.reason() == Reason::UnknownDelegation => Ok(true),
        swapped => swapped,
    }
}
