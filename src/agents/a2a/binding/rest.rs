//! A2A 1.0's HTTP+JSON binding, and what 0.3's shares with it.

use async_trait::async_trait;
use bytes::Bytes;
use http::Method;
use serde::de::IgnoredAny;
use serde_json::Value;
use url::Url;

use super::json::{self, Body, Listed, Params};
use super::{Exchange, Operations, PAGE_SIZE, Page};
use crate::agents::a2a::failure::{Failure, Refusal};
use crate::agents::a2a::wire::{Decoded, Dialect};
use crate::agents::{Callback, Outgoing, Reply};
use crate::proto::Task;

pub(super) struct Rest;

/// The URL of a resource. Each segment is escaped, so an id stays one segment.
pub(super) fn url_of(exchange: Exchange<'_>, segments: &[&str]) -> Url {
    let mut url = exchange.route.target.url.clone();
    let prefix = if exchange.route.is_rest_v0_3() { "v1" } else { &exchange.route.tenant };
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(Some(prefix).filter(|prefix| !prefix.is_empty())).extend(segments);
    }
    url
}

pub(super) async fn call(exchange: Exchange<'_>, method: Method, url: Url, stream: bool) -> Result<Body, Failure> {
    let body = if method == Method::POST { Bytes::from_static(b"{}") } else { Bytes::new() };
    json::request(exchange, method, &exchange.client.target(url)?, body, stream).await
}

pub(super) async fn send(exchange: Exchange<'_>, body: Bytes, stream: bool) -> Result<Reply, Failure> {
    let target = exchange.client.target(url_of(exchange, &[if stream { "message:stream" } else { "message:send" }]))?;
    match json::request(exchange, Method::POST, &target, body, stream).await {
        // Here a path is a method, and an agent that cannot stream may simply lack this one.
        Err(Failure { error, refusal: Some(Refusal::Endpoint) }) if stream => {
            Err(Failure { error, refusal: Some(Refusal::Method) })
        }
        body => body?.into_reply(exchange).await,
    }
}

pub(super) async fn cancel(exchange: Exchange<'_>, id: &str) -> Result<(), Failure> {
    let body = call(exchange, Method::POST, url_of(exchange, &["tasks", &format!("{id}:cancel")]), false).await?;
    body.into_value(exchange).await.map(|IgnoredAny| ())
}

pub(super) async fn set_push(exchange: Exchange<'_>, id: &str, config: Bytes) -> Result<(), Failure> {
    let target = exchange.client.target(url_of(exchange, &["tasks", id, "pushNotificationConfigs"]))?;
    let body = json::request(exchange, Method::POST, &target, config, false).await?;
    body.into_value(exchange).await.map(|IgnoredAny| ())
}

#[async_trait]
impl Operations for Rest {
    async fn send(&self, exchange: Exchange<'_>, outgoing: &Outgoing, stream: bool) -> Result<Reply, Failure> {
        let params = Params { tenant: &exchange.route.tenant, ..Params::send(Dialect::V1_0, outgoing, stream) };
        send(exchange, json::encode_with(&params, &params.large)?, stream).await
    }

    /// The specification's text says POST and its proto says GET, and agents follow either.
    async fn subscribe(&self, exchange: Exchange<'_>, id: &str) -> Result<Reply, Failure> {
        let url = url_of(exchange, &["tasks", &format!("{id}:subscribe")]);
        let body = match call(exchange, Method::POST, url.clone(), true).await {
            Err(Failure { refusal: Some(Refusal::Endpoint), .. }) => call(exchange, Method::GET, url, true).await,
            body => body,
        };
        body?.into_reply(exchange).await
    }

    async fn get(&self, exchange: Exchange<'_>, id: &str) -> Result<Task, Failure> {
        let body = call(exchange, Method::GET, url_of(exchange, &["tasks", id]), false).await?;
        body.into_value(exchange).await.map(|Decoded(task)| task)
    }

    async fn cancel(&self, exchange: Exchange<'_>, id: &str) -> Result<(), Failure> {
        cancel(exchange, id).await
    }

    async fn list(&self, exchange: Exchange<'_>, context_id: &str, page_token: &str) -> Result<Page, Failure> {
        let mut url = url_of(exchange, &["tasks"]);
        let query = [("contextId", context_id), ("pageToken", page_token), ("pageSize", &PAGE_SIZE.to_string())];
        url.query_pairs_mut().extend_pairs(query.iter().filter(|(_, value)| !value.is_empty()));
        call(exchange, Method::GET, url, false).await?.into_value::<Listed>(exchange).await.map(Page::from)
    }

    async fn set_push(&self, exchange: Exchange<'_>, id: &str, callback: &Callback) -> Result<(), Failure> {
        set_push(exchange, id, json::encode(&json::push_config(exchange.route, id, callback))?).await
    }

    async fn extended_card(&self, exchange: Exchange<'_>) -> Result<Value, Failure> {
        call(exchange, Method::GET, url_of(exchange, &["extendedAgentCard"]), false).await?.into_value(exchange).await
    }
}
