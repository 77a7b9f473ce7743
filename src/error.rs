//! The one error type, and the table of its reasons.

use std::collections::HashMap;
use std::time::Duration;

use tonic::metadata::MetadataMap;
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::proto;

/// The `domain` of every `google.rpc.ErrorInfo` that Baton sends.
pub(crate) const DOMAIN: &str = "baton";

macro_rules! reasons {
    ($($(#[$doc:meta])+ $variant:ident = $name:literal, $code:ident;)+) => {
        /// Why a call failed. Each reason has a stable name and one gRPC code.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Reason {
            $($(#[$doc])+ $variant,)+
        }

        impl Reason {
            pub(crate) const ALL: &[Reason] = &[$(Reason::$variant),+];

            /// The name in `google.rpc.ErrorInfo` and in an outcome, such as `AGENT_UNREACHABLE`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Reason::$variant => $name,)+
                }
            }

            /// The gRPC code that a call ends with for this reason.
            pub fn code(self) -> Code {
                match self {
                    $(Reason::$variant => Code::$code,)+
                }
            }
        }
    };
}

reasons! {
    /// The request is malformed.
    InvalidRequest = "INVALID_REQUEST", InvalidArgument;
    /// A tool's arguments do not fit its schema. A model can correct them from the message.
    InvalidArguments = "INVALID_ARGUMENTS", InvalidArgument;
    /// The settings cannot be used.
    InvalidConfig = "INVALID_CONFIG", FailedPrecondition;
    /// The caller gave no valid credentials.
    Unauthenticated = "UNAUTHENTICATED", Unauthenticated;
    /// The keys of a token's issuer cannot be fetched, so the token can be neither accepted nor refused.
    IssuerUnavailable = "ISSUER_UNAVAILABLE", Unavailable;
    /// The caller may not do this.
    PermissionDenied = "PERMISSION_DENIED", PermissionDenied;
    /// No agent has that name.
    UnknownAgent = "UNKNOWN_AGENT", NotFound;
    /// No tool has that name.
    UnknownTool = "UNKNOWN_TOOL", NotFound;
    /// Nothing is served at that HTTP path.
    UnknownRoute = "UNKNOWN_ROUTE", NotFound;
    /// The caller has no delegation with that id.
    UnknownDelegation = "UNKNOWN_DELEGATION", NotFound;
    /// The request id was used for a different request.
    RequestIdReused = "REQUEST_ID_REUSED", AlreadyExists;
    /// The question has been answered or withdrawn, or has expired. Nothing was sent.
    QuestionClosed = "QUESTION_CLOSED", Aborted;
    /// The budget of the caller or of the request is used up.
    BudgetExceeded = "BUDGET_EXCEEDED", ResourceExhausted;
    /// The events asked for are no longer kept, or never existed.
    EventsNotKept = "EVENTS_NOT_KEPT", OutOfRange;
    /// A request, an event or an answer is over its size limit.
    TooLarge = "TOO_LARGE", ResourceExhausted;
    /// Delegations are nested too deep or too wide.
    NestingLimit = "NESTING_LIMIT", FailedPrecondition;
    /// A concurrency or rate limit of the gateway is reached.
    Overloaded = "OVERLOADED", ResourceExhausted;
    /// The agent has been failing, so it was not tried.
    CircuitOpen = "CIRCUIT_OPEN", Unavailable;
    /// No connection to the agent could be made. The message was not sent.
    AgentUnreachable = "AGENT_UNREACHABLE", Unavailable;
    /// The agent's certificate or its card's signature is not trusted. The message was not sent.
    AgentUntrusted = "AGENT_UNTRUSTED", FailedPrecondition;
    /// The agent wants other credentials (HTTP 401).
    AgentUnauthenticated = "AGENT_UNAUTHENTICATED", Unauthenticated;
    /// The agent refuses the gateway's credentials (HTTP 403).
    AgentForbidden = "AGENT_FORBIDDEN", PermissionDenied;
    /// The agent is limiting requests (HTTP 429).
    AgentRateLimited = "AGENT_RATE_LIMITED", ResourceExhausted;
    /// The agent, or a proxy in front of it, is down (HTTP 5xx).
    AgentUnavailable = "AGENT_UNAVAILABLE", Unavailable;
    /// The agent calls the request invalid.
    AgentRefusedRequest = "AGENT_REFUSED_REQUEST", InvalidArgument;
    /// The agent does not offer that operation or version.
    AgentUnsupported = "AGENT_UNSUPPORTED", Unimplemented;
    /// The agent answered with an error of its own.
    AgentError = "AGENT_ERROR", Internal;
    /// The reply is not A2A.
    BadReply = "BAD_REPLY", Unknown;
    /// The task is not known.
    TaskNotFound = "TASK_NOT_FOUND", NotFound;
    /// The connection broke or the stream stopped, and the work could not be followed further.
    StreamBroken = "STREAM_BROKEN", Unavailable;
    /// The message may or may not have reached the agent. It was not sent again.
    DeliveryUnknown = "DELIVERY_UNKNOWN", Unknown;
    /// The deadline passed.
    DeadlineExceeded = "DEADLINE_EXCEEDED", DeadlineExceeded;
    /// The journal cannot be read or written.
    JournalUnavailable = "JOURNAL_UNAVAILABLE", Unavailable;
    /// What the journal holds of a delegation is missing or unreadable. Trying again does not help.
    JournalDamaged = "JOURNAL_DAMAGED", DataLoss;
    /// The gateway is stopping.
    ShuttingDown = "SHUTTING_DOWN", Unavailable;
    /// A fault in the gateway.
    Internal = "INTERNAL", Internal;
}

impl Reason {
    /// Whether the same request to an agent may well succeed later.
    pub(crate) fn is_transient(self) -> bool {
        use Reason::*;
        matches!(self, AgentUnreachable | AgentUnavailable | AgentRateLimited | AgentError | BadReply | StreamBroken)
            || self == Overloaded
    }

    pub(crate) fn named(name: &str) -> Option<Reason> {
        Reason::ALL.iter().copied().find(|reason| reason.name() == name)
    }
}

/// A call failed. The message says what failed, for which agent, and what to do; it never holds a secret.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{}", .0.message)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, PartialEq)]
struct Details {
    reason: Reason,
    message: String,
    retry_after: Option<Duration>,
    metadata: Vec<(&'static str, String)>,
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// An error with a message for people.
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Error(Box::new(Details { reason, message: message.into(), retry_after: None, metadata: Vec::new() }))
    }

    /// Why the call failed.
    pub fn reason(&self) -> Reason {
        self.0.reason
    }

    /// How long to wait before trying again, if that is known.
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after
    }

    /// What the error is about: `agent`, `delegation_id` and `task_id`, where known.
    pub fn metadata(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.metadata.iter().map(|(key, value)| (*key, value.as_str()))
    }

    pub(crate) fn with_retry_after(mut self, wait: Option<Duration>) -> Self {
        self.0.retry_after = wait;
        self
    }

    /// Advises a wait, in the message too, which is all that a model or a log shows. It is rounded up.
    pub(crate) fn retry_in(mut self, wait: Duration) -> Self {
        let wait = Duration::from_millis(wait.as_nanos().div_ceil(1_000_000) as u64);
        self.0.message = format!("{}; try again in {}", self.0.message, humantime::format_duration(wait));
        self.with_retry_after(Some(wait))
    }

    /// Adds a metadata entry, unless the value is empty.
    pub(crate) fn with(mut self, key: &'static str, value: &str) -> Self {
        if !value.is_empty() {
            self.0.metadata.retain(|(other, _)| *other != key);
            self.0.metadata.push((key, value.to_owned()));
        }
        self
    }

    /// Names the agent, in the message and in the metadata.
    pub(crate) fn of_agent(mut self, agent: &str) -> Self {
        self.0.message = format!("agent {agent:?}: {}", self.0.message);
        self.with("agent", agent)
    }

    /// Names the caller, in the message.
    pub(crate) fn of_caller(mut self, caller: &str) -> Self {
        self.0.message = format!("caller {caller:?}: {}", self.0.message);
        self
    }

    /// The error that every call about this delegation ends with, if its handoff broke.
    pub(crate) fn ending(delegation: &proto::Delegation) -> Option<Error> {
        let error = Error::after(delegation.outcome.as_ref()?)?;
        Some(error.with("agent", &delegation.agent).with("delegation_id", &delegation.id))
    }

    /// The error that a call ends with after this outcome: none for an agent's verdict or a cancellation.
    pub(crate) fn after(outcome: &proto::Outcome) -> Option<Error> {
        let error = outcome.error.as_ref().filter(|error| error.code != Code::Ok as i32)?;
        let reason = Reason::named(&error.reason).unwrap_or(Reason::Internal);
        Some(Error::new(reason, &error.message).with("task_id", &outcome.task_id))
    }
}

/// A caller's own text, escaped and cut short, so that it cannot crowd out the rest of a message.
pub(crate) fn quoted(text: &str) -> String {
    let (start, rest) = text.split_at(text.floor_char_boundary(100));
    format!("{start:?}{}", if rest.is_empty() { "" } else { "…" })
}

impl From<&Error> for proto::Error {
    fn from(error: &Error) -> Self {
        let reason = error.reason();
        proto::Error { code: reason.code().into(), reason: reason.name().into(), message: error.to_string() }
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Status {
        // A status travels in HTTP/2 trailers, twice over, and stock clients refuse more than 8 KiB of those.
        let cut = |text: &str, bytes| text[..text.floor_char_boundary(bytes)].to_owned();
        let metadata: HashMap<_, _> = error.metadata().map(|(key, value)| (key.to_owned(), cut(value, 256))).collect();
        let mut details = ErrorDetails::with_error_info(error.reason().name(), DOMAIN, metadata);
        let mut trailers = MetadataMap::new();
        if let Some(wait) = error.retry_after() {
            details.set_retry_info(Some(wait));
            // What the retry policies built into gRPC clients go by.
            trailers.insert("grpc-retry-pushback-ms", i32::try_from(wait.as_millis()).unwrap_or(i32::MAX).into());
        }
        Status::with_error_details_and_metadata(error.reason().code(), cut(&error.0.message, 1024), details, trailers)
    }
}

/// The refusal of a request that is not valid.
pub(crate) fn invalid(message: impl Into<String>) -> Error {
    Error::new(Reason::InvalidRequest, message)
}
