//! Where delegations and their events are kept: memory, SQLite and Valkey behind one interface.

mod batch;
#[cfg(any(feature = "sqlite", feature = "valkey"))]
mod durable;
mod entries;
mod erasing;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod job;
mod listing;
mod memory;
mod question;
mod record;
mod replicas;
mod search;
#[cfg(test)]
pub(crate) mod simulated;
#[cfg(feature = "sqlite")]
mod sqlite;
mod store;
#[cfg(test)]
#[cfg(all(feature = "sqlite", feature = "valkey"))]
pub(crate) mod tests;
#[cfg(feature = "valkey")]
mod valkey;
mod words;

use std::sync::Arc;

pub(crate) use batch::Batch;
pub(crate) use entries::{Entries, Entry, Transaction};
pub(crate) use erasing::{Erasing, Redaction, Repeats};
pub(crate) use job::{Job, JobKind};
pub(crate) use question::{Answerer, Closing, Undelivered};
pub(crate) use record::{Above, Position, Record, TurnsBefore, micros};
pub(crate) use replicas::{Gathered, Incoming, Replicas};
pub(crate) use search::Matches;
pub(crate) use store::{Appended, Claimed, Filter, Page, Store, Wanted};
pub(crate) use words::words_in;

use crate::config::JournalConfig;
use crate::error::Result;
use crate::memory::Budget;

/// A gateway's stores.
#[derive(Clone)]
pub(crate) struct Journal {
    /// What the stores draw on, and the engine too.
    pub(crate) budget: Budget,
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
    pub(crate) fn open(config: &JournalConfig, budget: &Budget) -> Result<Journal> {
        let journal = Journal {
            budget: budget.clone(),
            memory: memory::Memory::open(config, budget),
            durable: None,
            replicas: None,
        };
        match (&config.valkey_url, &config.state_dir) {
            (None, None) => Ok(journal),
            #[cfg(feature = "valkey")]
            (Some(url), _) => {
                let (store, replicas) = valkey::open(url, config, budget)?;
                Ok(Journal { durable: Some(store), replicas: Some(replicas), ..journal })
            }
            #[cfg(feature = "sqlite")]
            (None, Some(folder)) => {
                Ok(Journal { durable: Some(sqlite::Sqlite::open(folder, config, budget)), ..journal })
            }
            #[cfg(not(all(feature = "sqlite", feature = "valkey")))]
            (url, _) => {
                let (key, feature) = if url.is_some() { ("valkey_url", "valkey") } else { ("state_dir", "sqlite") };
                let message = format!("journal.{key} needs a build of Baton with the `{feature}` feature");
                Err(crate::Error::new(crate::Reason::InvalidConfig, message))
            }
        }
    }
}
