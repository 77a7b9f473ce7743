//! Carries a generated gRPC client's calls over an agent's own connections, with its credentials.

use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use http::{HeaderMap, StatusCode};
use http_body_util::BodyExt;
use tonic::codegen::Service;
use tonic::{Code, Status};
use tonic_types::StatusExt;
use url::Url;

use super::client::{Client, Request};
use super::failure::Failure;
use super::metered::Metered;
use crate::error::{Error, Reason, Result};
use crate::memory::Claim;
use crate::net::{Affinity, Effect, causes, root_cause};

type Response = http::Response<Metered>;

/// One delegation's way to one gRPC server. Requests must be single messages.
#[derive(Clone)]
pub(in crate::agents) struct Channel {
    pub(in crate::agents) client: Arc<Client>,
    /// The server, with an HTTP scheme.
    pub(in crate::agents) url: Url,
    pub(in crate::agents) passed_on: Arc<HeaderMap>,
    pub(in crate::agents) affinity: Option<Arc<Affinity>>,
    pub(in crate::agents) effect: Effect,
    /// The delegation's memory, which grows for a large message before that is read.
    pub(in crate::agents) memory: Option<Arc<Claim>>,
}

impl Channel {
    async fn send(self, request: http::Request<tonic::body::Body>) -> Result<Response> {
        let Channel { client, mut url, passed_on, affinity, effect, memory } = self;
        let (head, body) = request.into_parts();
        // The message is kept whole so that it can be sent again after a 401.
        let body = body.collect().await.map_err(|status| Error::new(Reason::Internal, status.message()))?.to_bytes();
        url.set_path(head.uri.path());
        let target = &client.target(url)?;
        let http::request::Parts { version, method, headers, .. } = head;
        let request = Request {
            version,
            method,
            target,
            passed_on: &passed_on,
            conversation: "",
            affinity: affinity.as_deref(),
            headers,
            body,
            effect: &effect,
        };
        let response = client.send(request).await?;
        if response.status() == StatusCode::OK || response.headers().contains_key("grpc-status") {
            return Ok(response.map(|body| Metered::new(body, memory)));
        }
        let failure = Failure::of_response(target, response, &client.secrets(&passed_on)).await;
        if failure.ran_nothing() {
            effect.refused();
        }
        Err(failure.error)
    }

    /// What a call's status means.
    pub(in crate::agents) fn failure(&self, status: &Status) -> Failure {
        if let Some(error) = causes(status).find_map(|cause| cause.downcast_ref::<Error>()) {
            return error.clone().into();
        }
        // A status that the agent sent has no source.
        if causes(status).nth(1).is_some() {
            let message = format!("the connection broke during the reply: {}", root_cause(status));
            return Error::new(Reason::StreamBroken, message).into();
        }
        if status.code() == Code::OutOfRange && status.message().contains("message length too large") {
            let message = format!("an event is over {} (limits.event_size)", self.client.event_size);
            return Error::new(Reason::TooLarge, message).into();
        }
        let (info, retry) = (status.get_details_error_info(), status.get_details_retry_info());
        let said = self.client.secrets(&self.passed_on).quote(status.message());
        // The codec refuses a message with too many values in this way. So does an agent that is a gateway too.
        if info
            .as_ref()
            .is_some_and(|info| info.domain == crate::error::DOMAIN && info.reason == Reason::TooLarge.name())
        {
            return Error::new(Reason::TooLarge, said).into();
        }
        let Failure { error, refusal } =
            Failure::of_status(status.code(), info.as_ref().map(|info| &*info.reason), &said);
        Failure { error: error.with_retry_after(retry.and_then(|retry| retry.retry_delay)), refusal }
    }
}

impl Service<http::Request<tonic::body::Body>> for Channel {
    type Response = Response;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<tonic::body::Body>) -> Self::Future {
        Box::pin(self.clone().send(request))
    }
}
