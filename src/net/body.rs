//! A reply's body, however it travels.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::BodyExt;

use super::decompress::Decompressed;
use super::{http1, http2};
use crate::config::Size;
use crate::error::{Error, Reason, Result};

/// A connection that breaks under it is `Reason::StreamBroken`.
pub(crate) struct Body(pub(super) Source);

pub(super) enum Source {
    Http1(http1::Body),
    Http2(Box<http2::Body>),
    Decompressed(Box<Decompressed>),
    /// It has been read already.
    Whole(Option<Bytes>),
}

impl From<Bytes> for Body {
    fn from(bytes: Bytes) -> Body {
        Body(Source::Whole(Some(bytes)))
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>>>> {
        match &mut self.get_mut().0 {
            Source::Http1(body) => body.poll_frame(cx),
            Source::Http2(body) => body.poll_frame(cx),
            Source::Decompressed(body) => body.poll_chunk(cx).map_ok(Frame::data),
            Source::Whole(bytes) => Poll::Ready(bytes.take().map(|bytes| Ok(Frame::data(bytes)))),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Source::Http1(body) => body.size_hint(),
            _ => SizeHint::default(),
        }
    }
}

/// The body's next bytes, or `None` at its end.
pub(crate) async fn next_chunk(body: &mut Body) -> Result<Option<Bytes>> {
    while let Some(frame) = body.frame().await {
        if let Ok(chunk) = frame?.into_data() {
            return Ok(Some(chunk));
        }
    }
    Ok(None)
}

/// The rest of a body, which may hold `limit` bytes.
pub(crate) async fn read_rest(mut body: Body, limit: Size) -> Result<Vec<u8>> {
    let mut whole = Vec::new();
    while (whole.len() as u64).saturating_add(body.size_hint().lower()) <= limit.0 as u64 {
        match next_chunk(&mut body).await? {
            Some(chunk) => whole.extend_from_slice(&chunk),
            None => return Ok(whole),
        }
    }
    Err(Error::new(Reason::TooLarge, format!("the reply is over {limit}")))
}
