//! [`Entries`] in Valkey.

use async_trait::async_trait;
use bytes::Bytes;

use super::Valkey;
use super::scripts::ENTRIES;
use crate::error::Result;
use crate::journal::{Entries, Transaction};
use crate::runtime;

/// The most keys that one call of a scan looks at.
const STRIDE: usize = 512;

#[async_trait]
impl Entries for Valkey {
    async fn entries(&self, keys: &[String]) -> Result<Vec<Option<Bytes>>> {
        let values: Vec<Option<Vec<u8>>> = self.server.run(&ENTRIES, ("get", keys)).await?;
        Ok(values.into_iter().map(|value| value.map(Bytes::from)).collect())
    }

    async fn scan_entries(&self, from: &str, to: &str, most: usize) -> Result<Vec<(String, Bytes)>> {
        let (mut from, mut found) = (format!("[{from}"), Vec::new());
        while let wanted @ 1.. = (most - found.len()).min(STRIDE) {
            let stretch: Vec<(String, Option<Vec<u8>>)> =
                self.server.run(&ENTRIES, ("scan", &from, to, wanted)).await?;
            let next = stretch.get(wanted - 1).map(|(last, _)| format!("({last}"));
            found.extend(stretch.into_iter().filter_map(|(key, value)| Some((key, value?.into()))));
            let Some(next) = next else { break };
            from = next;
        }
        Ok(found)
    }

    async fn commit(&self, Transaction { expected, puts, removals }: &Transaction) -> Result<bool> {
        let (now, mut steps) = (runtime::micros(), Vec::<(&str, &str, &[u8], i64)>::new());
        steps.extend(expected.iter().map(|(key, value)| ("expect", &**key, value.as_deref().unwrap_or_default(), 0)));
        for entry in puts {
            let life = entry.expires.saturating_sub(now) / 1000;
            let kind = if entry.is_listed { "list" } else { "put" };
            steps.push((if life > 0 { kind } else { "remove" }, &entry.key, &entry.value, life));
        }
        steps.extend(removals.iter().map(|key| ("remove", &**key, &[][..], 0)));
        self.server.run(&ENTRIES, ("commit", &steps)).await
    }
}
