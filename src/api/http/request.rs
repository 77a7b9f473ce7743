//! Reads a request: its caller, its query and its body, within the limits.

use std::mem;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Query, Request};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderMap, StatusCode};
use serde::de::DeserializeOwned;

use super::error::Refusal;
use crate::agents::a2a::wire::nests_deeper;
use crate::api::intake::{self, Unread};
use crate::config::Limits;
use crate::engine::{Caller, Engine, Origin};
use crate::error::{Error, Reason};
use crate::memory::{COPIES, Claim, Purpose};
use crate::payload::values;

/// One request to a known route.
pub(super) struct Call {
    pub(super) engine: Engine,
    /// Where the gRPC listener is bound.
    pub(super) grpc_address: SocketAddr,
    pub(super) caller: Arc<Caller>,
    /// The value of the path's parameter. Empty if the route has none.
    pub(super) name: String,
    head: Parts,
    body: Body,
    /// The memory for the request.
    claim: Arc<Claim>,
}

impl Call {
    pub(super) fn new(engine: Engine, grpc_address: SocketAddr, name: String, request: Request) -> Call {
        let (head, body) = request.into_parts();
        let claim = Arc::new(engine.memory().claim());
        Call { engine, grpc_address, caller: Caller::of(&head.extensions), name, head, body, claim }
    }

    pub(super) fn head(&self) -> &Parts {
        &self.head
    }

    /// Takes the headers, so it comes after [`Call::body`].
    pub(super) fn origin(&mut self) -> Origin {
        Origin {
            caller: self.caller.clone(),
            headers: mem::take(&mut self.head.headers),
            claim: Some(self.claim.clone()),
            ..Origin::default()
        }
    }

    pub(super) fn query<T: DeserializeOwned>(&self) -> Result<T, Error> {
        let invalid = |error| Error::new(Reason::InvalidRequest, format!("the query is not valid: {error}"));
        Query::try_from_uri(&self.head.uri).map(|Query(query)| query).map_err(|rejection| {
            invalid(std::error::Error::source(&rejection).map_or_else(|| rejection.to_string(), ToString::to_string))
        })
    }

    /// The body as a message. No body at all is the empty message.
    pub(super) async fn body<T: DeserializeOwned + Default>(&mut self) -> Result<T, Refusal> {
        if self.head.uri.query().is_some_and(|query| !query.is_empty()) {
            let message = "this route takes no query; put the fields in the JSON body";
            return Err(Error::new(Reason::InvalidRequest, message).into());
        }
        let config = self.engine.config();
        let bytes = read_json(&self.head.headers, mem::take(&mut self.body), &config.limits, &self.claim).await?;
        let invalid = |why| Error::new(Reason::InvalidRequest, format!("the body is not a valid request: {why}"));
        // Serde would also read an array, as the fields in order.
        match bytes.trim_ascii_start().first() {
            None => Ok(T::default()),
            Some(b'{') => Ok(serde_json::from_slice(&bytes).map_err(|error| invalid(locate::<T>(&bytes, &error)))?),
            Some(_) => Err(invalid(r#"expected a JSON object, such as {"text":"hi"}"#.into()).into()),
        }
    }

    /// Fills the message's field that the path names.
    pub(super) fn bind(&self, key: &str, field: &mut String) -> Result<(), Error> {
        if !field.is_empty() && *field != self.name {
            let message = format!("`{key}` differs from the path's {:?}; leave it out", self.name);
            return Err(Error::new(Reason::InvalidRequest, message));
        }
        field.clone_from(&self.name);
        Ok(())
    }
}

/// The error, after the field that it is in. Tracking fields costs time, so only a refused body is read with it.
pub(in crate::api) fn locate<T: DeserializeOwned>(json: &[u8], error: &serde_json::Error) -> String {
    match serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_slice(json)) {
        Err(located) if error.is_data() => located.to_string(),
        _ => error.to_string(),
    }
}

/// Reads a body that is either empty or declared to be JSON. `claim` grows to cover it and what it is decoded into.
pub(in crate::api) async fn read_json(
    headers: &HeaderMap,
    body: Body,
    limits: &Limits,
    claim: &Claim,
) -> Result<Bytes, Refusal> {
    let size = limits.request_size;
    let bytes = intake::read(body, size, claim, |_| None).await.map_err(|unread| match unread {
        Unread::OverLimit => {
            Error::new(Reason::TooLarge, format!("the body is over {size} (limits.request_size)")).into()
        }
        Unread::Failed(late) if late.reason() == Reason::DeadlineExceeded => {
            Refusal::invalid(StatusCode::REQUEST_TIMEOUT, late.to_string())
        }
        Unread::Failed(error) => error.into(),
    })?;
    // A web page can send any other type to any address without asking first.
    if !bytes.is_empty() && !declares_json(headers) {
        let message = "the body must be JSON; send the header Content-Type: application/json";
        return Err(Refusal::invalid(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
    }
    if nests_deeper(&bytes, limits.json_depth) {
        let message = format!("the body is nested more than {} deep (limits.json_depth)", limits.json_depth);
        return Err(Error::new(Reason::InvalidRequest, message).into());
    }
    let decoded = values::check_json("the body", &bytes)?;
    claim.grow(Purpose::Request, COPIES * (bytes.len() + decoded)).await?;
    // Windows tools begin a file of UTF-8 with a byte order mark.
    Ok(bytes.slice_ref(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes)))
}

fn declares_json(headers: &HeaderMap) -> bool {
    let media_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    let is_json =
        |named: &str| ["application/json", "application/a2a+json"].iter().any(|json| named.eq_ignore_ascii_case(json));
    media_type.map(str::trim).is_some_and(is_json)
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use futures_util::stream;

    use super::*;
    use crate::config::Size;

    #[tokio::test]
    async fn a_body_of_unknown_length_is_cut_off_at_the_limit() {
        let body = Body::from_stream(stream::repeat(Ok::<_, Infallible>(Bytes::from_static(b"    "))));
        let limits = Limits { request_size: Size(1000), ..Limits::default() };
        let refusal =
            read_json(&HeaderMap::new(), body, &limits, &crate::memory::Budget::new(None).claim()).await.unwrap_err();
        assert_eq!(refusal.status, StatusCode::PAYLOAD_TOO_LARGE);
    }
}
