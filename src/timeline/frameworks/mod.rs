//! What is one framework's own: its shapes, its habits, and how it asks for an approval and reads the decision.
//!
//! A framework is recognised from what it sends, and never from the config. To add one, write its file and list it in
//! [`ALL`].

mod adk;
mod ag2;
mod agno;
pub(super) mod baton;
mod beeai;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod kagent;
pub(super) mod langgraph;
mod pydantic_ai;

use serde_json::Value;

use super::conventions::Signal;
use super::object::Object;
use super::question::{Asking, Question};
use crate::error::Result;
use crate::proto::{Decision, Part};

/// The first that recognises something has it. Baton passes on the shapes of the agent behind it, and kagent has ADK's.
pub(super) const ALL: &[&dyn Framework] = &[
    &baton::Baton,
    &kagent::Kagent,
    &adk::Adk,
    &langgraph::LangGraph,
    &agno::Agno,
    &beeai::BeeAi,
    &ag2::Ag2,
    &pydantic_ai::PydanticAi,
];

pub(super) trait Framework: Sync {
    /// Its name for people.
    fn name(&self) -> &'static str;

    fn wrote_card(&self, _card: &Card) -> bool {
        false
    }

    /// Whether it made a task with these ids. If so, its [habits](Self::habits) hold for the turn.
    fn made_task(&self, _task_id: &str, _context_id: &str) -> bool {
        false
    }

    /// Whether it wrote this metadata of an event or message. If so, its [habits](Self::habits) hold for the turn.
    fn wrote_metadata(&self, _metadata: &Object<'_>) -> bool {
        false
    }

    fn habits(&self) -> Habits {
        Habits::default()
    }

    /// What a data part with this metadata signals.
    fn read_data<'a>(&self, _data: &Object<'a>, _metadata: &Object<'_>) -> Option<Signal<'a>> {
        None
    }

    /// What an event's own metadata signals.
    fn read_event(&self, _metadata: &Object<'_>) -> Option<Signal<'static>> {
        None
    }

    /// Whether the text of a part or message with this metadata is the model's reasoning.
    fn marks_thinking(&self, _metadata: &Object<'_>) -> bool {
        false
    }

    /// Whether these words stand in the status of a fetched task, whatever its answer is.
    fn is_stock_phrase(&self, _words: &str) -> bool {
        false
    }

    /// What a waiting task asks, if it asks in this framework's shape.
    fn read_question(&self, _asking: &Asking<'_>) -> Option<Question> {
        None
    }

    /// A decision as this framework reads it, if the question is this framework's. It fails where the agent might take
    /// any reply for the opposite.
    fn write_decision(&self, _decision: &Decision, _asking: &Asking<'_>) -> Option<Result<Vec<Part>>> {
        None
    }
}

/// What cannot be told from a single event.
#[derive(Clone, Copy, Default)]
pub(super) struct Habits {
    /// Each status holds the whole utterance so far, under a new id, and the history has it under yet another.
    pub(super) restates_status: bool,
    /// The stream goes on after the last status, with the task.
    pub(super) ends_with_task: bool,
}

/// An agent's card.
pub(super) struct Card(Value);

impl Card {
    fn has_extension(&self, uri_start: &str) -> bool {
        let extensions = self.0["capabilities"]["extensions"].as_array().into_iter().flatten();
        extensions.filter_map(|extension| extension["uri"].as_str()).any(|uri| uri.starts_with(uri_start))
    }

    fn skills_tagged(&self, tag: &str) -> impl Iterator<Item = &Value> {
        let skills = self.0["skills"].as_array().into_iter().flatten();
        skills.filter(move |skill| skill["tags"].as_array().is_some_and(|tags| tags.iter().any(|it| it == tag)))
    }
}

/// The name of the framework that wrote a card, if the card shows it.
pub(crate) fn framework_of_card(json: &str) -> Option<&'static str> {
    let card = Card(serde_json::from_str(json).ok()?);
    ALL.iter().find(|framework| framework.wrote_card(&card)).map(|framework| framework.name())
}

/// The framework whose habits hold for this turn, once one has been recognised.
#[derive(Clone, Copy, Default)]
pub(super) struct Recognised(Option<&'static dyn Framework>);

impl Recognised {
    pub(super) fn note_task(&mut self, task_id: &str, context_id: &str) {
        self.0 = self.0.or_else(|| ALL.iter().copied().find(|framework| framework.made_task(task_id, context_id)));
    }

    #[inline]
    pub(super) fn note_metadata(&mut self, metadata: &Object<'_>) {
        if self.0.is_none() && !metadata.is_empty() {
            self.0 = ALL.iter().copied().find(|framework| framework.wrote_metadata(metadata));
        }
    }

    pub(super) fn habits(self) -> Habits {
        self.0.map(Framework::habits).unwrap_or_default()
    }

    #[inline]
    pub(super) fn read_event(self, metadata: &Object<'_>) -> Option<Signal<'static>> {
        self.0?.read_event(metadata)
    }

    /// Whether a message with this metadata is the model's reasoning.
    pub(super) fn marks_thinking(self, metadata: &str) -> bool {
        self.0.is_some_and(|framework| framework.marks_thinking(&Object::of(metadata)))
    }
}
