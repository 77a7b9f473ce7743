//! The store of attached work and recent history. Every event of every attached call passes through it.

mod entry;
mod eviction;
mod log;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::mem;
use std::ops::Bound;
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
use super::store::{damaged, gap, past_the_end, unknown};
use super::{Appended, Batch, Filter, Page, Position, Record, Store, batch};
use crate::config::JournalConfig;
use crate::error::{Error, Reason, Result};
use crate::proto::Event;

const SWEEP_EVERY: Duration = Duration::from_secs(1);

/// How many entries a listing looks at each time that it takes the index's lock.
const LISTING_STRIDE: usize = 256;

/// No two of its locks are held at once, but for `sweeping`, which nobody waits for.
pub(super) struct Memory {
    index: RwLock<Index>,
    /// In the order that they ended.
    ended: Mutex<VecDeque<Arc<Entry>>>,
    released: Mutex<Vec<Arc<Entry>>>,
    used: AtomicIsize,
    /// The value of `used` above which the next sweep is due.
    sweep_at: AtomicIsize,
    sweeping: Mutex<()>,
    budget: isize,
    most_ended: usize,
    age: Duration,
}

#[derive(Default)]
struct Index {
    by_id: HashMap<Box<str>, Arc<Entry>>,
    by_position: BTreeMap<Position, Arc<Entry>>,
}

impl Index {
    fn remove(&mut self, entry: &Entry) {
        self.by_id.remove(entry.position.id.as_str());
        self.by_position.remove(&entry.position);
    }
}

impl Memory {
    pub(super) fn open(config: &JournalConfig) -> Arc<Memory> {
        let budget = isize::try_from(config.memory_size.0).unwrap_or(isize::MAX);
        let memory = Arc::new(Memory {
            index: RwLock::default(),
            ended: Mutex::default(),
            released: Mutex::default(),
            used: AtomicIsize::new(0),
            sweep_at: AtomicIsize::new(budget),
            sweeping: Mutex::default(),
            budget,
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
        self.index.read().by_id.get(id).cloned()
    }

    fn retire(&self, entry: Arc<Entry>) {
        let mut ended = self.ended.lock();
        ended.push_back(entry);
        if ended.len() > self.most_ended {
            drop(ended);
            self.sweep();
        }
    }
}

fn record_of(entry: &Entry) -> Result<Record> {
    let encoded = entry.kept.lock().record.clone();
    Record::decode(encoded).map_err(|_| damaged(&entry.position.id))
}

#[async_trait]
impl Store for Memory {
    async fn create(&self, record: &Record, events: &[Event]) -> Result<Option<Record>> {
        if let Some(first) = events.first().filter(|first| first.sequence != 1) {
            return Err(gap(record.id(), first.sequence));
        }
        let mut kept = Kept { held: true, ..Kept::default() };
        kept.log.push(&Batch::of(events));
        kept.set_record(record);
        let weight = kept.weight();
        let entry = Arc::new(Entry { position: record.position(), kept: Mutex::new(kept), changed: Notify::new() });
        {
            let mut index = self.index.write();
            if let Some(other) = index.by_id.get(record.id()).cloned() {
                drop(index);
                return record_of(&other).map(Some);
            }
            index.by_id.insert(record.id().into(), entry.clone());
            index.by_position.insert(entry.position.clone(), entry.clone());
        }
        if record.has_ended() {
            self.retire(entry);
        }
        self.reweigh(0, weight);
        Ok(None)
    }

    async fn append(&self, id: &str, events: &Batch, record: Option<&Record>) -> Result<Appended> {
        let Some(entry) = self.entry(id) else { return Ok(Appended::Fenced) };
        let mut kept = entry.kept.lock();
        if !kept.held {
            return Ok(Appended::Fenced);
        }
        let last = kept.log.last();
        if events.first > last + 1 {
            return Err(gap(id, events.first));
        }
        let before = kept.weight();
        kept.log.push(events);
        if let Some(record) = record {
            kept.set_record(record);
        }
        let awaited = mem::take(&mut kept.awaited);
        if awaited {
            kept.reader = Some((last, Instant::now()));
        }
        let after = kept.weight();
        drop(kept);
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
        self.entry(id).map(|entry| record_of(&entry)).transpose()
    }

    async fn list(&self, filter: &Filter) -> Result<Vec<Record>> {
        let wanted = filter.labels();
        let mut before = filter.before.clone().map_or(Bound::Unbounded, Bound::Excluded);
        let mut records = Vec::new();
        loop {
            let index = self.index.read();
            let older = index.by_position.range((Bound::Unbounded, before)).rev();
            let entries: Vec<_> = older.take(LISTING_STRIDE).map(|(_, entry)| entry.clone()).collect();
            drop(index);
            let Some(oldest) = entries.last() else { return Ok(records) };
            before = Bound::Excluded(oldest.position.clone());
            for entry in &entries {
                let kept = entry.kept.lock();
                if wanted.iter().zip(&kept.labels).all(|(wanted, label)| wanted.is_none_or(|it| *it == **label)) {
                    let encoded = kept.record.clone();
                    drop(kept);
                    records.push(Record::decode(encoded).map_err(|_| damaged(&entry.position.id))?.into_summary());
                    if records.len() == filter.most() {
                        return Ok(records);
                    }
                }
            }
        }
    }

    async fn read(&self, id: &str, after: u64, wait: bool) -> Result<Page> {
        let entry = self.entry(id).ok_or_else(|| unknown(id))?;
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
                let end = kept.ended_at.map(|_| last);
                if after < last || end.is_some() || !wait {
                    let batches = kept.log.after(after);
                    drop(kept);
                    return batch::page(id, after, batches, end);
                }
                kept.awaited = true;
                entry.changed.notified()
            };
            changed.await;
        }
    }

    async fn claim(&self) -> Result<Vec<Record>> {
        let released = mem::take(&mut *self.released.lock());
        released.iter().inspect(|entry| entry.kept.lock().held = true).map(|entry| record_of(entry)).collect()
    }

    async fn release(&self, id: &str) {
        if let Some(entry) = self.entry(id).filter(|entry| mem::take(&mut entry.kept.lock().held)) {
            self.released.lock().push(entry);
        }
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
}
