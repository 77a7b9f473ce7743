//! The simulation's durable store: one [`Server`] in this thread's memory, and a [`Client`] for each gateway process.
//!
//! It runs on tokio's clock and the simulation's dice alone, and passes the same suite as the real stores.

mod data;
mod erasing;
mod replicas;
mod server;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

pub(crate) use self::data::Data;
use self::data::{Change, Damage};
use self::server::State;
pub(crate) use self::server::{Server, Trouble};
use super::store::{gap, unknown};
use super::{
    Appended, Batch, Claimed, Entries, Filter, Incoming, Job, Matches, Page, Position, Record, Store, Transaction,
    Wanted,
};
use crate::error::{Error, Reason, Result};
use crate::proto::RemoteCancel;
use crate::runtime;
use crate::simulation::host;

/// How long a call waits for a server that does not answer.
const PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Client {
    server: Arc<Server>,
    name: String,
    holds: Mutex<BTreeMap<String, Hold>>,
    /// The creates that are under way, which a claim passes over.
    creating: Mutex<Vec<String>>,
    epoch: AtomicU64,
    calls: tokio::sync::Mutex<mpsc::UnboundedReceiver<Incoming>>,
}

#[derive(Clone, Copy)]
struct Hold {
    token: u64,
    last: u64,
}

#[derive(PartialEq)]
enum Needs {
    Nothing,
    Room,
}

struct Creating<'a>(&'a Client, &'a str);

impl Drop for Creating<'_> {
    fn drop(&mut self) {
        let mut creating = self.0.creating.lock();
        creating.iter().position(|id| id == self.1).map(|place| creating.remove(place));
    }
}

fn unavailable(why: &str) -> Error {
    Error::new(Reason::JournalUnavailable, format!("the simulated journal {why}"))
}

impl Client {
    pub(crate) fn connect(server: &Arc<Server>) -> Arc<Client> {
        let (name, (listener, calls)) = (format!("{:010x}", runtime::random() >> 24), mpsc::unbounded_channel());
        let mut state = server.state();
        state.listeners.insert(name.clone(), listener);
        let client = Arc::new(Client {
            server: server.clone(),
            name,
            holds: Mutex::default(),
            creating: Mutex::default(),
            epoch: state.epoch.into(),
            calls: calls.into(),
        });
        let (weak, lease) = (Arc::downgrade(&client), server.config.valkey_lease.0);
        runtime::spawn(async move {
            while let Some(client) = weak.upgrade().filter(|client| client.server.is_shared) {
                let _ = client.run(Needs::Nothing, |state| client.renew(state)).await;
                drop(client);
                sleep(lease / 4).await;
            }
        });
        client
    }

    /// Its process has ended.
    pub(crate) fn disconnect(&self) {
        self.server.state().listeners.remove(&self.name);
    }

    fn is_heard(state: &State, name: &str) -> bool {
        let silences = |it: &Trouble| *it == Trouble::Frozen || matches!(it, Trouble::CutOff(other) if other == name);
        !state.troubles.iter().any(silences)
    }

    /// One round trip.
    async fn run<T>(&self, needs: Needs, work: impl FnOnce(&mut State) -> T) -> Result<T> {
        let mut dice = host::dice();
        let is_flaky = self.server.state().troubles.contains(&Trouble::Flaky);
        let slowest = if is_flaky { 400 } else { 3 };
        if is_flaky || needs == Needs::Room {
            sleep(dice.millis(0..slowest)).await;
        }
        if !Client::is_heard(&self.server.state(), &self.name) {
            let heard = async {
                while let changed = self.server.changed.notified()
                    && !Client::is_heard(&self.server.state(), &self.name)
                {
                    changed.await;
                }
            };
            timeout(PATIENCE, heard).await.map_err(|_| unavailable("did not answer"))?;
        }
        let result = {
            let mut state = self.server.state();
            if state.troubles.contains(&Trouble::Down) {
                return Err(unavailable("is unreachable"));
            } else if needs == Needs::Room && state.troubles.contains(&Trouble::Full) {
                return Err(unavailable("is full"));
            }
            self.epoch.store(state.epoch, Relaxed);
            work(&mut state)
        };
        if needs == Needs::Room {
            self.server.changed.notify_waiters();
            sleep(dice.millis(0..slowest)).await;
        }
        if is_flaky && dice.one_in(4) { Err(unavailable("lost its reply")) } else { Ok(result) }
    }

    fn renew(&self, state: &mut State) {
        let (leases, now) = (&mut state.data.leases, Instant::now());
        let until = now + self.server.config.valkey_lease.0;
        // If every lease has lapsed, this one included, it was the server that was away.
        if leases.contains_key(&self.name) && leases.values().all(|end| *end <= now) {
            leases.values_mut().for_each(|end| *end = until);
        }
        leases.insert(self.name.clone(), until);
    }

    fn is_live(&self, state: &State, name: &str) -> bool {
        match self.server.is_shared {
            true => state.data.leases.get(name).is_some_and(|end| *end > Instant::now()),
            false => state.listeners.contains_key(name),
        }
    }

    fn take_orphans(&self, state: &mut State, wanted: Wanted<'_>) -> Vec<(Claimed, u64)> {
        self.renew(state);
        let (holds, creating) = (self.holds.lock(), self.creating.lock());
        let is_orphan = |id: &String, holder: &Option<(String, u64)>| {
            let is_others = holder.as_ref().is_some_and(|(name, _)| *name != self.name && self.is_live(state, name));
            !is_others && !holds.contains_key(id) && !creating.contains(id)
        };
        let entries = state.data.entries.iter().filter(|(_, it)| !it.record.has_ended() && wanted.includes(&it.record));
        let ids: Vec<_> = entries.filter(|(id, it)| is_orphan(id, &it.holder)).map(|(id, _)| id.clone()).collect();
        let claim = |id: String| {
            let (entry, token) = (state.data.entries.get_mut(&id).unwrap(), runtime::random());
            entry.holder = Some((self.name.clone(), token));
            let is_damaged = entry.damage == Some(Damage::Record);
            let record = if is_damaged { entry.shown().into_summary() } else { entry.shown() };
            let may_have_lost_writes = entry.epoch != state.epoch;
            (
                Claimed {
                    record,
                    last: entry.last(),
                    size: entry.size(),
                    may_have_lost_writes,
                    is_damaged,
                    is_summary: false,
                },
                token,
            )
        };
        ids.into_iter().map(claim).collect()
    }
}

#[async_trait]
impl Entries for Client {
    async fn entries(&self, keys: &[String]) -> Result<Vec<Option<Bytes>>> {
        self.run(Needs::Nothing, |state| state.data.table.entries(keys)).await
    }

    async fn scan_entries(&self, from: &str, to: &str, most: usize) -> Result<Vec<(String, Bytes)>> {
        self.run(Needs::Nothing, |state| state.data.table.scan(from, to, most)).await
    }

    async fn commit(&self, transaction: &Transaction) -> Result<bool> {
        self.run(Needs::Room, |state| state.data.table.commit(transaction)).await
    }
}

#[async_trait]
impl Store for Client {
    async fn create(&self, record: &Record, events: &Batch) -> Result<Option<Record>> {
        let (id, token) = (record.id(), runtime::random());
        if events.previous() != 0 {
            return Err(gap(id, events.first()));
        }
        self.creating.lock().push(id.to_owned());
        let _creating = Creating(self, id);
        let create = |state: &mut State| {
            let other = state.data.entries.get(id).map(|other| other.whole());
            if other.is_none() {
                self.renew(state);
                let change = Change { events, record: Some(record), jobs: &[], epoch: state.epoch };
                state.data.create(record, &change, (self.name.clone(), token));
            }
            other.transpose()
        };
        let other = self.run(Needs::Room, create).await??;
        if other.is_none() && !record.has_ended() {
            self.holds.lock().insert(id.to_owned(), Hold { token, last: events.last() });
        }
        Ok(other)
    }

    async fn append(&self, id: &str, events: &Batch, record: Option<&Record>, jobs: &[Job]) -> Result<Appended> {
        let Some(Hold { token, last }) = self.holds.lock().get(id).copied() else { return Ok(Appended::Fenced) };
        let append = |state: &mut State| {
            state.data.append(id, token, last, &Change { events, record, jobs, epoch: state.epoch })
        };
        let appended = self.run(Needs::Room, append).await?;
        let mut holds = self.holds.lock();
        match appended {
            Appended::Done if record.is_some_and(Record::has_ended) => _ = holds.remove(id),
            Appended::Fenced => _ = holds.remove(id),
            Appended::Done => holds.get_mut(id).into_iter().for_each(|hold| hold.last = last.max(events.last())),
            Appended::Behind { last } => holds.get_mut(id).into_iter().for_each(|hold| hold.last = last),
            Appended::Missing => {}
        }
        Ok(appended)
    }

    async fn get(&self, id: &str) -> Result<Option<Record>> {
        self.run(Needs::Nothing, |state| state.data.entries.get(id).map(|entry| entry.whole())).await?.transpose()
    }

    async fn search(&self, filter: &Filter) -> Result<Matches> {
        self.run(Needs::Nothing, |state| Matches { records: state.data.list(filter), resume: None }).await
    }

    async fn summary(&self, id: &str) -> Result<Option<Record>> {
        self.run(Needs::Nothing, |state| state.data.entries.get(id).map(|entry| entry.shown().into_summary())).await
    }

    async fn open_questions(&self, before: Option<&Position>, most: usize) -> Result<Vec<Record>> {
        let all = self.list(&Filter { before: before.cloned(), ..Filter::default() }).await?;
        Ok(all.into_iter().filter(|record| record.has_asked() && record.closed_by.is_empty()).take(most).collect())
    }

    async fn swap_closing(&self, id: &str, expected: &Bytes, new: &Bytes, jobs: &[Job]) -> Result<bool> {
        self.run(Needs::Room, |state| state.data.swap_closing(id, expected, new, jobs)).await?
    }

    async fn read(&self, id: &str, after: u64, wait: bool) -> Result<Page> {
        loop {
            let changed = self.server.changed.notified();
            let page = self.run(Needs::Nothing, |state| state.data.read(id, after)).await??;
            if !wait || page.ended || !page.events.is_empty() {
                return Ok(page);
            }
            changed.await;
        }
    }

    async fn claim(&self, wanted: Wanted<'_>) -> Result<Vec<Claimed>> {
        let claimed = self.run(Needs::Nothing, |state| self.take_orphans(state, wanted)).await?;
        let hold = |(claimed, token): (Claimed, u64)| {
            self.holds.lock().insert(claimed.record.id().to_owned(), Hold { token, last: claimed.last });
            claimed
        };
        Ok(claimed.into_iter().map(hold).collect())
    }

    async fn release(&self, id: &str) {
        let Some(Hold { token, .. }) = self.holds.lock().remove(id) else { return };
        let release = |state: &mut State| {
            state.data.entries.get_mut(id).and_then(|entry| entry.holder.take_if(|holder| holder.1 == token));
        };
        let _ = self.run(Needs::Nothing, release).await;
    }

    async fn owner(&self, id: &str) -> Result<Option<String>> {
        let owner = |state: &mut State| {
            let (name, _) = state.data.entries.get(id).filter(|entry| !entry.record.has_ended())?.holder.clone()?;
            (self.server.is_shared && self.is_live(state, &name)).then_some(name)
        };
        self.run(Needs::Nothing, owner).await
    }

    fn generation(&self) -> u64 {
        self.epoch.load(Relaxed)
    }

    async fn set_remote_cancel(&self, id: &str, remote_cancel: RemoteCancel) -> Result<()> {
        let set = |state: &mut State| {
            state.data.entries.get_mut(id).into_iter().for_each(|entry| entry.remote_cancel = Some(remote_cancel));
        };
        self.run(Needs::Room, set).await
    }

    async fn set_note(&self, id: &str, key: &str, value: Option<Bytes>) -> Result<()> {
        let set = |state: &mut State| {
            let notes = &mut state.data.entries.get_mut(id).filter(|entry| !entry.record.is_tombstone)?.notes;
            notes.remove(key);
            notes.extend(value.map(|value| (key.to_owned(), value)));
            Some(())
        };
        self.run(Needs::Room, set).await?.ok_or_else(|| unknown(id))
    }

    async fn notes(&self, id: &str) -> Result<Vec<(String, Bytes)>> {
        let notes = self.run(Needs::Nothing, |state| state.data.entries.get(id).map(|it| it.notes.clone())).await?;
        Ok(notes.into_iter().flatten().collect())
    }

    async fn put_job(&self, job: &Job) -> Result<()> {
        self.run(Needs::Room, |state| _ = state.data.jobs.insert(job.id.clone(), job.clone())).await
    }

    async fn claim_jobs(&self, agents: &[String], now: i64, until: i64, most: usize) -> Result<Vec<Job>> {
        self.run(Needs::Nothing, |state| state.data.claim_jobs(agents, now, until, most)).await
    }

    async fn finish_job(&self, job: &Job) -> Result<()> {
        self.run(Needs::Nothing, |state| state.data.jobs.retain(|id, kept| *id != job.id || kept.due != job.due)).await
    }
}

#[cfg(all(feature = "sqlite", feature = "valkey"))]
mod tests {
    use super::*;
    use crate::config::JournalConfig;

    async fn open(config: JournalConfig) -> (Arc<dyn Store>, ()) {
        (Client::connect(&Server::start(config, true)), ())
    }

    crate::journal::tests::store_suite!(open);
}
