//! What the SQLite and Valkey stores share.

mod change;
mod holds;
mod watchers;

pub(super) use change::{Change, Stored, decode_record, decode_summary};
pub(super) use holds::Holds;
pub(super) use watchers::Watchers;

/// The names of a record's labels, in the order of `Record::labels`. They are part of the stored formats.
pub(super) const LABELS: [&str; 7] =
    ["task_id", "served_task_id", "parent_id", "context_id", "state", "agent", "caller"];
