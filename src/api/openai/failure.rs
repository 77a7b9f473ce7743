//! Errors as OpenAI's clients read them.
//!
//! Those clients try again after 408, 409, 429 and every 5xx, and only some of them heed `x-should-retry`. So these
//! statuses are kept for requests that did not reach the agent.

use axum::response::{IntoResponse, Response};
use http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, StatusCode};
use serde_json::{Value, json};

use crate::api::http::{Refusal, advise_retry};
use crate::error::{Error, Reason};
use crate::proto::Outcome;

pub(super) struct Failure {
    status: StatusCode,
    /// The name of the error's reason, or of the agent's verdict.
    code: String,
    error: Error,
}

impl Failure {
    /// The agent may have begun.
    pub(super) fn after_sending(error: Error) -> Failure {
        let status = match error.reason() {
            Reason::AgentRefusedRequest => StatusCode::BAD_REQUEST,
            _ => StatusCode::FAILED_DEPENDENCY,
        };
        Failure { status, code: error.reason().name().to_owned(), error }
    }

    /// `Some` if the agent failed or declined, or the work was canceled.
    pub(super) fn of_verdict(outcome: &Outcome, delegation_id: &str) -> Option<Failure> {
        let verdict = outcome.error.as_ref()?;
        let error = Error::new(Reason::AgentError, &verdict.message).with("delegation_id", delegation_id);
        Some(Failure { code: verdict.reason.clone(), ..Failure::after_sending(error) })
    }

    pub(super) fn body(&self) -> Value {
        let r#type = match self.status.as_u16() {
            _ if self.error.reason() == Reason::BudgetExceeded => "insufficient_quota",
            403 => "permission_error",
            424 => "agent_error",
            429 => "rate_limit_error",
            500.. => "server_error",
            _ => "invalid_request_error",
        };
        let param = (self.error.reason() == Reason::UnknownAgent).then_some("model");
        let code = if param.is_some() { "model_not_found" } else { &self.code };
        let metadata: Value = self.error.metadata().collect();
        json!({"error": {"message": self.error.to_string(), "type": r#type, "param": param, "code": code, "metadata": metadata}})
    }

    fn invites_retry(&self) -> bool {
        let is_transient = matches!(self.status.as_u16(), 408 | 429 | 500..);
        is_transient && self.error.reason() != Reason::BudgetExceeded
    }
}

/// The agent was not reached by this request.
impl From<Refusal> for Failure {
    fn from(Refusal { status, error }: Refusal) -> Failure {
        let status = match error.reason() {
            // A client would take the agent's 401 or 403 for a fault of its own key.
            Reason::AgentUnauthenticated
            | Reason::AgentForbidden
            | Reason::AgentUntrusted
            | Reason::DeliveryUnknown => StatusCode::FAILED_DEPENDENCY,
            _ if status == StatusCode::CONFLICT => StatusCode::BAD_REQUEST,
            _ => status,
        };
        Failure { status, code: error.reason().name().to_owned(), error }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Refusal::from(error).into()
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let headers = [(CONTENT_TYPE, "application/json"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
        let mut response = (self.status, headers, format!("{}\n", self.body())).into_response();
        advise_retry(&mut response, &self.error);
        let advice = HeaderValue::from_static(if self.invites_retry() { "true" } else { "false" });
        response.headers_mut().insert("x-should-retry", advice);
        response
    }
}
