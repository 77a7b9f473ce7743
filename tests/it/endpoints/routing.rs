//! Where a conversation begins, and that it stays there.

use baton::proto::{CancelDelegationRequest, State};

use super::*;

fn not_found() -> Reply {
    Reply::error(-32001, "Task not found")
}

/// One that has no task but those that it is sent.
async fn stranger() -> ScriptedAgent {
    let script = Script::new(Dialect::V1_0).on(Call::Stream, Reply::sse([status("completed").says("stranger")]));
    script.on(Call::Get, not_found()).on(Call::Cancel, not_found()).start().await
}

#[tokio::test]
async fn weights_divide_new_conversations() {
    let (stable, canary, drained) = (answering("a").await, answering("b").await, answering("c").await);
    let gateway = Gateway::start(&listing(&[(stable.url(), 9), (canary.url(), 1), (drained.url(), 0)], "")).await;
    for _ in 0..100 {
        gateway.delegate(ask("agent", "hi")).await.unwrap();
    }
    // On a loaded machine a first call may be slow enough to be passed on.
    assert!((7..=13).contains(&canary.messages()), "{}", canary.messages());
    assert_eq!((stable.messages() + canary.messages(), drained.messages()), (100, 0));
}

#[tokio::test]
async fn a_message_moves_on_only_while_it_provably_has_not_run() {
    let busy = ScriptedAgent::streaming(Reply::http(429, "text/plain", "")).await;
    let (closed, good) = (ClosedPort::new(), answering("done").await);
    // It takes connections, and never answers.
    let silent = ClosedPort::new();
    let (silent_url, silent) = (silent.url(), silent.listen());
    let gateway = Gateway::start(&evenly([silent_url, closed.url(), busy.url(), good.url()])).await;
    for _ in 0..8 {
        let done = gateway.delegate(ask("agent", "hi")).await.unwrap();
        assert_eq!((text_of(&done), &*done.endpoint), ("done", &*format!("{}/", good.url())));
    }
    assert!(good.messages() == 8 && busy.messages() > 0);
    drop(silent);

    for reply in [Reply::hang_up(), Reply::http(503, "text/plain", "")] {
        let first = ScriptedAgent::streaming(reply).await;
        let gateway = Gateway::start(&listing(&[(first.url(), 1000), (good.url(), 1)], "")).await;
        described(&gateway).await;
        gateway.delegate(ask("agent", "hi")).await.unwrap_err();
        assert_eq!((first.messages(), good.messages()), (1, 8));
    }
}

#[tokio::test]
async fn a_message_to_an_internal_agent_moves_on_too() {
    let (closed, agent) = (ClosedPort::new(), Internal::scenarios(&Gate::new()));
    let gateway = Gateway::start(&evenly([format!("grpc://{}", closed.address), agent.url()])).await;
    for _ in 0..3 {
        assert_eq!(text_of(&gateway.delegate(ask("agent", "tools")).await.unwrap()), "The answer.");
    }
}

#[tokio::test]
async fn later_turns_go_where_the_conversation_began_from_any_gateway_and_after_a_restart() {
    let (peers, valkey) = (remembering(2, &[]).await, Valkey::start().await);
    let config = evenly(peers.iter().map(Peer::url)) + &format!("journal: {{ valkey_url: '{}' }}", valkey.url());
    let (mut first, second) = (Gateway::start(&config).await, Gateway::start(&config).await);
    let mut asked = Vec::new();
    for _ in 0..4 {
        asked.push(first.delegate(ask("agent", "a?")).await.unwrap());
    }
    assert!(asked.iter().any(|other| other.endpoint != asked[0].endpoint));
    // Backwards, so that taking turns cannot pass for remembering.
    for asked in asked.iter().rev() {
        assert_eq!(second.delegate(in_task(asked, "b")).await.unwrap().endpoint, asked.endpoint);
    }
    drop(second);
    assert!(first.terminate().await.success());
    first.restart().await;
    for asked in asked.iter().rev() {
        let last = first.delegate(in_context(asked, "c")).await.unwrap();
        assert!(text_of(&last).ends_with(" a? b c") && last.endpoint == asked.endpoint, "{last:?}");
    }
}

#[tokio::test]
async fn work_that_is_taken_over_is_followed_and_canceled_at_its_endpoint() {
    let (other, home) = (stranger().await, ScriptedAgent::streaming(Reply::sse([task("working")]).hold()).await);
    let mut gateway = Gateway::start(&listing(&[(other.url(), 0), (home.url(), 1)], "")).await;
    let id = gateway.detach(ask("agent", "go")).await.unwrap().id;
    gateway.watch(&id, 0).await.until(|seen| seen.events.len() > 1).await;
    gateway.restart().await;
    home.first(Call::Get).await;
    gateway.delegations().cancel_delegation(CancelDelegationRequest { id }).await.unwrap();
    home.first(Call::Cancel).await;
    assert_eq!([Call::Get, Call::Subscribe, Call::Cancel].map(|call| other.count(call)), [0; 3]);
}

#[tokio::test]
async fn an_endpoint_that_left_the_config_keeps_its_work_and_gets_credentials_only_for_that() {
    let (gate, new) = (Gate::new(), stranger().await);
    let old = Script::new(Dialect::V1_0)
        .on(Call::Stream, Reply::sse([task("working")]).wait(&gate).cut())
        .on(Call::Stream, Reply::sse([status("completed").says("later")]))
        .on(Call::Get, Reply::json(task("completed").answer("first")));
    let old = old.start().await;
    let secrets = "credentials: { bearer: the-secret }, forward_headers: [x-user-key]";
    let gateway = Gateway::start(&listing(&[(old.url(), 1)], secrets)).await;
    let mut live = gateway.open(ask("agent", "go")).await;
    live.until(|seen| seen.events.len() > 1).await;

    reload(&gateway, &listing(&[(new.url(), 1)], secrets)).await;
    let shown: Vec<_> = described(&gateway).await.endpoints.iter().map(|it| (it.weight, it.running)).collect();
    assert_eq!(shown, [(1, 0), (0, 1)]);
    gate.open();
    let outcome = live.finish().await.checked().clone();
    assert_eq!(outcome.text, "first");
    assert_eq!(old.first(Call::Get).await.header("authorization"), Some("Bearer the-secret"));

    let mut later = tonic::Request::new(DelegateRequest { context_id: outcome.context_id, ..ask("agent", "more") });
    later.metadata_mut().insert("x-user-key", "theirs".parse().unwrap());
    assert_eq!(text_of(&gateway.delegate(later).await.unwrap()), "later");
    for request in [Call::Card, Call::Stream].map(|call| old.received(call).pop().unwrap()) {
        assert_eq!((request.header("authorization"), request.header("x-user-key")), (None, None));
    }
    assert_eq!(text_of(&gateway.delegate(ask("agent", "new")).await.unwrap()), "stranger");
}

#[tokio::test]
async fn a_task_whose_endpoint_is_gone_is_found_at_one_that_shares_its_store() {
    let home = ScriptedAgent::streaming(Reply::sse([task("working")]).hold()).await;
    let other = Script::new(Dialect::V1_0).on(Call::Get, Reply::json(task("completed").answer("kept"))).start().await;
    let gateway = Gateway::start(&listing(&[(home.url(), 1), (other.url(), 0)], "")).await;
    let mut live = gateway.open(ask("agent", "go")).await;
    live.until(|seen| seen.events.len() > 1).await;
    drop(home);
    assert_eq!((&*live.finish().await.checked().text, other.messages()), ("kept", 0));
}

#[tokio::test]
async fn a_task_that_no_other_endpoint_knows_is_said_to_be_lost_with_its_own() {
    let (running, asking) = (Reply::sse([task("working")]).hold(), Reply::sse([task("input-required").task_id("t2")]));
    let home = Script::new(Dialect::V1_0).on(Call::Stream, running).on(Call::Stream, asking).start().await;
    let (other, place) = (stranger().await, home.url());
    let config = listing(&[(home.url(), 1), (other.url(), 0)], "") + "limits: { stall_timeout: 15s }";
    let gateway = Gateway::start(&config).await;
    let mut live = gateway.open(ask("agent", "go")).await;
    live.until(|seen| seen.events.len() > 1).await;
    let asked = gateway.delegate(ask("agent", "ask")).await.unwrap();
    assert_eq!(asked.state(), State::InputRequired);

    drop(home);
    let seen = live.finish().await;
    let said = seen.status().message();
    assert!(said.contains("was lost with its endpoint") && said.contains(&place), "{said}");
    reload(&gateway, &evenly([other.url()])).await;
    let refused = gateway.delegate(in_task(&asked, "yes")).await.unwrap_err();
    assert_eq!(error_info(&refused).reason, "TASK_NOT_FOUND");
    assert!(refused.message().contains("was lost with its endpoint") && other.messages() == 0, "{refused}");
}

#[tokio::test]
async fn spans_logs_and_commands_show_endpoints() {
    let (agent, closed, collector) = (answering("done").await, ClosedPort::new(), Collector::start().await);
    let config = evenly([closed.url(), agent.url()]);
    let gateway = Gateway::launch(&config).envs(collector.env("grpc")).start().await;
    let name = gateway.delegate(ask("agent", "hi")).await.unwrap().endpoint;
    assert_eq!(name, format!("{}/", agent.url()));
    assert_eq!(collector.span("invoke_agent agent").await.attributes["baton.endpoint"], *name);
    let is_ending = |line: &serde_json::Value| line["message"] == "delegation ended" && line["endpoint"] == *name;
    until("the log line", || gateway.logs().iter().any(is_ending)).await;

    let listed = run(baton().args(["agents", "--gateway", &gateway.grpc_url()])).await.success();
    let checked = run(baton().args(["check", "--config"]).arg(gateway.config_file())).await.success();
    for shown in [listed, checked] {
        let line = |url: &str| shown.lines().find(|line| line.contains(&format!("{url}/ ("))).unwrap_or_default();
        assert!(line(&agent.url()).contains("version 1, weight 1"), "{shown}");
        assert!(line(&closed.url()).contains("cannot connect"), "{shown}");
    }
}
