//! A nested handoff in Phoenix, a trace backend that knows agents and tools.

use serde_json::Value;

use super::{http, items, on_free_port, string};
use crate::support::*;

fn tree(spans: &[Value], parent: &Value) -> String {
    let children = spans.iter().filter(|span| span["parent_id"] == *parent);
    let draw = |span: &Value| {
        let name = string(&span["name"]).split_once(' ').unwrap().1;
        format!("{} {name}({})", string(&span["span_kind"]), tree(spans, &span["context"]["span_id"]))
    };
    let mut drawn: Vec<_> = children.map(draw).collect();
    drawn.sort();
    drawn.join(" ")
}

#[tokio::test]
#[ignore = "installs 650 MB, and Phoenix's gRPC port listens on every interface"]
async fn nested_handoff_is_one_tree_of_agents_and_tools() {
    let (folder, python) = (tempfile::tempdir().unwrap(), installed("py-phoenix").join("bin/python"));
    let (address, _phoenix) = on_free_port("Uvicorn running on", |address| {
        let mut phoenix = command(&python);
        phoenix.args(["-u", "-m", "phoenix.server.main", "serve"]).env("PHOENIX_WORKING_DIR", folder.path()).envs([
            ("PHOENIX_HOST", "127.0.0.1"),
            ("PHOENIX_PORT", &address.port().to_string()),
            ("PHOENIX_GRPC_PORT", "0"),
            ("PHOENIX_ALLOW_EXTERNAL_RESOURCES", "false"),
            ("PHOENIX_TELEMETRY_ENABLED", "false"),
        ]);
        phoenix
    })
    .await;
    let mut demo = baton();
    demo.args(["demo", "--grpc=127.0.0.1:0", "--http=127.0.0.1:0"]);
    run(demo.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{address}"))).await.success();

    let expected = "AGENT supervisor(\
        AGENT deploys(TOOL diff() TOOL list_releases()) \
        AGENT logs(TOOL search_logs() TOOL search_logs()) \
        AGENT metrics(TOOL query_range() TOOL query_range()) \
        AGENT postmortem(TOOL build_timeline() TOOL save_draft()) \
        TOOL delegate() TOOL delegate() TOOL delegate() TOOL delegate())";
    let spans = eventually("every span", async || {
        let reply = http().get(format!("http://{address}/v1/projects/default/spans")).send().await.unwrap();
        let spans: Vec<_> = items(&reply.json::<Value>().await.ok()?["data"]).cloned().collect();
        (spans.len() >= expected.matches('(').count()).then_some(spans)
    });
    let spans = spans.await;
    assert_eq!(tree(&spans, &Value::Null), expected);
    assert!(spans.iter().all(|span| span["context"]["trace_id"] == spans[0]["context"]["trace_id"]));
    assert_eq!(spans.iter().filter(|span| span["status_code"] == "ERROR").count(), 1, "the first search fails");
}
