//! Holds a large payload once. No I/O.
//!
//! The messages of the contract own their strings, so each copy of a message is a copy of its text. [`LargeFields`]
//! takes the long fields out of a message as shared bytes, and leaves short stand-ins. What remains is cheap to clone
//! and to encode, and its encoding is then written out in pieces, with the shared bytes in place of the stand-ins.

mod collector;
mod fields;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod json;
mod protobuf;
mod rope;
mod shape;
mod shared;
#[cfg(test)]
mod tests;
mod text;
pub(crate) mod values;

pub(crate) use collector::Collector;
pub(crate) use fields::LargeFields;
pub(crate) use json::JsonPieces;
pub(crate) use rope::Rope;
pub(crate) use shape::{Field, Payload, Shape, Shaped, Slot, opaque, well_known};
pub(crate) use shared::Shared;
pub(crate) use text::SharedText;

/// A message of this many bytes is worth sharing.
pub(crate) const LARGE: usize = 64 << 10;
