//! How others reach a running delegation: to stop it, to attach to it, or to give it a child.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use super::events::Batches;
use super::nesting::Lineage;
use crate::error::Error;
use crate::timeline::Child;

/// Why a driver stops following its agent.
#[derive(Debug)]
pub(super) enum Stop {
    /// The timeline needs nothing more.
    Done,
    Canceled(&'static str),
    /// The last attached caller has gone.
    Left,
    Broken(Error),
    Shutdown,
    /// This process can no longer write the delegation's events. Whoever claims it next goes on with it.
    Lost(Error),
}

/// What a driver is asked to do.
pub(super) enum Request {
    Stop(Stop),
    Adopt(Child, Batches),
}

/// What came of offering a child.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
#[repr(i32)]
pub(super) enum Adoption {
    /// The parent is not running here.
    Absent = 0,
    Adopted = 1,
    /// The parent has as many running children as it may.
    Full = 2,
}

pub(super) struct Handle {
    pub(super) id: String,
    pub(super) lineage: Lineage,
    inbox: Mutex<Inbox>,
}

#[derive(Default)]
struct Inbox {
    /// The first reason wins.
    stop: Option<Stop>,
    draining: bool,
    closed: bool,
    /// The agent has said that its task has changed.
    notified: bool,
    /// Children that the driver has yet to see. They count as running, which bounds them.
    arrivals: Vec<(Child, Batches)>,
    running_children: usize,
    attachment: Weak<Attachment>,
    driver: Option<Waker>,
}

impl Handle {
    pub(super) fn new(id: String, lineage: Lineage) -> Arc<Handle> {
        Arc::new(Handle { id, lineage, inbox: Mutex::default() })
    }

    fn tell<T>(&self, change: impl FnOnce(&mut Inbox) -> T) -> T {
        let mut inbox = self.inbox.lock();
        inbox.driver.take().into_iter().for_each(Waker::wake);
        change(&mut inbox)
    }

    pub(super) fn stop(&self, stop: Stop) {
        self.tell(|inbox| _ = inbox.stop.get_or_insert(stop));
    }

    /// Asks the driver to hand its work over as soon as another process could go on with it.
    pub(super) fn drain(&self) {
        self.tell(|inbox| inbox.draining = true);
    }

    pub(super) fn notify(&self) {
        self.tell(|inbox| inbox.notified = true);
    }

    /// The driver's side. It is ready once for all the notifications so far.
    pub(super) fn poll_notified(&self, context: &mut Context<'_>) -> Poll<()> {
        let mut inbox = self.inbox.lock();
        inbox.driver.get_or_insert_with(|| context.waker().clone());
        if std::mem::take(&mut inbox.notified) { Poll::Ready(()) } else { Poll::Pending }
    }

    pub(super) fn adopt(&self, child: Child, events: Batches, fan_out: usize) -> Adoption {
        self.tell(|inbox| {
            if inbox.closed {
                Adoption::Absent
            } else if inbox.running_children >= fan_out {
                Adoption::Full
            } else {
                inbox.running_children += 1;
                inbox.arrivals.push((child, events));
                Adoption::Adopted
            }
        })
    }

    pub(super) fn is_full(&self, fan_out: usize) -> bool {
        self.inbox.lock().running_children >= fan_out
    }

    /// Keeps attached work running for as long as the value lives.
    pub(super) fn attach(self: &Arc<Self>) -> Arc<Attachment> {
        let mut inbox = self.inbox.lock();
        inbox.attachment.upgrade().unwrap_or_else(|| {
            let attachment = Arc::new(Attachment { handle: self.clone(), let_go: AtomicBool::new(false) });
            inbox.attachment = Arc::downgrade(&attachment);
            attachment
        })
    }

    /// The driver's side. Children come before a stop, so that it reaches them too.
    pub(super) fn poll_request(&self, context: &mut Context<'_>, may_hand_over: bool) -> Poll<Request> {
        let mut inbox = self.inbox.lock();
        if !inbox.arrivals.is_empty() {
            let (child, events) = inbox.arrivals.remove(0);
            return Poll::Ready(Request::Adopt(child, events));
        }
        if let Some(stop) = inbox.stop.take().or((inbox.draining && may_hand_over).then_some(Stop::Shutdown)) {
            return Poll::Ready(Request::Stop(stop));
        }
        inbox.driver.get_or_insert_with(|| context.waker().clone());
        Poll::Pending
    }

    /// Notes a change in the number of running children that did not come through [`adopt`](Self::adopt).
    pub(super) fn count_children(&self, change: isize) {
        let mut inbox = self.inbox.lock();
        inbox.running_children = inbox.running_children.saturating_add_signed(change);
    }

    /// The children that the driver has yet to see.
    pub(super) fn take_arrivals(&self) -> Vec<(Child, Batches)> {
        std::mem::take(&mut self.inbox.lock().arrivals)
    }

    /// Takes no more children, and gives back those that the driver never saw.
    pub(super) fn close(&self) -> Vec<(Child, Batches)> {
        let mut inbox = self.inbox.lock();
        inbox.closed = true;
        inbox.driver = None;
        std::mem::take(&mut inbox.arrivals)
    }
}

/// Shared by the callers of one attached delegation. When the last of them leaves, the work is canceled.
pub(super) struct Attachment {
    handle: Arc<Handle>,
    let_go: AtomicBool,
}

impl Attachment {
    pub(super) fn let_go(&self) {
        self.let_go.store(true, Ordering::Relaxed);
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        if !*self.let_go.get_mut() {
            self.handle.stop(Stop::Left);
        }
    }
}
