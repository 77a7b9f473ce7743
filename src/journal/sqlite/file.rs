//! Opens the journal's file: privately, for this process alone, and only if it is one that this version understands.

use std::fmt::Display;
use std::fs::{DirBuilder, File, OpenOptions, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, ErrorCode, OpenFlags};

use crate::error::{Error, Reason, Result};

/// Each takes a file from the format before it to the next. A released one never changes.
const FORMATS: &[&str] =
    &[include_str!("format-1.sql"), concat!(include_str!("format-2.sql"), include_str!("from-1-to-2.sql"))];

/// "BATN", in the file's header.
const APPLICATION_ID: i64 = 0x4241_544E;

/// Where the journal is.
#[derive(Clone)]
pub(super) struct Place {
    folder: PathBuf,
    pub(super) file: PathBuf,
}

/// The two connections, and the lock that keeps other processes out until it is dropped.
pub(super) struct Opened {
    pub(super) writer: Connection,
    pub(super) reader: Connection,
    pub(super) lock: File,
}

impl Place {
    pub(super) fn new(folder: &Path) -> Place {
        Place { folder: folder.to_owned(), file: folder.join("journal.db") }
    }

    pub(super) fn open(&self) -> Result<Opened> {
        let lock = self.lock()?;
        // SQLite gives its other files the mode of this one. The handle must be closed before SQLite takes its locks.
        drop(private_file(&self.file).map_err(|error| self.unwritable(&error))?);
        let mut writer = self.connect()?;
        let format = self.format(&writer)?;
        prepare(&mut writer, format).map_err(|error| self.explain(&error))?;
        Ok(Opened { writer, reader: self.connect()?, lock })
    }

    fn lock(&self) -> Result<File> {
        let mut folder = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
        folder.recursive(true).create(&self.folder).map_err(|error| self.unwritable(&error))?;
        let lock = private_file(&self.folder.join("journal.lock")).map_err(|error| self.unwritable(&error))?;
        match lock.try_lock() {
            Ok(()) => Ok(lock),
            Err(TryLockError::WouldBlock) => Err(self.error(
                "is held by another process; give each gateway its own --state-dir, or share a journal through Valkey",
            )),
            Err(TryLockError::Error(error)) => Err(self.error(format!("cannot be locked: {error}"))),
        }
    }

    fn connect(&self) -> Result<Connection> {
        // This build of SQLite reads a relative path that begins with `file:` as a URI.
        let file = std::path::absolute(&self.file).map_err(|error| self.unwritable(&error))?;
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        Connection::open_with_flags(file, flags).map_err(|error| self.explain(&error))
    }

    /// The file's format, which is 0 if it is empty. Nothing is written.
    fn format(&self, connection: &Connection) -> Result<usize> {
        let header = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
                      FROM pragma_application_id, pragma_user_version";
        let header: (i64, i64, i64) =
            connection.query_row(header, [], |row| row.try_into()).map_err(|error| self.explain(&error))?;
        match header {
            (0, 0, 0) => Ok(0),
            (APPLICATION_ID, format, _) => {
                usize::try_from(format).ok().filter(|format| *format <= FORMATS.len()).ok_or_else(|| {
                    self.error(format!(
                        "has format {format}, written by a newer Baton (this one reads up to {}); upgrade, or use \
                         another --state-dir",
                        FORMATS.len()
                    ))
                })
            }
            _ => Err(self.error("is a database of some other program; use another --state-dir")),
        }
    }

    pub(super) fn error(&self, what: impl Display) -> Error {
        Error::new(Reason::JournalUnavailable, format!("the journal at {} {what}", self.file.display()))
    }

    fn unwritable(&self, cause: &dyn Display) -> Error {
        self.error(format!("cannot be written ({cause}); set --state-dir to a writable folder on a disk with room"))
    }

    pub(super) fn explain(&self, error: &rusqlite::Error) -> Error {
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => self.error("cannot grow: the disk is full; make room on it"),
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => self.error(format!(
                "is damaged ({error}); restore it from a backup, or move it aside to start an empty journal"
            )),
            Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen | ErrorCode::PermissionDenied) => self.unwritable(error),
            Some(ErrorCode::SystemIoFailure) => self.error(format!("failed ({error}); check its disk and free space")),
            _ => self.error(format!("failed: {error}")),
        }
    }
}

fn private_file(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create(true).truncate(false).open(path)
}

fn prepare(connection: &mut Connection, format: usize) -> rusqlite::Result<()> {
    if format == 0 {
        connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL")?;
    }
    connection
        .execute_batch("PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 16777216; PRAGMA foreign_keys = ON")?;
    connection.pragma_update(None, "secure_delete", true)?;
    connection.set_prepared_statement_cache_capacity(96);
    for (number, steps) in (1_i64..).zip(FORMATS).skip(format) {
        let upgrade = connection.transaction()?;
        upgrade.execute_batch(steps)?;
        upgrade.pragma_update(None, "application_id", APPLICATION_ID)?;
        upgrade.pragma_update(None, "user_version", number)?;
        upgrade.commit()?;
    }
    connection.execute_batch(include_str!("format-2.sql"))?;
    if !connection.table_exists(None, "unindexed")? {
        let upgrade = connection.transaction()?;
        upgrade.execute_batch(include_str!("search.sql"))?;
        if format > 0 {
            upgrade.execute_batch("INSERT OR IGNORE INTO chores VALUES ('rebuild')")?;
        }
        upgrade.commit()?;
    }
    Ok(())
}
