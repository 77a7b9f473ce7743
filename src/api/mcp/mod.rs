//! The MCP door: the gateway's tools, over streamable HTTP and over standard input and output.

mod bypass;
mod call;
mod content;
mod elicitation;
mod form;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod progress;
mod sign_in;
mod streamable;

use http::{HeaderName, HeaderValue};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, ContentBlock, Implementation, ListToolsResult, PaginatedRequestParams,
    ServerCapabilities, ServerConfig,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use tokio_util::sync::CancellationToken;

use self::bypass::Bypass;
use self::call::{Call, Ending, Retry};
use self::elicitation::Forms;
pub(super) use self::sign_in::{METADATA_PATHS, point_to_sign_in};
pub(super) use self::streamable::routes;
use crate::engine::{Engine, Origin};
use crate::error::{Error, Reason, Result};
use crate::proto::CallToolRequest;
use crate::tools::{self, Sequel, ToolFormat};

/// About what rmcp takes for a call, with its tasks and channels.
const CALL_BYTES: usize = 64 << 10;
const PATH: &str = "/mcp";
const NO_INBOX: &str = "This server is not a gateway. Unless it shares a gateway's Valkey, the user can decide only in an \
                        MCP client that supports elicitation.";

/// Serves one client on standard input and output, until it leaves or `stop` is cancelled.
pub(crate) async fn serve_stdio(engine: Engine, stop: CancellationToken) -> Result<()> {
    let tools = Tools {
        engine,
        origin: Origin::default(),
        canceled: CancellationToken::new(),
        bypass: Bypass::default(),
        transport: Transport::Stdio,
    };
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
    transport: Transport,
}

#[derive(Clone, Copy, PartialEq)]
enum Transport {
    Stdio,
    /// `has_forms` if the session's id says that its client shows forms.
    Http {
        has_forms: bool,
    },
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
        let _memory = self.engine.memory().hold(CALL_BYTES);
        let given = || serde_json::Value::Object(params.arguments.unwrap_or_default()).to_string();
        let arguments = self.bypass.take_arguments().unwrap_or_else(given);
        let request = CallToolRequest { name: params.name.into(), arguments, ..CallToolRequest::default() };
        let names_context = tools::leaves_context_unsaid(&self.engine, &self.origin.caller, &request);
        let (engine, bypass, forms) = (&self.engine, &self.bypass, Forms::of(&context, self.transport));
        let (call, mut adopted) =
            (Call { engine, origin: self.origin_of(&context), context: &context, bypass, forms }, None);
        let running = async {
            let retry = params.request_state.map(|state| Retry::of(&state, params.input_responses)).transpose()?;
            call.run(request, retry, &mut adopted).await
        };
        let ending = Box::pin(self.canceled.run_until_cancelled(context.ct.run_until_cancelled(running))).await;
        match ending.flatten() {
            Some(Ok(Ending::Form(form))) => Ok(form.into()),
            Some(Ok(Ending::Result(response))) => {
                let has_no_inbox = self.transport == Transport::Stdio
                    && forms.is_none()
                    && response.message.outcome.as_ref().is_some_and(|outcome| outcome.is_approval());
                let mut result = content::of_response(*response, names_context, bypass);
                result.content.extend(has_no_inbox.then(|| ContentBlock::text(NO_INBOX)));
                Ok(result.into())
            }
            // MCP keeps protocol errors from the model. It should see every other failure, and may mend it.
            Some(Err(error)) if error.reason() == Reason::UnknownTool => {
                Err(ErrorData::invalid_params(error.to_string(), None))
            }
            Some(Err(error)) => Ok(content::of_error(&error).into()),
            None => {
                if let Some(id) = adopted
                    && let Err(error) = Sequel::stop(engine, &self.origin.caller, &id).await
                {
                    tracing::warn!(delegation_id = id, %error, "the work of a canceled MCP call may go on");
                }
                Err(ErrorData::internal_error("the call was canceled", None))
            }
        }
    }
}

impl Tools {
    fn origin_of(&self, context: &RequestContext<RoleServer>) -> Origin {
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
        origin
    }
}
