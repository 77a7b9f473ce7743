//! What a chat window shows of a turn. Such a window can only append, and has one place for the answer and another for
//! all else. No I/O and no clock.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{DefaultHasher, Hasher};
use std::mem;

use super::attachments;
use crate::error::Error;
use crate::payload::{Payload, Slot};
use crate::proto::activity::Kind as Did;
use crate::proto::event::Kind;
use crate::proto::{Channel, Event, Lane, Outcome, Question, Text, ToolCall, ToolResult};
use crate::timeline::{is_interrupt, long_arguments};

/// The most progress that a lane holds back.
const MOST_HELD: usize = 64 << 10;
/// How much of the end of an answer is kept, to compare a rewrite with.
const TAIL: usize = 8 << 10;

pub(in crate::api) struct Shown {
    /// Empty for the main lane.
    pub(in crate::api) lane: String,
    pub(in crate::api) what: What,
}

pub(in crate::api) enum What {
    Prose(Prose),
    Call(ToolCall),
    /// Its `result` is text, and no longer JSON if it was a string.
    Result(ToolResult),
    /// A lane opened or settled, and why if it failed.
    Lane(Box<Lane>, String),
    /// The work waits until someone answers this elsewhere.
    Waiting(Box<Question>),
    /// The agent's verdict. Nothing follows it.
    End(Box<Ending>),
    /// The handoff broke. Nothing follows it.
    Broke {
        error: Error,
        is_unsent: bool,
    },
}

pub(in crate::api) struct Prose {
    pub(in crate::api) voice: Voice,
    /// Never empty.
    pub(in crate::api) text: String,
    /// It does not go on from the answer before it.
    pub(in crate::api) is_apart: bool,
    /// It has been shown as progress, and has turned out to be the answer.
    pub(in crate::api) is_repeat: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::api) enum Voice {
    Answer,
    Thinking,
    Progress,
}

pub(in crate::api) struct Ending {
    /// Without its text and artifacts, which have been shown.
    pub(in crate::api) outcome: Outcome,
    /// The tokens that the turn and its nested delegations have read, and written.
    pub(in crate::api) tokens: Option<(u64, u64)>,
}

impl Payload for Shown {
    // JSON is visited as text, since chat protocols carry it in strings.
    fn visit(&mut self, visit: &mut impl FnMut(Slot<'_>)) {
        match &mut self.what {
            What::Prose(Prose { text, .. })
            | What::Call(ToolCall { arguments: text, .. })
            | What::Result(ToolResult { result: text, .. }) => visit(Slot::Text(text)),
            _ => {}
        }
    }
}

#[derive(Default)]
pub(super) struct Fold {
    /// The answer is shown as it arrives. Otherwise it is shown once, at the end.
    is_live: bool,
    main: Strand,
    lanes: BTreeMap<String, Strand>,
    tokens: Option<(u64, u64)>,
    /// Some lane may be holding progress back.
    pub(super) is_holding: bool,
    pub(super) out: VecDeque<Shown>,
}

/// What is kept of one lane.
#[derive(Default)]
struct Strand {
    id: String,
    /// Progress, which is held back for a moment since it may be the answer or the question.
    held: String,
    /// The answer as far as it has been shown.
    shown: Trace,
    /// An answer that no longer begins with what was shown. It may change again, so it waits for the lane's end.
    rewritten: Option<String>,
    is_apart: bool,
    failure: String,
}

/// Enough of a text to know it again.
#[derive(Default)]
struct Trace {
    len: usize,
    hasher: DefaultHasher,
    /// The sum of its bytes but for white space, which is the same in any order.
    sum: u64,
    /// Its last [`TAIL`] bytes or more.
    tail: String,
}

impl Trace {
    fn push(&mut self, text: &str) {
        self.len += text.len();
        self.hasher.write(text.as_bytes());
        self.sum += sum_of(text);
        if text.len() > TAIL {
            self.tail.clear();
        } else if self.tail.len() > 2 * TAIL {
            let cut = self.tail.floor_char_boundary(self.tail.len() - TAIL);
            self.tail.drain(..cut);
        }
        self.tail.push_str(&text[text.floor_char_boundary(text.len().saturating_sub(TAIL))..]);
    }

    /// The rest of `text`, if that begins with this.
    fn rest_of<'a>(&self, text: &'a str) -> Option<&'a str> {
        let ((start, rest), mut hasher) = (text.split_at_checked(self.len)?, DefaultHasher::new());
        hasher.write(start.as_bytes());
        (hasher.finish() == self.hasher.finish()).then_some(rest)
    }
}

fn sum_of(text: &str) -> u64 {
    text.bytes().filter(|byte| !byte.is_ascii_whitespace()).map(u64::from).sum()
}

impl Fold {
    pub(super) fn new(is_live: bool) -> Fold {
        Fold { is_live, ..Fold::default() }
    }

    /// Gives the turn's own outcome back, for [`Fold::end`].
    pub(super) fn take(&mut self, event: Event) -> Option<Box<Outcome>> {
        let (in_main, out) = (event.lane_id.is_empty(), &mut self.out);
        let strand = match in_main {
            true => &mut self.main,
            false => {
                self.lanes.entry(event.lane_id).or_insert_with_key(|id| Strand { id: id.clone(), ..Strand::default() })
            }
        };
        for did in event.activities.into_iter().filter_map(|activity| activity.kind) {
            match did {
                Did::Text(text) => strand.text(text, self.is_live || !in_main, out),
                Did::ToolCall(call) => strand.show(What::Call(call), out),
                Did::ToolResult(ToolResult { id, name, result, is_error }) => {
                    let result = serde_json::from_str(&result).unwrap_or(result);
                    strand.show(What::Result(ToolResult { id, name, result, is_error }), out);
                }
            }
        }
        self.is_holding |= !strand.held.is_empty();
        match event.kind? {
            Kind::Lane(lane) => {
                if lane.state().is_settled() {
                    strand.settle(out);
                }
                let failure = mem::take(&mut strand.failure);
                strand.show(What::Lane(lane.into(), failure), out);
            }
            Kind::Question(question) => {
                strand.withhold(&question.question);
                strand.settle(out);
                strand.show(What::Waiting(question), out);
            }
            Kind::Outcome(outcome) => {
                if let Some(usage) = outcome.usage {
                    let (read, written) = self.tokens.get_or_insert_default();
                    *read += u64::from(usage.input_tokens);
                    *written += u64::from(usage.output_tokens);
                }
                if in_main {
                    return Some(outcome);
                }
                strand.failure = outcome.error.map(|error| error.message).unwrap_or_default();
            }
            _ => {}
        }
        None
    }

    /// Shows the progress that is held back.
    pub(super) fn release(&mut self) {
        self.is_holding = false;
        [&mut self.main].into_iter().chain(self.lanes.values_mut()).for_each(|strand| strand.release(&mut self.out));
    }

    /// The bytes of the main answer that wait for the end.
    pub(super) fn kept(&self) -> usize {
        self.main.rewritten.as_ref().map_or(0, String::len)
    }

    /// Shows the rest of the reply, and takes it out of `outcome`: the answer, its files and data, and the question.
    pub(super) fn end(&mut self, outcome: &mut Outcome, delegation_id: &str) {
        self.main.withhold(&outcome.question);
        self.release();
        self.main.settle(&mut self.out);
        let asks = outcome.state().is_question();
        outcome.artifacts.retain(|artifact| !(asks && is_interrupt(artifact)));
        let mut blocks = attachments::blocks(outcome, delegation_id);
        if !outcome.text.trim_end().ends_with(outcome.question.trim()) {
            blocks.push(outcome.question.clone());
        }
        // The person who says yes here sees nothing else of the calls.
        let arguments = outcome.input_request.as_ref().map(long_arguments).filter(|it| !it.is_empty());
        blocks.extend(arguments.map(|it| it.trim_start().to_owned()));
        let text = mem::take(&mut outcome.text);
        outcome.artifacts.clear();
        for block in (!self.is_live).then_some(text).into_iter().chain(blocks) {
            self.main.is_apart = true;
            self.main.say(block, false, &mut self.out);
        }
    }

    pub(super) fn ending(&self, outcome: Outcome) -> What {
        What::End(Box::new(Ending { outcome, tokens: self.tokens }))
    }
}

impl Strand {
    fn text(&mut self, text: Text, is_live: bool, out: &mut VecDeque<Shown>) {
        match text.channel() {
            Channel::Answer => {
                let is_repeat = text.already_shown && !self.withhold(&text.text);
                if is_live {
                    self.answer(text, is_repeat, out);
                }
            }
            // It was shown as the answer, and cannot be taken back.
            _ if text.already_shown && is_live => {}
            Channel::Thinking => self.prose(Voice::Thinking, text.text, false, out),
            _ if self.held.len() + text.text.len() > MOST_HELD => self.prose(Voice::Progress, text.text, false, out),
            _ => self.held += &text.text,
        }
    }

    fn answer(&mut self, Text { text, replace, already_shown, .. }: Text, is_repeat: bool, out: &mut VecDeque<Shown>) {
        if !replace {
            return match &mut self.rewritten {
                Some(rewritten) => rewritten.push_str(&text),
                None => self.say(text, is_repeat, out),
            };
        }
        self.rewritten = None;
        if let Some(rest) = self.shown.rest_of(&text) {
            self.say(rest.to_owned(), is_repeat, out);
        } else if text.is_empty()
            || (already_shown && self.shown.sum == sum_of(&text))
            || self.shown.tail.ends_with(text.as_str())
        {
            // What was shown was commentary, has only been put in order, or ends with the answer.
            (self.shown, self.is_apart) = (Trace::default(), text.is_empty());
            self.shown.push(&text);
        } else {
            self.rewritten = Some(text);
        }
    }

    /// Drops `text` from the end of the progress that is held back. False if it is not there.
    fn withhold(&mut self, text: &str) -> bool {
        let before = self.held.trim_end().strip_suffix(text.trim()).map(str::len).filter(|_| !text.is_empty());
        before.inspect(|len| self.held.truncate(*len)).is_some()
    }

    fn settle(&mut self, out: &mut VecDeque<Shown>) {
        if let Some(text) = self.rewritten.take() {
            (self.shown, self.is_apart) = (Trace::default(), true);
            self.say(text, false, out);
        }
    }

    fn say(&mut self, text: String, is_repeat: bool, out: &mut VecDeque<Shown>) {
        self.shown.push(&text);
        self.prose(Voice::Answer, text, is_repeat, out);
    }

    fn prose(&mut self, voice: Voice, text: String, is_repeat: bool, out: &mut VecDeque<Shown>) {
        if !text.is_empty() {
            let is_apart = voice == Voice::Answer && mem::take(&mut self.is_apart);
            self.show(What::Prose(Prose { voice, text, is_apart, is_repeat }), out);
        }
    }

    fn show(&mut self, what: What, out: &mut VecDeque<Shown>) {
        self.release(out);
        out.push_back(Shown { lane: self.id.clone(), what });
    }

    fn release(&mut self, out: &mut VecDeque<Shown>) {
        if !self.held.is_empty() {
            let text = mem::take(&mut self.held);
            self.prose(Voice::Progress, text, false, out);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::InputRequest;

    #[test]
    fn an_approval_shows_long_arguments_to_their_end() {
        let arguments = format!(r#"["{}","the last argument"]"#, "x".repeat(5000));
        let approvals = vec![ToolCall { name: "run".into(), arguments: arguments.clone(), ..ToolCall::default() }];
        let input_request = Some(InputRequest { approvals, ..InputRequest::default() });
        let mut fold = Fold::new(true);
        fold.end(&mut Outcome { question: "Approve run?".into(), input_request, ..Outcome::default() }, "id");
        let said = |shown: Shown| if let What::Prose(prose) = shown.what { prose.text } else { String::new() };
        let said: String = fold.out.into_iter().map(said).collect();
        assert!(said.starts_with("Approve run?") && said.ends_with(&arguments), "{said}");
    }
}
