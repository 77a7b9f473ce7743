//! Calls through `baton.v1`, which Baton and both bridges serve.

use std::time::Duration;

use baton_bench::Result;
use baton_bench::proto::delegation_service_client::DelegationServiceClient;
use baton_bench::proto::{Channel, DelegateRequest, ListDelegationsRequest, State, activity, event};
use baton_bench::script::Fault;
use tonic::transport::Endpoint;

use crate::Plan;
use crate::answer::Answer;

#[derive(Clone)]
pub struct Caller(DelegationServiceClient<tonic::transport::Channel>);

impl Caller {
    pub async fn connect(port: u16) -> Result<Caller> {
        // With the largest window, a caller that stalls does not hold up the others on its connection.
        let endpoint =
            Endpoint::new(format!("http://127.0.0.1:{port}"))?.initial_connection_window_size(i32::MAX as u32);
        Ok(Caller(DelegationServiceClient::new(endpoint.connect().await?).max_decoding_message_size(usize::MAX)))
    }

    pub async fn call(&mut self, plan: &Plan, text: &str, answer: &mut Answer<'_>) -> Result {
        let request =
            DelegateRequest { agent: "bench".into(), text: text.into(), detach: plan.detach, ..Default::default() };
        let mut events = self.0.stream_delegate(request).await?.into_inner();
        let (mut sequence, mut lanes, mut outcome) = (0, 0, None);
        loop {
            let event = match events.message().await {
                Ok(Some(event)) => event,
                Ok(None) => break,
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
                Some(event::Kind::Outcome(last)) => outcome = Some(last),
                _ => {}
            }
            if let Some(stall) = plan.leave_after_ms.filter(|_| answer.has_begun()) {
                tokio::time::sleep(Duration::from_millis(stall)).await;
                return Ok(());
            }
        }
        if lanes != plan.script.lanes {
            return Err(format!("{lanes} of {} lanes completed", plan.script.lanes).into());
        }
        let outcome = outcome.ok_or("the stream ended with no outcome")?;
        answer.end(outcome.state() == State::Completed, Some(&outcome.text))
    }

    pub async fn expect_listed(&mut self, expected: u64) -> Result {
        let (mut request, mut listed) = (ListDelegationsRequest::default(), 0);
        loop {
            let page = self.0.list_delegations(request.clone()).await?.into_inner();
            listed += page.delegations.len() as u64;
            request.page_token = page.next_page_token;
            if request.page_token.is_empty() {
                break;
            }
        }
        if listed >= expected { Ok(()) } else { Err(format!("{listed} of {expected} delegations are listed").into()) }
    }
}
