//! What the agent is asked to do. It travels as the message's text, so both ends know the exact answer.

use std::fmt::Write;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

/// One turn of the agent.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Script {
    /// How many chunks the answer has.
    pub tokens: u64,
    /// The pause before each.
    pub gap_ms: u64,
    /// How many bytes of padding each has.
    pub padding: usize,
    /// Each ends with the time that it was written.
    pub stamped: bool,
    /// How many sub-agents run before the answer.
    pub lanes: u64,
    /// What goes wrong halfway through the answer.
    pub fault: Option<Fault>,
    /// How many model tokens it reports before the answer.
    pub spends: u64,
    /// It ends in a question, and the task waits for another turn.
    pub asks: bool,
    /// Makes each call's text different, as those of real users are.
    pub nonce: u64,
}

/// A way for an agent to misbehave.
#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Fault {
    /// The connection breaks. The task completes, and a subscription tells so.
    Cut,
    /// The stream ends in a JSON-RPC error.
    Error,
    /// One event is not JSON.
    Garbage,
}

impl Script {
    /// The text of the message that asks for it. Fields that hold their default are left out.
    pub fn text(&self) -> serde_json::Result<String> {
        let mut fields = serde_json::to_value(self)?;
        if let Some(fields) = fields.as_object_mut() {
            fields.retain(|_, value| !(value.is_null() || *value == 0 || *value == false));
        }
        Ok(fields.to_string())
    }

    /// Appends a token, without its stamp. It needs no escaping in JSON.
    pub fn write_token(&self, index: u64, out: &mut String) {
        const PADDING: &str = "abcdefghijklmnopqrstuvwxyzabcdefghijklmnopqrstuvwxyzabcdefghijkl";
        let _ = write!(out, " t{index}");
        (0..self.padding / PADDING.len()).for_each(|_| out.push_str(PADDING));
        out.push_str(&PADDING[..self.padding % PADDING.len()]);
    }
}

/// The clock of stamps, in microseconds.
pub fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64
}
