//! What the engine asks of an agent, whatever its dialect.

use std::net::SocketAddr;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use http::HeaderMap;

use crate::error::{Error, Reason, Result};
use crate::memory::Claim;
use crate::net::{Affinity, SendGate};
use crate::payload::LargeFields;
use crate::proto::{Agent, Message, Task, Update};

/// One way of speaking to one endpoint. It holds what calls share, such as connections, the card and credentials, and
/// nothing that belongs to one delegation.
///
/// Errors do not name the agent; the engine adds that. Only connecting, fetching credentials or the card, and a ping
/// have deadlines of their own: the engine drops the future when its time is up. A connection that breaks once a
/// request may have been written is `Reason::StreamBroken`.
#[async_trait]
pub(crate) trait Transport: Send + Sync {
    /// The same for one of the addresses behind its URL's name, with a card and connections of its own.
    fn at(&self, address: SocketAddr) -> Arc<dyn Transport>;

    /// Finds the agent and describes it, without `name`. A failure is reported in `health` and `error`.
    async fn describe(&self) -> Agent;

    /// Like [`describe`](Self::describe), but it takes nothing on the card's word that a harmless request can test.
    async fn examine(&self) -> Agent {
        self.describe().await
    }

    /// Asks the agent something that takes no work, and waits a few seconds at most. Any error but one that says it is
    /// down is an answer too.
    async fn ping(&self) -> Result<()>;

    /// Does whatever must come before [`send`](Self::send) and cannot start any work, such as fetching the card.
    async fn prepare(&self) -> Result<()>;

    /// Makes sure of a connection, if `send` would tell of a failure to connect only among its events.
    async fn reach(&self) -> Result<()> {
        Ok(())
    }

    /// Sends the message, at most once. It tries another dialect or method only after a reply that proves that nothing
    /// ran. An agent that is not streamed from is asked to return at once.
    async fn send(&self, call: &CallContext, outgoing: &Outgoing) -> Result<Reply>;

    /// Follows a running task: a snapshot, then live events. `Reason::AgentUnsupported` where that cannot be relied on,
    /// as in every 0.x dialect, or where the task has ended.
    async fn subscribe(&self, call: &CallContext, task_id: &str) -> Result<Frames>;

    /// Fetches a task, with its artifacts and history.
    async fn get(&self, call: &CallContext, task_id: &str) -> Result<Task>;

    /// Takes out of an agent's message whatever the agent was sent in confidence.
    fn conceal(&self, call: &CallContext, message: &mut Message);

    /// Asks the agent to stop a task.
    async fn cancel(&self, call: &CallContext, task_id: &str) -> Result<()>;

    /// Looks for the task that a message started, when its reply was lost. `None` proves nothing.
    async fn find(&self, call: &CallContext, outgoing: &Outgoing) -> Result<Option<Task>>;

    /// Whether the agent says that it sends push notifications.
    async fn offers_push(&self) -> bool {
        false
    }

    /// Asks the agent to call back whenever a task changes, in place of any callback that it was given before.
    async fn ask_for_push(&self, _call: &CallContext, _task_id: &str, _callback: &Callback) -> Result<()> {
        Err(Error::new(Reason::AgentUnsupported, "it sends no push notifications"))
    }

    /// Whether the agent's host routes by conversation, so that [`CallContext::conversation`] must be set from the first
    /// message on. The engine then gives a message that has no `context_id` a new one.
    fn needs_conversation(&self) -> bool {
        false
    }

    /// Whether a task outlives its stream. If not, it can be neither resumed nor handed over, and dropping the stream
    /// cancels it.
    fn keeps_tasks(&self) -> bool {
        true
    }
}

/// What belongs to one delegation, and goes with each of its requests.
#[derive(Clone, Debug, Default)]
pub(crate) struct CallContext {
    /// Trace context, baggage, and headers passed on from the caller or added by a tool.
    pub(crate) headers: Arc<HeaderMap>,
    /// When the delegation's time is up, for bindings that can tell the agent.
    pub(crate) deadline: Option<tokio::time::Instant>,
    /// An opaque key, the same for every request of one caller's conversation, on any replica and after a restart. Two
    /// callers never share one. It may be empty unless the transport [needs it](Transport::needs_conversation).
    pub(crate) conversation: String,
    /// The delegation's memory, which grows for a large reply before that is read.
    pub(crate) memory: Option<Arc<Claim>>,
    /// The conversation's cookies and connections, which its router sets.
    pub(crate) affinity: Option<Arc<Affinity>>,
}

/// Where a task's push notifications go, and the secret that they must carry.
#[derive(Clone)]
pub(crate) struct Callback {
    pub(crate) url: String,
    pub(crate) token: String,
}

/// The message to send, with A2A's send options.
#[derive(Clone, Debug, Default)]
pub(crate) struct Outgoing {
    /// Where the client names the task, as in A2A 0.1, a new task takes this message's id.
    pub(crate) message: Message,
    /// What was said before, for an agent that keeps no tasks.
    pub(crate) history: Vec<Message>,
    /// Stream if the agent can. If false, only send.
    pub(crate) stream: bool,
    pub(crate) accepted_output_modes: Vec<String>,
    pub(crate) history_length: Option<i32>,
    /// JSON object, or empty: the request's metadata.
    pub(crate) metadata: String,
    pub(crate) gate: SendGate,
    /// The message's parts may have stand-ins for these.
    pub(crate) large: LargeFields,
}

impl Outgoing {
    /// With no stand-ins.
    pub(crate) fn whole(&self) -> std::borrow::Cow<'_, Outgoing> {
        let mut whole = std::borrow::Cow::Borrowed(self);
        if !self.large.is_empty() {
            let whole = whole.to_mut();
            std::mem::take(&mut whole.large).restore(&mut whole.message.parts);
        }
        whole
    }
}

/// What came back from sending a message.
pub(crate) struct Reply {
    pub(crate) frames: Frames,
    /// It is a stream, so stopping before the task settles is a break. A single reply may well say "working".
    pub(crate) streamed: bool,
}

/// An agent's events. Nothing follows an error: `Reason::StreamBroken` is a break, and any other is the agent's error
/// event or a limit.
pub(crate) type Frames = BoxStream<'static, Result<Frame>>;

/// One event from an agent.
#[derive(Debug, PartialEq)]
pub(crate) enum Frame {
    Update(Update),
    /// It could not be read.
    Malformed,
}

#[cfg(test)]
mod tests;
