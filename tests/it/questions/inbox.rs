//! A question is open until one answer, a withdrawal or its expiry closes it.

use futures_util::future::join_all;

use super::*;

#[tokio::test]
async fn an_attached_question_outlives_a_kill_and_retention_and_records_its_answer() {
    let (peer, valkey) = (Peer::shared(Sdk::Python1).await, Valkey::start().await);
    for store in [String::new(), format!("valkey_url: '{}'", valkey.url())] {
        let journal = format!("journal: {{ retention_age: 1s, {store} }}");
        let mut gateway = Gateway::start(&config(&peer.url(), "", &journal)).await;
        let asked = As(&gateway, APP).delegate(json!({"text": "ask", "user": "ann"})).await;
        assert_eq!(asked["questionState"], "QUESTION_STATE_OPEN");
        let later = As(&gateway, APP).post("/v1/agents/agent:start", json!({"text": "hi"})).await;
        gateway.restart().await;
        let app = As(&gateway, APP);
        eventually("retention", async || (!app.delegation(&later["id"]).await["error"].is_null()).then_some(())).await;

        let question = app.inbox().await.pop().unwrap();
        assert_eq!((&question["id"], &question["question"]), (&asked["id"], &json!("Which region?")));
        assert_eq!(gateway.metric(r#"baton_open_questions{agent="agent"}"#).await, Some(1.0));
        assert!(As(&gateway, OTHER).inbox().await.is_empty());
        assert_eq!(reason(&As(&gateway, OTHER).answer(&asked["id"], json!({"text": "x"})).await), "UNKNOWN_DELEGATION");
        let answer = app.delegate(json!({"text": "Oslo", "taskId": asked["taskId"]})).await;
        assert_eq!((&answer["outcome"]["text"], &answer["user"]), (&json!("echo: Oslo"), &json!("ann")));
        assert!(app.inbox().await.is_empty());
    }
}

#[tokio::test]
async fn of_many_answers_through_any_door_and_replica_one_is_sent() {
    let (agent, valkey) = (script(repeats).start().await, Valkey::start().await);
    let config = config(&agent.url(), "", &format!("journal: {{ valkey_url: '{}' }}", valkey.url()));
    let gateways = [Gateway::start(&config).await, Gateway::start(&config).await];
    let asked = As(&gateways[0], APP).delegate(json!({"text": "go"})).await;
    let answer = async |index: usize| match (As(&gateways[index % 2], APP), index.to_string()) {
        (app, text) if index < 4 => app.answer(&asked["id"], json!({"text": text})).await,
        (app, text) => app.delegate(json!({"text": text, "taskId": asked["taskId"]})).await,
    };
    let (won, lost): (Vec<_>, Vec<_>) =
        join_all((0..8).map(answer)).await.into_iter().partition(|it| it["error"].is_null());
    assert!(won.len() == 1 && lost.iter().all(|it| reason(it) == "QUESTION_CLOSED"), "{won:?} {lost:?}");
    assert!(lost[0]["error"]["message"].as_str().unwrap().contains(r#"was answered by caller "app""#));
    let said = As(&gateways[1], APP).ended(&won[0]["id"]).await["outcome"]["text"].clone();
    assert_eq!(agent.messages(), 2);
    for gateway in &gateways {
        let listed = As(gateway, APP).get("/v1/delegations?state=STATE_INPUT_REQUIRED").await;
        assert_eq!(listed["delegations"].as_array().unwrap().len(), 1);
        for shown in [&listed["delegations"][0], &As(gateway, APP).delegation(&asked["id"]).await] {
            let resolution = &shown["resolution"];
            assert_eq!(shown["questionState"], "QUESTION_STATE_ANSWERED");
            assert_eq!(
                [&resolution["caller"], &resolution["text"], &resolution["delegationId"]],
                [&json!("app"), &said, &won[0]["id"]]
            );
        }
    }
}

#[tokio::test]
async fn a_withdrawal_or_an_expiry_cancels_the_task_and_no_later_answer_is_sent() {
    for (setting, state) in [("", "QUESTION_STATE_WITHDRAWN"), ("question_timeout: 500ms", "QUESTION_STATE_EXPIRED")] {
        let agent = script(repeats).start().await;
        let gateway = Gateway::start(&config(&agent.url(), setting, "")).await;
        let app = As(&gateway, APP);
        let asked = app.delegate(json!({"text": "go"})).await;
        if setting.is_empty() {
            assert_eq!(As(&gateway, ADMIN).withdraw(&asked["id"]).await["resolution"]["caller"], "admin");
        }
        agent.first(Call::Cancel).await;
        let is_confirmed = |it: &Value| it["remoteCancel"] == "REMOTE_CANCEL_CONFIRMED";
        let shown =
            eventually("a cancel", async || Some(app.delegation(&asked["id"]).await).filter(is_confirmed)).await;
        assert_eq!(shown["questionState"], state);
        assert_eq!(reason(&app.answer(&asked["id"], json!({"text": "yes"})).await), "QUESTION_CLOSED");
        assert_eq!(reason(&app.delegate(json!({"text": "yes", "taskId": asked["taskId"]})).await), "QUESTION_CLOSED");
        assert_eq!((agent.messages(), app.inbox().await.len()), (1, 0));
    }
}

#[tokio::test]
async fn an_answer_leaves_the_question_open_only_if_it_provably_did_not_arrive() {
    let reply = |sent: &Received| match sent.text() {
        "busy" => Reply::http(503, "text/plain", "busy"),
        _ => Reply::hang_up(),
    };
    let agent = script(reply).start().await;

    let gateway = Gateway::start(&config(&agent.url(), "", "limits: { stall_timeout: 300ms }")).await;
    let app = As(&gateway, APP);
    let asked = app.delegate(json!({"text": "go"})).await;
    let answer = async |text| app.delegate(json!({"text": text, "taskId": asked["taskId"]})).await;
    assert_eq!(reason(&answer("busy").await), "AGENT_UNAVAILABLE");
    assert_eq!(app.next_question().await["id"], asked["id"]);
    assert_eq!(reason(&answer("lost").await), "DELIVERY_UNKNOWN");
    assert_eq!(reason(&answer("again").await), "QUESTION_CLOSED");
    assert_eq!(agent.messages(), 3);
}

#[tokio::test]
async fn an_answer_that_is_not_admitted_or_finds_its_agent_down_can_be_given_again() {
    let agent = script(repeats).start().await;
    let mut gateway = Gateway::start(&config(&agent.url(), "quota: { rate: 1/h }", "")).await;
    let asked = As(&gateway, APP).delegate(json!({"text": "go"})).await;
    drop(agent);
    // With no connection left that could have taken the message.
    gateway.restart().await;
    let app = As(&gateway, APP);
    let answer = app.answer(&asked["id"], json!({"text": "Oslo"})).await;
    assert_eq!(app.ended(&answer["id"]).await["outcome"]["error"]["reason"], "AGENT_UNREACHABLE");
    assert_eq!(app.next_question().await["id"], asked["id"]);
    assert_eq!(reason(&app.answer(&asked["id"], json!({"text": "Oslo"})).await), "OVERLOADED");
    assert_eq!(app.inbox().await.len(), 1);
}

#[tokio::test]
async fn only_approvers_answer_by_any_door() {
    let agent = script(repeats).start().await;
    let gateway = Gateway::start(&config(&agent.url(), "approvers: [oncall]", "")).await;
    let (app, oncall, admin) = (As(&gateway, APP), As(&gateway, ONCALL), As(&gateway, ADMIN));
    let over_a2a = async |task: &Value| {
        let message = json!({"kind": "message", "role": "user", "messageId": "m", "taskId": task, "parts": [{"kind": "text", "text": "yes"}]});
        app.post(
            "/a2a/agent",
            json!({"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": {"message": message}}),
        )
        .await
    };
    let served = over_a2a(&Value::Null).await["result"]["id"].clone();
    let question = oncall.next_question().await;
    assert!(app.inbox().await.is_empty() && admin.inbox().await.is_empty());
    let (task, context) = (&question["taskId"], &question["contextId"]);
    for refused in [
        app.answer(&question["id"], json!({"text": "yes"})).await,
        admin.answer(&question["id"], json!({"text": "yes"})).await,
        app.delegate(json!({"text": "yes", "taskId": task})).await,
        app.delegate(json!({"text": "yes", "contextId": context})).await,
        app.post("/v1/tools/agent:call", json!({"arguments": {"message": "yes"}, "taskId": task})).await,
        over_a2a(&served).await,
    ] {
        assert!(refused.to_string().contains("PERMISSION_DENIED"), "{refused}");
    }
    assert_eq!(agent.messages(), 1);

    let misread = json!({"decision": {"approve": true, "callIds": ["another"]}});
    assert_eq!(reason(&oncall.answer(&question["id"], misread).await), "INVALID_REQUEST");
    let answer = oncall.answer(&question["id"], json!({"text": "Oslo", "user": "bo"})).await;
    assert_eq!(oncall.ended(&answer["id"]).await["caller"], "app");
    let resolution = &app.delegation(&question["id"]).await["resolution"];
    assert_eq!((&resolution["caller"], &resolution["user"]), (&json!("oncall"), &json!("bo")));
    let task = app
        .post("/a2a/agent", json!({"jsonrpc": "2.0", "id": 1, "method": "tasks/get", "params": {"id": served}}))
        .await;
    assert_eq!(task["result"]["status"]["state"], "completed");
    let audit =
        eventually("an audit line", async || gateway.logs().into_iter().find(|it| it["action"] == "answer")).await;
    assert!(audit["caller"] == "oncall" && !audit.to_string().contains("Oslo"), "{audit}");
}

#[tokio::test]
async fn a_run_of_answers_that_were_never_sent_does_not_hide_the_question() {
    let agent = script(repeats).start().await;
    let gateway = Gateway::start(&config(&agent.url(), "approvers: [other]", "")).await;
    let (app, approver) = (As(&gateway, APP), As(&gateway, OTHER));
    let asked = app.delegate(json!({"text": "go"})).await;
    for _ in 0..33 {
        let misread = json!({"taskId": asked["taskId"], "decision": {"approve": true, "callIds": ["another"]}});
        assert_eq!(reason(&approver.delegate(misread).await), "INVALID_REQUEST");
    }
    for id in ["taskId", "contextId"] {
        assert_eq!(reason(&app.delegate(json!({"text": "yes", id: asked[id]})).await), "PERMISSION_DENIED");
    }
    assert_eq!(agent.messages(), 1);
}

#[tokio::test]
async fn a_question_asked_while_the_store_is_down_is_stored_when_it_returns() {
    let (agent, mut valkey) = (script(repeats).start().await, Valkey::start().await);
    let config = config(&agent.url(), "", &format!("journal: {{ valkey_url: '{}' }}", valkey.url()));
    let (first, second) = (Gateway::start(&config).await, Gateway::start(&config).await);
    valkey.kill();
    let asked = As(&first, APP).delegate(json!({"text": "go"})).await;
    valkey.restart().await;
    let listed = async || As(&second, APP).get("/v1/questions").await["questions"].get(0).cloned();
    assert_eq!(eventually("the question", listed).await["id"], asked["id"]);
}
