//! Puts a question to the person at the client, and passes their answer to the inbox.
//!
//! Since 2026-07-28 a form is a call's result, and the client calls again with the reply. Before that it is a request to
//! the client, whose response over HTTP is a POST that any replica may get. Its id therefore names the question.

use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::TryStreamExt;
use http::StatusCode;
use rmcp::RoleServer;
use rmcp::model::{
    CancelledNotificationParam, ClientResult, ElicitResult, ElicitationAction, RequestId, ServerRequest,
};
use rmcp::service::{PeerRequestOptions, RequestContext};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::sleep;
use uuid::Uuid;

use super::{Transport, form};
use crate::api::http::error_response;
use crate::engine::{Caller, Engine, Origin};
use crate::error::{Error, Reason, Result};
use crate::proto::Question;

/// How long a call that is held open waits for the person, and how often it looks whether someone else has answered.
const PATIENCE: Duration = Duration::from_secs(3600);
const LOOK_AGAIN: Duration = Duration::from_secs(1);
/// The most bytes of a response that is posted.
const REPLY_SIZE: usize = 64 << 10;
/// Where a request holds the id that it must go out with, since rmcp would number it from 0 for every call.
const ID_KEY: &str = "baton/formId";
const ID_START: &str = "baton-form/";

/// How a form reaches the person.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Forms {
    InTheResult,
    Request,
    RequestOverHttp,
}

impl Forms {
    /// `None` if the client shows no forms.
    pub(super) fn of(context: &RequestContext<RoleServer>, transport: Transport) -> Option<Forms> {
        let declared = context.client_capabilities().and_then(|it| it.elicitation).is_some_and(|it| it.supports_form());
        match transport {
            _ if context.protocol_version().is_some_and(|it| !it.has_initialize()) => {
                declared.then_some(Forms::InTheResult)
            }
            Transport::Http { has_forms } => has_forms.then_some(Forms::RequestOverHttp),
            Transport::Stdio => declared.then_some(Forms::Request),
        }
    }

    /// Sends the form as a request. There is no reply if the question closes or the gateway drains first.
    pub(super) async fn ask(
        self,
        engine: &Engine,
        caller: &Caller,
        context: &RequestContext<RoleServer>,
        question: &Question,
    ) -> Result<Option<ElicitResult>> {
        let own_id = (self == Forms::RequestOverHttp).then(|| format!("{ID_START}{}/{}", question.id, Uuid::new_v4()));
        let request =
            ServerRequest::ElicitRequest(form::of(question, own_id.as_ref().map(|id| json!({ID_KEY: id})).into())?);
        let unsent = |error| Error::new(Reason::Internal, format!("the client cannot be sent a form: {error}"));
        let mut sent =
            context.peer.send_cancellable_request(request, PeerRequestOptions::no_options()).await.map_err(unsent)?;
        let id = own_id.as_deref().map_or_else(|| sent.id.clone(), |id| RequestId::String(id.into()));
        // A client that fails to show the form has dismissed it.
        let reply = async {
            Ok(match &own_id {
                Some(id) => reply_in(&engine.mailbox().receive(caller, id).await?),
                None => match (&mut sent.rx).await {
                    Ok(Ok(ClientResult::ElicitResult(reply))) => Some(reply),
                    _ => None,
                },
            })
        };
        let closed = async {
            while engine.is_ready() && !matches!(engine.questions().get(caller, &question.id).await, Ok(None)) {
                sleep(LOOK_AGAIN).await;
            }
        };
        tokio::select! {
            biased;
            reply = reply => return reply,
            () = closed => {}
            () = sleep(PATIENCE) => {}
        }
        let notice = CancelledNotificationParam::new(Some(id), Some("the call no longer waits for this".into()));
        // A client that has gone is noticed through the cancellation token.
        let _ = context.peer.notify_cancelled(notice).await;
        Ok(None)
    }
}

fn reply_in(response: &[u8]) -> Option<ElicitResult> {
    #[derive(Deserialize)]
    struct Replied {
        result: ElicitResult,
    }
    serde_json::from_slice(response).ok().map(|Replied { result }| result)
}

/// Gives each form in a stream, where a frame is a whole message, the id that it asks for.
pub(super) fn with_own_ids(body: Body) -> Body {
    let renamed = |frame: &[u8]| {
        memchr::memmem::find(frame, ID_KEY.as_bytes())?;
        let data = str::from_utf8(frame).ok()?.lines().find_map(|line| line.strip_prefix("data:"))?;
        let mut message: Value =
            serde_json::from_str(data).ok().filter(|it: &Value| it["method"] == "elicitation/create")?;
        message["id"] = message.pointer_mut("/params/_meta")?.as_object_mut()?.remove(ID_KEY)?;
        Some(Bytes::from(format!("data: {message}\n\n")))
    };
    Body::from_stream(body.into_data_stream().map_ok(move |frame| renamed(&frame).unwrap_or(frame)))
}

/// Takes a client's response, if its id is that of a form.
pub(super) async fn take_response(engine: &Engine, origin: Origin, id: &RequestId, body: Bytes) -> Option<Response> {
    let RequestId::String(id) = id else { return None };
    let (question_id, _) =
        id.strip_prefix(ID_START)?.split_once('/').filter(|(_, nonce)| Uuid::try_parse(nonce).is_ok())?;
    let taken = async {
        if body.len() > REPLY_SIZE {
            return Err(Error::new(Reason::TooLarge, format!("the reply to a form may have {} KiB", REPLY_SIZE >> 10)));
        }
        let reply = reply_in(&body).filter(|reply| reply.action != ElicitationAction::Cancel);
        let Some((question, _)) = engine.questions().get(&origin.caller, question_id).await? else {
            let closed = Error::new(Reason::QuestionClosed, "that question is not open for you; nothing was sent");
            return reply.map_or(Ok(()), |_| Err(closed));
        };
        // The call may have timed out, or its replica died, while the person thought. Their answer counts all the same.
        if !engine.mailbox().hand_over(&origin.caller, id, body).await?
            && let Some(answer) = reply.and_then(|reply| form::answer_in(&reply, &question))
        {
            engine.questions().answer(origin, answer).await?;
        }
        Ok(())
    };
    Some(taken.await.map_or_else(|error| error_response(&error), |()| StatusCode::ACCEPTED.into_response()))
}
