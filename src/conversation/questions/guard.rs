//! Some agents take any message in a conversation for the answer to a question that waits there. So a message that is
//! no answer is kept from a conversation in which it could pass for one that Baton would refuse.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::answering::{INQUIRY, TURNS, had_answer_in_first_release};
use super::{Questions, what_closed};
use crate::agents::Agent;
use crate::backoff::Backoff;
use crate::caller::Caller;
use crate::conversation::contexts;
use crate::error::{Error, Reason, Result};
use crate::journal::{Entry, Filter, Record, Transaction};
use crate::proto::{DelegateRequest, QuestionState, RemoteCancel};
use crate::runtime::{self, in_micros};
use crate::telemetry::refused;

/// How long a message to an agent with no `approvers` waits for the store.
const PATIENCE: Duration = Duration::from_secs(1);

/// Why a turn's task may be waiting for an answer.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Doubt {
    /// It may have asked a question that no gateway has heard yet.
    Running,
    Open,
    AnswerOnItsWay,
    CancelOnItsWay,
    CancelFailed,
}

impl Doubt {
    /// `turns` are those of its conversation.
    fn about(turn: &Record, turns: &[Record], keeps_tasks: bool) -> Option<Doubt> {
        let it = &turn.delegation;
        let is_open = || it.state().is_question() && !had_answer_in_first_release(turn, turns);
        let is_abandoned = matches!(it.question_state(), QuestionState::Withdrawn | QuestionState::Expired);
        match (turn.closing(), it.remote_cancel()) {
            _ if it.outcome.is_none() => Some(Doubt::Running),
            (None, _) if is_open() => Some(Doubt::Open),
            (Some(closing), _) if closing.is_tentative => Some(Doubt::AnswerOnItsWay),
            (_, RemoteCancel::Pending) => Some(Doubt::CancelOnItsWay),
            (_, RemoteCancel::Failed) => Some(Doubt::CancelFailed),
            // A cancel is noted only after the closing.
            (_, RemoteCancel::Unspecified) if is_abandoned && keeps_tasks && !it.task_id.is_empty() => {
                Some(Doubt::CancelOnItsWay)
            }
            _ => None,
        }
    }

    /// Whether it mostly ends within moments.
    fn is_brief(self) -> bool {
        matches!(self, Doubt::AnswerOnItsWay | Doubt::CancelOnItsWay)
    }

    fn explanation(self) -> &'static str {
        match self {
            Doubt::Running => "still runs, and may have asked a question; wait for its end",
            Doubt::Open => "has a question in the inbox; wait for its answer",
            Doubt::AnswerOnItsWay => "has a question whose answer is on its way; try again",
            Doubt::CancelOnItsWay => "has a task whose cancel the agent has not confirmed yet; try again",
            Doubt::CancelFailed => "has a task that the agent did not cancel; begin a new conversation",
        }
    }
}

/// Whether nobody may say yes to its question any more. A conversation may go on past a plain one that only expired.
fn is_revoked(turn: &Record) -> bool {
    match turn.delegation.question_state() {
        QuestionState::Withdrawn => true,
        QuestionState::Expired => turn.delegation.outcome.as_ref().is_some_and(|outcome| outcome.is_approval()),
        _ => false,
    }
}

fn needs_approver(agent: &Agent, caller: &str) -> bool {
    !agent.config.approvers.is_empty() && agent.config.approvers.iter().all(|approver| approver != caller)
}

fn turns_in(agent: &Agent, context_id: &str) -> Filter {
    Filter { agent: agent.name.clone(), context_id: context_id.to_owned(), limit: TURNS, ..Filter::default() }
}

fn shut_key(agent: &Agent, context_id: &str) -> String {
    format!("{}/shut", contexts::key(&agent.name, context_id))
}

/// One of the turns that `list` gives whose task may be waiting. A brief doubt is given the time to end.
async fn turn_in_doubt<F>(agent: &Agent, list: impl Fn() -> F) -> Result<Option<(Record, Doubt)>>
where
    F: Future<Output = Result<Vec<Record>>>,
{
    let (until, mut backoff) = (Instant::now() + INQUIRY, Backoff::up_to(Duration::from_millis(250)));
    loop {
        backoff.wait().await;
        let turns = list().await?;
        let doubts = turns.iter().filter_map(|turn| Some((turn, Doubt::about(turn, &turns, agent.keeps_tasks())?)));
        match doubts.min_by_key(|(_, doubt)| doubt.is_brief()) {
            Some((_, doubt)) if doubt.is_brief() && Instant::now() < until => {}
            found => return Ok(found.map(|(turn, doubt)| (turn.clone(), doubt))),
        }
    }
}

impl Questions {
    /// For a request that answers no question. Its task and its conversation must be known to be the caller's own.
    pub(crate) async fn guard(&self, caller: &Caller, agent: &Agent, request: &DelegateRequest) -> Result<()> {
        let DelegateRequest { task_id, context_id, .. } = request;
        for named in self.under_each_name(agent) {
            let checked = match needs_approver(&named, &caller.name) {
                true if !task_id.is_empty() => {
                    let message =
                        format!("caller {:?} may not go on with one of its tasks (see `approvers`)", caller.name);
                    Err(Error::new(Reason::PermissionDenied, message).with("task_id", task_id))
                }
                _ if context_id.is_empty() => Ok(()),
                true => self.check_nothing_waits(&named, context_id, "").await,
                false => self.check_nothing_revoked_waits(&named, context_id).await,
            };
            checked.map_err(|error| match error.of_agent(&agent.name) {
                error if error.reason() == Reason::PermissionDenied => refused(caller, error),
                error => error,
            })?;
        }
        Ok(())
    }

    /// The same just before the send. The turn is on record by then, so of two that were let in together, at least one
    /// sees the other.
    pub(crate) async fn guard_again(&self, agent: &Agent, caller: &str, context_id: &str, id: &str) -> Result<()> {
        for named in self.under_each_name(agent).into_iter().filter(|named| needs_approver(named, caller)) {
            self.check_nothing_waits(&named, context_id, id).await?;
        }
        Ok(())
    }

    /// For a turn that is about to be erased. If its task may still be waiting, its context is shut for
    /// `journal.context_age`, since nothing would be left to tell when the task has gone.
    pub(crate) async fn shut_if_waiting(&self, turn: &Record) -> Result<()> {
        let (agent, context_id) = (self.registry.get(&turn.delegation.agent), &turn.delegation.context_id);
        // A replica that lacks the agent cannot tell whether it has approvers.
        let is_unguarded = agent.config.approvers.is_empty() && !agent.is_absent();
        let itself = || async { Ok(self.cluster.find_summary(turn.id()).await?.into_iter().map(|it| it.0).collect()) };
        if is_unguarded || context_id.is_empty() || turn_in_doubt(&agent, itself).await?.is_none() {
            return Ok(());
        }
        let expires = runtime::micros().saturating_add(in_micros(self.registry.config().journal.context_age.0));
        let shut = Entry { key: shut_key(&agent, context_id), value: "shut".into(), expires, is_listed: false };
        let transaction = Transaction { puts: vec![shut], ..Transaction::default() };
        self.cluster.store_of_detached().commit(&transaction).await.map(drop)
    }

    /// An agent has the same conversations under all its names, and each name has its own `approvers` and turns.
    fn under_each_name(&self, agent: &Agent) -> Vec<Arc<Agent>> {
        self.registry.names_of(&agent.name).iter().map(|name| self.registry.get(name)).collect()
    }

    async fn check_nothing_waits(&self, agent: &Agent, context_id: &str, own_id: &str) -> Result<()> {
        let filter = &turns_in(agent, context_id);
        let others = || async move {
            let turns = self.with_earlier_questions(self.cluster.list(filter).await?.whole()?, filter).await?;
            Ok(turns.into_iter().filter(|turn| turn.id() != own_id).collect())
        };
        // An erasure shuts the context before it removes the turn, so one of the two is seen.
        let Some((turn, doubt)) = turn_in_doubt(agent, others).await? else {
            return self.check_not_shut(agent, context_id).await;
        };
        let message = format!(
            "only its `approvers` may write in this conversation now: delegation {} {}",
            turn.id(),
            doubt.explanation()
        );
        Err(Error::new(Reason::PermissionDenied, message).with("delegation_id", turn.id()))
    }

    async fn check_not_shut(&self, agent: &Agent, context_id: &str) -> Result<()> {
        if self.cluster.store_of_detached().entry(&shut_key(agent, context_id)).await?.is_none() {
            return Ok(());
        }
        let message = "only its `approvers` may write in this conversation: work was erased whose task the agent had \
                       not canceled; begin a new conversation";
        Err(Error::new(Reason::PermissionDenied, message))
    }

    async fn check_nothing_revoked_waits(&self, agent: &Agent, context_id: &str) -> Result<()> {
        if !agent.keeps_tasks() {
            return Ok(());
        }
        let filter = &turns_in(agent, context_id);
        let revoked = || async move {
            let late = |_| Err(Error::new(Reason::JournalUnavailable, "the journal does not answer"));
            let asked = match agent.config.approvers.is_empty() {
                false => self.questions_among(filter).await?,
                // Attached calls go on while the store is away, with what memory knows.
                true => match timeout(PATIENCE, self.questions_among(filter)).await.unwrap_or_else(late) {
                    Ok(asked) => asked,
                    Err(_) => self.cluster.keeping(false).store().list(filter).await?,
                },
            };
            Ok(asked.into_iter().filter(is_revoked).collect())
        };
        let Some((turn, doubt)) = turn_in_doubt(agent, revoked).await? else { return Ok(()) };
        let message = format!(
            "nothing was sent, since it could pass for the answer to a question that {}: delegation {} {}",
            what_closed(&turn.closing().unwrap_or_default()),
            turn.id(),
            doubt.explanation()
        );
        Err(Error::new(Reason::QuestionClosed, message).with("delegation_id", turn.id()))
    }
}
