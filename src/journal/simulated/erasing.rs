//! Erases from the simulated store.

use async_trait::async_trait;

use super::data::Entry;
use super::server::State;
use super::{Client, Needs};
use crate::error::Result;
use crate::journal::{Erasing, Redaction};

#[async_trait]
impl Erasing for Client {
    async fn erase(&self, id: &str) -> Result<bool> {
        let erase = |state: &mut State| {
            let entries = &mut state.data.entries;
            let Some(entry) = entries.get_mut(id) else { return true };
            let has_ended = entry.record.has_ended();
            match entry.record.after_erasure() {
                _ if !has_ended => {}
                Some(tombstone) => {
                    let Entry { record, batches, notes, closing, .. } = entry;
                    (*record, (*batches, *notes, *closing)) = (tombstone, Default::default());
                }
                None => _ = entries.remove(id),
            }
            has_ended
        };
        self.run(Needs::Nothing, erase).await
    }

    async fn redact(&self, id: &str, redaction: &mut Redaction) -> Result<()> {
        let redact = |state: &mut State| {
            for batch in state.data.entries.get_mut(id).into_iter().flat_map(|entry| &mut entry.batches) {
                if let Some(redacted) = redaction.apply(batch.clone())? {
                    *batch = redacted;
                }
            }
            Ok(())
        };
        self.run(Needs::Nothing, redact).await?
    }
}
