//! What is kept of a question. It is closed without a write of its record, by any replica. This is a stored format:
//! never reuse or renumber a tag.

use bytes::Bytes;
use prost::Message as _;

use super::Record;
use crate::proto::{QuestionState, Resolution};

/// Why a question is no longer open in this store.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Closing {
    /// Unspecified in memory once the durable store has the question, and is the one to ask.
    #[prost(enumeration = "QuestionState", tag = "1")]
    pub(crate) state: i32,
    #[prost(message, optional, tag = "2")]
    pub(crate) resolution: Option<Resolution>,
    /// The answer may yet turn out not to have reached the agent.
    #[prost(bool, tag = "3")]
    pub(crate) is_tentative: bool,
    /// Tells this closing from any other, and keeps its encoding from being empty.
    #[prost(fixed64, required, tag = "4")]
    pub(crate) nonce: u64,
}

/// Who answered a question.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Answerer {
    #[prost(string, tag = "1")]
    pub(crate) caller: String,
    #[prost(string, tag = "2")]
    pub(crate) user: String,
}

/// What became of the message of a turn that answers a question, if the agent was never heard to take it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
#[repr(i32)]
pub(crate) enum Undelivered {
    /// It arrived, or may have.
    No = 0,
    /// It provably did not run.
    Unsent = 1,
    /// An error came back in place of a first event, so only the task itself can tell.
    Refused = 2,
}

impl Record {
    /// Whether it has put a question in the inbox, open or not.
    pub(crate) fn has_asked(&self) -> bool {
        self.question_expiry != 0
    }

    /// A closing that cannot be read still closes.
    pub(crate) fn closing(&self) -> Option<Closing> {
        let unreadable = |_| Closing { state: QuestionState::Answered.into(), ..Closing::default() };
        (!self.closed_by.is_empty()).then(|| Closing::decode(self.closed_by.clone()).unwrap_or_else(unreadable))
    }

    /// Whether this is memory's copy of a question whose state is in the durable store.
    pub(crate) fn has_moved_its_question(&self) -> bool {
        self.closing().is_some_and(|closing| closing.state() == QuestionState::Unspecified)
    }

    /// Shows the encoded [`Closing`] that a store keeps beside it, which is empty if there is none.
    pub(crate) fn show_closing(&mut self, closing: Bytes) {
        self.closed_by = closing;
        let (open, closing) =
            (if self.has_asked() { QuestionState::Open } else { QuestionState::Unspecified }, self.closing());
        self.delegation.set_question_state(closing.as_ref().map_or(open, Closing::state));
        self.delegation.resolution = closing.and_then(|closing| closing.resolution);
    }
}
