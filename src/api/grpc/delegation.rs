//! `baton.v1.DelegationService`.

use futures_util::TryStreamExt;
use futures_util::stream::ErrInto;
use tonic::{Request, Response, Result, Status};

use super::{Door, caller_of, split};
use crate::delegation::Events;
use crate::proto::delegation_service_server::DelegationService;
use crate::proto::{
    CancelDelegationRequest, DelegateRequest, Delegation, GetDelegationRequest, ListDelegationsRequest,
    ListDelegationsResponse, WatchDelegationRequest,
};

type EventStream = ErrInto<Events, Status>;

#[tonic::async_trait]
impl DelegationService for Door {
    type StreamDelegateStream = EventStream;
    type WatchDelegationStream = EventStream;

    async fn delegate(&self, request: Request<DelegateRequest>) -> Result<Response<Delegation>> {
        let (origin, request) = split(request);
        Ok(self.engine.delegate(origin, request).await?.into())
    }

    async fn stream_delegate(&self, _: Request<DelegateRequest>) -> Result<Response<EventStream>> {
        Err(Status::internal("this method has a route of its own"))
    }

    async fn start_delegation(&self, request: Request<DelegateRequest>) -> Result<Response<Delegation>> {
        let (origin, request) = split(request);
        Ok(self.engine.start(origin, request).await?.into())
    }

    async fn get_delegation(&self, request: Request<GetDelegationRequest>) -> Result<Response<Delegation>> {
        Ok(self.engine.get(&caller_of(&request), &request.get_ref().id).await?.into())
    }

    async fn list_delegations(
        &self,
        request: Request<ListDelegationsRequest>,
    ) -> Result<Response<ListDelegationsResponse>> {
        Ok(self.engine.list(&caller_of(&request), request.into_inner()).await?.into())
    }

    async fn cancel_delegation(&self, request: Request<CancelDelegationRequest>) -> Result<Response<Delegation>> {
        Ok(self.engine.cancel(&caller_of(&request), &request.get_ref().id).await?.into())
    }

    async fn watch_delegation(&self, request: Request<WatchDelegationRequest>) -> Result<Response<EventStream>> {
        let WatchDelegationRequest { id, after_sequence } = request.get_ref();
        Ok(self.engine.watch(&caller_of(&request), id, *after_sequence).await?.err_into().into())
    }
}
