//! Small questions that the generated messages can answer about themselves.

use super::{
    Decision, Delegation, Error, Event, InputRequest, Outcome, Part, Question, QuestionState, State, event::Kind,
    part::Content,
};

impl State {
    /// Whether the turn is over: the work has ended, or waits for the caller.
    pub fn is_settled(self) -> bool {
        !matches!(self, State::Unspecified | State::Submitted | State::Working)
    }

    /// Whether the agent waits for the caller, and the task can go on.
    pub(crate) fn is_question(self) -> bool {
        matches!(self, State::InputRequired | State::AuthRequired)
    }

    /// The state as A2A 0.x and people spell it: `input-required`.
    pub(crate) fn label(self) -> &'static str {
        match self {
            State::Unspecified => "unknown",
            State::Submitted => "submitted",
            State::Working => "working",
            State::Completed => "completed",
            State::Failed => "failed",
            State::Canceled => "canceled",
            State::InputRequired => "input-required",
            State::Rejected => "rejected",
            State::AuthRequired => "auth-required",
        }
    }
}

impl Part {
    /// A part that holds text.
    pub fn text(text: impl Into<String>) -> Self {
        Part { content: Some(Content::Text(text.into())), ..Part::default() }
    }

    /// A part that holds structured data, given as JSON text.
    pub fn data(json: impl Into<String>) -> Self {
        Part { content: Some(Content::Data(json.into())), ..Part::default() }
    }

    /// The part's text, if it is a text part.
    pub fn as_text(&self) -> Option<&str> {
        match &self.content {
            Some(Content::Text(text)) => Some(text),
            _ => None,
        }
    }
}

impl Event {
    /// The delegation's own outcome, if this event carries it. A sub-agent's outcome does not count.
    pub fn outcome(&self) -> Option<&Outcome> {
        match &self.kind {
            Some(Kind::Outcome(outcome)) if self.lane_id.is_empty() => Some(outcome),
            _ => None,
        }
    }
}

impl InputRequest {
    /// A decision about the calls that wait here, and about no later ones.
    pub(crate) fn decide(&self, approve: bool, reason: String) -> Decision {
        Decision { approve, reason, call_ids: self.approvals.iter().map(|call| call.id.clone()).collect() }
    }
}

impl Outcome {
    /// Whether it asks for an approval.
    pub(crate) fn is_approval(&self) -> bool {
        self.input_request.as_ref().is_some_and(|request| !request.approvals.is_empty())
    }
}

impl Error {
    /// Why work was canceled, which is no failure and so has no code.
    pub(crate) fn canceled(why: impl Into<String>) -> Error {
        Error { code: 0, reason: "CANCELED".into(), message: why.into() }
    }
}

impl Question {
    /// Whether it asks for an approval.
    pub(crate) fn is_approval(&self) -> bool {
        self.input_request.as_ref().is_some_and(|request| !request.approvals.is_empty())
    }

    /// The question with which the delegation `id` ended, as far as its outcome tells.
    pub(crate) fn ending(id: &str, outcome: &Outcome) -> Option<Question> {
        outcome.state().is_question().then(|| Question {
            id: id.to_owned(),
            question: outcome.question.clone(),
            input_request: outcome.input_request.clone(),
            state: outcome.state,
            task_id: outcome.task_id.clone(),
            context_id: outcome.context_id.clone(),
            ..Question::default()
        })
    }
}

impl Delegation {
    /// The id of the turn that carries the answer to its question.
    pub(crate) fn next_turn(&self) -> Option<&str> {
        self.resolution.as_ref().map(|resolution| resolution.delegation_id.as_str()).filter(|id| !id.is_empty())
    }

    /// How its question was closed, if it was, in words that follow "its question".
    pub(crate) fn closed_question(&self) -> Option<&'static str> {
        match self.question_state() {
            QuestionState::Answered => Some("has been answered"),
            QuestionState::Withdrawn => Some("was withdrawn"),
            QuestionState::Expired => Some("has expired"),
            QuestionState::Open | QuestionState::Unspecified => None,
        }
    }
}

impl Event {
    /// The id of the question that it brings: that for which the call waits, or that with which a lane ends.
    pub(crate) fn question_id(&self) -> Option<&str> {
        match self.kind.as_ref()? {
            Kind::Question(question) => Some(&question.id),
            // The lane of a nested delegation has an id that ends with that delegation's.
            Kind::Outcome(outcome) if outcome.state().is_question() => {
                self.lane_id.get(self.lane_id.len().checked_sub(uuid::fmt::Hyphenated::LENGTH)?..)
            }
            _ => None,
        }
    }
}
