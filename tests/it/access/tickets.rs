//! A web page is given a ticket, and never a key.

use super::*;
use crate::console::Browser;

fn callers(more: &str) -> String {
    format!("callers: {{ bob: {{ api_keys: [{BOB}], agents: [agent] }}, {more} }}")
}

async fn with_alice(agent: &ScriptedAgent) -> Gateway {
    Gateway::start(&config(agent, &callers(&format!("alice: {{ api_keys: [{ALICE}], agents: [agent] }}")))).await
}

async fn by_alice(gateway: &Gateway, path: &str, body: Value, field: &str) -> String {
    let (_, reply) = fetch(gateway.post(path, body).bearer_auth(ALICE)).await;
    reply[field].as_str().unwrap_or_else(|| panic!("{reply}")).to_owned()
}

fn run_on(gateway: &Gateway, path: &str) -> RequestBuilder {
    gateway.post(path, json!({"threadId": "one", "runId": "run", "messages": [{"role": "user", "content": "hi"}]}))
}

#[tokio::test]
async fn a_ticket_opens_one_event_stream_for_as_long_as_its_caller_is_known() {
    let agent = answering().await;
    let mut gateway = with_alice(&agent).await;
    let start = async || by_alice(&gateway, "/v1/agents/agent:start", json!({"text": "hi"}), "id").await;
    let (id, other) = (start().await, start().await);
    let minting = format!("/v1/delegations/{id}:ticket");
    assert_eq!(status_of(gateway.post(&minting, json!({})).bearer_auth(BOB)).await, 404);
    let ticket = by_alice(&gateway, &minting, json!({}), "ticket").await;

    let events = format!("/v1/delegations/{id}/events?ticket={ticket}&afterSequence=1");
    assert_eq!(EventStream::open(gateway.get(&events)).await.finish().await[0].id, Some(2));
    for request in [
        gateway.get(&format!("/v1/delegations/{other}/events?ticket={ticket}")),
        gateway.get(&format!("/v1/delegations/{id}/events?ticket={ALICE}")),
        gateway.get(&format!("/v1/delegations/{id}/events?ticket={ticket}x")),
        gateway.get(&format!("/v1/delegations/{id}")).bearer_auth(&ticket),
        gateway.post(&minting, json!({})).bearer_auth(&ticket),
    ] {
        assert_eq!(status_of(request).await, 401);
    }
    assert!(![&*ticket, ALICE].iter().any(|secret| gateway.process.stderr().contains(secret)));

    gateway.restart().await;
    assert_eq!(status_of(gateway.get(&events)).await, 200);
    replace(&gateway, "baton.yaml", config(&agent, &callers("")));
    eventually("the ticket to end with its caller", async || {
        (status_of(gateway.get(&events)).await == 401).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_ticket_to_chat_is_for_one_agent_and_one_user_and_never_in_a_url() {
    let agent = answering().await;
    let gateway = with_alice(&agent).await;
    assert_eq!(status_of(gateway.post("/v1/agents/other:ticket", json!({})).bearer_auth(ALICE)).await, 403);
    let ticket = by_alice(&gateway, "/v1/agents/agent:ticket", json!({"user": "ann"}), "ticket").await;
    assert_eq!(status_of(run_on(&gateway, &format!("/ag-ui/agent?ticket={ticket}"))).await, 401);
    assert_eq!(status_of(run_on(&gateway, "/ag-ui/other").bearer_auth(&ticket)).await, 401);

    let events = EventStream::open(run_on(&gateway, "/ag-ui/agent").bearer_auth(&ticket)).await.finish().await;
    let path = format!("/v1/delegations/{}", events[0].data["metadata"]["baton"]["delegationId"].as_str().unwrap());
    let (_, delegation) = fetch(gateway.get(&path).bearer_auth(ALICE)).await;
    assert_eq!((&delegation["caller"], &delegation["user"]), (&json!("alice"), &json!("ann")));
}

#[tokio::test]
async fn a_page_of_another_origin_chats_and_follows_work_with_tickets() {
    let agent = answering().await;
    let site = Gateway::start("{}").await;
    let more = callers(&format!("alice: {{ api_keys: [{ALICE}], agents: [agent] }}"));
    let gateway =
        Gateway::start(&config(&agent, &format!("{more}\nlisten: {{ allowed_origins: ['{}'] }}", site.url("")))).await;
    let settings = [("GATEWAY", gateway.url("")), ("KEY", ALICE.into())];
    Browser::play_with("tickets/crossOrigin", &site.url("/"), &settings).passes().await;
}
