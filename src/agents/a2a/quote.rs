//! Makes an agent's own words fit for an error message, and so for logs, spans and the journal.

use std::borrow::Cow;

use http::HeaderValue;
use percent_encoding::percent_decode_str;
use serde_json::Value;
use serde_json::value::RawValue;
use url::Url;

use crate::proto::Message;
use crate::proto::part::Content;

const MAX_QUOTE: usize = 500;
/// Hiding shorter values would garble ordinary words, and they are no secrets.
const MIN_SECRET: usize = 6;

/// What was sent to an agent in confidence. Agents echo such things, as in "invalid token abc".
pub(in crate::agents) struct Secrets(Vec<String>);

impl Secrets {
    pub(in crate::agents) fn new(headers: impl Iterator<Item = HeaderValue>, urls: &[Url]) -> Secrets {
        let mut secrets = Vec::new();
        for value in headers {
            for word in String::from_utf8_lossy(value.as_bytes()).split([' ', ';']) {
                // A cookie's value may be repeated without its name.
                secrets
                    .extend([word].into_iter().chain(word.split_once('=').map(|(_, value)| value)).map(String::from));
            }
        }
        for url in urls {
            let values = url.query().into_iter().flat_map(|query| query.split('&'));
            let values = values.map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value));
            for value in values.chain([url.password().unwrap_or(url.username())]) {
                secrets.extend([value.to_owned(), percent_decode_str(value).decode_utf8_lossy().into_owned()]);
            }
        }
        // Quoting a value escapes these characters, and leaves the pieces between them as they were.
        let pieces: Vec<_> = secrets.iter().flat_map(|secret| secret.split(['"', '\\'])).map(String::from).collect();
        secrets.extend(pieces);
        secrets.retain(|secret| secret.len() >= MIN_SECRET && !secret.eq_ignore_ascii_case("bearer"));
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Secrets(secrets)
    }

    pub(in crate::agents) fn hide(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "[secret]"))
    }

    pub(in crate::agents) fn hide_in_message(&self, message: &mut Message) {
        self.hide_in_json(&mut message.metadata);
        for part in &mut message.parts {
            self.hide_in_json(&mut part.metadata);
            match &mut part.content {
                Some(Content::Text(text) | Content::Url(text)) => *text = self.hide(text),
                Some(Content::Data(json)) => self.hide_in_json(json),
                _ => {}
            }
        }
    }

    /// Looks into every string, keys too. All else keeps its exact spelling, so no number or depth can stop it.
    fn hide_in_json(&self, json: &mut String) {
        let (mut hidden, mut rest) = (String::new(), json.as_str());
        while let Some((before, from)) = rest.find('"').map(|start| rest.split_at(start)) {
            let mut strings = serde_json::Deserializer::from_str(from).into_iter::<&RawValue>();
            let literal = strings.next().and_then(Result::ok).map_or(from, RawValue::get);
            hidden.extend([before, &self.hide_in_literal(literal)]);
            rest = &from[literal.len()..];
        }
        *json = hidden + rest;
    }

    fn hide_in_literal<'a>(&self, literal: &'a str) -> Cow<'a, str> {
        // One with half of a surrogate pair cannot be read, and is searched as it is spelled.
        let text = serde_json::from_str(literal).unwrap_or_else(|_| literal.to_owned());
        let hidden = self.hide(&text);
        if hidden == text { literal.into() } else { Value::from(hidden).to_string().into() }
    }

    /// One short line, with no secret, control character or web page in it.
    pub(in crate::agents) fn quote(&self, text: &str) -> String {
        let mut text = self.hide(&text[..text.floor_char_boundary(64 << 10)]);
        let lower = text.to_ascii_lowercase();
        let tag = ["<!doctype", "<html", "<head", "<body"].iter().filter_map(|tag| lower.find(tag)).min();
        if let Some(start) = if text.trim_start().starts_with('<') { Some(0) } else { tag } {
            text.replace_range(start.., "(an HTML page)");
        }
        let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
        let mut line = words.collect::<Vec<_>>().join(" ");
        if line.len() > MAX_QUOTE {
            line.replace_range(line.floor_char_boundary(MAX_QUOTE).., "…");
        }
        line
    }
}

/// Hides a token of letters and digits, and the pieces of it that are left when an agent shortens what it quotes.
pub(in crate::agents) fn without_token(text: &str, token: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric());
    let mut pieces: Vec<_> = words.filter(|word| word.len() >= MIN_SECRET && token.contains(word)).collect();
    pieces.sort_by_key(|piece| std::cmp::Reverse(piece.len()));
    [token].into_iter().chain(pieces).fold(text.to_owned(), |text, piece| text.replace(piece, "[secret]"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quote_is_one_short_line_with_no_secret_and_no_markup() {
        let url = "http://me:p%40ssword@a/?v=1&key=query-key".parse().unwrap();
        let secrets = Secrets::new([HeaderValue::from_static("Bearer header-token")].into_iter(), &[url]);
        let quoted = secrets.quote("bad\r\n\x1b Bearer header-token p@ssword query-key, v=1");
        assert_eq!(quoted, "bad Bearer [secret] [secret] [secret], v=1");
        assert_eq!(secrets.quote("upstream said: <HTML><b>no</b>"), "upstream said: (an HTML page)");
        let long = secrets.quote(&format!("{}header-token", "é".repeat(246)));
        assert!(long.ends_with("é[secret]") && secrets.quote(&"é".repeat(9999)).len() < 510);
    }

    #[test]
    fn a_secret_is_hidden_in_the_metadata_of_a_part() {
        let secrets = Secrets::new([HeaderValue::from_static("Bearer header-token")].into_iter(), &[]);
        let part = crate::proto::Part { metadata: r#"{"sent":"header-token"}"#.into(), ..Default::default() };
        let mut message = Message { parts: vec![part], ..Message::default() };
        secrets.hide_in_message(&mut message);
        assert_eq!(message.parts[0].metadata, r#"{"sent":"[secret]"}"#);
    }

    #[test]
    fn a_secret_is_hidden_in_json_that_cannot_be_read_as_values() {
        let secrets = Secrets::new([HeaderValue::from_static("Bearer header-token")].into_iter(), &[]);
        let mut json =
            r#"{"n": 1e400, "header-token": ["\"\u0068eader-token", "\ud800header-token", "\u0061"]}"#.to_owned();
        secrets.hide_in_json(&mut json);
        assert_eq!(json, r#"{"n": 1e400, "[secret]": ["\"[secret]", "\"\\ud800[secret]\"", "\u0061"]}"#);
    }
}
