//! The Helm chart.

use std::fs;

use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tonic::{Code, Request};

use super::cluster::Namespace;
use super::pod::Container;
use super::{AFTER_DRAIN, items, on_free_port, string, tool};
use crate::support::wire::{status, task};
use crate::support::*;

const CHART: &str = "deploy/helm/baton";
pub(super) const IMAGE: &str = "--set=image.repository=baton";
const EXAMPLE: &str = "--values=deploy/helm/example-values.yaml";
pub(super) const OPEN: &str = "--set=config.listen.allow_unauthenticated=true";

pub(super) async fn render(flags: &[&str]) -> Finished {
    run(tool("helm").args(["template", "baton", CHART, "--kube-version=1.30.0"]).args(flags)).await
}

fn selects(selector: &Value, metadata: &Value) -> bool {
    selector.as_object().unwrap().iter().all(|(key, value)| metadata["labels"][key] == *value)
}

#[tokio::test]
#[ignore = "needs the cluster's tools: scripts/test --all"]
async fn chart_passes_lint_and_has_the_crates_version() {
    run(tool("helm").args(["lint", "--strict", CHART, IMAGE, EXAMPLE])).await.success();
    let image = format!("image: \"baton:{}\"", env!("CARGO_PKG_VERSION"));
    assert!(render(&[IMAGE, OPEN]).await.success().contains(&image));
}

#[tokio::test]
#[ignore = "needs the cluster's tools: scripts/test --all"]
async fn values_that_cannot_work_are_refused_with_the_cause() {
    for (flags, cause) in [
        (&[OPEN][..], "no image is published"),
        (&[IMAGE], "say who may call"),
        (&[IMAGE, OPEN, "--set=replica=3"], "replica"),
        (&[IMAGE, OPEN, "--set=valkey.maxmemory=512Mi"], "maxmemory"),
        (&[IMAGE, OPEN, "--set=config.limits.drain_timeout=1h"], "remove config.limits.drain_timeout"),
    ] {
        let refused = render(flags).await;
        assert!(!refused.status.success() && refused.stderr.contains(cause), "{flags:?}: {refused:?}");
    }
}

#[tokio::test]
#[ignore = "needs the cluster's tools: scripts/test --all"]
async fn example_runs_detached_work_for_a_service_account_and_upgrades_in_place() {
    let (namespace, shop) = (Namespace::create("gateway").await, Namespace::create("shop").await);
    let upgrade = async |flags: &[&str]| {
        let mut helm = namespace.client("helm");
        let done = run(helm.args(["upgrade", "--install", "baton", CHART, IMAGE, EXAMPLE]).args(flags)).await;
        assert!(!done.stderr.contains("Warning"), "{done:?}");
        done.success();
        namespace.get("deployment/baton").await["spec"]["template"].clone()
    };
    let template = upgrade(&[]).await;
    let pod = &template["spec"];
    let delay = pod["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"].as_u64().unwrap();
    assert!(string(&namespace.get("configmap/baton").await["data"]["baton.yaml"]).contains("drain_timeout: 300s"));
    assert!(pod["terminationGracePeriodSeconds"].as_u64().unwrap() >= delay + 300 + AFTER_DRAIN);

    let valkey = &namespace.get("statefulset/baton-valkey").await["spec"]["template"]["spec"];
    let valkey = Container::of(&namespace, valkey, "valkey").await;
    let (store, _valkey) = on_free_port("Ready to accept connections", |address| {
        let mut server = tool("valkey");
        server.args(valkey.args()).args(["--bind", "127.0.0.1", "--port", &address.port().to_string()]);
        server
    })
    .await;
    let agent = ScriptedAgent::streaming(Reply::sse([task("working"), status("completed").says("ok")])).await;
    let collector = Collector::start().await;
    let baton = Container::of(&namespace, pod, "baton")
        .await
        .with("baton-valkey:6379", store)
        .with("kubernetes.default.svc/", format!("{}/", namespace.cluster.address))
        .with("http://planner.agents:3000", agent.url())
        .with("otel-collector.monitoring:4318", collector.address);
    let gateway = baton.serve().await;

    run(shop.client("kubectl").args(["create", "serviceaccount", "checkout"])).await.success();
    let detach = async |token: String| {
        let mut request = Request::new(ask("planner", "hi"));
        request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
        gateway.detach(request).await.map_err(|status| status.code())
    };
    detach(shop.token("checkout", &["--audience=baton"]).await).await.unwrap();
    assert_eq!(agent.first(Call::Stream).await.text(), "hi");
    assert_eq!(detach(shop.token("checkout", &[]).await).await, Err(Code::Unauthenticated));
    assert!(detach(namespace.token("baton", &["--audience=baton"]).await).await.is_err());

    let password = namespace.get("secret/baton-valkey").await["data"].clone();
    assert_eq!(upgrade(&["--set=config.agents.planner.timeout=1m"]).await, template, "an agent's change is reloaded");
    assert_ne!(upgrade(&["--set=config.telemetry.record_content=true"]).await, template, "this one needs a restart");
    assert_eq!(namespace.get("secret/baton-valkey").await["data"], password);
}

#[tokio::test]
#[ignore = "needs the cluster's tools: scripts/test --all"]
async fn every_part_is_admitted_and_selects_the_right_pods() {
    let on = "--set=serviceMonitor.enabled=true,alerts.enabled=true,dashboards.enabled=true";
    let egress = r#"--set-json=networkPolicy.egress=[{"ports":[{"port":3000}]}]"#;
    let namespace = Namespace::create("everything").await;
    namespace.apply(&render(&[IMAGE, EXAMPLE, on, egress]).await.success()).await.success();

    let gateway = &namespace.get("deployment/baton").await["spec"]["template"];
    let valkey = &namespace.get("statefulset/baton-valkey").await["spec"]["template"];
    let chosen = |selector: &Value| [gateway, valkey].map(|pod| selects(selector, &pod["metadata"]));
    for (object, selector, expected) in [
        ("service/baton", "/selector", [true, false]),
        ("service/baton-replicas", "/selector", [true, false]),
        ("service/baton-valkey", "/selector", [false, true]),
        ("poddisruptionbudget/baton", "/selector/matchLabels", [true, false]),
        ("networkpolicy/baton", "/podSelector/matchLabels", [true, false]),
        ("networkpolicy/baton", "/egress/1/to/0/podSelector/matchLabels", [false, true]),
        ("networkpolicy/baton-valkey", "/podSelector/matchLabels", [false, true]),
        ("networkpolicy/baton-valkey", "/ingress/0/from/0/podSelector/matchLabels", [true, false]),
    ] {
        assert_eq!(chosen(namespace.get(object).await["spec"].pointer(selector).unwrap()), expected, "{object}");
    }

    let (monitor, services) = (namespace.get("servicemonitor/baton").await, namespace.get("services").await);
    let is_scraped = |service: &&Value| selects(&monitor["spec"]["selector"]["matchLabels"], &service["metadata"]);
    let ports = items(&services["items"]).filter(is_scraped).flat_map(|service| items(&service["spec"]["ports"]));
    let scraped: Vec<_> = ports.filter(|port| port["name"] == monitor["spec"]["endpoints"][0]["port"]).collect();
    let [port] = scraped[..] else { panic!("{scraped:?}") };
    assert_eq!(Container::of(&namespace, &gateway["spec"], "baton").await.port(&port["targetPort"]), 7412);

    let rules = NamedTempFile::new().unwrap();
    fs::write(&rules, namespace.get("prometheusrule/baton").await["spec"].to_string()).unwrap();
    let checked = run(tool("promtool").args(["check", "rules"]).arg(rules.path())).await.success();
    assert!(checked.contains(&format!("{} rules found", super::monitoring::alert_names().len())), "{checked}");
    let dashboards = &namespace.get("configmap/baton-dashboards").await["data"];
    for (name, dashboard) in super::monitoring::dashboards() {
        assert_eq!(serde_json::from_str::<Value>(string(&dashboards[name])).unwrap(), dashboard);
    }
}

#[tokio::test]
#[ignore = "needs the cluster's tools: scripts/test --all"]
async fn own_valkey_certificate_and_keys_come_from_secrets() {
    let (namespace, valkey) = (Namespace::create("secrets").await, Valkey::start().await);
    let tls = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (certificate, key) = (tls.cert.pem(), "a-key-of-enough-length");
    for (name, data) in [
        ("store", json!({"url": valkey.url()})),
        ("tls", json!({"tls.crt": certificate, "tls.key": tls.signing_key.serialize_pem()})),
        ("keys", json!({"SHOP_KEY": key})),
    ] {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data});
        namespace.apply(&secret.to_string()).await.success();
    }
    let values = NamedTempFile::new().unwrap();
    let chosen = json!({
        "valkey": {"urlSecret": "store"}, "tls": {"secretName": "tls"}, "envFrom": [{"secretRef": {"name": "keys"}}],
        "config": {"callers": {"shop": {"agents": ["*"], "api_keys": ["${SHOP_KEY}"]}}},
        "networkPolicy": {"callers": [], "scrapers": []}, "replicas": null, "shutdown": {"delaySeconds": 0},
    });
    fs::write(&values, chosen.to_string()).unwrap();
    let manifests = render(&[IMAGE, &format!("--values={}", values.path().display())]).await.success();
    assert!(!manifests.contains("baton-valkey") && !manifests.contains("replicas:"), "{manifests}");
    namespace.apply(&manifests).await.success();
    assert_eq!(namespace.get("networkpolicy/baton").await["spec"]["ingress"], Value::Null, "nobody is let in");

    let pod = &namespace.get("deployment/baton").await["spec"]["template"]["spec"];
    let baton = Container::of(&namespace, pod, "baton").await;
    let gateway = baton.serve().await;
    let roots = [reqwest::Certificate::from_pem(certificate.as_bytes()).unwrap()];
    let client = reqwest::Client::builder().no_proxy().tls_certs_only(roots).build().unwrap();
    let listed = client.get(format!("https://{}/v1/delegations", gateway.http)).bearer_auth(key).send().await.unwrap();
    assert_eq!(listed.status(), 200);
}
