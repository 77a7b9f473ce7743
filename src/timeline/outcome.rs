//! How a turn ends: the agent's verdict is data, and a broken handoff is an error.

use super::Timeline;
use super::lanes::MAIN;
use super::output::Output;
use super::question::Asking;
use super::text::show;
use crate::error::{Error, Reason};
use crate::proto::{self, Artifact, Channel, InputRequest, Outcome, State, TaskStatus, event::Kind, part::Content};
use crate::spend::cost_text;

/// The size of an answer whose artifacts are shared, and not copied.
const SHARED_FROM: usize = 1 << 20;

impl Timeline {
    /// Takes the status that an event reports for a lane, or for the task.
    pub(super) fn take_status(&mut self, lane: usize, status: &TaskStatus, words: String) {
        if lane == MAIN {
            self.task.report(status, words);
        } else if status.state().is_settled() {
            self.lanes.settle_later(lane, status.state());
        }
    }

    /// Draws the consequences of a step. `has_fetched` is set once fetching the task again can add nothing.
    #[inline]
    pub(super) fn conclude(&mut self, has_fetched: bool, out: &mut Output<'_>) {
        if let Some(error) = self.limit_passed() {
            return self.end_everything(State::Failed, Some(proto::Error::from(&error.of_agent(&self.agent))), out);
        }
        if self.outcome.is_none() {
            let Some(state) = self.task.verdict().map(|verdict| verdict.state) else { return };
            if self.task.awaits_sequel() {
                return;
            }
            let lacks_answer = state == State::Completed && !self.lanes[MAIN].text.has_answer();
            if lacks_answer && !has_fetched && self.task.exists() && !self.task.id().is_empty() {
                return;
            }
            let cut_off: Vec<_> = match state {
                State::Canceled => self.children.iter().map(|(child, _)| child).collect(),
                _ => self.foreground_children().collect(),
            };
            for child in cut_off {
                self.cut_off(child, State::Canceled, out);
            }
            self.lanes.settle_each(out, |entry| {
                (entry.child.is_none() && (!entry.outlives_outcome || state == State::Canceled)).then_some(state)
            });
            self.give_outcome(state, None, out);
        }
        // Only background lanes keep the stream, so whatever else it has opened since the outcome ends with them.
        if self.lanes.any_open_on_stream() && !self.lanes.any_open_in_background() {
            self.lanes.settle_each(out, |entry| entry.child.is_none().then_some(State::Completed));
        }
    }

    pub(super) fn end_stream(&mut self, clean: bool, out: &mut Output<'_>) {
        if clean && self.task.verdict().is_none() && self.task.is_only_messages() {
            self.task.complete();
            self.conclude(true, out);
        } else if self.task.awaits_sequel() {
            self.task.stop_waiting();
            self.conclude(true, out);
        }
        if self.task.verdict().is_some() {
            self.lanes
                .settle_each(out, |entry| (entry.child.is_none() && entry.outlives_outcome).then_some(State::Failed));
        }
    }

    /// An error that the agent itself sends after a bare failure is the reason for that.
    pub(super) fn take_stream_error(&mut self, error: &Error, out: &mut Output<'_>) {
        use Reason::*;
        let is_agents =
            matches!(error.reason(), AgentError | AgentRefusedRequest | AgentRateLimited | AgentUnavailable);
        if is_agents && self.outcome.is_none() && self.task.explain(error.to_string()) {
            out.show("", |shown| show(&error.to_string(), Channel::Status, shown));
        }
    }

    /// Stops the work from outside. A verdict that only waited for the task to be fetched still stands.
    pub(super) fn stop(&mut self, state: State, error: proto::Error, out: &mut Output<'_>) {
        self.end_everything(state, self.task.verdict().is_none().then_some(error), out);
    }

    /// Settles every lane in this state, and gives the outcome if there is none: this error, or else the verdict.
    fn end_everything(&mut self, state: State, error: Option<proto::Error>, out: &mut Output<'_>) {
        self.lanes.settle_each(out, |_| Some(state));
        self.children.clear();
        if self.outcome.is_none() {
            let verdict = self.task.verdict().filter(|_| error.is_none());
            self.give_outcome(verdict.map_or(state, |verdict| verdict.state), error, out);
        }
    }

    fn limit_passed(&self) -> Option<Error> {
        if self.lanes.overflowed {
            let message = format!("it has more than {} lanes; raise limits.lanes to allow more", self.lanes.limit());
            return Some(Error::new(Reason::NestingLimit, message));
        }
        (self.lanes.size() > self.answer_size.0).then(|| {
            let message = format!("its answer is over {}; raise limits.answer_size to allow more", self.answer_size);
            Error::new(Reason::TooLarge, message)
        })
    }

    fn give_outcome(&mut self, state: State, error: Option<proto::Error>, out: &mut Output<'_>) {
        self.seal_answer(state, out);
        let (answer, mut artifacts) = self.answer_and_artifacts(out);
        if state.is_question() {
            self.large.restore(&mut artifacts);
        }
        let (question, input_request) = state.is_question().then(|| self.question(state, &artifacts, out)).unzip();
        self.share(&mut artifacts);
        let words = self.task.verdict().map(|verdict| verdict.words.as_str()).filter(|words| !words.is_empty());
        let verdict = |reason: &str, deed: &str| {
            let message =
                words.map_or_else(|| format!("agent {:?} {deed}, and gave no reason", self.agent), String::from);
            Some(proto::Error { code: 0, reason: reason.into(), message })
        };
        // The task of an internal agent is made up before the agent is reached.
        let is_unreachable = error.as_ref().is_some_and(|error| error.reason == Reason::AgentUnreachable.name());
        let has_reached_agent = (self.task.exists() || self.task.is_working()) && !is_unreachable;
        let outcome = Outcome {
            state: state.into(),
            text: answer,
            question: question.unwrap_or_default(),
            input_request,
            artifacts,
            error: error.or_else(|| match state {
                State::Failed => verdict("AGENT_FAILED", "failed"),
                State::Rejected => verdict("AGENT_REJECTED", "rejected the work"),
                State::Canceled => verdict("CANCELED", "canceled the work"),
                _ => None,
            }),
            skipped_events: self.skipped,
            usage: self.tally.own.meter.total(),
            task_id: self.task.id().into(),
            context_id: self.task.context_id().into(),
            cost: cost_text(self.tally.own.cost(has_reached_agent)),
        };
        self.tally.own.state(&outcome);
        let mut streamed = outcome.clone();
        for part in streamed.artifacts.iter_mut().flat_map(|artifact| &mut artifact.parts) {
            if let Some(Content::Raw(bytes)) = &mut part.content {
                *bytes = bytes::Bytes::new();
            }
        }
        out.announce("", Kind::Outcome(Box::new(streamed)));
        self.outcome = Some(Box::new(outcome));
    }

    pub(super) fn answer_and_artifacts(&mut self, out: &mut Output<'_>) -> (String, Vec<Artifact>) {
        let (mut assembled, large) = (Default::default(), &mut self.large);
        self.lanes.write(MAIN, out, |text, _| assembled = (text.share_answer(large), text.artifacts(large)));
        assembled
    }

    /// An outcome is copied for its event, its record and its caller.
    pub(super) fn share(&mut self, artifacts: &mut Vec<Artifact>) {
        if self.size() >= SHARED_FROM {
            self.large.take(artifacts);
        }
    }

    /// What the agent asks. Whatever of it the agent did not put in words is shown now.
    fn question(&self, state: State, artifacts: &[Artifact], out: &mut Output<'_>) -> (String, InputRequest) {
        let verdict = self.task.verdict();
        let asking =
            Asking { task_id: self.task.id(), message: verdict.and_then(|it| it.message.as_deref()), artifacts };
        let words = verdict.map_or("", |verdict| &verdict.words);
        let ((said, mut made), request) = asking.read(words, self.lanes[MAIN].text.latest_status());
        match (said.trim(), made.trim()) {
            ("", "") if state == State::AuthRequired => {
                made = "The agent needs a sign-in, and did not say where.".into()
            }
            ("", "") => made = "The agent needs more input, and did not say what.".into(),
            ("", _) | (_, "") => {}
            _ => made.insert(0, '\n'),
        }
        out.show("", |shown| show(&made, Channel::Status, shown));
        ([said, &made].concat(), request)
    }

    pub(super) fn seal_answer(&mut self, state: State, out: &mut Output<'_>) {
        self.task.stop_waiting();
        self.lanes.write(MAIN, out, |text, shown| {
            text.settle(state == State::Completed, shown);
            text.seal();
        });
    }
}
