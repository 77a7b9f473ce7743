//! The path of every token: from a response's chunks, through SSE and JSON, to frames.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::Stream;
use http::HeaderMap;
use hyper::body::Body as _;
use serde::Deserialize;
use serde::de::{DeserializeOwned, Error as _};
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::runtime::Handle;

use super::Exchange;
use crate::agents::Frame;
use crate::agents::a2a::client::Client;
use crate::agents::a2a::failure::Failure;
use crate::agents::a2a::proto::v0_3;
use crate::agents::a2a::quote::Secrets;
use crate::agents::a2a::wire::{Decoded, nests_deeper};
use crate::config::{Binding, Size};
use crate::error::{Error, Reason, Result};
use crate::memory::Reading;
use crate::net;
use crate::payload::values;
use crate::proto::{State, Update};
use crate::sse;

/// How long, and for how many bytes, the end of a body is awaited after the task has settled.
const LINGER: (Duration, Size) = (Duration::from_millis(250), Size(4096));
/// The largest `error` member that is taken apart.
const ERROR_LIMIT: usize = 1 << 20;

/// Reads one JSON reply or event.
pub(super) struct Reader {
    client: Arc<Client>,
    passed_on: Arc<HeaderMap>,
    /// Results are expected inside a JSON-RPC response.
    enveloped: bool,
    is_rest_v0_3: bool,
}

pub(super) enum Unread {
    /// It is the agent's error, or over a limit.
    Failed(Failure),
    Malformed(serde_json::Error),
}

#[derive(Deserialize)]
struct Envelope<'a, T> {
    result: Option<T>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

impl Reader {
    pub(super) fn new(exchange: Exchange<'_>) -> Reader {
        let enveloped = exchange.route.binding == Binding::JsonRpc;
        Reader {
            client: exchange.client.clone(),
            passed_on: exchange.call.headers.clone(),
            enveloped,
            is_rest_v0_3: exchange.route.is_rest_v0_3(),
        }
    }

    pub(super) fn secrets(&self) -> Secrets {
        self.client.secrets(&self.passed_on)
    }

    /// What is as expected is parsed once. Only errors and oddities are parsed again.
    pub(super) fn read<T: DeserializeOwned>(&self, json: &[u8]) -> Result<T, Unread> {
        let depth = self.client.json_depth;
        if nests_deeper(json, depth) {
            let message = format!("the agent's JSON is nested more than {depth} deep (limits.json_depth)");
            return Err(Unread::Failed(Error::new(Reason::TooLarge, message).into()));
        }
        let check = if self.is_rest_v0_3 { values::check_tree } else { values::check_json };
        check("the agent's JSON", json).map_err(|error| Unread::Failed(error.into()))?;
        let repaired;
        let json = match str::from_utf8(json) {
            Ok(json) => json,
            Err(_) => {
                repaired = String::from_utf8_lossy(json);
                &repaired
            }
        };
        let json = json.trim_start_matches('\u{feff}');
        if !self.enveloped
            && let Ok(value) = serde_json::from_str(json)
        {
            return Ok(value);
        }
        match serde_json::from_str::<Envelope<T>>(json) {
            Ok(Envelope { result: Some(value), error: None }) => Ok(value),
            Ok(Envelope { error: Some(error), .. }) => Err(Unread::Failed(self.failure(error.get()))),
            Ok(_) => serde_json::from_str(json).map_err(Unread::Malformed),
            Err(why) => match serde_json::from_str::<Envelope<&RawValue>>(json) {
                Ok(Envelope { error: Some(error), .. }) => Err(Unread::Failed(self.failure(error.get()))),
                _ if why.is_data() => Err(Unread::Malformed(why)),
                _ => Err(Unread::Malformed(serde_json::Error::custom("it is not JSON"))),
            },
        }
    }

    /// An error in whatever form the agent wrote it.
    fn failure(&self, text: &str) -> Failure {
        let json = Some(text).filter(|text| text.len() <= ERROR_LIMIT).and_then(|text| serde_json::from_str(text).ok());
        let (json, secrets): (Value, _) = (json.unwrap_or_default(), self.secrets());
        Failure::of_json(&json, &secrets).unwrap_or_else(|| {
            let said = secrets.quote(json.as_str().or(json["message"].as_str()).unwrap_or(text));
            Error::new(Reason::AgentError, if said.is_empty() { "it reported an error".into() } else { said }).into()
        })
    }

    /// `None` for an event that is not meant as A2A.
    fn frame(&self, event: &sse::Event<'_>) -> Option<Result<Frame, Failure>> {
        let (name, data) = (event.name.trim_ascii(), event.data.trim_ascii());
        if name != b"error" && matches!(data, b"" | b"[DONE]") {
            return None;
        }
        let update = match self.is_rest_v0_3 {
            true => self.read(data).map(|v0_3::Event(update)| update),
            false => self.read(data).map(|Decoded(update)| update),
        };
        match update {
            Ok(update) => Some(Ok(Frame::Update(update))),
            Err(Unread::Failed(failure)) => Some(Err(failure)),
            Err(Unread::Malformed(_)) => match name {
                b"error" => Some(Err(self.failure(&String::from_utf8_lossy(data)))),
                b"ping" | b"heartbeat" | b"keepalive" | b"keep-alive" | b"done" | b"end" | b"close" => None,
                _ => Some(Ok(Frame::Malformed)),
            },
        }
    }
}

/// The frames of one SSE response. It reads only as fast as it is polled.
pub(super) struct Events {
    reader: Reader,
    parser: sse::Parser,
    reading: Reading,
    /// What is left of the last chunk.
    chunk: Bytes,
    /// `None` once it has ended.
    body: Option<net::Body>,
    first: Option<Box<Frame>>,
    /// How the body broke, to be told after its last event.
    broken: Option<Error>,
    settled: bool,
}

impl Events {
    /// Waits for the first event, because some agents refuse a request only inside the stream.
    pub(super) async fn open(exchange: Exchange<'_>, chunk: Bytes, body: net::Body) -> Result<Events, Failure> {
        let (reader, reading) = (Reader::new(exchange), Reading::under(exchange.call.memory.clone()));
        let parser = sse::Parser::new(reader.client.event_size.0);
        let mut events =
            Events { reader, parser, reading, chunk, body: Some(body), first: None, broken: None, settled: false };
        events.first = std::future::poll_fn(|cx| events.poll_frame(cx)).await.transpose()?.map(Box::new);
        Ok(events)
    }

    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame, Failure>>> {
        let frame = ready!(self.poll_event(cx));
        match &frame {
            Some(Ok(Frame::Update(update))) => {
                self.settled |= matches!(update, Update::Message(_)) || update.state().is_some_and(State::is_settled);
            }
            Some(Err(_)) => (self.chunk, self.body, self.broken) = (Bytes::new(), None, None),
            _ => {}
        }
        Poll::Ready(frame)
    }

    fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame, Failure>>> {
        loop {
            while !self.chunk.is_empty() {
                let mut rest = &self.chunk[..];
                let frame = match self.parser.next(&mut rest) {
                    Ok(event) => event.and_then(|event| self.reader.frame(&event)),
                    Err(_) => {
                        let message = format!("an event is over {} (limits.event_size)", self.reader.client.event_size);
                        Some(Err(Error::new(Reason::TooLarge, message).into()))
                    }
                };
                match rest.len() {
                    // Letting go of the chunk lets hyper read into the same buffer again.
                    0 => self.chunk = Bytes::new(),
                    left => self.chunk.advance(self.chunk.len() - left),
                }
                if frame.is_some() {
                    self.reading.finish();
                    return Poll::Ready(frame);
                }
            }
            let Some(body) = &mut self.body else {
                return Poll::Ready(self.broken.take().map(|error| Err(error.into())));
            };
            if let Err(error) = ready!(self.reading.poll_room(cx, self.parser.buffered())) {
                self.parser = sse::Parser::new(0);
                return Poll::Ready(Some(Err(error.into())));
            }
            match ready!(Pin::new(body).poll_frame(cx)) {
                Some(Ok(frame)) => self.chunk = frame.into_data().unwrap_or_default(),
                end => {
                    (self.body, self.broken) = (None, end.and_then(Result::err));
                    // An event that a break cut short is not malformed: resuming brings it back.
                    match self.parser.finish().and_then(|event| self.reader.frame(&event)) {
                        Some(Ok(Frame::Malformed)) if self.broken.is_some() => {}
                        None => {}
                        last => return Poll::Ready(last),
                    }
                }
            }
        }
    }
}

impl Stream for Events {
    type Item = Result<Frame>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame>>> {
        match self.first.take() {
            Some(first) => Poll::Ready(Some(Ok(*first))),
            None => self.poll_frame(cx).map_err(|failure| failure.error),
        }
    }
}

impl Drop for Events {
    /// The body's end usually comes just after the last event. Waiting for it saves the connection for the next call.
    fn drop(&mut self) {
        if self.settled
            && let (Some(body), Ok(runtime)) = (self.body.take(), Handle::try_current())
        {
            runtime.spawn(async { tokio::time::timeout(LINGER.0, net::read_rest(body, LINGER.1)).await });
        }
    }
}
