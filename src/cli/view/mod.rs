//! The three ways to show a delegation's events: as JSON, as the answer alone, and live on a terminal.

mod live;
mod prose;
mod screen;
mod tree;

use std::io::{self, BufWriter, IsTerminal, Stdout, Write};

use super::output::{printable, write_json};
use crate::agents::a2a::wire::Embedded;
use crate::proto::{Event, part::Content};

pub(super) trait View {
    fn event(&mut self, event: &Event) -> io::Result<()>;
    /// Called when no event is waiting, and several times a second while none comes.
    fn flush(&mut self) -> io::Result<()>;
    /// Leaves the terminal to other output, until the next flush.
    fn pause(&mut self) -> io::Result<()> {
        self.flush()
    }
    /// The end of the main lane's text, if that is on the terminal where notes go too.
    fn seen(&self) -> &str {
        ""
    }
    /// No more events will come.
    fn finish(&mut self) -> io::Result<()> {
        self.flush()
    }
}

pub(super) fn for_stdout(json: bool) -> Box<dyn View> {
    let out = io::stdout();
    let terminal = out.is_terminal();
    if json {
        Box::new(Json { out: BufWriter::with_capacity(64 << 10, out), terminal })
    } else if terminal && !console::is_dumb() {
        Box::new(live::Live::new())
    } else {
        Box::new(Answer { out, terminal })
    }
}

struct Json {
    out: BufWriter<Stdout>,
    terminal: bool,
}

impl View for Json {
    fn event(&mut self, event: &Event) -> io::Result<()> {
        write_json(&mut self.out, event, self.terminal)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// Waits for the outcome, since an agent may rewrite its answer and a pipe cannot take text back.
struct Answer {
    out: Stdout,
    terminal: bool,
}

impl View for Answer {
    fn event(&mut self, event: &Event) -> io::Result<()> {
        let Some(outcome) = event.outcome() else { return Ok(()) };
        let text = &outcome.text;
        if text.is_empty() {
            // Some agents answer in structured data alone.
            let mut parts = outcome.artifacts.iter().flat_map(|artifact| &artifact.parts);
            return parts.try_for_each(|part| match &part.content {
                Some(Content::Data(json)) => write_json(&mut self.out, &Embedded(json), self.terminal),
                _ => Ok(()),
            });
        }
        let end = if text.ends_with('\n') { "" } else { "\n" };
        write!(self.out, "{}{end}", if self.terminal { printable(text) } else { text.into() })
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
