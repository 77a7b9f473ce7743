//! The Compose file, as far as it can be checked with no container engine.

use std::path::Path;

use serde_json::Value;

use super::{http, items, string, tool};
use crate::support::*;

async fn services() -> serde_json::Map<String, Value> {
    let mut compose = tool("compose");
    compose.args(["--file=deploy/compose/compose.yaml", "--profile=demo", "config", "--format=json"]);
    let config = run(compose.env_remove("AGENT_URL")).await.success();
    serde_json::from_str::<Value>(&config).unwrap()["services"].as_object().unwrap().clone()
}

#[tokio::test]
#[ignore = "needs the cluster's tools: scripts/test --all"]
async fn every_mount_exists_and_every_port_stays_on_loopback() {
    let services = services().await;
    for (name, service) in &services {
        for mount in items(&service["volumes"]).filter(|mount| mount["type"] == "bind") {
            assert!(Path::new(string(&mount["source"])).exists() && mount["read_only"] == true, "{name}: {mount}");
        }
        assert!(items(&service["ports"]).all(|port| port["host_ip"] == "127.0.0.1"), "{name}");
    }
    let build = &services["baton"]["build"];
    assert!(Path::new(string(&build["context"])).join(string(&build["dockerfile"])).exists());
}

#[tokio::test]
#[ignore = "needs the cluster's tools: scripts/test --all"]
async fn gateways_config_is_valid_with_its_environment() {
    let service = &services().await["baton"];
    let mount = &service["volumes"][0];
    let file = string(&service["command"][2]).replace(string(&mount["target"]), string(&mount["source"]));
    let env = service["environment"].as_object().unwrap().iter().map(|(name, value)| (name, string(value)));
    assert!(run(baton().args(["check", "--offline", "--config", &file]).envs(env)).await.success().contains("1 agent"));
}

#[tokio::test]
#[ignore = "needs the cluster's tools: scripts/test --all"]
async fn demo_profile_makes_handoffs_that_can_be_scraped() {
    let services = services().await;
    let args = items(&services["demo"]["command"]).map(string);
    let mut demo = Process::spawn(baton().args(args).args(["--grpc=127.0.0.1:0", "--http=127.0.0.1:0"]));
    let url = demo.line("the console's URL", |line| Some(line.strip_prefix("Console: ")?.to_owned())).await;
    let completed = r#"baton_handoffs_total{agent="supervisor",state="completed",reason=""} "#;
    eventually("a handoff to be counted", async || {
        let metrics = http().get(format!("{url}metrics")).send().await.unwrap().text().await.unwrap();
        metrics.lines().find_map(|line| line.strip_prefix(completed)).filter(|count| *count != "0").map(drop)
    })
    .await;
}
