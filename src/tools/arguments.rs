//! From what a model wrote to the message that an agent gets.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde_json::Value;
use serde_json::value::RawValue;

use super::strict;
use super::top_level::top_level;
use crate::agents::a2a::wire::nests_deeper;
use crate::config::{MessageFormat, Schema, ToolConfig, pieces};
use crate::error::{Error, Reason, Result};
use crate::payload::{LARGE, values};
use crate::proto::Part;

const EXAMPLE: &str = r#"such as {"message": "what you want done"}"#;

/// The names of the arguments with which a model answers an agent's question.
#[derive(Clone, Copy)]
pub(super) struct AnswerKeys {
    pub(super) task_id: &'static str,
    pub(super) context_id: &'static str,
    pub(super) answer: &'static str,
}

impl AnswerKeys {
    /// A name that the tool's own schema declares keeps its meaning there, and Baton takes a longer one.
    pub(super) fn beside(declares: impl Fn(&str) -> bool) -> AnswerKeys {
        let pick = |short, long| if declares(short) { long } else { short };
        AnswerKeys {
            task_id: pick("task_id", "baton_task_id"),
            context_id: pick("context_id", "baton_context_id"),
            answer: pick("answer", "baton_answer"),
        }
    }
}

/// What to send.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Message {
    pub(super) text: String,
    pub(super) parts: Vec<Part>,
    /// The task whose question the model answers, if any.
    pub(super) task_id: String,
    /// The conversation that the model goes on with, if any.
    pub(super) context_id: String,
}

/// One call's arguments.
pub(super) struct Arguments<'a> {
    tool_name: &'a str,
    /// What is sent, so that no number is rounded.
    json: Cow<'a, str>,
    pub(super) value: Value,
    /// The arguments are large, so the lists and objects in `value` were left empty.
    is_shallow: bool,
}

impl<'a> Arguments<'a> {
    pub(super) fn parse(tool_name: &'a str, json: &'a str, depth: usize) -> Result<Self> {
        let json = if matches!(json.trim(), "" | "null") { "{}" } else { json.trim() };
        let quoted = json.starts_with('"').then(|| serde_json::from_str::<String>(json).ok()).flatten();
        let json = quoted.filter(|text| holds_object(text)).map_or(json.into(), Cow::<str>::Owned);
        if nests_deeper(json.as_bytes(), depth) {
            return Err(invalid(tool_name, format_args!("they are nested more than {depth} deep")));
        }
        let is_shallow = json.len() >= LARGE;
        let value = if is_shallow { top_level(&json) } else { serde_json::from_str(&json) };
        Ok(Arguments { tool_name, value: value.map_err(|error| unreadable(tool_name, &error))?, json, is_shallow })
    }

    /// Checks the arguments and makes them a message. `task_id` is the request's own, which makes them an answer.
    pub(super) fn into_message(mut self, tool: &ToolConfig, task_id: &str) -> Result<Message> {
        let keys = AnswerKeys::beside(|name| tool.declares(name));
        let (mut answered, context_id) = self.ids(keys);
        // A task's id alone may well be the agent's own business.
        if !self.value[keys.context_id].is_string() {
            answered.clear();
        }
        let answer = self.value[keys.answer].as_str().filter(|text| !text.is_empty()).map(str::to_owned);
        // Models fill optional arguments with nothing, where a closed schema has made Baton declare these.
        let is_blank = |key: &str| self.value.get(key).is_some_and(|value| value.is_null() || value == "");
        let used =
            [(keys.task_id, !answered.is_empty()), (keys.context_id, !context_id.is_empty()), (keys.answer, false)];
        let ours: Vec<_> =
            used.into_iter().filter(|(key, is_used)| *is_used || is_blank(key)).map(|(key, _)| key).collect();
        self.remove(&ours);

        let is_answer = !answered.is_empty() || !task_id.is_empty();
        if let Some(text) = answer.filter(|_| is_answer) {
            return Ok(Message { text, parts: Vec::new(), task_id: answered, context_id });
        }
        // An answer fits the agent's question, and not the schema or the template of the first call.
        let format = match &tool.message {
            MessageFormat::Template(_) if is_answer => &MessageFormat::Auto,
            format => format,
        };
        match &tool.input_schema {
            Some(schema) if !is_answer => self.fit_to(schema)?,
            _ => self.check_without_schema()?,
        }
        let has_lone = self.lone_string().is_some_and(|text| !text.is_empty());
        let (json, lone) = (self.json, Some(self.value).filter(|_| has_lone).and_then(into_lone_string));
        let (text, data) = match (format, lone) {
            (MessageFormat::Template(template), _) => (fill(template, &json), None),
            (MessageFormat::Data, _) => (String::new(), Some(json.into_owned())),
            (_, Some(text)) => (text, None),
            (MessageFormat::Text, None) => (json.into_owned(), None),
            (MessageFormat::Auto, None) => (json.to_string(), Some(json.into_owned())),
        };
        Ok(Message { text, parts: data.into_iter().map(Part::data).collect(), task_id: answered, context_id })
    }

    /// The task's and the context's id among the arguments. Either may be empty.
    pub(super) fn ids(&self, keys: AnswerKeys) -> (String, String) {
        let id = |key: &str| self.value[key].as_str().unwrap_or_default().to_owned();
        (id(keys.task_id), id(keys.context_id))
    }

    /// Whether they begin a conversation or go on with one: they have a `context_id`, if only an empty one, and no task.
    pub(super) fn converse(&self) -> bool {
        self.value.get("context_id").is_some() && self.value["task_id"].as_str().is_none_or(str::is_empty)
    }

    fn remove(&mut self, keys: &[&str]) {
        let Some(object) = self.value.as_object_mut().filter(|_| !keys.is_empty()) else { return };
        object.retain(|key, _| !keys.contains(&key.as_str()));
        let mut members = members(&self.json);
        members.retain(|key, _| object.contains_key(key));
        self.json = serde_json::to_string(&members).unwrap_or_default().into();
    }

    /// Checks the arguments. If they do not fit as written, the nulls that a strict definition asks for are left out.
    fn fit_to(&mut self, schema: &Schema) -> Result<()> {
        let verdict = self.check_against(schema);
        if !self.json.contains("null")
            || !verdict.as_ref().is_err_and(|error| error.reason() == Reason::InvalidArguments)
        {
            return verdict;
        }
        self.json = strict::without_nulls(&self.json, schema.json()).into();
        let value = if self.is_shallow { top_level(&self.json) } else { serde_json::from_str(&self.json) };
        self.value = value.map_err(|error| unreadable(self.tool_name, &error))?;
        self.check_against(schema)
    }

    /// Only the validator needs the whole tree of values.
    fn check_against(&self, schema: &Schema) -> Result<()> {
        if !self.is_shallow {
            return check(self.tool_name, schema, &self.value);
        }
        values::check_tree("a call that is checked against a schema", self.json.as_bytes())?;
        let whole = serde_json::from_str(&self.json).map_err(|error| unreadable(self.tool_name, &error))?;
        check(self.tool_name, schema, &whole)
    }

    fn check_without_schema(&self) -> Result<()> {
        let is_empty = self.lone_string().is_some_and(|text| text.trim().is_empty());
        match &self.value {
            Value::Object(members) if members.is_empty() || is_empty => {
                Err(invalid(self.tool_name, format_args!("they say nothing; pass an object {EXAMPLE}")))
            }
            Value::Object(_) | Value::String(_) if !is_empty => Ok(()),
            _ => Err(invalid(self.tool_name, format_args!("pass an object {EXAMPLE}"))),
        }
    }

    fn lone_string(&self) -> Option<&str> {
        match &self.value {
            Value::Object(members) if members.len() == 1 => members.values().next()?.as_str(),
            other => other.as_str(),
        }
    }
}

fn into_lone_string(value: Value) -> Option<String> {
    match value {
        Value::Object(members) => into_lone_string(members.into_values().next()?),
        Value::String(text) => Some(text),
        _ => None,
    }
}

/// OpenAI's APIs give a call's arguments as a string of JSON, and callers pass that on as it is.
pub(super) fn holds_object(text: &str) -> bool {
    text.trim_start().starts_with('{') && serde_json::from_str::<&RawValue>(text).is_ok()
}

pub(super) fn check(tool_name: &str, schema: &Schema, arguments: &Value) -> Result<()> {
    schema.check(arguments).map_err(|faults| {
        let names = schema.json()["properties"].as_object().into_iter().flat_map(|properties| properties.keys());
        match names.map(String::as_str).collect::<Vec<_>>().join(", ") {
            names if names.is_empty() => invalid(tool_name, faults),
            names => invalid(tool_name, format_args!("{faults}. Its arguments are: {names}")),
        }
    })
}

fn unreadable(tool_name: &str, error: &serde_json::Error) -> Error {
    invalid(tool_name, format_args!("they are not JSON ({error}); pass one JSON object"))
}

fn invalid(tool_name: &str, why: impl std::fmt::Display) -> Error {
    let message =
        format!("the arguments of {tool_name} are not valid: {why}. Nothing was sent; correct them and call again");
    Error::new(Reason::InvalidArguments, message)
}

fn members(json: &str) -> BTreeMap<String, &RawValue> {
    serde_json::from_str(json).unwrap_or_default()
}

/// One pass, so that an argument which looks like a placeholder stays text. An absent argument leaves nothing.
fn fill(template: &str, json: &str) -> String {
    let members = members(json);
    let mut text = String::new();
    for (piece, name) in pieces(template) {
        text += piece;
        if let Some(json) = name.and_then(|name| members.get(name)).filter(|json| json.get() != "null") {
            text += &super::as_text(json.get());
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn send(tool: &ToolConfig, json: &str) -> Result<Message> {
        Arguments::parse("plan", json, 10)?.into_message(tool, "")
    }

    fn text(text: &str) -> Message {
        Message { text: text.into(), ..Message::default() }
    }

    fn closed(message: MessageFormat) -> ToolConfig {
        let properties = json!({"city": {"type": "string"}, "days": {"type": "integer", "minimum": 1}});
        let schema = json!({"properties": properties, "required": ["city"], "additionalProperties": false});
        ToolConfig { input_schema: Some(schema.try_into().unwrap()), message, ..ToolConfig::default() }
    }

    #[test]
    fn a_lone_string_is_sent_as_text() {
        for json in [r#"{"query":"hi"}"#, r#""hi""#] {
            assert_eq!(send(&ToolConfig::default(), json).unwrap(), text("hi"));
        }
    }

    #[test]
    fn a_string_that_holds_an_object_is_that_object() {
        let quoted = |text: &str| json!(text).to_string();
        assert_eq!(send(&closed(MessageFormat::Auto), &quoted(r#"{"city":"Oslo"}"#)).unwrap(), text("Oslo"));
        assert_eq!(send(&ToolConfig::default(), &quoted("{city} is Oslo")).unwrap(), text("{city} is Oslo"));
    }

    #[test]
    fn other_arguments_are_sent_exactly_as_written() {
        let json = r#"{"order":123456789012345678901234567890,"a":1.0}"#;
        let as_format = |message| send(&ToolConfig { message, ..ToolConfig::default() }, json).unwrap();
        assert_eq!(as_format(MessageFormat::Auto), Message { parts: vec![Part::data(json)], ..text(json) });
        assert_eq!(as_format(MessageFormat::Data), Message { parts: vec![Part::data(json)], ..text("") });
        assert_eq!(as_format(MessageFormat::Text), text(json));
    }

    #[test]
    fn large_arguments_are_taken_apart_only_for_a_schema() {
        let rows = |count| format!(r#"{{"city":"Oslo","days":[{}0]}}"#, r#"{"a":1},"#.repeat(count));
        assert!(send(&ToolConfig::default(), &rows(100_000)).unwrap().text == rows(100_000));
        let refusal = |count| send(&closed(MessageFormat::Auto), &rows(count)).unwrap_err();
        assert!(refusal(10_000).to_string().contains("at /days: want integer"));
        assert_eq!(refusal(100_000).reason(), Reason::TooLarge);
        let long = "x".repeat(LARGE);
        assert!(send(&ToolConfig::default(), &json!({"q": long}).to_string()).unwrap() == text(&long));
    }

    #[test]
    fn a_template_is_filled_once_and_keeps_other_braces() {
        let tool = closed(MessageFormat::Template(r#"{days} days in {city}, as {"a": {}}"#.into()));
        let message = send(&tool, r#"{"city":"{days}","days":2}"#).unwrap();
        assert_eq!(message, text(r#"2 days in {days}, as {"a": {}}"#));
    }

    #[test]
    fn every_fault_is_named_with_its_place() {
        let error = send(&closed(MessageFormat::Auto), r#"{"days":0,"town":"Oslo"}"#).unwrap_err();
        assert_eq!(error.reason(), Reason::InvalidArguments);
        for part in ["missing properties 'city'", "at /days: must be >=1", "'town' not allowed", "are: city, days"] {
            assert!(error.to_string().contains(part), "{error}");
        }
    }

    #[test]
    fn arguments_that_say_nothing_are_refused() {
        for json in ["", "{}", r#"{"q":" "}"#, r#""""#, "[1]", "7", "{", "[[[[[[[[[[[[]]]]]]]]]]]]"] {
            assert_eq!(send(&ToolConfig::default(), json).unwrap_err().reason(), Reason::InvalidArguments, "{json}");
        }
    }

    #[test]
    fn an_answer_needs_both_ids_and_is_not_held_to_the_schema() {
        let answer = Message { task_id: "t".into(), context_id: "c".into(), ..text("EU") };
        for json in [r#""answer":"EU","city":"Oslo""#, r#""region":"EU""#] {
            let json = format!(r#"{{"task_id":"t","context_id":"c",{json}}}"#);
            assert_eq!(send(&closed(MessageFormat::Auto), &json).unwrap(), answer);
        }
        assert_eq!(send(&ToolConfig::default(), r#"{"task_id":"OPS-1"}"#).unwrap(), text("OPS-1"));
    }

    #[test]
    fn a_context_id_alone_goes_on_with_the_conversation() {
        let next = Message { context_id: "c".into(), ..text("Oslo") };
        for tool in [ToolConfig::default(), closed(MessageFormat::Auto)] {
            assert_eq!(send(&tool, r#"{"city":"Oslo","context_id":"c","task_id":null}"#).unwrap(), next);
        }
        assert_eq!(
            send(&ToolConfig::default(), r#"{"context_id":"c"}"#).unwrap_err().reason(),
            Reason::InvalidArguments
        );
    }

    #[test]
    fn a_null_for_an_optional_argument_leaves_it_out() {
        assert_eq!(send(&closed(MessageFormat::Auto), r#"{"city":"Oslo","days":null}"#).unwrap(), text("Oslo"));
        assert!(send(&closed(MessageFormat::Auto), r#"{"city":null,"days":1}"#).is_err());
    }

    #[test]
    fn blank_answer_arguments_are_ignored() {
        let json = r#"{"city":"Oslo","task_id":"","context_id":null,"answer":""}"#;
        assert_eq!(send(&closed(MessageFormat::Auto), json).unwrap(), text("Oslo"));
    }

    #[test]
    fn a_tools_own_task_id_stays_its_own() {
        let schema = json!({"properties": {"task_id": {}, "context_id": {}}});
        let tool = ToolConfig { input_schema: Some(schema.try_into().unwrap()), ..ToolConfig::default() };
        assert_eq!(send(&tool, r#"{"task_id":"t","context_id":"c"}"#).unwrap().task_id, "");
        let json = r#"{"baton_task_id":"t","baton_context_id":"c","answer":"EU"}"#;
        assert_eq!(send(&tool, json).unwrap().task_id, "t");
    }
}
