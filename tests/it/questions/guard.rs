//! No message passes for an answer that would be refused.

use futures_util::future::join_all;

use super::*;
use crate::support::wire::{CONTEXT_ID, TASK_ID};

const APPROVERS: &str = "approvers: [oncall]";

/// Answers "yes" at once, and replies so to any other message.
fn taking_any_yes(reply: Reply) -> Script {
    let reply = move |sent: &Received| if sent.text() == "yes" { repeats(sent) } else { reply.clone() };
    Script::new(Dialect::V1_0).on_with(Call::Stream, reply)
}

fn silent() -> Script {
    taking_any_yes(Reply::sse([task("working")]).hold())
}

fn yes() -> Value {
    json!({"text": "yes", "contextId": CONTEXT_ID})
}

async fn wait_for_cancel(app: As<'_>, id: &Value, state: &str) {
    eventually(state, async || (app.delegation(id).await["remoteCancel"] == state).then_some(())).await;
}

/// Starts attached work, and gives its id once the agent has named the task.
async fn attached_turn(gateway: &Gateway) -> (reqwest::Response, Value) {
    let call = gateway.post("/v1/agents/agent:stream", json!({"text": "go"})).bearer_auth(APP).send().await.unwrap();
    let listed = async || As(gateway, APP).get("/v1/delegations").await["delegations"][0].clone();
    let turn = eventually("a task", async || Some(listed().await).filter(|it| it["taskId"] == TASK_ID)).await;
    (call, turn["id"].clone())
}

#[tokio::test]
async fn before_a_question_is_heard_no_replica_lets_others_write_to_its_task_or_context() {
    let (agent, valkey) = (silent().start().await, Valkey::start().await);
    let config = config(&agent.url(), APPROVERS, &format!("journal: {{ valkey_url: '{}' }}", valkey.url()));
    let gateways = [Gateway::start(&config).await, Gateway::start(&config).await];
    let (_call, id) = attached_turn(&gateways[0]).await;
    for gateway in &gateways {
        for body in [yes(), json!({"text": "yes", "taskId": TASK_ID})] {
            assert_eq!(reason(&As(gateway, APP).delegate(body).await), "PERMISSION_DENIED");
        }
    }
    assert_eq!(agent.messages(), 1);

    let app = As(&gateways[1], APP);
    app.post(&format!("/v1/delegations/{}:cancel", id.as_str().unwrap()), json!({})).await;
    wait_for_cancel(app, &id, "REMOTE_CANCEL_CONFIRMED").await;
    for _ in 0..2 {
        assert_eq!(app.delegate(yes()).await["outcome"]["text"], "yes");
    }
}

#[tokio::test]
async fn a_context_stays_guarded_if_its_gateway_dies_before_it_has_heard_the_question() {
    let agent = silent().on(Call::Cancel, Reply::http(503, "text/plain", "busy")).start().await;
    let mut gateway = Gateway::start(&config(&agent.url(), APPROVERS, "")).await;
    let (_call, id) = attached_turn(&gateway).await;
    gateway.restart().await;
    assert_eq!(reason(&As(&gateway, APP).delegate(yes()).await), "PERMISSION_DENIED");
    wait_for_cancel(As(&gateway, APP), &id, "REMOTE_CANCEL_PENDING").await;
    assert_eq!(reason(&As(&gateway, APP).delegate(yes()).await), "PERMISSION_DENIED");
    assert_eq!(agent.messages(), 1);
}

#[tokio::test]
async fn of_messages_that_enter_a_guarded_context_together_at_most_one_is_sent() {
    let agent = taking_any_yes(asks()).start().await;
    let gateway = Gateway::start(&config(&agent.url(), APPROVERS, "")).await;
    let go = |_| As(&gateway, APP).delegate(json!({"text": "go", "contextId": CONTEXT_ID}));
    let (sent, refused): (Vec<_>, Vec<_>) =
        join_all((0..8).map(go)).await.into_iter().partition(|it| it["error"].is_null());
    assert!(sent.len() <= 1 && refused.iter().all(|it| reason(it) == "PERMISSION_DENIED"), "{sent:?} {refused:?}");
    assert_eq!(agent.messages(), sent.len());
}

#[tokio::test]
async fn a_closed_question_keeps_its_context_shut_until_the_agent_confirms_the_cancel() {
    let expiring = format!("{APPROVERS}, question_timeout: 500ms");
    for (setting, refusal) in
        [("", "QUESTION_CLOSED"), (APPROVERS, "PERMISSION_DENIED"), (&*expiring, "PERMISSION_DENIED")]
    {
        let confirmation = Gate::new();
        let agent =
            taking_any_yes(asks()).on(Call::Cancel, Reply::json(task("canceled")).after(&confirmation)).start().await;
        let gateway = Gateway::start(&config(&agent.url(), setting, "")).await;
        let app = As(&gateway, APP);
        let asked = app.delegate(json!({"text": "go"})).await;
        if setting != expiring {
            app.withdraw(&asked["id"]).await;
        }
        agent.first(Call::Cancel).await;
        assert_eq!((reason(&app.delegate(yes()).await), agent.messages()), (refusal, 1), "{setting}");
        confirmation.open();
        wait_for_cancel(app, &asked["id"], "REMOTE_CANCEL_CONFIRMED").await;
        assert_eq!(app.delegate(yes()).await["outcome"]["text"], "yes");
    }
}

#[tokio::test]
async fn not_even_an_approver_says_yes_to_a_withdrawn_question_whose_task_cannot_be_canceled() {
    let agent = script(repeats).on(Call::Cancel, Reply::error(-32004, "This operation is not supported")).start().await;
    let gateway = Gateway::start(&config(&agent.url(), "approvers: [app]", "")).await;
    let app = As(&gateway, APP);
    let asked = app.delegate(json!({"text": "go"})).await;
    app.withdraw(&asked["id"]).await;
    wait_for_cancel(app, &asked["id"], "REMOTE_CANCEL_FAILED").await;
    let refused = app.delegate(yes()).await;
    assert_eq!((reason(&refused), agent.messages()), ("QUESTION_CLOSED", 1));
    assert!(refused.to_string().contains("begin a new conversation"), "{refused}");
}

#[tokio::test]
async fn erasing_a_question_opens_its_context_only_if_the_agent_has_canceled_the_task() {
    let cancels = [Reply::error(-32004, "This operation is not supported"), Reply::json(task("canceled"))];
    for (cancel, is_open) in cancels.into_iter().zip([false, true]) {
        let agent = taking_any_yes(asks()).on(Call::Cancel, cancel).start().await;
        let gateway = Gateway::start(&config(&agent.url(), APPROVERS, "")).await;
        let app = As(&gateway, APP);
        let asked = app.delegate(json!({"text": "go"})).await;
        let path = format!("/v1/delegations/{}", asked["id"].as_str().unwrap());
        let (_, erased) = fetch(gateway.http_client().delete(gateway.url(&path)).bearer_auth(APP)).await;
        assert_eq!(erased["delegations"], 1, "{erased}");
        let reply = app.delegate(yes()).await;
        if is_open {
            assert_eq!(reply["outcome"]["text"], "yes", "{reply}");
        } else {
            assert_eq!((reason(&reply), agent.messages()), ("PERMISSION_DENIED", 1));
        }
    }
}

#[tokio::test]
async fn an_erasure_by_a_replica_that_lacks_the_agent_shuts_the_context_too() {
    let refusal = Reply::error(-32004, "This operation is not supported");
    let (agent, valkey) = (taking_any_yes(asks()).on(Call::Cancel, refusal).start().await, Valkey::start().await);
    let journal = format!("journal: {{ valkey_url: '{}' }}", valkey.url());
    let gateway = Gateway::start(&config(&agent.url(), APPROVERS, &journal)).await;
    let admin = format!("callers: {{ admin: {{ api_keys: [{ADMIN}], agents: ['*'], admin: true }} }}");
    let desk = Gateway::start(&format!("{admin}\n{journal}")).await;
    let app = As(&gateway, APP);
    let asked = app.delegate(json!({"text": "go", "detach": true})).await;
    let path = format!("/v1/delegations/{}", asked["id"].as_str().unwrap());
    let (_, erased) = fetch(desk.http_client().delete(desk.url(&path)).bearer_auth(ADMIN)).await;
    assert_eq!(erased["delegations"], 1, "{erased}");
    assert_eq!((reason(&app.delegate(yes()).await), agent.messages()), ("PERMISSION_DENIED", 1));
}

#[tokio::test]
async fn a_second_name_of_an_agent_does_not_lead_past_its_approvers() {
    let agent = taking_any_yes(asks()).start().await;
    let url = agent.url();
    let gateway = Gateway::start(&format!(
        "agents: {{ agent: {{ url: '{url}', {APPROVERS} }}, alias: {{ url: '{url}' }} }}
callers: {{ app: {{ api_keys: [{APP}], agents: ['*'] }}, oncall: {{ api_keys: [{ONCALL}], agents: [] }} }}"
    ))
    .await;
    let app = As(&gateway, APP);
    app.delegate(json!({"text": "go"})).await;
    for body in [yes(), json!({"text": "yes", "taskId": TASK_ID})] {
        let refused = app.post("/v1/agents/alias:delegate", body).await;
        assert!(refused["error"].is_object(), "{refused}");
    }
    assert_eq!(agent.messages(), 1);
}

#[tokio::test]
async fn a_second_answer_is_not_sent_even_if_the_question_has_been_removed() {
    let agent = script(repeats).start().await;
    let gateway = Gateway::start(&config(&agent.url(), "", "")).await;
    let (app, answer) = (As(&gateway, APP), json!({"text": "here", "taskId": TASK_ID}));
    let asked = app.delegate(json!({"text": "go"})).await;
    assert_eq!(app.delegate(answer.clone()).await["outcome"]["text"], "here");
    let path = format!("/v1/delegations/{}", asked["id"].as_str().unwrap());
    assert_eq!(fetch(gateway.http_client().delete(gateway.url(&path)).bearer_auth(APP)).await.0, 200);
    assert_eq!((reason(&app.delegate(answer).await), agent.messages()), ("QUESTION_CLOSED", 2));
}
