//! The entries that a replica has yet to change in the store, so that no other goes by what the store has of them.

use std::sync::Arc;
use std::time::Duration;

use super::Cluster;
use crate::backoff::Backoff;

/// How long other replicas' changes are waited for.
const PATIENCE: Duration = Duration::from_millis(1500);

/// One change that is owed, until it is dropped.
pub(crate) struct Unwritten {
    cluster: Arc<Cluster>,
    key: String,
}

impl Cluster {
    pub(crate) fn note_unwritten(self: &Arc<Self>, key: &str) -> Unwritten {
        *self.unwritten.lock().entry(key.to_owned()).or_default() += 1;
        Unwritten { cluster: self.clone(), key: key.to_owned() }
    }

    /// Waits a moment until every other replica has said that it owes the entry no change. False if one has not.
    pub(crate) async fn is_written_by_replicas(&self, key: &str) -> bool {
        let mut backoff = Backoff::up_to(PATIENCE / 10);
        let written = async {
            while self.is_unwritten_on_replicas(key).await != Ok(false) {
                backoff.wait().await;
            }
        };
        tokio::time::timeout(PATIENCE, written).await.is_ok()
    }
}

impl Drop for Unwritten {
    fn drop(&mut self) {
        let mut unwritten = self.cluster.unwritten.lock();
        match unwritten.get_mut(&self.key) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(unwritten.remove(&self.key)),
        }
    }
}
