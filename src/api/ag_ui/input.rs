//! Reads the input of a run.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::calls::Earlier;
use crate::api::chat::{self, Content, file_part, linked_part};
use crate::conversation::{Bookmark, Said, Speaker, Transcript, verdict_in};
use crate::error::{Result, invalid, quoted};
use crate::proto::{DelegateRequest, Part};

const ID_SIZE: usize = 256;

pub(in crate::api) struct Input {
    pub(super) thread_id: String,
    pub(super) run_id: String,
    pub(in crate::api) transcript: Transcript,
    pub(in crate::api) resume: Option<Resume>,
    pub(super) calls: Earlier,
    /// A JSON object for the message's metadata, or empty.
    pub(in crate::api) metadata: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Body {
    thread_id: String,
    run_id: String,
    messages: Vec<Message>,
    resume: Option<Vec<Resume>>,
    state: Option<Box<RawValue>>,
    context: Option<Box<RawValue>>,
    forwarded_props: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Message {
    role: String,
    #[serde(default)]
    content: Content<ContentPart>,
    subagent_run_id: Option<String>,
    tool_calls: Option<Vec<Call>>,
    tool_call_id: Option<String>,
}

#[derive(Deserialize)]
struct Call {
    id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ContentPart {
    r#type: String,
    text: Option<String>,
    source: Option<Source>,
    #[serde(default)]
    metadata: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Source {
    r#type: String,
    value: String,
    mime_type: Option<String>,
}

/// The answer to an interrupt.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::api) struct Resume {
    pub(super) interrupt_id: String,
    pub(super) status: Status,
    payload: Option<Box<RawValue>>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Status {
    Resolved,
    Cancelled,
}

pub(in crate::api) fn parse(json: &[u8]) -> Result<Input> {
    let body: Body = chat::parse(json)?;
    for (field, id) in [("threadId", &body.thread_id), ("runId", &body.run_id)] {
        if id.is_empty() || id.len() > ID_SIZE {
            return Err(invalid(format!("`{field}` must have 1 to {ID_SIZE} bytes")));
        }
    }
    let mut resume = body.resume.unwrap_or_default();
    if resume.len() > 1 {
        return Err(invalid("`resume` has several entries, and a run ends with only one interrupt"));
    }
    let (mut said, mut called, mut answered) = (Vec::new(), Vec::new(), HashSet::new());
    for (index, message) in body.messages.into_iter().enumerate() {
        called.extend(message.tool_calls.into_iter().flatten().map(|call| call.id));
        answered.extend(message.tool_call_id);
        let (speaker, content) = match message.role.as_str() {
            "system" | "developer" => (Speaker::System, message.content),
            "user" => (Speaker::User, message.content),
            "assistant" if message.subagent_run_id.is_none() => (Speaker::Assistant, message.content),
            // These only show that the agent has had the messages before them.
            "assistant" | "tool" | "reasoning" | "activity" => (Speaker::Assistant, Content::Nothing),
            other => {
                return Err(invalid(format!(
                    "`messages[{index}].role` is {}, which AG-UI does not have",
                    quoted(other)
                )));
            }
        };
        if message.role != "activity" {
            said.push(Said { speaker, parts: content.into_parts(index, part)? });
        }
    }
    let transcript = Transcript::new(said);
    if resume.is_empty() && !transcript.has_news() {
        return Err(invalid("`messages` must end with a message of the user that has content, or `resume` be given"));
    }
    Ok(Input {
        thread_id: body.thread_id,
        run_id: body.run_id,
        transcript,
        resume: resume.pop(),
        calls: Earlier::new(called, &answered),
        metadata: metadata([
            ("state", body.state),
            ("context", body.context),
            ("forwardedProps", body.forwarded_props),
        ]),
    })
}

fn part(part: ContentPart) -> Result<Part, String> {
    let kind = match part.r#type.as_str() {
        "text" => return part.text.map(Part::text).ok_or_else(|| "needs `text`".into()),
        "document" => "application/octet-stream".to_owned(),
        kind @ ("image" | "audio" | "video") => format!("{kind}/*"),
        other => return Err(format!("has the type {}; send text, image, audio, video or document", quoted(other))),
    };
    let Source { r#type, value, mime_type } = part.source.ok_or("needs `source`")?;
    let file = match r#type.as_str() {
        "data" => file_part(&value, &mime_type.unwrap_or(kind))?,
        "url" => linked_part(value, &mime_type.unwrap_or(kind))?,
        _ => return Err("needs a `source` of the type data or url, since the gateway keeps no uploaded files".into()),
    };
    Ok(Part { filename: part.metadata["filename"].as_str().unwrap_or_default().to_owned(), ..file })
}

/// What the application passes to the agent, with its numbers exactly as written.
fn metadata(fields: [(&str, Option<Box<RawValue>>); 3]) -> String {
    #[derive(Serialize)]
    struct Metadata<'a> {
        #[serde(rename = "ag-ui")]
        fields: std::collections::BTreeMap<&'a str, Box<RawValue>>,
    }
    let given = fields.into_iter().filter_map(|(name, json)| Some((name, json?)));
    let metadata = Metadata { fields: given.filter(|(_, json)| !matches!(json.get(), "{}" | "[]")).collect() };
    if metadata.fields.is_empty() { String::new() } else { serde_json::to_string(&metadata).unwrap_or_default() }
}

impl Resume {
    /// Makes `request` answer the question at `bookmark`. With no payload, the user's new message is the answer.
    pub(in crate::api) fn answer(
        self,
        bookmark: &Bookmark,
        transcript: Transcript,
        request: &mut DelegateRequest,
    ) -> Result<()> {
        let Some(payload) = self.payload else {
            if !transcript.has_news() {
                return Err(invalid("`resume[0]` needs a `payload` with the answer"));
            }
            bookmark.continue_with(transcript, request);
            return Ok(());
        };
        bookmark.address(request);
        if bookmark.awaits_approval() {
            let (approve, reason) = approval(payload.get())?;
            request.decision = Some(bookmark.decision(approve, reason));
        } else if let Ok(text) = serde_json::from_str(payload.get()) {
            request.text = text;
        } else {
            // Many agents read only text.
            request.text = payload.get().to_owned();
            request.parts.extend(payload.get().starts_with('{').then(|| Part::data(payload.get())));
        }
        // A front end may show the payload as a message of the user too, so new messages are not sent beside it.
        Ok(())
    }
}

/// The verdict and the reason in a payload. One with further fields is refused, since they may be edits.
fn approval(payload: &str) -> Result<(bool, String)> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Approval {
        approved: bool,
        reason: Option<String>,
    }
    let verdict = match serde_json::from_str(payload).unwrap_or_default() {
        Value::Bool(approve) => Some((approve, String::new())),
        Value::String(words) => verdict_in(&words).map(|approve| (approve, String::new())),
        Value::Object(_) => serde_json::from_str(payload)
            .ok()
            .map(|Approval { approved, reason }| (approved, reason.unwrap_or_default())),
        _ => None,
    };
    verdict.ok_or_else(|| {
        invalid(r#"the `payload` of an approval must be {"approved": true} or false, with at most a `reason`; nothing was sent"#)
    })
}
