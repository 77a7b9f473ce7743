//! `baton usage`: what has been spent, and how much of each budget.

use std::time::SystemTime;

use prost_types::Timestamp;

use super::exit::{Exit, Failure};
use super::gateway;
use super::output::{moment, one_line, printable, say, say_columns, say_json};
use crate::proto::usage_service_client::UsageServiceClient;
use crate::proto::{CallerBudget, GetUsageRequest, TotalUsage, UsageRow};

const AMOUNTS: [&str; 4] = ["delegations", "input_tokens", "output_tokens", "cost"];

#[derive(clap::Args)]
pub(super) struct Args {
    /// Any of caller, user, agent, day and label:KEY, with commas between
    #[arg(long, visible_alias = "by", value_name = "NAMES", value_delimiter = ',', default_value = "caller,agent")]
    group_by: Vec<String>,
    /// From this UTC day, such as 2026-03-01, or this long ago, such as 7d [default: the last 30 days]
    #[arg(long, value_name = "DAY", value_parser = day)]
    since: Option<Timestamp>,
    /// Only the days before this one
    #[arg(long, value_name = "DAY", value_parser = day)]
    until: Option<Timestamp>,
    /// Only this caller's
    #[arg(long, value_name = "NAME")]
    caller: Option<String>,
    /// Only this end user's
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Only this agent's
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Print the report as one line of JSON
    #[arg(long)]
    json: bool,
    /// Print the rows as CSV, in which a spreadsheet finds no formula
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    gateway: gateway::Args,
}

pub(super) async fn run(args: Args) -> Result<Exit, Failure> {
    let gateway = args.gateway.connect().await?;
    let groups: Vec<_> = args.group_by.iter().map(|name| name.trim()).filter(|name| !name.is_empty()).collect();
    let request = GetUsageRequest {
        group_by: groups.join(","),
        since: args.since,
        until: args.until,
        caller: args.caller.unwrap_or_default(),
        user: args.user.unwrap_or_default(),
        agent: args.agent.unwrap_or_default(),
    };
    let mut client = UsageServiceClient::new(gateway.channel.clone()).max_decoding_message_size(gateway::MESSAGE_LIMIT);
    let report = client.get_usage(gateway.request(request)).await?.into_inner();
    let header: Vec<_> = groups.iter().chain(&AMOUNTS).map(|name| (*name).to_owned()).collect();
    let rows = report.rows.iter().map(|row| cells(&groups, row));
    if args.json {
        say_json(&report)?;
    } else if args.csv {
        let line = |cells: Vec<String>| cells.iter().map(|cell| csv_field(cell)).collect::<Vec<_>>().join(",");
        [header].into_iter().chain(rows).try_for_each(|cells| say(line(cells)))?;
    } else {
        let shown = |cell: String| if cell.is_empty() { "-".into() } else { one_line(&cell) };
        let mut rows: Vec<Vec<_>> = rows.map(|cells| cells.into_iter().map(shown).collect()).collect();
        if !groups.is_empty() || rows.is_empty() {
            let title = (0..groups.len()).map(|column| if column == 0 { "total".into() } else { String::new() });
            rows.push(title.chain(amounts(report.total.as_ref()).map(shown)).collect());
        }
        say_columns(header.iter().map(|name| one_line(name).to_uppercase()).collect(), rows)?;
        report.budgets.iter().try_for_each(|budget| say(describe(budget)))?;
    }
    Ok(Exit::Success)
}

fn cells(groups: &[&str], row: &UsageRow) -> Vec<String> {
    let value = |group: &&str| match *group {
        "caller" => row.caller.clone(),
        "user" => row.user.clone(),
        "agent" => row.agent.clone(),
        "day" => row.day.clone(),
        label => label.strip_prefix("label:").and_then(|key| row.labels.get(key)).cloned().unwrap_or_default(),
    };
    groups.iter().map(value).chain(amounts(row.usage.as_ref())).collect()
}

fn amounts(usage: Option<&TotalUsage>) -> [String; 4] {
    let TotalUsage { input_tokens, output_tokens, delegations, cost } = usage.cloned().unwrap_or_default();
    [delegations.to_string(), input_tokens.to_string(), output_tokens.to_string(), cost]
}

fn describe(budget: &CallerBudget) -> String {
    let used = budget.used.clone().unwrap_or_default();
    let (tokens, cost) =
        (used.input_tokens.saturating_add(used.output_tokens), Some(&*used.cost).filter(|it| !it.is_empty()));
    let parts = [
        (budget.tokens > 0).then(|| format!("{tokens} of {} tokens", budget.tokens)),
        (!budget.cost.is_empty()).then(|| format!("{} of {} in cost", cost.unwrap_or("0"), budget.cost)),
        (budget.delegations > 0).then(|| format!("{} of {} delegations", used.delegations, budget.delegations)),
    ];
    let (parts, renews) = (parts.into_iter().flatten().collect::<Vec<_>>(), moment(budget.renew_time));
    let renews = renews.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
    let renews = crate::config::time_text(renews);
    one_line(&format!("{} has used {}; its budget renews at {renews}", budget.caller, parts.join(", ")))
}

/// A spreadsheet runs a cell that begins with a sign, even a quoted one, and may end a cell at a semicolon or a tab.
fn csv_field(text: &str) -> String {
    let (mut field, mut may_begin_cell) = (String::new(), true);
    for c in printable(text).chars() {
        if may_begin_cell && "=+-@＝＋－＠".contains(c) {
            field.push('\'');
        }
        may_begin_cell = ";\t\n".contains(c) || (may_begin_cell && (c.is_whitespace() || c == '"'));
        field.push(c);
    }
    if field.contains([',', ';', '"', '\n', '\t']) { format!("\"{}\"", field.replace('"', "\"\"")) } else { field }
}

fn day(text: &str) -> Result<Timestamp, &'static str> {
    let ago = || SystemTime::now().checked_sub(humantime::parse_duration(text).ok()?);
    let time =
        [text.to_owned(), format!("{text}T00:00:00Z")].iter().find_map(|it| humantime::parse_rfc3339_weak(it).ok());
    time.or_else(ago).map(Timestamp::from).ok_or("expected a day such as 2026-03-01, or a time ago such as 7d")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_csv_field_is_a_formula() {
        for (text, field) in [
            ("ann-1@example.com", "ann-1@example.com"),
            ("=1+1", "'=1+1"),
            (" -2", " '-2"),
            ("\r@A1", "'@A1"),
            ("a;+1", "\"a;'+1\""),
            ("a,\"b\"\n=1", "\"a,\"\"b\"\"\n'=1\""),
        ] {
            assert_eq!(csv_field(text), field);
        }
    }
}
