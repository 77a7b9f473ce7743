//! `baton withdraw`: takes a question back, and cancels the task that waits.

use super::cancel::about_the_task;
use super::exit::{Exit, Failure};
use super::gateway;
use super::output::{one_line, say, say_json};
use crate::proto::WithdrawQuestionRequest;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The question's id, as `baton questions` shows it
    id: String,
    /// Print the delegation that asked as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    gateway: gateway::Args,
}

pub(super) async fn run(args: Args) -> Result<Exit, Failure> {
    let gateway = args.gateway.connect().await?;
    let request = gateway.request(WithdrawQuestionRequest { id: args.id });
    let asked = gateway.questions().withdraw_question(request).await?.into_inner();
    match args.json {
        true => say_json(&asked),
        false => say(format_args!("{} withdrawn{}", one_line(&asked.id), about_the_task(&asked))),
    }?;
    Ok(Exit::Success)
}
