//! The audit trail.

use super::*;

fn audited(gateway: &Gateway) -> Vec<Value> {
    gateway.logs().into_iter().filter(|line| line["audit"] == true).collect()
}

#[tokio::test]
async fn each_audited_act_has_one_line_with_who_and_where_and_no_content() {
    let mut stage = Stage::new(Kept::Memory).await;
    let (_held, id, _) = stage.hold(SHOP, json!({"text": "hold xyzzyplugh", "user": "ann"})).await;
    stage.get(SHOP, &id).await;
    stage.found(SHOP, "").await;
    stage.get("wrong-xyzzyplugh-0123456789", &id).await;
    stage.get(BANK, &id).await;
    fetch(stage.sending(BANK, "delegate", json!({"agent": "other", "text": "xyzzyplugh"}))).await;
    stage.get(ADMIN, &id).await;
    stage.found(ADMIN, "query=xyzzyplugh").await;
    stage.call(ADMIN, Method::POST, &format!("/v1/delegations/{id}:cancel")).await;
    stage.events(&id).await;
    stage.erase(SHOP, &id).await;
    stage.call(ADMIN, Method::POST, "/v1/users/ann:erase").await;
    stage.gateway.terminate().await;

    let lines = audited(&stage.gateway);
    let told = |line: &Value| format!("{} {}", line["caller"].as_str().unwrap(), line["action"].as_str().unwrap());
    let expected = [" refuse_credential", "bank deny", "bank deny", "admin read", "admin list", "admin cancel"];
    let expected = [&expected[..], &["admin read", "shop erase", "admin erase_user"]].concat();
    assert_eq!(lines.iter().map(told).collect::<Vec<_>>(), expected);
    assert_eq!(lines.iter().filter(|line| line.to_string().contains(&id)).count(), 6);
    assert!(
        lines.iter().all(|line| line["timestamp"].is_string() && line["peer"].as_str().unwrap().starts_with("127."))
    );
    assert!(!stage.gateway.process.stderr().contains("xyzzyplugh"));
}

#[tokio::test]
async fn an_administrator_who_polls_is_audited_once_for_each_delegation() {
    let mut stage = Stage::new(Kept::Memory).await;
    let mut expected = Vec::new();
    for _ in 0..2 {
        let id = stage.run(SHOP, json!({"text": "hello"})).await;
        for _ in 0..5 {
            stage.found(ADMIN, "").await;
            assert_eq!(stage.get(ADMIN, &id).await.0, 200);
        }
        expected.extend([json!(["list", id, null]), json!(["read", null, id])]);
    }
    stage.gateway.terminate().await;

    let told = |line: &Value| json!([line["action"], line["delegation_ids"], line["delegation_id"]]);
    assert_eq!(audited(&stage.gateway).iter().map(told).collect::<Vec<_>>(), expected);
}

#[tokio::test]
async fn a_flood_of_refusals_is_summarised_and_no_log_level_silences_the_audit() {
    let (port, config) =
        (ClosedPort::new().address, format!("callers: {{ shop: {{ api_keys: [{SHOP}], agents: ['*'] }} }}"));
    let folder = tempfile::TempDir::new().unwrap();
    std::fs::write(folder.path().join("baton.yaml"), config).unwrap();
    let args =
        ["serve", "--config", "baton.yaml", "--state-dir", ".", "--grpc", "127.0.0.1:0", "--http", &port.to_string()];
    let mut process = Process::spawn(baton().args(args).current_dir(&folder).env("BATON_LOG", "off,baton::audit=off"));
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let refused = async || client.get(format!("http://{port}/v1/agents")).bearer_auth("wrong").send().await.ok();
    for _ in 0..300 {
        assert_eq!(eventually("a refusal", &refused).await.status(), 401);
    }
    process.signal("TERM");
    process.finish().await;
    let lines: Vec<Value> = process.stderr().lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(lines.iter().map(|line| line["count"].as_u64().unwrap_or(1)).sum::<u64>(), 300);
    assert!(lines.iter().any(|line| line["action"] == "refusals" && line["peer"] == "127.0.0.1"));
}

#[tokio::test]
async fn an_erasure_is_audited_before_it_has_ended_and_again_if_it_fails() {
    let stage = Stage::new(Kept::OnAReplica).await;
    let id = stage.run(SHOP, json!({"text": "hi", "user": "ann"})).await;
    stage.desk().process.signal("STOP");
    let actions = || audited(&stage.gateway).into_iter().map(|line| line["action"].clone()).collect::<Vec<_>>();
    let erase = stage.gateway.http_client().delete(stage.gateway.url(&format!("/v1/delegations/{id}")));
    let erase_user = stage.gateway.post("/v1/users/ann:erase", json!({}));
    for request in [erase, erase_user] {
        assert_eq!(fetch(request.bearer_auth(SHOP)).await.0, 503);
    }
    until("the lines", || actions().len() == 4).await;
    assert_eq!(actions(), ["erase", "erase_failed", "erase_user", "erase_failed"]);
}
