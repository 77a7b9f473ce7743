//! What a person can see and do.

use std::path::PathBuf;

use serde_json::json;
use tempfile::TempDir;

use super::Browser;
use crate::support::wire::{chunk, data, file, status, task};
use crate::support::*;

const TRACE_URL: &str = "telemetry: { trace_url: 'https://traces.example/t/{trace_id}' }";
const CALLERS: &str = "callers:
    ann: { api_keys: [ann-0123456789abcdef], agents: [agent] }
    bob: { api_keys: [bob-0123456789abcdef], agents: ['*'] }";

/// Plays a scenario against `agent`, which is on the official SDK, and `gone`, which is down.
async fn play(scenario: &str, more_config: &str) {
    play_with(scenario, more_config, None).await;
}

async fn play_with(scenario: &str, more_config: &str, grpcurl: Option<PathBuf>) {
    let (agent, gone) = (Peer::shared(Sdk::Python1).await.url(), ClosedPort::new());
    let agents = format!("agents: {{ agent: {{ url: '{agent}' }}, gone: {{ url: '{}' }} }}", gone.url());
    let gateway = Gateway::start(&format!("{agents}\n{more_config}")).await;
    let settings = grpcurl.map(|program| ("GRPCURL", program.display().to_string()));
    Browser::play_with(scenario, &gateway.url("/"), settings.as_slice()).passes().await;
}

#[tokio::test]
async fn an_agent_is_described_tried_answered_and_canceled() {
    play("pages/tryAgent", "").await;
}

#[tokio::test]
async fn recent_delegations_are_filtered_and_paged() {
    play("pages/recent", "").await;
}

#[tokio::test]
async fn a_delegation_has_a_link_a_trace_and_commands_that_send_it_again() {
    play("pages/copy", TRACE_URL).await;
}

#[tokio::test]
#[ignore = "needs grpcurl: scripts/test --all"]
async fn copied_grpcurl_commands_work_with_and_without_a_token() {
    play_with("pages/copy", TRACE_URL, Some(installed("grpcurl"))).await;
    play_with("pages/token", CALLERS, Some(installed("grpcurl"))).await;
}

#[tokio::test]
async fn it_works_by_keyboard_in_light_and_dark() {
    play("pages/keyboard", "").await;
}

#[tokio::test]
async fn each_way_to_fail_says_what_happened() {
    play("pages/failures", "").await;
}

#[tokio::test]
async fn artifacts_download_exactly_and_never_open() {
    play("content/downloads", "").await;
}

#[tokio::test]
async fn answers_render_as_markdown() {
    play("content/markdown", "").await;
}

#[tokio::test]
async fn the_files_of_a_polled_agent_download_too() {
    let done = task("completed").answer(file(b"polled"));
    let script = Script::new(Dialect::V1_0).card(json!({"capabilities": {"streaming": false}}));
    let agent = script.on(Call::Send, Reply::json(done)).start().await;
    let gateway = Gateway::before(&agent.url()).await;
    Browser::play("content/polledFile", &gateway.url("/")).passes().await;
}

#[tokio::test]
async fn whatever_an_agent_writes_stays_text() {
    let markup = r#"<img src=x onerror="document.title='ran'"><script>document.title='ran'</script>"#;
    let links =
        "[a](javascript:alert(1)) [b](data:text/html,x) [c](//x.example) [d](/v1/agents) ![e](https://x.example/e.png)";
    let says = |part| status("working").says(data(part));
    let reply = Reply::sse([
        task("working"),
        says(json!({"type": "thinking", "thinking": markup})),
        says(json!({"type": "tool_use", "id": markup, "name": markup, "input": {"agent": markup, "text": markup}})),
        chunk(markup).id("sub").name(markup).lane(markup),
        says(json!({"type": "tool_result", "tool_use_id": markup, "content": markup})),
        chunk(format!("{markup}\n\n{links}")).name(markup),
        status("failed").says(format!("Sorry: {markup}")),
    ]);
    let skill = json!({"id": markup, "name": markup, "description": markup, "tags": [markup], "examples": [markup]});
    let card = json!({"name": markup, "description": markup, "skills": [skill]});
    let agent = Script::new(Dialect::V1_0).card(card).on(Call::Stream, reply).start().await;
    let gateway = Gateway::before(&agent.url()).await;
    Browser::play("content/markup", &gateway.url("/")).passes().await;
}

#[tokio::test]
async fn empty_loading_and_disconnected_each_say_so() {
    let mut gateway = Gateway::start("{}").await;
    let proxy = Proxy::to(gateway.http).await;
    let mut browser = Browser::play("pages/states", &format!("{}/", proxy.url()));
    browser.cue("stop").await;
    proxy.point_at(None);
    gateway.kill();
    browser.cue("start").await;
    gateway.restart().await;
    proxy.point_at(Some(gateway.http));
    browser.passes().await;
}

#[tokio::test]
async fn the_demo_points_to_a_console_with_agents_at_work() {
    let home = TempDir::new().unwrap();
    let mut demo = baton();
    demo.args(["demo", "--stay", "--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0"]).env("TMPDIR", home.path());
    let mut demo = Process::spawn(&mut demo);
    let url = demo.line("the console's address", |line| Some(line.strip_prefix("Console: ")?.to_owned())).await;
    Browser::play("pages/demo", &url).passes().await;
}

#[tokio::test]
async fn it_asks_for_a_token_and_keeps_it_out_of_addresses() {
    play("pages/token", CALLERS).await;
}
