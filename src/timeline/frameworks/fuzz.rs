//! Holds the readers of the frameworks' questions to their rules. Their events are for the timeline's target.

use serde::de::IgnoredAny;

use super::framework_of_card;
use super::langgraph::interrupts_in_thread;
use crate::agents::a2a::wire::Decoded;
use crate::error::Reason;
use crate::proto::part::Content;
use crate::proto::{Decision, Part, Task};
use crate::timeline::question::{Asking, decision_parts};

/// The input is tried as a card, as a LangGraph thread, and as a task that asks. A yes never reads as a no.
pub fn frameworks(json: &[u8]) {
    let json = &*String::from_utf8_lossy(json);
    assert!(framework_of_card(json).is_none() || is_json(json));
    interrupts_in_thread(json).iter().for_each(|artifact| check_parts(&artifact.parts));

    let Ok(Decoded::<Task>(task)) = serde_json::from_str(json) else { return };
    let message = task.status.as_ref().and_then(|status| status.message.as_ref());
    let (_, request) = Asking { task_id: &task.id, message, artifacts: &task.artifacts }.read("", "");
    assert!(request.approvals.iter().all(|call| call.arguments.is_empty() || is_json(&call.arguments)));
    let [yes, no] = [true, false].map(|approve| {
        let call_ids = request.approvals.iter().map(|call| call.id.clone()).collect();
        let parts = decision_parts(&Decision { approve, call_ids, ..Decision::default() }, &task.id, Some(&task), None);
        parts.inspect(|parts| check_parts(parts)).map_err(|error| assert_eq!(error.reason(), Reason::InvalidRequest))
    });
    assert!(yes.is_err() || yes != no);
}

fn check_parts(parts: &[Part]) {
    assert!(!parts.is_empty());
    for part in parts {
        assert!(part.metadata.is_empty() || is_json(&part.metadata));
        assert!(!matches!(&part.content, Some(Content::Data(json)) if !is_json(json)));
    }
}

fn is_json(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}
