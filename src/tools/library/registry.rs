//! A program's tools, and the engine that runs those that are agents.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::OnceLock;

use futures_util::future::join_all;
use http::HeaderMap;
use serde_json::json;

use super::spec::{SubAgent, Work};
use super::{SubAgentRequest, ToolCall, ToolOutput, ToolSpec};
use crate::config::{Config, LONG_WORK_TOOLS};
use crate::engine::{Caller, Engine};
use crate::error::Result;
use crate::proto::{State, Tool};
use crate::telemetry;
use crate::tools::arguments::{self, AnswerKeys, Arguments};
use crate::tools::{catalog, long_work, strict};

/// Holds sub-agents beside a program's own tools, and runs a model's calls of them in this process.
///
/// Register the tools, then share it between tasks in an `Arc`. Its calls need a Tokio runtime with I/O and time.
///
/// ```
/// use baton::{Error, ToolCall, ToolRegistry, ToolSpec};
/// use serde_json::json;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Error> {
/// let mut registry = ToolRegistry::new();
/// let schema = json!({"type": "object", "required": ["word"]});
/// registry.register(ToolSpec::local("echo", "Repeat a word", schema, async |arguments| {
///     Ok::<_, Error>(arguments["word"].clone())
/// })?)?;
///
/// let calls = [ToolCall::new("echo", json!(r#"{"word": "hi"}"#)), ToolCall::new("echo", json!({}))];
/// let outputs = registry.call_all(calls).await;
/// assert_eq!(outputs[0].as_ref().unwrap().text(), "hi");
/// assert!(outputs[1].as_ref().unwrap_err().to_string().contains("missing properties 'word'"));
/// # Ok(())
/// # }
/// ```
#[derive(Default)]
pub struct ToolRegistry {
    specs: BTreeMap<String, ToolSpec>,
    /// The tools that the engine can carry out, and their agents.
    config: Config,
    offers_long_work: bool,
    /// Made on first need, since it must be made inside a runtime.
    engine: OnceLock<Result<Engine>>,
}

impl ToolRegistry {
    /// A registry with no tools.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a tool. It fails if the name is taken, or if another tool gives the same agent a different URL.
    pub fn register(&mut self, spec: ToolSpec) -> Result<()> {
        if self.specs.contains_key(&spec.name) {
            return Err(spec.refusal("another tool has this name"));
        }
        if let Work::SubAgent(sub_agent) = &spec.work
            && let Ok(mut agent) = sub_agent.config(&spec.config.agent)
        {
            let known = self.config.agents.get(&spec.config.agent);
            if known.is_some_and(|known| known.url != agent.url) {
                return Err(spec.refusal(format_args!("another tool has agent {:?} at another URL", spec.config.agent)));
            }
            // The card is fetched with the agent's headers, and may need credentials: those that all its tools share.
            // An agent's header would replace a call's, so none is shared that an adapter may want to change.
            if sub_agent.adapter.is_none() {
                agent.headers = spec.config.headers.clone();
            }
            agent.headers.retain(|name, value| known.is_none_or(|known| known.headers.get(name) == Some(value)));
            let mut config = self.config.clone();
            config.agents.insert(spec.config.agent.clone(), agent);
            config.tools.insert(spec.name.clone(), spec.config.clone());
            if let Some(Ok(engine)) = self.engine.get() {
                engine.reconfigure(config.clone())?;
            }
            self.config = config;
        }
        self.specs.insert(spec.name.clone(), spec);
        Ok(())
    }

    /// Adds `start_delegation`, `check_delegation` and `cancel_delegation`, with which a model runs long work on the
    /// registered agents without waiting for it. That work is kept in memory, and adapters do not apply to it.
    pub fn register_long_work_tools(&mut self) {
        self.offers_long_work = true;
    }

    /// Every tool, by name, for [`ToolFormat::define`](crate::ToolFormat::define). It reads the cards of agents whose
    /// tools have no description; an agent that cannot be reached is listed all the same.
    pub async fn tools(&self) -> Vec<Tool> {
        let mut tools = join_all(self.specs.values().map(async |spec| {
            let card = match (&spec.config.description, self.config.tools.contains_key(&spec.name)) {
                (None, true) => self.card_description(&spec.config.agent).await.unwrap_or_default(),
                _ => String::new(),
            };
            catalog::define(&spec.name, &spec.config, &card)
        }))
        .await;
        tools.extend(self.long_work().map(|name| long_work::describe(name, &self.config, &Caller::default())));
        tools.sort_by(|one, other| one.name.cmp(&other.name));
        tools
    }

    /// Runs one call. Dropping the future cancels the agent's task.
    ///
    /// An agent's verdict, such as a question or a failure, is an output. An error means that the tool is unknown, the
    /// arguments are not valid or the handoff broke; its message is fit for the model too.
    pub async fn call(&self, mut call: ToolCall) -> Result<ToolOutput> {
        let Some(spec) = self.specs.get(&call.name) else {
            if self.long_work().any(|name| name == call.name) {
                return call.run(self.engine()?, HeaderMap::new()).await;
            }
            let known: Vec<_> = self.specs.keys().map(String::as_str).chain(self.long_work()).collect();
            return Err(catalog::unknown(&call.name, known.into_iter()));
        };
        match &spec.work {
            Work::SubAgent(sub_agent) => self.call_sub_agent(spec, sub_agent, call).await,
            Work::Local(run) => {
                if let Some(schema) = &spec.config.input_schema
                    && let Err(fault) = arguments::check(&spec.name, schema, &call.arguments)
                {
                    let pruned = strict::without_nulls(&call.arguments.to_string(), schema.json());
                    call.arguments = serde_json::from_str(&pruned).map_err(|_| fault)?;
                    arguments::check(&spec.name, schema, &call.arguments)?;
                }
                Ok(match run(call.arguments).await {
                    Ok(value) => ToolOutput::of(value, false),
                    Err(error) => ToolOutput::of(json!({"error": error}), true),
                })
            }
        }
    }

    /// Runs calls at the same time, and returns what each gave, in their order. One that fails stops no other.
    pub async fn call_all(&self, calls: impl IntoIterator<Item = ToolCall>) -> Vec<Result<ToolOutput>> {
        join_all(calls.into_iter().map(|call| self.call(call))).await
    }

    async fn call_sub_agent(&self, spec: &ToolSpec, sub_agent: &SubAgent, call: ToolCall) -> Result<ToolOutput> {
        let mut output = match &sub_agent.adapter {
            None => call.run(self.engine()?, HeaderMap::new()).await?,
            Some(adapter) => ToolOutput::of(adapter(self.request(spec, sub_agent, call)?).await?, false),
        };
        if let Some(transform) = &sub_agent.transformer
            && output.outcome.as_ref().is_none_or(|outcome| outcome.state() == State::Completed)
        {
            output.value = transform(output.value);
        }
        Ok(output)
    }

    fn request(&self, spec: &ToolSpec, sub_agent: &SubAgent, mut call: ToolCall) -> Result<SubAgentRequest> {
        // An adapter sees only arguments, so it is shown a decision in them.
        if let Some((decision, task_id, context_id)) = &call.deciding {
            let keys = AnswerKeys::beside(|name| spec.config.declares(name));
            let word = if decision.approve { "approve" } else { "deny" };
            call.arguments = json!({keys.task_id: task_id, keys.context_id: context_id, "decision": word, keys.answer: decision.reason});
        }
        let json = call.arguments.to_string();
        Arguments::parse(&spec.name, &json, self.config.limits.json_depth)?.into_message(&spec.config, "")?;
        let mut headers = crate::tools::headers(&spec.config)?;
        if let Some(context) = telemetry::current_context().filter(|_| !call.headers.contains_key("traceparent")) {
            telemetry::inject(&context, &mut call.headers);
        }
        headers.extend(call.headers.clone());
        Ok(SubAgentRequest {
            mode: spec.config.mode,
            agent_name: spec.config.agent.clone(),
            agent_url: sub_agent.url.clone(),
            arguments: call.arguments.take(),
            headers,
            emit_handoff: spec.config.emit_handoff,
            context: call.context.clone(),
            call,
            engine: self.engine()?.clone(),
        })
    }

    async fn card_description(&self, agent: &str) -> Result<String> {
        Ok(self.engine()?.agents().card(&Caller::default(), agent).await?.description)
    }

    fn long_work(&self) -> impl Iterator<Item = &str> {
        LONG_WORK_TOOLS.into_iter().filter(|_| self.offers_long_work && !self.config.agents.is_empty())
    }

    fn engine(&self) -> Result<&Engine> {
        self.engine.get_or_init(|| Engine::new(self.config.clone())).as_ref().map_err(Clone::clone)
    }
}

impl fmt::Debug for ToolRegistry {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_list().entries(self.specs.keys()).finish()
    }
}
