//! Writing for people and for pipes. Text from an agent or a gateway passes through [`printable`] or [`one_line`] on
//! its way to a terminal.

use std::borrow::Cow;
use std::fmt::{Display, Write as _};
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, SystemTime};

use console::{Alignment, Term, measure_text_width, pad_str, style, truncate_str};
use prost_types::Timestamp;
use serde::Serialize;

use super::exit::Failure;
use crate::proto::{Delegation, QuestionState, State};

/// Whether a terminal would obey the character instead of showing it. Direction overrides count: they reorder a line.
fn is_command(c: char) -> bool {
    (c.is_control() && c != '\n' && c != '\t') || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The text, with nothing that a terminal would obey. Each character is judged alone, so a control sequence that is
/// split over two events does not get through either.
pub(super) fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_command) {
        return Cow::Borrowed(text);
    }
    text.chars().filter(|&c| c != '\r').map(|c| if is_command(c) { '\u{fffd}' } else { c }).collect()
}

/// The text as one printable line.
pub(super) fn one_line(text: &str) -> String {
    printable(text).split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The text as one word of a command that a person can paste into a shell.
pub(super) fn shell_word(text: &str) -> String {
    let plain = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:@".contains(c));
    if plain { text.to_owned() } else { format!("'{}'", printable(text).replace('\'', r"'\''")) }
}

/// Writes a line to standard output.
pub(super) fn say(line: impl Display) -> Result<(), Failure> {
    writeln!(io::stdout(), "{line}").map_err(Failure::of_output)
}

/// Writes a line to standard error, if it is still open.
pub(super) fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Writes a value to standard output as one line of JSON.
pub(super) fn say_json(value: &impl Serialize) -> Result<(), Failure> {
    let mut out = io::stdout().lock();
    let terminal = out.is_terminal();
    write_json(&mut out, value, terminal).map_err(Failure::of_output)
}

pub(super) fn write_json(out: &mut impl Write, value: &impl Serialize, terminal: bool) -> io::Result<()> {
    if terminal {
        // JSON lets DEL and the C1 controls stand unescaped in a string.
        let mut escaped = String::new();
        for c in serde_json::to_string(value)?.chars() {
            let _ = if is_command(c) { write!(escaped, "\\u{:04x}", u32::from(c)) } else { escaped.write_char(c) };
        }
        out.write_all(escaped.as_bytes())?;
    } else {
        serde_json::to_writer(&mut *out, value)?;
    }
    out.write_all(b"\n")
}

/// Writes aligned columns. On a terminal, the last one is cut to fit.
pub(super) fn say_table<const N: usize>(header: [&str; N], rows: Vec<[String; N]>) -> Result<(), Failure> {
    say_columns(header.map(String::from).into(), rows.into_iter().map(Vec::from).collect())
}

/// The same, for columns that the command line chooses.
pub(super) fn say_columns(header: Vec<String>, rows: Vec<Vec<String>>) -> Result<(), Failure> {
    let header: Vec<_> = header.iter().map(|title| style(title).dim().to_string()).collect();
    let (columns, rows) = (0..header.len(), [header].into_iter().chain(rows).collect::<Vec<_>>());
    let width =
        |column| rows.iter().filter_map(|row| row.get(column)).map(|cell: &String| measure_text_width(cell)).max();
    let widths: Vec<_> = columns.map(|column: usize| width(column).unwrap_or(0)).collect();
    let before_last: usize = widths.iter().rev().skip(1).map(|width| width + 2).sum();
    let limit = Term::stdout().size_checked().map_or(usize::MAX, |(_, columns)| (before_last + 16).max(columns.into()));
    rows.iter().try_for_each(|row| {
        let cells = row.iter().zip(&widths).map(|(cell, &width)| pad_str(cell, width, Alignment::Left, None));
        say(truncate_str(cells.collect::<Vec<_>>().join("  ").trim_end(), limit, "…"))
    })
}

/// A state's name, in its colour.
pub(super) fn state(state: State) -> String {
    let label = style(state.label());
    match state {
        State::Completed => label.green(),
        State::Failed | State::Rejected => label.red(),
        State::Canceled | State::InputRequired | State::AuthRequired => label.yellow(),
        State::Unspecified | State::Submitted | State::Working => label.cyan(),
    }
    .to_string()
}

/// A delegation's state, or what has become of its question.
pub(super) fn standing(delegation: &Delegation) -> String {
    match (delegation.state(), delegation.question_state()) {
        (now, QuestionState::Open) if !now.is_settled() => style("waiting").yellow().to_string(),
        (now, _) if !now.is_question() => state(now),
        (_, QuestionState::Answered) => style("answered").green().to_string(),
        (_, QuestionState::Withdrawn) => style("withdrawn").dim().to_string(),
        (_, QuestionState::Expired) => style("expired").red().to_string(),
        (now, QuestionState::Open | QuestionState::Unspecified) => state(now),
    }
}

/// The moment that a timestamp names, or now if there is none.
pub(super) fn moment(time: Option<Timestamp>) -> SystemTime {
    time.and_then(|time| time.try_into().ok()).unwrap_or_else(SystemTime::now)
}

/// The time between two moments, in few characters.
pub(super) fn elapsed(start: SystemTime, end: SystemTime) -> String {
    let time = end.duration_since(start).unwrap_or(Duration::ZERO);
    match time.as_secs() {
        0 => format!("{}ms", time.as_millis()),
        1..60 => format!("{:.1}s", time.as_secs_f32()),
        seconds @ 60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ 3600..86400 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d{:02}h", seconds / 86400, seconds / 3600 % 24),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_a_terminal_obeys_is_printable() {
        assert_eq!(printable("a\x1b[2J\u{9b}b\x07\u{202e}\r\n\tc"), "a\u{fffd}[2J\u{fffd}b\u{fffd}\u{fffd}\n\tc");
    }

    #[test]
    fn json_for_a_terminal_escapes_controls_and_means_the_same() {
        let (text, mut out) = ("\u{9b}2J\x7f\x1b", Vec::new());
        write_json(&mut out, &text, true).unwrap();
        assert_eq!(out, b"\"\\u009b2J\\u007f\\u001b\"\n");
        assert_eq!(serde_json::from_slice::<String>(&out).unwrap(), text);
    }

    #[test]
    fn an_agents_id_stays_one_word_in_a_shell() {
        assert_eq!(shell_word("task-1"), "task-1");
        assert_eq!(shell_word("it's $HOME"), r"'it'\''s $HOME'");
    }
}
