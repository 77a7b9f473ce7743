//! The dashboards and the alert rules.

use std::fs;

use serde_json::{Value, json};
use tonic::Request;

use super::prometheus::Prometheus;
use super::{items, string, tool};
use crate::support::wire::*;
use crate::support::*;

const KEY: &str = "a-key-of-enough-length";
const ALERT_TESTS: &str = "tests/it/deploy/alerts.test.yaml";
/// An agent chooses its tools' names, and none may spoil a scrape.
const TOOL: &str = r#"gr"e\p{é}"#;

pub(super) fn dashboards() -> Vec<(String, Value)> {
    let files = fs::read_dir(repository("deploy/helm/baton/dashboards")).unwrap().map(Result::unwrap);
    let read = |file: &fs::DirEntry| serde_json::from_slice(&fs::read(file.path()).unwrap()).unwrap();
    files.map(|file| (file.file_name().into_string().unwrap(), read(&file))).collect()
}

pub(super) fn alert_names() -> Vec<String> {
    let rules = fs::read_to_string(repository("deploy/helm/baton/alerts.yaml")).unwrap();
    rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")).map(str::to_owned).collect()
}

#[tokio::test]
async fn each_alert_fires_on_its_fault_alone_and_has_advice() {
    run(tool("promtool").args(["test", "rules", ALERT_TESTS])).await.success();
    let [tests, guide] = [ALERT_TESTS, "docs/operations.md"].map(|file| fs::read_to_string(repository(file)).unwrap());
    for name in alert_names() {
        assert!(tests.contains(&format!("alertname: {name}\n")), "{ALERT_TESTS} lacks {name}");
        assert!(guide.contains(&format!("| `{name}` |")), "docs/operations.md lacks {name}");
    }
}

/// A gateway, and traffic that touches every metric.
struct Workload {
    gateway: Gateway,
    parent: ScriptedAgent,
    _others: (ScriptedAgent, ScriptedAgent, ClosedPort),
}

impl Workload {
    async fn start() -> Workload {
        let says = |part| status("working").says(data(part));
        let work = Reply::sse([
            says(json!({"type": "tool_use", "id": "c", "name": TOOL, "input": {}})),
            says(json!({"type": "tool_result", "tool_use_id": "c", "content": "no", "is_error": true})),
        ]);
        let usage = json!({"usage": {"input_tokens": 5, "output_tokens": 7}});
        let work = work.raw("data: {oops\n\n").then([chunk("ok"), status("completed").metadata(usage)]);
        let parent = ScriptedAgent::streaming(Reply::sse([task("working")]).hold()).await;
        let worker = ScriptedAgent::streaming(work).await;
        let failing = ScriptedAgent::streaming(Reply::sse([status("failed")])).await;
        let down = ClosedPort::new();
        let config = json!({
            "agents": {
                "parent": {"url": parent.url(), "timeout": "1h", "quota": {"concurrency": 1}},
                "worker": {"url": worker.url()},
                "failing": {"url": failing.url()},
                "down": {"url": down.url(), "breaker": {"failures": 2, "pause": "1h"}},
            },
            "callers": {"shop": {"agents": ["*"], "api_keys": [KEY]}},
        });
        Workload { gateway: Gateway::start(&config.to_string()).await, parent, _others: (worker, failing, down) }
    }

    fn request(agent: &str) -> Request<baton::proto::DelegateRequest> {
        let mut request = Request::new(ask(agent, "hi"));
        request.metadata_mut().insert("authorization", format!("Bearer {KEY}").parse().unwrap());
        request
    }

    /// Gives the trace id of the handoff that went well.
    async fn round(&self) -> String {
        for agent in ["parent", "failing", "down"] {
            self.gateway.stream(Workload::request(agent)).await;
        }
        let (mut nested, parent) = (Workload::request("worker"), self.parent.first(Call::Stream).await);
        nested.metadata_mut().insert("baggage", parent.header("baggage").unwrap().parse().unwrap());
        self.gateway.delegate(nested).await.unwrap().trace_id
    }
}

/// What Grafana would send, with "All" chosen for each variable.
fn filled(query: &Value) -> String {
    let values = [("$job", ".*"), ("$agent", ".*"), ("$__rate_interval", "1h"), ("$__range", "1h")];
    values.iter().fold(string(query).to_owned(), |query, (name, value)| query.replace(name, value))
}

/// Each metric in a query, with its matchers.
fn selectors(query: &str) -> impl Iterator<Item = &str> {
    query.match_indices("baton_").map(|(start, _)| {
        let rest = &query[start..];
        let name = rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(rest.len());
        &rest[..if rest[name..].starts_with('{') { rest.find('}').unwrap() + 1 } else { name }]
    })
}

/// The names between `open` and `close` in a template.
fn placeholders<'a>(template: &'a Value, open: &'a str, close: &'a str) -> impl Iterator<Item = &'a str> {
    template.as_str().unwrap_or_default().split(open).skip(1).map(move |rest| rest.split(close).next().unwrap())
}

async fn check_panel(prometheus: &Prometheus, panel: &Value, trace_id: &str) {
    for target in items(&panel["targets"]) {
        let query = filled(&target["expr"]);
        let series = prometheus.numbers(&query).await;
        let renamed = panel["transformations"][0]["options"]["renameByName"].as_object().into_iter().flatten();
        let columns = renamed.map(|(name, _)| name.as_str()).filter(|name| *name != "Value");
        for label in placeholders(&target["legendFormat"], "{{", "}}").chain(columns) {
            assert!(series.iter().any(|series| series["metric"][label].is_string()), "no {label} in {query}");
        }
        if target["exemplar"] == true {
            let links = async || {
                let exemplars = prometheus.get("query_exemplars", &[("query", &query)]).await.to_string();
                exemplars.contains(&format!(r#""trace_id":"{trace_id}""#)).then_some(())
            };
            eventually(&format!("an exemplar for {query}"), links).await;
        }
        if panel["type"] == "nodeGraph" {
            let edge = |series: &Value| ["source", "target"].map(|end| string(&series["metric"][end])).join(" > ");
            let edges: Vec<_> = series.iter().map(edge).collect();
            assert!(["shop (caller) > parent", "parent > worker"].iter().all(|edge| edges.contains(&(*edge).into())));
        }
    }
}

#[tokio::test]
async fn every_dashboard_query_and_alert_rule_finds_its_data_in_a_scraped_gateway() {
    let (workload, no_demo) = (Workload::start().await, ClosedPort::new());
    let prometheus = Prometheus::scraping([workload.gateway.http, no_demo.address]).await;
    prometheus.numbers("baton_build_info").await;
    let _running = workload.gateway.open(Workload::request("parent")).await;
    // A rate needs a sample before each count and one after it.
    let mut trace_id = String::new();
    for round in 1..=3 {
        trace_id = workload.round().await;
        prometheus.numbers(&format!("baton_tool_calls_total{{tool={TOOL:?}}} == {round}")).await;
    }

    let dashboards = dashboards();
    assert!(!dashboards.is_empty());
    for (_, dashboard) in &dashboards {
        for variable in items(&dashboard["templating"]["list"]).filter(|variable| variable["type"] == "query") {
            let query = filled(&variable["query"]);
            let (metric, label) = query.strip_prefix("label_values(").unwrap().rsplit_once(", ").unwrap();
            assert!(prometheus.numbers(metric).await[0]["metric"][label.trim_end_matches(')')].is_string(), "{query}");
        }
        for panel in items(&dashboard["panels"]) {
            assert!(panel["type"] == "row" || items(&panel["targets"]).count() > 0);
            check_panel(&prometheus, panel, &trace_id).await;
        }
    }

    let rules = eventually("every rule to be evaluated", async || {
        let groups = prometheus.get("rules", &[]).await;
        let rules: Vec<_> = items(&groups["groups"]).flat_map(|group| items(&group["rules"])).cloned().collect();
        rules.iter().all(|rule| rule["health"] != "unknown").then_some(rules)
    });
    let rules = rules.await;
    assert_eq!(rules.len(), alert_names().len());
    for rule in &rules {
        assert_eq!(rule["health"], "ok", "{rule}");
        for selector in selectors(string(&rule["query"])) {
            let series = prometheus.numbers(selector).await;
            for label in placeholders(&rule["annotations"]["summary"], "$labels.", " ") {
                assert!(series[0]["metric"][label].is_string(), "no {label} in {selector}");
            }
        }
    }
    for (alert, agent) in [("BatonAgentDown", "down"), ("BatonOverloaded", "parent"), ("BatonEventsSkipped", "worker")]
    {
        prometheus.numbers(&format!("ALERTS{{alertname={alert:?},agent={agent:?}}}")).await;
    }
}
