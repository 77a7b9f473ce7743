//! An internal agent: `cargo run --example internal_agent`, and then list it with `url: grpc://127.0.0.1:50051`.

use baton::proto::internal_agent_server::{InternalAgent, InternalAgentServer};
use baton::proto::run_response::Kind;
use baton::proto::{RunRequest, RunResponse, ToolCall, ToolResult};
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use serde_json::json;
use tonic::{Request, Response, Status};

/// Tells the weather, and asks where if it must.
pub(crate) struct Weather;

#[tonic::async_trait]
impl InternalAgent for Weather {
    type RunStream = BoxStream<'static, Result<RunResponse, Status>>;

    async fn run(&self, request: Request<RunRequest>) -> Result<Response<Self::RunStream>, Status> {
        let RunRequest { text, history, .. } = request.into_inner();
        let steps = if history.is_empty() && !text.contains(" in ") {
            vec![Kind::Question("Which city?".into())]
        } else {
            let city = text.rsplit(" in ").next().unwrap_or_default().trim_end_matches('?');
            let (id, name) = (|| "1".into(), || "forecast".into());
            let (arguments, result) = (json!({ "city": city }).to_string(), json!({ "celsius": 21 }).to_string());
            vec![
                Kind::ToolCall(ToolCall { id: id(), name: name(), arguments }),
                Kind::ToolResult(ToolResult { id: id(), name: name(), result, is_error: false }),
                Kind::Text("It is 21 °C ".into()),
                Kind::Text(format!("in {city}.")),
            ]
        };
        let steps = stream::iter(steps).map(|kind| Ok(RunResponse { kind: Some(kind), ..RunResponse::default() }));
        Ok(Response::new(steps.boxed()))
    }
}

#[tokio::main]
async fn main() -> Result<(), tonic::transport::Error> {
    tonic::transport::Server::builder().serve(([127, 0, 0, 1], 50051).into(), InternalAgentServer::new(Weather)).await
}
