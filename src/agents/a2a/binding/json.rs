//! What JSON-RPC and REST share: the parameters of a request, and reading a reply that is JSON or a stream of it.

use bytes::{Buf, Bytes};
use futures_util::{StreamExt, stream};
use http::{HeaderValue, Method, Version, header};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::events::{Events, Reader, Unread};
use super::{Exchange, Page, Route};
use crate::agents::a2a::client::{Request, Target};
use crate::agents::a2a::failure::Failure;
use crate::agents::a2a::proto::v0_3;
use crate::agents::a2a::wire::{Decoded, Dialect, Embedded, Encoded};
use crate::agents::{Callback, Frame, Outgoing, Reply};
use crate::error::{Error, Reason, Result};
use crate::memory::Reading;
use crate::net::{self, shown};
use crate::payload::LargeFields;
use crate::proto::{Message, Task};
use crate::sse;

/// The parameters of every operation. Those that are empty are left out.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Params<'a> {
    #[serde(skip_serializing_if = "str::is_empty")]
    pub(super) tenant: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub(super) id: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub(super) session_id: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub(super) context_id: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) message: Option<Encoded<'a, Message>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) configuration: Option<Configuration<'a>>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub(super) accepted_output_modes: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) history_length: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) page_size: Option<i32>,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub(super) page_token: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) metadata: Option<Embedded<'a>>,
    /// What the message has stand-ins for.
    #[serde(skip)]
    pub(super) large: LargeFields,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Configuration<'a> {
    /// Required by A2A 0.2, even when empty.
    accepted_output_modes: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    history_length: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    blocking: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    return_immediately: Option<bool>,
}

impl<'a> Params<'a> {
    pub(super) fn send(dialect: Dialect, outgoing: &'a Outgoing, stream: bool) -> Params<'a> {
        let Outgoing { message, accepted_output_modes, history_length, metadata, .. } = outgoing;
        let history_length = *history_length;
        let params = Params {
            message: Some(dialect.encode(message)),
            large: outgoing.large.clone(),
            metadata: (!metadata.is_empty()).then_some(Embedded(metadata)),
            ..Params::default()
        };
        if dialect == Dialect::V0_1 {
            let id = if message.task_id.is_empty() { &message.message_id } else { &message.task_id };
            let session_id = if message.context_id.is_empty() { id } else { &message.context_id };
            return Params { id, session_id, accepted_output_modes, history_length, ..params };
        }
        let configuration = Configuration {
            accepted_output_modes,
            history_length,
            blocking: (!stream && dialect == Dialect::V0_3).then_some(false),
            return_immediately: (!stream && dialect == Dialect::V1_0).then_some(true),
        };
        let needed = !stream || history_length.is_some() || !accepted_output_modes.is_empty();
        Params { configuration: needed.then_some(configuration), ..params }
    }
}

/// The parameters that set a task's push notification config.
pub(super) fn push_config(route: &Route, task_id: &str, Callback { url, token }: &Callback) -> Value {
    let mut config = json!({"id": task_id, "url": url, "token": token});
    if route.dialect != Dialect::V1_0 {
        config["authentication"] = json!({"schemes": ["Bearer"], "credentials": token});
        return json!({"taskId": task_id, "pushNotificationConfig": config});
    }
    config["authentication"] = json!({"scheme": "Bearer", "credentials": token});
    config["taskId"] = task_id.into();
    if !route.tenant.is_empty() {
        config["tenant"] = route.tenant.as_str().into();
    }
    config
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Listed {
    tasks: Option<Vec<Decoded<Task>>>,
    next_page_token: Option<String>,
}

impl From<Listed> for Page {
    fn from(listed: Listed) -> Page {
        let tasks = listed.tasks.into_iter().flatten().map(|Decoded(task)| task).collect();
        Page { tasks, next_token: listed.next_page_token.unwrap_or_default() }
    }
}

pub(super) fn encode(body: &impl Serialize) -> Result<Bytes> {
    let mut json = Vec::with_capacity(512);
    serde_json::to_writer(&mut json, body).map_err(|error| Error::new(Reason::Internal, error.to_string()))?;
    Ok(json.into())
}

/// The same for a body with stand-ins for `large`.
pub(super) fn encode_with(body: &impl Serialize, large: &LargeFields) -> Result<Bytes> {
    encode(body).map(|json| if large.is_empty() { json } else { large.fill_json(json).into_vec().into() })
}

/// A successful response's body.
pub(super) struct Body {
    /// Its first bytes that are not white space. Empty if it has none.
    start: Bytes,
    rest: net::Body,
    is_stream: bool,
}

pub(super) async fn request(
    exchange: Exchange<'_>,
    method: Method,
    target: &Target,
    body: Bytes,
    stream: bool,
) -> Result<Body, Failure> {
    let mut headers = exchange.headers();
    // Some agents compare the whole value, so it names no second choice.
    headers.insert(header::ACCEPT, HeaderValue::from_static(if stream { sse::MEDIA_TYPE } else { "application/json" }));
    if !body.is_empty() {
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    }
    let passed_on = &*exchange.call.headers;
    let request = Request {
        version: Version::HTTP_11,
        method,
        target,
        passed_on,
        conversation: &exchange.call.conversation,
        affinity: exchange.call.affinity.as_deref(),
        headers,
        body,
        effect: exchange.effect,
    };
    let response = exchange.client.send(request).await?;
    if !response.status().is_success() {
        let secrets = exchange.client.secrets(passed_on);
        let read = if exchange.route.is_rest_v0_3() { Failure::of_rest_v0_3_body } else { Failure::of_body };
        return Err(Box::pin(Failure::of_response_with(read, target, response, &secrets)).await);
    }
    let media_type = response.headers().get(header::CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
    let labelled_stream = media_type.starts_with(sse::MEDIA_TYPE.as_bytes());
    let (mut start, mut rest) = (Bytes::new(), response.into_body());
    while start.is_empty()
        && let Some(chunk) = net::next_chunk(&mut rest).await?
    {
        start = chunk;
        start.advance(start.len() - start.trim_ascii_start().len());
    }
    // The label is often wrong, as when an error is written after the headers of a stream.
    let is_stream = !start.starts_with(b"{")
        && (labelled_stream || ["data:", "event:", "id:", ":"].iter().any(|field| start.starts_with(field.as_bytes())));
    Ok(Body { start, rest, is_stream })
}

impl Body {
    /// The events of a send or a subscription, whether they come as a stream or as one JSON reply.
    pub(super) async fn into_reply(self, exchange: Exchange<'_>) -> Result<Reply, Failure> {
        if self.is_stream {
            let events = Events::open(exchange, self.start, self.rest).await?;
            return Ok(Reply { frames: events.boxed(), streamed: true });
        }
        let update = match exchange.route.is_rest_v0_3() {
            true => self.into_value(exchange).await.map(|v0_3::Event(update)| update),
            false => self.into_value(exchange).await.map(|Decoded(update)| update),
        }?;
        Ok(Reply { frames: stream::iter([Ok(Frame::Update(update))]).boxed(), streamed: false })
    }

    pub(super) async fn into_bytes(mut self, exchange: Exchange<'_>) -> Result<Vec<u8>> {
        let (limit, mut whole) = (exchange.client.event_size, self.start.to_vec());
        let mut reading = Reading::under(exchange.call.memory.clone());
        loop {
            let to_come = usize::try_from(http_body::Body::size_hint(&self.rest).lower()).unwrap_or(usize::MAX);
            let size = whole.len().saturating_add(to_come);
            if size > limit.0 {
                return Err(Error::new(Reason::TooLarge, format!("the reply is over {limit} (limits.event_size)")));
            }
            std::future::poll_fn(|context| reading.poll_room(context, size)).await?;
            let Some(chunk) = net::next_chunk(&mut self.rest).await? else { break };
            whole.extend_from_slice(&chunk);
        }
        reading.finish();
        Ok(whole)
    }

    pub(super) async fn into_value<T: DeserializeOwned>(self, exchange: Exchange<'_>) -> Result<T, Failure> {
        let (limit, is_stream) = (exchange.client.event_size, self.is_stream);
        let mut json = self.into_bytes(exchange).await?;
        if is_stream {
            let mut parser = sse::Parser::new(limit.0);
            let event = parser.next(&mut &json[..]).ok().flatten().or_else(|| parser.finish());
            json = event.map(|event| event.data.into_owned()).unwrap_or_default();
        }
        let reader = Reader::new(exchange);
        reader.read(&json).map_err(|unread| match unread {
            Unread::Failed(failure) => failure,
            Unread::Malformed(why) => {
                let why = match json.first() {
                    None => "it is empty".into(),
                    Some(b'<') => "it is an HTML page".into(),
                    Some(_) => reader.secrets().quote(&why.to_string()),
                };
                let url = shown(&exchange.route.target.url);
                Error::new(Reason::BadReply, format!("the reply from {url} is not A2A: {why}; check the agent's url"))
                    .into()
            }
        })
    }
}
