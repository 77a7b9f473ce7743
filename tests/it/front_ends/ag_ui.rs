//! AG-UI, through its own client, which verifies the order of the events.

use super::*;

const PATH: &str = "/ag-ui/agent";

fn input(thread: &str, texts: &[&str]) -> Value {
    json!({"threadId": thread, "runId": "run", "messages": completion(texts)["messages"]})
}

async fn events(gateway: &Gateway, input: Value) -> Vec<Value> {
    EventStream::open(gateway.post(PATH, input)).await.finish().await.into_iter().map(|sent| sent.data).collect()
}

/// Some fields of each item.
fn columns(items: &Value, fields: &[&str]) -> Value {
    items
        .as_array()
        .unwrap()
        .iter()
        .map(|item| fields.iter().map(|field| item[field].clone()).collect::<Value>())
        .collect()
}

#[tokio::test]
async fn text_reasoning_tool_calls_and_sub_agents_each_have_their_own_events() {
    let agent = busy().await;
    let gateway = Gateway::before(&agent.url()).await;
    let runs = ChatClient::AgUi.chat(&gateway.url(""), json!([["go", "again"]])).await;
    let messages = json!([
        ["reasoning", "Let me see.", null, null],
        ["assistant", null, null, null],
        ["tool", "ok", "u1", null],
        ["assistant", null, null, null],
        ["tool", "ok", "u2", null],
        ["assistant", "One flight.", null, "u1"],
        ["assistant", "Two hotels.", null, "u2"],
        ["assistant", null, null, null],
        ["tool", "", "u3", null],
        ["assistant", "All booked.", null, null],
    ]);
    assert_eq!(columns(&runs[0]["messages"], &["role", "content", "toolCallId", "subagentRunId"]), messages);
    let call = json!({"name": "Task", "arguments": r#"{"subagent_type":"flights"}"#});
    assert_eq!(runs[0]["messages"][1]["toolCalls"][0]["function"], call);
    let sub_agents = json!([
        ["SUBAGENT_STARTED", "u1", "flights", "u1"],
        ["SUBAGENT_STARTED", "u2", "hotels", "u2"],
        ["SUBAGENT_FINISHED", "u1", null, null],
        ["SUBAGENT_FINISHED", "u2", null, null],
    ]);
    assert_eq!(columns(&runs[0]["subagents"], &["type", "subagentRunId", "name", "parentToolCallId"]), sub_agents);
    assert_eq!(runs[0]["tokens"], json!([7, 3]));
    // The agent uses the ids of its calls again, and the client must not take them for the earlier calls.
    assert_eq!(
        columns(&runs[1]["messages"], &["role", "content"]),
        columns(&runs[0]["messages"], &["role", "content"])
    );

    let sent = agent.received(Call::Stream);
    assert_eq!(sent[0].message()["contextId"], runs[0]["thread"]);
    assert_eq!((sent[1].text(), &sent[1].message()["contextId"]), ("again", &json!(CONTEXT_ID)), "the agent's own id");
}

#[tokio::test]
async fn a_question_is_an_interrupt_and_its_resume_answers_the_task() {
    let agent = gated();
    let gateway = Gateway::before(&agent.url()).await;
    let denial = json!({"approved": false, "reason": "Not today."});
    let runs =
        ChatClient::AgUi.chat(&gateway.url(""), json!([["ask", "north", "delete", denial, "delete", true]])).await;
    let interrupts = |run: usize| columns(&runs[run]["outcome"]["interrupts"], &["reason", "message", "toolCallId"]);
    assert_eq!(interrupts(0), json!([["input_required", "Which region?", null]]));
    assert_eq!(interrupts(2), json!([["tool_call", "Approve delete_pod with {\"pod\":\"web-1\"}?", "call-1"]]));
    assert_eq!([1, 3, 5].map(|run| runs[run]["content"].clone()), ["You said: north", "false Not today.", "true"]);
    let resumed = json!([["tool", "settled", "call-1"], ["assistant", "false Not today.", null]]);
    assert_eq!(columns(&runs[3]["messages"], &["role", "content", "toolCallId"]), resumed);
    let sent = sent_to(&agent);
    assert!(sent.iter().all(|request| request.context_id == runs[0]["thread"]));
    assert_eq!(sent[1].task_id, sent[0].task_id);
}

#[tokio::test]
async fn an_unclear_or_edited_approval_is_not_sent_and_may_be_given_again() {
    let agent = gated();
    let gateway = Gateway::before(&agent.url()).await;
    let edited = json!({"approved": true, "editedArgs": {"pod": "web-2"}});
    let runs = ChatClient::AgUi.chat(&gateway.url(""), json!([["delete", edited, "maybe", {"approved": true}]])).await;
    assert_eq!(columns(&json!(runs[1..]), &["error"]), json!([["INVALID_REQUEST"], ["INVALID_REQUEST"], [null]]));
    assert_eq!((&runs[3]["content"], agent.runs().len()), (&json!("true"), 2));
}

#[tokio::test]
async fn a_resume_is_sent_once_and_only_on_its_own_thread() {
    let agent = gated();
    let gateway = Gateway::before(&agent.url()).await;
    let asked = events(&gateway, input("one", &["ask"])).await.pop().unwrap();
    let resume =
        json!([{"interruptId": asked["outcome"]["interrupts"][0]["id"], "status": "resolved", "payload": "north"}]);
    for (thread, ending) in [("other", "RUN_ERROR"), ("one", "RUN_FINISHED"), ("one", "RUN_ERROR")] {
        let last = events(&gateway, with(input(thread, &[]), "resume", resume.clone())).await.pop().unwrap();
        assert_eq!(last["type"], ending, "{last}");
    }
    assert_eq!(agent.runs().len(), 2);
}

#[tokio::test]
async fn an_unknown_thread_carries_its_history_with_its_files_and_the_applications_state() {
    let agent = ScriptedAgent::streaming(Reply::sse([status("completed").says("ok")])).await;
    let gateway = Gateway::before(&agent.url()).await;
    let mut input = with(input("one", &["hi", "Hello", ""]), "forwardedProps", json!({"plan": "pro"}));
    input["messages"][2]["content"] =
        json!([{"type": "image", "source": {"type": "data", "value": "AP8=", "mimeType": "image/png"}}]);
    events(&gateway, input).await;
    let sent = agent.first(Call::Stream).await;
    assert!(sent.text().contains(r#"{"role":"assistant","content":"Hello"}"#), "{}", sent.text());
    assert_eq!(sent.message()["parts"][1], json!({"raw": "AP8=", "mediaType": "image/png"}));
    assert_eq!(sent.message()["metadata"]["ag-ui"], json!({"forwardedProps": {"plan": "pro"}}));
}

#[tokio::test]
async fn an_input_that_cannot_be_run_is_refused_with_its_cause() {
    let agent = gated();
    let gateway = Gateway::before(&agent.url()).await;
    for (input, words) in [
        (json!({"runId": "r", "messages": []}), "missing field `threadId`"),
        (input("", &["hi"]), "`threadId` must have"),
        (input("one", &["hi", "Hello"]), "must end with a message of the user"),
        (with(input("one", &[]), "messages", json!([{"role": "robot"}])), "`messages[0].role`"),
        (with(input("one", &[]), "resume", json!([{"interruptId": "i", "status": "done"}])), "resume[0].status"),
    ] {
        let (status, reply) = fetch(gateway.post(PATH, input)).await;
        assert!(status == 400 && reply["error"]["message"].as_str().unwrap().contains(words), "{status} {reply}");
    }
    assert_eq!(agent.runs().len(), 0);
}

#[tokio::test]
async fn cancelling_an_interrupt_withdraws_its_question_and_frees_the_thread() {
    let agent = Script::new(Dialect::V1_0)
        .on(Call::Stream, Reply::sse([task("working"), status("input-required").says("Where?")]))
        .on(Call::Stream, Reply::sse([status("completed").says("ok")]));
    let agent = agent.start().await;
    let gateway = Gateway::before(&agent.url()).await;
    let runs = ChatClient::AgUi.chat(&gateway.url(""), json!([["go", {"status": "cancelled"}, "other"]])).await;
    assert_eq!((&runs[1]["outcome"], &runs[2]["content"]), (&json!({"type": "cancelled"}), &json!("ok")));
    assert_eq!(agent.first(Call::Cancel).await.body["params"]["id"], TASK_ID);
    assert_eq!(agent.received(Call::Stream)[1].message()["taskId"], Value::Null);
}
