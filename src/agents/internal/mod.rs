//! Speaking to `baton.v1.InternalAgent`. The agent keeps no task: the one call is the work, and dropping it the cancel.

mod steps;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::uri::PathAndQuery;
use tokio::time::{Instant, timeout};
use tonic::{Code, Request, Response, Status};
use tonic_prost::ProstCodec;
use url::{Position, Url};
use uuid::Uuid;

use self::steps::Steps;
use super::a2a::channel::Channel;
use super::a2a::client::Client;
use super::{CallContext, Frame, Frames, Outgoing, Reply, Transport};
use crate::config::{AgentConfig, Limits};
use crate::error::{Error, Reason, Result};
use crate::net::Effect;
use crate::proto::internal_agent_client::InternalAgentClient;
use crate::proto::{Agent, Health, Message, Part, RunRequest, Task};
use crate::timeline::decision_in;

const HEALTH_TIMEOUT: Duration = Duration::from_secs(10);
/// The agent has the same deadline, rounded, and may be the first to notice that it has passed.
const CLOCK_SLACK: Duration = Duration::from_millis(100);

pub(super) struct Internal {
    client: Arc<Client>,
    /// The server, with an HTTP scheme.
    url: Url,
    /// The server, as the config spells it.
    shown: String,
}

impl Internal {
    pub(super) fn new(agent: &AgentConfig, limits: &Limits) -> Result<Internal> {
        let address = &agent.url[Position::BeforeHost..Position::AfterPort];
        let scheme = if agent.url.scheme() == "grpcs" { "https" } else { "http" };
        let url = Url::parse(&format!("{scheme}://{address}"));
        let url = url.map_err(|error| Error::new(Reason::InvalidConfig, format!("url cannot be used: {error}")))?;
        Ok(Internal {
            client: Client::new(&url, agent, limits)?,
            url,
            shown: format!("{}://{address}", agent.url.scheme()),
        })
    }

    fn channel(&self, call: &CallContext, effect: Effect) -> Channel {
        Channel {
            client: self.client.clone(),
            url: self.url.clone(),
            passed_on: call.headers.clone(),
            affinity: call.affinity.clone(),
            effect,
            memory: call.memory.clone(),
        }
    }

    /// Asks `grpc.health.v1`. A server that does not have it shows by saying so that it is up.
    async fn check_health(&self) -> Result<()> {
        const NOT_SERVING: i32 = 2;
        let channel = self.channel(&CallContext::default(), Effect::Repeatable);
        let mut grpc = tonic::client::Grpc::new(channel.clone());
        // On the wire, the request is an empty message and the response a wrapped number.
        let path = PathAndQuery::from_static("/grpc.health.v1.Health/Check");
        let check = grpc.unary(Request::new(()), path, ProstCodec::<(), i32>::default());
        match timeout(HEALTH_TIMEOUT, check).await.map(|answer| answer.map(Response::into_inner)) {
            Ok(Ok(NOT_SERVING)) => {
                Err(Error::new(Reason::AgentUnavailable, "its health check says that it is not serving"))
            }
            Ok(Err(status)) if !matches!(status.code(), Code::Unimplemented | Code::NotFound) => {
                Err(channel.failure(&status).error)
            }
            Ok(_) => Ok(()),
            Err(_) => Err(Error::new(Reason::AgentUnavailable, format!("{} does not answer", self.shown))),
        }
    }
}

fn request(outgoing: &Outgoing, deadline: Option<Instant>) -> Request<RunRequest> {
    let mut message = outgoing.message.clone();
    outgoing.large.restore(&mut message.parts);
    for id in [&mut message.task_id, &mut message.context_id].into_iter().filter(|id| id.is_empty()) {
        *id = Uuid::now_v7().to_string();
    }
    let mut request = Request::new(RunRequest {
        text: message.parts.iter().filter_map(Part::as_text).collect::<Vec<_>>().join("\n"),
        decision: message.parts.iter().find_map(decision_in),
        message: Some(message),
        history: outgoing.history.clone(),
        accepted_output_modes: outgoing.accepted_output_modes.clone(),
        metadata: outgoing.metadata.clone(),
    });
    if let Some(deadline) = deadline {
        request.set_timeout(deadline.saturating_duration_since(Instant::now()));
    }
    request
}

fn error(channel: &Channel, status: &Status, deadline: Option<Instant>) -> Error {
    let error = channel.failure(status).error;
    match error.reason() {
        _ if deadline.is_some_and(|deadline| Instant::now() + CLOCK_SLACK >= deadline) => {
            Error::new(Reason::DeadlineExceeded, "not done by the deadline; if it needs longer, raise `timeout`")
        }
        Reason::AgentUnsupported => {
            let message =
                format!("it does not serve baton.v1.InternalAgent/Run: {error}; an A2A agent's url starts with http");
            Error::new(Reason::AgentUnsupported, message)
        }
        // It has no tasks, so whatever it did not find is something else.
        Reason::TaskNotFound => Error::new(Reason::AgentError, error.to_string()),
        _ => error,
    }
}

fn no_tasks() -> Error {
    Error::new(Reason::AgentUnsupported, "an internal agent keeps no tasks")
}

#[async_trait]
impl Transport for Internal {
    fn at(&self, address: SocketAddr) -> Arc<dyn Transport> {
        Arc::new(Internal { client: self.client.at(address), url: self.url.clone(), shown: self.shown.clone() })
    }

    async fn reach(&self) -> Result<()> {
        self.client.reach().await
    }

    async fn describe(&self) -> Agent {
        let (health, error, warnings) = match self.check_health().await {
            Ok(()) => (Health::Ready, None, Vec::new()),
            Err(error) if error.reason() == Reason::Overloaded => {
                (Health::Unspecified, None, vec![format!("it was not asked: {error}")])
            }
            Err(error) => (Health::Unavailable, Some((&error).into()), Vec::new()),
        };
        Agent {
            health: health.into(),
            error,
            warnings,
            protocol_binding: "INTERNAL".into(),
            streaming: true,
            endpoint_url: self.shown.clone(),
            ..Agent::default()
        }
    }

    async fn ping(&self) -> Result<()> {
        self.check_health().await
    }

    async fn prepare(&self) -> Result<()> {
        Ok(())
    }

    async fn send(&self, call: &CallContext, outgoing: &Outgoing) -> Result<Reply> {
        let (request, deadline) = (request(outgoing, call.deadline), call.deadline);
        let mut steps = request.get_ref().message.as_ref().map(Steps::answering).unwrap_or_default();
        let channel = self.channel(call, Effect::StartsWork(outgoing.gate.clone()));
        let mut client = InternalAgentClient::new(channel.clone()).max_decoding_message_size(self.client.event_size.0);

        // The task comes first, so that callers know its ids before the agent has said anything.
        let opening = stream::iter([Ok(steps.opening())]);
        let running = channel.clone();
        let run = stream::once(Box::pin(async move {
            let steps = client.run(request).await.map(Response::into_inner);
            if steps.as_ref().is_err_and(|status| running.failure(status).ran_nothing()) {
                running.effect.refused();
            }
            steps
        }));
        let rest = run.try_flatten().map_ok(Some).chain(stream::iter([Ok(None)])).flat_map(move |step| {
            let updates = match step {
                Ok(Some(step)) => steps.take(step).map(|update| update.map(Ok)),
                Ok(None) => [steps.end().map(Ok), None],
                Err(status) => {
                    steps.end();
                    [Some(Err(error(&channel, &status, deadline))), None]
                }
            };
            stream::iter(updates.into_iter().flatten())
        });
        Ok(Reply { frames: opening.chain(rest).map_ok(Frame::Update).boxed(), streamed: true })
    }

    async fn subscribe(&self, _: &CallContext, _: &str) -> Result<Frames> {
        Err(no_tasks())
    }

    async fn get(&self, _: &CallContext, _: &str) -> Result<Task> {
        Err(no_tasks())
    }

    fn conceal(&self, call: &CallContext, message: &mut Message) {
        self.client.secrets(&call.headers).hide_in_message(message);
    }

    async fn cancel(&self, _: &CallContext, _: &str) -> Result<()> {
        Ok(())
    }

    async fn find(&self, _: &CallContext, _: &Outgoing) -> Result<Option<Task>> {
        Ok(None)
    }

    fn keeps_tasks(&self) -> bool {
        false
    }
}
