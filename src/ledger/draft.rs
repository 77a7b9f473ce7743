//! Reading the ledger's entries, and changing them in a transaction that holds only if nobody else has meanwhile.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;

use super::rows::{self, Row, Subject};
use crate::error::Result;
use crate::journal::{Entry, Store, Transaction};
use crate::spend::Spend;

/// How many entries are read at once in a scan.
const PAGE: usize = 256;

pub(super) struct Draft<'a> {
    store: &'a dyn Store,
    read: BTreeMap<String, Option<Bytes>>,
    /// `None` for a removal.
    changed: BTreeMap<String, Option<Entry>>,
}

impl<'a> Draft<'a> {
    pub(super) fn new(store: &'a dyn Store) -> Draft<'a> {
        Draft { store, read: BTreeMap::new(), changed: BTreeMap::new() }
    }

    /// Reads these in one call, so that [`get`](Self::get) needs none.
    pub(super) async fn fetch(&mut self, mut keys: Vec<String>) -> Result<()> {
        keys.retain(|key| !self.read.contains_key(key));
        keys.sort();
        keys.dedup();
        if !keys.is_empty() {
            let values = self.store.entries(&keys).await?;
            self.read.extend(keys.into_iter().zip(values));
        }
        Ok(())
    }

    /// The value as this draft leaves it. One that is damaged is begun afresh, since it would stop every write.
    pub(super) async fn get<M: Message + Default>(&mut self, key: &str) -> Result<Option<M>> {
        self.fetch(vec![key.to_owned()]).await?;
        let value = match self.changed.get(key) {
            Some(entry) => entry.as_ref().map(|entry| entry.value.clone()),
            None => self.read.get(key).cloned().flatten(),
        };
        Ok(value.and_then(|value| {
            rows::decode(key, Some(value)).inspect_err(|error| tracing::warn!(%error, "some spend is lost")).ok()
        }))
    }

    pub(super) fn put(&mut self, entry: Entry) {
        self.changed.insert(entry.key.clone(), Some(entry));
    }

    pub(super) fn remove(&mut self, key: String) {
        self.changed.insert(key, None);
    }

    pub(super) async fn add_to_row(&mut self, subject: Subject, spend: Spend) -> Result<()> {
        let key = subject.key();
        let before = self.get::<Row>(&key).await?.map(|row| Spend::from(&row.usage)).unwrap_or_default();
        let row = Row { subject, usage: before.plus(spend).into() };
        self.put(row.subject.entry(key, &row));
        Ok(())
    }

    /// False if anything that it has read has changed. Nothing is written then.
    pub(super) async fn commit(self) -> Result<bool> {
        let (mut puts, mut removals) = (Vec::new(), Vec::new());
        for (key, entry) in self.changed {
            match entry {
                Some(entry) => puts.push(entry),
                None => removals.push(key),
            }
        }
        self.store.commit(&Transaction { expected: self.read.into_iter().collect(), puts, removals }).await
    }
}

/// The listed entries in a range of keys, a page at a time.
pub(super) struct Scan<'a> {
    store: &'a dyn Store,
    /// `None` at the end.
    from: Option<String>,
    to: String,
}

impl<'a> Scan<'a> {
    pub(super) fn between(store: &'a dyn Store, from: String, to: String) -> Scan<'a> {
        Scan { store, from: Some(from).filter(|from| *from < to), to }
    }

    /// Every character of the ledger's keys lies between the space and `~`.
    pub(super) fn under(store: &'a dyn Store, prefix: &str) -> Scan<'a> {
        Scan::between(store, prefix.into(), format!("{prefix}~"))
    }

    pub(super) async fn next(&mut self) -> Result<Option<Vec<(String, Bytes)>>> {
        let Some(from) = self.from.take() else { return Ok(None) };
        let page = self.store.scan_entries(&from, &self.to, PAGE).await?;
        self.from = page.last().filter(|_| page.len() >= PAGE).map(|(key, _)| format!("{key} "));
        Ok(Some(page).filter(|page| !page.is_empty()))
    }
}
