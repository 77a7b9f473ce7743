//! What the simulated store holds, and the rules of [`Store`](crate::journal::Store) over it.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use crate::config::JournalConfig;
use crate::error::Result;
use crate::journal::batch::{self, PAGE_BYTES};
use crate::journal::entries::EntryTable;
use crate::journal::job::OVERDUE;
use crate::journal::store::{buried, damaged, past_the_end, unknown};
use crate::journal::{Appended, Batch, Filter, Job, Page, Record};
use crate::proto::RemoteCancel;

/// A copy of it is a replica that has fallen behind.
#[derive(Clone, Default)]
pub(crate) struct Data {
    pub(super) entries: BTreeMap<String, Entry>,
    pub(super) jobs: BTreeMap<String, Job>,
    pub(super) table: EntryTable,
    /// When each replica's lease ends.
    pub(super) leases: BTreeMap<String, Instant>,
    ends: u64,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub(super) record: Record,
    pub(super) batches: Vec<Batch>,
    /// How many of them were written with the record or before it. A crash of an embedded store keeps only those.
    pub(super) synced: usize,
    pub(super) notes: BTreeMap<String, Bytes>,
    pub(super) remote_cancel: Option<RemoteCancel>,
    pub(super) closing: Bytes,
    /// The replica that holds it, and the token of that hold.
    pub(super) holder: Option<(String, u64)>,
    pub(super) epoch: u64,
    /// When it ended, and as the how-manieth.
    ended: Option<(Instant, u64)>,
    pub(super) damage: Option<Damage>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Damage {
    Record,
    Batch(usize),
}

/// One append.
pub(super) struct Change<'a> {
    pub(super) events: &'a Batch,
    pub(super) record: Option<&'a Record>,
    pub(super) jobs: &'a [Job],
    pub(super) epoch: u64,
}

impl Entry {
    pub(super) fn last(&self) -> u64 {
        self.batches.last().map_or(0, Batch::last)
    }

    pub(super) fn size(&self) -> usize {
        self.batches.iter().map(Batch::size).sum::<usize>() + prost::Message::encoded_len(&self.record)
    }

    pub(super) fn shown(&self) -> Record {
        let mut record = self.record.clone();
        self.remote_cancel.into_iter().for_each(|state| record.delegation.set_remote_cancel(state));
        record.show_closing(self.closing.clone());
        record
    }

    pub(super) fn has_open_question(&self) -> bool {
        self.record.has_asked() && self.closing.is_empty()
    }

    pub(super) fn whole(&self) -> Result<Record> {
        if self.damage == Some(Damage::Record) { Err(damaged(self.record.id())) } else { Ok(self.shown()) }
    }
}

impl Data {
    pub(super) fn create(&mut self, record: &Record, change: &Change<'_>, holder: (String, u64)) {
        let entry = Entry {
            record: record.clone(),
            batches: Vec::new(),
            synced: 0,
            notes: BTreeMap::new(),
            remote_cancel: None,
            closing: Bytes::new(),
            holder: Some(holder),
            epoch: change.epoch,
            ended: None,
            damage: None,
        };
        self.entries.insert(record.id().to_owned(), entry);
        self.write(record.id(), change);
    }

    /// `known_last` is where the holder believes the store to stand.
    pub(super) fn append(&mut self, id: &str, token: u64, known_last: u64, change: &Change<'_>) -> Appended {
        let Some(entry) = self.entries.get(id) else { return Appended::Missing };
        let (last, events) = (entry.last(), change.events);
        let fits = if events.is_empty() { known_last <= last } else { events.fits(last) };
        if entry.holder.as_ref().is_none_or(|holder| holder.1 != token) {
            Appended::Fenced
        } else if entry.ended.is_some() {
            if events.last() <= last { Appended::Done } else { Appended::Fenced }
        } else if !fits || (entry.epoch != change.epoch && change.record.is_none()) {
            Appended::Behind { last }
        } else {
            self.write(id, change);
            Appended::Done
        }
    }

    fn write(&mut self, id: &str, change: &Change<'_>) {
        self.jobs.extend(change.jobs.iter().map(|job| (job.id.clone(), job.clone())));
        let entry = self.entries.get_mut(id).unwrap();
        entry.batches.extend(Some(change.events.after(entry.last())).filter(|new| !new.is_empty()));
        let Some(record) = change.record else { return };
        (entry.record, entry.epoch, entry.synced) = (record.clone(), change.epoch, entry.batches.len());
        entry.damage.take_if(|damage| *damage == Damage::Record);
        if record.has_ended() {
            self.ends += 1;
            entry.ended = Some((Instant::now(), self.ends));
        }
        let woken = self.jobs.values_mut().filter(|job| job.delegation_id == id && job.awaits_outcome());
        woken.filter(|_| record.delegation.outcome.is_some()).for_each(|job| job.due = 0);
    }

    pub(super) fn list(&self, filter: &Filter) -> Vec<Record> {
        let matches = |record: &Record| !record.is_tombstone && filter.matches(record);
        let mut found: Vec<_> = self.entries.values().filter(|entry| matches(&entry.record)).collect();
        found.sort_by_cached_key(|entry| std::cmp::Reverse(entry.record.position()));
        found.into_iter().take(filter.most()).map(|entry| entry.shown().into_summary()).collect()
    }

    pub(super) fn swap_closing(&mut self, id: &str, expected: &Bytes, new: &Bytes, jobs: &[Job]) -> Result<bool> {
        let entry = self.entries.get_mut(id).filter(|entry| !entry.record.is_tombstone).ok_or_else(|| unknown(id))?;
        if entry.closing != *expected {
            return Ok(entry.closing == *new);
        }
        entry.closing = new.clone();
        entry.ended.iter_mut().for_each(|(time, _)| *time = Instant::now());
        self.jobs.extend(jobs.iter().map(|job| (job.id.clone(), job.clone())));
        Ok(true)
    }

    pub(super) fn read(&self, id: &str, after: u64) -> Result<Page> {
        let entry = self.entries.get(id).ok_or_else(|| unknown(id))?;
        if entry.record.is_tombstone {
            return Err(buried(id));
        } else if after > entry.last() {
            return Err(past_the_end(id, after, entry.last()));
        }
        let (mut batches, mut bytes) = (Vec::new(), 0);
        for (index, batch) in entry.batches.iter().enumerate().filter(|(_, batch)| batch.last() > after) {
            if bytes < PAGE_BYTES {
                let is_damaged = entry.damage == Some(Damage::Batch(index));
                let stored = if is_damaged { Bytes::from_static(b"\xff\xff").into() } else { batch.whole() };
                batches.push(batch::Run::from(stored));
                bytes += batch.size();
            }
        }
        batch::page(id, after, batches, entry.last(), entry.ended.is_some())
    }

    pub(super) fn claim_jobs(&mut self, agents: &[String], now: i64, until: i64, most: usize) -> Vec<Job> {
        let can_do = |job: &Job| {
            job.agent.is_empty() || agents.contains(&job.agent) || job.waiting_since().saturating_add(OVERDUE) <= now
        };
        let mut due: Vec<_> = self.jobs.values_mut().filter(|job| job.due <= now && can_do(job)).collect();
        due.sort_by_key(|job| job.due);
        due.into_iter().take(most).map(|job| (job.due = until, job.clone()).1).collect()
    }

    /// Removes what is over the age; then, while what has ended is over the size, whatever is over half of it, and
    /// otherwise the oldest of the caller that holds most.
    pub(super) fn sweep(&mut self, config: &JournalConfig) {
        let age = |entry: &Entry| entry.ended.map_or(Duration::ZERO, |(time, _)| time.elapsed());
        self.entries.retain(|_, entry| entry.has_open_question() || age(entry) <= config.retention_age.0);
        loop {
            let ended = || {
                self.entries
                    .values()
                    .filter(|entry| entry.ended.is_some() && !entry.record.is_tombstone && !entry.has_open_question())
            };
            if ended().map(Entry::size).sum::<usize>() <= config.retention_size.0 {
                return;
            }
            let share = |caller: &str| ended().filter(|it| it.record.caller == caller).map(Entry::size).sum::<usize>();
            let victim = ended().max_by_key(|entry| {
                let is_large = entry.size() > config.retention_size.0 / 2;
                (is_large, share(&entry.record.caller), std::cmp::Reverse(entry.ended))
            });
            let id = victim.unwrap().record.id().to_owned();
            let entry = self.entries.remove(&id).unwrap();
            if let Some(record) = entry.shown().tombstone() {
                self.entries.insert(id, Entry { record, batches: Vec::new(), notes: BTreeMap::new(), ..entry });
            }
        }
    }
}
