//! The table of routes. Requests are dispatched from it, and the OpenAPI document is written from it.

use futures_util::future::BoxFuture;
use http::Method;
use percent_encoding::percent_decode_str;

use super::request::Call;
use super::{Reply, handlers};

pub(super) struct Route {
    pub(super) method: Method,
    /// At most one `{parameter}`, named after the request's field that it fills.
    pub(super) path: &'static str,
    /// The RPC that it serves, or a name of the same kind if there is none.
    pub(super) operation: &'static str,
    pub(super) handler: fn(Call) -> BoxFuture<'static, Reply>,
}

macro_rules! routes {
    ($($method:ident $path:literal $operation:ident $handler:ident;)+) => {
        &[$(Route {
            method: Method::$method,
            path: $path,
            operation: stringify!($operation),
            handler: |call| Box::pin(handlers::$handler(call)),
        }),+]
    };
}

pub(super) static ROUTES: &[Route] = routes! {
    POST "/v1/agents/{agent}:delegate"  Delegate          delegate;
    POST "/v1/agents/{agent}:stream"    StreamDelegate    stream;
    POST "/v1/agents/{agent}:start"     StartDelegation   start;
    POST "/v1/agents/{agent}:ticket"    TicketToChat      ticket_to_chat;
    GET  "/v1/agents"                   ListAgents        list_agents;
    GET  "/v1/agents/{name}"            GetAgent          get_agent;
    GET  "/v1/delegations"              ListDelegations   list_delegations;
    GET  "/v1/delegations/{id}"         GetDelegation     get_delegation;
    GET  "/v1/delegations/{id}/events"  WatchDelegation   watch;
    POST "/v1/delegations/{id}:cancel"  CancelDelegation  cancel;
    GET  "/v1/questions"                ListQuestions     list_questions;
    POST "/v1/questions/{id}:answer"    AnswerQuestion    answer_question;
    POST "/v1/questions/{id}:withdraw"  WithdrawQuestion  withdraw_question;
    DELETE "/v1/delegations/{id}"       EraseDelegation   erase_delegation;
    POST "/v1/users/{user}:erase"       EraseUser         erase_user;
    POST "/v1/delegations/{id}:ticket"  TicketToWatch     ticket_to_watch;
    GET  "/v1/tools"                    ListTools         list_tools;
    POST "/v1/tools/{name}:call"        CallTool          call_tool;
    POST "/v1/tools/{name}:stream"      StreamCallTool    stream_tool;
    GET  "/v1/usage"                    GetUsage          usage;
    GET  "/v1/gateway"                  GetGateway        gateway;
    GET  "/v1/openapi.json"             GetOpenApi        openapi;
};

impl Route {
    /// The path in three pieces: before the parameter, its name, and after it.
    pub(super) fn parameter(&self) -> Option<(&'static str, &'static str, &'static str)> {
        let (before, rest) = self.path.split_once('{')?;
        let (name, after) = rest.split_once('}')?;
        Some((before, name, after))
    }

    /// The parameter's value if `path` is this route's; empty if the route has no parameter.
    pub(super) fn name_in(&self, path: &str) -> Option<String> {
        // Some clients escape the colon before a verb.
        let path = percent_decode_str(path).decode_utf8_lossy();
        let Some((before, parameter, after)) = self.parameter() else { return (path == self.path).then(String::new) };
        let name = path.strip_prefix(before)?.strip_suffix(after)?;
        // A user's name is not the gateway's to choose, and a verb follows it.
        let is_one_name = parameter == "user" || !name.contains(['/', ':']);
        (!name.is_empty() && is_one_name).then(|| name.to_owned())
    }
}
