//! All that is not the answer, as one text: thinking, progress, tool activity and sub-agents. No I/O.

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::api::chat::{Prose, Shown, Voice, What};

/// How much is shown of a tool's name, arguments or result.
const EXCERPT: usize = 400;
/// Sub-agents speak at once, so each is shown a line at a time. A line of this many bytes is shown unfinished.
const LINE: usize = 400;

#[derive(Default)]
pub(super) struct Reasoning {
    /// The voice in which the main lane was speaking, if nothing has come since.
    voice: Option<Voice>,
    is_in_line: bool,
    lanes: BTreeMap<String, SubAgent>,
}

#[derive(Default)]
struct SubAgent {
    name: String,
    voice: Option<Voice>,
    unfinished: String,
}

impl Reasoning {
    /// The text that `shown` adds, which may be none.
    pub(super) fn add(&mut self, Shown { lane, what }: Shown) -> String {
        let mut out = String::new();
        let line = match what {
            What::Prose(Prose { voice, text, .. }) if lane.is_empty() => {
                let breaks_line = self.voice.replace(voice) != Some(voice) && self.is_in_line;
                self.is_in_line = !text.ends_with('\n');
                return if breaks_line { format!("\n{text}") } else { text };
            }
            What::Prose(Prose { is_repeat: true, .. }) => return out,
            What::Prose(Prose { voice, text, is_apart, .. }) => {
                if self.lanes.entry(lane.clone()).or_default().voice.replace(voice) != Some(voice) || is_apart {
                    self.finish_line(&lane, &mut out);
                }
                let unfinished = &mut self.lanes.entry(lane.clone()).or_default().unfinished;
                unfinished.push_str(&text);
                let too_long = || (unfinished.len() > LINE).then(|| unfinished.rfind(' ').unwrap_or(unfinished.len()));
                let Some(end) = unfinished.rfind('\n').or_else(too_long) else { return out };
                let rest = unfinished[end..].trim_start().to_owned();
                unfinished.truncate(end);
                let whole = std::mem::replace(unfinished, rest);
                self.write(&lane, &whole, &mut out);
                return out;
            }
            What::Call(call) => format!("Calling {} {}", excerpt(&call.name), excerpt(&call.arguments)),
            What::Result(result) => {
                let ending = if result.is_error { "failed" } else { "returned" };
                format!("{} {ending} {}", excerpt(&result.name), excerpt(&result.result))
            }
            What::Lane(sub_agent, failure) => {
                self.lanes.entry(lane.clone()).or_default().name = excerpt(&sub_agent.name);
                let state = if sub_agent.state().is_settled() { sub_agent.state().label() } else { "started" };
                format!("{state} {}", excerpt(&failure))
            }
            What::Waiting(question) => {
                format!("Waiting for an answer to question {}: {}", question.id, question.question)
            }
            What::End(_) | What::Broke { .. } => return out,
        };
        self.finish_line(&lane, &mut out);
        self.write(&lane, &line, &mut out);
        out
    }

    /// The lines that sub-agents have left unfinished.
    pub(super) fn finish(&mut self) -> String {
        let mut out = String::new();
        self.lanes.keys().cloned().collect::<Vec<_>>().iter().for_each(|lane| self.finish_line(lane, &mut out));
        out
    }

    fn finish_line(&mut self, lane: &str, out: &mut String) {
        let line = self.lanes.get_mut(lane).map(|sub_agent| std::mem::take(&mut sub_agent.unfinished));
        self.write(lane, &line.unwrap_or_default(), out);
    }

    fn write(&mut self, lane: &str, text: &str, out: &mut String) {
        if text.trim().is_empty() {
            return;
        }
        out.extend(std::mem::take(&mut self.is_in_line).then_some('\n'));
        self.voice = None;
        if let Some(SubAgent { name, .. }) = self.lanes.get(lane) {
            _ = write!(out, "[{}] ", if name.is_empty() { "sub-agent" } else { name });
        }
        out.extend([text.trim_end(), "\n"]);
    }
}

fn excerpt(text: &str) -> String {
    let (start, rest) = text.split_at(text.floor_char_boundary(EXCERPT));
    start.replace(['\n', '\r'], " ") + if rest.is_empty() { "" } else { "…" }
}
