//! Following a delegation through the journal, on whichever replica it runs: its events, or only its outcome.
//!
//! A follower that falls behind slows nobody. It sits out a failure of the store, but never past the deadline.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::{Cluster, Place, unknown};
use crate::backoff::Backoff;
use crate::delegation::{Batches, UnstoredEnding, closing_event};
use crate::error::{Error, Reason, Result};
use crate::journal::{Batch, Page};
use crate::memory::{Claim, Purpose, UNCLAIMED};
use crate::payload::Shared;
use crate::proto::Delegation;
use crate::shutdown::shutting_down;

/// How long a follower sits out an outage of the store.
const OUTAGE: Duration = Duration::from_secs(30);
/// After a failover, how long a follower waits for the owner to write again what the store has forgotten.
const FORGOTTEN: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// How long after the deadline the owner's ending is waited for.
const OVERTIME: Duration = Duration::from_millis(1900);
/// How long before that the record is looked at, in case only independent children are left.
const LOOK_AHEAD: Duration = Duration::from_millis(600);
/// A follower that is given this many bytes at once is behind, and is not waiting for the owner.
const BEHIND: usize = 128 << 10;
/// About what a follower takes while it waits, with its stream.
const FOLLOWER_BYTES: usize = 16 << 10;

/// How long a follower waits for a delegation that does not end.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Patience {
    /// A caller's own stream ends at this deadline.
    Call(Instant),
    /// A watcher gives up at this deadline if there is no outcome. After the outcome it stays for the lanes.
    Watch(Instant),
    /// The deadline no longer matters.
    Outage,
    /// A parent waits for as long as it runs.
    Endless,
}

struct Cursor {
    cluster: Arc<Cluster>,
    place: Place,
    id: String,
    after: u64,
    patience: Patience,
    progress: Progress,
    /// When the follower was last given events.
    given: Instant,
    has_looked: bool,
    /// The store has the delegation's end, so nobody will write again what it has forgotten.
    is_final: bool,
    _memory: Claim,
}

enum Progress {
    Reading,
    /// Only the events that are there now are left to be given.
    CatchingUp,
    /// Every event has been given, and only the error of a broken handoff may follow.
    AtEnd,
    Done(Option<Error>),
}

enum Woken {
    Read(Result<Option<Batch>>),
    Unstored(Box<UnstoredEnding>),
    NearlyOverdue,
    Overdue,
}

fn overdue(id: &str) -> Error {
    let message = "the deadline has passed, and the journal or the gateway that runs the delegation does not answer";
    Error::new(Reason::DeadlineExceeded, message).with("delegation_id", id)
}

impl Cluster {
    /// Fails at once if the events after `after` are not kept.
    pub(crate) async fn watch(
        self: &Arc<Self>,
        place: Place,
        id: &str,
        after: u64,
        patience: Patience,
    ) -> Result<Batches> {
        let mut cursor = self.cursor(place, id, after, patience);
        // Many may begin at once, and each is counted only once its client is seen to be behind.
        let first_page = self.journal.budget.claim();
        first_page.grow(Purpose::Reply, UNCLAIMED / 2).await?;
        let first = cursor.read(false).await?;
        Ok(stream::iter([Ok(first)]).chain(cursor.batches()).boxed())
    }

    /// Follows, from its start, a delegation that has just been admitted.
    pub(crate) fn follow(self: &Arc<Self>, place: Place, id: &str, deadline: Instant) -> Batches {
        self.cursor(place, id, 0, Patience::Call(deadline)).batches()
    }

    /// Follows a child that another process may be driving.
    pub(crate) fn follow_child(self: &Arc<Self>, id: &str, after: u64) -> Batches {
        self.cursor(Place::Store(self.keeping(true).store().clone()), id, after, Patience::Endless).batches()
    }

    fn cursor(self: &Arc<Self>, place: Place, id: &str, after: u64, patience: Patience) -> Cursor {
        let (cluster, id, given) = (self.clone(), id.to_owned(), Instant::now());
        Cursor {
            cluster,
            place,
            id,
            after,
            patience,
            progress: Progress::Reading,
            given,
            has_looked: false,
            is_final: false,
            _memory: self.journal.budget.hold(FOLLOWER_BYTES),
        }
    }

    /// Waits for a delegation's outcome: from its driver if `told` comes from there, and otherwise from the journal.
    pub(crate) async fn outcome(
        &self,
        id: &str,
        told: Option<oneshot::Receiver<Result<Shared<Delegation>>>>,
        deadline: Instant,
    ) -> Result<Shared<Delegation>> {
        let outcome = async {
            match told {
                Some(told) => match told.await {
                    Ok(outcome) => outcome,
                    Err(_) => Box::pin(self.poll_for_outcome(id)).await,
                },
                None => Box::pin(self.poll_for_outcome(id)).await,
            }
        };
        timeout_at(deadline + OVERTIME, outcome).await.unwrap_or_else(|_| Err(overdue(id)))
    }

    async fn poll_for_outcome(&self, id: &str) -> Result<Shared<Delegation>> {
        let (mut backoff, mut failures) = (Backoff::up_to(LONGEST_PAUSE), Failures::default());
        loop {
            backoff.wait().await;
            match self.find_latest(id).await.and_then(|found| found.ok_or_else(|| unknown(id))) {
                Ok((record, _)) if record.delegation.outcome.is_some() => {
                    return Error::ending(&record.delegation).map_or_else(|| Ok(Shared::of(record.delegation)), Err);
                }
                Ok(_) => failures = Failures::default(),
                Err(error) => failures.bear(error, self.is_shared(), OUTAGE)?,
            }
            if self.shutdown.is_closed() {
                return Err(shutting_down().with("delegation_id", id));
            }
        }
    }
}

/// Since when a delegation that was there has been out of reach, and since when it has seemed to be gone.
#[derive(Default)]
struct Failures {
    unavailable: Option<Instant>,
    forgotten: Option<Instant>,
}

impl Failures {
    /// Fails if the error will not pass, or has lasted too long.
    fn bear(&mut self, error: Error, may_fail_over: bool, outage: Duration) -> Result<()> {
        let (since, limit) = match error.reason() {
            Reason::JournalUnavailable | Reason::Overloaded => {
                self.forgotten = None;
                (&mut self.unavailable, outage)
            }
            Reason::UnknownDelegation | Reason::EventsNotKept if may_fail_over => (&mut self.forgotten, FORGOTTEN),
            _ => return Err(error),
        };
        if since.get_or_insert_with(Instant::now).elapsed() > limit { Err(error) } else { Ok(()) }
    }
}

impl Cursor {
    fn batches(self) -> Batches {
        let next = |mut cursor: Cursor| async { Ok(cursor.next().await?.map(|events| (events, cursor))) };
        stream::try_unfold(self, next).into_stream().fuse().boxed()
    }

    async fn next(&mut self) -> Result<Option<Batch>> {
        // The time that the follower itself takes after the deadline is not the owner's.
        if let Patience::Call(deadline) | Patience::Watch(deadline) = &mut self.patience {
            *deadline += Instant::now().saturating_duration_since(self.given.max(*deadline));
        }
        let events = self.next_in_time().await?;
        self.given = Instant::now();
        if let Patience::Call(deadline) | Patience::Watch(deadline) = &mut self.patience
            && events.as_ref().is_some_and(|events| events.size() >= BEHIND)
        {
            *deadline = self.given.max(*deadline);
        }
        Ok(events)
    }

    async fn next_in_time(&mut self) -> Result<Option<Batch>> {
        loop {
            if let Progress::Done(error) = &mut self.progress {
                return error.take().map_or(Ok(None), Err);
            }
            let (handle, patience, has_looked) = (self.cluster.running.get(&self.id), self.patience, self.has_looked);
            // A parent's journal must have no event that the child's has not.
            let unstored = async {
                match handle.as_ref().filter(|_| patience != Patience::Endless) {
                    Some(handle) => handle.wait_for_unstored_ending().await,
                    None => pending().await,
                }
            };
            let late = async {
                match patience {
                    Patience::Call(deadline) | Patience::Watch(deadline) if has_looked => {
                        sleep_until(deadline + OVERTIME).await;
                        Woken::Overdue
                    }
                    Patience::Call(deadline) | Patience::Watch(deadline) => {
                        sleep_until(deadline + OVERTIME - LOOK_AHEAD).await;
                        Woken::NearlyOverdue
                    }
                    Patience::Outage | Patience::Endless => pending().await,
                }
            };
            let woken = tokio::select! {
                biased;
                read = self.advance() => Woken::Read(read),
                ending = unstored => Woken::Unstored(Box::new(ending)),
                late = late => late,
            };
            match woken {
                Woken::Read(read) => return read,
                // This follower may or may not have had that outcome, and must not get it twice.
                Woken::Unstored(ending) if ending.is_outcome_stored => {
                    let message = "the delegation has ended, and the journal cannot take its last events";
                    return Err(Error::new(Reason::JournalUnavailable, message).with("delegation_id", &self.id));
                }
                Woken::Unstored(ending) => {
                    let delegation = &ending.record.delegation;
                    let is_at_end = matches!(self.progress, Progress::AtEnd);
                    self.progress = Progress::Done(Error::ending(delegation));
                    if !is_at_end {
                        return Ok(Some(Batch::of(&[closing_event(delegation, self.after)])));
                    }
                }
                Woken::NearlyOverdue => Box::pin(self.look_for_outcome()).await,
                Woken::Overdue => return Err(overdue(&self.id)),
            }
        }
    }

    async fn look_for_outcome(&mut self) {
        self.has_looked = true;
        let found =
            timeout(LOOK_AHEAD / 2, self.cluster.find_summary(&self.id)).await.ok().and_then(Result::ok).flatten();
        match (found.filter(|(record, _)| record.delegation.outcome.is_some()), self.patience) {
            (Some((record, _)), Patience::Watch(_)) => {
                (self.patience, self.is_final) = (Patience::Outage, record.has_ended());
            }
            (Some((record, _)), _) if !record.has_ended() => self.progress = Progress::CatchingUp,
            _ => {}
        }
    }

    /// The next events, or the end. It may be dropped at any point.
    async fn advance(&mut self) -> Result<Option<Batch>> {
        let (shutdown, mut backoff) = (self.cluster.shutdown.clone(), Backoff::up_to(LONGEST_PAUSE));
        let may_fail_over = self.cluster.is_shared() && self.is_durable() && !self.is_final;
        let outage = if self.patience == Patience::Endless { Duration::MAX } else { OUTAGE };
        let mut failures = Failures::default();
        loop {
            backoff.wait().await;
            // What was written before the engine closed is still delivered.
            let is_closed = shutdown.is_closed();
            let read = match self.progress {
                Progress::AtEnd => match self.cluster.find_summary(&self.id).await {
                    Ok(found) => {
                        return found.and_then(|(record, _)| Error::ending(&record.delegation)).map_or(Ok(None), Err);
                    }
                    Err(error) => Err(error),
                },
                Progress::CatchingUp => match self.read(false).await {
                    Ok(events) if events.size() < BEHIND => {
                        self.progress = Progress::Done(None);
                        return Ok(Some(events));
                    }
                    read => read,
                },
                _ if is_closed => self.read(false).await,
                _ => shutdown.until_closed(self.read(true)).await.unwrap_or_else(|| Ok(Batch::default())),
            };
            match read {
                Ok(events) if !events.is_empty() || matches!(self.progress, Progress::AtEnd) => {
                    return Ok(Some(events));
                }
                // The child has not failed, and the parent's next owner reads on.
                _ if is_closed && self.patience == Patience::Endless => return pending().await,
                _ if is_closed => return Err(shutting_down().with("delegation_id", &self.id)),
                Ok(_) => failures = Failures::default(),
                // The child's owner may yet write those events again. If not, its outcome gives the lane its answer.
                Err(error) if error.reason() == Reason::EventsNotKept && self.patience == Patience::Endless => {
                    if let Some(closing) = Box::pin(self.close_without_events()).await? {
                        return Ok(Some(closing));
                    }
                }
                Err(error) => failures.bear(error, may_fail_over, outage)?,
            }
        }
    }

    /// The last event for a follower that cannot read on, once the delegation has ended.
    async fn close_without_events(&mut self) -> Result<Option<Batch>> {
        let Ok(Some((record, _))) = self.cluster.find_stored(&self.id).await else { return Ok(None) };
        if record.is_tombstone {
            return Err(unknown(&self.id));
        }
        Ok(record.has_ended().then(|| {
            self.progress = Progress::Done(None);
            Batch::of(&[closing_event(&record.delegation, self.after)])
        }))
    }

    fn is_durable(&self) -> bool {
        matches!(&self.place, Place::Store(store) if !Arc::ptr_eq(store, &self.cluster.journal.memory))
    }

    async fn read(&mut self, wait: bool) -> Result<Batch> {
        let Page { events, ended } = match &self.place {
            Place::Store(store) => store.read(&self.id, self.after, wait).await?,
            Place::Replica => {
                self.cluster.read_from_maker(&self.id, self.after).await?.ok_or_else(|| unknown(&self.id))?
            }
        };
        self.after = self.after.max(events.last());
        if ended {
            self.progress = Progress::AtEnd;
        }
        Ok(events)
    }
}
