//! Fills the index of terms. Each function runs inside a transaction.
//!
//! The sweep indexes what has ended, many at once, which is far cheaper than one by one and keeps it out of appends.

use prost::Message;
use rusqlite::{Connection, OptionalExtension, Result};

use super::rows::unless_damaged;
use crate::journal::Record;
use crate::journal::durable::UNCLAIMED;

/// How many places each microsecond has.
pub(super) const PLACES: i64 = 256;
/// The most that one transaction indexes, so that appends never wait long behind it.
const STRIDE: usize = 256;
const STRIDE_BYTES: usize = 256 << 10;

/// Leaves the terms of a delegation that has ended for the sweep.
pub(super) fn note_end(db: &Connection, key: i64, terms: &str) -> Result<()> {
    db.prepare_cached("UPDATE unindexed SET is_due = 1, terms = ? WHERE delegation = ?")?
        .execute((terms, key))
        .map(drop)
}

/// The terms of a delegation, indexed or not. Where none were written, those of a large record are its summary's.
/// `None` if it is damaged.
pub(super) fn terms_of(db: &Connection, key: i64) -> Result<Option<String>> {
    let mut written = db.prepare_cached(
        "SELECT coalesce(
            (SELECT terms FROM unindexed WHERE delegation = ?1),
            (SELECT list FROM terms WHERE rowid = (SELECT place FROM places WHERE delegation = ?1))
        )",
    )?;
    if let Some(terms) = written.query_row([key], |row| row.get(0))? {
        return Ok(Some(terms));
    }
    let mut select =
        db.prepare_cached("SELECT iif(length(record) <= ?, record, summary) FROM delegations WHERE key = ?")?;
    let encoded = unless_damaged(select.query_row([UNCLAIMED as i64, key], |row| row.get::<_, Vec<u8>>(0)))?;
    Ok(encoded.and_then(|encoded| Record::decode(&*encoded).ok()).map(|record| record.terms()))
}

/// Indexes some of what is due. Returns whether there may be more.
pub(super) fn sweep(db: &Connection) -> Result<bool> {
    let due: Vec<(i64, i64)> = db
        .prepare_cached(
            "SELECT delegation, created FROM unindexed INDEXED BY unindexed_due WHERE is_due ORDER BY created",
        )?
        .query_map([], |row| row.try_into())?
        .take(STRIDE)
        .collect::<Result<_>>()?;
    let (mut indexed, mut bytes) = (Vec::new(), 0);
    for &(key, created) in &due {
        if bytes > STRIDE_BYTES {
            break;
        }
        let Some((terms, place)) = terms_of(db, key)?.zip(free_place(db, created)?) else {
            // Searches go on scanning it.
            db.prepare_cached("UPDATE unindexed SET is_due = 0 WHERE delegation = ?")?.execute([key])?;
            continue;
        };
        db.prepare_cached("INSERT INTO places (place, delegation) VALUES (?, ?)")?.execute([place, key])?;
        db.prepare_cached("DELETE FROM unindexed WHERE delegation = ?")?.execute([key])?;
        // It is stored once as it is, and once inverted.
        let size = [2 * terms.len() as i64, key];
        db.prepare_cached("UPDATE removable SET size = size + ? WHERE delegation = ?")?.execute(size)?;
        db.prepare_cached(
            "UPDATE shares SET size = size + ? WHERE caller = (SELECT caller FROM removable WHERE delegation = ?)",
        )?
        .execute(size)?;
        bytes += terms.len();
        indexed.push((place, terms));
    }
    // Last and together, since another statement between two of these could make the index write a segment for each.
    let mut insert = db.prepare_cached("INSERT INTO terms (rowid, list) VALUES (?, ?)")?;
    indexed.into_iter().try_for_each(|row| insert.execute(row).map(drop))?;
    Ok(due.len() == STRIDE || bytes > STRIDE_BYTES)
}

fn free_place(db: &Connection, created: i64) -> Result<Option<i64>> {
    let Some(first) = created.checked_mul(PLACES) else { return Ok(None) };
    let last = first + (PLACES - 1);
    let mut select =
        db.prepare_cached("SELECT place FROM places WHERE place BETWEEN ? AND ? ORDER BY place DESC LIMIT 1")?;
    let taken: Option<i64> = select.query_row([first, last], |row| row.get(0)).optional()?;
    Ok(taken.map_or(Some(first), |taken| (taken < last).then(|| taken + 1)))
}
