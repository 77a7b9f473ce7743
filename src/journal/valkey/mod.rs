//! The store that replicas share. `lua/prelude.lua` lists its keys.
//!
//! Each replica has one lease, for all that it holds. Leases only decide when work is taken over: what keeps a stale
//! owner out is the holder's token, which every append must match.

mod index;
mod replicas;
mod server;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use redis::{RedisWrite, ToRedisArgs};
use tokio_util::task::AbortOnDropHandle;

use self::replicas::Subscriber;
use self::server::{Server, millis};
use super::batch::PAGE_BYTES;
use super::durable::{Change, Holds, Stored, decode_record, decode_summary};
use super::store::{gap, unknown};
use super::{Appended, Batch, Filter, Page, Record, Replicas, Store};
use crate::config::{JournalConfig, Secret};
use crate::error::Result;
use crate::proto::Event;

const SWEEP_EVERY: Duration = Duration::from_secs(1);

/// A call that timed out may act at any later time, so one claim in this many searches with no known cause.
const SEARCH_EVERY: u64 = 32;
const HOLDS_AT_ONCE: usize = 64;
const NO_ARGS: &[&str] = &[];

struct Valkey {
    server: Arc<Server>,
    subscriber: Arc<Subscriber>,
    holds: Holds,
    appends: AtomicU64,
    claims: AtomicU64,
    _upkeep: AbortOnDropHandle<()>,
}

pub(super) fn open(url: &Secret, config: &JournalConfig) -> Result<(Arc<dyn Store>, Arc<dyn Replicas>)> {
    let server = Arc::new(Server::new(url, config)?);
    let subscriber = Arc::new(Subscriber::new(server.clone()));
    let upkeep = tokio::spawn({
        let (server, subscriber) = (server.clone(), subscriber.clone());
        let (age, size) = (config.retention_age.0, config.retention_size.0);
        async move {
            tokio::join!(renew(&server), sweep(&server, age, size), subscriber.listen());
        }
    });
    let store = Valkey {
        server,
        subscriber: subscriber.clone(),
        holds: Holds::new(),
        appends: AtomicU64::new(1),
        claims: AtomicU64::new(0),
        _upkeep: AbortOnDropHandle::new(upkeep),
    };
    Ok((Arc::new(store), subscriber))
}

async fn renew(server: &Server) {
    let mut was_failing = false;
    loop {
        let renewed = server.run::<()>(&server::RENEW, NO_ARGS).await;
        match (&renewed, was_failing) {
            (Err(error), false) => tracing::warn!(%error, "the lease on detached work cannot be renewed"),
            (Ok(()), true) => tracing::info!("the lease on detached work is renewed again"),
            _ => {}
        }
        was_failing = renewed.is_err();
        tokio::time::sleep(server.lease / 4).await;
    }
}

/// A failure goes unreported here, since `renew` meets the same one.
async fn sweep(server: &Server, age: Duration, size: usize) {
    loop {
        tokio::time::sleep(SWEEP_EVERY).await;
        while server.run(&server::SWEEP, (millis(age), size)).await == Ok(true) {}
    }
}

/// The arguments of `write` in the prelude.
impl ToRedisArgs for Change {
    fn write_redis_args<W: ?Sized + RedisWrite>(&self, out: &mut W) {
        (self.last, &self.events).write_redis_args(out);
        if let Some(record) = &self.record {
            (&record.whole, &record.summary, index::of_record(&record.labels), record.has_ended).write_redis_args(out);
        }
    }
}

impl Valkey {
    async fn page(&self, id: &str, after: u64, wake: Option<&str>) -> Result<Page> {
        let stored: Option<_> = self.server.run(&server::READ, (id, after, PAGE_BYTES, wake)).await?;
        let (last, has_ended, batches) = stored.ok_or_else(|| unknown(id))?;
        Stored { last, has_ended, batches }.into_page(id, after)
    }
}

#[async_trait]
impl Store for Valkey {
    async fn create(&self, record: &Record, events: &[Event]) -> Result<Option<Record>> {
        let (id, change) = (record.id(), Change::new(&Batch::of(events), Some(record)));
        if change.first > 1 {
            return Err(gap(id, change.first));
        }
        let attempt = self.holds.attempt(id);
        let args = (id, attempt.token.to_string(), index::place(&record.position()), change);
        let other: Option<Vec<u8>> = self.server.run(&server::CREATE, args).await?;
        if other.is_none() && !record.has_ended() {
            attempt.succeed();
        }
        other.map(|other| decode_record(id, other)).transpose()
    }

    async fn append(&self, id: &str, events: &Batch, record: Option<&Record>) -> Result<Appended> {
        let Some(token) = self.holds.token(id) else { return Ok(Appended::Fenced) };
        let change = Change::new(events, record);
        let first = change.first;
        let args = (id, token.to_string(), self.appends.fetch_add(1, Relaxed), first, change);
        match self.server.run::<String>(&server::APPEND, args).await?.as_str() {
            "done" => {
                if record.is_some_and(Record::has_ended) {
                    self.holds.end(id);
                }
                Ok(Appended::Done)
            }
            "gap" => Err(gap(id, first)),
            _ => {
                self.holds.release(id);
                Ok(Appended::Fenced)
            }
        }
    }

    async fn get(&self, id: &str) -> Result<Option<Record>> {
        let record: Option<Vec<u8>> = self.server.run(&server::GET, id).await?;
        record.map(|record| decode_record(id, record)).transpose()
    }

    async fn list(&self, filter: &Filter) -> Result<Vec<Record>> {
        let indexes = index::of_filter(filter);
        let mut next = Some(filter.before.as_ref().map(index::place).unwrap_or_default());
        let mut records = Vec::new();
        while let Some(before) = next {
            let found: Vec<(String, Vec<u8>)>;
            (next, found) = self.server.run(&server::LIST, (before, filter.most() - records.len(), &indexes)).await?;
            let summary = |(place, summary): (String, _)| Some(decode_summary(&index::position(&place)?, summary));
            records.extend(found.into_iter().filter_map(summary));
        }
        Ok(records)
    }

    async fn read(&self, id: &str, after: u64, wait: bool) -> Result<Page> {
        let Subscriber { watchers, wake_channel, .. } = &*self.subscriber;
        if wait {
            watchers.wait(id, || self.page(id, after, Some(wake_channel))).await
        } else {
            self.page(id, after, None).await
        }
    }

    async fn claim(&self) -> Result<Vec<Record>> {
        let moved = self.server.run::<u64>(&server::CLAIM, NO_ARGS).await;
        if moved != Ok(0) || self.claims.fetch_add(1, Relaxed).is_multiple_of(SEARCH_EVERY) {
            self.holds.doubt();
        }
        moved?;
        let Some(search) = self.holds.search() else { return Ok(Vec::new()) };
        let attempts = self.holds.attempt_free(self.server.run(&server::HELD, NO_ARGS).await?);
        let holds: Vec<_> = attempts.iter().map(|attempt| (attempt.id.clone(), attempt.token.to_string())).collect();
        let holding = stream::iter(holds).map(|args| self.server.run(&server::HOLD, args)).buffered(HOLDS_AT_ONCE);
        let records: Vec<Option<Vec<u8>>> = holding.try_collect().await?;
        search.finish();
        Ok(attempts.into_iter().zip(records).filter_map(|(attempt, record)| attempt.take_over(Ok(record?))).collect())
    }

    async fn release(&self, id: &str) {
        let Some(token) = self.holds.token(id) else { return };
        self.holds.release(id);
        // If this fails, this replica claims the delegation again, or another does once the lease has lapsed.
        let _ = self.server.run::<()>(&server::RELEASE, (id, token.to_string())).await;
    }

    async fn set_note(&self, id: &str, key: &str, value: Option<Bytes>) -> Result<()> {
        let exists: bool = self.server.run(&server::SET_NOTE, (id, key, value.as_deref())).await?;
        if exists { Ok(()) } else { Err(unknown(id)) }
    }

    async fn notes(&self, id: &str) -> Result<Vec<(String, Bytes)>> {
        let notes: BTreeMap<String, Vec<u8>> = self.server.run(&server::NOTES, id).await?;
        Ok(notes.into_iter().map(|(key, value)| (key, value.into())).collect())
    }
}
