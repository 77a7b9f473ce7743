//! Sending a message, which starts a task or its next turn.

use std::time::SystemTime;

use futures_util::StreamExt;
use http::HeaderMap;
use prost::Message as _;
use serde::Deserialize;
use uuid::Uuid;

use super::super::fault::{Kind, Result, require};
use super::super::view::{Fold, View};
use super::{Tasks, Updates, check_history_length, extensions_in, follow, opening_with};
use crate::agents::a2a::extension;
use crate::api::a2a::view::SpendReports;
use crate::conversation::{Begun, ServedTask, Webhook};
use crate::engine::{Events, Options, Origin};
use crate::error::{Error, Reason};
use crate::proto::part::Content;
use crate::proto::{DelegateRequest, Message, Part, Role, Update};
use crate::timeline::Tally;

const MAX_ID_BYTES: usize = 256;
/// For a client that waits, a turn is put together as it runs until its events take this much.
const FOLLOWED_BYTES: usize = 4 << 20;

/// A message, with A2A's send options.
#[derive(Default)]
pub(crate) struct Sending {
    pub(crate) message: Message,
    pub(crate) accepted_output_modes: Vec<String>,
    pub(crate) history_length: Option<i32>,
    pub(crate) return_immediately: bool,
    pub(crate) webhook: Option<Webhook>,
    /// JSON object, or empty.
    pub(crate) metadata: String,
    /// The request's headers, for its trace context and baggage.
    pub(crate) headers: HeaderMap,
}

/// A task whose last turn has just begun, and what is to come of that turn.
struct Opening {
    task_id: String,
    fold: Fold,
    view: View,
    events: Events,
}

impl Tasks {
    /// A task, or the agent's message if that is all that it answered with.
    pub(crate) async fn send(&self, sending: Sending) -> Result<Update> {
        let (waits, history_length) = (!sending.return_immediately, sending.history_length);
        let needs_task = sending.webhook.is_some() || !sending.message.task_id.is_empty();
        let opening = self.begin(sending).await?;
        let (fold, view) = if waits { self.settled(opening).await? } else { (opening.fold, opening.view) };
        let task = self.snapshot(fold, history_length);
        if needs_task || !view.is_plain_reply() || task.artifacts.len() != 1 {
            return Ok(Update::Task(Box::new(task)));
        }
        Ok(Update::Message(Box::new(Message {
            message_id: Uuid::now_v7().to_string(),
            context_id: task.context_id,
            role: Role::Agent.into(),
            parts: task.artifacts.into_iter().flat_map(|artifact| artifact.parts).collect(),
            ..Message::default()
        })))
    }

    /// The task once its turn has settled. A large one is read back after that, so that it is not held here while its
    /// delegation holds it too.
    async fn settled(&self, Opening { task_id, mut fold, mut view, events }: Opening) -> Result<(Fold, View)> {
        // The turn is on record and goes on elsewhere or later. An error would have the client send it again.
        let is_transient = |error: &Error| {
            matches!(error.reason(), Reason::ShuttingDown | Reason::JournalUnavailable | Reason::Overloaded)
        };
        let (mut events, mut updates, mut size) = (events.shared(), Vec::new(), 0);
        while let Some(event) = events.next().await {
            let event = match event {
                Err(error) if is_transient(&error) => return Ok((fold, view)),
                event => event?,
            };
            let is_last = event.message.lane_id.is_empty() && event.message.outcome().is_some();
            size += event.message.encoded_len() + event.large.footprint();
            if size <= FOLLOWED_BYTES {
                view.take_shared(event, &mut updates);
                updates.drain(..).for_each(|update| fold.apply(update));
            }
            if is_last {
                break;
            }
        }
        if size <= FOLLOWED_BYTES {
            return Ok((fold, view));
        }
        drop(events);
        let read_back = Box::pin(async {
            let task = self.engine().tasks().stored().load_own(&self.caller, &self.agent, &task_id).await?;
            self.reader().replay_large(&task, true).await
        });
        match read_back.await {
            Ok(replay) => Ok((replay.fold, replay.view)),
            Err(error) if is_transient(&error) => Ok((fold, view)),
            Err(error) => Err(error.into()),
        }
    }

    /// The work goes on if the client leaves.
    pub(crate) async fn stream(&self, sending: Sending) -> Result<Updates> {
        let history_length = sending.history_length;
        let Opening { fold, view, events, .. } = self.begin(sending).await?;
        Ok(opening_with(self.snapshot(fold, history_length), follow(view, events)))
    }

    async fn begin(&self, sending: Sending) -> Result<Opening> {
        let Sending { mut message, headers, .. } = sending;
        self.check_message(&message)?;
        check_history_length(sending.history_length)?;
        // Webhooks are kept with the first turn, which an excerpt may lack.
        let waiting = self.continued_by(&message, sending.history_length.filter(|_| sending.webhook.is_none())).await?;
        if sending.webhook.is_some() {
            self.check_push_is_offered()?;
        }
        let (earlier, turns_before) = match &waiting {
            Some(task) => {
                let replay = self.reader().replay(task, true).await?;
                (Some(replay.fold), Some(task.before_next(replay.artifacts_in)))
            }
            None => (None, None),
        };

        let request = DelegateRequest {
            accepted_output_modes: sending.accepted_output_modes,
            request_metadata: sending.metadata,
            ..self.request(&message, &headers)
        };
        let (message_id, reference_task_ids) = (message.message_id.clone(), message.reference_task_ids.clone());
        let served_message = Some(Message { message_id, reference_task_ids, ..Message::default() });
        let join_parent = !is_the_handoff_itself(&message, &headers);
        let options = Options { join_parent, served_message, turns_before, ..Options::default() };
        let origin = Origin { caller: self.caller.clone(), headers, options, ..Origin::default() };
        let Begun { task_id, context_id, events } =
            self.engine().tasks().begin_turn(origin, request, waiting, sending.webhook).await?;

        // As in the journal: a client has its own files, and need not be sent them again.
        for part in &mut message.parts {
            if let Some(Content::Raw(bytes)) = &mut part.content {
                bytes.clear();
            }
        }
        let follow_up = earlier.is_some().then(|| events.delegation_id());
        let has_payer =
            !join_parent && self.load_excerpt(&task_id, Some(0)).await.is_ok_and(|task| task.last().has_payer);
        let spend = SpendReports::new(Tally::new(self.engine().config(), &self.agent), has_payer);
        let view =
            View::new(&task_id, &context_id, follow_up, self.audience, self.conventions.clone()).reporting(spend);
        let mut fold = earlier.unwrap_or_else(|| Fold::new(&task_id, &context_id));
        fold.begin(message, Some(SystemTime::now().into()));
        Ok(Opening { task_id, fold, view, events })
    }

    /// The task whose question a message answers, if it names one.
    async fn continued_by(&self, message: &Message, history_length: Option<i32>) -> Result<Option<ServedTask>> {
        if message.task_id.is_empty() {
            return Ok(None);
        }
        let task = self.load_excerpt(&message.task_id, history_length).await?;
        let same_context = message.context_id.is_empty() || message.context_id == task.context_id;
        require(same_context, "message.contextId is not the context of that task")?;
        task.check_waiting()?;
        Ok(Some(task))
    }

    /// The delegation that a message asks for.
    fn request(&self, message: &Message, headers: &HeaderMap) -> DelegateRequest {
        let mut extensions = message.extensions.clone();
        extensions.extend(extensions_in(headers).map(String::from));
        extensions.retain(|uri| !uri.is_empty() && uri != extension::URI);
        extensions.sort();
        extensions.dedup();
        DelegateRequest {
            agent: self.agent.clone(),
            parts: message.parts.clone(),
            context_id: message.context_id.clone(),
            metadata: message.metadata.clone(),
            reference_task_ids: message.reference_task_ids.clone(),
            extensions,
            ..DelegateRequest::default()
        }
    }

    fn check_message(&self, message: &Message) -> Result<()> {
        require(!message.message_id.is_empty(), "message.messageId is required")?;
        let short = message.message_id.len().max(message.context_id.len()) <= MAX_ID_BYTES;
        require(short, "message.messageId and message.contextId are at most 256 bytes")?;
        require(message.role() != Role::Unspecified, "message.role is required: ROLE_USER, or `user` in A2A 0.3")?;
        require(!message.parts.is_empty(), "message.parts needs at least one part")?;
        require(message.parts.iter().all(|part| part.content.is_some()), "each part needs text, a file or data")?;
        let modes = &self.expose.input_modes;
        match message
            .parts
            .iter()
            .map(media_type)
            .find(|found| !modes.is_empty() && !modes.iter().any(|mode| covers(mode, found)))
        {
            Some(found) => {
                Err(Kind::ContentType.because(format!("the agent takes {}, and not {found:?}", modes.join(", "))))
            }
            None => Ok(()),
        }
    }
}

fn media_type(part: &Part) -> &str {
    match (&part.content, part.media_type.split(';').next().unwrap_or_default().trim()) {
        (Some(Content::Text(_)), "") => "text/plain",
        (Some(Content::Data(_)), "") => "application/json",
        (_, "") => "application/octet-stream",
        (_, named) => named,
    }
}

/// Whether a mode such as `image/*` covers a media type.
fn covers(mode: &str, media_type: &str) -> bool {
    match mode.strip_suffix("/*") {
        Some(family) => family == "*" || media_type.split('/').next().is_some_and(|of| of.eq_ignore_ascii_case(family)),
        None => mode.eq_ignore_ascii_case(media_type),
    }
}

/// A gateway gives its agent the parent token twice, in baggage and in the message. An agent that delegates in turn
/// passes on only the baggage. So a request with both is a gateway's own handoff, and not work nested inside it.
fn is_the_handoff_itself(message: &Message, headers: &HeaderMap) -> bool {
    #[derive(Deserialize)]
    struct Metadata {
        #[serde(rename = "baton.parent")]
        token: String,
    }
    let Ok(Metadata { token }) = serde_json::from_str(&message.metadata) else { return false };
    let baggage = headers.get_all("baggage").into_iter().filter_map(|value| value.to_str().ok());
    let entries = baggage.flat_map(|value| value.split([',', ';'])).filter_map(|entry| entry.split_once('='));
    entries.into_iter().any(|(key, value)| key.trim() == "baton.parent" && value.trim() == token)
}
