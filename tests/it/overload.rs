//! Quotas and the circuit breaker: work that is over a limit is refused at once, with advice on when to try again.

use std::fs;
use std::time::Duration;

use baton::proto::{DelegateRequest, GetAgentRequest, Health};
use futures_util::future::join_all;
use serde_json::json;
use tonic::{Code, Status};
use tonic_types::StatusExt;

use crate::durability::{gated, prompt, watch_first_word, with_id};
use crate::support::wire::{chunk, status, task};
use crate::support::*;

fn config(url: &str, settings: &str) -> String {
    format!("agents: {{ agent: {{ url: '{url}', {settings} }} }}\n")
}

fn go() -> DelegateRequest {
    ask("agent", "go")
}

async fn running(gateway: &Gateway, request: impl tonic::IntoRequest<DelegateRequest>) -> Live {
    let mut live = gateway.open(request).await;
    live.until(|seen| seen.answer() == "one ").await;
    live
}

async fn reason(gateway: &Gateway, request: DelegateRequest) -> String {
    error_info(&gateway.delegate(request).await.unwrap_err()).reason
}

/// Checks a refusal, and returns the wait that it advises.
#[track_caller]
fn advice(refusal: &Status, code: Code, reason: &str, says: &str) -> Duration {
    assert_eq!((refusal.code(), &*error_info(refusal).reason), (code, reason), "{refusal:?}");
    assert!(refusal.message().contains(says) && refusal.message().contains("try again in"), "{refusal:?}");
    refusal.get_details_retry_info().unwrap().retry_delay.unwrap()
}

async fn assert_overloaded(
    gateway: &Gateway,
    request: impl tonic::IntoRequest<DelegateRequest>,
    says: &str,
) -> Duration {
    advice(&gateway.detach(request).await.unwrap_err(), Code::ResourceExhausted, "OVERLOADED", says)
}

mod quotas {
    use super::*;

    const USED: &str = r#"baton_concurrency_used{scope="agent",name="agent"}"#;

    #[tokio::test]
    async fn a_crowd_gets_exactly_the_places_that_there_are() {
        let gate = Gate::new();
        let agent = gated(&gate).await;
        let gateway = Gateway::start(&config(&agent.url(), "quota: { concurrency: 3 }")).await;
        let crowd = join_all((0..20).map(|_| gateway.detach(go()))).await;
        let admitted: Vec<_> = crowd.iter().flatten().collect();
        assert_eq!(admitted.len(), 3);
        assert_overloaded(&gateway, go(), "agent \"agent\": its `quota.concurrency` of 3").await;
        for (series, value) in [
            (USED, 3.),
            (r#"baton_concurrency_limit{scope="agent",name="agent"}"#, 3.),
            (r#"baton_quota_refusals_total{scope="agent",name="agent",limit="concurrency"}"#, 18.),
            (r#"baton_refusals_total{agent="agent",reason="OVERLOADED"}"#, 18.),
        ] {
            assert_eq!(gateway.metric(series).await, Some(value), "{series}");
        }
        gate.open();
        for started in admitted {
            gateway.watch(&started.id, 0).await.finish().await.checked();
        }
        assert_eq!((gateway.metric(USED).await, agent.messages()), (Some(0.), 3));
    }

    #[tokio::test]
    async fn a_place_is_free_by_the_time_that_its_caller_hears_of_any_ending() {
        let replies = |it: &Received| match it.text() {
            "break" => Reply::error(-32603, "Broken"),
            "hang" => Reply::sse([task("working")]).hold(),
            state => Reply::sse([task("working"), chunk("words"), status(state)]).hold(),
        };
        let agent = Script::new(Dialect::V1_0).on_with(Call::Stream, replies).start().await;
        let gateway = Gateway::start(&config(&agent.url(), "quota: { concurrency: 1 }")).await;
        for (text, detach) in
            (0..40).map(|at| (["completed", "failed", "input-required", "break", "hang"][at % 5], at % 2 == 0))
        {
            let timeout = (text == "hang").then(|| Duration::from_millis(20).try_into().unwrap());
            if let Err(error) = gateway.delegate(DelegateRequest { detach, timeout, ..ask("agent", text) }).await {
                assert!(matches!(error.code(), Code::Internal | Code::DeadlineExceeded), "{error:?}");
            }
        }
    }

    #[tokio::test]
    async fn retries_and_bad_requests_use_up_nothing() {
        let gate = Gate::new();
        let agent = gated(&gate).await;
        let gateway = Gateway::start(&config(&agent.url(), "quota: { concurrency: 1, rate: 2/h }")).await;
        for _ in 0..3 {
            assert_eq!(reason(&gateway, ask("agent", "")).await, "INVALID_REQUEST");
        }
        let retries = join_all((0..9).map(|_| gateway.detach(with_id("r", "go")))).await;
        assert!(retries.iter().all(Result::is_ok), "{retries:?}");
        assert_overloaded(&gateway, with_id("other", "go"), "quota.concurrency").await;
        gate.open();
        gateway.delegate(DelegateRequest { detach: true, ..with_id("r", "go") }).await.unwrap();

        gateway.delegate(with_id("other", "go")).await.unwrap();
        let wait = assert_overloaded(&gateway, go(), "`quota.rate` of 2 in 1h").await;
        assert!((1200..=1800).contains(&wait.as_secs()), "{wait:?}");
        assert_eq!(agent.messages(), 2);
    }

    #[tokio::test]
    async fn a_reload_holds_a_new_quota_against_the_work_in_flight() {
        let gate = Gate::new();
        let agent = gated(&gate).await;
        let gateway = Gateway::before(&agent.url()).await;
        let reload = async |most: u32| {
            fs::write(gateway.config_file(), config(&agent.url(), &format!("quota: {{ concurrency: {most} }}")))
                .unwrap();
            let limit = async || gateway.metric(r#"baton_concurrency_limit{scope="agent",name="agent"}"#).await;
            eventually("the reload", async || limit().await.filter(|limit| *limit == f64::from(most))).await;
        };
        let mut streams = vec![running(&gateway, go()).await, running(&gateway, go()).await];
        reload(1).await;
        assert_overloaded(&gateway, go(), "of 1 at once").await;
        reload(3).await;
        streams.push(running(&gateway, go()).await);
        assert_overloaded(&gateway, go(), "of 3 at once").await;
        gate.open();
        for stream in streams {
            assert_eq!(stream.finish().await.checked().text, "one two");
        }
        assert_eq!(gateway.metric(USED).await, Some(0.));
    }

    #[tokio::test]
    async fn work_that_is_taken_over_counts_and_is_never_refused() {
        let agent = gated(&Gate::new()).await;
        let mut gateway = Gateway::before(&agent.url()).await;
        for _ in 0..2 {
            watch_first_word(&gateway, &gateway.detach(go()).await.unwrap().id).await;
        }
        gateway.kill();
        fs::write(gateway.config_file(), config(&agent.url(), "quota: { concurrency: 1 }")).unwrap();
        gateway.restart().await;
        eventually("both takeovers", async || gateway.metric(USED).await.filter(|used| *used == 2.)).await;
        assert_overloaded(&gateway, go(), "quota.concurrency").await;
    }

    /// Two callers, `a` and `b`, each with this quota, and two agents at the same URL.
    async fn with_callers(url: &str, quota: &str, agents_quota: &str) -> Gateway {
        let caller =
            |name| format!("{name}: {{ agents: ['*'], api_keys: [key-of-the-caller-{name}], quota: {{ {quota} }} }}");
        let agents = format!("agent: {{ url: '{url}', quota: {{ {agents_quota} }} }}, other: {{ url: '{url}' }}");
        Gateway::start(&format!("agents: {{ {agents} }}\ncallers: {{ {}, {} }}", caller("a"), caller("b"))).await
    }

    fn by(caller: &str, request: DelegateRequest) -> tonic::Request<DelegateRequest> {
        let mut request = tonic::Request::new(request);
        request.metadata_mut().insert("x-api-key", format!("key-of-the-caller-{caller}").parse().unwrap());
        request
    }

    #[tokio::test]
    async fn a_callers_quota_spans_its_agents_and_spares_other_callers() {
        for quota in ["concurrency: 2", "rate: 1/h, burst: 2"] {
            let agent = gated(&Gate::new()).await;
            let gateway = with_callers(&agent.url(), quota, "concurrency: 1").await;
            gateway.detach(by("a", go())).await.unwrap();
            assert_overloaded(&gateway, by("a", go()), "agent \"agent\": its `quota").await;
            gateway.detach(by("a", ask("other", "go"))).await.unwrap();
            assert_overloaded(&gateway, by("a", ask("other", "go")), "caller \"a\": its `quota").await;
            gateway.detach(by("b", ask("other", "go"))).await.unwrap();
        }
    }

    #[tokio::test]
    async fn a_tree_does_not_starve_on_the_place_that_its_root_holds() {
        let agent = gated(&Gate::new()).await;
        let gateway = with_callers(&agent.url(), "concurrency: 1", "concurrency: 2").await;
        let _root = running(&gateway, by("a", go())).await;
        let token = agent.first(Call::Stream).await.message()["metadata"]["baton.parent"].as_str().unwrap().to_owned();
        let parent = Some(baton::proto::Parent { token, ..Default::default() });
        let child = |caller, name| by(caller, DelegateRequest { parent: parent.clone(), ..ask(name, "go") });

        gateway.detach(child("a", "agent")).await.unwrap();
        assert_overloaded(&gateway, child("a", "agent"), "agent \"agent\"").await;
        gateway.detach(child("b", "other")).await.unwrap();
        assert_overloaded(&gateway, child("b", "other"), "caller \"b\"").await;
    }

    #[tokio::test]
    async fn every_door_says_when_to_try_again() {
        let agent = prompt().await;
        let gateway = Gateway::start(&config(&agent.url(), "quota: { rate: 1/h }, expose: true")).await;
        gateway.delegate(go()).await.unwrap();
        let is_most_of_an_hour = |seconds: f64| (3000.0..=3600.0).contains(&seconds);

        let tool = gateway.call_tool(tool_call("agent", json!({"request": "go"}))).await.unwrap_err();
        for refusal in [&gateway.delegate(go()).await.unwrap_err(), gateway.stream(go()).await.status(), &tool] {
            let wait = advice(refusal, Code::ResourceExhausted, "OVERLOADED", "quota.rate");
            assert!(is_most_of_an_hour(wait.as_secs_f64()));
            assert_eq!(refusal.metadata().get("grpc-retry-pushback-ms").unwrap(), &*wait.as_millis().to_string());
        }

        let message = json!({"message": {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "go"}]}});
        let rpc = |method, params| json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        for (path, body, retry_info) in [
            ("/v1/agents/agent:delegate", json!(go()), None),
            ("/v1/agents/agent:stream", json!(go()), None),
            ("/v1/agents/agent:start", json!(go()), None),
            ("/a2a/agent", rpc("SendStreamingMessage", &message), Some("/error/data/1/retryDelay")),
            ("/a2a/agent/message:send", message.clone(), Some("/error/details/1/retryDelay")),
        ] {
            let response = gateway.post(path, body).send().await.unwrap();
            assert_eq!(response.status(), 429, "{path}");
            assert!(is_most_of_an_hour(response.headers()["retry-after"].to_str().unwrap().parse().unwrap()));
            let body: serde_json::Value = response.json().await.unwrap();
            if let Some(delay) = retry_info.map(|pointer| body.pointer(pointer).unwrap().as_str().unwrap()) {
                assert!(is_most_of_an_hour(delay.strip_suffix('s').unwrap().parse().unwrap()));
            }
        }

        let mut client = mcp_client("auto", json!([{"name": "agent", "arguments": {"request": "go"}}]));
        let result = &json_lines(client.arg(gateway.url("/mcp"))).await[1]["result"];
        assert_eq!(result["isError"], true);
        assert!(is_most_of_an_hour(result["_meta"]["baton/retryAfterSeconds"].as_f64().unwrap()), "{result}");
        assert_eq!(agent.messages(), 1);
    }
}

mod breaker {
    use super::*;

    async fn is_open(gateway: &Gateway) -> bool {
        gateway.metric(r#"baton_breaker_open{agent="agent"}"#).await.unwrap() == 1.
    }

    async fn health(gateway: &Gateway) -> baton::proto::Agent {
        gateway.agents().get_agent(GetAgentRequest { name: "agent".into() }).await.unwrap().into_inner()
    }

    fn well() -> Script {
        Script::new(Dialect::V1_0).on(Call::Stream, Reply::sse([status("completed").says("done")]))
    }

    fn impatient() -> DelegateRequest {
        DelegateRequest { timeout: Duration::from_millis(50).try_into().ok(), ..go() }
    }

    #[tokio::test]
    async fn a_dead_agent_is_not_tried_and_the_others_are() {
        let (port, other) = (ClosedPort::new(), prompt().await);
        let dead = format!("agent: {{ url: '{}', breaker: {{ pause: 1h }} }}", port.url());
        let gateway = Gateway::start(&format!("agents: {{ {dead}, other: {{ url: '{}' }} }}", other.url())).await;
        for _ in 0..5 {
            assert!(!is_open(&gateway).await);
            assert_eq!(reason(&gateway, go()).await, "AGENT_UNREACHABLE");
        }
        let agent = well().start_on(port);

        let wait = advice(&gateway.detach(go()).await.unwrap_err(), Code::Unavailable, "CIRCUIT_OPEN", "refused");
        assert!(wait.as_secs() > 3000);
        let response = gateway.post("/v1/agents/agent:delegate", json!(go())).send().await.unwrap();
        assert!(response.status() == 503 && response.headers().contains_key("retry-after"));
        let described = health(&gateway).await;
        assert_eq!((described.health(), &*described.error.unwrap().reason), (Health::Unavailable, "CIRCUIT_OPEN"));
        assert!(is_open(&gateway).await && agent.messages() == 0);
        assert_eq!(gateway.stream(ask("other", "go")).await.checked().text, "done");
    }

    #[tokio::test]
    async fn a_dead_internal_agent_is_not_tried_either() {
        let port = ClosedPort::new();
        let url = port.url().replace("http:", "grpc:");
        let gateway = Gateway::start(&config(&url, "breaker: { failures: 2, pause: 1h }")).await;
        for expected in ["AGENT_UNREACHABLE", "AGENT_UNREACHABLE", "CIRCUIT_OPEN"] {
            assert_eq!(reason(&gateway, go()).await, expected);
        }
    }

    #[tokio::test]
    async fn a_call_or_a_look_at_its_health_finds_that_the_agent_is_back() {
        for by_a_call in [true, false] {
            let port = ClosedPort::new();
            let gateway = Gateway::start(&config(&port.url(), "breaker: { failures: 1, pause: 100ms }")).await;
            assert_eq!(reason(&gateway, go()).await, "AGENT_UNREACHABLE");
            assert!(is_open(&gateway).await);
            let agent = well().start_on(port);
            if by_a_call {
                eventually("a call to be let through", async || gateway.delegate(go()).await.ok()).await;
            } else {
                eventually("health", async || (health(&gateway).await.health() == Health::Ready).then_some(())).await;
            }
            assert!(!is_open(&gateway).await);
            assert_eq!(agent.messages(), usize::from(by_a_call));
        }
    }

    #[tokio::test]
    async fn looks_at_an_agent_that_fails_every_ping_leave_the_calls_their_turn() {
        let port = ClosedPort::new();
        let gateway = Gateway::start(&config(&port.url(), "breaker: { failures: 1, pause: 2s }")).await;
        assert_eq!(reason(&gateway, go()).await, "AGENT_UNREACHABLE");
        let _agent = well().on(Call::Get, Reply::http(500, "text/plain", "")).start_on(port);
        eventually("a call to be let through", async || {
            health(&gateway).await;
            gateway.delegate(go()).await.ok()
        })
        .await;
    }

    #[tokio::test]
    async fn an_agent_that_fails_or_ignores_every_request_is_down() {
        let silence = Reply::sse([]).after(&Gate::new());
        for reply in [Reply::http(503, "text/plain", "no upstream"), Reply::hang_up(), silence] {
            let agent = Script::new(Dialect::V1_0).on(Call::Stream, reply.clone()).on(Call::Get, reply).start().await;
            let gateway = Gateway::start(&config(&agent.url(), "breaker: { failures: 2, pause: 1h }")).await;
            for _ in 0..2 {
                assert_ne!(reason(&gateway, impatient()).await, "CIRCUIT_OPEN");
            }
            eventually("the breaker to open", async || is_open(&gateway).await.then_some(())).await;
            assert_eq!(reason(&gateway, go()).await, "CIRCUIT_OPEN");
        }
    }

    #[tokio::test]
    async fn no_verdict_and_no_mistake_of_a_caller_opens_it() {
        let replies = |it: &Received| match it.text() {
            "invalid" => Reply::error(-32602, "Invalid params"),
            "error" => Reply::error(-32603, "Internal error"),
            "unauthorized" => Reply::http(401, "text/plain", ""),
            "poison" => Reply::http(500, "text/plain", "Traceback"),
            "fatal" => Reply::hang_up(),
            "go" => Reply::sse([]).after(&Gate::new()),
            state => Reply::sse([task("working"), status(state)]),
        };
        let agent = Script::new(Dialect::V1_0).on_with(Call::Stream, replies).start().await;
        let gateway = Gateway::start(&config(&agent.url(), "breaker: { failures: 1, pause: 1h }")).await;
        for text in ["failed", "rejected", "invalid", "error", "unauthorized", "", "poison", "fatal", "go"] {
            let (request, pings) =
                (if text == "go" { impatient() } else { ask("agent", text) }, agent.count(Call::Get));
            let is_in_doubt = matches!(text, "poison" | "fatal" | "go");
            eventually("the agent to be pinged", async || {
                let seen = gateway.stream(request.clone()).await;
                assert!(seen.error.is_none_or(|error| error_info(&error).reason != "CIRCUIT_OPEN"), "{text}");
                // A second ping shows that the first one has been judged.
                (!is_in_doubt || agent.count(Call::Get) >= pings + 2).then_some(())
            })
            .await;
            assert!(!is_open(&gateway).await, "{text}");
        }
    }
}
