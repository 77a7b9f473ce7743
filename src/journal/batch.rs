//! Events as they are stored: each is field 1 of a [`Page`], so that runs of them can be joined and cut as bytes.

use bytes::Bytes;
use prost::Message;

use super::Page;
use super::store::damaged;
use crate::error::Result;
use crate::proto::Event;

/// A page takes no further batch once it is this large.
pub(super) const PAGE_BYTES: usize = 256 << 10;

pub(super) fn encode(events: &[Event], out: &mut Vec<u8>) {
    prost::encoding::message::encode_repeated(1, events, out);
}

/// Where the event after the first `count` begins.
pub(super) fn offset(encoded: &[u8], count: u64) -> usize {
    let mut rest = encoded;
    for _ in 0..count {
        rest = rest.get(1..).unwrap_or_default();
        let length = prost::decode_length_delimiter(&mut rest).unwrap_or(usize::MAX);
        rest = rest.get(length..).unwrap_or_default();
    }
    encoded.len() - rest.len()
}

/// The events after `after` in these batches, as a page of a delegation whose final event, if it has ended, is `end`.
///
/// Batches overlap where a repeated append brought further events.
pub(super) fn page(id: &str, after: u64, batches: impl IntoIterator<Item = Bytes>, end: Option<u64>) -> Result<Page> {
    let mut page = Page::default();
    for batch in batches {
        page.merge(batch).map_err(|_| damaged(id))?;
    }
    let mut last = after;
    page.events.retain(|event| {
        let is_next = event.sequence.checked_sub(1) == Some(last);
        last += u64::from(is_next);
        is_next
    });
    page.ended = end == Some(last);
    Ok(page)
}
