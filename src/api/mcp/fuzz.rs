//! Setting a call's large arguments aside changes nothing else in it.
#![allow(clippy::unwrap_used, reason = "a panic is how a fuzz target reports")]

use serde_json::Value;

use super::bypass::Bypass;
use crate::payload::LARGE;

pub(crate) fn large_call(json: &[u8]) {
    let body = [json, &[b' '; LARGE]].concat();
    let (bypass, rest) = Bypass::of_request(body.clone().into());
    let Some(arguments) = bypass.take_arguments() else { return assert!(rest == body) };
    // A call may be JSON, and yet too deep for a tree.
    let Ok(whole) = serde_json::from_slice::<Value>(json) else { return };
    let mut joined: Value = serde_json::from_slice(rest.trim_ascii_end()).unwrap();
    // serde also reads a struct from a list, which rmcp goes on to refuse.
    if let Some(slot) = joined.pointer_mut("/params/arguments") {
        *slot = serde_json::from_str(&arguments).unwrap();
        assert_eq!(joined, whole);
    }
}
