//! Between 0.3's messages and Baton's.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::Bytes;
use prost_types::Struct;
use prost_types::value::Kind;

use super::super::value::{json_of_object, object_of_json, value_of_json};
use super::{Artifact, ArtifactUpdate, Data, File, Message, Part, Response, StatusUpdate, Task, TaskStatus};
use crate::agents::a2a::wire::is_writable;
use crate::proto::part::Content;
use crate::proto::{self as baton, Update};

/// The Python SDK gives empty metadata to whatever had none.
fn metadata(object: Option<Struct>) -> String {
    json_of_object(object.filter(|object| !object.fields.is_empty()))
}

fn each<T: Into<U>, U>(items: Vec<T>) -> Vec<U> {
    items.into_iter().map(Into::into).collect()
}

/// The Python and Go SDKs put a file's base64 text where its bytes belong, and expect the same. JavaScript's puts the bytes.
fn file_bytes(sent: Bytes) -> Bytes {
    BASE64_STANDARD.decode(&sent).map_or(sent, Bytes::from)
}

/// Before 1.0, data must be an object.
fn data_object(json: String) -> Struct {
    let value = value_of_json(json);
    match value.kind {
        Some(Kind::StructValue(object)) => object,
        _ => Struct { fields: [("value".into(), value)].into() },
    }
}

impl From<baton::Part> for Part {
    fn from(part: baton::Part) -> Part {
        let file = File { mime_type: part.media_type, name: part.filename, ..File::default() };
        let empty = Part { metadata: object_of_json(&part.metadata), ..Part::default() };
        match part.content {
            Some(Content::Raw(bytes)) => {
                let file_with_bytes = Some(BASE64_STANDARD.encode(bytes).into());
                Part { file: Some(File { file_with_bytes, ..file }), ..empty }
            }
            Some(Content::Url(url)) => Part { file: Some(File { file_with_uri: Some(url), ..file }), ..empty },
            Some(Content::Data(json)) => Part { data: Some(Data { data: Some(data_object(json)) }), ..empty },
            Some(Content::Text(text)) => Part { text: Some(text), ..empty },
            None => Part { text: Some(String::new()), ..empty },
        }
    }
}

impl From<Part> for baton::Part {
    fn from(part: Part) -> baton::Part {
        let file = part.file.unwrap_or_default();
        let content = (part.data.map(|data| Content::Data(json_of_object(Some(data.data.unwrap_or_default())))))
            .or(file.file_with_uri.map(Content::Url))
            .or(file.file_with_bytes.map(file_bytes).map(Content::Raw))
            .or(part.text.map(Content::Text));
        baton::Part { content, filename: file.name, media_type: file.mime_type, metadata: metadata(part.metadata) }
    }
}

impl From<baton::Message> for Message {
    /// 0.3's proto has no place for `reference_task_ids`.
    fn from(message: baton::Message) -> Message {
        let baton::Message { message_id, context_id, task_id, role, parts, metadata, extensions, .. } = message;
        let (content, metadata) = (each(parts), object_of_json(&metadata));
        Message { message_id, context_id, task_id, role, content, metadata, extensions }
    }
}

impl From<Message> for baton::Message {
    fn from(message: Message) -> baton::Message {
        let Message { message_id, context_id, task_id, role, extensions, .. } = message;
        let (parts, metadata) = (each(message.content), metadata(message.metadata));
        baton::Message { message_id, context_id, task_id, role, parts, metadata, extensions, ..Default::default() }
    }
}

impl From<Artifact> for baton::Artifact {
    fn from(artifact: Artifact) -> baton::Artifact {
        let Artifact { artifact_id, name, description, extensions, .. } = artifact;
        let (parts, metadata) = (each(artifact.parts), metadata(artifact.metadata));
        baton::Artifact { artifact_id, name, description, parts, metadata, extensions }
    }
}

impl From<TaskStatus> for baton::TaskStatus {
    fn from(TaskStatus { state, message, timestamp }: TaskStatus) -> baton::TaskStatus {
        baton::TaskStatus { state, message: message.map(Into::into), timestamp: timestamp.filter(is_writable) }
    }
}

impl From<Task> for baton::Task {
    fn from(task: Task) -> baton::Task {
        baton::Task {
            id: task.id,
            context_id: task.context_id,
            status: task.status.map(Into::into),
            artifacts: each(task.artifacts),
            history: each(task.history),
            metadata: metadata(task.metadata),
        }
    }
}

impl From<StatusUpdate> for baton::StatusUpdate {
    fn from(update: StatusUpdate) -> baton::StatusUpdate {
        let StatusUpdate { task_id, context_id, is_final, .. } = update;
        let (status, metadata) = (update.status.map(Into::into), metadata(update.metadata));
        baton::StatusUpdate { task_id, context_id, status, metadata, r#final: is_final }
    }
}

impl From<ArtifactUpdate> for baton::ArtifactUpdate {
    fn from(update: ArtifactUpdate) -> baton::ArtifactUpdate {
        let ArtifactUpdate { task_id, context_id, append, last_chunk, .. } = update;
        let (artifact, metadata) = (update.artifact.map(Into::into), metadata(update.metadata));
        baton::ArtifactUpdate { task_id, context_id, artifact, append, last_chunk, metadata }
    }
}

impl Response {
    /// `None` if it holds nothing that A2A 0.3 defines.
    pub(crate) fn into_update(self) -> Option<Update> {
        (self.artifact_update.map(|update| Update::Artifact(Box::new(update.into()))))
            .or_else(|| self.status_update.map(|update| Update::Status(Box::new(update.into()))))
            .or_else(|| self.task.map(|task| Update::Task(Box::new(task.into()))))
            .or_else(|| self.message.map(|message| Update::Message(Box::new(message.into()))))
    }
}

#[cfg(test)]
mod tests {
    use super::super::Event;
    use super::*;

    fn content(part: &str) -> Option<Content> {
        let Event(update) = serde_json::from_str(&format!(r#"{{"message": {{"content": [{part}]}}}}"#)).unwrap();
        let Update::Message(mut message) = update else { panic!("{update:?}") };
        message.parts.remove(0).content
    }

    #[test]
    fn a_file_reads_the_same_whether_its_sdk_sends_bytes_or_base64_text() {
        let bytes = b"\x89PNG, more or less";
        for sent in [bytes.to_vec(), BASE64_STANDARD.encode(bytes).into_bytes()] {
            let part = format!(r#"{{"file": {{"fileWithBytes": "{}"}}}}"#, BASE64_STANDARD.encode(sent));
            assert_eq!(content(&part), Some(Content::Raw(Bytes::from_static(bytes))));
        }
    }

    #[test]
    fn data_is_unwrapped_once_and_what_is_no_object_is_wrapped() {
        assert_eq!(
            content(r#"{"data": {"data": {"data": {"n": 1.0}}}}"#),
            Some(Content::Data(r#"{"data":{"n":1}}"#.into()))
        );
        assert_eq!(content(r#"{"data": {}}"#), Some(Content::Data("{}".into())));
        let sent = serde_json::to_string(&Part::from(baton::Part::data("[1]"))).unwrap();
        assert_eq!(sent, r#"{"data":{"data":{"value":[1]}}}"#);
    }

    #[test]
    fn an_error_is_not_an_event() {
        for json in ["{}", r#"{"error": {"code": -32603}}"#, r#"{"message": "unknown exception"}"#] {
            assert!(serde_json::from_str::<Event>(json).is_err(), "{json}");
        }
    }
}
