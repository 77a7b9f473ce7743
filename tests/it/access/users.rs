//! End users and administrators, at every door.

use baton::proto::DelegateRequest;

use super::doors::{Client, asking, assert_each, is_unknown, shown};
use super::*;

/// `people` is a per-user caller, `alice` a service, and `bob` an administrator. It gives the tokens of two people.
async fn with_people(agent: &ScriptedAgent) -> (Gateway, String, String) {
    let (signer, jwt) = (Signer::ec("one"), Signer::setting("user:*", "file: jwks.json"));
    let callers = format!(
        "callers:
          people: {{ agents: [agent], jwt: {} }}
          alice: {{ api_keys: [{ALICE}], agents: [agent] }}
          bob: {{ api_keys: [{BOB}], agents: ['*'], admin: true }}",
        jwt.replacen('{', "{ per_user: true,", 1)
    );
    let gateway = Gateway::launch(&config(agent, &callers)).file("jwks.json", signer.jwks()).start().await;
    (gateway, signer.token(json!({"sub": "user:ann"})), signer.token(json!({"sub": "user:ben"})))
}

/// Starts a served task that asks a question, and gives its id and its delegation.
async fn served(client: &Client<'_>) -> (String, Value) {
    let message = json!({"message": {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "hi"}]}});
    let sent: Value = client.post("/a2a/agent/message:send", message).await.parse().unwrap();
    let listed: Value = client.get("/v1/delegations").await.parse().unwrap();
    (sent["task"]["id"].as_str().unwrap().to_owned(), listed["delegations"][0].clone())
}

#[tokio::test]
async fn one_person_reaches_nothing_of_anothers_through_any_door() {
    let agent = asking().await;
    let (gateway, ann, ben) = with_people(&agent).await;
    let (ann, ben) = (Client(&gateway, &ann), Client(&gateway, &ben));
    let (task, first) = served(&ann).await;
    let id = first["id"].as_str().unwrap();
    assert_eq!((&first["caller"], &first["user"]), (&json!("people"), &json!("user:ann")));

    let names_it = |reply: &str| reply.contains(id) || reply.contains(&task);
    assert_each(ann.lists().await, names_it);
    assert_each(ben.lists().await, |reply| !names_it(reply) && !reply.contains("UNAUTHENTICATED"));
    assert!(names_it(&ann.get("/v1/questions").await));
    for path in ["/v1/questions", "/v1/delegations?user=user:ann", "/v1/delegations?query=hi"] {
        assert_eq!(ben.get(path).await.trim(), "{}");
    }
    for id in [id, &id[..20]] {
        assert_each(ben.handles(id, &task).await, is_unknown);
        assert_each(ben.erases(id).await, is_unknown);
        for (verb, body) in [("answer", json!({"text": "here"})), ("withdraw", json!({}))] {
            assert!(ben.post(&format!("/v1/questions/{id}:{verb}"), body).await.contains("NOT_FOUND"));
        }
    }
    assert_each(ben.erases_user("user:ann").await, |reply| reply.contains("PERMISSION_DENIED"));
    assert_each(ben.sends("", first["contextId"].as_str().unwrap()).await, |reply| {
        reply.contains("belongs to another")
    });
    assert_eq!((agent.messages(), agent.count(Call::Cancel)), (1, 0));
    assert_each(ann.handles(id, &task).await, |reply| !is_unknown(reply));
}

#[tokio::test]
async fn a_request_id_is_each_persons_own_and_a_token_cannot_name_another_user() {
    let agent = answering().await;
    let (gateway, ann, ben) = with_people(&agent).await;
    let (ann, ben) = (Client(&gateway, &ann), Client(&gateway, &ben));
    let request = DelegateRequest { request_id: "r".into(), ..ask("agent", "hi") };
    let id_for = async |client: &Client<'_>| gateway.delegate(client.signed(request.clone())).await.unwrap().id;
    let anns = id_for(&ann).await;
    assert!(id_for(&ann).await == anns && id_for(&ben).await != anns);
    let as_ann = DelegateRequest { user: "user:ann".into(), ..request.clone() };
    assert!(shown(gateway.delegate(ben.signed(as_ann)).await).contains("PERMISSION_DENIED"));
    assert_eq!(agent.messages(), 2);
}

#[tokio::test]
async fn the_user_reaches_the_agent_the_children_and_the_log() {
    let gate = Gate::new();
    let supervising = Reply::sse([task("working")]).wait(&gate).then([status("completed")]);
    let answering = Reply::sse([status("completed").says("ok")]);
    let agent = Script::new(Dialect::V1_0).on(Call::Stream, supervising).on(Call::Stream, answering).start().await;
    let (gateway, ann, _) = with_people(&agent).await;
    let labels = [("team".to_owned(), "red".to_owned())].into();
    let live = gateway.open(Client(&gateway, &ann).signed(DelegateRequest { labels, ..ask("agent", "go") })).await;
    let received = agent.first(Call::Stream).await;
    let metadata = &received.message()["metadata"];
    assert!(
        metadata["baton.user"] == "user:ann" && received.header("baggage").unwrap().contains("baton.user=user:ann")
    );

    let nested = json!({"text": "help", "parent": {"token": metadata["baton.parent"]}});
    let child: Value = Client(&gateway, ALICE).post("/v1/agents/agent:delegate", nested).await.parse().unwrap();
    assert_eq!((&child["user"], &child["labels"]), (&json!("user:ann"), &json!({"team": "red"})));
    gate.open();
    live.finish().await;
    until("both to be logged", || gateway.logs().iter().filter(|line| line["user"] == "user:ann").count() == 2).await;
}

#[tokio::test]
async fn a_context_that_the_journal_has_forgotten_or_erased_stays_its_owners() {
    let agent = answering().await;
    for is_erased in [false, true] {
        let (mut gateway, ann, ben) = with_people(&agent).await;
        let first = gateway.delegate(Client(&gateway, &ann).signed(ask("agent", "hi"))).await.unwrap();
        if is_erased {
            assert!(!is_unknown(&Client(&gateway, &ann).erases(&first.id).await[0]));
        }
        gateway.terminate().await;
        gateway.restart().await;
        for key in [&*ben, ALICE, BOB] {
            assert_each(Client(&gateway, key).sends("", &first.context_id).await, |reply| {
                reply.contains("belongs to another")
            });
        }
        assert_each(Client(&gateway, &ann).sends("", &first.context_id).await, |reply| {
            !reply.contains("belongs to another")
        });
    }
}

#[tokio::test]
async fn an_administrator_sees_cancels_and_erases_everything_and_answers_nothing() {
    let agent = asking().await;
    let (gateway, ann, _) = with_people(&agent).await;
    let (_, first) = served(&Client(&gateway, &ann)).await;
    let (admin, id) = (Client(&gateway, BOB), first["id"].as_str().unwrap());
    let path = format!("/v1/delegations/{id}");
    let reads =
        [admin.get("/v1/delegations").await, admin.get(&path).await, admin.get(&format!("{path}/events")).await];
    assert_each(reads.into(), |reply| reply.contains(id) && !is_unknown(reply));

    assert!(admin.post(&format!("/v1/questions/{id}:answer"), json!({"text": "yes"})).await.contains("\"error\""));
    assert_each(admin.sends(TASK_ID, "").await, is_unknown);
    assert_eq!(agent.messages(), 1);
    assert!(admin.post(&format!("{path}:cancel"), json!({})).await.contains("\"state\""));
    assert!(admin.erases(id).await[0].contains("delegations: 1"));
    assert!(is_unknown(&Client(&gateway, &ann).get(&path).await));
}
