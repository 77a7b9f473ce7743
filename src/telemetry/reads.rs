//! Audits an administrator's reads of others' work. A console polls, so a repeat of the same read gets no new line.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::audit::audit;
use crate::caller::Caller;
use crate::journal::Record;

/// The longest that a read is remembered.
const WINDOW: Duration = Duration::from_secs(600);
/// With this many remembered the window ends early, which can only add lines.
const MOST_READS: usize = 10_000;

/// How work was shown. Each way shows something that the others do not, so each is audited.
#[derive(Clone, Copy, Hash)]
pub(crate) enum View {
    Record,
    Events,
    Listing,
}

#[derive(Default)]
pub(crate) struct AuditedReads(Mutex<Window>);

#[derive(Default)]
struct Window {
    start: Option<Instant>,
    /// Its key is random, so that nobody can choose a read that passes for another.
    hasher: RandomState,
    reads: HashSet<u64>,
}

impl Window {
    fn is_first(&mut self, caller: &Caller, view: View, id: &str, now: Instant) -> bool {
        if self.reads.len() >= MOST_READS || self.start.is_none_or(|start| now >= start + WINDOW) {
            self.reads.clear();
            self.start = Some(now);
        }
        let address = caller.address.map(|address| address.ip());
        self.reads.insert(self.hasher.hash_one((&caller.name, &caller.user, address, view, id)))
    }
}

impl AuditedReads {
    pub(crate) fn read(&self, caller: &Caller, view: View, record: &Record) {
        if self.needs_line(caller, view, record) {
            audit!(caller, "read", delegation_id = record.id(), owner = record.caller);
        }
    }

    pub(crate) fn list(&self, caller: &Caller, records: &[Record]) {
        let ids: Vec<_> =
            records.iter().filter(|record| self.needs_line(caller, View::Listing, record)).map(Record::id).collect();
        if !ids.is_empty() {
            audit!(caller, "list", delegation_ids = ids.join(" "));
        }
    }

    fn needs_line(&self, caller: &Caller, view: View, record: &Record) -> bool {
        caller.is_admin && !caller.owns(record) && self.0.lock().is_first(caller, view, record.id(), Instant::now())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_read_by_the_same_reader_in_one_window_is_a_repeat() {
        let at = |address: &str| Caller { address: address.parse().ok(), ..Caller::default() };
        let (mut window, now, reader) = (Window::default(), Instant::now(), at("10.0.0.1:1"));
        assert!(window.is_first(&reader, View::Record, "a", now));
        assert!(!window.is_first(&at("10.0.0.1:2"), View::Record, "a", now + WINDOW / 2));
        assert!(window.is_first(&reader, View::Record, "b", now));
        assert!(window.is_first(&reader, View::Events, "a", now));
        assert!(window.is_first(&at("10.0.0.2:1"), View::Record, "a", now));
        assert!(window.is_first(&Caller { user: "ann".into(), ..reader.clone() }, View::Record, "a", now));
        assert!(window.is_first(&reader, View::Record, "a", now + WINDOW));

        assert!((0..2 * MOST_READS).all(|id| window.is_first(&reader, View::Listing, &id.to_string(), now)));
        assert!(window.reads.len() <= MOST_READS);
    }
}
