//! Where a chat stands after a reply, and who may go on from there. No I/O.

use prost::Message;

use super::transcript::Transcript;
use crate::proto::{Decision, DelegateRequest, Outcome};

/// A bookmark has only ids, but an agent chooses them.
const LARGEST: usize = 32 << 10;

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Bookmark {
    /// The delegation that gave the reply.
    #[prost(string, tag = "1")]
    pub(super) turn_id: String,
    #[prost(string, tag = "2")]
    pub(super) context_id: String,
    /// Set if the reply was a question.
    #[prost(string, tag = "3")]
    pub(super) task_id: String,
    /// The calls that wait for approval.
    #[prost(string, repeated, tag = "4")]
    pub(super) call_ids: Vec<String>,
    /// The request that went on from here.
    #[prost(string, tag = "5")]
    taken_by: String,
    /// Several chats came to the same words, so it is not known which of them goes on.
    #[prost(bool, tag = "6")]
    is_ambiguous: bool,
    /// When a chat last came here. It changes once an hour, so that a common opening is kept without a write for each.
    #[prost(int64, tag = "7")]
    hour: i64,
}

impl Bookmark {
    pub(super) fn after(turn_id: &str, outcome: &Outcome) -> Bookmark {
        let waiting = outcome.input_request.iter().flat_map(|request| &request.approvals);
        let bookmark = Bookmark {
            turn_id: turn_id.to_owned(),
            context_id: outcome.context_id.clone(),
            task_id: if outcome.state().is_question() { outcome.task_id.clone() } else { String::new() },
            call_ids: waiting.map(|call| call.id.clone()).collect(),
            ..Bookmark::default()
        };
        if bookmark.encoded_len() > LARGEST {
            Bookmark { turn_id: bookmark.turn_id, ..Bookmark::default() }
        } else {
            bookmark
        }
    }

    /// Whether the agent has anything to go on with.
    pub(super) fn leads_anywhere(&self) -> bool {
        !self.context_id.is_empty() || !self.task_id.is_empty()
    }

    /// The id of the question that the reply asked.
    pub(crate) fn question_id(&self) -> Option<&str> {
        (!self.task_id.is_empty()).then_some(self.turn_id.as_str())
    }

    pub(crate) fn awaits_approval(&self) -> bool {
        !self.call_ids.is_empty()
    }

    pub(crate) fn forget_question(&mut self) {
        self.task_id.clear();
        self.call_ids.clear();
    }

    pub(crate) fn decision(&self, approve: bool, reason: String) -> Decision {
        Decision { approve, reason, call_ids: self.call_ids.clone() }
    }

    /// Makes `request` go on from here.
    pub(crate) fn address(&self, request: &mut DelegateRequest) {
        (request.context_id, request.task_id) = (self.context_id.clone(), self.task_id.clone());
    }

    /// Makes `request` go on from here with what is new in `transcript`.
    pub(crate) fn continue_with(&self, transcript: Transcript, request: &mut DelegateRequest) {
        self.address(request);
        match transcript.verdict().filter(|_| self.awaits_approval()) {
            Some(approve) => request.decision = Some(self.decision(approve, String::new())),
            None => transcript.write(request, false),
        }
    }

    /// Another reply has brought a chat to this bookmark's words.
    ///
    /// A chat that has gone on from here can come back, when its user asks for another answer. So its place goes to a
    /// later chat only if both are known to be one person's.
    pub(super) fn arrive(&mut self, new: &Bookmark, is_one_person: bool, hour: i64) {
        if self.turn_id.is_empty() || (self.turn_id != new.turn_id && is_one_person && !self.taken_by.is_empty()) {
            *self = Bookmark { is_ambiguous: self.is_ambiguous, ..new.clone() };
        } else if self.turn_id != new.turn_id {
            self.is_ambiguous = true;
        }
        self.hour = hour;
    }

    /// Whether `request` may go on from here. Only one may, and its repeats.
    pub(super) fn take(&mut self, request: &str) -> bool {
        if self.taken_by.is_empty() && !self.is_ambiguous && self.leads_anywhere() {
            self.taken_by = request.to_owned();
        }
        self.taken_by == request
    }

    /// `request` did not reach the agent.
    pub(super) fn give_back(&mut self, request: &str) {
        if self.taken_by == request {
            self.taken_by.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reached_by(turns: &[&str]) -> Bookmark {
        let mut bookmark = Bookmark::default();
        turns.iter().for_each(|turn| arrive(&mut bookmark, turn, false));
        bookmark
    }

    fn arrive(bookmark: &mut Bookmark, turn: &str, is_one_person: bool) {
        let outcome = Outcome { context_id: turn.into(), ..Outcome::default() };
        bookmark.arrive(&Bookmark::after(turn, &outcome), is_one_person, 0);
    }

    #[test]
    fn one_request_goes_on_from_a_reply_unless_it_gives_its_place_back() {
        let mut bookmark = reached_by(&["a", "a"]);
        assert_eq!([bookmark.take("1"), bookmark.take("2"), bookmark.take("1")], [true, false, true]);
        bookmark.give_back("2");
        assert!(!bookmark.take("2"));
        bookmark.give_back("1");
        assert!(bookmark.take("2"));
    }

    #[test]
    fn nobody_goes_on_from_words_that_no_chat_or_two_chats_came_to() {
        assert!(!reached_by(&[]).take("1"));
        assert!(!reached_by(&["a", "b"]).take("1"));
        let mut bookmark = reached_by(&["a"]);
        assert!(bookmark.take("1"));
        arrive(&mut bookmark, "b", false);
        bookmark.give_back("1");
        assert!(!bookmark.take("2"));
    }

    #[test]
    fn a_named_user_may_have_the_same_chat_again() {
        let mut bookmark = reached_by(&["a"]);
        assert!(bookmark.take("1"));
        arrive(&mut bookmark, "b", true);
        assert!(bookmark.take("2"));
        assert_eq!(bookmark.context_id, "b");
    }
}
