//! Remote agents, exposed in a version that they do not speak.

use super::*;
use crate::support::wire::{chunk, data, status, task};

async fn streamed(gateway: &Gateway, text: &str) -> Vec<Value> {
    results(request(gateway, "SendStreamingMessage", say(text)).send().await.unwrap()).await
}

#[tokio::test]
async fn a_1_0_client_talks_to_a_0_3_agent() {
    let gateway = exposing(&Peer::shared(Sdk::Python0_3).await.url(), "true").await;
    assert_eq!(streamed_answer(&streamed(&gateway, "tokens 50").await), tokens(50));
    let asked = send(&gateway, say("ask")).await;
    assert_eq!((state(&asked), &*text(&asked["status"]["message"])), ("INPUT_REQUIRED", "Which region?"));
    let done = send(&gateway, reply_to(&asked, "Europe")).await;
    assert!(state(&done) == "COMPLETED" && answer(&done).contains("Europe"), "{done}");
}

#[tokio::test]
async fn a_1_0_client_talks_to_a_0_1_agent() {
    let reply = Reply::sse([status("working"), chunk("Hello, "), chunk("world.").append(), status("completed")]);
    let agent = Script::new(Dialect::V0_1).on(Call::Stream, reply).start().await;
    let gateway = exposing(&agent.url(), "true").await;
    assert_eq!(streamed_answer(&streamed(&gateway, "hi").await), "Hello, world.");
    assert_ne!(agent.first(Call::Stream).await.body["params"]["id"], "m");
}

#[tokio::test]
async fn a_0_3_client_talks_to_a_1_0_agent() {
    let gateway = exposing(&Peer::shared(Sdk::Python1).await.url(), "true").await;
    let say = |text: &str, task_id: &Value| {
        let parts = json!([{ "kind": "text", "text": text }]);
        json!({ "message": { "kind": "message", "messageId": "m", "role": "user", "parts": parts, "taskId": task_id } })
    };
    let stream = request(&gateway, "message/stream", say("tokens 50", &Value::Null)).send().await.unwrap();
    assert_eq!(results(stream).await.iter().map(|result| text(&result["artifact"])).collect::<String>(), tokens(50));
    let asked = call(&gateway, "message/send", say("ask", &Value::Null)).await;
    assert_eq!((state(&asked), &*text(&asked["status"]["message"])), ("input-required", "Which region?"));
    let done = call(&gateway, "message/send", say("Europe", &asked["id"])).await;
    assert!(state(&done) == "completed" && answer(&done).contains("Europe"), "{done}");
}

#[tokio::test]
async fn a_0_3_client_talks_to_a_1_0_agent_that_cannot_stream() {
    let agent = Peer::without_streaming(Sdk::JavaScript1).await;
    let gateway = exposing(&agent.url(), "true").await;
    let message = json!({ "kind": "message", "messageId": "m", "role": "user", "parts": [{ "kind": "text", "text": "tokens 5" }] });
    let results =
        results(request(&gateway, "message/stream", json!({ "message": message })).send().await.unwrap()).await;
    assert_eq!(results.iter().map(|result| text(&result["artifact"])).collect::<String>(), tokens(5));
    let last = results.last().unwrap();
    assert_eq!((state(last), &last["final"]), ("completed", &json!(true)));
}

#[tokio::test]
async fn cancelling_a_waiting_task_cancels_the_agents_own() {
    let agent = Script::new(Dialect::V1_0)
        .on(Call::Stream, Reply::sse([task("working"), status("input-required")]))
        .start()
        .await;
    let gateway = exposing(&agent.url(), "true").await;
    call(&gateway, "CancelTask", id(&send(&gateway, say("hi")).await)).await;
    assert_eq!(agent.first(Call::Cancel).await.body["params"]["id"], wire::TASK_ID);
}

#[tokio::test]
async fn only_the_agents_own_words_are_in_the_answer_and_only_once() {
    let agent = ScriptedAgent::streaming(Reply::sse([
        task("working"),
        chunk("🔧 Calling tool: search").id("n").name("tool_notification_start"),
        chunk(data(json!({ "type": "tool_use", "id": "u1", "name": "spawn", "input": {} }))).id("d"),
        chunk("A sub-agent's words.").id("s").lane("u1"),
        chunk(wire::text("A thought.").metadata(json!({ "adk_thought": true }))).id("t"),
        chunk("One ").id("a").name("first"),
        chunk("two.").id("a").append(),
        chunk("One two.").id("a").name("first"),
        chunk("Three.").id("b").name("second"),
        status("completed").says("Three."),
    ]))
    .await;
    let gateway = exposing(&agent.url(), "{ share_lanes: true }").await;
    let results = streamed(&gateway, "hi").await;
    assert_eq!(streamed_answer(&results), "One two.Three.");
    assert_eq!(
        call(&gateway, "GetTask", id(&results[0]["task"])).await["artifacts"],
        json!([
            { "artifactId": "a", "name": "first", "parts": [{ "text": "One two." }] },
            { "artifactId": "b", "name": "second", "parts": [{ "text": "Three." }] },
        ])
    );
}

#[tokio::test]
async fn an_agent_that_cannot_be_reached_gives_a_failed_task_that_says_so() {
    let closed = ClosedPort::new();
    let task = send(&exposing(&closed.url(), "true").await, say("hi")).await;
    assert_eq!(state(&task), "FAILED");
    assert!(text(&task["status"]["message"]).contains("refused"), "{task}");
}
