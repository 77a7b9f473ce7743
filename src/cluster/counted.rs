//! A set of keys, each of which stays in it for as long as anyone holds it.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

/// Clones share it.
#[derive(Clone, Default)]
pub(super) struct CountedSet(Arc<Mutex<BTreeMap<String, usize>>>);

/// Keeps a key in its set, until it is dropped.
#[must_use]
pub(crate) struct HeldKey {
    set: CountedSet,
    key: String,
}

impl CountedSet {
    pub(super) fn hold(&self, key: &str) -> HeldKey {
        *self.0.lock().entry(key.to_owned()).or_default() += 1;
        HeldKey { set: self.clone(), key: key.to_owned() }
    }

    pub(super) fn contains(&self, key: &str) -> bool {
        self.0.lock().contains_key(key)
    }
}

impl Drop for HeldKey {
    fn drop(&mut self) {
        let mut counts = self.set.0.lock();
        match counts.get_mut(&self.key) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(counts.remove(&self.key)),
        }
    }
}
