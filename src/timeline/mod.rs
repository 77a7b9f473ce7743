//! What an agent's events mean: text, tool calls, lanes and the outcome.
//!
//! The timeline is a pure state machine, with no I/O and no clock of its own.

use std::sync::Arc;

use prost_types::Timestamp;

use crate::config::{AgentConfig, Limits};
use crate::error::{Error, Result};
use crate::proto::{Event, Handoff, Lane, Message, Outcome, State, Task, Update};

/// How one agent's tool activity is recognised.
#[derive(Debug, Default)]
pub(crate) struct Conventions;

impl Conventions {
    pub(crate) fn new(_agent: &AgentConfig) -> Result<Self> {
        Ok(Conventions)
    }
}

/// What a timeline starts from.
pub(crate) struct Turn<'a> {
    pub(crate) delegation_id: &'a str,
    /// The agent's name, for error messages.
    pub(crate) agent: &'a str,
    /// What the caller said. A `task_id` in it makes this a follow-up turn.
    pub(crate) message: &'a Message,
    pub(crate) conventions: Arc<Conventions>,
    pub(crate) limits: &'a Limits,
}

/// Something that happened to a delegation.
#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "nearly every input is an update")]
pub(crate) enum Input {
    Handoff(Handoff),
    /// The task as it stood before a follow-up message was sent. It gives no event. After a restart it comes again,
    /// before the events are replayed.
    Earlier(Box<Task>),
    /// An event from the agent, or a snapshot that was polled or that opens a resumed stream.
    Update(Update),
    /// An event that could not be read.
    Malformed,
    /// The stream or reply has ended; `clean` if it was not cut. If the timeline still needs the task after this, the
    /// engine resumes or polls.
    StreamEnded {
        clean: bool,
    },
    /// The answer to [`Need::Fetch`], if one could be had.
    Fetched(Option<Box<Task>>),
    /// The handoff broke. Gives the outcome if there is none yet, and settles every lane.
    Broken(Error),
    /// The work was canceled, for the reason given. Gives the outcome if there is none yet, and settles every lane.
    Canceled(&'static str),
    /// A nested delegation has joined. It becomes a lane with its id.
    ChildJoined(Child),
    /// The next event of the child that its `delegation_id` names.
    ChildEvent(Event),
    /// No more events will come from this child. Whatever of it is still open has failed.
    ChildEnded(String),
}

/// A nested delegation.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Child {
    pub(crate) delegation_id: String,
    pub(crate) agent: String,
    pub(crate) tool_call_id: String,
    pub(crate) background: bool,
}

/// What the timeline is waiting for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Need {
    /// The task has not settled.
    Task,
    /// The agent has answered in bare messages, with no task. More may come; a clean end completes the turn.
    EndOfStream,
    /// The task completed with no answer, and should be fetched once more.
    Fetch,
    /// The outcome is out, and the agent's stream still carries background lanes.
    Lanes,
    /// The outcome is out, and only nested delegations are still running.
    Children,
    /// The outcome is out and every lane has settled. Further input gives no events.
    Nothing,
}

/// One delegation's story so far.
pub(crate) struct Timeline;

#[allow(unused_variables)]
impl Timeline {
    pub(crate) fn new(turn: Turn<'_>) -> Self {
        todo!()
    }

    /// Takes one input, and appends the events that it gives, numbered and stamped with `now`.
    pub(crate) fn step(&mut self, input: Input, now: Timestamp, events: &mut Vec<Event>) {
        todo!()
    }

    /// Takes back events that an earlier timeline gave. Each call holds the whole output of one or more steps, in order
    /// from the first. Afterwards this timeline goes on as that one would have.
    pub(crate) fn replay(&mut self, events: Vec<Event>) {
        todo!()
    }

    /// Malformed events leave no event behind, so after a replay their count is put back with this.
    pub(crate) fn restore_skipped(&mut self, count: u32) {
        todo!()
    }

    pub(crate) fn skipped(&self) -> u32 {
        todo!()
    }

    pub(crate) fn need(&self) -> Need {
        todo!()
    }

    /// Submitted, working, or the outcome's state.
    pub(crate) fn state(&self) -> State {
        todo!()
    }

    /// Whether the agent itself has ended the turn, so that there is no task to cancel.
    pub(crate) fn agent_has_settled(&self) -> bool {
        todo!()
    }

    /// Empty until known.
    pub(crate) fn task_id(&self) -> &str {
        todo!()
    }

    /// Empty until known.
    pub(crate) fn context_id(&self) -> &str {
        todo!()
    }

    /// Every lane, in the order that they opened.
    pub(crate) fn lanes(&self) -> impl Iterator<Item = &Lane> {
        std::iter::empty()
    }

    /// The outcome, with its files whole.
    pub(crate) fn outcome(&self) -> Option<&Outcome> {
        todo!()
    }

    /// The children that have a lane still open, each with the sequence of the last of its events that was taken.
    pub(crate) fn open_children(&self) -> Vec<(String, u64)> {
        todo!()
    }

    /// Whether a child that the outcome would cut off has yet to give its own outcome.
    pub(crate) fn awaits_foreground_child(&self) -> bool {
        todo!()
    }
}
