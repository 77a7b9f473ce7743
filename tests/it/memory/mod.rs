//! A large payload is held once, and all work together stays within `limits.memory`.

mod requests;
mod served;
mod takeover;

use baton::proto::{DelegateRequest, GetDelegationRequest, Part, State, part::Content};
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

use crate::support::wire::{chunk, file, message, status, task, text};
use crate::support::*;

const MIB: usize = 1 << 20;
const MCP_ACCEPT: &str = "application/json, text/event-stream";

/// About what a release build has mapped of its own code. A test build maps several times as much.
const RELEASE_CODE: usize = 16 * MIB;

/// The peak of resident memory, with the code counted as a release build's.
fn peak(gateway: &Gateway) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", gateway.process.id())).unwrap();
    let bytes = |name| {
        let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
    };
    bytes("VmHWM:") - bytes("RssFile:").saturating_sub(RELEASE_CODE)
}

#[track_caller]
fn assert_held_once(gateway: &Gateway, size: usize) {
    assert!(peak(gateway) <= 64 * MIB + 3 * size, "{} MiB for {} MiB", peak(gateway) / MIB, size / MIB);
}

/// It has what JSON must escape, and characters that a piece may end inside.
fn prose(size: usize) -> String {
    let line = format!("\"é🙂{}\n", "x".repeat(1016));
    line.repeat(size / line.len())
}

async fn answering(answer: &str) -> ScriptedAgent {
    ScriptedAgent::streaming(Reply::sse([task("working"), chunk(text(answer)), status("completed")])).await
}

fn in_chunks(size: usize) -> Reply {
    Reply::sse([task("working")]).repeat(chunk(text(prose(64 << 10))).append(), size >> 16)
}

async fn with_journal(agent: &ScriptedAgent, valkey: Option<&Valkey>) -> Gateway {
    let journal = valkey.map(|it| format!("valkey_url: '{}'", it.url())).unwrap_or_default();
    Gateway::start(&format!("agents: {{ agent: {{ url: '{}' }} }}\njournal: {{ {journal} }}", agent.url())).await
}

fn mcp_call(gateway: &Gateway, params: Value) -> reqwest::RequestBuilder {
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
    gateway.post("/mcp", call).header("accept", MCP_ACCEPT)
}

/// Sends this much of a request, and reads nothing.
async fn stalled(gateway: &Gateway, line: &str, length: usize, body: &[u8]) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(4096).unwrap();
    let mut socket = socket.connect(gateway.http).await.unwrap();
    let head =
        format!("{line} HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\ncontent-length: {length}");
    socket.write_all(&[head.as_bytes(), b"\r\n\r\n", body].concat()).await.unwrap();
    socket
}

async fn until_metric(gateway: &Gateway, series: &str, holds: impl Fn(f64) -> bool) {
    eventually(series, async || gateway.metric(series).await.filter(|value| holds(*value))).await;
}

#[tokio::test]
async fn a_large_answer_is_exact_and_held_once_on_every_door() {
    let answer = prose(24 * MIB);
    let agent = answering(&answer).await;
    let gateway = Gateway::before(&agent.url()).await;
    let outcome = gateway.delegate(ask("agent", "go")).await.unwrap().outcome.unwrap();
    assert!(outcome.text == answer && outcome.artifacts[0].parts == [Part::text(&answer)]);
    assert!(gateway.stream(ask("agent", "go")).await.checked().text == answer);
    let (_, reply) = fetch(gateway.post("/v1/agents/agent:delegate", json!({"text": "go"}))).await;
    assert!(reply["outcome"]["text"] == answer && reply["outcome"]["artifacts"][0]["parts"][0]["text"] == answer);
    let mut tools = gateway.tools().max_decoding_message_size(usize::MAX);
    let response = tools.call_tool(tool_call("agent", json!({"message": "go"}))).await.unwrap().into_inner();
    assert!(serde_json::from_str::<String>(&response.result).unwrap() == answer);
    assert!(response.outcome.unwrap().text == answer);
    let (_, reply) = fetch(mcp_call(&gateway, json!({"name": "agent", "arguments": {"message": "go"}}))).await;
    assert!(reply["result"]["content"][0]["text"] == answer);
    assert_held_once(&gateway, answer.len());
}

#[tokio::test]
async fn large_files_and_data_are_exact_in_streams_of_json_and_in_mcp() {
    let (bytes, rows) = (vec![0xFF; 3 * MIB + 1], json!({"rows": vec![json!({"a": 1}); 200_000]}));
    let parts = [chunk(file(&bytes)).id("f"), chunk(wire::data(rows.clone())).id("d")];
    let agent = ScriptedAgent::streaming(Reply::sse([task("working")]).then(parts).then([status("completed")])).await;
    let gateway = Gateway::before(&agent.url()).await;
    let base64 = format!("{}/w==", "/".repeat(4 * MIB));
    let stream =
        gateway.post("/v1/agents/agent:stream", json!({"text": "go"})).send().await.unwrap().text().await.unwrap();
    assert!(stream.contains(&format!("\"{base64}\"")) && stream.contains(&format!("\"data\":{rows}")));
    for meta in [json!({}), json!({"progressToken": 1})] {
        let call = mcp_call(&gateway, json!({"name": "agent", "arguments": {"message": "go"}, "_meta": meta}));
        let reply = call.send().await.unwrap().text().await.unwrap();
        let reply: Value = serde_json::from_str(&reply[reply.rfind("{\"jsonrpc\"").unwrap()..]).unwrap();
        let result = &reply["result"];
        assert!(result["structuredContent"]["data"][0] == rows && result["content"][1].to_string().contains(&base64));
        assert!(
            serde_json::from_str::<Value>(result["content"][0]["text"].as_str().unwrap()).unwrap()["data"][0] == rows
        );
    }
}

#[tokio::test]
async fn a_large_answer_in_bare_messages_is_held_once() {
    let answer = prose(24 * MIB);
    let agent = ScriptedAgent::streaming(Reply::sse([message(text(&answer))])).await;
    let gateway = Gateway::before(&agent.url()).await;
    assert!(gateway.stream(ask("agent", "go")).await.checked().text == answer);
    assert_held_once(&gateway, answer.len());
}

#[tokio::test]
async fn large_detached_work_is_held_once_on_each_store_and_after_a_takeover() {
    let (answer, valkey) = (prose(24 * MIB), Valkey::start().await);
    for valkey in [None, Some(&valkey)] {
        let agent = Script::new(Dialect::V1_0)
            .on(Call::Stream, Reply::sse([task("working"), chunk(text(&answer))]).hold())
            .on(Call::Get, Reply::json(task("completed").answer(text(&answer))));
        let agent = agent.start().await;
        let mut gateway = with_journal(&agent, valkey).await;
        let id = gateway.detach(ask("agent", "go")).await.unwrap().id;
        gateway.watch(&id, 0).await.until(|seen| seen.answer().len() == answer.len()).await;
        assert_held_once(&gateway, answer.len());

        gateway.restart().await;
        let has_ended = async || {
            let (_, listed) = fetch(gateway.get("/v1/delegations")).await;
            listed["delegations"][0]["endTime"].is_string().then_some(())
        };
        eventually("the takeover to end", has_ended).await;
        assert!(gateway.watch(&id, 0).await.finish().await.checked().text == answer);
        let stored = gateway.delegations().get_delegation(GetDelegationRequest { id }).await.unwrap().into_inner();
        assert!(stored.outcome.unwrap().text == answer);
        assert_held_once(&gateway, answer.len());
    }
}

#[tokio::test]
async fn a_large_request_reaches_its_agent_whole_and_is_held_once_on_each_store() {
    let (question, valkey) = (prose(24 * MIB), Valkey::start().await);
    for valkey in [None, Some(&valkey)] {
        let agent = answering("ok").await;
        let gateway = with_journal(&agent, valkey).await;
        let request = DelegateRequest { detach: true, request_id: "r".into(), ..ask("agent", &question) };
        let delegation = gateway.delegate(request.clone()).await.unwrap();
        assert!(delegation.request.unwrap().text == question && agent.first(Call::Stream).await.text() == question);
        assert_held_once(&gateway, question.len());
        assert_eq!((gateway.delegate(request).await.unwrap().id, agent.messages()), (delegation.id, 1));
    }
}

#[tokio::test]
async fn many_small_values_are_passed_on_as_text_or_refused_before_they_are_decoded() {
    let agent = answering("ok").await;
    let gateway = Gateway::before(&agent.url()).await;
    let rows = json!({"rows": vec![json!({"a": 1}); 300_000]});
    let (_, reply) = fetch(mcp_call(&gateway, json!({"name": "agent", "arguments": rows}))).await;
    assert_eq!(reply["result"]["content"][0]["text"], "ok");
    assert!(agent.first(Call::Stream).await.message()["parts"][1]["data"] == rows);

    let (status, _) =
        fetch(gateway.post("/v1/agents/agent:delegate", json!({"parts": vec![json!({}); 600_000]}))).await;
    assert_eq!(status, 413);
    let parts = vec![Part { content: Some(Content::Text(String::new())), ..Part::default() }; 600_000];
    let refusal = gateway.delegate(DelegateRequest { parts, ..ask("agent", "") }).await.unwrap_err();
    assert_eq!(error_info(&refusal).reason, "TOO_LARGE");
    assert_held_once(&gateway, 3 * MIB);

    let parts = json!({"artifactUpdate": {"artifact": {"artifactId": "a", "parts": vec![json!({}); 600_000]}}});
    let agent = ScriptedAgent::streaming(Reply::sse([task("working")]).then_result(parts).hold()).await;
    let refusal = Gateway::before(&agent.url()).await.delegate(ask("agent", "go")).await.unwrap_err();
    assert_eq!(error_info(&refusal).reason, "TOO_LARGE");
}

#[tokio::test]
async fn work_that_can_never_fit_is_too_large_and_its_task_is_canceled() {
    for reply in [in_chunks(40 * MIB).hold(), Reply::sse([task("working")]).raw("data: ").flood(vec![b'x'; MIB])] {
        let agent = ScriptedAgent::streaming(reply).await;
        let gateway = Gateway::limited(&agent.url(), "memory: 128MiB").await;
        let refusal = gateway.delegate(ask("agent", "go")).await.unwrap_err();
        assert!(error_info(&refusal).reason == "TOO_LARGE" && refusal.message().contains("limits.memory"), "{refusal}");
        agent.first(Call::Cancel).await;
        let refusal = gateway.delegate(ask("agent", &prose(30 * MIB))).await.unwrap_err();
        assert_eq!((error_info(&refusal).reason.as_str(), agent.messages()), ("TOO_LARGE", 1));
        assert!(peak(&gateway) <= 128 * MIB);
    }
}

#[tokio::test]
async fn while_memory_is_short_large_work_is_refused_and_small_calls_go_on() {
    let gate = Gate::new();
    let script = Script::new(Dialect::V1_0)
        .on(Call::Stream, in_chunks(18 * MIB).wait(&gate).then([status("completed")]))
        .on(Call::Stream, Reply::sse([message("ok")]));
    let agent = script.start().await;
    let gateway = Gateway::limited(&agent.url(), "memory: 128MiB").await;
    let mut holder = gateway.open(ask("agent", "much")).await;
    holder.until(|seen| seen.events.len() == 2 + 18 * 16).await;

    let large = || gateway.post("/v1/agents/agent:delegate", json!({"text": prose(10 * MIB)})).send();
    let refusal = large().await.unwrap();
    assert!(refusal.status() == 429 && refusal.headers().contains_key("retry-after"));
    assert_eq!(gateway.delegate(ask("agent", "little")).await.unwrap().outcome.unwrap().text, "ok");
    assert_eq!(gateway.get("/healthz").send().await.unwrap().status(), 200);
    assert_eq!(gateway.metric("baton_memory_refusals_total").await, Some(1.0));

    gate.open();
    holder.finish().await.checked();
    until_metric(&gateway, "baton_memory_used_bytes", |used| used < (10 * MIB) as f64).await;
    assert_eq!(large().await.unwrap().status(), 200);
}

#[tokio::test]
async fn clients_that_stall_give_up_their_memory_to_work_that_waits() {
    let agent = answering(&prose(8 * MIB)).await;
    let gateway = Gateway::limited(&agent.url(), "memory: 160MiB").await;
    let id = gateway.delegate(DelegateRequest { detach: true, ..ask("agent", "go") }).await.unwrap().id;
    let mut upload = stalled(&gateway, "POST /v1/agents/agent:delegate", 25 * MIB, &[b' '; 100_000]).await;
    until_metric(&gateway, "baton_memory_used_bytes", |used| used >= (75 * MIB) as f64).await;
    let lines = ["", "/events"].map(|route| format!("GET /v1/delegations/{id}{route}"));
    let readers = join_all(lines.iter().cycle().take(24).map(|line| stalled(&gateway, line, 0, b""))).await;

    let mut reply = [0; 12];
    within("the upload to be dropped", upload.read_exact(&mut reply)).await.unwrap();
    assert_eq!(&reply, b"HTTP/1.1 408");
    until_metric(&gateway, "baton_memory_stalled_clients_total", |count| count > 1.0).await;
    assert_eq!(gateway.delegate(ask("agent", "go")).await.unwrap().state(), State::Completed);
    assert!(peak(&gateway) <= 160 * MIB, "{} MiB", peak(&gateway) / MIB);
    drop(readers);
}

#[tokio::test]
async fn large_answers_that_do_not_fit_together_all_end_within_the_limit() {
    let agent = ScriptedAgent::streaming(in_chunks(12 * MIB).then([status("completed")])).await;
    let gateway = Gateway::limited(&agent.url(), "memory: 160MiB").await;
    let endings = join_all((0..6).map(|_| gateway.delegate(ask("agent", "go")))).await;
    assert!(endings.iter().any(Result::is_ok));
    for ending in endings {
        match ending {
            Ok(delegation) => assert_eq!(delegation.outcome.unwrap().text.len(), 12 * MIB),
            Err(refusal) => assert_eq!(error_info(&refusal).reason, "OVERLOADED"),
        }
    }
    assert!(peak(&gateway) <= 160 * MIB, "{} MiB", peak(&gateway) / MIB);
}

#[tokio::test]
async fn a_large_detached_answer_is_held_once_while_it_is_streamed_from_each_store() {
    let (answer, valkey) = (prose(40 * MIB), Valkey::start().await);
    for valkey in [None, Some(&valkey)] {
        let agent = answering(&answer).await;
        let gateway = with_journal(&agent, valkey).await;
        assert!(gateway.stream(DelegateRequest { detach: true, ..ask("agent", "go") }).await.checked().text == answer);
        assert_held_once(&gateway, answer.len());
    }
}

#[tokio::test]
async fn an_answer_that_fits_can_be_watched_however_often_its_events_say_it() {
    let (answer, valkey) = (prose(19 * MIB), Valkey::start().await);
    let agent = ScriptedAgent::streaming(Reply::sse([task("completed").answer(text(&answer))])).await;
    for journal in [json!({}), json!({"valkey_url": valkey.url()})] {
        let config =
            json!({"agents": {"agent": {"url": agent.url()}}, "limits": {"memory": "128MiB"}, "journal": journal});
        let gateway = Gateway::start(&config.to_string()).await;
        let id = gateway.delegate(DelegateRequest { detach: true, ..ask("agent", "go") }).await.unwrap().id;
        assert!(gateway.watch(&id, 0).await.finish().await.checked().text == answer);
    }
}

#[tokio::test]
async fn watchers_and_mcp_calls_are_counted_for_as_long_as_they_are_open() {
    const USED: &str = "baton_memory_used_bytes";
    let agent = ScriptedAgent::streaming(Reply::sse([task("working")]).hold()).await;
    let gateway = with_journal(&agent, None).await;
    let id = gateway.detach(ask("agent", "go")).await.unwrap().id;
    let kibibytes = |count: usize| (count << 10) as f64;

    let watchers = join_all((0..100).map(|_| gateway.watch(&id, 0))).await;
    until_metric(&gateway, USED, |used| used > kibibytes(100 * 16)).await;
    drop(watchers);
    until_metric(&gateway, USED, |used| used < kibibytes(512)).await;

    let calls = (0..20).map(|_| mcp_call(&gateway, json!({"name": "agent", "arguments": {"message": "go"}})).send());
    tokio::select! {
        biased;
        replies = join_all(calls) => panic!("{replies:?}"),
        () = until_metric(&gateway, USED, |used| used > kibibytes(20 * (40 + 16 + 64))) => {}
    }
}

#[tokio::test]
async fn a_grpc_event_that_can_never_fit_is_refused_before_it_is_read() {
    let agent = Internal::start(async |run: Run| run.text(&"x".repeat(40 * MIB)));
    let gateway = Gateway::limited(&agent.url(), "memory: 128MiB").await;
    let refusal = gateway.delegate(ask("agent", "go")).await.unwrap_err();
    assert!(error_info(&refusal).reason == "TOO_LARGE" && refusal.message().contains("limits.memory"), "{refusal}");
    assert_held_once(&gateway, 0);
}

#[tokio::test]
async fn a_file_that_comes_in_chunks_is_one_file_in_mcp_and_when_it_is_saved() {
    let piece = |raw: &str, append: bool| {
        let artifact = json!({"artifactId": "f", "parts": [{"raw": raw, "filename": "log.bin"}]});
        json!({"artifactUpdate": {"taskId": "t1", "contextId": "c1", "append": append, "artifact": artifact}})
    };
    let reply = Reply::sse([task("working")]).then_result(piece("YWJj", false)).then_result(piece("ZGVm", true));
    let agent = ScriptedAgent::streaming(reply.then([status("completed")])).await;
    let (gateway, folder) = (Gateway::before(&agent.url()).await, tempfile::TempDir::new().unwrap());
    let (_, reply) = fetch(mcp_call(&gateway, json!({"name": "agent", "arguments": {"message": "go"}}))).await;
    let content = reply["result"]["content"].as_array().unwrap();
    let files: Vec<_> = content.iter().filter_map(|item| item["resource"]["blob"].as_str()).collect();
    assert_eq!(files, ["YWJjZGVm"], "{reply}");

    run(baton().args(["delegate", &agent.url(), "go", "--save"]).arg(folder.path())).await.success();
    assert_eq!(std::fs::read(folder.path().join("log.bin")).unwrap(), b"abcdef");
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 1);
}
