//! `baton chat`, and questions on a terminal.

use std::fs::{self, File};
use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::approvals::{gated, supervising};
use crate::cli::assert_ends;
use crate::support::wire::*;
use crate::support::*;

/// Runs `baton` on a terminal. Each step waits for some text, and then types some keys.
async fn typing(home: &Path, args: &[&str], steps: Value) -> Finished {
    let mut typist = command("python3");
    typist.arg(repository("tests/interop/typist.py")).args([&steps.to_string(), env!("CARGO_BIN_EXE_baton")]);
    run(typist.args(args).env("TERM", "xterm").env("NO_COLOR", "1").env("XDG_STATE_HOME", home)).await
}

async fn piping(args: &[&str], lines: &str) -> Finished {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("lines"), lines).unwrap();
    run(baton().arg("chat").args(args).stdin(File::open(folder.path().join("lines")).unwrap())).await
}

#[tokio::test]
async fn a_chat_keeps_its_context_and_answers_on_the_task_until_it_starts_afresh() {
    let url = Peer::shared(Sdk::Python1).await.url();
    let gateway = Gateway::before(&url).await;
    for args in [&[url.as_str()][..], &["agent", "-g", &gateway.grpc_url()]] {
        let finished = piping(args, "hi\n\nask\nEU\n/new\nbye\nfail\n").await;
        assert_ends(&finished, 1, "Which region?");
        assert_eq!(finished.stdout, "echo: hi\necho: EU\necho: bye\n");
    }
    let (_, listed) = fetch(gateway.get("/v1/delegations")).await;
    let [bye, answer, asked, hi] = [1, 2, 3, 4].map(|index| &listed["delegations"][index]);
    assert_eq!((&answer["taskId"], &answer["contextId"]), (&asked["taskId"], &hi["contextId"]));
    assert_ne!(bye["contextId"], hi["contextId"]);
    assert_ends(&piping(&["nobody", "-g", &gateway.grpc_url()], "").await, 2, "nobody");
}

#[tokio::test]
async fn a_chat_approves_only_on_a_plain_yes() {
    let agent = gated();
    let gateway = Gateway::before(&agent.url()).await;
    let finished =
        piping(&["agent", "-g", &gateway.grpc_url()], "go\nyes, but later\nno, Not today.\ngo\ny\ngo\n").await;
    assert_ends(&finished, 3, "Approve drain?");
    assert_eq!(finished.stdout, "false Not today.\ntrue\n");
    let (_, listed) = fetch(gateway.get("/v1/delegations")).await;
    let (_, approved) =
        fetch(gateway.get(&format!("/v1/delegations/{}", listed["delegations"][1]["id"].as_str().unwrap()))).await;
    assert_eq!(approved["request"]["decision"]["callIds"], json!(["delete_pod", "drain"]));
}

#[tokio::test]
async fn ctrl_c_cancels_only_the_turn_and_the_history_outlives_the_chat() {
    let agent = ScriptedAgent::streaming(Reply::sse([task("working"), chunk("begun")]).hold()).await;
    let (home, url) = (TempDir::new().unwrap(), agent.url());
    for keys in ["remember me\r", "\x1b[A\r"] {
        let steps = json!([["> ", keys], ["begun", "\x03"], ["> ", "\x04"]]);
        typing(home.path(), &["chat", &url], steps).await.success();
    }
    let [first, second] = agent.received(Call::Stream).try_into().unwrap();
    assert_eq!((first.text(), second.text(), agent.count(Call::Cancel)), ("remember me", "remember me", 2));
}

#[tokio::test]
async fn a_terminal_shows_a_question_once() {
    let (url, agent, home) = (Peer::shared(Sdk::Python1).await.url(), gated(), TempDir::new().unwrap());
    let shown = typing(home.path(), &["delegate", &url, "ask"], json!([])).await.stdout;
    assert_eq!(shown.matches("Which region?\r\n").count(), 1 + redrawn(&shown, "Which region?"), "{shown}");
    let gateway = Gateway::before(&agent.url()).await;
    let shown = typing(home.path(), &["delegate", "agent", "go", "-g", &gateway.grpc_url()], json!([])).await.stdout;
    for words in ["They restart.", "Approve drain?"] {
        assert_eq!(shown.matches(words).count(), 1 + redrawn(&shown, words), "{shown}");
    }
}

/// How often some words were among the rows that the next drawing erases, which are drawn with wrapping off.
fn redrawn(shown: &str, words: &str) -> usize {
    let rows = shown.split("\x1b[?7l").skip(1).filter_map(|rest| rest.split("\x1b[?7h").next());
    rows.map(|rows| rows.matches(words).count()).sum()
}

#[tokio::test]
async fn a_chat_answers_in_place_while_its_agent_or_a_sub_agent_waits() {
    let agent = gated();
    let (gateway, _top) = supervising(&agent, "").await;
    for (name, lines) in [("agent", "go\ny\n"), ("top", "agent go\ny\n")] {
        let finished = piping(&[name, "-g", &gateway.grpc_url()], lines).await;
        assert_ends(&finished, 0, "agent asks: They restart.");
        assert_eq!(finished.stdout, "true\n");
    }
}
