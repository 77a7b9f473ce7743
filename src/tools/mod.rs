//! Agents as tools for a language model. Every door, and the library, lists and calls them through here.
//!
//! Large futures are returned in a box, since a debug build copies one onto the stack at each level of its caller's code.

mod approvals;
mod arguments;
mod catalog;
mod definitions;
mod library;
mod long_work;
mod relay;
mod result;
mod sequel;
mod strict;
mod top_level;

use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;
use serde::de::IgnoredAny;

use self::arguments::{AnswerKeys, Arguments, Message};
use self::catalog::Entry;
pub(crate) use self::catalog::{all, list};
pub use self::definitions::ToolFormat;
pub use self::library::*;
pub(crate) use self::relay::Relay;
use self::result::Shape;
pub(crate) use self::result::as_text;
pub(crate) use self::sequel::Sequel;
use crate::config::{DelegationMode, ToolConfig};
use crate::engine::{Caller, Engine, Origin};
use crate::error::{Error, Reason, Result};
use crate::payload::Shared;
use crate::proto::{CallToolRequest, CallToolResponse, DelegateRequest};

/// Calls a tool and waits for its result. Dropping the future cancels the work.
pub(crate) fn call(
    engine: &Engine,
    mut origin: Origin,
    request: CallToolRequest,
) -> BoxFuture<'_, Result<Shared<CallToolResponse>>> {
    Box::pin(async move {
        let (shape, request) = {
            let config = engine.config();
            match catalog::find(&config, &origin.caller, &request.name)? {
                Entry::LongWork => return Box::pin(long_work::call(engine, origin, request)).await,
                Entry::Agent(tool) => prepare(engine, &tool, &mut origin, request).await?,
            }
        };
        let Shared { message: delegation, large } = engine.delegate(origin, request).await?;
        Ok(shape.respond(delegation.id, Shared { message: delegation.outcome.unwrap_or_default(), large }))
    })
}

/// Calls a tool, and relays its events and then its result. Dropping the stream cancels the work.
pub(crate) fn stream(engine: &Engine, mut origin: Origin, request: CallToolRequest) -> BoxFuture<'_, Result<Relay>> {
    Box::pin(async move {
        let (mode, (shape, request)) = {
            let config = engine.config();
            match catalog::find(&config, &origin.caller, &request.name)? {
                Entry::LongWork => return Ok(Relay::of(Box::pin(long_work::call(engine, origin, request)).await?)),
                Entry::Agent(tool) => (tool.mode, prepare(engine, &tool, &mut origin, request).await?),
            }
        };
        Ok(Relay::new(engine.stream(origin, request).await?, mode, shape))
    })
}

/// Whether a call gives an agent's own tool a `message` and no `context_id`. Its result is then the plain answer, which
/// programs rely on, so a door that has room beside the result names the context there.
pub(crate) fn leaves_context_unsaid(engine: &Engine, caller: &Caller, request: &CallToolRequest) -> bool {
    #[derive(Deserialize)]
    struct Named {
        message: Option<IgnoredAny>,
        context_id: Option<IgnoredAny>,
    }
    matches!(serde_json::from_str(&request.arguments), Ok(Named { message: Some(_), context_id: None }))
        && matches!(catalog::find(&engine.config(), caller, &request.name), Ok(Entry::Agent(tool)) if tool.is_agents_own)
}

/// Turns a tool's call into a delegation.
async fn prepare(
    engine: &Engine,
    tool: &ToolConfig,
    origin: &mut Origin,
    call: CallToolRequest,
) -> Result<(Shape, DelegateRequest)> {
    let (message, converses) = match &call.decision {
        None => {
            let arguments = Arguments::parse(&call.name, &call.arguments, engine.config().limits.json_depth)?;
            let (task_id, context_id) = arguments.ids(AnswerKeys::beside(|name| tool.declares(name)));
            // The request's own `task_id` is a program's, which answers for what it passes on.
            if call.task_id.is_empty() || !task_id.is_empty() {
                let context_id = if context_id.is_empty() { &call.context_id } else { &context_id };
                approvals::keep_from_model(engine, origin, &tool.agent, &task_id, context_id).await?;
            }
            let converses = arguments.converse();
            (arguments.into_message(tool, &call.task_id)?, converses)
        }
        Some(_) if matches!(call.arguments.trim(), "" | "null" | "{}") => (Message::default(), false),
        Some(_) => return Err(Error::new(Reason::InvalidRequest, "`decision` cannot come with `arguments`")),
    };
    let or = |given: String, own| if given.is_empty() { own } else { given };
    let (task_id, context_id) = (or(message.task_id, call.task_id), or(message.context_id, call.context_id));
    apply(tool, origin)?;
    let request = DelegateRequest {
        agent: tool.agent.clone(),
        text: message.text,
        parts: message.parts,
        decision: call.decision,
        task_id,
        context_id,
        metadata: call.metadata,
        timeout: call.timeout.or_else(|| tool.timeout?.0.try_into().ok()),
        request_id: call.request_id,
        parent: call.parent,
        ..DelegateRequest::default()
    };
    Ok((Shape::of(call.name, tool, converses), request))
}

/// Gives a turn the tool's settings.
fn apply(tool: &ToolConfig, origin: &mut Origin) -> Result<()> {
    origin.options.emit_handoff = tool.emit_handoff;
    origin.options.stream = tool.mode == DelegationMode::Streaming;
    // Those that a library's adapter has set come last.
    let adapted = std::mem::replace(&mut origin.options.headers, headers(tool)?);
    origin.options.headers.extend(adapted);
    Ok(())
}

fn headers(tool: &ToolConfig) -> Result<HeaderMap> {
    let header = |name: &str, value: &str| {
        let mut value = HeaderValue::from_str(value).ok()?;
        value.set_sensitive(true);
        Some((HeaderName::try_from(name).ok()?, value))
    };
    let headers: Option<HeaderMap> = tool.headers.iter().map(|(name, value)| header(name, value.expose())).collect();
    headers.ok_or_else(|| Error::new(Reason::InvalidConfig, "a header of the tool is not valid HTTP"))
}
