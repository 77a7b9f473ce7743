//! `baton check`: reads a config, asks each agent who it is, and explains what it finds. It starts no work.

use std::path::Path;

use console::style;
use futures_util::{StreamExt, stream};

use super::exit::{Exit, Failure};
use super::output::{note, one_line, say, say_json, shell_word};
use super::settings::{self, Settings};
use super::{agents, request};
use crate::api::Server;
use crate::config::{AgentConfig, Config, JournalConfig, Secret};
use crate::engine::Engine;
use crate::proto::{Agent, Health};

/// How many agents are asked at once.
const AT_ONCE: usize = 16;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Check only this: an agent's URL, or its name in the config
    #[arg(value_name = "AGENT_OR_URL")]
    only: Option<String>,
    #[command(flatten)]
    settings: Settings,
    /// Send a header to the agent's URL; may be repeated
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE", requires = "only")]
    headers: Vec<String>,
    /// Check the config alone, with no network
    #[arg(long)]
    offline: bool,
    /// Print each agent as one line of JSON
    #[arg(long, conflicts_with = "offline")]
    json: bool,
}

pub(super) async fn run(args: Args) -> Result<Exit, Failure> {
    let (config, names) = chosen(&args)?;
    if config.discovery.is_on() && args.only.is_none() {
        note("Agents in Kubernetes are not checked; `baton agents` shows those that a running gateway has found.");
    } else if names.is_empty() {
        note("warning: the config has no agents");
    }
    if args.offline {
        let count = config.agents.len();
        say(format_args!("{} The config is valid, with {count} agent{}.", style("✓").green(), plural(count)))?;
        return Ok(Exit::Success);
    }
    // A check must not open the journal, and take over the work of a gateway that is running.
    let public = config.listen.public_url.is_some();
    let engine = Engine::new(Config { journal: JournalConfig::default(), ..config })?;
    let mut agents = stream::iter(&names).map(|name| engine.agents().examine(name)).buffered(AT_ONCE);
    let mut unusable = 0;
    while let Some(agent) = agents.next().await.transpose()? {
        unusable += usize::from(agent.health() != Health::Ready);
        if args.json { say_json(&agent) } else { say(explain(&agent, public)) }?;
    }
    if !args.json {
        say(format_args!("{} of {} agent{} can be used.", names.len() - unusable, names.len(), plural(names.len())))?;
    }
    Ok(if unusable == 0 { Exit::Success } else { Exit::Failed })
}

/// The config, and the agents in it to check.
fn chosen(args: &Args) -> Result<(Config, Vec<String>), Failure> {
    let mut config = args.settings.file()?;
    args.settings.apply(&mut config);
    let names = match &args.only {
        Some(url) if url.contains(':') => {
            let mut agent = AgentConfig::at(settings::agent_url(url).map_err(Failure::usage)?);
            for (header, value) in &request::headers(&args.headers)? {
                agent.headers.insert(header.to_string(), Secret::new(String::from_utf8_lossy(value.as_bytes())));
            }
            let name = settings::name_for(&agent.url);
            config.agents.insert(name.clone(), agent);
            vec![name]
        }
        Some(_) if !args.headers.is_empty() => {
            return Err(Failure::usage("--header goes with a URL; a named agent's headers are in the config"));
        }
        Some(name) if config.agents.contains_key(name) => vec![name.clone()],
        Some(name) if Path::new(name).is_file() => {
            return Err(Failure::usage(format!("to check that file, pass --config {}", shell_word(name))));
        }
        Some(name) if !config.agents.is_empty() => {
            let known = config.agents.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
            return Err(Failure::usage(format!("no agent is named {name:?}; known agents: {known}")));
        }
        Some(_) => return Err(Failure::usage("give an agent's URL, or its name with --config FILE")),
        None => config.agents.keys().cloned().collect(),
    };
    if config.agents.is_empty() && args.settings.config.is_none() {
        return Err(Failure::usage("nothing to check: give an agent's URL, --config FILE or --agent NAME=URL"));
    }
    config.validate()?;
    if args.only.is_none() {
        // The files that a config names may exist only where it is deployed.
        if args.offline { config.validate_exposure() } else { Server::check(&config) }?;
    }
    Ok((config, names))
}

fn explain(agent: &Agent, has_public_url: bool) -> String {
    let mark = match agent.health() {
        Health::Ready => style("✓").green(),
        Health::Unavailable => style("✗").red(),
        Health::Unspecified => style("?").yellow(),
    };
    let title = one_line(&format!("{} {}", agent.display_name, agent.version));
    let mut text = format!("{mark} {}", style(one_line(&agent.name)).bold());
    text += &if title.is_empty() { "\n".into() } else { format!("  {}\n", style(title).dim()) };
    let mut fact = |label: console::StyledObject<&str>, value: &str| {
        if !value.is_empty() {
            text += &format!("  {label:<10} {}\n", one_line(value));
        }
    };
    let label = |label| style(label).dim();
    let (usable, has_card) = (agent.health() == Health::Ready, !agent.card_url.is_empty());
    fact(label("about"), &agent.description);
    fact(label("framework"), &agent.framework);
    fact(label("card"), if usable && !has_card { "none found" } else { &agent.card_url });
    if agent.endpoints.len() > 1 {
        for endpoint in &agent.endpoints {
            let name = if endpoint.health() == Health::Ready { label("endpoint") } else { style("endpoint").red() };
            fact(name, &agents::about_endpoint(endpoint));
        }
    } else {
        fact(label("endpoint"), &agent.endpoint_url);
    }
    if usable {
        fact(label("speaks"), &agents::dialect(agent).unwrap_or_else(|| "found out on the first call".into()));
        fact(label("streaming"), if agent.streaming { "yes" } else { "no; Baton polls it, and gives the same events" });
    }
    if usable && agent.push_notifications {
        fact(
            label("push"),
            if has_public_url { "offered" } else { "offered; Baton needs listen.public_url to use it" },
        );
    }
    if has_card && agent.auth_schemes.is_empty() {
        fact(label("auth"), "its card asks for none");
    }
    fact(label("auth"), &agent.auth_schemes.join(", "));
    let skills = agent.skills.iter().map(|skill| if skill.name.is_empty() { &*skill.id } else { &*skill.name });
    fact(label("skills"), &skills.collect::<Vec<_>>().join(", "));
    for warning in &agent.warnings {
        fact(style("warning").yellow(), warning);
    }
    if let Some(error) = &agent.error {
        let named = format!("agent {:?}: ", agent.name);
        let message = error.message.strip_prefix(&named).unwrap_or(&error.message);
        fact(style("problem").red(), &format!("{message} [{}]", error.reason));
    }
    text
}

fn plural(count: usize) -> &'static str {
    if count == 1 { "" } else { "s" }
}
