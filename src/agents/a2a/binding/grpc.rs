//! A2A 1.0's gRPC binding, and what 0.3's shares with it.

use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use serde_json::Value;
use tonic::metadata::MetadataMap;
use tonic::{Code, Request, Response, Status, Streaming};

use super::{Exchange, Operations, PAGE_SIZE, Page};
use crate::agents::a2a::channel::Channel;
use crate::agents::a2a::failure::Failure;
use crate::agents::a2a::proto::a2a_service_client::A2aServiceClient;
use crate::agents::a2a::proto::{self as a2a, object_of_json};
use crate::agents::{Callback, Frame, Outgoing, Reply};
use crate::error::{Error, Reason};
use crate::proto::{Task, Update};

pub(super) struct Grpc;

impl Exchange<'_> {
    pub(super) fn channel(&self) -> Channel {
        let url = self.route.target.url.clone();
        Channel {
            client: self.client.clone(),
            url,
            passed_on: self.call.headers.clone(),
            affinity: self.call.affinity.clone(),
            effect: self.effect.clone(),
            memory: self.call.memory.clone(),
        }
    }

    fn service(&self) -> A2aServiceClient<Channel> {
        A2aServiceClient::new(self.channel()).max_decoding_message_size(self.client.event_size.0)
    }

    /// No deadline goes with it: at the deadline the engine cancels the task, which a cut stream would not.
    pub(super) fn request<T>(&self, message: impl FnOnce(String) -> T) -> Request<T> {
        let message = message(self.route.tenant.clone());
        Request::from_parts(MetadataMap::from_headers(self.headers()), Default::default(), message)
    }

    pub(super) fn answer<T>(&self, response: Result<Response<T>, Status>) -> Result<T, Failure> {
        response.map(Response::into_inner).map_err(|status| self.channel().failure(&status))
    }

    pub(super) async fn reply<T: Send + 'static>(
        &self,
        mut events: Streaming<T>,
        into_update: fn(T) -> Option<Update>,
    ) -> Result<Reply, Failure> {
        let channel = self.channel();
        let first = events.message().await.map_err(|status| channel.failure(&status))?;
        let frames = stream::iter(first.map(Ok)).chain(events).map(move |event| match event {
            Ok(event) => Ok(into_update(event).map_or(Frame::Malformed, Frame::Update)),
            // This is how a proxy, or a server that is stopping, cuts a stream.
            Err(status) if matches!(status.code(), Code::Unavailable | Code::Cancelled | Code::DeadlineExceeded) => {
                Err(Error::new(Reason::StreamBroken, channel.failure(&status).error.to_string()))
            }
            Err(status) => Err(channel.failure(&status).error),
        });
        Ok(Reply { frames: frames.boxed(), streamed: true })
    }
}

pub(super) fn single_reply(update: Option<Update>) -> Result<Reply, Failure> {
    let update = update.ok_or_else(|| Error::new(Reason::BadReply, "the reply holds no task and no message"))?;
    Ok(Reply { frames: stream::iter([Ok(Frame::Update(update))]).boxed(), streamed: false })
}

#[async_trait]
impl Operations for Grpc {
    async fn send(&self, exchange: Exchange<'_>, outgoing: &Outgoing, stream: bool) -> Result<Reply, Failure> {
        let outgoing = &*super::for_trees(outgoing)?;
        let request = exchange.request(|tenant| a2a::SendMessageRequest {
            tenant,
            message: Some(outgoing.message.clone().into()),
            configuration: Some(a2a::SendMessageConfiguration {
                accepted_output_modes: outgoing.accepted_output_modes.clone(),
                history_length: outgoing.history_length,
                return_immediately: !stream,
                ..Default::default()
            }),
            metadata: object_of_json(&outgoing.metadata),
        });
        if stream {
            let events = exchange.answer(exchange.service().send_streaming_message(request).await)?;
            return exchange.reply(events, a2a::StreamResponse::into_update).await;
        }
        single_reply(exchange.answer(exchange.service().send_message(request).await)?.into_update())
    }

    async fn subscribe(&self, exchange: Exchange<'_>, id: &str) -> Result<Reply, Failure> {
        let request = exchange.request(|tenant| a2a::SubscribeToTaskRequest { tenant, id: id.into() });
        let events = exchange.answer(exchange.service().subscribe_to_task(request).await)?;
        exchange.reply(events, a2a::StreamResponse::into_update).await
    }

    async fn get(&self, exchange: Exchange<'_>, id: &str) -> Result<Task, Failure> {
        let request = exchange.request(|tenant| a2a::GetTaskRequest { tenant, id: id.into(), history_length: None });
        exchange.answer(exchange.service().get_task(request).await).map(Task::from)
    }

    async fn cancel(&self, exchange: Exchange<'_>, id: &str) -> Result<(), Failure> {
        let request = exchange.request(|tenant| a2a::CancelTaskRequest { tenant, id: id.into(), metadata: None });
        exchange.answer(exchange.service().cancel_task(request).await).map(drop)
    }

    async fn list(&self, exchange: Exchange<'_>, context_id: &str, page_token: &str) -> Result<Page, Failure> {
        let request = exchange.request(|tenant| a2a::ListTasksRequest {
            tenant,
            context_id: context_id.into(),
            page_token: page_token.into(),
            page_size: Some(PAGE_SIZE),
            ..Default::default()
        });
        let page = exchange.answer(exchange.service().list_tasks(request).await)?;
        Ok(Page { tasks: page.tasks.into_iter().map(Task::from).collect(), next_token: page.next_page_token })
    }

    async fn set_push(&self, exchange: Exchange<'_>, id: &str, callback: &Callback) -> Result<(), Failure> {
        let Callback { url, token } = callback.clone();
        let authentication = Some(a2a::AuthenticationInfo { scheme: "Bearer".into(), credentials: token.clone() });
        let request = exchange.request(|tenant| a2a::TaskPushNotificationConfig {
            tenant,
            id: id.into(),
            task_id: id.into(),
            url,
            token,
            authentication,
        });
        exchange.answer(exchange.service().create_task_push_notification_config(request).await).map(drop)
    }

    async fn extended_card(&self, exchange: Exchange<'_>) -> Result<Value, Failure> {
        let request = exchange.request(|tenant| a2a::GetExtendedAgentCardRequest { tenant });
        let card = exchange.answer(exchange.service().get_extended_agent_card(request).await)?;
        Ok(serde_json::to_value(card).map_err(|error| Error::new(Reason::BadReply, error.to_string()))?)
    }
}
