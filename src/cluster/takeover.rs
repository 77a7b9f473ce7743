//! Going on with durable work that nobody drives: after a restart, or when a replica has died.
//!
//! A gateway takes only work for agents that it has. Other work waits for a gateway that can run it, until its deadline
//! or a cancel: then any gateway ends it, and the outbox keeps the cancel of its task.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use tokio::time::{Instant, sleep};

use crate::admission::Quotas;
use crate::delegation::token::{BAGGAGE, Token};
use crate::delegation::{Blueprint, Launcher, Restore, Sending, Stop};
use crate::error::{Reason, Result};
use crate::journal::{Claimed, Wanted};
use crate::runtime;
use crate::telemetry::parse_traceparent;

/// How long a gateway keeps work that it cannot hold, so that it does not claim it again and again.
const TOO_LARGE_PAUSE: Duration = Duration::from_secs(1);
/// How often the store is asked for work that nobody holds.
const INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Takeover {
    launcher: Arc<Launcher>,
    quotas: Arc<Quotas>,
}

impl Takeover {
    pub(crate) fn new(launcher: Arc<Launcher>, quotas: Arc<Quotas>) -> Arc<Takeover> {
        let takeover = Arc::new(Takeover { launcher, quotas });
        takeover.launcher.cluster.takeover.get_or_init(|| Arc::downgrade(&takeover));
        takeover
    }

    pub(crate) async fn run(self: Arc<Self>) {
        let Launcher { cluster, registry, telemetry, shutdown, .. } = &*self.launcher;
        let Some(store) = cluster.durable() else { return };
        let (mut is_failing, mut generation) = (false, cluster.note_epoch().0);
        while !shutdown.is_draining() {
            let claimed = store.claim(Wanted::Agents(&registry.names())).await;
            if let (Err(error), false) = (&claimed, is_failing) {
                tracing::warn!(%error, "detached work is not possible for now; attached calls go on");
            }
            is_failing = claimed.is_err();
            telemetry.journal_answered(!is_failing);
            if std::mem::replace(&mut generation, cluster.note_epoch().0) != generation {
                cluster.running().all().iter().filter(|it| it.lineage.durable).for_each(|handle| handle.verify());
            }
            claimed.into_iter().flatten().for_each(|claimed| self.resume(claimed, None));
            shutdown.until_draining(sleep(INTERVAL)).await;
        }
    }

    /// Stops a delegation, if nobody holds it.
    pub(super) async fn stop_orphan(self: &Arc<Self>, id: &str, stop: Stop) -> Result<()> {
        let Some(store) = self.launcher.cluster.durable().cloned() else { return Ok(()) };
        let (takeover, id) = (self.clone(), id.to_owned());
        // In a task of its own, so that what is claimed always gets its driver.
        let claiming = self.launcher.shutdown.spawn(async move {
            if let Some(claimed) = store.claim(Wanted::Id(&id)).await?.pop() {
                takeover.resume(claimed, Some(stop));
            }
            Ok(())
        });
        claiming.await.unwrap_or(Ok(()))
    }

    fn resume(self: &Arc<Self>, claimed: Claimed, stop: Option<Stop>) {
        if claimed.is_summary {
            self.launcher.shutdown.spawn(self.clone().load_and_resume(claimed, stop));
        } else {
            let unread = claimed.is_damaged.then_some(Reason::JournalDamaged);
            self.start_driver(claimed, unread, stop);
        }
    }

    /// Reads a large record, which may wait for memory. If it cannot be had now, the work is left for the next claim.
    async fn load_and_resume(self: Arc<Self>, claimed: Claimed, stop: Option<Stop>) {
        let Launcher { cluster, shutdown, .. } = &*self.launcher;
        let Some(store) = cluster.durable() else { return };
        let loaded = shutdown.until_draining(store.get(claimed.record.id())).await;
        let has_time = runtime::instant_of(claimed.record.delegation.deadline_time) > Instant::now();
        match loaded.map(|loaded| loaded.map_err(|error| error.reason())) {
            Some(Ok(Some(record))) if !record.has_ended() => {
                self.start_driver(Claimed { record, ..claimed }, None, stop)
            }
            // It waits for a gateway with more memory, like work whose agent this one lacks.
            Some(Err(Reason::TooLarge)) if stop.is_none() && has_time => {
                let id = claimed.record.id();
                tracing::warn!(delegation_id = id, "cannot take over work that is too large for limits.memory");
                shutdown.until_draining(sleep(TOO_LARGE_PAUSE)).await;
                store.release(id).await;
            }
            Some(Err(reason @ (Reason::JournalDamaged | Reason::TooLarge))) => {
                self.start_driver(claimed, Some(reason), stop);
            }
            _ => store.release(claimed.record.id()).await,
        }
    }

    fn start_driver(&self, claimed: Claimed, unread: Option<Reason>, stop: Option<Stop>) {
        let Claimed { mut record, last, size, may_have_lost_writes, .. } = claimed;
        // The delegation's own claim takes the place of the one under which its record was read.
        let _read_under = std::mem::take(&mut record.large);
        let delegation = &record.delegation;
        let agent = self.launcher.registry.get(&delegation.agent);
        // The caller of attached work went with its gateway. Only a retry, by request id, can come back for it.
        let is_abandoned = !delegation.detached && record.fingerprint.is_empty() && delegation.outcome.is_none();
        let was_refused = record.unsent.is_some() && self.launcher.cluster.refused.lock().contains(&delegation.id);
        let stop = stop.or(was_refused.then_some(Stop::Canceled("its caller was told that it could not be stored")));
        record.lost_events |= may_have_lost_writes;
        // The write that said that the message was about to leave may be among those that were lost.
        record.unsent.take_if(|_| record.lost_events);

        // The first token was never stored. If the agent has it, it stays valid; if not, a new one is sent.
        let sending = record.unsent.as_deref().cloned();
        let sending = sending.map(|request| Sending {
            request,
            token: Token::new(record.id()),
            stream: true,
            begins_context: false,
        });
        let baggage = sending.as_ref().and_then(|sending| sending.token.in_baggage(&HeaderMap::new()));
        let turn = self.launcher.build(Blueprint {
            keeping: self.launcher.cluster.keeping(true),
            permit: self.quotas.permit_again(&agent.name, &record.caller),
            deadline: runtime::instant_of(record.delegation.deadline_time),
            headers: baggage.map(|baggage| (BAGGAGE, baggage)).into_iter().collect(),
            trace: parse_traceparent(&record.traceparent),
            emit_handoff: record.delegation.outcome.is_none(),
            parent_agent: String::new(),
            restore: Some(Restore { last, size, unread }),
            claim: None,
            record,
            agent,
            sending,
        });
        stop.or(is_abandoned.then_some(Stop::Left)).into_iter().for_each(|stop| turn.handle().stop(stop));
        turn.start(None);
    }
}
