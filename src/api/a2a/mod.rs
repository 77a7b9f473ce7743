//! The A2A door: each exposed agent, served as A2A 1.0 and 0.3.
//!
//! The rules of served tasks are in `conversation`. Here `tasks` translates A2A's operations, `view` turns a turn's
//! events into what a client may see, and `jsonrpc`, `rest` and `grpc` only wrap them.

mod card;
mod fault;
mod grpc;
mod http;
mod json;
mod jsonrpc;
mod params;
mod rest;
mod tasks;
mod view;

use std::sync::{Arc, OnceLock};

use tokio::sync::Mutex;

pub(super) use self::{
    card::{PATHS as CARD_PATHS, UNNAMED_PATH as UNNAMED_CARD_PATH},
    grpc::service,
    http::routes,
};
use crate::conversation::Delivery;
use crate::engine::Engine;

/// What the bindings share.
pub(super) struct Door {
    engine: Engine,
    /// Where this gateway's gRPC listener is, for cards when no public address is configured.
    grpc_port: OnceLock<u16>,
    large_replay: Arc<Mutex<()>>,
    _webhooks: Arc<Delivery>,
}

impl Door {
    /// Push notifications are delivered for as long as it is open.
    pub(super) fn open(engine: &Engine) -> Arc<Door> {
        let config = engine.config();
        if config.exposed().next().is_some()
            && config.journal.state_dir.is_none()
            && config.journal.valkey_url.is_none()
        {
            tracing::warn!("A2A tasks will not survive a restart; set --state-dir or journal.valkey_url");
        }
        let large_replay = Arc::<Mutex<()>>::default();
        let writer = tasks::TaskWriter { engine: engine.clone(), large_replay: large_replay.clone() };
        let _webhooks = engine.tasks().webhooks().deliver_with(Box::new(writer));
        Arc::new(Door { engine: engine.clone(), grpc_port: OnceLock::new(), large_replay, _webhooks })
    }
}
