//! The checks that a request must pass, in their order, and the choice of its store.

use std::sync::Arc;

use tokio::time::{Instant, timeout_at};

use super::application::Application;
use super::funding::Funding;
use super::start::LANE_PATIENCE;
use super::{Admission, Admitted, Origin, Wait, request};
use crate::agents::Agent;
use crate::delegation::attribution::Attribution;
use crate::delegation::token::Token;
use crate::delegation::{Launcher, Parent, memory_for};
use crate::error::{Error, Reason, Result};
use crate::memory::Purpose;
use crate::proto::DelegateRequest;
use crate::shutdown::shutting_down;
use crate::telemetry;

impl Admission {
    pub(super) async fn admit_in_time(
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
        let may_write = request.detach
            || !request.request_id.is_empty()
            || token.is_some()
            || !request.task_id.is_empty()
            || !agent.config.approvers.is_empty();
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
        // A retry may come to another replica, or after a restart.
        let stores_named = cluster.is_shared() || origin.options.is_retried_unasked;
        let mut _lock = None;
        if let Some(id) = &named {
            _lock = Some(self.request_ids.lock(id).await);
            let may_be_stored = request.detach || token.is_some() || stores_named;
            match cluster.find_named(id).await {
                Ok(Some((first, place))) => {
                    let Application { fingerprint, deadline, wait, .. } = &application;
                    return Box::pin(self.join(fingerprint, *deadline, *wait, first, place)).await;
                }
                Err(error) if may_be_stored => return Err(error),
                _ => {}
            }
        }
        let parent = match &token {
            Some(token) => match Box::pin(Parent::of(token, cluster)).await {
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
        let question_id = &origin.options.question_id;
        let asked = match question_id.is_empty() && request.task_id.is_empty() {
            true => None,
            false => Box::pin(conversations.questions.answered_by(&origin.caller, agent, request, question_id)).await?,
        };
        let parent = match asked {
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
        let in_old_context = !request.context_id.is_empty() && !origin.options.begins_context;
        let goes_on = in_old_context || !request.task_id.is_empty();
        if goes_on || !request.reference_task_ids.is_empty() {
            Box::pin(conversations.check_ownership(&origin.caller, &attribution.user, request, in_old_context)).await?;
        }
        if goes_on && answer.is_none() {
            Box::pin(conversations.questions.guard(&origin.caller, agent, request)).await?;
        }
        if agent.needs_conversation() {
            *conversation = conversations.key_for(&origin.caller, request).await?;
        }

        // It must outlive the process, be found by a retry, or be read by a parent that may move.
        // An answer is kept where its question is, so that it can be told whether it was sent.
        let must_be_durable = request.detach
            || (named.is_some() && stores_named)
            || answer.as_ref().is_some_and(|it| it.asked.is_durable);
        // A task that may ask for an approval must stay known if this process dies before it has heard the question.
        let is_durable = must_be_durable
            || parent.as_ref().is_some_and(|parent| parent.lineage.durable)
            || !agent.config.approvers.is_empty();
        let may_fall_back = is_durable && !must_be_durable && named.is_none() && answer.is_none();
        let fallback = may_fall_back.then(|| application.clone());
        let id = named.unwrap_or_else(|| cluster.new_id());
        if application.answer.is_some() {
            return Box::pin(self.begin_answer(id, application, parent.as_ref(), cluster.keeping(is_durable))).await;
        }
        match (Box::pin(self.begin(id, application, parent.as_ref(), cluster.keeping(is_durable))).await, fallback) {
            // Under another id, since the first record may yet land, and will then be ended as one with no caller.
            (Err(error), Some(application)) if error.reason() == Reason::JournalUnavailable => {
                Box::pin(self.begin(cluster.new_id(), application, parent.as_ref(), cluster.keeping(false))).await
            }
            (admitted, _) => admitted,
        }
    }
}
