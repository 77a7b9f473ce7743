//! One call of a tool, from its start or from a form's reply, to its result or its next form.
//!
//! Large futures are returned in a box, or a debug build would run out of stack.

use std::pin::pin;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use rmcp::RoleServer;
use rmcp::model::{ElicitResult, InputRequest, InputRequiredResult, InputResponses};
use rmcp::service::RequestContext;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::bypass::Bypass;
use super::elicitation::Forms;
use super::form;
use super::progress::Progress;
use crate::config::CHECK_TOOL;
use crate::engine::{Engine, Origin};
use crate::error::{Error, Reason, Result};
use crate::payload::{Payload, Shared};
use crate::proto::stream_call_tool_response::Kind;
use crate::proto::{CallToolRequest, CallToolResponse, Question, State};
use crate::tools::{self, Relay, Sequel};

/// The name of the one form in a result.
const FORM: &str = "question";

pub(super) enum Ending {
    Result(Box<Shared<CallToolResponse>>),
    Form(InputRequiredResult),
}

/// Where a call stands that has ended in a form. The client holds it, so each id is checked like any that a caller gives.
#[derive(Deserialize, Serialize)]
struct Paused {
    question: String,
    /// If the work waits for the answer by itself: its id, and the last of its events that was read.
    waiting: Option<(String, u64)>,
}

/// A form's state, and the reply with which the client has called again.
pub(super) struct Retry(Paused, Option<ElicitResult>);

impl Retry {
    pub(super) fn of(state: &str, responses: Option<InputResponses>) -> Result<Retry> {
        let unknown = |_| Error::new(Reason::InvalidRequest, "`requestState` is not one that this gateway gave");
        let reply = responses.and_then(|mut all| serde_json::from_value(all.remove(FORM)?).ok());
        Ok(Retry(serde_json::from_str(state).map_err(unknown)?, reply))
    }
}

pub(super) struct Call<'a> {
    pub(super) engine: &'a Engine,
    pub(super) origin: Origin,
    pub(super) context: &'a RequestContext<RoleServer>,
    pub(super) bypass: &'a Bypass,
    pub(super) forms: Option<Forms>,
}

impl Call<'_> {
    /// Sets `adopted` to the id of work that the call follows, and that dropping it does not stop.
    pub(super) fn run<'a>(
        &'a self,
        request: CallToolRequest,
        retry: Option<Retry>,
        adopted: &'a mut Option<String>,
    ) -> BoxFuture<'a, Result<Ending>> {
        Box::pin(async move {
            let (engine, caller) = (self.engine, &*self.origin.caller);
            let mut progress = self.context.meta.get_progress_token().map(Progress::new);
            let sequel = if self.forms.is_some() { Sequel::of(engine, caller, &request)? } else { None };
            let Some(sequel) = sequel else {
                return match progress {
                    _ if self.forms.is_some() && request.name == CHECK_TOOL => {
                        Box::pin(self.check(request, retry)).await
                    }
                    None => Ok(Ending::Result(tools::call(engine, self.origin.clone(), request).await?.into())),
                    _ => {
                        self.follow(tools::stream(engine, self.origin.clone(), request).await?, None, &mut progress)
                            .await
                    }
                };
            };
            // The question that has just been put to the person. If it is still open, it is the result.
            let mut asked = None;
            let mut relay = match retry {
                None => tools::stream(engine, self.origin.clone(), request).await?,
                Some(Retry(Paused { question, waiting: Some((id, sequence)) }, reply)) => {
                    self.answer(&question, reply, Some(&sequel))
                        .await
                        .map_or_else(|error| warn(&question, &error), drop);
                    sequel.follow(engine, caller, adopted.insert(id), sequence).await?
                }
                Some(Retry(Paused { question, waiting: None }, reply)) => {
                    self.go_on(asked.insert(question), reply, &sequel, adopted).await?
                }
            };
            loop {
                let ending = self.follow(relay, Some(&sequel), &mut progress).await?;
                let Ending::Result(response) = &ending else { return Ok(ending) };
                let CallToolResponse { delegation_id: id, outcome, .. } = &response.message;
                let is_new = outcome.as_ref().is_some_and(|it| it.state().is_question()) && asked.as_ref() != Some(id);
                let open = if is_new { self.for_the_person(id).await } else { None };
                let Some((question, _)) = open else { return Ok(ending) };
                if self.forms == Some(Forms::InTheResult) {
                    return pause(&question, None);
                }
                let reply = self.ask(&question).await;
                relay = self.go_on(asked.insert(question.id), reply, &sequel, adopted).await?;
            }
        })
    }

    async fn go_on(
        &self,
        id: &str,
        reply: Option<ElicitResult>,
        sequel: &Sequel,
        adopted: &mut Option<String>,
    ) -> Result<Relay> {
        let (engine, caller) = (self.engine, &*self.origin.caller);
        *adopted = self.answer(id, reply, Some(sequel)).await?;
        match adopted {
            Some(turn) => sequel.follow(engine, caller, turn, 0).await,
            None => sequel.after(engine, caller, id).await,
        }
    }

    /// Relays progress up to the result. With a `sequel`, each question for which the work waits goes to the person.
    fn follow<'a>(
        &'a self,
        mut relay: Relay,
        sequel: Option<&'a Sequel>,
        progress: &'a mut Option<Progress>,
    ) -> BoxFuture<'a, Result<Ending>> {
        Box::pin(async move {
            relay.shows_questions = sequel.is_some();
            // Other lanes go on while the person thinks.
            let mut asking = FuturesUnordered::new();
            loop {
                let Shared { message: step, large } = {
                    let mut step = pin!(relay.advance(self.engine, &self.origin.caller));
                    loop {
                        tokio::select! {
                            biased;
                            Some(()) = asking.next(), if !asking.is_empty() => {}
                            step = &mut step => break step?,
                        }
                    }
                };
                let mut event = match step {
                    Kind::Response(message) => return Ok(Ending::Result(Shared { message, large }.into())),
                    Kind::Event(event) => event,
                };
                let open = match event.question_id().filter(|_| sequel.is_some()) {
                    Some(id) => self.for_the_person(id).await.filter(|(_, is_awaited)| *is_awaited),
                    None => None,
                };
                let place = open.is_some().then(|| (event.delegation_id.clone(), event.sequence));
                if let Some(progress) = progress {
                    large.restore(&mut event.activities);
                    event.activities.visit(&mut |slot| self.bypass.set_aside(slot));
                    for notice in progress.notices(event) {
                        // A client that has gone is noticed through the cancellation token.
                        let _ = self.context.peer.notify_progress(notice).await;
                    }
                }
                match open {
                    Some((question, _)) if self.forms == Some(Forms::InTheResult) => {
                        let form = pause(&question, place)?;
                        relay.let_go();
                        return Ok(form);
                    }
                    Some((question, _)) => asking.push(async move {
                        let reply = self.ask(&question).await;
                        self.answer(&question.id, reply, sequel)
                            .await
                            .map_or_else(|error| warn(&question.id, &error), drop);
                    }),
                    None => {}
                }
            }
        })
    }

    /// `check_delegation`, which asks the person until the work has no open question, or they leave one open.
    async fn check(&self, request: CallToolRequest, retry: Option<Retry>) -> Result<Ending> {
        let mut may_ask = true;
        if let Some(Retry(paused, reply)) = retry {
            may_ask = self.answer(&paused.question, reply, None).await?.is_some();
        }
        loop {
            let response = tools::call(self.engine, self.origin.clone(), request.clone()).await?;
            let open = if may_ask { self.question_in(&response.message).await? } else { None };
            match open {
                None => return Ok(Ending::Result(response.into())),
                Some(question) if self.forms == Some(Forms::InTheResult) => return pause(&question, None),
                Some(question) => may_ask = self.answer(&question.id, self.ask(&question).await, None).await?.is_some(),
            }
        }
    }

    /// The question of long work, or one for which a sub-agent of it waits.
    async fn question_in(&self, checked: &CallToolResponse) -> Result<Option<Question>> {
        if checked.outcome.is_some() {
            return Ok(self.for_the_person(&checked.delegation_id).await.map(|(question, _)| question));
        }
        let work = self.engine.delegations().get(&self.origin.caller, &checked.delegation_id).await?;
        for lane in work.lanes.iter().filter(|lane| lane.state().is_question()) {
            if let Some((question, true)) = self.for_the_person(&lane.delegation_id).await {
                return Ok(Some(question));
            }
        }
        Ok(None)
    }

    /// The open question, if the caller may answer it in a form. MCP forbids a form that asks for a sign-in.
    fn for_the_person<'a>(&'a self, id: &'a str) -> BoxFuture<'a, Option<(Question, bool)>> {
        Box::pin(async move {
            let open = self.engine.questions().get(&self.origin.caller, id).await;
            open.inspect_err(|error| warn(id, error))
                .ok()?
                .filter(|(question, _)| question.state() == State::InputRequired)
        })
    }

    async fn ask(&self, question: &Question) -> Option<ElicitResult> {
        let reply = Box::pin(self.forms?.ask(self.engine, &self.origin.caller, self.context, question)).await;
        reply.inspect_err(|error| warn(&question.id, error)).ok()?
    }

    /// Sends the answer in a reply, and names its turn. There is none if the reply has none, or the question is closed.
    fn answer<'a>(
        &'a self,
        id: &'a str,
        reply: Option<ElicitResult>,
        sequel: Option<&'a Sequel>,
    ) -> BoxFuture<'a, Result<Option<String>>> {
        Box::pin(async move {
            let Some(reply) = reply else { return Ok(None) };
            let Some((question, _)) = self.engine.questions().get(&self.origin.caller, id).await? else {
                return Ok(None);
            };
            let Some(answer) = form::answer_in(&reply, &question) else { return Ok(None) };
            let mut origin = self.origin.clone();
            sequel.map(|sequel| sequel.apply_to(&question, &mut origin)).transpose()?;
            match self.engine.questions().answer(origin, answer).await {
                Err(error) if error.reason() == Reason::QuestionClosed => Ok(None),
                turn => Ok(Some(turn?.message.id)),
            }
        })
    }
}

fn pause(question: &Question, waiting: Option<(String, u64)>) -> Result<Ending> {
    let state = serde_json::to_string(&Paused { question: question.id.clone(), waiting });
    let forms = [(FORM.to_owned(), InputRequest::Elicitation(form::of(question, Value::Null)?))];
    Ok(Ending::Form(InputRequiredResult::new(Some(forms.into()), state.ok())))
}

/// The question stays in the inbox, so the call need not fail.
fn warn(delegation_id: &str, error: &Error) {
    tracing::warn!(delegation_id, %error, "a question could not be answered through an MCP client's form");
}
