//! Baton's lanes extension: how tool activity, thinking and sub-agents cross an A2A wire.
//!
//! This file writes the shapes, and the timeline reads them. `docs/a2a.md` describes them for agent authors.

use serde::Serialize;

use crate::proto::json::write_embedded;
use crate::proto::{Lane, Part, ToolCall, ToolResult, Usage};
use crate::spend::{Spend, cost_text};
use crate::timeline::{SPEND_KEY, TRACED_KEY};

/// A client names this in `A2A-Extensions` to be sent the extension's parts.
pub(crate) const URI: &str = "urn:baton:a2a:lanes:v1";
pub(crate) const LANE_KEY: &str = "parent_tool_use_id";

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Shape<'a> {
    ToolUse {
        id: &'a str,
        name: &'a str,
        #[serde(serialize_with = "write_embedded", skip_serializing_if = "str::is_empty")]
        input: &'a str,
    },
    ToolResult {
        tool_use_id: &'a str,
        #[serde(skip_serializing_if = "str::is_empty")]
        name: &'a str,
        #[serde(serialize_with = "write_embedded", skip_serializing_if = "str::is_empty")]
        content: &'a str,
        is_error: bool,
    },
    Thinking {
        thinking: &'a str,
    },
    Lane {
        id: &'a str,
        parent_id: &'a str,
        name: &'a str,
        background: bool,
        state: &'a str,
        tool_call_id: &'a str,
    },
}

impl From<Shape<'_>> for Part {
    fn from(shape: Shape<'_>) -> Part {
        Part::data(serde_json::to_string(&shape).unwrap_or_default())
    }
}

pub(crate) fn tool_call(ToolCall { id, name, arguments }: &ToolCall) -> Part {
    Shape::ToolUse { id, name, input: arguments }.into()
}

pub(crate) fn tool_result(ToolResult { id, name, result, is_error }: &ToolResult) -> Part {
    Shape::ToolResult { tool_use_id: id, name, content: result, is_error: *is_error }.into()
}

pub(crate) fn thinking(thinking: &str) -> Part {
    Shape::Thinking { thinking }.into()
}

/// Opens a lane, or settles it.
pub(crate) fn lane(lane: &Lane) -> Part {
    let Lane { id, parent_id, name, tool_call_id, .. } = lane;
    Shape::Lane { id, parent_id, name, background: lane.background, state: lane.state().label(), tool_call_id }.into()
}

/// The metadata of a closing status that reports the turn's tokens.
pub(crate) fn usage(usage: Usage) -> String {
    serde_json::json!({ "usage": tokens(usage) }).to_string()
}

/// The counts in a report of usage.
pub(crate) fn tokens(Usage { input_tokens, output_tokens }: Usage) -> serde_json::Value {
    serde_json::json!({ "input_tokens": input_tokens, "output_tokens": output_tokens })
}

/// A task's metadata, with the word that its tool calls and lanes have spans already.
pub(crate) fn traced(metadata: &str) -> String {
    let mut metadata: serde_json::Map<_, _> = serde_json::from_str(metadata).unwrap_or_default();
    metadata.insert(TRACED_KEY.into(), true.into());
    serde_json::Value::Object(metadata).to_string()
}

/// An amount in a report of spend.
pub(crate) fn spend(Spend { input_tokens, output_tokens, delegations, cost }: Spend) -> serde_json::Value {
    serde_json::json!({"input_tokens": input_tokens, "output_tokens": output_tokens, "delegations": delegations, "cost": cost_text(cost)})
}

/// The metadata of an update that reports the turn's tokens so far.
pub(crate) fn usage_so_far(usage: Usage) -> String {
    serde_json::json!({ SPEND_KEY: { "turn": tokens(usage) } }).to_string()
}

/// The metadata that puts an update in a lane. Empty for the main lane.
pub(crate) fn metadata(lane_id: &str) -> String {
    match lane_id {
        "" => String::new(),
        _ => serde_json::json!({ LANE_KEY: lane_id }).to_string(),
    }
}
