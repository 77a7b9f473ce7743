//! The official clients drive an internal agent, on every binding that they share with Baton.

use super::push::Webhook;
use super::*;

/// Runs a client against an agent that is not the gateway's only one, so that gRPC needs its tenant.
async fn drives(mut client: std::process::Command, binding: Option<&str>) {
    let (agent, webhook) = (Internal::scenarios(&Gate::new()), Webhook::start().await);
    let entry = format!("{{ url: '{}', expose: {{ push_hosts: ['{}'] }} }}", agent.url(), webhook.address);
    let gateway = Gateway::start(&format!("agents: {{ agent: {entry}, other: {entry} }}")).await;
    let output = run(client.arg(gateway.url("/a2a/agent")).args(binding).arg(webhook.url())).await.success();

    let mut expected = json!({
        "streamed": [true, "The answer.", "completed"],
        "reply": "Just this.",
        "asked": ["input-required", "Which region?"],
        "webhook": true,
        "answered": ["completed", "You said: Europe"],
        "history": ["ask", "Which region?", "Europe"],
        "canceled": [true, "canceled", "canceled"],
        "errors": ["TaskNotFoundError", "TaskNotCancelableError", "TaskNotFoundError"],
    });
    if binding.is_some() {
        (expected["listed"], expected["deleted"]) = (true.into(), true.into());
    }
    assert_eq!(serde_json::from_str::<Value>(&output).unwrap(), expected);
}

#[tokio::test]
async fn python_0_3_over_json_rpc() {
    drives(python(Python::Sdk0_3, "tests/interop/client_0x.py"), None).await;
}

macro_rules! on_each_binding {
    ($($name:ident: $client:expr, $binding:literal;)+) => {$(
        #[tokio::test]
        async fn $name() {
            drives($client, Some($binding)).await;
        }
    )+};
}

on_each_binding! {
    python_1_over_json_rpc: python(Python::Sdk1, "tests/interop/client_1x.py"), "JSONRPC";
    python_1_over_rest: python(Python::Sdk1, "tests/interop/client_1x.py"), "HTTP+JSON";
    python_1_over_grpc: python(Python::Sdk1, "tests/interop/client_1x.py"), "GRPC";
    javascript_over_json_rpc: node("tests/interop/client_1x.cjs"), "JSONRPC";
    javascript_over_rest: node("tests/interop/client_1x.cjs"), "HTTP+JSON";
    javascript_over_grpc: node("tests/interop/client_1x.cjs"), "GRPC";
}
