//! [`Entries`] in SQLite.

use async_trait::async_trait;
use bytes::Bytes;
use rusqlite::{Connection, OptionalExtension};

use super::Sqlite;
use super::worker::Survives;
use crate::error::Result;
use crate::journal::{Entries, Transaction};
use crate::runtime;

/// The most expired entries that one transaction removes.
const STRIDE: usize = 512;

fn get(db: &Connection, key: &str) -> rusqlite::Result<Option<Bytes>> {
    db.prepare_cached("SELECT value FROM entries WHERE name = ? AND expires > ?")?
        .query_row((key, runtime::micros()), |row| row.get::<_, Vec<u8>>(0).map(Bytes::from))
        .optional()
}

fn commit(db: &Connection, Transaction { expected, puts, removals }: &Transaction) -> rusqlite::Result<bool> {
    for (key, value) in expected {
        if get(db, key)? != *value {
            return Ok(false);
        }
    }
    for entry in puts {
        let row = (&entry.key, entry.expires, entry.is_listed, &entry.value[..]);
        db.prepare_cached("REPLACE INTO entries (name, expires, is_listed, value) VALUES (?, ?, ?, ?)")?
            .execute(row)?;
    }
    for key in removals {
        db.prepare_cached("DELETE FROM entries WHERE name = ?")?.execute([key])?;
    }
    Ok(true)
}

/// Removes some that have expired. Returns whether there may be more.
pub(super) fn sweep(db: &Connection) -> rusqlite::Result<bool> {
    let expired = "DELETE FROM entries WHERE name IN (SELECT name FROM entries WHERE expires <= ? LIMIT ?)";
    Ok(db.prepare_cached(expired)?.execute((runtime::micros(), STRIDE as i64))? == STRIDE)
}

#[async_trait]
impl Entries for Sqlite {
    async fn entries(&self, keys: &[String]) -> Result<Vec<Option<Bytes>>> {
        let wanted = keys.to_vec();
        let mut values: Vec<_> = self.query(move |db| wanted.iter().map(|key| get(db, key)).collect()).await?;
        // With no file there are none.
        values.resize(keys.len(), None);
        Ok(values)
    }

    async fn scan_entries(&self, from: &str, to: &str, most: usize) -> Result<Vec<(String, Bytes)>> {
        let (from, to) = (from.to_owned(), to.to_owned());
        let scan = move |db: &Connection| {
            db.prepare_cached(
                "SELECT name, value FROM entries WHERE name >= ? AND name < ? AND is_listed AND +expires > ? ORDER BY name",
            )?
            .query_map((&from, &to, runtime::micros()), |row| Ok((row.get(0)?, row.get::<_, Vec<u8>>(1)?.into())))?
            .take(most)
            .collect()
        };
        self.query(scan).await
    }

    async fn commit(&self, transaction: &Transaction) -> Result<bool> {
        let transaction = transaction.clone();
        self.write(Survives::Crash, move |db| commit(db, &transaction)).await
    }
}
