//! LangGraph's Agent Server.

use serde_json::{Map, Value, json};

use super::{Card, Framework, Habits};
use crate::error::{Error, Reason, Result};
use crate::proto::{Artifact, Decision, Part, State, Task, ToolCall, ToolResult, part::Content};
use crate::timeline::conventions::Signal;
use crate::timeline::object::Object;
use crate::timeline::question::{Asking, Question, readable};

/// The artifact in which a graph asks: a data part `{id, value}` for each interrupt.
const INTERRUPT: &str = "Interrupt";

pub(super) struct LangGraph;

/// Whether this is a LangGraph task that waits, and does not say for what. Only its thread still knows.
pub(crate) fn lacks_interrupts(task: &Task) -> bool {
    let waits = task.status.as_ref().is_some_and(|status| status.state() == State::InputRequired);
    waits && task.artifacts.is_empty() && LangGraph.made_task(&task.id, &task.context_id)
}

/// The artifact that the stream would have carried, from the JSON of the task's thread.
pub(crate) fn interrupts_in_thread(thread: &str) -> Option<Artifact> {
    let by_step = Object::of(thread).object("interrupts");
    let interrupts = by_step.keys().flat_map(|step| by_step.items(step).unwrap_or_default());
    let parts: Vec<Part> = interrupts.map(Part::data).collect();
    let artifact_id = format!("interrupt-{}", Object::of(data_of(parts.first()?)?).text("id"));
    Some(Artifact { artifact_id, name: INTERRUPT.into(), parts, ..Artifact::default() })
}

fn data_of(part: &Part) -> Option<&str> {
    if let Some(Content::Data(json)) = &part.content { Some(json) } else { None }
}

/// Whether a waiting task's artifact holds its question, and is no result.
pub(crate) fn is_interrupt(artifact: &Artifact) -> bool {
    artifact.name == INTERRUPT
}

fn interrupt_artifact<'a>(asking: &Asking<'a>) -> Option<&'a Artifact> {
    asking.artifacts.last().filter(|artifact| is_interrupt(artifact))
}

fn interrupts<'a>(asking: &Asking<'a>) -> Vec<Object<'a>> {
    let parts = interrupt_artifact(asking).into_iter().flat_map(|artifact| &artifact.parts);
    parts.filter_map(data_of).map(Object::of).filter(|interrupt| !interrupt.text("id").is_empty()).collect()
}

/// The tools that `HumanInTheLoopMiddleware` holds back in an interrupt. They have no ids of their own.
fn gated_calls(interrupt: &Object<'_>) -> Vec<ToolCall> {
    let call = |(index, request): (usize, &Object<'_>)| ToolCall {
        id: format!("{}-{}", interrupt.text("id"), index + 1),
        name: request.text("name").into(),
        arguments: request.first_json(&["args", "arguments"]).into(),
    };
    interrupt.object("value").list("action_requests").unwrap_or_default().iter().enumerate().map(call).collect()
}

/// What resumes one interrupt. `None` if only the graph's own code knows what it takes for a yes and a no.
fn resumption(interrupt: &Object<'_>, decision: &Decision) -> Result<Option<Value>> {
    let count = gated_calls(interrupt).len();
    if count == 0 {
        return Ok((interrupt.object("response_schema").text("type") == "boolean").then(|| decision.approve.into()));
    }
    let kind = if decision.approve { "approve" } else { "reject" };
    for review in interrupt.object("value").list("review_configs").unwrap_or_default() {
        let allowed = serde_json::from_str::<Vec<String>>(review.json("allowed_decisions"));
        if allowed.is_ok_and(|allowed| !allowed.iter().any(|it| it == kind)) {
            let message = format!("the agent does not let you {kind} the tool {:?}", review.text("action_name"));
            return Err(Error::new(Reason::InvalidRequest, message));
        }
    }
    let mut each = json!({"type": kind});
    if !decision.approve && !decision.reason.is_empty() {
        each["message"] = decision.reason.as_str().into();
    }
    Ok(Some(json!({"decisions": vec![each; count]})))
}

fn resume(interrupts: &[Object<'_>], decision: &Decision) -> Result<Vec<Part>> {
    let mut by_id = Map::new();
    for interrupt in interrupts {
        by_id.extend(resumption(interrupt, decision)?.map(|value| (interrupt.text("id").into(), value)));
    }
    if by_id.is_empty() {
        // Graphs often test the value that resumes them for truth, and any words are true.
        let message = "the LangGraph task is not known to wait for a tool's approval, and its graph might read a \
                       `decision` as the opposite; answer with a data part {\"resume\": VALUE}";
        return Err(Error::new(Reason::InvalidRequest, message));
    }
    Ok(vec![Part::data(json!({"resume": by_id}).to_string())])
}

impl Framework for LangGraph {
    fn name(&self) -> &'static str {
        "LangGraph"
    }

    fn wrote_card(&self, card: &Card) -> bool {
        card.has_extension("https://langchain.com/a2a/") || card.skills_tagged("langgraph").next().is_some()
    }

    /// Its task ids are `THREAD:RUN`, and the thread is the context.
    fn made_task(&self, task_id: &str, context_id: &str) -> bool {
        let is_uuid = |id: &str| uuid::Uuid::try_parse(id).is_ok();
        task_id.split_once(':').is_some_and(|(thread, run)| {
            is_uuid(thread) && is_uuid(run) && (context_id.is_empty() || context_id == thread)
        })
    }

    fn habits(&self) -> Habits {
        Habits { restates_status: true, ..Habits::default() }
    }

    /// It sends a tool's result, and never the call.
    fn read_data<'a>(&self, data: &Object<'a>, _: &Object<'_>) -> Option<Signal<'a>> {
        let result = |result: &Object<'_>| {
            Some(Signal::Result(ToolResult {
                id: result.first_text(&["toolCallId"])?.into(),
                name: result.text("name").into(),
                result: result.quoted_json("content").into(),
                is_error: result.text("status") == "error",
            }))
        };
        let results = data.list("tool_results").filter(|results| !results.is_empty())?;
        results.iter().map(result).collect::<Option<_>>().map(Signal::Several)
    }

    fn is_stock_phrase(&self, words: &str) -> bool {
        words == "Task completed successfully"
    }

    fn read_question(&self, asking: &Asking<'_>) -> Option<Question> {
        let interrupts = interrupts(asking);
        let questions = interrupts.iter().filter(|interrupt| gated_calls(interrupt).is_empty());
        let words: Vec<_> = questions.map(|interrupt| readable(interrupt.json("value"))).collect();
        Some(Question {
            // A status that comes with an interrupt only repeats the model's last words.
            words: Some(words.join("\n")),
            approvals: interrupts.iter().flat_map(gated_calls).collect(),
            parts: interrupt_artifact(asking).filter(|_| !interrupts.is_empty())?.parts.clone(),
        })
    }

    fn write_decision(&self, decision: &Decision, asking: &Asking<'_>) -> Option<Result<Vec<Part>>> {
        let interrupts = interrupts(asking);
        (!interrupts.is_empty() || self.made_task(asking.task_id, "")).then(|| resume(&interrupts, decision))
    }
}
