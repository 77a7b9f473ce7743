//! The statements about questions. Each function runs inside a transaction.

use std::time::Duration;

use rusqlite::{Connection, OptionalExtension, Result};

use super::jobs;
use super::rows::{micros_ago, stored};
use crate::journal::durable::StoredRecord;
use crate::journal::{Job, Position};

/// Puts a delegation's question in the inbox.
pub(super) fn ask(db: &Connection, key: i64) -> Result<()> {
    db.prepare_cached(
        "INSERT INTO questions (asker, asked, is_in_inbox) SELECT key, created, 1 FROM delegations WHERE key = ?
         ON CONFLICT DO UPDATE SET is_in_inbox = 1",
    )?
    .execute([key])
    .map(drop)
}

/// Hands a delegation to retention, if it has ended and has no open question. Its age begins now.
pub(super) fn make_removable(db: &Connection, key: i64) -> Result<()> {
    db.prepare_cached(
        "INSERT OR IGNORE INTO removable (delegation, caller, ended, size)
         SELECT key, caller, ?2, size FROM sizes WHERE key = ?1 AND ended NOT NULL
         AND NOT EXISTS (SELECT 1 FROM questions WHERE asker = ?1 AND is_in_inbox AND closing IS NULL)",
    )?
    .execute([key, micros_ago(Duration::ZERO)])
    .map(drop)
}

pub(super) fn open(db: &Connection, before: Option<&Position>, most: usize) -> Result<Vec<(Position, StoredRecord)>> {
    let (micros, id) = before.map_or((i64::MAX, ""), |before| (before.micros, &before.id));
    db.prepare_cached(
        "SELECT summary, remote_cancel, closing, created, id
         FROM questions INDEXED BY open_questions CROSS JOIN delegations ON key = asker LEFT JOIN marks ON delegation = key
         WHERE is_in_inbox AND closing IS NULL AND asked <= ?1 AND (created, id) < (?1, ?2) ORDER BY asked DESC, id DESC",
    )?
    .query_map((micros, id), |row| Ok((Position { micros: row.get(3)?, id: row.get(4)? }, stored(row)?)))?
    .take(most)
    .collect()
}

/// `None` if there is no such delegation.
pub(super) fn swap(db: &Connection, id: &str, expected: &[u8], new: &[u8], jobs: &[Job]) -> Result<Option<bool>> {
    let found: Option<(i64, i64, Vec<u8>)> = db
        .prepare_cached(
            "SELECT key, created, ifnull(closing, x'') FROM delegations LEFT JOIN questions ON asker = key WHERE id = ?",
        )?
        .query_row([id], |row| row.try_into())
        .optional()?;
    let Some((key, created, closing)) = found else { return Ok(None) };
    if closing != expected {
        return Ok(Some(closing == new));
    }
    db.prepare_cached(
        "INSERT INTO questions (asker, asked, is_in_inbox, closing) VALUES (?1, ?2, 0, ?3)
         ON CONFLICT DO UPDATE SET closing = ?3",
    )?
    .execute((key, created, Some(new).filter(|new| !new.is_empty())))?;
    db.prepare_cached("DELETE FROM removable WHERE delegation = ?")?.execute([key])?;
    make_removable(db, key)?;
    jobs.iter().try_for_each(|job| jobs::put(db, job))?;
    Ok(Some(true))
}
