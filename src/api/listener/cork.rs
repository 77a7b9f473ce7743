//! Joins what an HTTP/2 connection writes in one turn of its task into one system call.
//!
//! h2 flushes after every data frame of 256 bytes or more, however many other frames are ready. Nothing here waits for
//! more to come: the task calls [`Corked::release`] at the end of each turn.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// With this much gathered, it is written before more is taken.
const LIMIT: usize = 64 << 10;
const FIRST_ROOM: usize = 2048;

pub(super) struct Corked<S>(Arc<Mutex<Held<S>>>);

struct Held<S> {
    stream: S,
    /// Empty only once the stream has been flushed.
    bytes: Vec<u8>,
    written: usize,
}

impl<S: AsyncWrite + Unpin> Corked<S> {
    pub(super) fn new(stream: S) -> Corked<S> {
        Corked(Arc::new(Mutex::new(Held { stream, bytes: Vec::new(), written: 0 })))
    }

    /// Writes what has been gathered whenever it is polled. It ends only if the stream fails.
    pub(super) fn release(&self) -> impl Future<Output = ()> + Unpin + use<S> {
        let held = self.0.clone();
        poll_fn(move |cx| match held.lock().poll_drain(cx) {
            Poll::Ready(Err(_)) => Poll::Ready(()),
            _ => Poll::Pending,
        })
    }
}

impl<S: AsyncWrite + Unpin> Held<S> {
    fn poll_drain(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.written < self.bytes.len() {
            match ready!(Pin::new(&mut self.stream).poll_write(cx, &self.bytes[self.written..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.written += count,
            }
        }
        if !self.bytes.is_empty() {
            ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
            // An idle connection holds no buffer.
            (self.bytes, self.written) = (Vec::new(), 0);
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Corked<S> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().stream).poll_read(cx, into)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Corked<S> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(self: Pin<&mut Self>, cx: &mut Context<'_>, all: &[IoSlice]) -> Poll<io::Result<usize>> {
        let mut held = self.0.lock();
        if held.bytes.len() >= LIMIT {
            ready!(held.poll_drain(cx))?;
        }
        let count: usize = all.iter().map(|bytes| bytes.len()).sum();
        let room = if held.bytes.is_empty() { count.max(FIRST_ROOM) } else { count };
        held.bytes.reserve(room);
        all.iter().for_each(|bytes| held.bytes.extend_from_slice(bytes));
        Poll::Ready(Ok(count))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut held = self.0.lock();
        ready!(held.poll_drain(cx))?;
        Pin::new(&mut held.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    #[tokio::test]
    async fn what_was_written_leaves_together_at_the_release() {
        let (near, mut far) = duplex(100);
        let (mut corked, mut seen) = (Corked::new(near), [0; 8]);
        for frame in [b"ab", b"cd"] {
            corked.write_all(frame).await.unwrap();
            corked.flush().await.unwrap();
        }
        assert!(far.read(&mut seen).now_or_never().is_none());
        assert_eq!(corked.release().now_or_never(), None);
        assert_eq!(far.read(&mut seen).await.unwrap(), 4);
    }

    #[tokio::test]
    async fn a_peer_that_does_not_read_stops_the_writer_and_loses_nothing() {
        let (near, mut far) = duplex(100);
        let (mut corked, mut seen) = (Corked::new(near), Vec::new());
        corked.write_all(&[1; LIMIT]).await.unwrap();
        assert!(corked.write(&[2]).now_or_never().is_none());
        let (closed, read) = tokio::join!(corked.shutdown(), far.read_to_end(&mut seen));
        assert!(closed.is_ok() && read.is_ok() && seen == [1; LIMIT]);
    }
}
