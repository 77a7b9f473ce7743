//! Traces, metrics and logs. They are drawn from a delegation's events, and nothing else depends on them.

use http::HeaderMap;
use opentelemetry::trace::SpanContext;

use crate::config::TelemetryConfig;
use crate::error::{Reason, Result};
use crate::proto::{Event, Message};

/// The trace context that came with a request.
pub(crate) fn context_in(_headers: &HeaderMap) -> Option<SpanContext> {
    todo!()
}

/// The context that a `traceparent` value names.
pub(crate) fn parse_traceparent(_traceparent: &str) -> Option<SpanContext> {
    todo!()
}

/// The context of the `tracing` span that the caller is in, for programs that use Baton as a library.
pub(crate) fn current_context() -> Option<SpanContext> {
    todo!()
}

/// The process's log and span exporters.
#[cfg(feature = "server")]
pub(crate) struct Exporters;

#[cfg(feature = "server")]
impl Exporters {
    /// Sets up JSON logs on standard error if `logs`, and OTLP as the `OTEL_*` variables say. Must be called inside a
    /// runtime.
    pub(crate) fn install(_logs: bool) -> Result<Exporters> {
        todo!()
    }

    /// Sends the spans that are still buffered, waiting a few seconds at most.
    pub(crate) async fn flush(self) {
        todo!()
    }
}

/// One engine's tracer and metrics.
pub(crate) struct Telemetry;

/// How a handoff begins.
pub(crate) struct Beginning<'a> {
    pub(crate) delegation_id: &'a str,
    pub(crate) agent: &'a str,
    /// The agent's configured URL.
    pub(crate) url: &'a url::Url,
    /// The caller's configured name. Empty for callers with no identity.
    pub(crate) caller: &'a str,
    /// The agent of the parent delegation. Empty if there is none.
    pub(crate) parent_agent: &'a str,
    /// The span to nest under. With none, a new trace begins.
    pub(crate) context: Option<SpanContext>,
    /// If false there is no handoff span, and `context` itself is passed on.
    pub(crate) emit_span: bool,
    /// The work is being taken over, after a restart or from another replica.
    pub(crate) taken_over: bool,
    pub(crate) message: &'a Message,
}

#[allow(unused_variables)]
impl Telemetry {
    pub(crate) fn new(config: &TelemetryConfig) -> Telemetry {
        todo!()
    }

    pub(crate) fn begin(&self, beginning: Beginning<'_>) -> Observer {
        todo!()
    }

    /// Counts a request that was turned away before it became a delegation. `agent` is empty unless it is configured.
    pub(crate) fn refused(&self, agent: &str, reason: Reason) {
        todo!()
    }

    /// The metrics, in the OpenMetrics text format.
    pub(crate) fn render(&self) -> String {
        todo!()
    }
}

/// Turns one delegation's events into spans, metrics and one log line. Dropping it ends whatever is still open.
pub(crate) struct Observer;

#[allow(unused_variables)]
impl Observer {
    /// 32 hex digits, even when nothing is exported.
    pub(crate) fn trace_id(&self) -> String {
        todo!()
    }

    /// The context that the agent and nested delegations work under.
    pub(crate) fn traceparent(&self) -> String {
        todo!()
    }

    /// Adds `traceparent` and `tracestate` to a request for the agent.
    pub(crate) fn inject(&self, headers: &mut HeaderMap) {
        todo!()
    }

    pub(crate) fn observe(&mut self, events: &[Event]) {
        todo!()
    }

    /// Notes that the agent's stream broke, and is being resumed.
    pub(crate) fn resuming(&mut self) {
        todo!()
    }

    /// Forgets a handoff that never began, such as a retry that joined an earlier one.
    pub(crate) fn discard(self) {
        todo!()
    }
}
