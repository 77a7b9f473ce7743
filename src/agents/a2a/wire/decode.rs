//! Reads the JSON of every dialect, in one pass. Objects are known by their keys, so `kind` tags may be missing.

use prost_types::Timestamp;
use serde::de::{DeserializeSeed, Error, MapAccess};
use serde::{Deserialize, Deserializer};

use super::lenient::{Fill, Object, flag, list, metadata, optional, raw, set, skip, text, word, words};
use crate::proto::json::decode_base64;
use crate::proto::part::Content;
use crate::proto::{Artifact, ArtifactUpdate, Message, Part, Role, State, StatusUpdate, Task, TaskStatus, Update};

/// A `Message`, `Task` or `Update` in any dialect.
///
/// Embedded JSON is borrowed while it is read, so the input must be text or bytes, not a `serde_json::Value`.
#[derive(Debug)]
pub(crate) struct Decoded<T>(pub(crate) T);

fn object<'de, T: Object + Default, D: Deserializer<'de>>(input: D) -> Result<T, D::Error> {
    let mut object = T::default();
    if Fill(&mut object).deserialize(input)? { Ok(object) } else { Err(D::Error::custom("expected an object")) }
}

#[cfg(test)]
impl<'de> Deserialize<'de> for Decoded<Part> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        object(input).map(Decoded)
    }
}

impl<'de> Deserialize<'de> for Decoded<Message> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        object(input).map(Decoded)
    }
}

impl<'de> Deserialize<'de> for Decoded<Task> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let event: Event = object(input)?;
        if event.id.is_empty() && event.status.is_none() {
            return Err(D::Error::custom("expected a task"));
        }
        Ok(Decoded(event.into_task()))
    }
}

impl<'de> Deserialize<'de> for Decoded<Update> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let update = object::<Event, D>(input)?.into_update();
        update.map(Decoded).ok_or_else(|| D::Error::custom("expected a task, a message, a status or an artifact"))
    }
}

#[derive(Clone, Copy)]
enum Kind {
    Task,
    Message,
    Status,
    Artifact,
}

/// The fields of all four kinds of event, since the kind may be named last or not at all.
#[derive(Default)]
struct Event {
    kind: Option<Kind>,
    id: String,
    /// A message's own fields, and the ids and metadata that every kind has.
    message: Message,
    status: Option<TaskStatus>,
    is_final: Option<bool>,
    chunk: Option<Chunk>,
    append: bool,
    last_chunk: bool,
    artifacts: Vec<Chunk>,
    history: Vec<Message>,
}

impl Object for Event {
    fn read<'de, M: MapAccess<'de>>(&mut self, key: &str, map: &mut M) -> Result<(), M::Error> {
        match key {
            "kind" => {
                self.kind = match &*word(map)? {
                    "task" => Some(Kind::Task),
                    "message" => Some(Kind::Message),
                    "status-update" => Some(Kind::Status),
                    "artifact-update" => Some(Kind::Artifact),
                    _ => self.kind,
                }
            }
            "task" => self.unwrap(Kind::Task, map)?,
            "message" => self.unwrap(Kind::Message, map)?,
            "statusUpdate" | "status_update" => self.unwrap(Kind::Status, map)?,
            "artifactUpdate" | "artifact_update" => self.unwrap(Kind::Artifact, map)?,
            "id" => set(&mut self.id, map)?,
            "status" => optional(&mut self.status, map)?,
            "final" => self.is_final = map.next_value()?,
            "artifact" => optional(&mut self.chunk, map)?,
            "append" => self.append = flag(map)?,
            "lastChunk" | "last_chunk" => self.last_chunk = flag(map)?,
            "artifacts" => list(&mut self.artifacts, map)?,
            "history" => list(&mut self.history, map)?,
            _ => self.message.read(key, map)?,
        }
        Ok(())
    }
}

impl Event {
    /// A2A 1.0 wraps an event in a key that names its kind. Inside an event, such a key is only an unknown field.
    fn unwrap<'de, M: MapAccess<'de>>(&mut self, kind: Kind, map: &mut M) -> Result<(), M::Error> {
        if self.kind.is_some() || self.status.is_some() || self.chunk.is_some() {
            return skip(map);
        }
        self.kind = Some(kind);
        if !map.next_value_seed(Fill(self))? {
            self.kind = None;
        }
        Ok(())
    }

    fn kind(&self) -> Option<Kind> {
        let Message { task_id, context_id, parts, .. } = &self.message;
        // In A2A 0.1 a bare `{id, status}` may be a task or a status update. Both mean the same.
        let snapshot = !self.artifacts.is_empty()
            || !self.history.is_empty()
            || (task_id.is_empty() && !context_id.is_empty() && self.is_final.is_none());
        match self.kind {
            Some(kind) => Some(kind),
            None if self.chunk.is_some() => Some(Kind::Artifact),
            None if snapshot && !self.id.is_empty() && parts.is_empty() => Some(Kind::Task),
            None if self.status.is_some() => Some(Kind::Status),
            None => (!parts.is_empty()).then_some(Kind::Message),
        }
    }

    fn into_update(self) -> Option<Update> {
        let kind = self.kind()?;
        let either = |task_id: String, id| if task_id.is_empty() { id } else { task_id };
        Some(match kind {
            Kind::Task if self.id.is_empty() && self.status.is_none() => return None,
            Kind::Task => Update::Task(Box::new(self.into_task())),
            Kind::Message => Update::Message(Box::new(self.message)),
            Kind::Status => Update::Status(Box::new(StatusUpdate {
                task_id: either(self.message.task_id, self.id),
                context_id: self.message.context_id,
                status: Some(self.status?),
                metadata: self.message.metadata,
                r#final: self.is_final.unwrap_or_default(),
            })),
            Kind::Artifact => {
                let chunk = self.chunk?;
                Update::Artifact(Box::new(ArtifactUpdate {
                    task_id: either(self.message.task_id, self.id),
                    context_id: self.message.context_id,
                    append: self.append || chunk.append,
                    last_chunk: self.last_chunk || chunk.last,
                    artifact: Some(chunk.into_artifact()),
                    metadata: self.message.metadata,
                }))
            }
        })
    }

    fn into_task(self) -> Task {
        let Message { task_id, context_id, metadata, .. } = self.message;
        let id = if self.id.is_empty() { task_id } else { self.id };
        Task { id, context_id, status: self.status, artifacts: joined(self.artifacts), history: self.history, metadata }
    }
}

/// An artifact, with the fields that A2A 0.1 keeps inside it.
#[derive(Default)]
struct Chunk {
    artifact: Artifact,
    index: String,
    append: bool,
    last: bool,
}

impl Object for Chunk {
    fn read<'de, M: MapAccess<'de>>(&mut self, key: &str, map: &mut M) -> Result<(), M::Error> {
        match key {
            "artifactId" | "artifact_id" => set(&mut self.artifact.artifact_id, map)?,
            "parts" => list(&mut self.artifact.parts, map)?,
            "name" => set(&mut self.artifact.name, map)?,
            "description" => set(&mut self.artifact.description, map)?,
            "metadata" => metadata(&mut self.artifact.metadata, map)?,
            "extensions" => self.artifact.extensions = words(map)?,
            "index" => set(&mut self.index, map)?,
            "append" => self.append = flag(map)?,
            "lastChunk" | "last_chunk" => self.last = flag(map)?,
            _ => skip(map)?,
        }
        Ok(())
    }
}

impl Chunk {
    fn into_artifact(mut self) -> Artifact {
        if self.artifact.artifact_id.is_empty() {
            self.artifact.artifact_id = if self.index.is_empty() { "0".into() } else { self.index };
        }
        self.artifact
    }
}

/// A2A 0.1 agents store each chunk as an artifact, and leave every artifact's index at 0.
fn joined(chunks: Vec<Chunk>) -> Vec<Artifact> {
    let mut artifacts: Vec<Artifact> = Vec::with_capacity(chunks.len());
    let mut places = std::collections::HashMap::new();
    for chunk in chunks {
        if !chunk.artifact.artifact_id.is_empty() {
            artifacts.push(chunk.artifact);
            continue;
        }
        let (append, next) = (chunk.append, artifacts.len());
        let mut artifact = chunk.into_artifact();
        let place = places.entry(artifact.artifact_id.clone()).or_insert(next);
        match artifacts.get_mut(*place) {
            Some(earlier) if append => earlier.parts.append(&mut artifact.parts),
            Some(_) => {
                *place = next;
                artifacts.push(Artifact { artifact_id: format!("{}.{next}", artifact.artifact_id), ..artifact });
            }
            None => artifacts.push(artifact),
        }
    }
    artifacts
}

impl Object for TaskStatus {
    fn read<'de, M: MapAccess<'de>>(&mut self, key: &str, map: &mut M) -> Result<(), M::Error> {
        match key {
            "state" => self.state = state_named(&word(map)?).into(),
            "message" => optional(&mut self.message, map)?,
            "timestamp" => self.timestamp = timestamp(raw(map)?.trim_matches('"')),
            _ => skip(map)?,
        }
        Ok(())
    }
}

impl Object for Message {
    fn read<'de, M: MapAccess<'de>>(&mut self, key: &str, map: &mut M) -> Result<(), M::Error> {
        match key {
            "taskId" | "task_id" => set(&mut self.task_id, map)?,
            "contextId" | "context_id" | "sessionId" | "session_id" => set(&mut self.context_id, map)?,
            "messageId" | "message_id" => set(&mut self.message_id, map)?,
            "parts" => list(&mut self.parts, map)?,
            "role" => self.role = role_named(&word(map)?).into(),
            "metadata" => metadata(&mut self.metadata, map)?,
            "extensions" => self.extensions = words(map)?,
            "referenceTaskIds" | "reference_task_ids" => self.reference_task_ids = words(map)?,
            _ => skip(map)?,
        }
        Ok(())
    }
}

impl Object for Part {
    fn read<'de, M: MapAccess<'de>>(&mut self, key: &str, map: &mut M) -> Result<(), M::Error> {
        let content = match key {
            "text" => text(map)?.map(Content::Text),
            "data" => Some(Content::Data(raw(map)?.to_owned())),
            "url" | "uri" => text(map)?.map(Content::Url),
            "raw" | "bytes" => {
                let bytes = text(map)?.map(|text| decode_base64(&text)).transpose();
                bytes.map_err(|_| M::Error::custom("a file's bytes are not base64"))?.map(Content::Raw)
            }
            // Before 1.0, a file's fields are in an object of their own.
            "file" => return map.next_value_seed(Fill(self)).map(drop),
            "filename" | "name" => return set(&mut self.filename, map),
            "mediaType" | "media_type" | "mimeType" | "mime_type" => return set(&mut self.media_type, map),
            "metadata" => return metadata(&mut self.metadata, map),
            _ => return skip(map),
        };
        if weight(&content) > weight(&self.content) {
            self.content = content;
        }
        Ok(())
    }
}

/// Some agents write every field of a part, the unused ones null or empty. The one that says most is the content.
fn weight(content: &Option<Content>) -> u8 {
    match content {
        None => 0,
        Some(Content::Data(json)) if json == "null" => 1,
        Some(Content::Text(text) | Content::Url(text)) if text.is_empty() => 2,
        Some(Content::Raw(bytes)) if bytes.is_empty() => 2,
        Some(_) => 3,
    }
}

/// The state that any dialect's name or number stands for.
pub(crate) fn state_named(name: &str) -> State {
    match name.strip_prefix("TASK_STATE_").unwrap_or(name) {
        "working" | "WORKING" | "2" => State::Working,
        "submitted" | "SUBMITTED" | "1" => State::Submitted,
        "completed" | "COMPLETED" | "3" => State::Completed,
        "failed" | "FAILED" | "4" => State::Failed,
        "canceled" | "cancelled" | "CANCELED" | "CANCELLED" | "5" => State::Canceled,
        "input-required" | "input_required" | "INPUT_REQUIRED" | "6" => State::InputRequired,
        "rejected" | "REJECTED" | "7" => State::Rejected,
        "auth-required" | "auth_required" | "AUTH_REQUIRED" | "8" => State::AuthRequired,
        _ => State::Unspecified,
    }
}

pub(crate) fn role_named(name: &str) -> Role {
    match name.strip_prefix("ROLE_").unwrap_or(name) {
        "agent" | "AGENT" | "assistant" | "2" => Role::Agent,
        "user" | "USER" | "1" => Role::User,
        _ => Role::Unspecified,
    }
}

/// Reads an ISO 8601 time. One with no zone is UTC.
pub(crate) fn timestamp(text: &str) -> Option<Timestamp> {
    let plausible = text.is_ascii() && text.as_bytes().get(4) == Some(&b'-');
    plausible.then(|| text.parse::<Timestamp>().ok()).flatten().filter(is_writable)
}

/// Whether a time can be written as RFC 3339.
pub(crate) fn is_writable(time: &Timestamp) -> bool {
    const YEARS_1_TO_9999: std::ops::Range<i64> = -62_135_596_800..253_402_300_800;
    YEARS_1_TO_9999.contains(&time.seconds) && (0..1_000_000_000).contains(&time.nanos)
}
