//! The store's statements. Each function runs inside a transaction.

use std::time::{Duration, SystemTime};

use rusqlite::types::Value;
use rusqlite::{Connection, OptionalExtension, Result, params, params_from_iter};

use crate::journal::batch::PAGE_BYTES;
use crate::journal::durable::{Change, LABELS, Stored};
use crate::journal::{Filter, Position};

/// The most delegations that one transaction removes, so that appends never wait long behind it.
const SWEEP_STRIDE: usize = 64;

/// What came of a write.
pub(super) enum Written {
    Done,
    /// The id has this record already.
    Taken(Vec<u8>),
    Unknown,
    Gap,
}

struct Head {
    key: i64,
    last: u64,
    has_ended: bool,
}

fn head(db: &Connection, id: &str) -> Result<Option<Head>> {
    db.prepare_cached(
        "SELECT key, ifnull((SELECT max(last) FROM batches WHERE delegation = key), 0), ended NOT NULL
         FROM delegations WHERE id = ?",
    )?
    .query_row([id], |row| {
        Ok(Head { key: row.get(0)?, last: row.get::<_, i64>(1)?.cast_unsigned(), has_ended: row.get(2)? })
    })
    .optional()
}

fn micros_ago(age: Duration) -> i64 {
    let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(age);
    i64::try_from(since_1970.as_micros()).unwrap_or(i64::MAX)
}

pub(super) fn create(db: &Connection, position: &Position, change: &Change) -> Result<Written> {
    if let Some(other) = record(db, &position.id)? {
        return Ok(Written::Taken(other));
    }
    let Some(record) = change.record.as_ref().filter(|_| change.first <= 1) else { return Ok(Written::Gap) };
    let ended = record.has_ended.then(|| micros_ago(Duration::ZERO));
    let ([a, b, c, d, e, f, g], Position { id, micros }) = (&record.labels, position);
    let key = db
        .prepare_cached("INSERT INTO delegations VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?
        .insert(params![id, micros, ended, a, b, c, d, e, f, g, record.summary, record.whole])?;
    add_events(db, &Head { key, last: 0, has_ended: false }, change)?;
    Ok(Written::Done)
}

pub(super) fn append(db: &Connection, id: &str, change: &Change) -> Result<Written> {
    let Some(head) = head(db, id)? else { return Ok(Written::Unknown) };
    if head.has_ended {
        // The holder repeats its final append, having missed the reply.
        return Ok(if change.last <= head.last { Written::Done } else { Written::Unknown });
    }
    if change.first > head.last + 1 {
        return Ok(Written::Gap);
    }
    add_events(db, &head, change)?;
    if let Some(record) = &change.record {
        let ended = record.has_ended.then(|| micros_ago(Duration::ZERO));
        let [a, b, c, d, e, f, g] = &record.labels;
        db.prepare_cached(
            "UPDATE delegations SET (ended, task_id, served_task_id, parent_id, context_id, state, agent, caller,
             summary, record) = (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) WHERE key = ?",
        )?
        .execute(params![ended, a, b, c, d, e, f, g, record.summary, record.whole, head.key])?;
    }
    Ok(Written::Done)
}

fn add_events(db: &Connection, head: &Head, change: &Change) -> Result<()> {
    if change.last > head.last {
        let row = params![head.key, change.last.cast_signed(), change.events];
        db.prepare_cached("INSERT INTO batches VALUES (?, ?, ?)")?.execute(row)?;
    }
    Ok(())
}

pub(super) fn record(db: &Connection, id: &str) -> Result<Option<Vec<u8>>> {
    db.prepare_cached("SELECT record FROM delegations WHERE id = ?")?.query_row([id], |row| row.get(0)).optional()
}

pub(super) fn running(db: &Connection) -> Result<Vec<String>> {
    db.prepare_cached("SELECT id FROM delegations WHERE ended IS NULL")?.query_map([], |row| row.get(0))?.collect()
}

pub(super) fn read(db: &Connection, id: &str, after: u64) -> Result<Option<Stored>> {
    let Some(Head { key, last, has_ended }) = head(db, id)? else { return Ok(None) };
    let (mut batches, mut bytes) = (Vec::new(), 0);
    if after < last {
        let mut select =
            db.prepare_cached("SELECT events FROM batches WHERE delegation = ? AND last > ? ORDER BY last")?;
        let mut rows = select.query([key, after.cast_signed()])?;
        while bytes < PAGE_BYTES
            && let Some(row) = rows.next()?
        {
            let events: Vec<u8> = row.get(0)?;
            bytes += events.len();
            batches.push(events);
        }
    }
    Ok(Some(Stored { last, has_ended, batches }))
}

pub(super) fn list(db: &Connection, filter: &Filter) -> Result<Vec<(Position, Vec<u8>)>> {
    let wanted: Vec<_> = LABELS.iter().zip(filter.labels()).filter_map(|(name, value)| Some((name, value?))).collect();
    // With no statistics, the planner cannot tell that a task narrows a listing more than a caller does.
    let index = wanted.first().map_or("created", |(name, _)| name);
    let mut sql = format!("SELECT created, id, summary FROM delegations INDEXED BY by_{index} WHERE true");
    let mut values = Vec::new();
    for (name, value) in wanted {
        sql += &format!(" AND {name} = ?");
        if !value.is_empty() {
            // A partial index is used only if the query repeats its condition.
            sql += &format!(" AND {name} <> ''");
        }
        values.push(Value::Text(value.to_owned()));
    }
    if let Some(before) = &filter.before {
        sql += " AND (created, id) < (?, ?)";
        values.extend([Value::Integer(before.micros), Value::Text(before.id.clone())]);
    }
    db.prepare_cached(&(sql + " ORDER BY created DESC, id DESC"))?
        .query_map(params_from_iter(values), |row| {
            Ok((Position { micros: row.get(0)?, id: row.get(1)? }, row.get(2)?))
        })?
        .take(filter.most())
        .collect()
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

/// Removes some ended delegations that are over `age`, or the oldest while the store is over `size`. Returns whether
/// there may be more to remove.
pub(super) fn sweep(db: &Connection, age: Duration, size: usize) -> Result<bool> {
    let pragma = |name| db.pragma_query_value(None, name, |row| row.get::<_, i64>(0).map(i64::unsigned_abs));
    let used = || Ok::<_, rusqlite::Error>((pragma("page_count")? - pragma("freelist_count")?) * pragma("page_size")?);
    let mut oldest =
        db.prepare_cached("SELECT key, ended FROM delegations WHERE ended NOT NULL ORDER BY ended LIMIT 1")?;
    for _ in 0..SWEEP_STRIDE {
        match oldest.query_row([], |row| <(i64, i64)>::try_from(row)).optional()? {
            Some((key, ended)) if ended < micros_ago(age) || used()? > size as u64 => {
                db.prepare_cached("DELETE FROM delegations WHERE key = ?")?.execute([key])?;
            }
            _ => return shrink(db, pragma("freelist_count")?, pragma("page_count")?),
        }
    }
    Ok(true)
}

/// Gives some free pages back to the disk once they are a quarter of the file; fewer will soon be used again.
fn shrink(db: &Connection, free: u64, pages: u64) -> Result<bool> {
    let mut freed = 0;
    if free > pages / 4 {
        db.pragma(None, "incremental_vacuum", 1024, |_| {
            freed += 1;
            Ok(())
        })?;
    }
    Ok(freed > 0)
}
