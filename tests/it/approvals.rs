//! One way to approve, through every door. What each framework is sent is tested beside the timeline, and live in
//! `frameworks`.

use baton::proto::run_response::Kind;
use baton::proto::{
    ApprovalRequest, CallToolRequest, Decision, DelegateRequest, ListDelegationsRequest, Outcome, State, ToolCall,
};
use baton::{SubAgentToolBuilder, ToolRegistry};
use serde_json::{Value, json};

use crate::support::wire::{data, status, task};
use crate::support::*;

const QUESTION: &str = "They restart.\nApprove delete_pod with {\"pod\":\"web-1\"}?\nApprove drain?";

/// Asks for two approvals, and then says what it was told.
pub(crate) fn gated() -> Internal {
    Internal::start(async |run: Run| match &run.request.decision {
        Some(Decision { approve, reason, .. }) => run.text(format!("{approve} {reason}").trim()),
        None => {
            let call = |name: &str, json: &str| ToolCall { id: name.into(), name: name.into(), arguments: json.into() };
            let approvals = vec![call("delete_pod", r#"{"pod":"web-1"}"#), call("drain", "")];
            run.step(Kind::ApprovalRequest(ApprovalRequest { approvals, question: "They restart.".into() }));
        }
    })
}

/// A gateway where `agent` waits for its answers, and `top` is a supervisor that hands each line `agent TEXT` to it.
pub(crate) async fn supervising(agent: &Internal, more: &str) -> (Gateway, (Peer, Proxy)) {
    let door = Proxy::unconnected().await;
    let top = Peer::spawn(python(Python::Sdk1, "tests/interop/supervisor.py").arg(door.address.to_string())).await;
    let agents = format!("top: {{ url: '{}' }}, agent: {{ url: '{}', wait_for_answer: true }}", top.url(), agent.url());
    let gateway = Gateway::start(&format!("agents: {{ {agents} }}\n{more}")).await;
    door.point_at(Some(gateway.grpc));
    (gateway, (top, door))
}

async fn asked(gateway: &Gateway) -> Outcome {
    gateway.stream(ask("agent", "go")).await.checked().clone()
}

pub(crate) fn deciding(asked: &Outcome, approve: bool, reason: &str) -> DelegateRequest {
    let (task_id, context_id) = (asked.task_id.clone(), asked.context_id.clone());
    let waiting = asked.input_request.iter().flat_map(|request| &request.approvals);
    let call_ids = waiting.map(|call| call.id.clone()).collect();
    let decision = Some(Decision { approve, reason: reason.into(), call_ids });
    DelegateRequest { task_id, context_id, decision, ..ask("agent", "") }
}

async fn approves_and_denies(gateway: &Gateway) {
    for (approve, reason, answer) in [(true, "", "true"), (false, "Not today.", "false Not today.")] {
        let asked = asked(gateway).await;
        assert_eq!((asked.state(), &*asked.question), (State::InputRequired, QUESTION));
        let approvals = &asked.input_request.as_ref().unwrap().approvals;
        let gated: Vec<_> = approvals.iter().map(|call| (&*call.name, &*call.arguments)).collect();
        assert_eq!(gated, [("delete_pod", r#"{"pod":"web-1"}"#), ("drain", "")]);
        assert_eq!(gateway.stream(deciding(&asked, approve, reason)).await.checked().text, answer);
    }
}

#[tokio::test]
async fn an_internal_agent_asks_for_an_approval_and_reads_the_decision() {
    let agent = gated();
    approves_and_denies(&Gateway::before(&agent.url()).await).await;
    let denied = agent.runs().pop().unwrap().request;
    assert_eq!(denied.text, "No, denied. Not today.");
    assert_eq!(json!(denied.history[1].parts[1])["data"]["approvals"][0]["name"], "delete_pod");
}

#[tokio::test]
async fn an_approval_and_its_decision_cross_another_gateway() {
    let agent = gated();
    let sidecar = Gateway::start(&format!("agents: {{ own: {{ url: '{}', expose: true }} }}", agent.url())).await;
    approves_and_denies(&Gateway::before(&sidecar.url("/a2a/own")).await).await;
}

#[tokio::test]
async fn a_program_decides_over_http_and_through_tools() {
    let agent = gated();
    let gateway = Gateway::before(&agent.url()).await;
    let (_, first) = fetch(gateway.post("/v1/agents/agent:delegate", json!({"text": "go"}))).await;
    assert_eq!(first["outcome"]["inputRequest"]["approvals"][0]["arguments"], json!({"pod": "web-1"}));
    let body = json!({"taskId": first["taskId"], "decision": {"approve": true}, "text": "Go."});
    assert_eq!(fetch(gateway.post("/v1/agents/agent:delegate", body)).await.1["outcome"]["text"], "true Go.");

    let told = gateway.call_tool(tool_call("agent", json!({"request": "go"}))).await.unwrap();
    let next = serde_json::from_str::<Value>(&told.result).unwrap()["next"].to_string();
    assert!(
        next.contains(&format!("baton answer {} --approve", told.delegation_id)) && !next.contains("task_id"),
        "{next}"
    );
    let (task_id, decision) = (told.outcome.unwrap().task_id, Some(Decision::default()));
    let by_program = CallToolRequest { task_id, decision, ..tool_call("agent", json!({})) };
    assert_eq!(gateway.call_tool(by_program).await.unwrap().result, r#""false""#);

    let DelegateRequest { task_id, decision, .. } = deciding(&asked(&gateway).await, true, "");
    let start = CallToolRequest { task_id, decision, ..tool_call("start_delegation", json!({"agent": "agent"})) };
    let started = gateway.call_tool(start).await.unwrap();
    assert_eq!(gateway.watch(&started.delegation_id, 0).await.finish().await.checked().text, "true");
}

#[tokio::test]
async fn a_model_is_offered_no_way_to_approve_and_finds_none() {
    let agent = gated();
    let gateway = Gateway::before(&agent.url()).await;
    let asked = asked(&gateway).await;
    let (task, context) = (&asked.task_id, &asked.context_id);
    let attempts = [
        ("agent", json!({"task_id": task, "context_id": context, "decision": "approve"})),
        ("agent", json!({"task_id": task, "context_id": context, "answer": "yes"})),
        ("agent", json!({"task_id": task, "answer": "yes"})),
        ("agent", json!({"context_id": context, "message": "yes"})),
        ("start_delegation", json!({"agent": "agent", "task_id": task, "decision": "approve"})),
        ("start_delegation", json!({"agent": "agent", "task_id": task, "message": "yes"})),
        ("start_delegation", json!({"agent": "agent", "context_id": context, "message": "yes"})),
    ];
    let calls = attempts.iter().map(|(name, arguments)| json!({"name": name, "arguments": arguments})).collect();
    let over_mcp = json_lines(mcp_client("auto", calls).arg(gateway.url("/mcp"))).await;
    assert!(!over_mcp[0].to_string().contains("decision"), "{}", over_mcp[0]);
    for (index, (name, arguments)) in attempts.into_iter().enumerate() {
        let result = &over_mcp[index + 1]["result"];
        assert!(result["isError"] == true && result.to_string().contains("A person must decide"), "{result}");
        let refusal = gateway.call_tool(tool_call(name, arguments)).await.unwrap_err();
        assert!(refusal.message().contains("baton answer"), "{refusal}");
    }
    assert_eq!(agent.runs().len(), 1);
    assert_eq!(gateway.stream(deciding(&asked, true, "")).await.checked().text, "true");
}

#[tokio::test]
async fn the_library_and_the_command_line_carry_a_decision() {
    let agent = gated();
    let mut registry = ToolRegistry::new();
    registry.register(SubAgentToolBuilder::new("agent", agent.url(), "tool").build().unwrap()).unwrap();
    let first = registry.call(baton::ToolCall::new("tool", json!({"request": "go"}))).await.unwrap().outcome.unwrap();
    let call = baton::ToolCall::deciding("tool", &first, Decision { approve: true, ..Decision::default() });
    assert_eq!(registry.call(call).await.unwrap().text(), "true");

    let gateway = Gateway::before(&agent.url()).await;
    let delegate = async |args: &[&str]| {
        run(baton().args(["delegate", "agent"]).args(args).env("BATON_GATEWAY", gateway.grpc.to_string())).await
    };
    let first = delegate(&["go"]).await;
    assert!(first.stderr.contains(QUESTION) && first.stderr.contains("--approve or --deny"), "{}", first.stderr);
    assert_eq!(delegate(&["--approve", "--task", &asked(&gateway).await.task_id]).await.success(), "true\n");
    assert_eq!(delegate(&["--deny", "No.", "--task", &asked(&gateway).await.task_id]).await.success(), "false No.\n");
    assert_eq!(delegate(&["--approve", "--deny", "--task", "t"]).await.status.code(), Some(2));
}

#[tokio::test]
async fn a_decision_about_other_calls_is_not_sent() {
    let agent = gated();
    let gateway = Gateway::before(&agent.url()).await;
    let asked = asked(&gateway).await;
    let mut stale = deciding(&asked, true, "");
    stale.decision.as_mut().unwrap().call_ids.pop();
    let status = gateway.delegate(stale).await.unwrap_err();
    assert!(status.message().contains("waits for other calls"), "{status}");
    assert_eq!(agent.runs().len(), 1);
    assert_eq!(gateway.stream(deciding(&asked, true, "")).await.checked().text, "true");
}

#[tokio::test]
async fn a_decision_is_not_sent_blind_when_its_task_cannot_be_read() {
    let agent = Script::new(Dialect::V1_0).on(Call::Get, Reply::http(500, "text/plain", "")).start().await;
    let gateway = Gateway::before(&agent.url()).await;
    let decided = deciding(&Outcome { task_id: "t".into(), ..Outcome::default() }, false, "");
    gateway.delegate(decided).await.unwrap_err();
    assert_eq!(agent.messages(), 0);
}

#[tokio::test]
async fn a_decision_with_no_waiting_task_or_with_parts_is_not_sent() {
    let agent = Script::new(Dialect::V1_0).on(Call::Get, Reply::json(task("completed"))).start().await;
    let gateway = Gateway::before(&agent.url()).await;
    let decided = || deciding(&Outcome { task_id: "t".into(), ..Outcome::default() }, true, "");
    for (request, words) in [
        (DelegateRequest { task_id: String::new(), ..decided() }, "needs the `task_id`"),
        (DelegateRequest { parts: vec![baton::proto::Part::text("x")], ..decided() }, "cannot come with `parts`"),
        (decided(), "waits for no decision"),
    ] {
        let status = gateway.delegate(request).await.unwrap_err();
        assert!(status.code() == tonic::Code::InvalidArgument && status.message().contains(words), "{status}");
    }
    assert_eq!((agent.messages(), agent.count(Call::Cancel)), (0, 0));
}

#[tokio::test]
async fn a_listing_stays_small_however_large_the_approvals_are() {
    let call = |index| json!({"id": index, "name": "write", "arguments": {"text": "x".repeat(10_000)}});
    let request = data(json!({"type": "approval_request", "approvals": (0..100).map(call).collect::<Vec<_>>()}));
    let agent = ScriptedAgent::streaming(Reply::sse([task("working"), status("input-required").says(request)])).await;
    let gateway = Gateway::before(&agent.url()).await;
    assert_eq!(asked(&gateway).await.input_request.unwrap().approvals.len(), 100);
    let listed = gateway.delegations().list_delegations(ListDelegationsRequest::default()).await.unwrap().into_inner();
    assert_eq!(listed.delegations[0].outcome.as_ref().unwrap().input_request.as_ref().unwrap().approvals.len(), 8);
    assert!(prost::Message::encoded_len(&listed) < 2048);
}
