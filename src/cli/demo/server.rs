//! Serves one scripted agent as A2A over JSON-RPC: its card, send, stream, get and cancel.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, State as Shared};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use futures_util::{StreamExt, stream};
use http::header::CONTENT_TYPE;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::scene::{Kept, Scene};
use super::scripts::Script;
use crate::agents::a2a::wire::{Decoded, Dialect};
use crate::cli::gateway::Gateway;
use crate::proto::{Message, Part, State, Task, TaskStatus, Update, Usage};

/// Older tasks are forgotten.
const TASKS_KEPT: usize = 1024;
const REQUEST_LIMIT: usize = 96 << 20;

/// A JSON-RPC error's code and message.
type Refusal = (i32, &'static str);

struct Agent {
    script: &'static Script,
    url: String,
    gateway: Gateway,
    haste: u32,
    tasks: Mutex<VecDeque<Kept>>,
}

#[derive(Deserialize)]
struct Request {
    id: Value,
    method: String,
    params: Params,
}

#[derive(Deserialize)]
struct Params {
    #[serde(default)]
    id: String,
    message: Option<Decoded<Message>>,
}

pub(super) async fn serve(listener: TcpListener, url: String, script: &'static Script, gateway: Gateway, haste: u32) {
    let routes = Router::new()
        .route("/.well-known/agent-card.json", get(card))
        .route("/", post(call))
        .layer(DefaultBodyLimit::max(REQUEST_LIMIT))
        .with_state(Arc::new(Agent { script, url, gateway, haste, tasks: Mutex::default() }));
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            // Out of file descriptors, most likely, and that takes time to pass.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let _ = socket.set_nodelay(true);
        let service = TowerToHyperService::new(routes.clone());
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
    }
}

async fn card(Shared(agent): Shared<Arc<Agent>>) -> Response {
    let Script { name, dialect, about, skill, example, .. } = agent.script;
    let mut card = json!({
        "name": format!("{name} (scripted)"),
        "description": format!("Scripted demo agent. {about}"),
        "version": env!("CARGO_PKG_VERSION"),
        "capabilities": { "streaming": true },
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/markdown"],
        "skills": [{ "id": name, "name": skill, "description": about, "tags": ["demo"], "examples": [example] }],
    });
    if *dialect == Dialect::V1_0 {
        card["supportedInterfaces"] =
            json!([{ "url": agent.url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0" }]);
    } else {
        card["url"] = json!(agent.url);
        card["preferredTransport"] = json!("JSONRPC");
        card["protocolVersion"] = json!("0.3.0");
    }
    reply(&card)
}

async fn call(Shared(agent): Shared<Arc<Agent>>, body: Bytes) -> Response {
    let (id, answered) = match serde_json::from_slice::<Request>(&body) {
        Ok(request) => (request.id.clone(), agent.answer(request)),
        Err(_) => (Value::Null, Err((-32600, "Invalid request"))),
    };
    answered.unwrap_or_else(|(code, message)| {
        reply(&json!({ "jsonrpc": "2.0", "id": id, "error": { "code": code, "message": message } }))
    })
}

fn reply(body: &Value) -> Response {
    ([(CONTENT_TYPE, "application/json")], body.to_string()).into_response()
}

impl Agent {
    fn answer(&self, Request { id, method, params }: Request) -> Result<Response, Refusal> {
        let dialect = self.script.dialect;
        let envelope = move |result: Value| json!({ "jsonrpc": "2.0", "id": id, "result": result });
        let result = match (dialect, method.as_str()) {
            (Dialect::V1_0, "SendStreamingMessage") | (Dialect::V0_3, "message/stream") => {
                let (snapshot, mut updates) = self.begin(params)?;
                let updates = stream::iter([snapshot]).chain(stream::poll_fn(move |task| updates.poll_recv(task)));
                let events =
                    updates.map(move |update| format!("data: {}\n\n", envelope(json!(dialect.encode(&update)))));
                let body = Body::from_stream(events.map(Ok::<_, Infallible>));
                return Ok(([(CONTENT_TYPE, "text/event-stream")], body).into_response());
            }
            (Dialect::V1_0, "SendMessage") | (Dialect::V0_3, "message/send") => {
                json!(dialect.encode(&self.begin(params)?.0))
            }
            (Dialect::V1_0, "GetTask") | (Dialect::V0_3, "tasks/get") => {
                json!(dialect.encode(&*self.find(&params.id)?.task.lock()))
            }
            (Dialect::V1_0, "CancelTask") | (Dialect::V0_3, "tasks/cancel") => {
                let kept = self.find(&params.id)?;
                let mut task = kept.task.lock();
                if state_of(&task).is_settled() && !state_of(&task).is_question() {
                    return Err((-32002, "The task has ended"));
                }
                kept.cancel.cancel();
                task.status = in_state(State::Canceled);
                json!(dialect.encode(&*task))
            }
            (Dialect::V1_0, "SubscribeToTask") => return Err((-32004, "Poll the task instead")),
            _ => return Err((-32601, "Method not found")),
        };
        Ok(reply(&envelope(result)))
    }

    fn find(&self, id: &str) -> Result<Kept, Refusal> {
        self.tasks.lock().iter().find(|kept| kept.task.lock().id == id).cloned().ok_or((-32001, "Task not found"))
    }

    fn create(&self, context_id: &str) -> Kept {
        let context_id = if context_id.is_empty() { Uuid::new_v4().to_string() } else { context_id.to_owned() };
        let task = Task { id: Uuid::new_v4().to_string(), context_id, ..Task::default() };
        let kept = Kept { task: Arc::new(Mutex::new(task)), cancel: CancellationToken::new() };
        let mut tasks = self.tasks.lock();
        tasks.truncate(TASKS_KEPT - 1);
        tasks.push_front(kept.clone());
        kept
    }

    /// Starts a turn. Gives the task as it stands, and the updates that follow.
    fn begin(&self, params: Params) -> Result<(Update, mpsc::Receiver<Update>), Refusal> {
        let Decoded(message) = params.message.ok_or((-32602, "The message is missing"))?;
        let follows = !message.task_id.is_empty();
        let kept = if follows { self.find(&message.task_id)? } else { self.create(&message.context_id) };
        let snapshot = {
            let mut task = kept.task.lock();
            if follows && !state_of(&task).is_question() {
                return Err((-32602, "The task is not waiting for an answer"));
            }
            task.status = in_state(State::Submitted);
            Update::Task(Box::new(task.clone()))
        };
        let (updates, receiver) = mpsc::channel(64);
        let usage = Usage { input_tokens: self.script.input_tokens, output_tokens: self.script.input_tokens / 12 };
        let scene = Scene { kept, message, updates, gateway: self.gateway.clone(), haste: self.haste, usage };
        let play = self.script.play;
        tokio::spawn(async move {
            scene.status(State::Working, None).await;
            let (state, words) = match scene.kept.cancel.run_until_cancelled(play(&scene)).await {
                Some(Ok(None)) => (State::Completed, None),
                Some(Ok(Some(question))) => (State::InputRequired, Some(question)),
                Some(Err(why)) => (State::Failed, Some(Part::text(why))),
                None => (State::Canceled, None),
            };
            scene.status(state, words).await;
        });
        Ok((snapshot, receiver))
    }
}

fn state_of(task: &Task) -> State {
    task.status.as_ref().map_or(State::Unspecified, TaskStatus::state)
}

fn in_state(state: State) -> Option<TaskStatus> {
    Some(TaskStatus { state: state.into(), ..TaskStatus::default() })
}
