//! An answer's way: it closes its question tentatively, and for good once the agent is heard to have it. If it provably
//! did not arrive, the question opens again. A job sees to one or the other if the gateway dies in between.

use std::cmp::Reverse;
use std::time::Duration;

use tokio::time::timeout;

use super::{Asked, Questions, closed, jobs, rights, unknown_question};
use crate::agents::Agent;
use crate::caller::Caller;
use crate::error::{Error, Reason, Result};
use crate::journal::{Answerer, Closing, Filter, Record, Undelivered};
use crate::outbox::CancelTask;
use crate::proto::part::Content;
use crate::proto::{Decision, DelegateRequest, Part, QuestionState, Resolution, State};
use crate::runtime;
use crate::telemetry::refused;

/// How many of a task's or a context's latest turns are searched for a question.
pub(super) const TURNS: u32 = 32;
/// How much of an answer is kept with its question.
const ANSWER_BYTES: usize = 1024;
/// How long the turn that carries an answer may take to reach the store.
pub(super) const ARRIVAL: Duration = Duration::from_secs(10);
/// How long a caller waits to learn whether an earlier answer arrived.
pub(super) const INQUIRY: Duration = Duration::from_millis(1500);

fn cut(text: &str) -> String {
    text[..text.floor_char_boundary(ANSWER_BYTES)].to_owned()
}

fn contents(parts: &[Part]) -> impl Iterator<Item = &Option<Content>> {
    parts.iter().map(|part| &part.content)
}

/// The closing for the turn that carries an answer. Its record must have no stand-ins.
fn tentative(answer: &Record) -> Closing {
    let Answerer { caller, user } = answer.answerer.clone().unwrap_or_default();
    let request = answer.delegation.request.as_ref();
    let words = request.and_then(|it| {
        [&*it.text].into_iter().chain(it.parts.iter().filter_map(|it| it.as_text())).find(|it| !it.is_empty())
    });
    let decision = request.and_then(|request| request.decision.as_ref());
    let resolution = Resolution {
        time: answer.delegation.create_time,
        caller,
        user,
        delegation_id: answer.id().to_owned(),
        text: cut(words.unwrap_or_default()),
        decision: decision.map(|it| Decision { approve: it.approve, reason: cut(&it.reason), call_ids: Vec::new() }),
    };
    let state = QuestionState::Answered.into();
    Closing { state, resolution: Some(resolution), is_tentative: true, nonce: runtime::random() }
}

/// The closing of a question, if that is this answer's.
fn closing_by(asked: &Asked, answer_id: &str) -> Option<Closing> {
    asked.turn.closing().filter(|closing| closing.resolution.as_ref().is_some_and(|it| it.delegation_id == answer_id))
}

/// The first release kept no closings, so only a later turn of its task, among `turns`, tells that it had an answer.
pub(super) fn had_answer_in_first_release(asked: &Record, turns: &[Record]) -> bool {
    let is_answer = |later: &Record| {
        let it = &later.delegation;
        it.task_id == asked.delegation.task_id
            && later.position() > asked.position()
            && it.question_id.is_empty()
            && Error::ending(it).is_none()
    };
    !asked.has_asked() && turns.iter().any(is_answer)
}

impl Questions {
    /// The question that a request answers, if it answers one: the one with `id`, or else the latest of its task. Fails
    /// unless the caller may answer it.
    pub(crate) async fn answered_by(
        &self,
        caller: &Caller,
        agent: &Agent,
        request: &DelegateRequest,
        id: &str,
    ) -> Result<Option<Asked>> {
        let approvers = &agent.config.approvers;
        let turns_of = |task_id: &str| Filter {
            agent: agent.name.clone(),
            task_id: task_id.to_owned(),
            limit: TURNS,
            ..Filter::default()
        };
        let asked = if !id.is_empty() {
            Some(self.find(id).await?.ok_or_else(|| unknown_question(id))?)
        } else {
            let is_known = |turn: &Record| rights::is_in_its_tree(caller, turn) || approvers.contains(&caller.name);
            self.latest_of_task(&turns_of(&request.task_id), is_known).await?
        };
        let Some(Asked { turn, .. }) = &asked else { return Ok(None) };
        if !rights::may_answer(caller, turn, approvers) {
            return Err(refused(caller, rights::not_an_approver(caller, turn)));
        }
        // Its task may be asking something else by now.
        let task_id = &turn.delegation.task_id;
        if !id.is_empty()
            && !turn.has_asked()
            && !task_id.is_empty()
            && had_answer_in_first_release(turn, &self.cluster.list_stored(&turns_of(task_id)).await?)
        {
            return Err(closed(turn, &Closing { state: QuestionState::Answered.into(), ..Closing::default() }));
        }
        Ok(asked)
    }

    /// The latest of these turns that have ended by asking, newest first.
    pub(super) async fn questions_among(&self, turns: &Filter) -> Result<Vec<Record>> {
        let [input, auth] =
            [State::InputRequired, State::AuthRequired].map(|state| Filter { state: state.into(), ..turns.clone() });
        let (mut asked, more) =
            futures_util::try_join!(self.cluster.list_stored(&input), self.cluster.list_stored(&auth))?;
        asked.extend(more);
        asked.sort_by_cached_key(|turn| Reverse(turn.position()));
        Ok(asked)
    }

    /// Adds to the `latest` of these turns the questions that a run of later turns has pushed out of sight.
    pub(super) async fn with_earlier_questions(&self, mut latest: Vec<Record>, turns: &Filter) -> Result<Vec<Record>> {
        if let Some(last) = latest.get(TURNS as usize - 1) {
            let earlier = Filter { before: Some(last.position()), ..turns.clone() };
            latest.extend(self.questions_among(&earlier).await?);
        }
        Ok(latest)
    }

    async fn latest_of_task(&self, turns: &Filter, is_known: impl Fn(&Record) -> bool) -> Result<Option<Asked>> {
        let mut found = self.cluster.keeping(false).store().list(turns).await?;
        // No other gateway can have gone on from a question that only this one's memory has.
        if !found.first().is_some_and(|turn| turn.has_asked() && !turn.has_moved_its_question()) {
            found = self.with_earlier_questions(self.cluster.list_stored(turns).await?, turns).await?;
        }
        found.retain(is_known);
        let asked = match found.iter().find(|turn| turn.delegation.state().is_question()) {
            Some(asked) if !had_answer_in_first_release(asked, &found) => self.find(asked.id()).await?,
            _ => None,
        };
        // Retention removes a question before the turn that answered it.
        let is_answer =
            |turn: &&Record| !turn.delegation.question_id.is_empty() && turn.undelivered() == Undelivered::No;
        match found.first().filter(is_answer) {
            Some(answer) if asked.is_none() => {
                Err(closed(answer, &Closing { state: QuestionState::Answered.into(), ..Closing::default() }))
            }
            _ => Ok(asked),
        }
    }

    /// Closes the question for this turn, which may then send its answer. A turn does it again just before it sends, in
    /// case it was so slow that it was given up for lost. Fails with `Reason::QuestionClosed`.
    pub(crate) async fn claim(&self, answer: &Record) -> Result<()> {
        let (id, closing) = (&answer.delegation.question_id, tentative(answer));
        loop {
            let asked = match self.find(id).await? {
                Some(asked) if closing_by(&asked, answer.id()).is_some() => asked,
                Some(_) => self.find_open(id).await?,
                // It has been removed, so no other answer can find it.
                None => return Ok(()),
            };
            if asked.turn.closed_by.is_empty() && (1..=runtime::micros()).contains(&asked.turn.question_expiry) {
                self.abandon(id, QuestionState::Expired, None).await?;
                return Err(closed(
                    &asked.turn,
                    &Closing { state: QuestionState::Expired.into(), ..Closing::default() },
                ));
            }
            if self.swap(&asked, Some(&closing), &[jobs::review_job(&asked.turn, answer.id())]).await? {
                return Ok(());
            }
        }
    }

    /// Draws the consequence of what became of an answer's message.
    pub(crate) async fn conclude(&self, answer: &Record) -> Result<()> {
        let Some(asked) = self.find(&answer.delegation.question_id).await? else { return Ok(()) };
        let closing = match closing_by(&asked, answer.id()) {
            // A store that has failed over may have lost it.
            None if asked.turn.closed_by.is_empty() && answer.undelivered() == Undelivered::No => tentative(answer),
            Some(closing) if closing.is_tentative => closing,
            _ => return Ok(()),
        };
        self.settle(&asked, closing, answer.undelivered(), &answer.message_id).await
    }

    /// The same for a tentative answer whose turn may be anywhere, or nowhere. Fails while that is too early to tell.
    pub(super) async fn review(&self, asked: &Asked) -> Result<()> {
        let Some(closing) = asked.turn.closing().filter(|closing| closing.is_tentative) else { return Ok(()) };
        let Resolution { delegation_id, time, .. } = closing.resolution.clone().unwrap_or_default();
        match self.cluster.find_latest_summary(&delegation_id).await? {
            Some((answer, _)) if answer.delegation.outcome.is_some() => {
                self.settle(asked, closing, answer.undelivered(), &answer.message_id).await
            }
            None if runtime::since(time) >= ARRIVAL => {
                // It may have been sent, and its record lost in a failover.
                let has_task = self.registry.get(&asked.turn.delegation.agent).keeps_tasks();
                self.settle(asked, closing, if has_task { Undelivered::Refused } else { Undelivered::Unsent }, "").await
            }
            Some((answer, _)) if answer.delegation.state() == State::Working => {
                self.settle(asked, closing, Undelivered::No, "").await
            }
            _ => Err(Error::new(Reason::DeliveryUnknown, "the answer is still on its way")),
        }
    }

    async fn settle(&self, asked: &Asked, closing: Closing, undelivered: Undelivered, message_id: &str) -> Result<()> {
        let is_open = match undelivered {
            Undelivered::No => false,
            Undelivered::Unsent => true,
            Undelivered::Refused => self.still_waits(&asked.turn, message_id).await?,
        };
        let is_swapped = match is_open {
            true => self.swap(asked, None, &[]).await?,
            // The agent may be at work on it, and nobody follows.
            false if undelivered == Undelivered::Refused => self.close(asked, closing, self.cancels_of(asked)).await?,
            false => self.close(asked, closing, Vec::new()).await?,
        };
        is_swapped
            .then_some(())
            .ok_or_else(|| Error::new(Reason::DeliveryUnknown, "the question has changed meanwhile"))
    }

    /// Whether the task shows that it asks what it asked, and has not had this message.
    async fn still_waits(&self, turn: &Record, message_id: &str) -> Result<bool> {
        let agent = self.registry.get(&turn.delegation.agent);
        let headers = self.outbox.vault().open_headers(&agent, &turn.kept_headers);
        let router = CancelTask::of(turn, true).router(&self.registry, agent, headers);
        let slow = |_| Err(Error::new(Reason::AgentUnavailable, "it did not give the task in time"));
        let task = match timeout(ARRIVAL, router.get(&turn.delegation.task_id)).await.unwrap_or_else(slow) {
            Err(error) if matches!(error.reason(), Reason::TaskNotFound | Reason::AgentUnsupported) => {
                return Ok(false);
            }
            task => task?,
        };
        let whole = self.cluster.find(turn.id()).await?.and_then(|(turn, _)| turn.delegation.outcome);
        let asked = whole.and_then(|outcome| outcome.input_request?.message).unwrap_or_default().parts;
        let status = task.status.unwrap_or_default();
        let is_same =
            status.message.as_ref().is_none_or(|asks| asked.is_empty() || contents(&asks.parts).eq(contents(&asked)));
        let has_message = !message_id.is_empty() && task.history.iter().any(|said| said.message_id == message_id);
        Ok(status.state().is_question() && is_same && !has_message)
    }

    /// Whether the question has opened again after this answer. It waits only briefly to know.
    pub(in crate::conversation) async fn has_reopened(&self, id: &str, answer_id: &str) -> bool {
        let mut changes = self.changes(id);
        let known = async {
            while let Ok(Some(asked)) = self.find(id).await {
                match closing_by(&asked, answer_id) {
                    Some(closing) if closing.is_tentative => changes.next().await,
                    closing => return closing.is_none(),
                }
            }
            false
        };
        timeout(INQUIRY, known).await.unwrap_or(false)
    }
}
