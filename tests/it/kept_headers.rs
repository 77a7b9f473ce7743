//! Forwarded headers that are kept sealed.

use baton::proto::DelegateRequest;
use serde_json::{Value, json};
use tonic::Request;

use crate::support::wire::{status, task};
use crate::support::*;
use crate::webhooks::is_stored;

const TOKEN: &str = "the-users-own-token";

fn config(agent: &ScriptedAgent, keeps: bool, journal: &Value) -> String {
    let agent = json!({"url": agent.url(), "forward_headers": ["X-User-Token"], "keep_forwarded_headers": keeps});
    json!({"agents": {"agent": agent}, "journal": journal}).to_string()
}

fn for_user() -> Request<DelegateRequest> {
    let mut request = Request::new(ask("agent", "go"));
    request.metadata_mut().insert("x-user-token", TOKEN.parse().unwrap());
    request
}

#[tokio::test]
async fn a_takeover_and_a_stored_cancel_have_the_headers_only_if_they_are_kept_and_no_store_can_read_them() {
    let valkey = Valkey::start().await;
    let shared = json!({"valkey_url": valkey.url(), "valkey_lease": "1s", "seal_key": "k".repeat(32)});
    for (keeps, journal) in [(true, json!({})), (true, shared), (false, json!({}))] {
        let working = Reply::sse([task("working")]).hold();
        let script = Script::new(Dialect::V1_0).on(Call::Stream, working.clone()).on(Call::Subscribe, working);
        let agent = script.on(Call::Cancel, Reply::http(503, "text/plain", "later")).start().await;
        let mut gateway = Gateway::start(&config(&agent, keeps, &journal)).await;
        let id = gateway.detach(for_user()).await.unwrap().id;
        gateway.watch(&id, 0).await.until(|seen| seen.events.len() > 1).await;
        gateway.restart().await;
        assert_eq!(agent.first(Call::Subscribe).await.header("x-user-token"), keeps.then_some(TOKEN));

        fetch(gateway.post(&format!("/v1/delegations/{id}:cancel"), json!({}))).await;
        agent.first(Call::Cancel).await;
        gateway.terminate().await;
        let before = agent.count(Call::Cancel);
        gateway.restart().await;
        until("a cancel from the store", || agent.count(Call::Cancel) > before).await;
        assert_eq!(agent.received(Call::Cancel)[before].header("x-user-token"), keeps.then_some(TOKEN));
        let folders = [gateway.state_dir(), valkey.folder()].into_iter().filter(|folder| folder.exists());
        assert!(folders.clone().any(|it| is_stored(it, &id)) && !folders.clone().any(|it| is_stored(it, TOKEN)));
    }
}

#[tokio::test]
async fn an_answer_from_the_inbox_and_a_withdrawal_have_the_headers_of_the_work_that_asked() {
    let agent = ScriptedAgent::streaming(Reply::sse([task("working"), status("input-required").says("Sure?")])).await;
    let mut gateway = Gateway::start(&config(&agent, true, &json!({}))).await;
    let id = gateway.delegate(for_user()).await.unwrap().id;
    gateway.terminate().await;
    gateway.restart().await;
    let answer = gateway.post(&format!("/v1/questions/{id}:answer"), json!({"text": "yes"}));
    let (_, turn) = fetch(answer.header("x-user-token", "the-approvers")).await;
    let id = turn["id"].as_str().unwrap();
    gateway.watch(id, 0).await.finish().await;
    assert_eq!(agent.received(Call::Stream)[1].header("x-user-token"), Some(TOKEN));
    fetch(gateway.post(&format!("/v1/questions/{id}:withdraw"), json!({}))).await;
    assert_eq!(agent.first(Call::Cancel).await.header("x-user-token"), Some(TOKEN));
}
