//! What a caller may do with its own delegations: get, list, watch and cancel them.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use crate::backoff::Backoff;
use crate::caller::Caller;
use crate::cluster::{Cluster, Listing, Patience, Place, Presence, unknown};
use crate::conversation::questions::Waiting;
use crate::delegation::{Events, Lineage};
use crate::error::{Error, Reason, Result};
use crate::journal::{Filter, Record};
use crate::outbox::{self, Outbox};
use crate::paging::{page_size, page_token, position_in};
use crate::proto::{Delegation, Lane, ListDelegationsRequest, ListDelegationsResponse, RemoteCancel, State};
use crate::runtime;

/// The longest that a cancel takes, and how much of that it spends on hearing what the agent says to it.
const CANCEL_PATIENCE: Duration = Duration::from_millis(1800);
const CONFIRMATION_PATIENCE: Duration = Duration::from_millis(500);

pub(crate) struct Lookup {
    pub(super) cluster: Arc<Cluster>,
    pub(super) outbox: Outbox,
    pub(super) waiting: Arc<Waiting>,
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
        found.filter(|(record, _)| caller.may_see(record)).ok_or_else(|| unknown(id))
    }

    /// The same, but the record may be only its summary.
    pub(crate) async fn summary(&self, caller: &Caller, id: &str) -> Result<(Record, Place)> {
        let found = self.cluster.find_latest_summary(id).await?;
        found.filter(|(record, _)| caller.may_see(record)).ok_or_else(|| unknown(id))
    }

    pub(crate) async fn get(&self, caller: &Caller, id: &str) -> Result<Delegation> {
        Ok(self.find(caller, id).await?.0.into_delegation())
    }

    pub(crate) async fn list(
        &self,
        caller: &Caller,
        request: ListDelegationsRequest,
    ) -> Result<ListDelegationsResponse> {
        let size = page_size(request.page_size, 50)?;
        let filter = Filter {
            caller: Some(caller.name.clone()).filter(|_| !caller.is_admin),
            user: if caller.is_admin { String::new() } else { caller.user.clone() },
            before: position_in(&request.page_token)?,
            agent: request.agent,
            state: request.state,
            context_id: request.context_id,
            task_id: request.task_id,
            parent_id: request.parent_id,
            limit: size as u32 + 1,
            ..Filter::default()
        };
        let Listing { mut records, is_incomplete } = self.cluster.list(&filter).await?;
        let more = records.len() > size;
        records.truncate(size);
        let last = records.last().filter(|_| more).map(Record::position);
        Ok(ListDelegationsResponse {
            next_page_token: page_token(last.as_ref()),
            delegations: records
                .into_iter()
                .filter(|record| caller.may_see(record))
                .map(Record::into_delegation)
                .collect(),
            incomplete: is_incomplete,
        })
    }

    pub(crate) async fn watch(&self, caller: &Caller, id: &str, after_sequence: u64) -> Result<Events> {
        let (record, place) = self.summary(caller, id).await?;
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
            if record.has_ended() {
                canceling.ended = Some(record.delegation);
                return Ok(());
            }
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
