//! What a request means: whether it is valid, how long it may run, and what is kept of it.

use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use prost::Message as _;

use crate::agents::a2a::wire::nests_deeper;
use crate::caller::Caller;
use crate::config::{AgentConfig, Limits, Size};
use crate::delegation::token::{self, Token};
use crate::error::{Error, Reason, Result, invalid};
use crate::payload::LargeFields;
use crate::proto::{Decision, DelegateRequest, part::Content};
use crate::timeline::decision_in;

const ID_SIZE: usize = 256;
const LONGEST_TIMEOUT: Duration = Duration::from_secs(366 * 24 * 3600);

/// Gathers all that a request says of a decision in its `decision`: the part that carries one over A2A, and any text.
pub(super) fn gather_decision(request: &mut DelegateRequest) {
    let carried = request.parts.iter().enumerate().find_map(|(index, part)| Some((index, decision_in(part)?)));
    if let Some((index, decision)) = carried.filter(|_| request.decision.is_none()) {
        request.parts.remove(index);
        request.decision = Some(decision);
    }
    if let Some(Decision { reason, .. }) = request.decision.as_mut().filter(|_| !request.text.is_empty()) {
        reason.extend([if reason.is_empty() { "" } else { "\n" }, &std::mem::take(&mut request.text)]);
    }
}

pub(super) fn check(request: &DelegateRequest, limits: &Limits) -> Result<()> {
    let size = request.encoded_len();
    if size > limits.request_size.0 {
        let message = format!("the request is {}; `limits.request_size` is {}", Size(size), limits.request_size);
        return Err(Error::new(Reason::TooLarge, message));
    }
    if request.decision.is_none() && request.text.is_empty() && request.parts.is_empty() {
        return Err(invalid("there is nothing to send; set `text` or `parts`"));
    }
    if request.webhook.is_some() && !request.detach {
        return Err(invalid("`webhook` is only for detached work; start the delegation, or set `detach`"));
    }
    if request.decision.is_some() && request.task_id.is_empty() {
        return Err(invalid("`decision` needs the `task_id` of the task that waits for it"));
    }
    if request.decision.is_some() && !request.parts.is_empty() {
        return Err(invalid("`decision` cannot come with `parts`; put any words in its `reason`"));
    }
    let tool_call_id = request.parent.as_ref().map_or("", |parent| &parent.tool_call_id);
    for (field, id) in [("request_id", request.request_id.as_str()), ("parent.tool_call_id", tool_call_id)] {
        if id.len() > ID_SIZE {
            return Err(invalid(format!("`{field}` is longer than {ID_SIZE} bytes")));
        }
    }
    if request.history_length.is_some_and(|length| length < 0) {
        return Err(invalid("`history_length` is negative"));
    }
    // They travel in a header, as a list with commas.
    let is_uri = |uri: &String| !uri.is_empty() && uri.bytes().all(|byte| byte.is_ascii_graphic() && byte != b',');
    if let Some(index) = request.extensions.iter().position(|uri| !is_uri(uri)) {
        return Err(invalid(format!("`extensions[{index}]` must be a URI, with no spaces or commas")));
    }
    let json = |text: &str| {
        if nests_deeper(text.as_bytes(), limits.json_depth) {
            return Err(format!("is nested more than {} deep (`limits.json_depth`)", limits.json_depth));
        }
        serde_json::from_str::<serde::de::IgnoredAny>(text).map(drop).map_err(|error| format!("is not JSON: {error}"))
    };
    let object = |text: &str| match text.trim_start().as_bytes() {
        _ if text.is_empty() => Ok(()),
        [b'{', ..] => json(text),
        _ => Err("must be a JSON object".into()),
    };
    object(&request.metadata).map_err(|fault| invalid(format!("`metadata` {fault}")))?;
    object(&request.request_metadata).map_err(|fault| invalid(format!("`request_metadata` {fault}")))?;
    for (index, part) in request.parts.iter().enumerate() {
        object(&part.metadata).map_err(|fault| invalid(format!("`parts[{index}].metadata` {fault}")))?;
        match &part.content {
            None => return Err(invalid(format!("`parts[{index}]` needs one of `text`, `raw`, `url` and `data`"))),
            Some(Content::Data(data)) => {
                json(data).map_err(|fault| invalid(format!("`parts[{index}].data` {fault}")))?
            }
            Some(_) => {}
        }
    }
    Ok(())
}

/// The longest that the turn may take: the request's timeout, else the agent's, else the gateway's.
pub(super) fn timeout(request: &DelegateRequest, agent: &AgentConfig, limits: &Limits) -> Result<Duration> {
    let timeout = match request.timeout {
        Some(asked) => Duration::try_from(asked)
            .ok()
            .filter(|asked| !asked.is_zero())
            .ok_or_else(|| invalid("`timeout` must be more than zero; leave it out for the default"))?,
        None if request.detach => agent.detached_timeout.unwrap_or(limits.detached_timeout).0,
        None => agent.timeout.unwrap_or(limits.timeout).0,
    };
    Ok(timeout.min(LONGEST_TIMEOUT))
}

/// Every replica derives the same id from a request id, so the journal's uniqueness of ids settles any race.
pub(super) fn delegation_id(Caller { name, user, .. }: &Caller, request_id: &str) -> String {
    let person = if user.is_empty() { String::new() } else { format!("user {}:{user}", user.len()) };
    let hash = digest(&SHA256, format!("{person}{}:{name}{request_id}", name.len()).as_bytes());
    let bytes = hash.as_ref().first_chunk().copied().unwrap_or_default();
    uuid::Builder::from_random_bytes(bytes).into_uuid().to_string()
}

/// Tells a retry from another request. A retry may well have less time left, so the timeout does not count.
pub(super) fn fingerprint(request: &DelegateRequest) -> Vec<u8> {
    if request.request_id.is_empty() {
        return Vec::new();
    }
    let (mut request, mut digest) = (request.clone(), aws_lc_rs::digest::Context::new(&SHA256));
    request.timeout = None;
    LargeFields::of(&mut request).encode(&request).pieces().for_each(|piece| digest.update(piece));
    digest.finish().as_ref().to_vec()
}

/// Takes every parent token out of the request, which can then be stored. Gives the one to join, if any.
pub(super) fn take_token(request: &mut DelegateRequest, headers: &http::HeaderMap) -> Option<Token> {
    token::scrub_metadata(&mut request.metadata);
    match &mut request.parent {
        Some(parent) => Token::presented(&std::mem::take(&mut parent.token), headers).filter(|_| !parent.decline),
        None => Token::presented("", headers),
    }
}

/// The request as a `Delegation` shows it.
pub(super) fn without_files(request: &DelegateRequest) -> DelegateRequest {
    let mut shown = DelegateRequest { webhook: None, ..request.clone() };
    for part in &mut shown.parts {
        if let Some(Content::Raw(bytes)) = &mut part.content {
            *bytes = Default::default();
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Span;
    use crate::proto::Part;

    fn hello() -> DelegateRequest {
        DelegateRequest { text: "hello".into(), request_id: "r".into(), ..DelegateRequest::default() }
    }

    fn seconds(seconds: i64) -> Option<prost_types::Duration> {
        Some(prost_types::Duration { seconds, nanos: 0 })
    }

    #[test]
    fn a_refusal_names_the_field_at_fault() {
        let deep = format!("{}{}", "[".repeat(101), "]".repeat(101));
        for (request, words) in [
            (DelegateRequest::default(), "set `text` or `parts`"),
            (DelegateRequest { metadata: "[]".into(), ..hello() }, "`metadata` must be a JSON object"),
            (DelegateRequest { request_metadata: "{".into(), ..hello() }, "`request_metadata` is not JSON"),
            (DelegateRequest { parts: vec![Part::default()], ..hello() }, "`parts[0]` needs one of"),
            (DelegateRequest { parts: vec![Part::data(deep)], ..hello() }, "`parts[0].data` is nested"),
            (DelegateRequest { request_id: "r".repeat(257), ..hello() }, "`request_id` is longer"),
        ] {
            let error = check(&request, &Limits::default()).unwrap_err();
            assert!(error.to_string().contains(words), "{error}");
        }
    }

    #[test]
    fn the_requests_timeout_comes_before_the_agents_and_that_before_the_default() {
        let plain = AgentConfig::at("http://agent".parse().unwrap());
        let slow = AgentConfig { timeout: Some(Span::seconds(900)), ..plain.clone() };
        let of = |request, agent| timeout(&request, agent, &Limits::default()).map(|timeout| timeout.as_secs()).ok();
        assert_eq!(of(hello(), &plain), Some(300));
        assert_eq!(of(hello(), &slow), Some(900));
        assert_eq!(of(DelegateRequest { timeout: seconds(5), ..hello() }, &slow), Some(5));
        assert_eq!(of(DelegateRequest { detach: true, ..hello() }, &slow), Some(86_400));
        assert_eq!(of(DelegateRequest { timeout: seconds(i64::MAX), ..hello() }, &slow), Some(366 * 86_400));
        assert_eq!(of(DelegateRequest { timeout: seconds(-1), ..hello() }, &slow), None);
    }

    #[test]
    fn a_request_id_belongs_to_its_caller() {
        assert_eq!(
            delegation_id(&Caller { name: "a".into(), ..Caller::default() }, "bc"),
            delegation_id(&Caller { name: "a".into(), ..Caller::default() }, "bc")
        );
        assert_ne!(
            delegation_id(&Caller { name: "a".into(), ..Caller::default() }, "bc"),
            delegation_id(&Caller { name: "ab".into(), ..Caller::default() }, "c")
        );
    }

    #[test]
    fn a_retry_may_change_only_its_timeout() {
        assert_eq!(fingerprint(&hello()), fingerprint(&DelegateRequest { timeout: seconds(5), ..hello() }));
        assert_ne!(fingerprint(&hello()), fingerprint(&DelegateRequest { text: "bye".into(), ..hello() }));
    }
}
