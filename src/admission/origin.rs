//! Where a request comes from.

use std::sync::Arc;

use http::HeaderMap;
use tokio::time::Instant;

use crate::caller::Caller;
use crate::journal::TurnsBefore;
use crate::memory::Claim;
use crate::proto::Message;

/// What a door knows about a request, beside its body.
#[derive(Clone, Debug, Default)]
pub(crate) struct Origin {
    pub(crate) caller: Arc<Caller>,
    /// The request's headers: trace context, baggage, and those that an agent's config passes on.
    pub(crate) headers: HeaderMap,
    /// When the caller stops waiting.
    pub(crate) deadline: Option<Instant>,
    pub(crate) options: Options,
    /// The memory that the door has claimed for the request. The delegation goes on with it.
    pub(crate) claim: Option<Arc<Claim>>,
}

/// Choices that a door makes, and callers do not.
#[derive(Clone, Debug)]
pub(crate) struct Options {
    /// Give the handoff its event and its span.
    pub(crate) emit_handoff: bool,
    /// Stream from the agent if it can. If false, send and poll.
    pub(crate) stream: bool,
    /// Give the agent the caller's own parent token, if it has one. In a library, nobody could bring a new one back.
    pub(crate) inherit_token: bool,
    /// Become a lane of the parent whose token came with the request. If false, the token only counts toward
    /// `limits.depth`.
    pub(crate) join_parent: bool,
    /// A model wrote the message, so it cannot answer an approval.
    pub(crate) is_from_model: bool,
    /// Its client repeats it unasked, even after a restart. So with a request id it is stored, though it is attached.
    pub(crate) is_retried_unasked: bool,
    /// More headers for the agent. They are never stored.
    pub(crate) headers: HeaderMap,
    /// The A2A task that Baton serves and this delegation is a turn of.
    pub(crate) served_task_id: String,
    /// The ids in the message that began that turn, as its client gave them.
    pub(crate) served_message: Option<Message>,
    /// What that turn's record is to say of the earlier ones.
    pub(crate) turns_before: Option<TurnsBefore>,
    /// The door has just made up the request's context id, so the journal has nothing on it.
    pub(crate) begins_context: bool,
    /// The question that the request answers, where the door knows which.
    pub(crate) question_id: String,
}

impl Default for Options {
    fn default() -> Self {
        Options {
            emit_handoff: true,
            stream: true,
            inherit_token: false,
            join_parent: true,
            is_from_model: false,
            is_retried_unasked: false,
            headers: HeaderMap::new(),
            served_task_id: String::new(),
            served_message: None,
            turns_before: None,
            begins_context: false,
            question_id: String::new(),
        }
    }
}
