//! Traces, metrics and logs, as a collector, Prometheus and a log reader get them.

use std::sync::Arc;

use baton::proto::DelegateRequest;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;
use tonic::Request;

use crate::support::wire::*;
use crate::support::*;

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const CALLER: &str = "b7ad6b7169203331";
const HANDOFF: &str = "invoke_agent agent";

fn before(url: &str) -> Launch {
    Gateway::launch(&format!("agents: {{ agent: {{ url: '{url}' }} }}"))
}

fn traced(text: &str, flags: &str) -> Request<DelegateRequest> {
    let mut request = Request::new(ask("agent", text));
    request.metadata_mut().insert("traceparent", format!("00-{TRACE}-{CALLER}-{flags}").parse().unwrap());
    request.metadata_mut().insert("tracestate", "vendor=1".parse().unwrap());
    request
}

fn calls(id: &str, tool: &str, input: Value) -> Update {
    status("working").says(data(json!({"type": "tool_use", "id": id, "name": tool, "input": input})))
}

fn returns(id: &str, content: &str) -> Update {
    status("working").says(data(json!({"type": "tool_result", "tool_use_id": id, "content": content})))
}

/// One tool call and an answer, each with a word that is content.
fn work() -> Reply {
    let call = calls("c", "grep", json!({"q": "private-argument"}));
    Reply::sse([task("working"), call, returns("c", "private-result"), chunk("private-answer"), status("completed")])
}

fn tree(spans: &[Span], parent: &str) -> String {
    let children = spans.iter().filter(|span| span.parent_id == parent);
    let mut drawn: Vec<_> = children.map(|span| format!("{}({})", span.name, tree(spans, &span.span_id))).collect();
    drawn.sort();
    drawn.join(" ")
}

#[tokio::test]
async fn handoff_and_tool_call_arrive_under_the_callers_span_over_both_protocols() {
    let peer = Peer::shared(Sdk::Python1).await;
    for protocol in ["grpc", "http/protobuf"] {
        let collector = Collector::start().await;
        let launch = before(&peer.url()).envs(collector.env(protocol)).env("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip");
        let gateway = launch.env("OTEL_EXPORTER_OTLP_HEADERS", "x-key=a%20b").start().await;
        let delegation = gateway.delegate(traced("tools", "01")).await.unwrap();

        let handoff = collector.span(HANDOFF).await;
        assert_eq!(tree(&collector.spans(), CALLER), "invoke_agent agent(execute_tool version_service__version())");
        assert_eq!([&handoff.trace_id, &delegation.trace_id], [TRACE; 2]);
        let expected = json!({
            "gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "agent", "openinference.span.kind": "AGENT",
            "gen_ai.conversation.id": delegation.context_id, "baton.task.id": delegation.task_id,
            "baton.delegation.id": delegation.id, "baton.state": "completed", "server.port": peer.address.port(),
        });
        for (key, value) in expected.as_object().unwrap() {
            assert_eq!(&handoff.attributes[key], value, "{key}");
        }
        assert!(handoff.attributes["gen_ai.response.time_to_first_chunk"].as_f64().unwrap() > 0.);
        let states: Vec<_> = handoff.events.iter().map(|(name, _)| name.as_str()).collect();
        assert_eq!(states, ["submitted", "working", "completed"]);
        assert_eq!(handoff.resource["service.name"], "baton");
        let export = &collector.exports()[0];
        assert_eq!((export.protocol, export.headers["x-key"].to_str().unwrap()), (protocol, "a b"));
    }
}

#[tokio::test]
async fn agent_works_under_the_handoffs_span() {
    let (agent, collector) = (ScriptedAgent::streaming(work()).await, Collector::start().await);
    let gateway = before(&agent.url()).envs(collector.env("grpc")).env("OTEL_SERVICE_NAME", "edge").start().await;
    gateway.delegate(traced("hi", "01")).await.unwrap();
    let (handoff, received) = (collector.span(HANDOFF).await, agent.first(Call::Stream).await);
    assert_eq!(received.header("traceparent").unwrap(), format!("00-{TRACE}-{}-01", handoff.span_id));
    assert_eq!(received.header("tracestate"), Some("vendor=1"));
    assert_eq!(handoff.resource["service.name"], "edge");
}

#[tokio::test]
async fn with_no_exporter_the_context_still_reaches_the_agent() {
    let agent = ScriptedAgent::streaming(work()).await;
    let gateway = before(&agent.url()).start().await;
    gateway.delegate(traced("hi", "01")).await.unwrap();
    let fresh = gateway.delegate(ask("agent", "hi")).await.unwrap().trace_id;
    let received = agent.received(Call::Stream);
    assert_eq!(received[0].header("traceparent").unwrap(), format!("00-{TRACE}-{CALLER}-01"));
    let second = received[1].header("traceparent").unwrap();
    assert!(fresh != TRACE && second.starts_with(&format!("00-{fresh}-")) && second.ends_with("-01"), "{second}");
}

#[tokio::test]
async fn sigterm_flushes_the_spans_unless_they_are_turned_off() {
    let agent = ScriptedAgent::streaming(work()).await;
    let cases = [
        ("01", "OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", 2),
        ("01", "OTEL_EXPORTER_OTLP_PROTOCOL", "", 2),
        ("00", "OTEL_TRACES_SAMPLER", "always_on", 2),
        ("00", "OTEL_TRACES_EXPORTER", "otlp", 0),
        ("01", "OTEL_TRACES_SAMPLER", "always_off", 0),
        ("01", "OTEL_TRACES_EXPORTER", "none", 0),
        ("01", "OTEL_TRACES_EXPORTER", "zipkin", 0),
        ("01", "OTEL_SDK_DISABLED", "TRUE", 0),
    ];
    for (flags, name, value, spans) in cases {
        let collector = Collector::start().await;
        let launch = before(&agent.url()).envs(collector.env("http/protobuf")).env(name, value);
        let mut gateway = launch.env("OTEL_BSP_SCHEDULE_DELAY", "3600000").start().await;
        gateway.delegate(traced("hi", flags)).await.unwrap();
        assert!(collector.spans().is_empty());
        assert!(gateway.terminate().await.success());
        assert_eq!(collector.spans().len(), spans, "{name}={value}");
    }
}

#[tokio::test]
async fn lanes_and_nested_delegations_are_each_drawn_and_counted_once() {
    let gate = Gate::new();
    let spawning = [
        task("working"),
        calls("s", "Task", json!({})),
        calls("f", "fetch", json!({})).lane("s"),
        returns("f", "").lane("s"),
        returns("s", ""),
    ];
    let top = ScriptedAgent::streaming(Reply::sse(spawning).wait(&gate).then([status("completed").says("ok")])).await;
    let (child, collector) = (ScriptedAgent::streaming(work()).await, Collector::start().await);
    let config = format!("agents: {{ agent: {{ url: '{}' }}, child: {{ url: '{}' }} }}", top.url(), child.url());
    let mut gateway = Gateway::launch(&config).envs(collector.env("grpc")).start().await;
    let mut live = gateway.open(traced("hi", "01")).await;
    let mut nested = Request::new(ask("child", "hi"));
    nested.metadata_mut().insert("baggage", top.first(Call::Stream).await.header("baggage").unwrap().parse().unwrap());
    let nested = gateway.delegate(nested).await.unwrap();
    live.until(|seen| !seen.tool_results(&nested.id).is_empty()).await;
    gate.open();
    live.finish().await.checked();

    let metrics = gateway.metrics().await;
    assert_eq!(metrics.lines().filter(|line| line.starts_with("baton_tool_calls_total")).count(), 3, "{metrics}");
    assert!(metrics.contains(r#"baton_tool_calls_total{agent="child",tool="grep",result="ok"} 1"#));
    assert!(metrics.contains(r#"baton_handoffs_started_total{agent="child",caller="",parent_agent="agent"} 1"#));
    gateway.terminate().await;
    let lane = "execute_tool Task(invoke_agent Task(execute_tool fetch()))";
    assert_eq!(tree(&collector.spans(), CALLER), format!("{HANDOFF}({lane} invoke_agent child(execute_tool grep()))"));
    assert_eq!(collector.spans().len(), 6);
}

#[tokio::test]
async fn retry_that_joins_adds_no_span_and_no_count() {
    let (agent, collector) = (ScriptedAgent::streaming(work()).await, Collector::start().await);
    let mut gateway = before(&agent.url()).envs(collector.env("grpc")).start().await;
    let request = DelegateRequest { request_id: "once".into(), ..ask("agent", "hi") };
    futures_util::future::try_join_all((0..4).map(|_| gateway.delegate(request.clone()))).await.unwrap();
    let started = r#"baton_handoffs_started_total{agent="agent",caller="",parent_agent=""}"#;
    assert_eq!(gateway.metric(started).await, Some(1.));
    gateway.terminate().await;
    assert_eq!(collector.spans().len(), 2);
}

#[tokio::test]
async fn content_is_in_spans_only_on_opt_in_and_never_in_logs() {
    let agent = ScriptedAgent::streaming(work()).await;
    for record in [false, true] {
        let collector = Collector::start().await;
        let config =
            format!("agents: {{ agent: {{ url: '{}' }} }}\ntelemetry: {{ record_content: {record} }}", agent.url());
        let mut gateway = Gateway::launch(&config).envs(collector.env("grpc")).env("BATON_LOG", "trace").start().await;
        gateway.delegate(ask("agent", "private-question")).await.unwrap();
        gateway.terminate().await;
        let spans = format!("{:?}", collector.spans());
        for word in ["private-question", "private-argument", "private-result", "private-answer"] {
            assert_eq!(spans.contains(word), record, "{word}");
        }
        assert!(spans.contains(HANDOFF) && !gateway.process.stderr().contains("private-"));
    }
}

#[tokio::test]
async fn batch_larger_than_a_collector_takes_is_sent_in_pieces() {
    let long = "x".repeat(20_000);
    let tools = (0..200).flat_map(|n| [calls(&n.to_string(), "t", json!([long])), returns(&n.to_string(), &long)]);
    let agent = ScriptedAgent::streaming(Reply::sse(tools).then([status("completed").says("ok")])).await;
    let collector = Collector::start().await;
    let config = format!("agents: {{ agent: {{ url: '{}' }} }}\ntelemetry: {{ record_content: true }}", agent.url());
    let launch = Gateway::launch(&config).envs(collector.env("grpc")).env("OTEL_BSP_SCHEDULE_DELAY", "3600000");
    let gateway = launch.env("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "201").start().await;
    gateway.delegate(ask("agent", "hi")).await.unwrap();
    until("every span", || collector.spans().len() == 201).await;
    assert!(collector.exports().len() > 1);
}

/// Puts TLS in front of a collector. Gives the endpoint, and the PEM of its certificate.
async fn behind_tls(collector: &Collector) -> (String, String, AbortOnDropHandle<()>) {
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let tls = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let mut tls = tls.with_single_cert(vec![own.cert.der().clone()], own.signing_key.into()).unwrap();
    tls.alpn_protocols = vec![b"h2".to_vec()];
    let (acceptor, port, target) = (TlsAcceptor::from(Arc::new(tls)), ClosedPort::new(), collector.address);
    let (url, listener) = (format!("https://{}", port.address), port.listen());
    let serving = tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let accepting = acceptor.accept(socket);
            tokio::spawn(async move {
                tokio::io::copy_bidirectional(&mut accepting.await?, &mut TcpStream::connect(target).await?).await
            });
        }
    });
    (url, own.cert.pem(), AbortOnDropHandle::new(serving))
}

#[tokio::test]
async fn collector_behind_a_private_certificate_is_trusted_when_named() {
    let agent = ScriptedAgent::streaming(work()).await;
    for (protocol, variable) in [
        ("grpc", "OTEL_EXPORTER_OTLP_CERTIFICATE"),
        ("http/protobuf", "OTEL_EXPORTER_OTLP_TRACES_CERTIFICATE"),
        ("grpc", "SSL_CERT_FILE"),
    ] {
        let collector = Collector::start().await;
        let (url, certificate, _serving) = behind_tls(&collector).await;
        let launch = before(&agent.url()).envs(collector.env(protocol)).env("OTEL_EXPORTER_OTLP_ENDPOINT", url);
        let gateway = launch.file("ca.pem", certificate).env(variable, "ca.pem").start().await;
        gateway.delegate(ask("agent", "hi")).await.unwrap();
        collector.span(HANDOFF).await;
    }
}

#[tokio::test]
async fn dead_collector_fails_no_call_and_is_logged_once() {
    let (agent, closed) = (ScriptedAgent::streaming(work()).await, ClosedPort::new());
    for protocol in ["grpc", "http/protobuf"] {
        let launch = before(&agent.url()).env("OTEL_EXPORTER_OTLP_ENDPOINT", closed.url());
        let launch = launch.env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol).env("OTEL_BSP_SCHEDULE_DELAY", "10");
        let mut gateway = launch.start().await;
        for spans in [2., 4., 6.] {
            gateway.stream(ask("agent", "hi")).await.checked();
            let lost = async || (gateway.metric("baton_failed_spans_total").await == Some(spans)).then_some(());
            eventually("the export to fail", lost).await;
        }
        assert!(gateway.terminate().await.success());
        assert_eq!(gateway.process.stderr().matches("cannot export spans").count(), 1);
    }
}

#[tokio::test]
async fn hanging_collector_holds_up_neither_calls_nor_shutdown() {
    let agent = ScriptedAgent::streaming(work()).await;
    for protocol in ["grpc", "http/protobuf"] {
        let silent = ClosedPort::new();
        let launch = before(&agent.url()).env("OTEL_EXPORTER_OTLP_ENDPOINT", silent.url());
        let silent = silent.listen();
        let launch = launch.env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol).env("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000");
        let mut gateway = launch.env("OTEL_BSP_MAX_QUEUE_SIZE", "2").start().await;
        gateway.stream(ask("agent", "hi")).await.checked();
        let _held = within("the export", silent.accept()).await;
        for _ in 0..10 {
            gateway.stream(ask("agent", "hi")).await.checked();
        }
        assert!(gateway.terminate().await.success());
    }
}

#[tokio::test]
async fn metrics_tell_verdicts_from_broken_handoffs_and_refusals() {
    let gate = Gate::new();
    let script = Script::new(Dialect::V1_0)
        .on(Call::Stream, work())
        .on(Call::Stream, Reply::sse([task("working")]).raw("data: {oops\n\n").then([status("failed")]))
        .on(Call::Stream, Reply::error(-32603, "boom"))
        .on(Call::Stream, Reply::sse([task("working")]).wait(&gate).cut())
        .on(Call::Subscribe, Reply::sse([task("completed").answer("ok")]));
    let agent = script.start().await;
    let gateway = before(&agent.url()).start().await;
    let mut events = gateway.stream(traced("hi", "01")).await.events.len();
    for name in ["agent", "agent", "nobody"] {
        events += gateway.stream(ask(name, "hi")).await.events.len();
    }
    let mut live = gateway.open(ask("agent", "hi")).await;
    live.until(|seen| seen.events.len() == 2).await;
    assert_eq!(gateway.metric(r#"baton_handoffs_in_flight{agent="agent"}"#).await, Some(1.));
    gate.open();
    events += live.finish().await.events.len();

    let expected = [
        (r#"baton_handoffs_total{agent="agent",state="completed",reason=""}"#, 2),
        (r#"baton_handoffs_total{agent="agent",state="failed",reason=""}"#, 1),
        (r#"baton_handoffs_total{agent="agent",state="failed",reason="AGENT_ERROR"}"#, 1),
        (r#"baton_refusals_total{agent="",reason="UNKNOWN_AGENT"}"#, 1),
        (r#"baton_handoffs_in_flight{agent="agent"}"#, 0),
        (r#"baton_handoff_duration_seconds_count{agent="agent"}"#, 4),
        (r#"baton_time_to_first_text_seconds_count{agent="agent"}"#, 2),
        (r#"baton_tool_call_duration_seconds_count{agent="agent",tool="grep"}"#, 1),
        (r#"baton_events_total{agent="agent"}"#, events),
        (r#"baton_skipped_events_total{agent="agent"}"#, 1),
        (r#"baton_resumes_total{agent="agent"}"#, 1),
    ];
    for (series, value) in expected {
        assert_eq!(gateway.metric(series).await, Some(value as f64), "{series}");
    }
    let metrics = gateway.metrics().await;
    assert!(metrics.contains(&format!("# {{trace_id=\"{TRACE}\"}}")) && !metrics.contains("nobody"));
    let page = std::fs::read_to_string(repository("docs/observability.md")).unwrap();
    for name in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(page.contains(&format!("`{name}")), "docs/observability.md lacks {name}");
    }
}

#[tokio::test]
async fn agents_series_start_at_zero_before_its_first_handoff() {
    let gateway = before(&ClosedPort::new().url()).start().await;
    let unreachable =
        |agent| format!(r#"baton_handoffs_total{{agent="{agent}",state="failed",reason="AGENT_UNREACHABLE"}}"#);
    assert_eq!(gateway.metric(&unreachable("agent")).await, Some(0.));
    assert_eq!(gateway.metric(r#"baton_handoff_duration_seconds_count{agent="agent"}"#).await, Some(0.));

    let config = std::fs::read_to_string(gateway.config_file()).unwrap();
    std::fs::write(gateway.config_file(), config.replace("agent:", "added:")).unwrap();
    assert_eq!(eventually("the new agent's series", async || gateway.metric(&unreachable("added")).await).await, 0.);
}

#[tokio::test]
async fn journal_gauge_follows_valkey_with_no_call_made() {
    let mut valkey = Valkey::start().await;
    let gateway = Gateway::start(&format!("journal: {{ valkey_url: '{}' }}", valkey.url())).await;
    let reads = async |value| (gateway.metric("baton_journal_up").await == Some(value)).then_some(());
    valkey.kill();
    eventually("the journal to be down", async || reads(0.).await).await;
    valkey.restart().await;
    eventually("the journal to be up", async || reads(1.).await).await;
}

#[tokio::test]
async fn each_delegation_logs_one_json_line_with_its_trace_id() {
    let tokens = Reply::sse([task("working")]).repeat(chunk("a").append(), 500).then([status("completed")]);
    let script = Script::new(Dialect::V1_0).on(Call::Stream, tokens);
    let agent = script.on(Call::Stream, Reply::error(-32603, "two\nlines")).start().await;
    let mut gateway = before(&agent.url()).start().await;
    let id = gateway.delegate(traced("hi", "01")).await.unwrap().id;
    gateway.delegate(traced("hi", "01")).await.unwrap_err();
    gateway.terminate().await;

    assert_eq!(gateway.logs().len(), gateway.process.stderr().lines().count());
    let lines: Vec<_> = gateway.logs().into_iter().filter(|line| line["trace_id"] == TRACE).collect();
    let [done, broken] = &lines[..] else { panic!("{lines:?}") };
    assert_eq!([&done["level"], &done["delegation_id"], &done["state"]], ["INFO", id.as_str(), "completed"]);
    assert_eq!([&broken["level"], &broken["reason"]], ["WARN", "AGENT_ERROR"]);
}
