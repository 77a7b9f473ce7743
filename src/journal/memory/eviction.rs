//! Keeps the memory store within its budget: ended delegations go first, then the oldest events of running ones.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::time::Instant;

use super::Memory;
use super::entry::{Entry, GRACE};

impl Memory {
    /// Notes that an entry's weight has changed. No entry may be locked.
    pub(super) fn reweigh(&self, before: usize, after: usize) {
        // Signed, since an eviction can subtract what an append has yet to add.
        let change = after.cast_signed() - before.cast_signed();
        if self.used.fetch_add(change, Relaxed) + change > self.sweep_at.load(Relaxed) {
            self.sweep();
        }
    }

    pub(super) fn sweep(&self) {
        let Some(_alone) = self.sweeping.try_lock() else { return };
        let now = Instant::now();
        self.evict_ended(now);
        // Trimming looks at every chunk, so it frees enough to be rare.
        let slack = self.budget / 16;
        if self.used.load(Relaxed) > self.budget {
            self.trim_running(self.budget - slack, now);
        }
        // What cannot be freed yet must not make every append try again.
        let used = self.used.load(Relaxed);
        self.sweep_at.store(if used > self.budget { used.saturating_add(slack) } else { self.budget }, Relaxed);
    }

    fn evict_ended(&self, now: Instant) {
        let mut spared = Vec::new();
        loop {
            let (oldest, surplus) = {
                let mut ended = self.ended.lock();
                let surplus = ended.len() > self.most_ended;
                (ended.pop_front(), surplus)
            };
            let Some(entry) = oldest else { break };
            let mut kept = entry.kept.lock();
            let age = kept.ended_at.map(|at| now.saturating_duration_since(at)).unwrap_or_default();
            let is_due = surplus || age > self.age || self.used.load(Relaxed) > self.budget;
            // An outcome near the size of the budget would otherwise be gone before anyone could ask for it.
            let is_wanted = kept.followed_to(now).is_some() || kept.record.len().cast_signed() > self.budget / 4;
            if is_due && !(age < GRACE && is_wanted) {
                kept.evicted = true;
                self.used.fetch_sub(kept.weight().cast_signed(), Relaxed);
                drop(kept);
                self.index.write().remove(&entry);
                continue;
            }
            drop(kept);
            spared.push(entry);
            if !is_due {
                break;
            }
        }
        let mut ended = self.ended.lock();
        spared.into_iter().rev().for_each(|entry| ended.push_front(entry));
    }

    fn trim_running(&self, target: isize, now: Instant) {
        let entries: Vec<Arc<Entry>> = self.index.read().by_id.values().cloned().collect();
        let mut chunks = Vec::new();
        for entry in &entries {
            let kept = entry.kept.lock();
            let unowed = kept.log.chunks().take_while(|chunk| !kept.owes(chunk, now));
            chunks.extend(unowed.map(|chunk| (chunk.sealed_at, entry)));
        }
        chunks.sort_unstable_by_key(|(sealed_at, _)| *sealed_at);
        for (_, entry) in chunks {
            if self.used.load(Relaxed) <= target {
                break;
            }
            let log = &mut entry.kept.lock().log;
            let before = log.bytes();
            log.drop_oldest();
            self.used.fetch_sub((before - log.bytes()).cast_signed(), Relaxed);
        }
    }
}
