//! Starts a request that has passed its checks, or joins it to the delegation that has its request id.

use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::application::{Application, headers_for};
use super::{Admission, Admitted, Wait};
use crate::cluster::{Place, Presence};
use crate::delegation::token::Token;
use crate::delegation::{Blueprint, Keeping, Parent, Sending};
use crate::error::{Error, Reason, Result};
use crate::journal::{Record, Undelivered};
use crate::payload::Shared;
use crate::runtime;
use crate::telemetry::audit::audit;

/// How long the start of a detached child waits for its lane, so that its parent does not end first.
pub(super) const LANE_PATIENCE: Duration = Duration::from_secs(1);

impl Admission {
    pub(super) async fn begin(
        &self,
        id: String,
        mut application: Application,
        parent: Option<&Parent>,
        keeping: Keeping,
    ) -> Result<Admitted> {
        let (mut record, waits) = (application.record(&id, parent), application.waits_for_answers());
        application.funding.write_into(&mut record);
        application.seal_into(&mut record, self.launcher.outbox.vault())?;
        record.share();
        let Application { origin, request, agent, trace, deadline, wait, fingerprint, .. } = application;
        let is_own_child = parent.is_some_and(|parent| parent.lineage.caller == origin.caller.name);
        let reservation = self.launcher.ledger.reserve(&record.caller)?;
        let permit = self.quotas.permit(&agent, &origin.caller.name, is_own_child)?;
        let (place, detached) = (Place::Store(keeping.store().clone()), request.detach);
        // An attached caller's message is never sent by another process: its headers and its caller are here.
        record.unsent = (detached && keeping.is_durable()).then(|| Box::new(request.clone()));
        let inherited = origin.options.inherit_token.then(|| Token::inherited(&origin.headers)).flatten();
        let token = inherited.unwrap_or_else(|| Token::new(&id));
        let mut turn = self.launcher.build(Blueprint {
            headers: headers_for(&agent, &origin, &token),
            sending: Some(Sending {
                request,
                token,
                stream: origin.options.stream,
                begins_context: origin.options.begins_context,
            }),
            trace: parent.map_or(trace.clone(), |parent| parent.context_of_child(trace)),
            emit_handoff: origin.options.emit_handoff,
            parent_agent: parent.map(|parent| parent.lineage.agent.clone()).unwrap_or_default(),
            restore: None,
            claim: origin.claim.clone(),
            record,
            keeping,
            agent,
            permit,
            deadline,
        });
        if let Some(taken) = turn.create().await.transpose() {
            turn.discard();
            // With a request id, the caller's retry joins whatever has landed.
            if taken.is_err() && fingerprint.is_empty() {
                self.launcher.cluster.note_refused(id);
            }
            return Box::pin(self.join(&fingerprint, deadline, wait, taken?, place)).await;
        }
        reservation.begin(turn.record());
        let mut admitted = Admitted {
            presence: if detached { Presence::default() } else { Presence::Here(turn.handle().attach()) },
            outcome: (wait == Wait::Outcome).then(|| turn.handle().outcome()),
            events: (wait == Wait::Events).then(|| turn.events()).flatten(),
            accepted: (wait == Wait::Record).then(|| turn.record().shared_delegation().into()),
            id,
            place,
            deadline,
            waits,
        };
        let (is_lane, joined) = (detached && parent.is_some()).then(oneshot::channel).unzip();
        turn.start(is_lane);
        if let Some(joined) = joined
            && let (Ok(Ok(false)), Some(accepted)) = (timeout(LANE_PATIENCE, joined).await, &mut admitted.accepted)
        {
            accepted.message.parent_id.clear();
        }
        Ok(admitted)
    }

    /// Closes the question first, so that of two answers only one begins.
    pub(super) async fn begin_answer(
        &self,
        id: String,
        application: Application,
        parent: Option<&Parent>,
        keeping: Keeping,
    ) -> Result<Admitted> {
        let (questions, mut record) = (&self.launcher.conversations.questions, application.record(&id, parent));
        let by = application.answer.as_ref().map(|answer| answer.by.clone()).unwrap_or_default();
        questions.claim(&record).await?;
        let admitted = self.begin(id, application, parent, keeping).await;
        if admitted.is_ok() {
            let it = &record.delegation;
            let approve = it.request.as_ref().and_then(|request| Some(request.decision.as_ref()?.approve));
            let on_behalf_of = record.answerer.as_ref().map(|it| &it.user).filter(|user| **user != by.user);
            audit!(
                &by,
                "answer",
                delegation_id = it.question_id,
                answer_id = it.id,
                agent = it.agent,
                approve,
                on_behalf_of
            );
        } else {
            record.set_undelivered(Undelivered::Unsent);
            // If this fails, the question's own job opens it again.
            _ = questions.conclude(&record).await;
        }
        admitted
    }

    /// A repeated request joins the delegation that the first one started.
    pub(super) async fn join(
        &self,
        fingerprint: &[u8],
        deadline: Instant,
        wait: Wait,
        first: Record,
        place: Place,
    ) -> Result<Admitted> {
        let (id, cluster) = (first.id().to_owned(), &self.launcher.cluster);
        if first.is_erased() {
            let message = "this `request_id` has run already, and its work was erased; use a new one";
            return Err(Error::new(Reason::RequestIdReused, message).with("delegation_id", &id));
        }
        if first.fingerprint != fingerprint {
            let message = "this `request_id` was used for a different request; use a new one";
            return Err(Error::new(Reason::RequestIdReused, message).with("delegation_id", &id));
        }
        if first.is_tombstone && wait != Wait::Record {
            let message = format!(
                "this `request_id` has run already, and ended as {}; its answer was removed to make room in the journal",
                first.delegation.state().label()
            );
            return Err(Error::new(Reason::EventsNotKept, message).with("delegation_id", &id));
        }
        let firsts_deadline = runtime::instant_of(first.delegation.deadline_time);
        let is_held = !first.delegation.detached && first.delegation.outcome.is_none();
        Ok(Admitted {
            presence: if is_held { cluster.attach(&id).await } else { Presence::default() },
            outcome: cluster.running().get(&id).filter(|_| wait == Wait::Outcome).map(|handle| handle.outcome()),
            deadline: if first.has_ended() && !(first.is_awaited && firsts_deadline > Instant::now()) {
                deadline
            } else {
                deadline.min(firsts_deadline)
            },
            waits: first.is_awaited,
            events: None,
            accepted: (wait == Wait::Record).then(|| Shared::of(first.delegation).into()),
            place,
            id,
        })
    }
}
