//! Remembers what the stream has carried, so that a snapshot adds only the rest.

use std::collections::{HashMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::proto::{Part, part::Content};

/// How many prints are remembered: half a mebibyte of them.
const REMEMBERED: usize = 1 << 16;

/// Identifies the parts of a message or an artifact. A2A 0.1 has no message ids, and some agents keep one id for all
/// their messages, so the content counts too.
pub(crate) fn print(id: &str, parts: &[Part]) -> u64 {
    let mut hasher = DefaultHasher::new();
    id.hash(&mut hasher);
    for part in parts {
        match &part.content {
            Some(Content::Text(text) | Content::Url(text)) => text.hash(&mut hasher),
            Some(Content::Raw(bytes)) => bytes.hash(&mut hasher),
            // Agents built on protobuf write the same object with its keys in another order each time.
            Some(Content::Data(json)) => {
                let letters = json.bytes().filter(|byte| !byte.is_ascii_whitespace());
                letters.map(|byte| u64::from(byte).pow(3)).sum::<u64>().hash(&mut hasher);
            }
            None => {}
        }
    }
    hasher.finish()
}

/// The prints of the latest messages, and of signals inside artifacts.
#[derive(Default)]
pub(super) struct Seen {
    recent: VecDeque<u64>,
    has_forgotten: bool,
}

impl Seen {
    pub(super) fn add(&mut self, print: u64) {
        if self.recent.len() == REMEMBERED {
            self.recent.pop_front();
            self.has_forgotten = true;
        }
        self.recent.push_back(print);
    }

    pub(super) fn has_forgotten(&self) -> bool {
        self.has_forgotten
    }

    pub(super) fn tally(&self) -> Tally {
        let mut counts = HashMap::with_capacity(self.recent.len());
        self.recent.iter().for_each(|&print| *counts.entry(print).or_default() += 1);
        Tally(counts)
    }
}

/// How often each print has been seen, to be checked off against one snapshot. The same words may truly come twice.
pub(super) struct Tally(HashMap<u64, u32>);

impl Tally {
    /// Whether this occurrence has been seen.
    pub(super) fn check_off(&mut self, print: u64) -> bool {
        self.0.get_mut(&print).filter(|count| **count > 0).map(|count| *count -= 1).is_some()
    }
}
