//! Limits the number of values in an input before it is decoded. Three bytes of input can become hundreds of memory.
//!
//! Each check gives what the decoded values will take beyond their text, or fails if that is out of proportion to the
//! input's size.

use super::protobuf::next_delimited;
use super::{Field, Payload, Shape, Slot, well_known};
use crate::error::{Error, Reason, Result};

/// What the values of any input may take, beside as much again as its size.
const ALLOWANCE: usize = 24 << 20;
/// No input of this size can pass the allowance.
const HARMLESS: usize = 64 << 10;

/// What a part, a message or the like takes, and a string or number in a list.
const MESSAGE: usize = 128;
const ITEM: usize = 32;
/// The same in a tree of values, where the smallest object has room for eleven members.
const TREE_OBJECT: usize = 640;
const TREE_ITEM: usize = 64;

/// The members that Baton passes on as text, and never takes apart.
const PASSED_ON: [&[u8]; 5] = [b"data", b"metadata", b"requestMetadata", b"request_metadata", b"arguments"];

/// For JSON that is decoded into messages.
#[inline]
pub(crate) fn check_json(what: &str, json: &[u8]) -> Result<usize> {
    check(what, json.len(), || weigh_json(json, MESSAGE, ITEM, &PASSED_ON))
}

/// For JSON that a library needs as a tree of values.
pub(crate) fn check_tree(what: &str, json: &[u8]) -> Result<usize> {
    check(what, json.len(), || weigh_json(json, TREE_OBJECT, TREE_ITEM, &[]))
}

/// The same for all the JSON in a message.
pub(crate) fn check_trees(what: &str, message: &mut impl Payload) -> Result<usize> {
    let (mut size, mut weight) = (0, 0);
    message.visit(&mut |slot| {
        if let Slot::Json(json) = slot {
            (size, weight) = (size + json.len(), weight + weigh_json(json.as_bytes(), TREE_OBJECT, TREE_ITEM, &[]));
        }
    });
    check(what, size, || weight)
}

#[inline]
pub(crate) fn check_protobuf(what: &str, encoded: &[u8], shape: Shape) -> Result<usize> {
    check(what, encoded.len(), || weigh_protobuf(encoded, shape, 0))
}

#[inline]
fn check(what: &str, size: usize, weigh: impl FnOnce() -> usize) -> Result<usize> {
    let weight = if size <= HARMLESS { 0 } else { weigh() };
    if weight > ALLOWANCE + size {
        let message =
            format!("{what} has too many small values to be held in memory; send bulk data as a file or as text");
        return Err(Error::new(Reason::TooLarge, message));
    }
    Ok(weight)
}

pub(super) fn weigh_json(json: &[u8], object: usize, item: usize, passed_on: &[&[u8]]) -> usize {
    let (mut weight, mut depth, mut rest) = (0usize, 0usize, json);
    // The latest string, and the depth of the member that is being passed over.
    let (mut string, mut passing): (&[u8], _) = (&[], None);
    while let Some((byte, after)) = rest.split_first() {
        rest = after;
        let cost = match byte {
            b'"' => {
                rest = after_string(after);
                string = &after[..(after.len() - rest.len()).saturating_sub(1)];
                continue;
            }
            b':' if passing.is_none() && passed_on.contains(&string) => {
                passing = Some(depth);
                continue;
            }
            b'{' | b'[' => {
                depth += 1;
                if *byte == b'{' { object - item } else { item }
            }
            b',' | b'}' | b']' => {
                passing = passing.filter(|member| *member != depth);
                depth = depth.saturating_sub(usize::from(*byte != b','));
                // A message has room for all its members already.
                let is_member = !passed_on.is_empty() && is_key(rest);
                if *byte == b',' && !is_member { item } else { 0 }
            }
            _ => continue,
        };
        if passing.is_none() {
            weight = weight.saturating_add(cost);
        }
    }
    weight
}

fn is_key(json: &[u8]) -> bool {
    let after = json.trim_ascii_start().strip_prefix(b"\"").map(after_string);
    after.is_some_and(|rest| rest.trim_ascii_start().starts_with(b":"))
}

/// What follows the string whose opening quote came just before `rest`.
pub(crate) fn after_string(mut rest: &[u8]) -> &[u8] {
    while let Some(found) = memchr::memchr2(b'"', b'\\', rest) {
        if rest[found] == b'"' {
            return &rest[found + 1..];
        }
        rest = rest.get(found + 2..).unwrap_or_default();
    }
    &[]
}

fn weigh_protobuf(mut rest: &[u8], shape: Shape, depth: usize) -> usize {
    /// prost refuses what is nested deeper.
    const DEEPEST: usize = 100;
    let (mut weight, mut previous) = (0usize, 0);
    while depth <= DEEPEST
        && let Some(field) = next_delimited(&mut rest)
    {
        // A message has room for one of each field already, but only a list's first item is as cheap.
        let is_listed = std::mem::replace(&mut previous, field.number) >= field.number;
        weight = weight.saturating_add(match shape(field.number) {
            Field::Message(inner) => MESSAGE + weigh_protobuf(field.value, inner, depth + 1),
            Field::Object => TREE_OBJECT + weigh_protobuf(field.value, well_known::object, depth + 1),
            _ if is_listed => ITEM,
            _ => 0,
        });
    }
    weight
}
