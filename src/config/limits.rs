//! `limits`: how large, how deep and how long.

use serde::Deserialize;

use super::{Size, Span};

/// Limits that hold for every agent.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Limits {
    /// What the process may hold. By default 80% of its container's limit, else half the machine.
    pub(crate) memory: Option<Size>,
    /// The largest request from a caller.
    pub(crate) request_size: Size,
    /// The largest single event or reply from an agent.
    pub(crate) event_size: Size,
    /// The most text, data and files that one delegation may assemble, in all its lanes.
    pub(crate) answer_size: Size,
    /// The most that one delegation's events may take in SQLite or Valkey.
    pub(crate) journal_size: Size,
    /// The deepest nesting of JSON, from a caller or an agent.
    pub(crate) json_depth: usize,
    /// How many delegations deep a tree may be.
    pub(crate) depth: u32,
    /// How many children of one delegation may run at once.
    pub(crate) fan_out: usize,
    /// How many lanes one delegation may have.
    pub(crate) lanes: usize,
    /// The deadline of attached work, unless the request or the agent names one.
    pub(crate) timeout: Span,
    /// The same for detached work.
    pub(crate) detached_timeout: Span,
    /// How long a question stays open, unless its agent says.
    pub(crate) question_timeout: Span,
    /// How long a stream may be silent before its task is checked. After a break, how long an attached call waits for a
    /// task that does not change.
    pub(crate) stall_timeout: Span,
    /// At shutdown, how long running calls get to finish.
    pub(crate) drain_timeout: Span,
}

impl Default for Limits {
    fn default() -> Self {
        Limits {
            memory: None,
            request_size: Size::mebibytes(64),
            event_size: Size::mebibytes(64),
            answer_size: Size::mebibytes(128),
            journal_size: Size::mebibytes(2048),
            json_depth: 100,
            depth: 8,
            fan_out: 64,
            lanes: 4096,
            timeout: Span::seconds(300),
            detached_timeout: Span::seconds(24 * 3600),
            question_timeout: Span::seconds(7 * 24 * 3600),
            stall_timeout: Span::seconds(30),
            drain_timeout: Span::seconds(25),
        }
    }
}
