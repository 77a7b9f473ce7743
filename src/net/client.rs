//! One-off requests to servers that are not agents: token servers, key sets and webhooks.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode, header};
use url::Url;

use super::credentials::basic_of;
use super::{Effect, Pool, Response, Trust, read_rest, uri_of};
use crate::config::Size;
use crate::error::{Error, Reason, Result};

const REPLY_LIMIT: Size = Size::mebibytes(1);

/// It follows no redirect, so what a request holds goes to its URL and nowhere else. Errors name only the origin.
#[derive(Clone)]
pub(crate) struct Client {
    pool: Arc<Pool>,
    timeout: Duration,
}

pub(crate) struct Request<'a> {
    pub(crate) method: Method,
    /// Its user and password are sent as `Authorization`, unless `headers` has one.
    pub(crate) url: &'a Url,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
}

impl<'a> Request<'a> {
    pub(crate) fn get(url: &'a Url, headers: HeaderMap) -> Request<'a> {
        Request { method: Method::GET, url, headers, body: Bytes::new() }
    }

    pub(crate) fn post(url: &'a Url, headers: HeaderMap, body: impl Into<Bytes>) -> Request<'a> {
        Request { method: Method::POST, url, headers, body: body.into() }
    }
}

impl Client {
    /// Each request may take `timeout` in all. It fails only if the files of `trust` cannot be used.
    pub(crate) fn new(trust: Trust, timeout: Duration) -> Result<Client> {
        Ok(Client { pool: Pool::shared(trust)?, timeout })
    }

    /// The whole reply, whatever its status. Its body may be 1 MiB.
    pub(crate) async fn fetch(&self, request: Request<'_>) -> Result<http::Response<Bytes>> {
        self.in_time(request.url, async {
            let (head, body) = self.send(request).await?.into_parts();
            Ok(http::Response::from_parts(head, read_rest(body, REPLY_LIMIT).await?.into()))
        })
        .await
    }

    /// The reply's status. Its body is not waited for.
    pub(crate) async fn deliver(&self, request: Request<'_>) -> Result<StatusCode> {
        self.in_time(request.url, async { Ok(self.send(request).await?.status()) }).await
    }

    async fn send(&self, Request { method, url, headers, body }: Request<'_>) -> Result<Response> {
        let mut request = http::Request::new(body);
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) = (method, uri_of(url)?, headers);
        if let Some(credentials) = basic_of(url) {
            request.headers_mut().entry(header::AUTHORIZATION).or_insert(credentials);
        }
        self.pool.send(url, request, &Effect::Repeatable).await
    }

    async fn in_time<T>(&self, url: &Url, exchange: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::time::timeout(self.timeout, exchange).await.unwrap_or_else(|_| {
            let message = format!("{} did not answer in {:?}", url.origin().ascii_serialization(), self.timeout);
            Err(Error::new(Reason::AgentUnreachable, message))
        })
    }
}
