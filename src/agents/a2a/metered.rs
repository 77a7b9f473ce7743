//! Counts each message of a gRPC reply against the budget, before tonic has read it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::Frame;

use crate::error::{Error, Result};
use crate::memory::{Claim, Reading};
use crate::net::Body;

/// Before each message come a flag for compression and its length.
const PREFIX: usize = 5;

/// A reply that is not read further while there is no memory for its next message.
pub(in crate::agents) struct Metered {
    body: Body,
    reading: Reading,
    /// How much has come of the message, with its prefix.
    seen: usize,
    /// The message's length, once its prefix has come.
    length: u32,
}

impl Metered {
    pub(super) fn new(body: Body, claim: Option<Arc<Claim>>) -> Metered {
        Metered { body, reading: Reading::under(claim), seen: 0, length: 0 }
    }

    fn note(&mut self, mut bytes: &[u8]) {
        while let Some(&byte) = bytes.first() {
            if (1..PREFIX).contains(&self.seen) {
                self.length |= u32::from(byte) << (8 * (PREFIX - 1 - self.seen));
            }
            let end = PREFIX.saturating_add(self.length as usize);
            let step = if self.seen < PREFIX { 1 } else { bytes.len().min(end - self.seen) };
            (self.seen, bytes) = (self.seen + step, &bytes[step..]);
            if self.seen == end {
                (self.seen, self.length) = (0, 0);
                self.reading.finish();
            }
        }
    }
}

impl http_body::Body for Metered {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>>>> {
        let this = self.get_mut();
        if this.seen >= PREFIX {
            ready!(this.reading.poll_room(context, this.length as usize))?;
        }
        let frame = ready!(Pin::new(&mut this.body).poll_frame(context)).transpose()?;
        frame.iter().filter_map(Frame::data_ref).for_each(|bytes| this.note(bytes));
        Poll::Ready(frame.map(Ok))
    }
}
