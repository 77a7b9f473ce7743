//! `journal`: where events are kept, and for how long.

use std::path::PathBuf;

use serde::Deserialize;

use super::Secret;

/// The journal's stores.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct JournalConfig {
    /// The folder of the SQLite store. The command line fills in the user's state folder.
    pub(crate) state_dir: Option<PathBuf>,
    /// A Valkey or Redis URL. If set, it takes the place of SQLite.
    pub(crate) valkey_url: Option<Secret>,
}
