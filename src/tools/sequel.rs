//! A call of an agent's tool that goes on past a question, which a person answers outside the model's sight.

use futures_util::future::BoxFuture;

use super::arguments::Arguments;
use super::catalog::{self, Entry};
use super::long_work;
use super::relay::Relay;
use super::result::Shape;
use crate::config::ToolConfig;
use crate::engine::{Caller, Engine, Origin};
use crate::error::{Error, Reason, Result};
use crate::payload::Shared;
use crate::proto::{CallToolRequest, Question, QuestionState};

/// What is needed of a call to give the results of later turns as it would give its own.
pub(crate) struct Sequel {
    tool: ToolConfig,
    shape: Shape,
}

impl Sequel {
    /// `None` for the tools of long work, which follow later turns by themselves.
    pub(crate) fn of(engine: &Engine, caller: &Caller, call: &CallToolRequest) -> Result<Option<Sequel>> {
        let config = engine.config();
        let Entry::Agent(tool) = catalog::find(&config, caller, &call.name)? else { return Ok(None) };
        let converses = Arguments::parse(&call.name, &call.arguments, config.limits.json_depth)?.converse();
        Ok(Some(Sequel { shape: Shape::of(call.name.clone(), &tool, converses), tool: tool.into_owned() }))
    }

    /// Gives an answer the tool's settings, unless it is for another agent, which must not get the tool's headers.
    pub(crate) fn apply_to(&self, question: &Question, origin: &mut Origin) -> Result<()> {
        if question.agent == self.tool.agent { super::apply(&self.tool, origin) } else { Ok(()) }
    }

    /// Follows a delegation from the event after `sequence` on. Dropping the relay cancels nothing.
    pub(crate) fn follow<'a>(
        &'a self,
        engine: &'a Engine,
        caller: &'a Caller,
        id: &'a str,
        sequence: u64,
    ) -> BoxFuture<'a, Result<Relay>> {
        Box::pin(async move {
            Ok(Relay::new(engine.delegations().watch(caller, id, sequence).await?, self.tool.mode, self.shape.clone()))
        })
    }

    /// Follows the turn that answers a question. While the question is open, it is the result.
    pub(crate) fn after<'a>(
        &'a self,
        engine: &'a Engine,
        caller: &'a Caller,
        id: &'a str,
    ) -> BoxFuture<'a, Result<Relay>> {
        Box::pin(async move {
            let asked = engine.delegations().get(caller, id).await?;
            if let Some(next) = asked.next_turn() {
                return self.follow(engine, caller, next, 0).await;
            }
            if let Some(closed) = asked.closed_question() {
                return Err(Error::new(Reason::QuestionClosed, format!("its question {closed}")).of_agent(&asked.agent));
            }
            Ok(Relay::of(self.shape.respond(asked.id, Shared::of(asked.outcome.unwrap_or_default()))))
        })
    }

    /// Stops the work that began with `id`, whether it runs or waits.
    pub(crate) fn stop<'a>(engine: &'a Engine, caller: &'a Caller, id: &'a str) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let turn = long_work::cancel(engine, caller, id).await?;
            if turn.question_state() == QuestionState::Open {
                engine.questions().withdraw(caller, &turn.id).await?;
            }
            Ok(())
        })
    }
}
