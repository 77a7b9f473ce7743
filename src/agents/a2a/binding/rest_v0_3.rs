//! A2A 0.3's HTTP+JSON binding: the JSON of its gRPC messages, under `/v1`.

use async_trait::async_trait;
use http::Method;
use serde_json::Value;

use super::rest::{call, cancel, send, set_push, url_of};
use super::{ALL_HISTORY, Exchange, Operations, json};
use crate::agents::a2a::failure::Failure;
use crate::agents::a2a::proto::v0_3::{FetchedTask, PushRequest, SendRequest};
use crate::agents::{Callback, Outgoing, Reply};
use crate::proto::Task;

pub(super) struct RestV0_3;

#[async_trait]
impl Operations for RestV0_3 {
    async fn send(&self, exchange: Exchange<'_>, outgoing: &Outgoing, stream: bool) -> Result<Reply, Failure> {
        let outgoing = &*super::for_trees(outgoing)?;
        send(exchange, json::encode(&SendRequest::new(outgoing, stream))?, stream).await
    }

    async fn get(&self, exchange: Exchange<'_>, id: &str) -> Result<Task, Failure> {
        let mut url = url_of(exchange, &["tasks", id]);
        url.query_pairs_mut().append_pair("historyLength", &ALL_HISTORY.to_string());
        call(exchange, Method::GET, url, false).await?.into_value(exchange).await.map(|FetchedTask(task)| task)
    }

    async fn cancel(&self, exchange: Exchange<'_>, id: &str) -> Result<(), Failure> {
        cancel(exchange, id).await
    }

    /// The body is the whole request, as the Python SDK reads it.
    async fn set_push(&self, exchange: Exchange<'_>, id: &str, callback: &Callback) -> Result<(), Failure> {
        set_push(exchange, id, json::encode(&PushRequest::new(id, callback))?).await
    }

    async fn extended_card(&self, exchange: Exchange<'_>) -> Result<Value, Failure> {
        call(exchange, Method::GET, url_of(exchange, &["card"]), false).await?.into_value(exchange).await
    }
}
