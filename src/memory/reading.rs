//! Counts an agent's event or reply while it is being read.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::rules::SMALL;
use super::{COPIES, Claim, Purpose};
use crate::error::Result;

/// Below this, what is being read is part of what every delegation claims.
const UNCOUNTED: usize = 16 << 10;

/// A reader asks it before each further read, and so stops reading while memory is short.
pub(crate) struct Reading {
    /// `None` for a request that belongs to no delegation.
    claim: Option<Arc<Claim>>,
    is_counted: bool,
    growing: Option<BoxFuture<'static, Result<()>>>,
}

impl Reading {
    pub(crate) fn under(claim: Option<Arc<Claim>>) -> Reading {
        Reading { claim, is_counted: false, growing: None }
    }

    /// Ready once there is memory for an event of `size` bytes.
    #[inline]
    pub(crate) fn poll_room(&mut self, context: &mut Context<'_>, size: usize) -> Poll<Result<()>> {
        let Some(claim) = self.claim.as_ref().filter(|_| size >= UNCOUNTED) else { return Poll::Ready(Ok(())) };
        self.is_counted = true;
        let had = claim.held_for(Purpose::Event);
        if self.growing.is_none() {
            // It is held as JSON and decoded, beside the answer so far, whose claim has room for one more copy.
            let answer = claim.held_for(Purpose::Answer);
            let bytes = (COPIES * size).saturating_sub(answer).max((2 * size).saturating_sub(answer / COPIES));
            if claim.try_grow(Purpose::Event, bytes)? {
                return if claim.held_for(Purpose::Event) > had.max(SMALL) {
                    pause(context)
                } else {
                    Poll::Ready(Ok(()))
                };
            }
            let claim = claim.clone();
            self.growing = Some(async move { claim.grow(Purpose::Event, bytes).await }.boxed());
        }
        let grown = ready!(self.growing.as_mut().map_or(Poll::Ready(Ok(())), |growing| growing.poll_unpin(context)));
        self.growing = None;
        grown?;
        pause(context)
    }

    /// The event is whole, and its memory goes to the answer that it will join.
    #[inline]
    pub(crate) fn finish(&mut self) {
        if std::mem::take(&mut self.is_counted) {
            self.claim.iter().for_each(|claim| claim.transfer(Purpose::Event, Purpose::Answer));
        }
    }
}

/// Lets the driver see that the claim has grown, before the memory is used.
fn pause<T>(context: &mut Context<'_>) -> Poll<T> {
    context.waker().wake_by_ref();
    Poll::Pending
}

impl Drop for Reading {
    fn drop(&mut self) {
        self.claim.iter().filter(|_| self.is_counted).for_each(|claim| claim.set(Purpose::Event, 0));
    }
}
