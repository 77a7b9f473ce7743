//! The gRPC binding of 1.0. One service serves every exposed agent, and a request's `tenant` names which.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use http::HeaderMap;
use tonic::metadata::MetadataValue;
use tonic::{Request, Response, Status};

use super::Door;
use super::fault::{Kind, require};
use super::http::version_named;
use super::json::NO_EXTENDED_CARD;
use super::tasks::{EXTENSION_HEADERS, Sending, Tasks, Updates};
use super::view::Audience;
use crate::agents::a2a::extension;
use crate::agents::a2a::proto::a2a_service_server::{A2aService, A2aServiceServer};
use crate::agents::a2a::proto::send_message_response::Payload;
use crate::agents::a2a::proto::*;
use crate::agents::a2a::wire::Dialect;
use crate::conversation::Webhook;
use crate::engine::Caller;
use crate::memory::{COPIES, Claim, Purpose};
use crate::payload::{self, values};
use crate::proto::Update;

type Reply<T> = Result<Response<T>, Status>;
type Responses = BoxStream<'static, Result<StreamResponse, Status>>;

pub(crate) struct Grpc(Arc<Door>);

pub(crate) fn service(door: &Arc<Door>) -> A2aServiceServer<Grpc> {
    A2aServiceServer::new(Grpc(door.clone()))
}

impl Grpc {
    fn open<T>(&self, request: Request<T>, tenant: fn(&T) -> &str) -> Result<(Tasks, T, HeaderMap), Status> {
        let (metadata, extensions, message) = request.into_parts();
        // A delegation claims its own memory, and the message is kept beside it.
        extensions.get::<Arc<Claim>>().inspect(|claim| claim.set(Purpose::Request, claim.held() / COPIES));
        let headers = metadata.into_headers();
        let version = headers.get("a2a-version").map(|value| String::from_utf8_lossy(value.as_bytes()));
        if version_named(&version.unwrap_or_default())? == Some(Dialect::V0_3) {
            return Err(Kind::Version.because("gRPC is served in A2A 1.0 only; 0.3 is served over JSON-RPC").into());
        }
        let config = self.0.engine.config();
        // Not every client sends the tenant that the card names, and with one agent there is no need.
        let only = config.exposed().next().filter(|_| config.exposed().count() == 1).map(|(name, _)| name);
        let name = Some(tenant(&message)).filter(|name| !name.is_empty()).or(only);
        Ok((self.0.tasks(name, Caller::of(&extensions), &headers)?, message, headers))
    }
}

fn sending(request: SendMessageRequest, headers: HeaderMap) -> Result<Sending, Status> {
    let options = request.configuration.unwrap_or_default();
    Ok(Sending {
        message: request.message.ok_or_else(|| Kind::InvalidParams.because("message is required"))?.into(),
        accepted_output_modes: options.accepted_output_modes,
        history_length: options.history_length,
        return_immediately: options.return_immediately,
        webhook: options.task_push_notification_config.map(|config| Webhook { config, legacy: false }),
        metadata: json_of_object(request.metadata),
        headers,
    })
}

fn reply<T>(tasks: &Tasks, message: T) -> Reply<T> {
    let mut response = Response::new(message);
    if tasks.audience != Audience::Plain {
        response.metadata_mut().insert(EXTENSION_HEADERS[0], MetadataValue::from_static(extension::URI));
    }
    Ok(response)
}

/// This binding holds JSON as a tree of values.
fn converted<T: payload::Payload + Into<U>, U>(mut message: T) -> Result<U, Status> {
    values::check_trees("the task, for A2A over gRPC,", &mut message)?;
    Ok(message.into())
}

fn responses(updates: Updates) -> Responses {
    updates.map(|update| converted(update?)).boxed()
}

#[tonic::async_trait]
impl A2aService for Grpc {
    type SendStreamingMessageStream = Responses;
    type SubscribeToTaskStream = Responses;

    async fn send_message(&self, request: Request<SendMessageRequest>) -> Reply<SendMessageResponse> {
        let (tasks, request, headers) = self.open(request, |request| &request.tenant)?;
        let payload = match tasks.send(sending(request, headers)?).await? {
            Update::Task(task) => Some(Payload::Task(converted(*task)?)),
            Update::Message(message) => Some(Payload::Message(converted(*message)?)),
            Update::Status(_) | Update::Artifact(_) => None,
        };
        reply(&tasks, SendMessageResponse { payload })
    }

    async fn send_streaming_message(&self, request: Request<SendMessageRequest>) -> Reply<Responses> {
        let (tasks, request, headers) = self.open(request, |request| &request.tenant)?;
        reply(&tasks, responses(tasks.stream(sending(request, headers)?).await?))
    }

    async fn get_task(&self, request: Request<GetTaskRequest>) -> Reply<Task> {
        let (tasks, request, _) = self.open(request, |request| &request.tenant)?;
        reply(&tasks, converted(tasks.get(&request.id, request.history_length).await?)?)
    }

    async fn list_tasks(&self, request: Request<ListTasksRequest>) -> Reply<ListTasksResponse> {
        let (tasks, request, _) = self.open(request, |request| &request.tenant)?;
        let page = tasks.list(request).await?;
        let response = ListTasksResponse {
            tasks: page.tasks.into_iter().map(converted).collect::<Result<_, _>>()?,
            next_page_token: page.next_page_token,
            page_size: page.page_size,
            total_size: page.total_size,
        };
        reply(&tasks, response)
    }

    async fn cancel_task(&self, request: Request<CancelTaskRequest>) -> Reply<Task> {
        let (tasks, request, _) = self.open(request, |request| &request.tenant)?;
        reply(&tasks, converted(tasks.cancel(&request.id).await?)?)
    }

    async fn subscribe_to_task(&self, request: Request<SubscribeToTaskRequest>) -> Reply<Responses> {
        let (tasks, request, _) = self.open(request, |request| &request.tenant)?;
        reply(&tasks, responses(tasks.subscribe(&request.id).await?))
    }

    async fn create_task_push_notification_config(
        &self,
        request: Request<TaskPushNotificationConfig>,
    ) -> Reply<TaskPushNotificationConfig> {
        let (tasks, config, _) = self.open(request, |request| &request.tenant)?;
        reply(&tasks, tasks.create_webhook(Webhook { config, legacy: false }).await?)
    }

    async fn get_task_push_notification_config(
        &self,
        request: Request<GetTaskPushNotificationConfigRequest>,
    ) -> Reply<TaskPushNotificationConfig> {
        let (tasks, request, _) = self.open(request, |request| &request.tenant)?;
        require(!request.id.is_empty(), "id is required")?;
        reply(&tasks, tasks.webhook(&request.task_id, &request.id).await?)
    }

    async fn list_task_push_notification_configs(
        &self,
        request: Request<ListTaskPushNotificationConfigsRequest>,
    ) -> Reply<ListTaskPushNotificationConfigsResponse> {
        let (tasks, request, _) = self.open(request, |request| &request.tenant)?;
        let configs = tasks.webhooks(&request.task_id).await?;
        reply(&tasks, ListTaskPushNotificationConfigsResponse { configs, next_page_token: String::new() })
    }

    async fn delete_task_push_notification_config(
        &self,
        request: Request<DeleteTaskPushNotificationConfigRequest>,
    ) -> Reply<()> {
        let (tasks, request, _) = self.open(request, |request| &request.tenant)?;
        reply(&tasks, tasks.delete_webhook(&request.task_id, &request.id).await?)
    }

    async fn get_extended_agent_card(&self, request: Request<GetExtendedAgentCardRequest>) -> Reply<AgentCard> {
        self.open(request, |request| &request.tenant)?;
        Err(Kind::Unsupported.because(NO_EXTENDED_CARD).into())
    }
}
