//! The MCP door: the gateway's tools, over streamable HTTP and over standard input and output.

mod bypass;
mod content;
mod progress;
mod sign_in;
mod streamable;

use http::{HeaderName, HeaderValue};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, Implementation, ListToolsResult, PaginatedRequestParams,
    ServerCapabilities, ServerConfig,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use tokio_util::sync::CancellationToken;

use self::bypass::Bypass;
use self::progress::Progress;
pub(super) use self::sign_in::{METADATA_PATHS, point_to_sign_in};
pub(super) use self::streamable::routes;
use crate::engine::{Engine, Origin};
use crate::error::{Error, Reason, Result};
use crate::payload::{Payload, Shared};
use crate::proto::stream_call_tool_response::Kind;
use crate::proto::{self, CallToolRequest};
use crate::tools::{self, ToolFormat};

const PATH: &str = "/mcp";

/// Serves one client on standard input and output, until it leaves or `stop` is cancelled.
pub(crate) async fn serve_stdio(engine: Engine, stop: CancellationToken) -> Result<()> {
    let tools =
        Tools { engine, origin: Origin::default(), canceled: CancellationToken::new(), bypass: Bypass::default() };
    let broken = |why: String| Error::new(Reason::InvalidRequest, format!("standard input must speak MCP: {why}"));
    match tools.serve_with_ct(rmcp::transport::stdio(), stop).await {
        Ok(service) => service.waiting().await.map(drop).map_err(|error| broken(error.to_string())),
        Err(ServerInitializeError::ConnectionClosed(_) | ServerInitializeError::Cancelled) => Ok(()),
        Err(error) => Err(broken(error.to_string())),
    }
}

/// The server that one caller sees: for one request over HTTP, and for the whole connection otherwise.
#[derive(Clone)]
struct Tools {
    engine: Engine,
    origin: Origin,
    /// Cancels calls where rmcp cannot, because the notice came in another HTTP request.
    canceled: CancellationToken,
    bypass: Bypass,
}

impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("baton", env!("CARGO_PKG_VERSION")))
            .with_instructions(
                "Each tool hands work to an AI agent. For work that takes minutes, use start_delegation.",
            )
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools = tools::all(&self.engine, &self.origin.caller).await;
        let tools = tools.iter().map(|tool| serde_json::from_value(ToolFormat::Mcp.define(tool)));
        let tools =
            tools.collect::<Result<_, _>>().map_err(|error| ErrorData::internal_error(error.to_string(), None))?;
        Ok(ListToolsResult::with_all_items(tools))
    }

    async fn call_tool(
        &self,
        params: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let given = || serde_json::Value::Object(params.arguments.unwrap_or_default()).to_string();
        let arguments = self.bypass.take_arguments().unwrap_or_else(given);
        let request = CallToolRequest { name: params.name.into(), arguments, ..CallToolRequest::default() };
        let names_context = tools::leaves_context_unsaid(&self.engine, &self.origin.caller, &request);
        let calling = self.canceled.run_until_cancelled(context.ct.run_until_cancelled(self.call(request, &context)));
        let result: CallToolResult = match Box::pin(calling).await.flatten() {
            Some(Ok(response)) => content::of_response(response, names_context, &self.bypass),
            // MCP keeps protocol errors from the model. It should see every other failure, and may mend it.
            Some(Err(error)) if error.reason() == Reason::UnknownTool => {
                return Err(ErrorData::invalid_params(error.to_string(), None));
            }
            Some(Err(error)) => content::of_error(&error),
            None => return Err(ErrorData::internal_error("the call was canceled", None)),
        };
        Ok(result.into())
    }
}

impl Tools {
    async fn call(
        &self,
        request: CallToolRequest,
        context: &RequestContext<RoleServer>,
    ) -> Result<Shared<proto::CallToolResponse>> {
        let mut origin = self.origin.clone();
        // `_meta` belongs to this one call, while a client's HTTP headers are often fixed for its connection.
        let meta = &context.meta;
        let propagated = [
            ("traceparent", meta.get_traceparent()),
            ("tracestate", meta.get_tracestate()),
            ("baggage", meta.get_baggage()),
        ];
        for (name, value) in propagated {
            if let Some(value) = value.and_then(|value| HeaderValue::from_str(value).ok()) {
                origin.headers.insert(HeaderName::from_static(name), value);
            }
        }
        let Some(token) = meta.get_progress_token() else { return tools::call(&self.engine, origin, request).await };
        let mut progress = Progress::new(token);
        let mut relay = tools::stream(&self.engine, origin, request).await?;
        loop {
            let Shared { message: step, large } = relay.advance(&self.engine, &self.origin.caller).await?;
            match step {
                Kind::Response(message) => return Ok(Shared { message, large }),
                Kind::Event(mut event) => {
                    large.restore(&mut event.activities);
                    event.activities.visit(&mut |slot| self.bypass.set_aside(slot));
                    for notice in progress.notices(event) {
                        // A client that has gone is noticed through the cancellation token.
                        let _ = context.peer.notify_progress(notice).await;
                    }
                }
            }
        }
    }
}
