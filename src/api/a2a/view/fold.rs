//! A task as the sum of its updates, so that a snapshot and a stream cannot disagree.

use std::collections::HashMap;

use prost_types::Timestamp;

use super::status_at;
use crate::agents::a2a::extension::LANE_KEY;
use crate::proto::part::Content;
use crate::proto::{ArtifactUpdate, Message, Part, State, Task, Update};
use crate::timeline::SPEND_KEY;

#[derive(Clone)]
pub(crate) struct Fold {
    task: Task,
    places: HashMap<String, usize>,
}

impl Fold {
    pub(crate) fn new(task_id: &str, context_id: &str) -> Fold {
        Fold {
            task: Task { id: task_id.into(), context_id: context_id.into(), ..Task::default() },
            places: HashMap::new(),
        }
    }

    pub(crate) fn state(&self) -> State {
        self.task.status.as_ref().map_or(State::Submitted, |status| status.state())
    }

    /// About how many bytes it holds.
    pub(crate) fn size(&self) -> usize {
        prost::Message::encoded_len(&self.task)
    }

    /// A turn begins with the caller's message.
    pub(crate) fn begin(&mut self, mut message: Message, time: Option<Timestamp>) {
        self.move_on(State::Submitted, time);
        (message.task_id, message.context_id) = (self.task.id.clone(), self.task.context_id.clone());
        self.task.history.push(message);
        self.task.metadata.clear();
    }

    /// Leaves the question that the task waited on, which goes into its history.
    pub(crate) fn move_on(&mut self, state: State, time: Option<Timestamp>) {
        let earlier = self.task.status.replace(status_at(state, None, time));
        self.task.history.extend(earlier.and_then(|status| status.message));
    }

    pub(crate) fn apply(&mut self, update: Update) {
        match update {
            // A report of spend is kept for a client that polls. One that comes alone leaves the status as it is.
            Update::Status(mut update) if update.metadata.contains(SPEND_KEY) => {
                self.task.metadata = std::mem::take(&mut update.metadata);
                if update.status.as_ref().is_some_and(|status| status.state().is_settled()) {
                    self.apply(Update::Status(update));
                }
            }
            // A lane's status is not the task's.
            Update::Status(update) if !self.state().is_settled() && !update.metadata.contains(LANE_KEY) => {
                self.task.status = update.status.map(|mut status| {
                    status.message.take_if(|message| !message.extensions.is_empty());
                    status
                });
            }
            Update::Artifact(update) => {
                let ArtifactUpdate { artifact: Some(artifact), append, .. } = *update else { return };
                match self.places.get(&artifact.artifact_id).map(|place| &mut self.task.artifacts[*place]) {
                    Some(whole) if append => artifact.parts.into_iter().for_each(|part| join(&mut whole.parts, part)),
                    Some(whole) => *whole = artifact,
                    None => {
                        self.places.insert(artifact.artifact_id.clone(), self.task.artifacts.len());
                        self.task.artifacts.push(artifact);
                    }
                }
            }
            _ => {}
        }
    }

    /// The task, with at most the last `history_length` messages.
    pub(crate) fn into_task(mut self, history_length: Option<i32>) -> Task {
        let kept = history_length.and_then(|length| usize::try_from(length).ok()).unwrap_or(usize::MAX);
        self.task.history.drain(..self.task.history.len().saturating_sub(kept));
        self.task
    }
}

/// Tokens become one text part.
fn join(parts: &mut Vec<Part>, part: Part) {
    match (parts.last_mut(), part.as_text()) {
        (_, Some("")) => {}
        (Some(Part { content: Some(Content::Text(whole)), metadata, filename, media_type }), Some(text))
            if (&*metadata, &*filename, &*media_type) == (&part.metadata, &part.filename, &part.media_type) =>
        {
            whole.push_str(text);
        }
        _ => parts.push(part),
    }
}
