//! A thread that owns a connection, and runs all the work that is waiting in one transaction.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use rusqlite::{Connection, ErrorCode};
use tokio::sync::{mpsc, oneshot};

use super::file::Place;
use crate::error::{Error, Result};

const QUEUE: usize = 1024;
const PATIENCE: Duration = Duration::from_secs(10);

/// What a commit must survive.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Survives {
    /// The end of the process.
    Crash,
    /// The end of the machine, at the price of a sync.
    PowerLoss,
}

pub(super) struct Worker {
    queue: mpsc::Sender<Box<dyn Work>>,
    place: Place,
}

impl Worker {
    /// The thread ends when the worker is dropped, and keeps `lock` until its connection is closed.
    pub(super) fn spawn(name: &str, connection: Connection, lock: Arc<File>, place: &Place) -> Result<Worker> {
        let (queue, waiting) = mpsc::channel(QUEUE);
        let thread = Thread { connection, place: place.clone(), setting: Survives::PowerLoss, _lock: lock };
        std::thread::Builder::new()
            .name(name.to_owned())
            .spawn(move || thread.serve(waiting))
            .map_err(|error| place.error(format!("has no thread: {error}")))?;
        Ok(Worker { queue, place: place.clone() })
    }

    /// Returns once `work` is committed. It may be run again after a rollback.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        survives: Survives,
        work: impl Fn(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        self.submit(Some(survives), work).await
    }

    /// The same, outside any transaction.
    pub(super) async fn run_alone(&self, work: fn(&Connection) -> rusqlite::Result<()>) -> Result<()> {
        self.submit(None, work).await
    }

    async fn submit<T: Send + 'static>(
        &self,
        survives: Option<Survives>,
        work: impl Fn(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, replied) = oneshot::channel();
        let done = async {
            self.queue.send(Box::new(Pending { work, survives, value: None, reply })).await.ok()?;
            replied.await.ok()
        };
        let done = tokio::time::timeout(PATIENCE, done).await.ok().flatten();
        done.unwrap_or_else(|| Err(self.place.error(format!("did not answer within {PATIENCE:?}; check its disk"))))
    }
}

trait Work: Send {
    /// `None` if it needs no transaction around it, and cannot have one.
    fn survives(&self) -> Option<Survives>;
    fn run(&mut self, connection: &Connection) -> rusqlite::Result<()>;
    fn finish(self: Box<Self>, failure: Option<Error>);
}

struct Pending<W, T> {
    work: W,
    survives: Option<Survives>,
    value: Option<T>,
    reply: oneshot::Sender<Result<T>>,
}

impl<W: Fn(&Connection) -> rusqlite::Result<T> + Send, T: Send> Work for Pending<W, T> {
    fn survives(&self) -> Option<Survives> {
        self.survives
    }

    fn run(&mut self, connection: &Connection) -> rusqlite::Result<()> {
        self.value = Some((self.work)(connection)?);
        Ok(())
    }

    fn finish(self: Box<Self>, failure: Option<Error>) {
        if let Some(result) = failure.map(Err).or(self.value.map(Ok)) {
            let _ = self.reply.send(result);
        }
    }
}

struct Thread {
    connection: Connection,
    place: Place,
    setting: Survives,
    _lock: Arc<File>,
}

impl Thread {
    fn serve(mut self, mut queue: mpsc::Receiver<Box<dyn Work>>) {
        let mut group = Vec::new();
        while queue.blocking_recv_many(&mut group, QUEUE) > 0 {
            let alone: Vec<_> = group.extract_if(.., |piece| piece.survives().is_none()).collect();
            // One piece's damaged page or great size must not fail the rest of its group.
            let together = group.len() > 1 && self.commit(&mut group).is_ok();
            for mut piece in group.drain(..) {
                let result = if together { Ok(()) } else { self.commit_alone(&mut piece) };
                piece.finish(result.err().map(|error| self.place.explain(&error)));
            }
            for mut piece in alone {
                let failure = piece.run(&self.connection).err();
                piece.finish(failure.map(|error| self.place.explain(&error)));
            }
        }
    }

    fn commit_alone(&mut self, piece: &mut Box<dyn Work>) -> rusqlite::Result<()> {
        let group = std::slice::from_mut(piece);
        self.commit(group).or_else(|error| {
            // Even a removal needs room in the write-ahead log. After a checkpoint, the log's own room is used again.
            let may_be_full =
                matches!(error.sqlite_error_code(), Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure));
            let checkpoint = || self.connection.pragma(None, "wal_checkpoint", "PASSIVE", |_| Ok(()));
            if may_be_full && checkpoint().is_ok() { self.commit(group) } else { Err(error) }
        })
    }

    fn commit(&mut self, group: &mut [Box<dyn Work>]) -> rusqlite::Result<()> {
        let survives = group.iter().filter_map(|piece| piece.survives()).max().unwrap_or(self.setting);
        if survives != self.setting {
            let level = if survives == Survives::PowerLoss { "FULL" } else { "NORMAL" };
            self.connection.pragma_update(None, "synchronous", level)?;
            self.setting = survives;
        }
        let connection = &self.connection;
        let execute = |sql| connection.prepare_cached(sql)?.execute([]).map(drop);
        let result = execute("BEGIN")
            .and_then(|()| group.iter_mut().try_for_each(|piece| piece.run(connection)))
            .and_then(|()| execute("COMMIT"));
        if !connection.is_autocommit() {
            execute("ROLLBACK")?;
        }
        result
    }
}
