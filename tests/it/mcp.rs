//! The MCP server, with the official Python client: in its present version and with the older handshake, over HTTP
//! and over standard input and output.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};

use crate::support::wire::*;
use crate::support::*;

/// A client for each version and transport. The agent is named `agent` in each.
pub(crate) fn clients(gateway: &Gateway, agent_url: &str, calls: Value) -> Vec<Command> {
    let stdio = [env!("CARGO_BIN_EXE_baton").into(), "mcp".into(), format!("--agent=agent={agent_url}")];
    let mut clients = Vec::new();
    for mode in ["auto", "legacy"] {
        for target in [&[gateway.url("/mcp")][..], &stdio] {
            clients.push(mcp_client(mode, calls.clone()));
            clients.last_mut().unwrap().args(target);
        }
    }
    clients
}

fn asking(text: &str) -> Value {
    json!({"name": "agent", "arguments": {"request": text}})
}

pub(crate) fn rpc(gateway: &Gateway, mut message: Value) -> reqwest::RequestBuilder {
    message["jsonrpc"] = "2.0".into();
    gateway.post("/mcp", message).header("accept", "application/json, text/event-stream")
}

#[tokio::test]
async fn the_official_client_gets_progress_results_files_and_errors() {
    let url = Peer::shared(Sdk::Python1).await.url();
    let gateway = Gateway::before(&url).await;
    let start = json!({"name": "start_delegation", "arguments": {"agent": "agent", "message": "hi"}});
    let (empty, unknown) = (json!({"name": "agent", "arguments": {}}), json!({"name": "nobody", "arguments": {}}));
    let calls = json!([asking("tools"), asking("files"), asking("ask"), asking("fail"), start, empty, unknown]);
    let mut versions = Vec::new();
    for mut client in clients(&gateway, &url, calls) {
        let [listed, tools, files, ask, fail, start, empty, unknown] =
            json_lines(&mut client).await.try_into().unwrap();
        versions.push(listed["version"].clone());
        assert_eq!(listed["tools"], fetch(gateway.get("/v1/tools?format=mcp")).await.1["tools"]);

        let said: Vec<_> =
            tools["progress"].as_array().unwrap().iter().filter_map(|each| each["message"].as_str()).collect();
        assert_eq!(
            said,
            ["Calling version_service__version", "version_service__version finished", "The server runs v3.1.8."]
        );
        assert_eq!(tools["result"]["content"], json!([{"type": "text", "text": "The server runs v3.1.8."}]));

        let [_, inline, link] = files["result"]["content"].as_array().unwrap().clone().try_into().unwrap();
        assert_eq!(inline["resource"]["blob"], BASE64_STANDARD.encode(Vec::from_iter(0..=255)));
        assert_eq!((&link["type"], &link["uri"]), (&json!("resource_link"), &json!("https://example.com/a.pdf")));
        assert_eq!(files["result"]["structuredContent"]["data"][0]["ratio"], 0.5);

        assert_eq!(ask["result"]["structuredContent"]["question"], "Which region?");
        assert_eq!((&ask["result"]["isError"], &fail["result"]["isError"]), (&json!(false), &json!(true)));
        assert!(start["result"]["structuredContent"]["delegation_id"].is_string(), "{start}");
        assert_eq!(empty["result"]["_meta"]["baton/reason"], "INVALID_ARGUMENTS");
        assert_eq!(unknown["error"]["code"], -32602);
    }
    assert_ne!(versions[0], versions[2], "the two modes speak different versions");
}

#[tokio::test]
async fn a_cancellation_reaches_the_agent() {
    let agent = ScriptedAgent::streaming(Reply::sse([task("working"), chunk("a")]).hold()).await;
    let gateway = Gateway::before(&agent.url()).await;
    let calls = json!([{"name": "agent", "arguments": {"request": "hi"}, "cancel": true}]);
    for (before, mut client) in clients(&gateway, &agent.url(), calls).into_iter().enumerate() {
        let _connected = Process::spawn(&mut client);
        until(&format!("a cancel from {client:?}"), || agent.count(Call::Cancel) > before).await;
    }
}

#[tokio::test]
async fn a_cancellation_notice_stops_only_its_own_sessions_call() {
    let gate = Gate::new();
    let agent =
        ScriptedAgent::streaming(Reply::sse([task("working")]).wait(&gate).then([status("completed").says("done")]))
            .await;
    let gateway = Gateway::before(&agent.url()).await;
    let mut calls = Vec::new();
    for _ in 0..2 {
        let hello =
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}});
        let welcome = rpc(&gateway, json!({"id": 0, "method": "initialize", "params": hello})).send().await.unwrap();
        let session = welcome.headers()["mcp-session-id"].clone();
        let call = rpc(&gateway, json!({"id": 1, "method": "tools/call", "params": asking("hi")}));
        calls.push((session.clone(), tokio::spawn(fetch(call.header("mcp-session-id", session)))));
    }
    until("both calls", || agent.messages() == 2).await;
    let [(session, canceled), (_, kept)] = calls.try_into().unwrap();
    let notice = rpc(&gateway, json!({"method": "notifications/cancelled", "params": {"requestId": 1}}));
    assert_eq!(notice.header("mcp-session-id", session).send().await.unwrap().status(), 202);
    agent.first(Call::Cancel).await;
    gate.open();
    assert!(canceled.await.unwrap().1["error"].is_object());
    assert_eq!(kept.await.unwrap().1["result"]["content"][0]["text"], "done");
}

#[tokio::test]
async fn a_file_larger_than_the_clients_limit_on_an_event_arrives_whole() {
    let bytes = vec![7; 3 << 20];
    let agent = ScriptedAgent::streaming(Reply::sse([chunk(file(&bytes)), status("completed")])).await;
    let gateway = Gateway::before(&agent.url()).await;
    let calls = json!([{"name": "agent", "arguments": {"request": "hi"}, "quiet": true}]);
    let replies = json_lines(mcp_client("auto", calls).arg(gateway.url("/mcp"))).await;
    assert!(replies[1]["result"]["content"][1]["resource"]["blob"] == BASE64_STANDARD.encode(bytes));
}

#[tokio::test]
async fn closing_standard_input_cancels_the_work_and_ends_the_process() {
    use tokio::io::AsyncWriteExt;

    let agent = ScriptedAgent::streaming(Reply::sse([task("working")]).hold()).await;
    let mut command = tokio::process::Command::from(baton());
    command.args(["mcp", &format!("--agent=agent={}", agent.url())]).kill_on_drop(true);
    let piped = std::process::Stdio::piped;
    let mut server = command.stdin(piped()).stdout(piped()).stderr(piped()).spawn().unwrap();
    let hello =
        json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}});
    for message in [
        json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello}),
        json!({"jsonrpc": "2.0", "method": "notifications/initialized"}),
        json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": asking("hi")}),
    ] {
        server.stdin.as_mut().unwrap().write_all(format!("{message}\n").as_bytes()).await.unwrap();
    }
    agent.first(Call::Stream).await;
    let output = within("baton mcp to exit", server.wait_with_output()).await.unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(agent.count(Call::Cancel), 1);
    for line in String::from_utf8(output.stdout).unwrap().lines() {
        assert_eq!(serde_json::from_str::<Value>(line).unwrap()["jsonrpc"], "2.0", "standard output is MCP's alone");
    }
}

#[tokio::test]
async fn the_gateways_public_name_is_not_refused() {
    let gateway = Gateway::start("agents: {}\nlisten: { public_url: 'https://baton.example.com' }").await;
    let request = rpc(&gateway, json!({"id": 1, "method": "tools/list"})).header("host", "baton.example.com");
    assert_eq!(fetch(request).await.1["result"]["tools"], json!([]));
}
