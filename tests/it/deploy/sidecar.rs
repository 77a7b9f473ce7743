//! The Kustomize components, and their example.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::cluster::Namespace;
use super::pod::Container;
use super::{AFTER_DRAIN, items, tool};
use crate::support::wire::status;
use crate::support::*;

#[tokio::test]
#[ignore = "needs the cluster's tools: scripts/test --all"]
async fn example_is_admitted_and_its_sidecar_serves() {
    let manifests = run(tool("kustomize").args(["build", "deploy/kustomize/example"])).await.success();
    let namespace = Namespace::create("example").await;
    for (right, wrong, complaint) in [
        ("startupProbe:", "startProbe:", "startProbe"),
        ("allowPrivilegeEscalation: false", "allowPrivilegeEscalation: true", "would violate PodSecurity"),
    ] {
        let refused = namespace.apply(&manifests.replace(right, wrong)).await;
        assert!(!refused.status.success() && refused.stderr.contains(complaint), "{refused:?}");
    }
    namespace.apply(&manifests).await.success();

    let pod = &namespace.get("deployment/app").await["spec"]["template"]["spec"];
    assert_eq!(pod["initContainers"][0]["restartPolicy"], "Always");
    assert_eq!(pod["initContainers"][0]["securityContext"]["readOnlyRootFilesystem"], true);
    assert!(pod["terminationGracePeriodSeconds"].as_u64().unwrap() >= 30 + 25 + AFTER_DRAIN);

    let agent = ScriptedAgent::streaming(Reply::sse([status("completed").says("ok")])).await;
    let collector = Collector::start().await;
    let baton = Container::of(&namespace, pod, "baton").await.with("http://planner:3000", agent.url());
    let mut gateway = baton.with("otel-collector:4318", collector.address).serve().await;
    assert_eq!(gateway.stream(ask("planner", "hi")).await.checked().text, "ok");
    assert!(gateway.terminate().await.success());
    assert_eq!(collector.span("invoke_agent planner").await.resource["service.name"], "app-baton");
}

fn workload(kind: &str, name: &str, labelled: bool) -> Value {
    let security = json!({
        "runAsNonRoot": true, "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
    });
    let container = |name| json!({"name": name, "image": "app", "securityContext": security});
    let pod = json!({
        "initContainers": [container("migrate")], "containers": [container("app")],
        "volumes": [{"name": "own", "emptyDir": {}}], "terminationGracePeriodSeconds": 600,
    });
    let mut object = json!({
        "apiVersion": if kind == "Job" { "batch/v1" } else { "apps/v1" }, "kind": kind,
        "metadata": {"name": name, "labels": {"baton-sidecar": labelled.to_string()}},
        "spec": {"template": {"metadata": {"labels": {"app": name}}, "spec": pod}},
    });
    match kind {
        "Job" => object["spec"]["template"]["spec"]["restartPolicy"] = "Never".into(),
        _ => object["spec"]["selector"] = json!({"matchLabels": {"app": name}}),
    }
    object
}

#[tokio::test]
#[ignore = "needs the cluster's tools: scripts/test --all"]
async fn component_joins_each_labelled_workload_and_keeps_what_it_had() {
    let kinds = ["Deployment", "StatefulSet", "DaemonSet", "Job"];
    let workloads = kinds.map(|kind| [workload(kind, "with", true), workload(kind, "without", false)]).concat();
    let folder = TempDir::new().unwrap();
    let write = |name, contents: Value| fs::write(folder.path().join(name), contents.to_string()).unwrap();
    write("workloads.json", json!({"apiVersion": "v1", "kind": "List", "items": workloads}));
    write(
        "kustomization.yaml",
        json!({"resources": ["workloads.json"], "components": ["baton/sidecar", "baton/pod-monitor"]}),
    );
    std::os::unix::fs::symlink(repository("deploy/kustomize"), folder.path().join("baton")).unwrap();
    let manifests = run(tool("kustomize").arg("build").arg(folder.path())).await.success();

    let namespace = Namespace::create("workloads").await;
    namespace.apply(&manifests).await.success();
    let monitor = &namespace.get("podmonitor/baton-sidecar").await["spec"];
    let names = |list: &Value| items(list).map(|item| item["name"].clone()).collect::<Vec<_>>();
    for workload in items(&namespace.get(&kinds.join(",")).await["items"]) {
        let (template, labelled) = (&workload["spec"]["template"], workload["metadata"]["name"] == "with");
        let pod = &template["spec"];
        assert_eq!(names(&pod["initContainers"]), ["baton", "migrate"][usize::from(!labelled)..], "{workload}");
        assert!(names(&pod["volumes"]).contains(&"own".into()) && pod["terminationGracePeriodSeconds"] == 600);
        let mut selector = monitor["selector"]["matchLabels"].as_object().unwrap().iter();
        assert_eq!(selector.all(|(key, value)| template["metadata"]["labels"][key] == *value), labelled);
        assert_eq!(
            names(&pod["initContainers"][0]["ports"]).contains(&monitor["podMetricsEndpoints"][0]["port"]),
            labelled
        );
    }
}
