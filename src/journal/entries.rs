//! Small values that a store keeps apart from any delegation.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use bytes::Bytes;

use crate::error::Result;
use crate::runtime;

/// Values by key, each until it expires. Failures and lost writes are those of the [`Store`](super::Store).
#[async_trait]
pub(crate) trait Entries: Send + Sync {
    /// The value of each key, in the same order.
    async fn entries(&self, keys: &[String]) -> Result<Vec<Option<Bytes>>>;

    async fn entry(&self, key: &str) -> Result<Option<Bytes>> {
        Ok(self.entries(&[key.to_owned()]).await?.pop().flatten())
    }

    /// The listed entries with `from <= key < to`, in order. Fewer than `most` means that there are no more.
    async fn scan_entries(&self, from: &str, to: &str, most: usize) -> Result<Vec<(String, Bytes)>>;

    /// Makes all the changes, or none and returns false if a value is not as expected. After an error, either may be so.
    async fn commit(&self, transaction: &Transaction) -> Result<bool>;
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Entry {
    pub(crate) key: String,
    /// Never empty.
    pub(crate) value: Bytes,
    /// In microseconds since 1970.
    pub(crate) expires: i64,
    /// A scan finds it, which costs a place in an index. One key is always listed, or never.
    pub(crate) is_listed: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Transaction {
    /// `None` expects that there is no such entry.
    pub(crate) expected: Vec<(String, Option<Bytes>)>,
    pub(crate) puts: Vec<Entry>,
    /// These come after the puts.
    pub(crate) removals: Vec<String>,
}

/// Past this many in memory, those that expire soonest go early.
const MOST_IN_MEMORY: usize = 50_000;

/// Entries in memory.
#[derive(Clone, Default)]
pub(super) struct EntryTable {
    by_key: BTreeMap<String, Entry>,
    by_expiry: BTreeSet<(i64, String)>,
}

impl EntryTable {
    fn get(&self, key: &str) -> Option<Bytes> {
        self.by_key.get(key).filter(|entry| entry.expires > runtime::micros()).map(|entry| entry.value.clone())
    }

    pub(super) fn entries(&self, keys: &[String]) -> Vec<Option<Bytes>> {
        keys.iter().map(|key| self.get(key)).collect()
    }

    pub(super) fn scan(&self, from: &str, to: &str, most: usize) -> Vec<(String, Bytes)> {
        let now = runtime::micros();
        let range = self.by_key.range(from.to_owned()..).map(|(_, entry)| entry).take_while(|entry| *entry.key < *to);
        let listed = range.filter(|entry| entry.is_listed && entry.expires > now);
        listed.take(most).map(|entry| (entry.key.clone(), entry.value.clone())).collect()
    }

    pub(super) fn commit(&mut self, Transaction { expected, puts, removals }: &Transaction) -> bool {
        if expected.iter().any(|(key, value)| self.get(key) != *value) {
            return false;
        }
        for entry in puts {
            self.remove(&entry.key);
            self.by_expiry.insert((entry.expires, entry.key.clone()));
            self.by_key.insert(entry.key.clone(), entry.clone());
        }
        removals.iter().for_each(|key| self.remove(key));
        while let Some((expires, key)) = self.by_expiry.first().cloned()
            && (expires <= runtime::micros() || self.by_key.len() > MOST_IN_MEMORY)
        {
            self.remove(&key);
        }
        true
    }

    fn remove(&mut self, key: &str) {
        if let Some(entry) = self.by_key.remove(key) {
            self.by_expiry.remove(&(entry.expires, entry.key));
        }
    }
}
