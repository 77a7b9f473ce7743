//! Reads a request's body, within its size limit and the budget.

use std::error::Error as _;

use axum::body::Body;
use bytes::Bytes;
use http_body::Body as _;
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout_at};

use crate::config::Size;
use crate::error::{Error, Reason, Result};
use crate::memory::{COPIES, Claim, Purpose, STALL};

/// Once this much has come, the body's whole length is claimed. Bodies that each held a part could never end.
const EARNEST: usize = 64 << 10;
/// A client that sends less than this within [`STALL`] is stalling.
const PROGRESS: usize = 64 << 10;
/// A body is slow if less than one part in this many of it comes within [`STALL`].
const SLOW: usize = 8;

/// Why a body was not read.
#[derive(Debug)]
pub(super) enum Unread {
    /// It is longer than the limit that was given. Each door has its own words for that.
    OverLimit,
    Failed(Error),
}

impl From<Error> for Unread {
    fn from(error: Error) -> Unread {
        Unread::Failed(error)
    }
}

/// Reads all of `body`, and grows `claim` for it. `length_in` may tell the body's length from its first bytes.
///
/// A body that comes too slowly fails with `DEADLINE_EXCEEDED`.
pub(super) async fn read(
    mut body: Body,
    limit: Size,
    claim: &Claim,
    length_in: fn(&[u8]) -> Option<usize>,
) -> Result<Bytes, Unread> {
    let declared = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    if declared > limit.0 {
        return Err(Unread::OverLimit);
    }
    // Most bodies come in one piece, which is not copied.
    let (mut first, mut joined, mut pace) = (Bytes::new(), Vec::new(), Pace::default());
    let mut is_slow = false;
    while let Some(piece) = pace.next_piece(&mut body, claim).await? {
        let size = first.len() + joined.len() + piece.len();
        let start = [&first[..], &joined, &piece].into_iter().find(|bytes| !bytes.is_empty()).unwrap_or_default();
        let length = length_in(start).unwrap_or(declared).max(size);
        if length > limit.0 {
            return Err(Unread::OverLimit);
        }
        let room = if size < EARNEST { size } else { length };
        if !is_slow && pace.is_slow(size, room) && claim.budget().is_wanted() {
            // From here on it holds only what has come, and asks for the rest at its end.
            is_slow = true;
            claim.set(Purpose::Request, size);
        }
        let needed = if is_slow { size } else { COPIES * room };
        if !claim.covers(Purpose::Request, needed) {
            if let Err(error) = claim.grow(Purpose::Request, needed).await {
                drop((first, joined, piece));
                claim.set(Purpose::Request, 0);
                discard(body, limit.0 - size).await;
                return Err(error.into());
            }
            pace.forgive_wait();
        }
        if size == piece.len() {
            first = piece;
        } else {
            joined.reserve(room - joined.len());
            joined.extend_from_slice(&std::mem::take(&mut first));
            joined.extend_from_slice(&piece);
        }
    }
    claim.grow(Purpose::Request, COPIES * joined.len()).await?;
    Ok(if joined.is_empty() { first } else { joined.into() })
}

/// Answering with the body unread would reset the connection, and many clients would never see the answer.
pub(super) async fn discard(mut body: Body, mut most: usize) {
    while let Some(Ok(frame)) = body.frame().await
        && let Some(left) = most.checked_sub(frame.data_ref().map_or(0, Bytes::len))
    {
        most = left;
    }
}

/// What a client has sent since it was last seen to make progress.
#[derive(Default)]
struct Pace {
    since: Option<Instant>,
    bytes: usize,
    /// When its speed was last judged, and how much had come by then.
    judged: Option<(Instant, usize)>,
}

impl Pace {
    async fn next_piece(&mut self, body: &mut Body, claim: &Claim) -> Result<Option<Bytes>> {
        let frame = loop {
            if claim.held() == 0 {
                break body.frame().await;
            }
            match timeout_at(*self.since.get_or_insert_with(Instant::now) + STALL, body.frame()).await {
                Ok(frame) => break frame,
                Err(_) if claim.budget().is_wanted() => {
                    claim.budget().count_stalled_client();
                    let message = "the body stalled while other work waited for its memory (limits.memory)";
                    return Err(Error::new(Reason::DeadlineExceeded, message));
                }
                Err(_) => self.since = Some(Instant::now() - STALL / 2),
            }
        };
        let piece = frame.transpose().map_err(broke_off)?.map(|frame| frame.into_data().unwrap_or_default());
        self.bytes += piece.as_ref().map_or(0, Bytes::len);
        if self.bytes >= PROGRESS {
            (self.since, self.bytes) = (None, 0);
        }
        Ok(piece)
    }

    /// The time spent waiting for memory is not the client's fault.
    fn forgive_wait(&mut self) {
        (self.since, self.judged) = (None, None);
    }

    /// Whether a body of `length` bytes, of which `size` have come, has lately been slow.
    fn is_slow(&mut self, size: usize, length: usize) -> bool {
        if size < EARNEST {
            return false;
        }
        let (then, had) = *self.judged.get_or_insert_with(|| (Instant::now(), size));
        let is_due = then.elapsed() >= STALL / 2;
        if is_due {
            self.judged = Some((Instant::now(), size));
        }
        is_due && (size - had) as f64 / then.elapsed().div_duration_f64(STALL) < (length / SLOW) as f64
    }
}

fn broke_off(error: axum::Error) -> Error {
    // The listener ends a body that is late with a status.
    match error.source().and_then(|cause| cause.downcast_ref::<tonic::Status>()) {
        Some(late) => Error::new(Reason::DeadlineExceeded, late.message()),
        None => Error::new(Reason::InvalidRequest, format!("the body broke off: {error}")),
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use futures_util::{StreamExt, stream};

    use super::*;
    use crate::memory::Budget;

    const LIMIT: Size = Size::mebibytes(64);

    /// A body that says that it has 40 MiB, and stops after its first mebibyte.
    async fn stalling(budget: &Budget) -> Result<Bytes, Unread> {
        let start = stream::iter([Ok::<_, Infallible>(Bytes::from(vec![0; 1 << 20]))]);
        read(Body::from_stream(start.chain(stream::pending())), LIMIT, &budget.claim(), |_| Some(40 << 20)).await
    }

    #[tokio::test(start_paused = true)]
    async fn a_body_that_stalls_keeps_its_memory_only_until_another_needs_it() {
        let (budget, start) = (Budget::new(Some(Size::mebibytes(256))), Instant::now());
        let later = async {
            tokio::time::sleep(10 * STALL).await;
            budget.claim().grow(Purpose::Request, 100 << 20).await
        };
        let (stalled, later) = tokio::join!(stalling(&budget), later);
        assert!(matches!(stalled, Err(Unread::Failed(error)) if error.reason() == Reason::DeadlineExceeded));
        assert_eq!(later, Ok(()));
        assert!(start.elapsed() >= 10 * STALL);
    }
}
