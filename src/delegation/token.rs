//! The parent token, `DELEGATION_ID.SECRET`, and its two places: W3C baggage and the message's metadata.

use std::collections::BTreeMap;

use aws_lc_rs::digest::{SHA256, digest};
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::value::{RawValue, to_raw_value};
use uuid::Uuid;

use crate::proto::{Artifact, Message, Task, TaskStatus, Update};

const KEY: &str = "baton.parent";
pub(crate) const BAGGAGE: HeaderName = HeaderName::from_static("baggage");

/// How much of a caller's baggage is passed on. With the token, that stays within the 8192 bytes that W3C allows.
pub(super) const BAGGAGE_SIZE: usize = 8000;

/// Lets whoever holds it add lanes to one delegation. Only its digest is ever stored.
#[derive(Clone)]
pub(crate) struct Token(String);

impl Token {
    pub(crate) fn new(delegation_id: &str) -> Token {
        Token(format!("{delegation_id}.{}", Uuid::new_v4().simple()))
    }

    /// The token that a request names, else the one in its baggage.
    pub(crate) fn presented(named: &str, headers: &HeaderMap) -> Option<Token> {
        let in_baggage = || members(headers).find_map(value_of_token);
        Some(named).filter(|named| !named.is_empty()).or_else(in_baggage).map(|text| Token(text.to_owned()))
    }

    /// The token in a caller's baggage, if it is fit to be written into JSON and baggage as it is.
    pub(crate) fn inherited(headers: &HeaderMap) -> Option<Token> {
        let is_plain =
            |token: &Token| token.0.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte));
        Token::presented("", headers).filter(is_plain)
    }

    /// The delegation that it claims to belong to, if it has the right form.
    pub(crate) fn delegation_id(&self) -> Option<&str> {
        self.0.split_once('.').map(|(id, _)| id).filter(|id| Uuid::try_parse(id).is_ok())
    }

    pub(crate) fn digest(&self) -> Vec<u8> {
        digest(&SHA256, self.0.as_bytes()).as_ref().to_vec()
    }

    /// The caller's baggage, with this token in place of any other.
    pub(crate) fn in_baggage(&self, headers: &HeaderMap) -> Option<HeaderValue> {
        let mut baggage = format!("{KEY}={}", self.0);
        for member in members(headers).filter(|member| value_of_token(member).is_none()) {
            if baggage.len() + member.len() < BAGGAGE_SIZE {
                baggage.extend([",", member]);
            }
        }
        let mut value = HeaderValue::try_from(baggage).ok()?;
        value.set_sensitive(true);
        Some(value)
    }

    /// The JSON object `metadata`, with this token in place of any other.
    pub(crate) fn in_metadata(&self, metadata: &str) -> String {
        if metadata.is_empty() {
            return format!(r#"{{"{KEY}":"{}"}}"#, self.0);
        }
        edit(metadata, |object| object.extend(to_raw_value(&self.0).map(|token| (KEY.to_owned(), token))))
    }
}

/// Removes any token from the JSON object `metadata`.
pub(crate) fn scrub_metadata(metadata: &mut String) {
    if !metadata.is_empty() && metadata.contains(KEY) {
        *metadata = edit(metadata, |object| _ = object.remove(KEY));
    }
}

/// Removes the token from an event that echoes the caller's metadata.
pub(crate) fn scrub(update: &mut Update) {
    match update {
        Update::Task(task) => scrub_task(task),
        Update::Status(update) => {
            scrub_metadata(&mut update.metadata);
            scrub_status(&mut update.status);
        }
        Update::Artifact(update) => {
            scrub_metadata(&mut update.metadata);
            update.artifact.iter_mut().for_each(scrub_artifact);
        }
        Update::Message(message) => scrub_message(message),
    }
}

/// Agents keep the caller's message, metadata and all, in a task's history.
pub(crate) fn scrub_task(task: &mut Task) {
    scrub_metadata(&mut task.metadata);
    scrub_status(&mut task.status);
    task.history.iter_mut().for_each(scrub_message);
    task.artifacts.iter_mut().for_each(scrub_artifact);
}

fn scrub_status(status: &mut Option<TaskStatus>) {
    if let Some(TaskStatus { message: Some(message), .. }) = status {
        scrub_message(message);
    }
}

fn scrub_message(message: &mut Message) {
    scrub_metadata(&mut message.metadata);
    message.parts.iter_mut().for_each(|part| scrub_metadata(&mut part.metadata));
}

fn scrub_artifact(artifact: &mut Artifact) {
    scrub_metadata(&mut artifact.metadata);
    artifact.parts.iter_mut().for_each(|part| scrub_metadata(&mut part.metadata));
}

/// Changes a JSON object's members, and keeps the others' values exact. What is left empty becomes no text at all.
pub(super) fn edit(json: &str, change: impl FnOnce(&mut BTreeMap<String, Box<RawValue>>)) -> String {
    let Ok(mut object) = serde_json::from_str(json) else { return json.to_owned() };
    change(&mut object);
    if object.is_empty() { String::new() } else { serde_json::to_string(&object).unwrap_or_default() }
}

pub(super) fn members(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let lines = headers.get_all(BAGGAGE).into_iter().filter_map(|line| line.to_str().ok());
    lines.flat_map(|line| line.split(',')).map(str::trim).filter(|member| !member.is_empty())
}

fn value_of_token(member: &str) -> Option<&str> {
    let (key, value) = member.split(';').next()?.split_once('=')?;
    (key.trim() == KEY).then(|| value.trim())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::{ArtifactUpdate, Part};

    fn baggage(lines: &[&'static str]) -> HeaderMap {
        lines.iter().map(|line| (BAGGAGE, HeaderValue::from_static(line))).collect()
    }

    #[test]
    fn a_named_token_comes_before_the_one_in_baggage() {
        let headers = baggage(&["a=1", "b=2, baton.parent = x.y ;ttl=3"]);
        assert_eq!(Token::presented("", &headers).unwrap().0, "x.y");
        assert_eq!(Token::presented("n.m", &headers).unwrap().0, "n.m");
        assert!(Token::presented("", &baggage(&["not.baton.parent=x.y"])).is_none());
    }

    #[test]
    fn an_agent_gets_its_own_token_and_never_its_callers() {
        let token = Token("mine".into());
        assert_eq!(token.in_baggage(&baggage(&["a=1,baton.parent=old", "b=2"])).unwrap(), "baton.parent=mine,a=1,b=2");
        assert_eq!(
            token.in_metadata(r#"{"baton.parent":"old","n":9007199254740993}"#),
            r#"{"baton.parent":"mine","n":9007199254740993}"#
        );
    }

    #[test]
    fn an_echoed_token_is_removed_from_artifacts_and_parts() {
        let updates = |metadata: &str| {
            let parts = vec![Part { metadata: metadata.into(), ..Part::default() }];
            let artifact = Artifact { metadata: metadata.into(), parts: parts.clone(), ..Artifact::default() };
            [
                Update::Task(Box::new(Task { artifacts: vec![artifact.clone()], ..Task::default() })),
                Update::Artifact(ArtifactUpdate { artifact: Some(artifact), ..ArtifactUpdate::default() }.into()),
                Update::Message(Message { parts, ..Message::default() }.into()),
            ]
        };
        let mut echoed = updates(&Token::new("d").in_metadata(""));
        echoed.iter_mut().for_each(scrub);
        assert_eq!(echoed, updates(""));
    }

    #[test]
    fn an_echoed_token_is_removed_from_the_history() {
        let token = Token::new("d");
        let task = |metadata: [String; 2]| {
            let history = metadata.map(|metadata| Message { metadata, ..Message::default() }).into();
            Update::Task(Box::new(Task { history, ..Task::default() }))
        };
        let mut echoed = task([token.in_metadata(""), token.in_metadata(r#"{"n":1.0}"#)]);
        scrub(&mut echoed);
        assert_eq!(echoed, task([String::new(), r#"{"n":1.0}"#.into()]));
    }
}
