//! The HTTP door: every RPC as JSON, and streams as server-sent events.

mod error;
mod events;
mod handlers;
mod openapi;
mod request;
mod routes;
mod schemas;
mod tickets;

use std::net::SocketAddr;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use http::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, Method, StatusCode};
use serde::Serialize;

pub(super) use self::error::Refusal;
pub(crate) use self::error::error_response;
pub(super) use self::error::{advise_retry, translate};
use self::request::Call;
pub(super) use self::request::{locate, read_json};
use self::routes::ROUTES;
use super::reply::json_body;
use crate::engine::Engine;
use crate::error::{Error, Reason};
use crate::payload::{LargeFields, Payload};

/// What a handler answers with.
type Reply = Result<Response, Refusal>;

pub(super) fn routes(engine: &Engine, grpc_address: SocketAddr) -> Router {
    // Axum cannot match a verb after a parameter, as in `{agent}:stream`, so the table does its own matching.
    Router::new().route("/v1/{*path}", any(dispatch)).with_state((engine.clone(), grpc_address))
}

/// Gives the unknown routes and methods of every door in `router` the API's error shape.
pub(super) fn refuse_the_rest(router: Router, grpc_address: SocketAddr) -> Router {
    let refuse = move |request: Request| async move {
        if !super::is_grpc(request.headers()) {
            return no_route(&request);
        }
        let message = format!("this is the gateway's HTTP port; it serves gRPC on port {}", grpc_address.port());
        tonic::Status::from(Error::new(Reason::UnknownRoute, message)).into_http()
    };
    router.fallback(refuse).method_not_allowed_fallback(|request: Request| async move { wrong_method(&request) })
}

async fn dispatch(State((engine, grpc_address)): State<(Engine, SocketAddr)>, request: Request) -> Response {
    let method = if request.method() == Method::HEAD { &Method::GET } else { request.method() };
    let Some((route, name)) = routes_at(request.uri().path()).find(|(route, _)| route.method == method) else {
        let methods = routes_at(request.uri().path())
            .map(|(route, _)| if route.method == Method::GET { "GET, HEAD" } else { route.method.as_str() });
        return match HeaderValue::try_from(methods.collect::<Vec<_>>().join(", ")) {
            Ok(allowed) if !allowed.is_empty() => ([(ALLOW, allowed)], wrong_method(&request)).into_response(),
            _ => no_route(&request),
        };
    };
    (route.handler)(Call::new(engine, grpc_address, name, request)).await.into_response()
}

/// Each with the value of its parameter.
fn routes_at(path: &str) -> impl Iterator<Item = (&'static routes::Route, String)> {
    ROUTES.iter().filter_map(move |route| Some((route, route.name_in(path)?)))
}

fn no_route(request: &Request) -> Response {
    let path = request.uri().path();
    let message = format!("nothing is served at {path:?}; /v1/openapi.json lists the routes");
    error_response(&Error::new(Reason::UnknownRoute, message))
}

fn wrong_method(request: &Request) -> Response {
    let (method, path) = (request.method(), request.uri().path());
    let message = format!("{path:?} does not take {method}; the Allow header names the methods that it takes");
    Refusal::invalid(StatusCode::METHOD_NOT_ALLOWED, message).into_response()
}

/// A reply that is always small.
pub(super) fn json(value: &impl Serialize) -> Reply {
    Ok(with_headers(line_of(value)?.into()))
}

/// A reply that may hold a payload.
pub(super) fn message(engine: &Engine, mut message: impl Serialize + Payload) -> Reply {
    let large = LargeFields::of(&mut message);
    Ok(with_headers(json_body(line_of(&message)?.into(), &large, engine.memory())))
}

fn line_of(value: &impl Serialize) -> Result<Vec<u8>, Error> {
    let mut line = serde_json::to_vec(value).map_err(|error| Error::new(Reason::Internal, error.to_string()))?;
    line.push(b'\n');
    Ok(line)
}

fn with_headers(body: Body) -> Response {
    let headers = [
        (CONTENT_TYPE, HeaderValue::from_static("application/json")),
        (CACHE_CONTROL, HeaderValue::from_static("no-store")),
        (X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")),
    ];
    (headers, body).into_response()
}
