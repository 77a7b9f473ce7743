//! Calls through `baton.v1`, which Baton and both bridges serve.

use std::time::Duration;

use baton_bench::Result;
use baton_bench::proto::delegation_service_client::DelegationServiceClient;
use baton_bench::proto::question_service_client::QuestionServiceClient;
use baton_bench::proto::{
    AnswerQuestionRequest, Budget, Channel, DelegateRequest, Event, GetDelegationRequest, ListDelegationsRequest,
    QuestionState, State, WatchDelegationRequest, WithdrawQuestionRequest, activity, event,
};
use baton_bench::script::{Fault, Script};
use serde::Deserialize;
use tokio::time::sleep;
use tonic::transport::Endpoint;
use tonic::{Code, Request, Status, Streaming};

use crate::Plan;
use crate::answer::Answer;

/// How often a question is looked at until it expires.
const EXPIRY_POLL: Duration = Duration::from_millis(500);

/// What becomes of a question.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Closing {
    /// It is answered from the inbox, and the answering turn is watched.
    Answered,
    /// It is answered from the inbox while the call waits for that.
    Awaited,
    Withdrawn,
    Expired,
}

#[derive(Clone)]
pub struct Caller {
    delegations: DelegationServiceClient<tonic::transport::Channel>,
    questions: QuestionServiceClient<tonic::transport::Channel>,
}

impl Caller {
    pub async fn connect(port: u16) -> Result<Caller> {
        // With the largest window, a caller that stalls does not hold up the others on its connection.
        let endpoint =
            Endpoint::new(format!("http://127.0.0.1:{port}"))?.initial_connection_window_size(i32::MAX as u32);
        let channel = endpoint.connect().await?;
        let delegations = DelegationServiceClient::new(channel.clone()).max_decoding_message_size(usize::MAX);
        Ok(Caller { delegations, questions: QuestionServiceClient::new(channel) })
    }

    pub async fn call(&mut self, plan: &Plan, answer: &mut Answer<'_>) -> Result {
        let first = if plan.question.is_some() { Script { asks: true, ..Script::default() } } else { answer.script() };
        let mut request = Request::new(DelegateRequest {
            agent: plan.agent().into(),
            text: first.text()?,
            detach: plan.detach,
            wait_for_answer: (plan.question == Some(Closing::Awaited)).then_some(true),
            budget: plan.budget_tokens.map(|tokens| Budget { tokens, ..Budget::default() }),
            ..DelegateRequest::default()
        });
        if let Some(key) = &plan.key {
            request.metadata_mut().insert("authorization", format!("Bearer {key}").parse()?);
        }
        let events = match self.delegations.stream_delegate(request).await {
            Err(status) if plan.may_be_refused && is_over_budget(&status) => return Ok(()),
            reply => reply?.into_inner(),
        };
        match plan.question {
            None | Some(Closing::Awaited) => self.follow(plan, events, answer).await,
            Some(closing) => self.close(plan, question_of(events).await?, closing, answer).await,
        }
    }

    async fn follow(&mut self, plan: &Plan, mut events: Streaming<Event>, answer: &mut Answer<'_>) -> Result {
        let overspends = plan.budget_tokens.is_some_and(|budget| plan.script.spends > budget);
        let (mut sequence, mut lanes, mut outcome) = (0, 0, None);
        loop {
            let event = match events.message().await {
                Ok(Some(event)) => event,
                Ok(None) if overspends => return Err("work went on past its budget".into()),
                Ok(None) => break,
                Err(status) if overspends && is_over_budget(&status) => return Ok(()),
                Err(_) if plan.script.fault == Some(Fault::Error) => break,
                Err(status) => return Err(status.into()),
            };
            sequence += 1;
            if event.sequence != sequence {
                return Err(format!("event {} came in place of {sequence}", event.sequence).into());
            }
            for activity in event.activities.iter().filter(|_| event.lane_id.is_empty()) {
                match &activity.kind {
                    Some(activity::Kind::Text(text)) if text.channel() == Channel::Answer => answer.take(&text.text)?,
                    _ => {}
                }
            }
            match event.kind {
                Some(event::Kind::Lane(lane)) => lanes += u64::from(lane.state() == State::Completed),
                Some(event::Kind::Question(question)) => drop(self.answer(question.id, answer.script()).await?),
                Some(event::Kind::Outcome(last)) => outcome = Some(last),
                _ => {}
            }
            if let Some(stall) = plan.leave_after_ms.filter(|_| answer.has_begun()) {
                sleep(Duration::from_millis(stall)).await;
                return Ok(());
            }
        }
        if lanes != plan.script.lanes {
            return Err(format!("{lanes} of {} lanes completed", plan.script.lanes).into());
        }
        let outcome = outcome.ok_or("the stream ended with no outcome")?;
        answer.end(outcome.state() == State::Completed, Some(&outcome.text))
    }

    /// Gives the id of the answering turn.
    async fn answer(&mut self, id: String, script: Script) -> Result<String> {
        let request = AnswerQuestionRequest { id, text: script.text()?, ..AnswerQuestionRequest::default() };
        Ok(self.questions.answer_question(request).await?.into_inner().id)
    }

    async fn close(&mut self, plan: &Plan, id: String, closing: Closing, answer: &mut Answer<'_>) -> Result {
        let expected = match closing {
            Closing::Answered | Closing::Awaited => {
                let turn =
                    WatchDelegationRequest { id: self.answer(id.clone(), answer.script()).await?, after_sequence: 0 };
                let events = self.delegations.watch_delegation(turn).await?.into_inner();
                self.follow(plan, events, answer).await?;
                QuestionState::Answered
            }
            Closing::Withdrawn => {
                self.questions.withdraw_question(WithdrawQuestionRequest { id: id.clone() }).await?;
                QuestionState::Withdrawn
            }
            Closing::Expired => QuestionState::Expired,
        };
        loop {
            let asked = self.delegations.get_delegation(GetDelegationRequest { id: id.clone() }).await?.into_inner();
            match asked.question_state() {
                state if state == expected => return Ok(()),
                QuestionState::Open if closing == Closing::Expired => sleep(EXPIRY_POLL).await,
                state => return Err(format!("question {id} is {state:?}, and not {expected:?}").into()),
            }
        }
    }

    pub async fn expect_listed(&mut self, expected: u64) -> Result {
        let (mut request, mut listed) = (ListDelegationsRequest::default(), 0);
        loop {
            let page = self.delegations.list_delegations(request.clone()).await?.into_inner();
            listed += page.delegations.len() as u64;
            request.page_token = page.next_page_token;
            if request.page_token.is_empty() {
                break;
            }
        }
        if listed >= expected { Ok(()) } else { Err(format!("{listed} of {expected} delegations are listed").into()) }
    }
}

/// Reads a turn that must end by asking, and gives the question's id.
async fn question_of(mut events: Streaming<Event>) -> Result<String> {
    let mut id = None;
    while let Some(event) = events.message().await? {
        if matches!(&event.kind, Some(event::Kind::Outcome(outcome)) if outcome.state() == State::InputRequired) {
            id = Some(event.delegation_id);
        }
    }
    Ok(id.ok_or("the turn asked nothing")?)
}

fn is_over_budget(status: &Status) -> bool {
    status.code() == Code::ResourceExhausted && memchr::memmem::find(status.details(), b"BUDGET_EXCEEDED").is_some()
}
