//! What the agent has said of its task: its ids, how far it has come, and how it ended.

use crate::proto::{Message, State, TaskStatus, Update};

pub(super) struct AgentTask {
    id: String,
    context_id: String,
    /// The agent has spoken of this turn as a task.
    exists: bool,
    /// The agent has sent a message outside any status.
    has_bare_message: bool,
    is_working: bool,
    verdict: Option<Verdict>,
}

/// How the agent itself ended the turn.
pub(super) struct Verdict {
    pub(super) state: State,
    /// What it said with that.
    pub(super) words: String,
    /// The message with which it asks, if it does.
    pub(super) message: Option<Box<Message>>,
    /// The outcome waits for one more event of the stream: the task, or the reason for a failure.
    awaits_sequel: bool,
}

impl AgentTask {
    pub(super) fn asked_by(request: &Message) -> Self {
        AgentTask {
            id: request.task_id.clone(),
            context_id: request.context_id.clone(),
            exists: false,
            has_bare_message: false,
            is_working: false,
            verdict: None,
        }
    }

    pub(super) fn id(&self) -> &str {
        &self.id
    }

    pub(super) fn context_id(&self) -> &str {
        &self.context_id
    }

    /// Whether the agent has spoken of this turn as a task.
    pub(super) fn exists(&self) -> bool {
        self.exists
    }

    /// Whether the agent has answered in bare messages, with no task.
    pub(super) fn is_only_messages(&self) -> bool {
        self.has_bare_message && !self.exists
    }

    pub(super) fn is_working(&self) -> bool {
        self.is_working
    }

    pub(super) fn verdict(&self) -> Option<&Verdict> {
        self.verdict.as_ref()
    }

    /// The agent may choose other ids than the caller gave, until it has made a task.
    pub(super) fn learn_ids(&mut self, update: &Update) {
        let context_id = match update {
            Update::Task(task) => &task.context_id,
            Update::Status(update) => &update.context_id,
            Update::Artifact(update) => &update.context_id,
            Update::Message(message) => &message.context_id,
        };
        for (known, given) in [(&mut self.id, update.task_id()), (&mut self.context_id, context_id)] {
            if !given.is_empty() && (known.is_empty() || !self.exists) {
                given.clone_into(known);
            }
        }
    }

    pub(super) fn note_bare_message(&mut self) {
        (self.has_bare_message, self.is_working) = (true, true);
    }

    /// Notes an event that reports no state.
    #[inline]
    pub(super) fn note_work(&mut self) {
        (self.exists, self.is_working) = (true, true);
    }

    /// Takes a status that the agent reports, and the text of its own that comes with it.
    pub(super) fn report(&mut self, status: &TaskStatus, words: String) {
        let state = status.state();
        self.exists = true;
        self.is_working |= state != State::Submitted;
        match &mut self.verdict {
            None if state.is_settled() => {
                let message = status.message.as_ref().filter(|_| state.is_question()).cloned().map(Box::new);
                self.verdict = Some(Verdict { state, words, message, awaits_sequel: false });
            }
            Some(verdict) if verdict.state == state && !words.is_empty() => _ = self.explain(words),
            _ => {}
        }
    }

    /// Takes the turn as completed, unless the agent has said how it ended.
    pub(super) fn complete(&mut self) {
        let (state, words) = (State::Completed, String::new());
        self.verdict.get_or_insert(Verdict { state, words, message: None, awaits_sequel: false });
    }

    /// Whether the outcome waits for what the stream may add to the verdict.
    pub(super) fn awaits_sequel(&self) -> bool {
        self.verdict.as_ref().is_some_and(|verdict| verdict.awaits_sequel)
    }

    /// Waits for the event after the verdict, if the agent `always_sends` one or has failed with no reason. An SDK
    /// sends the exception that an agent raises after failing its task as an error event.
    pub(super) fn await_sequel(&mut self, always_sends: bool) {
        if let Some(verdict) = &mut self.verdict {
            verdict.awaits_sequel = always_sends || verdict.state == State::Failed && verdict.words.is_empty();
        }
    }

    pub(super) fn stop_waiting(&mut self) {
        self.verdict.iter_mut().for_each(|verdict| verdict.awaits_sequel = false);
    }

    /// Takes the reason for a failure that came without one. False if none was awaited.
    pub(super) fn explain(&mut self, reason: String) -> bool {
        let lacks_reason = |it: &&mut Verdict| it.awaits_sequel && it.state == State::Failed && it.words.is_empty();
        let Some(verdict) = self.verdict.as_mut().filter(lacks_reason) else { return false };
        (verdict.words, verdict.awaits_sequel) = (reason, false);
        true
    }
}
