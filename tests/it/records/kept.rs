//! `journal.keep_attached`.

use super::*;

#[tokio::test]
async fn attached_work_is_kept_whole_across_a_restart_only_if_that_is_set() {
    for (kept, keep) in [(Kept::Memory, true), (Kept::OnAReplica, true), (Kept::Memory, false)] {
        let mut stage = Stage::with(kept, &format!("keep_attached: {keep}")).await;
        let id = stage.run(SHOP, json!({"text": "a refund", "user": "ann"})).await;
        let (before, events) = (stage.get(SHOP, &id).await, stage.events(&id).await);
        assert_eq!(stage.found(SHOP, "query=refund").await, [&*id]);
        assert!(stage.gateway.terminate().await.success());
        stage.gateway.restart().await;
        assert_eq!(stage.found(SHOP, "query=refund&user=ann").await.len(), usize::from(keep), "{kept:?}");
        assert!(!keep || (stage.get(SHOP, &id).await, stage.events(&id).await) == (before, events));
    }
}

#[tokio::test]
async fn work_that_is_erased_as_it_ends_is_not_kept() {
    let mut stage = Stage::with(Kept::Memory, "keep_attached: true").await;
    for _ in 0..20 {
        let id = stage.run(SHOP, json!({"text": "xyzzyplugh"})).await;
        assert_eq!(stage.erase(SHOP, &id).await.0, 200);
    }
    assert!(stage.gateway.terminate().await.success());
    assert!(!erasure::files_hold(stage.gateway.state_dir(), "xyzzyplugh"));
}

#[tokio::test]
async fn a_call_does_not_wait_for_a_store_that_is_away_and_is_kept_when_it_returns() {
    let mut stage = Stage::with(Kept::OnAReplica, "keep_attached: true").await;
    stage.valkey.as_mut().unwrap().kill();
    let id = stage.run(SHOP, json!({"text": "meanwhile"})).await;
    stage.valkey.as_mut().unwrap().restart().await;
    let is_stored =
        async || (stage.gateway.metric("baton_attached_kept_total{result=\"kept\"}").await? == 1.0).then_some(());
    eventually("the copy", is_stored).await;
    stage.gateway.kill();
    eventually("the other replica to find it", async || (stage.get(SHOP, &id).await.0 == 200).then_some(())).await;
}
