//! What a caller may do with questions: list, answer and withdraw them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use prost::Message as _;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use super::{Questions, rights, shown, unknown_question};
use crate::admission::{Admission, Origin, Wait};
use crate::caller::Caller;
use crate::error::{Error, Reason, Result};
use crate::journal::{Filter, Position, Record};
use crate::paging::{page_size, page_token, position_in};
use crate::payload::Shared;
use crate::proto::{
    AnswerQuestionRequest, DelegateRequest, Delegation, ListQuestionsRequest, ListQuestionsResponse, Question,
    QuestionState, State,
};
use crate::runtime;
use crate::telemetry::audit::audit;
use crate::telemetry::{OpenQuestions, refused};

/// How many open questions are read from a store at once, and at most for one page or one count.
const STRIDE: usize = 250;
const MOST_SCANNED: usize = 10_000;
/// A page takes no further question once it is this large.
const PAGE_BYTES: usize = 2 << 20;
/// How long a count for the metrics serves, and how long it may take.
const COUNT_LIFE: Duration = Duration::from_secs(1);

pub(crate) struct Inbox {
    questions: Arc<Questions>,
    admission: Arc<Admission>,
    counted: Mutex<(Option<Instant>, Vec<OpenQuestions>)>,
}

impl Inbox {
    pub(crate) fn new(questions: Arc<Questions>, admission: Arc<Admission>) -> Inbox {
        Inbox { questions, admission, counted: Mutex::default() }
    }

    /// The next open questions, newest first. Fewer than [`STRIDE`] means that there are no more.
    async fn open(&self, before: Option<&Position>) -> Result<Vec<Record>> {
        let cluster = &self.questions.cluster;
        let mut open = cluster.keeping(false).store().open_questions(before, STRIDE).await?;
        if let Some(store) = cluster.durable() {
            open.extend(store.open_questions(before, STRIDE).await?);
        }
        open.sort_by_cached_key(|turn| Reverse(turn.position()));
        open.dedup_by(|one, other| one.id() == other.id());
        open.truncate(STRIDE);
        Ok(open)
    }

    pub(crate) async fn list(&self, caller: &Caller, request: ListQuestionsRequest) -> Result<ListQuestionsResponse> {
        let (size, mut before) = (page_size(request.page_size, 50)?, position_in(&request.page_token)?);
        let (mut questions, mut bytes) = (Vec::new(), 0);
        'scan: for _ in 0..MOST_SCANNED / STRIDE {
            let open = self.open(before.as_ref()).await?;
            for turn in &open {
                let agent = &turn.delegation.agent;
                let is_wanted =
                    turn.delegation.state().is_question() && (request.agent.is_empty() || request.agent == *agent);
                if is_wanted && rights::may_answer(caller, turn, &self.questions.approvers(agent)) {
                    if questions.len() == size || bytes >= PAGE_BYTES {
                        break 'scan;
                    }
                    let whole = match self.questions.cluster.find(turn.id()).await {
                        // Its summary tells enough to withdraw it.
                        Err(error) if matches!(error.reason(), Reason::JournalDamaged | Reason::TooLarge) => {
                            Some(turn.clone())
                        }
                        found => found?.map(|(whole, _)| whole),
                    };
                    let question = whole.and_then(|whole| whole.delegation.outcome).map(|outcome| shown(turn, outcome));
                    bytes += question.as_ref().map_or(0, |question| question.encoded_len());
                    questions.extend(question);
                }
                before = Some(turn.position());
            }
            if open.len() < STRIDE {
                before = None;
                break;
            }
        }
        Ok(ListQuestionsResponse { questions, next_page_token: page_token(before.as_ref()) })
    }

    fn is_known(&self, caller: &Caller, turn: &Record) -> bool {
        turn.delegation.state().is_question()
            && rights::may_withdraw(caller, turn, &self.questions.approvers(&turn.delegation.agent))
    }

    async fn whole_id(&self, caller: &Caller, id: &str) -> Result<String> {
        self.questions.cluster.whole_id(id, Filter::default(), |turn| self.is_known(caller, turn)).await
    }

    /// The question with this id, if it is open and the caller may answer it, and whether a call waits for that.
    pub(crate) async fn get(&self, caller: &Caller, id: &str) -> Result<Option<(Question, bool)>> {
        let is_theirs = |turn: &Record| {
            turn.delegation.question_state() == QuestionState::Open
                && rights::may_answer(caller, turn, &self.questions.approvers(&turn.delegation.agent))
        };
        let Some(turn) = self.questions.find(id).await?.map(|asked| asked.turn).filter(is_theirs) else {
            return Ok(None);
        };
        let whole = self.questions.cluster.find(id).await?.and_then(|(whole, _)| whole.into_delegation().outcome);
        Ok(whole.map(|outcome| (shown(&turn, outcome), turn.is_awaited)))
    }

    /// The id of an open approval that the caller knows of, among the turns of this task or this context.
    pub(crate) async fn approval_in(
        &self,
        caller: &Caller,
        agent: &str,
        task_id: &str,
        context_id: &str,
    ) -> Result<Option<String>> {
        let approvers = self.questions.approvers(agent);
        let waits = |turn: &Record| {
            turn.delegation.question_state() == QuestionState::Open
                && turn.delegation.outcome.as_ref().is_some_and(|outcome| outcome.is_approval())
                && rights::may_withdraw(caller, turn, &approvers)
        };
        let asking = Filter {
            agent: agent.into(),
            state: State::InputRequired.into(),
            limit: STRIDE as u32,
            ..Filter::default()
        };
        for (task_id, context_id) in [(task_id, ""), ("", context_id)].into_iter().filter(|ids| *ids != ("", "")) {
            let turns = Filter { task_id: task_id.into(), context_id: context_id.into(), ..asking.clone() };
            for turn in self.questions.cluster.list_stored(&turns).await?.iter().filter(|turn| waits(turn)) {
                // Memory's copy of a question does not know that the durable store has closed it.
                if self.questions.find(turn.id()).await?.is_some_and(|asked| waits(&asked.turn)) {
                    return Ok(Some(turn.id().to_owned()));
                }
            }
        }
        Ok(None)
    }

    /// A question that the caller has nothing to do with is as unknown as one that never was.
    async fn find(&self, caller: &Caller, id: &str) -> Result<Record> {
        match self.questions.find(id).await? {
            Some(asked) if self.is_known(caller, &asked.turn) => Ok(asked.turn),
            Some(asked) if asked.turn.delegation.state().is_question() => {
                refused(caller, unknown_question(id).with("delegation_id", id));
                Err(unknown_question(id))
            }
            _ => Err(unknown_question(id)),
        }
    }

    pub(crate) async fn answer(&self, mut origin: Origin, answer: AnswerQuestionRequest) -> Result<Shared<Delegation>> {
        let AnswerQuestionRequest { id, text, parts, decision, request_id, user } = answer;
        if decision.is_none() && text.is_empty() && parts.is_empty() {
            return Err(Error::new(Reason::InvalidRequest, "there is no answer; set `text`, `parts` or `decision`"));
        }
        let id = self.whole_id(&origin.caller, &id).await?;
        let Delegation { agent, task_id, context_id, .. } = self.find(&origin.caller, &id).await?.delegation;

        if let Some(decision) = decision.as_ref().filter(|decision| !decision.call_ids.is_empty()) {
            self.check_calls(&id, &decision.call_ids).await?;
        }
        // The right to answer is all that it takes, since the turn is that of the caller whose work asked.
        origin.caller = Arc::new(Caller { agents: None, ..Caller::clone(&origin.caller) });
        origin.options.question_id = id;
        let turn = DelegateRequest { agent, task_id, context_id, detach: true, ..DelegateRequest::default() };
        let request = DelegateRequest { text, parts, decision, request_id, user, ..turn };
        Ok(self.admission.admit(origin, request, Wait::Record).await?.accepted.map(|it| *it).unwrap_or_default())
    }

    /// The turn checks this too, against the task itself, but only after the answer has been taken.
    async fn check_calls(&self, id: &str, call_ids: &[String]) -> Result<()> {
        let outcome = self.questions.cluster.find(id).await?.and_then(|(turn, _)| turn.delegation.outcome);
        let waiting = outcome.and_then(|outcome| outcome.input_request).unwrap_or_default().approvals;
        if waiting.iter().map(|call| &call.id).collect::<BTreeSet<_>>() == call_ids.iter().collect() {
            return Ok(());
        }
        let message = "the question is about other calls than the decision's `call_ids`; nothing was sent";
        Err(Error::new(Reason::InvalidRequest, message))
    }

    /// Returns the delegation that asked.
    pub(crate) async fn withdraw(&self, caller: &Caller, id: &str) -> Result<Delegation> {
        let id = &self.whole_id(caller, id).await?;
        self.find(caller, id).await?;
        self.questions.abandon(id, QuestionState::Withdrawn, Some(caller)).await?;
        audit!(caller, "withdraw", delegation_id = id);
        let turn = self.find(caller, id).await?;
        let is_visible = caller.may_see(&turn);
        let mut delegation = turn.into_delegation();
        if !is_visible {
            (delegation.request, delegation.outcome, delegation.lanes) = Default::default();
        }
        Ok(delegation)
    }

    /// Each agent's open questions, for the metrics. While the store does not answer, the last count serves.
    pub(crate) async fn count(&self) -> Vec<OpenQuestions> {
        let mut counted = self.counted.lock().await;
        if counted.0.is_none_or(|time| time.elapsed() > COUNT_LIFE) {
            if let Ok(Ok(count)) = timeout(COUNT_LIFE, self.count_afresh()).await {
                counted.1 = count;
            }
            counted.0 = Some(Instant::now());
        }
        counted.1.clone()
    }

    async fn count_afresh(&self) -> Result<Vec<OpenQuestions>> {
        let none = |agent: String| (agent.clone(), OpenQuestions { agent, count: 0, oldest: Duration::ZERO });
        let mut agents: BTreeMap<_, _> = self.questions.registry.names().into_iter().map(none).collect();
        let mut before = None;
        for _ in 0..MOST_SCANNED / STRIDE {
            let open = self.open(before.as_ref()).await?;
            for turn in &open {
                if let Some(agent) = agents.get_mut(&turn.delegation.agent) {
                    (agent.count, agent.oldest) = (agent.count + 1, agent.oldest.max(runtime::since(turn.asked_at)));
                }
            }
            before = open.get(STRIDE - 1).map(Record::position);
            if before.is_none() {
                break;
            }
        }
        Ok(agents.into_values().collect())
    }
}
