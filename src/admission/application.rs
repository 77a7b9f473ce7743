//! A request on its way in, and the record and the headers that it becomes.

use std::sync::Arc;

use http::HeaderMap;
use opentelemetry::trace::SpanContext;
use tokio::time::Instant;
use uuid::Uuid;

use super::answer::Answer;
use super::{Origin, Wait, request};
use crate::agents::Agent;
use crate::delegation::Parent;
use crate::delegation::attribution::Attribution;
use crate::delegation::token::{BAGGAGE, Token};
use crate::error::Result;
use crate::journal::Record;
use crate::outbox::Vault;
use crate::proto::{DelegateRequest, Delegation, State};
use crate::runtime;

/// A request that is well formed, for an agent that its caller may use.
#[derive(Clone)]
pub(super) struct Application {
    pub(super) origin: Origin,
    pub(super) request: DelegateRequest,
    pub(super) agent: Arc<Agent>,
    pub(super) trace: Option<SpanContext>,
    pub(super) deadline: Instant,
    pub(super) wait: Wait,
    /// A digest of the request as it came.
    pub(super) fingerprint: Vec<u8>,
    pub(super) conversation: String,
    pub(super) depth: u32,
    pub(super) funding: super::funding::Funding,
    pub(super) attribution: Attribution,
    pub(super) answer: Option<Box<Answer>>,
}

impl Application {
    /// Puts into its record, sealed, what the store must not be able to read.
    pub(super) fn seal_into(&mut self, record: &mut Record, vault: &Vault) -> Result<()> {
        if let Some(webhook) = self.request.webhook.take() {
            record.webhook = vault.seal_webhook(&record.caller, &webhook)?;
        }
        if self.agent.config.keep_forwarded_headers {
            // An answer that brings none has those of the turn that asked.
            let own = vault.seal_headers(&self.agent, &self.origin.headers)?;
            if !own.is_empty() {
                record.kept_headers = own;
            }
        }
        Ok(())
    }

    /// Its record, as far as the request decides it.
    pub(super) fn record(&self, id: &str, parent: Option<&Parent>) -> Record {
        let (Application { origin, request, agent, .. }, now) = (self, runtime::now());
        let delegation = Delegation {
            id: id.to_owned(),
            agent: agent.name.clone(),
            state: State::Submitted.into(),
            task_id: request.task_id.clone(),
            context_id: request.context_id.clone(),
            create_time: Some(now.into()),
            update_time: Some(now.into()),
            deadline_time: Some((now + self.deadline.saturating_duration_since(Instant::now())).into()),
            detached: request.detach,
            parent_id: parent.map(|parent| parent.id.clone()).unwrap_or_default(),
            request: Some(request::without_files(request)),
            caller: origin.caller.name.clone(),
            user: self.attribution.user.clone(),
            labels: self.attribution.labels.clone(),
            ..Delegation::default()
        };
        let mut record = Record {
            delegation,
            is_awaited: self.waits_for_answers(),
            caller: origin.caller.name.clone(),
            fingerprint: self.fingerprint.clone(),
            message_id: match &origin.options.served_message {
                // Other agents get an id of ours, since on A2A 0.1 it names the task, which a client must not choose.
                Some(served) if agent.config.is_internal() => served.message_id.clone(),
                _ => Uuid::new_v4().to_string(),
            },
            depth: self.depth,
            ancestors: parent.map(Parent::ancestors_of_child).unwrap_or_default(),
            served_task_id: origin.options.served_task_id.clone(),
            served_message: origin.options.served_message.clone().map(Box::new),
            turns_before: origin.options.turns_before.clone().map(Box::new),
            conversation: self.conversation.clone(),
            ..Record::default()
        };
        self.answer.iter().for_each(|answer| answer.mark(&mut record));
        record
    }

    /// A served task shows its questions to its A2A client, and never waits.
    pub(super) fn waits_for_answers(&self) -> bool {
        self.request.wait_for_answer.unwrap_or(self.agent.config.wait_for_answer)
            && self.origin.options.served_task_id.is_empty()
    }
}

/// The headers of this delegation alone: the door's, the caller's that the config passes on, and the baggage.
pub(super) fn headers_for(agent: &Agent, origin: &Origin, token: &Token) -> HeaderMap {
    let mut headers = HeaderMap::new();
    for name in agent.config.forward_headers.iter().filter_map(|name| http::HeaderName::try_from(name.as_str()).ok()) {
        for value in origin.headers.get_all(&name) {
            let mut value = value.clone();
            value.set_sensitive(true);
            headers.append(&name, value);
        }
    }
    headers.extend(origin.options.headers.clone());
    headers.extend(token.in_baggage(&origin.headers).map(|baggage| (BAGGAGE, baggage)));
    headers
}
