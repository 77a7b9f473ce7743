//! Events as they are stored: each is field 1 of a [`Page`], so that runs of them can be joined and cut as bytes.

use bytes::{Buf, Bytes};
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint, key_len};

use super::Page;
use super::store::damaged;
use crate::error::Result;
use crate::proto::Event;

/// A page takes no further batch once it is this large.
pub(super) const PAGE_BYTES: usize = 256 << 10;

/// The room that a batch starts with, which is enough for a token.
const FIRST_ROOM: usize = 512;

/// Events in sequence, encoded.
#[derive(Default)]
pub(crate) struct Batch {
    /// The sequences of the first and the last event. Both are 0 if there is none.
    pub(super) first: u64,
    pub(crate) last: u64,
    pub(super) encoded: Vec<u8>,
}

impl Batch {
    pub(crate) fn of(events: &[Event]) -> Batch {
        let mut batch = Batch::default();
        batch.extend(events);
        batch
    }

    /// The events after `after` in stored batches, which may overlap. `None` if there is none, or they are damaged.
    #[cfg(feature = "sqlite")]
    pub(super) fn joined(after: u64, batches: &[Vec<u8>]) -> Option<Batch> {
        /// As much of an `Event` as tells its place.
        #[derive(Message)]
        struct Numbered {
            #[prost(uint64, tag = "2")]
            sequence: u64,
        }

        let (mut last, mut encoded) = (after, Vec::with_capacity(batches.iter().map(Vec::len).sum()));
        for mut rest in batches.iter().map(Vec::as_slice) {
            while !rest.is_empty() {
                let event = rest.split_off(..offset(rest, 1))?;
                if Numbered::decode_length_delimited(event.get(1..)?).ok()?.sequence.checked_sub(1) == Some(last) {
                    encoded.extend_from_slice(event);
                    last += 1;
                }
            }
        }
        (last > after).then(|| Batch { first: after + 1, last, encoded })
    }

    pub(crate) fn extend(&mut self, events: &[Event]) {
        for event in events {
            let length = event.encoded_len();
            let size = key_len(1) + prost::length_delimiter_len(length) + length;
            if self.is_empty() {
                self.first = event.sequence;
                self.encoded.reserve(size.max(FIRST_ROOM));
            }
            self.last = event.sequence;
            self.encoded.reserve(size);
            encode_key(1, WireType::LengthDelimited, &mut self.encoded);
            encode_varint(length as u64, &mut self.encoded);
            event.encode_raw(&mut self.encoded);
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.encoded.is_empty()
    }

    /// Its size in bytes.
    pub(crate) fn size(&self) -> usize {
        self.encoded.len()
    }

    /// Each event as a protobuf message.
    pub(crate) fn into_messages(self) -> impl Iterator<Item = Bytes> {
        let mut rest = Bytes::from(self.encoded);
        std::iter::from_fn(move || {
            rest.try_get_u8().ok()?;
            let length = prost::decode_length_delimiter(&mut rest).ok()?;
            Some(rest.split_to(length))
        })
    }

    /// Leaves out the events up to the sequence `last`: how many are left, and their bytes.
    pub(super) fn after(&self, last: u64) -> (u64, &[u8]) {
        let known = (last.min(self.last) + 1).saturating_sub(self.first);
        (self.last.saturating_sub(last), &self.encoded[offset(&self.encoded, known)..])
    }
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

#[cfg(test)]
#[cfg(feature = "sqlite")]
mod tests {
    use super::*;

    fn stored(sequences: std::ops::RangeInclusive<u64>) -> Vec<u8> {
        let event = |sequence| Event { sequence, delegation_id: "d".into(), ..Event::default() };
        Batch::of(&sequences.map(event).collect::<Vec<_>>()).encoded
    }

    #[test]
    fn joined_batches_have_each_later_event_once() {
        let joined = Batch::joined(2, &[stored(1..=4), stored(3..=6)]).unwrap();
        assert_eq!((joined.first, joined.last, joined.encoded), (3, 6, stored(3..=6)));
        assert!(Batch::joined(4, &[stored(1..=4)]).is_none());
        assert!(Batch::joined(0, &[stored(1..=2)[..10].to_vec()]).is_none());
    }
}
