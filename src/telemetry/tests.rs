use std::sync::{LazyLock, Once};

use opentelemetry::trace::{SpanId, Status};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use parking_lot::Mutex;

use super::*;
use crate::proto::{Activity, Event, Lane, Outcome, Part, State, ToolCall, ToolResult, activity, event::Kind};

static EXPORTED: LazyLock<Mutex<Vec<SpanData>>> = LazyLock::new(Mutex::default);

#[derive(Debug)]
struct Keep;

impl SpanExporter for Keep {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        EXPORTED.lock().extend(batch);
        Ok(())
    }
}

/// Begins a handoff under the program's own provider, which is installed after the engine's telemetry is made.
fn begin(telemetry: &Telemetry, text: &str) -> Observer {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        opentelemetry::global::set_tracer_provider(SdkTracerProvider::builder().with_simple_exporter(Keep).build());
    });
    telemetry.begin(Beginning {
        delegation_id: "d",
        agent: "a",
        url: Some(&"http://user:password@a:3000".parse().unwrap()),
        caller: "",
        user: "",
        parent_agent: "",
        context: None,
        emit_span: true,
        taken_over: false,
        message: &Message { parts: vec![Part::text(text)], ..Message::default() },
    })
}

/// The spans and the metrics that these events give.
fn run(record_content: bool, text: &str, events: &[Event]) -> (Vec<SpanData>, String) {
    let telemetry = Telemetry::new(&TelemetryConfig { record_content, ..TelemetryConfig::default() });
    let mut observer = begin(&telemetry, text);
    let trace_id = observer.trace_id();
    observer.observe(events);
    drop(observer);
    let spans = EXPORTED.lock().extract_if(.., |span| span.span_context.trace_id().to_string() == trace_id).collect();
    (spans, telemetry.render(&Default::default()))
}

fn tree(spans: &[SpanData], parent: SpanId) -> String {
    let children = spans.iter().filter(|span| span.parent_span_id == parent);
    let mut drawn: Vec<_> =
        children.map(|span| format!("{}({})", span.name, tree(spans, span.span_context.span_id()))).collect();
    drawn.sort();
    drawn.join(" ")
}

fn doing(lane: &str, kind: activity::Kind) -> Event {
    Event { lane_id: lane.into(), activities: vec![Activity { kind: Some(kind) }], ..Event::default() }
}

fn call(lane: &str, tool: &str) -> Event {
    doing(lane, activity::Kind::ToolCall(ToolCall { id: tool.into(), name: tool.into(), arguments: "\"in\"".into() }))
}

fn result(lane: &str, tool: &str) -> Event {
    doing(lane, activity::Kind::ToolResult(ToolResult { id: tool.into(), name: tool.into(), ..Default::default() }))
}

fn lane(id: &str, parent: &str, nested: bool, state: State) -> Event {
    let lane = Lane {
        id: id.into(),
        parent_id: parent.into(),
        name: id.into(),
        state: state.into(),
        tool_call_id: id.into(),
        delegation_id: if nested { id.into() } else { String::new() },
        ..Lane::default()
    };
    Event { lane_id: id.into(), kind: Some(Kind::Lane(lane)), ..Event::default() }
}

fn outcome(state: State, text: &str) -> Event {
    let outcome = Outcome { state: state.into(), text: text.into(), ..Outcome::default() };
    Event { kind: Some(Kind::Outcome(Box::new(outcome))), ..Event::default() }
}

#[test]
fn lane_nests_under_its_call_and_may_outlive_the_handoff() {
    let events = [
        call("", "sub"),
        lane("sub", "", false, State::Working),
        result("", "sub"),
        outcome(State::Completed, ""),
        call("sub", "grep"),
        result("sub", "grep"),
        lane("sub", "", false, State::Failed),
    ];
    let (spans, _) = run(false, "", &events);
    let expected = "invoke_agent a(execute_tool sub(invoke_agent sub(execute_tool grep())))";
    assert_eq!(tree(&spans, SpanId::INVALID), expected);
    assert_eq!(spans.last().unwrap().status, Status::error(""));
}

#[test]
fn nested_delegation_is_left_to_its_own_observer() {
    let events = [
        lane("child", "", true, State::Working),
        call("child", "grep"),
        result("child", "grep"),
        lane("inner", "child", false, State::Working),
        call("inner", "grep"),
        Event { lane_id: "child".into(), ..outcome(State::Failed, "") },
        outcome(State::Completed, ""),
    ];
    let (spans, metrics) = run(false, "", &events);
    assert_eq!(tree(&spans, SpanId::INVALID), "invoke_agent a()");
    assert!(!metrics.contains("grep"));
    assert!(metrics.contains("baton_handoffs_total{agent=\"a\",state=\"completed\",reason=\"\"} 1"), "{metrics}");
}

#[test]
fn late_result_does_not_count_its_call_again() {
    let (spans, metrics) = run(false, "", &[call("", "grep"), outcome(State::Canceled, ""), result("", "grep")]);
    assert_eq!(spans.len(), 2);
    let counted: Vec<_> = metrics.lines().filter(|line| line.starts_with("baton_tool_calls_total")).collect();
    assert_eq!(counted, ["baton_tool_calls_total{agent=\"a\",tool=\"grep\",result=\"unfinished\"} 1"]);
}

#[test]
fn endless_tools_give_bounded_spans_and_labels() {
    let events: Vec<_> = (0..2000).map(|index| call("", &format!("tool{index}"))).collect();
    let (spans, metrics) = run(false, "", &events);
    assert_eq!(spans.len(), 513);
    assert_eq!(metrics.lines().filter(|line| line.starts_with("baton_tool_calls_total")).count(), 101);
    assert!(metrics.contains("baton_handoffs_in_flight{agent=\"a\"} 0"));
}

#[test]
fn content_is_recorded_only_on_opt_in_and_is_cut() {
    let long = "é private".repeat(100_000);
    let events = [call("", "grep"), outcome(State::Completed, &long)];
    let shown = |record| format!("{:?}", run(record, &long, &events).0);
    let (without, with) = (shown(false), shown(true));
    assert!(!without.contains("private") && !without.contains("arguments"));
    assert!(with.contains("private") && with.contains("gen_ai.tool.call.arguments") && !with.contains("password"));
    assert!(with.len() < 48 << 10);
}

#[test]
fn discarded_handoff_is_not_counted() {
    let telemetry = Telemetry::new(&TelemetryConfig::default());
    begin(&telemetry, "").discard();
    let metrics = telemetry.render(&Default::default());
    assert!(!metrics.contains("baton_handoffs_started_total") && metrics.contains("in_flight{agent=\"a\"} 0"));
}
