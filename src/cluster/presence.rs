//! Attached work runs for as long as one of its callers waits, on whichever replica.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::Cluster;
use super::calls::Operation;
use super::counted::HeldKey;
use super::ids::{Maker, maker_of};
use crate::delegation::{Attachment, Handle};
use crate::error::Result;
use crate::runtime;

/// How often a caller on another replica says that it is still there, and how long its word counts.
const RENEW_EVERY: Duration = Duration::from_secs(2);
const VALID_FOR: Duration = Duration::from_secs(30);

/// One caller's wait for a delegation. Dropping it is leaving.
#[derive(Default)]
pub(crate) enum Presence {
    /// The work does not depend on this caller.
    #[default]
    Unneeded,
    Here(Arc<Attachment>),
    /// A task speaks for the caller to the owner, until this is used or dropped.
    Remote(oneshot::Sender<()>),
}

impl Presence {
    /// Leaves, and lets the work go on.
    pub(crate) fn let_go(self) {
        match self {
            Presence::Unneeded => {}
            Presence::Here(attachment) => attachment.let_go(),
            Presence::Remote(task) => _ = task.send(()),
        }
    }
}

/// Word of a caller on another replica. Replicas exchange it: never reuse or renumber a tag.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(super) struct Visit {
    #[prost(fixed64, tag = "1")]
    caller: u64,
    #[prost(bool, tag = "2")]
    has_left: bool,
    /// It has left, and the work is to go on.
    #[prost(bool, tag = "3")]
    lets_go: bool,
}

/// The callers on other replicas, each with the task that is attached for it.
#[derive(Default)]
pub(super) struct Guests(Mutex<HashMap<u64, oneshot::Sender<()>>>);

impl Cluster {
    /// A call here waits for the answers after this first turn, until the result is dropped.
    pub(crate) fn note_wait(&self, id: &str) -> HeldKey {
        self.waits.hold(id)
    }

    /// Whether a call on any replica waits for the answers after this first turn. Fails if a silent one may have it.
    pub(crate) async fn is_waited_for(&self, id: &str) -> Result<bool> {
        // Only a request id brings a second caller to a delegation.
        Ok(self.waits.contains(id) || (maker_of(id) == Maker::Nobody && self.is_waited_for_on_replicas(id).await?))
    }

    /// Joins the callers of a running delegation.
    pub(crate) async fn attach(self: &Arc<Self>, id: &str) -> Presence {
        if let Some(handle) = self.running.get(id) {
            return Presence::Here(handle.attach());
        }
        let (cluster, id) = (self.clone(), id.to_owned());
        let visit = Visit { caller: runtime::random(), has_left: false, lets_go: false };
        // An owner that does not hear one of these hears the next, and one that hears none lets the last run out.
        let tell = move |visit| {
            let (cluster, id) = (cluster.clone(), id.clone());
            async move { _ = cluster.call_owner(&id, Operation::Visit(visit)).await }
        };
        tell(visit).await;
        let (presence, mut left) = oneshot::channel();
        runtime::spawn(async move {
            let lets_go = loop {
                match timeout(RENEW_EVERY, &mut left).await {
                    Ok(left) => break left.is_ok(),
                    Err(_) => tell(visit).await,
                }
            };
            tell(Visit { has_left: true, lets_go, ..visit }).await;
        });
        Presence::Remote(presence)
    }

    pub(super) fn receive(self: &Arc<Self>, visit: Visit, handle: &Arc<Handle>) {
        let attachment = handle.attach();
        if visit.lets_go {
            attachment.let_go();
        }
        if visit.has_left {
            return drop(self.guests.0.lock().remove(&visit.caller));
        }
        // This takes the place of the last word, which ends that one's task.
        let (word, replaced) = oneshot::channel();
        self.guests.0.lock().insert(visit.caller, word);
        let cluster = self.clone();
        runtime::spawn(async move {
            if timeout(VALID_FOR, replaced).await.is_err() {
                let mut guests = cluster.guests.0.lock();
                if guests.get(&visit.caller).is_some_and(oneshot::Sender::is_closed) {
                    guests.remove(&visit.caller);
                }
            }
            drop(attachment);
        });
    }
}
