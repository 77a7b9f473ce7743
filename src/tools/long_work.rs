//! The ready-made tools with which a model starts a delegation, checks on it and cancels it.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::approvals;
use super::arguments::{Arguments, check};
use super::result::{ANSWER, Report, filled, how_to_answer, is_failure, to_json};
use crate::backoff::Backoff;
use crate::config::{CANCEL_TOOL, CHECK_TOOL, Config, START_TOOL, Schema};
use crate::engine::{Caller, Engine, Origin};
use crate::error::{Error, Reason, Result};
use crate::payload::Shared;
use crate::proto::{CallToolRequest, CallToolResponse, DelegateRequest, Delegation, Tool};

/// Under the minute after which MCP clients and proxies commonly give up on a silent call.
const MAX_WAIT_SECONDS: u64 = 50;

pub(super) fn describe(name: &str, config: &Config, caller: &Caller) -> Tool {
    let description = match name {
        START_TOOL => {
            "Start long work on an agent without waiting for it. Returns a delegation_id at once; pass it to \
             check_delegation to get the result."
        }
        CHECK_TOOL => "Tell whether work from start_delegation has finished, and get its result or its question.",
        _ => "Stop work from start_delegation. Work that has already ended is left as it is.",
    };
    let input_schema = schema(name, config, caller).to_string();
    Tool { name: name.into(), description: description.into(), input_schema, agent: String::new() }
}

fn schema(name: &str, config: &Config, caller: &Caller) -> Value {
    let text = |description: &str| json!({"type": "string", "description": description});
    let id = text("The delegation_id that start_delegation returned.");
    let (properties, required) = match name {
        START_TOOL => {
            let agents: Vec<_> = config.agents.keys().filter(|agent| caller.may_use(agent)).collect();
            let properties = json!({
                "agent": {"type": "string", "enum": agents, "description": "The agent to do the work."},
                "message": text("What the agent should do, or the answer to its question."),
                "task_id": text("Only to answer a question: the task_id that came with it."),
                "context_id": text("Only to answer a question or go on with a conversation: its context_id."),

            });
            (properties, &["agent", "message"][..])
        }
        CHECK_TOOL => {
            let description = "How long to wait for it to finish. By default, not at all.";
            let wait = json!({"type": "number", "minimum": 0, "maximum": MAX_WAIT_SECONDS, "description": description});
            (json!({"delegation_id": id, "wait_seconds": wait}), &["delegation_id"][..])
        }
        _ => (json!({"delegation_id": id}), &["delegation_id"][..]),
    };
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}

pub(super) async fn call(
    engine: &Engine,
    mut origin: Origin,
    call: CallToolRequest,
) -> Result<Shared<CallToolResponse>> {
    let (config, caller) = (engine.config(), origin.caller.clone());
    let mut arguments = Arguments::parse(&call.name, &call.arguments, config.limits.json_depth)?.value;
    // Models write null for an optional argument that they have no use for.
    if let Some(members) = arguments.as_object_mut() {
        members.retain(|_, value| !value.is_null());
        if call.name == START_TOOL && call.decision.is_some() {
            members.entry("message").or_insert("".into());
        }
    }
    let text = |key: &str| arguments[key].as_str().filter(|text| !text.is_empty()).map(str::to_owned);
    if call.name == START_TOOL && call.decision.is_none() && call.task_id.is_empty() {
        let [agent, task_id] = ["agent", "task_id"].map(|key| text(key).unwrap_or_default());
        let context_id = text("context_id").unwrap_or_else(|| call.context_id.clone());
        approvals::keep_from_model(engine, &mut origin, &agent, &task_id, &context_id).await?;
    }
    let schema = Schema::try_from(schema(&call.name, &config, &caller));
    let schema = schema.map_err(|_| Error::new(Reason::PermissionDenied, "there is no agent that you may use"))?;
    check(&call.name, &schema, &arguments)?;
    let id = text("delegation_id").unwrap_or_default();
    let Shared { message: delegation, large } = match call.name.as_str() {
        START_TOOL => {
            let request = DelegateRequest {
                agent: text("agent").unwrap_or_default(),
                text: text("message").unwrap_or_default(),
                task_id: Some(call.task_id).filter(|id| !id.is_empty()).or_else(|| text("task_id")).unwrap_or_default(),
                context_id: text("context_id").unwrap_or(call.context_id),
                decision: call.decision,
                metadata: call.metadata,
                timeout: call.timeout,
                request_id: call.request_id,
                parent: call.parent,
                ..DelegateRequest::default()
            };
            drop((arguments, call.arguments));
            engine.start(origin, request).await?
        }
        CHECK_TOOL => {
            let patience = Duration::try_from_secs_f64(arguments["wait_seconds"].as_f64().unwrap_or_default());
            Shared::of(await_outcome(engine, &caller, &id, patience.unwrap_or_default()).await?)
        }
        _ => Shared::of(cancel(engine, &caller, &id).await?),
    };
    let is_error = call.name != CANCEL_TOOL && is_failure(delegation.state());
    let result = filled(report(&delegation), &large);
    let message = CallToolResponse { result, is_error, delegation_id: delegation.id, outcome: delegation.outcome };
    Ok(Shared { message, large })
}

/// Cancels the latest turn of the work that began with `id`.
pub(super) async fn cancel(engine: &Engine, caller: &Caller, id: &str) -> Result<Delegation> {
    let mut turn = engine.delegations().cancel(caller, id).await?;
    while let Some(next) = turn.next_turn() {
        turn = engine.delegations().cancel(caller, next).await?;
    }
    Ok(turn)
}

/// The latest turn of the work that began with `id`.
pub(super) async fn latest_turn(engine: &Engine, caller: &Caller, id: &str) -> Result<Delegation> {
    let mut turn = engine.delegations().get(caller, id).await?;
    while let Some(next) = turn.next_turn() {
        match engine.delegations().get(caller, next).await {
            // An answer closes its question just before its turn is stored.
            Err(error) if error.reason() == Reason::UnknownDelegation => break,
            next => turn = next?,
        }
    }
    Ok(turn)
}

/// It polls, since watching would replay hours of events to learn one thing.
async fn await_outcome(engine: &Engine, caller: &Caller, id: &str, patience: Duration) -> Result<Delegation> {
    let deadline = Instant::now() + patience;
    let mut backoff = Backoff::between(Duration::from_millis(25), Duration::from_millis(500));
    loop {
        let delegation = latest_turn(engine, caller, id).await?;
        if delegation.outcome.is_some() || Instant::now() >= deadline {
            return Ok(delegation);
        }
        tokio::time::sleep_until(deadline.min(Instant::now() + backoff.next())).await;
    }
}

fn report(delegation: &Delegation) -> String {
    let mut report = delegation.outcome.as_ref().map(Report::of).unwrap_or_default();
    report.delegation_id = &delegation.id;
    report.state = delegation.state().label();
    if delegation.outcome.is_none() {
        let arguments = json!({"delegation_id": delegation.id, "wait_seconds": 30});
        report.next = format!("It is still running. For the result, call {CHECK_TOOL} with {arguments}");
    } else if let Some(closed) = delegation.closed_question() {
        report.next = format!("Its question {closed}, and takes no answer");
    } else if let Some(outcome) = delegation.outcome.as_ref().filter(|outcome| outcome.state().is_question()) {
        let Delegation { agent, task_id, context_id, .. } = delegation;
        let arguments = json!({"agent": agent, "task_id": task_id, "context_id": context_id, "message": ANSWER});
        report.next = how_to_answer(&delegation.id, outcome, START_TOOL, &arguments);
    }
    to_json(&report)
}
