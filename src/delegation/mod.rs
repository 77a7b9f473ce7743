//! The engine: it runs delegations, and holds the rules for deadlines, cancelling, resuming and nesting.

mod origin;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use origin::{Caller, Options, Origin};

use crate::config::Config;
use crate::error::Result;
use crate::journal::{Filter, Record, Store};
use crate::proto::*;
use crate::telemetry::Telemetry;

/// A delegation's events. After a broken handoff's last event comes its error.
pub(crate) struct Events;

impl Events {
    pub(crate) fn delegation_id(&self) -> &str {
        todo!()
    }

    /// Lets the work go on when this is dropped. Otherwise dropping an attached caller's events cancels it.
    pub(crate) fn let_go(&mut self) {
        todo!()
    }
}

impl futures_util::Stream for Events {
    type Item = Result<Event>;

    fn poll_next(
        self: std::pin::Pin<&mut Self>,
        _: &mut std::task::Context<'_>,
    ) -> std::task::Poll<Option<Self::Item>> {
        todo!()
    }
}

/// The engine behind every door. Clones share it.
#[derive(Clone)]
pub(crate) struct Engine;

#[allow(unused_variables)]
impl Engine {
    /// Must be called inside a runtime.
    pub(crate) fn new(config: Config) -> Result<Engine> {
        todo!()
    }
    /// Applies new agents and limits to work that starts from now on. On an error nothing changes.
    pub(crate) fn reconfigure(&self, config: Config) -> Result<()> {
        todo!()
    }
    /// The settings in force.
    pub(crate) fn config(&self) -> Arc<Config> {
        todo!()
    }
    pub(crate) fn telemetry(&self) -> &Telemetry {
        todo!()
    }
    /// Waits for the outcome. Dropping the future cancels attached work.
    pub(crate) async fn delegate(&self, origin: Origin, request: DelegateRequest) -> Result<Delegation> {
        todo!()
    }
    pub(crate) async fn stream(&self, origin: Origin, request: DelegateRequest) -> Result<Events> {
        todo!()
    }
    pub(crate) async fn start(&self, origin: Origin, request: DelegateRequest) -> Result<Delegation> {
        todo!()
    }
    pub(crate) async fn get(&self, caller: &Caller, id: &str) -> Result<Delegation> {
        todo!()
    }
    pub(crate) async fn list(
        &self,
        caller: &Caller,
        request: ListDelegationsRequest,
    ) -> Result<ListDelegationsResponse> {
        todo!()
    }
    /// Summaries of the matching records in every store, newest first.
    pub(crate) async fn records(&self, filter: Filter) -> Result<Vec<Record>> {
        todo!()
    }
    /// One of the caller's records, whole, and the store that has it.
    pub(crate) async fn find(&self, caller: &Caller, id: &str) -> Result<(Record, Arc<dyn Store>)> {
        todo!()
    }
    pub(crate) async fn cancel(&self, caller: &Caller, id: &str) -> Result<Delegation> {
        todo!()
    }
    pub(crate) async fn watch(&self, caller: &Caller, id: &str, after_sequence: u64) -> Result<Events> {
        todo!()
    }
    pub(crate) async fn list_agents(&self, caller: &Caller, request: ListAgentsRequest) -> Result<ListAgentsResponse> {
        todo!()
    }
    pub(crate) async fn agent(&self, caller: &Caller, name: &str) -> Result<Agent> {
        todo!()
    }
    /// Whether new work is taken.
    pub(crate) fn is_ready(&self) -> bool {
        todo!()
    }
    /// Gives attached work `grace` to finish and stops what is left, with its remote tasks. Detached work is handed over.
    pub(crate) async fn shutdown(&self, grace: Duration) {
        todo!()
    }
}
