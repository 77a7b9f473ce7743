//! A2A's operations, and one module for each way of carrying them.

mod events;
mod grpc;
mod grpc_v0_3;
mod json;
mod jsonrpc;
mod langgraph;
mod rest;
mod rest_v0_3;

use std::sync::Arc;

use async_trait::async_trait;
use http::{HeaderMap, HeaderValue};
use serde_json::Value;

use super::client::{Client, Target};
use super::failure::Failure;
use super::wire::Dialect;
use crate::agents::{CallContext, Callback, Outgoing, Reply};
use crate::config::Binding;
use crate::error::{Error, Reason};
use crate::net::Effect;
use crate::payload::values;
use crate::proto::Task;

/// How many tasks one page of a list holds.
const PAGE_SIZE: i32 = 50;
/// Before 1.0, some agents leave the history out unless a length is asked for.
const ALL_HISTORY: i32 = 1_000_000;

/// One way in which an agent might be spoken to.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Route {
    pub(super) binding: Binding,
    pub(super) dialect: Dialect,
    pub(super) target: Target,
    pub(super) tenant: String,
}

impl Route {
    /// Whether both ask for the same paths, so that where nothing serves one, nothing serves the other.
    pub(super) fn has_paths_of(&self, other: &Route) -> bool {
        (self.binding, &self.target) == (other.binding, &other.target)
            && (self.binding == Binding::JsonRpc || self.dialect == other.dialect)
    }

    /// The JSON and the errors of 0.3's REST are unlike those of any other route.
    fn is_rest_v0_3(&self) -> bool {
        self.binding == Binding::Rest && self.dialect == Dialect::V0_3
    }
}

/// The whole message, for a binding that makes a tree of values from its JSON.
fn for_trees(outgoing: &Outgoing) -> Result<std::borrow::Cow<'_, Outgoing>, Error> {
    let mut whole = outgoing.whole();
    let what = "JSON for an agent that takes it as protobuf values";
    values::check_tree(what, whole.metadata.as_bytes())?;
    if prost::Message::encoded_len(&whole.message) >= crate::payload::LARGE {
        values::check_trees(what, &mut whole.to_mut().message)?;
    }
    Ok(whole)
}

/// All that one operation needs.
#[derive(Clone, Copy)]
pub(super) struct Exchange<'a> {
    pub(super) client: &'a Arc<Client>,
    pub(super) route: &'a Route,
    pub(super) call: &'a CallContext,
    /// Only a message starts work.
    pub(super) effect: &'a Effect,
    /// The extensions to ask for, joined with commas.
    pub(super) extensions: Option<&'a HeaderValue>,
}

/// One page of an agent's tasks, newest first, without their artifacts.
pub(super) struct Page {
    pub(super) tasks: Vec<Task>,
    pub(super) next_token: String,
}

/// `send` makes one request, and the others may make more. An error that opens a stream is the method's own error.
#[async_trait]
pub(super) trait Operations: Sync {
    async fn send(&self, exchange: Exchange<'_>, outgoing: &Outgoing, stream: bool) -> Result<Reply, Failure>;
    async fn get(&self, exchange: Exchange<'_>, task_id: &str) -> Result<Task, Failure>;
    async fn cancel(&self, exchange: Exchange<'_>, task_id: &str) -> Result<(), Failure>;
    /// The config takes the task's id as its own, so that a later one replaces it.
    async fn set_push(&self, exchange: Exchange<'_>, task_id: &str, callback: &Callback) -> Result<(), Failure>;
    async fn extended_card(&self, exchange: Exchange<'_>) -> Result<Value, Failure>;

    async fn subscribe(&self, _exchange: Exchange<'_>, _task_id: &str) -> Result<Reply, Failure> {
        Err(Error::new(Reason::AgentUnsupported, "its tasks cannot be subscribed to").into())
    }

    async fn list(&self, _exchange: Exchange<'_>, _context_id: &str, _page_token: &str) -> Result<Page, Failure> {
        Err(Error::new(Reason::AgentUnsupported, "its tasks cannot be listed").into())
    }
}

/// Each binding, with its name in a card.
const BINDINGS: [(Binding, &str); 3] =
    [(Binding::JsonRpc, "JSONRPC"), (Binding::Rest, "HTTP+JSON"), (Binding::Grpc, "GRPC")];

pub(super) fn binding_named(name: &str) -> Option<Binding> {
    let name = if name.eq_ignore_ascii_case("json-rpc") { "JSONRPC" } else { name };
    BINDINGS.iter().find(|(_, known)| known.eq_ignore_ascii_case(name)).map(|(binding, _)| *binding)
}

pub(super) fn binding_name(binding: Binding) -> &'static str {
    BINDINGS.iter().find(|(known, _)| *known == binding).map_or("", |(_, name)| name)
}

impl Exchange<'_> {
    pub(super) fn operations(&self) -> &'static dyn Operations {
        match (self.route.binding, self.route.dialect) {
            (Binding::JsonRpc, _) => &jsonrpc::JsonRpc,
            (Binding::Rest, Dialect::V1_0) => &rest::Rest,
            (Binding::Rest, _) => &rest_v0_3::RestV0_3,
            (Binding::Grpc, Dialect::V1_0) => &grpc::Grpc,
            (Binding::Grpc, _) => &grpc_v0_3::GrpcV0_3,
        }
    }

    /// What A2A calls service parameters.
    fn headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::with_capacity(10);
        if self.route.dialect != Dialect::V0_1 {
            headers.insert("a2a-version", HeaderValue::from_static(self.route.dialect.version()));
        }
        if let Some(extensions) = self.extensions {
            headers.insert("a2a-extensions", extensions.clone());
            if self.route.dialect != Dialect::V1_0 {
                headers.insert("x-a2a-extensions", extensions.clone());
            }
        }
        headers
    }
}
