//! The examples do what they say, against a real agent. Those on the client packages are in `tests/clients`.

#[allow(dead_code, reason = "its `main` only reads the command line")]
#[path = "../../examples/supervisor.rs"]
mod supervisor;

use crate::support::*;

async fn gateway() -> Gateway {
    Gateway::before(&Peer::shared(Sdk::Python1).await.url()).await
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
