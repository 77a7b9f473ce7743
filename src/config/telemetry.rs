//! `telemetry`: what the `OTEL_*` variables do not cover.

use serde::Deserialize;

/// What is recorded.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct TelemetryConfig {
    /// Put messages, answers, tool arguments and tool results in spans.
    pub(crate) record_content: bool,
    /// A link to a trace in the trace backend, with `{trace_id}` in place of the id.
    pub(crate) trace_url: Option<String>,
}
