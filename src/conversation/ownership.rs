//! A caller goes on only with its own tasks and conversations. To the agent, all callers are the gateway.

use super::Conversations;
use super::contexts::user_digest;
use crate::caller::Caller;
use crate::error::{Error, Reason, Result, quoted};
use crate::journal::Filter;
use crate::proto::DelegateRequest;
use crate::telemetry::refused;

/// How many tasks a known caller's message may refer to. Each one costs a look in the journal.
const REFERENCES: usize = 32;

impl Conversations {
    /// A task must be on record as the caller's. A conversation must only not be another's, since a caller may name a
    /// new one itself.
    pub(crate) async fn check_ownership(&self, caller: &Caller, user: &str, request: &DelegateRequest) -> Result<()> {
        if caller.name.is_empty() && user.is_empty() {
            return Ok(());
        }
        if request.reference_task_ids.len() > REFERENCES {
            return Err(Error::new(Reason::InvalidRequest, format!("more than {REFERENCES} `reference_task_ids`")));
        }
        let own = Filter { caller: Some(caller.name.clone()), limit: 1, ..Filter::default() };
        for task_id in request.reference_task_ids.iter().chain([&request.task_id]).filter(|id| !id.is_empty()) {
            let agent = if *task_id == request.task_id { request.agent.clone() } else { String::new() };
            let turn = self.cluster.find_any(&Filter { agent, task_id: task_id.clone(), ..own.clone() }).await?;
            // With no callers, a task that the journal has forgotten is anyone's.
            if !turn.map_or(caller.name.is_empty(), |turn| is_same_person(caller, user, &turn.delegation.user)) {
                let message =
                    format!("task {} is not among your delegations that the journal still holds", quoted(task_id));
                return Err(refused(caller, Error::new(Reason::TaskNotFound, message).of_agent(&request.agent)));
            }
        }
        if !request.context_id.is_empty() && !self.may_use_context(caller, user, request).await? {
            let message = format!("conversation {} belongs to another caller or user", quoted(&request.context_id));
            return Err(refused(caller, Error::new(Reason::PermissionDenied, message).of_agent(&request.agent)));
        }
        Ok(())
    }

    async fn may_use_context(&self, caller: &Caller, user: &str, request: &DelegateRequest) -> Result<bool> {
        let (agent, context_id) = (request.agent.clone(), request.context_id.clone());
        let anyones = Filter { agent, context_id, limit: 1, ..Filter::default() };
        let own = Filter { caller: Some(caller.name.clone()), ..anyones.clone() };
        if let Some(turn) = self.cluster.find_any(&own).await? {
            return Ok(is_same_person(caller, user, &turn.delegation.user));
        }
        Ok(match self.contexts.find(&request.agent, &request.context_id).await? {
            Some(known) => known.caller == caller.name && is_same_person(caller, &user_digest(user), &known.user),
            None => self.cluster.find_any(&anyones).await?.is_none(),
        })
    }
}

/// A service may go on with any of its own work, unless it names another user than that work is for.
fn is_same_person(caller: &Caller, user: &str, owner: &str) -> bool {
    user == owner || (caller.user.is_empty() && (user.is_empty() || owner.is_empty()))
}
