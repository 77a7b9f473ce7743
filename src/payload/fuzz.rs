//! Holds the scanners of JSON and protobuf to a plain reading of the same bytes.
#![allow(clippy::unwrap_used, reason = "a panic is how a fuzz target reports")]

use bytes::Bytes;
use prost::Message;
use serde_json::Value;

use super::values::{check_json, check_protobuf, weigh_json};
use super::{Collector, LARGE, LargeFields, Payload, Shaped, Shared, Slot};
use crate::proto::Delegation;

/// The first byte picks a field and the size of pieces. The rest is tried as JSON, and as an encoded delegation.
pub fn payload(input: &[u8]) {
    let Some((&choice, input)) = input.split_first() else { return };
    let piece = 1 + usize::from(choice) * 97;
    check_weight(input);
    // Only a large input is scanned, and a length in this one may reach into the padding.
    let padded = [input, &[b' '; LARGE]].concat();
    assert!(check_protobuf("it", &padded, Delegation::field).is_ok() || input.len() > LARGE);
    assert!(check_json("it", &padded).is_ok() || input.len() > LARGE);
    check_collected(&padded, piece);
    let stored = LargeFields::default().take_encoded(Bytes::from(padded.clone()).into(), Delegation::field);
    assert!(stored.is_none_or(|rest| rest.len() <= padded.len()));

    let Ok(mut whole) = Delegation::decode(input) else { return };
    lengthen(&mut whole, choice.into());
    check_collected(&whole.encode_to_vec(), piece);
    check_written(&whole);
}

/// No value of a tree goes uncounted, so nothing can hide from the limit on them.
fn check_weight(json: &[u8]) {
    fn values_in(tree: &Value) -> usize {
        match tree {
            Value::Array(items) => items.iter().map(|item| 1 + values_in(item)).sum(),
            Value::Object(members) => members.values().map(|member| 1 + values_in(member)).sum(),
            _ => 0,
        }
    }
    let weight = weigh_json(json, 2, 1, &[]);
    assert!(serde_json::from_slice(json).map_or(0, |tree| values_in(&tree)) <= weight);
}

fn check_collected(encoded: &[u8], piece: usize) {
    let mut collector = Collector::new(Delegation::field);
    encoded.chunks(piece).for_each(|bytes| collector.push(bytes));
    assert!(collector.finish().into_vec() == encoded);
}

fn lengthen(message: &mut Delegation, choice: usize) {
    let mut count = 0;
    message.visit(&mut |_| count += 1);
    let (chosen, mut at) = (choice % count.max(1), 0);
    message.visit(&mut |slot| {
        match slot {
            _ if at != chosen => {}
            Slot::Text(text) | Slot::Json(text) => text.push_str(&" ".repeat(LARGE)),
            Slot::Bytes(bytes) => *bytes = [&bytes[..], &[0; LARGE]].concat().into(),
        }
        at += 1;
    });
}

/// What is written from shared fields, or from those of a stored message, is what the whole message gives.
fn check_written(whole: &Delegation) {
    let (mut rest, encoded) = (whole.clone(), whole.encode_to_vec());
    let large = LargeFields::of(&mut rest);
    assert!(large.encode(&rest).into_vec() == encoded);
    let pieces = large.fill_json(serde_json::to_vec(&rest).unwrap().into());
    let (size, json) = (pieces.size(), pieces.into_vec());
    assert_eq!(size, json.len());
    assert!(json == serde_json::to_vec(whole).unwrap());

    let mut large = LargeFields::default();
    let rest = large.take_encoded(Bytes::from(encoded).into(), Delegation::field).unwrap();
    assert!(Shared { message: Delegation::decode(rest).unwrap(), large }.into_whole() == *whole);
}
