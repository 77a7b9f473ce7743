//! Served tasks as the journal has them. All their turns are in one store, so no other replica is ever asked.

use std::collections::HashMap;
use std::sync::Arc;

use prost::Message as _;
use prost_types::Timestamp;

use crate::caller::Caller;
use crate::cluster::{Cluster, unknown};
use crate::error::{Error, Reason, Result, quoted};
use crate::journal::{Filter, Record, Store, TurnsBefore};
use crate::proto::{DelegateRequest, QuestionState, Resolution, State};
use crate::runtime;
use crate::telemetry::refused;

/// The note with which the first release canceled a task that waited for input. It holds the time.
const CANCELED: &str = "a2a/canceled";
pub(super) const MAX_TURNS: u32 = 256;

/// A task at one moment.
pub(crate) struct ServedTask {
    pub(crate) id: String,
    pub(crate) context_id: String,
    pub(crate) caller: String,
    pub(crate) user: String,
    pub(crate) agent: String,
    /// When it was canceled, if that was while it waited for an answer.
    pub(crate) canceled: Option<Timestamp>,
    /// Oldest first, and never empty.
    turns: Vec<Turn>,
}

/// One delegation of a task.
pub(crate) struct Turn {
    pub(crate) id: String,
    /// It answers the question of an earlier turn.
    pub(crate) is_follow_up: bool,
    /// It is the handoff of a gateway with the same journal, and its spend is entered for that one's caller.
    pub(crate) has_payer: bool,
    state: State,
    update_time: Option<Timestamp>,
    user: String,
    /// The context that the task was begun in, or else the one that this turn was asked in.
    context_id: String,
    pub(super) agents_task_id: String,
    agents_context_id: String,
    /// The turn whose question it answers, if that is on record.
    question_id: String,
    question_state: QuestionState,
    resolution: Resolution,
    /// Unset in a first turn, and in one that did not come by the A2A door of this version.
    pub(super) before: Option<TurnsBefore>,
}

impl ServedTask {
    pub(crate) fn turns(&self) -> &[Turn] {
        &self.turns
    }

    pub(crate) fn first(&self) -> &Turn {
        &self.turns[0]
    }

    pub(crate) fn last(&self) -> &Turn {
        &self.turns[self.turns.len() - 1]
    }

    pub(super) fn turn_count(&self) -> u32 {
        self.last().number().max(self.turns.len() as u32)
    }

    pub(crate) fn state(&self) -> State {
        if self.canceled.is_some() { State::Canceled } else { self.last().state }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.state().is_settled() && !self.state().is_question()
    }

    pub(crate) fn update_time(&self) -> Timestamp {
        self.canceled.or(self.last().update_time).unwrap_or_default()
    }
}

impl Turn {
    pub(super) fn context_id(&self) -> &str {
        &self.context_id
    }

    /// From 1. It is 1 too if the turn does not say.
    pub(super) fn number(&self) -> u32 {
        self.before.as_ref().map_or(1, |before| before.count.saturating_add(1))
    }

    pub(super) fn answers(&self, asker: &Turn) -> bool {
        self.question_id == asker.id && asker.resolution.delegation_id == self.id
    }

    /// Makes a request the answer to this turn's question.
    pub(super) fn follow_up_with(&self, request: &mut DelegateRequest) {
        request.task_id.clone_from(&self.agents_task_id);
        if !self.agents_context_id.is_empty() {
            request.context_id.clone_from(&self.agents_context_id);
        }
    }
}

/// Reads tasks. Clones share the store.
#[derive(Clone)]
pub(crate) struct StoredTasks(Arc<Cluster>);

impl StoredTasks {
    pub(crate) fn new(cluster: Arc<Cluster>) -> StoredTasks {
        StoredTasks(cluster)
    }

    pub(in crate::conversation) fn store(&self) -> &Arc<dyn Store> {
        self.0.store_of_detached()
    }

    /// Another caller's or user's task is not found, exactly as one that never was.
    pub(crate) async fn load_own(&self, caller: &Caller, agent: &str, id: &str) -> Result<ServedTask> {
        let task = self.load(&caller.name, agent, id).await?;
        if caller.is(&task.caller, &task.user) { Ok(task) } else { Err(refused(caller, not_found(id))) }
    }

    pub(in crate::conversation) async fn load(&self, caller: &str, agent: &str, id: &str) -> Result<ServedTask> {
        if id.is_empty() {
            return Err(Error::new(Reason::InvalidRequest, "a task id is required"));
        }
        let filter = Filter { served_task_id: id.into(), limit: MAX_TURNS, ..filter_for(caller, agent) };
        let turns = self.store().list(&filter).await?.into_iter().rev().map(|summary| self.turn(summary)).collect();
        let task = self.assemble(caller, agent, id, turns).await?;
        task.ok_or_else(|| not_found(id))
    }

    pub(in crate::conversation) async fn reload(&self, task: &ServedTask) -> Result<ServedTask> {
        self.load(&task.caller, &task.agent, &task.id).await
    }

    /// The task that these turns make up, oldest first.
    pub(super) async fn assemble(
        &self,
        caller: &str,
        agent: &str,
        id: &str,
        mut turns: Vec<Turn>,
    ) -> Result<Option<ServedTask>> {
        // An answer that never reached the agent is no turn of the task.
        let answers: HashMap<_, _> =
            turns.iter().map(|it| (it.id.clone(), it.resolution.delegation_id.clone())).collect();
        turns.retain(|turn| answers.get(&turn.question_id).is_none_or(|answer| *answer == turn.id));
        let (Some(first), Some(last)) = (turns.first(), turns.last()) else { return Ok(None) };
        let canceled = match last.question_state {
            QuestionState::Withdrawn | QuestionState::Expired => last.resolution.time,
            QuestionState::Unspecified if last.state.is_question() => self.canceled_by_note(last).await?,
            _ => None,
        };
        let (context_id, user) = (first.context_id.clone(), first.user.clone());
        Ok(Some(ServedTask {
            id: id.into(),
            context_id,
            caller: caller.into(),
            user,
            agent: agent.into(),
            canceled,
            turns,
        }))
    }

    pub(super) fn turn(&self, summary: Record) -> Turn {
        let (has_payer, before) = (summary.payer.is_some(), summary.turns_before.as_deref().cloned());
        let delegation = self.unstored_ending(summary.id()).unwrap_or(summary).delegation;
        let question_state = delegation.question_state();
        let (state, request) = (delegation.state(), delegation.request.unwrap_or_default());
        Turn {
            id: delegation.id,
            is_follow_up: !request.request_id.is_empty() || !delegation.question_id.is_empty(),
            has_payer,
            question_id: delegation.question_id,
            question_state,
            resolution: delegation.resolution.unwrap_or_default(),
            state,
            update_time: delegation.update_time,
            context_id: before.as_ref().map_or(request.context_id, |before| before.context_id.clone()),
            before,
            user: delegation.user,
            agents_task_id: delegation.task_id,
            agents_context_id: delegation.context_id,
        }
    }

    /// A turn's whole record.
    pub(super) async fn record(&self, turn: &Turn) -> Result<Record> {
        match self.unstored_ending(&turn.id) {
            Some(record) => Ok(record),
            None => self.store().get(&turn.id).await?.filter(|it| !it.is_tombstone).ok_or_else(|| unknown(&turn.id)),
        }
    }

    /// The record of a turn that has ended in this process, if the store could not be told.
    fn unstored_ending(&self, id: &str) -> Option<Record> {
        Some(self.0.running().get(id)?.unstored_ending()?.record)
    }

    /// Calls `then` once a turn that runs in this process has its outcome, or has left the process.
    pub(in crate::conversation) fn after_outcome(&self, turn: &Turn, then: impl FnOnce() + Send + 'static) {
        let Some(outcome) = self.0.running().get(&turn.id).map(|handle| handle.outcome()) else { return };
        runtime::spawn(async move {
            drop(outcome.await);
            then();
        });
    }

    async fn canceled_by_note(&self, turn: &Turn) -> Result<Option<Timestamp>> {
        let note = self.store().notes(&turn.id).await?.into_iter().find(|(key, _)| key == CANCELED);
        Ok(note.map(|(_, time)| Timestamp::decode(time).unwrap_or_default()))
    }
}

fn not_found(id: &str) -> Error {
    Error::new(Reason::TaskNotFound, format!("task {} was not found", quoted(id)))
}

pub(super) fn filter_for(caller: &str, agent: &str) -> Filter {
    Filter { caller: Some(caller.into()), agent: agent.into(), ..Filter::default() }
}
