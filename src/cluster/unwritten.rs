//! The entries that a replica has yet to change in the store, so that no other goes by what the store has of them.

use std::time::Duration;

use super::Cluster;
use super::counted::HeldKey;
use crate::backoff::Backoff;

/// How long other replicas' changes are waited for.
const PATIENCE: Duration = Duration::from_millis(1500);

impl Cluster {
    /// This process owes the entry a change, until the result is dropped.
    pub(crate) fn note_unwritten(&self, key: &str) -> HeldKey {
        self.unwritten.hold(key)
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
