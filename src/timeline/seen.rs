//! Remembers what the stream has carried, so that a snapshot adds only the rest.

use std::collections::{HashMap, VecDeque};

/// How many fingerprints are remembered: half a mebibyte of them.
const REMEMBERED: usize = 1 << 16;

/// The fingerprints of the latest messages, and of signals inside artifacts.
#[derive(Default)]
pub(super) struct Seen {
    recent: VecDeque<u64>,
    has_forgotten: bool,
    /// The lane and fingerprint of the latest message, if it was the agent's.
    pub(super) last_spoken: Option<(usize, u64)>,
}

impl Seen {
    pub(super) fn add(&mut self, fingerprint: u64) {
        if self.recent.len() == REMEMBERED {
            self.recent.pop_front();
            self.has_forgotten = true;
        }
        self.recent.push_back(fingerprint);
    }

    pub(super) fn has_forgotten(&self) -> bool {
        self.has_forgotten
    }

    pub(super) fn checklist(&self) -> Checklist {
        Checklist::of(self.recent.iter().copied())
    }
}

/// How often each fingerprint has been seen, to be checked off against one snapshot. The same words may truly come twice.
pub(super) struct Checklist(HashMap<u64, u32>);

impl Checklist {
    pub(super) fn of(fingerprints: impl ExactSizeIterator<Item = u64>) -> Checklist {
        let mut counts = HashMap::with_capacity(fingerprints.len());
        fingerprints.for_each(|fingerprint| *counts.entry(fingerprint).or_default() += 1);
        Checklist(counts)
    }

    /// Whether this occurrence has been seen.
    pub(super) fn check_off(&mut self, fingerprint: u64) -> bool {
        self.0.get_mut(&fingerprint).filter(|count| **count > 0).map(|count| *count -= 1).is_some()
    }
}
