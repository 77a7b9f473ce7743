//! Over MCP, a question goes to the person in a form.

use serde_json::{Value, json};

use crate::approvals::{gated, supervising};
use crate::mcp::{clients, rpc};
use crate::replicas::pair;
use crate::support::wire::*;
use crate::support::*;

fn calling(name: &str, text: &str, replies: Value) -> Value {
    json!({"name": name, "arguments": {"request": text}, "replies": replies})
}

fn accept(content: Value) -> Value {
    json!({"action": "accept", "content": content})
}

fn text(reply: &Value) -> &str {
    reply["result"]["content"][0]["text"].as_str().unwrap_or_else(|| panic!("{reply}"))
}

async fn inbox(gateway: &Gateway) -> Vec<Value> {
    fetch(gateway.get("/v1/questions")).await.1["questions"].as_array().cloned().unwrap_or_default()
}

#[tokio::test]
async fn the_person_approves_denies_or_leaves_open_in_every_version_and_transport() {
    let agent = gated();
    let gateway = Gateway::before(&agent.url()).await;
    let check = |replies| json!({"name": "check_delegation", "arguments": {"delegation_id": "$delegation_id", "wait_seconds": 50}, "replies": replies});
    let mut quiet = calling("agent", "go", json!([accept(json!({"approve": false, "reason": "No."}))]));
    quiet["quiet"] = true.into();
    let calls = json!([
        calling("agent", "go", json!([accept(json!({"approve": true}))])),
        quiet,
        calling("agent", "go", json!([{"action": "decline"}])),
        calling("agent", "go", json!([{"action": "cancel"}])),
        {"name": "start_delegation", "arguments": {"agent": "agent", "message": "go"}},
        check(json!([{"action": "cancel"}])),
        check(json!([accept(json!({"approve": true}))])),
    ]);
    for mut client in clients(&gateway, &agent.url(), calls) {
        let [_, approved, denied, declined, dismissed, _, left, checked] =
            json_lines(&mut client).await.try_into().unwrap();
        assert_eq!([&approved, &denied, &declined].map(text), ["true", "false No.", "false"], "{client:?}");
        let form = &approved["forms"][0];
        assert!(form["message"].as_str().unwrap().contains(r#"delete_pod with {"pod":"web-1"}"#), "{form}");
        assert_eq!(form["requestedSchema"]["required"], json!(["approve"]));
        for open in [&dismissed, &left] {
            assert!(
                text(open).contains("A person must decide") && open["forms"].as_array().unwrap().len() == 1,
                "{open}"
            );
        }
        assert_eq!(checked["result"]["structuredContent"]["text"], "true", "{checked}");
    }
    assert_eq!(inbox(&gateway).await.len(), 2, "the two that were dismissed over HTTP");
    assert_eq!(agent.runs().len(), 4 * 9);
}

#[tokio::test]
async fn the_person_answers_plain_questions_in_turn_and_is_never_asked_to_sign_in() {
    let url = Peer::shared(Sdk::Python1).await.url();
    let gateway = Gateway::before(&url).await;
    let calls = json!([
        calling("agent", "ask", json!([accept(json!({"answer": "ask"})), accept(json!({"answer": "EU"}))])),
        calling("agent", "ask", json!([{"action": "decline"}])),
        calling("agent", "auth", json!([])),
    ]);
    for mut client in clients(&gateway, &url, calls) {
        let [_, answered, declined, auth] = json_lines(&mut client).await.try_into().unwrap();
        assert_eq!(text(&answered), "echo: EU", "{client:?}");
        assert_eq!(declined["result"]["structuredContent"]["question"], "Which region?");
        assert_eq!(
            (&auth["result"]["structuredContent"]["state"], &auth["forms"]),
            (&json!("auth-required"), &json!([]))
        );
    }
}

#[tokio::test]
async fn a_question_for_which_the_work_waits_reaches_the_person_from_any_lane() {
    let agent = gated();
    let tools = "tools: { agent: { agent: agent }, top: { agent: top }, mute: { agent: top, mode: synchronous } }";
    let (gateway, _top) = supervising(&agent, tools).await;
    let (yes, no) = (accept(json!({"approve": true})), json!({"action": "decline"}));
    let calls = json!([
        calling("agent", "go", json!([yes])),
        calling("top", "agent one\nagent two", json!([yes, no])),
        calling("mute", "agent go", json!([no])),
    ]);
    for mode in ["auto", "legacy"] {
        let [_, own, two, mute] =
            json_lines(mcp_client(mode, calls.clone()).arg(gateway.url("/mcp"))).await.try_into().unwrap();
        assert_eq!([&own, &mute].map(text), ["true", "false"], "{mode}");
        assert!(text(&two).contains("true") && text(&two).contains("false"), "{two}");
    }
}

#[tokio::test]
async fn only_an_approver_is_shown_a_form() {
    let agent = gated();
    let callers = "callers: { app: { loopback: true, agents: ['*'] }, oncall: { api_keys: [oncall-0123456789abcdef], agents: [] } }";
    let gateway =
        Gateway::start(&format!("agents: {{ agent: {{ url: '{}', approvers: [oncall] }} }}\n{callers}", agent.url()))
            .await;
    for mode in ["auto", "legacy"] {
        let calls = json!([calling("agent", "go", json!([accept(json!({"approve": true}))]))]);
        let told = json_lines(mcp_client(mode, calls).arg(gateway.url("/mcp"))).await.remove(1);
        assert!(text(&told).contains("A person must decide") && told["forms"] == json!([]), "{told}");

        let id = format!("baton-form/{0}/{0}", told["result"]["_meta"]["baton/delegationId"].as_str().unwrap());
        assert_eq!(fetch(rpc(&gateway, json!({"id": id, "result": accept(json!({"approve": true}))}))).await.0, 409);
    }
    assert_eq!(agent.runs().len(), 2);
}

/// Calls `agent` with the older handshake, and reads up to the form.
async fn form_from(gateway: &Gateway) -> (EventStream, Value) {
    let (capabilities, client) = (json!({"elicitation": {}}), json!({"name": "t", "version": "1"}));
    let hello = json!({"protocolVersion": "2025-06-18", "capabilities": capabilities, "clientInfo": client});
    let welcome = rpc(gateway, json!({"id": 0, "method": "initialize", "params": hello})).send().await.unwrap();
    let call =
        rpc(gateway, json!({"id": 1, "method": "tools/call", "params": {"name": "agent", "arguments": {"q": "go"}}}));
    let mut stream = EventStream::open(call.header("mcp-session-id", &welcome.headers()["mcp-session-id"])).await;
    let form = stream.next().await.unwrap().data;
    assert_eq!(form["method"], "elicitation/create");
    (stream, form["id"].clone())
}

async fn reply(gateway: &Gateway, id: &Value, result: Value) -> u16 {
    rpc(gateway, json!({"id": id, "result": result})).send().await.unwrap().status().as_u16()
}

#[tokio::test]
async fn any_replica_takes_the_reply_to_a_form_even_after_its_call_has_died() {
    let (agent, valkey) = (gated(), Valkey::start().await);
    let (mut first, second) = pair(&valkey.url(), "10s", &[("agent", agent.url())]).await;
    let yes = || accept(json!({"approve": true}));
    let (stream, id) = form_from(&first).await;
    assert_eq!(reply(&second, &id, yes()).await, 202);
    assert_eq!(text(&stream.finish().await.pop().unwrap().data), "true");
    assert_eq!(reply(&second, &id, yes()).await, 409);

    let (stream, id) = form_from(&first).await;
    assert_eq!(reply(&second, &id, json!({"action": "cancel"})).await, 202);
    assert!(text(&stream.finish().await.pop().unwrap().data).contains("A person must decide"));

    let (stream, id) = form_from(&first).await;
    drop(stream);
    first.terminate().await;
    assert_eq!(reply(&second, &id, yes()).await, 202);
    until("the approved run", || agent.runs().len() == 5).await;
    assert_eq!(inbox(&second).await.len(), 1);
}

#[tokio::test]
async fn an_answer_from_the_inbox_takes_the_form_back_and_the_call_goes_on() {
    let agent = gated();
    let gateway = Gateway::before(&agent.url()).await;
    let (stream, id) = form_from(&gateway).await;
    let path = format!("/v1/questions/{}:answer", inbox(&gateway).await[0]["id"].as_str().unwrap());
    fetch(gateway.post(&path, json!({"decision": {"approve": true}}))).await;
    let sent = stream.finish().await;
    assert_eq!(
        (&sent[0].data["method"], &sent[0].data["params"]["requestId"]),
        (&json!("notifications/cancelled"), &id)
    );
    assert_eq!(text(&sent[1].data), "true");
}

#[tokio::test]
async fn the_turn_after_a_form_has_the_tools_headers_and_ends_with_its_call() {
    let asks = || Reply::sse([task("working"), status("input-required").says("Where?")]);
    let works = || Reply::sse([status("working")]).hold();
    let script = Script::new(Dialect::V1_0).on(Call::Get, Reply::json(task("input-required").says("Where?")));
    let script =
        script.on_with(Call::Stream, move |sent: &Received| if sent.text() == "go" { asks() } else { works() });
    let agent = script.start().await;
    let tools = "tools: { agent: { agent: agent, headers: { x-team: travel } } }";
    let gateway = Gateway::start(&format!("agents: {{ agent: {{ url: '{}' }} }}\n{tools}", agent.url())).await;
    let (stream, id) = form_from(&gateway).await;
    assert_eq!(reply(&gateway, &id, accept(json!({"answer": "Oslo"}))).await, 202);
    until("the answer", || agent.messages() == 2).await;
    let answer = agent.received(Call::Stream).pop().unwrap();
    assert_eq!((answer.text(), answer.header("x-team")), ("Oslo", Some("travel")));
    drop(stream);
    agent.first(Call::Cancel).await;
}
