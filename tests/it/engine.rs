//! The engine's rules: deadlines, cancels, at-most-once sending, resuming, load and shutdown.

use std::time::Duration;

use baton::proto::{DelegateRequest, Delegation, GetDelegationRequest, ListDelegationsRequest, State};
use futures_util::future::join_all;
use serde_json::json;
use tokio::time::sleep;
use tonic::{Code, Request};

use crate::support::wire::{TASK_ID, chunk, message, status, task};
use crate::support::{
    Call, ClosedPort, Dialect, Gate, Gateway, Live, Proxy, Reply, Script, ScriptedAgent, Transcript, ask, error_info,
    eventually, until,
};

/// Long enough for a loaded machine to reach the agent first.
const DEADLINE: Duration = Duration::from_secs(3);

fn half() -> Reply {
    Reply::sse([status("working"), chunk("Half")])
}

fn whole(words: &str) -> Reply {
    Reply::sse([status("working"), chunk(words), status("completed")])
}

async fn gateway_with(agent: &ScriptedAgent, settings: &str, limits: &str) -> Gateway {
    let url = agent.url();
    Gateway::start(&format!("{{ agents: {{ agent: {{ url: '{url}', {settings} }} }}, limits: {{ {limits} }} }}")).await
}

async fn assert_task_is_canceled(agent: &ScriptedAgent) {
    assert_eq!(agent.first(Call::Cancel).await.body["params"]["id"], TASK_ID);
    until("the gateway to hang up", || agent.open_replies() == 0).await;
    assert_eq!((agent.messages(), agent.count(Call::Cancel)), (1, 1));
}

/// Waits for the gateway's only delegation to be in this state.
async fn only_delegation(gateway: &Gateway, state: State) -> Delegation {
    eventually(&format!("a delegation in {state:?}"), async || {
        let page = gateway.delegations().list_delegations(ListDelegationsRequest::default()).await.unwrap();
        page.into_inner().delegations.pop().filter(|delegation| delegation.state() == state)
    })
    .await
}

mod deadlines {
    use super::*;

    fn within_deadline() -> DelegateRequest {
        DelegateRequest { timeout: Some(DEADLINE.try_into().unwrap()), ..ask("agent", "go") }
    }

    async fn assert_timed_out(seen: &Transcript, agent: &ScriptedAgent) {
        assert_eq!((seen.checked().state(), seen.status().code()), (State::Failed, Code::DeadlineExceeded));
        assert!(seen.outcome().text.starts_with("Half"), "{:?}", seen.outcome());
        let info = error_info(seen.status());
        assert_eq!(info.reason, "DEADLINE_EXCEEDED");
        let named = ["agent", "delegation_id", "task_id"].map(|key| info.metadata[key].as_str());
        assert_eq!(named, ["agent", seen.id(), TASK_ID]);
        assert_task_is_canceled(agent).await;
    }

    #[tokio::test]
    async fn requests_timeout_comes_before_the_agents() {
        let agent = ScriptedAgent::streaming(half().hold()).await;
        let gateway = gateway_with(&agent, "timeout: 1h", "").await;
        let seen = gateway.stream(within_deadline()).await;
        assert_timed_out(&seen, &agent).await;
    }

    #[tokio::test]
    async fn agents_timeout_comes_before_the_gateways() {
        let agent = ScriptedAgent::streaming(half().hold()).await;
        let gateway = gateway_with(&agent, "timeout: 3s", "timeout: 1h").await;
        let seen = gateway.stream(ask("agent", "go")).await;
        assert_timed_out(&seen, &agent).await;
    }

    #[tokio::test]
    async fn default_is_300_seconds() {
        let agent = ScriptedAgent::streaming(whole("ok")).await;
        let delegation = Gateway::before(&agent.url()).await.delegate(ask("agent", "go")).await.unwrap();
        let seconds = delegation.deadline_time.unwrap().seconds - delegation.create_time.unwrap().seconds;
        assert!((299..=301).contains(&seconds), "{seconds}");
    }

    #[tokio::test]
    async fn grpc_deadline_ends_a_stream_that_has_started() {
        let agent = ScriptedAgent::streaming(half().hold()).await;
        let mut request = Request::new(ask("agent", "go"));
        request.set_timeout(DEADLINE);
        let gateway = gateway_with(&agent, "timeout: 1h", "").await;
        let seen = gateway.stream(request).await;
        assert_timed_out(&seen, &agent).await;
    }

    #[tokio::test]
    async fn trickling_stream_does_not_put_the_deadline_off() {
        let agent = ScriptedAgent::streaming(half().trickle(chunk(".").append(), Duration::from_millis(20))).await;
        let gateway = Gateway::before(&agent.url()).await;
        let seen = gateway.stream(within_deadline()).await;
        assert_timed_out(&seen, &agent).await;
    }

    #[tokio::test]
    async fn flood_that_says_nothing_does_not_put_the_deadline_off() {
        for noise in [": ping\n\n", "data: {\n\n"] {
            let agent = ScriptedAgent::streaming(half().flood(noise.repeat(1000))).await;
            let gateway = Gateway::before(&agent.url()).await;
            assert_timed_out(&gateway.stream(within_deadline()).await, &agent).await;
        }
    }

    #[tokio::test]
    async fn deadline_holds_for_a_caller_that_does_not_read() {
        let agent = ScriptedAgent::streaming(half().repeat(chunk("x".repeat(16 << 10)).append(), 4096).hold()).await;
        let gateway = Gateway::before(&agent.url()).await;
        let live = gateway.open(within_deadline()).await;
        agent.first(Call::Cancel).await;
        assert_timed_out(&live.finish().await, &agent).await;
    }

    #[tokio::test]
    async fn deadline_covers_the_card_and_a_reply_that_never_starts() {
        for call in [Call::Card, Call::Stream] {
            let agent = Script::new(Dialect::V1_0).on(call, half().after(&Gate::new())).start().await;
            let status = Gateway::before(&agent.url()).await.delegate(within_deadline()).await.unwrap_err();
            assert_eq!(status.code(), Code::DeadlineExceeded, "{call:?}: {status:?}");
        }
    }
}

mod cancels {
    use super::*;

    #[tokio::test]
    async fn leaving_a_stream_cancels_the_task_in_every_dialect() {
        for dialect in Dialect::ALL {
            let agent = Script::new(dialect).on(Call::Stream, half().hold()).start().await;
            let gateway = Gateway::before(&agent.url()).await;
            let mut live = gateway.open(ask("agent", "go")).await;
            live.until(|seen| seen.answer() == "Half").await;
            drop(live);
            let canceled = only_delegation(&gateway, State::Canceled).await;
            assert_eq!(agent.first(Call::Cancel).await.body["params"]["id"], canceled.task_id);
            until("the gateway to hang up", || agent.open_replies() == 0).await;
        }
    }

    #[tokio::test]
    async fn leaving_a_unary_call_cancels_the_task() {
        let agent = ScriptedAgent::streaming(half().hold()).await;
        let gateway = Gateway::before(&agent.url()).await;
        tokio::select! {
            ended = gateway.delegate(ask("agent", "go")) => panic!("{ended:?}"),
            _ = only_delegation(&gateway, State::Working) => {}
        }
        assert_task_is_canceled(&agent).await;
    }

    #[tokio::test]
    async fn task_is_canceled_even_if_its_id_comes_after_the_caller_left() {
        let late = Gate::new();
        let streaming =
            Script::new(Dialect::V1_0).on(Call::Stream, Reply::sse([]).wait(&late).then([task("working")]).hold());
        let slow_head = Script::new(Dialect::V1_0).on(Call::Stream, half().after(&late).hold());
        let polled = Script::new(Dialect::V1_0)
            .card(json!({"capabilities": {}}))
            .on(Call::Send, Reply::json(task("working")).after(&late));

        let mut left = Vec::new();
        for script in [streaming, slow_head, polled] {
            let agent = script.start().await;
            let gateway = Gateway::before(&agent.url()).await;
            let live = gateway.open(ask("agent", "go")).await;
            until("the message", || agent.messages() == 1).await;
            drop(live);
            only_delegation(&gateway, State::Canceled).await;
            left.push((agent, gateway));
        }
        late.open();
        for (agent, _) in &left {
            assert_task_is_canceled(agent).await;
        }
    }

    #[tokio::test]
    async fn task_that_has_settled_is_never_canceled() {
        for state in ["completed", "failed", "input-required"] {
            let agent = ScriptedAgent::streaming(half().then([status(state)]).hold()).await;
            let mut gateway = Gateway::before(&agent.url()).await;
            gateway.stream(ask("agent", "go")).await.checked();
            assert!(gateway.terminate().await.success());
            assert_eq!(agent.count(Call::Cancel), 0, "{state}");
        }
    }
}

mod sending {
    use super::*;

    #[tokio::test]
    async fn message_that_may_have_run_is_not_sent_again() {
        let replies = [
            Reply::hang_up(),
            Reply::sse([]).cut(),
            Reply::http(500, "text/plain", "oops"),
            Reply::http(503, "text/plain", "busy"),
            Reply::error(-32603, "oops"),
        ];
        for reply in replies {
            // The first call leaves a used connection, on which HTTP clients like to retry.
            let agent = Script::new(Dialect::V1_0).on(Call::Stream, whole("ok")).on(Call::Stream, reply).start().await;
            let gateway = Gateway::before(&agent.url()).await;
            gateway.delegate(ask("agent", "first")).await.unwrap();
            let status = gateway.delegate(ask("agent", "second")).await.unwrap_err();
            assert_eq!(agent.messages(), 2, "{status:?}");
        }
    }

    #[tokio::test]
    async fn hang_up_says_that_delivery_is_unknown() {
        let agent = ScriptedAgent::streaming(Reply::hang_up()).await;
        let status = Gateway::before(&agent.url()).await.delegate(ask("agent", "go")).await.unwrap_err();
        assert_eq!(error_info(&status).reason, "DELIVERY_UNKNOWN", "{status:?}");
    }

    #[tokio::test]
    async fn agent_that_was_down_is_used_once_it_is_up() {
        let port = ClosedPort::new();
        let gateway = Gateway::before(&port.url()).await;
        assert_eq!(gateway.delegate(ask("agent", "go")).await.unwrap_err().code(), Code::Unavailable);
        let agent = Script::new(Dialect::V1_0).on(Call::Stream, whole("ok")).start_on(port);
        eventually("the agent to be reached", async || gateway.delegate(ask("agent", "go")).await.ok()).await;
        assert_eq!(agent.messages(), 1);
    }

    #[tokio::test]
    async fn each_event_reaches_the_caller_before_the_next_is_sent() {
        let gates = [Gate::new(), Gate::new(), Gate::new()];
        let reply = Reply::sse([task("submitted"), status("working").says("🔧 Calling tool: **version**")])
            .wait(&gates[0])
            .then([status("working").says("✅ Tool **version** completed")])
            .wait(&gates[1])
            .then([status("working").says("It runs v3.")])
            .wait(&gates[2])
            .then([chunk("").last(), status("completed")]);
        let agent = ScriptedAgent::streaming(reply).await;
        let gateway = Gateway::before(&agent.url()).await;
        let mut live = gateway.open(ask("agent", "go")).await;
        live.until(|seen| seen.tool_calls("").len() == 1).await;
        gates[0].open();
        live.until(|seen| seen.tool_results("").len() == 1).await;
        gates[1].open();
        live.until(|seen| seen.shown() == "It runs v3.").await;
        gates[2].open();
        let seen = live.finish().await;
        assert_eq!([&seen.checked().text, &seen.shown()], ["It runs v3."; 2]);
    }

    #[tokio::test]
    async fn follow_up_turn_leaves_out_the_earlier_turns_state_and_artifacts() {
        let earlier = task("input-required").says("Which region?").id("a").answer("Earlier.");
        let reply = Reply::sse([earlier.clone(), status("working"), chunk("Now.").id("b"), status("completed")]);
        let agent =
            Script::new(Dialect::V1_0).on(Call::Stream, reply).on(Call::Get, Reply::json(earlier)).start().await;
        let request = DelegateRequest { task_id: TASK_ID.into(), ..ask("agent", "Europe") };
        let seen = Gateway::before(&agent.url()).await.stream(request).await;
        assert_eq!((seen.checked().state(), seen.shown().as_str()), (State::Completed, "Now."));
    }
}

mod resuming {
    use super::*;

    #[tokio::test]
    async fn stream_is_resumed_as_often_as_it_is_cut() {
        let so_far = |words: &str| task("working").answer(words);
        let script = Script::new(Dialect::V1_0)
            .on(Call::Stream, Reply::sse([task("working"), chunk("a ")]).raw("data: {\"jsonrpc\":").cut())
            .on(Call::Subscribe, Reply::sse([so_far("a a "), chunk("b ").append()]).cut())
            .on(Call::Subscribe, Reply::hang_up())
            .on(Call::Subscribe, Reply::http(503, "text/plain", "restarting"))
            .on(Call::Subscribe, Reply::sse([so_far("a a b b "), chunk("c").append(), status("completed")]))
            .on(Call::Get, Reply::json(so_far("a a b ")));
        let agent = script.start().await;
        let seen = Gateway::before(&agent.url()).await.stream(ask("agent", "go")).await;
        assert_eq!((seen.checked().state(), seen.shown().as_str()), (State::Completed, "a a b b c"));
        assert_eq!((seen.outcome().skipped_events, agent.messages()), (0, 1));
    }

    #[tokio::test]
    async fn status_text_missed_in_a_cut_is_taken_from_the_history() {
        let said = |id: &str, words: &str| message(words).id(id);
        let stored =
            task("completed").history(said("1", "One ")).history(said("2", "two ")).history(said("3", "three"));
        let script = Script::new(Dialect::V0_3)
            .on(Call::Stream, Reply::sse([task("submitted"), status("working").says("One ").id("1")]).cut())
            .on(Call::Get, Reply::json(stored));
        let agent = script.start().await;
        let seen = Gateway::before(&agent.url()).await.stream(ask("agent", "go")).await;
        assert_eq!([&seen.checked().text, &seen.shown()], ["One two three"; 2]);
    }

    #[tokio::test]
    async fn task_that_stops_changing_after_a_break_is_given_up() {
        for dialect in [Dialect::V0_3, Dialect::V1_0] {
            let agent = Script::new(dialect).on(Call::Stream, half().cut()).start().await;
            let seen = Gateway::limited(&agent.url(), "stall_timeout: 1s").await.stream(ask("agent", "go")).await;
            assert_eq!((seen.checked().state(), seen.answer().as_str()), (State::Failed, "Half"));
            assert_eq!(error_info(seen.status()).reason, "STREAM_BROKEN", "{dialect:?}");
        }
    }

    #[tokio::test]
    async fn subscription_that_stays_silent_after_a_break_is_given_up() {
        let script = Script::new(Dialect::V1_0).on(Call::Stream, half().cut());
        let agent = script.on(Call::Subscribe, Reply::sse([]).hold()).start().await;
        let seen =
            Gateway::limited(&agent.url(), "stall_timeout: 1s, timeout: 20s").await.stream(ask("agent", "go")).await;
        assert_eq!(error_info(seen.status()).reason, "STREAM_BROKEN");
    }

    #[tokio::test]
    async fn quiet_task_is_not_given_up_unless_there_was_a_break() {
        let finish = Gate::new();
        let gate = finish.clone();
        let streaming = Script::new(Dialect::V1_0).on(Call::Stream, half().wait(&finish).then([status("completed")]));
        let polled = Script::new(Dialect::V1_0)
            .card(json!({"capabilities": {}}))
            .on(Call::Send, Reply::json(task("working")))
            .on_with(Call::Get, move |_| {
                Reply::json(if gate.is_open() { task("completed").answer("Half") } else { task("working") })
            });
        let mut running = Vec::new();
        for script in [streaming, polled] {
            let agent = script.start().await;
            let gateway = Gateway::limited(&agent.url(), "stall_timeout: 100ms").await;
            running.push((gateway.open(ask("agent", "go")).await, agent, gateway));
        }
        until("polls well past the limit", || running[1].1.count(Call::Get) >= 5).await;
        finish.open();
        for (live, _agent, _gateway) in running {
            assert_eq!(live.finish().await.checked().state(), State::Completed);
        }
    }
}

mod load {
    use super::*;

    #[tokio::test]
    async fn slow_caller_slows_the_agent_and_loses_nothing() {
        const CHUNK: usize = 16 << 10;
        const TOTAL: usize = 48 << 20;
        let flood = Reply::sse([task("working")]).repeat(chunk("x".repeat(CHUNK)).append(), TOTAL / CHUNK);
        let agent = ScriptedAgent::streaming(flood.then([status("completed")])).await;
        let gateway = Gateway::before(&agent.url()).await;
        let live = gateway.open(ask("agent", "go")).await;

        let written = eventually("the agent to stall", async || {
            let before = agent.written();
            sleep(Duration::from_secs(1)).await;
            (before > 0 && agent.written() == before).then_some(before)
        })
        .await;
        // The sockets on the way hold several MiB themselves.
        assert!(written < TOTAL * 2 / 3, "the gateway read {written} bytes ahead of its caller");
        assert_eq!(live.finish().await.checked().text.len(), TOTAL);
    }

    #[tokio::test]
    async fn nothing_crosses_between_concurrent_calls() {
        const CALLS: usize = 40;
        let together = Gate::new();
        let gate = together.clone();
        let script = Script::new(Dialect::V1_0).on_with(Call::Stream, move |request| {
            let id = request.text();
            let rest = [chunk(id).append().task_id(id), status("completed").task_id(id)];
            Reply::sse([task("working").task_id(id), chunk("for ").task_id(id)]).wait(&gate).then(rest)
        });
        let agent = script.start().await;
        let gateway = gateway_with(&agent, "forward_headers: [x-user]", "").await;

        let calls = join_all((1..=CALLS).map(|number| {
            let mut request = Request::new(ask("agent", &format!("{number:032x}")));
            let traceparent = format!("00-{number:032x}-b7ad6b7169203331-01");
            request.metadata_mut().insert("traceparent", traceparent.parse().unwrap());
            if number % 2 == 0 {
                request.metadata_mut().insert("x-user", format!("{number:032x}").parse().unwrap());
            }
            gateway.stream(request)
        }));
        let (calls, ()) = tokio::join!(calls, async {
            until("every call to reach the agent", || agent.messages() == CALLS).await;
            together.open();
        });

        for (seen, number) in calls.iter().zip(1..) {
            let id = format!("{number:032x}");
            assert_eq!((&seen.checked().text, &seen.outcome().task_id), (&format!("for {id}"), &id));
        }
        let mut tokens = std::collections::HashSet::new();
        for request in agent.received(Call::Stream) {
            let id = request.text();
            let even = u128::from_str_radix(id, 16).unwrap() % 2 == 0;
            assert_eq!(request.header("x-user"), even.then_some(id));
            assert!(request.header("traceparent").unwrap().contains(id), "{request:?}");
            assert!(tokens.insert(request.message()["metadata"]["baton.parent"].to_string()), "a token is shared");
        }
        assert_eq!(agent.count(Call::Card), 1, "waiting calls share one fetch of the card");
    }

    #[tokio::test]
    async fn finished_call_can_be_looked_up_and_replayed() {
        let agent = ScriptedAgent::streaming(whole("ok")).await;
        let gateway = Gateway::before(&agent.url()).await;
        let seen = gateway.stream(ask("agent", "go")).await;
        let found = gateway.delegations().get_delegation(GetDelegationRequest { id: seen.id().into() }).await.unwrap();
        assert_eq!(found.into_inner().outcome.as_ref(), Some(seen.checked()));
        assert_eq!(gateway.watch(seen.id(), 0).await.finish().await.events, seen.events);
    }
}

mod shutdown {
    use super::*;

    #[tokio::test]
    async fn sigterm_lets_running_streams_finish_and_refuses_new_work() {
        let finish = Gate::new();
        let agent =
            ScriptedAgent::streaming(half().wait(&finish).then([chunk(" more").append(), status("completed")])).await;
        let mut gateway = Gateway::limited(&agent.url(), "drain_timeout: 10m").await;
        let mut live = gateway.open(ask("agent", "go")).await;
        live.until(|seen| seen.answer() == "Half").await;

        gateway.process.signal("TERM");
        eventually("the gateway to stop being ready", async || {
            let ready = gateway.http_client().get(gateway.url("/readyz")).send().await;
            (!ready.is_ok_and(|reply| reply.status().is_success())).then_some(())
        })
        .await;
        assert_eq!(gateway.delegate(ask("agent", "late")).await.unwrap_err().code(), Code::Unavailable);

        finish.open();
        assert_eq!(live.finish().await.checked().text, "Half more");
        gateway.process.finish().await.success();
        assert_eq!(agent.messages(), 1);
    }

    #[tokio::test]
    async fn client_of_a_draining_gateway_takes_new_calls_to_another() {
        let finish = Gate::new();
        let slow = ScriptedAgent::streaming(half().wait(&finish).then([status("completed")])).await;
        let quick = ScriptedAgent::streaming(Reply::sse([status("completed").says("ok")])).await;
        let (old, new) =
            (Gateway::limited(&slow.url(), "drain_timeout: 10m").await, Gateway::before(&quick.url()).await);
        let service = Proxy::to(old.grpc).await;
        let connecting = baton::proto::delegation_service_client::DelegationServiceClient::connect(service.url());
        let mut client = connecting.await.unwrap();
        let mut live = Live::new(client.stream_delegate(ask("agent", "go")).await);
        live.until(|seen| seen.answer() == "Half").await;

        service.point_at(Some(new.grpc));
        old.process.signal("TERM");
        until("the drain", || old.process.stderr().contains("draining")).await;
        eventually("a call to get through", async || client.delegate(ask("agent", "next")).await.ok()).await;

        finish.open();
        assert_eq!((live.finish().await.checked().text.as_str(), quick.messages()), ("Half", 1));
    }

    #[tokio::test]
    async fn work_that_outlasts_the_drain_is_canceled_and_told_why() {
        let agent = ScriptedAgent::streaming(half().hold()).await;
        let mut gateway = Gateway::limited(&agent.url(), "drain_timeout: 200ms").await;
        let mut live = gateway.open(ask("agent", "go")).await;
        live.until(|seen| seen.answer() == "Half").await;

        let (exit, seen) = tokio::join!(gateway.terminate(), live.finish());
        assert!(exit.success(), "{exit}");
        assert_eq!(
            (seen.checked().text.as_str(), error_info(seen.status()).reason.as_str()),
            ("Half", "SHUTTING_DOWN")
        );
        assert_task_is_canceled(&agent).await;
    }
}
