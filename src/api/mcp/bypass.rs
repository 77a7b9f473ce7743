//! Carries large payloads past rmcp, which would build a tree of values from each, and copy it several times.
//!
//! rmcp is given empty arguments in place of large ones, and stand-ins in place of a result's long fields.

use std::sync::Arc;

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::api::http::error_response;
use crate::api::reply::{Unwritten, json_body};
use crate::error::{Error, Reason};
use crate::memory::Budget;
use crate::payload::{LARGE, LargeFields, Slot};
use crate::sse;

/// What one HTTP request has set aside. The default sets nothing aside, as standard input and output need.
#[derive(Clone, Default)]
pub(super) struct Bypass(Option<Arc<Mutex<Aside>>>);

#[derive(Default)]
struct Aside {
    arguments: Option<String>,
    results: LargeFields,
}

#[derive(Deserialize)]
struct Request<'a> {
    method: &'a str,
    #[serde(borrow)]
    params: Params<'a>,
}

#[derive(Deserialize)]
struct Params<'a> {
    #[serde(borrow)]
    arguments: &'a RawValue,
}

impl Bypass {
    /// Also gives the body that is left for rmcp.
    pub(super) fn of_request(body: Bytes) -> (Bypass, Bytes) {
        let call = (body.len() >= LARGE).then(|| serde_json::from_slice::<Request>(&body).ok()).flatten();
        let arguments = call.filter(|call| call.method == "tools/call").map(|call| call.params.arguments.get());
        let arguments = arguments.filter(|json| json.starts_with('{'));
        let rest = arguments.map_or_else(
            || body.clone(),
            |json| {
                let start = json.as_ptr().addr() - body.as_ptr().addr();
                [&body[..start], b"{}", &body[start + json.len()..]].concat().into()
            },
        );
        let aside = Aside { arguments: arguments.map(str::to_owned), ..Aside::default() };
        (Bypass(Some(Arc::new(Mutex::new(aside)))), rest)
    }

    pub(super) fn take_arguments(&self) -> Option<String> {
        self.0.as_ref()?.lock().arguments.take()
    }

    /// Leaves a stand-in in `slot`, if it is long.
    pub(super) fn set_aside(&self, slot: Slot<'_>) {
        if let Some(aside) = &self.0 {
            aside.lock().results.take_slot(slot);
        }
    }

    /// Puts what was set aside into rmcp's response, where each frame is a whole message.
    pub(super) async fn fill(self, response: Response, memory: Budget) -> Response {
        let (mut head, body) = response.into_parts();
        head.headers.remove(CONTENT_LENGTH);
        let used_by = move |json: &[u8]| self.0.as_ref().map(|aside| aside.lock().results.split_off(json));
        if head.headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(sse::MEDIA_TYPE.as_bytes())) {
            let pieces = body.into_data_stream().map_ok(move |event| {
                let large = used_by(&event).unwrap_or_default();
                let (whole, mut rest) = match Unwritten::of(event, &large, &memory) {
                    Ok(rest) => (None, Some(rest)),
                    Err(whole) => (Some(whole), None),
                };
                stream::iter(whole.into_iter().chain(std::iter::from_fn(move || Unwritten::next(&mut rest))))
                    .map(Ok::<_, axum::Error>)
            });
            return Response::from_parts(head, Body::from_stream(pieces.try_flatten()));
        }
        match axum::body::to_bytes(body, usize::MAX).await {
            Ok(json) => {
                Response::from_parts(head, json_body(json.clone(), &used_by(&json).unwrap_or_default(), &memory))
            }
            Err(error) => error_response(&Error::new(Reason::Internal, error.to_string())),
        }
    }
}
