//! The store that replicas share. `lua/prelude.lua` lists its keys.
//!
//! Each replica has one lease, for all that it holds. Leases only decide when work is taken over: what keeps a stale
//! owner out is the holder's token, which every append must match.

mod entries;
mod erasing;
mod index;
mod replicas;
mod scripts;
mod search;
mod server;
mod staging;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use redis::{RedisWrite, ToRedisArgs};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use self::replicas::Subscriber;
use self::server::{Server, millis};
use self::staging::Staging;
use super::batch::PAGE_BYTES;
use super::durable::{
    Change, Holds, Loaded, OVERSIZE_GRACE, Orphan, StoredEvents, StoredRecord, Writer, events_within_budget,
    within_budget,
};
use super::job::OVERDUE;
use super::store::{gap, unknown};
use super::{Appended, Batch, Claimed, Filter, Job, Matches, Page, Position, Record, Replicas, Store, Wanted};
use crate::config::{JournalConfig, Secret};
use crate::error::Result;
use crate::memory::Budget;
use crate::proto::RemoteCancel;

const SWEEP_EVERY: Duration = Duration::from_secs(1);

/// A call that timed out may act at any later time, so one claim in this many searches with no known cause.
const SEARCH_EVERY: u64 = 32;
const HOLDS_AT_ONCE: usize = 64;
const NO_ARGS: &[&str] = &[];

struct Valkey {
    server: Arc<Server>,
    subscriber: Arc<Subscriber>,
    holds: Holds,
    budget: Budget,
    retention_age: Duration,
    appends: AtomicU64,
    claims: AtomicU64,
    /// The generation at the latest claim.
    claimed_in: AtomicU64,
    _upkeep: AbortOnDropHandle<()>,
}

pub(super) fn open(
    url: &Secret,
    config: &JournalConfig,
    budget: &Budget,
) -> Result<(Arc<dyn Store>, Arc<dyn Replicas>)> {
    let server = Arc::new(Server::new(url, config)?);
    let subscriber = Arc::new(Subscriber::new(server.clone()));
    let upkeep = tokio::spawn({
        let (server, subscriber) = (server.clone(), subscriber.clone());
        let (age, size) = (config.retention_age.0, config.retention_size.0);
        async move {
            tokio::join!(renew(&server, &subscriber), sweep(&server, age, size), subscriber.listen());
        }
    });
    let store = Valkey {
        server,
        subscriber: subscriber.clone(),
        holds: Holds::new(),
        budget: budget.clone(),
        retention_age: config.retention_age.0,
        appends: AtomicU64::new(1),
        claims: AtomicU64::new(0),
        claimed_in: AtomicU64::new(0),
        _upkeep: AbortOnDropHandle::new(upkeep),
    };
    Ok((Arc::new(store), subscriber))
}

async fn renew(server: &Server, subscriber: &Subscriber) {
    let (mut was_failing, mut held_until) = (false, Instant::now() + server.lease);
    loop {
        let asked = Instant::now();
        let renewed = server.run::<()>(&scripts::RENEW, NO_ARGS).await;
        // Other replicas may have taken this one's work, and may be writing it now.
        if renewed.is_ok() && std::mem::replace(&mut held_until, asked + server.lease) <= Instant::now() {
            subscriber.watchers.let_all_go();
        }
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
        while server.run(&scripts::ADOPT, NO_ARGS).await == Ok(true) {}
        while server.run(&scripts::SWEEP, (millis(age), size, millis(OVERSIZE_GRACE))).await == Ok(true) {}
    }
}

/// The arguments of `write` in write.lua.
struct Write<'a> {
    change: &'a Change,
    events: Bytes,
    record: Bytes,
}

impl<'a> Write<'a> {
    async fn of(change: &'a Change, staging: &mut Staging<'_>) -> Result<Write<'a>> {
        let record = change.record.as_ref().map(|record| record.whole.clone()).unwrap_or_default();
        Ok(Write { change, events: staging.put(change.events.whole()).await?, record: staging.put(record).await? })
    }
}

impl ToRedisArgs for Write<'_> {
    fn write_redis_args<W: ?Sized + RedisWrite>(&self, out: &mut W) {
        (self.change.events.last(), &self.events[..]).write_redis_args(out);
        match &self.change.record {
            Some(it) => {
                (&self.record[..], &it.summary, index::of_record(it), it.has_ended, &it.terms).write_redis_args(out)
            }
            None => ("", "", "", "", "").write_redis_args(out),
        }
    }
}

/// The arguments of `put_job` in jobs.lua.
impl ToRedisArgs for Job {
    fn write_redis_args<W: ?Sized + RedisWrite>(&self, out: &mut W) {
        let Job { id, delegation_id, agent, kind, created, due, body } = self;
        (id, delegation_id, agent, kind, created, due, self.waiting_since()).write_redis_args(out);
        out.write_arg(body);
    }
}

/// The arguments of `wanted` in wanted.lua.
impl ToRedisArgs for Wanted<'_> {
    fn write_redis_args<W: ?Sized + RedisWrite>(&self, out: &mut W) {
        match self {
            Wanted::Id(id) => ("id", id).write_redis_args(out),
            Wanted::Agents(agents) => ("agents", agents).write_redis_args(out),
        }
    }
}

/// How scripts return a [`StoredRecord`].
type RecordReply = (Vec<u8>, Option<i32>, Option<Vec<u8>>);

fn stored((encoded, remote_cancel, closing): RecordReply) -> StoredRecord {
    StoredRecord { encoded: Bytes::from(encoded).into(), remote_cancel, closing: closing.unwrap_or_default().into() }
}

/// `None` if the script gave only its size.
fn stored_if_small(reply: RecordReply) -> Option<StoredRecord> {
    staging::size_in(&reply.0).is_none().then(|| stored(reply))
}

impl Valkey {
    async fn page(&self, id: &str, after: u64, wake: Option<&str>) -> Result<Page> {
        let load = |room| async move {
            let mut staged = Staging::on(&self.server);
            let name = staged.name_for(room);
            // A batch may take less room than its size, so one of any size is staged.
            let most = if name.is_empty() { room } else { usize::MAX };
            let reply: Option<(Option<u64>, _, Vec<Vec<u8>>)> =
                self.server.run(&scripts::READ, (id, after, PAGE_BYTES, most, &name, wake)).await?;
            let (last, has_ended, replies) = reply.ok_or_else(|| unknown(id))?;
            let mut batches = Vec::new();
            for reply in replies {
                match staging::fetch_events(&self.server, reply, room, &name).await? {
                    Loaded::Whole(batch) => batches.push(batch),
                    Loaded::Needs(bytes) => return Ok(Loaded::Needs(bytes)),
                }
            }
            Ok(Loaded::Whole(last.map_or(StoredEvents::Removed, |last| StoredEvents::Kept {
                last,
                has_ended,
                batches,
            })))
        };
        let (events, claim) = events_within_budget(&self.budget, load).await?;
        events.into_page(id, after, claim)
    }

    /// Becomes the one writer of a delegation that is this replica's, if it is wanted.
    async fn hold(&self, id: String, token: String, wanted: Wanted<'_>) -> Result<Option<Orphan>> {
        let reply: Option<(_, _, String, _, _, _)> = self.server.run(&scripts::HOLD, (&id, token, wanted)).await?;
        Ok(reply.map(|(record, summary, place, last, size, may_have_lost_writes)| {
            let position = Position { id, ..index::position(&place).unwrap_or_default() };
            let summary = stored((summary, None, None)).into_listed(&position);
            Orphan { record: stored_if_small(record), summary, last, size, may_have_lost_writes }
        }))
    }
}

#[async_trait]
impl Store for Valkey {
    async fn create(&self, record: &Record, events: &Batch) -> Result<Option<Record>> {
        let id = record.id();
        if !events.fits(0) {
            return Err(gap(id, events.first()));
        }
        let (attempt, change) = (self.holds.attempt(id), Change::new(0, events, Some(record), &[]));
        let mut staging = Staging::on(&self.server);
        let write = Write::of(&change, &mut staging).await?;
        let args = (id, attempt.token.to_string(), index::place(&record.position()), write);
        let other: Option<RecordReply> = self.server.run(&scripts::CREATE, args).await?;
        drop(staging);
        match other.map(stored_if_small) {
            None => {
                attempt.created(record, events);
                self.subscriber.watchers.created(record, events);
            }
            Some(Some(other)) => return other.decode(id).map(Some),
            Some(None) => return self.get(id).await?.ok_or_else(|| unknown(id)).map(Some),
        }
        Ok(None)
    }

    async fn append(&self, id: &str, events: &Batch, record: Option<&Record>, jobs: &[Job]) -> Result<Appended> {
        let Some(hold) = self.holds.hold(id) else { return Ok(Appended::Fenced) };
        let change = Change::new(hold.last, events, record, jobs);
        let outcome_time = change.record.as_ref().and_then(|record| record.outcome_time);
        let outcome_time = outcome_time.map(|time| time.to_string()).unwrap_or_default();
        let (token, serial) = (hold.token.to_string(), self.appends.fetch_add(1, Relaxed));
        let mut staging = Staging::on(&self.server);
        let write = Write::of(&change, &mut staging).await?;
        let args = (id, token, serial, change.previous, events.first(), outcome_time, write, &change.jobs);
        let reply: Result<(String, u64)> = self.server.run(&scripts::APPEND, args).await;
        let appended = reply.map(|(verdict, last)| match verdict.as_str() {
            "done" => Appended::Done,
            "behind" => Appended::Behind { last },
            "missing" => Appended::Missing,
            _ => Appended::Fenced,
        });
        self.subscriber.watchers.appended(id, events, record, &appended);
        appended.inspect(|appended| self.holds.appended(id, events, record, *appended))
    }

    async fn get(&self, id: &str) -> Result<Option<Record>> {
        let load = |room| async move {
            let mut staged = Staging::on(&self.server);
            let name = staged.name_for(room);
            let reply: Option<RecordReply> = self.server.run(&scripts::GET, (id, room, &name)).await?;
            let Some((reply, remote_cancel, closing)) = reply else { return Ok(Loaded::Whole(None)) };
            let loaded = staging::fetch(&self.server, reply, room, &name).await?;
            Ok(loaded.map(|encoded| Some(StoredRecord { encoded, ..stored((Vec::new(), remote_cancel, closing)) })))
        };
        let (record, claim) = within_budget(&self.budget, load).await?;
        record.map(|record| record.decode_under(id, claim)).transpose()
    }

    async fn search(&self, filter: &Filter) -> Result<Matches> {
        self.scan(filter).await
    }

    async fn summary(&self, id: &str) -> Result<Option<Record>> {
        let reply: Option<RecordReply> = self.server.run(&scripts::SUMMARY, id).await?;
        reply.map(|reply| stored(reply).decode(id)).transpose()
    }

    async fn open_questions(&self, before: Option<&Position>, most: usize) -> Result<Vec<Record>> {
        let args = (before.map(index::place).unwrap_or_default(), most);
        let found: Vec<(String, RecordReply)> = self.server.run(&scripts::OPEN_QUESTIONS, args).await?;
        Ok(found
            .into_iter()
            .filter_map(|(place, it)| Some(stored(it).into_listed(&index::position(&place)?)))
            .collect())
    }

    async fn swap_closing(&self, id: &str, expected: &Bytes, new: &Bytes, jobs: &[Job]) -> Result<bool> {
        let swapped: Option<bool> =
            self.server.run(&scripts::SWAP_CLOSING, (id, &expected[..], &new[..], jobs)).await?;
        swapped.ok_or_else(|| unknown(id))
    }

    async fn read(&self, id: &str, after: u64, wait: bool) -> Result<Page> {
        let Subscriber { watchers, wake_channel, .. } = &*self.subscriber;
        if wait {
            let page = |writer| self.page(id, after, (writer == Writer::Elsewhere).then_some(wake_channel.as_str()));
            watchers.wait(id, after, page).await
        } else {
            Box::pin(self.page(id, after, None)).await
        }
    }

    async fn claim(&self, wanted: Wanted<'_>) -> Result<Vec<Claimed>> {
        let _turn = self.holds.claiming.lock().await;
        let moved = self.server.run::<u64>(&scripts::CLAIM, wanted).await;
        let generation = self.server.generation();
        let is_new_epoch = self.claimed_in.swap(generation, Relaxed) != generation;
        if moved != Ok(0) || is_new_epoch || self.claims.fetch_add(1, Relaxed).is_multiple_of(SEARCH_EVERY) {
            self.holds.doubt();
        }
        moved?;
        let (search, ids) = match wanted {
            Wanted::Id(id) => (None, vec![id.to_owned()]),
            Wanted::Agents(_) => {
                let Some(search) = self.holds.search() else { return Ok(Vec::new()) };
                (Some(search), self.server.run(&scripts::HELD, NO_ARGS).await?)
            }
        };
        let attempts = self.holds.attempt_free(ids);
        let holds: Vec<_> = attempts.iter().map(|it| self.hold(it.id.clone(), it.token.to_string(), wanted)).collect();
        let orphans: Vec<_> = stream::iter(holds).buffered(HOLDS_AT_ONCE).try_collect().await?;
        search.into_iter().for_each(|search| search.finish());
        Ok(attempts.into_iter().zip(orphans).filter_map(|(attempt, orphan)| Some(attempt.claimed(orphan?))).collect())
    }

    async fn release(&self, id: &str) {
        let Some(hold) = self.holds.hold(id) else { return };
        self.holds.release(id);
        self.subscriber.watchers.let_go(id);
        // If this fails, this replica claims the delegation again, or another does once the lease has lapsed.
        let _ = self.server.run::<()>(&scripts::RELEASE, (id, hold.token.to_string())).await;
    }

    async fn owner(&self, id: &str) -> Result<Option<String>> {
        self.server.run(&scripts::OWNER, id).await
    }

    fn generation(&self) -> u64 {
        self.server.generation()
    }

    async fn set_remote_cancel(&self, id: &str, state: RemoteCancel) -> Result<()> {
        self.server.run(&scripts::SET_REMOTE_CANCEL, (id, state as i32)).await
    }

    async fn put_job(&self, job: &Job) -> Result<()> {
        self.server.run(&scripts::PUT_JOB, job).await
    }

    async fn claim_jobs(&self, agents: &[String], now: i64, until: i64, most: usize) -> Result<Vec<Job>> {
        let args = (now, now.saturating_sub(OVERDUE), until, most.min(i32::MAX as usize), agents);
        let jobs: Vec<(_, _, _, _, _, Vec<u8>)> = self.server.run(&scripts::CLAIM_JOBS, args).await?;
        let job = |(id, delegation_id, agent, kind, created, body): (_, _, _, _, _, Vec<u8>)| Job {
            id,
            delegation_id,
            agent,
            kind,
            created,
            due: until,
            body: body.into(),
        };
        Ok(jobs.into_iter().map(job).collect())
    }

    async fn finish_job(&self, job: &Job) -> Result<()> {
        self.server.run(&scripts::FINISH_JOB, (&job.id, job.due)).await
    }

    async fn set_note(&self, id: &str, key: &str, value: Option<Bytes>) -> Result<()> {
        let exists: bool = self.server.run(&scripts::SET_NOTE, (id, key, value.as_deref())).await?;
        if exists { Ok(()) } else { Err(unknown(id)) }
    }

    async fn notes(&self, id: &str) -> Result<Vec<(String, Bytes)>> {
        let notes: BTreeMap<String, Vec<u8>> = self.server.run(&scripts::NOTES, id).await?;
        Ok(notes.into_iter().map(|(key, value)| (key, value.into())).collect())
    }
}
