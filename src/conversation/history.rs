//! Earlier turns, for agents that keep no tasks: the journal remembers the conversation for them.

use prost::Message as _;

use super::Conversations;
use crate::error::{Error, Reason, Result, quoted};
use crate::journal::{Filter, Record};
use crate::proto::{Message, Outcome, Part, QuestionState, Role};
use crate::timeline::{approval_request, decision_in_words};

const TURNS: u32 = 32;
/// Stock gRPC servers refuse a request over 4 MiB, and the new message needs room too.
const BYTES: usize = 1 << 20;

/// What came before a turn.
#[derive(Default)]
pub(crate) struct History {
    pub(crate) context_id: String,
    /// Oldest first.
    pub(crate) messages: Vec<Message>,
}

impl Conversations {
    /// The caller's earlier turns with the agent, in the conversation that this turn goes on with.
    pub(crate) async fn history(&self, turn: Record) -> Result<History> {
        let (task_id, earlier) = (&turn.delegation.task_id, before(&turn));
        let mut context_id = turn.delegation.context_id.clone();
        if !task_id.is_empty() {
            let asked = self.turn_before(&turn).await?.filter(|record| record.delegation.state().is_question());
            let message = format!("no task {} is waiting for an answer; leave `task_id` out", quoted(task_id));
            context_id = asked.ok_or_else(|| Error::new(Reason::TaskNotFound, message))?.delegation.context_id;
        }
        if context_id.is_empty() {
            return Ok(History::default());
        }
        let (mut messages, mut bytes) = (Vec::new(), 0);
        for summary in self.earlier(&turn, &Filter { context_id: context_id.clone(), limit: TURNS, ..earlier }).await? {
            let Some((record, _)) = self.cluster.find(summary.id()).await? else { continue };
            let said = said_in(record);
            bytes += said.iter().map(Message::encoded_len).sum::<usize>();
            if bytes > BYTES {
                break;
            }
            messages.extend(said.into_iter().rev());
        }
        messages.reverse();
        Ok(History { context_id, messages })
    }

    /// The whole outcome of the task's turn before this one, if the journal has it.
    pub(crate) async fn outcome_before(&self, turn: &Record) -> Result<Option<Outcome>> {
        let Some(summary) = self.turn_before(turn).await? else { return Ok(None) };
        Ok(self.cluster.find(summary.id()).await?.and_then(|(record, _)| record.delegation.outcome))
    }

    /// A served task's turns are all in the store, so a replica that is silent cannot be hiding one.
    async fn earlier(&self, turn: &Record, filter: &Filter) -> Result<Vec<Record>> {
        let listing = self.cluster.list(filter).await?;
        if turn.served_task_id.is_empty() { listing.whole() } else { Ok(listing.records) }
    }

    /// A turn whose handoff broke does not count, so its answer may be given again.
    async fn turn_before(&self, turn: &Record) -> Result<Option<Record>> {
        let of_task = Filter { task_id: turn.delegation.task_id.clone(), limit: TURNS, ..before(turn) };
        let turns = self.earlier(turn, &of_task).await?;
        Ok(turns.into_iter().find(|record| Error::ending(&record.delegation).is_none()))
    }
}

/// The caller's earlier delegations to the same agent.
fn before(turn: &Record) -> Filter {
    let (caller, agent) = (Some(turn.caller.clone()), turn.delegation.agent.clone());
    Filter { caller, agent, before: Some(turn.position()), ..Filter::default() }
}

/// A turn's request, and then the agent's answer, and its question unless that was withdrawn or has expired.
fn said_in(record: Record) -> Vec<Message> {
    let turn = record.delegation;
    let is_abandoned = matches!(turn.question_state(), QuestionState::Withdrawn | QuestionState::Expired);
    let (request, mut outcome) = (turn.request.unwrap_or_default(), turn.outcome.unwrap_or_default());
    if is_abandoned {
        // There is no task to cancel, so this is all that keeps a later "yes" from answering it.
        (outcome.question, outcome.input_request) = Default::default();
    }
    let text = |text: String| (!text.is_empty()).then(|| Part::text(text));
    let message = |role: Role, message_id, parts, metadata| Message {
        message_id,
        context_id: turn.context_id.clone(),
        task_id: turn.task_id.clone(),
        role: role.into(),
        parts,
        metadata,
        ..Message::default()
    };
    let asked = text(request.text)
        .into_iter()
        .chain(request.parts)
        .chain(request.decision.as_ref().map(decision_in_words))
        .collect();
    let approvals = outcome.input_request.unwrap_or_default().approvals;
    let approvals = (!approvals.is_empty()).then(|| approval_request(&approvals));
    let replied = text(outcome.text).into_iter().chain(text(outcome.question)).chain(approvals).collect();
    let said = [
        message(Role::User, record.message_id, asked, request.metadata),
        message(Role::Agent, turn.id, replied, String::new()),
    ];
    said.into_iter().filter(|message| !message.parts.is_empty()).collect()
}
