//! `baton get`: where one delegation stands.

use std::time::SystemTime;

use console::style;

use super::cancel::about_the_task;
use super::exit::{Exit, Failure};
use super::output::{elapsed, moment, one_line, printable, say, say_json, state};
use super::target::Args;
use crate::proto::delegation_service_client::DelegationServiceClient as Client;
use crate::proto::{Delegation, GetDelegationRequest, QuestionState, Resolution};

pub(super) async fn run(args: Args) -> Result<Exit, Failure> {
    let gateway = args.gateway.connect().await?;
    let delegation = gateway.call(Client::get_delegation, GetDelegationRequest { id: args.id }).await?;
    if args.json {
        return say_json(&delegation).map(|()| Exit::Success);
    }
    for (name, value) in facts(&delegation).into_iter().filter(|(_, value)| !value.is_empty()) {
        say(format_args!("{:<8} {value}", style(name).dim()))?;
    }
    let (request, outcome) = (delegation.request.unwrap_or_default(), delegation.outcome.unwrap_or_default());
    let error = outcome.error.map(|error| format!("{}: {}", error.reason, error.message)).unwrap_or_default();
    let texts = [("Asked", request.text), ("Answer", outcome.text), ("Question", outcome.question), ("Error", error)];
    for (name, text) in texts.into_iter().filter(|(_, text)| !text.is_empty()) {
        say(format_args!("\n{}\n{}", style(name).dim(), printable(&text)))?;
    }
    Ok(Exit::Success)
}

fn facts(it: &Delegation) -> [(&'static str, String); 18] {
    let created = moment(it.create_time);
    let labels: Vec<_> = it.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    let lanes: Vec<_> = it.lanes.iter().map(|lane| format!("{} ({})", lane.name, lane.state().label())).collect();
    let spent = it.total_usage.as_ref().filter(|it| it.input_tokens > 0 || it.output_tokens > 0).map(|spent| {
        let cost = if spent.cost.is_empty() { String::new() } else { format!(", cost {}", one_line(&spent.cost)) };
        format!("{} tokens in, {} out{cost}", spent.input_tokens, spent.output_tokens)
    });
    [
        ("Id", one_line(&it.id)),
        ("Agent", one_line(&it.agent)),
        ("State", state(it.state())),
        ("Standing", question_standing(it)),
        ("Reply", it.resolution.as_ref().map(reply).unwrap_or_default()),
        ("Next", one_line(it.next_turn().unwrap_or_default())),
        ("Answers", one_line(&it.question_id)),
        ("Began", format!("{} ({} ago)", it.create_time.unwrap_or_default(), elapsed(created, SystemTime::now()))),
        ("Took", it.end_time.map(|end| elapsed(created, moment(Some(end)))).unwrap_or_default()),
        ("Caller", one_line(&it.caller)),
        ("User", one_line(&it.user)),
        ("Labels", one_line(&labels.join(", "))),
        ("Task", one_line(&it.task_id)),
        ("Context", one_line(&it.context_id)),
        ("Parent", one_line(&it.parent_id)),
        ("Trace", one_line(&it.trace_id)),
        ("Lanes", one_line(&lanes.join(", "))),
        ("Spent", spent.unwrap_or_default()),
    ]
}

/// What has become of its question, through whom and when. Empty if that is not on record.
fn question_standing(it: &Delegation) -> String {
    let mut said = match it.question_state() {
        QuestionState::Unspecified => return String::new(),
        QuestionState::Open => "open",
        QuestionState::Answered => "answered",
        QuestionState::Withdrawn => "withdrawn",
        QuestionState::Expired => "expired",
    }
    .to_owned();
    let Some(Resolution { caller, user, time, .. }) = &it.resolution else { return said };
    let by = [("caller", caller), ("user", user)].into_iter().filter(|(_, who)| !who.is_empty());
    let by: Vec<_> = by.map(|(what, who)| format!("{what} {}", one_line(who))).collect();
    if !by.is_empty() {
        said += &format!(" by {}", by.join(", "));
    }
    if let Some(time) = time {
        said += &format!(" at {time} ({} ago)", elapsed(moment(Some(*time)), SystemTime::now()));
    }
    said + about_the_task(it)
}

fn reply(Resolution { text, decision, .. }: &Resolution) -> String {
    let Some(decision) = decision else { return one_line(text) };
    let verdict = if decision.approve { "approved" } else { "denied" };
    if decision.reason.is_empty() { verdict.to_owned() } else { format!("{verdict}: {}", one_line(&decision.reason)) }
}
