//! Short ways to spell what an agent sends.

use serde_json::{Value, json};

pub(super) use crate::proto::State::{
    self, AuthRequired, Canceled, Completed, Failed, InputRequired, Rejected, Submitted, Working,
};
use crate::proto::{Artifact, ArtifactUpdate, Message, Part, Role, StatusUpdate, Task, TaskStatus, Update};

pub(super) fn text(text: &str) -> Part {
    Part::text(text)
}

pub(super) fn data(value: Value) -> Part {
    Part::data(value.to_string())
}

pub(super) fn marked(part: Part, metadata: Value) -> Part {
    Part { metadata: metadata.to_string(), ..part }
}

pub(super) fn tool_use(id: &str, name: &str) -> Part {
    data(json!({"type": "tool_use", "id": id, "name": name, "input": {}}))
}

pub(super) fn spawn(id: &str) -> Part {
    data(json!({"type": "tool_use", "id": id, "name": "Agent", "input": {"run_in_background": true}}))
}

pub(super) fn tool_result(id: &str) -> Part {
    data(json!({"type": "tool_result", "tool_use_id": id, "content": "ok"}))
}

pub(super) fn background_tasks(status: &str) -> Part {
    data(json!({"type": "background_tasks", "tasks": [{"task_id": "b1", "status": status}]}))
}

pub(super) fn said(id: &str, parts: impl IntoIterator<Item = Part>) -> Message {
    Message {
        message_id: id.into(),
        role: Role::Agent.into(),
        parts: parts.into_iter().collect(),
        ..Message::default()
    }
}

pub(super) fn asked(id: &str, words: &str) -> Message {
    Message { role: Role::User.into(), ..said(id, [text(words)]) }
}

pub(super) fn status_with(state: State, message: Option<Message>) -> Update {
    let status = Some(TaskStatus { state: state.into(), message, timestamp: None });
    Update::Status(Box::new(StatusUpdate {
        task_id: "t1".into(),
        context_id: "c1".into(),
        status,
        ..StatusUpdate::default()
    }))
}

pub(super) fn status(state: State) -> Update {
    status_with(state, None)
}

pub(super) fn saying(state: State, words: &str) -> Update {
    status_with(state, Some(said("", [text(words)])))
}

pub(super) fn working(words: &str) -> Update {
    saying(Working, words)
}

pub(super) fn signal(part: Part) -> Update {
    status_with(Working, Some(said("", [part])))
}

pub(super) fn bare(id: &str, words: &str) -> Update {
    Update::Message(Box::new(said(id, [text(words)])))
}

pub(super) fn artifact(id: &str, name: &str, parts: impl IntoIterator<Item = Part>) -> Artifact {
    Artifact { artifact_id: id.into(), name: name.into(), parts: parts.into_iter().collect(), ..Artifact::default() }
}

pub(super) fn sending(artifact: Artifact, append: bool, last_chunk: bool) -> Update {
    let (task_id, artifact) = ("t1".into(), Some(artifact));
    Update::Artifact(Box::new(ArtifactUpdate { task_id, artifact, append, last_chunk, ..ArtifactUpdate::default() }))
}

/// A chunk that begins or replaces the artifact.
pub(super) fn named(name: &str, words: &str) -> Update {
    sending(artifact(name, name, [text(words)]), false, false)
}

pub(super) fn more_of(id: &str, words: &str) -> Update {
    sending(artifact(id, "", [text(words)]), true, false)
}

pub(super) fn chunk(words: &str) -> Update {
    named("a", words)
}

pub(super) fn more(words: &str) -> Update {
    more_of("a", words)
}

pub(super) fn with_metadata(mut update: Update, metadata: Value) -> Update {
    *match &mut update {
        Update::Task(task) => &mut task.metadata,
        Update::Status(update) => &mut update.metadata,
        Update::Artifact(update) => &mut update.metadata,
        Update::Message(message) => &mut message.metadata,
    } = metadata.to_string();
    update
}

pub(super) fn in_lane(lane: &str, update: Update) -> Update {
    with_metadata(update, json!({"parent_tool_use_id": lane}))
}

pub(super) fn task(state: State) -> Task {
    let status = Some(TaskStatus { state: state.into(), ..TaskStatus::default() });
    Task { id: "t1".into(), context_id: "c1".into(), status, ..Task::default() }
}

impl Task {
    pub(super) fn holding(mut self, name: &str, chunks: &[&str]) -> Task {
        self.artifacts.push(artifact(name, name, chunks.iter().map(|chunk| text(chunk))));
        self
    }

    pub(super) fn after(self, history: impl IntoIterator<Item = Message>) -> Task {
        Task { history: history.into_iter().collect(), ..self }
    }

    pub(super) fn saying(mut self, message: Message) -> Task {
        self.status.get_or_insert_default().message = Some(message);
        self
    }
}

pub(super) fn snapshot(task: Task) -> Update {
    Update::Task(Box::new(task))
}
