//! The embedded store of detached work: one SQLite file, held by one process.

mod file;
mod rows;
mod worker;

use std::path::Path;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use rusqlite::Connection;

use self::file::{Opened, Place};
use self::rows::Written;
use self::worker::{Survives, Worker};
use super::durable::{Change, Holds, Watchers, decode_record, decode_summary};
use super::store::{gap, unknown};
use super::{Appended, Batch, Filter, Page, Record, Store};
use crate::config::JournalConfig;
use crate::error::Result;
use crate::proto::Event;

const SWEEP_EVERY: Duration = Duration::from_secs(1);
const OPEN_PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Sqlite {
    database: Arc<Database>,
    holds: Holds,
    watchers: Watchers,
}

/// The file, opened on first need. A failure is not remembered, so the store works as soon as its cause is gone.
struct Database {
    place: Place,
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
            let writer = Worker::spawn("journal-writer", writer, lock.clone(), &self.place)?;
            let reader = Worker::spawn("journal-reader", reader, lock, &self.place)?;
            self.workers.get_or_init(|| Workers { writer, reader });
        }
        Ok(())
    }
}

impl Sqlite {
    pub(super) fn open(folder: &Path, config: &JournalConfig) -> Arc<Sqlite> {
        let database =
            Arc::new(Database { place: Place::new(folder), opening: Mutex::new(()), workers: OnceLock::new() });
        tokio::spawn(sweep(Arc::downgrade(&database), config.retention_age.0, config.retention_size.0));
        Arc::new(Sqlite { database, holds: Holds::new(), watchers: Watchers::default() })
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

    /// Lets tests bring on the faults of a disk.
    #[cfg(test)]
    #[cfg(feature = "valkey")]
    pub(super) async fn execute(&self, sql: &'static str) {
        self.write(Survives::Crash, move |db| db.execute_batch(sql)).await.unwrap();
    }

    async fn page(&self, id: &str, after: u64) -> Result<Page> {
        let owned = id.to_owned();
        self.query(move |db| rows::read(db, &owned, after)).await?.ok_or_else(|| unknown(id))?.into_page(id, after)
    }
}

async fn sweep(database: Weak<Database>, age: Duration, size: usize) {
    let mut was_failing = false;
    loop {
        tokio::time::sleep(SWEEP_EVERY).await;
        let Some(database) = database.upgrade() else { return };
        let Some(Workers { writer, .. }) = database.workers.get() else { continue };
        let mut more = Ok(true);
        while more == Ok(true) {
            more = writer.run(Survives::Crash, move |db| rows::sweep(db, age, size)).await;
        }
        if let (Err(error), false) = (&more, was_failing) {
            tracing::warn!(%error, "old delegations cannot be removed");
        }
        was_failing = more.is_err();
    }
}

#[async_trait]
impl Store for Sqlite {
    async fn create(&self, record: &Record, events: &[Event]) -> Result<Option<Record>> {
        let attempt = self.holds.attempt(record.id());
        let (position, change) = (record.position(), Change::new(&Batch::of(events), Some(record)));
        let first = change.first;
        match self.write(Survives::PowerLoss, move |db| rows::create(db, &position, &change)).await? {
            Written::Done if record.has_ended() => {}
            Written::Done => attempt.succeed(),
            Written::Taken(other) => return decode_record(record.id(), other).map(Some),
            Written::Unknown | Written::Gap => return Err(gap(record.id(), first)),
        }
        Ok(None)
    }

    async fn append(&self, id: &str, events: &Batch, record: Option<&Record>) -> Result<Appended> {
        if self.holds.token(id).is_none() {
            return Ok(Appended::Fenced);
        }
        // The record says whether the message may have been sent, so not even a power cut may take it back.
        let survives = if record.is_some() { Survives::PowerLoss } else { Survives::Crash };
        let (owned, change) = (id.to_owned(), Change::new(events, record));
        let first = change.first;
        let appended = match self.write(survives, move |db| rows::append(db, &owned, &change)).await? {
            Written::Done => Appended::Done,
            Written::Taken(_) | Written::Unknown => Appended::Fenced,
            Written::Gap => return Err(gap(id, first)),
        };
        if appended == Appended::Fenced || record.is_some_and(Record::has_ended) {
            self.holds.end(id);
        }
        self.watchers.wake(id);
        Ok(appended)
    }

    async fn get(&self, id: &str) -> Result<Option<Record>> {
        let owned = id.to_owned();
        self.query(move |db| rows::record(db, &owned)).await?.map(|record| decode_record(id, record)).transpose()
    }

    async fn list(&self, filter: &Filter) -> Result<Vec<Record>> {
        let filter = filter.clone();
        let rows = self.query(move |db| rows::list(db, &filter)).await?;
        Ok(rows.into_iter().map(|(position, summary)| decode_summary(&position, summary)).collect())
    }

    async fn read(&self, id: &str, after: u64, wait: bool) -> Result<Page> {
        if wait { self.watchers.wait(id, || self.page(id, after)).await } else { self.page(id, after).await }
    }

    async fn read_encoded(&self, id: &str, after: u64) -> Option<Batch> {
        let id = id.to_owned();
        Batch::joined(after, &self.query(move |db| rows::read(db, &id, after)).await.ok()??.batches)
    }

    async fn claim(&self) -> Result<Vec<Record>> {
        let Some(search) = self.holds.search() else { return Ok(Vec::new()) };
        let Some(Workers { writer, .. }) = self.database.open(false).await? else { return Ok(Vec::new()) };
        // Both go through the writer, so as to come after any write whose caller has stopped waiting.
        let attempts = self.holds.attempt_free(writer.run(Survives::Crash, rows::running).await?);
        let ids: Vec<_> = attempts.iter().map(|attempt| attempt.id.clone()).collect();
        let records = move |db: &Connection| Ok(ids.iter().map(|id| rows::record(db, id)).collect::<Vec<_>>());
        let records = writer.run(Survives::Crash, records).await?;
        search.finish();
        let claimed = attempts.into_iter().zip(records).filter_map(|(attempt, encoded)| {
            let encoded = encoded.map_err(|error| self.database.place.explain(&error)).transpose()?;
            attempt.take_over(encoded)
        });
        Ok(claimed.collect())
    }

    async fn release(&self, id: &str) {
        self.holds.release(id);
    }

    async fn set_note(&self, id: &str, key: &str, value: Option<Bytes>) -> Result<()> {
        let (owned, key) = (id.to_owned(), key.to_owned());
        let set = move |db: &Connection| rows::set_note(db, &owned, &key, value.as_deref());
        let exists = self.database.open(false).await?.is_some() && self.write(Survives::PowerLoss, set).await?;
        if exists { Ok(()) } else { Err(unknown(id)) }
    }

    async fn notes(&self, id: &str) -> Result<Vec<(String, Bytes)>> {
        let id = id.to_owned();
        let notes = self.query(move |db| rows::notes(db, &id)).await?;
        Ok(notes.into_iter().map(|(key, value)| (key, value.into())).collect())
    }
}
