//! The same scenarios through every door give the same events.

use baton::proto::Event;
use baton::{SubAgentToolBuilder, ToolCall, ToolRegistry};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::support::wire::*;
use crate::support::*;

/// What a door gave: its events, and the reason of the error that it ended with.
#[derive(Debug, PartialEq)]
struct Seen {
    events: Vec<Value>,
    error: Option<String>,
}

impl Seen {
    fn new(events: impl IntoIterator<Item = Value>, error: Option<String>) -> Seen {
        Seen { events: events.into_iter().map(comparable).collect(), error }
    }

    fn of(transcript: &Transcript) -> Seen {
        let error = transcript.error.as_ref().map(|status| error_info(status).reason);
        Seen::new(transcript.events.iter().map(|event| json!(event)), error)
    }
}

/// Blanks the times and the ids that are new in every run.
fn comparable(value: Value) -> Value {
    match value {
        Value::String(text) if uuid::Uuid::try_parse(text.trim_start_matches("message-")).is_ok() => "an id".into(),
        Value::Array(items) => items.into_iter().map(comparable).collect(),
        Value::Object(members) => {
            let kept =
                members.into_iter().filter(|(key, _)| !["time", "timestamp", "messageId"].contains(&key.as_str()));
            kept.map(|(key, value)| (key, comparable(value))).collect()
        }
        other => other,
    }
}

async fn over_http(gateway: &Gateway, path: &str, body: Value, event_in: fn(Value) -> Option<Value>) -> Seen {
    let mut sent = EventStream::open(gateway.post(path, body)).await.finish().await;
    let error = sent.pop_if(|last| last.name == "error");
    let reason = error.map(|error| error.data["error"]["reason"].as_str().unwrap().to_owned());
    Seen::new(sent.into_iter().filter_map(|sent| event_in(sent.data)), reason)
}

async fn in_process(url: &str, text: &str) -> (Seen, Option<Value>) {
    let mut registry = ToolRegistry::new();
    registry.register(SubAgentToolBuilder::new("agent", url, "agent").build().unwrap()).unwrap();
    let (sender, mut receiver) = mpsc::channel::<Event>(1);
    let mut events = Vec::new();
    let reading = async {
        while let Some(event) = receiver.recv().await {
            events.push(json!(event));
        }
    };
    let calling = registry.call(ToolCall::new("agent", json!({"request": text})).relay_to(sender));
    let (output, ()) = within("the registry", async { tokio::join!(calling, reading) }).await;
    let error = output.as_ref().err().map(|error| error.reason().name().to_owned());
    (Seen::new(events, error), output.ok().map(|output| comparable(output.value)))
}

/// A chat shows the answer, its files and the question, or else fails for the same reason.
fn assert_chat_shows(client: ChatClient, reply: &Value, transcript: &Transcript) {
    let outcome = transcript.outcome();
    assert_eq!(reply["error"].as_str(), outcome.error.as_ref().map(|error| &*error.reason), "{client:?}");
    let Some(content) = reply["content"].as_str() else { return };
    let files = outcome.artifacts.iter().flat_map(|artifact| &artifact.parts).filter(|part| part.as_text().is_none());
    let rest = content.strip_prefix(&outcome.text).and_then(|rest| rest.strip_suffix(&outcome.question)).unwrap();
    assert_eq!(rest.split("\n\n").filter(|block| !block.is_empty()).count(), files.count(), "{client:?}: {content}");
    let activity = if client == ChatClient::AgUi { &reply["messages"] } else { &reply["reasoning"] }.to_string();
    assert!(transcript.tool_calls("").iter().all(|call| activity.contains(&call.name)), "{client:?}: {activity}");
    if client == ChatClient::AgUi {
        assert_eq!(reply["subagents"].as_array().unwrap().len(), 2 * transcript.lanes().len(), "{reply}");
        assert_eq!(reply["outcome"]["type"] == "interrupt", !outcome.question.is_empty(), "{reply}");
    }
}

/// Runs each text through every door, and returns what gRPC gave.
async fn through_every_door(url: &str, texts: &[&str]) -> Vec<Transcript> {
    let gateway = Gateway::before(url).await;
    let calls = texts.iter().map(|text| json!({"name": "agent", "arguments": {"request": text}})).collect();
    let over_mcp = json_lines(mcp_client("auto", calls).arg(gateway.url("/mcp"))).await;
    assert_eq!(over_mcp.len(), 1 + texts.len());
    let mut transcripts = Vec::new();
    for (text, mcp) in texts.iter().zip(&over_mcp[1..]) {
        let transcript = gateway.stream(ask("agent", text)).await;
        transcript.checked();
        let expected = Seen::of(&transcript);

        let http = over_http(&gateway, "/v1/agents/agent:stream", json!({"text": text}), Some).await;
        assert_eq!(http, expected, "{text} over HTTP");

        let (tool, response) = gateway.stream_tool(tool_call("agent", json!({"request": text}))).await;
        assert_eq!(Seen::of(&tool), expected, "{text} as a tool");
        assert_eq!(response.is_some(), expected.error.is_none(), "{text} has a result unless it broke");

        let body = json!({"arguments": {"request": text}});
        let http_tool = over_http(&gateway, "/v1/tools/agent:stream", body, |data| data.get("event").cloned()).await;
        assert_eq!(http_tool, expected, "{text} as a tool over HTTP");

        let (library, value) = Box::pin(in_process(url, text)).await;
        assert_eq!(library, expected, "{text} in the registry");
        let result = response.as_ref().map(|response| comparable(serde_json::from_str(&response.result).unwrap()));
        // What to do next quotes the task's id.
        let without_next = |result: Option<Value>| {
            result.map(|mut result| (result.get_mut("next").map(Value::take).is_some(), result))
        };
        assert_eq!(without_next(value), without_next(result), "the result of {text} in the registry");

        // MCP carries a call's activities, and ends with its result.
        let until_outcome = transcript.events.iter().position(|event| event.outcome().is_some()).unwrap();
        let activities = transcript.events[..=until_outcome]
            .iter()
            .flat_map(|event| event.activities.iter().map(|activity| comparable(json!([event.lane_id, activity]))));
        let metas = mcp["progress"].as_array().unwrap().iter().map(|notice| &notice["_meta"]);
        let noticed = metas.map(|meta| comparable(json!([meta["baton/laneId"], meta["baton/activity"]])));
        assert_eq!(noticed.collect::<Vec<_>>(), activities.collect::<Vec<_>>(), "{text} over MCP");
        assert_eq!(mcp["result"]["_meta"]["baton/reason"], json!(expected.error), "{text} over MCP");
        assert_eq!(mcp["result"]["isError"], response.is_none_or(|response| response.is_error), "{text} over MCP");
        transcripts.push(transcript);
    }
    for client in [ChatClient::Python(true), ChatClient::Node(false), ChatClient::AgUi] {
        let replies = client.chat(&gateway.url(""), texts.iter().map(|text| json!([text])).collect()).await;
        assert_eq!(replies.len(), texts.len());
        replies.iter().zip(&transcripts).for_each(|(reply, transcript)| assert_chat_shows(client, reply, transcript));
    }
    transcripts
}

#[tokio::test]
async fn a_real_agent_looks_the_same_through_every_door() {
    let agent = Peer::shared(Sdk::Python1).await;
    let texts = ["tokens 20", "tools", "ask", "auth", "fail", "reject", "message", "files", "crash"];
    let seen = through_every_door(&agent.url(), &texts).await;
    assert_eq!(seen[0].answer(), tokens(20));
    assert_eq!(seen[1].tool_calls("").len(), 1);
    assert_eq!(seen[2].outcome().question, "Which region?");
    assert_eq!(error_info(seen[8].status()).reason, "AGENT_ERROR");
}

#[tokio::test]
async fn background_lanes_follow_the_result_through_every_door() {
    let spawn = json!({"type": "tool_use", "id": "u1", "name": "research", "input": {"run_in_background": true}});
    let agent = ScriptedAgent::streaming(Reply::sse([
        task("working"),
        status("working").says(data(spawn)),
        chunk("early ").id("r").lane("u1"),
        chunk("main"),
        status("completed"),
        chunk("late").id("r").append().lane("u1"),
        status("completed").lane("u1"),
    ]))
    .await;
    let seen = through_every_door(&agent.url(), &["go"]).await;
    assert_eq!((seen[0].answer(), seen[0].answer_in("u1")), ("main".into(), "early late".into()));
}
