//! What the SQLite and Valkey stores share.

mod change;
mod holds;
mod loading;
mod stored;
mod terms;
mod watchers;

pub(super) use change::{Change, EncodedRecord};
pub(super) use holds::Holds;
pub(super) use loading::{LargeBatch, Loaded, PIECE, UNCLAIMED, events_within_budget, within_budget};
pub(super) use stored::{Orphan, StoredEvents, StoredRecord, bare_record};
pub(super) use watchers::Watchers;
#[cfg(feature = "valkey")]
pub(super) use watchers::Writer;

/// How long a delegation that is larger than half of `retention_size` is kept without counting, so that its caller can
/// fetch it.
pub(super) const OVERSIZE_GRACE: std::time::Duration = std::time::Duration::from_secs(5);

/// The names of a record's labels, in the order of `Record::labels`. They are part of the stored formats.
pub(super) const LABELS: [&str; 7] =
    ["task_id", "served_task_id", "parent_id", "context_id", "state", "agent", "caller"];
