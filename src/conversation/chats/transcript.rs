//! The messages that a chat front end sends: their digest, and the one request that they become. No I/O.

use std::mem;

use aws_lc_rs::digest::{Context, SHA256};
use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::Serialize;

use crate::proto::part::Content;
use crate::proto::{DelegateRequest, Part};

const YES: &[&str] = &["y", "yes", "yes please", "approve", "approved", "i approve", "yes approve", "yes approved"];
const NO: &[&str] = &["n", "no", "no thanks", "deny", "denied", "reject", "rejected", "no deny", "no denied"];
/// How many bytes of a reply are gathered before they are hashed.
const HASHED_AT_ONCE: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Speaker {
    System,
    User,
    Assistant,
    Tool,
}

/// One message of a chat.
#[derive(Debug, PartialEq)]
pub(crate) struct Said {
    pub(crate) speaker: Speaker,
    pub(crate) parts: Vec<Part>,
}

/// A chat's messages, cut after the assistant's last one.
#[derive(Debug, Default)]
pub(crate) struct Transcript {
    pub(super) earlier: Vec<Said>,
    pub(super) new: Vec<Said>,
}

impl Transcript {
    pub(crate) fn new(mut messages: Vec<Said>) -> Transcript {
        messages.iter_mut().for_each(|said| said.parts.retain(|part| part.as_text() != Some("")));
        let last_reply = messages.iter().rposition(|said| said.speaker == Speaker::Assistant);
        let new = messages.split_off(last_reply.map_or(0, |index| index + 1));
        Transcript { earlier: messages, new }
    }

    /// Whether the user has said anything since the assistant's last message.
    pub(crate) fn has_news(&self) -> bool {
        self.new.iter().any(|said| said.speaker == Speaker::User && !said.parts.is_empty())
    }

    /// `Some` if all that is new is a yes or a no that cannot be mistaken.
    pub(super) fn verdict(&self) -> Option<bool> {
        let [Said { speaker: Speaker::User, parts }] = &self.new[..] else { return None };
        let [part] = &parts[..] else { return None };
        verdict_in(part.as_text()?)
    }

    /// Writes the new messages into `request`, after the earlier ones if the agent `lacks_earlier`.
    pub(crate) fn write(self, request: &mut DelegateRequest, lacks_earlier: bool) {
        #[derive(Serialize)]
        struct Line {
            role: Speaker,
            content: String,
        }
        let (new, other): (Vec<_>, Vec<_>) = self.new.into_iter().partition(|said| said.speaker == Speaker::User);
        let (mut lines, mut earlier_files) = (String::new(), Vec::new());
        for Said { speaker, parts } in self.earlier.into_iter().filter(|_| lacks_earlier).chain(other) {
            let content = parts.iter().filter_map(Part::as_text).collect::<Vec<_>>().join("\n\n");
            earlier_files.extend(parts.into_iter().filter(|part| part.as_text().is_none()));
            if !content.is_empty() {
                // As JSON, so that no message can pass for two, or for another speaker's.
                lines += &serde_json::to_string(&Line { role: speaker, content }).unwrap_or_default();
                lines.push('\n');
            }
        }
        if !lines.is_empty() {
            request.text = format!("The conversation so far:\n{lines}\nThe user's new message:");
        }
        let mut rest = Vec::new();
        for mut part in new.into_iter().flat_map(|said| said.parts) {
            match &mut part.content {
                Some(Content::Text(text)) if rest.is_empty() && request.text.is_empty() => {
                    request.text = mem::take(text)
                }
                Some(Content::Text(text)) if rest.is_empty() => request.text.extend(["\n\n", text.as_str()]),
                _ => rest.push(part),
            }
        }
        request.parts.extend(earlier_files.into_iter().chain(rest));
    }
}

/// `Some` for a yes or a no that cannot be mistaken. "Yes?" and "yes, but" are neither.
pub(crate) fn verdict_in(text: &str) -> Option<bool> {
    let text = Some(text.trim()).filter(|text| text.len() < 32)?.trim_end_matches(['.', '!']).replace(',', " ");
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
    [(YES, true), (NO, false)].into_iter().find_map(|(known, verdict)| known.contains(&&*words).then_some(verdict))
}

/// Stands for a series of fields and messages. No two series have the same.
#[derive(Clone)]
pub(super) struct Digest(Context);

impl Digest {
    pub(super) fn of(fields: &[&str]) -> Digest {
        let mut digest = Digest(Context::new(&SHA256));
        fields.iter().for_each(|field| digest.add(b'f', field.as_bytes()));
        digest
    }

    fn add(&mut self, kind: u8, bytes: &[u8]) {
        self.0.update(&[kind]);
        self.0.update(&(bytes.len() as u64).to_le_bytes());
        self.0.update(bytes);
    }

    pub(super) fn add_messages(&mut self, messages: &[Said]) {
        for Said { speaker, parts } in messages {
            if *speaker == Speaker::Assistant {
                let mut reply = Reply::default();
                parts.iter().filter_map(Part::as_text).for_each(|text| reply.push(text));
                self.add_reply(reply);
                continue;
            }
            self.add(b'm', &[*speaker as u8]);
            for content in parts.iter().filter_map(|part| part.content.as_ref()) {
                match content {
                    Content::Text(text) => self.add(b't', text.as_bytes()),
                    Content::Raw(bytes) => self.add(b'r', bytes),
                    Content::Url(url) => self.add(b'u', url.as_bytes()),
                    Content::Data(json) => self.add(b'd', json.as_bytes()),
                }
            }
        }
    }

    pub(super) fn add_reply(&mut self, Reply { mut hashed, gathered }: Reply) {
        hashed.update(&gathered);
        self.add(b'a', hashed.finish().as_ref());
    }

    /// The key of an entry of this kind.
    pub(super) fn key(&self, kind: &str) -> String {
        format!("{kind}/{}", BASE64_URL_SAFE_NO_PAD.encode(self.0.clone().finish()))
    }
}

/// The digest of an assistant's message, taken as it is written. White space does not count, since front ends trim it.
pub(super) struct Reply {
    hashed: Context,
    gathered: Vec<u8>,
}

impl Default for Reply {
    fn default() -> Reply {
        Reply { hashed: Context::new(&SHA256), gathered: Vec::new() }
    }
}

impl Reply {
    pub(super) fn push(&mut self, text: &str) {
        for piece in text.as_bytes().chunks(HASHED_AT_ONCE) {
            self.gathered.extend(piece.iter().filter(|byte| !byte.is_ascii_whitespace()));
            if self.gathered.len() >= HASHED_AT_ONCE {
                self.hashed.update(&self.gathered);
                self.gathered.clear();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn said(speaker: Speaker, text: &str) -> Said {
        Said { speaker, parts: vec![Part::text(text)] }
    }

    fn key(messages: &[Said]) -> String {
        let mut digest = Digest::of(&[]);
        digest.add_messages(messages);
        digest.key("")
    }

    #[test]
    fn only_a_plain_yes_or_no_is_a_verdict() {
        for (text, verdict) in [(" Yes. ", true), ("yes, please!", true), ("APPROVE", true), ("No, thanks", false)] {
            assert_eq!(verdict_in(text), Some(verdict), "{text}");
        }
        for text in ["", "yes?", "yes, but only web-2", "no problem", "not approved", "yesterday", "ok", "yes no"] {
            assert_eq!(verdict_in(text), None, "{text}");
        }
    }

    #[test]
    fn a_reply_has_one_digest_however_it_is_cut_or_trimmed() {
        let (mut digest, mut reply) = (Digest::of(&[]), Reply::default());
        (0..200).for_each(|_| reply.push("word "));
        digest.add_reply(reply);
        assert_eq!(digest.key(""), key(&[said(Speaker::Assistant, "word ".repeat(200).trim())]));
    }

    #[test]
    fn the_same_letters_in_other_messages_have_another_digest() {
        let whole = key(&[said(Speaker::User, "ab")]);
        assert_ne!(whole, key(&[said(Speaker::User, "a"), said(Speaker::User, "b")]));
        assert_ne!(whole, key(&[said(Speaker::System, "ab")]));
        assert_ne!(Digest::of(&["ab", "c"]).key(""), Digest::of(&["a", "bc"]).key(""));
    }
}
