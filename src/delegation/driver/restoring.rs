//! Rebuilding a timeline from the journal: at a takeover, and after the store has forgotten events.

use std::collections::{HashMap, HashSet};
use std::pin::pin;
use std::time::Duration;

use tokio::time::timeout;

use super::Driver;
use super::children::{Child, Children};
use super::machine::Report;
use super::suspicion::SUSPECT_SIZE;
use crate::backoff::Backoff;
use crate::delegation::launch::timeline_of;
use crate::delegation::{Offer, Stop};
use crate::error::{Error, Reason, Result};
use crate::journal::{Filter, Record, Store};
use crate::memory::{COPIES, Claim, Purpose};
use crate::payload::Shared;
use crate::proto::event::Kind;
use crate::timeline::{Input, Timeline};

/// What the store has said of a delegation that is to be rebuilt.
#[derive(Clone, Copy)]
pub(crate) struct Restore {
    /// The sequence of its last event.
    pub(crate) last: u64,
    /// The bytes of its events and its record.
    pub(crate) size: usize,
    /// Why its record could not be read, if only its summary was: it is damaged, or too large.
    pub(crate) unread: Option<Reason>,
}

/// Large work is not taken over after this many gateways have ended soon after they took it up.
const MOST_KILLS: u32 = 3;
/// From this size on, a replay waits for its turn and for memory.
const LARGE_REPLAY: usize = 2 << 20;
const SHORT_WAIT: Duration = Duration::from_millis(500);

struct Replayed {
    timeline: Timeline,
    last: u64,
    size: usize,
}

impl Driver {
    /// A stop is looked at only after a failure: a delegation ends better with its timeline than without.
    pub(super) async fn restore(&mut self) -> Result<Report, Stop> {
        let Some(restore) = self.restoring else { return Ok(Report::Restored) };
        let mut backoff = Backoff::between(Duration::from_millis(100), Duration::from_secs(1));
        let is_killer = self.scope.is_unsuspected() && self.scope.recorder.record().takeovers >= MOST_KILLS;
        let launcher = self.launcher();
        let mut turn = None;
        if restore.size >= LARGE_REPLAY && !is_killer && restore.unread.is_none() {
            // A stop that cuts the waits short must reach the children. A failure here is met again below.
            _ = self.find_children().await;
            turn = Some(self.wait_to_replay(launcher.large_replay.lock()).await?);
        }
        loop {
            if turn.is_some() {
                self.prepare_large_replay(restore.size).await?;
            }
            match self.try_to_restore(restore, is_killer).await {
                Ok(()) => break,
                Err(error) if matches!(error.reason(), Reason::JournalDamaged | Reason::TooLarge) => {
                    return Err(Stop::Broken(error));
                }
                Err(error) if error.reason() == Reason::UnknownDelegation => {
                    // The store has come back empty. A write makes the record again.
                    self.scope.recorder.forget_lost_events();
                    match self.scope.commit().await {
                        Ok(()) | Err(Stop::LostEvents) => {}
                        Err(stop) => return Err(stop),
                    }
                }
                Err(_) if self.scope.launcher.shutdown.is_draining() => return Err(Stop::Shutdown),
                Err(_) => {}
            }
            self.scope.unless_stopped(backoff.wait()).await?;
        }
        self.restoring = None;
        // Whatever only a stream could carry has been cut off.
        self.scope.recorder.step(Input::StreamEnded { clean: false });
        Ok(Report::Restored)
    }

    /// A stop ends only a long wait, so that the outcome has the answer so far.
    async fn wait_to_replay<T>(&mut self, wait: impl Future<Output = T>) -> Result<T, Stop> {
        let mut wait = pin!(wait);
        match timeout(SHORT_WAIT, &mut wait).await {
            Ok(done) => Ok(done),
            Err(_) => self.scope.unless_stopped(wait).await,
        }
    }

    /// Waits for memory, and then writes down that this gateway is about to run the work, in case it does not survive.
    async fn prepare_large_replay(&mut self, size: usize) -> Result<(), Stop> {
        let claim = self.scope.recorder.allowance().claim.clone();
        claim.set(Purpose::Answer, 0);
        // A text is stored twice, and a token with much else. Each page claims its own memory.
        let room = (size / 2).min(claim.budget().most_for_one() / 3);
        while let Err(error) = self.wait_to_replay(claim.grow(Purpose::Answer, room)).await? {
            if error.reason() != Reason::Overloaded {
                return Err(Stop::Broken(error));
            }
        }
        if size >= SUSPECT_SIZE && self.scope.is_unsuspected() {
            self.scope.suspect();
            match self.scope.write().await {
                Ok(()) | Err(Stop::LostEvents) => {}
                Err(stop) => return Err(stop),
            }
        }
        Ok(())
    }

    /// Until their lanes are known, the children are kept only so that a stop reaches them.
    async fn find_children(&mut self) -> Result<Vec<Record>> {
        let (store, record) = (self.scope.recorder.store().clone(), self.scope.recorder.record());
        let stored = store.list(&Filter { parent_id: record.id().to_owned(), ..Filter::default() }).await?;
        self.scope.children = Children::default();
        for child in stored.iter().filter(|child| !child.has_ended()) {
            let state = Child { is_durable: true, is_detached: child.delegation.detached, has_outcome: false };
            self.scope.children.add(child.id().to_owned(), state, None);
        }
        Ok(stored)
    }

    async fn try_to_restore(&mut self, restore: Restore, is_killer: bool) -> Result<()> {
        let stored = self.find_children().await?;
        let (store, record) = (self.scope.recorder.store().clone(), self.scope.recorder.record());
        match restore.unread {
            Some(Reason::TooLarge) => return Err(self.scope.recorder.allowance().claim.budget().too_large()),
            Some(reason) => return Err(Error::new(reason, "its record in the journal is damaged")),
            None => {}
        }
        if is_killer {
            let message = format!(
                "{MOST_KILLS} gateways ended soon after they took up this large work, so it was not taken over again; \
                 check that limits.memory is below the container's limit"
            );
            return Err(Error::new(Reason::TooLarge, message));
        }
        let claim = &self.scope.recorder.allowance().claim;
        let timeline = timeline_of(record, None, &self.link.agent, self.scope.config());
        let Replayed { timeline, last, size } = replay(&*store, record, timeline, claim).await?;
        if last < restore.last {
            self.scope.recorder.forget_lost_events();
        }
        self.scope.recorder.restore(timeline, last, size);
        self.follow_children(stored);
        Ok(())
    }

    /// Reads each open lane's child from where it was left, and opens a lane for each stored child that has none.
    fn follow_children(&mut self, stored: Vec<Record>) {
        let scope = &mut self.scope;
        let timeline = scope.recorder.timeline();
        let own_lanes = timeline.lanes().filter(|lane| lane.id == lane.delegation_id);
        let has_settled: HashMap<_, _> = own_lanes.map(|lane| (lane.id.clone(), lane.state().is_settled())).collect();
        let detached: HashSet<_> = stored.iter().filter(|child| child.delegation.detached).map(Record::id).collect();

        scope.children = Children::default();
        has_settled.keys().for_each(|id| scope.children.note_lane(id.clone(), String::new()));
        for child in stored.iter().filter(|child| has_settled.contains_key(child.id())) {
            scope.children.note_lane(child.id().to_owned(), child.message_id.clone());
        }
        for (id, taken) in timeline.open_children() {
            let has_outcome = has_settled.get(&id) == Some(&true);
            let child = Child { is_durable: true, is_detached: detached.contains(id.as_str()), has_outcome };
            let leaps = scope.recorder.record().child_offsets.get(&id).copied().unwrap_or_default();
            let events = scope.launcher.cluster.follow_child(&id, taken.saturating_add(leaps));
            scope.children.add(id, child, Some(events));
        }
        for child in stored.iter().rev().filter(|child| !has_settled.contains_key(child.id())) {
            scope.open_lane(Offer::of(child), None);
        }
    }
}

async fn replay(store: &dyn Store, record: &Record, mut timeline: Timeline, claim: &Claim) -> Result<Replayed> {
    if let Some(earlier) = record.earlier.clone() {
        let earlier = Shared { message: earlier, large: record.large.clone() }.into_whole();
        timeline.step(Input::Earlier(earlier), Default::default(), &mut Vec::new());
    }
    let (mut last, mut size) = (0, 0);
    while let mut batch = store.read(record.id(), last, false).await?.events
        && !batch.is_empty()
    {
        (last, size) = (batch.last(), size + batch.size());
        let mut events = Vec::new();
        while let Some(mut event) = batch.pop_event().transpose()? {
            // The timeline assembles an outcome's artifacts afresh, so they need not be copied.
            if let Some(Kind::Outcome(outcome)) = &mut event.message.kind {
                outcome.artifacts.clear();
            }
            events.push(event.into_whole());
        }
        timeline.replay(events);
        if COPIES * timeline.size() > claim.budget().most_for_one() {
            return Err(claim.budget().too_large());
        }
        claim.set(Purpose::Answer, claim.held_for(Purpose::Answer).max(2 * timeline.size()));
    }
    timeline.restore_skipped(record.skipped_events);
    Ok(Replayed { timeline, last, size })
}
