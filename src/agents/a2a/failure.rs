//! What an agent's error means, and whether it proves that nothing ran.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, StatusCode, header};
use serde_json::Value;
use tonic::Code;
use url::Url;

use super::client::{Target, location};
use super::quote::Secrets;
use crate::config::Size;
use crate::error::{Error, Reason};
use crate::net::{self, Response, shown};

/// How much of an error's body is read, and for how long.
const BODY_LIMIT: Size = Size::mebibytes(1);
const BODY_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(in crate::agents) struct Failure {
    pub(in crate::agents) error: Error,
    pub(super) refusal: Option<Refusal>,
}

/// The agent turned the request away unread, so it may be put another way.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Refusal {
    /// Nothing is served at the URL.
    Endpoint,
    /// It speaks another version.
    Version,
    /// It does not know the method.
    Method,
    /// It knows the method, and does not offer it.
    Operation,
    /// It cannot read the request. Agents before 0.3 say this of an unknown method too.
    Request,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure { error, refusal: None }
    }
}

impl Failure {
    fn new((reason, refusal): Meaning, message: String) -> Failure {
        Failure { error: Error::new(reason, message), refusal }
    }

    /// Whether it proves that a message started no work.
    pub(in crate::agents) fn ran_nothing(&self) -> bool {
        use Reason::*;
        self.refusal.is_some()
            || matches!(self.error.reason(), AgentUnreachable | AgentUntrusted | AgentUnauthenticated | AgentForbidden)
            || matches!(self.error.reason(), AgentRateLimited | AgentUnsupported | AgentRefusedRequest | TaskNotFound)
    }

    /// An `error` member: JSON-RPC's, or the `google.rpc.Status` of REST. `None` if it is neither.
    pub(super) fn of_json(error: &Value, secrets: &Secrets) -> Option<Failure> {
        let mut said = error["message"].as_str().unwrap_or_default().to_owned();
        if let Some(detail) = error["data"].as_str() {
            said = format!("{said}: {detail}");
        }
        let said = secrets.quote(&said);
        let code = error["code"].as_f64().map(|code| code as i64).or_else(|| error["code"].as_str()?.parse().ok());
        if let Some(status) = error["status"].as_str().and_then(code_named) {
            let details = error["details"].as_array().into_iter().flatten();
            let reason = details.filter_map(|detail| detail["reason"].as_str()).next();
            return Some(Failure::of_status(status, reason, &said));
        }
        let code = code?;
        Some(Failure::new(meaning_of_code(code, &said), format!("{said} (JSON-RPC error {code})").trim_start().into()))
    }

    /// A gRPC or REST status, with the reason of its `ErrorInfo`. `said` is already quoted.
    pub(super) fn of_status(code: Code, reason: Option<&str>, said: &str) -> Failure {
        let meaning = match (reason.unwrap_or_default(), code) {
            ("VERSION_NOT_SUPPORTED", _) => (Reason::AgentUnsupported, Some(Refusal::Version)),
            ("UNSUPPORTED_OPERATION", _) => (Reason::AgentUnsupported, Some(Refusal::Operation)),
            // The Python SDK 0.3 says UNIMPLEMENTED of these too, and names the error in its message.
            (_, Code::Unimplemented) if said.starts_with("UnsupportedOperationError") => meaning_of_code(-32004, said),
            (_, Code::Unimplemented) if said.starts_with("TaskNotCancelableError") => meaning_of_code(-32002, said),
            (_, Code::Unimplemented) if said.starts_with("ContentTypeNotSupportedError") => {
                meaning_of_code(-32005, said)
            }
            (_, Code::Unimplemented) => (Reason::AgentUnsupported, Some(Refusal::Method)),
            (_, Code::NotFound) => (Reason::TaskNotFound, None),
            (_, Code::InvalidArgument | Code::FailedPrecondition) => (Reason::AgentRefusedRequest, None),
            (_, Code::Unauthenticated) => (Reason::AgentUnauthenticated, None),
            (_, Code::PermissionDenied) => (Reason::AgentForbidden, None),
            (_, Code::ResourceExhausted) if said.contains("larger than") => (Reason::TooLarge, None),
            (_, Code::ResourceExhausted) => (Reason::AgentRateLimited, None),
            (_, Code::Unavailable) => (Reason::AgentUnavailable, None),
            _ => (Reason::AgentError, None),
        };
        Failure::new(meaning, format!("{said} (status {code:?})").trim_start().into())
    }

    /// The agent's own error in the body of a response, if it is one.
    pub(super) fn of_body(_: StatusCode, body: &Value, secrets: &Secrets) -> Option<Failure> {
        // Any API in Google's style says NOT_FOUND of an unknown path. An agent that means a task says so.
        let no_such_path =
            body["error"]["status"] == "NOT_FOUND" && !body["error"].to_string().to_ascii_lowercase().contains("task");
        Failure::of_json(&body["error"], secrets).filter(|_| !no_such_path)
    }

    /// On 0.3's REST the body may be a bare JSON-RPC error. The Python SDK sends only its message, and a status for its code.
    pub(super) fn of_rest_v0_3_body(status: StatusCode, body: &Value, secrets: &Secrets) -> Option<Failure> {
        let Some(message) = body["message"].as_str() else { return Failure::of_body(status, body, secrets) };
        let code = match (body["code"].as_i64(), status.as_u16()) {
            (Some(code @ ..0), _) => code,
            // A router's 404 may have a message too, and the path in it.
            (_, 404) if message.to_ascii_lowercase().starts_with("task ") => -32001,
            (_, 409) => -32002,
            (_, 415) => -32005,
            (_, 422) => -32602,
            (_, 500) => -32603,
            (_, 501) => -32004,
            _ => return Failure::of_body(status, body, secrets),
        };
        let said = secrets.quote(message);
        Some(Failure::new(meaning_of_code(code, &said), format!("{said} (HTTP {status})")))
    }

    /// A response whose status is not a success.
    pub(super) async fn of_response(target: &Target, response: Response, secrets: &Secrets) -> Failure {
        Failure::of_response_with(Failure::of_body, target, response, secrets).await
    }

    /// The same, with a binding's own way to `read` the body.
    pub(super) async fn of_response_with(
        read: fn(StatusCode, &Value, &Secrets) -> Option<Failure>,
        target: &Target,
        response: Response,
        secrets: &Secrets,
    ) -> Failure {
        let moved = location(&target.url, &response);
        let (head, body) = response.into_parts();
        let body = tokio::time::timeout(BODY_TIMEOUT, net::read_rest(body, BODY_LIMIT)).await;
        let body = body.ok().and_then(Result::ok).unwrap_or_default();
        let json: Value = serde_json::from_slice(&body).unwrap_or_default();
        // These come from whatever stands in front of the agent, and say more than any code in the body.
        let status_rules = matches!(head.status.as_u16(), 300..=399 | 401 | 403 | 413 | 429 | 502..=504);
        if let Some(failure) = read(head.status, &json, secrets).filter(|_| !status_rules) {
            return failure;
        }
        let wait = retry_after(&head.headers);
        let (meaning, mut advice) = meaning_of_http(head.status.as_u16(), target, moved);
        advice.extend(wait.map(|wait| format!(" (it asks for a pause of {}s)", wait.as_secs())));
        let words =
            [&json["error"]["message"], &json["error_description"], &json["error"], &json["message"], &json["detail"]];
        let said = match words.into_iter().find_map(Value::as_str) {
            Some(words) => secrets.quote(words),
            None if json.is_null() => secrets.quote(str::from_utf8(&body).unwrap_or_default()),
            None => String::new(),
        };
        let silent = said.is_empty() || head.status.canonical_reason() == Some(&said);
        let said = if silent { String::new() } else { format!(": {said}") };
        let message = format!("HTTP {} from {}{said}{}", head.status, shown(&target.url), secrets.hide(&advice));
        let Failure { error, refusal } = Failure::new(meaning, message);
        Failure { error: error.with_retry_after(wait), refusal }
    }
}

type Meaning = (Reason, Option<Refusal>);

fn meaning_of_code(code: i64, said: &str) -> Meaning {
    match code {
        // The Python SDK calls a request over its size limit invalid.
        -32600 if said.contains("too large") => (Reason::TooLarge, None),
        -32600 => (Reason::AgentRefusedRequest, Some(Refusal::Request)),
        -32601 => (Reason::AgentUnsupported, Some(Refusal::Method)),
        -32004 => (Reason::AgentUnsupported, Some(Refusal::Operation)),
        -32009 => (Reason::AgentUnsupported, Some(Refusal::Version)),
        -32003 | -32007 => (Reason::AgentUnsupported, None),
        -32001 => (Reason::TaskNotFound, None),
        -32700 | -32602 | -32002 | -32005 | -32008 => (Reason::AgentRefusedRequest, None),
        _ => (Reason::AgentError, None),
    }
}

fn meaning_of_http(status: u16, target: &Target, moved: Option<Url>) -> (Meaning, String) {
    let (meaning, advice) = match status {
        300..=399 => {
            let to = moved.as_ref().map_or("nowhere".into(), shown);
            let advice =
                format!("; Baton does not follow its redirect to {to}, so if the agent is there, set url to that");
            return ((Reason::BadReply, None), advice);
        }
        401 if !target.is_home => (
            (Reason::AgentUnauthenticated, None),
            "; credentials only go to the origin of url, so set url to this address and card_url to the card's",
        ),
        401 => ((Reason::AgentUnauthenticated, None), "; check the agent's credentials in the config"),
        403 => ((Reason::AgentForbidden, None), "; check what the gateway's credentials allow"),
        404 | 405 | 410 => ((Reason::BadReply, Some(Refusal::Endpoint)), "; check the agent's url"),
        407 => ((Reason::AgentUnreachable, None), "; put the proxy's user and password in HTTP_PROXY"),
        413 => ((Reason::TooLarge, None), "; send less, or pass files by URL"),
        429 => ((Reason::AgentRateLimited, None), "; try again later"),
        400 | 422 => ((Reason::AgentRefusedRequest, Some(Refusal::Request)), ""),
        406 | 501 => ((Reason::AgentUnsupported, Some(Refusal::Method)), ""),
        408 | 500.. => ((Reason::AgentUnavailable, None), "; the agent, or a proxy in front of it, is failing"),
        _ => ((Reason::AgentRefusedRequest, None), ""),
    };
    (meaning, advice.into())
}

fn code_named(name: &str) -> Option<Code> {
    let bare = name.replace('_', "");
    (1..=16).map(Code::from_i32).find(|code| format!("{code:?}").eq_ignore_ascii_case(&bare))
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(header::RETRY_AFTER)?.to_str().ok()?;
    let date = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse::<u32>().ok().map(|seconds| Duration::from_secs(seconds.into())).or_else(date)
}
