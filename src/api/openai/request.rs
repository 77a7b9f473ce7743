//! Reads a request for a chat completion. Fields that tune a model are ignored, since an agent has its own settings.

use std::collections::BTreeMap;

use http::HeaderMap;
use http::header::USER_AGENT;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::chat::{self, Content, file_part, linked_part};
use crate::conversation::{Retries, Said, Speaker, Transcript};
use crate::error::{Result, invalid, quoted};
use crate::proto::{DelegateRequest, Part};

pub(in crate::api) struct Completion {
    /// With nothing to say yet.
    pub(in crate::api) request: DelegateRequest,
    pub(in crate::api) transcript: Transcript,
    pub(super) streams: bool,
    pub(super) includes_usage: bool,
}

#[derive(Deserialize)]
struct Body {
    model: String,
    messages: Vec<Message>,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
    user: Option<String>,
    safety_identifier: Option<String>,
    metadata: Option<BTreeMap<String, String>>,
    n: Option<u32>,
    #[serde(default)]
    tool_choice: Value,
}

#[derive(Deserialize)]
struct StreamOptions {
    include_usage: Option<bool>,
}

#[derive(Deserialize)]
struct Message {
    role: Role,
    #[serde(default)]
    content: Content<ContentPart>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Role {
    System,
    Developer,
    User,
    Assistant,
    Tool,
    Function,
}

#[derive(Deserialize)]
struct ContentPart {
    r#type: String,
    text: Option<String>,
    refusal: Option<String>,
    image_url: Option<Image>,
    input_audio: Option<Audio>,
    file: Option<File>,
}

#[derive(Deserialize)]
struct Image {
    url: String,
}

#[derive(Deserialize)]
struct Audio {
    data: String,
    format: String,
}

#[derive(Deserialize)]
struct File {
    file_data: Option<String>,
    filename: Option<String>,
}

pub(in crate::api) fn parse(json: &[u8]) -> Result<Completion> {
    let body: Body = chat::parse(json)?;
    if body.model.is_empty() {
        return Err(invalid("`model` must name an agent; GET /v1/models lists them"));
    }
    if body.n.is_some_and(|choices| choices != 1) {
        return Err(invalid("`n` must be 1, since an agent gives one answer"));
    }
    if !(body.tool_choice.is_null() || body.tool_choice == "auto" || body.tool_choice == "none") {
        return Err(invalid("`tool_choice` must be \"auto\" or \"none\", since an agent calls only its own tools"));
    }
    let said = body.messages.into_iter().enumerate().map(|(index, Message { role, content })| {
        let speaker = match role {
            Role::System | Role::Developer => Speaker::System,
            Role::User => Speaker::User,
            Role::Assistant => Speaker::Assistant,
            Role::Tool | Role::Function => Speaker::Tool,
        };
        Ok(Said { speaker, parts: content.into_parts(index, part)? })
    });
    let transcript = Transcript::new(said.collect::<Result<_>>()?);
    if !transcript.has_news() {
        return Err(invalid("`messages` must end with a message of the user that has content"));
    }
    Ok(Completion {
        request: DelegateRequest {
            agent: body.model,
            user: body.user.or(body.safety_identifier).unwrap_or_default(),
            metadata: body.metadata.map(|pairs| json!(pairs).to_string()).unwrap_or_default(),
            ..DelegateRequest::default()
        },
        transcript,
        streams: body.stream.unwrap_or_default(),
        includes_usage: body.stream_options.and_then(|options| options.include_usage).unwrap_or_default(),
    })
}

fn part(part: ContentPart) -> Result<Part, String> {
    let missing = || format!("needs `{}`", part.r#type);
    match part.r#type.as_str() {
        "text" => part.text.map(Part::text).ok_or_else(missing),
        "refusal" => part.refusal.map(Part::text).ok_or_else(missing),
        "image_url" => {
            let url = part.image_url.ok_or_else(missing)?.url;
            let media_type = image_type(&url);
            linked_part(url, media_type)
        }
        "input_audio" => {
            let Audio { data, format } = part.input_audio.ok_or_else(missing)?;
            file_part(&data, &format!("audio/{}", if format == "mp3" { "mpeg" } else { &format }))
        }
        "file" => {
            let File { file_data, filename } = part.file.ok_or_else(missing)?;
            let data = file_data.ok_or("needs `file.file_data`, since the gateway keeps no uploaded files")?;
            Ok(Part { filename: filename.unwrap_or_default(), ..file_part(&data, "application/octet-stream")? })
        }
        other => Err(format!("has the type {}; send text, image_url, input_audio or file", quoted(other))),
    }
}

/// Agents tell an image from another file by its media type, which a link does not come with.
fn image_type(url: &str) -> &'static str {
    let extension = url.split(['?', '#']).next().and_then(|path| path.rsplit('.').next()).unwrap_or_default();
    let known = [
        ("png", "image/png"),
        ("jpg", "image/jpeg"),
        ("jpeg", "image/jpeg"),
        ("gif", "image/gif"),
        ("webp", "image/webp"),
    ];
    known.iter().find(|(name, _)| name.eq_ignore_ascii_case(extension)).map_or("image/*", |(_, media_type)| media_type)
}

/// OpenAI's clients count their attempts. Vercel's AI SDK does not.
pub(super) fn retries(headers: &HeaderMap) -> Retries {
    let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    match text("x-stainless-retry-count").and_then(|count| count.parse().ok()) {
        Some(count) => Retries::Counted(count),
        None if text(USER_AGENT.as_str()).is_some_and(|client| client.contains("ai-sdk/")) => Retries::Silent,
        None => Retries::Unknown,
    }
}

pub(super) fn idempotency_key(headers: &HeaderMap) -> Result<String> {
    let key = headers.get("idempotency-key").map_or(Ok(""), |key| key.to_str()).ok().filter(|key| key.len() <= 256);
    key.map(str::to_owned).ok_or_else(|| invalid("Idempotency-Key must be at most 256 ASCII characters"))
}
