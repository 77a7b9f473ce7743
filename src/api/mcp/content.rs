//! A tool's result as MCP content.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rmcp::model::{CallToolResult, ContentBlock, MetaObject, Resource, ResourceContents};
use serde_json::{Value, json};

use super::bypass::Bypass;
use crate::error::Error;
use crate::payload::{Shared, Slot, values};
use crate::proto::part::Content;
use crate::proto::{CallToolResponse, Part, State};
use crate::tools;

/// The result as text, and as structured content unless it is a string; then the agent's files; and with
/// `names_context`, the id with which the conversation of completed work goes on.
pub(super) fn of_response(response: Shared<CallToolResponse>, names_context: bool, bypass: &Bypass) -> CallToolResult {
    let Shared { message: response, large } = response;
    let mut files = Vec::new();
    let completed = response.outcome.as_ref().filter(|it| it.state() == State::Completed && !it.context_id.is_empty());
    let context = completed.filter(|_| names_context).map(|it| json!({"context_id": it.context_id}).to_string());
    let mut artifacts = response.outcome.map(|outcome| outcome.artifacts).unwrap_or_default();
    // The result has the text and the data already.
    let said = artifacts.iter_mut().flat_map(|artifact| &mut artifact.parts);
    said.for_each(|part| _ = part.content.take_if(|it| matches!(it, Content::Text(_) | Content::Data(_))));
    large.restore(&mut artifacts);
    let parts = artifacts.iter().flat_map(|artifact| artifact.parts.iter().map(|part| (part, &artifact.name)));
    for (index, (part, artifact_name)) in parts.enumerate() {
        let name = [&part.filename, artifact_name].into_iter().find(|name| !name.is_empty());
        files.extend(file(part, name.map_or("file", String::as_str), &response.delegation_id, index, bypass));
    }
    drop(artifacts);
    let mut json = response.result;
    let mut as_written = (!json.starts_with('"')).then(|| json.clone());
    as_written.iter_mut().for_each(|text| bypass.set_aside(Slot::Text(text)));
    bypass.set_aside(Slot::Json(&mut json));
    let is_structured = as_written.is_some() && values::check_tree("", json.as_bytes()).is_ok();
    let text = ContentBlock::text(as_written.unwrap_or_else(|| tools::as_text(&json).into_owned()));
    let mut result =
        CallToolResult::success([text].into_iter().chain(files).chain(context.map(ContentBlock::text)).collect());
    result.is_error = Some(response.is_error);
    result.structured_content = match is_structured.then(|| serde_json::from_str(&json).ok()).flatten() {
        None => None,
        Some(object @ Value::Object(_)) => Some(object),
        // Before its version of 2026-07-28, MCP allows only an object.
        Some(other) => Some(json!({"data": other})),
    };
    result.meta = Some(meta([("baton/delegationId", response.delegation_id.as_str())]));
    result
}

pub(super) fn of_error(error: &Error) -> CallToolResult {
    let mut result = CallToolResult::error(vec![ContentBlock::text(error.to_string())]);
    let id = error.metadata().find(|(key, _)| *key == "delegation_id").map(|(_, id)| ("baton/delegationId", id));
    let mut meta = meta(id.into_iter().chain([("baton/reason", error.reason().name())]));
    if let Some(wait) = error.retry_after() {
        meta.insert("baton/retryAfterSeconds".into(), wait.as_secs_f64().into());
    }
    result.meta = Some(meta);
    result
}

fn meta<'a>(entries: impl IntoIterator<Item = (&'a str, &'a str)>) -> MetaObject {
    let mut meta = MetaObject::new();
    entries.into_iter().for_each(|(key, value)| drop(meta.insert(key.into(), value.into())));
    meta
}

fn file(part: &Part, name: &str, delegation_id: &str, index: usize, bypass: &Bypass) -> Option<ContentBlock> {
    let media_type = Some(part.media_type.as_str()).filter(|media_type| !media_type.is_empty());
    let mut bytes = match part.content.as_ref()? {
        Content::Raw(bytes) => bytes.clone(),
        // A client refuses the whole result for one link that is not a URL. The result's text has it all the same.
        Content::Url(url) => {
            let mut link = Resource::new(url::Url::parse(url).ok()?, name);
            link.mime_type = media_type.map(str::to_owned);
            return Some(ContentBlock::resource_link(link));
        }
        Content::Text(_) | Content::Data(_) => return None,
    };
    let media_type = media_type.unwrap_or("application/octet-stream");
    const IN_A_NAME: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');
    let uri = format!("baton://delegations/{delegation_id}/{index}/{}", utf8_percent_encode(name, IN_A_NAME));
    let is_text = media_type.starts_with("text/") && str::from_utf8(&bytes).is_ok();
    bypass.set_aside(Slot::Bytes(&mut bytes));
    let resource = match (media_type.split('/').next(), str::from_utf8(&bytes)) {
        (Some("image"), _) => return Some(ContentBlock::image(STANDARD.encode(&bytes), media_type)),
        (Some("audio"), _) => return Some(ContentBlock::audio(STANDARD.encode(&bytes), media_type)),
        (_, Ok(text)) if is_text => ResourceContents::text(text, uri),
        _ => ResourceContents::blob(STANDARD.encode(&bytes), uri),
    };
    Some(ContentBlock::resource(resource.with_mime_type(media_type)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_file_becomes_the_content_that_matches_its_media_type() {
        let block = |content, media_type: &str| {
            let part = Part { content: Some(content), media_type: media_type.into(), ..Part::default() };
            json!(file(&part, "a b.x", "d", 0, &Bypass::default()))
        };
        let raw = || Content::Raw("hi".into());
        assert_eq!(block(raw(), "image/png"), json!({"type": "image", "data": "aGk=", "mimeType": "image/png"}));
        assert_eq!(block(raw(), "audio/wav")["type"], "audio");
        assert_eq!(block(raw(), "text/csv")["resource"]["text"], "hi");
        let uri = "baton://delegations/d/0/a%20b.x";
        assert_eq!(
            block(raw(), "")["resource"],
            json!({"uri": uri, "blob": "aGk=", "mimeType": "application/octet-stream"})
        );
        assert_eq!(
            block(Content::Url("s3://b/k".into()), ""),
            json!({"type": "resource_link", "uri": "s3://b/k", "name": "a b.x"})
        );
        assert_eq!(block(Content::Url("not a URL".into()), ""), Value::Null);
    }
}
