//! MCP's streamable HTTP transport, with no sessions: any replica can serve any request, and an idle client costs
//! nothing.
//!
//! A client cancels by closing the request, or, before the version of 2026-07-28, by a notice in another request that
//! names the call's JSON-RPC id. Clients all count those ids from the same start, so each is given a session id that
//! tells them apart. It also says whether the client shows forms, which it declares only once.

use std::collections::HashMap;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use http::{HeaderName, HeaderValue};
use http_body_util::{BodyExt, Full};
use parking_lot::Mutex;
use rmcp::model::{ClientCapabilities, RequestId, RequestMetaObject};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde::Deserialize;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::bypass::Bypass;
use super::{METADATA_PATHS, PATH, Tools, Transport, elicitation, sign_in};
use crate::api::http::{error_response, read_json};
use crate::engine::{Caller, Engine, Origin};
use crate::payload::values;

const SESSION_ID: HeaderName = HeaderName::from_static("mcp-session-id");

/// How the id of a session ends if its client shows forms.
const HAS_FORMS: &str = ".forms";

/// A call in flight: its caller's name, its session and its id.
type Key = (String, HeaderValue, RequestId);
type Running = Arc<Mutex<HashMap<Key, CancellationToken>>>;

pub(in crate::api) fn routes(engine: &Engine) -> Router {
    let door = Router::new().route(PATH, post(serve).with_state((engine.clone(), Running::default())));
    METADATA_PATHS
        .into_iter()
        .fold(door, |door, path| door.route(path, get(sign_in::metadata).with_state(engine.clone())))
}

/// As much of a message as is needed here. rmcp reads all of it, and answers a malformed one.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Envelope {
    method: String,
    id: Option<RequestId>,
    params: Params,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Params {
    request_id: Option<RequestId>,
    capabilities: Option<ClientCapabilities>,
    #[serde(rename = "_meta")]
    meta: Option<RequestMetaObject>,
}

async fn serve(State((engine, running)): State<(Engine, Running)>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let (memory, claim) = (engine.memory().clone(), Arc::new(engine.memory().claim()));
    let (bypass, body) = match read_json(&head.headers, body, &engine.config().limits, &claim).await {
        Ok(body) => Bypass::of_request(body),
        Err(refusal) => return refusal.into_response(),
    };
    if let Err(error) = values::check_tree("the message", &body) {
        return error_response(&error);
    }
    let caller = Caller::of(&head.extensions);
    let key = |id: Option<RequestId>| Some((caller.name.clone(), head.headers.get(SESSION_ID)?.clone(), id?));
    let Envelope { method, id, params } = serde_json::from_slice(&body).unwrap_or_default();
    let origin =
        Origin { caller: caller.clone(), headers: head.headers.clone(), claim: Some(claim), ..Origin::default() };
    if let Some(id) = id.as_ref().filter(|_| method.is_empty())
        && let Some(response) = Box::pin(elicitation::take_response(&engine, origin.clone(), id, body.clone())).await
    {
        return response;
    }
    let has_forms = head.headers.get(SESSION_ID).is_some_and(|id| id.as_bytes().ends_with(HAS_FORMS.as_bytes()));
    let canceled = CancellationToken::new();
    let mut entry = None;
    match method.as_str() {
        "tools/call" => entry = key(id).map(|key| Entry::new(running, key, canceled.clone())),
        "notifications/cancelled" => {
            if let Some(call) = key(params.request_id).and_then(|key| running.lock().remove(&key)) {
                call.cancel();
            }
        }
        _ => {}
    }

    let tools = Tools { engine, origin, transport: Transport::Http { has_forms }, canceled, bypass: bypass.clone() };
    // Host and Origin are checked in front of every door, against the gateway's own settings.
    let config = StreamableHttpServerConfig::default()
        .disable_allowed_hosts()
        .with_legacy_session_mode(false)
        // The official Python client takes a JSON reply of any size, and a streamed one only up to 1 MiB.
        .with_json_response(params.meta.is_none_or(|meta| meta.get_progress_token().is_none()))
        .with_max_request_body_bytes(body.len());
    let service =
        StreamableHttpService::new(move || Ok(tools.clone()), Arc::new(NeverSessionManager::default()), config);
    let response = service.handle(Request::from_parts(head, Full::new(body))).await;
    let response =
        response.map(|body| if has_forms { elicitation::with_own_ids(Body::new(body)) } else { Body::new(body) });
    let mut response = bypass.fill(response, memory).await;
    let shows_forms = params.capabilities.and_then(|it| it.elicitation).is_some_and(|it| it.supports_form());
    if method == "initialize"
        && let Ok(session) =
            HeaderValue::try_from(Uuid::new_v4().to_string() + if shows_forms { HAS_FORMS } else { "" })
    {
        response.headers_mut().insert(SESSION_ID, session);
    }
    response.headers_mut().insert("x-accel-buffering", HeaderValue::from_static("no"));
    // The call runs for as long as its response's body lives, so the body holds the entry.
    if entry.is_none() {
        return response;
    }
    response.map(|body| {
        Body::new(body.map_frame(move |frame| {
            let _ = &entry;
            frame
        }))
    })
}

/// Keeps a call among those running until it is dropped.
struct Entry(Running, Key);

impl Entry {
    fn new(running: Running, key: Key, canceled: CancellationToken) -> Entry {
        running.lock().insert(key.clone(), canceled);
        Entry(running, key)
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.0.lock().remove(&self.1);
    }
}
