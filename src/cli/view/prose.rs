//! The main lane's text, wrapped into rows as it arrives, with a light touch of Markdown.

use std::mem;

use console::{measure_text_width, style};

use crate::cli::output::printable;
use crate::proto::Channel;

/// Characters of no width never fill a row, so its bytes are limited too.
const ROW_BYTES: usize = 4096;

#[derive(Default)]
pub(super) struct Prose {
    pub(super) channel: Channel,
    /// The row being written, and its width.
    row: String,
    width: usize,
    /// Inside a fenced block of code.
    fenced: bool,
}

impl Prose {
    /// Adds text, and puts the rows that it fills in `done`.
    pub(super) fn push(&mut self, text: &str, columns: usize, done: &mut Vec<String>) {
        for c in printable(text).chars() {
            match c {
                '\n' => self.end_row(done),
                '\t' => (0..4).for_each(|_| self.add(' ', columns, done)),
                _ => self.add(c, columns, done),
            }
        }
    }

    fn add(&mut self, c: char, columns: usize, done: &mut Vec<String>) {
        let width = if c.is_ascii() { 1 } else { measure_text_width(c.encode_utf8(&mut [0; 4])) };
        if self.width + width > columns || self.row.len() > ROW_BYTES {
            if c == ' ' {
                return self.end_row(done);
            }
            // The last word moves down, unless that would leave the row half empty.
            let space = self.row.rfind(' ').filter(|&space| measure_text_width(&self.row[..space]) >= columns / 2);
            let word = space.map(|space| self.row.split_off(space + 1)).unwrap_or_default();
            self.end_row(done);
            (self.width, self.row) = (measure_text_width(&word), word);
        }
        self.row.push(c);
        self.width += width;
    }

    fn end_row(&mut self, done: &mut Vec<String>) {
        done.push(self.painted());
        self.fenced ^= mem::take(&mut self.row).trim_start().starts_with("```");
        self.width = 0;
    }

    /// Ends the row being written, if there is one.
    pub(super) fn close(&mut self, done: &mut Vec<String>) {
        if !self.row.is_empty() {
            self.end_row(done);
        }
    }

    /// The row being written, if there is one.
    pub(super) fn open_row(&self) -> Option<String> {
        (!self.row.is_empty()).then(|| self.painted())
    }

    fn painted(&self) -> String {
        let row = self.row.trim_end();
        let heading = row.starts_with('#') && row.trim_start_matches('#').starts_with(' ');
        match self.channel {
            _ if row.is_empty() => String::new(),
            Channel::Thinking => style(row).dim().italic().to_string(),
            _ if self.fenced || !console::colors_enabled() => row.to_owned(),
            _ if heading => style(row.trim_start_matches(['#', ' '])).bold().underlined().to_string(),
            _ => emphasised(row),
        }
    }
}

/// Styles `**bold**` and `` `code` ``. A mark inside a word, or with no partner in the row, stays as it is.
pub(super) fn emphasised(row: &str) -> String {
    let (mut painted, mut rest) = (String::new(), row);
    while let Some(start) = rest.find(['`', '*']) {
        let (before, marked) = rest.split_at(start);
        painted += before;
        let mark = if marked.starts_with('`') { "`" } else { "**" };
        let span = marked.strip_prefix(mark).and_then(|inside| inside.split_once(mark));
        let in_word = before.ends_with(char::is_alphanumeric);
        rest = match span.filter(|(inside, _)| !in_word && !inside.is_empty() && inside.trim() == *inside) {
            Some((inside, after)) => {
                painted += &if mark == "`" { style(inside).cyan() } else { style(inside).bold() }.to_string();
                after
            }
            None => {
                painted += &marked[..1];
                &marked[1..]
            }
        };
    }
    painted + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(pieces: impl IntoIterator<Item = String>, columns: usize) -> Vec<String> {
        let (mut prose, mut done) = (Prose::default(), Vec::new());
        pieces.into_iter().for_each(|piece| prose.push(&piece, columns, &mut done));
        prose.close(&mut done);
        done
    }

    #[test]
    fn rows_fit_and_lose_nothing_however_the_text_is_split() {
        let text = "one two three 日本語のテキストです four\n\nsupercalifragilistic five";
        for columns in 2..30 {
            let whole = rows([text.to_owned()], columns);
            assert_eq!(rows(text.chars().map(String::from), columns), whole);
            assert!(whole.iter().all(|row| measure_text_width(row) <= columns), "{whole:?}");
            assert_eq!(whole.concat().replace(' ', ""), text.replace([' ', '\n'], ""));
        }
    }

    #[test]
    fn marks_that_are_not_markdown_stay() {
        let plain = |row| console::strip_ansi_codes(&emphasised(row)).into_owned();
        assert_eq!(plain("2**3 + 4**5 * `x"), "2**3 + 4**5 * `x");
        assert_eq!(plain("a **b** `c`"), "a b c");
    }
}
