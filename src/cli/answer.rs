//! `baton answer`: answers a question in the inbox, or decides an approval.

use super::exit::{Exit, Failure};
use super::output::{note, one_line, say, say_json, shell_word};
use super::{gateway, questions, request};
use crate::proto::AnswerQuestionRequest;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The question's id, as `baton questions` shows it
    id: String,
    /// The answer, or the reason for a decision; - reads it from standard input
    #[arg(required_unless_present_any = ["approve", "deny"])]
    text: Option<String>,
    /// Approve the calls that wait
    #[arg(long, conflicts_with = "deny")]
    approve: bool,
    /// Deny the calls that wait
    #[arg(long)]
    deny: bool,
    /// The end user who answers, for the record
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Make a retry safe: repeating an id gives the turn that the first answer started
    #[arg(long, value_name = "ID")]
    request_id: Option<String>,
    /// Print the next turn's delegation as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    gateway: gateway::Args,
}

pub(super) async fn run(args: Args) -> Result<Exit, Failure> {
    let text = request::text_of(args.text)?;
    let gateway = args.gateway.connect().await?;
    let mut decision = None;
    if args.approve || args.deny {
        // One that is not in the inbox is refused by the gateway, which knows why.
        let asked =
            questions::find(&gateway, &args.id).await?.and_then(|question| question.input_request).unwrap_or_default();
        decision = Some(asked.decide(args.approve, String::new()));
    }
    let request = AnswerQuestionRequest {
        id: args.id,
        text,
        decision,
        user: args.user.unwrap_or_default(),
        request_id: args.request_id.unwrap_or_default(),
        ..Default::default()
    };
    let turn = gateway.questions().answer_question(gateway.request(request)).await?.into_inner();
    if args.json {
        return say_json(&turn).map(|()| Exit::Success);
    }
    say(one_line(&turn.id))?;
    if console::user_attended() {
        note(format_args!("The work goes on. Its caller can follow it with: baton watch {}", shell_word(&turn.id)));
    }
    Ok(Exit::Success)
}
