//! The spans and metrics of a delegation's own lanes and tool calls.
//!
//! A nested delegation has an observer of its own. Its lane is never entered here, so neither are the lanes under it,
//! and their tool calls pass unseen.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use opentelemetry::global::BoxedSpan;
use opentelemetry::trace::{Span, SpanContext};

use super::cut;
use super::metrics::AgentMetrics;
use super::spans::{self, MAX_NAME, Spans};
use crate::proto::{Lane, ToolCall, ToolResult};

/// The most spans that one delegation keeps open. Past it a lane has no span, and a tool call no duration.
const MAX_OPEN: usize = 512;
/// A call with a longer id is not remembered.
const MAX_ID: usize = 1024;

pub(super) struct Lanes {
    pub(super) spans: Spans,
    metrics: Arc<AgentMetrics>,
    main: Watched,
    /// Settled lanes stay, since events may still come for them. `limits.lanes` bounds their number.
    others: HashMap<String, Watched>,
    open: usize,
}

struct Watched {
    /// What its tool calls nest under.
    context: SpanContext,
    span: Option<BoxedSpan>,
    settled: bool,
    calls: HashMap<String, OpenCall>,
}

struct OpenCall {
    tool: String,
    began: Instant,
    span: BoxedSpan,
}

impl Watched {
    fn new(context: SpanContext, span: Option<BoxedSpan>) -> Watched {
        Watched { context, span, settled: false, calls: HashMap::new() }
    }

    /// Gives up on its open calls, and tells how many there were.
    fn settle(&mut self, metrics: &AgentMetrics) -> usize {
        self.settled = true;
        let calls = std::mem::take(&mut self.calls);
        let count = calls.len();
        for call in calls.into_values() {
            metrics.tool_call(&call.tool, "unfinished", None, &self.context);
            spans::abandon(call.span);
        }
        count
    }
}

impl Lanes {
    pub(super) fn new(spans: Spans, metrics: Arc<AgentMetrics>, context: SpanContext) -> Lanes {
        Lanes { spans, metrics, main: Watched::new(context, None), others: HashMap::new(), open: 0 }
    }

    pub(super) fn lane(&mut self, lane: &Lane) {
        if !lane.delegation_id.is_empty() {
            return;
        }
        if !self.others.contains_key(&lane.id) {
            let Some(parent) = find(&mut self.main, &mut self.others, &lane.parent_id) else { return };
            let under = parent.calls.get(&lane.tool_call_id).map_or(&parent.context, |call| call.span.span_context());
            let span = (self.open < MAX_OPEN).then(|| self.spans.lane(lane, under));
            let context = span.as_ref().map_or(under, Span::span_context).clone();
            self.open += usize::from(span.is_some());
            self.others.insert(lane.id.clone(), Watched::new(context, span));
        }
        if let Some(watched) = self.others.get_mut(&lane.id).filter(|_| lane.state().is_settled()) {
            self.open -= watched.settle(&self.metrics);
            if let Some(span) = watched.span.take() {
                self.open -= 1;
                spans::end(span, lane.state(), "", "");
            }
        }
    }

    pub(super) fn settle_main(&mut self) {
        self.open -= self.main.settle(&self.metrics);
    }

    pub(super) fn tool_call(&mut self, lane_id: &str, call: &ToolCall) {
        let Some(lane) = find(&mut self.main, &mut self.others, lane_id) else { return };
        if self.open < MAX_OPEN && call.id.len() <= MAX_ID && !lane.calls.contains_key(&call.id) {
            let span = self.spans.tool_call(&call.id, &call.name, &call.arguments, &lane.context);
            let tool = cut(&call.name, MAX_NAME).to_owned();
            lane.calls.insert(call.id.clone(), OpenCall { tool, began: Instant::now(), span });
            self.open += 1;
        }
    }

    pub(super) fn tool_result(&mut self, lane_id: &str, result: &ToolResult) {
        let Some(lane) = find(&mut self.main, &mut self.others, lane_id) else { return };
        let verdict = if result.is_error { "error" } else { "ok" };
        let span = match lane.calls.remove(&result.id) {
            Some(call) => {
                self.open -= 1;
                self.metrics.tool_call(&call.tool, verdict, Some(call.began.elapsed()), &lane.context);
                call.span
            }
            // Its call was counted as unfinished when the lane settled.
            None if lane.settled => return,
            None => {
                self.metrics.tool_call(&result.name, verdict, None, &lane.context);
                self.spans.tool_call(&result.id, &result.name, "", &lane.context)
            }
        };
        self.spans.end_tool_call(span, result);
    }
}

fn find<'a>(main: &'a mut Watched, others: &'a mut HashMap<String, Watched>, id: &str) -> Option<&'a mut Watched> {
    if id.is_empty() { Some(main) } else { others.get_mut(id) }
}

impl Drop for Lanes {
    fn drop(&mut self) {
        for lane in self.others.values_mut().chain([&mut self.main]) {
            lane.settle(&self.metrics);
            if let Some(span) = lane.span.take() {
                spans::abandon(span);
            }
        }
    }
}
