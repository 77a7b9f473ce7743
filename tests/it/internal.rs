//! Internal agents, through the gRPC door.

#[allow(dead_code, reason = "its main listens on a fixed port")]
#[path = "../../examples/internal_agent.rs"]
mod example;

use std::sync::Arc;
use std::time::Duration;

use baton::proto::run_response::Kind;
use baton::proto::{DelegateRequest, GetAgentRequest, Health, Outcome, Role, RunResponse, State, Usage};
use serde_json::json;
use tonic::{Code, Request, Status};

use crate::support::*;

fn reply_to(outcome: &Outcome, text: &str) -> DelegateRequest {
    DelegateRequest { task_id: outcome.task_id.clone(), ..ask("agent", text) }
}

async fn tells_the_weather(url: &str) {
    let gateway = Gateway::before(url).await;
    let asked = gateway.stream(ask("agent", "How warm is it?")).await;
    assert_eq!((asked.checked().state(), &*asked.outcome().question), (State::InputRequired, "Which city?"));

    let told = gateway.stream(reply_to(asked.outcome(), "Lisbon")).await;
    assert_eq!((told.checked().state(), &*told.outcome().text), (State::Completed, "It is 21 °C in Lisbon."));
    assert_eq!(told.tool_calls("")[0].name, "forecast");
    assert_eq!(told.tool_results("")[0].id, told.tool_calls("")[0].id);
}

#[tokio::test]
async fn the_rust_example_asks_calls_a_tool_and_answers() {
    let (address, _server) = serve_internal(Arc::new(example::Weather));
    tells_the_weather(&format!("grpc://{address}")).await;
}

#[tokio::test]
async fn steps_become_activities_in_their_lanes() {
    let agent = Internal::scenarios(&Gate::new());
    let seen = Gateway::before(&agent.url()).await.stream(ask("agent", "tools")).await;
    assert_eq!(seen.checked().text, "The answer.");
    assert_eq!(seen.tool_calls("")[0].arguments, r#"{"order":9007199254740993}"#);
    assert_eq!(seen.tool_calls("c1")[0].name, "lookup");
    assert_eq!(seen.answer_in("c1"), "Private words.");
}

#[tokio::test]
async fn each_ending_is_the_agents_verdict() {
    let agent = Internal::scenarios(&Gate::new());
    let gateway = Gateway::before(&agent.url()).await;
    for (text, state, words) in [
        ("auth", State::AuthRequired, "Sign in first."),
        ("fail", State::Failed, "The quota is used up."),
        ("reject", State::Rejected, "That is not my job."),
        ("reply", State::Completed, "Just this."),
    ] {
        let outcome = gateway.delegate(ask("agent", text)).await.unwrap().outcome.unwrap();
        assert_eq!(outcome.state(), state);
        let said = [outcome.text, outcome.question, outcome.error.unwrap_or_default().message].concat();
        assert!(said.contains(words), "{said}");
    }
}

#[tokio::test]
async fn the_last_usage_is_the_turns() {
    let agent = Internal::start(async |run: Run| {
        for output_tokens in [1, 7] {
            let usage = Some(Usage { input_tokens: 40, output_tokens });
            run.send(Ok(RunResponse { kind: Some(Kind::Text("a".into())), usage, ..RunResponse::default() }));
        }
    });
    let seen = Gateway::before(&agent.url()).await.stream(ask("agent", "hi")).await;
    assert_eq!(seen.checked().usage, Some(Usage { input_tokens: 40, output_tokens: 7 }));
}

#[tokio::test]
async fn a_follow_up_carries_the_conversation_even_after_a_restart() {
    let agent = Internal::scenarios(&Gate::new());
    let mut gateway = Gateway::before(&agent.url()).await;
    let detached = |request| DelegateRequest { detach: true, ..request };
    let first = gateway.delegate(detached(ask("agent", "hello"))).await.unwrap();
    let in_context = DelegateRequest { context_id: first.context_id.clone(), ..ask("agent", "ask") };
    let asked = gateway.delegate(detached(in_context)).await.unwrap().outcome.unwrap();
    gateway.restart().await;
    gateway.delegate(reply_to(&asked, "Europe")).await.unwrap();

    let request = agent.runs().pop().unwrap().request;
    let history: Vec<_> = request.history.iter().map(|said| (said.role(), said.parts[0].as_text().unwrap())).collect();
    let (user, own) = (Role::User, Role::Agent);
    assert_eq!(history, [(user, "hello"), (own, "You said: hello"), (user, "ask"), (own, "Which region?")]);
    let message = request.message.unwrap();
    assert_eq!((message.task_id, message.context_id), (asked.task_id, first.context_id));
}

#[tokio::test]
async fn an_answer_to_no_known_question_is_not_sent() {
    let agent = Internal::scenarios(&Gate::new());
    let request = DelegateRequest { task_id: "nothing".into(), ..ask("agent", "Europe") };
    let status = Gateway::before(&agent.url()).await.delegate(request).await.unwrap_err();
    assert_eq!(error_info(&status).reason, "TASK_NOT_FOUND");
    assert!(agent.runs().is_empty());
}

#[tokio::test]
async fn a_question_is_answered_once_even_if_the_handoff_then_breaks() {
    let agent = Internal::scenarios(&Gate::new());
    let proxy = Proxy::to(agent.address).await;
    let gateway = Gateway::before(&format!("grpc://{}", proxy.address)).await;
    let asked = gateway.delegate(ask("agent", "ask")).await.unwrap().outcome.unwrap();
    let mut live = gateway.open(reply_to(&asked, "hold")).await;
    live.until(|seen| seen.answer() == "Before. ").await;
    proxy.cut();
    assert_eq!(error_info(live.finish().await.status()).reason, "STREAM_BROKEN");

    let status = gateway.delegate(reply_to(&asked, "Europe")).await.unwrap_err();
    assert_eq!(error_info(&status).reason, "QUESTION_CLOSED");
    assert_eq!(agent.runs().len(), 2);
}

#[tokio::test]
async fn it_is_an_agent_behind_every_door() {
    let agent = Internal::scenarios(&Gate::new());
    let gateway = Gateway::before(&agent.url()).await;
    let call = json!({ "name": "agent", "arguments": { "request": "hi" } });
    for (path, body) in [
        ("/v1/agents/agent:delegate", json!({ "text": "hi" })),
        ("/v1/tools/agent:call", json!({ "arguments": call["arguments"] })),
        ("/mcp", json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call })),
    ] {
        let request = gateway.http_client().post(gateway.url(path)).json(&body);
        let response = request.header("accept", "application/json, text/event-stream").send().await.unwrap();
        let reply = within("a reply", response.text()).await.unwrap();
        assert!(reply.contains("You said: hi"), "{path}: {reply}");
    }
    let without_a_gateway = run(baton().args(["delegate", &agent.url(), "hi"])).await.success();
    assert!(without_a_gateway.contains("You said: hi"), "{without_a_gateway}");
}

#[tokio::test]
async fn the_deadline_trace_baggage_and_headers_reach_the_agent() {
    let agent = Internal::scenarios(&Gate::new());
    let gateway =
        Gateway::start(&format!("agents: {{ agent: {{ url: '{}', headers: {{ x-key: k }} }} }}", agent.url())).await;
    let mut request = Request::new(ask("agent", "hello"));
    request.set_timeout(Duration::from_secs(90));
    request
        .metadata_mut()
        .insert("traceparent", format!("00-{}-{}-01", "a".repeat(32), "b".repeat(16)).parse().unwrap());
    request.metadata_mut().insert("baggage", "tenant=blue".parse().unwrap());
    gateway.delegate(request).await.unwrap();

    let run = &agent.runs()[0];
    let micros: u64 = run.header("grpc-timeout").strip_suffix('u').unwrap().parse().unwrap();
    assert!(micros <= 90_000_000, "{micros}");
    assert!(run.header("traceparent").contains(&"a".repeat(32)));
    assert!(run.header("baggage").contains("tenant=blue") && run.header("baggage").contains("baton.parent="));
    assert_eq!(run.header("x-key"), "k");
}

#[tokio::test]
async fn a_caller_who_leaves_cancels_the_call() {
    let agent = Internal::scenarios(&Gate::new());
    let gateway = Gateway::before(&agent.url()).await;
    let mut live = gateway.open(ask("agent", "hold")).await;
    live.until(|seen| seen.answer() == "Before. ").await;
    drop(live);
    until("the call to be canceled", || agent.cut_short() == 1).await;
}

#[tokio::test]
async fn a_deadline_ends_the_delegation_and_the_call() {
    let agent = Internal::scenarios(&Gate::new());
    let request = DelegateRequest { timeout: Some(Duration::from_secs(1).try_into().unwrap()), ..ask("agent", "hold") };
    let gateway = Gateway::before(&agent.url()).await;
    assert_eq!(gateway.delegate(request).await.unwrap_err().code(), Code::DeadlineExceeded);
    until("the call to be canceled", || agent.cut_short() == agent.runs().len()).await;
}

#[tokio::test]
async fn a_broken_call_fails_with_its_partial_answer_and_is_not_repeated() {
    let agent = Internal::scenarios(&Gate::new());
    let proxy = Proxy::to(agent.address).await;
    let gateway = Gateway::before(&format!("grpc://{}", proxy.address)).await;
    let mut live = gateway.open(DelegateRequest { detach: true, ..ask("agent", "hold") }).await;
    live.until(|seen| seen.answer() == "Before. ").await;
    proxy.cut();
    let seen = live.finish().await;
    assert_eq!((seen.outcome().state(), &*seen.outcome().text), (State::Failed, "Before. "));
    assert_eq!(error_info(seen.status()).reason, "STREAM_BROKEN");
    assert_eq!(agent.runs().len(), 1);
}

#[tokio::test]
async fn an_error_status_is_a_broken_handoff_in_the_agents_words() {
    let agent = Internal::start(async |run: Run| run.send(Err(Status::invalid_argument("no such city"))));
    let status = Gateway::before(&agent.url()).await.delegate(ask("agent", "hi")).await.unwrap_err();
    assert_eq!(error_info(&status).reason, "AGENT_REFUSED_REQUEST");
    assert!(status.message().contains("no such city"), "{status}");
}

#[tokio::test]
async fn an_agent_is_described_by_its_config_and_its_health() {
    let (agent, closed) = (Internal::scenarios(&Gate::new()), ClosedPort::new());
    let gateway = Gateway::start(&format!(
        "agents:
          up: {{ url: '{}', description: Helps., skills: [{{ id: help, tags: [a] }}] }}
          down: {{ url: 'grpc://{}' }}",
        agent.url(),
        closed.address
    ))
    .await;
    let describe = async |name: &str| gateway.agents().get_agent(GetAgentRequest { name: name.into() }).await.unwrap();
    let up = describe("up").await.into_inner();
    assert_eq!((up.health(), &*up.protocol_binding, &*up.description), (Health::Ready, "INTERNAL", "Helps."));
    assert_eq!(up.skills[0].name, "help");
    assert_eq!(describe("down").await.into_inner().error.unwrap().reason, "AGENT_UNREACHABLE");
    assert_eq!(error_info(&gateway.delegate(ask("down", "hi")).await.unwrap_err()).reason, "AGENT_UNREACHABLE");
}
