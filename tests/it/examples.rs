//! The examples do what they say, against a real agent.

#[allow(dead_code, reason = "its `main` only reads the command line")]
#[path = "../../examples/supervisor.rs"]
mod supervisor;

use std::process::Command;

use crate::support::*;

async fn gateway() -> Gateway {
    Gateway::before(&Peer::shared(Sdk::Python1).await.url()).await
}

async fn assert_streams(client: impl Fn() -> Command) {
    let shown = run(client().args(["agent", "tools"])).await.success();
    assert_eq!(shown, "[calling version_service__version]\nThe server runs v3.1.8.\n[STATE_COMPLETED] \n");
    for (arguments, words) in [(["nobody", "hi"], "known agents: agent"), (["agent", "crash"], "agent \"agent\"")] {
        let failed = run(client().args(arguments)).await;
        assert!(failed.status.code() == Some(1) && failed.stderr.contains(words), "{failed:?}");
    }
}

#[tokio::test]
async fn the_python_client_streams_over_grpc() {
    let gateway = gateway().await;
    assert_streams(|| {
        let mut client = python(Python::Tools, "examples/grpc_client.py");
        client.env("BATON_GATEWAY", gateway.grpc_url());
        client
    })
    .await;
}

#[tokio::test]
async fn the_node_client_streams_over_http() {
    let gateway = gateway().await;
    assert_streams(|| {
        let mut client = node("examples/http_client.mjs");
        client.env("BATON_URL", gateway.url(""));
        client
    })
    .await;
}

#[tokio::test]
async fn curl_waits_streams_and_follows() {
    let gateway = gateway().await;
    let mut curl = command(repository("examples/curl.sh"));
    let shown = run(curl.args(["agent", r#"say "hi""#]).env("BATON_URL", gateway.url(""))).await.success();
    let outcome = r#""outcome":{"state":"STATE_COMPLETED","text":"echo: say \"hi\"""#;
    assert_eq!(shown.matches(outcome).count(), 3, "{shown}");
}

#[tokio::test]
async fn the_rust_supervisor_runs_its_tools() {
    let (url, mut shown) = (Peer::shared(Sdk::Python1).await.url(), Vec::new());
    within("the supervisor", supervisor::supervise(&url, &mut shown)).await.unwrap();
    let shown = String::from_utf8(shown).unwrap();
    let expected = [
        r#""name":"ask_operator""#,
        r#""name":"on_call""#,
        "live: the operator calls version_service__version",
        "result: The server runs v3.1.8.",
        "Which region?",
        "result: echo: eu-north",
        "at /request: want string",
        "result: the platform team",
    ];
    assert_eq!(shown.lines().count(), expected.len(), "{shown}");
    assert!(shown.lines().zip(expected).all(|(line, words)| line.contains(words)), "{shown}");
}
