//! Erases from the memory store.

use async_trait::async_trait;
use prost::Message;

use super::Memory;
use crate::error::Result;
use crate::journal::{Erasing, Redaction};

#[async_trait]
impl Erasing for Memory {
    async fn erase(&self, id: &str) -> Result<bool> {
        let Some(entry) = self.entry(id) else { return Ok(true) };
        let record = entry.shared_record()?;
        if record.has_ended() {
            self.evict_now(&entry, record.after_erasure().map(|tombstone| tombstone.encode_to_vec().into()));
        }
        Ok(record.has_ended())
    }

    async fn redact(&self, id: &str, redaction: &mut Redaction) -> Result<()> {
        let Some(entry) = self.entry(id) else { return Ok(()) };
        let mut kept = entry.kept.lock();
        let before = kept.weight();
        let rewritten = kept.log.rewrite(id, |events| redaction.apply(events));
        let after = if kept.evicted { before } else { kept.weight() };
        drop(kept);
        self.reweigh(before, after);
        rewritten
    }
}
