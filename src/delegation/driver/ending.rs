//! How a driver ends: it finishes the delegation and leaves nothing running, or it leaves the work to another process.

use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::children::Child;
use super::link::{LateTask, Link};
use super::{Driver, Scope};
use crate::delegation::{Stop, out_of_time};
use crate::error::{Error, Reason};
use crate::journal::Job;
use crate::outbox::{CancelTask, Outbox};
use crate::proto::{RemoteCancel, State};
use crate::shutdown::shutting_down;
use crate::timeline::{Input, Need};

/// A caller's own deadline fires a little before ours, and looks like leaving.
const CLOCK_SKEW: Duration = Duration::from_millis(100);
/// How long an ending waits for the store. After that, callers are told and the task is canceled without it.
const STORE_PATIENCE: Duration = Duration::from_millis(1200);

/// What the link is needed for after the end.
enum Task {
    /// There is none, or the agent has ended it.
    Settled,
    MayRun(CancelTask),
}

impl Driver {
    pub(super) async fn end(mut self: Box<Self>, stop: Stop) {
        // Before anyone can hear of the end.
        let may_run = self.link.forbid_sending();
        self.note_route();
        self.scope.handle.close();
        self.link.report(if let Stop::Broken(error) = &stop { Some(error) } else { None });
        let moves_on = matches!(stop, Stop::Fenced) || (matches!(stop, Stop::Shutdown) && self.machine.is_movable());
        if self.carries_answer && !moves_on {
            let undelivered = self.link.undelivered();
            self.report_answer(undelivered).await;
        }
        let recorder = &self.scope.recorder;
        // An agent that answers in bare messages has made no task.
        let has_settled = recorder.agent_has_settled() || recorder.timeline().need() == Need::EndOfStream;
        let task = if may_run && !has_settled { Task::MayRun(recorder.task_to_cancel()) } else { Task::Settled };
        let Driver { mut scope, link, joining, .. } = *self;
        match stop {
            Stop::Fenced => Box::pin(scope.let_go(link, task)).await,
            Stop::Shutdown if moves_on => Box::pin(scope.hand_over(link, task)).await,
            stop => {
                if joining.is_some() {
                    scope.recorder.amend(|record| record.delegation.parent_id.clear());
                }
                scope.finish(stop, link, task).await;
            }
        }
    }
}

impl Scope {
    async fn finish(mut self: Box<Self>, stop: Stop, link: Link, task: Task) {
        let may_spare_children = matches!(stop, Stop::Deadline | Stop::Left | Stop::Shutdown);
        self.conclude(stop);
        let delegation = &self.recorder.record().delegation;
        let has_verdict = delegation.state() != State::Canceled && Error::ending(delegation).is_none();
        self.cancel_children(|_, child| !(may_spare_children && has_verdict && child.is_independent()));
        if !has_verdict {
            self.withdraw_questions_below();
        }
        if self.has_question_to_open() {
            Box::pin(self.open_question()).await;
        }
        let job = match &task {
            Task::Settled => None,
            Task::MayRun(cancel) => {
                self.recorder.amend(|record| record.delegation.set_remote_cancel(RemoteCancel::Pending));
                Some(cancel.job(self.recorder.record()))
            }
        };
        self.recorder.add_jobs(job.clone());
        self.store_cancels().await;

        let written = timeout(STORE_PATIENCE, self.recorder.commit(&self.handle)).await;
        if matches!(written, Ok(Err(_))) {
            return Box::pin(self.let_go(link, task)).await;
        }
        if written.is_err() {
            self.recorder.announce_unstored(&self.handle);
        }
        self.send_cancels();
        let (launcher, is_stored) = (self.launcher.clone(), self.recorder.is_durable());
        let closing = async move {
            if written.is_err() {
                let (shutdown, handle) = (self.launcher.shutdown.clone(), self.handle.clone());
                if !matches!(shutdown.until_closed(self.recorder.commit(&handle)).await, Some(Ok(()))) {
                    return self.release().await;
                }
            }
            // One that asked a question has been copied with it.
            if !is_stored && !self.recorder.record().has_asked() && self.keeps_attached() {
                self.launcher.keeper.keep(&self.handle.id);
            }
            self.launcher.cluster.running().remove(&self.handle);
            self.recorder.close();
        };
        match (task, job) {
            (Task::MayRun(cancel), Some(job)) => {
                futures_util::join!(closing, Box::pin(stop_task(&launcher.outbox, link, cancel, job, is_stored)));
            }
            _ => _ = futures_util::join!(closing, link.close()),
        }
    }

    /// Gives the delegation its outcome, unless it has one, and settles its lanes.
    fn conclude(&mut self, stop: Stop) {
        self.recorder.read_clock();
        let is_late = Instant::now() + CLOCK_SKEW >= self.deadline();
        let input = match stop {
            Stop::Done | Stop::Fenced | Stop::LostEvents => return self.recorder.conclude(None),
            Stop::Left if !is_late => Input::Canceled("the caller left"),
            Stop::Left | Stop::Deadline if self.is_held_up => {
                let message = "its deadline passed while it waited for the journal; check the journal's store";
                Input::Broken(Error::new(Reason::DeadlineExceeded, message))
            }
            Stop::Left | Stop::Deadline => Input::Broken(out_of_time(&self.recorder.record().delegation)),
            Stop::Canceled(why) => Input::Canceled(why),
            Stop::Shutdown => Input::Broken(shutting_down()),
            Stop::Broken(error) => Input::Broken(error),
        };
        // The lanes of a timeline that was never rebuilt are known only from the record.
        let lanes = self.recorder.record().delegation.lanes.iter();
        for lane in lanes.filter(|lane| lane.id == lane.delegation_id && !lane.state().is_settled()) {
            if !self.children.knows(&lane.id) {
                let child = Child { is_durable: true, is_detached: lane.background, has_outcome: false };
                self.children.add(lane.id.clone(), child, None);
            }
        }
        self.recorder.conclude(Some(input));
    }

    /// Leaves the delegation, unended, to whoever claims it next.
    async fn hand_over(mut self: Box<Self>, link: Link, task: Task) {
        self.clear_suspicion();
        let written = timeout(STORE_PATIENCE, self.recorder.commit(&self.handle)).await;
        self.send_cancels();
        let launcher = self.launcher.clone();
        let stopping = match task {
            // The next owner will never hear of this task, and so cannot follow it.
            Task::MayRun(cancel) if written.is_err() && !self.recorder.has_stored_task_id() => {
                Some((cancel.job(self.recorder.record()), cancel))
            }
            _ => None,
        };
        let stopping = async {
            if let Some((job, cancel)) = stopping {
                stop_task(&launcher.outbox, link, cancel, job, false).await;
            }
        };
        futures_util::join!(stopping, self.release());
    }

    /// Another replica has the delegation. It may not know the task, if that was named while the store was away.
    async fn let_go(self: Box<Self>, link: Link, task: Task) {
        let why = "another replica has taken it over";
        tracing::warn!(delegation_id = self.handle.id, error = why, "let go of a delegation");
        let launcher = self.launcher.clone();
        let cancel = match task {
            Task::MayRun(cancel) => Some(CancelTask { unless_followed: true, ..cancel }),
            Task::Settled => None,
        };
        let stopping = cancel.map(|cancel| (cancel.job(self.recorder.record()), cancel));
        let (handle, has_callers) = (self.handle.clone(), self.recorder.has_waiting_callers());
        self.release().await;
        if has_callers {
            handle.forward_callers(launcher.cluster.attach(&handle.id).await);
        }
        if let Some((job, cancel)) = stopping {
            stop_task(&launcher.outbox, link, cancel, job, false).await;
        }
    }

    async fn release(self: Box<Self>) {
        self.launcher.cluster.running().remove(&self.handle);
        self.handle.announce_outcome(|| None);
        self.recorder.store().release(&self.handle.id).await;
    }
}

/// Cancels the task, even one that the agent has yet to name.
async fn stop_task(outbox: &Outbox, mut link: Link, cancel: CancelTask, job: Job, mut is_stored: bool) {
    let cancel = match outbox.outlasting_a_drain(&job, &mut is_stored, link.late_task(cancel.task_id.clone())).await {
        LateTask::Named(task_id) => CancelTask { task_id, ..cancel },
        LateTask::Gone => CancelTask { is_gone: true, ..cancel },
        LateTask::Unknown => cancel,
    };
    outbox.deliver(cancel.into_body_of(job), is_stored, Some(link.into_session()));
}
