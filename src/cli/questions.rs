//! `baton questions`: the inbox.

use std::future::ready;
use std::pin::pin;
use std::time::SystemTime;

use console::style;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};

use super::exit::{Exit, Failure};
use super::gateway::{self, Gateway};
use super::output::{elapsed, moment, note, one_line, printable, say, say_json, shell_word};
use crate::proto::{ListQuestionsRequest, Question};
use crate::timeline::long_arguments;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Only those that this agent asks
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// The most to list
    #[arg(short = 'n', long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// Print each question as one line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    gateway: gateway::Args,
}

pub(super) async fn run(args: Args) -> Result<Exit, Failure> {
    let gateway = args.gateway.connect().await?;
    let (mut questions, mut count) = (pin!(open(&gateway, args.agent.unwrap_or_default())), 0);
    while let Some(question) = questions.try_next().await? {
        if count == args.limit {
            note("There are more: raise --limit.");
            break;
        }
        count += 1;
        if args.json { say_json(&question) } else { say(entry(&question)) }?;
    }
    if count == 0 && !args.json {
        note("No open questions.");
    }
    Ok(Exit::Success)
}

/// The open questions that the caller may answer, newest first. An empty `agent` stands for any.
fn open(gateway: &Gateway, agent: String) -> impl Stream<Item = Result<Question, Failure>> {
    let first = ListQuestionsRequest { agent, ..Default::default() };
    let pages = stream::try_unfold(Some(first), move |request| async move {
        let Some(request) = request else { return Ok::<_, Failure>(None) };
        let page = gateway.questions().list_questions(gateway.request(request.clone())).await?.into_inner();
        let next = ListQuestionsRequest { page_token: page.next_page_token, ..request };
        Ok(Some((stream::iter(page.questions).map(Ok), Some(next).filter(|next| !next.page_token.is_empty()))))
    });
    pages.try_flatten()
}

/// The question whose id is this or begins so, if it is open and the caller may answer it.
pub(super) async fn find(gateway: &Gateway, id: &str) -> Result<Option<Question>, Failure> {
    pin!(open(gateway, String::new()).try_filter(|open| ready(open.id.starts_with(id)))).try_next().await
}

/// A question is never cut to fit a row: whoever approves must see all that they approve.
fn entry(question: &Question) -> String {
    let above = question.ancestors.iter().map(|ancestor| &ancestor.agent);
    let agents: Vec<_> = above.chain([&question.agent]).map(|agent| one_line(agent)).collect();
    let mut facts = format!("asked {} ago", elapsed(moment(question.create_time), SystemTime::now()));
    for (what, who) in [("caller", &question.caller), ("user", &question.user)] {
        if !who.is_empty() {
            facts += &format!(", {what} {}", one_line(who));
        }
    }
    let arguments = question.input_request.as_ref().map(long_arguments).unwrap_or_default();
    let words = [question.question.trim(), arguments.as_str()].concat();
    format!(
        "{}  {}  {}\n    {}\n  {}\n",
        one_line(&question.id),
        style(agents.join(" > ")).bold(),
        style(facts).dim(),
        printable(&words).replace('\n', "\n    "),
        style(command_to_answer(question)).dim(),
    )
}

pub(super) fn command_to_answer(question: &Question) -> String {
    let answer = if question.is_approval() { "--approve or --deny" } else { "TEXT" };
    format!("baton answer {} {answer}", shell_word(&question.id))
}
