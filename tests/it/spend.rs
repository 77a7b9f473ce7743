//! Usage that adds up a tree, the ledger, and the budgets of callers and requests.

use baton::proto::{Budget, DelegateRequest, Delegation, GetDelegationRequest, Parent, RunResponse, TotalUsage, Usage};
use serde_json::{Value, json};
use tonic::Request;

use crate::support::wire::{Update, status, task};
use crate::support::*;

const SHOP: &str = "shop-0123456789abcdef";
const OPS: &str = "ops-0123456789abcdef";

fn spending(state: &str, input: u32, output: u32) -> Update {
    status(state).says("ok").metadata(json!({"usage": {"input_tokens": input, "output_tokens": output}}))
}

/// Each call reads 1000 tokens and writes 100.
async fn worker() -> ScriptedAgent {
    ScriptedAgent::streaming(Reply::sse([spending("completed", 1000, 100)])).await
}

/// It reads 10 tokens and writes 1, once the gate opens.
async fn supervisor(gate: &Gate) -> ScriptedAgent {
    let done = task("completed").answer("ok").metadata(json!({"usage": {"input_tokens": 10, "output_tokens": 1}}));
    let reply = Reply::sse([task("working")]).wait(gate).then([done]);
    Script::new(Dialect::V1_0).on(Call::Stream, reply.clone()).on(Call::Subscribe, reply).start().await
}

/// A call of the worker costs 0.0003, and one of the supervisor 0.1.
fn agents(supervisor: &ScriptedAgent, worker: &ScriptedAgent) -> Value {
    json!({
        "supervisor": {"url": supervisor.url(), "price": {"per_call": "0.1"}, "expose": true},
        "worker": {"url": worker.url(), "price": {"input": 0.1, "output": 2}},
    })
}

fn with_callers(worker: &ScriptedAgent, budget: Value, journal: Value) -> String {
    let callers = json!({
        "shop": {"agents": ["*"], "api_keys": [SHOP], "budget": budget},
        "ops": {"agents": ["*"], "api_keys": [OPS], "admin": true},
    });
    json!({"agents": agents(worker, worker), "callers": callers, "journal": journal}).to_string()
}

fn signed(key: &str, request: DelegateRequest) -> Request<DelegateRequest> {
    let mut request = Request::new(request);
    request.metadata_mut().insert("authorization", format!("Bearer {key}").parse().unwrap());
    request
}

/// A call of the worker, under the latest call of this agent.
async fn child_of(agent: &ScriptedAgent) -> DelegateRequest {
    agent.first(Call::Stream).await;
    let token =
        agent.received(Call::Stream).pop().unwrap().message()["metadata"]["baton.parent"].as_str().unwrap().to_owned();
    DelegateRequest { parent: Some(Parent { token, ..Parent::default() }), ..ask("worker", "help") }
}

fn total(input_tokens: u64, output_tokens: u64, delegations: u32, cost: &str) -> Option<TotalUsage> {
    Some(TotalUsage { input_tokens, output_tokens, delegations, cost: cost.into() })
}

async fn ended(gateway: &Gateway, id: &str) -> Delegation {
    eventually("the end", async || {
        let found = gateway.delegations().get_delegation(GetDelegationRequest { id: id.into() }).await;
        Some(found.unwrap().into_inner()).filter(|found| found.end_time.is_some())
    })
    .await
}

async fn ledger(gateway: &Gateway, key: &str) -> Option<TotalUsage> {
    let request = gateway.get("/v1/usage");
    let (_, report) = fetch(if key.is_empty() { request } else { request.bearer_auth(key) }).await;
    let total = report.get("total")?;
    // JSON spells a 64-bit number as a string.
    let count = |name: &str| total[name].as_u64().or_else(|| total[name].as_str()?.parse().ok()).unwrap_or_default();
    Some(TotalUsage {
        input_tokens: count("inputTokens"),
        output_tokens: count("outputTokens"),
        delegations: count("delegations") as u32,
        cost: total["cost"].as_str().unwrap_or_default().to_owned(),
    })
}

async fn until_ledger_is(gateway: &Gateway, key: &str, expected: Option<TotalUsage>) {
    let is_complete = |found: &Option<TotalUsage>| {
        let (found, expected) = (found.as_ref().unwrap(), expected.as_ref().unwrap());
        found.input_tokens >= expected.input_tokens && found.delegations >= expected.delegations
    };
    assert_eq!(eventually("the spend", async || Some(ledger(gateway, key).await).filter(is_complete)).await, expected);
}

async fn until_budget_has_used(gateway: &Gateway, delegations: u32) {
    eventually("the budget to be used", async || {
        let (_, report) = fetch(gateway.get("/v1/usage").bearer_auth(SHOP)).await;
        (report["budgets"][0]["used"]["delegations"] == delegations).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_tree_adds_up_exactly_and_once_across_a_restart() {
    let gate = Gate::new();
    let (supervisor, worker) = (supervisor(&gate).await, worker().await);
    let mut gateway = Gateway::start(&json!({"agents": agents(&supervisor, &worker)}).to_string()).await;
    let id = gateway.detach(ask("supervisor", "go")).await.unwrap().id;
    for _ in 0..3 {
        let child = gateway.delegate(child_of(&supervisor).await).await.unwrap();
        assert_eq!((&*child.outcome.unwrap().cost, child.total_usage), ("0.0003", total(1000, 100, 1, "0.0003")));
    }
    gateway.terminate().await;
    gateway.restart().await;
    gate.open();
    let parent = ended(&gateway, &id).await;
    assert_eq!((&*parent.outcome.unwrap().cost, parent.total_usage), ("0.1", total(3010, 301, 4, "0.1009")));
    until_ledger_is(&gateway, "", total(3010, 301, 4, "0.1009")).await;
}

#[tokio::test]
async fn a_tree_behind_a_sidecar_counts_once_whether_or_not_the_journal_is_shared() {
    let valkey = Valkey::start().await;
    for (journal, streaming) in [(json!({}), true), (json!({}), false), (json!({"valkey_url": valkey.url()}), true)] {
        let gate = Gate::new();
        let (supervisor, worker) = (supervisor(&gate).await, worker().await);
        let sidecar =
            Gateway::start(&json!({"agents": agents(&supervisor, &worker), "journal": journal}).to_string()).await;
        let far = json!({"far": {"url": sidecar.url("/a2a/supervisor"), "streaming": streaming}});
        let top = Gateway::start(&json!({"agents": far, "journal": journal}).to_string()).await;
        let helping = async {
            sidecar.delegate(child_of(&supervisor).await).await.unwrap();
            gate.open();
        };
        let (done, ()) = tokio::join!(top.delegate(ask("far", "go")), helping);
        assert_eq!(done.unwrap().total_usage, total(1010, 101, 2, "0.1003"), "{journal} {streaming}");
        for gateway in [&top, &sidecar, &top] {
            until_ledger_is(gateway, "", total(1010, 101, 2, "0.1003")).await;
        }
    }
}

#[tokio::test]
async fn a_requests_budget_cancels_its_whole_tree_and_what_was_reported_still_counts() {
    let tokens = Budget { tokens: 1500, ..Budget::default() };
    for budget in [tokens, Budget { cost: "0.0004".into(), ..Budget::default() }] {
        let supervisor = supervisor(&Gate::new()).await;
        let worker = ScriptedAgent::streaming(Reply::sse([spending("working", 1000, 100)]).hold()).await;
        let gateway = Gateway::start(&json!({"agents": agents(&supervisor, &worker)}).to_string()).await;
        let live = gateway.open(DelegateRequest { budget: Some(budget), ..ask("supervisor", "go") }).await;
        let mut first = gateway.open(child_of(&supervisor).await).await;
        first.until(|seen| seen.shown() == "ok").await;
        let _second = gateway.open(child_of(&supervisor).await).await;
        let seen = live.finish().await;
        assert_eq!(error_info(seen.status()).reason, "BUDGET_EXCEEDED");
        until("every task to be canceled", || supervisor.count(Call::Cancel) + worker.count(Call::Cancel) == 3).await;
        assert_eq!(ended(&gateway, seen.id()).await.total_usage, total(2000, 200, 3, "0.1006"));
        until_ledger_is(&gateway, "", total(2000, 200, 3, "0.1006")).await;
    }
}

#[tokio::test]
async fn a_child_past_the_budget_of_delegations_is_never_sent() {
    let (supervisor, worker) = (supervisor(&Gate::new()).await, worker().await);
    let gateway = Gateway::start(&json!({"agents": agents(&supervisor, &worker)}).to_string()).await;
    let budget = Some(Budget { delegations: 2, ..Budget::default() });
    let live = gateway.open(DelegateRequest { budget, ..ask("supervisor", "go") }).await;
    for _ in 0..2 {
        gateway.stream(child_of(&supervisor).await).await;
    }
    assert_eq!((&*error_info(live.finish().await.status()).reason, worker.messages()), ("BUDGET_EXCEEDED", 1));

    let budget = Some(Budget { cost: "-1".into(), ..Budget::default() });
    let refused = gateway.delegate(DelegateRequest { budget, ..ask("worker", "go") }).await.unwrap_err();
    assert!(refused.message().contains("`budget.cost` must be a decimal"), "{refused}");
}

#[tokio::test]
async fn the_turn_that_answers_a_question_has_only_what_is_left_of_the_budget() {
    let asking = ScriptedAgent::streaming(Reply::sse([task("working"), spending("input-required", 600, 0)])).await;
    let gateway = Gateway::before(&asking.url()).await;
    let budget = Some(Budget { tokens: 1000, delegations: 1, ..Budget::default() });
    let first = gateway.delegate(DelegateRequest { budget, ..ask("agent", "go") }).await.unwrap();
    let answer =
        async |id: &str| fetch(gateway.post(&format!("/v1/questions/{id}:answer"), json!({"text": "yes"}))).await.1;
    let second = ended(&gateway, answer(&first.id).await["id"].as_str().unwrap()).await;
    assert_eq!(answer(&second.id).await["error"]["reason"], "BUDGET_EXCEEDED");
    assert_eq!(asking.messages(), 2);
}

#[tokio::test]
async fn a_budget_stops_an_internal_agent_behind_a_sidecar_while_it_works() {
    let agent = Internal::start(|run| async move {
        for input_tokens in [400, 800, 1200] {
            run.send(Ok(RunResponse {
                usage: Some(Usage { input_tokens, output_tokens: 0 }),
                ..RunResponse::default()
            }));
        }
        std::future::pending().await
    });
    let sidecar = Gateway::start(&json!({"agents": {"own": {"url": agent.url(), "expose": true}}}).to_string()).await;
    let top = Gateway::before(&sidecar.url("/a2a/own")).await;
    let budget = Some(Budget { tokens: 1000, ..Budget::default() });
    let seen = top.stream(DelegateRequest { budget, ..ask("agent", "go") }).await;
    assert_eq!(
        (&*error_info(seen.status()).reason, seen.outcome().usage.unwrap().input_tokens),
        ("BUDGET_EXCEEDED", 1200)
    );
    until("the agent to be canceled", || agent.cut_short() == 1).await;
}

#[tokio::test]
async fn a_callers_budget_survives_a_restart_and_its_refusal_says_when_it_renews() {
    let worker = worker().await;
    for limit in [json!({"tokens": 2200}), json!({"cost": "0.0006"}), json!({"delegations": 2})] {
        let mut budget = limit;
        budget["per"] = "3650d".into();
        let mut gateway = Gateway::start(&with_callers(&worker, budget, json!({}))).await;
        for _ in 0..2 {
            gateway.delegate(signed(SHOP, ask("worker", "go"))).await.unwrap();
        }
        for _ in 0..2 {
            let call = gateway.post("/v1/agents/worker:delegate", json!({"text": "go"})).bearer_auth(SHOP);
            let refused = call.send().await.unwrap();
            assert!(refused.status() == 429 && refused.headers().contains_key("retry-after"), "{refused:?}");
            let error = refused.json::<Value>().await.unwrap()["error"].take();
            assert_eq!(error["reason"], "BUDGET_EXCEEDED");
            let (_, report) = fetch(gateway.get("/v1/usage").bearer_auth(SHOP)).await;
            assert_eq!(error["metadata"]["renew_time"], report["budgets"][0]["renewTime"]);
            gateway.delegate(signed(OPS, ask("worker", "go"))).await.unwrap();
            gateway.terminate().await;
            gateway.restart().await;
        }
    }
}

#[tokio::test]
async fn a_budget_renews() {
    let worker = worker().await;
    let gateway = Gateway::start(&with_callers(&worker, json!({"delegations": 1, "per": "2s"}), json!({}))).await;
    eventually("a refusal", async || gateway.delegate(signed(SHOP, ask("worker", "go"))).await.err()).await;
    eventually("the next period", async || gateway.delegate(signed(SHOP, ask("worker", "go"))).await.ok()).await;
}

#[tokio::test]
async fn replicas_share_a_budget_and_attached_calls_go_on_and_count_while_the_store_is_away() {
    let (mut valkey, worker) = (Valkey::start().await, worker().await);
    let config = with_callers(&worker, json!({"delegations": 3, "per": "3650d"}), json!({"valkey_url": valkey.url()}));
    let (one, other) = (Gateway::start(&config).await, Gateway::start(&config).await);
    valkey.kill();
    for gateway in [&one, &one, &other] {
        gateway.delegate(signed(SHOP, ask("worker", "go"))).await.unwrap();
    }
    until("a failed write", || one.process.stderr().contains("spend is kept in memory")).await;
    valkey.restart().await;
    for gateway in [&one, &other] {
        until_budget_has_used(gateway, 3).await;
        let refused = gateway.delegate(signed(SHOP, ask("worker", "go"))).await.unwrap_err();
        assert_eq!(error_info(&refused).reason, "BUDGET_EXCEEDED");
        until_ledger_is(gateway, SHOP, total(3000, 300, 3, "0.0009")).await;
    }
}

#[tokio::test]
async fn a_replica_that_lives_gives_a_store_that_restarts_empty_its_budgets_back() {
    let (mut valkey, worker) = (Valkey::start().await, worker().await);
    let config = with_callers(&worker, json!({"delegations": 3, "per": "3650d"}), json!({"valkey_url": valkey.url()}));
    let survivor = Gateway::start(&config).await;
    for used in [1, 2, 3] {
        survivor.delegate(signed(SHOP, ask("worker", "go"))).await.unwrap();
        // The second is spent while the store has less than was known, and the others before it loses them.
        if used != 2 {
            let witness = Gateway::start(&config).await;
            until_budget_has_used(&witness, used).await;
            drop(witness);
            valkey.restart_empty().await;
        }
    }
    let newcomer = Gateway::start(&config).await;
    until_budget_has_used(&newcomer, 3).await;
    for gateway in [&survivor, &newcomer] {
        let refused = gateway.delegate(signed(SHOP, ask("worker", "go"))).await.unwrap_err();
        assert_eq!(error_info(&refused).reason, "BUDGET_EXCEEDED");
    }
}

#[tokio::test]
async fn reports_group_and_filter_alike_on_every_store_and_show_a_caller_only_its_own() {
    let (valkey, worker) = (Valkey::start().await, worker().await);
    for journal in [json!({}), json!({"valkey_url": valkey.url()})] {
        let gateway = Gateway::start(&with_callers(&worker, Value::Null, journal)).await;
        for (key, user, team) in [(SHOP, "ann", "a"), (SHOP, "ann", "b"), (SHOP, "=1+1", "b"), (OPS, "ann", "a")] {
            let labels = [("team".into(), team.into())].into();
            gateway
                .delegate(signed(key, DelegateRequest { user: user.into(), labels, ..ask("worker", "go") }))
                .await
                .unwrap();
        }
        let usage = async |key: &str, args: &str| {
            let mut command = baton();
            command.args(["usage", "--gateway", &gateway.grpc_url()]).args(args.split(' ')).env("BATON_TOKEN", key);
            run(&mut command).await
        };
        let header = "delegations,input_tokens,output_tokens,cost";
        for (key, args, rows) in [
            (SHOP, "user", "'=1+1,1,1000,100,0.0003\nann,2,2000,200,0.0006\n"),
            (OPS, "caller", "ops,1,1000,100,0.0003\nshop,3,3000,300,0.0009\n"),
            (OPS, "label:team --user ann", "a,2,2000,200,0.0006\nb,1,1000,100,0.0003\n"),
            (OPS, "agent --caller shop --since 2d", "worker,3,3000,300,0.0009\n"),
            (OPS, "agent --until 2020-01-01", ""),
            (OPS, "day --agent supervisor", ""),
        ] {
            let csv = usage(key, &format!("--csv --by {args}")).await.success();
            assert_eq!(csv, format!("{},{header}\n{rows}", args.split(' ').next().unwrap()));
        }
        assert!(
            usage(SHOP, "--by agent")
                .await
                .success()
                .ends_with("total   3            3000          300            0.0009\n")
        );
        assert!(usage(SHOP, "--caller ops").await.stderr.contains("only an administrator"));
        assert!(usage(SHOP, "--by team").await.stderr.contains("label:KEY"));
        let series = r#"baton_spend_tokens_total{caller="shop",agent="worker",type="input"}"#;
        assert_eq!(gateway.metric(series).await, Some(3000.0));

        fetch(gateway.post("/v1/users/ann:erase", json!({})).bearer_auth(SHOP)).await;
        let rows = ",2,2000,200,0.0006\n'=1+1,1,1000,100,0.0003\nann,1,1000,100,0.0003\n";
        assert_eq!(usage(OPS, "--csv --by user").await.success(), format!("user,{header}\n{rows}"));
    }
}
