//! What holds for a delegation whatever its driver is waiting for: its deadline, its children, and requests to stop.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep, sleep_until};

use super::children::Children;
use super::questions::Moving;
use super::suspicion::Probation;
use crate::config::{Config, Limits};
use crate::delegation::handle::Request;
use crate::delegation::nesting::CHILD_LAG;
use crate::delegation::recorder::Recorder;
use crate::delegation::{Handle, Launcher, Stop};
use crate::error::{Error, Reason};
use crate::journal::Job;
use crate::proto::Event;
use crate::timeline::{Input, Need};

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
    pub(super) probation: Probation,
}

enum Interruption {
    Request(Request),
    Child((String, Option<Vec<Event>>)),
    /// An event is being read that could kill the gateway before the journal has any of it.
    LargeEvent,
}

impl Scope {
    /// Boxed, since it is large, and passes through several futures on its way from admission to its end.
    pub(in crate::delegation) fn new(
        launcher: Arc<Launcher>,
        config: Arc<Config>,
        handle: Arc<Handle>,
        recorder: Recorder,
        deadline: Instant,
    ) -> Box<Scope> {
        Box::new(Scope {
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
            probation: Probation::None,
        })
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

    /// From now on the delegation only relays its independent children, for as long as they run.
    pub(super) fn outlive_callers(&mut self) {
        self.timer = None;
        self.recorder.drop_caller();
        self.cancel_children(|_, child| !child.is_independent());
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
