//! Copies an attached delegation from memory to the durable store, where its question outlives the process.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use prost::Message as _;
use tokio::sync::{Semaphore, oneshot};

use super::closing_event;
use crate::backoff::Backoff;
use crate::cluster::Cluster;
use crate::conversation::questions::expiry_job;
use crate::error::{Reason, Result};
use crate::journal::{Batch, Closing, Record, Store};
use crate::runtime;
use crate::shutdown::Shutdown;

/// How many copies may wait for a store that is away. Memory alone keeps the questions of the rest.
static WAITING: Semaphore = Semaphore::const_new(1024);

/// A delegation at its outcome.
pub(crate) struct Keepsake {
    pub(crate) record: Record,
    /// Its latest events, which memory may not have yet.
    pub(crate) latest: Batch,
}

impl Keepsake {
    /// Stores it as ended, with its events if memory still has them all. False if another run has its id.
    pub(crate) async fn store(&self, memory: &dyn Store, durable: &dyn Store) -> Result<bool> {
        let mut record = self.record.clone();
        record.delegation.end_time = record.delegation.end_time.or(record.delegation.update_time);
        let events = match self.events(memory).await {
            Err(error) if matches!(error.reason(), Reason::EventsNotKept | Reason::UnknownDelegation) => {
                let mut events = Batch::default();
                events.extend_sharing(&mut [closing_event(&record.delegation, 0)], &record.large);
                events
            }
            events => events?,
        };
        Ok(durable.create(&record, &events).await?.is_none_or(|other| other.message_id == record.message_id))
    }

    async fn events(&self, memory: &dyn Store) -> Result<Batch> {
        let mut events = Batch::default();
        while (self.latest.is_empty() || events.last() < self.latest.previous())
            && let page = memory.read(self.record.id(), events.last(), false).await?.events
            && !page.is_empty()
        {
            events.append(&page);
        }
        events.append(&self.latest.after(events.last()));
        Ok(events)
    }

    /// Hands its question over to the durable store, and tries until that expires. `tried` is dropped after the first try.
    pub(super) async fn move_question(self, cluster: Arc<Cluster>, shutdown: Shutdown, tried: oneshot::Sender<()>) {
        let (memory, Some(durable)) = (cluster.keeping(false), cluster.durable()) else { return };
        let (mut tried, mut _place) = (Some(tried), None);
        let mut backoff = Backoff::between(Duration::from_millis(250), Duration::from_secs(5));
        while let Some(Err(error)) =
            cluster.unless_erased(self.record.id(), self.try_to_move(&**memory.store(), &**durable)).await
        {
            if tried.take().is_some() {
                let delegation_id = self.record.id();
                tracing::warn!(delegation_id, %error, "a question is only in memory until the journal takes it");
                _place = WAITING.try_acquire().ok();
            }
            let is_wanted = _place.is_some() && runtime::micros() < self.record.question_expiry;
            if !is_wanted || shutdown.until_closed(backoff.wait()).await.is_none() {
                return;
            }
        }
    }

    async fn try_to_move(&self, memory: &dyn Store, durable: &dyn Store) -> Result<()> {
        durable.put_job(&expiry_job(&self.record)).await?;
        if !self.store(memory, durable).await? {
            return Ok(());
        }
        let (id, moved) = (self.record.id(), Bytes::from(Closing::default().encode_to_vec()));
        // Memory may have closed it meanwhile, and may do so until it is told of the move.
        let mut carried = Bytes::new();
        while let Some(Record { closed_by, .. }) = memory.summary(id).await?.filter(|it| !it.is_tombstone) {
            if closed_by != carried && closed_by != moved {
                durable.swap_closing(id, &carried, &closed_by, &[]).await?;
                carried = closed_by;
            }
            if memory.swap_closing(id, &carried, &moved, &[]).await? {
                break;
            }
        }
        Ok(())
    }
}
