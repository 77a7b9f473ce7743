//! Push notifications.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use axum::http::{HeaderMap, StatusCode, Uri};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::*;

#[derive(Clone)]
pub(super) struct Notification {
    path: String,
    headers: HeaderMap,
    pub(super) body: Value,
    status: u16,
}

/// Receives notifications, and answers with the status that it is given.
pub(super) struct Webhook {
    pub(super) address: SocketAddr,
    status: Arc<AtomicU16>,
    received: Arc<Mutex<Vec<Notification>>>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Webhook {
    pub(super) async fn start() -> Webhook {
        let (status, received) = (Arc::new(AtomicU16::new(200)), Arc::new(Mutex::new(Vec::new())));
        let (answer, log) = (status.clone(), received.clone());
        let routes = axum::Router::new().fallback(async move |uri: Uri, headers: HeaderMap, body: String| {
            let status = answer.load(Ordering::SeqCst);
            log.lock().push(Notification { path: uri.path().into(), headers, body: body.parse().unwrap(), status });
            (StatusCode::from_u16(status).unwrap(), [("location", "/moved")])
        });
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        Webhook {
            address,
            status,
            received,
            _server: AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, routes).into_future())),
        }
    }

    pub(super) fn url(&self) -> String {
        format!("http://{}/hook-secret", self.address)
    }

    pub(super) fn answer_with(&self, status: u16) {
        self.status.store(status, Ordering::SeqCst);
    }

    pub(super) async fn attempts(&self, count: usize) {
        until("attempts to notify", || self.received.lock().len() >= count).await;
    }

    /// The notification that was accepted after `skipped` others.
    pub(super) async fn accepted(&self, skipped: usize) -> Notification {
        eventually("a notification", async || {
            self.received.lock().iter().filter(|it| it.status == 200).nth(skipped).cloned()
        })
        .await
    }

    pub(super) async fn told_that(&self, expected: &str) {
        let is_it = |it: &Notification| it.status == 200 && state(&it.body["task"]) == expected;
        until("a notification of that state", || self.received.lock().iter().any(is_it)).await;
    }

    async fn behind_a_gateway(&self, agent: &Internal) -> Gateway {
        exposing(&agent.url(), &format!("{{ push_hosts: ['{}'] }}", self.address)).await
    }

    pub(super) fn told_of(&self, mut params: Value) -> Value {
        let authentication = json!({ "scheme": "Bearer", "credentials": "credential-secret" });
        let config = json!({ "url": self.url(), "token": "token-secret", "authentication": authentication });
        params["configuration"]["taskPushNotificationConfig"] = config;
        params
    }
}

#[tokio::test]
async fn a_webhook_is_told_of_each_turns_end_with_its_credentials() {
    let (agent, webhook) = (Internal::scenarios(&Gate::new()), Webhook::start().await);
    let gateway = webhook.behind_a_gateway(&agent).await;
    let task = send(&gateway, webhook.told_of(at_once(say("ask")))).await;
    let Notification { headers, body, .. } = webhook.accepted(0).await;
    assert_eq!((&body["task"]["id"], state(&body["task"])), (&task["id"], "INPUT_REQUIRED"));
    assert_eq!(headers["authorization"], "Bearer credential-secret");
    assert_eq!(headers["x-a2a-notification-token"], "token-secret");

    send(&gateway, reply_to(&task, "Europe")).await;
    assert_eq!(answer(&webhook.accepted(1).await.body["task"]), "You said: Europe");
}

#[tokio::test]
async fn a_notification_is_retried_across_a_crash_and_its_secrets_stay_sealed() {
    let (agent, webhook) = (Internal::scenarios(&Gate::new()), Webhook::start().await);
    let mut gateway = webhook.behind_a_gateway(&agent).await;
    webhook.answer_with(503);
    let task = send(&gateway, webhook.told_of(say("hi"))).await;
    webhook.attempts(2).await;
    let listed = call(&gateway, "ListTaskPushNotificationConfigs", json!({ "taskId": task["id"] })).await;
    assert_eq!(listed["configs"][0]["authentication"], json!({ "scheme": "Bearer" }));
    gateway.kill();

    let files =
        std::fs::read_dir(gateway.state_dir()).unwrap().filter_map(|file| std::fs::read(file.unwrap().path()).ok());
    let kept = String::from_utf8_lossy(&files.flatten().collect::<Vec<_>>()).into_owned() + &gateway.process.stderr();
    assert!(kept.contains("You said: hi") && !kept.contains("-secret"));
    webhook.answer_with(200);
    gateway.restart().await;
    let Notification { headers, body, .. } = webhook.accepted(0).await;
    assert_eq!(
        (&*answer(&body["task"]), headers["authorization"].as_bytes()),
        ("You said: hi", &b"Bearer credential-secret"[..])
    );
}

#[tokio::test]
async fn a_redirect_is_a_failure_and_is_not_followed() {
    let (agent, webhook) = (Internal::scenarios(&Gate::new()), Webhook::start().await);
    let gateway = webhook.behind_a_gateway(&agent).await;
    webhook.answer_with(307);
    send(&gateway, webhook.told_of(say("hi"))).await;
    webhook.attempts(2).await;
    assert!(webhook.received.lock().iter().all(|attempt| attempt.path == "/hook-secret"));
}

#[tokio::test]
async fn a_host_that_is_not_allowed_is_refused_before_any_work() {
    let (agent, allowed, other) = (Internal::scenarios(&Gate::new()), Webhook::start().await, Webhook::start().await);
    let gateway = allowed.behind_a_gateway(&agent).await;
    assert_eq!(error_code(&gateway, "SendMessage", other.told_of(say("hi"))).await, -32602);
    assert!(agent.runs().is_empty());
    let task = send(&gateway, say("hi")).await;
    let create = json!({ "taskId": task["id"], "url": other.url() });
    assert_eq!(error_code(&gateway, "CreateTaskPushNotificationConfig", create).await, -32602);
}

#[tokio::test]
async fn a_webhook_that_comes_late_is_still_told_and_in_its_own_version() {
    let (agent, webhook) = (Internal::scenarios(&Gate::new()), Webhook::start().await);
    let gateway = webhook.behind_a_gateway(&agent).await;
    let task = send(&gateway, say("hi")).await;
    let set = json!({ "taskId": task["id"], "pushNotificationConfig": { "url": webhook.url() } });
    call(&gateway, "tasks/pushNotificationConfig/set", set).await;
    let body = webhook.accepted(0).await.body;
    assert_eq!((&body["kind"], state(&body)), (&json!("task"), "completed"));
}

#[tokio::test]
async fn a_webhook_is_told_of_a_cancel_and_a_deleted_one_is_not() {
    let (agent, webhook) = (Internal::scenarios(&Gate::new()), Webhook::start().await);
    let gateway = webhook.behind_a_gateway(&agent).await;
    let task = send(&gateway, webhook.told_of(at_once(say("hold")))).await;
    let mut other = json!({ "taskId": task["id"], "id": "other", "url": format!("http://{}/other", webhook.address) });
    call(&gateway, "CreateTaskPushNotificationConfig", other.clone()).await;
    call(&gateway, "DeleteTaskPushNotificationConfig", other.take()).await;
    call(&gateway, "CancelTask", id(&task)).await;
    assert_eq!(state(&webhook.accepted(0).await.body["task"]), "CANCELED");

    let waiting = send(&gateway, webhook.told_of(say("ask"))).await;
    assert_eq!(state(&webhook.accepted(1).await.body["task"]), "INPUT_REQUIRED");
    call(&gateway, "CancelTask", id(&waiting)).await;
    assert_eq!(state(&webhook.accepted(2).await.body["task"]), "CANCELED");
    assert!(webhook.received.lock().iter().all(|attempt| attempt.path == "/hook-secret"));
}

#[tokio::test]
async fn a_remote_agents_turn_goes_on_after_a_crash_and_its_webhook_is_told() {
    let (gate, webhook) = (Gate::new(), Webhook::start().await);
    let over = gate.clone();
    let snapshot = move |_: &Received| match over.is_open() {
        true => Reply::json(wire::task("completed").answer("Before. After.")),
        false => Reply::json(wire::task("working").answer("Before. ")),
    };
    let opening = Reply::sse([wire::task("working"), wire::chunk("Before. ")]).hold();
    let agent = Script::new(Dialect::V0_3).on(Call::Stream, opening).on_with(Call::Get, snapshot).start().await;
    let mut gateway = exposing(&agent.url(), &format!("{{ push_hosts: ['{}'] }}", webhook.address)).await;
    let task = send(&gateway, webhook.told_of(at_once(say("hi")))).await;
    let so_far = async || answer(&call(&gateway, "GetTask", id(&task)).await);
    eventually("the first words", async || (so_far().await == "Before. ").then_some(())).await;

    gateway.kill();
    gate.open();
    gateway.restart().await;
    let told = webhook.accepted(0).await.body["task"].take();
    assert_eq!((state(&told), &*answer(&told), agent.messages()), ("COMPLETED", "Before. After.", 1));
    assert_eq!(call(&gateway, "GetTask", id(&task)).await, told);
}

#[tokio::test]
async fn a_crash_between_a_change_and_its_webhooks_job_loses_no_notification() {
    let (agent, webhook) = (Internal::scenarios(&Gate::new()), Webhook::start().await);
    let mut gateway = webhook.behind_a_gateway(&agent).await;
    send(&gateway, say("hi")).await;
    // The gateway gets as far as the change itself, and no further.
    let file = gateway.state_dir().join("journal.db");
    let journal = |sql: &str| rusqlite::Connection::open(&file).unwrap().execute_batch(sql).unwrap();
    let stop = |table, when| {
        format!("CREATE TRIGGER stop BEFORE INSERT ON {table} WHEN {when} BEGIN SELECT RAISE(FAIL, 'no'); END")
    };
    let mut task = Value::Null;
    for expected in ["INPUT_REQUIRED", "COMPLETED", "CANCELED"] {
        if expected == "CANCELED" {
            task = send(&gateway, webhook.told_of(say("ask"))).await;
            let is_told = |it: &Notification| it.body["task"]["id"] == task["id"];
            until("the question to be told", || webhook.received.lock().iter().any(is_told)).await;
        }
        let no_job_is_left = || {
            let journal = rusqlite::Connection::open(&file).unwrap();
            let select = "SELECT count(*) = 0 FROM jobs WHERE id LIKE 'webhooks/%'";
            journal.execute("DELETE FROM jobs WHERE id LIKE 'intent/%'", []).unwrap();
            journal.query_row(select, [], |row| row.get(0)).unwrap()
        };
        until("the earlier jobs to be done", no_job_is_left).await;
        journal(&if task.is_null() { stop("notes", "true") } else { stop("jobs", "new.id LIKE 'webhooks/%'") });
        match expected {
            "INPUT_REQUIRED" => task = send(&gateway, webhook.told_of(say("ask"))).await,
            "COMPLETED" => _ = send(&gateway, reply_to(&task, "Europe")).await,
            // A withdrawal and its job are one write, so neither is made.
            _ => assert_eq!(error_code(&gateway, "CancelTask", id(&task)).await, -32603),
        }
        gateway.kill();
        journal("DROP TRIGGER stop");
        gateway.restart().await;
        if expected == "CANCELED" {
            call(&gateway, "CancelTask", id(&task)).await;
        }
        webhook.told_that(expected).await;
    }
}

#[tokio::test]
async fn a_failing_webhook_keeps_no_other_waiting_and_has_none_told_twice() {
    let (agent, good, bad) = (Internal::scenarios(&Gate::new()), Webhook::start().await, Webhook::start().await);
    let gateway = exposing(&agent.url(), &format!("{{ push_hosts: ['{}', '{}'] }}", good.address, bad.address)).await;
    bad.answer_with(503);
    let task = send(&gateway, bad.told_of(say("hi"))).await;
    call(&gateway, "CreateTaskPushNotificationConfig", json!({ "taskId": task["id"], "url": good.url() })).await;
    good.accepted(0).await;
    let so_far = bad.received.lock().len();
    bad.attempts(so_far + 2).await;
    assert_eq!(good.received.lock().len(), 1);
}
