//! Describing a tool: a sub-agent's, or one of the program's own.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde_json::Value;

use super::{SubAgentAdapter, SubAgentRequest};
use crate::config::{
    AgentConfig, Config, DelegationMode, MessageFormat, ResultFormat, Schema, Secret, Span, ToolConfig,
};
use crate::error::{Error, Reason, Result};

type Run<In, Out> = Arc<dyn Fn(In) -> BoxFuture<'static, Out> + Send + Sync>;

/// A tool, ready for a [`ToolRegistry`](super::ToolRegistry). [`SubAgentToolBuilder`] makes a sub-agent's, and
/// [`ToolSpec::local`] one that runs in your program.
#[derive(Clone)]
pub struct ToolSpec {
    pub(super) name: String,
    pub(super) config: ToolConfig,
    pub(super) work: Work,
}

#[derive(Clone)]
pub(super) enum Work {
    Local(Run<Value, Result<Value, String>>),
    SubAgent(SubAgent),
}

#[derive(Clone)]
pub(super) struct SubAgent {
    pub(super) url: String,
    pub(super) adapter: Option<Run<SubAgentRequest, Result<Value>>>,
    pub(super) transformer: Option<Arc<dyn Fn(Value) -> Value + Send + Sync>>,
}

impl ToolSpec {
    /// A tool that `run` carries out, with arguments that fit `input_schema`. An error from `run` becomes a result with
    /// `is_error` set, for the model to read.
    ///
    /// ```
    /// use serde_json::json;
    ///
    /// let schema = json!({"type": "object", "properties": {"n": {"type": "string"}}, "required": ["n"]});
    /// let parse = baton::ToolSpec::local("parse", "Read a whole number", schema, async |arguments| {
    ///     arguments["n"].as_str().unwrap_or_default().parse::<i64>().map(|n| json!(n))
    /// })?;
    /// assert_eq!(parse.name(), "parse");
    /// # Ok::<(), baton::Error>(())
    /// ```
    pub fn local<F, E>(
        name: impl Into<String>,
        description: impl Into<String>,
        input_schema: Value,
        run: impl Fn(Value) -> F + Send + Sync + 'static,
    ) -> Result<ToolSpec>
    where
        F: Future<Output = Result<Value, E>> + Send + 'static,
        E: fmt::Display,
    {
        let work = Work::Local(Arc::new(move |arguments| {
            let running = run(arguments);
            Box::pin(async move { running.await.map_err(|error| error.to_string()) })
        }));
        let config = ToolConfig { description: Some(description.into()), ..ToolConfig::default() };
        ToolSpec { name: name.into(), config, work }.checked(Some(input_schema))
    }

    /// The name that a model calls it by.
    pub fn name(&self) -> &str {
        &self.name
    }

    fn checked(mut self, schema: Option<Value>) -> Result<ToolSpec> {
        let schema = schema.map(Schema::try_from).transpose();
        self.config.input_schema = schema.map_err(|why| self.refusal(format_args!("input_schema: {why}")))?;
        self.config.validate(&self.name).map_err(|why| self.refusal(why))?;
        Ok(self)
    }

    pub(super) fn refusal(&self, why: impl fmt::Display) -> Error {
        Error::new(Reason::InvalidConfig, format!("tool {:?}: {why}", self.name))
    }
}

impl SubAgent {
    /// The agent as the engine would have it, if the engine can reach it.
    pub(super) fn config(&self, name: &str) -> Result<AgentConfig, String> {
        let url = self.url.parse().map_err(|_| "the agent's URL must be such as http://planner:3000")?;
        let agent = AgentConfig::at(url);
        let config = Config { agents: [(name.to_owned(), agent.clone())].into(), ..Config::default() };
        config.validate().map(|()| agent).map_err(|error| error.to_string())
    }
}

impl fmt::Debug for ToolSpec {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("ToolSpec").field("name", &self.name).field("config", &self.config).finish_non_exhaustive()
    }
}

/// Makes an agent a tool. It has the settings of `tools.NAME` in a gateway's config, and two that only code can give.
///
/// ```
/// use baton::{DelegationMode, MessageFormat, SubAgentToolBuilder};
/// use serde_json::json;
///
/// let plan = SubAgentToolBuilder::new("planner", "http://planner:3000", "plan_trip")
///     .description("Plan a trip to one city")
///     .input_schema(json!({"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}))
///     .message(MessageFormat::Template("Plan a weekend in {city}".into()))
///     .mode(DelegationMode::Synchronous)
///     .header("x-team", "travel")
///     .result_transformer(|plan| json!({"plan": plan}))
///     .build()?;
/// assert_eq!(plan.name(), "plan_trip");
/// # Ok::<(), baton::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct SubAgentToolBuilder {
    name: String,
    config: ToolConfig,
    schema: Option<Value>,
    agent: SubAgent,
}

impl SubAgentToolBuilder {
    /// Begins a tool for the agent at `agent_url`: its base URL, its card's URL or its JSON-RPC endpoint. A tool's name
    /// is 1 to 64 letters, digits, underscores and hyphens.
    pub fn new(agent_name: impl Into<String>, agent_url: impl Into<String>, tool_name: impl Into<String>) -> Self {
        SubAgentToolBuilder {
            name: tool_name.into(),
            config: ToolConfig { agent: agent_name.into(), ..ToolConfig::default() },
            schema: None,
            agent: SubAgent { url: agent_url.into(), adapter: None, transformer: None },
        }
    }

    /// What the tool does. By default the description on the agent's card, else "Delegate work to a remote sub-agent".
    pub fn description(mut self, description: impl Into<String>) -> Self {
        self.config.description = Some(description.into());
        self
    }

    /// The JSON Schema that arguments must fit before anything is sent. By default any object does.
    pub fn input_schema(mut self, schema: Value) -> Self {
        self.schema = Some(schema);
        self
    }

    /// Streaming, which is the default, or synchronous.
    pub fn mode(mut self, mode: DelegationMode) -> Self {
        self.config.mode = mode;
        self
    }

    /// Whether a call has its handoff event and span, as it does by default. The trace context is passed on either way.
    pub fn emit_handoff(mut self, emit: bool) -> Self {
        self.config.emit_handoff = emit;
        self
    }

    /// Adds a header to every call. Its value is treated as a secret.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.config.headers.insert(name.into().to_ascii_lowercase(), Secret::new(value));
        self
    }

    /// How the arguments become the agent's message.
    pub fn message(mut self, format: MessageFormat) -> Self {
        self.config.message = format;
        self
    }

    /// What of the outcome is the tool's result.
    pub fn result(mut self, format: ResultFormat) -> Self {
        self.config.result = format;
        self
    }

    /// The longest that a call may take through the engine. By default 300 seconds.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.config.timeout = Some(Span(timeout));
        self
    }

    /// Rewrites the result of completed work, or whatever an adapter returns. An agent's question or failure passes
    /// unchanged, so that the model can still act on it.
    pub fn result_transformer(mut self, transform: impl Fn(Value) -> Value + Send + Sync + 'static) -> Self {
        self.agent.transformer = Some(Arc::new(transform));
        self
    }

    /// Replaces how a call is carried out. The agent's URL may then be any text.
    pub fn adapter(mut self, adapter: impl SubAgentAdapter) -> Self {
        let adapter = Arc::new(adapter);
        self.agent.adapter = Some(Arc::new(move |request| {
            let adapter = adapter.clone();
            Box::pin(async move { adapter.call(request).await })
        }));
        self
    }

    /// Checks the settings. Nothing touches the network.
    pub fn build(self) -> Result<ToolSpec> {
        let unusable = self.agent.config(&self.config.agent).err().filter(|_| self.agent.adapter.is_none());
        let spec = ToolSpec { name: self.name, config: self.config, work: Work::SubAgent(self.agent) };
        match unusable {
            Some(why) => Err(spec.refusal(why)),
            None => spec.checked(self.schema),
        }
    }
}

impl fmt::Debug for SubAgentToolBuilder {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = out.debug_struct("SubAgentToolBuilder");
        fields.field("name", &self.name).field("config", &self.config).finish_non_exhaustive()
    }
}
