//! The example in `deploy/sidecars`: its agents and its sidecars' configs, run as processes.

use std::fs;

use baton::proto::{DelegateRequest, Lane, State};
use serde_json::json;
use tonic::Request;

use super::cluster::Namespace;
use super::pod::Container;
use super::{items, tool};
use crate::support::*;

const NAMES: [&str; 3] = ["planner", "researcher", "fetcher"];
const KEYS: [(&str, &str); 3] = [
    ("SHOP_KEY", "shop-0123456789abcdef"),
    ("PLANNER_KEY", "planner-0123456789abcdef"),
    ("RESEARCHER_KEY", "researcher-0123456789abcdef"),
];

/// One pod.
struct Service {
    agent: Peer,
    sidecar: Gateway,
    /// The sidecar's address for the agent, which starts first.
    _loopback: Proxy,
}

impl Service {
    async fn start(name: &str, next: Option<(&str, &Service)>, collector: &Collector, valkey_url: &str) -> Service {
        let read = |file: &str| fs::read_to_string(repository(format!("deploy/sidecars/{name}/{file}"))).unwrap();
        let kustomization = read("kustomization.yaml");
        let variables = kustomization.lines().filter_map(|line| line.trim().strip_prefix("- ")?.split_once('='));
        let (of_sidecar, of_agent): (Vec<_>, Vec<_>) = variables.partition(|(name, _)| name.starts_with("OTEL_"));

        let loopback = Proxy::unconnected().await;
        let mut agent = python(Python::Tools, "deploy/sidecars/agent/agent.py");
        agent.envs(of_agent).env("AGENT_ADDRESS", "127.0.0.1:0").env("SIDECAR_ADDRESS", loopback.address.to_string());
        let agent = Peer::spawn(&mut agent).await;

        let mut config = read("baton.yaml").replace("127.0.0.1:50051", &agent.address.to_string());
        if let Some((next, service)) = next {
            config = config.replace(&format!("{next}-agent:7411"), &service.sidecar.http.to_string());
        }
        let variables = of_sidecar.into_iter().chain(KEYS).chain([("VALKEY_URL", valkey_url)]);
        let launch = variables.fold(Gateway::launch(&config), |launch, (name, value)| launch.env(name, value));
        let sidecar = launch.envs(collector.env("grpc")).start().await;
        loopback.point_at(Some(sidecar.grpc));
        Service { agent, sidecar, _loopback: loopback }
    }
}

async fn services(collector: &Collector, valkey_url: &str) -> [Service; 3] {
    let fetcher = Service::start("fetcher", None, collector, valkey_url).await;
    let researcher = Service::start("researcher", Some(("fetcher", &fetcher)), collector, valkey_url).await;
    let planner = Service::start("planner", Some(("researcher", &researcher)), collector, valkey_url).await;
    [planner, researcher, fetcher]
}

fn from_the_shop(text: &str) -> Request<DelegateRequest> {
    let mut request = Request::new(ask("planner-local", text));
    request.metadata_mut().insert("authorization", format!("Bearer {}", KEYS[0].1).parse().unwrap());
    request
}

fn fetchers_lane(seen: &Transcript) -> Option<&Lane> {
    seen.lanes().into_iter().find(|lane| lane.name == "fetcher")
}

/// Each span as `SERVICE: NAME`, indented under its parent.
fn outline(spans: &[Span], parent_id: &str, depth: usize) -> String {
    let mut children: Vec<_> = spans.iter().filter(|span| span.parent_id == parent_id).collect();
    children.sort_by_key(|span| &span.name);
    let drawn = children.into_iter().map(|span| {
        let (service, beneath) = (&span.resource["service.name"], outline(spans, &span.span_id, depth + 1));
        format!("{:depth$}{}: {}\n{beneath}", "", service.as_str().unwrap(), span.name)
    });
    drawn.collect()
}

async fn assert_traced_once(valkey_url: &str) {
    let collector = Collector::start().await;
    let mut services = services(&collector, valkey_url).await;
    let seen = services[0].sidecar.stream(from_the_shop("two words")).await;
    assert_eq!(seen.checked().text, "The researcher says: The fetcher says: two words ");
    assert_eq!(seen.lanes().iter().map(|lane| &*lane.name).collect::<Vec<_>>(), ["researcher", "fetcher"]);
    assert_eq!(seen.tool_calls(&fetchers_lane(&seen).unwrap().id).len(), 1);

    // A gateway sends its last spans before it exits.
    for Service { sidecar, .. } in &mut services {
        assert!(sidecar.terminate().await.success());
        let logs = sidecar.process.stderr();
        assert!(!logs.contains("parent token") && !logs.contains("same name"), "{logs}");
    }
    let spans = collector.spans();
    let expected = "\
planner: invoke_agent planner-local
 planner: execute_tool ask_researcher
 planner: invoke_agent researcher
  researcher: invoke_agent researcher-local
   researcher: execute_tool ask_fetcher
   researcher: invoke_agent fetcher
    fetcher: invoke_agent fetcher-local
     fetcher: execute_tool fetch
";
    assert_eq!(outline(&spans, "", 0), expected);
    assert_eq!(spans.len(), expected.lines().count());
}

async fn assert_live_and_canceled(valkey_url: &str) {
    let collector = Collector::start().await;
    let services = services(&collector, valkey_url).await;
    // The fetcher would take an hour over these.
    let mut live = services[0].sidecar.open(from_the_shop(&"word ".repeat(18_000))).await;
    live.until(|seen| fetchers_lane(seen).is_some_and(|lane| seen.answer_in(&lane.id).starts_with("word word "))).await;
    assert_eq!(fetchers_lane(&live.seen).unwrap().state(), State::Working);
    drop(live);
    for (name, service) in NAMES.into_iter().zip(&services) {
        let stopped = format!("{name} has stopped working");
        until(&stopped, || service.agent.process.stdout().contains(&stopped)).await;
    }
}

#[tokio::test]
async fn the_trace_holds_each_handoff_and_tool_call_once() {
    assert_traced_once("").await;
}

#[tokio::test]
async fn live_tokens_from_the_bottom_reach_the_top_and_a_cancel_runs_down() {
    assert_live_and_canceled("").await;
}

#[tokio::test]
async fn sidecars_with_different_agents_share_one_valkey() {
    assert_traced_once(&Valkey::start().await.url()).await;
    assert_live_and_canceled(&Valkey::start().await.url()).await;
}

#[tokio::test]
#[ignore = "needs the cluster's tools: scripts/test --all"]
async fn manifests_are_admitted_and_each_pod_gets_its_own_config() {
    let namespace = Namespace::create("three-services").await;
    let keys: serde_json::Map<_, _> = KEYS.into_iter().map(|(name, key)| (name.into(), key.into())).collect();
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "baton-env"}, "stringData": keys});
    namespace.apply(&secret.to_string()).await.success();
    namespace.apply(&run(tool("kustomize").args(["build", "deploy/sidecars"])).await.success()).await.success();

    let (collector, nobody) = (Collector::start().await, ClosedPort::new());
    for name in NAMES {
        let service = &namespace.get(&format!("service/{name}-agent")).await["spec"];
        let pod = &namespace.get(&format!("deployment/{name}-agent")).await["spec"]["template"];
        assert_eq!(service["selector"], json!({"app.kubernetes.io/name": name}));
        assert_eq!(pod["metadata"]["labels"]["app.kubernetes.io/name"], name);
        assert!(items(&service["ports"]).map(|port| &port["targetPort"]).eq([7411].iter()));

        let sidecar = Container::of(&namespace, &pod["spec"], "baton").await;
        let elsewhere = ["127.0.0.1:50051", "researcher-agent:7411", "fetcher-agent:7411"];
        let sidecar = elsewhere.into_iter().fold(sidecar, |sidecar, address| sidecar.with(address, nobody.address));
        let gateway = sidecar.with("otel-collector:4318", collector.address).serve().await;
        assert!(gateway.metrics().await.contains(&format!(r#"agent="{name}-local""#)));
    }
}
