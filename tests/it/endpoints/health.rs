//! What the list of agents says of their health.

use baton::proto::{Health, ListAgentsRequest};

use super::*;

async fn listed(gateway: &Gateway) -> Vec<Agent> {
    gateway.agents().list_agents(ListAgentsRequest::default()).await.unwrap().into_inner().agents
}

async fn until_listed(gateway: &Gateway, health: Health) -> Agent {
    eventually("its health", async || listed(gateway).await.pop().filter(|agent| agent.health() == health)).await
}

#[tokio::test]
async fn an_agent_that_has_died_is_not_ready_however_long_its_card_may_be_kept() {
    let card = serde_json::json!({"name": "lasting", "url": "/", "capabilities": {}}).to_string();
    let card = Reply::http(200, "application/json", card).header("cache-control", "max-age=86400");
    let agent = Script::new(Dialect::V0_3).on(Call::Card, card).start().await;
    let proxy = Proxy::to(agent.address).await;
    let gateway = Gateway::before(&proxy.url()).await;
    until_listed(&gateway, Health::Ready).await;

    proxy.point_at(None);
    proxy.cut();
    assert_eq!(until_listed(&gateway, Health::Unavailable).await.display_name, "lasting");
    proxy.point_at(Some(agent.address));
    until_listed(&gateway, Health::Ready).await;
}

#[tokio::test]
async fn the_list_does_not_wait_for_an_agent_that_hangs() {
    let agent = Script::new(Dialect::V1_0).on(Call::Card, Reply::sse([]).after(&Gate::new())).start().await;
    let gateway = Gateway::before(&agent.url()).await;
    // The request for the card, which is given 15 s, has its own words for its end.
    let error = until_listed(&gateway, Health::Unavailable).await.error.unwrap();
    assert!(error.message.ends_with("has not answered in 3s"), "{error:?}");
    assert_eq!(agent.count(Call::Card), 1);
}

#[tokio::test]
async fn each_endpoint_has_its_own_card_and_breaker() {
    let done = Reply::sse([status("completed").says("old")]);
    let old = Script::new(Dialect::V0_3).on(Call::Stream, done).start().await;
    let failing = Reply::http(503, "text/plain", "");
    let new = Script::new(Dialect::V1_0).card(serde_json::json!({"version": "2"}));
    let new = new.on(Call::Stream, failing.clone()).on(Call::Get, failing).start().await;
    let breaker = "breaker: { failures: 1, pause: 1h }";
    let gateway = Gateway::start(&listing(&[(new.url(), 1), (old.url(), 1)], breaker)).await;
    eventually("a call to fail", async || gateway.delegate(ask("agent", "hi")).await.err()).await;
    until("the breaker", || gateway.process.stderr().contains("circuit breaker has opened")).await;
    for _ in 0..4 {
        assert_eq!(text_of(&gateway.delegate(ask("agent", "hi")).await.unwrap()), "old");
    }
    let seen = eventually("both cards", async || {
        let agent = described(&gateway).await;
        (agent.health() == Health::Ready && !agent.endpoints[0].version.is_empty()).then_some(agent)
    });
    let seen: Vec<_> = seen.await.endpoints.iter().map(|it| (it.version.clone(), it.health())).collect();
    assert_eq!(seen, [("2".into(), Health::Unavailable), ("1".into(), Health::Ready)]);
    assert_eq!(gateway.metric("baton_breaker_open{agent=\"agent\"}").await, Some(0.));
}
