//! Where a delegation is, and who drives it: this process, another replica, or nobody for the moment.
//!
//! A call goes to the one replica that can answer it. A replica that is silent is an error, and never "not found".

mod calls;
mod counted;
mod follow;
mod ids;
mod prefix;
mod presence;
mod purge;
mod takeover;
mod unwritten;

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures_util::future::{BoxFuture, try_join_all};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout};

use self::counted::CountedSet;
use self::ids::{Ids, Maker, maker_of};
use self::presence::Guests;
pub(crate) use self::{follow::Patience, presence::Presence, purge::Purge, takeover::Takeover};
use crate::delegation::{Keeping, Running};
use crate::error::{Error, Reason, Result, quoted};
use crate::journal::{Filter, Journal, Matches, Record, Store};
use crate::proto::RemoteCancel;
use crate::shutdown::Shutdown;

/// Every owner hears of a failover within a second of the store's return, and writes at once.
const REPAIR: Duration = Duration::from_millis(2500);

/// How long a read from memory waits for the durable store to say what became of a question.
const QUESTION_PATIENCE: Duration = Duration::from_millis(500);
const REFUSED_KEPT: usize = 4096;

/// The search for one record. It is boxed, since it has room for several, and every future that may search would grow by
/// as much: those of each call and of each open stream among them.
type Finding<'a> = BoxFuture<'a, Result<Option<(Record, Place)>>>;

pub(crate) struct Cluster {
    journal: Journal,
    running: Running,
    ids: Ids,
    guests: Guests,
    /// The first turns of the attached calls here that wait for answers. Between two turns nothing runs, so no owner
    /// could count those calls.
    waits: CountedSet,
    takeover: OnceLock<Weak<Takeover>>,
    /// The latest ids whose callers were refused, though the store may yet take their records.
    refused: Mutex<VecDeque<String>>,
    epoch: Mutex<(u64, Option<Instant>)>,
    /// The ids that were last erased from memory. Copies to the durable store share it, so an erasure waits for them.
    erased: tokio::sync::RwLock<VecDeque<String>>,
    /// The keys of the entries that this process has yet to change in the store.
    unwritten: CountedSet,
    shutdown: Shutdown,
}

/// Where a delegation is kept.
#[derive(Clone)]
pub(crate) enum Place {
    Store(Arc<dyn Store>),
    /// In the memory of another replica, to which its caller is attached.
    Replica,
}

/// Summaries, newest first.
pub(crate) struct Listing {
    pub(crate) records: Vec<Record>,
    /// A replica was silent, so what only its memory has is missing.
    pub(crate) is_incomplete: bool,
}

impl Listing {
    /// The records, for a caller that must not miss any.
    pub(crate) fn whole(self) -> Result<Vec<Record>> {
        if self.is_incomplete { Err(silent_replica()) } else { Ok(self.records) }
    }
}

fn silent_replica() -> Error {
    Error::new(Reason::JournalUnavailable, "another replica of the gateway does not answer; try again")
}

pub(crate) fn unknown(id: &str) -> Error {
    let message = format!("no delegation {}; it never existed, or the journal no longer keeps it", quoted(id));
    Error::new(Reason::UnknownDelegation, message)
}

impl Cluster {
    pub(crate) fn new(journal: Journal, shutdown: Shutdown) -> Cluster {
        let ids = Ids::new(journal.replicas.as_ref().map(|replicas| replicas.name()));
        let epoch = Mutex::new((journal.durable.as_ref().map_or(0, |store| store.generation()), None));
        let (running, guests, waits, takeover, refused, erased, unwritten) = Default::default();
        Cluster { journal, running, ids, guests, waits, takeover, refused, epoch, erased, unwritten, shutdown }
    }

    pub(crate) fn running(&self) -> &Running {
        &self.running
    }

    pub(crate) fn durable(&self) -> Option<&Arc<dyn Store>> {
        self.journal.durable.as_ref()
    }

    /// Where detached work is kept: in the durable store if there is one, and otherwise in memory.
    pub(crate) fn store_of_detached(&self) -> &Arc<dyn Store> {
        self.durable().unwrap_or(&self.journal.memory)
    }

    /// Whether other replicas may use the durable store.
    pub(crate) fn is_shared(&self) -> bool {
        self.journal.replicas.is_some()
    }

    pub(crate) fn new_id(&self) -> String {
        self.ids.next()
    }

    /// The durable store if it is wanted and there is one, and otherwise memory.
    pub(crate) fn keeping(&self, is_durable: bool) -> Keeping {
        match self.durable().filter(|_| is_durable) {
            Some(store) => Keeping::Durable { store: store.clone(), is_shared: self.is_shared() },
            None => Keeping::Memory(self.journal.memory.clone()),
        }
    }

    /// Notes that a caller was told that this work could not be stored. If its record lands after all, this process is
    /// the one to claim it, and ends it unsent.
    pub(crate) fn note_refused(&self, id: String) {
        let mut refused = self.refused.lock();
        refused.truncate(REFUSED_KEPT - 1);
        refused.push_front(id);
    }

    /// Tells the other replicas that this one is gone.
    pub(crate) async fn leave(&self) {
        if let Some(replicas) = &self.journal.replicas {
            replicas.leave().await;
        }
    }

    /// Memory first.
    pub(crate) fn stores(&self) -> impl Iterator<Item = &Arc<dyn Store>> {
        [&self.journal.memory].into_iter().chain(&self.journal.durable)
    }

    /// A record or a tombstone in this process's memory or in the durable store.
    pub(crate) fn find_stored<'a>(&'a self, id: &'a str) -> Finding<'a> {
        Box::pin(async move {
            for store in self.stores() {
                if let Some(record) = store.get(id).await? {
                    return Ok(Some((self.with_its_question(record).await, Place::Store(store.clone()))));
                }
            }
            Ok(None)
        })
    }

    /// Shows on memory's copy what the durable store knows of its question. If that does not say, the state is unknown.
    async fn with_its_question(&self, mut record: Record) -> Record {
        if let Some(store) = self.durable().filter(|_| record.has_moved_its_question())
            && let Ok(Ok(Some(stored))) = timeout(QUESTION_PATIENCE, store.summary(record.id())).await
        {
            record.delegation.remote_cancel = stored.delegation.remote_cancel;
            record.show_closing(stored.closed_by);
        }
        record
    }

    /// Like [`find_stored`](Self::find_stored), for the id of a request id. After a failover it says that there is none
    /// only once the owners have had the time to store again what the store forgot.
    pub(crate) async fn find_named(&self, id: &str) -> Result<Option<(Record, Place)>> {
        loop {
            let found = self.find_stored(id).await?;
            match self.note_epoch().1.map(|began| began + REPAIR).filter(|until| Instant::now() < *until) {
                Some(until) if found.is_none() => sleep_until(until).await,
                _ => return Ok(found),
            }
        }
    }

    /// The durable store's generation, and when this process first saw it if there was one before.
    fn note_epoch(&self) -> (u64, Option<Instant>) {
        let mut epoch = self.epoch.lock();
        let generation = self.durable().map_or(0, |store| store.generation());
        if generation != epoch.0 {
            *epoch = (generation, Some(Instant::now()));
        }
        *epoch
    }

    /// A record, wherever it is kept.
    pub(crate) fn find<'a>(&'a self, id: &'a str) -> Finding<'a> {
        Box::pin(async move {
            if uuid::Uuid::try_parse(id).is_err() {
                return Ok(None);
            }
            Ok(match self.find_stored(id).await? {
                Some(found) => Some(found).filter(|(record, _)| !record.is_tombstone),
                None => self.get_from_maker(id).await?.map(|record| (record, Place::Replica)),
            })
        })
    }

    /// Like [`find`](Self::find), but the record may be only its summary.
    pub(crate) fn find_summary<'a>(&'a self, id: &'a str) -> Finding<'a> {
        Box::pin(async move {
            if uuid::Uuid::try_parse(id).is_err() {
                return Ok(None);
            }
            for store in self.stores() {
                if let Some(summary) = store.summary(id).await? {
                    let summary = self.with_its_question(summary).await;
                    return Ok((!summary.is_tombstone).then(|| (summary, Place::Store(store.clone()))));
                }
            }
            Ok(self.get_from_maker(id).await?.map(|record| (record, Place::Replica)))
        })
    }

    /// Like [`find`](Self::find), but it knows of an end in this process that the store has yet to be told of.
    pub(crate) async fn find_latest(&self, id: &str) -> Result<Option<(Record, Place)>> {
        self.unless_ended_here(id, self.find(id)).await
    }

    /// The same for [`find_summary`](Self::find_summary).
    pub(crate) async fn find_latest_summary(&self, id: &str) -> Result<Option<(Record, Place)>> {
        self.unless_ended_here(id, self.find_summary(id)).await
    }

    async fn unless_ended_here(&self, id: &str, find: Finding<'_>) -> Result<Option<(Record, Place)>> {
        let Some((handle, store)) = self.running.get(id).zip(self.durable()) else { return find.await };
        tokio::select! {
            biased;
            ending = handle.wait_for_unstored_ending() => Ok(Some((ending.record, Place::Store(store.clone())))),
            found = find => found,
        }
    }

    /// The matching records in this process's memory and in the durable store, which is all of the detached ones.
    pub(crate) async fn list_stored(&self, filter: &Filter) -> Result<Vec<Record>> {
        let mut records = Vec::new();
        for store in self.stores() {
            records.extend(store.list(filter).await?);
        }
        Ok(newest(records, filter))
    }

    /// The matching records, wherever they are kept.
    pub(crate) async fn list(&self, filter: &Filter) -> Result<Listing> {
        let (mut records, others) = futures_util::try_join!(self.list_stored(filter), self.list_on_replicas(filter))?;
        records.extend(others.records);
        Ok(Listing { records: newest(records, filter), is_incomplete: others.is_incomplete })
    }

    /// Like [`list`](Self::list), but it stops after so many bounded `searches`. Also says whether a replica was silent.
    pub(crate) async fn search(&self, filter: &Filter, searches: usize) -> Result<(Matches, bool)> {
        let (mut found, mut is_incomplete, mut next) = (Matches::default(), false, Some(filter.clone()));
        for _ in 0..searches {
            let Some(rest) = next else { break };
            // The durable store is first, since its copy has the state of a question.
            let stored = try_join_all(
                self.journal.durable.iter().chain([&self.journal.memory]).map(|store| store.search(&rest)),
            );
            let (stored, (others, was_silent)) = futures_util::try_join!(stored, self.search_replicas(&rest))?;
            found.extend(Matches::merge(stored.into_iter().chain([others]), &rest));
            (is_incomplete, next) = (is_incomplete || was_silent, found.rest_of(filter));
        }
        Ok((found, is_incomplete))
    }

    /// One matching record. It looks no further than it must, and says that there is none only if it has looked
    /// everywhere.
    pub(crate) async fn find_any(&self, filter: &Filter) -> Result<Option<Record>> {
        for store in self.stores() {
            if let Some(record) = store.list(filter).await?.pop() {
                return Ok(Some(record));
            }
        }
        let mut others = self.list_on_replicas(filter).await?;
        if others.records.is_empty() { others.whole().map(|_| None) } else { Ok(others.records.pop()) }
    }

    pub(crate) async fn set_remote_cancel(&self, id: &str, is_durable: bool, state: RemoteCancel) -> Result<()> {
        self.running.get(id).inspect(|handle| handle.set_remote_cancel(state));
        self.keeping(is_durable).store().set_remote_cancel(id, state).await
    }

    /// The other replica whose memory may have this delegation.
    fn other_maker(&self, id: &str) -> Maker {
        match (&self.journal.replicas, maker_of(id)) {
            (Some(replicas), Maker::Replica(name)) if name == replicas.name() => Maker::Nobody,
            (Some(_), maker) => maker,
            (None, _) => Maker::Nobody,
        }
    }
}

fn newest(mut records: Vec<Record>, filter: &Filter) -> Vec<Record> {
    // Attached work may be in the durable store too, which then knows better.
    records.sort_by_cached_key(|record| (std::cmp::Reverse(record.position()), record.has_moved_its_question()));
    records.dedup_by(|one, other| one.id() == other.id());
    if filter.limit > 0 {
        records.truncate(filter.limit as usize);
    }
    records
}
