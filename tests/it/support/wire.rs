//! What a scripted agent says, written once and spelled in any dialect. It shares no code with the gateway.
//!
//! `status("working").says("Looking.")`, `chunk("ha").append()`, `task("completed").answer("ok")`.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

/// The task that a scripted agent speaks of, unless told otherwise. On 0.1 the client names the task instead.
pub(crate) const TASK_ID: &str = "t1";
pub(crate) const CONTEXT_ID: &str = "c1";

/// A version of A2A's JSON-RPC binding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    V0_1,
    V0_3,
    V1_0,
}

impl Dialect {
    pub(crate) const ALL: [Dialect; 3] = [Dialect::V0_1, Dialect::V0_3, Dialect::V1_0];
}

/// A part of a message or an artifact. Any string is a text part.
#[derive(Clone, Debug)]
pub(crate) struct Part {
    kind: &'static str,
    content: Value,
    metadata: Value,
}

pub(crate) fn text(text: impl Into<String>) -> Part {
    Part { kind: "text", content: text.into().into(), metadata: Value::Null }
}

pub(crate) fn data(data: Value) -> Part {
    Part { kind: "data", content: data, metadata: Value::Null }
}

pub(crate) fn file(bytes: &[u8]) -> Part {
    Part { kind: "file", content: BASE64_STANDARD.encode(bytes).into(), metadata: Value::Null }
}

impl<T: Into<String>> From<T> for Part {
    fn from(words: T) -> Part {
        text(words)
    }
}

impl Part {
    pub(crate) fn metadata(self, metadata: Value) -> Part {
        Part { metadata, ..self }
    }

    fn spell(&self, dialect: Dialect) -> Value {
        let Part { kind, content, metadata } = self;
        let old = if *kind == "file" { json!({"bytes": content}) } else { content.clone() };
        let part = match dialect {
            Dialect::V0_1 => json!({"type": kind, *kind: old}),
            Dialect::V0_3 => json!({"kind": kind, *kind: old}),
            Dialect::V1_0 if *kind == "file" => json!({"raw": content}),
            Dialect::V1_0 => json!({*kind: content}),
        };
        merged(part, json!({"metadata": metadata}))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Kind {
    #[default]
    Task,
    Status,
    Chunk,
    Message,
}

/// One A2A event.
#[derive(Clone, Debug, Default)]
pub(crate) struct Update {
    kind: Kind,
    state: String,
    parts: Vec<Part>,
    answer: Vec<Part>,
    history: Vec<Update>,
    id: Option<String>,
    name: Option<String>,
    task_id: Option<String>,
    from_user: bool,
    append: Option<bool>,
    last: Option<bool>,
    metadata: Value,
}

/// A snapshot of the task. States are spelled as in 0.x: `input-required`.
pub(crate) fn task(state: &str) -> Update {
    Update { kind: Kind::Task, state: state.into(), ..Update::default() }
}

pub(crate) fn status(state: &str) -> Update {
    Update { kind: Kind::Status, ..task(state) }
}

/// An artifact update.
pub(crate) fn chunk(part: impl Into<Part>) -> Update {
    Update { kind: Kind::Chunk, ..Update::default() }.says(part)
}

/// A bare message.
pub(crate) fn message(part: impl Into<Part>) -> Update {
    Update { kind: Kind::Message, ..Update::default() }.says(part)
}

impl Update {
    /// Adds a part to the status message, the chunk or the message.
    pub(crate) fn says(mut self, part: impl Into<Part>) -> Update {
        self.parts.push(part.into());
        self
    }

    /// Adds a part to a snapshot's artifact.
    pub(crate) fn answer(mut self, part: impl Into<Part>) -> Update {
        self.answer.push(part.into());
        self
    }

    /// Adds a message to a snapshot's history.
    pub(crate) fn history(mut self, message: Update) -> Update {
        self.history.push(message);
        self
    }

    /// The artifact's id (`a` by default), or the message's (a new one by default).
    pub(crate) fn id(self, id: &str) -> Update {
        Update { id: Some(id.into()), ..self }
    }

    /// The artifact's name.
    pub(crate) fn name(self, name: &str) -> Update {
        Update { name: Some(name.into()), ..self }
    }

    pub(crate) fn task_id(self, id: &str) -> Update {
        Update { task_id: Some(id.into()), ..self }
    }

    pub(crate) fn by_user(self) -> Update {
        Update { from_user: true, ..self }
    }

    pub(crate) fn append(self) -> Update {
        Update { append: Some(true), ..self }
    }

    pub(crate) fn last(self) -> Update {
        Update { last: Some(true), ..self }
    }

    pub(crate) fn metadata(self, metadata: Value) -> Update {
        Update { metadata, ..self }
    }

    /// Marks it as the work of the sub-agent that this tool call spawned.
    pub(crate) fn lane(self, tool_call_id: &str) -> Update {
        self.metadata(json!({"parent_tool_use_id": tool_call_id}))
    }

    /// The JSON-RPC result of a send or a stream.
    pub(crate) fn spell(&self, dialect: Dialect) -> Value {
        let body = self.spell_bare(dialect, TASK_ID);
        self.wrap(dialect, body)
    }

    pub(super) fn wrap(&self, dialect: Dialect, body: Value) -> Value {
        let key = ["task", "statusUpdate", "artifactUpdate", "message"][self.kind as usize];
        if dialect == Dialect::V1_0 { json!({key: body}) } else { body }
    }

    /// Without the wrapper of 1.0, as the result of a get or a cancel is.
    pub(super) fn spell_bare(&self, dialect: Dialect, task_id: &str) -> Value {
        let task_id = self.task_id.as_deref().unwrap_or(task_id);
        let ids = match (dialect, self.kind) {
            (_, Kind::Message) => json!({}),
            (Dialect::V0_1, _) => json!({"id": task_id}),
            (_, Kind::Task) => json!({"id": task_id, "contextId": CONTEXT_ID}),
            _ => json!({"taskId": task_id, "contextId": CONTEXT_ID}),
        };
        let (kind, body) = match self.kind {
            Kind::Task => {
                let artifacts = (!self.answer.is_empty()).then(|| [self.artifact(dialect, &self.answer)]);
                let history: Vec<_> = self.history.iter().map(|message| message.message(dialect)).collect();
                let history = (!history.is_empty()).then_some(history);
                ("task", json!({"status": self.status(dialect), "artifacts": artifacts, "history": history}))
            }
            Kind::Status => {
                let last = (dialect != Dialect::V1_0).then_some(!["submitted", "working"].contains(&&*self.state));
                ("status-update", json!({"status": self.status(dialect), "final": last}))
            }
            Kind::Chunk => {
                let artifact = self.artifact(dialect, &self.parts);
                let flags = json!({"append": self.append, "lastChunk": self.last});
                let old = dialect == Dialect::V0_1;
                let body = if old {
                    json!({"artifact": merged(artifact, flags)})
                } else {
                    merged(json!({"artifact": artifact}), flags)
                };
                ("artifact-update", body)
            }
            Kind::Message => ("message", self.message(dialect)),
        };
        let kind = (dialect == Dialect::V0_3).then_some(kind);
        merged(merged(ids, body), json!({"kind": kind, "metadata": self.metadata}))
    }

    fn status(&self, dialect: Dialect) -> Value {
        let state = match dialect {
            Dialect::V1_0 => format!("TASK_STATE_{}", self.state.to_uppercase().replace('-', "_")),
            _ => self.state.clone(),
        };
        merged(json!({"state": state}), json!({"message": (!self.parts.is_empty()).then(|| self.message(dialect))}))
    }

    fn message(&self, dialect: Dialect) -> Value {
        let role = if self.from_user { "user" } else { "agent" };
        let role = if dialect == Dialect::V1_0 { format!("ROLE_{}", role.to_uppercase()) } else { role.into() };
        let id = self.id.clone().unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
        let parts: Vec<_> = self.parts.iter().map(|part| part.spell(dialect)).collect();
        merged(json!({"role": role, "parts": parts}), json!({"messageId": (dialect != Dialect::V0_1).then_some(id)}))
    }

    fn artifact(&self, dialect: Dialect, parts: &[Part]) -> Value {
        let id = self.id.as_deref().unwrap_or("a");
        let key = if dialect == Dialect::V0_1 { json!({"index": 0}) } else { json!({"artifactId": id}) };
        let parts: Vec<_> = parts.iter().map(|part| part.spell(dialect)).collect();
        merged(key, json!({"name": self.name, "parts": parts}))
    }
}

/// `base` with the fields of `more` that are not null.
pub(super) fn merged(mut base: Value, more: Value) -> Value {
    let Value::Object(more) = more else { panic!("not an object: {more}") };
    base.as_object_mut().unwrap().extend(more.into_iter().filter(|(_, value)| !value.is_null()));
    base
}
