//! Writes and reads a large value in pieces. SQLite would otherwise hold it whole, twice over.
//!
//! Each such value is the last column of its row, which lets SQLite make room for it without building it in memory.

use rusqlite::blob::ZeroBlob;
use rusqlite::types::{Assign, ToSql};
use rusqlite::{Connection, MAIN_DB, Result};

use crate::journal::durable::{LargeBatch, Loaded, PIECE, UNCLAIMED};
use crate::payload::Rope;

/// A table, and its column that may be large.
#[derive(Clone, Copy)]
pub(super) struct Column(&'static str, &'static str);

pub(super) const RECORD: Column = Column("delegations", "record");
pub(super) const EVENTS: Column = Column("batches", "events");

/// What to put in the row: the value if it is small, and otherwise room for [`Column::complete`] to fill.
pub(super) struct ValueOrRoom<'a>(pub(super) &'a Rope);

impl ToSql for ValueOrRoom<'_> {
    fn to_sql(&self, assign: Assign) -> Result<()> {
        match self.0.len() {
            ..=UNCLAIMED => self.0.clone().into_bytes()[..].to_sql(assign),
            size => ZeroBlob(size as u64).to_sql(assign),
        }
    }
}

impl Column {
    pub(super) fn complete(self, db: &Connection, row: i64, value: &Rope) -> Result<()> {
        if value.len() <= UNCLAIMED {
            return Ok(());
        }
        let (mut blob, mut at) = (db.blob_open(MAIN_DB, self.0, self.1, row, false)?, 0);
        for piece in value.pieces() {
            blob.write_at(piece, at)?;
            at += piece.len();
        }
        blob.close()
    }

    pub(super) fn read(self, db: &Connection, row: i64) -> Result<Rope> {
        let (blob, mut value) = (db.blob_open(MAIN_DB, self.0, self.1, row, true)?, Rope::default());
        while value.len() < blob.len() {
            let mut piece = vec![0; PIECE.min(blob.len() - value.len())];
            blob.read_at_exact(&mut piece, value.len())?;
            value.push(piece.into());
        }
        Ok(value)
    }
}

pub(super) fn read_events(db: &Connection, row: i64, room: usize) -> Result<Loaded<Rope>> {
    let blob = db.blob_open(MAIN_DB, EVENTS.0, EVENTS.1, row, true)?;
    let (mut batch, mut piece) = (LargeBatch::new(blob.len(), room), Vec::new());
    while let Some(at) = batch.next_piece() {
        piece.resize(PIECE.min(blob.len() - at), 0);
        blob.read_at_exact(&mut piece, at)?;
        batch.push(&piece);
    }
    Ok(batch.finish())
}
