//! `baton.v1.UsageService`.

use tonic::{Request, Response, Result};

use super::{Door, caller_of};
use crate::proto::usage_service_server::UsageService;
use crate::proto::{GetUsageRequest, GetUsageResponse};

#[tonic::async_trait]
impl UsageService for Door {
    async fn get_usage(&self, request: Request<GetUsageRequest>) -> Result<Response<GetUsageResponse>> {
        Ok(self.engine.ledger().report(&caller_of(&request), request.into_inner()).await?.into())
    }
}
