//! Who a route is for. Whatever is not named here is for callers alone, so a new route starts out closed.

use http::Method;
use http::request::Parts;

use crate::api::a2a::{CARD_PATHS, UNNAMED_CARD_PATH};
use crate::api::mcp::METADATA_PATHS;
use crate::engine::PUSH_PATH;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Audience {
    Anyone,
    /// The metrics name every agent and caller. They are for this machine, and for callers who may use every agent.
    Operators,
    Callers,
}

pub(super) fn of(request: &Parts) -> Audience {
    let path = request.uri.path();
    let is_public = match request.method {
        Method::GET | Method::HEAD if path == "/metrics" => return Audience::Operators,
        Method::GET | Method::HEAD => {
            matches!(path, "/healthz" | "/readyz" | "/")
                || path.starts_with("/console/")
                || is_card(path)
                || METADATA_PATHS.contains(&path)
        }
        // An agent's callback brings the token of its own task.
        Method::POST => path.starts_with(PUSH_PATH) || path.starts_with("/grpc.health.v1.Health/"),
        _ => false,
    };
    if is_public { Audience::Anyone } else { Audience::Callers }
}

fn is_card(path: &str) -> bool {
    let under_agent = path.strip_prefix("/a2a/").map(|rest| rest.split_once('/').map_or("", |(_, rest)| rest));
    path == UNNAMED_CARD_PATH
        || under_agent.or_else(|| path.strip_prefix('/')).is_some_and(|rest| CARD_PATHS.contains(&rest))
}
