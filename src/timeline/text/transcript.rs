//! What a series of messages adds up to, when some are deltas and some restate the ones before.

use super::restatement::{Evidence, is_blank, restated};

/// The text of a series of messages. A run is the stretch since the last tool activity.
#[derive(Default)]
pub(super) struct Transcript {
    text: String,
    /// Where each message begins in `text`.
    starts: Vec<usize>,
    run_start: usize,
    previous_run_start: usize,
    last_id: String,
    last_came_in_pieces: bool,
    last_grew: bool,
}

impl Transcript {
    /// Takes a message's text, and returns the part of it that is new. A `whole` text is known to be no delta.
    pub(super) fn add<'a>(&mut self, id: &str, text: &'a str, whole: bool) -> &'a str {
        let last_start = self.starts.last().copied().filter(|&start| start >= self.run_start);
        let same_id = last_start.is_some() && !id.is_empty() && id == self.last_id;
        let restatement = last_start.and_then(|last_start| {
            let evidence = match () {
                () if same_id && self.last_grew => Evidence::Growing,
                () if whole => Evidence::Whole,
                () if same_id => Evidence::SameId,
                () if self.last_came_in_pieces => Evidence::Pieces,
                () => Evidence::None,
            };
            let of_run = || restated(self.run(), text, if whole { Evidence::Whole } else { Evidence::Pieces });
            // In a stream of tokens, one that begins like the last is just the next token.
            let stands_alone = whole || same_id || last_start == self.run_start || !self.flows_at(last_start);
            let of_last = || restated(&self.text[last_start..], text, evidence).filter(|_| stands_alone);
            if last_start > self.run_start { of_run().or_else(of_last) } else { of_last() }
        });
        let new = &text[restatement.unwrap_or(0)..];
        let goes_on = same_id || restatement.is_some();
        if !goes_on && !new.is_empty() {
            self.starts.push(self.text.len());
        }
        (self.last_came_in_pieces, self.last_grew) = (goes_on, restatement.is_some());
        self.last_id.clear();
        self.last_id.push_str(id);
        self.text.push_str(new);
        new
    }

    pub(super) fn end_run(&mut self) {
        if !is_blank(self.run()) {
            self.previous_run_start = self.run_start;
        }
        self.run_start = self.text.len();
    }

    pub(super) fn text(&self) -> &str {
        &self.text
    }

    pub(super) fn run(&self) -> &str {
        &self.text[self.run_start..]
    }

    /// The last message. If it is a token, the tokens that lead up to it count as one message with it.
    pub(super) fn last_message(&self) -> &str {
        let run_start = if is_blank(self.run()) { self.previous_run_start } else { self.run_start };
        let starts = &self.starts[self.starts.partition_point(|&start| start <= run_start)..];
        let are_tokens = starts.iter().any(|&start| self.flows_at(start));
        &self.text[starts.last().copied().filter(|_| !are_tokens).unwrap_or(run_start)..]
    }

    /// Where a restatement of the text from `from` on is likely to begin.
    pub(super) fn openings(&self, from: usize) -> impl Iterator<Item = usize> {
        const RECENT: usize = 16;
        let recent = self.starts[self.starts.len().saturating_sub(RECENT)..].iter().copied();
        [from, self.previous_run_start, self.run_start].into_iter().chain(recent).filter(move |&start| start >= from)
    }

    /// Whether a message ends here, but for white space.
    pub(super) fn ends_message(&self, at: usize) -> bool {
        let next = self.starts.get(self.starts.partition_point(|&start| start < at));
        is_blank(&self.text[at..next.copied().unwrap_or(self.text.len())])
    }

    /// Where the message that holds this place begins.
    pub(super) fn message_start(&self, at: usize) -> usize {
        self.starts[..self.starts.partition_point(|&start| start <= at)].last().copied().unwrap_or(0)
    }

    /// Whether a space joins the messages that meet here, as it does tokens.
    fn flows_at(&self, start: usize) -> bool {
        self.text[..start].ends_with(' ') || self.text[start..].starts_with(' ')
    }
}
