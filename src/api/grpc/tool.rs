//! `baton.v1.ToolService`.

use futures_util::TryStreamExt;
use futures_util::stream::ErrInto;
use tonic::{Request, Response, Result, Status};

use super::{Door, caller_of, split};
use crate::proto::tool_service_server::ToolService;
use crate::proto::{CallToolRequest, CallToolResponse, ListToolsRequest, ListToolsResponse};
use crate::tools::{self, Relay};

#[tonic::async_trait]
impl ToolService for Door {
    type StreamCallToolStream = ErrInto<Relay, Status>;

    async fn list_tools(&self, request: Request<ListToolsRequest>) -> Result<Response<ListToolsResponse>> {
        Ok(tools::list(&self.engine, &caller_of(&request), request.into_inner()).await?.into())
    }

    async fn call_tool(&self, request: Request<CallToolRequest>) -> Result<Response<CallToolResponse>> {
        let (origin, request) = split(request);
        Ok(tools::call(&self.engine, origin, request).await?.into())
    }

    async fn stream_call_tool(
        &self,
        request: Request<CallToolRequest>,
    ) -> Result<Response<Self::StreamCallToolStream>> {
        let (origin, request) = split(request);
        Ok(tools::stream(&self.engine, origin, request).await?.err_into().into())
    }
}
