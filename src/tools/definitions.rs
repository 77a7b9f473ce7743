//! Tools as each model API wants them written.
//!
//! One schema that an API refuses fails the whole request, for every tool in it. So a definition is loosened to what
//! all of them take, and a call is still checked against the schema as configured.

use std::str::FromStr;

use serde_json::{Map, Value, json};

use super::arguments::AnswerKeys;
use super::catalog::CONVERSATION_SCHEMA;
use super::strict::{self, Optional};
use crate::error::{Error, Reason};
use crate::proto::Tool;

/// The longest description that every service behind OpenAI's API takes, in characters.
const OPENAI_DESCRIPTION: usize = 1024;

/// A way of writing tool definitions.
///
/// ```
/// use baton::{ToolFormat, proto::Tool};
///
/// let tool = Tool { name: "plan".into(), input_schema: r#"{"type":"object"}"#.into(), ..Tool::default() };
/// assert_eq!(ToolFormat::OpenAi.define(&tool)["function"]["name"], "plan");
/// assert_eq!("anthropic".parse::<ToolFormat>()?.define(&tool)["input_schema"]["type"], "object");
/// # Ok::<(), baton::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ToolFormat {
    /// `openai`: OpenAI's Chat Completions API, and the many that copy it.
    OpenAi,
    /// `openai-responses`: OpenAI's Responses API.
    OpenAiResponses,
    /// `anthropic`: Anthropic's Messages API.
    Anthropic,
    /// `mcp`: the Model Context Protocol's `tools/list`.
    Mcp,
}

impl ToolFormat {
    pub(crate) const NAMES: [&str; 4] = ["openai", "openai-responses", "anthropic", "mcp"];

    /// The tool's definition, ready for this API's list of tools.
    pub fn define(self, tool: &Tool) -> Value {
        self.write(tool, portable_schema(tool, false), false)
    }

    /// The definition in strict form, which the API makes its model keep to. A tool whose schema has no such form, since
    /// it takes a value of any shape, is defined as [`define`](Self::define) does.
    pub fn define_strict(self, tool: &Tool) -> Value {
        let optional = if self == ToolFormat::Anthropic { Optional::AsItIs } else { Optional::Nullable };
        match strict::schema(&portable_schema(tool, true), optional) {
            Some(schema) => self.write(tool, schema, true),
            None => self.define(tool),
        }
    }

    fn write(self, tool: &Tool, schema: Value, is_strict: bool) -> Value {
        let (name, description) = (&tool.name, &tool.description);
        let short = || description.chars().take(OPENAI_DESCRIPTION).collect::<String>();
        let marked = |mut definition: Value| {
            if is_strict {
                definition["strict"] = true.into();
            }
            definition
        };
        match self {
            ToolFormat::OpenAi => {
                let function = json!({"name": name, "description": short(), "parameters": schema});
                json!({"type": "function", "function": marked(function)})
            }
            // This API is strict unless told otherwise.
            ToolFormat::OpenAiResponses => {
                json!({"type": "function", "name": name, "description": short(), "parameters": schema, "strict": is_strict})
            }
            ToolFormat::Anthropic => marked(json!({"name": name, "description": description, "input_schema": schema})),
            ToolFormat::Mcp => json!({"name": name, "description": description, "inputSchema": schema}),
        }
    }
}

impl FromStr for ToolFormat {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let formats = [ToolFormat::OpenAi, ToolFormat::OpenAiResponses, ToolFormat::Anthropic, ToolFormat::Mcp];
        let found = ToolFormat::NAMES.into_iter().zip(formats).find(|(known, _)| *known == name);
        found.map(|(_, format)| format).ok_or_else(|| {
            Error::new(Reason::InvalidRequest, format!("`format` must be one of {}", ToolFormat::NAMES.join(", ")))
        })
    }
}

/// MCP gets the loosened schema too, since its clients hand it to these same APIs.
fn portable_schema(tool: &Tool, will_close: bool) -> Value {
    let mut schema: Map<String, Value> = serde_json::from_str(&tool.input_schema).unwrap_or_default();
    let original = Value::Object(schema.clone());
    let mut properties = gather_properties(&original);
    let is_closed = original["additionalProperties"] == false;
    // Closed as it is, a tool that takes anything would take nothing.
    if will_close && !is_closed && properties.is_empty() && !tool.agent.is_empty() {
        properties = gather_properties(&serde_json::from_str(CONVERSATION_SCHEMA).unwrap_or_default());
    }
    let refused = ["$ref", "allOf", "anyOf", "oneOf", "not", "enum"];
    let rules: Map<_, _> = refused.into_iter().filter_map(|keyword| schema.remove_entry(keyword)).collect();
    if !rules.is_empty() {
        let about = original["description"].as_str().unwrap_or_default();
        let description = format!("{about} The arguments must also satisfy: {}", Value::Object(rules));
        schema.insert("description".into(), description.trim_start().into());
    }
    // A model that keeps to a closed schema could otherwise never answer the agent's question.
    if !tool.agent.is_empty() && (is_closed || will_close) {
        let is_batons = tool.input_schema == CONVERSATION_SCHEMA;
        let keys = AnswerKeys::beside(|name| !is_batons && original["properties"].get(name).is_some());
        for key in [keys.task_id, keys.context_id, keys.answer] {
            let description = "Only to answer a question that this tool returned, as its result says.";
            properties.entry(key).or_insert(json!({"type": "string", "description": description}));
        }
    }
    schema.insert("type".into(), "object".into());
    schema.insert("properties".into(), properties.into());
    let mut schema = Value::Object(schema);
    give_arrays_items(&mut schema);
    schema
}

/// Collects the properties of a schema and of its branches. One that branches describe differently may be any of them.
fn gather_properties(root: &Value) -> Map<String, Value> {
    let mut properties = Map::new();
    let branches = strict::with_branches(root, root).into_iter();
    for (name, property) in branches.filter_map(|branch| branch["properties"].as_object()).flatten() {
        match properties.get_mut(name) {
            Some(known) if known == property || root["properties"].get(name).is_some() => {}
            Some(known) => *known = json!({"anyOf": [known, property]}),
            None => drop(properties.insert(name.clone(), property.clone())),
        }
    }
    properties
}

/// OpenAI refuses an array that does not say what it holds.
fn give_arrays_items(schema: &mut Value) {
    let is_array = strict::has_type(schema, "array");
    let Some(keywords) = schema.as_object_mut() else {
        return schema.as_array_mut().into_iter().flatten().for_each(give_arrays_items);
    };
    if is_array {
        keywords.entry("items").or_insert(json!({}));
    }
    for (keyword, inner) in keywords {
        match keyword.as_str() {
            "properties" | "patternProperties" | "$defs" | "definitions" => {
                inner.as_object_mut().into_iter().flat_map(Map::values_mut).for_each(give_arrays_items);
            }
            "items" | "prefixItems" | "additionalProperties" | "allOf" | "anyOf" | "oneOf" => give_arrays_items(inner),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn portable(schema: Value) -> Value {
        portable_schema(&Tool { input_schema: schema.to_string(), agent: "a".into(), ..Tool::default() }, false)
    }

    #[test]
    fn branches_at_the_top_become_properties_and_words() {
        let branch = |kind: &str| json!({"properties": {"kind": {"const": kind}, kind: {"type": "string"}}});
        let schema = portable(json!({"oneOf": [branch("id"), {"$ref": "#/$defs/b"}], "$defs": {"b": branch("name")}}));
        assert_eq!(schema.get("oneOf"), None);
        assert_eq!(schema["properties"]["kind"], json!({"anyOf": [{"const": "id"}, {"const": "name"}]}));
        assert_eq!(schema["properties"]["name"], json!({"type": "string"}));
        assert!(schema["description"].as_str().unwrap().contains("oneOf"));
    }

    #[test]
    fn objects_get_properties_and_arrays_get_items() {
        assert_eq!(portable(json!({"type": "object"})), json!({"type": "object", "properties": {}}));
        let schema = portable(json!({"properties": {"type": {"type": "array", "default": {"type": "array"}}}}));
        assert_eq!(schema["properties"]["type"], json!({"type": "array", "items": {}, "default": {"type": "array"}}));
    }

    #[test]
    fn a_closed_schema_has_room_for_an_answer() {
        let schema = portable(json!({"properties": {"answer": {}}, "additionalProperties": false}));
        let names: Vec<_> = schema["properties"].as_object().unwrap().keys().collect();
        assert_eq!(names, ["answer", "baton_answer", "context_id", "task_id"]);
    }

    #[test]
    fn only_openai_has_its_description_cut() {
        let tool = Tool { description: "é".repeat(2000), ..Tool::default() };
        assert_eq!(ToolFormat::OpenAi.define(&tool)["function"]["description"], "é".repeat(1024));
        assert_eq!(ToolFormat::Anthropic.define(&tool)["description"], tool.description);
    }
}
