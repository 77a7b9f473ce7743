//! Copies attached work that has ended from memory to the durable store, for `journal.keep_attached`.
//!
//! Only ids wait here. The work itself stays in the memory store, under that store's budget.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;

use super::keepsake::Keepsake;
use crate::backoff::Backoff;
use crate::cluster::{Cluster, unknown};
use crate::error::{Reason, Result};
use crate::journal::Batch;
use crate::proto::RemoteCancel;
use crate::runtime;
use crate::shutdown::Shutdown;
use crate::telemetry::Telemetry;

/// How many delegations may wait for the store, and how many share one write to its disk.
const MOST_WAITING: usize = 10_000;
const AT_ONCE: usize = 256;

pub(crate) struct Keeper {
    cluster: Arc<Cluster>,
    telemetry: Arc<Telemetry>,
    shutdown: Shutdown,
    /// `None` while no task is copying.
    waiting: Mutex<Option<VecDeque<String>>>,
}

impl Keeper {
    pub(crate) fn new(cluster: Arc<Cluster>, telemetry: Arc<Telemetry>, shutdown: Shutdown) -> Arc<Keeper> {
        Arc::new(Keeper { cluster, telemetry, shutdown, waiting: Mutex::default() })
    }

    /// Has a delegation copied, whose end memory has. It does not wait, but a shutdown does.
    pub(super) fn keep(self: &Arc<Self>, id: &str) {
        let mut waiting = self.waiting.lock();
        match &mut *waiting {
            Some(ids) if ids.len() >= MOST_WAITING => self.telemetry.attached_kept(false),
            Some(ids) => ids.push_back(id.to_owned()),
            None => {
                *waiting = Some([id.to_owned()].into());
                drop(waiting);
                self.shutdown.spawn(self.clone().copy_all());
            }
        }
    }

    fn next(&self) -> Option<Vec<String>> {
        let mut waiting = self.waiting.lock();
        waiting.take_if(|ids| ids.is_empty());
        waiting.as_mut().map(|ids| ids.drain(..ids.len().min(AT_ONCE)).collect())
    }

    async fn copy_all(self: Arc<Self>) {
        let mut has_warned = false;
        while let Some(mut ids) = self.next() {
            let mut backoff = Backoff::between(Duration::from_millis(250), Duration::from_secs(5));
            loop {
                let is_last_try = self.shutdown.is_draining();
                let copies = join_all(ids.iter().map(|id| self.cluster.unless_erased(id, self.copy(id)))).await;
                let mut copies = copies.into_iter();
                ids.retain(|delegation_id| {
                    let Some(copied) = copies.next().flatten() else { return false };
                    if let Err(error) = &copied {
                        if !std::mem::replace(&mut has_warned, true) {
                            tracing::warn!(delegation_id, %error, "attached work cannot be kept");
                        }
                        if matches!(error.reason(), Reason::JournalUnavailable | Reason::Overloaded) && !is_last_try {
                            return true;
                        }
                    }
                    self.telemetry.attached_kept(copied.is_ok());
                    false
                });
                if ids.is_empty() {
                    break;
                }
                self.shutdown.until_draining(backoff.wait()).await;
            }
        }
    }

    async fn copy(self: &Arc<Self>, id: &str) -> Result<()> {
        let (memory, Some(durable)) = (self.cluster.keeping(false), self.cluster.durable()) else { return Ok(()) };
        let mut record = memory.store().get(id).await?.filter(|it| !it.is_tombstone).ok_or_else(|| unknown(id))?;
        record.share();
        let is_canceling = record.delegation.remote_cancel() == RemoteCancel::Pending;
        Keepsake { record, latest: Batch::default() }.store(&**memory.store(), &**durable).await?;
        if is_canceling {
            runtime::spawn(self.clone().copy_remote_cancel(id.to_owned()));
        }
        Ok(())
    }

    /// The outbox tells only memory what became of the cancel of an attached delegation's task.
    async fn copy_remote_cancel(self: Arc<Self>, id: String) {
        let mut backoff = Backoff::up_to(Duration::from_secs(30));
        while self.shutdown.until_closed(backoff.wait()).await.is_some()
            && let Ok(Some(record)) = self.cluster.keeping(false).store().summary(&id).await
            && !record.is_tombstone
        {
            let state = record.delegation.remote_cancel();
            if state != RemoteCancel::Pending && self.cluster.set_remote_cancel(&id, true, state).await.is_ok() {
                return;
            }
        }
    }
}
