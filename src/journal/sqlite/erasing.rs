//! Erases from SQLite, and from its files.
//!
//! `secure_delete` zeroes what a statement removes, but old pages stay in the write-ahead log until it is cut back. And
//! when SQLite moves a row to another page it may leave a piece behind, which only a rebuild of the file clears.

use async_trait::async_trait;
use prost::Message;
use rusqlite::{Connection, OptionalExtension, ffi};

use super::blobs::{EVENTS, ValueOrRoom};
use super::worker::Survives;
use super::{Sqlite, Workers, rows};
use crate::error::{Reason, Result};
use crate::journal::{Batch, Erasing, Record, Redaction};

/// A rebuild holds up every write, so that of a larger file is [put off](rebuild_if_put_off) and serves many erasures,
/// unless the file was written with no `secure_delete`.
const ALWAYS_REBUILT: i64 = 32 << 20;

#[async_trait]
impl Erasing for Sqlite {
    async fn erase(&self, id: &str) -> Result<bool> {
        let id = id.to_owned();
        Ok(self.change(Survives::PowerLoss, move |db| erase(db, &id)).await?.unwrap_or(true))
    }

    async fn redact(&self, id: &str, redaction: &mut Redaction) -> Result<()> {
        // Of two that read the same page, the later would put back what the earlier took out.
        let _alone = self.redacting.lock().await;
        let owned = id.to_owned();
        let (mut after, last) = (0, self.query(move |db| rows::last(db, &owned)).await?);
        while after < last {
            let events = match self.page(id, after).await {
                Err(error) if matches!(error.reason(), Reason::UnknownDelegation | Reason::EventsNotKept) => break,
                page => page?.events,
            };
            after = events.last();
            if let Some(redacted) = redaction.apply(events)? {
                let id = id.to_owned();
                self.change(Survives::PowerLoss, move |db| replace(db, &id, &redacted)).await?;
            }
        }
        self.watchers.wake(id);
        Ok(())
    }

    async fn scrub(&self) -> Result<()> {
        // An erasure may have removed only entries, or replaced only a closing.
        self.change(Survives::Crash, owe_a_scrub).await?;
        match self.database.open(false).await? {
            Some(Workers { writer, .. }) => writer.run_alone(scrub).await,
            None => Ok(()),
        }
    }
}

/// `None` if there is no such delegation.
fn erase(db: &Connection, id: &str) -> rusqlite::Result<Option<bool>> {
    let mut select = db.prepare_cached("SELECT ended, summary FROM delegations WHERE id = ?")?;
    let row: Option<(Option<i64>, Vec<u8>)> = select.query_row([id], |row| row.try_into()).optional()?;
    let Some((Some(ended), summary)) = row else { return Ok(row.map(|_| false)) };
    // Otherwise the index only marks its terms as removed, which is all that retention can afford.
    let set_secure = |is_on: bool| db.execute("INSERT INTO terms (terms, rank) VALUES ('secure-delete', ?)", [is_on]);
    set_secure(true)?;
    db.prepare_cached("DELETE FROM delegations WHERE id = ?")?.execute([id])?;
    set_secure(false)?;
    if let Some(tombstone) = Record::decode(&*summary).ok().and_then(|summary| summary.after_erasure()) {
        let row = (id, ended, tombstone.encode_to_vec());
        db.prepare_cached("REPLACE INTO tombstones (id, ended, record) VALUES (?, ?, ?)")?.execute(row)?;
    }
    owe_a_scrub(db).map(|()| Some(true))
}

/// Puts one batch in place of those that hold the same events.
fn replace(db: &Connection, id: &str, events: &Batch) -> rusqlite::Result<()> {
    let mut select = db.prepare_cached("SELECT key FROM delegations WHERE id = ?")?;
    let Some(key) = select.query_row([id], |row| row.get::<_, i64>(0)).optional()? else { return Ok(()) };
    let (previous, last, whole) = (events.previous().cast_signed(), events.last().cast_signed(), events.whole());
    db.prepare_cached("DELETE FROM batches WHERE delegation = ? AND last > ? AND last <= ?")?
        .execute([key, previous, last])?;
    let mut insert = db.prepare_cached("INSERT INTO batches (delegation, last, events) VALUES (?, ?, ?)")?;
    EVENTS.complete(db, insert.insert((key, last, ValueOrRoom(&whole)))?, &whole)?;
    owe_a_scrub(db)
}

fn owe_a_scrub(db: &Connection) -> rusqlite::Result<()> {
    db.prepare_cached("INSERT OR IGNORE INTO chores VALUES ('scrub')")?.execute([]).map(drop)
}

/// Does nothing unless something has been erased since the last scrub. It runs outside any transaction.
pub(super) fn scrub(db: &Connection) -> rusqlite::Result<()> {
    if !is_owed(db, "scrub")? {
        return Ok(());
    }
    let size = "SELECT page_size * page_count FROM pragma_page_size, pragma_page_count";
    let is_small = db.query_row(size, [], |row| row.get::<_, i64>(0))? <= ALWAYS_REBUILT;
    if is_small || is_owed(db, "rebuild")? {
        rebuild(db, if is_small { "MEMORY" } else { "FILE" })?;
    } else {
        db.execute_batch("INSERT OR IGNORE INTO chores VALUES ('rebuild later')")?;
    }
    cut_back_the_log(db)?;
    db.execute_batch("DELETE FROM chores WHERE name = 'scrub'")
}

/// Does the rebuild that scrubs of a large file have put off, if any. It runs outside any transaction.
pub(super) fn rebuild_if_put_off(db: &Connection) -> rusqlite::Result<()> {
    if is_owed(db, "rebuild later")? {
        rebuild(db, "FILE")?;
        cut_back_the_log(db)?;
        db.execute_batch("DELETE FROM chores WHERE name = 'rebuild later'")?;
    }
    Ok(())
}

fn is_owed(db: &Connection, chore: &str) -> rusqlite::Result<bool> {
    db.prepare_cached("SELECT 1 FROM chores WHERE name = ?")?.exists([chore])
}

fn rebuild(db: &Connection, temp_store: &str) -> rusqlite::Result<()> {
    db.pragma_update(None, "temp_store", temp_store)?;
    db.execute_batch("VACUUM; DELETE FROM chores WHERE name = 'rebuild'")
}

fn cut_back_the_log(db: &Connection) -> rusqlite::Result<()> {
    if db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))? {
        let why = "another program is reading the file".to_owned();
        return Err(rusqlite::Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_BUSY), Some(why)));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::file::{Opened, Place};
    use super::*;

    #[test]
    fn a_piece_that_is_left_in_a_large_file_goes_with_the_rebuild_that_was_put_off() {
        let folder = tempfile::TempDir::new().unwrap();
        let place = Place::new(folder.path());
        let Opened { writer: db, .. } = place.open().unwrap();
        let holds_it = || memchr::memmem::find(&std::fs::read(&place.file).unwrap(), b"xyzzyplugh").is_some();
        db.execute_batch(&format!(
            "CREATE TABLE filler (value); INSERT INTO filler VALUES (zeroblob({ALWAYS_REBUILT}));
             PRAGMA secure_delete = OFF;
             INSERT INTO filler VALUES ('a piece of xyzzyplugh'), (0); DELETE FROM filler WHERE rowid = 2"
        ))
        .unwrap();
        owe_a_scrub(&db).and_then(|()| scrub(&db)).unwrap();
        assert!(holds_it());
        rebuild_if_put_off(&db).unwrap();
        assert!(!holds_it() && !is_owed(&db, "rebuild later").unwrap());
    }
}
