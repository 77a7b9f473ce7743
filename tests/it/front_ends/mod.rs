//! The doors for chat front ends.

mod ag_ui;
mod inbox;
mod outages;
mod recognition;
mod replies;
mod retries;

use baton::proto::run_response::Kind;
use baton::proto::{ApprovalRequest, Decision, Message, ToolCall};
use serde_json::{Value, json};

use crate::support::wire::*;
use crate::support::*;

const COMPLETIONS: &str = "/v1/chat/completions";

/// A request whose messages are the user's and the assistant's in turn.
fn completion(texts: &[&str]) -> Value {
    let messages = texts.iter().zip(["user", "assistant"].iter().cycle());
    json!({"model": "agent", "messages": messages.map(|(text, role)| json!({"role": role, "content": text})).collect::<Vec<_>>()})
}

fn with(mut body: Value, field: &str, value: impl Into<Value>) -> Value {
    body[field] = value.into();
    body
}

async fn complete(gateway: &Gateway, body: Value) -> Value {
    let (status, reply) = fetch(gateway.post(COMPLETIONS, body)).await;
    assert_eq!(status, 200, "{reply}");
    reply
}

fn content(reply: &Value) -> &str {
    reply["choices"][0]["message"]["content"].as_str().unwrap()
}

/// Asks to approve a call after `delete`, asks a question after `ask`, and otherwise says what it was told.
fn gated() -> Internal {
    Internal::start(async |run: Run| match (&run.request.decision, run.request.text.as_str()) {
        (Some(Decision { approve, reason, .. }), _) => {
            run.result("call-1", "\"settled\"");
            run.text(format!("{approve} {reason}").trim());
        }
        (None, "delete") => {
            let call =
                ToolCall { id: "call-1".into(), name: "delete_pod".into(), arguments: r#"{"pod":"web-1"}"#.into() };
            run.step(Kind::ApprovalRequest(ApprovalRequest { approvals: vec![call], question: String::new() }));
        }
        (None, "ask") => run.step(Kind::Question("Which region?".into())),
        (None, text) => run.text(&format!("You said: {text}")),
    })
}

/// The messages that an agent has been sent.
fn sent_to(agent: &Internal) -> Vec<Message> {
    agent.runs().into_iter().map(|run| run.request.message.unwrap()).collect()
}

/// Thinks, has two sub-agents speak at once, calls a tool that never returns, and answers.
async fn busy() -> ScriptedAgent {
    let spawn = |id: &str, name: &str| {
        status("working")
            .says(data(json!({"type": "tool_use", "id": id, "name": "Task", "input": {"subagent_type": name}})))
    };
    let result =
        |id: &str| status("working").says(data(json!({"type": "tool_result", "tool_use_id": id, "content": "ok"})));
    ScriptedAgent::streaming(Reply::sse([
        task("working"),
        status("working").says(data(json!({"type": "thinking", "thinking": "Let me see."}))),
        spawn("u1", "flights"),
        spawn("u2", "hotels"),
        chunk("One ").id("f").lane("u1"),
        chunk("Two ").id("h").lane("u2"),
        chunk("flight.").id("f").append().lane("u1"),
        chunk("hotels.").id("h").append().lane("u2"),
        result("u1"),
        result("u2"),
        status("working").says(data(json!({"type": "tool_use", "id": "u3", "name": "notify", "input": {}}))),
        chunk("All "),
        chunk("booked.").append(),
        status("completed").metadata(json!({"usage": {"input_tokens": 7, "output_tokens": 3}})),
    ]))
    .await
}
