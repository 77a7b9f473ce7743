//! From an outcome to what the model reads.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::approvals;
use super::arguments::AnswerKeys;
use crate::config::{ResultFormat, ToolConfig};
use crate::payload::{LargeFields, Shared};
use crate::proto::part::Content;
use crate::proto::{CallToolResponse, Outcome, Part, State};

/// JSON as a model should read it: a string without its quotes, and anything else as it is.
pub(crate) fn as_text(json: &str) -> Cow<'_, str> {
    serde_json::from_str::<String>(json).map_or(json.into(), Cow::Owned)
}

/// How one tool words its results.
#[derive(Clone)]
pub(super) struct Shape {
    tool_name: String,
    format: ResultFormat,
    keys: AnswerKeys,
    /// Completed work comes as an object with its `context_id`.
    converses: bool,
}

impl Shape {
    pub(super) fn of(tool_name: String, tool: &ToolConfig, converses: bool) -> Shape {
        let keys = AnswerKeys::beside(|name| tool.declares(name));
        Shape { tool_name, format: tool.result, keys, converses: converses && tool.is_agents_own }
    }

    pub(super) fn respond(&self, delegation_id: String, outcome: Shared<Outcome>) -> Shared<CallToolResponse> {
        let Shared { message: mut outcome, large } = outcome;
        // This format looks at whether the text is JSON.
        if self.format == ResultFormat::Data {
            let mut text = Part::text(std::mem::take(&mut outcome.text));
            large.restore(&mut text);
            if let Some(Content::Text(text)) = text.content {
                outcome.text = text;
            }
        }
        let (result, is_error) = (filled(self.result(&delegation_id, &outcome), &large), is_failure(outcome.state()));
        Shared { message: CallToolResponse { result, is_error, delegation_id, outcome: Some(outcome) }, large }
    }

    fn result(&self, delegation_id: &str, outcome: &Outcome) -> String {
        let mut report = Report::of(outcome);
        if outcome.state().is_question() {
            let AnswerKeys { task_id, context_id, answer } = self.keys;
            let arguments = json!({task_id: outcome.task_id, context_id: outcome.context_id, answer: ANSWER});
            report.next = how_to_answer(delegation_id, outcome, &format!("{} again", self.tool_name), &arguments);
        }
        let Report { text, data, files, warning, .. } = &report;
        let nothing_else = files.is_empty() && warning.is_empty();
        match self.format {
            _ if outcome.state() != State::Completed => to_json(&report),
            // A model that saw the task's id would pass it back, and a task that has ended takes no message.
            _ if self.converses => to_json(&Report { task_id: "", ..report }),
            ResultFormat::Text => to_json(text),
            ResultFormat::Auto if nothing_else && data.is_empty() => to_json(text),
            ResultFormat::Auto if nothing_else && text.is_empty() => one_or_list(data),
            ResultFormat::Data if !data.is_empty() => one_or_list(data),
            ResultFormat::Data => {
                serde_json::from_str::<&RawValue>(text).map_or_else(|_| to_json(text), |raw| to_json(&raw))
            }
            ResultFormat::Auto | ResultFormat::Outcome => to_json(&report),
        }
    }
}

/// Stands for a model's answer in the arguments that it is shown.
pub(super) const ANSWER: &str = "your answer";

/// Tells a model which call answers a question, or that none does.
pub(super) fn how_to_answer(delegation_id: &str, outcome: &Outcome, call: &str, arguments: &Value) -> String {
    match outcome.is_approval() {
        true => approvals::for_a_person(delegation_id),
        false => format!("To answer, call {call} with {arguments}"),
    }
}

/// JSON that was written from an outcome with stand-ins for `large`, with those in their place.
pub(super) fn filled(json: String, large: &LargeFields) -> String {
    if large.is_empty() {
        return json;
    }
    let whole = large.fill_json(json.into()).into_vec();
    String::from_utf8(whole).unwrap_or_else(|damaged| String::from_utf8_lossy(damaged.as_bytes()).into_owned())
}

pub(super) fn is_failure(state: State) -> bool {
    matches!(state, State::Failed | State::Rejected | State::Canceled)
}

/// All of an outcome that a model can use. A file's bytes would only fill its context.
#[derive(Default, Serialize)]
pub(super) struct Report<'a> {
    #[serde(skip_serializing_if = "str::is_empty")]
    pub(super) delegation_id: &'a str,
    pub(super) state: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    text: &'a str,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    data: Vec<&'a RawValue>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    files: Vec<Value>,
    #[serde(skip_serializing_if = "str::is_empty")]
    question: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    error: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    warning: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    task_id: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    context_id: &'a str,
    /// What the model can do now.
    #[serde(skip_serializing_if = "str::is_empty")]
    pub(super) next: String,
}

impl<'a> Report<'a> {
    pub(super) fn of(outcome: &'a Outcome) -> Report<'a> {
        let mut report = Report {
            state: outcome.state().label(),
            text: &outcome.text,
            question: &outcome.question,
            error: outcome.error.as_ref().map_or("", |error| &error.message),
            warning: if outcome.skipped_events > 0 { "Some of the agent's output could not be read." } else { "" },
            task_id: &outcome.task_id,
            context_id: &outcome.context_id,
            ..Report::default()
        };
        for (artifact, part) in
            outcome.artifacts.iter().flat_map(|each| each.parts.iter().map(move |part| (each, part)))
        {
            let url = match &part.content {
                Some(Content::Data(json)) => {
                    report.data.extend(serde_json::from_str::<&RawValue>(json));
                    continue;
                }
                Some(Content::Raw(_)) => "",
                Some(Content::Url(url)) => url,
                Some(Content::Text(_)) | None => continue,
            };
            let name = if part.filename.is_empty() { &artifact.name } else { &part.filename };
            let known = [("name", name.as_str()), ("media_type", &part.media_type), ("url", url)];
            report.files.push(known.into_iter().filter(|(_, value)| !value.is_empty()).collect());
        }
        report
    }
}

fn one_or_list(data: &[&RawValue]) -> String {
    match data {
        [one] => to_json(one),
        several => to_json(&several),
    }
}

/// Nothing here has a map with keys other than strings, which is the only way for this to fail.
pub(super) fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::Artifact;

    const ORDER: &str = r#"{"order":123456789012345678901234567890}"#;

    fn completed(text: &str, parts: Vec<Part>) -> Outcome {
        let artifacts = vec![Artifact { parts, ..Artifact::default() }];
        Outcome { state: State::Completed.into(), text: text.into(), artifacts, ..Outcome::default() }
    }

    fn result(result: ResultFormat, outcome: &Outcome) -> String {
        Shape::of("plan".into(), &ToolConfig { result, ..ToolConfig::default() }, false).result("d", outcome)
    }

    #[test]
    fn the_default_result_is_as_plain_as_it_can_be_without_losing_anything() {
        let auto = |text, parts| result(ResultFormat::Auto, &completed(text, parts));
        let file = Part { content: Some(Content::Raw("bytes".into())), filename: "a.png".into(), ..Part::default() };
        assert_eq!(auto("hi", vec![Part::text("hi")]), r#""hi""#);
        assert_eq!(auto("", vec![Part::data(ORDER)]), ORDER);
        assert_eq!(auto("hi", vec![Part::data("1")]), r#"{"state":"completed","text":"hi","data":[1]}"#);
        assert_eq!(auto("", vec![file]), r#"{"state":"completed","files":[{"name":"a.png"}]}"#);
    }

    #[test]
    fn a_data_result_falls_back_on_the_text() {
        assert_eq!(result(ResultFormat::Data, &completed("hi", vec![Part::data("1"), Part::data("2")])), "[1,2]");
        assert_eq!(result(ResultFormat::Data, &completed(ORDER, vec![])), ORDER);
        assert_eq!(result(ResultFormat::Data, &completed("hi", vec![])), r#""hi""#);
    }

    #[test]
    fn no_format_hides_a_question() {
        let outcome = Outcome { state: State::InputRequired.into(), question: "Where?".into(), ..Outcome::default() };
        for format in [ResultFormat::Auto, ResultFormat::Text, ResultFormat::Data, ResultFormat::Outcome] {
            assert!(result(format, &outcome).contains(r#""question":"Where?","next":"To answer, call plan"#));
        }
    }

    #[test]
    fn an_answer_with_holes_says_so() {
        let outcome = Outcome { skipped_events: 1, ..completed("hi", vec![]) };
        assert!(result(ResultFormat::Auto, &outcome).contains("could not be read"));
    }
}
