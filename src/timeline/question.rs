//! What a waiting task asks, and how a decision is put to it.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt::Write;

use super::frameworks::{self, baton::decision_in_words};
use super::object::Object;
use crate::error::{Error, Reason, Result};
use crate::proto::{Artifact, Decision, InputRequest, Message, Outcome, Part, Role, Task, ToolCall, part::Content};

/// How much of some JSON a question spells out. `Outcome.input_request` has all of it.
const JSON_SHOWN: usize = 4096;
/// Where structured questions keep their words.
const QUESTION_KEYS: &[&str] = &["question", "prompt", "message", "instructions"];

/// All in which a task may have put its question.
pub(super) struct Asking<'a> {
    pub(super) task_id: &'a str,
    /// That of the status with which it waits.
    pub(super) message: Option<&'a Message>,
    pub(super) artifacts: &'a [Artifact],
}

/// What a framework's shape asks.
#[derive(Default)]
pub(super) struct Question {
    /// If set, these take the place of the message's text.
    pub(super) words: Option<String>,
    pub(super) approvals: Vec<ToolCall>,
    /// What stands in for the message, if the status has none.
    pub(super) parts: Vec<Part>,
}

impl Question {
    pub(super) fn approving(approvals: Vec<ToolCall>) -> Option<Question> {
        (!approvals.is_empty()).then(|| Question { approvals, ..Question::default() })
    }
}

impl<'a> Asking<'a> {
    /// The message's data parts, each with its metadata.
    pub(super) fn data(&self) -> impl Iterator<Item = (Object<'a>, Object<'a>)> + use<'a> {
        self.json().map(|(json, metadata)| (Object::of(json), Object::of(metadata)))
    }

    fn json(&self) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
        self.message.into_iter().flat_map(|message| &message.parts).filter_map(|part| match &part.content {
            Some(Content::Data(json)) => Some((json.as_str(), part.metadata.as_str())),
            _ => None,
        })
    }

    fn in_known_shape(&self) -> Option<Question> {
        frameworks::ALL.iter().find_map(|framework| framework.read_question(self))
    }

    /// The question for people, in two stretches, and the request for programs. The first stretch is `said`, the text of
    /// the status, or `said_before`, that of the work just before, or nothing. The second is made from data.
    pub(super) fn read<'s>(&self, said: &'s str, said_before: &'s str) -> ((&'s str, String), InputRequest) {
        let known = self.in_known_shape();
        let (said, mut made) = match &known {
            Some(Question { words: Some(words), .. }) => ("", words.clone()),
            None if said.is_empty() => {
                (said_before, self.json().map(|(json, _)| readable(json)).collect::<Vec<_>>().join("\n"))
            }
            _ => (said, String::new()),
        };
        let Question { approvals, parts, .. } = known.unwrap_or_default();
        for ToolCall { name, arguments, .. } in &approvals {
            let with = if matches!(arguments.as_str(), "" | "{}") { "" } else { " with " };
            let shown = if with.is_empty() { "".into() } else { shortened(arguments) };
            let line = revealed(&format!("Approve {name}{with}{shown}?"));
            // Another Baton has spelled it out already.
            if !said.contains(&line) {
                _ = write!(made, "{}{line}", if made.is_empty() { "" } else { "\n" });
            }
        }
        let stand_in =
            || (!parts.is_empty()).then(|| Message { role: Role::Agent.into(), parts, ..Message::default() });
        ((said, made), InputRequest { message: self.message.cloned().or_else(stand_in), approvals })
    }
}

/// JSON as a person can read it: a string as its text, and anything else as it is, after any question in it.
pub(super) fn readable(json: &str) -> String {
    if let Ok(words) = serde_json::from_str::<String>(json) {
        return words;
    }
    let object = Object::of(json);
    match object.first_text(QUESTION_KEYS) {
        Some(words) if object.keys().count() == 1 => words.into(),
        Some(words) => format!("{words}\n{}", shortened(json)),
        None => shortened(json).into(),
    }
}

/// What a question's text leaves out of the calls that await approval: a line break and a line for each call whose
/// arguments it cuts short. Empty if it cuts none.
pub(crate) fn long_arguments(request: &InputRequest) -> String {
    let long = request.approvals.iter().filter(|call| call.arguments.len() > JSON_SHOWN);
    long.map(|call| revealed(&format!("\nThe whole arguments of {}: {}", call.name, call.arguments))).collect()
}

/// The text with a JSON escape for each character that shows as nothing or reorders its neighbours, so that a person
/// approves what they read.
fn revealed(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match u32::from(character) {
            0x7f..=0x9f | 0xad | 0x34f | 0x61c | 0x115f..=0x1160 | 0x17b4..=0x17b5 | 0x180b..=0x180f => {}
            0x200b..=0x200f | 0x2028..=0x202e | 0x2060..=0x206f | 0x3164 | 0xfe00..=0xfe0f | 0xfeff | 0xffa0 => {}
            0xfff0..=0xfffb | 0x1bca0..=0x1bca3 | 0x1d173..=0x1d17a | 0xe0000..=0xe0fff => {}
            _ => {
                shown.push(character);
                continue;
            }
        }
        character.encode_utf16(&mut [0; 2]).iter().for_each(|unit| _ = write!(shown, "\\u{unit:04x}"));
    }
    shown
}

fn shortened(json: &str) -> Cow<'_, str> {
    if json.len() <= JSON_SHOWN {
        json.into()
    } else {
        format!("{}…", &json[..json.floor_char_boundary(JSON_SHOWN)]).into()
    }
}

/// The parts that put a decision to the task `task_id`: in its framework's shape, or else in plain words.
///
/// `earlier` is the task as fetched just now, and `asked` the outcome of the turn that asked, with its artifacts. Either
/// may be unknown. It fails, and nothing may be sent, if the task does not wait or might read the opposite.
pub(crate) fn decision_parts(
    decision: &Decision,
    task_id: &str,
    earlier: Option<&Task>,
    asked: Option<&Outcome>,
) -> Result<Vec<Part>> {
    let status = earlier.and_then(|task| task.status.as_ref());
    let asked = asked.filter(|outcome| outcome.state().is_question());
    // A task may be stored as working for a moment after its stream has asked.
    if let Some(state) = status.map(|status| status.state())
        && !state.is_question()
        && (state.is_settled() || asked.is_none())
    {
        let message = format!("its task is {}, and waits for no decision; nothing was sent", state.label());
        return Err(Error::new(Reason::InvalidRequest, message));
    }
    let fetched = earlier.map(|task| Asking {
        task_id,
        message: status.and_then(|status| status.message.as_ref()),
        artifacts: &task.artifacts,
    });
    let remembered = asked.map(|outcome| Asking {
        task_id,
        message: outcome.input_request.as_ref().and_then(|request| request.message.as_ref()),
        artifacts: &outcome.artifacts,
    });
    let known = [fetched, remembered].into_iter().flatten().find(|asking| asking.in_known_shape().is_some());
    let asking = known.unwrap_or(Asking { task_id, message: None, artifacts: &[] });
    check_calls(decision, &asking)?;
    let written = frameworks::ALL.iter().find_map(|framework| framework.write_decision(decision, &asking));
    written.unwrap_or_else(|| Ok(vec![decision_in_words(decision)]))
}

/// A decision that names its calls must name those that wait, and no others.
fn check_calls(decision: &Decision, asking: &Asking<'_>) -> Result<()> {
    let waiting = asking.in_known_shape().unwrap_or_default().approvals;
    let named: BTreeSet<_> = decision.call_ids.iter().collect();
    if named.is_empty() || named == waiting.iter().map(|call| &call.id).collect() {
        return Ok(());
    }
    let message = "its task waits for other calls than the decision's `call_ids`; nothing was sent";
    Err(Error::new(Reason::InvalidRequest, message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_hide_nothing_from_the_person_who_approves() {
        let arguments = "\"é\u{202e}12\u{200b}\u{e0041}\"";
        assert_eq!(revealed(arguments), r#""é\u202e12\u200b\udb40\udc41""#);
        assert_eq!(serde_json::from_str::<String>(&revealed(arguments)).ok(), serde_json::from_str(arguments).ok());
    }
}
