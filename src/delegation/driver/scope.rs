//! What holds for a delegation whatever its driver is waiting for: its deadline, its children, and requests to stop.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep, sleep_until};

use super::children::{Child, Children};
use super::questions::Moving;
use crate::config::{Config, Limits};
use crate::delegation::handle::{Arrival, Request};
use crate::delegation::nesting::CHILD_LAG;
use crate::delegation::recorder::Recorder;
use crate::delegation::{Adoption, Batches, CANCELED_WITH_PARENT, Handle, Launcher, Offer, Stop};
use crate::error::{Error, Reason};
use crate::journal::Job;
use crate::memory::Purpose;
use crate::outbox;
use crate::proto::{Event, event::Kind};
use crate::timeline::{self, Input, Need};

/// A write that takes longer than this is waiting for a store that is away.
const HELD_UP: Duration = Duration::from_secs(1);

pub(in crate::delegation) struct Scope {
    pub(in crate::delegation) launcher: Arc<Launcher>,
    pub(in crate::delegation) recorder: Recorder,
    pub(in crate::delegation) handle: Arc<Handle>,
    pub(super) children: Children,
    /// Another process could go on from here, so a shutdown need not wait.
    pub(super) may_hand_over: bool,
    /// The last commit was still waiting for the store, and had for long.
    pub(super) is_held_up: bool,
    config: Arc<Config>,
    deadline: Instant,
    /// Rings at the deadline. Gone once the delegation only waits for children that have deadlines of their own.
    timer: Option<Pin<Box<Sleep>>>,
    /// Children to stop once the journal has the events that close their lanes.
    pub(super) to_cancel: Vec<(String, Option<Job>)>,
    pub(super) moving: Option<Box<Moving>>,
    has_seen_outcome: bool,
    /// The agent has the message, so where it runs is worth noting for the context.
    pub(super) must_note_context: bool,
    childrens_turn: bool,
    suspicion: Suspicion,
}

/// Work is never taken for what killed its gateway unless it has this much in the journal, or claims it for one event.
pub(super) const SUSPECT_SIZE: usize = 16 << 20;
/// A gateway that has run large work for this long was not killed by it.
const PROBATION: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq)]
enum Suspicion {
    None,
    Since(Instant),
    Cleared,
}

enum Interruption {
    Request(Request),
    Child((String, Option<Vec<Event>>)),
    /// An event is being read that could kill the gateway before the journal has any of it.
    LargeEvent,
}

impl Scope {
    pub(in crate::delegation) fn new(
        launcher: Arc<Launcher>,
        config: Arc<Config>,
        handle: Arc<Handle>,
        recorder: Recorder,
        deadline: Instant,
    ) -> Scope {
        Scope {
            launcher,
            recorder,
            handle,
            children: Children::default(),
            may_hand_over: false,
            is_held_up: false,
            config,
            deadline,
            timer: Some(Box::pin(sleep_until(deadline))),
            to_cancel: Vec::new(),
            moving: None,
            has_seen_outcome: false,
            must_note_context: false,
            childrens_turn: false,
            suspicion: Suspicion::None,
        }
    }

    pub(super) fn config(&self) -> &Arc<Config> {
        &self.config
    }

    pub(super) fn limits(&self) -> &Limits {
        &self.config.limits
    }

    pub(super) fn keeps_attached(&self) -> bool {
        self.config.journal.keep_attached && self.launcher.cluster.durable().is_some()
    }

    pub(super) fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Waits for `work`, and meanwhile relays children's events. While a reader is behind, neither is read.
    pub(super) async fn during<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Stop> {
        let mut work = pin!(work);
        loop {
            let next = poll_fn(|context| {
                if let Poll::Ready(request) = self.handle.poll_request(context, self.may_hand_over) {
                    return Poll::Ready(Err(Interruption::Request(request)));
                }
                if poll_deadline(&mut self.timer, context).is_ready() {
                    return Poll::Ready(Err(Interruption::Request(Request::Stop(Stop::Deadline))));
                }
                if self.is_reading_unsuspected() {
                    return Poll::Ready(Err(Interruption::LargeEvent));
                }
                ready!(self.recorder.poll_room(context));
                // They take turns, so that neither a busy agent nor busy children shut the other out.
                if std::mem::take(&mut self.childrens_turn)
                    && let Poll::Ready(events) = self.children.poll_events(context)
                {
                    return Poll::Ready(Err(Interruption::Child(events)));
                }
                if let Poll::Ready(done) = work.as_mut().poll(context) {
                    self.childrens_turn = true;
                    return Poll::Ready(Ok(done));
                }
                self.children.poll_events(context).map(|events| Err(Interruption::Child(events)))
            });
            match next.await {
                Ok(done) => return Ok(done),
                Err(interruption) => Box::pin(self.attend(interruption)).await?,
            }
        }
    }

    /// Waits for `work`, or for a stop or the deadline, and takes in nothing meanwhile.
    pub(super) async fn unless_stopped<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Stop> {
        let mut work = pin!(work);
        poll_fn(|context| match poll_stop(&self.handle, &mut self.timer, context, false) {
            Poll::Ready(stop) => Poll::Ready(Err(stop)),
            Poll::Pending => work.as_mut().poll(context).map(Ok),
        })
        .await
    }

    /// Writes what the timeline has given, and then lets readers see it. It waits for a store that is away, but not past
    /// a stop or the deadline.
    pub(super) async fn write(&mut self) -> Result<(), Stop> {
        let timeline = self.recorder.timeline();
        if self.must_note_context && !timeline.context_id().is_empty() {
            self.must_note_context = false;
            let (contexts, age) = (&self.launcher.conversations.contexts, self.config.journal.context_age.0);
            contexts.note(self.recorder.record(), timeline.context_id(), age);
        }
        // It has ended itself at a limit, and that ending must be one write with the cancel of its task.
        if timeline.need() == Need::Nothing && !self.recorder.agent_has_settled() {
            return Err(Stop::Done);
        }
        if timeline.outcome().is_some() && (!self.has_seen_outcome || timeline.need() == Need::Nothing) {
            self.has_seen_outcome = true;
            if self.children.running().len() > 0 {
                let open = timeline.open_children();
                self.cancel_children(|id, _| !open.iter().any(|(open, _)| open == id));
            }
        }
        if self.has_question_to_open() {
            Box::pin(self.open_question()).await;
        }
        if !self.to_cancel.is_empty() {
            Box::pin(self.store_cancels()).await;
        }
        {
            let Scope { recorder, handle, timer, may_hand_over, is_held_up, .. } = self;
            let (mut written, mut since) = (pin!(recorder.commit(handle)), None);
            poll_fn(|context| {
                let written = written.as_mut().poll(context);
                *is_held_up = written.is_pending() && since.get_or_insert_with(Instant::now).elapsed() > HELD_UP;
                match written {
                    Poll::Pending => poll_stop(handle, timer, context, *may_hand_over && *is_held_up).map(Err),
                    written => written,
                }
            })
            .await?;
        }
        self.send_cancels();
        Ok(())
    }

    /// Does a [`write`](Self::write), and holds the delegation to its limits before it reads on.
    pub(super) async fn commit(&mut self) -> Result<(), Stop> {
        self.write().await?;
        self.check_journal_size()?;
        self.recorder.account().check_budget(self.recorder.timeline()).map_err(Stop::Broken)?;
        let (timeline, allowance) = (self.recorder.timeline(), self.recorder.allowance());
        if timeline.need() == Need::Nothing {
            return Ok(());
        }
        if !allowance.try_to_fit(timeline.size()).map_err(Stop::Broken)? {
            // Nothing is read meanwhile, so the agent is slowed.
            let room = Box::pin(allowance.fit(timeline.size()));
            self.unless_stopped(room).await?.map_err(Stop::Broken)?;
        }
        self.update_suspicion();
        Ok(())
    }

    /// Keeps count of the gateways that ended while this work was large and new to them. The next commit stores it.
    fn update_suspicion(&mut self) {
        match self.suspicion {
            Suspicion::None if self.recorder.durable_size() >= SUSPECT_SIZE => {
                self.suspect();
                self.handle.verify();
            }
            Suspicion::Since(since) if since.elapsed() >= PROBATION => self.clear_suspicion(),
            _ => {}
        }
    }

    /// Whether durable work has claimed much memory for an event, and the store does not know that it is large.
    fn is_reading_unsuspected(&self) -> bool {
        self.recorder.is_durable()
            && self.is_unsuspected()
            && self.recorder.allowance().claim.held_for(Purpose::Event) >= SUSPECT_SIZE
    }

    pub(super) fn is_unsuspected(&self) -> bool {
        self.suspicion == Suspicion::None
    }

    /// Counts this gateway as one that the work has killed, until it is seen to have survived.
    pub(super) fn suspect(&mut self) {
        if self.suspicion == Suspicion::None {
            self.suspicion = Suspicion::Since(Instant::now());
            self.recorder.amend(|record| record.takeovers = record.takeovers.saturating_add(1));
            let handle = Arc::downgrade(&self.handle);
            crate::runtime::spawn(async move {
                sleep(PROBATION).await;
                handle.upgrade().inspect(|handle| handle.verify());
            });
        }
    }

    pub(super) fn clear_suspicion(&mut self) {
        if self.recorder.record().takeovers > 0 {
            self.suspicion = Suspicion::Cleared;
            self.recorder.amend(|record| record.takeovers = 0);
            self.handle.verify();
        }
    }

    /// Retention never removes running work, so without this one agent could fill the disk.
    fn check_journal_size(&self) -> Result<(), Stop> {
        let most = self.limits().journal_size;
        if self.recorder.durable_size() <= most.0 || self.recorder.timeline().need() == Need::Nothing {
            return Ok(());
        }
        let message = format!("its events take over {most}; raise limits.journal_size to allow more");
        Err(Stop::Broken(Error::new(Reason::TooLarge, message)))
    }

    /// Takes in children that have joined, so that an event which ends the turn does not pass them. With `wait`, it
    /// also gives foreground children that have ended the time to say so.
    pub(super) async fn catch_up_with_children(&mut self, wait: bool) -> Result<(), Stop> {
        let arrivals = self.handle.take_arrivals();
        if !arrivals.is_empty() {
            Box::pin(self.adopt(arrivals)).await?;
        }
        if wait && self.recorder.timeline().awaits_foreground_child() {
            let mut lag = Box::pin(sleep(CHILD_LAG));
            while self.recorder.timeline().awaits_foreground_child() {
                tokio::select! {
                    biased;
                    () = &mut lag => break,
                    events = poll_fn(|context| self.children.poll_events(context)) => {
                        Box::pin(self.attend(Interruption::Child(events))).await?;
                    }
                }
            }
        }
        Ok(())
    }

    async fn attend(&mut self, interruption: Interruption) -> Result<(), Stop> {
        self.recorder.read_clock();
        match interruption {
            Interruption::Request(Request::Stop(stop)) => return Err(stop),
            Interruption::Request(Request::Verify) => self.recorder.verify(),
            Interruption::LargeEvent => self.suspect(),
            Interruption::Request(Request::Adopt(first)) => {
                let others = self.handle.take_arrivals();
                self.adopt(std::iter::once(*first).chain(others)).await?;
            }
            Interruption::Child((id, Some(events))) => self.relay(&id, events),
            Interruption::Child((id, None)) => {
                // If it has not finished, its events cannot be read, and nobody would ever see it work.
                self.cancel_children(|other, _| other == id);
                self.recorder.step(Input::ChildEnded(id));
            }
        }
        self.commit().await?;
        if self.recorder.timeline().need() == Need::Nothing { Err(Stop::Done) } else { Ok(()) }
    }

    /// A child is answered only once the journal has its lane.
    async fn adopt(&mut self, arrivals: impl IntoIterator<Item = Arrival>) -> Result<(), Stop> {
        let mut answers = Vec::new();
        for Arrival { offer, events, answer } in arrivals {
            if self.children.is_another_run(&offer.delegation_id, &offer.message_id) {
                // Its events are numbered from 1 again, and must not be taken for those of the first run.
                self.children.remove(&offer.delegation_id);
                self.recorder.step(Input::ChildEnded(offer.delegation_id));
                answers.push((answer, Adoption::Taken));
                continue;
            }
            if !self.children.knows(&offer.delegation_id) {
                if self.is_full() {
                    let _ = answer.send(Adoption::Full);
                    continue;
                }
                self.open_lane(offer, events);
            }
            answers.push((answer, Adoption::Adopted));
        }
        self.commit().await?;
        answers.into_iter().for_each(|(answer, adoption)| _ = answer.send(adoption));
        Ok(())
    }

    /// Without `events`, the child is read from the durable store.
    pub(super) fn open_lane(&mut self, offer: Offer, events: Option<Batches>) {
        let Offer { delegation_id, agent, tool_call_id, background, detached, message_id } = offer;
        self.children.note_lane(delegation_id.clone(), message_id);
        let child = Child { is_durable: events.is_none(), is_detached: detached, has_outcome: false };
        let events = events.unwrap_or_else(|| self.launcher.cluster.follow_child(&delegation_id, 0));
        self.children.add(delegation_id.clone(), child, Some(events));
        self.handle.set_full(self.is_full());
        let background = background || self.recorder.timeline().outcome().is_some();
        self.recorder.step(Input::ChildJoined(timeline::Child { delegation_id, agent, tool_call_id, background }));
    }

    fn is_full(&self) -> bool {
        self.children.running().len() >= self.limits().fan_out
    }

    fn relay(&mut self, id: &str, events: Vec<Event>) {
        let (mut has_outcome, mut has_lanes) = (false, false);
        // A child whose events were lost ends with its outcome, which may have been relayed before.
        let had_outcome = self.children.get_mut(id).is_some_and(|child| child.has_outcome);
        for event in events.into_iter().filter(|event| !had_outcome || event.outcome().is_none()) {
            has_outcome |= event.outcome().is_some();
            has_lanes |= matches!(event.kind, Some(Kind::Lane(_)));
            self.recorder.relay(event);
        }
        let Some(child) = self.children.get_mut(id).filter(|_| has_outcome || has_lanes) else { return };
        child.has_outcome |= has_outcome;
        if child.has_outcome && !self.recorder.timeline().open_children().iter().any(|(open, _)| open == id) {
            self.children.remove(id);
            self.handle.set_full(self.is_full());
        }
    }

    /// Whether the delegation has completed, and has children that must not end with its deadline or its callers.
    pub(super) fn has_children_to_outlive(&self) -> bool {
        self.recorder.has_announced_verdict() && self.children.running().any(Child::is_independent)
    }

    /// From now on the delegation only relays its independent children, for as long as they run.
    pub(super) fn outlive_callers(&mut self) {
        self.timer = None;
        self.recorder.drop_caller();
        self.cancel_children(|_, child| !child.is_independent());
    }

    /// Has the children that `is_picked` picks stopped, after the next commit. A cancel of a durable child is stored
    /// first, so that it outlives this process.
    pub(super) fn cancel_children(&mut self, is_picked: impl Fn(&str, &Child) -> bool) {
        for (id, child) in self.children.take(is_picked) {
            let job = child.is_durable.then(|| outbox::cancel_delegation(&id, true));
            self.recorder.add_jobs(job.clone());
            self.to_cancel.push((id, job));
        }
        self.handle.set_full(self.is_full());
    }

    /// A delegation that is kept in memory has no write of its own for these jobs to go with.
    pub(super) async fn store_cancels(&mut self) {
        if !self.recorder.is_durable() {
            let jobs = self.to_cancel.iter().filter_map(|(_, job)| job.as_ref());
            futures_util::future::join_all(jobs.map(|job| self.launcher.outbox.store(job))).await;
        }
    }

    pub(super) fn send_cancels(&mut self) {
        for (id, job) in self.to_cancel.drain(..) {
            if let Some(child) = self.launcher.cluster.running().get(&id) {
                child.stop(Stop::Canceled(CANCELED_WITH_PARENT));
            }
            job.into_iter().for_each(|job| self.launcher.outbox.deliver(job, true, None));
        }
    }
}

fn poll_deadline(timer: &mut Option<Pin<Box<Sleep>>>, context: &mut Context<'_>) -> Poll<()> {
    timer.as_mut().map_or(Poll::Pending, |timer| timer.as_mut().poll(context))
}

fn poll_stop(
    handle: &Handle,
    timer: &mut Option<Pin<Box<Sleep>>>,
    context: &mut Context<'_>,
    may_hand_over: bool,
) -> Poll<Stop> {
    match handle.poll_stop(context, may_hand_over) {
        Poll::Pending => poll_deadline(timer, context).map(|()| Stop::Deadline),
        stop => stop,
    }
}
