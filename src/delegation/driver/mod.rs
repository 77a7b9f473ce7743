//! The task that owns one delegation. It does what its [`machine`] decides, until the timeline needs no more.
//!
//! Every wait goes through [`Scope`], which meanwhile takes in children and ends the wait on a cancel or the deadline.

mod children;
mod dedup;
mod ending;
mod following;
mod link;
mod machine;
mod overlap;
mod parenting;
mod questions;
mod restoring;
mod routing;
mod scope;
mod starting;
mod suspicion;

use std::future::pending;
use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Instant, Sleep, sleep_until};

pub(crate) use self::restoring::Restore;
pub(super) use self::{link::Link, scope::Scope, starting::Joining};

use self::dedup::Deduplicator;
use self::machine::{Action, Machine, Plan, Progress, Report, Start};
use super::{Launcher, Stop};
use crate::agents::Callback;
use crate::error::{Error, Reason};
use crate::journal::Undelivered;
use crate::timeline::Input;

/// How long a request may take that the turn can do without.
const OPTIONAL_FETCH: Duration = Duration::from_secs(10);

pub(super) struct Driver {
    scope: Box<Scope>,
    link: Link,
    machine: Machine,
    dedup: Deduplicator,
    /// Ends a silence of the stream. It is moved only when it rings, and not for each event.
    alarm: Pin<Box<Sleep>>,
    /// Set until the delegation is a lane of its parent, or is known not to be one.
    joining: Option<Box<Joining>>,
    /// Set while the timeline is yet to be rebuilt from the journal.
    restoring: Option<Restore>,
    /// Where the agent was asked to send push notifications.
    callback: Option<Box<Callback>>,
    /// Its message answers a question, and what became of that has yet to be reported.
    carries_answer: bool,
}

impl Driver {
    /// `restoring` is set for work that is taken over, and `was_sent` if its message may have left.
    pub(super) fn new(
        scope: Box<Scope>,
        link: Link,
        joining: Option<Joining>,
        restoring: Option<Restore>,
        was_sent: bool,
    ) -> Box<Driver> {
        let is_detached = scope.recorder.record().delegation.detached;
        let plan = Plan {
            is_detached,
            is_movable: is_detached && scope.recorder.is_durable() && link.keeps_tasks(),
            is_follow_up: !link.task_to_continue().is_empty(),
            stall_timeout: scope.limits().stall_timeout,
        };
        let start = match joining {
            _ if was_sent => Start::Resume,
            Some(_) => Start::Join,
            None => Start::Prepare,
        };
        // Boxed, so that the futures below hold a pointer, and not a copy each.
        Box::new(Driver {
            machine: Machine::new(plan, start, restoring.is_some(), Instant::now()),
            dedup: Deduplicator::default(),
            alarm: Box::pin(sleep_until(scope.deadline())),
            joining: joining.map(Box::new),
            restoring,
            callback: None,
            carries_answer: !scope.recorder.record().delegation.question_id.is_empty(),
            scope,
            link,
        })
    }

    pub(super) async fn run(mut self: Box<Self>) {
        let stop = AssertUnwindSafe(self.drive()).catch_unwind().await.unwrap_or_else(|_| {
            self.scope.recorder.abandon_timeline();
            Stop::Broken(Error::new(Reason::Internal, "the gateway failed while it followed the task; see its log"))
        });
        Box::pin(self.end(stop)).await;
    }

    async fn drive(&mut self) -> Stop {
        loop {
            match self.step().await {
                Ok(()) => {}
                Err(Stop::LostEvents) => self.go_back(),
                Err(Stop::Deadline | Stop::Left) if self.scope.has_children_to_outlive() => {
                    self.hang_up(false);
                    self.scope.outlive_callers();
                }
                Err(stop) => return stop,
            }
        }
    }

    async fn step(&mut self) -> Result<(), Stop> {
        if self.restoring.is_none() {
            self.scope.commit().await?;
        }
        if self.carries_answer && self.link.has_taken_message() {
            drop(self.report_answer(Undelivered::No));
        }
        let progress = self.progress();
        self.scope.may_hand_over = self.machine.may_hand_over(progress);
        match self.machine.next(progress, Instant::now())? {
            Action::Read { until } => self.read(until).await,
            action => Box::pin(self.perform(action)).await,
        }
    }

    async fn perform(&mut self, action: Action) -> Result<(), Stop> {
        let report = match action {
            Action::Restore => Box::pin(self.restore()).await?,
            Action::Join => Box::pin(self.join()).await?,
            Action::Prepare => Box::pin(self.prepare()).await?,
            Action::Send => self.send().await?,
            Action::Read { until } => return self.read(until).await,
            Action::Check => return Box::pin(self.check()).await,
            Action::HangUp { clean } => {
                self.hang_up(clean);
                Report::StreamEnded
            }
            Action::Pause(pause) => Box::pin(self.pause(pause)).await?,
            Action::Subscribe { limit } => Box::pin(self.subscribe(limit)).await?,
            Action::AskForPush => Box::pin(self.ask_for_push()).await?,
            Action::Poll { limit } => Box::pin(self.poll(limit)).await?,
            Action::Find => Box::pin(self.find()).await?,
            Action::Fetch => return Box::pin(self.fetch()).await,
            Action::AwaitChildren => self.scope.during(pending()).await?,
        };
        self.note_route();
        self.report(report)
    }

    fn report(&mut self, report: Report) -> Result<(), Stop> {
        let breaks = self.machine.breaks();
        self.machine.report(report, self.progress(), Instant::now())?;
        if self.machine.breaks() > breaks {
            self.scope.recorder.observer().resuming();
        }
        Ok(())
    }

    fn progress(&self) -> Progress {
        let timeline = self.scope.recorder.timeline();
        Progress {
            need: timeline.need(),
            state: timeline.state(),
            has_task_id: !timeline.task_id().is_empty(),
            is_holding: self.dedup.is_holding(),
        }
    }

    fn task_id(&self) -> String {
        self.scope.recorder.timeline().task_id().to_owned()
    }

    fn launcher(&self) -> Arc<Launcher> {
        self.scope.launcher.clone()
    }

    fn hang_up(&mut self, clean: bool) {
        self.link.hang_up();
        self.dedup.stream_ended();
        self.scope.recorder.step(Input::StreamEnded { clean });
    }

    /// The store has forgotten events. The timeline goes back to those that it has, and a snapshot brings the rest.
    fn go_back(&mut self) {
        self.link.hang_up();
        let size = self.scope.recorder.durable_size();
        (self.dedup, self.restoring) = (Deduplicator::default(), Some(Restore { last: 0, size, unread: None }));
        self.scope.recorder.forget_lost_events();
        // This report never stops a machine.
        let _ = self.report(Report::LostEvents);
    }
}
