//! Whose a context is.

use super::*;

impl Stage {
    async fn status_of(&self, key: &str, mut request: Value) -> u16 {
        request["text"] = "hi".into();
        fetch(self.sending(key, "delegate", request)).await.0
    }
}

#[tokio::test]
async fn a_turn_with_no_user_leaves_a_context_and_its_tasks_the_users_that_they_were() {
    for kept in [Kept::Memory, Kept::Sqlite, Kept::Valkey] {
        let mut stage = Stage::new(kept).await;
        let first = stage.run(SHOP, json!({"text": "hi", "user": "ann"})).await;
        let Value::Object(turn) = stage.get(SHOP, &first).await.1 else { panic!() };
        let (context, task) = (&turn["contextId"], &turn["taskId"]);
        stage.gateway.terminate().await;
        stage.gateway.restart().await;
        let userless = stage.run(SHOP, json!({"text": "hi", "contextId": context})).await;
        assert_eq!(stage.status_of(SHOP, json!({"user": "bob", "contextId": context})).await, 403, "{kept:?}");
        assert_eq!(stage.status_of(SHOP, json!({"user": "bob", "taskId": task})).await, 404, "{kept:?}");

        assert_eq!(stage.erase(SHOP, &userless).await.0, 200);
        assert_eq!(stage.erase(SHOP, &first).await.0, if kept == Kept::Memory { 404 } else { 200 });
        stage.gateway.terminate().await;
        stage.gateway.restart().await;
        for (user, status) in [("bob", 403), ("", 200), ("bob", 403), ("ann", 200)] {
            assert_eq!(stage.status_of(SHOP, json!({"user": user, "contextId": context})).await, status, "{kept:?}");
        }
    }
}

#[tokio::test]
async fn a_context_has_one_owner_under_every_name_of_its_agent() {
    let stage = Stage::new(Kept::Memory).await;
    let first = stage.run(SHOP, json!({"text": "hi", "user": "ann"})).await;
    let context = &stage.get(SHOP, &first).await.1["contextId"];
    for (key, user, status) in
        [(ADMIN, "", 403), (SHOP, "bob", 403), (SHOP, "", 200), (SHOP, "bob", 403), (SHOP, "ann", 200)]
    {
        let request = json!({"agent": "other", "user": user, "contextId": context});
        assert_eq!(stage.status_of(key, request).await, status, "{key} {user}");
    }
}

#[tokio::test]
async fn without_the_store_only_a_context_whose_owner_is_not_known_is_refused() {
    let mut stage = Stage::new(Kept::OnAReplica).await;
    stage.valkey.as_mut().unwrap().kill();
    let first = stage.run(SHOP, json!({"text": "hi", "user": "ann"})).await;
    let (_, turn) = fetch(stage.gateway.get(&format!("/v1/delegations/{first}")).bearer_auth(SHOP)).await;
    assert_eq!(stage.status_of(SHOP, json!({"user": "ann", "contextId": turn["contextId"]})).await, 200);
    assert_eq!(stage.status_of(SHOP, json!({"user": "ann", "contextId": "unknown"})).await, 503);
}

#[tokio::test]
async fn a_context_that_the_last_release_made_stays_its_callers_when_its_delegations_are_gone() {
    let agent = ScriptedAgent::streaming(Reply::sse([task("working"), status("completed").says("ok")])).await;
    let callers = json!({"shop": {"api_keys": [SHOP], "agents": ["*"]}, "bank": {"api_keys": [BANK], "agents": ["*"]}});
    let config = |age| {
        json!({"agents": {"agent": {"url": agent.url()}}, "callers": callers, "journal": {"retention_age": age}})
            .to_string()
    };
    let send = async |gateway: &Gateway, key, context_id: &Value| {
        let request = json!({"text": "hi", "detach": true, "contextId": context_id});
        fetch(gateway.post("/v1/agents/agent:delegate", request).bearer_auth(key)).await
    };
    let mut old = Gateway::launch(&config("1h")).released().start().await;
    let (_, first) = send(&old, SHOP, &json!("")).await;
    old.terminate().await;
    let mut upgraded = Gateway::launch(&config("1h")).state_dir(old.state_dir()).start().await;
    until("the notes", || upgraded.process.stderr().contains("conversations are noted")).await;
    upgraded.terminate().await;

    let later = Gateway::launch(&config("1s")).state_dir(old.state_dir()).start().await;
    let get = || later.get(&format!("/v1/delegations/{}", first["id"].as_str().unwrap())).bearer_auth(SHOP);
    eventually("the retention", async || (fetch(get()).await.0 == 404).then_some(())).await;
    assert_eq!(send(&later, BANK, &first["contextId"]).await.0, 403);
    assert_eq!(send(&later, SHOP, &first["contextId"]).await.0, 200);
}
