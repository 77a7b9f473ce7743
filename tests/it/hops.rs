//! Three agents, each with its own sidecar and no shared store: the caller's gateway → planner → researcher → fetcher.

use std::sync::{Arc, OnceLock};

use baton::proto::delegation_service_client::DelegationServiceClient;
use baton::proto::run_response::Kind;
use baton::proto::{DelegateRequest, Lane, Parent, State};
use tonic::Request;

use crate::support::*;

/// An internal agent, and the gateway that exposes it.
struct Hop {
    agent: Internal,
    sidecar: Gateway,
}

impl Hop {
    async fn start(name: &str, agent: Internal, others: &str, share: bool, collector: &Collector) -> Hop {
        let own = format!("{name}: {{ url: '{}', expose: {{ root: true, share_lanes: {share} }} }}", agent.url());
        let launch = Gateway::launch(&format!("agents: {{ {own}, {others} }}"));
        Hop { agent, sidecar: launch.envs(collector.env("grpc")).start().await }
    }

    /// An agent that hands its work to `next` through its own sidecar, and answers in words of its own.
    async fn before(name: &'static str, (next, hop): (&'static str, &Hop), share: bool, collector: &Collector) -> Hop {
        let sidecar = Arc::new(OnceLock::new());
        let channel = sidecar.clone();
        let agent = Internal::start(move |run| {
            let mut delegations = DelegationServiceClient::new(channel.get().cloned().unwrap());
            async move {
                run.call("hand-over", "delegate", "{}");
                let parent = Some(Parent { tool_call_id: "hand-over".into(), ..Parent::default() });
                let mut request = Request::new(DelegateRequest { parent, ..ask(next, "go on") });
                for header in ["traceparent", "baggage"] {
                    request.metadata_mut().insert(header, run.header(header).parse().unwrap());
                }
                let Ok(handed) = delegations.delegate(request).await else { return };
                run.result("hand-over", "true");
                run.text(&format!("{name} got {} bytes.", handed.into_inner().outcome.unwrap().text.len()));
            }
        });
        let hop =
            Hop::start(name, agent, &format!("{next}: {{ url: '{}' }}", hop.sidecar.url("")), share, collector).await;
        sidecar.set(hop.sidecar.channel()).unwrap();
        hop
    }
}

struct Chain {
    top: Gateway,
    hops: [Hop; 3],
    gate: Gate,
    collector: Collector,
}

async fn chain(researcher_shares: bool) -> Chain {
    let (gate, collector) = (Gate::new(), Collector::start().await);
    let held = gate.clone();
    let fetcher = Internal::start(move |run| {
        let gate = held.clone();
        async move {
            run.call("f1", "fetch", r#"{"page":1}"#);
            gate.opened().await;
            run.result("f1", "200");
            run.text("The page.");
        }
    });
    let fetcher = Hop::start("fetcher", fetcher, "", false, &collector).await;
    let researcher = Hop::before("researcher", ("fetcher", &fetcher), researcher_shares, &collector).await;
    let planner = Hop::before("planner", ("researcher", &researcher), true, &collector).await;
    let top = Gateway::launch(&format!("agents: {{ planner: {{ url: '{}' }} }}", planner.sidecar.url("")));
    Chain { top: top.envs(collector.env("grpc")).start().await, hops: [planner, researcher, fetcher], gate, collector }
}

fn lane<'a>(seen: &'a Transcript, name: &str) -> Option<&'a Lane> {
    seen.lanes().into_iter().rfind(|lane| lane.name == name)
}

fn is_fetching(seen: &Transcript) -> bool {
    lane(seen, "fetcher").is_some_and(|lane| !seen.tool_calls(&lane.id).is_empty())
}

#[tokio::test]
async fn the_innermost_tool_call_reaches_the_top_live_in_its_lane_and_in_one_trace() {
    let Chain { top, hops: _hops, gate, collector } = chain(true).await;
    let mut live = top.open(ask("planner", "plan")).await;
    live.until(is_fetching).await;
    gate.open();
    let seen = live.finish().await;

    let (researcher, fetcher) = (lane(&seen, "researcher").unwrap(), lane(&seen, "fetcher").unwrap());
    assert_eq!((&*researcher.parent_id, &fetcher.parent_id), ("", &researcher.id));
    assert_eq!([researcher.state(), fetcher.state()], [State::Completed; 2]);
    assert_eq!(seen.tool_calls(&fetcher.id)[0].arguments, r#"{"page":1}"#);
    assert_eq!(seen.tool_results(&fetcher.id)[0].result, "200");
    for lane in ["", &researcher.id] {
        assert_eq!(seen.tool_calls(lane).iter().map(|call| &*call.name).collect::<Vec<_>>(), ["delegate"]);
    }
    assert_eq!([seen.answer_in(&fetcher.id), seen.answer_in(&researcher.id)], ["The page.", "researcher got 9 bytes."]);
    assert_eq!(seen.checked().text, "planner got 23 bytes.");

    // Each agent has a span in the gateway that calls it and in the one that serves it, each under the one before.
    let handoffs = eventually("six handoff spans", async || {
        let handoffs: Vec<_> =
            collector.spans().into_iter().filter(|span| span.attributes.get("baton.delegation.id").is_some()).collect();
        (handoffs.len() == 6).then_some(handoffs)
    })
    .await;
    let under = |id: &str| handoffs.iter().find(|span| span.parent_id == id);
    let line: Vec<_> =
        std::iter::successors(under(""), |span| under(&span.span_id)).map(|span| &span.name[13..]).collect();
    assert_eq!(line, ["planner", "planner", "researcher", "researcher", "fetcher", "fetcher"]);
    assert!(collector.spans().iter().all(|span| span.trace_id == handoffs[0].trace_id));
}

#[tokio::test]
async fn a_hop_that_does_not_share_keeps_all_beneath_it_private() {
    let chain = chain(false).await;
    chain.gate.open();
    let seen = chain.top.stream(ask("planner", "plan")).await;
    assert_eq!(seen.answer_in(&lane(&seen, "researcher").unwrap().id), "researcher got 9 bytes.");
    let all = format!("{:?}", seen.events);
    assert!(!all.contains("fetch") && !all.contains("The page."), "{all}");
}

#[tokio::test]
async fn a_caller_who_leaves_stops_every_hop() {
    let chain = chain(true).await;
    let mut live = chain.top.open(ask("planner", "plan")).await;
    live.until(is_fetching).await;
    drop(live);
    until("the innermost agent to be canceled", || chain.hops[2].agent.cut_short() == 1).await;
}

#[tokio::test]
async fn a_background_lane_crosses_a_hop_and_outlives_the_outcome() {
    for share in [true, false] {
        let (gate, collector) = (Gate::new(), Collector::start().await);
        let held = gate.clone();
        let agent = Internal::start(move |run| {
            let gate = held.clone();
            async move {
                run.call("b", "spawn", r#"{"run_in_background":true}"#);
                run.result("b", "true");
                run.step(Kind::Reply("Started.".into()));
                gate.opened().await;
                run.lane("b").step(Kind::Reply("Finished.".into()));
            }
        });
        let hop = Hop::start("worker", agent, "", share, &collector).await;
        let top = Gateway::before(&hop.sidecar.url("")).await;
        let mut live = top.open(ask("agent", "go")).await;
        live.until(|seen| seen.events.iter().any(|event| event.outcome().is_some())).await;
        gate.open();
        let seen = live.finish().await;
        assert_eq!((&*seen.checked().text, lane(&seen, "spawn").unwrap().state()), ("Started.", State::Completed));
        assert_eq!(seen.answer_in("b"), if share { "Finished." } else { "" });
    }
}

#[tokio::test]
async fn a_break_between_two_gateways_loses_and_repeats_no_text() {
    let gate = Gate::new();
    let hop = Hop::start("worker", Internal::scenarios(&gate), "", true, &Collector::start().await).await;
    let proxy = Proxy::to(hop.sidecar.http).await;
    let top = Gateway::before(&proxy.url()).await;
    let mut live = top.open(ask("agent", "hold")).await;
    live.until(|seen| seen.answer() == "Before. ").await;
    proxy.cut();
    gate.open();
    assert_eq!(live.finish().await.checked().text, "Before. After.");
    assert_eq!(hop.agent.runs().len(), 1);
}

#[tokio::test]
async fn a_gateway_that_calls_its_own_exposed_agent_does_not_nest_the_handoff_in_itself() {
    let (agent, proxy) = (Internal::scenarios(&Gate::new()), Proxy::unconnected().await);
    let (inner, outer) = (agent.url(), proxy.url());
    let gateway = Gateway::start(&format!(
        "agents: {{ inner: {{ url: '{inner}', expose: true }}, outer: {{ url: '{outer}/a2a/inner' }} }}"
    ))
    .await;
    proxy.point_at(Some(gateway.http));
    let seen = gateway.stream(ask("outer", "hi")).await;
    assert_eq!((&*seen.checked().text, seen.lanes().len()), ("You said: hi", 0));
}

fn logged(gateway: &Gateway, words: &str) -> usize {
    gateway.process.stderr().lines().filter(|line| line.contains(words)).count()
}

#[tokio::test]
async fn a_hop_that_does_not_share_says_so_once_with_the_remedy() {
    let Chain { top, mut hops, gate, collector: _collector } = chain(false).await;
    gate.open();
    for _ in 0..2 {
        top.stream(ask("planner", "plan")).await.checked();
    }
    for (hop, expected) in hops.iter_mut().zip([0, 1]) {
        hop.sidecar.terminate().await;
        assert_eq!(logged(&hop.sidecar, "set `share_lanes: true`"), expected);
    }
}

#[tokio::test]
async fn a_parent_token_of_another_gateway_is_logged_once_and_an_expired_one_never() {
    let agent = Internal::scenarios(&Gate::new());
    let (mut own, mut other) = (Gateway::before(&agent.url()).await, Gateway::before(&agent.url()).await);
    let ended = own.delegate(ask("agent", "hi")).await.unwrap();
    let parent = Some(Parent { token: format!("{}.secret", ended.id), ..Parent::default() });
    for (gateway, expected) in [(&mut own, 0), (&mut other, 1)] {
        for _ in 0..2 {
            let request = DelegateRequest { parent: parent.clone(), ..ask("agent", "hi") };
            assert_eq!(gateway.stream(request).await.checked().text, "You said: hi");
        }
        gateway.terminate().await;
        assert_eq!([logged(gateway, "cannot join"), logged(gateway, "the same journal.valkey_url")], [expected; 2]);
    }
}

#[tokio::test]
async fn one_name_for_two_agents_on_one_valkey_is_logged_once() {
    let (agent, valkey) = (Internal::scenarios(&Gate::new()), Valkey::start().await);
    let config = |url: String| {
        format!(
            "agents: {{ a: {{ url: '{url}', expose: {{ root: true }} }} }}\njournal: {{ valkey_url: '{}' }}",
            valkey.url()
        )
    };
    let mut sidecar = Gateway::start(&config(agent.url())).await;
    let top = Gateway::start(&config(sidecar.url(""))).await;
    for _ in 0..2 {
        assert_eq!(top.stream(ask("a", "hi")).await.checked().text, "You said: hi");
    }
    sidecar.terminate().await;
    assert_eq!(logged(&sidecar, "rename the agent"), 1);
}

#[tokio::test]
async fn each_turns_tool_call_is_drawn_by_the_nearest_gateway_that_exports_spans() {
    for (sidecar_exports, drawn_by) in [(true, "sidecar"), (false, "top")] {
        let collector = Collector::start().await;
        let agent = Internal::start(|run| async move {
            run.call("c", "look", "{}");
            run.result("c", "true");
            run.step(Kind::Question("And then?".into()));
        });
        let sidecar =
            Gateway::launch(&format!("agents: {{ a: {{ url: '{}', expose: {{ root: true }} }} }}", agent.url()));
        let exports = collector.env("grpc").into_iter().filter(|_| sidecar_exports);
        let mut sidecar = sidecar.envs(exports).env("OTEL_SERVICE_NAME", "sidecar").start().await;
        let top = Gateway::launch(&format!("agents: {{ a: {{ url: '{}' }} }}", sidecar.url("")));
        let mut top = top.envs(collector.env("grpc")).env("OTEL_SERVICE_NAME", "top").start().await;

        let asked = top.stream(ask("a", "go")).await.checked().clone();
        let answer = DelegateRequest { task_id: asked.task_id, context_id: asked.context_id, ..ask("a", "more") };
        assert_eq!(top.stream(answer).await.tool_calls("").len(), 1);
        assert_eq!(top.metric(r#"baton_tool_calls_total{agent="a",tool="look",result="ok"}"#).await, Some(2.));
        top.terminate().await;
        sidecar.terminate().await;
        let calls = collector.spans().into_iter().filter(|span| span.name == "execute_tool look");
        assert_eq!(calls.map(|span| span.resource["service.name"].clone()).collect::<Vec<_>>(), [drawn_by; 2]);
    }
}
