//! The store's statements. Each function runs inside a transaction.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode, OptionalExtension, Result, Row, ToSql, params};

use super::blobs::{EVENTS, RECORD, ValueOrRoom, read_events};
use super::{indexing, jobs, questions};
use crate::journal::batch::PAGE_BYTES;
use crate::journal::durable::{
    Change, EncodedRecord, LABELS, Loaded, Orphan, StoredEvents, StoredRecord, UNCLAIMED, bare_record,
};
use crate::journal::{Appended, Position, Record, Wanted};
use crate::proto::State;
use crate::runtime::in_micros;

struct Head {
    key: i64,
    last: u64,
    has_ended: bool,
    /// See `marks.epoch`.
    stamp: Option<String>,
}

impl Head {
    fn is_of_another(&self, epoch: &str) -> bool {
        self.stamp.as_ref().is_some_and(|stamp| stamp != epoch)
    }
}

fn head(db: &Connection, id: &str) -> Result<Option<Head>> {
    db.prepare_cached(
        "SELECT key, ifnull((SELECT max(last) FROM batches WHERE delegation = key), 0), ended NOT NULL, epoch
         FROM delegations LEFT JOIN marks ON delegation = key WHERE id = ?",
    )?
    .query_row([id], |row| {
        let (key, last, has_ended, stamp): (_, i64, _, _) = row.try_into()?;
        Ok(Head { key, last: last.cast_unsigned(), has_ended, stamp })
    })
    .optional()
}

pub(super) fn micros_ago(age: Duration) -> i64 {
    let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(age);
    in_micros(since_1970)
}

/// Returns the record that has the id already, if any.
pub(super) fn create(
    db: &Connection,
    epoch: &str,
    position: &Position,
    change: &Change,
) -> Result<Option<Loaded<StoredRecord>>> {
    let other = record(db, &position.id, UNCLAIMED)?;
    let (None, Some(record)) = (&other, &change.record) else { return Ok(other) };
    let ended = record.has_ended.then(|| micros_ago(Duration::ZERO));
    let ([a, b, c, d, e, f, g], Position { id, micros }) = (&record.labels, position);
    let key = db
        .prepare_cached(
            "INSERT INTO delegations (id, created, ended, task_id, served_task_id, parent_id, context_id, state, agent,
             caller, summary, record) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        )?
        .insert(params![id, micros, ended, a, b, c, d, e, f, g, record.summary, ValueOrRoom(&record.whole)])?;
    RECORD.complete(db, key, &record.whole)?;
    write(db, epoch, &Head { key, last: 0, has_ended: false, stamp: None }, change)?;
    Ok(None)
}

pub(super) fn append(db: &Connection, epoch: &str, id: &str, change: &Change) -> Result<Appended> {
    let Some(head) = head(db, id)? else {
        return Ok(if tombstone(db, id)?.is_some() { Appended::Fenced } else { Appended::Missing });
    };
    if head.has_ended {
        // The holder repeats its final append, having missed the reply.
        return Ok(if change.events.last() <= head.last { Appended::Done } else { Appended::Fenced });
    }
    let follows = change.previous <= head.last && change.events.fits(head.last);
    if !follows || (head.is_of_another(epoch) && change.record.is_none()) {
        return Ok(Appended::Behind { last: head.last });
    }
    change.jobs.iter().try_for_each(|job| jobs::put(db, job))?;
    if let Some(record) = &change.record {
        replace_record(db, head.key, record)?;
        record.outcome_time.map(|time| jobs::wake(db, id, time)).transpose()?;
    }
    write(db, epoch, &head, change)?;
    Ok(Appended::Done)
}

/// Sets only the columns that have changed, since SQLite rewrites the index of every column that a statement sets.
fn replace_record(db: &Connection, key: i64, record: &EncodedRecord) -> Result<()> {
    let mut select = db.prepare_cached(
        "SELECT task_id, served_task_id, parent_id, context_id, state, agent, caller FROM delegations WHERE key = ?",
    )?;
    let (whole, ended) = (ValueOrRoom(&record.whole), micros_ago(Duration::ZERO));
    let mut sql = String::from("UPDATE delegations SET summary = ?, record = ?");
    let mut values: Vec<&dyn ToSql> = vec![&record.summary, &whole];
    select.query_row([key], |row| {
        for (place, (name, label)) in LABELS.iter().zip(&record.labels).enumerate() {
            if row.get_ref(place)? != ValueRef::Text(label.as_bytes()) {
                sql.extend([", ", name, " = ?"]);
                values.push(label);
            }
        }
        Ok(())
    })?;
    if record.has_ended {
        sql += ", ended = ?";
        values.push(&ended);
    }
    values.push(&key);
    db.prepare_cached(&(sql + " WHERE key = ?"))?.execute(&values[..])?;
    RECORD.complete(db, key, &record.whole)
}

/// Stores the events that are new, stamps the delegation, and hands it to retention if it has ended.
fn write(db: &Connection, epoch: &str, head: &Head, change: &Change) -> Result<()> {
    let events = change.events.after(head.last);
    if !events.is_empty() {
        let whole = events.whole();
        let row = params![head.key, events.last().cast_signed(), ValueOrRoom(&whole)];
        let row = db.prepare_cached("INSERT INTO batches (delegation, last, events) VALUES (?, ?, ?)")?.insert(row)?;
        EVENTS.complete(db, row, &whole)?;
    }
    if head.stamp.as_deref() != Some(epoch) && (change.record.is_some() || !events.is_empty()) {
        db.prepare_cached(
            "INSERT INTO marks (delegation, epoch) VALUES (?1, ?2) ON CONFLICT DO UPDATE SET epoch = ?2",
        )?
        .execute((head.key, epoch))?;
    }
    if change.record.as_ref().is_some_and(|record| record.has_asked) {
        questions::ask(db, head.key)?;
    }
    if let Some(record) = change.record.as_ref().filter(|record| record.has_ended) {
        indexing::note_end(db, head.key, &record.terms)?;
        questions::make_removable(db, head.key)?;
    }
    Ok(())
}

/// Takes the stamp off a delegation, in a commit that is synced. One of an earlier epoch stays, with its doubt.
pub(super) fn release(db: &Connection, epoch: &str, id: &str) -> Result<()> {
    db.prepare_cached(
        "UPDATE marks SET epoch = NULL WHERE epoch = ? AND delegation = (SELECT key FROM delegations WHERE id = ?)",
    )?
    .execute([epoch, id])
    .map(drop)
}

pub(super) fn set_remote_cancel(db: &Connection, id: &str, state: i32) -> Result<()> {
    db.prepare_cached(
        "INSERT INTO marks (delegation, remote_cancel) SELECT key, ?1 FROM delegations WHERE id = ?2
         ON CONFLICT DO UPDATE SET remote_cancel = ?1",
    )?
    .execute((state, id))
    .map(drop)
}

/// The row begins with a record or a summary, its `remote_cancel` and its `closing`.
pub(super) fn stored(row: &Row<'_>) -> Result<StoredRecord> {
    let closing = row.get::<_, Option<Vec<u8>>>(2)?.unwrap_or_default().into();
    Ok(StoredRecord { encoded: Bytes::from(row.get::<_, Vec<u8>>(0)?).into(), remote_cancel: row.get(1)?, closing })
}

/// `None` in place of the error of a damaged page, which is about this row and not the whole file.
pub(super) fn unless_damaged<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseCorrupt) => Ok(None),
        result => result.map(Some),
    }
}

/// The record or the tombstone. One that is damaged is empty.
pub(super) fn record(db: &Connection, id: &str, room: usize) -> Result<Option<Loaded<StoredRecord>>> {
    let Some(Head { key, .. }) = head(db, id)? else { return Ok(tombstone(db, id)?.map(Loaded::Whole)) };
    let mut select = db.prepare_cached(
        "SELECT iif(length(record) <= ?2, record, x''), remote_cancel, closing, length(record)
         FROM delegations LEFT JOIN marks ON delegation = key LEFT JOIN questions ON asker = key WHERE key = ?1",
    )?;
    let loaded = select.query_row([key, UNCLAIMED as i64], |row| {
        Ok(match row.get::<_, u32>(3)? as usize {
            ..=UNCLAIMED => Loaded::Whole(stored(row)?),
            size if size > room => Loaded::Needs(size),
            _ => Loaded::Whole(StoredRecord { encoded: RECORD.read(db, key)?, ..stored(row)? }),
        })
    });
    Ok(Some(unless_damaged(loaded)?.unwrap_or_default()))
}

/// The summary or the tombstone. One that is damaged is empty.
pub(super) fn summary(db: &Connection, id: &str) -> Result<Option<StoredRecord>> {
    let mut select = db.prepare_cached(
        "SELECT summary, remote_cancel, closing
         FROM delegations LEFT JOIN marks ON delegation = key LEFT JOIN questions ON asker = key WHERE id = ?",
    )?;
    match unless_damaged(select.query_row([id], stored).optional())? {
        Some(None) => tombstone(db, id),
        summary => Ok(Some(summary.flatten().unwrap_or_default())),
    }
}

fn tombstone(db: &Connection, id: &str) -> Result<Option<StoredRecord>> {
    db.prepare_cached("SELECT record, NULL, NULL FROM tombstones WHERE id = ?")?.query_row([id], stored).optional()
}

pub(super) fn running(db: &Connection) -> Result<Vec<String>> {
    db.prepare_cached("SELECT id FROM delegations WHERE ended IS NULL")?.query_map([], |row| row.get(0))?.collect()
}

/// The delegation, if it is running and wanted. One whose summary is damaged has no known deadline, and is wanted.
pub(super) fn orphan(db: &Connection, epoch: &str, id: &str, wanted: Wanted<'_>) -> Result<Option<Orphan>> {
    let Some(head) = head(db, id)?.filter(|head| !head.has_ended) else { return Ok(None) };
    let select = "SELECT summary, NULL, NULL FROM delegations WHERE key = ?";
    let summary = unless_damaged(db.prepare_cached(select)?.query_row([head.key], stored))?;
    let summary = match summary.unwrap_or_default().decode(id) {
        Ok(summary) if !wanted.includes(&summary) => return Ok(None),
        Ok(summary) => summary,
        Err(_) => from_labels(db, id)?,
    };
    let (record, record_size) = match record(db, id, UNCLAIMED)?.unwrap_or_default() {
        Loaded::Whole(record) => {
            let size = record.encoded.len();
            (Some(record), size)
        }
        Loaded::Needs(size) => (None, size),
    };
    let select = "SELECT ifnull(sum(length(events)), 0) FROM batches WHERE delegation = ?";
    let events = unless_damaged(db.prepare_cached(select)?.query_row([head.key], |row| row.get::<_, i64>(0)))?;
    let size = record_size + usize::try_from(events.unwrap_or_default()).unwrap_or_default();
    Ok(Some(Orphan { record, summary, last: head.last, size, may_have_lost_writes: head.is_of_another(epoch) }))
}

fn from_labels(db: &Connection, id: &str) -> Result<Record> {
    db.prepare_cached(
        "SELECT created, task_id, served_task_id, parent_id, context_id, state, agent, caller
         FROM delegations WHERE id = ?",
    )?
    .query_row([id], |row| {
        let mut record = bare_record(&Position { micros: row.get(0)?, id: id.to_owned() });
        let it = &mut record.delegation;
        (it.task_id, it.parent_id, it.context_id, it.agent) = (row.get(1)?, row.get(3)?, row.get(4)?, row.get(6)?);
        it.set_state(State::from_str_name(&row.get::<_, String>(5)?).unwrap_or_default());
        Ok(Record { served_task_id: row.get(2)?, caller: row.get(7)?, ..record })
    })
}

/// A large batch is a page of its own.
pub(super) fn read(db: &Connection, id: &str, after: u64, room: usize) -> Result<Loaded<Option<StoredEvents>>> {
    let Some(Head { key, last, has_ended, .. }) = head(db, id)? else {
        return Ok(Loaded::Whole(tombstone(db, id)?.map(|_| StoredEvents::Removed)));
    };
    let (mut batches, mut bytes) = (Vec::new(), 0);
    if after < last {
        let mut select = db.prepare_cached(
            "SELECT iif(length(events) <= ?3, events, x''), length(events), rowid
             FROM batches WHERE delegation = ?1 AND last > ?2 ORDER BY last",
        )?;
        let mut rows = select.query([key, after.cast_signed(), UNCLAIMED as i64])?;
        while bytes < PAGE_BYTES
            && let Some(row) = unless_damaged(rows.next())?.flatten()
        {
            let size = row.get::<_, u32>(1)? as usize;
            match size {
                ..=UNCLAIMED => batches.push(Bytes::from(row.get::<_, Vec<u8>>(0)?).into()),
                _ if bytes > 0 => break,
                _ => match unless_damaged(read_events(db, row.get(2)?, room))? {
                    Some(Loaded::Whole(batch)) => batches.push(batch),
                    Some(Loaded::Needs(size)) => return Ok(Loaded::Needs(size)),
                    None => {}
                },
            }
            bytes += size;
        }
    }
    Ok(Loaded::Whole(Some(StoredEvents::Kept { last, has_ended, batches })))
}

/// The sequence of a delegation's last event, or 0.
pub(super) fn last(db: &Connection, id: &str) -> Result<u64> {
    Ok(head(db, id)?.map_or(0, |head| head.last))
}

/// Returns whether the delegation exists.
pub(super) fn set_note(db: &Connection, id: &str, name: &str, value: Option<&[u8]>) -> Result<bool> {
    let Some(Head { key, .. }) = head(db, id)? else { return Ok(false) };
    match value {
        Some(value) => db.prepare_cached("REPLACE INTO notes VALUES (?, ?, ?)")?.execute((key, name, value))?,
        None => db.prepare_cached("DELETE FROM notes WHERE delegation = ? AND name = ?")?.execute((key, name))?,
    };
    Ok(true)
}

pub(super) fn notes(db: &Connection, id: &str) -> Result<Vec<(String, Vec<u8>)>> {
    db.prepare_cached("SELECT name, value FROM notes JOIN delegations ON key = delegation WHERE id = ? ORDER BY name")?
        .query_map([id], |row| row.try_into())?
        .collect()
}
