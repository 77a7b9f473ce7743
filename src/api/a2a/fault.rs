//! A2A's errors, and how each binding spells them.

use std::collections::HashMap;

use http::StatusCode;
use serde_json::{Value, json};
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::api::http::translate;
use crate::conversation::TaskError;
use crate::error::{DOMAIN, Error, Reason};
use crate::proto::State;

const A2A_DOMAIN: &str = "a2a-protocol.org";

pub(super) type Result<T, E = Fault> = std::result::Result<T, E>;

/// An error that the specification names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Parse,
    InvalidRequest,
    MethodNotFound,
    InvalidParams,
    TaskNotFound,
    TaskNotCancelable,
    PushNotSupported,
    Unsupported,
    /// Of a part.
    ContentType,
    /// Of the request itself, which HTTP has its own status for.
    BodyType,
    /// HTTP has its own status for this too.
    BodyLate,
    NoExtendedCard,
    Version,
}

impl Kind {
    pub(super) fn because(self, message: impl Into<String>) -> Fault {
        let mut message = message.into();
        // It may quote the request, and must fit in gRPC's trailers.
        message.truncate(message.floor_char_boundary(512));
        Fault::Specified(self, message)
    }

    fn spellings(self) -> (i32, Code, &'static str) {
        match self {
            Kind::Parse => (-32700, Code::InvalidArgument, "JSON_PARSE"),
            Kind::InvalidRequest | Kind::BodyLate => (-32600, Code::InvalidArgument, "INVALID_REQUEST"),
            Kind::MethodNotFound => (-32601, Code::NotFound, "METHOD_NOT_FOUND"),
            Kind::InvalidParams => (-32602, Code::InvalidArgument, "INVALID_PARAMS"),
            Kind::TaskNotFound => (-32001, Code::NotFound, "TASK_NOT_FOUND"),
            Kind::TaskNotCancelable => (-32002, Code::FailedPrecondition, "TASK_NOT_CANCELABLE"),
            Kind::PushNotSupported => (-32003, Code::FailedPrecondition, "PUSH_NOTIFICATION_NOT_SUPPORTED"),
            Kind::Unsupported => (-32004, Code::FailedPrecondition, "UNSUPPORTED_OPERATION"),
            Kind::ContentType | Kind::BodyType => (-32005, Code::InvalidArgument, "CONTENT_TYPE_NOT_SUPPORTED"),
            Kind::NoExtendedCard => (-32007, Code::FailedPrecondition, "EXTENDED_AGENT_CARD_NOT_CONFIGURED"),
            Kind::Version => (-32009, Code::FailedPrecondition, "VERSION_NOT_SUPPORTED"),
        }
    }
}

/// Why a request failed.
#[derive(Debug)]
pub(super) enum Fault {
    Specified(Kind, String),
    /// A2A has no name for it, so it keeps Baton's.
    Gateway(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Fault {
        match error.reason() {
            Reason::InvalidRequest => Kind::InvalidParams.because(error.to_string()),
            Reason::TaskNotFound => Kind::TaskNotFound.because(error.to_string()),
            Reason::UnknownDelegation => Kind::TaskNotFound.because("the task is no longer kept"),
            _ => Fault::Gateway(error),
        }
    }
}

impl From<TaskError> for Fault {
    fn from(error: TaskError) -> Fault {
        Kind::Unsupported.because(match error {
            TaskError::Failed(error) => return error.into(),
            TaskError::Ended(state) => return ended(Kind::Unsupported, state),
            TaskError::StillWorking => "the task is still working; it takes a message once it asks for one".into(),
            TaskError::Closed(error) => error.to_string(),
            TaskError::TooManyTurns(most) => format!("a task has at most {most} turns; start another in its context"),
        })
    }
}

pub(super) fn ended(kind: Kind, state: State) -> Fault {
    kind.because(format!("the task has ended as {}", state.label()))
}

/// Fails with invalid parameters unless `holds`.
pub(super) fn require(holds: bool, message: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Kind::InvalidParams.because(message)) }
}

impl Fault {
    pub(super) fn code(&self) -> Code {
        match self {
            Fault::Specified(kind, _) => kind.spellings().1,
            Fault::Gateway(error) => error.reason().code(),
        }
    }

    fn message_and_details(&self) -> (String, Value) {
        let (message, reason, domain) = match self {
            Fault::Specified(kind, message) => (message.clone(), kind.spellings().2, A2A_DOMAIN),
            Fault::Gateway(error) => (error.to_string(), error.reason().name(), DOMAIN),
        };
        let mut details =
            vec![json!({ "@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": reason, "domain": domain })];
        if let Fault::Gateway(error) = self
            && let Some(wait) = error.retry_after()
        {
            let delay = format!("{:.3}s", wait.as_secs_f64());
            details.push(json!({ "@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay }));
        }
        (message, details.into())
    }

    /// The `error` member of a JSON-RPC response.
    pub(super) fn json_rpc(&self) -> Value {
        let code = match self {
            Fault::Specified(kind, _) => kind.spellings().0,
            Fault::Gateway(error) if error.reason() == Reason::TooLarge => Kind::InvalidRequest.spellings().0,
            Fault::Gateway(_) => -32603,
        };
        let (message, data) = self.message_and_details();
        json!({ "code": code, "message": message, "data": data })
    }

    /// The body of a REST response.
    pub(super) fn rest(&self) -> Value {
        let ((code, status), (message, details)) = (self.http(), self.message_and_details());
        json!({ "error": { "code": code.as_u16(), "status": status, "message": message, "details": details } })
    }

    /// The HTTP status, and the name of the gRPC code.
    pub(super) fn http(&self) -> (StatusCode, &'static str) {
        let (status, name) = translate(self.code());
        match self {
            Fault::Gateway(error) if error.reason() == Reason::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, name),
            Fault::Specified(Kind::BodyType, _) => (StatusCode::UNSUPPORTED_MEDIA_TYPE, name),
            Fault::Specified(Kind::BodyLate, _) => (StatusCode::REQUEST_TIMEOUT, name),
            _ => (status, name),
        }
    }
}

impl From<Fault> for Status {
    fn from(fault: Fault) -> Status {
        match fault {
            Fault::Gateway(error) => error.into(),
            Fault::Specified(kind, message) => {
                let (_, code, reason) = kind.spellings();
                Status::with_error_details(
                    code,
                    message,
                    ErrorDetails::with_error_info(reason, A2A_DOMAIN, HashMap::new()),
                )
            }
        }
    }
}
