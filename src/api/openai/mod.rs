//! The door for OpenAI's clients: chat completions, with an agent as the model.

mod failure;
mod reasoning;
mod reply;
pub(super) mod request;

use axum::Router;
use axum::extract::{Request, State};
use axum::response::Response;
use axum::routing::{get, post};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use self::failure::Failure;
use self::reply::Reply;
use self::request::Completion;
use super::chat::{self, Manner, Window};
use super::http;
use crate::engine::{Caller, Engine};

pub(super) fn routes(engine: &Engine) -> Router {
    Router::new()
        .route("/v1/chat/completions", post(complete))
        .route("/v1/models", get(list_models))
        .route("/v1/models/{model}", get(get_model))
        .with_state(engine.clone())
}

async fn complete(State(engine): State<Engine>, request: Request) -> Result<Response, Failure> {
    let (mut origin, completion) = chat::read(&engine, request, request::parse).await?;
    let Completion { mut request, transcript, streams, includes_usage } = completion;
    request.request_id = request::idempotency_key(&origin.headers)?;
    origin.options.is_retried_unasked = true;
    let (retries, model) = (request::retries(&origin.headers), request.agent.clone());
    let mut turn = engine.chats().recognise(&origin.caller, transcript, retries, &mut request).await?;
    let window = Window::open(&engine, origin, request, if streams { Manner::Live } else { Manner::Whole }).await;
    let window = window.inspect_err(|error| {
        turn.note_answered();
        turn.note_unsent(error);
    })?;
    let reply = Reply::new(window, turn, model);
    if streams { reply.stream(&engine, includes_usage).await } else { reply.whole(&engine).await }
}

async fn list_models(State(engine): State<Engine>, request: Request) -> Result<Response, Failure> {
    let (caller, names) = (Caller::of(request.extensions()), engine.agents().names());
    let models: Vec<_> = names.iter().filter(|name| caller.may_use(name)).map(|name| model(name)).collect();
    Ok(http::json(&json!({"object": "list", "data": models}))?)
}

async fn get_model(State(engine): State<Engine>, request: Request) -> Result<Response, Failure> {
    let name = percent_decode_str(request.uri().path().rsplit('/').next().unwrap_or_default()).decode_utf8_lossy();
    let agent = engine.agents().agent(&Caller::of(request.extensions()), &name)?;
    Ok(http::json(&model(&agent.name))?)
}

fn model(name: &str) -> Value {
    json!({"id": name, "object": "model", "created": 0, "owned_by": "baton"})
}
