//! `baton agents`: the agents behind a gateway.

use console::style;

use super::exit::{Exit, Failure};
use super::gateway;
use super::output::{note, one_line, say_json, say_table};
use crate::proto::{Agent, Endpoint, Health, ListAgentsRequest};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Print each agent as one line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    gateway: gateway::Args,
}

pub(super) async fn run(args: Args) -> Result<Exit, Failure> {
    let gateway = args.gateway.connect().await?;
    let (mut request, mut agents) = (ListAgentsRequest::default(), Vec::new());
    loop {
        let page = gateway.agents().list_agents(gateway.request(request.clone())).await?.into_inner();
        agents.extend(page.agents);
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            break;
        }
    }
    if args.json {
        agents.iter().try_for_each(say_json)?;
    } else if agents.is_empty() {
        note("The gateway has no agents that you may use. Add one with `baton serve --agent NAME=URL`.");
    } else {
        say_table(["NAME", "HEALTH", "SPEAKS", "ABOUT"], agents.iter().flat_map(rows).collect())?;
    }
    Ok(Exit::Success)
}

/// The agent, and under it its endpoints if it has several.
fn rows(agent: &Agent) -> Vec<[String; 4]> {
    let about = agent.error.as_ref().map_or(&agent.description, |error| &error.message);
    let own =
        [one_line(&agent.name), health(agent.health()), dialect(agent).unwrap_or_else(|| "-".into()), one_line(about)];
    let endpoints = agent.endpoints.iter().filter(|_| agent.endpoints.len() > 1);
    let endpoints = endpoints.map(|it| [String::new(), health(it.health()), String::new(), about_endpoint(it)]);
    std::iter::once(own).chain(endpoints).collect()
}

fn health(health: Health) -> String {
    match health {
        Health::Ready => style("ready").green(),
        Health::Unavailable => style("unavailable").red(),
        Health::Unspecified => style("unknown").yellow(),
    }
    .to_string()
}

/// Such as `http://planner-1:8000/ (version 2, weight 1, 3 running)`.
pub(super) fn about_endpoint(endpoint: &Endpoint) -> String {
    let Endpoint { name, weight, running, version, error, .. } = endpoint;
    let version = if version.is_empty() { String::new() } else { format!("version {version}, ") };
    let running = if *running == 0 { String::new() } else { format!(", {running} running") };
    let error = error.as_ref().map(|error| format!(": {}", error.message)).unwrap_or_default();
    one_line(&format!("{name} ({version}weight {weight}{running}){error}"))
}

/// Such as `A2A 1.0 JSONRPC`.
pub(super) fn dialect(agent: &Agent) -> Option<String> {
    match (agent.protocol_version.as_str(), agent.protocol_binding.as_str()) {
        ("", "INTERNAL") => Some("internal".into()),
        ("", _) => None,
        (version, binding) => Some(one_line(&format!("A2A {version} {binding}"))),
    }
}
