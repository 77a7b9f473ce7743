//! A fetched LangGraph task does not say what it waits for. Its thread does, on the same server.

use bytes::Bytes;
use http::Method;

use super::{Exchange, json};
use crate::agents::a2a::failure::Failure;
use crate::proto::Task;
use crate::timeline::{interrupts_in_thread, lacks_interrupts};

/// Gives a waiting task the artifact that its stream carries. If the thread cannot be read, the task stays as it is.
pub(super) async fn add_interrupts(exchange: Exchange<'_>, task: &mut Task) {
    if !lacks_interrupts(task) {
        return;
    }
    match thread_of(exchange, &task.id).await {
        Ok(thread) => task.artifacts.extend(thread.as_deref().and_then(interrupts_in_thread)),
        Err(Failure { error, .. }) => tracing::warn!(%error, "cannot read what a LangGraph task waits for"),
    }
}

/// `None` if the endpoint is not at `/a2a/ASSISTANT`, as behind a proxy that moves it.
async fn thread_of(exchange: Exchange<'_>, task_id: &str) -> Result<Option<String>, Failure> {
    let mut url = exchange.route.target.url.clone();
    let (Some((root, _)), Some((thread, _))) = (url.path().rsplit_once("/a2a/"), task_id.split_once(':')) else {
        return Ok(None);
    };
    url.set_path(&format!("{root}/threads"));
    // The id is the agent's text. Pushing escapes it, so that it cannot lead the credentials to another path.
    if let Ok(mut path) = url.path_segments_mut() {
        path.push(thread);
    }
    let body = json::request(exchange, Method::GET, &exchange.client.target(url)?, Bytes::new(), false).await?;
    Ok(String::from_utf8(body.into_bytes(exchange).await?).ok())
}
