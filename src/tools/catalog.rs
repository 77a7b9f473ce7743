//! Which tools a caller has. They are read from the config in force, so they follow a reload.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;

use super::long_work;
use crate::config::{Config, LONG_WORK_TOOLS, ToolConfig};
use crate::engine::{Caller, Engine};
use crate::error::{Error, Reason, Result};
use crate::paging::page_size;
use crate::proto::{ListToolsRequest, ListToolsResponse, Tool};
use crate::telemetry::refused;

const DEFAULT_DESCRIPTION: &str = "Delegate work to a remote sub-agent";
const DEFAULT_SCHEMA: &str = r#"{"type":"object","additionalProperties":true}"#;
/// What an agent's own tool declares. Calls are not held to it, and it requires nothing, since some clients would.
pub(super) const CONVERSATION_SCHEMA: &str = concat!(
    r#"{"type":"object","properties":{"#,
    r#""message":{"type":"string","description":"What the agent should do, with all that it needs to know."},"#,
    r#""context_id":{"type":"string","description":"Empty to begin a conversation, else the context_id of its last result."}"#,
    r#"},"additionalProperties":true}"#,
);
/// The most names that an error lists.
const MAX_NAMES: usize = 20;

#[allow(clippy::large_enum_variant, reason = "it lives for one call, on the stack")]
pub(super) enum Entry<'a> {
    Agent(Cow<'a, ToolConfig>),
    LongWork,
}

pub(super) fn find<'a>(config: &'a Config, caller: &Caller, name: &str) -> Result<Entry<'a>> {
    if LONG_WORK_TOOLS.contains(&name) {
        return Ok(Entry::LongWork);
    }
    match config.agent_tools().find(|(other, _)| other == name) {
        Some((_, tool)) if caller.may_use(&tool.agent) => Ok(Entry::Agent(tool)),
        Some(_) => {
            Err(refused(caller, Error::new(Reason::PermissionDenied, format!("you may not use the tool {name:?}"))))
        }
        None => Err(unknown(name, entries(config, caller).keys().map(AsRef::as_ref))),
    }
}

pub(super) fn unknown<'a>(name: &str, known: impl ExactSizeIterator<Item = &'a str>) -> Error {
    let more = if known.len() > MAX_NAMES { ", and more" } else { "" };
    let known = known.take(MAX_NAMES).collect::<Vec<_>>().join(", ");
    let known = if known.is_empty() { "there are none".into() } else { format!("the tools are {known}{more}") };
    let name = &name[..name.floor_char_boundary(80)];
    Error::new(Reason::UnknownTool, format!("no tool is named {name:?}; {known}"))
}

fn entries<'a>(config: &'a Config, caller: &Caller) -> BTreeMap<Cow<'a, str>, Entry<'a>> {
    let usable = config.agent_tools().filter(|(_, tool)| caller.may_use(&tool.agent));
    let mut entries: BTreeMap<_, _> = usable.map(|(name, tool)| (name, Entry::Agent(tool))).collect();
    if !entries.is_empty() {
        entries.extend(LONG_WORK_TOOLS.map(|name| (name.into(), Entry::LongWork)));
    }
    entries
}

/// Every tool that the caller may use, by name.
pub(crate) async fn all(engine: &Engine, caller: &Caller) -> Vec<Tool> {
    let config = engine.config();
    describe(engine, caller, &config, entries(&config, caller).into_iter().collect()).await
}

pub(crate) async fn list(engine: &Engine, caller: &Caller, request: ListToolsRequest) -> Result<ListToolsResponse> {
    let size = page_size(request.page_size, 100)?;
    let config = engine.config();
    let mut rest = entries(&config, caller).into_iter().skip_while(|(name, _)| **name <= *request.page_token);
    let page: Vec<_> = rest.by_ref().take(size).collect();
    let next_page_token = rest.next().and(page.last()).map(|(name, _)| name.to_string()).unwrap_or_default();
    Ok(ListToolsResponse { tools: describe(engine, caller, &config, page).await, next_page_token })
}

async fn describe(
    engine: &Engine,
    caller: &Caller,
    config: &Config,
    page: Vec<(Cow<'_, str>, Entry<'_>)>,
) -> Vec<Tool> {
    let mut undescribed = BTreeSet::new();
    for (_, entry) in &page {
        if let Entry::Agent(tool) = entry
            && tool.description.is_none()
        {
            undescribed.insert(tool.agent.as_str());
        }
    }
    // An agent that is down keeps its tool: a model's list of tools should not change with an outage.
    let cards = join_all(undescribed.into_iter().map(|name| async move {
        (name, engine.agents().card(caller, name).await.map(|agent| agent.description).unwrap_or_default())
    }));
    let cards: BTreeMap<_, _> = cards.await.into_iter().collect();
    let tool = |(name, entry): &(Cow<'_, str>, Entry<'_>)| match entry {
        Entry::LongWork => long_work::describe(name, config, caller),
        Entry::Agent(tool) => define(name, tool, cards.get(tool.agent.as_str()).map_or("", String::as_str)),
    };
    page.iter().map(tool).collect()
}

/// The tool, given what its agent's card says that it does.
pub(super) fn define(name: &str, tool: &ToolConfig, card: &str) -> Tool {
    let described = Some(tool.description.as_deref().unwrap_or(card)).filter(|text| !text.trim().is_empty());
    let default_schema = if tool.is_agents_own { CONVERSATION_SCHEMA } else { DEFAULT_SCHEMA };
    Tool {
        name: name.to_owned(),
        description: described.unwrap_or(DEFAULT_DESCRIPTION).to_owned(),
        input_schema: tool.input_schema.as_ref().map_or(default_schema.into(), |schema| schema.json().to_string()),
        agent: tool.agent.clone(),
    }
}
