//! May this start: rights, request ids, nesting and quotas. A request that may is recorded and given its driver.

mod answer;
mod application;
mod funding;
mod origin;
mod quotas;
mod request;
mod tickets;
mod unjoined;
mod usage;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, timeout, timeout_at};

use self::application::{Application, headers_for};
use self::funding::Funding;
pub(crate) use self::origin::{Options, Origin};
pub(crate) use self::quotas::{Permit, Quotas};
pub(crate) use self::tickets::{Grant, TICKET_PREFIX, Tickets};
use self::unjoined::Unjoined;
use crate::agents::Agent;
use crate::cluster::{Place, Presence};
use crate::conversation::questions::Waiting;
use crate::delegation::attribution::Attribution;
use crate::delegation::token::Token;
use crate::delegation::{Batches, Blueprint, Events, Keeping, Launcher, Parent, Sending, memory_for};
use crate::error::{Error, Reason, Result};
use crate::journal::{Record, Undelivered};
use crate::locks::Locks;
use crate::memory::Purpose;
use crate::payload::Shared;
use crate::proto::{DelegateRequest, Delegation};
use crate::shutdown::shutting_down;
use crate::telemetry::audit::audit;
use crate::{runtime, telemetry};

/// How long the start of a detached child waits for its lane, so that its parent does not end first.
const LANE_PATIENCE: Duration = Duration::from_secs(1);

pub(crate) struct Admission {
    launcher: Arc<Launcher>,
    quotas: Arc<Quotas>,
    waiting: Arc<Waiting>,
    /// Requests with the same request id are admitted one after the other.
    request_ids: Locks,
    unjoined: Unjoined,
}

/// What the caller waits for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Wait {
    Outcome,
    Events,
    Record,
}

/// The caller's hold on a delegation. The optional ends are there if the caller wants them, and they can be had.
pub(crate) struct Admitted {
    pub(crate) id: String,
    pub(crate) place: Place,
    /// When the call must end.
    pub(crate) deadline: Instant,
    pub(crate) presence: Presence,
    pub(crate) outcome: Option<oneshot::Receiver<Result<Shared<Delegation>>>>,
    pub(crate) events: Option<Batches>,
    pub(crate) accepted: Option<Box<Shared<Delegation>>>,
    /// The call goes on past questions.
    pub(crate) waits: bool,
}

impl Admission {
    pub(crate) fn new(launcher: Arc<Launcher>, quotas: Arc<Quotas>, waiting: Arc<Waiting>) -> Admission {
        Admission { launcher, quotas, waiting, request_ids: Locks::default(), unjoined: Unjoined::default() }
    }

    pub(crate) async fn admit(
        self: &Arc<Self>,
        origin: Origin,
        request: DelegateRequest,
        wait: Wait,
    ) -> Result<Admitted> {
        let telemetry = &self.launcher.telemetry;
        let agent = self.launcher.registry.agent(&origin.caller, &request.agent);
        let agent = agent.inspect_err(|error| telemetry.refused("", error.reason()))?;
        let admitted = Box::pin(self.admit_in_time(origin, request, agent.clone(), wait)).await;
        admitted.inspect_err(|error| telemetry.refused(&agent.name, error.reason()))
    }

    /// Admits a request, and waits for its outcome. Dropping the future cancels attached work.
    pub(crate) async fn delegate(
        self: &Arc<Self>,
        origin: Origin,
        request: DelegateRequest,
    ) -> Result<Shared<Delegation>> {
        let is_attached = !request.detach;
        let Admitted { id, deadline, mut presence, outcome, waits, .. } =
            self.admit(origin, request, Wait::Outcome).await?;
        if waits && is_attached {
            presence = self.waiting.attend(&id, presence, Arc::default());
        }
        let mut outcome = self.launcher.cluster.outcome(&id, outcome, deadline).await?;
        if waits {
            outcome = Box::pin(self.waiting.outcome(outcome, deadline)).await?;
        }
        // Background lanes go on without the caller.
        presence.let_go();
        Ok(outcome)
    }

    /// Admits a request, and follows it from its first event.
    pub(crate) async fn stream(self: &Arc<Self>, origin: Origin, request: DelegateRequest) -> Result<Events> {
        let is_attached = !request.detach;
        let Admitted { id, place, deadline, mut presence, events, waits, .. } =
            self.admit(origin, request, Wait::Events).await?;
        let mut batches = events.unwrap_or_else(|| self.launcher.cluster.follow(place, &id, deadline));
        if waits {
            let is_over = Arc::default();
            batches = self.waiting.events(&id, batches, 0, deadline, Arc::clone(&is_over));
            if is_attached {
                presence = self.waiting.attend(&id, presence, is_over);
            }
        }
        Ok(Events::new(id, batches, presence))
    }

    async fn admit_in_time(
        self: &Arc<Self>,
        mut origin: Origin,
        mut request: DelegateRequest,
        agent: Arc<Agent>,
        wait: Wait,
    ) -> Result<Admitted> {
        let trace = telemetry::context_in(&origin.headers).or_else(telemetry::current_context);
        let token = request::take_token(&mut request, &origin.headers);
        let config = self.launcher.registry.config();
        request::gather_decision(&mut request);
        request::check(&request, &config.limits)?;
        let attribution = Attribution::of(&origin.caller, &request)?;
        let deadline = Instant::now() + request::timeout(&request, &agent.config, &config.limits)?;
        let deadline = origin.deadline.filter(|_| !request.detach).map_or(deadline, |callers| callers.min(deadline));
        let claim = origin.claim.get_or_insert_with(|| Arc::new(self.launcher.memory.claim())).clone();
        let no_time =
            |_| Error::new(Reason::DeadlineExceeded, "the deadline passed while the request waited for memory");
        timeout_at(deadline, claim.grow(Purpose::Request, memory_for(&request))).await.map_err(no_time)??;
        let may_write =
            request.detach || !request.request_id.is_empty() || token.is_some() || !request.task_id.is_empty();
        let (fingerprint, conversation) = (request::fingerprint(&request), String::new());
        let application = Application {
            origin,
            request,
            agent,
            trace,
            deadline,
            wait,
            fingerprint,
            conversation,
            attribution,
            answer: None,
            funding: Funding::default(),
            depth: 0,
        };
        let admitted = if may_write {
            // In a task of its own, so that a caller who leaves cannot part a record from its driver.
            let admission = self.clone();
            let task = self.launcher.shutdown.spawn(async move { admission.check(application, token).await });
            timeout_at(deadline + LANE_PATIENCE, task).await.map(|done| done.unwrap_or_else(|_| Err(shutting_down())))
        } else {
            timeout_at(deadline, self.check(application, None)).await
        };
        let late = "the deadline passed while the request waited for the journal; check the journal's store";
        admitted.unwrap_or_else(|_| Err(Error::new(Reason::DeadlineExceeded, late)))
    }

    async fn check(&self, mut application: Application, token: Option<Token>) -> Result<Admitted> {
        let Launcher { cluster, conversations, registry, shutdown, .. } = &*self.launcher;
        let Application { origin, request, agent, funding, .. } = &mut application;
        let named =
            (!request.request_id.is_empty()).then(|| request::delegation_id(&origin.caller, &request.request_id));
        let mut _lock = None;
        if let Some(id) = &named {
            _lock = Some(self.request_ids.lock(id).await);
            // A store that is not shared has attached work only if that is a child.
            let may_be_stored = request.detach || token.is_some() || cluster.is_shared();
            match cluster.find_named(id).await {
                Ok(Some((first, place))) => {
                    let Application { fingerprint, deadline, wait, .. } = &application;
                    return self.join(fingerprint, *deadline, *wait, first, place).await;
                }
                Err(error) if may_be_stored => return Err(error),
                _ => {}
            }
        }
        let parent = match &token {
            Some(token) => match Parent::of(token, cluster).await {
                // Attached work ends with its caller, so it can do without its parent.
                Err(error) if !request.detach => {
                    tracing::warn!(agent = agent.name, %error, "a call runs on its own, since its parent is not found");
                    None
                }
                found => {
                    let parent = found?;
                    self.unjoined.explain(cluster, token, parent.as_ref(), agent, &origin.options).await;
                    parent
                }
            },
            None => None,
        };
        if let Some(handoff) = parent.as_ref().filter(|_| !origin.options.join_parent) {
            funding.serve(handoff);
        }
        let asked = conversations.questions.answered_by(&origin.caller, agent, request, &origin.options.question_id);
        let parent = match Box::pin(asked).await? {
            Some(asked) => Box::pin(application.go_on_from(asked, parent, cluster)).await?,
            None => parent,
        };
        let Application { origin, request, agent, depth, conversation, attribution, answer, funding, .. } =
            &mut application;
        if let Some(parent) = &parent {
            *depth = parent.depth_of_child(&registry.config().limits).map_err(|error| error.of_agent(&agent.name))?;
        }
        attribution.inherit(parent.as_ref(), &origin.headers);
        let asked = answer.as_ref().map(|answer| &answer.asked.turn);
        funding.set_limit(request, parent.as_ref(), asked)?;
        let parent = parent.filter(|_| origin.options.join_parent);
        if shutdown.is_closed() || (shutdown.is_draining() && parent.is_none()) {
            return Err(shutting_down());
        }
        conversations.check_ownership(&origin.caller, &attribution.user, request).await?;
        if agent.needs_conversation() {
            *conversation = conversations.key_for(&origin.caller, request).await?;
        }

        // It must outlive the process, be found by a retry on another replica, or be read by a parent that may move.
        // An answer is kept where its question is, so that it can be told whether it was sent.
        let must_be_durable = request.detach
            || (named.is_some() && cluster.is_shared())
            || answer.as_ref().is_some_and(|it| it.asked.is_durable);
        let is_durable = must_be_durable || parent.as_ref().is_some_and(|parent| parent.lineage.durable);
        let may_fall_back = is_durable && !must_be_durable && named.is_none() && answer.is_none();
        let fallback = may_fall_back.then(|| application.clone());
        let id = named.unwrap_or_else(|| cluster.new_id());
        if application.answer.is_some() {
            return Box::pin(self.begin_answer(id, application, parent.as_ref(), cluster.keeping(is_durable))).await;
        }
        match (self.begin(id, application, parent.as_ref(), cluster.keeping(is_durable)).await, fallback) {
            // Under another id, since the first record may yet land, and will then be ended as one with no caller.
            (Err(error), Some(application)) if error.reason() == Reason::JournalUnavailable => {
                Box::pin(self.begin(cluster.new_id(), application, parent.as_ref(), cluster.keeping(false))).await
            }
            (admitted, _) => admitted,
        }
    }

    /// Closes the question first, so that of two answers only one begins.
    async fn begin_answer(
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
    async fn join(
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

    async fn begin(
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
            sending: Some(Sending { request, token, stream: origin.options.stream }),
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
}
