//! `baton cancel`: stops a delegation and its children.

use super::exit::{Exit, Failure};
use super::output::{note, one_line, say, say_json, shell_word, standing, state};
use super::target::Args;
use crate::proto::delegation_service_client::DelegationServiceClient as Client;
use crate::proto::{CancelDelegationRequest, Delegation, QuestionState, RemoteCancel, State};

pub(super) async fn run(args: Args) -> Result<Exit, Failure> {
    let gateway = args.gateway.connect().await?;
    let delegation = gateway.call(Client::cancel_delegation, CancelDelegationRequest { id: args.id }).await?;
    let id = one_line(&delegation.id);
    let task = about_the_task(&delegation);
    // The first release kept no state with a question.
    let is_open = matches!(delegation.question_state(), QuestionState::Open | QuestionState::Unspecified);
    let still_waits = delegation.state().is_question() && is_open;
    match delegation.state() {
        _ if args.json => say_json(&delegation),
        _ if still_waits => Ok(()),
        State::Canceled => say(format_args!("{id} {}{task}", state(State::Canceled))),
        ended if ended.is_settled() => say(format_args!("{id} already had its outcome: {}", standing(&delegation))),
        _ => say(format_args!("{id} is being canceled")),
    }?;
    if let Some(next) = delegation.next_turn() {
        note(format_args!("The work went on with the answer. To stop that turn: baton cancel {}", shell_word(next)));
    }
    if still_waits {
        let message = format!(
            "nothing was stopped: {id} has ended with a question, which can still be answered\n\
             To take it back and cancel its task: baton withdraw {}",
            shell_word(&delegation.id)
        );
        return Err(Failure::new(Exit::Question, message));
    }
    Ok(Exit::Success)
}

/// What to add if the agent's task may not have stopped.
pub(super) fn about_the_task(delegation: &Delegation) -> &'static str {
    match delegation.remote_cancel() {
        RemoteCancel::Pending => "; the agent has not confirmed it yet, and the gateway keeps trying",
        RemoteCancel::Failed => "; the agent's task could not be stopped, and may still be running",
        _ => "",
    }
}
