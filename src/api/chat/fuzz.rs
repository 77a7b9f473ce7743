//! Holds the parsers of the chat doors to their rules, whatever the body.

use crate::api::{ag_ui, openai};
use crate::conversation::{Bookmark, Transcript};
use crate::error::{Error, Reason};
use crate::proto::DelegateRequest;
use crate::proto::part::Content;

/// A request for a chat completion is refused as invalid, or becomes a message for a named agent.
pub fn chat_completion(body: &[u8]) {
    match openai::request::parse(body) {
        Ok(completion) => {
            assert!(!completion.request.agent.is_empty());
            check_message(completion.transcript);
        }
        Err(error) => check_refusal(&error),
    }
}

/// The input of a run is refused as invalid, or becomes a message or an answer, and JSON for its metadata.
pub fn ag_ui_input(body: &[u8]) {
    let input = match ag_ui::input::parse(body) {
        Ok(input) => input,
        Err(error) => return check_refusal(&error),
    };
    assert!(input.metadata.is_empty() || is_json(&input.metadata));
    let Some(resume) = input.resume else { return check_message(input.transcript) };
    let mut request = DelegateRequest::default();
    match resume.answer(&Bookmark::default(), input.transcript, &mut request) {
        Ok(()) => check_parts(&request),
        Err(error) => check_refusal(&error),
    }
}

fn check_message(transcript: Transcript) {
    let mut request = DelegateRequest::default();
    transcript.write(&mut request, true);
    assert!(!request.text.is_empty() || !request.parts.is_empty());
    check_parts(&request);
}

fn check_parts(request: &DelegateRequest) {
    assert_eq!(request.decision, None, "nothing waits for one");
    for part in &request.parts {
        match &part.content {
            Some(Content::Data(json)) => assert!(is_json(json)),
            content => assert!(content.is_some()),
        }
    }
}

fn check_refusal(error: &Error) {
    assert_eq!(error.reason(), Reason::InvalidRequest, "{error}");
}

fn is_json(text: &str) -> bool {
    serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
}
