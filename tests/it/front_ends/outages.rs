//! What could not be stored during an outage is not forgotten, here or at another replica.

use super::*;

/// Two replicas. The first reaches the store through the proxy.
async fn replicas(agent: &ScriptedAgent, valkey: &Valkey) -> (Gateway, Gateway, Proxy) {
    let proxy = Proxy::to(valkey.address).await;
    let config = |address| {
        let journal = json!({"valkey_url": format!("redis://{address}"), "valkey_lease": "1h"});
        json!({"agents": {"agent": {"url": agent.url()}}, "journal": journal}).to_string()
    };
    let (one, other) = (Gateway::start(&config(proxy.address)).await, Gateway::start(&config(valkey.address)).await);
    let id = one.delegate(ask("agent", "probe")).await.unwrap().id;
    let is_heard = async || (fetch(other.get(&format!("/v1/delegations/{id}"))).await.0 == 200).then_some(());
    eventually("the replicas to hear each other", is_heard).await;
    (one, other, proxy)
}

/// Waits until a change that began after all the others has been given up.
async fn outlast_patience(gateway: &Gateway) {
    complete(gateway, with(completion(&["unknown", "history", "more"]), "user", "probe")).await;
    until("a change to be given up", || gateway.process.stderr().contains("turn is not remembered")).await;
}

#[tokio::test]
async fn a_chat_from_an_outage_is_never_taken_for_another_with_the_same_words() {
    let agent = ScriptedAgent::streaming(Reply::sse([task("working"), status("input-required").says("Sure?")])).await;
    for (goes_on_elsewhere, is_store_back) in [(false, true), (true, true), (true, false)] {
        let valkey = Valkey::start().await;
        let (one, other, proxy) = replicas(&agent, &valkey).await;
        complete(&other, completion(&["pay"])).await;
        proxy.point_at(None);
        proxy.cut();
        complete(&one, completion(&["pay"])).await;
        if is_store_back {
            outlast_patience(&one).await;
            proxy.point_at(Some(valkey.address));
        }
        complete(if goes_on_elsewhere { &other } else { &one }, completion(&["pay", "Sure?", "yes"])).await;
        let sent = agent.received(Call::Stream).pop().unwrap();
        assert!(sent.text().starts_with("The conversation so far") && sent.message()["taskId"].is_null());
    }
}

#[tokio::test]
async fn the_retry_of_an_attempt_from_an_outage_is_not_sent() {
    let agent = ScriptedAgent::streaming(Reply::sse([task("working"), status("completed").says("Paid.")])).await;
    let valkey = Valkey::start().await;
    let (one, other, proxy) = replicas(&agent, &valkey).await;
    let attempt = async |gateway: &Gateway, count: &str| {
        fetch(gateway.post(COMPLETIONS, completion(&["pay"])).header("x-stainless-retry-count", count)).await.0
    };
    proxy.point_at(None);
    proxy.cut();
    assert_eq!([attempt(&one, "0").await, attempt(&other, "1").await], [200, 503]);
    outlast_patience(&one).await;
    proxy.point_at(Some(valkey.address));
    for gateway in [&other, &one] {
        assert_eq!(
            eventually("a verdict", async || Some(attempt(gateway, "2").await).filter(|it| *it != 503)).await,
            424
        );
    }
    assert_eq!(agent.received(Call::Stream).iter().filter(|sent| sent.text() == "pay").count(), 1);
}

#[tokio::test]
async fn an_idempotency_key_outlives_a_gateway_that_is_killed() {
    let agent = Script::new(Dialect::V1_0).on_with(Call::Stream, |sent| match sent.text() {
        "ends" => Reply::sse([task("working"), status("completed").says("Paid.")]),
        _ => Reply::sse([task("working")]).hold(),
    });
    let agent = agent.start().await;
    let mut gateway = Gateway::before(&agent.url()).await;
    let send =
        |gateway: &Gateway, text: &str| gateway.post(COMPLETIONS, completion(&[text])).header("idempotency-key", text);
    let (_, first) = fetch(send(&gateway, "ends")).await;
    let _cut_off = tokio::spawn(send(&gateway, "holds").send());
    until("the second message", || agent.messages() == 2).await;
    gateway.restart().await;
    let (_, repeat) = fetch(send(&gateway, "ends")).await;
    assert_eq!((content(&repeat), &repeat["id"]), ("Paid.", &first["id"]));
    assert_eq!((fetch(send(&gateway, "holds")).await.0, agent.messages()), (424, 2));
}
