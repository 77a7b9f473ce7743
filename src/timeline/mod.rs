//! What an agent's events mean: text, tool calls, lanes and the outcome.
//!
//! The timeline is a pure state machine, with no I/O and no clock of its own.

mod artifact;
mod calls;
mod changes;
mod children;
mod conventions;
mod earlier;
mod fingerprint;
mod frameworks;
mod lanes;
mod notice;
mod object;
mod outcome;
mod output;
mod question;
mod replay;
mod request;
mod seen;
mod signals;
mod snapshot;
mod tally;
mod task;
#[cfg(any(test, fuzzing))]
pub(crate) mod tests;
mod text;
mod update;
mod usage;

use std::sync::Arc;

use prost_types::Timestamp;

use self::calls::Calls;
use self::children::Children;
pub(crate) use self::conventions::Conventions;
use self::earlier::Earlier;
pub(crate) use self::fingerprint::{fingerprint, message_fingerprint};
use self::frameworks::Recognised;
pub(crate) use self::frameworks::baton::{approval_request, decision_in, decision_in_words, is_approval_request};
pub(crate) use self::frameworks::framework_of_card;
#[cfg(any(test, fuzzing))]
pub use self::frameworks::fuzz::frameworks as fuzz_frameworks;
pub(crate) use self::frameworks::langgraph::{interrupts_in_thread, is_interrupt, lacks_interrupts};
use self::lanes::Lanes;
use self::output::{Numbering, Output};
pub(crate) use self::question::{decision_parts, long_arguments};
use self::request::Request;
use self::seen::Seen;
pub(crate) use self::tally::{SPEND_KEY, Tally};
use self::task::AgentTask;
pub(crate) use self::text::STATUS_DATA;

use crate::config::{Limits, Size};
use crate::error::Error;
use crate::payload::LargeFields;
use crate::proto::{self, Event, Handoff, Lane, Message, Outcome, State, Task, Update, event::Kind};

/// True in a task's metadata if its tool calls and lanes have spans in the client's trace already.
pub(crate) const TRACED_KEY: &str = "baton.traced";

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
#[cfg_attr(any(test, fuzzing), derive(Clone))]
#[allow(clippy::large_enum_variant, reason = "an input is moved only once")]
pub(crate) enum Input {
    Handoff(Handoff),
    /// The task as it stood before a follow-up message was sent. It gives no event. After a restart it comes again,
    /// before the events are replayed.
    Earlier(Box<Task>),
    /// An event from the agent, or a snapshot that was polled or that opens a resumed stream. A snapshot gives an event
    /// for each thing that is new in it, and so may give none.
    Update(Update),
    /// An event that could not be read.
    Malformed,
    /// The stream gave this error, and is about to end.
    StreamFailed(Error),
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
    /// The agent has answered in bare messages, with no task. More may come; a clean end completes the turn. Or it
    /// has given a verdict that one more event may add to, and any end of the stream gives the outcome.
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

/// What one delegation's inputs have added up to so far.
///
/// All of it can be rebuilt from the turn, the earlier task and the events, apart from the count of skipped events. An
/// input that gives no event must therefore change nothing else.
pub(crate) struct Timeline {
    agent: String,
    conventions: Arc<Conventions>,
    answer_size: Size,
    request: Request,
    earlier: Earlier,

    numbering: Numbering,
    skipped: u32,
    task: AgentTask,
    framework: Recognised,
    seen: Seen,
    tally: Tally,
    calls: Calls,
    lanes: Lanes,
    children: Children,
    is_traced_by_agent: bool,
    outcome: Option<Box<Outcome>>,
    /// What a very large outcome and its event have stand-ins for.
    large: LargeFields,
}

impl Timeline {
    pub(crate) fn new(turn: Turn<'_>) -> Self {
        Timeline {
            agent: turn.agent.into(),
            conventions: turn.conventions,
            answer_size: turn.limits.answer_size,
            request: Request::of(turn.message),
            earlier: Earlier::default(),
            numbering: Numbering::of(turn.delegation_id),
            skipped: 0,
            task: AgentTask::asked_by(turn.message),
            framework: Recognised::default(),
            seen: Seen::default(),
            tally: Tally::default(),
            calls: Calls::default(),
            lanes: Lanes::new(turn.limits.lanes),
            children: Children::default(),
            is_traced_by_agent: false,
            outcome: None,
            large: LargeFields::default(),
        }
    }

    /// Whether the agent has said that it draws the spans of its own tool calls and lanes.
    pub(crate) fn is_traced_by_agent(&self) -> bool {
        self.is_traced_by_agent
    }

    /// Gives a new timeline its prices.
    pub(crate) fn with_tally(self, tally: Tally) -> Self {
        Timeline { tally, ..self }
    }

    pub(crate) fn tally(&self) -> &Tally {
        &self.tally
    }

    /// Takes one input, and appends the events that it gives, numbered and stamped with `now`.
    pub(crate) fn step(&mut self, input: Input, now: Timestamp, events: &mut Vec<Event>) {
        let need = self.need();
        if need == Need::Nothing {
            return;
        }
        let first = events.len();
        let out = &mut Output::new(events);
        let has_fetched = (need == Need::Fetch || self.task.awaits_sequel())
            && matches!(input, Input::Fetched(_) | Input::Update(Update::Task(_)));
        match input {
            Input::Handoff(handoff) => out.announce("", Kind::Handoff(handoff)),
            Input::Earlier(task) => self.earlier = Earlier::of(&task),
            Input::Update(Update::Task(task)) | Input::Fetched(Some(task)) => self.take_snapshot(task, out),
            Input::Update(update) => self.take_update(update, out),
            Input::Malformed => self.skipped = self.skipped.saturating_add(1),
            Input::StreamFailed(error) => self.take_stream_error(&error, out),
            Input::StreamEnded { clean } => self.end_stream(clean, out),
            Input::Fetched(None) => {}
            Input::Broken(error) => self.stop(State::Failed, proto::Error::from(&error), out),
            Input::Canceled(why) => self.stop(State::Canceled, proto::Error::canceled(why), out),
            Input::ChildJoined(child) => self.join(child, out),
            Input::ChildEvent(event) => self.take_child_event(event, out),
            Input::ChildEnded(id) => {
                if let Some(child) = self.lanes.find(&id) {
                    self.cut_off(child, State::Failed, out);
                }
            }
        }
        self.conclude(has_fetched, out);
        self.numbering.stamp(&mut events[first..], now);
    }

    /// Makes `sequence + 1` the number of the next event.
    pub(crate) fn continue_after(&mut self, sequence: u64) {
        self.numbering.continue_after(sequence);
    }

    /// Malformed events leave no event behind, so after a replay their count is put back with this.
    pub(crate) fn restore_skipped(&mut self, count: u32) {
        self.skipped = count;
    }

    pub(crate) fn skipped(&self) -> u32 {
        self.skipped
    }

    pub(crate) fn need(&self) -> Need {
        match (&self.outcome, self.task.verdict()) {
            (None, None) if self.task.is_only_messages() => Need::EndOfStream,
            (None, None) => Need::Task,
            (None, Some(_)) if self.task.awaits_sequel() => Need::EndOfStream,
            (None, Some(_)) => Need::Fetch,
            _ if self.lanes.any_open_on_stream() => Need::Lanes,
            _ if self.lanes.any_open() => Need::Children,
            _ => Need::Nothing,
        }
    }

    /// Submitted, working, or the outcome's state.
    pub(crate) fn state(&self) -> State {
        match &self.outcome {
            Some(outcome) => outcome.state(),
            None if self.task.is_working() => State::Working,
            None => State::Submitted,
        }
    }

    /// Whether the agent itself has ended the turn, so that there is no task to cancel.
    pub(crate) fn agent_has_settled(&self) -> bool {
        self.task.verdict().is_some()
    }

    /// Empty until known.
    pub(crate) fn task_id(&self) -> &str {
        self.task.id()
    }

    /// Empty until known.
    pub(crate) fn context_id(&self) -> &str {
        self.task.context_id()
    }

    /// Every lane, in the order that they opened.
    pub(crate) fn lanes(&self) -> impl Iterator<Item = &Lane> {
        self.lanes.iter()
    }

    /// About how many bytes it holds: what its lanes have assembled, and what it remembers beside that.
    pub(crate) fn size(&self) -> usize {
        self.lanes.size() + self.lanes.status_data_size() + self.calls.size()
    }

    pub(crate) fn large(&self) -> &LargeFields {
        &self.large
    }

    /// The outcome, with its files whole. It may have stand-ins for [`large`](Self::large).
    pub(crate) fn outcome(&self) -> Option<&Outcome> {
        self.outcome.as_deref()
    }

    /// The children that have a lane still open, each with the sequence of the last of its events that was taken.
    pub(crate) fn open_children(&self) -> Vec<(String, u64)> {
        self.children.iter().map(|(child, taken)| (self.lanes[child].lane.id.clone(), taken)).collect()
    }

    /// Whether a sub-agent on the agent's own stream is at work.
    pub(crate) fn has_lane_on_stream(&self) -> bool {
        self.lanes.any_open_on_stream()
    }

    /// Whether a child that the outcome would cut off has yet to give its own outcome.
    pub(crate) fn awaits_foreground_child(&self) -> bool {
        self.outcome.is_none() && self.foreground_children().next().is_some()
    }
}

/// Cuts an id or a name that is to be remembered to a length that no honest one reaches.
fn clip(text: &str) -> &str {
    &text[..text.floor_char_boundary(1024)]
}
