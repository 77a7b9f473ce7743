//! Keeps the memory store within its budget. Ended delegations go first, until they are down to half of it, and then
//! the oldest events of running ones. Both are taken from the caller that holds most.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use tokio::time::Instant;

use super::Memory;
use super::entry::{Entry, GRACE};
use super::shares::{Item, Shares, Whose};
use crate::memory::Purpose;

/// Tombstones may take this fraction of the budget, on top of it.
const TOMBSTONE_SHARE: isize = 4;
/// What a tombstone's places in the index and the history take.
const TOMBSTONE_OVERHEAD_BYTES: usize = 192;

/// What has ended.
#[derive(Default)]
pub(super) struct History {
    ordinary: Shares<Arc<Entry>>,
    /// Each is over half the budget, and goes before all others.
    oversize: Shares<Arc<Entry>>,
    /// Ids.
    tombstones: Shares<Box<str>>,
}

impl Memory {
    /// Notes that an entry's weight has changed. No entry may be locked.
    pub(super) fn reweigh(&self, before: usize, after: usize) {
        // Signed, since an eviction can subtract what an append has yet to add.
        let change = after.cast_signed() - before.cast_signed();
        if self.used.fetch_add(change, Relaxed) + change > self.sweep_at.load(Relaxed) {
            self.sweep();
        }
    }

    /// Adds an entry that has ended to the history. No entry may be locked.
    pub(super) fn retire(&self, entry: Arc<Entry>) {
        let mut history = self.history.lock();
        self.file(&mut history, entry);
        if history.ordinary.count() > self.most_ended {
            drop(history);
            self.sweep();
        }
    }

    fn file(&self, history: &mut History, entry: Arc<Entry>) {
        let kept = entry.kept.lock();
        let item =
            Item { value: entry.clone(), bytes: kept.weight(), since: kept.ended_at.unwrap_or_else(Instant::now) };
        let is_oversize = item.bytes.cast_signed() > self.budget / 2;
        if is_oversize { &mut history.oversize } else { &mut history.ordinary }.push(kept.caller(), item);
    }

    /// Removes an entry that has ended, and empties it, since the history refers to it until its turn comes.
    pub(super) fn evict_now(&self, entry: &Entry, tombstone: Option<Bytes>) {
        let (mut history, mut index) = (self.history.lock(), self.index.write());
        let mut kept = entry.kept.lock();
        if kept.evicted {
            return;
        }
        let (id, since) = (entry.position.id.as_str(), Instant::now());
        index.remove(&entry.position);
        if let Some(tombstone) = tombstone {
            let bytes = tombstone.len() + TOMBSTONE_OVERHEAD_BYTES;
            history.tombstones.push(kept.caller(), Item { value: id.into(), bytes, since });
            index.tombstones.insert(id.into(), tombstone);
        }
        self.used.fetch_sub(kept.weight().cast_signed(), Relaxed);
        kept.empty();
    }

    pub(super) fn sweep(&self) {
        let Some(_alone) = self.sweeping.try_lock() else { return };
        let now = Instant::now();
        let budget = self.budget.saturating_add(self.evict_ended(now));
        // Trimming looks at every chunk, so it frees enough to be rare.
        let slack = self.budget / 16;
        if self.used.load(Relaxed) > budget {
            self.trim_running(budget - slack, now);
        }
        // What cannot be freed yet must not make every append try again.
        let used = self.used.load(Relaxed);
        self.claim.set(Purpose::Reply, used.clamp(0, self.budget).cast_unsigned());
        self.sweep_at.store(if used > self.budget { used.saturating_add(slack) } else { self.budget }, Relaxed);
    }

    /// Returns the weight of those that are in their grace, which does not count.
    fn evict_ended(&self, now: Instant) -> isize {
        let history = &mut *self.history.lock();
        let expired = now.checked_sub(self.age).map(Whose::OlderThan);
        let (mut spared, mut excused) = (Vec::new(), 0);
        while let Some(Item { value: entry, since, .. }) = self.next_to_go(history, expired, excused) {
            let mut kept = entry.kept.lock();
            if kept.evicted {
                continue;
            }
            let (age, weight) = (now.saturating_duration_since(since), kept.weight().cast_signed());
            // An outcome near the size of the budget would otherwise be gone before anyone could ask for it.
            let is_large = weight > self.budget / 2 || kept.record_bytes.cast_signed() > self.budget / 4;
            if age < GRACE && (is_large || kept.followed_to(now).is_some()) {
                excused += weight;
                drop(kept);
                spared.push(entry);
                continue;
            }
            kept.evicted = true;
            self.used.fetch_sub(weight, Relaxed);
            let id = entry.position.id.as_str();
            let tombstone = kept.tombstone.take().filter(|_| age <= self.age).inspect(|tombstone| {
                let bytes = tombstone.len() + TOMBSTONE_OVERHEAD_BYTES;
                history.tombstones.push(kept.caller(), Item { value: id.into(), bytes, since });
            });
            drop(kept);
            let mut index = self.index.write();
            index.remove(&entry.position);
            index.tombstones.extend(tombstone.map(|tombstone| (id.into(), tombstone)));
        }
        spared.into_iter().for_each(|entry| self.file(history, entry));
        self.evict_tombstones(&mut history.tombstones, expired);
        excused
    }

    fn next_to_go(&self, history: &mut History, expired: Option<Whose>, excused: isize) -> Option<Item<Arc<Entry>>> {
        let History { ordinary, oversize, .. } = history;
        let is_over = self.used.load(Relaxed) - excused > self.budget;
        let is_over_half = ordinary.bytes().cast_signed() > self.budget / 2;
        expired
            .and_then(|expired| ordinary.pop(expired).or_else(|| oversize.pop(expired)))
            .or_else(|| is_over.then(|| oversize.pop(Whose::MostBytes))?)
            .or_else(|| (is_over && is_over_half).then(|| ordinary.pop(Whose::MostBytes))?)
            .or_else(|| (ordinary.count() > self.most_ended).then(|| ordinary.pop(Whose::MostItems))?)
    }

    fn evict_tombstones(&self, tombstones: &mut Shares<Box<str>>, expired: Option<Whose>) {
        loop {
            let is_over = tombstones.bytes().cast_signed() > self.budget / TOMBSTONE_SHARE;
            let whose = if is_over { Some(Whose::MostBytes) } else { expired };
            let Some(item) = whose.and_then(|whose| tombstones.pop(whose)) else { return };
            self.index.write().tombstones.remove(&item.value);
        }
    }

    fn trim_running(&self, target: isize, now: Instant) {
        let entries: Vec<Arc<Entry>> = self.index.read().older_than(None).cloned().collect();
        let mut found = Vec::new();
        for entry in &entries {
            let kept = entry.kept.lock();
            if kept.ended_at.is_none() && kept.log.chunks().next().is_some() {
                let caller: Arc<str> = kept.caller().into();
                let unowed = kept.log.chunks().take_while(|chunk| !kept.owes(chunk, now));
                found.extend(unowed.map(|chunk| (chunk.sealed_at, chunk.bytes(), caller.clone(), entry)));
            }
        }
        found.sort_unstable_by_key(|(sealed_at, ..)| *sealed_at);
        let mut chunks = Shares::default();
        found.into_iter().for_each(|(since, bytes, caller, value)| chunks.push(&caller, Item { value, bytes, since }));
        while self.used.load(Relaxed) > target
            && let Some(Item { value: entry, .. }) = chunks.pop(Whose::MostBytes)
        {
            let log = &mut entry.kept.lock().log;
            let before = log.bytes();
            log.drop_oldest();
            self.used.fetch_sub((before - log.bytes()).cast_signed(), Relaxed);
        }
    }
}
