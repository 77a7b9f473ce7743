//! Delegations that agents make while they work become lanes of the delegation that they work for.

use baton::proto::{CancelDelegationRequest, DelegateRequest, GetDelegationRequest, Lane, Parent, State, event::Kind};
use serde_json::json;
use tonic::{Code, Request};

use crate::support::wire::{chunk, data, status, task};
use crate::support::{
    Call, ClosedPort, Collector, Dialect, Gate, Gateway, Launch, Live, Peer, Proxy, Python, Reply, Script,
    ScriptedAgent, Sdk, Transcript, ask, error_info, eventually, python, until,
};

fn config(agents: &[(&str, String)], limits: &str) -> Launch {
    let agents: String = agents.iter().map(|(name, url)| format!("{name}: {{ url: '{url}' }}, ")).collect();
    Gateway::launch(&format!("{{ agents: {{ {agents} }}, limits: {{ {limits} }} }}"))
}

#[track_caller]
fn lane<'a>(seen: &'a Transcript, name: &str) -> &'a Lane {
    find_lane(seen, name).unwrap_or_else(|| panic!("no lane {name:?} in {:?}", seen.lanes()))
}

fn find_lane<'a>(seen: &'a Transcript, name: &str) -> Option<&'a Lane> {
    seen.lanes().into_iter().find(|lane| lane.name == name)
}

fn has_said(seen: &Transcript, name: &str, words: &str) -> bool {
    find_lane(seen, name).is_some_and(|lane| seen.answer_in(&lane.id) == words)
}

fn has_outcome(seen: &Transcript) -> bool {
    seen.events.iter().any(|event| event.outcome().is_some())
}

/// Says `first`, and when the gate opens, `second`.
fn in_two_halves(gate: &Gate, first: &str, second: &str) -> Reply {
    Reply::sse([task("working"), chunk(first)]).wait(gate).then([chunk(second).append(), status("completed")])
}

mod with_a_real_supervisor {
    use super::*;

    /// The supervisor must know the gateway's address before there is a gateway, so a proxy stands for it.
    async fn supervisor() -> (Peer, Proxy) {
        let door = Proxy::unconnected().await;
        (Peer::spawn(python(Python::Sdk1, "tests/interop/supervisor.py").arg(door.address.to_string())).await, door)
    }

    #[tokio::test]
    async fn three_sub_agents_stream_to_the_top_in_one_trace() {
        let (fail, finish) = (Gate::new(), Gate::new());
        let failing = Reply::sse([task("working")]).wait(&fail).then([status("failed").says("No quota.")]);
        let biller = ScriptedAgent::streaming(failing).await;
        let indexer = ScriptedAgent::streaming(in_two_halves(&finish, "Indexing", " done.")).await;
        let ((supervisor, door), collector) = (supervisor().await, Collector::start().await);
        let agents = [
            ("supervisor", supervisor.url()),
            ("researcher", Peer::shared(Sdk::JavaScript1).await.url()),
            ("biller", biller.url()),
            ("indexer", indexer.url()),
        ];
        let gateway = config(&agents, "").envs(collector.env("grpc")).start().await;
        door.point_at(Some(gateway.grpc));

        let mut live = gateway.open(ask("supervisor", "researcher tools\nbiller charge\nindexer index &")).await;
        live.until(|seen| {
            has_said(seen, "researcher", "The server runs v3.1.8.") && has_said(seen, "indexer", "Indexing")
        })
        .await;
        fail.open();
        live.until(has_outcome).await;
        assert_eq!(lane(&live.seen, "indexer").state(), State::Working);
        finish.open();
        let seen = live.finish().await;

        assert_eq!(seen.checked().text, "The server runs v3.1.8. biller gave no answer.");
        assert_eq!(seen.shown(), seen.outcome().text);
        let ends =
            ["researcher", "biller", "indexer"].map(|name| (lane(&seen, name).state(), lane(&seen, name).background));
        assert_eq!(ends, [(State::Completed, false), (State::Failed, false), (State::Completed, true)]);
        assert_eq!(seen.tool_calls(&lane(&seen, "researcher").id)[0].name, "version_service__version");
        assert!(has_said(&seen, "indexer", "Indexing done.") && seen.tool_calls("").is_empty());

        let top = collector.span("invoke_agent supervisor").await;
        let Some(Kind::Handoff(handoff)) = &seen.events[0].kind else { panic!("{:?}", seen.events[0]) };
        assert_eq!(top.trace_id, handoff.trace_id);
        for name in ["researcher", "biller", "indexer"] {
            let span = collector.span(&format!("invoke_agent {name}")).await;
            assert_eq!((&span.trace_id, &span.parent_id), (&top.trace_id, &top.span_id), "{name}");
        }
        let spans = collector.spans();
        let named = |start| spans.iter().filter(|span| span.name.starts_with(start)).count();
        assert_eq!((named("invoke_agent"), named("execute_tool")), (4, 1), "nothing is traced twice");
    }

    #[tokio::test]
    async fn agent_that_delegates_to_itself_is_stopped_with_a_clear_error() {
        let (supervisor, door) = supervisor().await;
        let gateway = config(&[("supervisor", supervisor.url())], "depth: 4").start().await;
        door.point_at(Some(gateway.grpc));

        let seen = gateway.stream(ask("supervisor", "again")).await;
        let told = &seen.checked().text;
        assert!(told.starts_with("FAILED_PRECONDITION") && told.contains("limits.depth"), "{told}");
        let lanes = seen.lanes();
        assert_eq!(lanes.len(), 3, "a tree of four has three lanes: {lanes:?}");
        assert!(lanes.windows(2).all(|pair| pair[1].parent_id == pair[0].id), "{lanes:?}");
    }
}

/// A parent that is at work, in whose place the test makes the nested calls.
struct Family {
    gateway: Gateway,
    parent: ScriptedAgent,
    child: ScriptedAgent,
    parent_ends: Gate,
    child_ends: Gate,
    top: Live,
    token: String,
}

async fn token_given_to(agent: &ScriptedAgent) -> String {
    agent.first(Call::Stream).await.message()["metadata"]["baton.parent"].as_str().unwrap().to_owned()
}

fn under(parent: Parent) -> DelegateRequest {
    DelegateRequest { parent: Some(parent), ..ask("child", "go") }
}

fn token(token: &str) -> Parent {
    Parent { token: token.into(), ..Parent::default() }
}

impl Family {
    async fn start(limits: &str) -> Family {
        let (parent_ends, child_ends) = (Gate::new(), Gate::new());
        let parent = ScriptedAgent::streaming(in_two_halves(&parent_ends, "Top", " done.")).await;
        let child = ScriptedAgent::streaming(in_two_halves(&child_ends, "Sub", " done.")).await;
        let gateway = config(&[("parent", parent.url()), ("child", child.url())], limits).start().await;
        let mut top = gateway.open(ask("parent", "go")).await;
        top.until(|seen| seen.answer() == "Top").await;
        let token = token_given_to(&parent).await;
        Family { gateway, parent, child, parent_ends, child_ends, top, token }
    }

    /// Starts a child, and waits until it is at work.
    async fn nest(&self, parent: Parent) -> Live {
        let mut live = self.gateway.open(under(parent)).await;
        live.until(|seen| seen.answer() == "Sub").await;
        live
    }

    async fn finish(self) -> Transcript {
        self.parent_ends.open();
        let seen = self.top.finish().await;
        assert_eq!([&seen.checked().text, &seen.shown()], ["Top done."; 2]);
        seen
    }
}

#[tokio::test]
async fn token_joins_from_the_request_or_from_baggage() {
    let family = Family::start("").await;
    family.child_ends.open();
    let baggage = family.parent.first(Call::Stream).await.headers["baggage"].clone();
    assert_eq!(baggage, format!("baton.parent={}", family.token));

    let mut in_baggage = Request::new(ask("child", "go"));
    in_baggage.metadata_mut().insert("baggage", format!("tenant=acme, {baggage}").parse().unwrap());
    let in_request = under(Parent { tool_call_id: "call-1".into(), ..token(&family.token) });
    let children =
        [family.gateway.delegate(in_baggage).await.unwrap(), family.gateway.delegate(in_request).await.unwrap()];
    let passed_on = family.child.first(Call::Stream).await.headers["baggage"].clone();
    assert!(passed_on.contains("tenant=acme") && !passed_on.contains(&family.token), "{passed_on}");

    let secret = family.token.clone();
    let seen = family.finish().await;
    let Some(Kind::Handoff(handoff)) = &seen.events[0].kind else { panic!("{:?}", seen.events[0]) };
    assert_eq!(seen.lanes().len(), 2);
    for (child, lane) in children.iter().zip(seen.lanes()) {
        assert_eq!((child.parent_id.as_str(), &child.trace_id), (seen.id(), &handoff.trace_id));
        assert_eq!((&lane.delegation_id, lane.state()), (&child.id, State::Completed));
        assert_eq!(seen.answer_in(&lane.id), "Sub done.");
    }
    assert_eq!(seen.lanes()[1].tool_call_id, "call-1");
    assert!(!format!("{children:?} {seen:?}").contains(&secret), "the token is shown to callers");
}

#[tokio::test]
async fn forged_token_joins_nothing() {
    let family = Family::start("").await;
    family.child_ends.open();
    let (most, last) = family.token.split_at(family.token.len() - 1);
    let altered = format!("{most}{}", if last == "0" { "1" } else { "0" });
    for forged in [&altered, most, family.top.seen.id(), "é.é.é", "."] {
        let alone = family.gateway.delegate(under(token(forged))).await.unwrap();
        assert_eq!((alone.state(), alone.parent_id.as_str()), (State::Completed, ""), "{forged}");
    }
    assert!(family.finish().await.lanes().is_empty());
}

#[tokio::test]
async fn expired_token_joins_nothing() {
    let family = Family::start("").await;
    family.child_ends.open();
    family.parent_ends.open();
    let ended = family.top.finish().await;
    let alone = family.gateway.delegate(under(token(&family.token))).await.unwrap();
    assert_eq!((alone.state(), alone.parent_id.as_str()), (State::Completed, ""));
    assert_eq!(family.gateway.watch(ended.id(), 0).await.finish().await.events, ended.events);
}

#[tokio::test]
async fn request_can_decline_to_join() {
    let family = Family::start("").await;
    family.child_ends.open();
    let alone = family.gateway.delegate(under(Parent { decline: true, ..token(&family.token) })).await.unwrap();
    assert_eq!((alone.state(), alone.parent_id.as_str()), (State::Completed, ""));
    assert!(family.finish().await.lanes().is_empty());
}

#[tokio::test]
async fn fan_out_counts_the_children_that_are_running() {
    let mut family = Family::start("fan_out: 2").await;
    let running = [family.nest(token(&family.token)).await, family.nest(token(&family.token)).await];
    let refused = family.gateway.delegate(under(token(&family.token))).await.unwrap_err();
    assert_eq!((refused.code(), error_info(&refused).reason.as_str()), (Code::FailedPrecondition, "NESTING_LIMIT"));
    assert!(refused.message().contains("limits.fan_out"), "{refused:?}");
    assert_eq!(family.child.messages(), 2);

    family.child_ends.open();
    for live in running {
        live.finish().await.checked();
    }
    // A supervisor that runs a pool of two starts the next child as soon as one has answered.
    for _ in 0..10 {
        family.gateway.delegate(under(token(&family.token))).await.unwrap();
    }
    family.top.until(|seen| seen.lanes().len() == 12).await;
    assert!(family.finish().await.lanes().iter().all(|lane| lane.state() == State::Completed));
}

#[tokio::test]
async fn cancel_runs_down_the_tree() {
    for by_leaving in [true, false] {
        let mut family = Family::start("").await;
        let child = family.nest(token(&family.token)).await;
        let grandchild = family.nest(Parent { background: true, ..token(&token_given_to(&family.child).await) }).await;
        family.top.until(|seen| seen.lanes().len() == 2).await;
        assert_eq!(family.top.seen.lanes()[1].parent_id, family.top.seen.lanes()[0].id);

        if by_leaving {
            drop(family.top);
        } else {
            let id = family.top.seen.id().into();
            family.gateway.delegations().cancel_delegation(CancelDelegationRequest { id }).await.unwrap();
            let seen = family.top.finish().await;
            assert_eq!(seen.checked().state(), State::Canceled);
            assert!(seen.lanes().iter().all(|lane| lane.state() == State::Canceled), "{:?}", seen.lanes());
        }
        for live in [child, grandchild] {
            assert_eq!(live.finish().await.checked().state(), State::Canceled);
        }
        until("every task to be canceled", || {
            (family.parent.count(Call::Cancel), family.child.count(Call::Cancel)) == (1, 2)
        })
        .await;
    }
}

#[tokio::test]
async fn deadline_runs_down_the_tree() {
    let parent = ScriptedAgent::streaming(in_two_halves(&Gate::new(), "Top", "")).await;
    let child = ScriptedAgent::streaming(in_two_halves(&Gate::new(), "Sub", "")).await;
    let gateway = config(&[("parent", parent.url()), ("child", child.url())], "").start().await;
    let timeout = Some(prost_types::Duration { seconds: 5, nanos: 0 });
    let top = gateway.open(DelegateRequest { timeout, ..ask("parent", "go") }).await;
    let nested = gateway.stream(under(Parent { background: true, ..token(&token_given_to(&parent).await) })).await;
    assert_eq!(nested.checked().state(), State::Canceled);
    let seen = top.finish().await;
    assert_eq!((seen.checked().state(), seen.status().code()), (State::Failed, Code::DeadlineExceeded));
    child.first(Call::Cancel).await;
}

#[tokio::test]
async fn many_busy_children_arrive_whole_each_in_its_own_lane() {
    let ends = Gate::new();
    let parent = ScriptedAgent::streaming(in_two_halves(&ends, "Top", " done.")).await;
    let child = Script::new(Dialect::V0_3).on_with(Call::Stream, |request| {
        Reply::sse([task("working")]).repeat(chunk(request.text()).append(), 300).then([status("completed")])
    });
    let child = child.start().await;
    let gateway = config(&[("parent", parent.url()), ("child", child.url())], "").start().await;
    let top = gateway.open(ask("parent", "go")).await;
    let given = token_given_to(&parent).await;

    let (seen, children) = tokio::join!(top.finish(), async {
        let nest = |number| gateway.delegate(DelegateRequest { text: format!("{number} "), ..under(token(&given)) });
        let children = futures_util::future::try_join_all((0..30).map(nest)).await.unwrap();
        ends.open();
        children
    });
    assert_eq!(seen.checked().text, "Top done.");
    for (number, child) in children.iter().enumerate() {
        assert_eq!(seen.answer_in(&child.id), format!("{number} ").repeat(300));
    }
    assert!(seen.lanes().iter().all(|lane| lane.state() == State::Completed), "{:?}", seen.lanes());
}

#[tokio::test]
async fn broken_child_fails_only_its_lane_and_says_why() {
    let (ends, down) = (Gate::new(), ClosedPort::new());
    let parent = ScriptedAgent::streaming(in_two_halves(&ends, "Top", " done.")).await;
    let gateway = config(&[("parent", parent.url()), ("child", down.url())], "").start().await;
    let top = gateway.open(ask("parent", "go")).await;
    let refused = gateway.delegate(under(token(&token_given_to(&parent).await))).await.unwrap_err();
    ends.open();
    let seen = top.finish().await;
    assert_eq!((seen.checked().state(), lane(&seen, "child").state()), (State::Completed, State::Failed));
    let told = seen.events.iter().find_map(|event| match &event.kind {
        Some(Kind::Outcome(outcome)) => outcome.error.as_ref(),
        _ => None,
    });
    assert_eq!(told.unwrap().message, refused.message());
}

#[tokio::test]
async fn detached_child_is_a_background_lane() {
    let mut family = Family::start("").await;
    let started = family.gateway.delegations().start_delegation(under(token(&family.token))).await.unwrap();
    assert_eq!(started.get_ref().parent_id, family.top.seen.id());
    family.parent_ends.open();
    family.top.until(has_outcome).await;
    family.child_ends.open();
    let seen = family.top.finish().await;
    assert_eq!((seen.checked().state(), lane(&seen, "child").state()), (State::Completed, State::Completed));
    assert!(has_said(&seen, "child", "Sub done.") && lane(&seen, "child").background);
}

#[tokio::test]
async fn canceling_a_child_leaves_its_parent_working() {
    let mut family = Family::start("").await;
    drop(family.nest(token(&family.token)).await);
    family.top.until(|seen| find_lane(seen, "child").is_some_and(|lane| lane.state() == State::Canceled)).await;
    family.child.first(Call::Cancel).await;
    assert_eq!(family.finish().await.outcome().state(), State::Completed);
}

#[tokio::test]
async fn foreground_child_does_not_outlive_its_parent() {
    let family = Family::start("").await;
    let child = family.nest(token(&family.token)).await;
    family.parent_ends.open();
    assert_eq!(family.top.finish().await.checked().state(), State::Completed);
    assert_eq!(child.finish().await.checked().state(), State::Canceled);
    family.child.first(Call::Cancel).await;
}

#[tokio::test]
async fn background_child_goes_on_after_a_unary_delegate_has_returned() {
    let (parent_ends, child_ends) = (Gate::new(), Gate::new());
    let parent = ScriptedAgent::streaming(in_two_halves(&parent_ends, "Top", " done.")).await;
    let child = ScriptedAgent::streaming(in_two_halves(&child_ends, "Sub", " done.")).await;
    let gateway = config(&[("parent", parent.url()), ("child", child.url())], "").start().await;

    let (top, nested) = tokio::join!(gateway.delegate(ask("parent", "go")), async {
        let mut live = gateway.open(under(Parent { background: true, ..token(&token_given_to(&parent).await) })).await;
        live.until(|seen| seen.answer() == "Sub").await;
        parent_ends.open();
        live
    });
    let top = top.unwrap();
    assert_eq!((top.state(), top.end_time), (State::Completed, None));
    assert_eq!((top.lanes[0].state(), top.lanes[0].background), (State::Working, true));

    let watching = gateway.watch(&top.id, 0).await;
    child_ends.open();
    assert_eq!(nested.finish().await.checked().text, "Sub done.");
    let seen = watching.finish().await;
    assert_eq!(seen.checked().text, "Top done.");
    assert!(has_said(&seen, "child", "Sub done.") && lane(&seen, "child").background);
}

mod background_lanes_of_the_agents_own {
    use super::*;

    fn spawns_and_answers() -> Reply {
        let spawn = json!({"type": "tool_use", "id": "u1", "name": "Agent", "input": {"run_in_background": true}});
        Reply::sse([task("working"), status("working").says(data(spawn)), chunk("Started."), status("completed")])
    }

    #[tokio::test]
    async fn go_on_after_a_unary_delegate_has_returned() {
        let finish = Gate::new();
        let idle = json!({"type": "background_tasks", "tasks": [{"task_id": "b1", "status": "completed"}]});
        let rest = [chunk("Found it.").id("b").lane("u1"), status("working").says(data(idle))];
        let agent = ScriptedAgent::streaming(spawns_and_answers().wait(&finish).then(rest).hold()).await;
        let gateway = Gateway::before(&agent.url()).await;

        let top = gateway.delegate(ask("agent", "go")).await.unwrap();
        assert_eq!(
            (top.state(), top.lanes[0].state(), top.lanes[0].background),
            (State::Completed, State::Working, true)
        );
        finish.open();
        let seen = gateway.watch(&top.id, 0).await.finish().await;
        assert_eq!((seen.checked().text.as_str(), seen.answer_in("u1").as_str()), ("Started.", "Found it."));

        let ended = eventually("the end time", async || {
            let found = gateway.delegations().get_delegation(GetDelegationRequest { id: top.id.clone() }).await;
            Some(found.unwrap().into_inner()).filter(|found| found.end_time.is_some())
        })
        .await;
        assert_eq!((ended.lanes[0].state(), agent.count(Call::Cancel)), (State::Completed, 0));
    }

    #[tokio::test]
    async fn fail_when_their_stream_is_gone_or_the_deadline_passes_and_leave_the_outcome_alone() {
        for reply in [spawns_and_answers().cut(), spawns_and_answers().hold()] {
            let agent = Script::new(Dialect::V1_0).on(Call::Stream, reply).start().await;
            let gateway = config(&[("agent", agent.url())], "timeout: 3s").start().await;
            let seen = gateway.stream(ask("agent", "go")).await;
            assert_eq!((seen.checked().state(), seen.lanes()[0].state()), (State::Completed, State::Failed));
        }
    }
}
