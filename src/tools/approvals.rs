//! An approval is for a person. A model is never told how to give one, and its words never reach a task that waits for one.

use serde_json::json;

use crate::config::CHECK_TOOL;
use crate::engine::{Caller, Engine};
use crate::error::{Error, Reason, Result};
use crate::proto::{Delegation, ListDelegationsRequest, QuestionState};

/// What a model is told of the approval that this delegation asks for.
pub(super) fn for_a_person(id: &str) -> String {
    format!(
        "A person must decide this, and no tool call can. Tell the user. On a gateway they decide in its console, or \
         with `baton answer {id} --approve` or `--deny`, and {CHECK_TOOL} with {} then tells how it went on",
        json!({"delegation_id": id})
    )
}

/// Refuses a model's message that names a task or a context in which an approval waits. An agent may well take "yes" in
/// either for the decision.
pub(super) async fn keep_from_model(
    engine: &Engine,
    caller: &Caller,
    agent: &str,
    task_id: &str,
    context_id: &str,
) -> Result<()> {
    for (task_id, context_id) in [(task_id, ""), ("", context_id)].into_iter().filter(|ids| *ids != ("", "")) {
        let (agent, task_id, context_id) = (agent.into(), task_id.into(), context_id.into());
        let request = ListDelegationsRequest { agent, task_id, context_id, page_size: 1, ..Default::default() };
        let waits = |it: &&Delegation| {
            matches!(it.question_state(), QuestionState::Open | QuestionState::Unspecified)
                && it.outcome.as_ref().is_some_and(|outcome| outcome.is_approval())
        };
        if let Some(Delegation { id, .. }) =
            engine.delegations().list(caller, request).await?.delegations.iter().find(waits)
        {
            let message = format!("nothing was sent, since an approval waits there. {}", for_a_person(id));
            return Err(Error::new(Reason::PermissionDenied, message).with("delegation_id", id));
        }
    }
    Ok(())
}
