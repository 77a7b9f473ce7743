//! Work that is watched while it runs.

use std::time::Duration;

use serde_json::{Value, json};

use super::Browser;
use crate::support::wire::{Update, chunk, data, status, task};
use crate::support::*;

fn thinking(words: &str) -> Update {
    status("working").says(data(json!({"type": "thinking", "thinking": words})))
}

fn call(id: &str, name: &str, input: Value) -> Update {
    status("working").says(data(json!({"type": "tool_use", "id": id, "name": name, "input": input})))
}

fn result(id: &str, content: Value) -> Update {
    status("working").says(data(json!({"type": "tool_result", "tool_use_id": id, "content": content})))
}

#[tokio::test]
async fn a_background_panel_outlives_the_answer_and_a_reload_gives_the_same_page() {
    let gates = [Gate::new(), Gate::new(), Gate::new()];
    let reply = Reply::sse([task("working"), thinking("Two jobs, "), thinking("at once.")])
        .wait(&gates[0])
        .then([
            call("fg", "Task", json!({"subagent_type": "reader", "description": "Read the order"})),
            call("bg", "Task", json!({"subagent_type": "indexer", "run_in_background": true})),
            result("bg", json!("started")),
            thinking("Look it up.").lane("fg"),
            call("scan", "scan", json!({})).lane("bg"),
            call("get", "get_order", json!({"order": 9_007_199_254_740_993_u64})).lane("fg"),
            result("get", json!({"paid": true})).lane("fg"),
            chunk("It is paid.").id("reader").lane("fg"),
            result("fg", json!("paid")),
            status("working").says("The order "),
            status("working").says("is **pa"),
        ])
        .wait(&gates[1])
        .then([status("working").says("id**."), status("completed")])
        .wait(&gates[2])
        .then([
            result("scan", json!(3)).lane("bg"),
            chunk("Indexed.").id("indexer").lane("bg"),
            status("completed").lane("bg"),
        ]);
    let agent = ScriptedAgent::streaming(reply).await;
    let gateway = Gateway::before(&agent.url()).await;
    let mut browser = Browser::play("live/lanes", &gateway.url("/"));
    for (cue, gate) in ["spawn", "answer", "finish"].into_iter().zip(&gates) {
        browser.cue(cue).await;
        gate.open();
    }
    browser.passes().await;
}

/// The agent says `one `, the browser's connections are cut, and the agent says the rest before it can come back.
async fn play_with_a_cut(scenario: &str) {
    let gate = Gate::new();
    let rest = [chunk("two ").append(), chunk("three").append(), status("completed")];
    let agent = ScriptedAgent::streaming(Reply::sse([task("working"), chunk("one ")]).wait(&gate).then(rest)).await;
    let gateway = Gateway::before(&agent.url()).await;
    let proxy = Proxy::to(gateway.http).await;
    let mut browser = Browser::play(scenario, &format!("{}/", proxy.url()));
    browser.cue("cut").await;
    proxy.cut();
    gate.open();
    browser.passes().await;
}

#[tokio::test]
async fn a_cut_stream_goes_on_with_no_hole_and_no_repeat() {
    play_with_a_cut("live/reconnect").await;
}

#[tokio::test]
async fn an_event_source_resumes_through_last_event_id_and_stops_at_the_end() {
    play_with_a_cut("live/eventSource").await;
}

#[tokio::test]
async fn events_that_are_gone_give_way_to_the_outcome() {
    let gate = Gate::new();
    let many = (0..2000).map(|step| thinking(&format!("{step} {}", "and so on ".repeat(100))));
    let reply = Reply::sse([task("working")]).then(many).then([chunk("The end.")]);
    let agent = ScriptedAgent::streaming(reply.wait(&gate).then([status("completed")])).await;
    let config = format!("{{ agents: {{ agent: {{ url: '{}' }} }}, journal: {{ memory_size: 1MiB }} }}", agent.url());
    let gateway = Gateway::start(&config).await;
    let mut live = gateway.open(ask("agent", "go")).await;
    live.until(|seen| seen.answer() == "The end.").await;
    let mut browser = Browser::play("live/notKept", &gateway.url("/"));
    browser.cue("finish").await;
    gate.open();
    browser.passes().await;
}

#[tokio::test]
async fn fifty_thousand_events_are_all_there_in_a_bounded_page() {
    let lanes = (0..20).flat_map(|lane| {
        let id = format!("lane{lane}");
        let spawn = call(&id, "Task", json!({"subagent_type": id}));
        let steps = (0..500).flat_map(move |step| {
            let name = format!("step{lane}_{step}");
            let step = [thinking("Next. "), call(&name, &name, json!({"n": step})), result(&name, json!("ok"))];
            step.map(|update| update.lane(&id))
        });
        [spawn].into_iter().chain(steps)
    });
    let tokens = (0..20_000).map(|token| chunk(format!("t{token} ")).append());
    let gates = [Gate::new(), Gate::new()];
    let reply = Reply::sse([task("working")]).wait(&gates[0]).then(lanes).then(tokens).wait(&gates[1]);
    let agent = ScriptedAgent::streaming(reply.trickle(chunk("more ").append(), Duration::from_millis(20))).await;
    let gateway = Gateway::before(&agent.url()).await;
    let mut browser = Browser::play("live/many", &gateway.url("/"));
    browser.cue("flood").await;
    gates[0].open();
    // Each stage has a wait of its own, so that a slow machine gets through them all.
    for stage in ["third", "two thirds", "seen", "read", "listed", "trickle"] {
        browser.cue(stage).await;
    }
    gates[1].open();
    browser.passes().await;
}
