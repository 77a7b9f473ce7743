//! A thread that owns a connection, and runs all the work that is waiting in one transaction.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use rusqlite::{Connection, ErrorCode};
use tokio::runtime::Handle;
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
    pub(super) fn spawn(
        name: &str,
        connection: Connection,
        lock: Arc<File>,
        place: &Place,
        runtime: &Handle,
    ) -> Result<Worker> {
        let ((queue, waiting), (to_thread, groups)) = (mpsc::channel(QUEUE), mpsc::channel(1));
        let thread = Thread { connection, place: place.clone(), setting: Survives::PowerLoss, _lock: lock };
        std::thread::Builder::new()
            .name(name.to_owned())
            .spawn(move || thread.serve(groups))
            .map_err(|error| place.error(format!("has no thread: {error}")))?;
        runtime.spawn(gather(waiting, to_thread));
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
            self.queue.send(Box::new(Pending { work, survives, result: None, reply })).await.ok()?;
            replied.await.ok()
        };
        let done = tokio::time::timeout(PATIENCE, done).await.ok().flatten();
        done.unwrap_or_else(|| Err(self.place.error(format!("did not answer within {PATIENCE:?}; check its disk"))))
    }
}

/// Work for one transaction, and where it goes once it is done.
type Group = (Vec<Box<dyn Work>>, oneshot::Sender<Vec<Box<dyn Work>>>);

/// Hands the thread all the work that is waiting. Waking another thread costs more than writing a token, so that is done
/// once for a group, each way.
async fn gather(mut waiting: mpsc::Receiver<Box<dyn Work>>, thread: mpsc::Sender<Group>) {
    while let Some(first) = waiting.recv().await {
        // Tasks that are ready now add theirs. Nothing waits for work that is yet to come.
        tokio::task::yield_now().await;
        let all = [first].into_iter().chain(std::iter::from_fn(|| waiting.try_recv().ok())).take(QUEUE);
        let (alone, together): (Vec<_>, Vec<_>) = all.partition(|piece| piece.survives().is_none());
        for group in [together, alone].into_iter().filter(|group| !group.is_empty()) {
            let (done, returned) = oneshot::channel();
            // If the thread has gone, the work is dropped, which tells those who wait for it.
            _ = thread.send((group, done)).await;
            returned.await.into_iter().flatten().for_each(Work::reply);
        }
    }
}

trait Work: Send {
    /// `None` if it needs no transaction around it, and cannot have one.
    fn survives(&self) -> Option<Survives>;
    fn run(&mut self, connection: &Connection) -> rusqlite::Result<()>;
    fn fail(&mut self, error: Error);
    fn reply(self: Box<Self>);
}

struct Pending<W, T> {
    work: W,
    survives: Option<Survives>,
    result: Option<Result<T>>,
    reply: oneshot::Sender<Result<T>>,
}

impl<W: Fn(&Connection) -> rusqlite::Result<T> + Send, T: Send> Work for Pending<W, T> {
    fn survives(&self) -> Option<Survives> {
        self.survives
    }

    fn run(&mut self, connection: &Connection) -> rusqlite::Result<()> {
        self.result = Some(Ok((self.work)(connection)?));
        Ok(())
    }

    fn fail(&mut self, error: Error) {
        self.result = Some(Err(error));
    }

    fn reply(self: Box<Self>) {
        if let Some(result) = self.result {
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
    fn serve(mut self, mut groups: mpsc::Receiver<Group>) {
        while let Some((mut group, done)) = groups.blocking_recv() {
            // One piece's damaged page or great size must not fail the rest of its group.
            let may_share = group.len() > 1 && group.iter().all(|piece| piece.survives().is_some());
            if !(may_share && self.commit(&mut group).is_ok()) {
                for piece in &mut group {
                    let result =
                        if piece.survives().is_some() { self.commit_alone(piece) } else { piece.run(&self.connection) };
                    result.unwrap_or_else(|error| piece.fail(self.place.explain(&error)));
                }
            }
            _ = done.send(group);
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
