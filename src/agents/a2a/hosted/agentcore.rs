//! Bedrock AgentCore gives each session a microVM of its own, and a task lives only there.

use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use uuid::Uuid;

use crate::config::Size;
use crate::error::{Error, Reason, Result};
use crate::net::{self, Response};

const SESSION: HeaderName = HeaderName::from_static("x-amzn-bedrock-agentcore-runtime-session-id");
/// The pauses between offers of a request to a busy session, in milliseconds. Starting one can take over ten seconds.
const PAUSES: [u64; 8] = [100, 250, 500, 1000, 2000, 4000, 4000, 4000];
const ERROR_LIMIT: Size = Size(64 << 10);

pub(in crate::agents::a2a) struct AgentCore {
    /// What stands for a conversation in Baton's own requests, such as for the card, so that they share one microVM.
    own: String,
}

impl AgentCore {
    pub(in crate::agents::a2a) fn new() -> AgentCore {
        AgentCore { own: Uuid::new_v4().to_string() }
    }

    /// Names the conversation's session, unless the config has chosen one.
    pub(in crate::agents::a2a) fn name_session(&self, conversation: &str, headers: &mut HeaderMap) {
        let key = if conversation.is_empty() { &self.own } else { conversation };
        // An id has 33 to 100 letters and digits, whatever the key holds.
        let id: String = digest(&SHA256, key.as_bytes()).as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        if let Ok(id) = HeaderValue::try_from(id) {
            headers.entry(SESSION).or_insert(id);
        }
    }

    /// The response, or `None` if it says that the session is starting or stopping. Then the agent has seen nothing.
    pub(in crate::agents::a2a) async fn unless_busy(response: Response) -> Result<Option<Response>> {
        if response.status() != StatusCode::CONFLICT {
            return Ok(Some(response));
        }
        let (head, body) = response.into_parts();
        let body = net::read_rest(body, ERROR_LIMIT).await?;
        // The code, -32054, is also that of a conflict that lasts.
        let kind = head.headers.get("x-amzn-errortype").map_or(&[][..], HeaderValue::as_bytes);
        let is_busy = kind.starts_with(b"RetryableConflictException")
            || String::from_utf8_lossy(&body).contains("Session operation in progress");
        Ok((!is_busy).then(|| Response::from_parts(head, Bytes::from(body).into())))
    }

    /// Waits after a busy reply, of which there were `earlier` ones. Fails once there have been too many.
    pub(in crate::agents::a2a) async fn pause(earlier: usize) -> Result<()> {
        let busy =
            || Error::new(Reason::AgentRateLimited, "its AgentCore session stays busy (HTTP 409); try again later");
        tokio::time::sleep(Duration::from_millis(*PAUSES.get(earlier).ok_or_else(busy)?)).await;
        Ok(())
    }
}
