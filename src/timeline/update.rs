//! Reads one of the agent's events: which lane it speaks for, and what each of its parts means there.

use std::borrow::Cow;

use super::conventions::{Purpose, Signal};
use super::fingerprint::message_fingerprint;
use super::lanes::MAIN;
use super::object::Object;
use super::output::Output;
use super::text::{Chunk, Delivery, show};
use super::{Need, Timeline, clip};
use crate::proto::{Artifact, Channel, Message, Part, Role, State, TaskStatus, Update, part::Content};

/// Where a message stands, which decides what its text is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Setting {
    Working,
    /// Outside any status.
    Bare,
    Closing(State),
}

/// The metadata of an event and of the message or artifact in it, and the parts of that.
struct Layers<'a> {
    outer: Object<'a>,
    inner: Object<'a>,
    parts: &'a [Part],
}

impl<'a> Layers<'a> {
    #[inline]
    fn of(update: &'a Update) -> Self {
        fn of(message: Option<&Message>) -> (&str, &[Part]) {
            message.map_or(("", &[]), |message| (&message.metadata, &message.parts))
        }
        let (outer, (inner, parts)): (&str, (&str, &[Part])) = match update {
            Update::Task(task) => (&task.metadata, of(None)),
            Update::Status(update) => {
                (&update.metadata, of(update.status.as_ref().and_then(|status| status.message.as_ref())))
            }
            Update::Artifact(update) => {
                let artifact = update.artifact.as_ref();
                (&update.metadata, artifact.map_or(of(None), |artifact| (&artifact.metadata, &artifact.parts)))
            }
            Update::Message(message) => ("", of(Some(message))),
        };
        Layers { outer: Object::of(outer), inner: Object::of(inner), parts }
    }
}

impl Timeline {
    pub(super) fn take_update(&mut self, update: Update, out: &mut Output<'_>) {
        let Some((home, signal)) = self.read_metadata(&update, out) else { return };
        if home == MAIN {
            self.task.learn_ids(&update);
            if !self.task.exists() && self.conventions.reads_frameworks() {
                self.framework.note_task(self.task.id(), self.task.context_id());
            }
        }
        out.reserve(&self.lanes[home].lane.id);
        if let Some(signal) = signal {
            self.take_signal(home, signal, false, out);
        }
        match &update {
            Update::Task(task) => {
                self.read_snapshot(home, task, out);
                self.task.stop_waiting();
            }
            Update::Status(update) => {
                let working = TaskStatus { state: State::Working.into(), ..TaskStatus::default() };
                let status = update.status.as_ref().unwrap_or(&working);
                let setting =
                    if status.state().is_settled() { Setting::Closing(status.state()) } else { Setting::Working };
                let words = status.message.as_ref().map(|message| self.read_message(home, message, setting, out));
                let had_verdict = self.task.verdict().is_some();
                self.take_status(home, status, words.unwrap_or_default());
                if !had_verdict && self.outcome.is_none() {
                    self.task.await_sequel(self.framework.habits().ends_with_task);
                }
            }
            Update::Artifact(update) => {
                if let Some(artifact) = &update.artifact {
                    let chunk = if update.append { Chunk::Append } else { Chunk::Replace };
                    if home == MAIN && !update.append && artifact.parts.iter().any(|part| part.as_text() != Some("")) {
                        self.earlier.forget_artifact(&artifact.artifact_id);
                    }
                    self.read_parts(home, artifact, &artifact.parts, (chunk, update.last_chunk), None, out);
                }
                if home == MAIN {
                    self.task.note_work();
                }
            }
            Update::Message(message) => {
                self.read_message(home, message, Setting::Bare, out);
                if home == MAIN && message.role() != Role::User {
                    self.task.note_bare_message();
                }
            }
        }
        out.fill(update.into());
        self.lanes.end_update(out);
    }

    /// Notes any token usage, and returns the lane that the event speaks for and what its metadata signals there. None
    /// if there is no room for that lane.
    fn read_metadata(&mut self, update: &Update, out: &mut Output<'_>) -> Option<(usize, Option<Signal<'static>>)> {
        // The Python SDK merges each event's metadata into its task's, so only another task can name a lane.
        if matches!(update, Update::Task(task) if !self.task.exists() || task.id == self.task.id()) {
            return Some((MAIN, None));
        }
        let layers = Layers::of(update);
        let (named, Layers { outer, inner, .. }) = (self.lane_in(&layers), &layers);
        if self.conventions.reads_frameworks() {
            [outer, inner].into_iter().for_each(|metadata| self.framework.note_metadata(metadata));
        }
        let signal = self.framework.read_event(outer);
        let home = match (named, update) {
            (Some(id), _) => self.lane_named(&id, out)?,
            // Only an artifact's first chunk need name its lane.
            (None, Update::Artifact(update)) if update.append && self.lanes.hold_artifacts() => update
                .artifact
                .as_ref()
                .and_then(|artifact| self.lanes.holder_of(&artifact.artifact_id))
                .unwrap_or(MAIN),
            (None, _) if update.state().is_some_and(State::is_settled) => MAIN,
            (None, _) => self.speaker_of(signal.as_ref()),
        };
        self.tally.own.read(outer, inner, home == MAIN && update.state().is_some_and(State::is_settled));
        Some((home, signal))
    }

    /// The lane that an event names: in its own metadata, in that of what it carries, or in all of its parts.
    #[inline]
    fn lane_in<'a>(&self, layers: &Layers<'a>) -> Option<Cow<'a, str>> {
        self.conventions.lane(&layers.inner).or_else(|| self.conventions.lane(&layers.outer)).or_else(|| {
            let mut named = layers.parts.iter().map(|part| self.conventions.lane(&Object::of(&part.metadata)));
            named.next()?.filter(|first| named.all(|other| other.as_ref() == Some(first)))
        })
    }

    pub(super) fn names_lane(&self, update: &Update) -> bool {
        self.lane_in(&Layers::of(update)).is_some()
    }

    /// Reads a message's parts, and returns the lane's own text if the message closes its work.
    pub(super) fn read_message(
        &mut self,
        home: usize,
        message: &Message,
        setting: Setting,
        out: &mut Output<'_>,
    ) -> String {
        let fingerprint = message_fingerprint(message);
        self.seen.add(fingerprint);
        if self.request.is(message) {
            return String::new();
        }
        // Anthropic's format gives tool results the user's role, so only the content of such a message is passed over.
        let is_agents = message.role() != Role::User;
        self.seen.last_spoken = is_agents.then_some((home, fingerprint));
        let id = clip(&message.message_id);
        let mut words = Cow::Borrowed("");
        let mut files = Vec::new();
        let is_thinking = is_agents && self.framework.marks_thinking(&message.metadata);
        for part in &message.parts {
            let metadata = Object::of(&part.metadata);
            let named = self.conventions.lane(&metadata);
            let Some(lane) = named.map_or(Some(home), |id| self.lane_named(&id, out)) else { continue };
            let notices = is_agents && (setting == Setting::Working || lane != home);
            match (self.conventions.signal(part, &metadata, notices), part.as_text()) {
                (Some(signal), _) => {
                    if !matches!(setting, Setting::Closing(_)) {
                        // Words that lead up to a call are commentary, even outside any status.
                        let setting = if matches!(signal, Signal::Call(_)) { Setting::Working } else { setting };
                        self.say(home, id, &std::mem::take(&mut words), setting, out);
                    }
                    self.take_signal(lane, signal, false, out);
                }
                _ if !is_agents => {}
                (None, Some(thought)) if is_thinking => {
                    self.take_signal(lane, Signal::Thinking(thought.into()), false, out)
                }
                (None, Some(text)) if lane != home => self.say(lane, id, text, Setting::Working, out),
                (None, Some(text)) if words.is_empty() => words = text.into(),
                (None, Some(text)) => words.to_mut().push_str(text),
                (None, None) => match (&part.content, setting) {
                    _ if lane != home => {}
                    // The outcome holds a question's message whole.
                    (_, Setting::Closing(state)) if state.is_question() => {}
                    (Some(Content::Data(_)), Setting::Working) => {
                        self.lanes.write(lane, out, |text, _| text.attach(part))
                    }
                    (None, Setting::Working) => {}
                    _ => files.push(part),
                },
            }
        }
        self.say(home, id, &words, setting, out);
        if !files.is_empty() {
            // A caller that waits for the outcome sees no message, so their files and data join the artifacts.
            let artifact = &Artifact { artifact_id: format!("message-{id}"), ..Artifact::default() };
            let delivery = Delivery {
                artifact,
                parts: &files,
                purpose: Purpose::Answer,
                chunk: Chunk::Attach,
                is_last: false,
                before_call: None,
            };
            self.lanes.write(home, out, |text, shown| text.deliver(delivery, shown));
        }
        if matches!(setting, Setting::Closing(_)) { words.into_owned() } else { String::new() }
    }

    pub(super) fn say(&mut self, lane: usize, message_id: &str, words: &str, setting: Setting, out: &mut Output<'_>) {
        if words.is_empty() {
            return;
        }
        let awaits_answer = lane == MAIN && self.need() == Need::Fetch;
        let restates = self.framework.habits().restates_status;
        self.lanes.write(lane, out, |text, shown| match setting {
            Setting::Working if restates => text.report_so_far(words, shown),
            Setting::Working => text.report(message_id, words, shown),
            Setting::Bare => text.tell(message_id, words, shown),
            Setting::Closing(State::Completed) => text.conclude(words, shown),
            // The task has completed, so any status text that is kept could stand in for its answer.
            Setting::Closing(_) if awaits_answer => show(words, Channel::Status, shown),
            Setting::Closing(_) => text.explain(words, shown),
        });
    }
}
