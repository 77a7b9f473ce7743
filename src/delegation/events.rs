//! A delegation's events, as a door reads them.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt};

use super::handle::Attachment;
use crate::error::Result;
use crate::proto::Event;

/// Events in sequence, as many at a time as are ready. Nothing follows an error.
pub(super) type Batches = BoxStream<'static, Result<Vec<Event>>>;

/// A delegation's events. After a broken handoff's last event comes its error.
pub(crate) struct Events {
    delegation_id: String,
    batches: Batches,
    batch: std::vec::IntoIter<Event>,
    attachment: Option<Arc<Attachment>>,
}

impl Events {
    pub(super) fn new(delegation_id: String, batches: Batches, attachment: Option<Arc<Attachment>>) -> Events {
        Events { delegation_id, batches, batch: Default::default(), attachment }
    }

    pub(crate) fn delegation_id(&self) -> &str {
        &self.delegation_id
    }

    /// Lets the work go on when this is dropped. Otherwise dropping an attached caller's events cancels it.
    pub(crate) fn let_go(&mut self) {
        self.attachment.take().inspect(|attachment| attachment.let_go());
    }
}

impl Stream for Events {
    type Item = Result<Event>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            if let Some(event) = self.batch.next() {
                return Poll::Ready(Some(Ok(event)));
            }
            // An idle stream holds no buffer.
            self.batch = Default::default();
            match ready!(self.batches.poll_next_unpin(context)) {
                Some(batch) => self.batch = batch?.into_iter(),
                None => return Poll::Ready(None),
            }
        }
    }
}
