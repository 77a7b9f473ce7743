//! Stands in for an agent that this gateway's config lacks, so that its work can be ended like any other.

use std::net::SocketAddr;
use std::sync::Arc;

use async_trait::async_trait;

use super::{CallContext, Frames, Outgoing, Reply, Transport};
use crate::error::{Error, Reason, Result};
use crate::proto::{Agent, Message, Task};

pub(super) struct Absent;

fn absent() -> Error {
    Error::new(Reason::UnknownAgent, "this gateway's config does not have it")
}

#[async_trait]
impl Transport for Absent {
    fn at(&self, _: SocketAddr) -> Arc<dyn Transport> {
        Arc::new(Absent)
    }

    async fn describe(&self) -> Agent {
        Agent::default()
    }

    async fn ping(&self) -> Result<()> {
        Err(absent())
    }

    /// The delegation is about to be stopped, and that is what its outcome should say.
    async fn prepare(&self) -> Result<()> {
        std::future::pending().await
    }

    async fn send(&self, _: &CallContext, _: &Outgoing) -> Result<Reply> {
        Err(absent())
    }

    /// As [`prepare`](Self::prepare).
    async fn subscribe(&self, _: &CallContext, _: &str) -> Result<Frames> {
        std::future::pending().await
    }

    async fn get(&self, _: &CallContext, _: &str) -> Result<Task> {
        Err(absent())
    }

    fn conceal(&self, _: &CallContext, _: &mut Message) {}

    async fn cancel(&self, _: &CallContext, _: &str) -> Result<()> {
        Err(absent())
    }

    async fn find(&self, _: &CallContext, _: &Outgoing) -> Result<Option<Task>> {
        Err(absent())
    }
}
