//! JSON-RPC, in every dialect.

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt};
use http::Method;
use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::json::{self, Body, Listed, Params};
use super::{ALL_HISTORY, Exchange, Operations, PAGE_SIZE, Page, langgraph};
use crate::agents::a2a::failure::Failure;
use crate::agents::a2a::wire::{Decoded, Dialect};
use crate::agents::{Callback, Frame, Outgoing, Reply};
use crate::error::Reason;
use crate::proto::{Task, Update};

pub(super) struct JsonRpc;

#[derive(Serialize)]
struct Request<P> {
    jsonrpc: &'static str,
    id: u32,
    method: &'static str,
    params: P,
}

impl<P> Request<P> {
    /// Each request has an HTTP exchange to itself, so the id has nothing to tell apart.
    fn new(method: &'static str, params: P) -> Request<P> {
        Request { jsonrpc: "2.0", id: 1, method, params }
    }
}

/// Calls the method that the exchange's dialect has, of those of 1.0, 0.3 and 0.1.
async fn call(
    exchange: Exchange<'_>,
    methods: [&'static str; 3],
    params: Params<'_>,
    stream: bool,
) -> Result<Body, Failure> {
    let (method, tenant) = match exchange.route.dialect {
        Dialect::V1_0 => (methods[0], exchange.route.tenant.as_str()),
        Dialect::V0_3 => (methods[1], ""),
        Dialect::V0_1 => (methods[2], ""),
    };
    let request = Request::new(method, Params { tenant, ..params });
    let body = json::encode_with(&request, &request.params.large)?;
    json::request(exchange, Method::POST, &exchange.route.target, body, stream).await
}

#[async_trait]
impl Operations for JsonRpc {
    async fn send(&self, exchange: Exchange<'_>, outgoing: &Outgoing, stream: bool) -> Result<Reply, Failure> {
        let methods = match stream {
            true => ["SendStreamingMessage", "message/stream", "tasks/sendSubscribe"],
            false => ["SendMessage", "message/send", "tasks/send"],
        };
        let params = Params::send(exchange.route.dialect, outgoing, stream);
        let session_id = params.session_id;
        let reply = call(exchange, methods, params, stream).await?.into_reply(exchange).await?;
        Ok(if session_id.is_empty() { reply } else { in_session(reply, session_id.to_owned()) })
    }

    async fn subscribe(&self, exchange: Exchange<'_>, id: &str) -> Result<Reply, Failure> {
        let methods = ["SubscribeToTask", "tasks/resubscribe", "tasks/resubscribe"];
        call(exchange, methods, Params { id, ..Params::default() }, true).await?.into_reply(exchange).await
    }

    async fn get(&self, exchange: Exchange<'_>, id: &str) -> Result<Task, Failure> {
        let get = async |history_length| {
            let params = Params { id, history_length, ..Params::default() };
            let body = call(exchange, ["GetTask", "tasks/get", "tasks/get"], params, false).await?;
            body.into_value(exchange).await.map(|Decoded(task)| task)
        };
        let history_length = (exchange.route.dialect != Dialect::V1_0).then_some(ALL_HISTORY);
        let is_refused =
            |failure: &Failure| failure.refusal.is_none() && failure.error.reason() == Reason::AgentRefusedRequest;
        let mut task = match get(history_length).await {
            // LangGraph refuses a length over 10.
            Err(failure) if history_length.is_some() && is_refused(&failure) => get(None).await,
            task => task,
        }?;
        langgraph::add_interrupts(exchange, &mut task).await;
        Ok(task)
    }

    async fn cancel(&self, exchange: Exchange<'_>, id: &str) -> Result<(), Failure> {
        let methods = ["CancelTask", "tasks/cancel", "tasks/cancel"];
        let body = call(exchange, methods, Params { id, ..Params::default() }, false).await?;
        body.into_value(exchange).await.map(|IgnoredAny| ())
    }

    async fn list(&self, exchange: Exchange<'_>, context_id: &str, page_token: &str) -> Result<Page, Failure> {
        let params = Params { context_id, page_token, page_size: Some(PAGE_SIZE), ..Params::default() };
        let body = call(exchange, ["ListTasks", "tasks/list", "tasks/list"], params, false).await?;
        body.into_value::<Listed>(exchange).await.map(Page::from)
    }

    async fn set_push(&self, exchange: Exchange<'_>, id: &str, callback: &Callback) -> Result<(), Failure> {
        let method = match exchange.route.dialect {
            Dialect::V1_0 => "CreateTaskPushNotificationConfig",
            _ => "tasks/pushNotificationConfig/set",
        };
        let body = json::encode(&Request::new(method, json::push_config(exchange.route, id, callback)))?;
        let body = json::request(exchange, Method::POST, &exchange.route.target, body, false).await?;
        body.into_value(exchange).await.map(|IgnoredAny| ())
    }

    async fn extended_card(&self, exchange: Exchange<'_>) -> Result<Value, Failure> {
        const OLD: &str = "agent/getAuthenticatedExtendedCard";
        call(exchange, ["GetExtendedAgentCard", OLD, OLD], Params::default(), false).await?.into_value(exchange).await
    }
}

/// In A2A 0.1 the client names the session and events do not repeat it, yet the caller needs it to go on.
fn in_session(reply: Reply, session_id: String) -> Reply {
    let frames = reply.frames.map_ok(move |mut frame| {
        let context_id = match &mut frame {
            Frame::Update(Update::Task(task)) => &mut task.context_id,
            Frame::Update(Update::Status(update)) => &mut update.context_id,
            Frame::Update(Update::Artifact(update)) => &mut update.context_id,
            _ => return frame,
        };
        if context_id.is_empty() {
            context_id.clone_from(&session_id);
        }
        frame
    });
    Reply { frames: frames.boxed(), ..reply }
}
