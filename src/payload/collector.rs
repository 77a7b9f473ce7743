//! Puts an encoded message together from its pieces, with one copy of a long field that it repeats.
//!
//! An event says its text twice, as the agent's part and as an activity, and so does an outcome.

use std::collections::HashMap;
use std::mem;

use bytes::Bytes;
use prost::encoding::{WireType, decode_key, decode_varint};

use super::{Field, LARGE, Rope, Shape};

/// A key and a length take no more than this.
const LONGEST_HEADER: usize = 15;

/// What comes out is exactly what went in, even if that is not protobuf.
pub(crate) struct Collector {
    whole: Rope,
    /// What follows `whole`, and is no long field.
    short: Vec<u8>,
    /// How many bytes it has been given, and how many of them it has had to copy.
    given: usize,
    copied: usize,
    /// The messages that it is inside, and where each ends.
    open: Vec<(Shape, usize)>,
    /// The latest long field of each length.
    fields: HashMap<usize, Rope>,
    next: Next,
}

enum Next {
    /// A field's key and its length or number, of which this many bytes have come.
    Header(usize),
    /// This many bytes with no long field among them.
    Short(usize),
    Long(LongField),
}

struct LongField {
    left: usize,
    so_far: Rope,
    /// The rest of an earlier field that has been equal so far.
    twin: Rope,
}

impl Collector {
    pub(crate) fn new(shape: Shape) -> Collector {
        Collector {
            whole: Rope::default(),
            short: Vec::new(),
            given: 0,
            copied: 0,
            open: vec![(shape, usize::MAX)],
            fields: HashMap::new(),
            next: Next::Header(0),
        }
    }

    /// How many bytes it has been given.
    pub(crate) fn given(&self) -> usize {
        self.given
    }

    /// The memory that it takes.
    pub(crate) fn footprint(&self) -> usize {
        self.copied
    }

    pub(crate) fn push(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let wanted = match &self.next {
                Next::Header(_) => 1,
                Next::Short(left) | Next::Long(LongField { left, .. }) => *left,
            };
            let now;
            (now, bytes) = bytes.split_at(wanted.min(bytes.len()));
            self.given += now.len();
            self.next = match mem::replace(&mut self.next, Next::Header(0)) {
                Next::Header(had) => {
                    self.keep_short(now);
                    self.after_header(had + 1)
                }
                Next::Short(left) => {
                    self.keep_short(now);
                    short(left - now.len())
                }
                Next::Long(field) => self.keep_long(field, now),
            };
        }
    }

    pub(crate) fn finish(mut self) -> Rope {
        self.whole.push(self.short.into());
        self.whole
    }

    fn keep_short(&mut self, bytes: &[u8]) {
        self.short.extend_from_slice(bytes);
        self.copied += bytes.len();
    }

    fn keep_long(&mut self, mut field: LongField, bytes: &[u8]) -> Next {
        let mut piece = field.twin.split_to(bytes.len());
        if !is_equal(&piece, bytes) {
            (piece, field.twin) = (Bytes::copy_from_slice(bytes).into(), Rope::default());
            self.copied += bytes.len();
        }
        self.whole.push(mem::take(&mut self.short).into());
        self.whole.append(piece.clone());
        field.so_far.append(piece);
        field.left -= bytes.len();
        if field.left > 0 {
            return Next::Long(field);
        }
        self.fields.insert(field.so_far.len(), field.so_far);
        Next::Header(0)
    }

    /// What follows the last `len` bytes, which begin a field.
    fn after_header(&mut self, len: usize) -> Next {
        let mut header = &self.short[self.short.len() - len..];
        let unfinished = if len < LONGEST_HEADER { Next::Header(len) } else { Next::Short(usize::MAX) };
        let Ok((number, kind)) = decode_key(&mut header) else { return unfinished };
        let size = match kind {
            WireType::SixtyFourBit => return Next::Short(8),
            WireType::ThirtyTwoBit => return Next::Short(4),
            WireType::StartGroup | WireType::EndGroup => return Next::Short(usize::MAX),
            WireType::Varint => return decode_varint(&mut header).map_or(unfinished, |_| Next::Header(0)),
            WireType::LengthDelimited => match decode_varint(&mut header) {
                Ok(size) => usize::try_from(size).unwrap_or(usize::MAX),
                Err(_) => return unfinished,
            },
        };
        while self.open.pop_if(|(_, end)| *end <= self.given - len).is_some() {}
        match self.open.last().map(|(shape, _)| shape(number)) {
            _ if size < LARGE => short(size),
            Some(Field::Message(inner)) => {
                self.open.push((inner, self.given.saturating_add(size)));
                Next::Header(0)
            }
            _ => {
                let twin = self.fields.get(&size).cloned().unwrap_or_default();
                Next::Long(LongField { left: size, so_far: Rope::default(), twin })
            }
        }
    }
}

fn short(left: usize) -> Next {
    if left == 0 { Next::Header(0) } else { Next::Short(left) }
}

fn is_equal(rope: &Rope, bytes: &[u8]) -> bool {
    rope.pieces().try_fold(bytes, |rest, piece| rest.strip_prefix(&piece[..])).is_some_and(<[u8]>::is_empty)
}
