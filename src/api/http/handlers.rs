//! What each route does.

use std::time::Duration;

use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};
use http::StatusCode;
use serde::Deserialize;
use serde_json::json;

use super::request::Call;
pub(super) use super::tickets::{ticket_to_chat, ticket_to_watch};
use super::{Refusal, Reply, events, json, message, openapi};
use crate::error::{Error, Reason};
use crate::proto::{
    AnswerQuestionRequest, CallToolRequest, CancelDelegationRequest, DelegateRequest, EraseDelegationRequest,
    EraseUserRequest, WatchDelegationRequest, WithdrawQuestionRequest,
};
use crate::tools::{self, ToolFormat};

pub(super) async fn delegate(mut call: Call) -> Reply {
    let request = delegate_request(&mut call).await?;
    let origin = call.origin();
    message(&call.engine, call.engine.delegate(origin, request).await?)
}

pub(super) async fn stream(mut call: Call) -> Reply {
    let request = delegate_request(&mut call).await?;
    let origin = call.origin();
    Ok(events::respond(call.engine.memory(), call.engine.stream(origin, request).await?.shared(), None))
}

pub(super) async fn start(mut call: Call) -> Reply {
    let request = delegate_request(&mut call).await?;
    let origin = call.origin();
    message(&call.engine, call.engine.start(origin, request).await?)
}

async fn delegate_request(call: &mut Call) -> Result<DelegateRequest, Refusal> {
    let mut request: DelegateRequest = call.body().await?;
    call.bind("agent", &mut request.agent)?;
    Ok(request)
}

pub(super) async fn get_delegation(call: Call) -> Reply {
    message(&call.engine, call.engine.delegations().get(&call.caller, &call.name).await?)
}

pub(super) async fn list_delegations(call: Call) -> Reply {
    let request = call.query()?;
    json(&call.engine.delegations().list(&call.caller, request).await?)
}

pub(super) async fn cancel(mut call: Call) -> Reply {
    let mut request: CancelDelegationRequest = call.body().await?;
    call.bind("id", &mut request.id)?;
    message(&call.engine, call.engine.delegations().cancel(&call.caller, &request.id).await?)
}

pub(super) async fn erase_delegation(mut call: Call) -> Reply {
    let mut request: EraseDelegationRequest = call.body().await?;
    call.bind("id", &mut request.id)?;
    json(&call.engine.eraser().erase_delegation(call.caller.clone(), request.id).await?)
}

pub(super) async fn erase_user(mut call: Call) -> Reply {
    let mut request: EraseUserRequest = call.body().await?;
    call.bind("user", &mut request.user)?;
    json(&call.engine.eraser().erase_user(call.caller.clone(), request.user).await?)
}

pub(super) async fn watch(call: Call) -> Reply {
    let mut request: WatchDelegationRequest = call.query()?;
    call.bind("id", &mut request.id)?;
    let last_seen = last_event_id(&call)?;
    let after = last_seen.unwrap_or(request.after_sequence);
    let (engine, caller) = (&call.engine, &call.caller);
    let events = engine.delegations().watch(caller, &request.id, after).await?;
    let (id, mut events) = (events.delegation_id().to_owned(), events.shared());
    if after == 0 {
        return Ok(events::respond(call.engine.memory(), events, None));
    }
    let delegation = engine.delegations().summary(caller, &id).await?.0.delegation;
    if delegation.end_time.is_none() {
        return Ok(events::respond(call.engine.memory(), events, Some(after)));
    }
    // An `EventSource` comes back after every stream, even one that ended well. Only a 204 stops it.
    let ending = delegation.outcome.as_ref().and_then(Error::after).map(|error| error.reason());

    // A call that waits for an answer goes on after its first turn has ended.
    let patience = if delegation.state().is_question() { Duration::from_millis(500) } else { Duration::MAX };
    let Ok(first) = tokio::time::timeout(patience, events.next()).await else {
        return Ok(events::respond(call.engine.memory(), events, Some(after)));
    };
    Ok(match first {
        None => StatusCode::NO_CONTENT.into_response(),
        Some(Err(error)) if ending != Some(error.reason()) => return Err(error.into()),
        Some(Err(_)) if last_seen.is_some() => StatusCode::NO_CONTENT.into_response(),
        Some(first) => events::respond(call.engine.memory(), stream::iter([first]).chain(events), Some(after)),
    })
}

fn last_event_id(call: &Call) -> Result<Option<u64>, Error> {
    let invalid = || Error::new(Reason::InvalidRequest, "Last-Event-ID must be the id of an event, a whole number");
    let header = call.head().headers.get("last-event-id").filter(|value| !value.is_empty());
    header.map(|value| value.to_str().ok().and_then(|id| id.parse().ok()).ok_or_else(invalid)).transpose()
}

pub(super) async fn list_questions(call: Call) -> Reply {
    let request = call.query()?;
    message(&call.engine, call.engine.questions().list(&call.caller, request).await?)
}

pub(super) async fn answer_question(mut call: Call) -> Reply {
    let mut request: AnswerQuestionRequest = call.body().await?;
    call.bind("id", &mut request.id)?;
    let origin = call.origin();
    message(&call.engine, call.engine.questions().answer(origin, request).await?)
}

pub(super) async fn withdraw_question(mut call: Call) -> Reply {
    let mut request: WithdrawQuestionRequest = call.body().await?;
    call.bind("id", &mut request.id)?;
    message(&call.engine, call.engine.questions().withdraw(&call.caller, &request.id).await?)
}

pub(super) async fn list_agents(call: Call) -> Reply {
    let request = call.query()?;
    json(&call.engine.agents().list(&call.caller, request).await?)
}

pub(super) async fn get_agent(call: Call) -> Reply {
    json(&call.engine.agents().describe(&call.caller, &call.name).await?)
}

pub(super) async fn list_tools(call: Call) -> Reply {
    #[derive(Deserialize)]
    struct Loose {
        format: Option<String>,
    }
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Definitions {
        format: String,
        #[serde(default)]
        strict: bool,
    }
    if call.query::<Loose>()?.format.is_none() {
        let request = call.query()?;
        return json(&tools::list(&call.engine, &call.caller, request).await?);
    }
    let Definitions { format, strict } = call.query()?;
    let (format, define) = (format.parse()?, if strict { ToolFormat::define_strict } else { ToolFormat::define });
    let tools = tools::all(&call.engine, &call.caller).await;
    json(&json!({"tools": tools.iter().map(|tool| define(format, tool)).collect::<Vec<_>>()}))
}

pub(super) async fn call_tool(mut call: Call) -> Reply {
    let request = tool_request(&mut call).await?;
    let origin = call.origin();
    message(&call.engine, tools::call(&call.engine, origin, request).await?)
}

pub(super) async fn stream_tool(mut call: Call) -> Reply {
    let request = tool_request(&mut call).await?;
    let origin = call.origin();
    Ok(events::respond(call.engine.memory(), tools::stream(&call.engine, origin, request).await?, None))
}

async fn tool_request(call: &mut Call) -> Result<CallToolRequest, Refusal> {
    let mut request: CallToolRequest = call.body().await?;
    call.bind("name", &mut request.name)?;
    Ok(request)
}

pub(super) async fn usage(call: Call) -> Reply {
    let request = call.query()?;
    json(&call.engine.ledger().report(&call.caller, request).await?)
}

pub(super) async fn gateway(call: Call) -> Reply {
    let config = call.engine.config();
    let grpc_address = config.listen.public_grpc.clone().unwrap_or_else(|| call.grpc_address.to_string());
    let mut gateway = json!({"version": env!("CARGO_PKG_VERSION"), "grpcAddress": grpc_address});
    if let Some(url) = &config.telemetry.trace_url {
        gateway["traceUrl"] = url.as_str().into();
    }
    for (field, name) in [("caller", &call.caller.name), ("user", &call.caller.user)] {
        if !name.is_empty() {
            gateway[field] = name.as_str().into();
        }
    }
    for (field, is_so) in [("admin", call.caller.is_admin), ("temporary", config.journal.is_temporary)] {
        if is_so {
            gateway[field] = true.into();
        }
    }
    json(&gateway)
}

pub(super) async fn openapi(_: Call) -> Reply {
    json(&openapi::document()?)
}
