//! Agents as tools, as a gateway's config sets them up.

use baton::proto::event::Kind;
use baton::proto::{CallToolRequest, CallToolResponse, ListToolsRequest, State, Tool};
use serde_json::{Value, json};
use tonic::{Code, Request};

use crate::support::wire::*;
use crate::support::*;

const TRACE_ID: &str = "0af7651916cd43dd8448eb211c80319c";
const TRIP: &str = "{ properties: { city: { type: string }, days: { type: integer } }, required: [city], additionalProperties: false }";

fn config(url: &str, tools: &str) -> String {
    format!("agents: {{ agent: {{ url: '{url}' }} }}\ntools:\n{tools}")
}

async fn answering(text: &str) -> ScriptedAgent {
    let script = Script::new(Dialect::V1_0).on(Call::Stream, Reply::sse([chunk(text), status("completed")]));
    script.on(Call::Send, Reply::json(task("completed").answer(text))).start().await
}

async fn listed(gateway: &Gateway) -> Vec<Tool> {
    gateway.tools().list_tools(ListToolsRequest::default()).await.unwrap().into_inner().tools
}

fn result(response: &CallToolResponse) -> Value {
    serde_json::from_str(&response.result).unwrap()
}

/// Does as the result's `next` says, as a model would.
async fn follow(gateway: &Gateway, response: &CallToolResponse, answer: &str) -> CallToolResponse {
    let next = result(response)["next"].as_str().unwrap().replace("your answer", answer);
    let (words, arguments) = next.split_once(" with ").unwrap();
    let name = words.split_once("call ").unwrap().1.trim_end_matches(" again");
    gateway.call_tool(tool_call(name, serde_json::from_str(arguments).unwrap())).await.unwrap()
}

#[tokio::test]
async fn every_agent_is_a_tool_even_one_that_is_down() {
    let (up, down) = (answering("hi").await, ClosedPort::new());
    let agents = format!("agents: {{ up.v2: {{ url: '{}' }}, down: {{ url: '{}' }} }}", up.url(), down.url());
    let gateway = Gateway::start(&agents).await;
    let tools = listed(&gateway).await;
    let names: Vec<_> = tools.iter().map(|tool| tool.name.as_str()).collect();
    assert_eq!(names, ["cancel_delegation", "check_delegation", "down", "start_delegation", "up_v2"]);
    assert_eq!(tools[2].description, "Delegate work to a remote sub-agent");
    let schema: Value = serde_json::from_str(&tools[2].input_schema).unwrap();
    assert_eq!(Vec::from_iter(schema["properties"].as_object().unwrap().keys()), ["context_id", "message"]);
    assert_eq!((&schema["additionalProperties"], schema.get("required")), (&json!(true), None));
    assert_eq!((tools[4].description.as_str(), tools[4].agent.as_str()), ("Follows a script.", "up.v2"));

    let (mut request, mut paged) = (ListToolsRequest { page_size: 2, page_token: String::new() }, Vec::new());
    for is_last in [false, false, true] {
        let page = gateway.tools().list_tools(request.clone()).await.unwrap().into_inner();
        assert_eq!(page.next_page_token.is_empty(), is_last);
        request.page_token = page.next_page_token;
        paged.extend(page.tools);
    }
    assert_eq!(paged, tools);

    assert_eq!(gateway.call_tool(tool_call("up_v2", json!({"q": "x"}))).await.unwrap().result, r#""hi""#);
    let unknown = gateway.call_tool(tool_call("up", json!({}))).await.unwrap_err();
    assert!(unknown.code() == Code::NotFound && unknown.message().contains("up_v2"), "{unknown}");
    let broken = gateway.call_tool(tool_call("down", json!({"q": "x"}))).await.unwrap_err();
    assert_eq!(error_info(&broken).reason, "AGENT_UNREACHABLE");
}

#[tokio::test]
async fn tools_on_one_agent_keep_their_own_settings() {
    let agent = answering(r#"{"ok":true}"#).await;
    let tools = format!(
        "  plan: {{ agent: agent, input_schema: {TRIP}, message: {{ template: '{{days}} days in {{city}}' }}, \
           result: data, headers: {{ x-team: travel }} }}\n  \
           raw: {{ agent: agent, message: data, result: outcome }}"
    );
    let gateway = Gateway::start(&config(&agent.url(), &tools)).await;
    let arguments = json!({"city": "Oslo", "days": 2});
    assert_eq!(result(&gateway.call_tool(tool_call("plan", arguments.clone())).await.unwrap()), json!({"ok": true}));
    assert_eq!(result(&gateway.call_tool(tool_call("raw", arguments.clone())).await.unwrap())["task_id"], TASK_ID);
    let [plan, raw] = agent.received(Call::Stream).try_into().unwrap();
    assert_eq!((plan.text(), plan.header("x-team")), ("2 days in Oslo", Some("travel")));
    assert_eq!((&raw.message()["parts"], raw.header("x-team")), (&json!([{"data": arguments}]), None));
    assert!(listed(&gateway).await.iter().all(|tool| tool.name != "agent"));
}

#[tokio::test]
async fn arguments_that_do_not_fit_are_explained_and_never_sent() {
    let agent = answering("hi").await;
    let gateway =
        Gateway::start(&config(&agent.url(), &format!("  plan: {{ agent: agent, input_schema: {TRIP} }}"))).await;
    let refusal = gateway.call_tool(tool_call("plan", json!({"days": "two"}))).await.unwrap_err();
    assert_eq!((refusal.code(), error_info(&refusal).reason.as_str()), (Code::InvalidArgument, "INVALID_ARGUMENTS"));
    for words in ["missing properties 'city'", "at /days: want integer, but got string"] {
        assert!(refusal.message().contains(words), "{refusal}");
    }
    assert_eq!(agent.messages(), 0);
}

#[tokio::test]
async fn a_synchronous_tool_does_not_stream() {
    let agent = answering("hi").await;
    let gateway = Gateway::start(&config(&agent.url(), "  wait: { agent: agent, mode: synchronous }")).await;
    let (seen, response) = gateway.stream_tool(tool_call("wait", json!({"q": "x"}))).await;
    assert!(matches!(&seen.events[..], [event] if matches!(event.kind, Some(Kind::Handoff(_)))), "{seen:?}");
    assert_eq!(response.unwrap().result, r#""hi""#);
    assert_eq!((agent.count(Call::Send), agent.count(Call::Stream)), (1, 0));
}

#[tokio::test]
async fn without_its_handoff_a_call_has_no_event_or_span_and_stays_in_the_trace() {
    let (agent, collector) = (answering("hi").await, Collector::start().await);
    let tools = "  quiet: { agent: agent, emit_handoff: false }\n  loud: { agent: agent }";
    let mut gateway = Gateway::launch(&config(&agent.url(), tools)).envs(collector.env("grpc")).start().await;
    let traceparent = format!("00-{TRACE_ID}-b7ad6b7169203331-01");
    for (name, has_handoff) in [("quiet", false), ("loud", true)] {
        let call = gateway.post(&format!("/v1/tools/{name}:stream"), json!({"arguments": {"q": "x"}}));
        let sent = EventStream::open(call.header("traceparent", &traceparent)).await.finish().await;
        assert_eq!((sent[0].id, sent[0].data["event"].get("handoff").is_some()), (Some(1), has_handoff));
        assert_eq!(sent.last().unwrap().data["response"]["result"], "hi");
    }
    gateway.terminate().await;
    let [span] = collector.spans().try_into().unwrap();
    let [quiet, loud] = agent.received(Call::Stream).try_into().unwrap();
    assert_eq!(quiet.header("traceparent").unwrap(), traceparent);
    assert_eq!(loud.header("traceparent").unwrap(), format!("00-{TRACE_ID}-{}-01", span.span_id));
}

#[tokio::test]
async fn a_model_answers_a_question_on_the_same_task() {
    for sdk in [Sdk::Python0_3, Sdk::Python1, Sdk::JavaScript1] {
        let tool = format!("  plan: {{ agent: agent, input_schema: {TRIP} }}");
        let gateway = Gateway::start(&config(&Peer::shared(sdk).await.url(), &tool)).await;
        let asked = gateway.call_tool(tool_call("plan", json!({"city": "ask"}))).await.unwrap();
        assert_eq!((&result(&asked)["question"], asked.is_error), (&json!("Which region?"), false));
        let answered = follow(&gateway, &asked, "EU").await;
        assert_eq!(answered.result, r#""echo: EU""#, "{sdk:?}");
        assert_eq!(answered.outcome.unwrap().task_id, asked.outcome.unwrap().task_id);
    }
}

#[tokio::test]
async fn a_program_answers_a_question_through_the_requests_own_fields() {
    let gateway = Gateway::before(&Peer::shared(Sdk::Python1).await.url()).await;
    let asked = gateway.call_tool(tool_call("agent", json!({"q": "ask"}))).await.unwrap().outcome.unwrap();
    let (task_id, context_id) = (asked.task_id.clone(), asked.context_id);
    let answer = CallToolRequest { task_id, context_id, ..tool_call("agent", json!({"region": "fail"})) };
    let failed = gateway.call_tool(answer).await.unwrap();
    assert!(failed.is_error && result(&failed)["error"].as_str().unwrap().contains("quota"), "{failed:?}");
    assert_eq!(result(&failed)["task_id"], asked.task_id);
}

#[tokio::test]
async fn a_model_starts_long_work_checks_on_it_and_answers_it() {
    let gateway = Gateway::before(&Peer::shared(Sdk::Python1).await.url()).await;
    let start = tool_call("start_delegation", json!({"agent": "agent", "message": "ask", "task_id": null}));
    let mut response = gateway.call_tool(start).await.unwrap();
    let first = response.delegation_id.clone();
    while result(&response).get("next").is_some() {
        response = follow(&gateway, &response, "EU").await;
    }
    assert_eq!((&result(&response)["state"], &result(&response)["text"]), (&json!("completed"), &json!("echo: EU")));
    let asked = gateway.call_tool(tool_call("check_delegation", json!({"delegation_id": first}))).await.unwrap();
    assert_eq!(result(&asked)["task_id"], result(&response)["task_id"]);
}

#[tokio::test]
async fn a_model_cancels_long_work() {
    let agent = ScriptedAgent::streaming(Reply::sse([task("working")]).hold()).await;
    let gateway = Gateway::before(&agent.url()).await;
    let start = |agent| gateway.call_tool(tool_call("start_delegation", json!({"agent": agent, "message": "hi"})));
    assert!(start("nobody").await.unwrap_err().message().contains("'agent'"));
    let id = start("agent").await.unwrap().delegation_id;
    agent.first(Call::Stream).await;
    let (_, checked) =
        gateway.stream_tool(tool_call("check_delegation", json!({"delegation_id": id, "wait_seconds": 0.1}))).await;
    assert_eq!(checked.unwrap().outcome, None);
    let canceled = gateway.call_tool(tool_call("cancel_delegation", json!({"delegation_id": id}))).await.unwrap();
    assert_eq!((canceled.is_error, canceled.outcome.unwrap().state()), (false, State::Canceled));
    agent.first(Call::Cancel).await;
}

#[tokio::test]
async fn a_tools_timeout_stops_the_work() {
    let agent = ScriptedAgent::streaming(Reply::sse([task("working")]).hold()).await;
    let gateway = Gateway::start(&config(&agent.url(), "  hasty: { agent: agent, timeout: 200ms }")).await;
    let (seen, response) = gateway.stream_tool(tool_call("hasty", json!({"q": "x"}))).await;
    assert_eq!((seen.status().code(), response), (Code::DeadlineExceeded, None));
}

#[tokio::test]
async fn baggage_makes_a_call_a_lane_of_its_parent_on_every_door() {
    let (boss, worker) = (ScriptedAgent::streaming(Reply::sse([task("working")]).hold()).await, answering("hi").await);
    let agents = format!("agents: {{ boss: {{ url: '{}' }}, worker: {{ url: '{}' }} }}", boss.url(), worker.url());
    let gateway = Gateway::start(&agents).await;
    let mut top = gateway.open(ask("boss", "go")).await;
    let baggage = boss.first(Call::Stream).await.headers["baggage"].clone();

    let mut grpc = Request::new(tool_call("worker", json!({"q": "x"})));
    grpc.metadata_mut().insert("baggage", baggage.parse().unwrap());
    gateway.call_tool(grpc).await.unwrap();
    let call = json!({"name": "worker", "arguments": {"q": "x"}});
    for (path, body) in [
        ("/v1/agents/worker:delegate", json!({"text": "x"})),
        ("/v1/tools/worker:call", call.clone()),
        ("/mcp", json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call})),
    ] {
        let request = gateway.post(path, body).header("accept", "application/json, text/event-stream");
        assert_eq!(fetch(request.header("baggage", &baggage)).await.0, 200, "{path}");
    }
    let in_meta = json!([{"name": "worker", "arguments": {"q": "x"}, "meta": {"baggage": baggage}}]);
    json_lines(mcp_client("auto", in_meta).arg(gateway.url("/mcp"))).await;

    top.until(|seen| seen.lanes().iter().filter(|lane| seen.answer_in(&lane.id) == "hi").count() == 5).await;
}

#[tokio::test]
async fn definitions_are_the_same_from_the_api_and_the_command_line() {
    let agent = answering("hi").await;
    let gateway = Gateway::start(&config(&agent.url(), "  agent: { agent: agent }")).await;
    assert_eq!(listed(&gateway).await[0].input_schema, r#"{"type":"object","additionalProperties":true}"#);
    let (name, description) = ("agent", "Follows a script.");
    let schema = json!({"type": "object", "properties": {}, "additionalProperties": true});
    for (format, expected) in [
        (
            "openai",
            json!({"type": "function", "function": {"name": name, "description": description, "parameters": schema}}),
        ),
        (
            "openai-responses",
            json!({"type": "function", "name": name, "description": description, "parameters": schema, "strict": false}),
        ),
        ("anthropic", json!({"name": name, "description": description, "input_schema": schema})),
        ("mcp", json!({"name": name, "description": description, "inputSchema": schema})),
    ] {
        let (_, served) = fetch(gateway.get(&format!("/v1/tools?format={format}"))).await;
        assert_eq!(served["tools"][0], expected);
        let printed = json_lines(baton().args(["tools", "--format", format, "--gateway", &gateway.grpc_url()])).await;
        assert_eq!(printed, [served["tools"].clone()]);

        let (_, strict) = fetch(gateway.get(&format!("/v1/tools?format={format}&strict=true"))).await;
        let written = strict["tools"][0].to_string();
        assert!(written.contains(r#""additionalProperties":false"#) && written.contains(r#""message""#), "{written}");
        assert_eq!(written.contains(r#""strict":true"#), format != "mcp");
        let printed =
            json_lines(baton().args(["tools", "--strict", "--format", format, "-g", &gateway.grpc_url()])).await;
        assert_eq!(printed, [strict["tools"].clone()]);
    }
}

#[tokio::test]
async fn tools_follow_a_reload() {
    let agent = answering("hi").await;
    let gateway = Gateway::start(&config(&agent.url(), "  old: { agent: agent }")).await;
    std::fs::write(gateway.config_file(), config(&agent.url(), "  new: { agent: agent }")).unwrap();
    eventually("the new tool", async || gateway.call_tool(tool_call("new", json!({"q": "x"}))).await.ok()).await;
    assert_eq!(gateway.call_tool(tool_call("old", json!({"q": "x"}))).await.unwrap_err().code(), Code::NotFound);
}

#[tokio::test]
async fn a_tool_that_cannot_work_is_refused_with_its_line() {
    let url = ClosedPort::new().url();
    for (tool, words) in [
        ("a.b: { agent: agent }", "tools.a.b: a tool's name is"),
        ("check_delegation: { agent: agent }", "one of Baton's own tools"),
        ("t: { agent: nobody }", "tools.t.agent: must name one of `agents`"),
        ("t: { agent: agent, mode: sync }", "synchronous"),
        ("t: { agent: agent, input_schema: { type: string } }", "tools.t.input_schema: must be a JSON Schema"),
        ("t: { agent: agent, message: { template: 'to {city}' } }", "`{city}` is not a property"),
    ] {
        let refusal = run(&mut Gateway::launch(&config(&url, &format!("  {tool}"))).command()).await;
        assert!(refusal.stderr.contains("baton.yaml:3: ") && refusal.stderr.contains(words), "{refusal:?}");
    }
    let shadowed = format!(
        "agents: {{ a: {{ url: '{url}', headers: {{ X-Key: one }} }} }}\ntools: {{ t: {{ agent: a, headers: {{ x-key: two }} }} }}"
    );
    assert!(
        run(&mut Gateway::launch(&shadowed).command()).await.stderr.contains("tools.t.headers.x-key: the agent's own")
    );
    let clash = format!("agents:\n  a.b: {{ url: '{url}' }}\n  a_b: {{ url: '{url}' }}");
    assert!(run(&mut Gateway::launch(&clash).command()).await.stderr.contains("`a_b`, which is taken"));
}

#[tokio::test]
async fn an_agents_own_tool_gives_a_context_and_goes_on_in_it() {
    let agent = answering("hi").await;
    let gateway = Gateway::before(&agent.url()).await;
    let call = async |arguments| result(&gateway.call_tool(tool_call("agent", arguments)).await.unwrap());
    assert_eq!(call(json!({"message": "zero"})).await, "hi");
    let first = call(json!({"message": "one", "context_id": ""})).await;
    assert_eq!(first, json!({"state": "completed", "text": "hi", "context_id": CONTEXT_ID}));
    assert_eq!(call(json!({"query": "two", "context_id": CONTEXT_ID})).await, first);
    let [_, one, two] = agent.received(Call::Stream).try_into().unwrap();
    assert_eq!((one.text(), one.message().get("contextId")), ("one", None));
    assert_eq!((&two.message()["parts"], &two.message()["contextId"]), (&json!([{"text": "two"}]), &json!(CONTEXT_ID)));
}

#[tokio::test]
async fn the_openai_agents_sdk_converses_and_answers_through_strict_definitions_and_mcp() {
    let url = Peer::shared(Sdk::Python1).await.url();
    let agents = format!("agents: {{ own: {{ url: '{url}' }}, agent: {{ url: '{url}' }} }}");
    let gateway =
        Gateway::start(&format!("{agents}\ntools: {{ plan: {{ agent: agent, input_schema: {TRIP} }} }}")).await;
    let calls = json!([
        ["own", {"message": "hi"}],
        ["own", {"message": "ask", "context_id": "$context_id"}],
        ["own", {"answer": "EU", "task_id": "$task_id", "context_id": "$context_id"}],
        ["plan", {"city": "Oslo"}],
        ["start_delegation", {"agent": "agent", "message": "hi"}],
    ]);
    for way in ["strict", "mcp"] {
        let mut sdk = python(Python::OpenAiAgents, "tests/interop/openai_agents_tools.py");
        let read = json_lines(sdk.args([way, &gateway.url(""), &calls.to_string()])).await;
        let [first, asked, answered, planned, started] = [0, 1, 2, 3, 4].map(|index| read[index].as_str().unwrap());
        let asked: Value = serde_json::from_str(asked).unwrap();
        assert!(first.contains("echo: hi") && first.contains(asked["context_id"].as_str().unwrap()), "{way}: {read:?}");
        assert_eq!(asked["question"], "Which region?");
        assert!(answered.contains("echo: EU") && planned.contains("echo: Oslo"), "{way}: {read:?}");
        assert!(started.contains("delegation_id"), "{way}: {read:?}");
    }
}
