//! An A2A 1.0 agent that costs next to nothing, and an OTLP sink. It prints its port.

mod tasks;
mod turn;

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use baton_bench::Result;
use baton_bench::script::Script;
use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HOST, HeaderMap, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use prost::Message;
use serde_json::{Value, json};

use crate::tasks::Task;
use crate::turn::Turn;

type Response = hyper::Response<UnsyncBoxBody<Bytes, io::Error>>;

static SPANS: AtomicU64 = AtomicU64::new(0);
static CANCELS: AtomicU64 = AtomicU64::new(0);

fn main() -> Result {
    baton_bench::run(async {
        let listener = baton_bench::listen()?;
        loop {
            let (socket, _) = listener.accept().await?;
            socket.set_nodelay(true)?;
            let service = service_fn(respond);
            // Copying chunks into one buffer lets a whole burst leave in one write.
            tokio::spawn(http1::Builder::new().writev(false).serve_connection(TokioIo::new(socket), service));
        }
    })
}

async fn respond(request: Request<Incoming>) -> Result<Response> {
    let (head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    Ok(match head.uri.path() {
        "/" => call(&serde_json::from_slice(&body)?)?,
        "/.well-known/agent-card.json" => whole("application/json", card(&head.headers)?.to_string()),
        "/v1/traces" => {
            let scopes = Export::decode(body)?.resources.into_iter().flat_map(|resource| resource.scopes);
            SPANS.fetch_add(scopes.map(|scope| scope.spans.len() as u64).sum(), Relaxed);
            whole("application/x-protobuf", String::new())
        }
        "/stats" => {
            let stats = json!({
                "spans": SPANS.load(Relaxed),
                "cancels": CANCELS.load(Relaxed),
                "tasks": tasks::started(),
                "open": Turn::open(),
                "waiting": tasks::waiting(),
            });
            whole("application/json", stats.to_string())
        }
        _ => {
            let mut response = whole("text/plain", String::new());
            *response.status_mut() = StatusCode::NOT_FOUND;
            response
        }
    })
}

fn call(request: &Value) -> Result<Response> {
    let (id, params) = (&request["id"], &request["params"]);
    let reply = |result: Value| json!({"jsonrpc": "2.0", "id": id, "result": result});
    let error = |code: i32, message: &str| {
        let error = json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}});
        whole("application/json", error.to_string())
    };
    let task_id = params["id"].as_str().unwrap_or_default();
    Ok(match request["method"].as_str().unwrap_or_default() {
        "SendStreamingMessage" => {
            let message = &params["message"];
            let script: Script = serde_json::from_str(message["parts"][0]["text"].as_str().unwrap_or_default())?;
            let task = match message["taskId"].as_str() {
                Some(task_id) => tasks::stop_waiting(task_id),
                None => Some(Task::new(script.tokens, message["contextId"].as_str())),
            };
            let Some(task) = task else { return Ok(error(-32001, "No such task waits here")) };
            labelled("text/event-stream", StreamBody::new(Turn::new(id, task, script).into_frames()).boxed_unsync())
        }
        "SubscribeToTask" => {
            whole("text/event-stream", format!("data: {}\n\n", reply(json!({"task": tasks::snapshot(task_id)?}))))
        }
        "GetTask" => whole("application/json", reply(tasks::snapshot(task_id)?).to_string()),
        "CancelTask" => {
            CANCELS.fetch_add(1, Relaxed);
            tasks::stop_waiting(task_id);
            let task = json!({"id": task_id, "status": {"state": "TASK_STATE_CANCELED"}});
            whole("application/json", reply(task).to_string())
        }
        _ => error(-32601, "Method not found"),
    })
}

/// The card names the address that it was asked at, which may be that of a TLS terminator.
fn card(headers: &HeaderMap) -> Result<Value> {
    let scheme = headers.get("x-forwarded-proto").map_or(Ok("http"), HeaderValue::to_str)?;
    let url = format!("{scheme}://{}/", headers.get(HOST).ok_or("the request names no host")?.to_str()?);
    Ok(json!({
        "name": "bench",
        "description": "Plays the script that it is sent.",
        "version": "1",
        "supportedInterfaces": [{"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
        "capabilities": {"streaming": true},
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "skills": [],
    }))
}

fn whole(media_type: &'static str, body: String) -> Response {
    labelled(media_type, Full::from(body).map_err(|never| match never {}).boxed_unsync())
}

fn labelled(media_type: &'static str, body: UnsyncBoxBody<Bytes, io::Error>) -> Response {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}

/// As much of OTLP's `ExportTraceServiceRequest` as it takes to count spans.
#[derive(Message)]
struct Export {
    #[prost(message, repeated, tag = "1")]
    resources: Vec<ResourceSpans>,
}

#[derive(Message)]
struct ResourceSpans {
    #[prost(message, repeated, tag = "2")]
    scopes: Vec<ScopeSpans>,
}

#[derive(Message)]
struct ScopeSpans {
    #[prost(bytes = "bytes", repeated, tag = "2")]
    spans: Vec<Bytes>,
}
