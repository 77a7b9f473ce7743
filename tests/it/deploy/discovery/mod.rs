//! Agents that are found in Kubernetes, with its real API server and EndpointSlice controller.

mod stage;

use std::fs;

use baton::proto::tool_service_client::ToolServiceClient;
use baton::proto::{Agent, DelegateRequest, ListAgentsRequest, ListToolsRequest, State};
use serde_json::json;

use self::stage::{LOCAL_PODS, POD_IP, Stage, service, watching};
use super::chart::{IMAGE, OPEN, render};
use super::cluster::Namespace;
use crate::support::wire::status;
use crate::support::*;

async fn answering(text: &str) -> ScriptedAgent {
    ScriptedAgent::streaming(Reply::sse([status("completed").says(text)])).await
}

async fn agents(gateway: &Gateway) -> Vec<Agent> {
    gateway.agents().list_agents(ListAgentsRequest::default()).await.unwrap().into_inner().agents
}

async fn names(gateway: &Gateway) -> Vec<String> {
    agents(gateway).await.into_iter().map(|agent| agent.name).collect()
}

/// Waits until the agent has this many endpoints that take new conversations, and this many that take none.
async fn has_pods(gateway: &Gateway, name: &str, expected: [usize; 2]) {
    eventually(&format!("{name} to have {expected:?} pods"), async || {
        let agent = agents(gateway).await.into_iter().find(|agent| agent.name == name)?;
        let count = |takes| agent.endpoints.iter().filter(|endpoint| (endpoint.weight > 0) == takes).count();
        ([count(true), count(false)] == expected).then_some(())
    })
    .await;
}

async fn logged(gateway: &Gateway, words: &[&str]) {
    let has_words = |line: &str| words.iter().all(|words| line.contains(words));
    until(&format!("a log line with {words:?}"), || gateway.process.stderr().lines().any(has_words)).await;
}

async fn answer_of(gateway: &Gateway, agent: &str) -> String {
    gateway.stream(ask(agent, "hi")).await.checked().text.clone()
}

#[tokio::test]
#[ignore = "needs the cluster's tools: scripts/test --all"]
async fn a_labelled_service_is_an_agent_a_tool_and_a_metric_until_its_label_goes() {
    let stage = Stage::set("found").await;
    let gateway = stage.gateway(&stage.discovery(LOCAL_PODS)).await;
    let reply = Reply::sse([status("completed").says("ok")]);
    let agent = Script::new(Dialect::V1_0).under("/a2a").on(Call::Stream, reply).start().await;
    let mut planner = service("planner");
    planner["spec"]["ports"] = json!([{"name": "admin", "port": 1}, {"name": "x", "port": 80, "targetPort": "agent"}]);
    planner["metadata"]["annotations"] =
        json!({"baton-agent/port": "x", "baton-agent/path": "/a2a", "baton-agent/description": "Plans trips."});
    stage.apply(planner).await;
    has_pods(&gateway, "planner.found", [0, 0]).await;
    let refused = gateway.delegate(ask("planner.found", "hi")).await.unwrap_err();
    assert_eq!(error_info(&refused).reason, "AGENT_UNREACHABLE", "{refused:?}");

    stage.pod("one", "planner", agent.address.port()).await;
    has_pods(&gateway, "planner.found", [1, 0]).await;
    assert_eq!(answer_of(&gateway, "planner.found").await, "ok");
    assert_eq!(agent.first(Call::Stream).await.header("host"), Some("planner.found.svc"));
    let tools = ToolServiceClient::new(gateway.channel()).list_tools(ListToolsRequest::default()).await.unwrap();
    let tool = tools.into_inner().tools.into_iter().find(|tool| tool.name == "planner_found").unwrap();
    assert!(tool.description.contains("Plans trips."), "{tool:?}");
    assert_eq!(gateway.metric(r#"baton_concurrency_used{scope="agent",name="planner.found"}"#).await, Some(0.));
    assert_eq!(gateway.metric(r#"baton_breaker_open{agent="planner.found"}"#).await, Some(0.));

    stage.kubectl(&["label", "service/planner", "baton-agent-"]).await;
    logged(&gateway, &["gone from Kubernetes", "planner.found"]).await;
    assert!(names(&gateway).await.is_empty());
}

#[tokio::test]
#[ignore = "needs the cluster's tools: scripts/test --all"]
async fn unready_and_terminating_pods_take_no_new_conversation_and_keep_their_old_ones() {
    let (stage, old, new) = tokio::join!(Stage::set("rolling"), Peer::start(Sdk::Python1), Peer::start(Sdk::Python1));
    stage.apply(service("a")).await;
    stage.pod("old", "a", old.address.port()).await;
    let gateway = stage.gateway(&stage.discovery(LOCAL_PODS)).await;
    has_pods(&gateway, "a.rolling", [1, 0]).await;
    let mut questions = Vec::new();
    for _ in 0..2 {
        questions.push(gateway.stream(ask("a.rolling", "ask")).await.checked().clone());
    }
    let mut answers_at_the_old_pod_alone = async || {
        let (before, asked) = (old.stats().await.messages, questions.pop().unwrap());
        for _ in 0..4 {
            assert_eq!(answer_of(&gateway, "a.rolling").await, "echo: hi");
        }
        let answer = DelegateRequest { task_id: asked.task_id, context_id: asked.context_id, ..ask("a.rolling", "eu") };
        assert_eq!(gateway.stream(answer).await.checked().text, "echo: eu");
        assert_eq!(old.stats().await.messages, before + 1);
    };

    stage.pod("new", "a", new.address.port()).await;
    has_pods(&gateway, "a.rolling", [2, 0]).await;
    stage.set_ready("old", false).await;
    has_pods(&gateway, "a.rolling", [1, 1]).await;
    answers_at_the_old_pod_alone().await;

    stage.set_ready("old", true).await;
    has_pods(&gateway, "a.rolling", [2, 0]).await;
    // With no kubelet to confirm its end, it stays terminating.
    stage.kubectl(&["delete", "pod/old", "--wait=false"]).await;
    has_pods(&gateway, "a.rolling", [1, 1]).await;
    answers_at_the_old_pod_alone().await;

    stage.kubectl(&["delete", "pod/old", "--force"]).await;
    has_pods(&gateway, "a.rolling", [1, 0]).await;
}

#[tokio::test]
#[ignore = "needs the cluster's tools: scripts/test --all"]
async fn the_config_wins_a_clash_and_neither_a_reload_nor_another_pod_resets_an_endpoint() {
    let (stage, configured) = (Stage::set("merged").await, answering("configured").await);
    let (pod, other_pod) = (answering("pod").await, answering("pod").await);
    for name in ["a", "b"] {
        stage.apply(service(name)).await;
        stage.pod(name, name, if name == "a" { &pod } else { &other_pod }.address.port()).await;
    }
    let clashing = format!("agents: {{ b.merged: {{ url: '{}' }} }}", configured.url());
    let gateway = stage.gateway(&(stage.discovery(LOCAL_PODS) + &clashing)).await;
    has_pods(&gateway, "a.merged", [1, 0]).await;
    assert_eq!([answer_of(&gateway, "a.merged").await, answer_of(&gateway, "b.merged").await], ["pod", "configured"]);
    logged(&gateway, &["the config has its name", "b.merged"]).await;
    let fetches = pod.count(Call::Card);

    fs::write(gateway.config_file(), stage.discovery(LOCAL_PODS) + "agents: {}").unwrap();
    logged(&gateway, &["config reloaded"]).await;
    assert_eq!([answer_of(&gateway, "a.merged").await, answer_of(&gateway, "b.merged").await], ["pod", "pod"]);
    stage.pod("a2", "a", other_pod.address.port()).await;
    has_pods(&gateway, "a.merged", [2, 0]).await;
    assert_eq!(pod.count(Call::Card), fetches, "its card was fetched again");
}

#[tokio::test]
#[ignore = "needs the cluster's tools: scripts/test --all"]
async fn the_last_view_serves_while_the_api_server_is_away_and_then_catches_up() {
    let (stage, pod) = (Stage::set("outage").await, answering("ok").await);
    stage.apply(service("a")).await;
    stage.pod("a", "a", pod.address.port()).await;
    let gateway = stage.gateway(&stage.discovery(LOCAL_PODS)).await;
    has_pods(&gateway, "a.outage", [1, 0]).await;

    stage.wire.point_at(None);
    stage.wire.cut();
    logged(&gateway, &["cannot watch Kubernetes", "services"]).await;
    stage.kubectl(&["delete", "service/a"]).await;
    stage.apply(service("b")).await;
    assert_eq!(answer_of(&gateway, "a.outage").await, "ok");
    assert_eq!(names(&gateway).await, ["a.outage"]);

    stage.wire.point_at(Some(stage.relay));
    eventually("the changes that were missed", async || (names(&gateway).await == ["b.outage"]).then_some(())).await;
}

#[tokio::test]
#[ignore = "needs the cluster's tools: scripts/test --all"]
async fn a_service_cannot_lead_anywhere_but_to_its_own_pods() {
    let (stage, unwatched) = (Stage::set("strict").await, Namespace::create("unwatched").await);
    unwatched.apply(&service("a").to_string()).await.success();
    let outsider = answering("outsider").await;
    let card = json!({"supportedInterfaces": [{"url": outsider.url(), "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}]});
    let pod = Script::new(Dialect::V1_0).card(card).on(Call::Stream, Reply::sse([status("completed").says("pod")]));
    let (pod, port) = (pod.start().await, outsider.address.port());

    let (mut external, mut bare, mut smuggler) = (service("external"), service("bare"), service("smuggler"));
    external["spec"] = json!({"type": "ExternalName", "externalName": "localhost", "ports": [{"port": port}]});
    bare["spec"] = json!({"ports": [{"name": "a2a", "port": 80}]});
    smuggler["metadata"]["annotations"] = json!({"baton-agent/path": format!("@{}/", outsider.address)});
    for service in [external, bare, smuggler, service("a")] {
        stage.apply(service).await;
    }
    for name in ["a", "bare"] {
        let labels = json!({"baton-agent": "true", "kubernetes.io/service-name": name});
        let target = json!({"kind": "Pod", "namespace": "strict", "name": "a"});
        let slice = json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": {"name": name, "labels": labels},
            "addressType": "IPv4", "ports": [{"name": "a2a", "port": port}],
            "endpoints": [{"addresses": [POD_IP], "targetRef": target}],
        });
        stage.apply(slice).await;
    }
    stage.pod("a", "a", pod.address.port()).await;

    let gateway = stage.gateway(&stage.discovery(LOCAL_PODS)).await;
    for problem in [
        ["external.strict", "no pods of its own"],
        ["bare.strict", "no pods of its own"],
        ["smuggler.strict", "must be a path alone"],
        ["a.strict", "did not make from its selector"],
    ] {
        logged(&gateway, &problem).await;
    }
    has_pods(&gateway, "a.strict", [1, 0]).await;
    assert_eq!(names(&gateway).await, ["a.strict"]);
    assert_eq!(answer_of(&gateway, "a.strict").await, "pod");
    assert_eq!(pod.first(Call::Stream).await.header("authorization"), None);
    assert_eq!(outsider.count(Call::Card) + outsider.count(Call::Stream), 0);

    let by_default = stage.gateway(&stage.discovery("")).await;
    logged(&by_default, &["a.strict", "loopback"]).await;
    has_pods(&by_default, "a.strict", [0, 0]).await;
}

#[tokio::test]
#[ignore = "needs the cluster's tools: scripts/test --all"]
async fn the_chart_grants_only_what_is_watched_and_a_namespace_that_is_forbidden_stops_no_other() {
    let (stage, _forbidden) = (Stage::set("granted").await, Namespace::create("forbidden").await);
    let rights = async |namespace: &str, account: &str| {
        let who = format!("--as=system:serviceaccount:granted:{account}");
        let listed = stage.kubectl(&["auth", "can-i", "--list", "--no-headers", "--namespace", namespace, &who]).await;
        listed.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect::<Vec<_>>()
    };
    let granted = ["endpointslices.discovery.k8s.io [] [] [list watch]", "services [] [] [list watch]"];
    for (namespace, expected) in [("granted", &granted[..]), ("forbidden", &[])] {
        let (mut own, anyones) = (rights(namespace, "baton").await, rights(namespace, "default").await);
        own.retain(|right| !anyones.contains(right));
        own.sort();
        assert_eq!(own, expected);
    }
    let off = render(&[IMAGE, OPEN]).await.success();
    assert!(!off.contains("rbac.authorization") && off.contains("automountServiceAccountToken: false"));
    let on = render(&[IMAGE, OPEN, "--set=config.discovery.kubernetes.namespaces={a}"]).await.success();
    assert!(!on.contains("ClusterRole") && on.contains("automountServiceAccountToken: true"));

    stage.apply(service("a")).await;
    let gateway = stage
        .gateway(&format!("discovery: {{ kubernetes: {{ namespaces: [forbidden, granted], {LOCAL_PODS} }} }}"))
        .await;
    logged(&gateway, &["cannot watch Kubernetes", "is forbidden"]).await;
    has_pods(&gateway, "a.granted", [0, 0]).await;
}

#[tokio::test]
async fn a_gateway_starts_without_the_api_server_but_not_without_credentials() {
    let (agent, server) = (answering("ok").await, ClosedPort::new());
    let config =
        format!("discovery: {{ kubernetes: {{ namespaces: [a] }} }}\nagents: {{ own: {{ url: '{}' }} }}", agent.url());
    let gateway = watching(&server.url(), "a-secret-token", &config).start().await;
    assert_eq!(gateway.stream(ask("own", "hi")).await.checked().state(), State::Completed);
    logged(&gateway, &["cannot watch Kubernetes"]).await;
    assert!(!gateway.process.stderr().contains("a-secret-token"));

    let refused = run(&mut Gateway::launch(&config).env("KUBECONFIG", "missing").command()).await;
    assert!(!refused.status.success() && refused.stderr.contains("set KUBECONFIG"), "{refused:?}");
}
