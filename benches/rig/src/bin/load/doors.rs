//! What each door that streams over HTTP is sent, and where its events have the answer.

use baton_bench::Result;
use baton_bench::script::Script;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::Plan;
use crate::answer::Answer;

const MCP_VERSION: &str = "2026-07-28";

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Door {
    Http,
    Openai,
    AgUi,
    A2a,
    Mcp,
}

/// What a stream has said so far, beside its tokens.
#[derive(Default)]
pub struct Reading {
    sequence: u64,
    pub completed: bool,
    /// The whole answer, from a door that repeats it at the end.
    pub whole: Option<String>,
}

impl Door {
    /// The path and the body.
    pub fn request(self, plan: &Plan, script: Script) -> Result<(String, Value)> {
        let (agent, text, id) = (plan.agent(), script.text()?, format!("{:032x}", script.nonce));
        let rpc = |method: &str, params: Value| json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        let (path, body) = match self {
            Door::Http => (format!("/v1/agents/{agent}:stream"), json!({"text": text, "detach": plan.detach})),
            Door::Openai => {
                let messages = json!([{"role": "user", "content": text}]);
                ("/v1/chat/completions".into(), json!({"model": agent, "stream": true, "messages": messages}))
            }
            Door::AgUi => {
                let messages = json!([{"id": id, "role": "user", "content": text}]);
                (format!("/ag-ui/{agent}"), json!({"threadId": id, "runId": id, "messages": messages}))
            }
            Door::A2a => {
                let message = json!({"messageId": id, "role": "ROLE_USER", "parts": [{"text": text}]});
                (format!("/a2a/{agent}"), rpc("SendStreamingMessage", json!({"message": message})))
            }
            Door::Mcp => {
                let meta = json!({
                    "progressToken": 1,
                    "io.modelcontextprotocol/protocolVersion": MCP_VERSION,
                    "io.modelcontextprotocol/clientCapabilities": {},
                });
                (
                    "/mcp".into(),
                    rpc("tools/call", json!({"name": agent, "arguments": {"message": text}, "_meta": meta})),
                )
            }
        };
        Ok((plan.path.clone().unwrap_or(path), body))
    }

    pub fn headers(self, plan: &Plan) -> Vec<(&'static str, &str)> {
        match self {
            Door::Http | Door::Openai | Door::AgUi => Vec::new(),
            Door::A2a => vec![("a2a-version", "1.0")],
            Door::Mcp => vec![
                ("accept", "application/json, text/event-stream"),
                ("mcp-protocol-version", MCP_VERSION),
                ("mcp-method", "tools/call"),
                ("mcp-name", plan.agent()),
            ],
        }
    }

    /// Takes one event's data.
    pub fn read(self, data: &str, reading: &mut Reading, answer: &mut Answer<'_>) -> Result {
        match self {
            Door::Http => http(data, reading, answer),
            Door::Openai => openai(data, reading, answer),
            Door::AgUi => ag_ui(data, reading, answer),
            Door::A2a => a2a(data, reading, answer),
            Door::Mcp => mcp(data, reading, answer),
        }
    }
}

#[derive(Deserialize)]
struct Text<'a> {
    text: &'a str,
}

fn http(data: &str, reading: &mut Reading, answer: &mut Answer<'_>) -> Result {
    #[derive(Deserialize)]
    struct Event<'a> {
        sequence: &'a str,
        #[serde(default)]
        activities: Vec<Activity<'a>>,
        outcome: Option<Outcome<'a>>,
    }
    #[derive(Deserialize)]
    struct Activity<'a> {
        #[serde(borrow)]
        text: Text<'a>,
    }
    #[derive(Deserialize)]
    struct Outcome<'a> {
        state: &'a str,
        text: String,
    }
    let event: Event = serde_json::from_str(data)?;
    reading.sequence += 1;
    if event.sequence.parse::<u64>()? != reading.sequence {
        return Err(format!("event {} was due", reading.sequence).into());
    }
    if let Some(outcome) = event.outcome {
        (reading.completed, reading.whole) = (outcome.state == "STATE_COMPLETED", Some(outcome.text));
    }
    event.activities.iter().try_for_each(|activity| answer.take(activity.text.text))
}

fn openai(data: &str, reading: &mut Reading, answer: &mut Answer<'_>) -> Result {
    #[derive(Deserialize)]
    struct Chunk<'a> {
        #[serde(borrow)]
        choices: [Choice<'a>; 1],
    }
    #[derive(Deserialize)]
    struct Choice<'a> {
        delta: Delta<'a>,
        finish_reason: Option<&'a str>,
    }
    #[derive(Deserialize)]
    struct Delta<'a> {
        #[serde(default)]
        content: &'a str,
    }
    if data == "[DONE]" {
        return Ok(());
    }
    let [choice] = serde_json::from_str::<Chunk>(data)?.choices;
    reading.completed = choice.finish_reason == Some("stop");
    answer.take(choice.delta.content)
}

fn ag_ui(data: &str, reading: &mut Reading, answer: &mut Answer<'_>) -> Result {
    #[derive(Deserialize)]
    struct Event<'a> {
        r#type: &'a str,
        #[serde(default)]
        delta: &'a str,
    }
    let event: Event = serde_json::from_str(data)?;
    reading.completed = event.r#type == "RUN_FINISHED";
    match event.r#type {
        "TEXT_MESSAGE_CONTENT" => answer.take(event.delta),
        "RUN_STARTED" | "TEXT_MESSAGE_START" | "TEXT_MESSAGE_END" | "RUN_FINISHED" => Ok(()),
        _ => Err("the event is unexpected".into()),
    }
}

fn a2a(data: &str, reading: &mut Reading, answer: &mut Answer<'_>) -> Result {
    #[derive(Deserialize)]
    struct Reply<'a> {
        #[serde(borrow)]
        result: Event<'a>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase", bound = "'de: 'a")]
    enum Event<'a> {
        Task(IgnoredAny),
        StatusUpdate { status: Status<'a> },
        ArtifactUpdate { artifact: Artifact<'a> },
    }
    #[derive(Deserialize)]
    struct Status<'a> {
        state: &'a str,
    }
    #[derive(Deserialize)]
    struct Artifact<'a> {
        #[serde(borrow)]
        parts: [Text<'a>; 1],
    }
    match serde_json::from_str::<Reply>(data)?.result {
        Event::Task(_) => {}
        Event::StatusUpdate { status } => reading.completed = status.state == "TASK_STATE_COMPLETED",
        Event::ArtifactUpdate { artifact } => answer.take(artifact.parts[0].text)?,
    }
    Ok(())
}

fn mcp(data: &str, reading: &mut Reading, answer: &mut Answer<'_>) -> Result {
    #[derive(Deserialize)]
    struct Message<'a> {
        #[serde(borrow)]
        params: Option<Progress<'a>>,
        result: Option<Value>,
    }
    #[derive(Deserialize)]
    struct Progress<'a> {
        message: &'a str,
    }
    match serde_json::from_str(data)? {
        Message { params: Some(progress), .. } => answer.take(progress.message),
        Message { result: Some(result), .. } => {
            reading.completed = result["isError"] == false;
            reading.whole = Some(result["content"][0]["text"].as_str().ok_or("the result has no text")?.into());
            Ok(())
        }
        _ => Err("the message is unexpected".into()),
    }
}
