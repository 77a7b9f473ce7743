//! The embedded store of detached work: one SQLite file, held by one process.

mod blobs;
mod entries;
mod erasing;
mod file;
mod indexing;
mod jobs;
mod questions;
mod retention;
mod rows;
mod search;
mod worker;

use std::path::Path;
use std::sync::{Arc, LazyLock, OnceLock, Weak};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::runtime::Handle;
use tokio::time::Instant;

use self::file::{Opened, Place};
use self::worker::{Survives, Worker};
use super::durable::{Change, Holds, Loaded, Watchers, events_within_budget, within_budget};
use super::store::{gap, unknown};
use super::{Appended, Batch, Claimed, Filter, Job, Matches, Page, Position, Record, Store, Wanted};
use crate::config::JournalConfig;
use crate::error::Result;
use crate::memory::Budget;
use crate::proto::RemoteCancel;

const SWEEP_EVERY: Duration = Duration::from_secs(1);
/// One sweep in this many finishes an erasure whose scrub failed, or was cut short.
const SCRUB_EVERY: u64 = 60;
/// How often a large file is rebuilt, if something has been erased from it.
const REBUILD_EVERY: Duration = Duration::from_secs(3600);
const OPEN_PATIENCE: Duration = Duration::from_secs(10);

/// Commits that were not synced are lost only with the machine, so an epoch is one boot. Where the system does not name
/// its boots, it is the life of this process.
static EPOCH: LazyLock<String> = LazyLock::new(|| {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    if boot.trim().is_empty() { uuid::Uuid::new_v4().to_string() } else { boot.trim().to_owned() }
});

pub(super) struct Sqlite {
    database: Arc<Database>,
    holds: Holds,
    watchers: Watchers,
    redacting: tokio::sync::Mutex<()>,
    budget: Budget,
}

/// The file, opened on first need. A failure is not remembered, so the store works as soon as its cause is gone.
struct Database {
    place: Place,
    runtime: Handle,
    opening: Mutex<()>,
    workers: OnceLock<Workers>,
}

/// Readers have a connection of their own, so that they see only what is committed and never wait for a sync.
struct Workers {
    writer: Worker,
    reader: Worker,
}

impl Database {
    /// `None` if there is no file, and `create` is not set.
    async fn open(self: &Arc<Self>, create: bool) -> Result<Option<&Workers>> {
        if self.workers.get().is_none() {
            let database = self.clone();
            let opening = tokio::task::spawn_blocking(move || database.open_blocking(create));
            let opened = tokio::time::timeout(OPEN_PATIENCE, opening).await.ok().and_then(|joined| joined.ok());
            opened.ok_or_else(|| self.place.error("did not open in time; check its disk"))??;
        }
        Ok(self.workers.get())
    }

    fn open_blocking(&self, create: bool) -> Result<()> {
        let _alone = self.opening.lock();
        if self.workers.get().is_none() && (create || self.place.file.exists()) {
            let Opened { writer, reader, lock } = self.place.open()?;
            let lock = Arc::new(lock);
            let writer = Worker::spawn("journal-writer", writer, lock.clone(), &self.place, &self.runtime)?;
            let reader = Worker::spawn("journal-reader", reader, lock, &self.place, &self.runtime)?;
            self.workers.get_or_init(|| Workers { writer, reader });
        }
        Ok(())
    }
}

impl Sqlite {
    pub(super) fn open(folder: &Path, config: &JournalConfig, budget: &Budget) -> Arc<Sqlite> {
        let database = Arc::new(Database {
            place: Place::new(folder),
            runtime: Handle::current(),
            opening: Mutex::new(()),
            workers: OnceLock::new(),
        });
        tokio::spawn(sweep(Arc::downgrade(&database), config.retention_age.0, config.retention_size.0));
        Arc::new(Sqlite {
            database,
            holds: Holds::new(),
            watchers: Watchers::default(),
            redacting: Default::default(),
            budget: budget.clone(),
        })
    }

    /// With no file, the result is the default.
    async fn query<T: Default + Send + 'static>(
        &self,
        work: impl Fn(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        match self.database.open(false).await? {
            Some(workers) => workers.reader.run(Survives::Crash, work).await,
            None => Ok(T::default()),
        }
    }

    async fn write<T: Send + 'static>(
        &self,
        survives: Survives,
        work: impl Fn(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let workers = self.database.open(true).await?.ok_or_else(|| self.database.place.error("is not open"))?;
        workers.writer.run(survives, work).await
    }

    /// With no file there is nothing to change, and the result is the default.
    async fn change<T: Default + Send + 'static>(
        &self,
        survives: Survives,
        work: impl Fn(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        match self.database.open(false).await? {
            Some(workers) => workers.writer.run(survives, work).await,
            None => Ok(T::default()),
        }
    }

    /// Lets tests bring on the faults of a disk.
    #[cfg(test)]
    #[cfg(feature = "valkey")]
    pub(super) async fn execute(&self, sql: &'static str) {
        self.write(Survives::Crash, move |db| db.execute_batch(sql)).await.unwrap();
    }

    async fn page(&self, id: &str, after: u64) -> Result<Page> {
        let load = |room| {
            let id = id.to_owned();
            self.query(move |db| rows::read(db, &id, after, room))
        };
        let (events, claim) = events_within_budget(&self.budget, load).await?;
        events.ok_or_else(|| unknown(id))?.into_page(id, after, claim)
    }
}

async fn sweep(database: Weak<Database>, age: Duration, size: usize) {
    let (mut was_failing, mut next_rebuild) = (false, Instant::now());
    for round in 0_u64.. {
        tokio::time::sleep(SWEEP_EVERY).await;
        let Some(database) = database.upgrade() else { return };
        let Some(Workers { writer, .. }) = database.workers.get() else { continue };
        let (mut more, mut failure) = (true, None);
        while more {
            // Apart, since a full disk stops the index, and only retention can make room.
            let removed =
                writer.run(Survives::Crash, move |db| Ok(retention::sweep(db, age, size)? | entries::sweep(db)?)).await;
            let indexed = writer.run(Survives::Crash, indexing::sweep).await;
            more = removed == Ok(true) || indexed == Ok(true);
            failure = removed.and(indexed).err();
        }
        if round.is_multiple_of(SCRUB_EVERY) {
            failure = failure.or(writer.run_alone(erasing::scrub).await.err());
        }
        if Instant::now() >= next_rebuild {
            if let Err(error) = writer.run_alone(erasing::rebuild_if_put_off).await {
                tracing::warn!(%error, "the rebuild of the journal's file after an erasure has not finished");
            }
            next_rebuild = Instant::now() + REBUILD_EVERY;
        }
        if let (Some(error), false) = (&failure, was_failing) {
            tracing::warn!(%error, "old delegations cannot be removed, or new ones indexed");
        }
        was_failing = failure.is_some();
    }
}

#[async_trait]
impl Store for Sqlite {
    async fn create(&self, record: &Record, events: &Batch) -> Result<Option<Record>> {
        if !events.fits(0) {
            return Err(gap(record.id(), events.first()));
        }
        let attempt = self.holds.attempt(record.id());
        let (position, change) = (record.position(), Change::new(0, events, Some(record), &[]));
        let other = self.write(Survives::PowerLoss, move |db| rows::create(db, &EPOCH, &position, &change)).await?;
        match other {
            None => {
                attempt.created(record, events);
                self.watchers.created(record, events);
            }
            Some(Loaded::Whole(other)) => return other.decode(record.id()).map(Some),
            Some(Loaded::Needs(_)) => {
                return self.get(record.id()).await?.ok_or_else(|| unknown(record.id())).map(Some);
            }
        }
        Ok(None)
    }

    async fn append(&self, id: &str, events: &Batch, record: Option<&Record>, jobs: &[Job]) -> Result<Appended> {
        let Some(hold) = self.holds.hold(id) else { return Ok(Appended::Fenced) };
        // The record says whether the message may have been sent, so not even a power cut may take it back. Nor may
        // it take a job, or the stamp that a new holder's first write sets.
        let is_vital = record.is_some() || !jobs.is_empty() || hold.is_untouched;
        let survives = if is_vital { Survives::PowerLoss } else { Survives::Crash };
        let (owned, change) = (id.to_owned(), Change::new(hold.last, events, record, jobs));
        let appended = self.write(survives, move |db| rows::append(db, &EPOCH, &owned, &change)).await;
        self.watchers.appended(id, events, record, &appended);
        appended.inspect(|appended| self.holds.appended(id, events, record, *appended))
    }

    async fn get(&self, id: &str) -> Result<Option<Record>> {
        let load = |room| {
            let id = id.to_owned();
            self.query(move |db| Ok(rows::record(db, &id, room)?.map(|loaded| loaded.map(Some)).unwrap_or_default()))
        };
        let (record, claim) = within_budget(&self.budget, load).await?;
        record.map(|record| record.decode_under(id, claim)).transpose()
    }

    async fn search(&self, filter: &Filter) -> Result<Matches> {
        let filter = filter.clone();
        self.query(move |db| search::search(db, &filter)).await
    }

    async fn summary(&self, id: &str) -> Result<Option<Record>> {
        let owned = id.to_owned();
        self.query(move |db| rows::summary(db, &owned)).await?.map(|summary| summary.decode(id)).transpose()
    }

    async fn open_questions(&self, before: Option<&Position>, most: usize) -> Result<Vec<Record>> {
        let before = before.cloned();
        let rows = self.query(move |db| questions::open(db, before.as_ref(), most)).await?;
        Ok(rows.into_iter().map(|(position, summary)| summary.into_listed(&position)).collect())
    }

    async fn swap_closing(&self, id: &str, expected: &Bytes, new: &Bytes, jobs: &[Job]) -> Result<bool> {
        let (owned, expected, new, jobs) = (id.to_owned(), expected.clone(), new.clone(), jobs.to_vec());
        let swap = move |db: &Connection| questions::swap(db, &owned, &expected, &new, &jobs);
        self.change(Survives::PowerLoss, swap).await?.ok_or_else(|| unknown(id))
    }

    async fn read(&self, id: &str, after: u64, wait: bool) -> Result<Page> {
        if wait {
            self.watchers.wait(id, after, |_| self.page(id, after)).await
        } else {
            Box::pin(self.page(id, after)).await
        }
    }

    async fn claim(&self, wanted: Wanted<'_>) -> Result<Vec<Claimed>> {
        let _turn = self.holds.claiming.lock().await;
        // It all goes through the writer, so as to come after any write whose caller has stopped waiting.
        let (search, ids, agents) = match wanted {
            Wanted::Id(id) => (None, vec![id.to_owned()], None),
            Wanted::Agents(agents) => {
                let Some(search) = self.holds.search() else { return Ok(Vec::new()) };
                let Some(Workers { writer, .. }) = self.database.open(false).await? else { return Ok(Vec::new()) };
                (Some(search), writer.run(Survives::Crash, rows::running).await?, Some(agents.to_vec()))
            }
        };
        let attempts = self.holds.attempt_free(ids);
        let ids: Vec<_> = attempts.iter().map(|attempt| attempt.id.clone()).collect();
        let orphans = move |db: &Connection| {
            let orphan =
                |id: &String| rows::orphan(db, &EPOCH, id, agents.as_deref().map_or(Wanted::Id(id), Wanted::Agents));
            ids.iter().map(orphan).collect()
        };
        let orphans: Vec<_> = self.change(Survives::Crash, orphans).await?;
        search.into_iter().for_each(|search| search.finish());
        // An attempt that is dropped makes the next claim search again, when the work may be wanted.
        Ok(attempts.into_iter().zip(orphans).filter_map(|(attempt, orphan)| Some(attempt.claimed(orphan?))).collect())
    }

    async fn release(&self, id: &str) {
        if self.holds.hold(id).is_some() {
            self.holds.release(id);
            self.watchers.let_go(id);
            let id = id.to_owned();
            // If this fails, the stamp stays, and a claim after the next boot is more careful than it need be.
            let _ = self.change(Survives::PowerLoss, move |db| rows::release(db, &EPOCH, &id)).await;
        }
    }

    async fn owner(&self, _id: &str) -> Result<Option<String>> {
        Ok(None)
    }

    /// No process outlives its machine.
    fn generation(&self) -> u64 {
        0
    }

    async fn set_remote_cancel(&self, id: &str, state: RemoteCancel) -> Result<()> {
        let id = id.to_owned();
        self.change(Survives::Crash, move |db| rows::set_remote_cancel(db, &id, state.into())).await
    }

    async fn set_note(&self, id: &str, key: &str, value: Option<Bytes>) -> Result<()> {
        let (owned, key) = (id.to_owned(), key.to_owned());
        let set = move |db: &Connection| rows::set_note(db, &owned, &key, value.as_deref());
        if self.change(Survives::PowerLoss, set).await? { Ok(()) } else { Err(unknown(id)) }
    }

    async fn put_job(&self, job: &Job) -> Result<()> {
        let job = job.clone();
        self.write(Survives::PowerLoss, move |db| jobs::put(db, &job)).await
    }

    async fn claim_jobs(&self, agents: &[String], now: i64, until: i64, most: usize) -> Result<Vec<Job>> {
        let agents = agents.to_vec();
        self.change(Survives::Crash, move |db| jobs::claim(db, &agents, now, until, most)).await
    }

    async fn finish_job(&self, job: &Job) -> Result<()> {
        let job = job.clone();
        self.change(Survives::Crash, move |db| jobs::finish(db, &job)).await
    }

    async fn notes(&self, id: &str) -> Result<Vec<(String, Bytes)>> {
        let id = id.to_owned();
        let notes = self.query(move |db| rows::notes(db, &id)).await?;
        Ok(notes.into_iter().map(|(key, value)| (key, value.into())).collect())
    }
}
