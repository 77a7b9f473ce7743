//! `baton.v1.ErasureService`.

use tonic::{Request, Response, Result};

use super::{Door, caller_of};
use crate::proto::erasure_service_server::ErasureService;
use crate::proto::{EraseDelegationRequest, EraseUserRequest, Erasure};

#[tonic::async_trait]
impl ErasureService for Door {
    async fn erase_delegation(&self, request: Request<EraseDelegationRequest>) -> Result<Response<Erasure>> {
        Ok(self.engine.eraser().erase_delegation(caller_of(&request), request.into_inner().id).await?.into())
    }

    async fn erase_user(&self, request: Request<EraseUserRequest>) -> Result<Response<Erasure>> {
        Ok(self.engine.eraser().erase_user(caller_of(&request), request.into_inner().user).await?.into())
    }
}
