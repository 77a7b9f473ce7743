//! An approval is for a person. A model is never told how to give one, and its words never reach a task that waits for one.

use serde_json::json;

use crate::config::CHECK_TOOL;
use crate::engine::{Engine, Origin};
use crate::error::{Error, Reason, Result};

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
    origin: &mut Origin,
    agent: &str,
    task_id: &str,
    context_id: &str,
) -> Result<()> {
    // For an approval that is asked for between this look and the admission.
    origin.options.is_from_model = true;
    let Some(id) = engine.questions().approval_in(&origin.caller, agent, task_id, context_id).await? else {
        return Ok(());
    };
    let message = format!("nothing was sent, since an approval waits there. {}", for_a_person(&id));
    Err(Error::new(Reason::PermissionDenied, message).with("delegation_id", &id))
}
