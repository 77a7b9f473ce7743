//! A response of server-sent events, for every door that has one.

use std::convert::Infallible;
use std::ops::ControlFlow;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use http::HeaderName;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use tokio::time::{Instant, Interval, MissedTickBehavior};

use crate::sse;

/// A stream that has been silent for one whole period gets a comment, so no silence lasts as long as two.
const KEEP_ALIVE: Duration = Duration::from_secs(5);
/// A write takes no further event once it holds this much.
const WRITE_SIZE: usize = 32 * 1024;

/// Streams `items`, each appended to the buffer by `write`, which may also end the stream.
pub(super) fn respond<S, W>(items: S, write: W) -> Response
where
    S: Stream + Send + Unpin + 'static,
    W: FnMut(&mut Vec<u8>, S::Item) -> ControlFlow<()> + Send + Unpin + 'static,
{
    let headers = [
        (CONTENT_TYPE, sse::MEDIA_TYPE),
        (CACHE_CONTROL, "no-store, no-transform"),
        (HeaderName::from_static("x-accel-buffering"), "no"),
    ];
    (headers, Body::from_stream(Writes::new(items, write))).into_response()
}

/// Each write holds all the items that were ready at once. None is ever held back to wait for another.
struct Writes<S, W> {
    /// Gone once it has ended.
    items: Option<S>,
    write: W,
    /// It ticks regardless of events, since resetting a timer for each would cost more than writing it.
    ticks: Interval,
    silent: bool,
}

impl<S, W> Writes<S, W> {
    fn new(items: S, write: W) -> Self {
        let mut ticks = tokio::time::interval_at(Instant::now() + KEEP_ALIVE, KEEP_ALIVE);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Writes { items: Some(items), write, ticks, silent: true }
    }
}

impl<S: Stream + Unpin, W: FnMut(&mut Vec<u8>, S::Item) -> ControlFlow<()> + Unpin> Stream for Writes<S, W> {
    type Item = Result<Bytes, Infallible>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        let mut out = Vec::new();
        while let Some(items) = this.items.as_mut().filter(|_| out.len() < WRITE_SIZE)
            && let Poll::Ready(item) = items.poll_next_unpin(context)
        {
            out.reserve(512);
            if item.is_none_or(|item| (this.write)(&mut out, item).is_break()) {
                this.items = None;
            }
        }
        if !out.is_empty() {
            this.silent = false;
            return Poll::Ready(Some(Ok(out.into())));
        }
        if this.items.is_none() {
            return Poll::Ready(None);
        }
        while this.ticks.poll_tick(context).is_ready() {
            if std::mem::replace(&mut this.silent, true) {
                return Poll::Ready(Some(Ok(Bytes::from_static(sse::KEEP_ALIVE))));
            }
        }
        Poll::Pending
    }
}

#[cfg(test)]
mod tests {
    use futures_util::stream;

    use super::*;

    fn write(out: &mut Vec<u8>, text: &str) -> ControlFlow<()> {
        out.extend(text.bytes());
        ControlFlow::Continue(())
    }

    #[tokio::test(start_paused = true)]
    async fn ready_events_go_out_in_one_write_and_silence_gets_a_comment() {
        let start = Instant::now();
        let mut writes = Writes::new(stream::iter(["a", "b"]).chain(stream::pending()), write);
        assert_eq!(writes.next().await.unwrap().unwrap(), "ab");
        assert_eq!(start.elapsed(), Duration::ZERO);
        assert_eq!(writes.next().await.unwrap().unwrap(), ": keep-alive\n\n");
        assert_eq!(start.elapsed(), 2 * KEEP_ALIVE);
    }

    #[tokio::test]
    async fn a_write_is_bounded_however_many_events_are_ready() {
        let mut writes = Writes::new(stream::repeat("a"), write);
        assert_eq!(writes.next().await.unwrap().unwrap().len(), WRITE_SIZE);
    }
}
