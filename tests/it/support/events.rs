//! Reading a delegation's events as a caller would.

use baton::proto::{Channel, Event, Lane, Outcome, Text, ToolCall, ToolResult, activity, event::Kind};
use tonic::{Response, Status, Streaming};
use tonic_types::{ErrorInfo, StatusExt};

use super::within;

/// The `google.rpc.ErrorInfo` that every error of the gateway carries.
#[track_caller]
pub(crate) fn error_info(status: &Status) -> ErrorInfo {
    status.get_details_error_info().unwrap_or_else(|| panic!("no ErrorInfo in {status:?}"))
}

/// A stream of events that is still open. Dropping it is how a caller leaves.
pub(crate) struct Live {
    stream: Option<Streaming<Event>>,
    /// What has been read so far.
    pub(crate) seen: Transcript,
}

impl Live {
    pub(crate) fn new(response: Result<Response<Streaming<Event>>, Status>) -> Live {
        match response {
            Ok(response) => Live { stream: Some(response.into_inner()), seen: Transcript::default() },
            Err(status) => Live { stream: None, seen: Transcript { events: Vec::new(), error: Some(status) } },
        }
    }

    /// The next event, or none once the stream has ended.
    pub(crate) async fn next(&mut self) -> Option<&Event> {
        match within("the next event", self.stream.as_mut()?.message()).await {
            Ok(Some(event)) => {
                self.seen.events.push(event);
                self.seen.events.last()
            }
            end => {
                (self.stream, self.seen.error) = (None, end.err());
                None
            }
        }
    }

    /// Reads until a condition holds: `live.until(|seen| seen.answer() == "a ").await`.
    pub(crate) async fn until(&mut self, holds: impl Fn(&Transcript) -> bool) {
        while !holds(&self.seen) {
            let more = self.next().await.is_some();
            assert!(more, "the stream ended too soon: {:?} after {:?}", self.seen.error, self.seen.events.last());
        }
    }

    pub(crate) async fn finish(mut self) -> Transcript {
        within("the end of the stream", async { while self.next().await.is_some() {} }).await;
        self.seen
    }
}

/// A stream's events, and the status that it ended with unless that was `OK`. The main lane's id is `""`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Transcript {
    pub(crate) events: Vec<Event>,
    pub(crate) error: Option<Status>,
}

impl Transcript {
    pub(crate) fn id(&self) -> &str {
        &self.events.first().unwrap_or_else(|| panic!("no events: {:?}", self.error)).delegation_id
    }

    /// The delegation's own outcome.
    #[track_caller]
    pub(crate) fn outcome(&self) -> &Outcome {
        let outcome = self.events.iter().find_map(Event::outcome);
        outcome.unwrap_or_else(|| panic!("no outcome: {:?} after {:?}", self.error, self.events.last()))
    }

    /// The status that the stream failed with.
    #[track_caller]
    pub(crate) fn status(&self) -> &Status {
        self.error.as_ref().unwrap_or_else(|| panic!("the stream ended with OK, after {:?}", self.events.last()))
    }

    /// What the main lane's answer channel adds up to.
    pub(crate) fn answer(&self) -> String {
        self.answer_in("")
    }

    pub(crate) fn answer_in(&self, lane: &str) -> String {
        let mut answer = String::new();
        for text in self.texts(lane).filter(|text| text.channel() == Channel::Answer) {
            if text.replace {
                answer.clear();
            }
            answer += &text.text;
        }
        answer
    }

    /// The main lane's status and answer text, as a window that only appends would show it.
    pub(crate) fn shown(&self) -> String {
        let shown = self.texts("").filter(|text| text.channel() != Channel::Thinking && !text.already_shown);
        shown.map(|text| text.text.as_str()).collect()
    }

    pub(crate) fn texts(&self, lane: &str) -> impl Iterator<Item = &Text> {
        self.activities(lane).filter_map(|kind| if let activity::Kind::Text(text) = kind { Some(text) } else { None })
    }

    pub(crate) fn tool_calls(&self, lane: &str) -> Vec<&ToolCall> {
        let kinds = self.activities(lane);
        kinds.filter_map(|kind| if let activity::Kind::ToolCall(call) = kind { Some(call) } else { None }).collect()
    }

    pub(crate) fn tool_results(&self, lane: &str) -> Vec<&ToolResult> {
        let kinds = self.activities(lane);
        kinds
            .filter_map(|kind| if let activity::Kind::ToolResult(result) = kind { Some(result) } else { None })
            .collect()
    }

    /// Each lane as it was last reported, in the order that they opened.
    pub(crate) fn lanes(&self) -> Vec<&Lane> {
        let mut lanes: Vec<&Lane> = Vec::new();
        for event in &self.events {
            let Some(Kind::Lane(lane)) = &event.kind else { continue };
            match lanes.iter_mut().find(|known| known.id == lane.id) {
                Some(known) => *known = lane,
                None => lanes.push(lane),
            }
        }
        lanes
    }

    /// Checks what holds for every whole stream, and returns its outcome: sequences count from 1 with no gap, there is
    /// one outcome, the answer channel adds up to it, every lane has settled, and the status agrees with it.
    #[track_caller]
    pub(crate) fn checked(&self) -> &Outcome {
        let outcome = self.outcome();
        self.assert_gapless(0);
        assert_eq!(self.events.iter().filter_map(Event::outcome).count(), 1, "there is one outcome");
        assert!(self.answer() == outcome.text, "the answer is `{:.200}`, not `{:.200}`", self.answer(), outcome.text);
        assert!(self.lanes().iter().all(|lane| lane.state().is_settled()), "a lane is open: {:?}", self.lanes());
        let code = self.error.as_ref().map_or(0, |status| status.code() as i32);
        assert_eq!(outcome.error.as_ref().map_or(0, |error| error.code), code, "{:?}, {:?}", outcome.error, self.error);
        outcome
    }

    /// Checks that the sequences go on from `after` with no gap.
    #[track_caller]
    pub(crate) fn assert_gapless(&self, after: u64) {
        for (event, sequence) in self.events.iter().zip(after + 1..) {
            assert_eq!(event.sequence, sequence, "the sequence has a gap or a repeat");
        }
    }

    fn activities(&self, lane: &str) -> impl Iterator<Item = &activity::Kind> {
        let events = self.events.iter().filter(move |event| event.lane_id == lane);
        events.flat_map(|event| &event.activities).filter_map(|activity| activity.kind.as_ref())
    }
}
