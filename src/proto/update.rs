//! The four things that an agent can send.

use prost::Message as _;

use super::{ArtifactUpdate, Message, State, StatusUpdate, Task, event::Kind};

/// One A2A event, whatever the dialect.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Update {
    Task(Box<Task>),
    Status(StatusUpdate),
    Artifact(ArtifactUpdate),
    Message(Message),
}

impl Update {
    /// The task that it speaks of. Empty if it names none.
    pub(crate) fn task_id(&self) -> &str {
        match self {
            Update::Task(task) => &task.id,
            Update::Status(update) => &update.task_id,
            Update::Artifact(update) => &update.task_id,
            Update::Message(message) => &message.task_id,
        }
    }

    /// The state that it reports, if it reports one.
    pub(crate) fn state(&self) -> Option<State> {
        match self {
            Update::Task(task) => task.status.as_ref().map(|status| status.state()),
            Update::Status(update) => update.status.as_ref().map(|status| status.state()),
            Update::Artifact(_) | Update::Message(_) => None,
        }
    }

    /// Its size as protobuf.
    pub(crate) fn encoded_len(&self) -> usize {
        match self {
            Update::Task(task) => task.encoded_len(),
            Update::Status(update) => update.encoded_len(),
            Update::Artifact(update) => update.encoded_len(),
            Update::Message(message) => message.encoded_len(),
        }
    }
}

impl From<Update> for Kind {
    fn from(update: Update) -> Kind {
        match update {
            Update::Task(task) => Kind::Task(task),
            Update::Status(update) => Kind::StatusUpdate(update),
            Update::Artifact(update) => Kind::ArtifactUpdate(update),
            Update::Message(message) => Kind::Message(message),
        }
    }
}
