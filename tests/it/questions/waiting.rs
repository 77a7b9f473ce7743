//! With `wait_for_answer`, a question does not end the call.

use baton::proto::event::Kind;
use baton::proto::{DelegateRequest, State};

use super::*;

fn waiting(agent: &str, text: &str) -> DelegateRequest {
    DelegateRequest { wait_for_answer: Some(true), ..ask(agent, text) }
}

fn has_asked(seen: &Transcript) -> bool {
    seen.events.iter().any(|event| matches!(event.kind, Some(Kind::Question(_))))
}

/// Two supervisors on the official Python SDK above an agent on the JavaScript one, whose questions `oncall` answers.
async fn three_levels(collector: &Collector) -> (Gateway, Peer, Proxy) {
    let door = Proxy::unconnected().await;
    let supervisor =
        Peer::spawn(python(Python::Sdk1, "tests/interop/supervisor.py").arg(door.address.to_string())).await;
    let (above, lowest) = (supervisor.url(), Peer::shared(Sdk::JavaScript1).await.url());
    let config = format!(
        "agents:
  top: {{ url: '{above}' }}
  middle: {{ url: '{above}' }}
  lowest: {{ url: '{lowest}', wait_for_answer: true, approvers: [oncall], quota: {{ concurrency: 1 }} }}
callers:
  app: {{ loopback: true, agents: ['*'] }}
  oncall: {{ api_keys: [{ONCALL}], agents: [] }}"
    );
    let gateway = Gateway::launch(&config).envs(collector.env("grpc")).start().await;
    door.point_at(Some(gateway.grpc));
    (gateway, supervisor, door)
}

#[tokio::test]
async fn an_approval_rises_through_three_levels_with_no_relay_code() {
    let collector = Collector::start().await;
    let (gateway, _supervisor, _door) = three_levels(&collector).await;
    let mut live = gateway.open(ask("top", "middle lowest ask")).await;
    let asking = |seen: &Transcript| {
        let asks = |event: &&baton::proto::Event| matches!(&event.kind, Some(Kind::Outcome(it)) if it.question == "Which region?");
        seen.events.iter().find(asks).map(|event| event.lane_id.clone())
    };
    live.until(|seen| asking(seen).is_some()).await;
    let question = As(&gateway, ONCALL).inbox().await.pop().unwrap();
    assert!(asking(&live.seen).unwrap().ends_with(question["id"].as_str().unwrap()));
    assert_eq!([0, 1].map(|level| &question["ancestors"][level]["agent"]), ["top", "middle"]);
    // The wait holds no place in the quota.
    assert_eq!(gateway.delegate(ask("lowest", "hi")).await.unwrap().state(), State::Completed);

    As(&gateway, ONCALL).answer(&question["id"], json!({"decision": {"approve": true}})).await;
    let seen = live.finish().await;
    assert_eq!(seen.checked().text, "echo: Yes, approved.");
    let lanes: Vec<_> = seen.lanes().iter().map(|lane| (&*lane.name, lane.state(), lane.background)).collect();
    let (done, asked) = (State::Completed, State::InputRequired);
    assert_eq!(lanes, [("middle", done, false), ("lowest", asked, false), ("lowest", done, false)]);
    let (top, wait) = (collector.span("invoke_agent top").await, collector.span("wait_for_answer lowest").await);
    assert!(wait.trace_id == top.trace_id && wait.raw.end_time_unix_nano > wait.raw.start_time_unix_nano);
    let in_trace = || {
        collector.spans().into_iter().filter(|it| it.trace_id == top.trace_id && it.name.starts_with("invoke_agent"))
    };
    until("a span for each turn", || in_trace().count() == 4).await;
}

#[tokio::test]
async fn detached_work_waits_on_through_a_restart_if_its_supervisor_retries() {
    let collector = Collector::start().await;
    for is_graceful in [false, true] {
        let (mut gateway, _supervisor, door) = three_levels(&collector).await;
        let top = gateway.detach(ask("top", "!middle !lowest ask")).await.unwrap();
        let question = As(&gateway, ONCALL).next_question().await;
        if is_graceful {
            gateway.terminate().await;
        }
        gateway.restart().await;
        door.point_at(Some(gateway.grpc));
        As(&gateway, ONCALL).answer(&question["id"], json!({"text": "Oslo"})).await;
        assert_eq!(gateway.watch(&top.id, 0).await.finish().await.outcome().text, "echo: Oslo");
    }
}

#[tokio::test]
async fn a_cancel_at_the_top_withdraws_the_question_below() {
    let collector = Collector::start().await;
    let (gateway, _supervisor, _door) = three_levels(&collector).await;
    let top = gateway.detach(ask("top", "middle lowest ask")).await.unwrap();
    let oncall = As(&gateway, ONCALL);
    let question = oncall.next_question().await;
    fetch(gateway.post(&format!("/v1/delegations/{}:cancel", top.id), json!({}))).await;
    eventually("a withdrawal", async || oncall.inbox().await.is_empty().then_some(())).await;
    assert_eq!(reason(&oncall.answer(&question["id"], json!({"text": "yes"})).await), "QUESTION_CLOSED");
}

#[tokio::test]
async fn a_waiting_stream_has_one_count_and_one_outcome_and_resumes_anywhere() {
    let gateway = Gateway::before(&Peer::shared(Sdk::Python1).await.url()).await;
    let mut live = gateway.open(waiting("agent", "ask")).await;
    for text in ["ask", "Oslo"] {
        let question = As(&gateway, "").next_question().await;
        assert!(As(&gateway, "").answer(&question["id"], json!({"text": text})).await["error"].is_null());
    }
    live.until(has_asked).await;
    let seen = live.finish().await;
    assert_eq!(seen.checked().text, "echo: Oslo");
    assert_eq!(seen.events.iter().filter(|event| matches!(event.kind, Some(Kind::Question(_)))).count(), 2);
    for after in 0..seen.events.len() {
        assert_eq!(gateway.watch(seen.id(), after as u64).await.finish().await.events, seen.events[after..]);
    }
}

#[tokio::test]
async fn a_wait_ends_with_a_withdrawal_its_deadline_or_its_caller_and_cancels_the_task() {
    for ending in ["withdrawn", "late", "left"] {
        let agent = script(repeats).start().await;
        let gateway = Gateway::before(&agent.url()).await;
        let timeout = (ending == "late").then_some(prost_types::Duration { seconds: 3, nanos: 0 });
        let mut live = gateway.open(DelegateRequest { timeout, ..waiting("agent", "go") }).await;
        live.until(has_asked).await;
        until("the connection to be free", || agent.open_replies() == 0).await;
        match ending {
            "withdrawn" => {
                As(&gateway, "").withdraw(&json!(live.seen.id())).await;
                assert_eq!(live.finish().await.checked().state(), State::Canceled);
            }
            "late" => assert_eq!(error_info(live.finish().await.status()).reason, "DEADLINE_EXCEEDED"),
            _ => drop(live),
        }
        agent.first(Call::Cancel).await;
        assert!(As(&gateway, "").inbox().await.is_empty(), "{ending}");
    }
}

#[tokio::test]
async fn a_cancel_of_a_waiting_call_reaches_its_later_turn() {
    let agent = script(|_| Reply::sse([status("working")]).hold()).start().await;
    let gateway = Gateway::before(&agent.url()).await;
    let id = gateway.detach(waiting("agent", "go")).await.unwrap().id;
    let anyone = As(&gateway, "");
    let answer = anyone.answer(&anyone.next_question().await["id"], json!({"text": "Oslo"})).await;
    until("the answer to arrive", || agent.messages() == 2).await;
    let canceled = anyone.post(&format!("/v1/delegations/{id}:cancel"), json!({})).await;
    assert_eq!((&canceled["id"], &canceled["state"]), (&answer["id"], &json!("STATE_CANCELED")));
    assert_eq!(gateway.watch(&id, 0).await.finish().await.checked().state(), State::Canceled);
}

#[tokio::test]
async fn a_caller_that_leaves_while_the_store_is_down_withdraws_its_question_when_it_returns() {
    let (agent, mut valkey) = (script(repeats).start().await, Valkey::start().await);
    let config =
        format!("agents: {{ agent: {{ url: '{}' }} }}\njournal: {{ valkey_url: '{}' }}", agent.url(), valkey.url());
    let gateway = Gateway::start(&config).await;
    let mut live = gateway.open(waiting("agent", "go")).await;
    live.until(has_asked).await;
    As(&gateway, "").next_question().await;
    valkey.kill();
    drop(live);
    // The fault is the outage's length: it outlasts the first tries.
    tokio::time::sleep(std::time::Duration::from_secs(7)).await;
    valkey.restart().await;
    agent.first(Call::Cancel).await;
    eventually("a withdrawal", async || As(&gateway, "").inbox().await.is_empty().then_some(())).await;
}

#[tokio::test]
async fn a_question_is_withdrawn_only_when_the_last_call_on_any_replica_has_left() {
    let (agent, valkey) = (script(repeats).start().await, Valkey::start().await);
    let config =
        format!("agents: {{ agent: {{ url: '{}' }} }}\njournal: {{ valkey_url: '{}' }}", agent.url(), valkey.url());
    let gateways = [Gateway::start(&config).await, Gateway::start(&config).await];
    let anyone = As(&gateways[0], "");
    for (request_id, leaver) in [("a", 0), ("b", 1)] {
        let mut calls = Vec::new();
        for gateway in &gateways {
            let mut call =
                gateway.open(DelegateRequest { request_id: request_id.into(), ..waiting("agent", "go") }).await;
            call.until(has_asked).await;
            calls.push(call);
        }
        drop(calls.remove(leaver));
        // Nothing is to happen, so there is no condition to wait for.
        tokio::time::sleep(std::time::Duration::from_millis(1500)).await;
        assert_eq!((anyone.inbox().await.len(), agent.count(Call::Cancel)), (1, leaver));
        drop(calls);
        until("the cancel", || agent.count(Call::Cancel) > leaver).await;
        assert!(anyone.inbox().await.is_empty());
    }
}
