//! A turn as the events of a run, in the order that clients verify: whatever starts also ends, once. No I/O.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use serde::Serialize;
use serde_json::{Value, json};

use super::calls::{Calls, Open};
use crate::api::chat::{Ending, Prose, Shown, Voice, What};
use crate::proto::{Lane, Outcome, State, ToolCall, ToolResult};
use crate::sse;

pub(super) struct Run {
    thread_id: String,
    run_id: String,
    /// Empty if the run starts no turn.
    delegation_id: String,
    /// How many ids have been made.
    ids: u64,
    /// The main lane's open message.
    main: Option<Message>,
    messages: BTreeMap<String, Option<Message>>,
    /// Each lane that has started, and whether it is still open.
    lanes: BTreeMap<String, bool>,
    calls: Calls,
}

struct Message {
    id: String,
    voice: Voice,
}

/// An event about a message or a tool call. Fields that are empty are left out.
#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Step<'a> {
    r#type: &'static str,
    #[serde(skip_serializing_if = "str::is_empty")]
    message_id: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    tool_call_id: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_call_name: Option<&'a str>,
    #[serde(skip_serializing_if = "str::is_empty")]
    role: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    delta: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    content: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    metadata: Option<&'a Value>,
    #[serde(skip_serializing_if = "str::is_empty")]
    subagent_run_id: &'a str,
}

fn write(out: &mut Vec<u8>, event: &impl Serialize) {
    // Writing strings and JSON values to a vector cannot fail.
    _ = sse::write_json(out, None, "", event);
}

/// Clients refuse `null` where a field may be left out.
fn without_nulls(mut object: Value) -> Value {
    object.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    object
}

impl Run {
    pub(super) fn new(thread_id: String, run_id: String, delegation_id: &str, calls: Calls) -> Run {
        let (delegation_id, messages, lanes) = (delegation_id.to_owned(), BTreeMap::new(), BTreeMap::new());
        Run { thread_id, run_id, delegation_id, ids: 0, main: None, messages, lanes, calls }
    }

    pub(super) fn start(&self, out: &mut Vec<u8>) {
        let mut event =
            json!({"type": "RUN_STARTED", "threadId": self.thread_id, "runId": self.run_id, "protocolVersion": "1.0"});
        if !self.delegation_id.is_empty() {
            event["metadata"] = json!({"baton": {"delegationId": self.delegation_id}});
        }
        write(out, &event);
    }

    pub(super) fn take(&mut self, out: &mut Vec<u8>, Shown { lane, what }: Shown) -> ControlFlow<()> {
        match what {
            What::Prose(prose) => self.say(out, &lane, &prose),
            What::Call(call) => self.call(out, &lane, &call),
            What::Result(result) => self.result(out, &lane, result),
            What::Lane(lane, _) if !lane.state().is_settled() => self.open_lane(out, &lane),
            What::Lane(lane, failure) => self.settle_lane(out, &lane.id, lane.state(), &failure),
            What::Waiting(question) => {
                let text = format!("Waiting for an answer to question {}: {}", question.id, question.question);
                self.say(out, &lane, &Prose { voice: Voice::Progress, text, is_apart: true, is_repeat: false });
                self.end_message(out, &lane);
                let lane = Some(&lane).filter(|lane| !lane.is_empty());
                let event =
                    json!({"type": "CUSTOM", "name": "baton.question", "value": question, "subagentRunId": lane});
                write(out, &without_nulls(event));
            }
            What::End(ending) => return self.end(out, *ending),
            What::Broke { error, .. } => {
                self.end_all(out, State::Failed);
                write(out, &json!({"type": "RUN_ERROR", "message": error.to_string(), "code": error.reason().name()}));
                return ControlFlow::Break(());
            }
        }
        ControlFlow::Continue(())
    }

    fn new_id(&mut self) -> String {
        self.ids += 1;
        format!("{}.{}", self.delegation_id, self.ids)
    }

    fn message(&mut self, lane: &str) -> &mut Option<Message> {
        if lane.is_empty() { &mut self.main } else { self.messages.entry(lane.to_owned()).or_default() }
    }

    fn say(&mut self, out: &mut Vec<u8>, lane: &str, Prose { voice, text, is_apart, .. }: &Prose) {
        let is_answer = *voice == Voice::Answer;
        if *is_apart || self.message(lane).as_ref().is_none_or(|open| open.voice != *voice) {
            self.end_message(out, lane);
            let id = self.new_id();
            let step = Step { message_id: &id, subagent_run_id: lane, ..Step::default() };
            if is_answer {
                write(out, &Step { r#type: "TEXT_MESSAGE_START", role: "assistant", ..step });
            } else {
                write(out, &Step { r#type: "REASONING_START", ..step });
                write(out, &Step { r#type: "REASONING_MESSAGE_START", role: "reasoning", ..step });
            }
            *self.message(lane) = Some(Message { id, voice: *voice });
        }
        let r#type = if is_answer { "TEXT_MESSAGE_CONTENT" } else { "REASONING_MESSAGE_CONTENT" };
        let message_id = self.message(lane).as_ref().map_or("", |open| &open.id);
        write(out, &Step { r#type, message_id, delta: text, subagent_run_id: lane, ..Step::default() });
    }

    fn end_message(&mut self, out: &mut Vec<u8>, lane: &str) {
        let Some(Message { id, voice }) = self.message(lane).take() else { return };
        let types: &[_] =
            if voice == Voice::Answer { &["TEXT_MESSAGE_END"] } else { &["REASONING_MESSAGE_END", "REASONING_END"] };
        for &r#type in types {
            write(out, &Step { r#type, message_id: &id, subagent_run_id: lane, ..Step::default() });
        }
    }

    fn call(&mut self, out: &mut Vec<u8>, lane: &str, call: &ToolCall) {
        self.end_message(out, lane);
        let spare = self.new_id();
        if let Some(id) = self.calls.begin(lane, &call.id, spare) {
            let step = Step { tool_call_id: &id, subagent_run_id: lane, ..Step::default() };
            let arguments = if call.arguments.is_empty() { "{}" } else { &call.arguments };
            write(out, &Step { r#type: "TOOL_CALL_START", tool_call_name: Some(&call.name), ..step });
            write(out, &Step { r#type: "TOOL_CALL_ARGS", delta: arguments, ..step });
            write(out, &Step { r#type: "TOOL_CALL_END", ..step });
        }
        self.give_up_calls(out, false);
    }

    fn result(&mut self, out: &mut Vec<u8>, lane: &str, ToolResult { id, name, result, is_error }: ToolResult) {
        let call = ToolCall { id, name, arguments: String::new() };
        if self.calls.find(lane, &call.id).is_none() {
            self.call(out, lane, &call);
        }
        self.end_message(out, lane);
        if let Some(open) = self.calls.end(lane, &call.id) {
            self.write_result(out, &open, &result, is_error);
        }
    }

    fn write_result(&mut self, out: &mut Vec<u8>, call: &Open, content: &str, is_error: bool) {
        let (id, metadata) = (self.new_id(), is_error.then(|| json!({"baton": {"isError": true}})));
        let step = Step { message_id: &id, tool_call_id: &call.id, subagent_run_id: &call.lane, ..Step::default() };
        write(
            out,
            &Step {
                r#type: "TOOL_CALL_RESULT",
                role: "tool",
                content: Some(content),
                metadata: metadata.as_ref(),
                ..step
            },
        );
    }

    /// A client takes a call that has no result for one that it must run itself.
    fn give_up_calls(&mut self, out: &mut Vec<u8>, all: bool) {
        while let Some(open) = self.calls.give_up(all) {
            self.write_result(out, &open, "", false);
        }
    }

    fn open_lane(&mut self, out: &mut Vec<u8>, lane: &Lane) {
        if lane.id.is_empty() || self.lanes.contains_key(&lane.id) {
            return;
        }
        let event = json!({
            "type": "SUBAGENT_STARTED",
            "subagentRunId": lane.id,
            "name": if lane.name.is_empty() { "sub-agent" } else { &lane.name },
            "parentSubagentRunId": self.lanes.contains_key(&lane.parent_id).then_some(&lane.parent_id),
            "parentToolCallId": self.calls.find(&lane.parent_id, &lane.tool_call_id),
        });
        write(out, &without_nulls(event));
        self.lanes.insert(lane.id.clone(), true);
    }

    fn settle_lane(&mut self, out: &mut Vec<u8>, lane: &str, state: State, failure: &str) {
        self.end_message(out, lane);
        if !self.lanes.get_mut(lane).is_some_and(std::mem::take) {
            return;
        }
        let event = if state == State::Completed || state.is_question() {
            let outcome = if state == State::Completed { "success" } else { "suspended" };
            json!({"type": "SUBAGENT_FINISHED", "subagentRunId": lane, "outcome": {"type": outcome}})
        } else {
            let message = if failure.is_empty() { state.label() } else { failure };
            json!({"type": "SUBAGENT_ERROR", "subagentRunId": lane, "message": message, "code": state})
        };
        write(out, &event);
    }

    fn end_all(&mut self, out: &mut Vec<u8>, state: State) {
        self.end_message(out, "");
        if !state.is_question() {
            self.give_up_calls(out, true);
        }
        let lanes: Vec<_> = self.messages.keys().chain(self.lanes.keys()).cloned().collect();
        lanes.iter().rev().for_each(|lane| self.settle_lane(out, lane, state, ""));
    }

    fn end(&mut self, out: &mut Vec<u8>, Ending { outcome, tokens }: Ending) -> ControlFlow<()> {
        let state = outcome.state();
        let interrupt = state.is_question().then(|| self.interrupt(out, &outcome));
        self.end_all(out, state);
        let finished = |outcome| json!({"type": "RUN_FINISHED", "threadId": self.thread_id, "runId": self.run_id, "outcome": outcome});
        let mut event = match (interrupt, outcome.error) {
            (Some(interrupt), _) => finished(json!({"type": "interrupt", "interrupts": [interrupt]})),
            _ if state == State::Canceled => finished(json!({"type": "cancelled"})),
            (_, Some(error)) => json!({"type": "RUN_ERROR", "message": error.message, "code": error.reason}),
            (_, None) => finished(json!({"type": "success"})),
        };
        if let Some((read, written)) = tokens {
            event["usage"] = json!([{"inputTokens": read, "outputTokens": written, "totalTokens": read + written}]);
        }
        write(out, &event);
        ControlFlow::Break(())
    }

    /// One decision holds for all the calls that wait, so they share one interrupt.
    fn interrupt(&mut self, out: &mut Vec<u8>, outcome: &Outcome) -> Value {
        let approvals = outcome.input_request.as_ref().map_or(&[][..], |request| &request.approvals);
        for call in approvals {
            if self.calls.find("", &call.id).is_none() {
                self.call(out, "", call);
            }
        }
        let (reason, call) = match approvals {
            [] if outcome.state() == State::AuthRequired => ("baton:auth_required", None),
            [] => ("input_required", None),
            [call] => ("tool_call", self.calls.find("", &call.id)),
            _ => ("confirmation", None),
        };
        let approval = json!({
            "type": "object",
            "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
            "required": ["approved"],
            "additionalProperties": false,
        });
        without_nulls(json!({
            "id": self.delegation_id,
            "reason": reason,
            "message": outcome.question,
            "toolCallId": call,
            "responseSchema": if approvals.is_empty() { json!({"type": ["string", "object"]}) } else { approval },
            "metadata": {"baton": {"inputRequest": outcome.input_request}},
        }))
    }
}
