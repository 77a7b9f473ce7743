//! `journal`: where events are kept, and for how long.

use std::path::PathBuf;

use serde::Deserialize;

use super::{Secret, Size, Span};

/// The journal's stores.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct JournalConfig {
    /// The folder of the SQLite store. The command line fills in the user's state folder.
    pub(crate) state_dir: Option<PathBuf>,
    /// A Valkey or Redis URL. If set, it takes the place of SQLite.
    pub(crate) valkey_url: Option<Secret>,
    /// The authorities that vouch for a `rediss://` server, in place of the system's: a PEM file.
    pub(crate) valkey_ca_file: Option<PathBuf>,
    /// What every key and channel in Valkey begins with. Gateways with the same prefix are replicas of each other.
    pub(crate) valkey_prefix: String,
    /// How long a replica may be silent before another takes its work over.
    pub(crate) valkey_lease: Span,
    /// Seals kept headers and the URLs of webhooks, in place of the key in the state folder.
    pub(crate) seal_key: Option<Secret>,
    /// How long a delegation is kept after it has ended, in any store.
    pub(crate) retention_age: Span,
    /// How long after its last turn a context's owner and endpoint are remembered.
    pub(crate) context_age: Span,
    /// How much the ended delegations in SQLite or Valkey may take.
    pub(crate) retention_size: Size,
    /// Attached work is copied to SQLite or Valkey after it has ended.
    pub(crate) keep_attached: bool,
    /// The budget of the memory store.
    pub(crate) memory_size: Size,
    /// How many ended delegations the memory store keeps at most.
    pub(crate) memory_delegations: usize,
    /// `state_dir` is removed when the process stops, as the demo's is.
    #[serde(skip)]
    pub(crate) is_temporary: bool,
}

impl Default for JournalConfig {
    fn default() -> Self {
        JournalConfig {
            state_dir: None,
            valkey_url: None,
            valkey_ca_file: None,
            seal_key: None,
            valkey_prefix: "baton:".to_owned(),
            valkey_lease: Span::seconds(10),
            retention_age: Span::seconds(7 * 24 * 3600),
            context_age: Span::seconds(90 * 24 * 3600),
            retention_size: Size::mebibytes(1024),
            keep_attached: false,
            memory_size: Size::mebibytes(32),
            memory_delegations: 10_000,
            is_temporary: false,
        }
    }
}
