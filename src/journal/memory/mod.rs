//! The store of attached work and recent history. Every event of every attached call passes through it.

mod entry;
mod erasing;
mod eviction;
mod index;
mod jobs;
mod log;
mod search;
mod shares;

use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicIsize;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use prost::Message;
use tokio::sync::Notify;
use tokio::time::Instant;

use self::entry::{Entry, Kept};
use self::eviction::History;
use self::index::Index;
use self::jobs::Jobs;
use super::entries::EntryTable;
use super::store::{buried, damaged, gap, past_the_end, unknown};
use super::{
    Appended, Batch, Claimed, Entries, Filter, Job, Matches, Page, Position, Record, Store, Transaction, Wanted, batch,
};
use crate::config::JournalConfig;
use crate::error::{Error, Reason, Result};
use crate::memory::{Budget, Claim, Purpose, UNCLAIMED};
use crate::proto::RemoteCancel;

const SWEEP_EVERY: Duration = Duration::from_secs(1);

/// Of two locks, the one that is named first here is taken first: `history`, `index`, `released`, an entry's, `jobs`.
pub(super) struct Memory {
    index: RwLock<Index>,
    history: Mutex<History>,
    jobs: Mutex<Jobs>,
    entries: Mutex<EntryTable>,
    released: Mutex<Vec<Arc<Entry>>>,
    used: AtomicIsize,
    /// The value of `used` above which the next sweep is due.
    sweep_at: AtomicIsize,
    sweeping: Mutex<()>,
    budget: isize,
    /// Counts `used` against `limits.memory`, up to `budget`. What is over it for a moment is counted by its delegation.
    claim: Claim,
    most_ended: usize,
    age: Duration,
}

impl Index {
    fn find(&self, id: &str) -> Option<Found> {
        let entry = self.get(id).cloned().map(Found::Entry);
        entry.or_else(|| self.tombstones.get(id).cloned().map(Found::Tombstone))
    }
}

enum Found {
    Entry(Arc<Entry>),
    Tombstone(Bytes),
}

impl Found {
    fn record(self, id: &str) -> Result<Record> {
        match self {
            Found::Entry(entry) => entry.record(),
            Found::Tombstone(encoded) => Record::decode(encoded).map_err(|_| damaged(id)),
        }
    }
}

impl Memory {
    pub(super) fn open(config: &JournalConfig, process: &Budget) -> Arc<Memory> {
        let budget = isize::try_from(config.memory_size.0.min(process.most_for_the_store())).unwrap_or(isize::MAX);
        let memory = Arc::new(Memory {
            index: RwLock::default(),
            history: Mutex::default(),
            jobs: Mutex::default(),
            entries: Mutex::default(),
            released: Mutex::default(),
            used: AtomicIsize::new(0),
            sweep_at: AtomicIsize::new(budget),
            sweeping: Mutex::default(),
            budget,
            claim: process.claim(),
            most_ended: config.memory_delegations,
            age: config.retention_age.0,
        });
        let weak = Arc::downgrade(&memory);
        tokio::spawn(async move {
            while weak.upgrade().map(|memory| memory.sweep()).is_some() {
                tokio::time::sleep(SWEEP_EVERY).await;
            }
        });
        memory
    }

    fn entry(&self, id: &str) -> Option<Arc<Entry>> {
        self.index.read().get(id).cloned()
    }
}

#[async_trait]
impl Entries for Memory {
    async fn entries(&self, keys: &[String]) -> Result<Vec<Option<Bytes>>> {
        Ok(self.entries.lock().entries(keys))
    }

    async fn scan_entries(&self, from: &str, to: &str, most: usize) -> Result<Vec<(String, Bytes)>> {
        Ok(self.entries.lock().scan(from, to, most))
    }

    async fn commit(&self, transaction: &Transaction) -> Result<bool> {
        Ok(self.entries.lock().commit(transaction))
    }
}

#[async_trait]
impl Store for Memory {
    async fn create(&self, record: &Record, events: &Batch) -> Result<Option<Record>> {
        if !events.fits(0) {
            return Err(gap(record.id(), events.first()));
        }
        let mut kept = Kept::default();
        kept.held = true;
        kept.log.push(events);
        kept.set_record(record);
        let weight = kept.weight();
        let entry = Arc::new(Entry { position: record.position(), kept: Mutex::new(kept), changed: Notify::new() });
        {
            let mut index = self.index.write();
            if let Some(other) = index.find(record.id()) {
                drop(index);
                return other.record(record.id()).map(Some);
            }
            index.insert(&entry);
            index.set_conversation(record.id(), &record.delegation.task_id, &record.delegation.context_id);
        }
        if record.has_ended() {
            self.retire(entry);
        }
        self.reweigh(0, weight);
        Ok(None)
    }

    async fn append(&self, id: &str, events: &Batch, record: Option<&Record>, jobs: &[Job]) -> Result<Appended> {
        let Some(entry) = self.entry(id) else { return Ok(Appended::Fenced) };
        let mut kept = entry.kept.lock();
        if !kept.held {
            return Ok(Appended::Fenced);
        }
        let last = kept.log.last();
        if !events.fits(last) {
            return Ok(Appended::Behind { last });
        }
        let before = kept.weight();
        kept.log.push(events);
        let moved = record.filter(|record| !kept.is_in_conversation_of(record)).map(|record| &record.delegation);
        if let Some(record) = record {
            kept.set_record(record);
        }
        let outcome_time = record.and_then(Record::outcome_time);
        if !jobs.is_empty() || outcome_time.is_some() {
            let mut stored = self.jobs.lock();
            jobs.iter().for_each(|job| stored.put(job.clone()));
            outcome_time.inspect(|time| stored.wake(id, *time));
        }
        let awaited = mem::take(&mut kept.awaited);
        if awaited {
            kept.reader = Some((last, Instant::now()));
        }
        let after = kept.weight();
        drop(kept);
        if let Some(moved) = moved {
            self.index.write().set_conversation(id, &moved.task_id, &moved.context_id);
        }
        if awaited {
            entry.changed.notify_waiters();
        }
        if record.is_some_and(Record::has_ended) {
            self.retire(entry);
        }
        self.reweigh(before, after);
        Ok(Appended::Done)
    }

    async fn get(&self, id: &str) -> Result<Option<Record>> {
        let Some(found) = self.index.read().find(id) else { return Ok(None) };
        let size = if let Found::Entry(entry) = &found { entry.kept.lock().record_bytes } else { 0 };
        if size <= UNCLAIMED {
            return found.record(id).map(Some);
        }
        let claim = self.claim.budget().claim();
        claim.grow(Purpose::Reply, size).await?;
        let mut record = found.record(id)?;
        record.large.keep(Arc::new(claim));
        Ok(Some(record))
    }

    async fn search(&self, filter: &Filter) -> Result<Matches> {
        self.scan(filter).await
    }

    async fn summary(&self, id: &str) -> Result<Option<Record>> {
        let found = self.index.read().find(id);
        let summary = |found| match found {
            Found::Entry(entry) => entry.shared_record().map(Record::into_summary),
            tombstone => tombstone.record(id),
        };
        found.map(summary).transpose()
    }

    async fn open_questions(&self, before: Option<&Position>, most: usize) -> Result<Vec<Record>> {
        let is_open = |entry: &&Arc<Entry>| {
            let kept = entry.kept.lock();
            kept.has_asked && kept.closing.is_empty()
        };
        let index = self.index.read();
        let open: Vec<_> = index.older_than(before).filter(is_open).take(most).cloned().collect();
        drop(index);
        open.iter().map(|entry| entry.shared_record().map(Record::into_summary)).collect()
    }

    async fn swap_closing(&self, id: &str, expected: &Bytes, new: &Bytes, jobs: &[Job]) -> Result<bool> {
        let entry = self.entry(id).ok_or_else(|| unknown(id))?;
        let mut kept = entry.kept.lock();
        if kept.closing != *expected {
            return Ok(kept.closing == *new);
        }
        kept.closing = new.clone();
        jobs.iter().for_each(|job| self.jobs.lock().put(job.clone()));
        Ok(true)
    }

    async fn read(&self, id: &str, after: u64, wait: bool) -> Result<Page> {
        let Found::Entry(entry) = self.index.read().find(id).ok_or_else(|| unknown(id))? else {
            return Err(buried(id));
        };
        loop {
            let changed = {
                let mut kept = entry.kept.lock();
                let (dropped, last) = (kept.log.dropped(), kept.log.last());
                if after > last {
                    return Err(past_the_end(id, after, last));
                }
                if after < dropped {
                    let message = format!(
                        "events 1 to {dropped} of delegation {id:?} are no longer kept; detach work to keep all its \
                         events, or raise journal.memory_size"
                    );
                    return Err(Error::new(Reason::EventsNotKept, message));
                }
                let now = Instant::now();
                if kept.followed_to(now).is_none_or(|furthest| furthest <= after) {
                    kept.reader = Some((after, now));
                }
                let has_ended = kept.ended_at.is_some();
                if after < last || has_ended || !wait {
                    let batches = kept.log.after(after);
                    drop(kept);
                    return batch::page(id, after, batches, last, has_ended);
                }
                kept.awaited = true;
                entry.changed.notified()
            };
            changed.await;
        }
    }

    async fn claim(&self, wanted: Wanted<'_>) -> Result<Vec<Claimed>> {
        let mut claimed = Vec::new();
        self.released.lock().retain(|entry| {
            let Some(record) = entry.record().ok().filter(|record| wanted.includes(record)) else { return true };
            let mut kept = entry.kept.lock();
            kept.held = true;
            let (last, size) = (kept.log.last(), kept.log.bytes() + kept.record_bytes);
            claimed.push(Claimed {
                record,
                last,
                size,
                may_have_lost_writes: false,
                is_damaged: false,
                is_summary: false,
            });
            false
        });
        Ok(claimed)
    }

    async fn release(&self, id: &str) {
        if let Some(entry) = self.entry(id).filter(|entry| mem::take(&mut entry.kept.lock().held)) {
            self.released.lock().push(entry);
        }
    }

    async fn owner(&self, _id: &str) -> Result<Option<String>> {
        Ok(None)
    }

    fn generation(&self) -> u64 {
        0
    }

    async fn set_remote_cancel(&self, id: &str, state: RemoteCancel) -> Result<()> {
        self.entry(id).inspect(|entry| entry.kept.lock().remote_cancel = Some(state));
        Ok(())
    }

    async fn set_note(&self, id: &str, key: &str, value: Option<Bytes>) -> Result<()> {
        let entry = self.entry(id).ok_or_else(|| unknown(id))?;
        let mut kept = entry.kept.lock();
        if kept.evicted {
            return Err(unknown(id));
        }
        let before = kept.weight();
        match value {
            Some(value) => kept.notes.insert(key.to_owned(), value),
            None => kept.notes.remove(key),
        };
        let after = kept.weight();
        drop(kept);
        self.reweigh(before, after);
        Ok(())
    }

    async fn notes(&self, id: &str) -> Result<Vec<(String, Bytes)>> {
        Ok(self.entry(id).map(|entry| entry.kept.lock().notes.clone().into_iter().collect()).unwrap_or_default())
    }

    async fn put_job(&self, job: &Job) -> Result<()> {
        self.jobs.lock().put(job.clone());
        Ok(())
    }

    async fn claim_jobs(&self, agents: &[String], now: i64, until: i64, most: usize) -> Result<Vec<Job>> {
        Ok(self.jobs.lock().claim(agents, now, until, most))
    }

    async fn finish_job(&self, job: &Job) -> Result<()> {
        self.jobs.lock().finish(job);
        Ok(())
    }
}
