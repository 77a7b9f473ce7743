//! `tools.NAME`: an agent as a model's tool.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};

use serde::Deserialize;

use super::check::{Checked, Key};
use super::{Config, Schema, Secret, Span};

/// The tools for long work, whose names no other tool can have.
pub(crate) const START_TOOL: &str = "start_delegation";
pub(crate) const CHECK_TOOL: &str = "check_delegation";
pub(crate) const CANCEL_TOOL: &str = "cancel_delegation";
pub(crate) const LONG_WORK_TOOLS: [&str; 3] = [START_TOOL, CHECK_TOOL, CANCEL_TOOL];

/// One tool. It needs nothing but `agent`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ToolConfig {
    pub(crate) agent: String,
    /// Replaces the agent's description.
    pub(crate) description: Option<String>,
    /// With none, any arguments do.
    pub(crate) input_schema: Option<Schema>,
    pub(crate) mode: DelegationMode,
    /// Give the handoff its event and its span.
    pub(crate) emit_handoff: bool,
    /// Sent with this tool's calls, beside the agent's own.
    pub(crate) headers: BTreeMap<String, Secret>,
    pub(crate) message: MessageFormat,
    pub(crate) result: ResultFormat,
    /// Replaces the agent's timeout.
    pub(crate) timeout: Option<Span>,
    /// It is the tool of an agent that has no entry under `tools`.
    #[serde(skip)]
    pub(crate) is_agents_own: bool,
}

/// How a tool follows its agent's work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DelegationMode {
    /// Stream from the agent, and relay its events as they come.
    #[default]
    Streaming,
    /// Send the message and wait for the result. Only the handoff event is relayed.
    Synchronous,
}

/// How a tool's arguments become the agent's message.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum MessageFormat {
    /// A lone string is sent as text. Anything else is sent as structured data, and as JSON text too, since many
    /// agents read nothing but text.
    #[default]
    Auto,
    /// Text alone: a lone string as it is, and anything else as JSON.
    Text,
    /// Structured data alone.
    Data,
    /// This text, with each `{name}` replaced by that argument. The schema must declare every such name.
    Template(String),
}

/// What of a completed outcome is a tool's result. Any other outcome is always given in full.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ResultFormat {
    /// The text if there is nothing else, the structured data if there is nothing else, and otherwise as `Outcome`.
    #[default]
    Auto,
    /// The answer's text, as a string.
    Text,
    /// The structured data, or a list if there are several parts. With none, the text, read as JSON if it is JSON.
    Data,
    /// An object with the state, text, data, the files' names, and the task and context ids.
    Outcome,
}

impl Default for ToolConfig {
    fn default() -> Self {
        ToolConfig {
            agent: String::new(),
            description: None,
            input_schema: None,
            mode: DelegationMode::default(),
            emit_handoff: true,
            headers: BTreeMap::new(),
            message: MessageFormat::default(),
            result: ResultFormat::default(),
            timeout: None,
            is_agents_own: false,
        }
    }
}

impl ToolConfig {
    /// Whether the schema gives an argument this name.
    pub(crate) fn declares(&self, argument: &str) -> bool {
        self.input_schema.as_ref().is_some_and(|schema| schema.declares(argument))
    }

    /// Refuses settings that cannot be used, whichever agent they are for.
    pub(crate) fn validate(&self, name: &str) -> Result<(), String> {
        self.check(name, &Key::default()).map_err(|problem| problem.to_string())
    }

    fn check(&self, name: &str, key: &Key) -> Checked {
        // The narrowest of the rules that OpenAI, Anthropic and MCP have.
        let fits =
            (1..=64).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        key.clone().require(fits, "a tool's name is 1 to 64 of a-z, A-Z, 0-9, `_` and `-`")?;
        key.clone().require(!LONG_WORK_TOOLS.contains(&name), "this name belongs to one of Baton's own tools")?;
        for (header, value) in &self.headers {
            key.at("headers").at(header).header_name(header)?;
            key.at("headers").at(header).header_value(value.expose())?;
        }
        if let MessageFormat::Template(template) = &self.message
            && let Some(unknown) = pieces(template).filter_map(|(_, name)| name).find(|name| !self.declares(name))
        {
            return Err(key.at("message").problem(format!("`{{{unknown}}}` is not a property of `input_schema`")));
        }
        self.timeout.map_or(Ok(()), |span| key.at("timeout").timeout(span))
    }
}

/// Splits a template into stretches of text, each with the name of the argument that follows it. Braces around
/// anything but a name are text.
pub(crate) fn pieces(template: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    template.split_inclusive('}').map(|piece| {
        let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
        match piece.strip_suffix('}').and_then(|piece| piece.rsplit_once('{')) {
            Some((text, name)) if is_name(name) => (text, Some(name)),
            _ => (piece, None),
        }
    })
}

/// The name of the tool of an agent that is given none.
pub(crate) fn default_tool_name(agent: &str) -> String {
    agent.replace('.', "_")
}

impl Config {
    /// The configured tools, then one with every default for each agent that has none.
    pub(crate) fn agent_tools(&self) -> impl Iterator<Item = (Cow<'_, str>, Cow<'_, ToolConfig>)> {
        let configured = self.tools.iter().map(|(name, tool)| (Cow::from(name), Cow::Borrowed(tool)));
        let bare = self.agents.keys().filter(|agent| self.tools.values().all(|tool| tool.agent != **agent));
        configured.chain(bare.map(|agent| {
            let tool = ToolConfig { agent: agent.clone(), is_agents_own: true, ..ToolConfig::default() };
            (default_tool_name(agent).into(), Cow::Owned(tool))
        }))
    }

    pub(super) fn check_tools(&self, top: &Key) -> Checked {
        for (name, tool) in &self.tools {
            let key = top.at("tools").at(name);
            tool.check(name, &key)?;
            if !self.agents.contains_key(&tool.agent) && self.discovery.may_find(&tool.agent) {
                key.at("headers").require(
                    tool.headers.is_empty(),
                    "would go to whoever makes a Service of that name; list the agent under `agents`",
                )?;
                continue;
            }
            let agent = self.agents.get(&tool.agent).ok_or_else(|| {
                let names: Vec<_> = self.agents.keys().map(String::as_str).take(20).collect();
                key.at("agent").problem(format!("must name one of `agents`, exactly: [{}]", names.join(", ")))
            })?;
            for (header, value) in &tool.headers {
                let clashes =
                    agent.headers.iter().any(|(other, its)| other.eq_ignore_ascii_case(header) && its != value);
                key.at("headers")
                    .at(header)
                    .require(!clashes, "the agent's own would replace it; set it on each tool")?;
            }
        }
        let mut names: HashSet<_> = LONG_WORK_TOOLS.map(Cow::from).into();
        for (name, tool) in self.agent_tools() {
            let advice = format!("its tool would be named `{name}`, which is taken; give it a tool under `tools`");
            top.at("agents").at(&tool.agent).require(names.insert(name), &advice)?;
        }
        Ok(())
    }
}
