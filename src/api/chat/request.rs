//! The parts of a request that are alike in every chat protocol.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use axum::extract::Request;
use percent_encoding::percent_decode_str;
use serde::de::value::SeqAccessDeserializer;
use serde::de::{self, Deserialize, DeserializeOwned, Deserializer, SeqAccess, Visitor};

use crate::api::http::{Refusal, locate, read_json};
use crate::engine::{Caller, Engine, Origin};
use crate::error::{Result, invalid};
use crate::proto::json::decode_base64;
use crate::proto::{Part, part};

/// Reads a request's body with `parse`, within the limits and the memory budget.
pub(in crate::api) async fn read<T>(
    engine: &Engine,
    request: Request,
    parse: fn(&[u8]) -> Result<T>,
) -> Result<(Origin, T), Refusal> {
    let ((head, body), claim) = (request.into_parts(), Arc::new(engine.memory().claim()));
    let parsed = parse(&read_json(&head.headers, body, &engine.config().limits, &claim).await?)?;
    let caller = Caller::of(&head.extensions);
    Ok((Origin { caller, headers: head.headers, claim: Some(claim), ..Origin::default() }, parsed))
}

pub(in crate::api) fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    // Serde would also read an array, as the fields in order.
    if !json.trim_ascii_start().starts_with(b"{") {
        return Err(invalid("the body must be a JSON object"));
    }
    serde_json::from_slice(json)
        .map_err(|error| invalid(format!("the body is not a valid request: {}", locate::<T>(json, &error))))
}

/// A message's content: a text, or a list of a protocol's own parts.
#[derive(Default)]
pub(in crate::api) enum Content<P> {
    Text(String),
    Parts(Vec<P>),
    /// `null`, or an object, which only messages that are not for the agent have.
    #[default]
    Nothing,
}

impl<P> Content<P> {
    /// The parts of the message at `index`. `convert` says what is wrong with one that it cannot take.
    pub(in crate::api) fn into_parts(self, index: usize, convert: fn(P) -> Result<Part, String>) -> Result<Vec<Part>> {
        let convert = |(place, part)| {
            convert(part).map_err(|fault| invalid(format!("`messages[{index}].content[{place}]` {fault}")))
        };
        match self {
            Content::Text(text) => Ok(vec![Part::text(text)]),
            Content::Parts(parts) => parts.into_iter().enumerate().map(convert).collect(),
            Content::Nothing => Ok(Vec::new()),
        }
    }
}

// An untagged enum would copy the content first, and could not say which field of a part is wrong.
impl<'de, P: Deserialize<'de>> Deserialize<'de> for Content<P> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct Either<P>(PhantomData<P>);
        impl<'de, P: Deserialize<'de>> Visitor<'de> for Either<P> {
            type Value = Content<P>;

            fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.write_str("a string or a list of parts")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Content<P>, E> {
                Ok(Content::Text(text.to_owned()))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, parts: A) -> Result<Content<P>, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(parts)).map(Content::Parts)
            }

            fn visit_unit<E: de::Error>(self) -> Result<Content<P>, E> {
                Ok(Content::Nothing)
            }

            fn visit_map<A: de::MapAccess<'de>>(self, object: A) -> Result<Content<P>, A::Error> {
                de::IgnoredAny.visit_map(object).map(|_| Content::Nothing)
            }
        }
        input.deserialize_any(Either(PhantomData))
    }
}

/// A file whose bytes are given in base64, or in a `data:` URL, which may name a media type of its own.
pub(in crate::api) fn file_part(data: &str, media_type: &str) -> Result<Part, String> {
    let (about, data) = match data_url(data) {
        Some(url) => url.split_once(',').ok_or("has a `data:` URL with no comma")?,
        None => (";base64", data),
    };
    let bytes = match about.ends_with(";base64") {
        true => decode_base64(data).map_err(|error| format!("has data that is not base64: {error}"))?,
        false => percent_decode_str(data).collect::<Vec<_>>().into(),
    };
    let media_type = about.split(';').next().filter(|named| !named.is_empty()).unwrap_or(media_type).to_owned();
    Ok(Part { content: Some(part::Content::Raw(bytes)), media_type, ..Part::default() })
}

/// A file at a URL, which is passed on and never fetched.
pub(in crate::api) fn linked_part(url: String, media_type: &str) -> Result<Part, String> {
    match url.as_str() {
        "" => Err("has an empty URL".into()),
        _ if data_url(&url).is_some() => file_part(&url, media_type),
        _ => Ok(Part { content: Some(part::Content::Url(url)), media_type: media_type.into(), ..Part::default() }),
    }
}

fn data_url(text: &str) -> Option<&str> {
    text.split_at_checked(5).filter(|(scheme, _)| scheme.eq_ignore_ascii_case("data:")).map(|(_, rest)| rest)
}
