//! A tool call as a stream: the delegation's events, with the result right after the outcome.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::{Stream, StreamExt};

use super::long_work::latest_turn;
use super::result::Shape;
use crate::config::DelegationMode;
use crate::engine::{Caller, Engine, Events};
use crate::error::{Error, Reason, Result};
use crate::payload::{Payload, Shared, Slot};
use crate::proto::part::Content;
use crate::proto::stream_call_tool_response::Kind;
use crate::proto::{CallToolResponse, StreamCallToolResponse, event};

pub(crate) struct Relay {
    /// Absent if there is nothing more to relay.
    source: Option<(Events, DelegationMode, Shape)>,
    /// The result, between the outcome and the next poll.
    response: Option<Box<Shared<CallToolResponse>>>,
    /// Even a synchronous tool relays the events that bring a question.
    pub(crate) shows_questions: bool,
}

impl Relay {
    pub(super) fn new(events: Events, mode: DelegationMode, shape: Shape) -> Relay {
        Relay { source: Some((events, mode, shape)), response: None, shows_questions: false }
    }

    /// The stream of a call that has no events.
    pub(super) fn of(response: Shared<CallToolResponse>) -> Relay {
        Relay { source: None, response: Some(Box::new(response)), shows_questions: false }
    }

    /// Lets the work go on when this is dropped.
    pub(crate) fn let_go(&mut self) {
        if let Some((events, ..)) = &mut self.source {
            events.let_go();
        }
    }

    /// The next step toward the result, for a caller who wants that result as `call` would give it: with its files
    /// whole, and with background lanes left to go on.
    pub(crate) async fn advance(&mut self, engine: &Engine, caller: &Caller) -> Result<Shared<Kind>> {
        let ended = || Error::new(Reason::Internal, "the delegation ended with no outcome");
        let Shared { message, large } = self.next().await.transpose()?.ok_or_else(ended)?;
        let mut step = message.kind.ok_or_else(ended)?;
        if let Kind::Response(response) = &mut step {
            self.let_go();
            let artifacts = response.outcome.iter().flat_map(|outcome| &outcome.artifacts);
            let mut contents = artifacts.flat_map(|artifact| &artifact.parts).map(|part| &part.content);
            if contents.any(|content| matches!(content, Some(Content::Raw(bytes)) if bytes.is_empty())) {
                response.outcome = Box::pin(latest_turn(engine, caller, &response.delegation_id)).await?.outcome;
            }
        }
        Ok(Shared { message: step, large })
    }
}

impl Payload for Kind {
    fn visit(&mut self, visit: &mut impl FnMut(Slot<'_>)) {
        match self {
            Kind::Event(event) => event.visit(visit),
            Kind::Response(response) => response.visit(visit),
        }
    }
}

impl Stream for Relay {
    type Item = Result<Shared<StreamCallToolResponse>>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = &mut *self;
        let send =
            |step: Shared<Kind>| Poll::Ready(Some(Ok(step.map(|kind| StreamCallToolResponse { kind: Some(kind) }))));
        loop {
            if let Some(response) = this.response.take() {
                return send(response.map(Kind::Response));
            }
            let Some((events, mode, shape)) = &mut this.source else { return Poll::Ready(None) };
            let Some(Shared { message: event, large }) = ready!(events.poll_shared(context)).transpose()? else {
                return Poll::Ready(None);
            };
            if let Some(outcome) = event.outcome().filter(|outcome| Error::after(outcome).is_none()) {
                let outcome = Shared { message: outcome.clone(), large: large.clone() };
                this.response = Some(Box::new(shape.respond(event.delegation_id.clone(), outcome)));
            }
            let is_handoff = matches!(event.kind, Some(event::Kind::Handoff(_))) && event.lane_id.is_empty();
            if *mode == DelegationMode::Streaming
                || is_handoff
                || (this.shows_questions && event.question_id().is_some())
            {
                return send(Shared { message: Kind::Event(event), large });
            }
            if this.response.is_some() {
                events.let_go();
                this.source = None;
            }
        }
    }
}
