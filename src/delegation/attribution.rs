//! Whom work is for: its end user and its labels, and how they reach the agent and the work below it.
//!
//! They travel in W3C baggage, so that they pass through an agent to a gateway that cannot see the parent.

use std::collections::BTreeMap;

use http::{HeaderMap, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::value::to_raw_value;

use super::Parent;
use super::token::{BAGGAGE, BAGGAGE_SIZE, edit, members};
use crate::caller::Caller;
use crate::error::{Error, Reason, Result, quoted};
use crate::proto::{DelegateRequest, Delegation};
use crate::telemetry::refused;

pub(crate) const USER_BYTES: usize = 256;
const MOST_LABELS: usize = 16;
const KEY_BYTES: usize = 64;
const VALUE_BYTES: usize = 256;

const USER: &str = "baton.user";
const LABEL: &str = "baton.label.";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_').remove(b'@').remove(b':');

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Attribution {
    pub(crate) user: String,
    pub(crate) labels: BTreeMap<String, String>,
}

fn is_text(text: &str, bytes: usize) -> bool {
    text.len() <= bytes && !text.contains(char::is_control)
}

fn is_label(key: &str, value: &str) -> bool {
    let is_plain = key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
    (1..=KEY_BYTES).contains(&key.len()) && is_plain && is_text(value, VALUE_BYTES) && !value.contains(',')
}

/// The user that a caller names, or that its token does.
pub(crate) fn user_named(caller: &Caller, named: &str) -> Result<String> {
    if !is_text(named, USER_BYTES) {
        let message = format!("`user` is at most {USER_BYTES} bytes, with no control character");
        return Err(Error::new(Reason::InvalidRequest, message));
    }
    match &caller.user {
        own if own.is_empty() => Ok(named.to_owned()),
        own if named.is_empty() || named == own => Ok(own.clone()),
        _ => Err(refused(
            caller,
            Error::new(Reason::PermissionDenied, "the token names the user, so `user` cannot name another"),
        )),
    }
}

impl Attribution {
    /// What the request and its caller's token say.
    pub(crate) fn of(caller: &Caller, request: &DelegateRequest) -> Result<Attribution> {
        let invalid = |message| Err(Error::new(Reason::InvalidRequest, message));
        if request.labels.len() > MOST_LABELS {
            return invalid(format!("there are more than {MOST_LABELS} `labels`"));
        }
        if let Some((key, _)) = request.labels.iter().find(|(key, value)| !is_label(key, value)) {
            return invalid(format!(
                "label {}: a key is 1 to {KEY_BYTES} of a-z, A-Z, 0-9, `_`, `-` and `.`, and a value is at most \
                 {VALUE_BYTES} bytes with no comma or control character",
                quoted(key)
            ));
        }
        Ok(Attribution { user: user_named(caller, &request.user)?, labels: request.labels.clone() })
    }

    /// Takes what it lacks from the parent, or else from the request's baggage.
    pub(crate) fn inherit(&mut self, parent: Option<&Parent>, headers: &HeaderMap) {
        let above = match parent {
            Some(Parent { lineage, .. }) => Attribution { user: lineage.user.clone(), labels: lineage.labels.clone() },
            None => Attribution::in_baggage(headers),
        };
        self.fill_from(above);
    }

    pub(crate) fn fill_from(&mut self, other: Attribution) {
        if self.user.is_empty() {
            self.user = other.user;
        }
        for (key, value) in other.labels {
            if self.labels.len() < MOST_LABELS {
                self.labels.entry(key).or_insert(value);
            }
        }
    }

    fn in_baggage(headers: &HeaderMap) -> Attribution {
        let mut found = Attribution::default();
        for (key, value) in members(headers).filter(|member| is_ours(member)).filter_map(pair) {
            let value = percent_decode_str(value).decode_utf8_lossy();
            match key.strip_prefix(LABEL) {
                Some(key) if is_label(key, &value) => _ = found.labels.insert(key.to_owned(), value.into()),
                None if is_text(&value, USER_BYTES) => found.user = value.into(),
                _ => {}
            }
        }
        found
    }
}

fn pair(member: &str) -> Option<(&str, &str)> {
    member.split(';').next()?.split_once('=').map(|(key, value)| (key.trim(), value.trim()))
}

fn is_ours(member: &str) -> bool {
    pair(member).is_some_and(|(key, _)| key == USER || key.starts_with(LABEL))
}

/// Puts the user and the labels in the baggage, after the parent token and in place of any that the caller wrote.
pub(super) fn put_in_baggage(delegation: &Delegation, headers: &mut HeaderMap) {
    if delegation.user.is_empty() && delegation.labels.is_empty() && !members(headers).any(is_ours) {
        return;
    }
    let member = |key: &str, name: &str, value: &str| format!("{key}{name}={}", utf8_percent_encode(value, ESCAPED));
    let user = (!delegation.user.is_empty()).then(|| member(USER, "", &delegation.user));
    let labels = delegation.labels.iter().map(|(key, value)| member(LABEL, key, value));
    let mut others = members(headers).filter(|member| !is_ours(member)).map(str::to_owned);
    let mut baggage = String::new();
    for member in others.next().into_iter().chain(user).chain(labels).chain(others) {
        if baggage.len() + member.len() < BAGGAGE_SIZE {
            baggage.extend([if baggage.is_empty() { "" } else { "," }, &member]);
        }
    }
    if let Ok(mut value) = HeaderValue::try_from(baggage) {
        value.set_sensitive(true);
        headers.insert(BAGGAGE, value);
    }
}

/// The JSON object `metadata`, with this user in place of any that the caller wrote.
pub(super) fn put_in_metadata(user: &str, metadata: String) -> String {
    // An escape may spell the key too.
    if user.is_empty() && !metadata.contains(USER) && !metadata.contains("\\u") {
        return metadata;
    }
    edit(&metadata, |object| {
        object.remove(USER);
        object.extend(to_raw_value(user).ok().filter(|_| !user.is_empty()).map(|user| (USER.to_owned(), user)));
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_agent_is_told_the_real_user_and_work_below_it_reads_that_back() {
        let labels = BTreeMap::from([("team".to_owned(), "a b=c".to_owned())]);
        let delegation = Delegation { user: "é;x".into(), labels: labels.clone(), ..Delegation::default() };
        let mut headers = HeaderMap::new();
        headers.insert(BAGGAGE, HeaderValue::from_static("baton.parent=t, baton.user = forged,own=1"));
        put_in_baggage(&delegation, &mut headers);
        assert_eq!(headers[BAGGAGE], "baton.parent=t,baton.user=%C3%A9%3Bx,baton.label.team=a%20b%3Dc,own=1");
        assert_eq!(Attribution::in_baggage(&headers), Attribution { user: "é;x".into(), labels });
        assert_eq!(put_in_metadata("", r#"{"baton.\u0075ser":"forged","a":1}"#.into()), r#"{"a":1}"#);
        assert_eq!(put_in_metadata("u", r#"{"baton.user":"forged"}"#.into()), r#"{"baton.user":"u"}"#);
    }
}
