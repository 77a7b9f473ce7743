//! Writes a stream as server-sent events.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use http::HeaderName;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use serde::Serialize;
use tokio::time::{Instant, Interval, MissedTickBehavior};

use super::error::Refusal;
use crate::error::{Error, Reason, Result};
use crate::proto::stream_call_tool_response::Kind;
use crate::proto::{Event, StreamCallToolResponse};
use crate::sse;

/// A stream that has been silent for one whole period gets a comment, so no silence lasts as long as two.
const KEEP_ALIVE: Duration = Duration::from_secs(5);
/// A write takes no further event once it holds this much.
const WRITE_SIZE: usize = 32 * 1024;

/// A message of a stream.
pub(super) trait Sequenced: Serialize {
    /// What a reader passes back to go on after this message.
    fn sequence(&self) -> Option<u64>;
}

impl Sequenced for Event {
    fn sequence(&self) -> Option<u64> {
        Some(self.sequence)
    }
}

impl Sequenced for StreamCallToolResponse {
    fn sequence(&self) -> Option<u64> {
        match self.kind.as_ref()? {
            Kind::Event(event) => event.sequence(),
            Kind::Response(_) => None,
        }
    }
}

/// Streams `messages` to a reader who has seen the events up to `after`, if any.
pub(super) fn respond<S, M>(messages: S, after: Option<u64>) -> Response
where
    S: Stream<Item = Result<M>> + Send + Unpin + 'static,
    M: Sequenced,
{
    let headers = [
        (CONTENT_TYPE, sse::MEDIA_TYPE),
        (CACHE_CONTROL, "no-store, no-transform"),
        (HeaderName::from_static("x-accel-buffering"), "no"),
    ];
    (headers, Body::from_stream(Writes::new(messages, after))).into_response()
}

/// Each item holds all the messages that were ready at once. None is ever held back to wait for another.
struct Writes<S> {
    /// Gone once it has ended.
    messages: Option<S>,
    /// The reader's place, until an event has told it a newer one.
    after: Option<u64>,
    /// It ticks regardless of events, since resetting a timer for each would cost more than writing it.
    ticks: Interval,
    silent: bool,
}

impl<S> Writes<S> {
    fn new(messages: S, after: Option<u64>) -> Self {
        let mut ticks = tokio::time::interval_at(Instant::now() + KEEP_ALIVE, KEEP_ALIVE);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Writes { messages: Some(messages), after, ticks, silent: true }
    }
}

impl<S: Stream<Item = Result<M>> + Unpin, M: Sequenced> Stream for Writes<S> {
    type Item = Result<Bytes, Infallible>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        let mut out = Vec::new();
        while let Some(messages) = this.messages.as_mut().filter(|_| out.len() < WRITE_SIZE) {
            match messages.poll_next_unpin(context) {
                Poll::Pending => break,
                Poll::Ready(None) => this.messages = None,
                Poll::Ready(Some(message)) => match message.and_then(|message| write_message(&mut out, &message)) {
                    Ok(()) => this.after = None,
                    Err(error) => {
                        write_error(&mut out, error, this.after);
                        this.messages = None;
                    }
                },
            }
        }
        if !out.is_empty() {
            this.silent = false;
            return Poll::Ready(Some(Ok(out.into())));
        }
        if this.messages.is_none() {
            return Poll::Ready(None);
        }
        while this.ticks.poll_tick(context).is_ready() {
            if std::mem::replace(&mut this.silent, true) {
                return Poll::Ready(Some(Ok(Bytes::from_static(b": keep-alive\n\n"))));
            }
        }
        Poll::Pending
    }
}

fn write_message(out: &mut Vec<u8>, message: &impl Sequenced) -> Result<()> {
    out.reserve(512);
    sse::write_json(out, message.sequence(), "", message)
        .map_err(|error| Error::new(Reason::Internal, format!("an event could not be written as JSON: {error}")))
}

/// An `EventSource` that got nothing but the error needs an id too, or it would come back for the same error for ever.
fn write_error(out: &mut Vec<u8>, error: Error, id: Option<u64>) {
    // Writing a `Value` to a vector cannot fail.
    let _ = sse::write_json(out, id, "error", &Refusal::from(error).body());
}

#[cfg(test)]
mod tests {
    use futures_util::stream;

    use super::*;

    fn event(sequence: u64) -> Result<Event> {
        Ok(Event { sequence, ..Event::default() })
    }

    #[tokio::test(start_paused = true)]
    async fn ready_events_go_out_in_one_write_and_silence_gets_a_comment() {
        let start = Instant::now();
        let mut writes = Writes::new(stream::iter([event(1), event(2)]).chain(stream::pending()), None);
        let both = "id: 1\ndata: {\"sequence\":\"1\"}\n\nid: 2\ndata: {\"sequence\":\"2\"}\n\n";
        assert_eq!(writes.next().await.unwrap().unwrap(), both);
        assert_eq!(start.elapsed(), Duration::ZERO);
        assert_eq!(writes.next().await.unwrap().unwrap(), ": keep-alive\n\n");
        assert_eq!(start.elapsed(), 2 * KEEP_ALIVE);
    }

    #[tokio::test]
    async fn a_write_is_bounded_however_many_events_are_ready() {
        let mut writes = Writes::new(stream::iter((1..).map(event)), None);
        assert!(writes.next().await.unwrap().unwrap().len() < WRITE_SIZE + 100);
    }

    #[tokio::test]
    async fn an_error_that_comes_alone_carries_the_readers_place() {
        let broken = Err::<Event, _>(Error::new(Reason::StreamBroken, "cut"));
        let write = Writes::new(stream::iter([broken]), Some(7)).next().await.unwrap().unwrap();
        assert!(write.starts_with(b"id: 7\nevent: error\ndata: {\"error\":"), "{write:?}");
    }
}
