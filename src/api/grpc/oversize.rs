//! tonic refuses a message over the size limit by itself, in its own words and with no `ErrorInfo`.

use axum::extract::State;
use axum::response::Response;
use tonic::{Code, Status};

use crate::config::Size;
use crate::error::{Error, Reason};

/// Turns that refusal into the one that the engine and the other doors give.
pub(super) async fn explain(State(limit): State<Size>, response: Response) -> Response {
    let by_tonic = |status: Status| {
        matches!(status.code(), Code::OutOfRange | Code::ResourceExhausted) && status.details().is_empty()
    };
    if !Status::from_header_map(response.headers()).is_some_and(by_tonic) {
        return response;
    }
    let message = format!("the request is larger than `limits.request_size`, which is {limit}");
    Status::from(Error::new(Reason::TooLarge, message)).into_http()
}
