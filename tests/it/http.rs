//! The HTTP API.

use serde_json::{Value, json};

use crate::support::wire::*;
use crate::support::*;

/// An agent that says "a", and "b" once the gate opens.
async fn pausing(gate: &Gate) -> ScriptedAgent {
    let rest = [chunk("b").append(), status("completed")];
    ScriptedAgent::streaming(Reply::sse([task("working"), chunk("a")]).wait(gate).then(rest)).await
}

async fn start(gateway: &Gateway) -> String {
    let (status, started) = fetch(gateway.post("/v1/agents/agent:start", json!({"text": "hi"}))).await;
    assert_eq!(status, 200, "{started}");
    format!("/v1/delegations/{}", started["id"].as_str().unwrap())
}

#[track_caller]
fn assert_error((status, body): (u16, Value), expected: u16, reason: &str, words: &str) {
    let error = &body["error"];
    assert_eq!((status, &error["code"], &error["reason"]), (expected, &json!(expected), &json!(reason)), "{body}");
    assert!(error["message"].as_str().unwrap().contains(words), "{body}");
    assert!(error["status"].is_string() && error["metadata"].is_object(), "{body}");
}

#[tokio::test]
async fn a_question_is_answered_in_either_spelling() {
    let gateway = Gateway::before(&Peer::shared(Sdk::Python1).await.url()).await;
    for (task_id, context_id) in [("taskId", "contextId"), ("task_id", "context_id")] {
        let (_, asked) = fetch(gateway.post("/v1/agents/agent:delegate", json!({"text": "ask"}))).await;
        assert_eq!(asked["state"], "STATE_INPUT_REQUIRED");
        let answer = json!({"text": "EU", task_id: asked["taskId"], context_id: asked["contextId"], "timeout": "100s"});
        let (status, done) = fetch(gateway.post("/v1/agents/agent:delegate", answer)).await;
        assert_eq!((status, &done["outcome"]["text"], &done["taskId"]), (200, &json!("echo: EU"), &asked["taskId"]));
    }
}

#[tokio::test]
async fn embedded_json_is_plain_and_exact_in_both_directions() {
    let order = json!({"order": 9_007_199_254_740_993_u64});
    let agent = ScriptedAgent::streaming(Reply::sse([chunk(data(order.clone())), status("completed")])).await;
    let gateway = Gateway::before(&agent.url()).await;
    let request = json!({"parts": [{"data": order}], "metadata": {"tier": 1}});
    let (_, done) = fetch(gateway.post("/v1/agents/agent:delegate", request)).await;
    assert_eq!(done["outcome"]["artifacts"][0]["parts"][0]["data"], order);
    let received = agent.first(Call::Stream).await;
    assert_eq!(received.message()["parts"][0]["data"], order);
    assert_eq!(received.message()["metadata"]["tier"], 1);
}

#[tokio::test]
async fn events_arrive_live_and_leaving_cancels_the_task() {
    let agent = pausing(&Gate::new()).await;
    let gateway = Gateway::before(&agent.url()).await;
    let mut stream = EventStream::open(gateway.post("/v1/agents/agent:stream", json!({"text": "hi"}))).await;
    assert_eq!(stream.response.headers()["x-accel-buffering"], "no");
    for sequence in 1..=3 {
        let sent = stream.next().await.unwrap();
        assert_eq!((sent.id, &sent.data["sequence"]), (Some(sequence), &json!(sequence.to_string())));
    }
    drop(stream);
    agent.first(Call::Cancel).await;
}

#[tokio::test]
async fn leaving_a_call_that_waits_cancels_the_task() {
    let agent = pausing(&Gate::new()).await;
    let gateway = Gateway::before(&agent.url()).await;
    tokio::select! {
        reply = gateway.post("/v1/agents/agent:delegate", json!({"text": "hi"})).send() => panic!("{reply:?}"),
        _ = agent.first(Call::Stream) => {}
    }
    agent.first(Call::Cancel).await;
}

#[tokio::test]
async fn a_reader_resumes_from_its_last_event_and_is_stopped_at_the_end() {
    let gate = Gate::new();
    let agent = pausing(&gate).await;
    let gateway = Gateway::before(&agent.url()).await;
    let events = format!("{}/events?afterSequence=1", start(&gateway).await);
    assert_eq!(EventStream::open(gateway.get(&events)).await.next().await.unwrap().id, Some(2));

    let resumed = EventStream::open(gateway.get(&events).header("last-event-id", "2")).await;
    gate.open();
    let ids: Vec<_> = resumed.finish().await.iter().map(|sent| sent.id.unwrap()).collect();
    assert_eq!(ids, [3, 4, 5, 6]);

    let again = EventStream::open(gateway.get(&events).header("last-event-id", "5")).await.finish().await;
    assert_eq!(again[0].data["outcome"]["text"], "ab");
    assert_eq!(gateway.get(&events).header("last-event-id", "6").send().await.unwrap().status(), 204);
    assert_error(fetch(gateway.get(&events).header("last-event-id", "99")).await, 400, "EVENTS_NOT_KEPT", "");
    assert_error(
        fetch(gateway.get(&events).header("last-event-id", "x")).await,
        400,
        "INVALID_REQUEST",
        "Last-Event-ID",
    );
}

#[tokio::test]
async fn a_broken_handoff_ends_a_stream_with_its_error_once() {
    let agent = ScriptedAgent::streaming(Reply::sse([task("working"), chunk("a")]).then_error(-32603, "boom")).await;
    let gateway = Gateway::before(&agent.url()).await;
    let events = format!("{}/events", start(&gateway).await);
    let mut sent = EventStream::open(gateway.get(&events)).await.finish().await;
    let (error, outcome) = (sent.pop().unwrap(), sent.pop().unwrap());
    assert_eq!((&outcome.data["outcome"]["text"], error.name.as_str()), (&json!("a"), "error"));
    assert_eq!(error.data["error"]["metadata"]["delegation_id"], outcome.data["delegationId"]);
    assert_error((500, error.data), 500, "AGENT_ERROR", "boom");

    let last = outcome.id.unwrap();
    let late = EventStream::open(gateway.get(&format!("{events}?after_sequence={last}"))).await.finish().await;
    assert_eq!((late[0].id, late[0].name.as_str()), (Some(last), "error"));
    assert_eq!(gateway.get(&events).header("last-event-id", last).send().await.unwrap().status(), 204);
}

#[tokio::test]
async fn detached_work_is_listed_read_and_canceled() {
    let agent = pausing(&Gate::new()).await;
    let gateway = Gateway::before(&agent.url()).await;
    let (first, second) = (start(&gateway).await, start(&gateway).await);
    let (status, canceled) = fetch(gateway.http_client().post(gateway.url(&format!("{first}:cancel")))).await;
    assert_eq!((status, &canceled["state"]), (200, &json!("STATE_CANCELED")));
    assert_eq!(fetch(gateway.get(&first)).await.1, canceled);

    let (_, page) = fetch(gateway.get("/v1/delegations?page_size=1")).await;
    assert!(second.ends_with(page["delegations"][0]["id"].as_str().unwrap()));
    let rest = format!("/v1/delegations?pageToken={}", page["nextPageToken"].as_str().unwrap());
    for path in [&rest, "/v1/delegations?state=STATE_CANCELED&agent=agent"] {
        let (_, page) = fetch(gateway.get(path)).await;
        let ids: Vec<_> = page["delegations"].as_array().unwrap().iter().map(|each| &each["id"]).collect();
        assert_eq!(ids, [&canceled["id"]], "{path}");
    }
}

#[tokio::test]
async fn the_gateway_and_its_agents_describe_themselves() {
    let agent = pausing(&Gate::new()).await;
    let config = "telemetry: { trace_url: 'http://traces/{trace_id}' }";
    let gateway = Gateway::start(&format!("{config}\nagents: {{ a.b: {{ url: '{}' }} }}", agent.url())).await;
    let expected = json!({"version": env!("CARGO_PKG_VERSION"), "grpcAddress": gateway.grpc, "traceUrl": "http://traces/{trace_id}"});
    assert_eq!(fetch(gateway.get("/v1/gateway")).await.1, expected);
    let (_, described) = fetch(gateway.get("/v1/agents/a.b")).await;
    assert_eq!((&described["health"], &described["card"]["name"]), (&json!("HEALTH_READY"), &json!("scripted")));
    assert_eq!(fetch(gateway.get("/v1/agents")).await.1, json!({"agents": [described]}));
}

#[tokio::test]
async fn every_bad_request_gets_the_one_error_shape() {
    let agent = pausing(&Gate::new()).await;
    let limits = "limits: { request_size: 1KiB, json_depth: 8 }";
    let gateway = Gateway::start(&format!("{limits}\nagents: {{ agent: {{ url: '{}' }} }}", agent.url())).await;
    let path = "/v1/agents/agent:stream";
    let raw = |body: &str| gateway.http_client().post(gateway.url(path)).body(body.to_owned());
    let typed = |body: &str| raw(body).header("content-type", "application/json; charset=utf-8");
    let invalid = "INVALID_REQUEST";
    for (request, status, reason, words) in [
        (gateway.get("/nowhere"), 404, "UNKNOWN_ROUTE", "/v1/openapi.json"),
        (gateway.post("/v1/agents/agent:dance", json!({})), 404, "UNKNOWN_ROUTE", ":dance"),
        (gateway.get(path), 405, invalid, "GET"),
        (gateway.post("/healthz", json!({})), 405, invalid, "POST"),
        (gateway.post("/v1/agents/nobody:stream", json!({"text": "hi"})), 404, "UNKNOWN_AGENT", "known agents: agent"),
        (gateway.get("/v1/delegations/none/events"), 404, "UNKNOWN_DELEGATION", ""),
        (gateway.get("/v1/delegations?stat=1"), 400, invalid, "unknown field `stat`"),
        (gateway.get("/v1/delegations?state=done"), 400, invalid, "STATE_COMPLETED"),
        (gateway.get("/v1/tools?format=xml"), 400, invalid, "anthropic"),
        (raw(r#"{"text":"hi"}"#), 415, invalid, "Content-Type: application/json"),
        (typed(""), 400, invalid, "`text`"),
        (typed(r#"{"text":"#), 400, invalid, "EOF"),
        (typed(r#"["agent","hi"]"#), 400, invalid, "JSON object"),
        (typed("\u{feff}{}"), 400, invalid, "nothing to send"),
        (typed(r#"{"txet":"hi"}"#), 400, invalid, "unknown field `txet`"),
        (typed(r#"{"text":"hi","timeout":30}"#), 400, invalid, "timeout: invalid type"),
        (typed(r#"{"parts":[{"text":"a"},{"url":7}]}"#), 400, invalid, "parts[1].url: invalid type"),
        (typed(r#"{"agent":"other","text":"hi"}"#), 400, invalid, "differs from the path"),
        (typed(r#"{"metadata":[[[[[[[[1]]]]]]]]}"#), 400, invalid, "limits.json_depth"),
        (gateway.post(path, json!({"text": "x".repeat(1024)})), 413, "TOO_LARGE", "limits.request_size"),
    ] {
        assert_error(fetch(request).await, status, reason, words);
    }
    assert_eq!(gateway.get(path).send().await.unwrap().headers()["allow"], "POST");
    assert_eq!(agent.messages(), 0);
}

#[tokio::test]
async fn an_agents_refusal_has_its_own_reason_and_keeps_its_retry_advice() {
    let refusing =
        Script::new(Dialect::V1_0).on(Call::Stream, Reply::http(429, "text/plain", "").header("retry-after", "7"));
    let agent = refusing.on(Call::Stream, Reply::http(401, "text/plain", "")).start().await;
    let gateway = Gateway::before(&agent.url()).await;
    let delegate = || gateway.post("/v1/agents/agent:delegate", json!({"text": "hi"}));
    let limited = delegate().send().await.unwrap();
    assert_eq!((limited.status().as_u16(), limited.headers()["retry-after"].to_str().unwrap()), (429, "7"));
    assert_error(fetch(delegate()).await, 401, "AGENT_UNAUTHENTICATED", "agent \"agent\"");
}

#[tokio::test]
async fn every_documented_route_is_served_and_replies_as_documented() {
    let gateway = Gateway::before(&Peer::shared(Sdk::Python1).await.url()).await;
    let (_, mut document) = fetch(gateway.get("/v1/openapi.json")).await;
    // So that a field which the document lacks fails the test.
    for schema in document["components"]["schemas"].as_object_mut().unwrap().values_mut() {
        schema["additionalProperties"] = false.into();
    }
    let mut compiler = boon::Compiler::new();
    compiler.add_resource("baton:///api", document.clone()).unwrap();

    let paths = document["paths"].as_object().unwrap();
    let operations: Vec<_> = paths
        .iter()
        .flat_map(|(template, each)| each.as_object().unwrap().iter().map(move |each| (template, each)))
        .collect();
    assert_eq!(operations.len(), 22);
    for (template, (method, operation)) in operations {
        // Each has work of its own, since some erase it or close its question.
        let work = json!({"text": if template.starts_with("/v1/questions") { "ask" } else { "files" }, "user": "ann"});
        let (_, done) = fetch(gateway.post("/v1/agents/agent:delegate", work)).await;
        let path = template.replace("{user}", "ann").replace("{id}", done["id"].as_str().unwrap());
        let path = path.replace("{agent}", "agent").replace("{name}", "agent");
        let fields = &operation["requestBody"]["content"]["application/json"]["schema"]["properties"];
        let request = match method.as_str() {
            "get" => gateway.get(&path),
            "delete" => gateway.http_client().delete(gateway.url(&path)),
            _ if fields.get("text").is_some() => gateway.post(&path, json!({"text": "tools"})),
            _ if fields.get("arguments").is_some() => gateway.post(&path, json!({"arguments": {"q": "files"}})),
            _ => gateway.post(&path, json!({})),
        };
        let media_type = operation["responses"]["200"]["content"].as_object().unwrap().keys().next().unwrap();
        let replies = match media_type.as_str() {
            "application/json" => vec![fetch(request).await.1],
            _ => EventStream::open(request).await.finish().await.into_iter().map(|sent| sent.data).collect(),
        };
        let escape = |key: &str| key.replace('/', "~1").replace('{', "%7B").replace('}', "%7D");
        let place = format!("/paths/{}/{method}/responses/200/content/{}/schema", escape(template), escape(media_type));
        let mut schemas = boon::Schemas::new();
        let schema = compiler.compile(&format!("baton:///api#{place}"), &mut schemas).unwrap();
        assert!(!replies.is_empty(), "{path}");
        for reply in replies {
            assert!(reply.get("error").is_none(), "{path}: {reply}");
            schemas.validate(&reply, schema).unwrap_or_else(|error| panic!("{path}: {error:#}"));
        }
    }
}
