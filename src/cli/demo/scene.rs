//! What a scripted agent can do in one turn of a task: think, call tools, delegate and answer.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::agents::a2a::extension;
use crate::cli::exit::Failure;
use crate::cli::gateway::Gateway;
use crate::proto::delegation_service_client::DelegationServiceClient as Client;
use crate::proto::part::Content;
use crate::proto::{
    Artifact, ArtifactUpdate, Decision, DelegateRequest, Message, Parent, Part, Role, State, StatusUpdate, Task,
    TaskStatus, ToolCall, ToolResult, Update, Usage,
};
use crate::timeline::decision_in;

const WORD_MS: u64 = 35;

/// A task, as `get` and `cancel` find it.
#[derive(Clone)]
pub(super) struct Kept {
    pub(super) task: Arc<Mutex<Task>>,
    pub(super) cancel: CancellationToken,
}

pub(super) struct Scene {
    pub(super) kept: Kept,
    /// What the caller said.
    pub(super) message: Message,
    pub(super) updates: mpsc::Sender<Update>,
    pub(super) gateway: Gateway,
    /// Pauses are this many times shorter.
    pub(super) haste: u32,
    /// What it reports at the end of the turn.
    pub(super) usage: Usage,
}

impl Scene {
    /// The caller's answer, if this turn follows a question.
    pub(super) fn reply(&self) -> Option<String> {
        (!self.message.task_id.is_empty()).then(|| self.message.parts.iter().filter_map(Part::as_text).collect())
    }

    /// The caller's decision, if this turn follows a request for approval.
    pub(super) fn decision(&self) -> Option<Decision> {
        self.message.parts.iter().find_map(decision_in)
    }

    pub(super) async fn pause(&self, milliseconds: u64) {
        tokio::time::sleep(Duration::from_millis(milliseconds) / self.haste).await;
    }

    pub(super) async fn status(&self, state: State, part: Option<Part>) {
        let message = part.map(|part| Message {
            message_id: Uuid::new_v4().to_string(),
            role: Role::Agent.into(),
            parts: vec![part],
            ..Message::default()
        });
        let status = Some(TaskStatus { state: state.into(), message, timestamp: Some(SystemTime::now().into()) });
        let update = {
            let mut task = self.kept.task.lock();
            task.status = status.clone();
            let (task_id, context_id) = (task.id.clone(), task.context_id.clone());
            let metadata = if state.is_settled() { extension::usage(self.usage) } else { String::new() };
            StatusUpdate { task_id, context_id, status, metadata, r#final: state.is_settled() }
        };
        // As with a real agent, the work goes on when the caller has left.
        let _ = self.updates.send(Update::Status(Box::new(update))).await;
    }

    async fn chunk(&self, name: &str, part: Part, last_chunk: bool) {
        let artifact =
            Artifact { artifact_id: name.into(), name: name.into(), parts: vec![part], ..Artifact::default() };
        let update = {
            let mut task = self.kept.task.lock();
            let begun = task.artifacts.iter().position(|begun| begun.artifact_id == name);
            match begun {
                Some(index) => task.artifacts[index].parts.extend(artifact.parts.clone()),
                None => task.artifacts.push(artifact.clone()),
            }
            let (task_id, context_id, append) = (task.id.clone(), task.context_id.clone(), begun.is_some());
            ArtifactUpdate { task_id, context_id, artifact: Some(artifact), append, last_chunk, ..Default::default() }
        };
        let _ = self.updates.send(Update::Artifact(Box::new(update))).await;
    }

    pub(super) async fn think(&self, text: &str) {
        for word in text.split_inclusive(' ') {
            self.pause(WORD_MS).await;
            self.status(State::Working, Some(extension::thinking(word))).await;
        }
    }

    pub(super) async fn answer(&self, text: &str) {
        let mut words = text.split_inclusive(' ').peekable();
        while let Some(word) = words.next() {
            self.pause(WORD_MS).await;
            self.chunk("answer", Part::text(word), words.peek().is_none()).await;
        }
    }

    pub(super) async fn attach(&self, filename: &str, media_type: &str, bytes: &'static str) {
        let content = Some(Content::Raw(bytes.into()));
        let part = Part { content, filename: filename.into(), media_type: media_type.into(), ..Part::default() };
        self.chunk(filename, part, true).await;
    }

    pub(super) async fn tool(&self, name: &str, arguments: Value, milliseconds: u64, result: Result<Value, &str>) {
        let call = self.call(name, arguments).await;
        self.pause(milliseconds).await;
        self.result(call, result.map_err(str::to_owned)).await;
    }

    async fn call(&self, name: &str, arguments: Value) -> ToolCall {
        let id = format!("call-{}", Uuid::new_v4().simple());
        let call = ToolCall { id, name: name.into(), arguments: arguments.to_string() };
        self.status(State::Working, Some(extension::tool_call(&call))).await;
        call
    }

    async fn result(&self, ToolCall { id, name, .. }: ToolCall, result: Result<Value, String>) {
        let (is_error, result) = (result.is_err(), result.unwrap_or_else(Value::from).to_string());
        self.status(State::Working, Some(extension::tool_result(&ToolResult { id, name, result, is_error }))).await;
    }

    /// A plain `Delegate` call through the gateway. The parent token is all that it takes for the sub-agent's work to
    /// appear on the top caller's stream.
    pub(super) async fn delegate(&self, agent: &str, text: &str) -> Result<String, String> {
        let call = self.call("delegate", json!({ "agent": agent, "text": text })).await;
        let delegation = self.gateway.call(Client::delegate, self.request(agent, text, &call, false)).await;
        let outcome = delegation.map(|delegation| delegation.outcome.unwrap_or_default());
        let answer = outcome.map_err(|failure| failure.message).and_then(|outcome| match outcome.state() {
            State::Completed => Ok(outcome.text),
            state => Err(format!("{agent}: {}", state.label())),
        });
        self.result(call, answer.clone().map(Value::from)).await;
        answer
    }

    /// Returns once the sub-agent has begun.
    pub(super) async fn delegate_in_background(&self, agent: &str, text: &str) -> Result<(), String> {
        let call = self.call("delegate", json!({ "agent": agent, "text": text })).await;
        let begin = async {
            let mut events = self.gateway.call(Client::stream_delegate, self.request(agent, text, &call, true)).await?;
            events.message().await?;
            // Leaving the stream would cancel the work.
            tokio::spawn(async move { while let Ok(Some(_)) = events.message().await {} });
            Ok::<_, Failure>(())
        };
        let begun = begin.await.map_err(|failure| failure.message);
        self.result(call, begun.clone().map(|()| json!({ "started": true }))).await;
        begun
    }

    fn request(&self, agent: &str, text: &str, call: &ToolCall, background: bool) -> DelegateRequest {
        let metadata: Value = serde_json::from_str(&self.message.metadata).unwrap_or_default();
        let token = metadata["baton.parent"].as_str().unwrap_or_default().to_owned();
        let parent = Parent { token, tool_call_id: call.id.clone(), background, ..Parent::default() };
        let (parent, wait_for_answer) = (Some(parent), Some(true));
        DelegateRequest { agent: agent.into(), text: text.into(), parent, wait_for_answer, ..Default::default() }
    }
}
