//! What an A2A client sees of one turn: its events in, A2A updates out. No I/O.
//!
//! All text comes from the events' activities and never from the agent's parts. So the artifacts' text adds up to the
//! outcome's, and holds no notice, thinking or sub-agent's word, whatever shape the agent gave them.

mod artifacts;
mod fold;
mod spend;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::mem;
use std::sync::Arc;

use prost_types::Timestamp;

use self::artifacts::{Artifacts, Written, is_content};
pub(super) use self::fold::Fold;
pub(super) use self::spend::SpendReports;
use crate::agents::a2a::extension;
use crate::payload::Shared;
use crate::proto::activity::Kind as Did;
use crate::proto::event::Kind;
use crate::proto::{
    Activity, ArtifactUpdate, Channel, Event, Message, Outcome, Part, Role, State, StatusUpdate, TaskStatus, Update,
};
use crate::timeline::{Conventions, STATUS_DATA, approval_request, is_approval_request};

/// How much a client is shown.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Audience {
    /// The agent's answer and progress.
    Plain,
    /// Also its tool activity and thinking, in the lanes extension.
    Activity,
    /// Also its sub-agents.
    Lanes,
}

/// One turn, as one client sees it.
pub(super) struct View {
    task_id: String,
    context_id: String,
    /// Keeps the artifact ids of a follow-up turn apart from those before it.
    suffix: String,
    audience: Audience,
    conventions: Arc<Conventions>,
    main: Artifacts,
    lanes: HashMap<String, Artifacts>,
    open_lanes: HashSet<String>,
    /// The lane events that the client was told of.
    reports: Vec<Event>,
    state: State,
    /// The files and data that came with the agent's closing status.
    closing: Vec<Part>,
    has_messages: bool,
    has_artifacts: bool,
    /// Whether or not this client is shown them.
    has_lanes: bool,
    spend: Option<SpendReports>,
}

impl View {
    pub(super) fn new(
        task_id: &str,
        context_id: &str,
        follow_up: Option<&str>,
        audience: Audience,
        conventions: Arc<Conventions>,
    ) -> View {
        let suffix = follow_up.map(|turn| format!(".{turn}")).unwrap_or_default();
        View {
            task_id: task_id.into(),
            context_id: context_id.into(),
            main: Artifacts::new(suffix.clone()),
            suffix,
            audience,
            conventions,
            reports: Vec::new(),
            lanes: HashMap::new(),
            open_lanes: HashSet::new(),
            state: State::Submitted,
            closing: Vec::new(),
            has_messages: false,
            has_artifacts: false,
            has_lanes: false,
            spend: None,
        }
    }

    /// A client of the lanes extension is told what is spent.
    pub(super) fn reporting(self, spend: SpendReports) -> View {
        View { spend: Some(spend).filter(|_| self.audience != Audience::Plain), ..self }
    }

    pub(super) fn has_settled(&self) -> bool {
        self.state.is_settled()
    }

    /// Whether there is nothing more to show. Only background lanes outlive the outcome.
    pub(super) fn is_over(&self) -> bool {
        self.has_settled() && self.open_lanes.is_empty()
    }

    /// Whether the agent answered with a message, and made no task of it.
    pub(super) fn is_plain_reply(&self) -> bool {
        self.state == State::Completed && self.has_messages && !self.has_artifacts
    }

    /// Whether a client of any audience may be shown an artifact of this turn.
    pub(super) fn may_show_artifacts(&self) -> bool {
        self.has_lanes || self.main.has_begun()
    }

    /// Tells a client that comes late of the lanes so far, which a snapshot has no place for.
    pub(super) fn recap(&self) -> Vec<Update> {
        self.reports.iter().filter_map(|event| self.report(event)).collect()
    }

    /// Takes an event, and copies only those of its long fields that a client is shown.
    pub(super) fn take_shared(&mut self, mut event: Shared<Event>, out: &mut Vec<Update>) {
        if let Some(Kind::Outcome(outcome)) = &mut event.message.kind {
            outcome.text = String::new();
            outcome.artifacts.iter_mut().filter(|it| it.artifact_id != STATUS_DATA).for_each(|it| it.parts.clear());
        }
        self.take(event.into_whole(), out);
    }

    fn take(&mut self, event: Event, out: &mut Vec<Update>) {
        if !self.spend.as_mut().is_some_and(|spend| spend.take(&event)) {
            return self.show(event, out);
        }
        let moment = Event { time: event.time, ..Event::default() };
        self.show(event, out);
        // The closing status has a report of its own, and nothing may follow the last update.
        if !self.is_over()
            && let Some(spend) = self.spend.as_mut().filter(|spend| spend.is_due())
        {
            let (metadata, state) = (spend.report(None), if self.has_settled() { self.state } else { State::Working });
            out.push(Update::Status(Box::new(StatusUpdate {
                metadata,
                ..self.status(&moment, "", state, Vec::new())
            })));
        }
    }

    fn show(&mut self, mut event: Event, out: &mut Vec<Update>) {
        if let Some(Kind::Lane(lane)) = &event.kind {
            self.has_lanes = true;
            if let Some(report) = self.report(&event) {
                match lane.state().is_settled() {
                    true => self.open_lanes.remove(&lane.id),
                    false => self.open_lanes.insert(lane.id.clone()),
                };
                out.push(report);
                self.reports.push(Event { activities: Vec::new(), ..event.clone() });
            }
            event.kind = None;
        }
        let in_main = event.lane_id.is_empty();
        self.has_lanes |= !in_main;
        if (in_main && self.has_settled()) || (!in_main && self.audience != Audience::Lanes) {
            return;
        }
        let (mut said, written) = self.sort(mem::take(&mut event.activities));
        let (mut chunks, mut outcome) = (Vec::new(), None);
        let begins = in_main
            && self.state == State::Submitted
            && !matches!(event.kind, None | Some(Kind::Handoff(_) | Kind::Outcome(_)));
        match event.kind.take() {
            Some(Kind::ArtifactUpdate(mut update)) => {
                self.has_artifacts |= in_main;
                update.artifact.iter_mut().for_each(|artifact| self.keep_own(in_main, &mut artifact.parts));
                self.artifacts(&event).update(update, written, &mut chunks);
            }
            Some(Kind::Task(mut task)) => {
                self.has_artifacts |= in_main && !task.artifacts.is_empty();
                task.artifacts.iter_mut().for_each(|artifact| self.keep_own(in_main, &mut artifact.parts));
                self.keep_closing(in_main, task.status);
                self.artifacts(&event).snapshot(task.artifacts, written, &mut chunks);
            }
            Some(Kind::Message(message)) => {
                self.has_messages |= in_main;
                let others = self.content_of(in_main, Some(message));
                self.artifacts(&event).loose(written, others, &mut chunks);
            }
            Some(Kind::StatusUpdate(update)) => {
                said.extend(self.keep_closing(in_main, update.status));
                self.artifacts(&event).loose(written, Vec::new(), &mut chunks);
            }
            Some(Kind::Outcome(ended)) => {
                self.artifacts(&event).close(&ended.artifacts, written, &mut chunks);
                outcome = Some(ended).filter(|_| in_main);
            }
            _ => self.artifacts(&event).loose(written, Vec::new(), &mut chunks),
        }
        if begins {
            self.state = State::Working;
        }
        if begins || !said.is_empty() {
            out.push(Update::Status(Box::new(self.status(&event, &event.lane_id, State::Working, said))));
        }
        out.extend(chunks.into_iter().map(|chunk| self.chunk(&event.lane_id, chunk)));
        if let Some(outcome) = outcome {
            out.push(self.settle(&event, *outcome));
        }
    }

    /// Splits activities into the parts of a working status, and what they add to the answer.
    fn sort(&self, activities: Vec<Activity>) -> (Vec<Part>, Written) {
        let (mut said, mut written) = (Vec::new(), Written::default());
        for did in activities.into_iter().filter_map(|activity| activity.kind) {
            match did {
                Did::Text(text) if text.channel() == Channel::Answer => written.add(text),
                Did::Text(text) if text.channel() == Channel::Status => said.push(Part::text(text.text)),
                _ if self.audience == Audience::Plain => {}
                Did::Text(text) => said.push(extension::thinking(&text.text)),
                Did::ToolCall(call) => said.push(extension::tool_call(&call)),
                Did::ToolResult(result) => said.push(extension::tool_result(&result)),
            }
        }
        (said, written)
    }

    fn artifacts(&mut self, event: &Event) -> &mut Artifacts {
        match event.lane_id.as_str() {
            "" => &mut self.main,
            lane => self.lanes.entry(lane.into()).or_insert_with(|| Artifacts::new(format!("{}.{lane}", self.suffix))),
        }
    }

    /// Drops the parts that are reports, or a sub-agent's.
    fn keep_own(&self, in_main: bool, parts: &mut Vec<Part>) {
        parts.retain_mut(|part| {
            let names_lane = self.conventions.names_lane(part);
            let own = part.content.is_some() && !self.conventions.is_report(part) && !(in_main && names_lane);
            if names_lane {
                // The update names the lane, by the id that it has here.
                part.metadata.clear();
            }
            own
        });
    }

    /// The agent's files and data in a message.
    fn content_of(&self, in_main: bool, message: Option<Message>) -> Vec<Part> {
        let mut parts = message.filter(|message| message.role() != Role::User).unwrap_or_default().parts;
        parts.retain(is_content);
        self.keep_own(in_main, &mut parts);
        parts
    }

    /// Holds a closing status's files and data for the outcome, and returns those of any other.
    fn keep_closing(&mut self, in_main: bool, status: Option<TaskStatus>) -> Vec<Part> {
        let closes = status.as_ref().is_some_and(|status| status.state().is_settled());
        let mut parts = self.content_of(in_main, status.and_then(|status| status.message));
        if in_main {
            self.closing = if closes { mem::take(&mut parts) } else { Vec::new() };
        }
        parts
    }

    /// The update that tells of a lane's opening or settling, if the client may know of it.
    fn report(&self, event: &Event) -> Option<Update> {
        let Some(Kind::Lane(lane)) = &event.kind else { return None };
        // A client that saw the call which spawned a background lane waits to hear of its end.
        let awaited = lane.background && lane.parent_id.is_empty() && lane.id == lane.tool_call_id;
        if self.audience != Audience::Lanes && !(self.audience == Audience::Activity && awaited) {
            return None;
        }
        // A lane is opened by its parent, and settles itself.
        let speaker = if lane.state().is_settled() { &lane.id } else { &lane.parent_id };
        let state = if speaker.is_empty() && self.has_settled() { self.state } else { State::Working };
        Some(Update::Status(Box::new(self.status(event, speaker, state, vec![extension::lane(lane)]))))
    }

    fn settle(&mut self, event: &Event, outcome: Outcome) -> Update {
        self.state = if outcome.state().is_settled() { outcome.state() } else { State::Failed };
        let why = outcome.error.map(|error| error.message).unwrap_or_default();
        let words = [outcome.question, why].into_iter().find(|words| !words.is_empty());
        // A question goes on with all its files and data, in which a client may know the framework's own shapes.
        if let Some(request) = outcome.input_request {
            self.closing = request.message.unwrap_or_default().parts;
            self.closing.retain(|part| part.content.is_some() && is_content(part));
            if !request.approvals.is_empty() {
                self.closing.retain(|part| !is_approval_request(part));
                self.closing.push(approval_request(&request.approvals));
            }
        }
        let parts = words.map(Part::text).into_iter().chain(self.closing.drain(..)).collect();
        let metadata = match &mut self.spend {
            Some(spend) => spend.report(outcome.usage),
            None => outcome.usage.map(extension::usage).unwrap_or_default(),
        };
        Update::Status(Box::new(StatusUpdate {
            metadata,
            r#final: self.is_over(),
            ..self.status(event, "", self.state, parts)
        }))
    }

    fn status(&self, event: &Event, lane: &str, state: State, parts: Vec<Part>) -> StatusUpdate {
        let extended = self.audience != Audience::Plain
            && !state.is_settled()
            && (!lane.is_empty() || parts.iter().any(|part| part.as_text().is_none()));
        let message = (!parts.is_empty()).then(|| Message {
            message_id: format!(
                "{}.{}{}",
                event.delegation_id,
                event.sequence,
                if state.is_settled() { ".end" } else { "" }
            ),
            context_id: self.context_id.clone(),
            task_id: self.task_id.clone(),
            role: Role::Agent.into(),
            parts,
            extensions: extended.then(|| extension::URI.to_owned()).into_iter().collect(),
            ..Message::default()
        });
        StatusUpdate {
            task_id: self.task_id.clone(),
            context_id: self.context_id.clone(),
            status: Some(status_at(state, message, event.time)),
            metadata: extension::metadata(lane),
            r#final: false,
        }
    }

    fn chunk(&self, lane: &str, mut chunk: ArtifactUpdate) -> Update {
        (chunk.task_id, chunk.context_id) = (self.task_id.clone(), self.context_id.clone());
        // On the artifact too, since a snapshot keeps nothing of the update.
        if let Some(artifact) = chunk.artifact.as_mut().filter(|_| !lane.is_empty()) {
            chunk.metadata = extension::metadata(lane);
            artifact.metadata = chunk.metadata.clone();
        }
        Update::Artifact(Box::new(chunk))
    }
}

/// A status, timed to the millisecond as A2A asks.
pub(super) fn status_at(state: State, message: Option<Message>, time: Option<Timestamp>) -> TaskStatus {
    let timestamp = time.map(|time| Timestamp { nanos: time.nanos - time.nanos % 1_000_000, ..time });
    TaskStatus { state: state.into(), message, timestamp }
}
