//! Large work that another gateway must go on with.

use baton::proto::CancelDelegationRequest;

use super::*;

#[tokio::test]
async fn large_work_is_failed_after_three_gateways_died_with_it_and_small_work_is_not() {
    let holding = async |reply: Reply| {
        let again = Reply::sse([task("working")]).hold();
        let script = Script::new(Dialect::V1_0).on(Call::Stream, reply.hold()).on(Call::Subscribe, again);
        script.on(Call::Get, Reply::json(task("working"))).start().await
    };
    let (large, small) = (holding(in_chunks(10 * MIB)).await, holding(Reply::sse([task("working")])).await);
    let config = json!({"agents": {"large": {"url": large.url()}, "small": {"url": small.url()}}});
    let mut gateway = Gateway::start(&config.to_string()).await;
    let killer = gateway.detach(ask("large", "go")).await.unwrap().id;
    let bystander = gateway.detach(ask("small", "go")).await.unwrap().id;
    gateway.watch(&killer, 0).await.until(|seen| seen.events.len() == 2 + 160).await;
    gateway.watch(&bystander, 0).await.until(|seen| seen.events.len() == 2).await;

    let mut restart = async |is_orderly: bool, agents: &[&ScriptedAgent]| {
        let before: Vec<_> = agents.iter().map(|agent| agent.count(Call::Subscribe)).collect();
        if is_orderly {
            gateway.terminate().await;
        }
        gateway.restart().await;
        let has_resumed = || agents.iter().zip(&before).all(|(agent, before)| agent.count(Call::Subscribe) > *before);
        until("the takeover", has_resumed).await;
    };
    // A deploy starts the count afresh.
    for is_orderly in [false, true, false, false] {
        restart(is_orderly, &[&large, &small]).await;
    }
    assert_eq!(large.count(Call::Cancel), 0);
    restart(false, &[&small]).await;

    large.first(Call::Cancel).await;
    let get = async |id| gateway.delegations().get_delegation(GetDelegationRequest { id }).await.unwrap().into_inner();
    assert_eq!(get(killer).await.outcome.unwrap().error.unwrap().reason, "TOO_LARGE");
    assert_eq!(get(bystander).await.state(), State::Working);
}

#[tokio::test]
async fn an_event_that_kills_three_gateways_before_it_is_stored_fails_its_work() {
    let unfinished = || Reply::sse([task("working")]).raw("data: ").raw(vec![b'x'; 8 * MIB]).hold();
    let script = Script::new(Dialect::V1_0).on(Call::Stream, unfinished()).on(Call::Subscribe, unfinished());
    let agent = script.on(Call::Get, Reply::json(task("working"))).start().await;
    let mut gateway = Gateway::before(&agent.url()).await;
    let id = gateway.detach(ask("agent", "go")).await.unwrap().id;
    for _ in 0..3 {
        until_metric(&gateway, "baton_memory_used_bytes", |used| used >= (23 * MIB) as f64).await;
        assert_eq!(agent.count(Call::Cancel), 0);
        gateway.restart().await;
    }
    agent.first(Call::Cancel).await;
    let ended = gateway.delegations().get_delegation(GetDelegationRequest { id }).await.unwrap().into_inner();
    assert_eq!(ended.outcome.unwrap().error.unwrap().reason, "TOO_LARGE");
}

#[tokio::test]
async fn work_that_is_too_large_for_a_gateway_waits_whole_for_another_until_it_is_stopped() {
    let working = || Reply::sse([task("working")]).hold();
    let script = Script::new(Dialect::V1_0).on(Call::Stream, working()).on(Call::Subscribe, working());
    let agent = script.on(Call::Get, Reply::json(task("working"))).start().await;
    let (question, folder) = (prose(16 * MIB), tempfile::TempDir::new().unwrap());
    let with = async |memory: &str| {
        let config = json!({"agents": {"agent": {"url": agent.url()}}, "limits": {"memory": memory}});
        Gateway::launch(&config.to_string()).state_dir(folder.path()).start().await
    };
    let declines = |gateway: &Gateway| gateway.logs().iter().any(|line| line.to_string().contains("cannot take over"));

    let mut large = with("512MiB").await;
    let id = large.detach(ask("agent", &question)).await.unwrap().id;
    large.watch(&id, 0).await.until(|seen| seen.events.len() == 2).await;
    large.kill();
    let mut small = with("64MiB").await;
    until("the small gateway to decline", || declines(&small)).await;
    small.kill();

    let mut large = with("512MiB").await;
    agent.first(Call::Subscribe).await;
    let kept = large.delegations().get_delegation(GetDelegationRequest { id: id.clone() }).await.unwrap().into_inner();
    assert!(kept.state() == State::Working && kept.request.unwrap().text == question);
    large.terminate().await;

    let small = with("64MiB").await;
    let cancel = async || small.delegations().cancel_delegation(CancelDelegationRequest { id: id.clone() }).await.ok();
    let ended = eventually("the cancel", cancel).await.into_inner();
    assert_eq!(ended.outcome.unwrap().error.unwrap().reason, "TOO_LARGE");
    agent.first(Call::Cancel).await;
}
