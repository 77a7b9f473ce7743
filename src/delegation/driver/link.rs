//! One delegation's connection to its agent: the message, the open stream, and the task that may have to be stopped.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep, timeout};

use crate::agents::{Agent, Frame, Frames, Outgoing, Reply, Router};
use crate::conversation::History;
use crate::delegation::token::{scrub, scrub_task};
use crate::error::{Error, Reason, Result};
use crate::journal::Undelivered;
use crate::outbox::{NAMING_PATIENCE, Session};
use crate::proto::{Message, Role, State, Task, TaskStatus, Update};

/// How long into the wait for a task's name it is looked for in other ways too.
const LOOK_AFTER: Duration = Duration::from_secs(1);
/// How long a stream gets to end by itself after its last event, so that its connection can be used again.
const CLOSE: Duration = Duration::from_millis(250);

pub(in crate::delegation) struct Link {
    pub(super) agent: Arc<Agent>,
    pub(super) router: Arc<Router>,
    outgoing: Arc<Outgoing>,
    line: Line,
    delivery: Delivery,
    /// An earlier process may have sent the message.
    was_sent_before: bool,
    begins_context: bool,
    /// The agent itself has sent an event.
    has_spoken: bool,
    /// When this process began to reach for the agent, until the breaker has been told what came of it.
    unheard_since: Option<Instant>,
}

enum Line {
    Closed,
    /// Kept here, and not on the driver's stack, so that the reply can still name the task after a stop.
    Sending(BoxFuture<'static, Result<Reply>>),
    Open(Frames),
}

/// How far the message has come.
#[derive(Clone, Copy, PartialEq)]
enum Delivery {
    /// It was not sent, or the agent refused it.
    Nowhere,
    Sent,
    /// The agent has sent an event.
    Heard,
}

/// What is known of the task that a message started.
pub(super) enum LateTask {
    Named(String),
    /// None was started, or it has ended.
    Gone,
    Unknown,
}

impl Link {
    pub(in crate::delegation) fn new(
        agent: Arc<Agent>,
        router: Router,
        outgoing: Outgoing,
        was_sent: bool,
        begins_context: bool,
    ) -> Link {
        let delivery = if was_sent { Delivery::Sent } else { Delivery::Nowhere };
        Link {
            agent,
            router: Arc::new(router),
            outgoing: Arc::new(outgoing),
            line: Line::Closed,
            delivery,
            was_sent_before: was_sent,
            begins_context,
            has_spoken: false,
            unheard_since: None,
        }
    }

    pub(super) fn keeps_tasks(&self) -> bool {
        self.agent.keeps_tasks()
    }

    /// Empty unless this is a follow-up turn.
    pub(super) fn task_to_continue(&self) -> &str {
        &self.outgoing.message.task_id
    }

    /// Empty unless the request names a context that may have had turns.
    pub(super) fn context_to_continue(&self) -> &str {
        if self.begins_context { "" } else { &self.outgoing.message.context_id }
    }

    /// Whether the agent may have the message.
    pub(super) fn is_sent(&self) -> bool {
        self.delivery != Delivery::Nowhere
    }

    /// The message, to be completed before it is sent.
    pub(super) fn outgoing(&mut self) -> &mut Outgoing {
        Arc::make_mut(&mut self.outgoing)
    }

    pub(super) fn remind(&mut self, history: History) {
        let outgoing = self.outgoing();
        (outgoing.message.context_id, outgoing.history) = (history.context_id, history.messages);
    }

    pub(super) fn prepare(&mut self) -> impl Future<Output = Result<()>> + Send {
        self.unheard_since = Some(Instant::now());
        self.router.prepare(&self.outgoing)
    }

    /// After a send that has failed, prepares another endpoint. It gives the error back if the message may have run, or
    /// if there is none.
    pub(super) async fn move_on(&mut self, error: Error) -> Result<()> {
        self.router.move_on(self.unheard_since.unwrap_or_else(Instant::now), error, &self.outgoing).await?;
        self.prepare().await
    }

    pub(super) fn may_have_left(&self) -> bool {
        self.outgoing.gate.has_passed()
    }

    /// Sends the message on the first call. It is ready once the agent has begun to reply, and says if that is a stream.
    pub(super) fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<Result<bool>> {
        let sending = loop {
            if let Line::Sending(sending) = &mut self.line {
                break sending;
            }
            let Outgoing { large, message, .. } = self.outgoing();
            large.take(&mut message.parts);
            let (router, outgoing) = (self.router.clone(), self.outgoing.clone());
            self.line = Line::Sending(async move { router.send(&outgoing).await }.boxed());
            self.delivery = Delivery::Sent;
        };
        let reply = ready!(sending.poll_unpin(context));
        self.line = Line::Closed;
        // The parts may hold large files, and nothing needs them any more.
        if (reply.is_ok() || self.may_have_left())
            && let Some(outgoing) = Arc::get_mut(&mut self.outgoing)
        {
            (outgoing.message.parts, outgoing.history, outgoing.large) = Default::default();
        }
        let Reply { frames, streamed } = reply.inspect_err(|error| self.note_failure(error.reason()))?;
        self.line = Line::Open(frames);
        Poll::Ready(Ok(streamed))
    }

    /// An error before any event is a refusal, which leaves the task of a follow-up turn as it was.
    fn note_failure(&mut self, reason: Reason) {
        // The gateway may have had no memory for the first event.
        let is_own = matches!(reason, Reason::TooLarge | Reason::Overloaded) && self.may_have_left();
        if self.delivery == Delivery::Sent && reason != Reason::StreamBroken && !is_own {
            self.delivery = Delivery::Nowhere;
        }
    }

    pub(super) async fn subscribe(&mut self, task_id: &str) -> Result<()> {
        let frames = self.router.subscribe(task_id).await?;
        (self.line, self.delivery) = (Line::Open(frames), Delivery::Heard);
        Ok(())
    }

    /// Ends the stream as if the agent had. A send that is under way goes on.
    pub(super) fn hang_up(&mut self) {
        if matches!(self.line, Line::Open(_)) {
            self.line = Line::Closed;
        }
    }

    pub(super) fn get(&self, task_id: &str) -> impl Future<Output = Result<Box<Task>>> + Send + use<> {
        let (router, task_id) = (self.router.clone(), task_id.to_owned());
        async move { Ok(scrubbed(&router, Box::pin(router.get(&task_id)).await?)) }
    }

    pub(super) fn find(&self) -> impl Future<Output = Option<Box<Task>>> + Send + use<> {
        let (router, outgoing) = (self.router.clone(), self.outgoing.clone());
        async move {
            let task = Box::pin(router.find(&outgoing)).await.ok()??;
            (!task.id.is_empty()).then(|| scrubbed(&router, task))
        }
    }

    pub(super) fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Option<Result<Frame>>> {
        let Line::Open(frames) = &mut self.line else { return Poll::Ready(None) };
        let mut next = ready!(frames.poll_next_unpin(context));
        match &mut next {
            Some(Ok(Frame::Update(update))) => {
                scrub(update);
                match update {
                    Update::Task(task) => conceal(&self.router, &mut task.status, &mut task.history),
                    Update::Status(update) => conceal(&self.router, &mut update.status, &mut []),
                    Update::Artifact(_) | Update::Message(_) => {}
                }
                self.delivery = Delivery::Heard;
                // The task of an agent that keeps none is made up here, before the agent is reached.
                let is_ours = matches!(update, Update::Task(_)) && !self.keeps_tasks();
                self.has_spoken |= !is_ours;
                if !is_ours && self.unheard_since.take().is_some() {
                    self.router.answered();
                }
            }
            Some(Ok(Frame::Malformed)) => {}
            Some(Err(error)) => {
                self.note_failure(error.reason());
                self.line = Line::Closed;
            }
            None => self.line = Line::Closed,
        }
        Poll::Ready(next)
    }

    /// Whether the agent has shown this process that it has the message.
    pub(super) fn has_taken_message(&self) -> bool {
        self.has_spoken && self.may_have_left()
    }

    /// What became of the message. [`forbid_sending`](Self::forbid_sending) must have been called.
    pub(super) fn undelivered(&self) -> Undelivered {
        match self.delivery {
            _ if self.was_sent_before => Undelivered::No,
            _ if !self.may_have_left() => Undelivered::Unsent,
            Delivery::Nowhere => Undelivered::Refused,
            Delivery::Sent | Delivery::Heard => Undelivered::No,
        }
    }

    /// The call ends, with this error or for a stop. The breaker is told if that is before the agent's first event.
    pub(super) fn report(&mut self, error: Option<&Error>) {
        if let Some(began) = self.unheard_since.take() {
            self.router.went_unheard(began, error);
        }
        self.router.end();
    }

    /// Makes sure that the message does not leave from now on, and says whether it may have started a task.
    pub(super) fn forbid_sending(&mut self) -> bool {
        if !self.outgoing.gate.close() && matches!(self.line, Line::Sending(_)) {
            (self.line, self.delivery) = (Line::Closed, Delivery::Nowhere);
        }
        self.is_sent() && self.keeps_tasks()
    }

    /// The agent has ended the turn.
    pub(super) async fn close(mut self) {
        if matches!(self.line, Line::Open(_)) {
            let drained = async { while poll_fn(|context| self.poll_next(context)).await.is_some() {} };
            let _ = timeout(CLOSE, drained).await;
        }
    }

    /// After a stop, waits for the agent to name its task, or to show that it has the message of a follow-up turn.
    pub(super) async fn late_task(&mut self, known: String) -> LateTask {
        if matches!(self.line, Line::Closed) || (!known.is_empty() && self.delivery == Delivery::Heard) {
            return if known.is_empty() { LateTask::Unknown } else { LateTask::Named(known) };
        }
        let found = self.find();
        let looked_for = async {
            sleep(LOOK_AFTER).await;
            if !known.is_empty() {
                return known.clone();
            }
            match found.await {
                Some(task) => task.id,
                None => std::future::pending().await,
            }
        };
        let late = tokio::select! {
            biased;
            named = timeout(NAMING_PATIENCE, self.read_until_named()) => named.unwrap_or(LateTask::Unknown),
            task_id = looked_for => LateTask::Named(task_id),
        };
        match late {
            LateTask::Unknown if !known.is_empty() => LateTask::Named(known),
            late => late,
        }
    }

    async fn read_until_named(&mut self) -> LateTask {
        if matches!(self.line, Line::Sending(_)) {
            let _ = poll_fn(|context| self.poll_send(context)).await;
        }
        let mut has_messages = false;
        while let Some(Ok(frame)) = poll_fn(|context| self.poll_next(context)).await {
            match frame {
                Frame::Update(update) if update.state().is_some_and(|it| it.is_settled() && !it.is_question()) => {
                    return LateTask::Gone;
                }
                Frame::Update(update) if !update.task_id().is_empty() => {
                    return LateTask::Named(update.task_id().to_owned());
                }
                Frame::Update(Update::Message(_)) => has_messages = true,
                _ => {}
            }
        }
        if has_messages || self.delivery == Delivery::Nowhere { LateTask::Gone } else { LateTask::Unknown }
    }

    /// What a cancel needs of this link, and cannot get from the journal.
    pub(super) fn into_session(self) -> Session {
        let stream = match self.line {
            Line::Open(frames) => Some(frames),
            _ => None,
        };
        Session { router: self.router, stream }
    }
}

fn scrubbed(router: &Router, mut task: Task) -> Box<Task> {
    scrub_task(&mut task);
    conceal(router, &mut task.status, &mut task.history);
    Box::new(task)
}

/// Why a task failed goes into logs and spans, and agents often say it by repeating the request.
fn conceal(router: &Router, status: &mut Option<TaskStatus>, history: &mut [Message]) {
    let Some(status) = status else { return };
    if matches!(status.state(), State::Failed | State::Rejected | State::AuthRequired) {
        let said = history.iter_mut().filter(|message| message.role() != Role::User);
        status.message.iter_mut().chain(said).for_each(|message| router.conceal(message));
    }
}
