//! Each caller has its own tasks.

use super::push::Webhook;
use super::*;

#[tokio::test]
async fn another_callers_task_does_not_exist_in_any_operation() {
    let (agent, webhook) = (Internal::scenarios(&Gate::new()), Webhook::start().await);
    let (alice, bob) = (&"a".repeat(32), &"b".repeat(32));
    let gateway = Gateway::start(&format!(
        "callers:
  alice: {{ agents: [agent], api_keys: [{alice}] }}
  bob: {{ agents: [agent], api_keys: [{bob}] }}
agents: {{ agent: {{ url: '{}', expose: {{ push_hosts: ['{}'] }} }} }}",
        agent.url(),
        webhook.address
    ))
    .await;
    let call = |key, method, params| json_of(request(&gateway, method, params).bearer_auth(key));
    let task = call(alice, "SendMessage", say("ask")).await["result"]["task"].take();
    let hook = json!({ "taskId": task["id"], "id": "hook", "url": webhook.url() });
    call(alice, "CreateTaskPushNotificationConfig", hook.clone()).await;

    let mut referring = say("hi");
    referring["message"]["referenceTaskIds"] = json!([task["id"]]);
    for (method, params) in [
        ("GetTask", id(&task)),
        ("CancelTask", id(&task)),
        ("SubscribeToTask", id(&task)),
        ("SendMessage", reply_to(&task, "Europe")),
        ("SendStreamingMessage", reply_to(&task, "Europe")),
        ("SendMessage", referring.clone()),
        ("CreateTaskPushNotificationConfig", hook.clone()),
        ("GetTaskPushNotificationConfig", hook.clone()),
        ("ListTaskPushNotificationConfigs", hook.clone()),
        ("DeleteTaskPushNotificationConfig", hook.clone()),
    ] {
        assert_eq!(call(bob, method, params).await["error"]["code"], -32001, "{method}");
    }
    assert_eq!(call(bob, "ListTasks", json!({})).await["result"]["totalSize"], 0);
    let mut in_context = say("hi");
    in_context["message"]["contextId"] = task["contextId"].clone();
    assert_eq!(call(bob, "SendMessage", in_context).await["error"]["data"][0]["reason"], "PERMISSION_DENIED");
    assert_eq!(agent.runs().len(), 1);

    assert_eq!(call(alice, "GetTaskPushNotificationConfig", hook).await["result"]["url"], webhook.url());
    for params in [reply_to(&task, "Europe"), referring] {
        assert_eq!(state(&call(alice, "SendMessage", params).await["result"]["task"]), "COMPLETED");
    }
}
