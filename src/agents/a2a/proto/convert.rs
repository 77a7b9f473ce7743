//! Between the binding's messages and Baton's. They differ only in how they hold JSON; the enums share their numbers.

use super::value::{json_of_object, json_of_value, object_of_json, value_of_json};
use super::{self as a2a, send_message_response, stream_response::Payload};
use crate::agents::a2a::wire::is_writable;
use crate::proto::{self as baton, Update};

/// Converts both ways between two messages, given which fields are the same, nested, repeated and JSON objects.
macro_rules! twins {
    ($theirs:ident = $ours:ident {
        same: $($same:ident),*; nested: $($nested:ident),*; repeated: $($repeated:ident),*; $(json: $json:ident;)?
        $(time: $time:ident;)? $(only_ours: $only:ident;)?
    }) => {
        impl From<a2a::$theirs> for baton::$ours {
            fn from(from: a2a::$theirs) -> Self {
                Self {
                    $($same: from.$same,)*
                    $($nested: from.$nested.map(Into::into),)*
                    $($repeated: from.$repeated.into_iter().map(Into::into).collect(),)*
                    $($json: json_of_object(from.$json),)?
                    $($time: from.$time.filter(is_writable),)?
                    $($only: Default::default(),)?
                }
            }
        }

        impl From<baton::$ours> for a2a::$theirs {
            fn from(from: baton::$ours) -> Self {
                Self {
                    $($same: from.$same,)*
                    $($nested: from.$nested.map(Into::into),)*
                    $($repeated: from.$repeated.into_iter().map(Into::into).collect(),)*
                    $($json: object_of_json(&from.$json),)?
                    $($time: from.$time,)?
                }
            }
        }
    };
}

twins!(Part = Part { same: filename, media_type; nested: content; repeated: ; json: metadata; });
twins!(Message = Message {
    same: message_id, context_id, task_id, role, extensions, reference_task_ids;
    nested: ; repeated: parts; json: metadata;
});
twins!(Artifact = Artifact {
    same: artifact_id, name, description, extensions; nested: ; repeated: parts; json: metadata;
});
twins!(TaskStatus = TaskStatus { same: state; nested: message; repeated: ; time: timestamp; });
twins!(Task = Task { same: id, context_id; nested: status; repeated: artifacts, history; json: metadata; });
twins!(TaskStatusUpdateEvent = StatusUpdate {
    same: task_id, context_id; nested: status; repeated: ; json: metadata; only_ours: r#final;
});
twins!(TaskArtifactUpdateEvent = ArtifactUpdate {
    same: task_id, context_id, append, last_chunk; nested: artifact; repeated: ; json: metadata;
});

impl From<a2a::part::Content> for baton::part::Content {
    fn from(content: a2a::part::Content) -> Self {
        match content {
            a2a::part::Content::Text(text) => Self::Text(text),
            a2a::part::Content::Raw(bytes) => Self::Raw(bytes),
            a2a::part::Content::Url(url) => Self::Url(url),
            a2a::part::Content::Data(value) => Self::Data(json_of_value(&value)),
        }
    }
}

impl From<baton::part::Content> for a2a::part::Content {
    fn from(content: baton::part::Content) -> Self {
        match content {
            baton::part::Content::Text(text) => Self::Text(text),
            baton::part::Content::Raw(bytes) => Self::Raw(bytes),
            baton::part::Content::Url(url) => Self::Url(url),
            baton::part::Content::Data(json) => Self::Data(value_of_json(json)),
        }
    }
}

impl From<Update> for a2a::StreamResponse {
    fn from(update: Update) -> Self {
        let payload = match update {
            Update::Task(task) => Payload::Task((*task).into()),
            Update::Status(update) => Payload::StatusUpdate((*update).into()),
            Update::Artifact(update) => Payload::ArtifactUpdate((*update).into()),
            Update::Message(message) => Payload::Message((*message).into()),
        };
        Self { payload: Some(payload) }
    }
}

impl a2a::StreamResponse {
    /// `None` if it holds nothing that A2A 1.0 defines.
    pub(crate) fn into_update(self) -> Option<Update> {
        Some(match self.payload? {
            Payload::Task(task) => Update::Task(Box::new(task.into())),
            Payload::StatusUpdate(update) => Update::Status(Box::new(update.into())),
            Payload::ArtifactUpdate(update) => Update::Artifact(Box::new(update.into())),
            Payload::Message(message) => Update::Message(Box::new(message.into())),
        })
    }
}

impl a2a::SendMessageResponse {
    /// `None` if it holds nothing that A2A 1.0 defines.
    pub(crate) fn into_update(self) -> Option<Update> {
        Some(match self.payload? {
            send_message_response::Payload::Task(task) => Update::Task(Box::new(task.into())),
            send_message_response::Payload::Message(message) => Update::Message(Box::new(message.into())),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_survives_the_binding_with_whole_numbers_still_whole() {
        let parts = vec![baton::Part::text("hi"), baton::Part::data(r#"{"a":[1,2.5,null,true],"b":"c"}"#)];
        let message = baton::Message { role: 2, parts, metadata: r#"{"n":-3}"#.into(), ..Default::default() };
        let status = baton::TaskStatus { state: 6, message: Some(message.clone()), timestamp: None };
        let task = baton::Task { id: "t".into(), status: Some(status), history: vec![message], ..Default::default() };
        let update = Update::Task(Box::new(task));
        assert_eq!(a2a::StreamResponse::from(update.clone()).into_update(), Some(update));
    }

    #[test]
    fn states_have_the_same_numbers_in_both_contracts() {
        for number in 0..=8 {
            let (theirs, ours) = (a2a::TaskState::try_from(number).unwrap(), baton::State::try_from(number).unwrap());
            assert_eq!(theirs.as_str_name(), format!("TASK_{}", ours.as_str_name()));
        }
    }

    #[test]
    fn a_card_is_written_as_proto3_json() {
        let scheme = a2a::security_scheme::Scheme::MtlsSecurityScheme(Default::default());
        let extension = a2a::AgentExtension { params: object_of_json(r#"{"n":1}"#), ..Default::default() };
        let capabilities =
            a2a::AgentCapabilities { streaming: Some(false), extensions: vec![extension], ..Default::default() };
        let card = a2a::AgentCard {
            capabilities: Some(capabilities),
            security_schemes: [("tls".into(), a2a::SecurityScheme { scheme: Some(scheme) })].into(),
            ..Default::default()
        };
        assert_eq!(
            serde_json::to_string(&card).unwrap(),
            r#"{"capabilities":{"streaming":false,"extensions":[{"params":{"n":1}}]},"securitySchemes":{"tls":{"mtlsSecurityScheme":{}}}}"#
        );
    }
}
