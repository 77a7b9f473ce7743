//! `/healthz`, `/readyz` and `/metrics`.

use ::http::StatusCode;
use ::http::header::CONTENT_TYPE;
use axum::Router;
use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::get;

use crate::engine::Engine;

pub(super) fn routes(engine: &Engine) -> Router {
    Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
        .with_state(engine.clone())
}

/// Neither an agent nor the durable store decides this: with one of them down, the gateway still has work to do.
async fn readiness(State(engine): State<Engine>) -> impl IntoResponse {
    if engine.is_ready() { (StatusCode::OK, "ready\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "draining\n") }
}

async fn metrics(State(engine): State<Engine>) -> impl IntoResponse {
    ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], engine.metrics().await)
}
