//! The spans and their attributes, after the OpenTelemetry GenAI conventions (v1.41) and OpenInference.

use std::time::SystemTime;

use opentelemetry::global::{self, BoxedSpan, BoxedTracer};
use opentelemetry::trace::noop::NoopTracer;
use opentelemetry::trace::{Span, SpanBuilder, SpanContext, SpanKind, Status, TraceContextExt, Tracer};
use opentelemetry::{Context, InstrumentationScope, KeyValue};

use super::{Beginning, content, cut, parse_traceparent};
use crate::journal::Record;
use crate::proto::{Lane, Outcome, Resolution, State, ToolResult};

/// Marks the span of a handoff that never began. A span cannot be taken back, so the exporter leaves it out.
pub(super) const DISCARDED: &str = "baton.discarded";
/// The longest name or id from an agent that is kept.
pub(super) const MAX_NAME: usize = 128;
pub(super) const MAX_ERROR: usize = 1024;

pub(super) struct Spans {
    tracer: BoxedTracer,
    record_content: bool,
    /// False if the agent draws its tool calls and lanes itself, as a gateway in front of it does.
    pub(super) are_lanes_drawn: bool,
}

fn name(key: &'static str, value: &str) -> KeyValue {
    KeyValue::new(key, cut(value, MAX_NAME).to_owned())
}

impl Spans {
    pub(super) fn global(record_content: bool) -> Spans {
        let scope = InstrumentationScope::builder("baton").with_version(env!("CARGO_PKG_VERSION")).build();
        Spans { tracer: global::tracer_with_scope(scope), record_content, are_lanes_drawn: true }
    }

    /// `known` attributes are there for the sampler to see.
    fn start(&self, title: String, kind: SpanKind, parent: Option<&SpanContext>, known: Vec<KeyValue>) -> BoxedSpan {
        let parent = parent.map_or_else(Context::new, |parent| Context::new().with_remote_span_context(parent.clone()));
        let is_lanes = kind == SpanKind::Internal;
        let builder = SpanBuilder { span_kind: Some(kind), attributes: Some(known), ..SpanBuilder::from_name(title) };
        if is_lanes && !self.are_lanes_drawn {
            return BoxedTracer::new(Box::new(NoopTracer::new())).build_with_context(builder, &parent);
        }
        self.tracer.build_with_context(builder, &parent)
    }

    fn agent(
        &self,
        agent: &str,
        kind: SpanKind,
        parent: Option<&SpanContext>,
        more: impl IntoIterator<Item = KeyValue>,
    ) -> BoxedSpan {
        let mut known = Vec::with_capacity(16);
        known.extend([
            KeyValue::new("gen_ai.operation.name", "invoke_agent"),
            KeyValue::new("gen_ai.provider.name", "a2a"),
            KeyValue::new("openinference.span.kind", "AGENT"),
            name("gen_ai.agent.name", agent),
        ]);
        known.extend(more);
        self.start(["invoke_agent", cut(agent, MAX_NAME)].join(" ").trim_end().to_owned(), kind, parent, known)
    }

    pub(super) fn handoff(&self, beginning: &Beginning<'_>) -> BoxedSpan {
        let server = beginning.url.and_then(|url| url.host_str().zip(url.port_or_known_default()));
        let server = server.into_iter().flat_map(|(host, port)| {
            [KeyValue::new("server.address", host.to_owned()), KeyValue::new("server.port", i64::from(port))]
        });
        let mut span = self.agent(beginning.agent, SpanKind::Client, beginning.context.as_ref(), server);
        if span.is_recording() {
            span.set_attribute(name("baton.delegation.id", beginning.delegation_id));
            set_names(&mut span, [("baton.caller", beginning.caller), ("baton.parent_agent", beginning.parent_agent)]);
            if !beginning.user.is_empty() {
                span.set_attribute(KeyValue::new("user.id", beginning.user.to_owned()));
            }
            if beginning.taken_over {
                span.set_attribute(KeyValue::new("baton.taken_over", true));
            }
            if self.record_content {
                span.set_attributes(content::input(beginning.message));
            }
        }
        span
    }

    pub(super) fn end_handoff(&self, mut span: BoxedSpan, outcome: &Outcome) {
        if !span.is_recording() {
            return;
        }
        let (task, context) = (outcome.task_id.as_str(), outcome.context_id.as_str());
        set_names(&mut span, [("baton.task.id", task), ("gen_ai.conversation.id", context), ("session.id", context)]);
        if let Some(usage) = &outcome.usage {
            span.set_attribute(KeyValue::new("gen_ai.usage.input_tokens", i64::from(usage.input_tokens)));
            span.set_attribute(KeyValue::new("gen_ai.usage.output_tokens", i64::from(usage.output_tokens)));
        }
        if outcome.skipped_events > 0 {
            span.set_attribute(KeyValue::new("baton.skipped_events", i64::from(outcome.skipped_events)));
        }
        if self.record_content {
            span.set_attributes(content::output(outcome));
        }
        match &outcome.error {
            Some(error) if error.code != 0 => end(span, outcome.state(), &error.reason, &error.message),
            // The words of an agent's verdict are content.
            Some(error) if self.record_content => end(span, outcome.state(), "", &error.message),
            _ => end(span, outcome.state(), "", ""),
        }
    }

    /// A question's wait is drawn when it is over, since no one process need have seen all of it.
    pub(super) fn wait(&self, asked: &Record, result: &'static str, resolution: &Resolution) {
        let time = |time: Option<prost_types::Timestamp>| SystemTime::try_from(time?).ok();
        let (Some(parent), Some(began)) = (parse_traceparent(&asked.traceparent), time(asked.asked_at)) else { return };
        let agent = &asked.delegation.agent;
        let builder = SpanBuilder::from_name(format!("wait_for_answer {agent}")).with_start_time(began);
        let mut span = self.tracer.build_with_context(builder, &Context::new().with_remote_span_context(parent));
        set_names(
            &mut span,
            [
                ("gen_ai.agent.name", agent),
                ("baton.delegation.id", asked.id()),
                ("baton.question.state", result),
                ("baton.caller", &resolution.caller),
            ],
        );
        span.end_with_timestamp(time(resolution.time).unwrap_or_else(SystemTime::now).max(began));
    }

    pub(super) fn lane(&self, lane: &Lane, parent: &SpanContext) -> BoxedSpan {
        let more = [name("baton.lane.id", &lane.id), KeyValue::new("baton.lane.background", lane.background)];
        self.agent(&lane.name, SpanKind::Internal, Some(parent), more)
    }

    pub(super) fn tool_call(&self, id: &str, tool: &str, arguments: &str, parent: &SpanContext) -> BoxedSpan {
        let known = vec![
            KeyValue::new("gen_ai.operation.name", "execute_tool"),
            KeyValue::new("openinference.span.kind", "TOOL"),
            name("gen_ai.tool.name", tool),
            name("tool.name", tool),
            name("gen_ai.tool.call.id", id),
        ];
        let mut span =
            self.start(["execute_tool", cut(tool, MAX_NAME)].join(" "), SpanKind::Internal, Some(parent), known);
        if self.record_content && !arguments.is_empty() && span.is_recording() {
            span.set_attributes(content::arguments(arguments));
        }
        span
    }

    pub(super) fn end_tool_call(&self, mut span: BoxedSpan, result: &ToolResult) {
        if self.record_content && !result.result.is_empty() && span.is_recording() {
            span.set_attributes(content::result(&result.result));
        }
        if result.is_error {
            span.set_attribute(KeyValue::new("error.type", "tool_error"));
            span.set_status(Status::error(""));
        }
        span.end();
    }
}

fn set_names<const N: usize>(span: &mut BoxedSpan, names: [(&'static str, &str); N]) {
    span.set_attributes(names.into_iter().filter(|(_, value)| !value.is_empty()).map(|(key, value)| name(key, value)));
}

/// Ends a handoff's or a lane's span. A question or a cancellation is no error.
pub(super) fn end(mut span: BoxedSpan, state: State, reason: &str, message: &str) {
    span.set_attribute(KeyValue::new("baton.state", state.label()));
    if matches!(state, State::Failed | State::Rejected) {
        span.set_attribute(name("error.type", if reason.is_empty() { state.label() } else { reason }));
        span.set_status(Status::error(cut(message, MAX_ERROR).to_owned()));
    }
    span.end();
}

/// Ends a span whose own end was never seen.
pub(super) fn abandon(mut span: BoxedSpan) {
    span.set_attribute(KeyValue::new("baton.state", "unfinished"));
    span.end();
}
