//! The body of a request to a webhook.

use std::time::{Duration, SystemTime};

use prost::Message;
use serde::Serialize;

use super::News;
use crate::cluster::{Place, unknown};
use crate::error::{Error, Reason, Result};
use crate::journal::Record;
use crate::proto::event::Kind;
use crate::proto::{Delegation, Outcome, Question};

/// A delegation or a question that is larger than this is abridged.
const WHOLE_BYTES: usize = 256 << 10;

#[derive(Serialize)]
struct Payload {
    r#type: &'static str,
    timestamp: String,
    data: Data,
}

#[derive(Serialize)]
struct Data {
    delegation: Delegation,
    #[serde(skip_serializing_if = "Option::is_none")]
    question: Option<Question>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    abridged: bool,
}

pub(super) async fn write(news: &News, summary: Record, place: &Place) -> Result<Vec<u8>> {
    let id = summary.id().to_owned();
    let Place::Store(store) = place else {
        return Err(Error::new(Reason::JournalUnavailable, "the delegation is in the memory of another replica"));
    };
    let whole = match store.get(&id).await {
        Err(error) if error.reason() == Reason::TooLarge => None,
        whole => Some(whole?.ok_or_else(|| unknown(&id))?.into_delegation()),
    };
    let whole = whole.filter(|whole| whole.encoded_len() <= WHOLE_BYTES);
    let (mut abridged, delegation) = (whole.is_none(), whole.unwrap_or_else(|| summary.into_delegation()));

    let mut question: Option<Question> = None;
    if !news.question_id.is_empty() {
        let asked = match news.after_sequence {
            None => delegation.outcome.clone().map(|outcome| Kind::Outcome(outcome.into())),
            Some(after) => {
                store.read(&id, after, false).await?.events.pop_event().transpose()?.and_then(|it| it.into_whole().kind)
            }
        };
        question = match asked {
            Some(Kind::Outcome(outcome)) if outcome.state().is_question() => {
                Some(asked_by(&news.question_id, *outcome, &delegation))
            }
            _ => return Err(Error::new(Reason::EventsNotKept, "the journal no longer keeps the question")),
        };
    }
    if let Some(question) = question.as_mut().filter(|question| question.encoded_len() > WHOLE_BYTES) {
        question.question.truncate(question.question.floor_char_boundary(1024));
        (question.input_request, abridged) = (None, true);
    }
    let time = SystemTime::UNIX_EPOCH
        + Duration::from_micros(news.time.clamp(0, crate::runtime::micros().max(0)).unsigned_abs());
    let payload = Payload {
        r#type: if question.is_some() { "question.opened" } else { "delegation.ended" },
        timestamp: humantime::format_rfc3339_micros(time).to_string(),
        data: Data { delegation, question, abridged },
    };
    serde_json::to_vec(&payload).map_err(|error| Error::new(Reason::JournalDamaged, error.to_string()))
}

/// The question in the outcome of `top`, or of a delegation below it.
fn asked_by(id: &str, outcome: Outcome, top: &Delegation) -> Question {
    let lane = top.lanes.iter().find(|lane| lane.delegation_id == id);
    Question {
        id: id.to_owned(),
        agent: if id == top.id { top.agent.clone() } else { lane.map(|lane| lane.name.clone()).unwrap_or_default() },
        question: outcome.question,
        input_request: outcome.input_request,
        state: outcome.state,
        task_id: outcome.task_id,
        context_id: outcome.context_id,
        trace_id: top.trace_id.clone(),
        ..Question::default()
    }
}
