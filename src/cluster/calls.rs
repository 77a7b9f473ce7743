//! What replicas ask of each other. The shared store holds durable work; these calls reach the process that drives a
//! delegation, and the attached work that is kept in another replica's memory.
//!
//! Replicas of different versions run side by side during an upgrade: never reuse or renumber a tag.

use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use prost::Message as _;
use tokio::time::timeout;

use super::ids::Maker;
use super::presence::Visit;
use super::{Cluster, Listing, Purge, silent_replica};
use crate::delegation::{Adoption, CANCELED_ON_REQUEST, CANCELED_WITH_PARENT, Offer, Stop};
use crate::error::{Error, Reason, Result};
use crate::journal::{Batch, Filter, Gathered, Matches, Page, Position, Record};
use crate::runtime;

/// How long a parent gets to store a child's lane. The caller stops waiting soon after, and offers the child again.
const ADOPTION_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq, prost::Message)]
struct ReplicaRequest {
    /// The delegation that it is about, if any.
    #[prost(string, tag = "1")]
    id: String,
    #[prost(oneof = "Operation", tags = "2, 3, 4, 5, 6, 7, 8, 20, 21, 22")]
    operation: Option<Operation>,
}

#[derive(Clone, PartialEq, prost::Oneof)]
pub(super) enum Operation {
    #[prost(message, tag = "2")]
    Get(()),
    #[prost(message, tag = "3")]
    List(Box<Filter>),
    #[prost(uint64, tag = "4")]
    ReadAfter(u64),
    #[prost(message, tag = "5")]
    Cancel(Cancel),
    #[prost(message, tag = "6")]
    Adopt(Offer),
    #[prost(message, tag = "7")]
    Notify(()),
    #[prost(message, tag = "8")]
    Visit(Visit),
    #[prost(message, tag = "20")]
    Purge(Purge),
    #[prost(message, tag = "21")]
    IsWaitedFor(()),
    /// Asks whether the entry whose key is the id is owed a change.
    #[prost(message, tag = "22")]
    IsUnwritten(()),
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Cancel {
    #[prost(bool, tag = "1")]
    with_parent: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct ReplicaReply {
    #[prost(message, repeated, tag = "1")]
    records: Vec<Record>,
    #[prost(message, optional, tag = "2")]
    page: Option<SentPage>,
    /// Why the events cannot be read, if they are no longer kept.
    #[prost(string, optional, tag = "3")]
    not_kept: Option<String>,
    #[prost(enumeration = "Adoption", tag = "4")]
    adoption: i32,
    /// Unset in a listing from a replica that knows only the first filters.
    #[prost(message, optional, tag = "20")]
    searched: Option<Searched>,
    /// A purge must be done again, or an entry is owed a change.
    #[prost(bool, tag = "21")]
    is_unfinished: bool,
    #[prost(bool, tag = "22")]
    is_waited_for: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Searched {
    #[prost(message, optional, tag = "1")]
    resume: Option<Position>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct SentPage {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    events: Vec<Bytes>,
    #[prost(bool, tag = "2")]
    ended: bool,
}

fn canceled(with_parent: bool) -> Stop {
    Stop::Canceled(if with_parent { CANCELED_WITH_PARENT } else { CANCELED_ON_REQUEST })
}

fn request(id: &str, operation: Operation) -> Bytes {
    ReplicaRequest { id: id.to_owned(), operation: Some(operation) }.encode_to_vec().into()
}

fn merged(replies: impl IntoIterator<Item = Bytes>) -> Result<ReplicaReply> {
    let mut merged = ReplicaReply::default();
    for reply in replies {
        merged.merge(reply).map_err(|_| Error::new(Reason::Internal, "another replica's reply cannot be read"))?;
    }
    Ok(merged)
}

/// The caller's side.
impl Cluster {
    /// `None` if there is no such replica.
    async fn call(&self, maker: Maker, request: Bytes) -> Result<Option<ReplicaReply>> {
        match (&self.journal.replicas, maker) {
            (Some(replicas), Maker::Replica(name)) => {
                replicas.call(&name, request).await?.map(|reply| merged([reply])).transpose()
            }
            (Some(replicas), Maker::AnyReplica) => {
                let Gathered { answers, silent } = replicas.call_all(request).await?;
                if answers.is_empty() && silent > 0 { Err(silent_replica()) } else { merged(answers).map(Some) }
            }
            _ => Ok(None),
        }
    }

    /// Calls the process that drives a delegation, which may be this one. `None` if none does.
    pub(super) async fn call_owner(self: &Arc<Self>, id: &str, operation: Operation) -> Result<Option<ReplicaReply>> {
        if self.running.get(id).is_some() {
            return Ok(Some(self.serve(id, operation).await));
        }
        let (Some(store), Some(replicas)) = (self.durable(), &self.journal.replicas) else { return Ok(None) };
        let owner = match store.owner(id).await? {
            // It has just been claimed, and will soon have its driver.
            Some(owner) if owner == replicas.name() => return Ok(None),
            Some(owner) => Maker::Replica(owner),
            None => self.other_maker(id),
        };
        self.call(owner, request(id, operation)).await
    }

    pub(super) async fn get_from_maker(&self, id: &str) -> Result<Option<Record>> {
        let reply = self.call(self.other_maker(id), request(id, Operation::Get(()))).await?;
        Ok(reply.and_then(|mut reply| reply.records.pop()))
    }

    pub(super) async fn read_from_maker(&self, id: &str, after: u64) -> Result<Option<Page>> {
        let reply = self.call(self.other_maker(id), request(id, Operation::ReadAfter(after))).await?;
        match reply.unwrap_or_default() {
            ReplicaReply { not_kept: Some(message), .. } => Err(Error::new(Reason::EventsNotKept, message)),
            ReplicaReply { page: Some(SentPage { events, ended }), .. } => {
                Ok(Some(Page { events: Batch::from_messages(events.into_iter())?, ended }))
            }
            _ => Ok(None),
        }
    }

    async fn call_all(&self, id: &str, operation: Operation) -> Result<Gathered> {
        match &self.journal.replicas {
            Some(replicas) => replicas.call_all(request(id, operation)).await,
            None => Ok(Gathered::default()),
        }
    }

    /// What the other replicas have in memory, and whether any was silent.
    pub(super) async fn search_replicas(&self, filter: &Filter) -> Result<(Matches, bool)> {
        let Gathered { answers, silent } = self.call_all("", Operation::List(Box::new(filter.clone()))).await?;
        let found = |answer| {
            Ok(match merged([answer])? {
                ReplicaReply { records, searched: Some(Searched { resume }), .. } => Matches { records, resume },
                ReplicaReply { records, .. } => Matches::by_labels_alone(records, filter),
            })
        };
        Ok((Matches::merge(answers.into_iter().map(found).collect::<Result<Vec<_>>>()?, filter), silent > 0))
    }

    pub(super) async fn list_on_replicas(&self, filter: &Filter) -> Result<Listing> {
        let (mut found, mut is_incomplete) = self.search_replicas(filter).await?;
        while let Some(rest) = found.rest_of(filter) {
            let (more, was_silent) = self.search_replicas(&rest).await?;
            found.extend(more);
            is_incomplete |= was_silent;
        }
        Ok(Listing { records: found.records, is_incomplete })
    }

    /// Whether every other replica has done it.
    pub(super) async fn purge_on_replicas(&self, purge: &Purge) -> Result<bool> {
        let Gathered { answers, silent } = self.call_all("", Operation::Purge(purge.clone())).await?;
        Ok(silent == 0 && !merged(answers)?.is_unfinished)
    }

    pub(super) async fn is_waited_for_on_replicas(&self, id: &str) -> Result<bool> {
        let Gathered { answers, silent } = self.call_all(id, Operation::IsWaitedFor(())).await?;
        match merged(answers)?.is_waited_for {
            false if silent > 0 => Err(silent_replica()),
            is_waited_for => Ok(is_waited_for),
        }
    }

    /// Whether another replica owes an entry a change, or is silent.
    pub(super) async fn is_unwritten_on_replicas(&self, key: &str) -> Result<bool> {
        let Gathered { answers, silent } = self.call_all(key, Operation::IsUnwritten(())).await?;
        Ok(silent > 0 || merged(answers)?.is_unfinished)
    }

    /// Asks a delegation's owner to stop it, and becomes its owner if it has none. Only its record tells whether it has
    /// stopped.
    pub(crate) async fn ask_to_cancel(self: &Arc<Self>, id: &str, with_parent: bool) -> Result<()> {
        if let Some(takeover) = self.takeover.get().and_then(Weak::upgrade).filter(|_| self.running.get(id).is_none()) {
            takeover.stop_orphan(id, canceled(with_parent)).await?;
        }
        self.call_owner(id, Operation::Cancel(Cancel { with_parent })).await.map(drop)
    }

    /// Wakes a delegation's owner. If it has none, it has ended, or its next owner will begin with a look at the task.
    pub(crate) async fn notify(self: &Arc<Self>, id: &str) -> Result<()> {
        self.call_owner(id, Operation::Notify(())).await.map(drop)
    }

    pub(crate) async fn offer(self: &Arc<Self>, parent_id: &str, child: Offer) -> Result<Adoption> {
        Ok(self.call_owner(parent_id, Operation::Adopt(child)).await?.unwrap_or_default().adoption())
    }
}

/// The owner's side.
impl Cluster {
    pub(crate) async fn serve_replicas(self: Arc<Self>) {
        let Some(replicas) = self.journal.replicas.clone() else { return };
        while let Some(call) = self.shutdown.until_closed(replicas.next_call()).await {
            let Ok(ReplicaRequest { id, operation: Some(operation) }) = ReplicaRequest::decode(call.body) else {
                continue;
            };
            let cluster = self.clone();
            // In a task of its own, so that one call never holds up the next.
            runtime::spawn(async move {
                let reply = cluster.serve(&id, operation).await.encode_to_vec();
                if !reply.is_empty() {
                    let _ = call.answer.send(reply.into());
                }
            });
        }
    }

    async fn serve(self: &Arc<Self>, id: &str, operation: Operation) -> ReplicaReply {
        let (memory, handle, mut reply) = (&self.journal.memory, self.running.get(id), ReplicaReply::default());
        match (operation, handle) {
            (Operation::Get(()), _) => {
                reply.records.extend(memory.get(id).await.unwrap_or_default().filter(|record| !record.is_tombstone));
            }
            (Operation::List(filter), _) => {
                let Matches { records, resume } = memory.search(&filter).await.unwrap_or_default();
                (reply.records, reply.searched) = (records, Some(Searched { resume }));
            }
            (Operation::Purge(purge), _) => reply.is_unfinished = self.purge_memory(&purge).await != Ok(true),
            (Operation::IsWaitedFor(()), _) => reply.is_waited_for = self.waits.contains(id),
            (Operation::IsUnwritten(()), _) => reply.is_unfinished = self.unwritten.contains(id),
            (Operation::ReadAfter(after), _) => match memory.read(id, after, false).await {
                Ok(Page { events, ended }) => {
                    reply.page = Some(SentPage { events: events.into_messages().collect(), ended });
                }
                Err(error) => reply.not_kept = (error.reason() == Reason::EventsNotKept).then(|| error.to_string()),
            },
            (Operation::Cancel(Cancel { with_parent }), Some(handle)) => handle.stop(canceled(with_parent)),
            (Operation::Notify(()), Some(handle)) => handle.notify(),
            (Operation::Adopt(offer), Some(handle)) => {
                let adoption = timeout(ADOPTION_PATIENCE, handle.adopt(offer, None)).await;
                reply.set_adoption(adoption.unwrap_or(Adoption::Absent));
            }
            (Operation::Visit(visit), Some(handle)) => self.receive(visit, &handle),
            (_, None) => {}
        }
        reply
    }
}
