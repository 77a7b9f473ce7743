//! One call of a tool, and what it gives.

use futures_util::StreamExt;
use http::HeaderMap;
use serde_json::Value;
use tokio::sync::mpsc::Sender;

use super::SubAgentContext;
use crate::engine::{Engine, Origin};
use crate::error::{Error, Reason, Result};
use crate::payload::Shared;
use crate::proto::stream_call_tool_response::Kind;
use crate::proto::{CallToolRequest, CallToolResponse, Decision, Event, Outcome, Parent};
use crate::telemetry::TRACE_HEADERS;
use crate::tools::arguments::holds_object;
use crate::tools::{self, Relay};

/// A model's call of a tool, for [`ToolRegistry::call`](super::ToolRegistry::call).
///
/// ```
/// # let incoming = http::HeaderMap::new();
/// let (events, received) = tokio::sync::mpsc::channel(64);
/// let call = baton::ToolCall::new("plan_trip", serde_json::json!({"city": "Oslo"}))
///     .id("call_1")
///     .on_behalf_of(&incoming)
///     .relay_to(events);
/// ```
#[derive(Clone, Debug)]
pub struct ToolCall {
    pub(super) name: String,
    pub(super) arguments: Value,
    pub(super) context: SubAgentContext,
    /// The trace context and baggage to pass on.
    pub(super) headers: HeaderMap,
    pub(super) events: Option<Sender<Event>>,
    /// A decision, and the task and context ids that it is for.
    pub(super) deciding: Option<(Decision, String, String)>,
}

impl ToolCall {
    /// A call of the tool with this name. A string that holds a JSON object, as OpenAI's APIs give it, is that object.
    pub fn new(name: impl Into<String>, arguments: Value) -> Self {
        let quoted = arguments.as_str().filter(|text| holds_object(text));
        let arguments = quoted.and_then(|json| serde_json::from_str(json).ok()).unwrap_or(arguments);
        let (context, headers) = Default::default();
        ToolCall { name: name.into(), arguments, context, headers, events: None, deciding: None }
    }

    /// A call that approves or denies what the tool's earlier call, which ended with `asked`, waits for.
    pub fn deciding(name: impl Into<String>, asked: &Outcome, mut decision: Decision) -> Self {
        if decision.call_ids.is_empty() {
            let waiting = asked.input_request.iter().flat_map(|request| &request.approvals);
            decision.call_ids = waiting.map(|call| call.id.clone()).collect();
        }
        let deciding = Some((decision, asked.task_id.clone(), asked.context_id.clone()));
        ToolCall { deciding, ..ToolCall::new(name, Value::Null) }
    }

    /// Sets the model's id for the call.
    #[must_use]
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.context.tool_call_id = id.into();
        self
    }

    /// Names the agent that is making the call, and the task that it is working on, for a [`SubAgentContext`].
    #[must_use]
    pub fn made_by(mut self, agent_name: impl Into<String>, task_id: impl Into<String>) -> Self {
        (self.context.agent_name, self.context.task_id) = (agent_name.into(), task_id.into());
        self
    }

    /// Passes on the `traceparent`, `tracestate` and `baggage` of the request that your program is serving, and none of
    /// its other headers. Without them, the call joins the trace of the current `tracing` span.
    #[must_use]
    pub fn on_behalf_of(mut self, incoming: &HeaderMap) -> Self {
        let passed = incoming.iter().filter(|(name, _)| TRACE_HEADERS.contains(&name.as_str()));
        self.headers = passed.map(|(name, value)| (name.clone(), value.clone())).collect();
        self
    }

    /// Sends the sub-agent's events here as they come. Background lanes go on sending after the call has returned.
    ///
    /// A full channel holds the call back, so read it while you await the call. A closed one is ignored.
    #[must_use]
    pub fn relay_to(mut self, events: Sender<Event>) -> Self {
        self.events = Some(events);
        self
    }

    /// Carries the call out as every door of a gateway does.
    pub(super) async fn run(self, engine: &Engine, more_headers: HeaderMap) -> Result<ToolOutput> {
        let mut origin = Origin { headers: self.headers, ..Origin::default() };
        origin.options.headers = more_headers;
        origin.options.inherit_token = true;
        let mut request = CallToolRequest {
            name: self.name,
            arguments: self.arguments.to_string(),
            parent: Some(Parent { tool_call_id: self.context.tool_call_id, ..Parent::default() }),
            ..CallToolRequest::default()
        };
        if let Some((decision, task_id, context_id)) = self.deciding {
            (request.decision, request.task_id, request.context_id) = (Some(decision), task_id, context_id);
            request.arguments.clear();
        }

        let Some(events) = self.events else {
            return ToolOutput::read(tools::call(engine, origin, request).await?.into_whole());
        };
        let caller = origin.caller.clone();
        let mut relay = tools::stream(engine, origin, request).await?;
        loop {
            match Box::pin(relay.advance(engine, &caller)).await?.into_whole() {
                Kind::Event(event) => drop(events.send(event).await),
                Kind::Response(response) => {
                    tokio::spawn(relay_background(relay, events));
                    return ToolOutput::read(response);
                }
            }
        }
    }
}

async fn relay_background(mut relay: Relay, events: Sender<Event>) {
    while let Some(Ok(message)) = relay.next().await.map(|next| next.map(Shared::into_whole)) {
        if let Some(Kind::Event(event)) = message.kind
            && events.send(event).await.is_err()
        {
            return;
        }
    }
}

/// What a tool gave.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ToolOutput {
    /// What to give the model. An agent's question comes as an object that says how to answer it.
    pub value: Value,
    /// The agent or the local tool failed; `value` says why.
    pub is_error: bool,
    /// How the agent's turn ended, with its files. `None` for a local tool, and for one with an adapter of its own.
    pub outcome: Option<Outcome>,
}

impl ToolOutput {
    /// The value as the text of a tool message: a string as it is, and anything else as JSON.
    pub fn text(&self) -> String {
        self.value.as_str().map_or_else(|| self.value.to_string(), str::to_owned)
    }

    pub(super) fn of(value: Value, is_error: bool) -> ToolOutput {
        ToolOutput { value, is_error, outcome: None }
    }

    fn read(response: CallToolResponse) -> Result<ToolOutput> {
        let unfit =
            |error| Error::new(Reason::BadReply, format!("the agent's data does not fit a JSON value: {error}"));
        let value = serde_json::from_str(&response.result).map_err(unfit)?;
        Ok(ToolOutput { value, is_error: response.is_error, outcome: response.outcome })
    }
}
