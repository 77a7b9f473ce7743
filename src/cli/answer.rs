//! `baton answer`: answers a question in the inbox, or decides an approval.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::exit::{Exit, Failure};
use super::follow::verdict;
use super::gateway::{self, Gateway};
use super::output::{note, one_line, say, say_json, shell_word};
use super::{questions, request};
use crate::error::Error;
use crate::proto::delegation_service_client::DelegationServiceClient as Client;
use crate::proto::{AnswerQuestionRequest, Delegation, GetDelegationRequest, Question, State};

/// How long the agent gets to show that it has the answer. It is more than a gateway gives a connection.
const ARRIVAL: Duration = Duration::from_secs(30);
/// How long after the end of an answer's turn its question may yet open again.
const REOPENING: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(100);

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
    let turn = deliver(&gateway, request).await?;
    if args.json {
        return say_json(&turn).map(|()| Exit::Success);
    }
    say(one_line(&turn.id))?;
    if console::user_attended() {
        note(format_args!("The work goes on. Its caller can follow it with: baton watch {}", shell_word(&turn.id)));
    }
    Ok(Exit::Success)
}

/// Gives an answer, and returns its turn once the agent has it. Fails if that turn is cut short before.
pub(super) async fn deliver(gateway: &Gateway, answer: AnswerQuestionRequest) -> Result<Delegation, Failure> {
    let renew = if answer.request_id.is_empty() { "" } else { ", with a new --request-id" };
    let accepted = gateway.questions().answer_question(gateway.request(answer)).await?.into_inner();
    let Ok(Ok(turn)) = timeout(ARRIVAL, past_submitted(gateway, &accepted.id)).await else {
        note(format_args!(
            "warning: the gateway has the answer, and the agent has not been heard to take it. See: baton get {}",
            shell_word(&accepted.id)
        ));
        return Ok(accepted);
    };
    let cut_short = turn.outcome.as_ref().filter(|it| it.state() == State::Canceled || Error::after(it).is_some());
    let Some(Err(Failure { exit, message })) = cut_short.map(verdict) else { return Ok(turn) };
    let message = match timeout(REOPENING, reopened(gateway, &turn.question_id)).await {
        Ok(Ok(question)) => format!(
            "the answer did not reach the agent: {message}\nThe question is still open. Answer it again{renew}: {}",
            questions::command_to_answer(&question)
        ),
        _ => format!(
            "the answer's turn {} was cut short: {message}\n\
             The agent may have had it. If not, the question comes back to: baton questions",
            one_line(&turn.id)
        ),
    };
    Err(Failure::new(exit, message))
}

async fn past_submitted(gateway: &Gateway, id: &str) -> Result<Delegation, Failure> {
    loop {
        let turn = gateway.call(Client::get_delegation, GetDelegationRequest { id: id.to_owned() }).await?;
        if turn.state() != State::Submitted {
            return Ok(turn);
        }
        sleep(PAUSE).await;
    }
}

async fn reopened(gateway: &Gateway, id: &str) -> Result<Question, Failure> {
    loop {
        if let Some(question) = questions::find(gateway, id).await? {
            return Ok(question);
        }
        sleep(PAUSE).await;
    }
}
