//! Traces, metrics and logs. They are drawn from a delegation's events, and nothing else depends on them.

pub(crate) mod audit;
mod content;
mod context;
#[cfg(feature = "server")]
mod exporters;
mod lanes;
mod load;
#[cfg(feature = "server")]
mod logs;
mod memory;
mod metrics;
mod observer;
#[cfg(feature = "server")]
mod otlp;
mod reads;
mod refusals;
mod spans;
mod spend;

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use http::HeaderMap;
use opentelemetry::trace::SpanContext;

pub(crate) use self::context::{TRACE_HEADERS, context_in, current_context, inject, parse_traceparent};
#[cfg(feature = "server")]
pub(crate) use self::exporters::Exporters;
pub(crate) use self::load::{Load, OpenQuestions, QuotaLoad};
use self::metrics::Metrics;
pub(crate) use self::observer::Observer;
pub(crate) use self::reads::{AuditedReads, View};
pub(crate) use self::refusals::refused;
use self::spans::Spans;
use crate::config::TelemetryConfig;
use crate::error::Reason;
use crate::journal::{Closing, Record};
use crate::memory::Budget;
use crate::proto::{Message, QuestionState};
use crate::spend::Spend;

/// Whether the process has set up an exporter of spans.
static EXPORTS_SPANS: AtomicBool = AtomicBool::new(false);

/// One engine's tracer and metrics.
pub(crate) struct Telemetry {
    metrics: Metrics,
    record_content: bool,
    memory: OnceLock<Budget>,
}

/// How a handoff begins.
pub(crate) struct Beginning<'a> {
    pub(crate) delegation_id: &'a str,
    pub(crate) agent: &'a str,
    /// The agent's URL, if the config still has it.
    pub(crate) url: Option<&'a url::Url>,
    /// The caller's configured name. Empty for callers with no identity.
    pub(crate) caller: &'a str,
    /// The end user. Empty if there is none.
    pub(crate) user: &'a str,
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

impl Telemetry {
    pub(crate) fn new(config: &TelemetryConfig) -> Telemetry {
        Telemetry { metrics: Metrics::new(), record_content: config.record_content, memory: OnceLock::new() }
    }

    pub(crate) fn begin(&self, beginning: Beginning<'_>) -> Observer {
        // The tracer is looked up each time, since a program may install its provider after making the engine.
        let spans = Spans::global(self.record_content);
        Observer::new(spans, self.metrics.agent(beginning.agent), beginning)
    }

    /// Whether the work of a request with these headers gets spans in its caller's trace.
    pub(crate) fn joins_trace(&self, headers: &HeaderMap) -> bool {
        EXPORTS_SPANS.load(Relaxed) && context_in(headers).is_some_and(|context| context.is_sampled())
    }

    /// Counts a request that was turned away before it became a delegation. `agent` is empty unless it is configured.
    pub(crate) fn refused(&self, agent: &str, reason: Reason) {
        self.metrics.refused(agent, reason);
    }

    /// Counts a task that the gateway set out to stop: the agent confirmed it, or the gateway gave up.
    pub(crate) fn remote_cancel_ended(&self, agent: &str, is_confirmed: bool) {
        let metrics = self.metrics.agent(agent);
        if is_confirmed { &metrics.confirmed_cancels } else { &metrics.failed_cancels }.inc();
    }

    /// Draws the wait that a question has had, and counts how it ended.
    pub(crate) fn question_closed(&self, asked: &Record, closing: &Closing) {
        let result = match closing.state() {
            QuestionState::Withdrawn => "withdrawn",
            QuestionState::Expired => "expired",
            _ => "answered",
        };
        self.metrics.agent(&asked.delegation.agent).question_closed(result);
        Spans::global(self.record_content).wait(asked, result, &closing.resolution.clone().unwrap_or_default());
    }

    /// Counts an attached delegation that was copied to the durable store, or could not be.
    pub(crate) fn attached_kept(&self, is_kept: bool) {
        self.metrics.attached_kept(is_kept);
    }

    /// Counts what is entered in the ledger.
    pub(crate) fn spent(&self, caller: &str, agent: &str, spend: &Spend) {
        self.metrics.spend.count(caller, agent, spend);
    }

    /// Counts a change of the config file that was applied, or refused.
    pub(crate) fn reloaded(&self, ok: bool) {
        self.metrics.reloaded(ok);
    }

    /// Starts these agents' series at zero, so that a rate shows their first handoff too.
    pub(crate) fn expect<'a>(&self, agents: impl IntoIterator<Item = &'a String>) {
        agents.into_iter().for_each(|agent| _ = self.metrics.agent(agent));
    }

    /// Notes whether the durable store answered when it was last asked.
    pub(crate) fn journal_answered(&self, ok: bool) {
        self.metrics.journal_up.set(ok.into());
    }

    /// Adds this budget's use to the metrics.
    pub(crate) fn report_memory(&self, budget: &Budget) {
        self.memory.get_or_init(|| budget.clone());
    }

    /// The metrics, in the OpenMetrics text format.
    pub(crate) fn render(&self, load: &Load<'_>) -> String {
        let mut current = load.registry();
        self.memory.get().into_iter().for_each(|budget| memory::register(&mut current, &budget.usage()));
        self.metrics.render(&current)
    }
}

/// The start of a text whose length an agent or a caller chose.
fn cut(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

#[cfg(test)]
#[cfg(feature = "server")]
mod tests;
