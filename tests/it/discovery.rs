//! Finding an agent: its card, its endpoint and its dialect, with the message sent at most once.

use baton::proto::{DelegateRequest, Health};
use futures_util::future::join_all;
use serde_json::json;

use crate::bindings::{describe, refusal};
use crate::support::wire::{chunk, message, status, task};
use crate::support::{
    Call, Dialect, Gate, Gateway, Peer, Proxy, Received, Reply, Script, ScriptedAgent, Sdk, ask, baton, run,
};

const DIALECTS: [(Dialect, &str); 3] = [(Dialect::V0_1, "0.1"), (Dialect::V0_3, "0.3"), (Dialect::V1_0, "1.0")];

fn answer() -> Reply {
    Reply::sse([task("working"), chunk("ok"), status("completed")])
}

pub(crate) fn answering(dialect: Dialect) -> Script {
    Script::new(dialect).on(Call::Stream, answer())
}

pub(crate) async fn works(gateway: &Gateway, agent: &str) {
    assert_eq!(gateway.stream(ask(agent, "hi")).await.checked().text, "ok");
}

fn card() -> Reply {
    let card = json!({"name": "a", "url": "/", "protocolVersion": "0.3.0", "capabilities": {"streaming": true}});
    Reply::http(200, "application/json", card.to_string())
}

#[tokio::test]
async fn dialect_and_missing_card_are_found_out_once() {
    for (dialect, version) in DIALECTS {
        let agent = answering(dialect).without_card().under("/rpc").start().await;
        let gateway = Gateway::before(&agent.url()).await;
        works(&gateway, "agent").await;
        let guesses = (agent.count(Call::Other), agent.count(Call::Card));
        works(&gateway, "agent").await;
        let described = describe(&gateway, "agent").await;
        assert_eq!(((agent.count(Call::Other), agent.count(Call::Card)), agent.messages()), (guesses, 2));
        assert_eq!((described.health(), &*described.protocol_version), (Health::Ready, version));
        assert!(described.warnings[0].starts_with("no card at"), "{described:?}");
    }
}

#[tokio::test]
async fn real_agents_are_understood_whatever_their_card_claims() {
    for sdk in Sdk::JSON_RPC {
        let claim = if matches!(sdk, Sdk::Python0_2 | Sdk::Python0_3) { Dialect::V1_0 } else { Dialect::V0_3 };
        let (peer, liar) = (Peer::shared(sdk).await, Script::new(claim).start().await);
        let card_url = format!("{}/.well-known/agent-card.json", liar.url());
        let url = peer.url() + if sdk == Sdk::JavaScript1 { "/jsonrpc" } else { "" };
        let gateway = Gateway::start(&format!("agents: {{ agent: {{ url: '{url}', card_url: '{card_url}' }} }}")).await;
        assert_eq!(gateway.stream(ask("agent", "hi")).await.checked().text, "echo: hi", "{sdk:?}");
        assert!(describe(&gateway, "agent").await.warnings[0].starts_with("its card says A2A"), "{sdk:?}");
    }
}

#[tokio::test]
async fn pinned_version_has_no_fallback() {
    let agent = answering(Dialect::V0_3).start().await;
    let config = format!(
        "agents: {{ wrong: {{ url: '{0}', protocol: 1.0 }}, right: {{ url: '{0}', protocol: '0.2' }} }}",
        agent.url()
    );
    let gateway = Gateway::start(&config).await;
    let (reason, message) = refusal(&gateway, "wrong").await;
    assert!(reason == "AGENT_UNSUPPORTED" && message.contains("protocol is set to 1.0"), "{message}");
    assert_eq!(agent.messages(), 0);
    works(&gateway, "right").await;
}

#[tokio::test]
async fn agent_that_is_replaced_by_another_version_is_followed() {
    let (old, new) = (answering(Dialect::V0_3).start().await, answering(Dialect::V1_0).start().await);
    let proxy = Proxy::to(old.address).await;
    let gateway = Gateway::before(&proxy.url()).await;
    works(&gateway, "agent").await;
    proxy.point_at(Some(new.address));
    // This also closes the pooled connection while it is idle, which must not fail the next call.
    proxy.cut();
    describe(&gateway, "agent").await;
    works(&gateway, "agent").await;
    assert_eq!((old.messages(), new.messages()), (1, 1));
}

#[tokio::test]
async fn many_waiting_calls_share_one_fetch_of_the_card() {
    let gate = Gate::new();
    let agent = answering(Dialect::V0_3).on(Call::Card, card().after(&gate)).start().await;
    let gateway = Gateway::before(&agent.url()).await;
    let mut calls = join_all((0..20).map(|_| gateway.open(ask("agent", "hi")))).await;
    join_all(calls.iter_mut().map(|live| live.next())).await;
    gate.open();
    for live in calls {
        assert_eq!(live.finish().await.checked().text, "ok");
    }
    assert_eq!(agent.count(Call::Card), 1);
}

#[tokio::test]
async fn stale_card_is_revalidated_by_its_etag_and_serves_through_an_outage() {
    let agent = answering(Dialect::V0_3)
        .on(Call::Card, card().header("etag", "\"1\"").header("cache-control", "no-cache"))
        .on(Call::Card, Reply::http(304, "application/json", "").header("connection", "close"))
        .on(Call::Card, Reply::http(503, "text/plain", "down"))
        .start()
        .await;
    let gateway = Gateway::before(&agent.url()).await;
    for fetches in 1..=3 {
        works(&gateway, "agent").await;
        assert_eq!(agent.count(Call::Card), fetches);
    }
    assert_eq!(agent.received(Call::Card)[1].header("if-none-match"), Some("\"1\""));
    assert_eq!(describe(&gateway, "agent").await.health(), Health::Unavailable);
}

#[tokio::test]
async fn card_at_the_root_counts_only_if_it_names_the_configured_path() {
    for (path, has_card) in [("/rpc", true), ("/another-agent", false)] {
        let root = move |request: &Received| match request.path.as_str() {
            "/.well-known/agent.json" => {
                let card =
                    json!({"name": "a", "url": path, "capabilities": {"streaming": true}, "protocolVersion": "1.0"});
                Reply::http(200, "application/json", card.to_string())
            }
            _ => Reply::http(200, "text/html", "<html>Any path gets this page</html>"),
        };
        let agent = answering(Dialect::V1_0).without_card().under("/rpc").on_with(Call::Other, root).start().await;
        let gateway = Gateway::before(&agent.url()).await;
        works(&gateway, "agent").await;
        let described = describe(&gateway, "agent").await;
        let is_told = described.warnings.iter().any(|warning| warning.contains("root is for another path"));
        assert_eq!((!described.card_url.is_empty(), !is_told), (has_card, has_card));
    }
}

#[tokio::test]
async fn refusal_to_stream_is_remembered_however_it_is_worded() {
    for refused in [Reply::error(-32601, "no"), Reply::error(-32004, "no"), Reply::sse([]).then_error(-32004, "no")] {
        let done = Reply::json(task("completed").answer("ok"));
        let agent = Script::new(Dialect::V1_0).on(Call::Stream, refused).on(Call::Send, done).start().await;
        let gateway = Gateway::before(&agent.url()).await;
        works(&gateway, "agent").await;
        works(&gateway, "agent").await;
        assert_eq!((agent.count(Call::Stream), agent.count(Call::Send)), (1, 2));
        assert_eq!(agent.first(Call::Send).await.body["params"]["configuration"]["returnImmediately"], true);
    }
}

#[tokio::test]
async fn reply_that_does_not_prove_that_nothing_ran_is_never_followed_by_a_second_send() {
    for (reply, reason) in [
        (Reply::hang_up(), "DELIVERY_UNKNOWN"),
        (Reply::error(-32603, "oops"), "AGENT_ERROR"),
        (Reply::error(-32602, "oops"), "AGENT_REFUSED_REQUEST"),
        (Reply::http(500, "text/plain", "oops"), "AGENT_UNAVAILABLE"),
        (Reply::http(200, "text/html", "<html>"), "BAD_REPLY"),
        (Reply::http(303, "text/plain", "").header("location", "/"), "BAD_REPLY"),
        (Reply::sse([task("working")]).then_error(-32601, "Method not found"), "AGENT_UNSUPPORTED"),
    ] {
        let script = Script::new(Dialect::V1_0).without_card().on(Call::Get, Reply::error(-32001, "Task not found"));
        let agent = script.on(Call::Stream, reply).start().await;
        let gateway = Gateway::before(&agent.url()).await;
        assert_eq!(refusal(&gateway, "agent").await.0, reason);
        let others = agent.received(Call::Other).into_iter().filter(|request| !request.message().is_null());
        assert_eq!(agent.messages() + others.count(), 1, "{reason}");
    }
}

#[tokio::test]
async fn task_whose_reply_was_lost_is_found() {
    let done = || Reply::json(task("completed").answer("ok"));
    let oldest = Script::new(Dialect::V0_1).on(Call::Stream, Reply::hang_up()).on(Call::Get, done()).start().await;
    works(&Gateway::before(&oldest.url()).await, "agent").await;
    assert_eq!(
        oldest.first(Call::Get).await.body["params"]["id"],
        oldest.first(Call::Stream).await.body["params"]["id"]
    );

    let sent = std::sync::Arc::new(parking_lot::Mutex::new(json!(null)));
    let heard = sent.clone();
    let newest = Script::new(Dialect::V1_0)
        .on_with(Call::Stream, move |request| {
            *heard.lock() = request.message().clone();
            Reply::hang_up()
        })
        .on_with(Call::Other, move |request| {
            let page = match (request.body["method"].as_str(), request.body["params"]["pageToken"].as_str()) {
                (Some("ListTasks"), None) => {
                    json!({"tasks": [{"id": "other", "history": [{"messageId": "x"}]}], "nextPageToken": "2"})
                }
                _ => json!({"tasks": [{"id": "t1", "history": [*sent.lock()]}]}),
            };
            Reply::http(200, "application/json", "").then_result(page)
        })
        .on(Call::Get, done())
        .start()
        .await;
    works(&Gateway::before(&newest.url()).await, "agent").await;
    assert_eq!((&newest.first(Call::Get).await.body["params"]["id"], newest.messages()), (&json!("t1"), 1));
}

#[tokio::test]
async fn conversation_with_a_0_1_agent_goes_on_in_the_same_session() {
    let agent =
        Script::new(Dialect::V0_1).on(Call::Stream, Reply::sse([chunk("ok"), status("completed")])).start().await;
    let gateway = Gateway::before(&agent.url()).await;
    let context_id = gateway.delegate(ask("agent", "one")).await.unwrap().context_id;
    gateway.delegate(DelegateRequest { context_id: context_id.clone(), ..ask("agent", "two") }).await.unwrap();
    let [one, two] = [0, 1].map(|turn| agent.received(Call::Stream)[turn].body["params"].clone());
    assert!(one["sessionId"] == context_id && two["sessionId"] == context_id && one["id"] != two["id"], "{one} {two}");
}

#[tokio::test]
async fn body_is_read_for_what_it_is_whatever_its_label() {
    for reply in [
        Reply::http(200, "text/event-stream", " \n").raw(r#"{"result":{"message":{"parts":[{"text":"ok"}]}}}"#),
        Reply::http(200, "text/plain", "data: {\"message\":{\"parts\":[{\"text\":\"ok\"}]}}\n\n"),
        Reply::sse([]).raw("event: ping\ndata: 1\n\n").then([message("ok")]).raw("data: [DONE]\n\n"),
    ] {
        let agent = ScriptedAgent::streaming(reply).await;
        let outcome = Gateway::before(&agent.url()).await.stream(ask("agent", "hi")).await.checked().clone();
        assert_eq!((&*outcome.text, outcome.skipped_events), ("ok", 0));
    }
}

#[tokio::test]
async fn url_that_serves_no_agent_is_explained_without_its_secrets() {
    let agent = answering(Dialect::V1_0).under("/rpc").start().await;
    let gateway = Gateway::before(&format!("http://me:password@{}/wrong?key=query-secret", agent.address)).await;
    let expected =
        format!("no card at http://{}/wrong (tried both well-known paths), and no A2A endpoint", agent.address);
    for message in [refusal(&gateway, "agent").await.1, describe(&gateway, "agent").await.error.unwrap().message] {
        assert!(
            message.contains(&expected) && !message.contains("password") && !message.contains("secret"),
            "{message}"
        );
    }
}

#[tokio::test]
async fn check_tests_the_endpoint_behind_a_good_card_and_starts_no_work() {
    let page = |status| Reply::http(status, "text/html", "<html>Sign in</html>");
    for (reply, problem) in [
        (Reply::error(-32001, "Task not found"), None),
        (page(200), Some("it is an HTML page")),
        (page(401), Some("[AGENT_UNAUTHENTICATED]")),
        (page(404), Some("check the agent's url")),
        (page(429), Some("[AGENT_RATE_LIMITED]")),
        (page(502), Some("[AGENT_UNAVAILABLE]")),
    ] {
        let agent = answering(Dialect::V1_0).on(Call::Get, reply).start().await;
        let checked = run(baton().args(["check", &agent.url()])).await;
        assert_eq!((checked.status.success(), agent.messages()), (problem.is_none(), 0), "{checked:?}");
        assert!(checked.stdout.contains(problem.unwrap_or("1 of 1 agent can be used")), "{checked:?}");
    }
    let other = Script::new(Dialect::V1_0).without_card().on(Call::Get, Reply::error(-32601, "no")).start().await;
    let checked = run(baton().args(["check", &other.url()])).await;
    assert!(!checked.status.success() && checked.stdout.contains("nothing shows that it is an A2A"), "{checked:?}");
}

#[tokio::test]
async fn another_apis_unknown_path_is_not_taken_for_an_unknown_task() {
    let other = Gateway::start("agents: {}").await;
    let checked = run(baton().args(["check", &other.url("/elsewhere")])).await;
    assert!(!checked.status.success() && checked.stdout.contains("no A2A endpoint either"), "{checked:?}");
}
