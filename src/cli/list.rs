//! `baton list`: recent delegations.

use std::time::SystemTime;

use super::exit::{Exit, Failure};
use super::gateway;
use super::output::{elapsed, moment, note, one_line, say_json, say_table, standing};
use crate::proto::delegation_service_client::DelegationServiceClient as Client;
use crate::proto::{Delegation, ListDelegationsRequest, State};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Only those handed to this agent
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Only those in this state, such as working or input-required
    #[arg(long, value_parser = named_state)]
    state: Option<State>,
    /// Only those in this conversation
    #[arg(long, value_name = "ID")]
    context: Option<String>,
    /// Only the turns of this task
    #[arg(long, value_name = "ID")]
    task: Option<String>,
    /// Only the children of this delegation
    #[arg(long, value_name = "ID")]
    parent: Option<String>,
    /// The most to list
    #[arg(short = 'n', long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// Print each delegation as one line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    gateway: gateway::Args,
}

pub(super) async fn run(args: Args) -> Result<Exit, Failure> {
    let gateway = args.gateway.connect().await?;
    let mut request = ListDelegationsRequest {
        page_size: args.limit.try_into().unwrap_or(i32::MAX),
        agent: args.agent.unwrap_or_default(),
        state: args.state.unwrap_or_default().into(),
        context_id: args.context.unwrap_or_default(),
        task_id: args.task.unwrap_or_default(),
        parent_id: args.parent.unwrap_or_default(),
        ..Default::default()
    };
    let (limit, mut delegations) = (args.limit as usize, Vec::new());
    let more = loop {
        let page = gateway.call(Client::list_delegations, request.clone()).await?;
        delegations.extend(page.delegations);
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() || delegations.len() >= limit {
            break !request.page_token.is_empty() || delegations.len() > limit;
        }
    };
    delegations.truncate(limit);

    if args.json {
        delegations.iter().try_for_each(say_json)?;
    } else if delegations.is_empty() {
        note("No delegations.");
    } else {
        say_table(["ID", "AGENT", "STATE", "AGE", "TOOK", "ASKED"], delegations.iter().map(row).collect())?;
        if more {
            note("There are more: raise --limit.");
        }
    }
    Ok(Exit::Success)
}

fn row(delegation: &Delegation) -> [String; 6] {
    let created = moment(delegation.create_time);
    [
        one_line(&delegation.id),
        one_line(&delegation.agent),
        standing(delegation),
        elapsed(created, SystemTime::now()),
        delegation.end_time.map_or_else(|| "-".into(), |end| elapsed(created, moment(Some(end)))),
        delegation.request.as_ref().map(|request| one_line(&request.text)).unwrap_or_default(),
    ]
}

fn named_state(name: &str) -> Result<State, String> {
    let states = || (1..).map_while(|number| State::try_from(number).ok());
    let found = states().find(|state| state.label() == name || state.as_str_name() == name);
    found.ok_or_else(|| format!("expected one of {}", states().map(State::label).collect::<Vec<_>>().join(", ")))
}
