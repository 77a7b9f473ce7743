//! Reconciles a snapshot of the task with what is known, leaving no hole and no repeat.

use super::earlier::Earlier;
use super::fingerprint::message_fingerprint;
use super::lanes::MAIN;
use super::object::Object;
use super::output::Output;
use super::seen::Checklist;
use super::text::Chunk;
use super::update::Setting;
use super::{TRACED_KEY, Timeline, frameworks, usage};
use crate::proto::{Message, Role, State, Task, TaskStatus, Update};

/// This turn's messages in a snapshot, each with whether it has yet to be read.
pub(super) struct TurnMessages<'a> {
    pub(super) history: Vec<(&'a Message, bool)>,
    /// That of the status.
    pub(super) current: Option<(&'a Message, bool)>,
}

impl Timeline {
    pub(super) fn take_snapshot(&mut self, task: Box<Task>, out: &mut Output<'_>) {
        match self.changes_in(&task) {
            Some(updates) => updates.into_iter().for_each(|update| self.take_update(update, out)),
            None => self.take_update(Update::Task(task), out),
        }
        // No event follows from a snapshot, whatever it ends with.
        self.task.stop_waiting();
    }

    pub(super) fn read_snapshot(&mut self, home: usize, task: &Task, out: &mut Output<'_>) {
        let blank = TaskStatus::default();
        let status = task.status.as_ref().unwrap_or(&blank);
        let state = status.state();
        self.is_traced_by_agent |= home == MAIN && Object::of(&task.metadata).is_true(TRACED_KEY);
        if home == MAIN && self.request.is_follow_up && self.sort_out_earlier_turn(task, status) {
            return;
        }
        let mut checklist = self.seen.checklist();
        let TurnMessages { history, current } = self.turn_messages(task, &mut checklist);
        if !history.is_empty() {
            self.lanes.write(home, out, |text, _| text.note_history(state == State::Completed));
        }
        let (closing, working) = if state.is_settled() { (current, None) } else { (None, current) };
        for (message, _) in history.into_iter().chain(working).filter(|(_, is_new)| *is_new) {
            self.read_stored_message(home, message, Setting::Working, out);
        }
        for artifact in &task.artifacts {
            let parts = self.earlier.new_parts(artifact);
            let named = self.conventions.lane(&Object::of(&artifact.metadata));
            let lane = match named {
                _ if parts.is_empty() => None,
                Some(id) => self.lane_named(&id, out),
                None => Some(self.lanes.holder_of(&artifact.artifact_id).filter(|_| home == MAIN).unwrap_or(home)),
            };
            if let Some(lane) = lane {
                if !self.lanes[lane].text.describes(artifact)
                    && let Some(report) = usage::reported(&Object::of(&artifact.metadata))
                {
                    self.tally.own.meter.call(report);
                }
                self.read_parts(lane, artifact, parts, (Chunk::Snapshot, false), Some(&mut checklist), out);
            }
        }
        let words = match closing {
            Some((message, true)) => self.read_stored_message(home, message, Setting::Closing(state), out),
            Some((message, false)) => self.read_closing_again(home, message, state, out),
            None => String::new(),
        };
        if home == MAIN {
            let metadata = Object::of(&task.metadata);
            let report = usage::reported(&metadata);
            if !self.tally.own.read_remote(&metadata)
                && let Some(report) = report.filter(|_| state.is_settled() && report != self.earlier.usage)
            {
                self.tally.own.meter.close(report);
            }
        }
        self.take_status(home, status, words);
    }

    pub(super) fn turn_messages<'a>(&self, task: &'a Task, checklist: &mut Checklist) -> TurnMessages<'a> {
        let own_message = self.own_message_in(task);
        let asks = |message: &Message| {
            message.role() == Role::User && message.parts.iter().any(|part| part.as_text().is_some())
        };
        let turn_start = own_message.or_else(|| task.history.iter().rposition(asks)).map_or(0, |index| index + 1);
        let mut history = &task.history[turn_start..];
        let current = task.status.as_ref().and_then(|status| status.message.as_ref());
        let current = current.filter(|message| !self.is_stock_phrase(message, task, history));
        // The JavaScript SDK keeps the status's message in the history too.
        if let (Some((last, rest)), Some(current)) = (history.split_last(), current)
            && message_fingerprint(last) == message_fingerprint(current)
        {
            history = rest;
        }
        let messages: Vec<&Message> = history.iter().chain(current).collect();
        let is_new = self.find_new(&messages, own_message.is_some(), checklist);
        let mut history: Vec<_> = messages.into_iter().zip(is_new).collect();
        TurnMessages { current: history.pop_if(|_| current.is_some()), history }
    }

    /// Whether a status only says that the task is done, while its answer is in its history.
    fn is_stock_phrase(&self, message: &Message, task: &Task, history: &[Message]) -> bool {
        let [part] = &message.parts[..] else { return false };
        let is_stock = |words| frameworks::ALL.iter().any(|framework| framework.is_stock_phrase(words));
        let has_text = |said: &Message| said.role() != Role::User && said.parts.iter().any(|it| it.as_text().is_some());
        self.conventions.reads_frameworks()
            && task.artifacts.is_empty()
            && part.as_text().is_some_and(is_stock)
            && (self.framework.habits().restates_status || history.iter().any(has_text))
    }

    fn own_message_in(&self, task: &Task) -> Option<usize> {
        task.history.iter().rposition(|message| self.request.is(message))
    }

    /// Whether the snapshot shows, for the first time, that some artifacts are an earlier turn's.
    pub(super) fn reveals_earlier_artifacts(&self, task: &Task) -> bool {
        let older = || &task.artifacts[..self.first_own_artifact(task).unwrap_or(0)];
        self.request.is_follow_up
            && !self.earlier.is_known()
            && older().iter().any(|artifact| !self.earlier.has_artifact(artifact))
    }

    /// Artifacts are kept in order, so those ahead of this turn's first are older.
    fn first_own_artifact(&self, task: &Task) -> Option<usize> {
        task.artifacts.iter().position(|artifact| self.lanes.holder_of(&artifact.artifact_id).is_some())
    }

    /// Learns what it can of the earlier turn. True if the snapshot shows nothing but that turn.
    fn sort_out_earlier_turn(&mut self, task: &Task, status: &TaskStatus) -> bool {
        let own_message = self.own_message_in(task);
        let (before, after) = task.history.split_at(own_message.unwrap_or(task.history.len()));
        let has_replied = self.task.exists() || after.iter().any(|message| message.role() == Role::Agent);
        if self.earlier.is_known() {
            return !has_replied && status.state().is_settled() && self.earlier.has_status(status);
        }
        let is_opening = !self.task.exists() && self.earlier.is_first_snapshot();
        // A history that has the caller's message has the question before it too.
        let history_tells = own_message.is_some() && before.iter().any(|message| message.role() == Role::Agent);
        let asked_before = status.message.as_ref().map(message_fingerprint).is_some_and(|question| {
            own_message.is_some() && before.iter().any(|message| message_fingerprint(message) == question)
        });
        if !has_replied
            && status.state().is_question()
            && (asked_before || is_opening && !(history_tells && status.message.is_some()))
        {
            // Without the history's word for it, this may be a new question. If so it comes again, and counts then.
            if asked_before {
                self.earlier = Earlier::of(task);
            } else {
                task.artifacts.iter().for_each(|artifact| self.earlier.add_artifact(artifact));
            }
            return true;
        }
        let older = match self.first_own_artifact(task) {
            None if is_opening && !has_replied && !status.state().is_settled() => task.artifacts.len(),
            first => first.unwrap_or(0),
        };
        task.artifacts[..older].iter().for_each(|artifact| self.earlier.add_artifact(artifact));
        false
    }

    /// Which of a snapshot's messages have not been read.
    fn find_new(&self, messages: &[&Message], follow_own_message: bool, checklist: &mut Checklist) -> Vec<bool> {
        let mut utterances = self.framework.habits().restates_status.then(|| self.lanes[MAIN].text.utterances());
        let is_new = |message: &&Message| {
            let fingerprint = message_fingerprint(message);
            // With no id, a message after the caller's may only happen to read like an earlier one.
            let may_be_earlier = !follow_own_message || !message.message_id.is_empty();
            if may_be_earlier && self.earlier.has_message(fingerprint) {
                return false;
            }
            // Where the history has other ids than the stream, only the words tell what has been said.
            let was_said = utterances.as_mut().is_some_and(|said| {
                let words: Option<String> = message.parts.iter().map(|part| part.as_text()).collect();
                words.is_some_and(|words| said.check_off(super::fingerprint(&words, &[])))
            });
            !(checklist.check_off(fingerprint) || was_said)
        };
        let mut is_new: Vec<bool> = messages.iter().map(is_new).collect();
        if self.seen.has_forgotten() {
            let last_known = is_new.iter().rposition(|is_new| !is_new).unwrap_or(0);
            is_new[..last_known].fill(false);
        }
        is_new
    }

    fn read_stored_message(
        &mut self,
        home: usize,
        message: &Message,
        setting: Setting,
        out: &mut Output<'_>,
    ) -> String {
        let metadata = Object::of(&message.metadata);
        if let Some(report) = usage::reported(&metadata) {
            self.tally.own.meter.call(report);
        }
        match self.conventions.lane(&metadata).map(|id| self.lane_named(&id, out)) {
            None => self.read_message(home, message, setting, out),
            Some(Some(lane)) if lane == home => self.read_message(home, message, setting, out),
            Some(lane) => lane.map(|lane| self.read_message(lane, message, Setting::Working, out)).unwrap_or_default(),
        }
    }

    /// A message that came with a working status may stay on as the closing one. Only its text means more there.
    fn read_closing_again(&mut self, home: usize, message: &Message, state: State, out: &mut Output<'_>) -> String {
        let is_spoken = self.seen.last_spoken == Some((home, message_fingerprint(message)));
        if !is_spoken || self.task.verdict().is_some() && home == MAIN {
            return String::new();
        }
        let own_text = message.parts.iter().filter(|part| {
            let metadata = Object::of(&part.metadata);
            self.conventions.lane(&metadata).is_none() && self.conventions.signal(part, &metadata, true).is_none()
        });
        let words: String = own_text.filter_map(|part| part.as_text()).collect();
        self.say(home, "", &words, Setting::Closing(state), out);
        words
    }
}
