//! The way out for events: from the timeline to the journal, then to telemetry and the attached readers.

mod account;
mod commit;
mod log;
mod news;
mod record;
mod recovery;

use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use prost_types::Timestamp;

pub(super) use self::account::Account;
use self::log::Log;
pub(crate) use self::record::closing_event;
use super::keepsake::Keepsake;
use super::memory::Allowance;
use super::queue::{Reader, Writer, queue};

use crate::admission::Permit;
use crate::error::Result;
use crate::journal::{Batch, Job, Record, Store};
use crate::memory::Claim;
use crate::outbox::{CancelTask, Outbox};
use crate::proto::{Event, State, Task, event::Kind};
use crate::runtime;
use crate::telemetry::Observer;
use crate::timeline::{Input, Timeline};

/// About how many bytes of events are gathered before they are written. A durable write waits for a disk or a network,
/// and so takes more.
const BATCH: usize = 64 << 10;
const DURABLE_BATCH: usize = 512 << 10;

/// The store that keeps a delegation.
#[derive(Clone)]
pub(crate) enum Keeping {
    Memory(Arc<dyn Store>),
    Durable { store: Arc<dyn Store>, is_shared: bool },
}

impl Keeping {
    pub(crate) fn store(&self) -> &Arc<dyn Store> {
        let (Keeping::Memory(store) | Keeping::Durable { store, .. }) = self;
        store
    }

    pub(crate) fn is_durable(&self) -> bool {
        matches!(self, Keeping::Durable { .. })
    }
}

pub(super) struct Recorder {
    timeline: Timeline,
    /// False while the timeline is yet to be rebuilt, and after a panic. The record alone then says how things stand.
    has_timeline: bool,
    record: Record,
    observer: Observer,
    /// Held for as long as the agent is being followed.
    permit: Option<Permit>,
    allowance: Allowance,
    account: Account,
    outbox: Outbox,
    log: Log,
    /// The size of all its events, if it is durable. Memory has a budget of its own.
    durable_size: Option<usize>,
    /// The time of the events now being taken.
    now: Timestamp,
    pending: Pending,
    lane_changes: usize,
    stored: Stored,
    caller: Option<Writer<Batch>>,
    parent: Option<Writer<Batch>>,
    /// The agent's advice on when to try again, which an outcome has no place for.
    retry_after: Option<Duration>,
}

/// What the store has yet to take.
#[derive(Default)]
struct Pending {
    events: Vec<Event>,
    /// The same events, encoded once for the journal and for a caller that wants protobuf.
    batch: Batch,
    /// How many steps gave them. A step may give none.
    steps: usize,
    record_changed: bool,
    /// Write even if there is nothing new, to learn whether the store is still this delegation's, and in step.
    must_write: bool,
    jobs: Vec<Job>,
}

/// What the store's copy of the record says, which is all that another process could go by.
#[derive(Clone, Copy)]
struct Stored {
    has_unsent: bool,
    has_task_id: bool,
    has_outcome: bool,
}

impl Stored {
    fn of(record: &Record) -> Stored {
        Stored {
            has_unsent: record.unsent.is_some(),
            has_task_id: !record.delegation.task_id.is_empty(),
            has_outcome: record.delegation.outcome.is_some(),
        }
    }
}

impl Recorder {
    /// `last` is set for a delegation that the store has already, whose timeline is yet to be rebuilt.
    pub(super) fn new(
        record: Record,
        timeline: Timeline,
        observer: Observer,
        (permit, account, outbox): (Permit, Account, Outbox),
        keeping: Keeping,
        last: Option<u64>,
        claim: Arc<Claim>,
    ) -> Recorder {
        let (store, is_shared, durable_size) = match keeping {
            Keeping::Memory(store) => (store, false, None),
            Keeping::Durable { store, is_shared } => (store, is_shared, Some(0)),
        };
        Recorder {
            timeline,
            has_timeline: last.is_none(),
            stored: Stored::of(&record),
            record,
            observer,
            permit: Some(permit),
            account,
            outbox,
            allowance: Allowance { claim, kept: 0 },
            log: Log::new(store, is_shared, last.unwrap_or_default()),
            durable_size,
            now: runtime::now().into(),
            pending: Pending::default(),
            lane_changes: 0,
            caller: None,
            parent: None,
            retry_after: None,
        }
    }

    /// Records a new delegation. If the id is taken, this gives the record that has it. Otherwise
    /// [`publish`](Self::publish) must follow, once the readers are attached.
    pub(super) async fn create(&mut self) -> Result<Option<Record>> {
        self.log.create(&self.record, &self.pending.batch).await
    }

    /// Forgets a delegation that never began.
    pub(super) fn discard(self) {
        self.observer.discard();
    }

    pub(super) fn record(&self) -> &Record {
        &self.record
    }

    pub(super) fn store(&self) -> &Arc<dyn Store> {
        self.log.store()
    }

    pub(super) fn is_durable(&self) -> bool {
        self.durable_size.is_some()
    }

    /// Whether other replicas use its store.
    pub(super) fn is_shared(&self) -> bool {
        self.log.is_shared()
    }

    pub(super) fn durable_size(&self) -> usize {
        self.durable_size.unwrap_or_default()
    }

    /// Whether it depends on attached callers who have yet to be given its outcome.
    pub(super) fn has_waiting_callers(&self) -> bool {
        !self.record.delegation.detached && !self.stored.has_outcome
    }

    pub(super) fn has_stored_task_id(&self) -> bool {
        self.stored.has_task_id
    }

    /// Whether readers have an outcome that is the agent's own, and no cancellation.
    pub(super) fn has_announced_verdict(&self) -> bool {
        self.stored.has_outcome && self.timeline.agent_has_settled() && self.timeline.state() != State::Canceled
    }

    /// Whether the agent itself has ended the turn, so that there is no task to cancel.
    /// An outcome that the timeline made itself, at a limit, leaves the task running.
    pub(super) fn agent_has_settled(&self) -> bool {
        if self.has_timeline { self.timeline.agent_has_settled() } else { self.stored.has_outcome }
    }

    pub(super) fn task_to_cancel(&self) -> CancelTask {
        let known = |now: &str, recorded: &str| if now.is_empty() { recorded } else { now }.to_owned();
        CancelTask {
            task_id: known(self.timeline.task_id(), &self.record.delegation.task_id),
            context_id: known(self.timeline.context_id(), &self.record.delegation.context_id),
            ..CancelTask::of(&self.record, self.is_durable())
        }
    }

    pub(super) fn timeline(&self) -> &Timeline {
        &self.timeline
    }

    pub(super) fn account(&self) -> &Account {
        &self.account
    }

    pub(super) fn allowance(&self) -> &Allowance {
        &self.allowance
    }

    pub(super) fn observer(&mut self) -> &mut Observer {
        &mut self.observer
    }

    /// Every event, from the first. Durable work has no such reader: it may move, so it is read from the journal.
    pub(super) fn reader_for_caller(&mut self) -> Option<Reader<Batch>> {
        (!self.is_durable()).then(queue).map(|(writer, reader)| (self.caller = Some(writer), reader).1)
    }

    /// Like [`reader_for_caller`](Self::reader_for_caller).
    pub(super) fn reader_for_parent(&mut self) -> Option<Reader<Batch>> {
        (!self.is_durable()).then(queue).map(|(writer, reader)| (self.parent = Some(writer), reader).1)
    }

    /// Ends the caller's stream.
    pub(super) fn drop_caller(&mut self) {
        self.caller = None;
    }

    pub(super) fn amend(&mut self, change: impl FnOnce(&mut Record)) {
        change(&mut self.record);
        self.note_record_changed();
    }

    fn note_record_changed(&mut self) {
        self.pending.record_changed = true;
        self.record.large.include(self.timeline.large());
        self.record.share();
        if !self.record.large.is_empty() {
            // The memory store and the caller may keep these after the driver has ended.
            self.allowance.kept = self.record.large.footprint();
            self.record.large.keep(self.allowance.claim.clone());
        }
    }

    /// Makes the next commit reach the store, even if there is nothing new.
    pub(super) fn verify(&mut self) {
        self.pending.must_write = true;
    }

    /// Has these stored with the next commit, if the store is durable.
    pub(super) fn add_jobs(&mut self, jobs: impl IntoIterator<Item = Job>) {
        if self.is_durable() {
            for job in jobs {
                self.pending.jobs.retain(|earlier| earlier.id != job.id);
                self.pending.jobs.push(job);
            }
        }
    }

    /// The first route of work that no other process could take over costs no write of its own: it goes with the next.
    pub(super) fn set_route(&mut self, endpoint: Arc<str>, route: Bytes) {
        let record = &mut self.record;
        if record.delegation.endpoint != *endpoint || record.route != route {
            let is_first = record.delegation.endpoint.is_empty();
            (record.delegation.endpoint, record.route) = (endpoint.to_string(), route);
            if !is_first || self.is_shared() {
                self.note_record_changed();
            }
        }
        self.observer.routed(endpoint);
    }

    /// Has the next commit write down that the message must never be sent again.
    pub(super) fn mark_sent(&mut self) {
        if self.record.unsent.take().is_some() {
            self.note_record_changed();
        }
        self.pending.must_write |= self.is_shared();
    }

    pub(super) fn remember_earlier(&mut self, task: Box<Task>) {
        if self.is_durable() {
            self.amend(|record| record.earlier = Some(task.clone()));
        }
        self.step(Input::Earlier(task));
    }

    pub(super) fn read_clock(&mut self) {
        self.now = runtime::now().into();
    }

    pub(super) fn step(&mut self, input: Input) {
        if !self.has_timeline {
            return;
        }
        let pending = &mut self.pending;
        let first = pending.events.len();
        // A token usually comes alone, and a first push would make room for four.
        pending.events.reserve_exact(usize::from(first == 0));
        self.timeline.step(input, self.now, &mut pending.events);
        if self.record.lost_events
            && let Some(event) = pending.events.get_mut(first)
        {
            event.previous_sequence = Some(self.log.last());
            (self.record.lost_events, pending.record_changed) = (false, true);
        }
        self.lane_changes += pending.events[first..].iter().filter(|it| matches!(it.kind, Some(Kind::Lane(_)))).count();
        pending.batch.extend_sharing(&mut pending.events[first..], self.timeline.large());
        pending.steps += 1;
    }

    /// Takes a child's event. The lanes tell how many were taken, so the record has to keep what leaps add to that.
    pub(super) fn relay(&mut self, event: Event) {
        if let Some(previous) = event.previous_sequence {
            let (child, leap) = (event.delegation_id.clone(), event.sequence.saturating_sub(previous + 1));
            self.amend(|record| *record.child_offsets.entry(child).or_default() += leap);
        }
        self.step(Input::ChildEvent(event));
    }

    /// How it stands with the events that are about to be committed.
    pub(super) fn keepsake(&mut self) -> Keepsake {
        self.update_record();
        Keepsake { record: self.record.clone(), latest: self.pending.batch.clone() }
    }

    pub(super) fn batch_is_full(&self) -> bool {
        let size = self.pending.batch.size() + self.pending.steps * size_of::<Event>();
        size >= if self.is_durable() { DURABLE_BATCH } else { BATCH }
    }

    pub(super) fn poll_room(&self, context: &mut Context<'_>) -> Poll<()> {
        for reader in self.caller.iter().chain(&self.parent) {
            ready!(reader.poll_room(context));
        }
        Poll::Ready(())
    }

    fn update_record(&mut self) {
        if self.has_timeline && record::update(&mut self.record, &self.timeline, &mut self.lane_changes, self.now) {
            self.note_record_changed();
        }
    }
}
