//! The Rust library, with no gateway.

use baton::proto::event::Kind;
use baton::proto::part::Content;
use baton::{
    DelegationMode, Error, Reason, SubAgentAdapter, SubAgentRequest, SubAgentToolBuilder, ToolCall, ToolRegistry,
    ToolSpec,
};
use http::HeaderMap;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::support::wire::*;
use crate::support::*;

const TRACE_ID: &str = "0af7651916cd43dd8448eb211c80319c";

fn tool(url: &str) -> SubAgentToolBuilder {
    SubAgentToolBuilder::new("agent", url, "tool")
}

fn registry(tool: SubAgentToolBuilder) -> ToolRegistry {
    let mut registry = ToolRegistry::new();
    registry.register(tool.build().unwrap()).unwrap();
    registry
}

fn saying(text: &str) -> ToolCall {
    ToolCall::new("tool", json!({"request": text}))
}

fn incoming(baggage: &str) -> HeaderMap {
    let traceparent = format!("00-{TRACE_ID}-b7ad6b7169203331-01");
    let headers = [("traceparent", traceparent.as_str()), ("baggage", baggage), ("authorization", "Bearer mine")];
    headers.into_iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}

#[tokio::test]
async fn sub_agents_and_local_tools_run_at_the_same_time() {
    // The agent cannot answer until the last call has run, so calls made one by one would hang.
    let gate = Gate::new();
    let agent =
        ScriptedAgent::streaming(Reply::sse([task("working")]).wait(&gate).then([status("completed").says("done")]))
            .await;
    let mut registry = registry(tool(&agent.url()));
    let open = move |_| {
        gate.open();
        async { Err::<Value, _>("it broke") }
    };
    registry.register(ToolSpec::local("open", "Opens the gate", json!({}), open).unwrap()).unwrap();
    let calls = [saying("a"), ToolCall::new("nothing", json!({})), ToolCall::new("open", json!({}))];
    let [remote, unknown, local] = within("the calls", registry.call_all(calls)).await.try_into().unwrap();
    assert_eq!(remote.unwrap().text(), "done");
    assert_eq!(unknown.unwrap_err().to_string(), r#"no tool is named "nothing"; the tools are open, tool"#);
    assert_eq!(local.map(|output| (output.value, output.is_error)), Ok((json!({"error": "it broke"}), true)));
    let descriptions: Vec<_> = registry.tools().await.into_iter().map(|tool| tool.description).collect();
    assert_eq!(descriptions, ["Opens the gate", "Follows a script."]);
}

#[tokio::test]
async fn events_are_relayed_as_they_come_and_dropping_the_call_cancels_it() {
    let agent = ScriptedAgent::streaming(Reply::sse([task("working"), chunk("a")]).hold()).await;
    let (registry, (sender, mut events)) = (registry(tool(&agent.url())), mpsc::channel(1));
    tokio::select! {
        output = registry.call(saying("hi").relay_to(sender)) => panic!("{output:?}"),
        () = within("a token", async { while events.recv().await.unwrap().activities.is_empty() {} }) => {}
    }
    agent.first(Call::Cancel).await;
}

#[tokio::test]
async fn a_synchronous_call_relays_only_its_handoff_and_every_mode_keeps_files_whole() {
    let url = Peer::shared(Sdk::Python1).await.url();
    for mode in [DelegationMode::Streaming, DelegationMode::Synchronous] {
        let (sender, mut events) = mpsc::channel(100);
        let output = registry(tool(&url).mode(mode)).call(saying("files").relay_to(sender)).await.unwrap();
        assert_eq!(output.value["files"][0], json!({"name": "all.bin"}));
        assert_eq!(output.outcome.unwrap().artifacts[0].parts[0].content, Some(Content::Raw((0..=255).collect())));
        assert!(matches!(events.recv().await.unwrap().kind, Some(Kind::Handoff(_))));
        assert_eq!(events.recv().await.is_some(), mode == DelegationMode::Streaming);
    }
}

#[tokio::test]
async fn the_transformer_rewrites_answers_and_leaves_questions() {
    let url = Peer::shared(Sdk::Python1).await.url();
    let registry = registry(tool(&url).result_transformer(|answer| json!({"wrapped": answer})));
    let asked = registry.call(saying("ask")).await.unwrap().value;
    let answer = json!({"task_id": asked["task_id"], "context_id": asked["context_id"], "answer": "EU"});
    assert_eq!(registry.call(ToolCall::new("tool", answer)).await.unwrap().value, json!({"wrapped": "echo: EU"}));
}

#[tokio::test]
async fn a_supervisor_passes_on_its_trace_and_parent_token_and_nothing_else() {
    let agent = ScriptedAgent::streaming(Reply::sse([status("completed").says("done")])).await;
    let registry = registry(tool(&agent.url()).header("X-Team", "travel"));
    registry.call(saying("hi").on_behalf_of(&incoming("baton.parent=top.secret,tier=gold"))).await.unwrap();
    let received = agent.first(Call::Stream).await;
    assert!(received.header("traceparent").unwrap().contains(TRACE_ID));
    assert_eq!(received.header("baggage"), Some("baton.parent=top.secret,tier=gold"));
    assert_eq!(received.message()["metadata"]["baton.parent"], "top.secret");
    assert_eq!((received.header("x-team"), received.header("authorization")), (Some("travel"), None));
    assert_eq!(agent.first(Call::Card).await.header("x-team"), Some("travel"));
}

/// Reports what it was given, with the answer of the default adapter to other arguments.
struct Reporting;

impl SubAgentAdapter for Reporting {
    async fn call(&self, mut request: SubAgentRequest) -> Result<Value, Error> {
        let SubAgentRequest { mode, agent_name, agent_url, arguments, headers, emit_handoff, context, .. } =
            request.clone();
        let mut names: Vec<_> = headers.keys().map(|name| name.as_str()).collect();
        names.sort_unstable();
        request.arguments = json!({"request": "rewritten"});
        request.headers.insert("x-team", "adapted".parse().unwrap());
        Ok(json!({
            "agent": [format!("{mode:?}"), agent_name, agent_url, emit_handoff],
            "call": [arguments, names],
            "context": [context.agent_name, context.task_id, context.tool_call_id],
            "answer": request.delegate().await?.value,
        }))
    }
}

#[tokio::test]
async fn an_adapter_gets_the_whole_call_and_can_wrap_the_default() {
    let agent = ScriptedAgent::streaming(Reply::sse([status("completed").says("done")])).await;
    let tool = tool(&agent.url()).input_schema(json!({"required": ["request"]})).header("x-team", "travel");
    let registry = registry(tool.emit_handoff(false).adapter(Reporting));
    let call = saying("hi").id("call_1").made_by("boss", "t9").on_behalf_of(&incoming("tier=gold"));
    let expected = json!({
        "agent": ["Streaming", "agent", agent.url(), false],
        "call": [{"request": "hi"}, ["baggage", "traceparent", "x-team"]],
        "context": ["boss", "t9", "call_1"],
        "answer": "done",
    });
    assert_eq!(registry.call(call).await.unwrap().value, expected);
    let received = agent.first(Call::Stream).await;
    assert_eq!((received.text(), received.header("x-team")), ("rewritten", Some("adapted")));
    let refusal = registry.call(ToolCall::new("tool", json!({"other": 1}))).await.unwrap_err();
    assert_eq!((refusal.reason(), agent.messages()), (Reason::InvalidArguments, 1));
}

struct TraceMirror;

impl SubAgentAdapter for TraceMirror {
    async fn call(&self, request: SubAgentRequest) -> Result<Value, Error> {
        Ok(json!(request.headers["traceparent"].to_str().unwrap()))
    }
}

#[tokio::test]
async fn an_adapter_gets_the_context_of_the_current_span() {
    use opentelemetry::trace::{SpanContext, TraceContextExt, TraceFlags, TraceId, TraceState};

    let trace = TraceId::from_hex(TRACE_ID).unwrap();
    let span = SpanContext::new(trace, 7_u64.into(), TraceFlags::SAMPLED, true, TraceState::NONE);
    let registry = registry(tool("queue://plans").adapter(TraceMirror));
    let _inside = opentelemetry::Context::new().with_remote_span_context(span).attach();
    assert_eq!(registry.call(saying("hi")).await.unwrap().text(), format!("00-{TRACE_ID}-0000000000000007-01"));
}

#[tokio::test]
async fn long_work_runs_in_process_once_its_tools_are_registered() {
    let mut registry = registry(tool(&Peer::shared(Sdk::Python1).await.url()));
    let start = ToolCall::new("start_delegation", json!({"agent": "agent", "message": "hi"}));
    assert_eq!(registry.call(start.clone()).await.unwrap_err().reason(), Reason::UnknownTool);
    registry.register_long_work_tools();
    assert_eq!(registry.tools().await.len(), 4);
    let id = registry.call(start).await.unwrap().value["delegation_id"].take();
    let check = ToolCall::new("check_delegation", json!({"delegation_id": id, "wait_seconds": 50}));
    assert_eq!(registry.call(check).await.unwrap().value["text"], "echo: hi");
}

#[tokio::test]
async fn a_tool_can_be_added_after_the_first_call() {
    let url = Peer::shared(Sdk::Python1).await.url();
    let mut registry = registry(tool(&url));
    registry.call(saying("hi")).await.unwrap();
    registry.register(SubAgentToolBuilder::new("other", url, "later").build().unwrap()).unwrap();
    assert_eq!(registry.call(ToolCall::new("later", json!("hi"))).await.unwrap().text(), "echo: hi");
}

#[test]
fn settings_that_cannot_work_are_refused_with_no_runtime() {
    let url = "http://planner:3000";
    let mut registry = registry(tool(url));
    for (builder, words) in [
        (tool("planner"), "the agent's URL"),
        (SubAgentToolBuilder::new("agent", url, "two words"), "a tool's name"),
        (tool(url).input_schema(json!({"required": "city"})), "input_schema: is not a valid JSON Schema"),
        (tool(url).header("x-key", "a\nb"), "headers.x-key"),
        (tool(url), "another tool has this name"),
        (SubAgentToolBuilder::new("agent", "http://elsewhere", "second"), "at another URL"),
    ] {
        let error = builder.build().and_then(|spec| registry.register(spec)).unwrap_err();
        assert!(error.reason() == Reason::InvalidConfig && error.to_string().contains(words), "{error}");
    }
}
