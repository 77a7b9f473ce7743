//! The one constructor of a running delegation, new or taken over.

use std::sync::Arc;

use futures_util::StreamExt;
use http::HeaderMap;
use opentelemetry::trace::SpanContext;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::driver::{Driver, Joining, Link, Restore, Scope};
use super::recorder::{Account, Keeping, Recorder};
use super::token::Token;
use super::{Batches, Handle, Keeper, Lineage, attribution, memory_for};
use crate::admission::Permit;
use crate::agents::{Agent, CallContext, LOST_AFTER, Outgoing, Registry, Route, Router};
use crate::cluster::Cluster;
use crate::config::Config;
use crate::conversation::Conversations;
use crate::error::Result;
use crate::journal::Record;
use crate::ledger::Ledger;
use crate::memory::{Budget, Claim, Purpose};
use crate::outbox::Outbox;
use crate::payload::Shared;
use crate::proto::{DelegateRequest, Handoff, Message, Part, Role};
use crate::shutdown::Shutdown;
use crate::telemetry::{Beginning, Telemetry};
use crate::timeline::{self, Input, Tally, Timeline};

/// Builds delegations, and holds what their drivers share.
pub(crate) struct Launcher {
    pub(crate) memory: Budget,
    /// Held during a large replay. Several at once could each wait for memory that the others hold.
    pub(crate) large_replay: tokio::sync::Mutex<()>,
    pub(crate) registry: Arc<Registry>,
    pub(crate) telemetry: Arc<Telemetry>,
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) conversations: Arc<Conversations>,
    pub(crate) outbox: Outbox,
    pub(crate) keeper: Arc<Keeper>,
    pub(crate) ledger: Arc<Ledger>,
    pub(crate) shutdown: Shutdown,
}

/// All that a delegation is built from.
pub(crate) struct Blueprint {
    pub(crate) record: Record,
    pub(crate) keeping: Keeping,
    pub(crate) agent: Arc<Agent>,
    pub(crate) permit: Permit,
    pub(crate) deadline: Instant,
    /// `None` if an earlier process may have sent the message.
    pub(crate) sending: Option<Sending>,
    /// For every request to the agent.
    pub(crate) headers: HeaderMap,
    /// The span to nest under.
    pub(crate) trace: Option<SpanContext>,
    /// Give the handoff its span, and its event if it is new.
    pub(crate) emit_handoff: bool,
    pub(crate) parent_agent: String,
    /// Set if the store has the delegation already.
    pub(crate) restore: Option<Restore>,
    /// `None` if nothing was claimed for its request, which is then counted whether or not it fits.
    pub(crate) claim: Option<Arc<Claim>>,
}

/// A message that has yet to be sent.
pub(crate) struct Sending {
    pub(crate) request: DelegateRequest,
    /// The parent token that the agent is given.
    pub(crate) token: Token,
    pub(crate) stream: bool,
    /// Its context id is known to be new.
    pub(crate) begins_context: bool,
}

/// A delegation that has no driver yet.
pub(crate) struct Turn {
    scope: Box<Scope>,
    link: Link,
    parent_agent: String,
    restore: Option<Restore>,
    was_sent: bool,
}

impl Launcher {
    pub(crate) fn build(self: &Arc<Self>, blueprint: Blueprint) -> Turn {
        let Blueprint { mut record, agent, deadline, sending, mut headers, emit_handoff, restore, .. } = blueprint;
        let (config, was_sent) = (self.registry.config(), sending.is_none());
        let begins_context = sending.as_ref().is_some_and(|sending| sending.begins_context);
        let claim = blueprint.claim.unwrap_or_else(|| {
            let claim = self.memory.claim();
            claim.set(Purpose::Request, record.delegation.request.as_ref().map_or(0, memory_for));
            Arc::new(claim)
        });
        let outgoing = match sending {
            Some(Sending { request, token, stream, .. }) => {
                record.token_digest = token.digest();
                let metadata =
                    attribution::put_in_metadata(&record.delegation.user, token.in_metadata(&request.metadata));
                Outgoing { stream, ..outgoing(DelegateRequest { metadata, ..request }, &record.message_id) }
            }
            None => {
                let mut sent = outgoing(record.delegation.request.clone().unwrap_or_default(), &record.message_id);
                sent.message.parts = Vec::new();
                sent
            }
        };
        record.share();
        let observer = self.telemetry.begin(Beginning {
            delegation_id: record.id(),
            agent: &agent.name,
            url: Some(&agent.config.url).filter(|_| !agent.is_absent()),
            caller: &record.caller,
            user: &record.delegation.user,
            parent_agent: &blueprint.parent_agent,
            context: blueprint.trace,
            emit_span: emit_handoff,
            taken_over: restore.is_some(),
            message: &outgoing.message,
        });
        let own = std::mem::replace(&mut headers, self.outbox.vault().open_headers(&agent, &record.kept_headers));
        headers.extend(own);
        observer.inject(&mut headers);
        attribution::put_in_baggage(&record.delegation, &mut headers);
        if restore.is_none() {
            (record.traceparent, record.delegation.trace_id) = (observer.traceparent(), observer.trace_id());
        }
        let handoff = Handoff { agent: agent.name.clone(), trace_id: record.delegation.trace_id.clone() };
        let conversation = record.conversation.clone();
        let call = CallContext {
            headers: Arc::new(headers),
            deadline: Some(deadline),
            conversation,
            memory: Some(claim.clone()),
            affinity: None,
        };
        // A caller who waits is told of a lost task before its patience with a silent one runs out.
        let lost_after =
            if record.delegation.detached { LOST_AFTER } else { (config.limits.stall_timeout.0 / 3).min(LOST_AFTER) };
        let router = Router::new(self.registry.clone(), agent.clone(), call, lost_after);
        let router = if was_sent { router.resumed(Route::of(&record)) } else { router };
        let timeline = timeline_of(&record, Some(&outgoing.message), &agent, &config);
        let handle = Handle::new(record.id().to_owned(), Lineage::of(&record, blueprint.keeping.is_durable()));
        let last = restore.map(|restore| restore.last);
        let account = Account::new(self.ledger.clone(), &record);
        let mut recorder = Recorder::new(
            record,
            timeline,
            observer,
            (blueprint.permit, account, self.outbox.clone()),
            blueprint.keeping,
            last,
            claim,
        );
        if was_sent {
            recorder.allowance().sent();
        }
        if emit_handoff {
            recorder.step(Input::Handoff(handoff));
        }
        Turn {
            scope: Scope::new(self.clone(), config, handle, recorder, deadline),
            link: Link::new(agent, router, outgoing, was_sent, begins_context),
            parent_agent: blueprint.parent_agent,
            restore,
            was_sent,
        }
    }
}

impl Turn {
    /// Stores a new delegation. If its id is taken, this gives the record that has it.
    pub(crate) async fn create(&mut self) -> Result<Option<Record>> {
        self.scope.recorder.create().await
    }

    /// Forgets a delegation that could not be created.
    pub(crate) fn discard(self) {
        self.scope.recorder.discard();
    }

    pub(crate) fn record(&self) -> &Record {
        self.scope.recorder.record()
    }

    pub(crate) fn handle(&self) -> &Arc<Handle> {
        &self.scope.handle
    }

    /// Its events, straight from its driver, which a slow reader slows. `None` if they must be read from the journal.
    pub(crate) fn events(&mut self) -> Option<Batches> {
        self.scope.recorder.reader_for_caller().map(StreamExt::boxed)
    }

    /// Gives it its driver. `is_lane` is told whether a child has become a lane of its parent.
    pub(crate) fn start(self, is_lane: Option<oneshot::Sender<bool>>) {
        let Turn { mut scope, link, parent_agent, restore, was_sent } = self;
        let is_joining = !was_sent && !scope.recorder.record().delegation.parent_id.is_empty();
        let joining = is_joining.then(|| Joining {
            parent_agent,
            events: scope.recorder.reader_for_parent().map(StreamExt::boxed),
            answer: is_lane,
        });
        if restore.is_none() {
            scope.recorder.publish(&scope.handle);
        }
        let launcher = scope.launcher.clone();
        launcher.cluster.running().add(&scope.handle);
        if launcher.shutdown.is_draining() {
            scope.handle.drain();
        }
        launcher.shutdown.spawn(Driver::new(scope, link, joining, restore, was_sent).run());
    }
}

/// A timeline that has taken nothing yet. Without `message`, the record's copy of the request stands in for it.
pub(super) fn timeline_of(record: &Record, message: Option<&Message>, agent: &Agent, config: &Arc<Config>) -> Timeline {
    let recorded;
    let message = match message {
        Some(message) => message,
        None => {
            let request = record.unsent.as_deref().or(record.delegation.request.as_ref());
            let request = Shared { message: request.cloned().unwrap_or_default(), large: record.large.clone() };
            recorded = outgoing(request.into_whole(), &record.message_id);
            &recorded.message
        }
    };
    let (delegation_id, conventions) = (record.id(), agent.conventions.clone());
    Timeline::new(timeline::Turn { delegation_id, agent: &agent.name, message, conventions, limits: &config.limits })
        .with_tally(Tally::new(config.clone(), &agent.name))
}

fn outgoing(request: DelegateRequest, message_id: &str) -> Outgoing {
    let text = Some(request.text).filter(|text| !text.is_empty()).map(Part::text);
    Outgoing {
        message: Message {
            message_id: message_id.to_owned(),
            context_id: request.context_id,
            task_id: request.task_id,
            role: Role::User.into(),
            parts: text.into_iter().chain(request.parts).collect(),
            metadata: request.metadata,
            extensions: request.extensions,
            reference_task_ids: request.reference_task_ids,
        },
        accepted_output_modes: request.accepted_output_modes,
        history_length: request.history_length,
        metadata: request.request_metadata,
        ..Outgoing::default()
    }
}
