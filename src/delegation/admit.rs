//! The three ways to delegate, and the one way in: a request is checked, recorded and given its driver.

use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use http::HeaderMap;
use opentelemetry::trace::SpanContext;
use tokio::sync::oneshot;
use tokio::time::Instant;
use uuid::Uuid;

use super::agents::Agent;
use super::driver::{self, Ledger, Remote, Scope};
use super::handle::{Adoption, Attachment, Handle, Stop};
use super::lookup::Place;
use super::nesting::{Lineage, Parent};
use super::outbox::Reader;
use super::token::Token;
use super::{Engine, Events, Origin, request, shutting_down};
use crate::config::Limits;
use crate::error::{Error, Reason, Result};
use crate::journal::{Batch, Record, Store};
use crate::proto::{DelegateRequest, Delegation, Event, Handoff, State};
use crate::telemetry::{self, Beginning};
use crate::timeline::{Child, Input, Timeline, Turn};

/// What the caller waits for.
#[derive(Clone, Copy, PartialEq)]
enum Wait {
    Outcome,
    Events,
    EncodedEvents,
    Record,
}

/// The caller's hold on a delegation. The optional ends are there if this call started it, and wants them.
struct Admitted {
    id: String,
    place: Place,
    attachment: Option<Arc<Attachment>>,
    outcome: Option<oneshot::Receiver<Result<Delegation>>>,
    events: Option<Reader<Vec<Event>>>,
    encoded_events: Option<Reader<Batch>>,
    accepted: Option<Box<Delegation>>,
}

/// A request that has passed every check.
struct Accepted {
    id: String,
    origin: Origin,
    request: DelegateRequest,
    agent: Arc<Agent>,
    parent: Option<Parent>,
    depth: u32,
    context: Option<SpanContext>,
}

impl Engine {
    /// Waits for the outcome. Dropping the future cancels attached work.
    pub(crate) async fn delegate(&self, origin: Origin, request: DelegateRequest) -> Result<Delegation> {
        let admitted = self.admit(origin, request, Wait::Outcome).await?;
        let told = match admitted.outcome {
            Some(outcome) => outcome.await.ok(),
            None => None,
        };
        let outcome = match told {
            Some(outcome) => outcome,
            None => Box::pin(self.outcome(&admitted.id)).await,
        };
        // Background lanes go on without the caller.
        admitted.attachment.filter(|_| outcome.is_ok()).inspect(|attachment| attachment.let_go());
        outcome
    }

    pub(crate) async fn stream(&self, origin: Origin, request: DelegateRequest) -> Result<Events> {
        let Admitted { id, place, attachment, events, .. } = self.admit(origin, request, Wait::Events).await?;
        let batches = match events {
            Some(events) => events.boxed(),
            None => Box::pin(self.follow(place, &id, 0)).await?,
        };
        Ok(Events::new(id, batches, attachment))
    }

    /// Like [`stream`](Self::stream), with each event as a protobuf message.
    pub(crate) async fn stream_encoded(
        &self,
        origin: Origin,
        request: DelegateRequest,
    ) -> Result<impl Stream<Item = Result<Bytes>> + Send + use<>> {
        let Admitted { id, place, attachment, encoded_events, .. } =
            self.admit(origin, request, Wait::EncodedEvents).await?;
        let batches = match encoded_events {
            Some(events) => events.boxed(),
            None => Box::pin(self.follow_encoded(place, &id)).await?,
        };
        let messages = batches.map_ok(move |batch| {
            // The work runs for as long as the stream lives.
            let _held = &attachment;
            stream::iter(batch.into_messages().map(Ok))
        });
        Ok(messages.try_flatten())
    }

    pub(crate) async fn start(&self, origin: Origin, request: DelegateRequest) -> Result<Delegation> {
        let admitted = self.admit(origin, DelegateRequest { detach: true, ..request }, Wait::Record).await?;
        Ok(admitted.accepted.map(|accepted| *accepted).unwrap_or_default())
    }

    async fn admit(&self, origin: Origin, mut request: DelegateRequest, wait: Wait) -> Result<Admitted> {
        let context = telemetry::context_in(&origin.headers).or_else(telemetry::current_context);
        let token = request::take_token(&mut request, &origin.headers);
        let agent = self.0.settings.load().agent(&origin.caller, &request.agent).cloned();
        let agent = agent.inspect_err(|error| self.0.telemetry.refused("", error.reason()))?;
        let may_wait_for_a_store = request.detach || !request.request_id.is_empty() || token.is_some();
        let engine = self.clone();
        let admission = Box::pin(async move {
            let admitted = engine.check(origin, request, agent.clone(), token, context, wait).await;
            admitted.inspect_err(|error| engine.0.telemetry.refused(&agent.name, error.reason()))
        });
        if !may_wait_for_a_store {
            return admission.await;
        }
        // In a task of its own, so that a caller who leaves cannot part a record from its driver.
        self.0.work.spawn(admission).await.unwrap_or_else(|_| Err(shutting_down()))
    }

    async fn check(
        &self,
        origin: Origin,
        request: DelegateRequest,
        agent: Arc<Agent>,
        token: Option<Token>,
        context: Option<SpanContext>,
        wait: Wait,
    ) -> Result<Admitted> {
        request::check(&request, &self.config().limits)?;
        let id = request::delegation_id(&origin.caller.name, &request.request_id);
        let mut _turn = None;
        if !request.request_id.is_empty() {
            let stripe = id.bytes().map(usize::from).sum::<usize>() % self.0.turnstiles.len();
            _turn = Some(self.0.turnstiles[stripe].lock().await);
            // If the durable store is down, attached work goes on and detached work fails when it is recorded.
            if let Ok(Some((first, place))) = self.locate(&id).await {
                return self.join(first, place, &request::fingerprint(&request));
            }
        }
        let parent = match &token {
            Some(token) => self.parent(token).await,
            None => None,
        };
        let depth = parent.as_ref().map_or(Ok(0), |parent| parent.depth_of_child(&self.config().limits));
        let depth = depth.map_err(|error| error.of_agent(&agent.name))?;
        let parent = parent.filter(|_| origin.options.join_parent);
        if self.0.closed.is_cancelled() || (!self.is_ready() && parent.is_none()) {
            return Err(shutting_down());
        }
        self.check_ownership(&origin.caller, &request).await?;
        self.begin(Accepted { id, origin, request, agent, parent, depth, context }, wait).await
    }

    /// A repeated request joins the delegation that the first one started.
    fn join(&self, first: Record, place: Place, fingerprint: &[u8]) -> Result<Admitted> {
        let id = first.id().to_owned();
        if first.fingerprint != fingerprint {
            let message = "this `request_id` was used for a different request; use a new one";
            return Err(Error::new(Reason::RequestIdReused, message).with("delegation_id", &id));
        }
        let waits = !first.delegation.detached && first.delegation.outcome.is_none();
        let attachment = self.handle(&id).filter(|_| waits).map(|handle| handle.attach());
        Ok(Admitted {
            id,
            place,
            attachment,
            outcome: None,
            events: None,
            encoded_events: None,
            accepted: Some(first.delegation.into()),
        })
    }

    async fn begin(&self, accepted: Accepted, wait: Wait) -> Result<Admitted> {
        let config = self.config();
        let (mut record, deadline) = accepted.record(&config.limits)?;
        let Accepted { id, origin, request, agent, parent, context, .. } = accepted;
        let is_own_child = parent.as_ref().is_some_and(|parent| parent.lineage.caller == origin.caller.name);
        let permit = self.0.settings.load().permit(&agent, &origin.caller.name, is_own_child)?;
        let durable = self.durable_store(&request, parent.as_ref());
        let child = Child {
            delegation_id: id.clone(),
            agent: agent.name.clone(),
            tool_call_id: request.parent.as_ref().map(|parent| parent.tool_call_id.clone()).unwrap_or_default(),
            background: request.detach || request.parent.as_ref().is_some_and(|parent| parent.background),
        };
        let inherited = origin.options.inherit_token.then(|| Token::inherited(&origin.headers)).flatten();
        let (token, detached) = (inherited.unwrap_or_else(|| Token::new(&id)), request.detach);
        // Attached work falls back to memory if the store is slow, and a record that lands late must not be sent again.
        record.unsent = durable.filter(|_| detached).map(|_| Box::new(request.clone()));
        let outgoing = request::outgoing(request, &record.message_id, &token, origin.options.stream);
        let observer = self.0.telemetry.begin(Beginning {
            delegation_id: &id,
            agent: &agent.name,
            url: Some(&agent.config.url),
            caller: &origin.caller.name,
            parent_agent: parent.as_ref().map_or("", |parent| &parent.lineage.agent),
            context: parent.as_ref().map_or(context.clone(), |parent| parent.context_of_child(context)),
            emit_span: origin.options.emit_handoff,
            taken_over: false,
            message: &outgoing.message,
        });
        record.token_digest = token.digest();
        record.traceparent = observer.traceparent();
        record.delegation.trace_id = observer.trace_id();
        let mut headers = headers_for(&agent, &origin, &token);
        observer.inject(&mut headers);

        let timeline = Timeline::new(Turn {
            delegation_id: &id,
            agent: &agent.name,
            message: &outgoing.message,
            conventions: agent.conventions.clone(),
            limits: &config.limits,
        });
        let handoff = Handoff { agent: agent.name.clone(), trace_id: record.delegation.trace_id.clone() };
        let mut ledger = Ledger::new(record, timeline, observer, permit, self.0.journal.memory.clone());
        if origin.options.emit_handoff {
            ledger.step(Input::Handoff(handoff));
        }
        if let Some(taken) = ledger.create(durable, detached).await.transpose() {
            let own = ledger.discard();
            return taken.and_then(|(first, store)| self.join(first, Place::Store(store), &own.fingerprint));
        }

        let handle = Handle::new(id.clone(), Lineage::of(ledger.record(), ledger.is_durable()));
        self.register(&handle);
        let admitted = Admitted {
            id,
            place: Place::Store(ledger.store().clone()),
            attachment: (!detached).then(|| handle.attach()),
            outcome: (wait == Wait::Outcome).then(|| ledger.outcome()),
            events: (wait == Wait::Events).then(|| ledger.reader()).flatten(),
            encoded_events: (wait == Wait::EncodedEvents).then(|| ledger.encoded_reader()).flatten(),
            accepted: (wait == Wait::Record).then(|| ledger.record().delegation.clone().into()),
        };
        if let Some(parent) = parent {
            match self.offer(&parent, child, ledger.reader().map(StreamExt::boxed)).await {
                Adoption::Adopted => {}
                Adoption::Full => handle.stop(Stop::Broken(parent.too_many_children(&config.limits))),
                Adoption::Absent => ledger.amend(|record| record.delegation.parent_id.clear()),
            }
        }
        ledger.publish();
        let scope = Scope::new(self.clone(), handle, ledger, deadline);
        self.0.work.spawn(driver::run(scope, Remote::new(agent, headers, deadline, outgoing), driver::Start::Send));
        Ok(admitted)
    }

    /// The durable store, if the work needs it: to outlive the process, to be read by a parent in another process, or
    /// to be found by a retry that reaches another replica.
    fn durable_store(&self, request: &DelegateRequest, parent: Option<&Parent>) -> Option<&Arc<dyn Store>> {
        let needed = request.detach
            || parent.is_some_and(|parent| parent.lineage.durable)
            || (!request.request_id.is_empty() && self.0.journal.replicas.is_some());
        self.0.journal.durable.as_ref().filter(|_| needed)
    }
}

impl Accepted {
    /// Its record, as far as the request decides it, and its deadline.
    fn record(&self, limits: &Limits) -> Result<(Record, Instant)> {
        let Accepted { id, origin, request, agent, parent, depth, .. } = self;
        let (now, clock) = (Instant::now(), SystemTime::now());
        let mut deadline = now + request::timeout(request, &agent.config, limits)?;
        if let Some(callers) = origin.deadline.filter(|_| !request.detach) {
            deadline = deadline.min(callers);
        }
        let delegation = Delegation {
            id: id.clone(),
            agent: agent.name.clone(),
            state: State::Submitted.into(),
            task_id: request.task_id.clone(),
            context_id: request.context_id.clone(),
            create_time: Some(clock.into()),
            update_time: Some(clock.into()),
            deadline_time: Some((clock + (deadline - now)).into()),
            detached: request.detach,
            parent_id: parent.as_ref().map(|parent| parent.id.clone()).unwrap_or_default(),
            request: Some(request::without_files(request)),
            ..Delegation::default()
        };
        let record = Record {
            delegation,
            caller: origin.caller.name.clone(),
            fingerprint: request::fingerprint(request),
            message_id: match &origin.options.served_message {
                // Other agents get an id of ours, since on A2A 0.1 it names the task, which a client must not choose.
                Some(served) if agent.config.is_internal() => served.message_id.clone(),
                _ => Uuid::new_v4().to_string(),
            },
            depth: *depth,
            served_task_id: origin.options.served_task_id.clone(),
            served_message: origin.options.served_message.clone().map(Box::new),
            ..Record::default()
        };
        Ok((record, deadline))
    }
}

/// The headers of this delegation alone: the door's, the caller's that the config passes on, and the baggage.
fn headers_for(agent: &Agent, origin: &Origin, token: &Token) -> HeaderMap {
    let mut headers = HeaderMap::new();
    for name in agent.config.forward_headers.iter().filter_map(|name| http::HeaderName::try_from(name.as_str()).ok()) {
        for value in origin.headers.get_all(&name) {
            let mut value = value.clone();
            value.set_sensitive(true);
            headers.append(&name, value);
        }
    }
    headers.extend(origin.options.headers.clone());
    headers.extend(token.in_baggage(&origin.headers).map(|baggage| (super::token::BAGGAGE, baggage)));
    headers
}
