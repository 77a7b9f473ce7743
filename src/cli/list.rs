//! `baton list`: recent delegations.

use std::time::SystemTime;

use prost_types::Timestamp;

use super::exit::{Exit, Failure};
use super::gateway;
use super::output::{elapsed, moment, note, one_line, say_json, say_table, standing};
use crate::proto::delegation_service_client::DelegationServiceClient as Client;
use crate::proto::{Delegation, ListDelegationsRequest, State};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Only those with all of these words in their request, answer or error
    #[arg(value_name = "WORD")]
    words: Vec<String>,
    /// The same, as one argument
    #[arg(short, long, value_name = "WORDS")]
    query: Option<String>,
    /// Only those for this end user
    #[arg(long)]
    user: Option<String>,
    /// Only those of this caller; an administrator sees every caller's
    #[arg(long, value_name = "NAME")]
    caller: Option<String>,
    /// Only those with this label; repeat it for several
    #[arg(long, value_name = "KEY=VALUE")]
    label: Vec<String>,
    /// Only those in this trace
    #[arg(long, alias = "trace-id", value_name = "ID")]
    trace: Option<String>,
    /// Only those accepted since then: 2h (ago), 2026-01-05 (in UTC), or 2026-01-05T09:30:00+01:00
    #[arg(long, value_name = "TIME", value_parser = named_time)]
    since: Option<Timestamp>,
    /// Only those accepted before then
    #[arg(long, value_name = "TIME", value_parser = named_time)]
    until: Option<Timestamp>,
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
        query: args.words.into_iter().chain(args.query).collect::<Vec<_>>().join(" "),
        user: args.user.unwrap_or_default(),
        caller: args.caller.unwrap_or_default(),
        label: args.label.join(","),
        trace_id: args.trace.unwrap_or_default(),
        since: args.since,
        until: args.until,
        page_token: String::new(),
    };
    let (limit, mut delegations) = (args.limit as usize, Vec::new());
    let more = loop {
        let page = gateway.call(Client::list_delegations, request.clone()).await?;
        if page.incomplete {
            note("A replica of the gateway did not answer, so attached work may be missing.");
        }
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

fn named_time(text: &str) -> Result<Timestamp, String> {
    let ago = humantime::parse_duration(text).ok().and_then(|age| SystemTime::now().checked_sub(age));
    ago.map(Timestamp::from)
        .or_else(|| text.parse().ok())
        .ok_or_else(|| "expected an age such as 2h, a date such as 2026-01-05, or an RFC 3339 time".into())
}
