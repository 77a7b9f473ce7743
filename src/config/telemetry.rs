//! `telemetry`: what the `OTEL_*` variables do not cover.

use serde::Deserialize;
use url::Url;

use super::check::{Checked, Key};

/// What is recorded.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct TelemetryConfig {
    /// Put messages, answers, tool arguments and tool results in spans.
    pub(crate) record_content: bool,
    /// A link to a trace in the trace backend, with `{trace_id}` in place of the id.
    pub(crate) trace_url: Option<String>,
}

impl TelemetryConfig {
    pub(super) fn check(&self, key: &Key) -> Checked {
        let Some(link) = &self.trace_url else { return Ok(()) };
        let key = || key.at("trace_url");
        key().require(link.contains("{trace_id}"), "must hold {trace_id} where the trace's id goes")?;
        key().http_url(&Url::parse(link).map_err(|error| key().problem(format!("is not a URL: {error}")))?)
    }
}
