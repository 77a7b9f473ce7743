//! A request that answers a question becomes the next turn of the work that asked, whoever gives it.

use std::sync::Arc;

use tokio::time::Instant;

use super::application::Application;
use crate::caller::Caller;
use crate::cluster::Cluster;
use crate::conversation::questions::Asked;
use crate::delegation::Parent;
use crate::delegation::attribution::Attribution;
use crate::error::{Error, Reason, Result};
use crate::journal::{Answerer, Record};
use crate::proto::{self, Message};
use crate::runtime;
use crate::telemetry::parse_traceparent;

/// The question that an application answers, and who answers it.
#[derive(Clone)]
pub(super) struct Answer {
    pub(super) asked: Asked,
    pub(super) by: Arc<Caller>,
    /// The end user who answers.
    user: String,
}

impl Application {
    /// Makes it the turn after `asked`, and returns its parent. `parent` is the one whose token came with it.
    pub(super) async fn go_on_from(
        &mut self,
        asked: Asked,
        parent: Option<Parent>,
        cluster: &Cluster,
    ) -> Result<Option<Parent>> {
        let (turn, Application { origin, request, agent, .. }) = (&asked.turn, &mut *self);
        let (it, by) = (&turn.delegation, origin.caller.clone());
        if origin.options.is_from_model && it.outcome.as_ref().is_some_and(|outcome| outcome.is_approval()) {
            let message =
                format!("question {} is an approval, which only a person can decide; nothing was sent", it.id);
            return Err(Error::new(Reason::PermissionDenied, message).with("delegation_id", &it.id));
        }
        let is_from_inbox = !origin.options.question_id.is_empty();
        if !by.owns(turn) {
            if !request.reference_task_ids.is_empty() || ![&it.context_id, ""].contains(&&*request.context_id) {
                let message = "an answer to another's question cannot name other tasks or another context";
                return Err(Error::new(Reason::InvalidRequest, message));
            }
            origin.caller = Arc::new(Caller { name: turn.caller.clone(), address: by.address, ..Caller::default() });
            // Its credentials are not those of the work.
            origin.headers.clear();
        }
        if is_from_inbox && origin.options.served_task_id.is_empty() && !turn.kept_headers.is_empty() {
            agent.config.forward_headers.iter().for_each(|name| _ = origin.headers.remove(name.as_str()));
        }
        let earlier = it.request.clone().unwrap_or_default();
        if is_from_inbox {
            (request.accepted_output_modes, request.extensions) = (earlier.accepted_output_modes, earlier.extensions);
        }
        if origin.options.served_task_id.is_empty() && !turn.served_task_id.is_empty() {
            // All the turns of a served task are detached.
            (origin.options.served_task_id, request.detach) = (turn.served_task_id.clone(), true);
            origin.options.served_message =
                Some(Message { message_id: uuid::Uuid::new_v4().to_string(), ..Message::default() });
        }
        let declines = request.parent.as_ref().is_some_and(|parent| parent.decline);
        let parent = match parent.filter(|_| !turn.is_awaited && !is_from_inbox) {
            None if !it.parent_id.is_empty() && (turn.is_awaited || !declines) => {
                request.parent = earlier.parent.map(|parent| proto::Parent { decline: false, ..parent });
                Parent::running(&it.parent_id, cluster).await?
            }
            parent => parent,
        };
        if is_from_inbox || turn.is_awaited || !by.owns(turn) {
            self.trace = parse_traceparent(&turn.traceparent).or(self.trace.take());
        }
        if turn.is_awaited {
            let calls = runtime::instant_of(it.deadline_time).max(Instant::now());
            self.deadline = if self.request.detach { calls } else { calls.min(self.deadline) };
        }
        let own =
            std::mem::replace(&mut self.attribution, Attribution { user: it.user.clone(), labels: it.labels.clone() });
        let user = own.user.clone();
        if by.owns(turn) && !is_from_inbox {
            self.attribution.fill_from(own);
        }
        self.depth = turn.depth;
        self.answer = Some(Box::new(Answer { asked, by, user }));
        Ok(parent)
    }
}

impl Answer {
    /// Makes a record that of the turn which carries it.
    pub(super) fn mark(&self, record: &mut Record) {
        let turn = &self.asked.turn;
        record.delegation.question_id = turn.id().to_owned();
        record.answerer = Some(Answerer { caller: self.by.name.clone(), user: self.user.clone() });
        record.is_awaited |= turn.is_awaited;
        (record.webhook, record.kept_headers) = (turn.webhook.clone(), turn.kept_headers.clone());
        record.is_for_attached = turn.is_awaited && (!turn.delegation.detached || turn.is_for_attached);
        if record.ancestors.is_empty() {
            record.ancestors.clone_from(&turn.ancestors);
        }
    }
}
