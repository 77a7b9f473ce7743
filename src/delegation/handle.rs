//! How others reach a running delegation: to stop it, to attach to it, to give it a child, or to hear how it ends.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::{Batches, Lineage};
use crate::cluster::Presence;
use crate::error::{Error, Result};
use crate::journal::Record;
use crate::payload::Shared;
use crate::proto::{Delegation, RemoteCancel};

/// Why a driver stops following its agent.
#[derive(Debug)]
pub(crate) enum Stop {
    /// The timeline needs nothing more.
    Done,
    Canceled(&'static str),
    /// The last attached caller has gone.
    Left,
    Deadline,
    Broken(Error),
    Shutdown,
    /// Another replica has taken the delegation over.
    Fenced,
    /// The store has forgotten more events than this process can give it again.
    LostEvents,
}

/// A child, as its parent is told of it. Replicas of different versions exchange it: never reuse or renumber a tag.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Offer {
    #[prost(string, tag = "1")]
    pub(crate) delegation_id: String,
    #[prost(string, tag = "2")]
    pub(crate) agent: String,
    #[prost(string, tag = "3")]
    pub(crate) tool_call_id: String,
    #[prost(bool, tag = "4")]
    pub(crate) background: bool,
    #[prost(bool, tag = "5")]
    pub(crate) detached: bool,
    /// Tells two runs of one request id apart, of which the store has forgotten the first.
    #[prost(string, tag = "6")]
    pub(crate) message_id: String,
}

impl Offer {
    pub(super) fn of(record: &Record) -> Offer {
        let child = &record.delegation;
        let detached = child.detached && !record.is_for_attached;
        let parent = child.request.as_ref().and_then(|request| request.parent.as_ref());
        Offer {
            delegation_id: child.id.clone(),
            agent: child.agent.clone(),
            tool_call_id: parent.map(|parent| parent.tool_call_id.clone()).unwrap_or_default(),
            background: detached || parent.is_some_and(|parent| parent.background),
            detached,
            message_id: record.message_id.clone(),
        }
    }
}

/// What came of offering a child.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
#[repr(i32)]
pub(crate) enum Adoption {
    /// The parent is not running there.
    Absent = 0,
    /// The journal has the child's lane.
    Adopted = 1,
    /// The parent has as many running children as it may.
    Full = 2,
    /// The child's id is the lane of an earlier run.
    Taken = 3,
}

/// A child that the driver has yet to see.
pub(super) struct Arrival {
    pub(super) offer: Offer,
    /// Unset if the child is to be read from the durable store.
    pub(super) events: Option<Batches>,
    pub(super) answer: oneshot::Sender<Adoption>,
}

/// What a driver is asked to do.
pub(super) enum Request {
    Stop(Stop),
    Adopt(Box<Arrival>),
    /// Check that the store still has all that it was given.
    Verify,
}

/// The end of a delegation that the store could not be told of.
#[derive(Clone)]
pub(crate) struct UnstoredEnding {
    pub(crate) record: Record,
    /// The store has its outcome, and lacks only the end of its lanes.
    pub(crate) is_outcome_stored: bool,
}

pub(crate) struct Handle {
    pub(crate) id: String,
    pub(crate) lineage: Lineage,
    inbox: Mutex<Inbox>,
    ended_unstored: Notify,
}

#[derive(Default)]
struct Inbox {
    /// The first reason wins, unless it is only that a caller left.
    stop: Option<Stop>,
    draining: bool,
    closed: bool,
    verify: bool,
    /// The agent has said that its task has changed.
    notified: bool,
    /// One for each child that is waiting to start.
    arrivals: VecDeque<Arrival>,
    /// It has as many running children as it may.
    is_full: bool,
    attachment: Weak<Attachment>,
    driver: Option<Waker>,
    outcome_waiters: Vec<oneshot::Sender<Result<Shared<Delegation>>>>,
    has_outcome: bool,
    /// How it ended, for as long as the store cannot be told.
    unstored_ending: Option<Box<UnstoredEnding>>,
}

impl Inbox {
    fn take_stop(&mut self, may_hand_over: bool) -> Option<Stop> {
        self.stop.take().or((self.draining && may_hand_over).then_some(Stop::Shutdown))
    }
}

impl Handle {
    pub(super) fn new(id: String, lineage: Lineage) -> Arc<Handle> {
        Arc::new(Handle { id, lineage, inbox: Mutex::default(), ended_unstored: Notify::new() })
    }

    fn tell<T>(&self, change: impl FnOnce(&mut Inbox) -> T) -> T {
        let mut inbox = self.inbox.lock();
        inbox.driver.take().into_iter().for_each(Waker::wake);
        change(&mut inbox)
    }

    pub(crate) fn stop(&self, stop: Stop) {
        self.tell(|inbox| {
            if matches!((&inbox.stop, &stop), (None, _) | (Some(Stop::Left), Stop::Canceled(_))) {
                inbox.stop = Some(stop);
            }
        });
    }

    /// Asks the driver to hand its work over as soon as another process could go on with it.
    pub(crate) fn drain(&self) {
        self.tell(|inbox| inbox.draining = true);
    }

    /// Tells the driver that the store may have forgotten writes.
    pub(crate) fn verify(&self) {
        self.tell(|inbox| inbox.verify = true);
    }

    /// Tells the driver that its agent has sent a push notification.
    pub(crate) fn notify(&self) {
        self.tell(|inbox| inbox.notified = true);
    }

    /// Offers a child. Without `events`, the driver reads it from the durable store.
    pub(crate) async fn adopt(&self, offer: Offer, events: Option<Batches>) -> Adoption {
        let (answer, answered) = oneshot::channel();
        self.tell(|inbox| {
            if !inbox.closed {
                // A driver that waits for its store takes no children, and they offer themselves again and again.
                inbox.arrivals.retain(|arrival| !arrival.answer.is_closed());
                inbox.arrivals.push_back(Arrival { offer, events, answer });
            }
        });
        answered.await.unwrap_or(Adoption::Absent)
    }

    pub(super) fn is_full(&self) -> bool {
        self.inbox.lock().is_full
    }

    /// Keeps attached work running for as long as the value lives.
    pub(crate) fn attach(self: &Arc<Self>) -> Arc<Attachment> {
        let mut inbox = self.inbox.lock();
        inbox.attachment.upgrade().unwrap_or_else(|| {
            let attachment = Arc::new(Attachment {
                handle: self.clone(),
                let_go: AtomicBool::new(false),
                forwarded: Mutex::default(),
            });
            inbox.attachment = Arc::downgrade(&attachment);
            attachment
        })
    }

    /// The delegation at its outcome. It is dropped unanswered if that is out already, or the work moves elsewhere.
    pub(crate) fn outcome(&self) -> oneshot::Receiver<Result<Shared<Delegation>>> {
        let (waiter, outcome) = oneshot::channel();
        let mut inbox = self.inbox.lock();
        if !inbox.has_outcome {
            inbox.outcome_waiters.retain(|waiter| !waiter.is_closed());
            inbox.outcome_waiters.push(waiter);
        }
        outcome
    }

    pub(crate) fn unstored_ending(&self) -> Option<UnstoredEnding> {
        self.inbox.lock().unstored_ending.as_deref().cloned()
    }

    /// Waits for [`unstored_ending`](Self::unstored_ending), which seldom comes.
    pub(crate) async fn wait_for_unstored_ending(&self) -> UnstoredEnding {
        loop {
            let ended = self.ended_unstored.notified();
            match self.unstored_ending() {
                Some(ending) => return ending,
                None => ended.await,
            }
        }
    }

    pub(crate) fn set_remote_cancel(&self, state: RemoteCancel) {
        if let Some(ending) = &mut self.inbox.lock().unstored_ending {
            ending.record.delegation.set_remote_cancel(state);
        }
    }
}

/// The driver's side.
impl Handle {
    /// Children come before a stop, so that it reaches them too.
    pub(super) fn poll_request(&self, context: &mut Context<'_>, may_hand_over: bool) -> Poll<Request> {
        let mut inbox = self.inbox.lock();
        if let Some(arrival) = inbox.arrivals.pop_front() {
            return Poll::Ready(Request::Adopt(Box::new(arrival)));
        }
        if let Some(stop) = inbox.take_stop(may_hand_over) {
            return Poll::Ready(Request::Stop(stop));
        }
        if std::mem::take(&mut inbox.verify) {
            return Poll::Ready(Request::Verify);
        }
        inbox.driver.get_or_insert_with(|| context.waker().clone());
        Poll::Pending
    }

    /// For a driver that can do nothing else until its store answers.
    pub(super) fn poll_stop(&self, context: &mut Context<'_>, may_hand_over: bool) -> Poll<Stop> {
        let mut inbox = self.inbox.lock();
        inbox.driver.get_or_insert_with(|| context.waker().clone());
        inbox.take_stop(may_hand_over).map_or(Poll::Pending, Poll::Ready)
    }

    /// It is ready once for all the notifications so far.
    pub(super) fn poll_notified(&self, context: &mut Context<'_>) -> Poll<()> {
        let mut inbox = self.inbox.lock();
        inbox.driver.get_or_insert_with(|| context.waker().clone());
        if std::mem::take(&mut inbox.notified) { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Keeps `presence` for as long as any of the callers attached here waits, which may be no time at all.
    pub(super) fn forward_callers(&self, presence: Presence) {
        let attachment = self.inbox.lock().attachment.upgrade();
        attachment.inspect(|attachment| *attachment.forwarded.lock() = presence);
    }

    pub(super) fn set_full(&self, is_full: bool) {
        self.inbox.lock().is_full = is_full;
    }

    pub(super) fn take_arrivals(&self) -> VecDeque<Arrival> {
        std::mem::take(&mut self.inbox.lock().arrivals)
    }

    /// Takes no more children. Those that the driver never saw are told that it is absent.
    pub(super) fn close(&self) {
        let mut inbox = self.inbox.lock();
        inbox.closed = true;
        let unseen = std::mem::take(&mut inbox.arrivals);
        drop((inbox, unseen));
    }

    /// Answers those who wait for the outcome, now and from now on. With `None` they must look in the journal.
    pub(super) fn announce_outcome(&self, outcome: impl Fn() -> Option<Result<Shared<Delegation>>>) {
        let waiters = {
            let mut inbox = self.inbox.lock();
            inbox.has_outcome = true;
            std::mem::take(&mut inbox.outcome_waiters)
        };
        for waiter in waiters {
            if let Some(outcome) = outcome() {
                _ = waiter.send(outcome);
            }
        }
    }

    pub(super) fn announce_unstored_ending(&self, ending: UnstoredEnding) {
        self.inbox.lock().unstored_ending = Some(Box::new(ending));
        self.ended_unstored.notify_waiters();
    }
}

/// Shared by the callers of one attached delegation. When the last of them leaves, the work is canceled.
pub(crate) struct Attachment {
    handle: Arc<Handle>,
    let_go: AtomicBool,
    /// The same callers' presence at the next owner, once the work has moved.
    forwarded: Mutex<Presence>,
}

impl Attachment {
    pub(crate) fn let_go(&self) {
        self.let_go.store(true, Ordering::Relaxed);
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        if !*self.let_go.get_mut() {
            self.handle.stop(Stop::Left);
        } else {
            std::mem::take(self.forwarded.get_mut()).let_go();
        }
    }
}
