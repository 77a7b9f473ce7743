//! What a caller may do with its own delegations: get, list, watch and cancel them.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use crate::backoff::Backoff;
use crate::caller::Caller;
use crate::cluster::{Cluster, Patience, Place, Presence, unknown};
use crate::conversation::questions::Waiting;
use crate::delegation::{Events, Lineage};
use crate::error::{Error, Reason, Result};
use crate::journal::Record;
use crate::outbox::{self, Outbox};
use crate::proto::{Delegation, Lane, RemoteCancel, State};
use crate::runtime;
use crate::telemetry::{AuditedReads, View, audit::audit, refused};

/// The longest that a cancel takes, and how much of that it spends on hearing what the agent says to it.
const CANCEL_PATIENCE: Duration = Duration::from_millis(1800);
const CONFIRMATION_PATIENCE: Duration = Duration::from_millis(500);

pub(crate) struct Lookup {
    pub(super) cluster: Arc<Cluster>,
    pub(super) outbox: Outbox,
    pub(super) waiting: Arc<Waiting>,
    pub(super) audited: AuditedReads,
}

/// What a cancel has learned so far.
#[derive(Default)]
struct Canceling {
    is_callers: bool,
    ended: Option<Delegation>,
    failure: Option<Error>,
}

impl Lookup {
    /// Another caller's delegation is as unknown as one that never existed.
    pub(super) async fn find(&self, caller: &Caller, id: &str) -> Result<(Record, Place)> {
        let found = self.cluster.find_latest(id).await?;
        if_visible(caller, id, found)
    }

    /// The same, but the record may be only its summary.
    pub(crate) async fn summary(&self, caller: &Caller, id: &str) -> Result<(Record, Place)> {
        let found = self.cluster.find_latest_summary(id).await?;
        if_visible(caller, id, found)
    }

    pub(crate) async fn get(&self, caller: &Caller, id: &str) -> Result<Delegation> {
        let (record, _) = self.find(caller, &self.whole_id(caller, id).await?).await?;
        self.audited.read(caller, View::Record, &record);
        Ok(record.into_delegation())
    }

    pub(crate) async fn watch(&self, caller: &Caller, id: &str, after_sequence: u64) -> Result<Events> {
        let id = &self.whole_id(caller, id).await?;
        let (record, place) = self.summary(caller, id).await?;
        self.audited.read(caller, View::Events, &record);
        let patience = match record.delegation.outcome {
            Some(_) => Patience::Outage,
            None => Patience::Watch(runtime::instant_of(record.delegation.deadline_time)),
        };
        let batches = if record.is_awaited {
            // Its later turns are counted on from its own events, so all of those are read.
            let first = self.cluster.watch(place, id, 0, patience).await?;
            let deadline = runtime::instant_of(record.delegation.deadline_time).max(Instant::now() + CANCEL_PATIENCE);
            self.waiting.events(id, first, after_sequence, deadline, Arc::default())
        } else {
            self.cluster.watch(place, id, after_sequence, patience).await?
        };
        Ok(Events::new(id.to_owned(), batches, Presence::default()))
    }

    /// Cancels a delegation, whichever process drives it, and waits until it has ended. If that cannot be seen in time,
    /// the call fails and the outbox goes on with the cancel.
    pub(crate) async fn cancel(&self, caller: &Caller, id: &str) -> Result<Delegation> {
        let mut delegation = self.cancel_turn(caller, &self.whole_id(caller, id).await?).await?;
        // A call that waits for answers is known by its first turn, and goes on in later ones.
        while let Some(next) = self.next_turn(&delegation).await? {
            delegation = self.cancel_turn(caller, &next).await?;
        }
        Ok(delegation)
    }

    async fn next_turn(&self, turn: &Delegation) -> Result<Option<String>> {
        let Some(next) = turn.next_turn() else { return Ok(None) };
        let is_awaited = self.cluster.find_summary(&turn.id).await?.is_some_and(|(turn, _)| turn.is_awaited);
        Ok(is_awaited.then(|| next.to_owned()))
    }

    async fn cancel_turn(&self, caller: &Caller, id: &str) -> Result<Delegation> {
        let mut canceling = Canceling::default();
        let done = timeout_at(Instant::now() + CANCEL_PATIENCE, self.keep_canceling(caller, id, &mut canceling)).await;
        done.unwrap_or(Ok(()))?;
        if let Some(delegation) = canceling.ended {
            return Ok(delegation);
        }
        let cause = canceling.failure.map_or_else(
            || "the journal, or the gateway that runs the delegation, does not answer".to_owned(),
            |error| error.to_string(),
        );
        let advice = if canceling.is_callers {
            self.outbox.deliver(outbox::cancel_delegation(id, false), false, None);
            "the gateway keeps trying, and a later cancel tells how it went"
        } else {
            "try again"
        };
        let message = format!("the cancel is not confirmed: {cause}; {advice}");
        Err(Error::new(Reason::JournalUnavailable, message).with("delegation_id", id))
    }

    /// Running work that is too large for this gateway to read can still be canceled.
    async fn find_to_cancel(&self, caller: &Caller, id: &str) -> Result<(Record, Place)> {
        match self.find(caller, id).await {
            Err(error) if error.reason() == Reason::TooLarge => {
                Some(self.summary(caller, id).await?).filter(|(summary, _)| !summary.has_ended()).ok_or(error)
            }
            found => found,
        }
    }

    async fn keep_canceling(&self, caller: &Caller, id: &str, canceling: &mut Canceling) -> Result<()> {
        // A delegation that runs here is stopped whatever the store is doing.
        let is_callers = |Lineage { caller: owner, user, .. }: &Lineage| caller.is_admin || caller.is(owner, user);
        if !self.cluster.running().get(id).is_some_and(|handle| is_callers(&handle.lineage)) {
            let (record, _) = self.find_to_cancel(caller, id).await?;
            canceling.ended = record.has_ended().then_some(record.delegation);
        }
        audit!(caller, "cancel", delegation_id = id);
        if canceling.ended.is_some() {
            return Ok(());
        }
        canceling.is_callers = true;
        let (mut backoff, mut ended_at) = (Backoff::up_to(Duration::from_millis(100)), None);
        loop {
            if ended_at.is_none() {
                canceling.failure = self.cluster.ask_to_cancel(id, false).await.err();
            }
            backoff.wait().await;
            let unstored = self.cluster.running().get(id).and_then(|handle| handle.unstored_ending());
            let is_stored = unstored.is_none();
            let record = match unstored {
                Some(ending) => ending.record,
                None => match self.find_to_cancel(caller, id).await {
                    Ok((record, _)) if record.has_ended() => record,
                    Ok(_) => continue,
                    Err(error) if error.reason() != Reason::JournalUnavailable => return Err(error),
                    Err(error) => {
                        canceling.failure = Some(error);
                        continue;
                    }
                },
            };
            let remote = record.delegation.remote_cancel();
            let has_waited = ended_at.get_or_insert_with(Instant::now).elapsed() > CONFIRMATION_PATIENCE;
            // An end that only this process knows of holds only if nothing is left that a restart would go on with.
            let cuts_a_child = |lane: &Lane| !lane.delegation_id.is_empty() && lane.state() == State::Canceled;
            let has_stopped = matches!(remote, RemoteCancel::Unspecified | RemoteCancel::Confirmed)
                && !record.delegation.lanes.iter().any(cuts_a_child);
            if is_stored || has_stopped {
                canceling.ended = Some(record.delegation);
                if remote != RemoteCancel::Pending || has_waited {
                    return Ok(());
                }
            }
        }
    }
}

fn if_visible(caller: &Caller, id: &str, found: Option<(Record, Place)>) -> Result<(Record, Place)> {
    match found {
        Some((record, _)) if !caller.may_see(&record) => {
            refused(caller, unknown(id).with("delegation_id", id));
            Err(unknown(id))
        }
        found => found.ok_or_else(|| unknown(id)),
    }
}
