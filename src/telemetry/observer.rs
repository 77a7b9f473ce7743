//! Follows one delegation's events. A token costs a few comparisons: no span, no log line and no allocation.

use std::sync::Arc;
use std::time::Instant;

use http::HeaderMap;
use opentelemetry::KeyValue;
use opentelemetry::global::BoxedSpan;
use opentelemetry::trace::{Span, SpanContext};

use super::lanes::Lanes;
use super::metrics::AgentMetrics;
use super::spans::{self, MAX_ERROR, MAX_NAME, Spans};
use super::{Beginning, context, cut};
use crate::error::Reason;
use crate::proto::{Event, Lane, Outcome, State, TaskStatus, activity, event::Kind};

const MAX_SPAN_EVENTS: u8 = 64;

/// Turns one delegation's events into spans, metrics and one log line. Dropping it ends whatever is still open.
pub(crate) struct Observer {
    context: SpanContext,
    metrics: Arc<AgentMetrics>,
    lanes: Lanes,
    /// Until the outcome. Background lanes go on after it.
    handoff: Option<Box<Handoff>>,
}

struct Handoff {
    delegation_id: String,
    agent: String,
    caller: String,
    user: String,
    parent_agent: String,
    endpoint: Option<Arc<str>>,
    began: Instant,
    taken_over: bool,
    /// It is counted as started only once it is sure not to be discarded.
    counted: bool,
    first_text_ms: Option<u64>,
    state: State,
    events: u64,
    span: Option<BoxedSpan>,
    span_events: u8,
}

impl Observer {
    pub(super) fn new(spans: Spans, metrics: Arc<AgentMetrics>, beginning: Beginning<'_>) -> Observer {
        let span = beginning.emit_span.then(|| spans.handoff(&beginning));
        let own = span.as_ref().map(Span::span_context).filter(|context| context.is_valid());
        let context = own.cloned().or(beginning.context).unwrap_or_else(context::fresh);
        metrics.in_flight.inc();
        let handoff = Handoff {
            delegation_id: beginning.delegation_id.to_owned(),
            agent: beginning.agent.to_owned(),
            caller: beginning.caller.to_owned(),
            user: beginning.user.to_owned(),
            parent_agent: beginning.parent_agent.to_owned(),
            endpoint: None,
            began: Instant::now(),
            taken_over: beginning.taken_over,
            counted: false,
            first_text_ms: None,
            state: State::Unspecified,
            events: 0,
            span,
            span_events: 0,
        };
        let lanes = Lanes::new(spans, metrics.clone(), context.clone());
        Observer { context, metrics, lanes, handoff: Some(Box::new(handoff)) }
    }

    /// 32 hex digits, even when nothing is exported.
    pub(crate) fn trace_id(&self) -> String {
        self.context.trace_id().to_string()
    }

    /// The context that the agent and nested delegations work under.
    pub(crate) fn traceparent(&self) -> String {
        context::traceparent(&self.context)
    }

    /// Adds `traceparent` and `tracestate` to a request for the agent.
    pub(crate) fn inject(&self, headers: &mut HeaderMap) {
        context::inject(&self.context, headers);
    }

    /// Whether tool calls and lanes that begin from now on get spans. They are counted either way.
    pub(crate) fn draw_lanes(&mut self, are_drawn: bool) {
        self.lanes.spans.are_lanes_drawn = are_drawn;
    }

    /// After a takeover, picks up the lanes that opened before it, given in the order that they opened.
    pub(crate) fn recall<'a>(&mut self, lanes: impl IntoIterator<Item = &'a Lane>, has_outcome: bool) {
        if has_outcome && let Some(mut handoff) = self.close() {
            handoff.count(&self.metrics);
        }
        lanes.into_iter().filter(|lane| !lane.state().is_settled()).for_each(|lane| self.lanes.lane(lane));
    }

    pub(crate) fn observe(&mut self, events: &[Event]) {
        self.metrics.events.inc_by(events.len() as u64);
        if let Some(handoff) = &mut self.handoff {
            handoff.count(&self.metrics);
            handoff.events += events.len() as u64;
        }
        for event in events {
            match &event.kind {
                Some(Kind::Lane(lane)) => self.lanes.lane(lane),
                Some(Kind::Task(task)) if event.lane_id.is_empty() => self.status(task.status.as_ref()),
                Some(Kind::StatusUpdate(update)) if event.lane_id.is_empty() => self.status(update.status.as_ref()),
                _ => {}
            }
            for activity in &event.activities {
                match &activity.kind {
                    Some(activity::Kind::Text(text)) if !text.text.is_empty() => self.text(),
                    Some(activity::Kind::ToolCall(call)) => self.lanes.tool_call(&event.lane_id, call),
                    Some(activity::Kind::ToolResult(result)) => self.lanes.tool_result(&event.lane_id, result),
                    _ => {}
                }
            }
            if let Some(outcome) = event.outcome() {
                self.end(outcome);
            }
        }
    }

    /// Notes where the work runs. The span and the log line name the last such endpoint.
    pub(crate) fn routed(&mut self, endpoint: Arc<str>) {
        if let Some(handoff) = &mut self.handoff {
            if handoff.endpoint.as_ref().is_some_and(|earlier| *earlier != endpoint) {
                handoff.note("moved");
            }
            handoff.endpoint = Some(endpoint);
        }
    }

    /// Notes that the agent's stream broke, and is being resumed.
    pub(crate) fn resuming(&mut self) {
        self.metrics.resumes.inc();
        if let Some(handoff) = &mut self.handoff {
            handoff.note("resuming");
        }
    }

    /// Notes that the task is being fetched because the agent sent a push notification.
    pub(crate) fn notified(&self) {
        self.metrics.push_wakeups.inc();
    }

    /// Forgets a handoff that never began, such as a retry that joined an earlier one.
    pub(crate) fn discard(mut self) {
        if let Some(mut span) = self.close().and_then(|handoff| handoff.span) {
            span.set_attribute(KeyValue::new(spans::DISCARDED, true));
        }
    }

    fn close(&mut self) -> Option<Box<Handoff>> {
        self.handoff.take().inspect(|_| _ = self.metrics.in_flight.dec())
    }

    fn status(&mut self, status: Option<&TaskStatus>) {
        if let (Some(handoff), Some(status)) = (&mut self.handoff, status) {
            handoff.enter(status.state());
        }
    }

    fn text(&mut self) {
        let Some(handoff) = &mut self.handoff else { return };
        if handoff.first_text_ms.is_some() || handoff.taken_over {
            return;
        }
        let after = handoff.began.elapsed();
        handoff.first_text_ms = Some(after.as_millis() as u64);
        self.metrics.first_text(after, &self.context);
        if let Some(span) = &mut handoff.span {
            span.set_attribute(KeyValue::new("gen_ai.response.time_to_first_chunk", after.as_secs_f64()));
        }
    }

    fn end(&mut self, outcome: &Outcome) {
        let Some(mut handoff) = self.close() else { return };
        let took = handoff.began.elapsed();
        let broken = outcome.error.as_ref().filter(|error| error.code != 0);
        let reason = broken.map(|error| Reason::named(&error.reason).unwrap_or(Reason::Internal).name());
        // After a takeover only the last stretch of the time is known.
        self.metrics.ended(outcome, reason.unwrap_or_default(), (!handoff.taken_over).then_some(took), &self.context);
        self.lanes.settle_main();
        handoff.enter(outcome.state());
        if let Some(span) = handoff.take_span() {
            self.lanes.spans.end_handoff(span, outcome);
        }
        macro_rules! log {
            ($level:ident) => {
                tracing::$level!(
                    trace_id = %self.context.trace_id(),
                    span_id = %self.context.span_id(),
                    delegation_id = handoff.delegation_id,
                    agent = handoff.agent,
                    caller = some(&handoff.caller),
                    user = some(&handoff.user),
                    parent_agent = some(&handoff.parent_agent),
                    endpoint = handoff.endpoint.as_deref(),
                    task_id = some(cut(&outcome.task_id, MAX_NAME)),
                    state = outcome.state().label(),
                    reason,
                    error = broken.map(|error| cut(&error.message, MAX_ERROR)),
                    duration_ms = took.as_millis() as u64,
                    first_text_ms = handoff.first_text_ms,
                    events = handoff.events,
                    skipped_events = Some(outcome.skipped_events).filter(|count| *count > 0),
                    "delegation ended"
                )
            };
        }
        if broken.is_some() { log!(warn) } else { log!(info) }
    }
}

fn some(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

impl Handoff {
    fn take_span(&mut self) -> Option<BoxedSpan> {
        let mut span = self.span.take()?;
        if let Some(endpoint) = self.endpoint.clone().filter(|_| span.is_recording()) {
            span.set_attribute(KeyValue::new("baton.endpoint", endpoint));
        }
        Some(span)
    }

    fn count(&mut self, metrics: &AgentMetrics) {
        match std::mem::replace(&mut self.counted, true) {
            true => {}
            false if self.taken_over => _ = metrics.takeovers.inc(),
            false => metrics.started(&self.caller, &self.parent_agent),
        }
    }

    fn enter(&mut self, state: State) {
        if state != self.state && state != State::Unspecified {
            self.state = state;
            self.note(state.label());
        }
    }

    fn note(&mut self, name: &'static str) {
        if let Some(span) = self.span.as_mut().filter(|_| self.span_events < MAX_SPAN_EVENTS) {
            self.span_events += 1;
            span.add_event(name, Vec::new());
        }
    }
}

impl Drop for Observer {
    /// Detached work that is handed over has its outcome elsewhere, and is counted there.
    fn drop(&mut self) {
        let Some(mut handoff) = self.close() else { return };
        handoff.count(&self.metrics);
        if let Some(span) = handoff.take_span() {
            spans::abandon(span);
        }
        tracing::info!(
            trace_id = %self.context.trace_id(),
            delegation_id = handoff.delegation_id,
            agent = handoff.agent,
            "delegation left unfinished"
        );
    }
}
