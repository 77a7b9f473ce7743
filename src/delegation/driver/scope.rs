//! What holds for a delegation whatever its driver is waiting for: its deadline, its children, and requests to stop.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, SystemTime};

use futures_util::stream::SelectAll;
use futures_util::{Stream, StreamExt};
use tokio::time::{Instant, Sleep, sleep, sleep_until};

use super::Ledger;
use crate::delegation::events::Batches;
use crate::delegation::handle::{Handle, Request, Stop};
use crate::delegation::nesting::CHILD_LAG;
use crate::delegation::{Engine, shutting_down};
use crate::error::{Error, Reason, Result};
use crate::proto::Event;
use crate::timeline::{Input, Need};

/// A caller's own deadline fires a little before ours, and looks like leaving.
const CLOCK_SKEW: Duration = Duration::from_millis(100);

pub(in crate::delegation) struct Scope {
    pub(super) engine: Engine,
    pub(super) ledger: Ledger,
    /// Another process could go on from here, so shutdown need not wait.
    pub(super) may_hand_over: bool,
    pub(super) handle: Arc<Handle>,
    deadline: Pin<Box<Sleep>>,
    /// Allocated with the first child.
    children: Option<SelectAll<ChildEvents>>,
    childrens_turn: bool,
}

/// One child's batches, and then `None` once.
struct ChildEvents {
    id: String,
    batches: Option<Batches>,
}

enum Interruption {
    Request(Request),
    Child(String, Option<Vec<Event>>),
}

impl Scope {
    pub(in crate::delegation) fn new(engine: Engine, handle: Arc<Handle>, ledger: Ledger, deadline: Instant) -> Scope {
        let open_children = ledger.timeline().open_children();
        let deadline = Box::pin(sleep_until(deadline));
        let mut scope =
            Scope { engine, ledger, may_hand_over: false, handle, deadline, children: None, childrens_turn: false };
        for (id, after) in open_children {
            scope.handle.count_children(1);
            let batches = scope.engine.follow_durable(&id, after);
            scope.follow(id, batches);
        }
        scope
    }

    fn follow(&mut self, id: String, batches: Batches) {
        self.children.get_or_insert_default().push(ChildEvents { id, batches: Some(batches) });
    }

    /// Waits for `work`, and meanwhile relays children's events. While a reader is behind, neither is read.
    pub(super) async fn during<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Stop> {
        let mut work = pin!(work);
        loop {
            let next = poll_fn(|context| {
                if let Poll::Ready(request) = self.poll_request(context) {
                    return Poll::Ready(Err(Interruption::Request(request)));
                }
                ready!(self.ledger.poll_room(context));
                // They take turns, so that neither a busy agent nor busy children shut the other out.
                if std::mem::take(&mut self.childrens_turn)
                    && let Poll::Ready(events) = self.poll_children(context)
                {
                    return Poll::Ready(Err(events));
                }
                if let Poll::Ready(done) = work.as_mut().poll(context) {
                    self.childrens_turn = true;
                    return Poll::Ready(Ok(done));
                }
                self.poll_children(context).map(Err)
            });
            match next.await {
                Ok(done) => return Ok(done),
                Err(interruption) => Box::pin(self.attend(interruption)).await?,
            }
        }
    }

    /// Takes in children that have joined, so that an event which ends the turn does not pass them. With `wait`, it
    /// also gives foreground children that have ended the time to say so.
    pub(super) async fn catch_up_with_children(&mut self, wait: bool) -> Result<(), Stop> {
        for (child, batches) in self.handle.take_arrivals() {
            Box::pin(self.attend(Interruption::Request(Request::Adopt(child, batches)))).await?;
        }
        if wait && self.ledger.timeline().awaits_foreground_child() {
            let mut lag = Box::pin(sleep(CHILD_LAG));
            while self.ledger.timeline().awaits_foreground_child() && !lag.is_elapsed() {
                tokio::select! {
                    () = &mut lag => break,
                    event = poll_fn(|context| self.poll_children(context)) => Box::pin(self.attend(event)).await?,
                }
            }
        }
        Ok(())
    }

    fn poll_request(&mut self, context: &mut Context<'_>) -> Poll<Request> {
        if let Poll::Ready(request) = self.handle.poll_request(context, self.may_hand_over) {
            return Poll::Ready(request);
        }
        self.deadline.as_mut().poll(context).map(|()| Request::Stop(Stop::Broken(self.out_of_time())))
    }

    fn poll_children(&mut self, context: &mut Context<'_>) -> Poll<Interruption> {
        match self.children.as_mut().map(|children| children.poll_next_unpin(context)) {
            Some(Poll::Ready(Some((id, events)))) => Poll::Ready(Interruption::Child(id, events)),
            _ => Poll::Pending,
        }
    }

    async fn attend(&mut self, interruption: Interruption) -> Result<(), Stop> {
        self.ledger.read_clock();
        match interruption {
            Interruption::Request(Request::Stop(stop)) => return Err(stop),
            Interruption::Request(Request::Adopt(mut child, batches)) => {
                child.background |= self.ledger.timeline().outcome().is_some();
                // A replica that did not hear our answer offers its child again.
                if self.children.iter().flatten().any(|known| known.id == child.delegation_id) {
                    self.handle.count_children(-1);
                } else {
                    self.follow(child.delegation_id.clone(), batches);
                    self.ledger.step(Input::ChildJoined(child));
                }
            }
            Interruption::Child(_, Some(events)) => {
                events.into_iter().for_each(|event| self.ledger.step(Input::ChildEvent(event)));
            }
            Interruption::Child(id, None) => {
                self.handle.count_children(-1);
                self.ledger.step(Input::ChildEnded(id));
            }
        }
        self.ledger.commit().await?;
        if self.ledger.timeline().need() == Need::Nothing { Err(Stop::Done) } else { self.check_journal_size() }
    }

    /// Retention never removes running work, so without this one agent could fill the disk.
    pub(super) fn check_journal_size(&self) -> Result<(), Stop> {
        let Some(most) = self.ledger.is_durable().then(|| self.engine.config().limits.journal_size) else {
            return Ok(());
        };
        if self.ledger.durable_size <= most.0 {
            return Ok(());
        }
        let message = format!("its events take over {most}; raise limits.journal_size to allow more");
        Err(Stop::Broken(Error::new(Reason::TooLarge, message)))
    }

    /// Cancels the children whose lanes have been closed over their heads.
    pub(super) fn cancel_cut_off_children(&mut self) {
        let Some(children) = &self.children else { return };
        let open = self.ledger.timeline().open_children();
        for child in children.iter().filter(|child| child.batches.is_some()) {
            if !open.iter().any(|(id, _)| *id == child.id) {
                self.engine.cancel_child(&child.id);
            }
        }
    }

    fn out_of_time(&self) -> Error {
        let delegation = &self.ledger.record().delegation;
        let time = |time: Option<prost_types::Timestamp>| SystemTime::try_from(time?).ok();
        let span = time(delegation.deadline_time).zip(time(delegation.create_time));
        let allowed = span.and_then(|(end, start)| end.duration_since(start).ok()).unwrap_or_default();
        let seconds = (allowed.as_secs_f64() * 100.0).round() / 100.0;
        Error::new(Reason::DeadlineExceeded, format!("not done within {seconds}s; if it needs longer, raise `timeout`"))
    }

    /// Ends the delegation and its children.
    pub(in crate::delegation) async fn finish(mut self, stop: Stop) {
        let latecomers = self.handle.close();
        self.ledger.read_clock();
        let stopped = !matches!(stop, Stop::Done);
        match stop {
            Stop::Done => {}
            Stop::Left if Instant::now() + CLOCK_SKEW >= self.deadline.deadline() => {
                self.ledger.fail(self.out_of_time())
            }
            Stop::Left => self.ledger.step(Input::Canceled("the caller left")),
            Stop::Canceled(why) => self.ledger.step(Input::Canceled(why)),
            Stop::Shutdown => self.ledger.fail(shutting_down()),
            Stop::Broken(error) | Stop::Lost(error) => self.ledger.fail(error),
        }
        match self.ledger.commit().await {
            Err(Stop::Lost(error)) => return self.release(error).await,
            _ => self.cancel_cut_off_children(),
        }
        // A child that came too late for a parent that ended well runs on its own.
        latecomers.iter().filter(|_| stopped).for_each(|(child, _)| self.engine.cancel_child(&child.delegation_id));
        self.engine.unregister(&self.handle);
        self.ledger.close();
    }

    /// Leaves the delegation, unended, to whoever claims it next.
    pub(super) async fn release(mut self, why: Error) {
        for (child, _) in self.handle.close() {
            self.ledger.step(Input::ChildJoined(child));
        }
        if why.reason() == Reason::ShuttingDown {
            let _ = self.ledger.commit().await;
        } else {
            tracing::warn!(delegation_id = self.handle.id, error = %why, "let go of a delegation");
        }
        self.engine.unregister(&self.handle);
        self.ledger.store().release(&self.handle.id).await;
    }
}

impl Stream for ChildEvents {
    type Item = (String, Option<Vec<Event>>);

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Some(batches) = &mut self.batches else { return Poll::Ready(None) };
        // A child's error adds nothing to its outcome.
        let batch = ready!(batches.poll_next_unpin(context)).and_then(Result::ok);
        if batch.is_none() {
            self.batches = None;
        }
        Poll::Ready(Some((self.id.clone(), batch)))
    }
}
