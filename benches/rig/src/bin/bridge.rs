//! The bridge that a team would write on the official Rust SDK and tonic: bridge AGENT_URL
//!
//! It passes on each event's state or text, and ends with the whole answer. It prints its port.

use a2a::{Message, Part, Role, SendMessageRequest, StreamResponse, TaskState};
use a2a_client::agent_card::AgentCardResolver;
use a2a_client::{A2AClient, A2AClientFactory, Transport};
use baton_bench::proto::delegation_service_server::{DelegationService, DelegationServiceServer};
use baton_bench::proto::{
    Activity, Channel, DelegateRequest, Event, Outcome, State, StatusUpdate, TaskStatus, Text, activity, event,
};
use futures_util::{StreamExt, TryStreamExt};
use tonic::codegen::BoxStream;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

struct Bridge {
    agent: A2AClient<Box<dyn Transport>>,
}

fn main() -> baton_bench::Result {
    let url = std::env::args().nth(1).ok_or("usage: bridge AGENT_URL")?;
    baton_bench::run(async {
        let card = AgentCardResolver::new(None).resolve(&url).await?;
        let agent = A2AClientFactory::builder().build().create_from_card(&card).await?;
        let incoming = TcpIncoming::from(baton_bench::listen()?).with_nodelay(Some(true));
        let mut server = Server::builder().max_concurrent_streams(10_000);
        Ok(server.add_service(DelegationServiceServer::new(Bridge { agent })).serve_with_incoming(incoming).await?)
    })
}

#[tonic::async_trait]
impl DelegationService for Bridge {
    async fn stream_delegate(&self, request: Request<DelegateRequest>) -> Result<Response<BoxStream<Event>>, Status> {
        let message = Message::new(Role::User, vec![Part::text(request.into_inner().text)]);
        let request = SendMessageRequest { message, configuration: None, metadata: None, tenant: None };
        let unavailable = |error: a2a::A2AError| Status::unavailable(error.to_string());
        let updates = self.agent.send_streaming_message(&request).await.map_err(unavailable)?;
        let (mut sequence, mut answer) = (0, String::new());
        let events = updates.map_err(unavailable).map_ok(move |update| {
            sequence += 1;
            Event { sequence, ..translate(update, &mut answer) }
        });
        Ok(Response::new(events.boxed()))
    }
}

fn translate(update: StreamResponse, answer: &mut String) -> Event {
    let (state, parts) = match update {
        StreamResponse::Task(task) => (task.status.state, Vec::new()),
        StreamResponse::StatusUpdate(update) => (update.status.state, Vec::new()),
        StreamResponse::ArtifactUpdate(update) => (TaskState::Working, update.artifact.parts),
        StreamResponse::Message(message) => (TaskState::Completed, message.parts),
    };
    let text: String = parts.iter().filter_map(Part::as_text).collect();
    answer.push_str(&text);
    let mut event = Event::default();
    if state.is_terminal() {
        let state = if state == TaskState::Completed { State::Completed } else { State::Failed };
        let outcome = Outcome { state: state.into(), text: std::mem::take(answer), ..Outcome::default() };
        event.kind = Some(event::Kind::Outcome(outcome));
    } else if text.is_empty() {
        let status = Some(TaskStatus { state: State::Working.into(), ..TaskStatus::default() });
        event.kind = Some(event::Kind::StatusUpdate(StatusUpdate { status, ..StatusUpdate::default() }));
    }
    if !text.is_empty() {
        let text = Text { text, channel: Channel::Answer.into(), ..Text::default() };
        event.activities.push(Activity { kind: Some(activity::Kind::Text(text)) });
    }
    event
}
