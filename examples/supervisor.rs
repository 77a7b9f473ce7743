//! A supervisor that runs a sub-agent beside a tool of its own, with no gateway:
//! `cargo run --example supervisor -- AGENT_URL`.
//!
//! A fixed list of calls stands where a model's reply would be, so that it needs no API key.

use std::io::{self, Write};

use baton::proto::activity::Kind;
use baton::proto::{Event, State};
use baton::{SubAgentToolBuilder, ToolCall, ToolFormat, ToolRegistry, ToolSpec};
use serde_json::json;
use tokio::sync::mpsc;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[tokio::main]
async fn main() -> Result<()> {
    let url = std::env::args().nth(1).ok_or("pass an A2A agent's URL")?;
    supervise(&url, &mut io::stdout()).await
}

pub(crate) async fn supervise(agent_url: &str, out: &mut impl Write) -> Result<()> {
    let mut registry = ToolRegistry::new();
    let schema = json!({"type": "object", "properties": {"request": {"type": "string"}}, "required": ["request"]});
    registry.register(SubAgentToolBuilder::new("operator", agent_url, "ask_operator").input_schema(schema).build()?)?;
    let on_call = async |_| Ok::<_, io::Error>(json!("the platform team"));
    registry.register(ToolSpec::local("on_call", "Tell who is on call", json!({"type": "object"}), on_call)?)?;

    for tool in registry.tools().await {
        writeln!(out, "for the model: {}", ToolFormat::Anthropic.define(&tool))?;
    }

    let (events, received) = mpsc::channel(64);
    let calls = [
        ToolCall::new("ask_operator", json!({"request": "tools"})).id("call_1").relay_to(events),
        ToolCall::new("ask_operator", json!({"request": "ask"})).id("call_2"),
        ToolCall::new("ask_operator", json!({"request": 7})).id("call_3"),
        ToolCall::new("on_call", json!({})).id("call_4"),
    ];
    let (outputs, shown) = tokio::join!(registry.call_all(calls), show(received, out));
    shown?;

    for output in outputs {
        // An error is for the model too: it says what to correct.
        writeln!(out, "result: {}", output.as_ref().map_or_else(ToString::to_string, |output| output.text()))?;
        // The result of a question tells the model to make this call.
        if let Some(asked) = output.ok().and_then(|output| output.outcome)
            && asked.state() == State::InputRequired
        {
            let answer = json!({"task_id": asked.task_id, "context_id": asked.context_id, "answer": "eu-north"});
            writeln!(out, "result: {}", registry.call(ToolCall::new("ask_operator", answer)).await?.text())?;
        }
    }
    Ok(())
}

/// Shows the sub-agent's tool calls as it makes them.
async fn show(mut events: mpsc::Receiver<Event>, out: &mut impl Write) -> io::Result<()> {
    while let Some(event) = events.recv().await {
        for activity in event.activities {
            if let Some(Kind::ToolCall(call)) = activity.kind {
                writeln!(out, "live: the operator calls {}", call.name)?;
            }
        }
    }
    Ok(())
}
