//! What was said, as span attributes. Recorded only on opt-in, and cut to a limit.

use opentelemetry::KeyValue;
use serde_json::json;

use super::cut;
use crate::proto::{Message, Outcome, part::Content};

const MAX_BYTES: usize = 8 << 10;

/// A message's text and data. Files are only named: their bytes are large, and their URLs may be signed.
pub(super) fn input(message: &Message) -> [KeyValue; 2] {
    let mut text = String::new();
    for part in &message.parts {
        if text.len() > MAX_BYTES {
            break;
        }
        if !text.is_empty() {
            text.push('\n');
        }
        match &part.content {
            Some(Content::Text(more) | Content::Data(more)) => text.push_str(cut(more, 2 * MAX_BYTES)),
            _ => text.push_str(&format!("[file {}]", cut(&part.filename, 256))),
        }
    }
    let text = bounded(&text);
    let messages = json!([{ "role": "user", "parts": [{ "type": "text", "content": text }] }]);
    [KeyValue::new("gen_ai.input.messages", messages.to_string()), KeyValue::new("input.value", text)]
}

pub(super) fn output(outcome: &Outcome) -> [KeyValue; 2] {
    let texts: Vec<_> = [&outcome.text, &outcome.question].into_iter().filter(|text| !text.is_empty()).collect();
    let text = bounded(&texts.iter().map(|text| cut(text, 2 * MAX_BYTES)).collect::<Vec<_>>().join("\n\n"));
    let messages = json!([{
        "role": "assistant",
        "parts": [{ "type": "text", "content": text }],
        "finish_reason": outcome.state().label(),
    }]);
    [KeyValue::new("gen_ai.output.messages", messages.to_string()), KeyValue::new("output.value", text)]
}

pub(super) fn arguments(json: &str) -> [KeyValue; 2] {
    ["gen_ai.tool.call.arguments", "input.value"].map(|key| KeyValue::new(key, bounded(json)))
}

pub(super) fn result(json: &str) -> [KeyValue; 2] {
    ["gen_ai.tool.call.result", "output.value"].map(|key| KeyValue::new(key, bounded(json)))
}

fn bounded(text: &str) -> String {
    if text.len() <= MAX_BYTES { text.to_owned() } else { format!("{}…", cut(text, MAX_BYTES)) }
}
