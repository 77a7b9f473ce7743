//! Whatever is read from A2A 0.3's REST and gRPC bindings can be passed on.
#![allow(clippy::unwrap_used, reason = "a panic is how a fuzz target reports")]

use prost::Message;
use serde::de::IgnoredAny;

use super::proto::v0_3::{self, Card, FetchedTask, Response};
use super::wire::{Decoded, Dialect};
use crate::proto::{Event, Update};

/// The input is tried as JSON and as protobuf: as an event, a task and a card.
pub fn decoder_v0_3(input: &[u8]) {
    let updates = [
        serde_json::from_slice(input).ok().map(|v0_3::Event(update)| update),
        serde_json::from_slice(input).ok().map(|FetchedTask(task)| Update::Task(Box::new(task))),
        Response::decode(input).ok().and_then(Response::into_update),
        v0_3::Task::decode(input).ok().map(|task| Update::Task(Box::new(task.into()))),
    ];
    for update in updates.into_iter().flatten() {
        for dialect in [Dialect::V1_0, Dialect::V0_3] {
            let written = serde_json::to_string(&dialect.encode(&update)).unwrap();
            assert!(serde_json::from_str::<Decoded<Update>>(&written).is_ok(), "{written}");
        }
        let line = serde_json::to_string(&Event { kind: Some(update.into()), ..Event::default() }).unwrap();
        assert!(serde_json::from_str::<IgnoredAny>(&line).is_ok() && !line.contains(['\n', '\r']), "{line}");
    }
    if let Ok(card) = Card::decode(input) {
        assert!(serde_json::to_value(card).unwrap().is_object());
    }
}
