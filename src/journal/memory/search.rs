//! Searches the memory store, which is small enough to be scanned.

use super::Memory;
use crate::error::Result;
use crate::journal::search::{Scan, work_of};
use crate::journal::{Filter, Matches};

/// How many entries are looked at each time that the index's lock is taken.
const STRIDE: usize = 256;

impl Memory {
    pub(super) async fn scan(&self, filter: &Filter) -> Result<Matches> {
        let (mut scan, mut before) = (Scan::new(filter), filter.before.clone());
        loop {
            let mut entries = self.index.read().candidates(filter, before.as_ref(), STRIDE);
            entries.retain(|entry| filter.since.is_none_or(|since| entry.position.micros >= since));
            let Some(oldest) = entries.last() else { return Ok(scan.finish()) };
            before = Some(oldest.position.clone());
            for entry in entries.iter().filter(|entry| filter.has_place(&entry.position)) {
                let bytes = {
                    let kept = entry.kept.lock();
                    filter.has_labels(kept.labels.each_ref().map(|label| &**label)).then_some(kept.record_bytes)
                };
                let Some(bytes) = bytes else { continue };
                let record = entry.shared_record()?;
                if filter.matches(&record) {
                    scan.add(record.into_summary());
                }
                if !scan.reach(&entry.position, if filter.words.is_empty() { 1 } else { work_of(bytes) }) {
                    return Ok(scan.finish());
                }
            }
            if !filter.words.is_empty() {
                tokio::task::yield_now().await;
            }
        }
    }
}
