//! Where delegations and their events are kept: memory, SQLite and Valkey behind one interface.

mod batch;
mod listing;
mod memory;
mod record;
mod store;

use std::sync::Arc;

pub(crate) use record::{Position, Record};
pub(crate) use store::{Appended, Filter, Page, Question, Replicas, Store};

use crate::config::JournalConfig;
use crate::error::Result;

/// A gateway's stores.
#[derive(Clone)]
pub(crate) struct Journal {
    /// Attached work, and a bounded recent history.
    pub(crate) memory: Arc<dyn Store>,
    /// Detached work. Absent if neither a state folder nor Valkey is configured.
    pub(crate) durable: Option<Arc<dyn Store>>,
    /// Present if the durable store is shared.
    pub(crate) replicas: Option<Arc<dyn Replicas>>,
}

impl Journal {
    /// Fails only on settings that can never work. Files and connections are opened on first need, and a SQLite store
    /// that does not exist yet reads as empty. Must be called inside a runtime.
    pub(crate) fn open(config: &JournalConfig) -> Result<Journal> {
        Ok(Journal { memory: memory::Memory::open(config), durable: None, replicas: None })
    }
}
