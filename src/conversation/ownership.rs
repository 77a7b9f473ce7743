//! A caller goes on only with its own tasks and conversations. To the agent, all callers are the gateway.

use super::Conversations;
use super::contexts::{KnownContext, user_digest};
use crate::caller::Caller;
use crate::error::{Error, Reason, Result, quoted};
use crate::journal::Filter;
use crate::proto::{DelegateRequest, Delegation};
use crate::telemetry::refused;

/// How many tasks a known caller's message may refer to. Each one costs a look in the journal.
const REFERENCES: usize = 32;

impl Conversations {
    /// A task must be on record as the caller's. A conversation must only not be another's, since a caller may name a
    /// new one itself. Only with `in_old_context` may it be anyone's yet.
    pub(crate) async fn check_ownership(
        &self,
        caller: &Caller,
        user: &str,
        request: &DelegateRequest,
        in_old_context: bool,
    ) -> Result<()> {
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
            let is_own = match turn.map(|turn| turn.delegation) {
                Some(turn) if !is_same_person(caller, user, &turn.user) => false,
                Some(turn) if leaves_the_user_open(&turn, user) && !turn.context_id.is_empty() => {
                    self.may_use_context(caller, user, &turn.agent, &turn.context_id).await?
                }
                Some(_) => true,
                // With no callers, a task that the journal has forgotten is anyone's.
                None => caller.name.is_empty(),
            };
            if !is_own {
                let message =
                    format!("task {} is not among your delegations that the journal still holds", quoted(task_id));
                return Err(refused(caller, Error::new(Reason::TaskNotFound, message).of_agent(&request.agent)));
            }
        }
        if in_old_context && !self.may_use_context(caller, user, &request.agent, &request.context_id).await? {
            let message = format!("conversation {} belongs to another caller or user", quoted(&request.context_id));
            return Err(refused(caller, Error::new(Reason::PermissionDenied, message).of_agent(&request.agent)));
        }
        Ok(())
    }

    /// It waits for the store unless memory has a turn that settles the matter. Were it to go on without the store, an
    /// outage would open every conversation to every caller.
    async fn may_use_context(&self, caller: &Caller, user: &str, agent: &str, context_id: &str) -> Result<bool> {
        let anyones = Filter { agent: agent.into(), context_id: context_id.into(), limit: 1, ..Filter::default() };
        let own = Filter { caller: Some(caller.name.clone()), ..anyones.clone() };
        match self.cluster.find_any(&own).await? {
            Some(turn) if !leaves_the_user_open(&turn.delegation, user) => {
                return Ok(is_same_person(caller, user, &turn.delegation.user));
            }
            Some(_) if self.cluster.find_any(&Filter { user: user.into(), ..own }).await?.is_some() => return Ok(true),
            _ => {}
        }
        for agent in self.registry.names_of(agent) {
            let owner = match self.contexts.find(&agent, context_id).await? {
                None => {
                    self.cluster.find_any(&Filter { agent, ..anyones.clone() }).await?.as_ref().map(KnownContext::of)
                }
                known => known,
            };
            if owner.is_some_and(|it| it.caller != caller.name || !is_same_person(caller, &user_digest(user), &it.user))
            {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// A turn with no user does not tell whose its conversation is: an earlier one may have had a user.
fn leaves_the_user_open(turn: &Delegation, user: &str) -> bool {
    turn.user.is_empty() && !user.is_empty()
}

/// A service may go on with any of its own work, unless it names another user than that work is for.
fn is_same_person(caller: &Caller, user: &str, owner: &str) -> bool {
    user == owner || (caller.user.is_empty() && (user.is_empty() || owner.is_empty()))
}
