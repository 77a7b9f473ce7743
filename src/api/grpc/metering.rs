//! Makes gRPC calls draw on the budget: a request before tonic reads it, and a large message until it has been sent.

use std::io::Read;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use axum::body::Body;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use bytes::{BufMut, Bytes};
use flate2::read::GzDecoder;
use http_body::Frame;
use tonic::Status;

use crate::api::intake;
use crate::config::Size;
use crate::engine::Engine;
use crate::error::{Error, Reason};
use crate::memory::{Budget, COPIES, Claim, Purpose};
use crate::payload::{LARGE, LargeFields, Rope, Shared};
use crate::proto::codec;

/// Before each message come a flag for compression and its length.
const PREFIX: usize = 5;
/// What gzip begins with.
const GZIP: [u8; 2] = [0x1F, 0x8B];

/// For methods that take one message.
pub(super) async fn meter(State((engine, limit)): State<(Engine, Size)>, request: Request, next: Next) -> Response {
    let ((mut head, body), claim) = (request.into_parts(), Arc::new(engine.memory().claim()));
    let is_gzip = head.headers.get("grpc-encoding").is_some_and(|name| name == "gzip");
    let body = match intake::read(body, Size(limit.0 + PREFIX), &claim, length_in).await {
        Ok(body) if is_gzip => inflated(body, limit, &claim).await,
        body => body,
    };
    let body = match body {
        Ok(body) => body,
        Err(intake::Unread::OverLimit) => {
            let message = format!("the request is larger than `limits.request_size`, which is {limit}");
            return Status::from(Error::new(Reason::TooLarge, message)).into_http();
        }
        Err(intake::Unread::Failed(error)) => return Status::from(error).into_http(),
    };

    head.extensions.insert(claim.clone());
    let mut response = next.run(Request::from_parts(head, body.into())).await;

    let attached = response.extensions_mut().remove();
    response.map(|body| Body::new(Messages { body, attached, memory: engine.memory().clone(), large: None }))
}

/// The reply of a method that is behind [`meter`].
pub(super) fn reply<T>(Shared { message, large }: Shared<T>) -> tonic::Response<T> {
    let mut response = tonic::Response::new(message);
    if !large.is_empty() {
        response.extensions_mut().insert(large);
    }
    response
}

/// The same for a message of a stream, at the moment when tonic takes it.
pub(super) fn streamed<T>(Shared { message, large }: Shared<T>) -> T {
    codec::attach(large);
    message
}

/// The request with its message inflated, if that is compressed. gzip states the size last, so it is claimed first.
async fn inflated(body: Bytes, limit: Size, claim: &Claim) -> Result<Bytes, intake::Unread> {
    if body.first() != Some(&1) {
        return Ok(body);
    }
    let damaged = || Error::new(Reason::InvalidRequest, "the message is not gzip, though its grpc-encoding says so");
    let compressed = length_in(&body).and_then(|end| body.get(PREFIX..end)).ok_or_else(damaged)?;
    let stated = compressed.last_chunk().filter(|_| compressed.starts_with(&GZIP)).ok_or_else(damaged)?;
    let size = u32::from_le_bytes(*stated);
    if size as usize > limit.0 {
        return Err(intake::Unread::OverLimit);
    }
    claim.grow(Purpose::Request, COPIES * size as usize).await?;
    let mut message = Vec::with_capacity(PREFIX + size as usize);
    message.put_u8(0);
    message.put_u32(size);
    match GzDecoder::new(compressed).take(u64::from(size) + 1).read_to_end(&mut message) {
        Ok(read) if read == size as usize => Ok(message.into()),
        _ => Err(damaged().into()),
    }
}

fn length_in(start: &[u8]) -> Option<usize> {
    usize::try_from(u32::from_be_bytes(*start.get(1..)?.first_chunk()?)).ok()?.checked_add(PREFIX)
}

/// tonic's body, with each large message written from its shared bytes.
struct Messages {
    body: Body,
    /// What the one message of the reply has stand-ins for.
    attached: Option<LargeFields>,
    memory: Budget,
    /// What is left of the message being written.
    large: Option<Box<(Rope, Claim)>>,
}

impl http_body::Body for Messages {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let Messages { body, attached, memory, large } = self.get_mut();
        if let Some(piece) = large.as_mut().map(|large| large.0.split_to(LARGE)).filter(|piece| !piece.is_empty()) {
            // A copy, since a slice would keep all the bytes for as long as the connection buffers it.
            return Poll::Ready(Some(Ok(Frame::data(piece.into_vec().into()))));
        }
        *large = None;
        let (polled, diverted) = codec::diverting(|| {
            attached.take().into_iter().for_each(codec::attach);
            Pin::new(body).poll_frame(cx)
        });
        let Some(message) = diverted else { return polled };
        let Ok(length) = u32::try_from(message.len()) else {
            return Poll::Ready(Some(Err(axum::Error::new("a message is too long for gRPC"))));
        };
        let frame = ready!(polled).transpose()?.and_then(|frame| frame.into_data().ok()).unwrap_or_default();
        // All that came before the blank message's length, and then the real one.
        let mut start = frame[..frame.len().saturating_sub(codec::BLANK + size_of::<u32>())].to_vec();
        start.put_u32(length);
        let claim = memory.hold(message.footprint());
        *large = Some(Box::new((message, claim)));
        Poll::Ready(Some(Ok(Frame::data(start.into()))))
    }

    fn is_end_stream(&self) -> bool {
        self.large.is_none() && self.body.is_end_stream()
    }
}
