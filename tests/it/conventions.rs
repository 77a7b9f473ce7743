//! The shapes of tool activity and sub-agents, from an agent's config and wire to the caller.

use baton::proto::State;
use serde_json::json;

use crate::support::wire::{data, status, task};
use crate::support::{Call, Dialect, Gateway, Reply, Script, ScriptedAgent, ask};

#[tokio::test]
async fn an_agents_config_changes_what_is_a_notice() {
    let said = ["Running ls...", "Finished ls", "✅ deploy completed"].map(|words| status("working").says(words));
    let agent = ScriptedAgent::streaming(Reply::sse(said).then([status("completed")])).await;
    let conventions =
        "{ disable: [notices], call_notices: ['Running {name}...'], result_notices: ['Finished {name}'] }";
    let config = format!("agents: {{ agent: {{ url: '{}', conventions: {conventions} }} }}", agent.url());

    let seen = Gateway::start(&config).await.stream(ask("agent", "go")).await;

    assert_eq!(seen.checked().text, "✅ deploy completed");
    assert_eq!((&*seen.tool_calls("")[0].name, &*seen.tool_results("")[0].name), ("ls", "ls"));
}

#[tokio::test]
async fn a_background_lane_fails_when_the_outcome_comes_with_no_stream() {
    let spawn = data(json!({"type": "tool_use", "id": "u1", "name": "Agent", "input": {"run_in_background": true}}));
    let script = Script::new(Dialect::V0_3)
        .on(Call::Stream, Reply::sse([status("working").says(spawn)]))
        .on(Call::Get, Reply::json(task("completed").answer("Started.")));
    let agent = script.start().await;

    let seen = Gateway::before(&agent.url()).await.stream(ask("agent", "go")).await;

    assert_eq!((&*seen.checked().text, seen.lanes()[0].state()), ("Started.", State::Failed));
}
