//! A terminal in two parts: lines that are final and scroll away, and below them a few that are redrawn.

use std::fmt::Write;

use console::{measure_text_width, truncate_str};

#[derive(Default)]
pub(super) struct Screen {
    /// How wide each redrawn line was when it was last drawn.
    widths: Vec<usize>,
}

impl Screen {
    /// What to write so that `done` is added and `live` replaces the redrawn lines. `live` must be shorter than the
    /// terminal, since the cursor cannot go back to a line that has scrolled away.
    pub(super) fn frame(&mut self, done: &[String], live: &[String], width: usize) -> String {
        let mut frame = String::from("\r");
        // A terminal that has been made narrower has folded the lines.
        let rows: usize = self.widths.drain(..).map(|drawn| drawn.div_ceil(width).max(1)).sum();
        if rows > 0 {
            let _ = write!(frame, "\x1b[{rows}A");
        }
        frame += "\x1b[J";
        for line in done {
            let _ = writeln!(frame, "{line}");
        }
        // Terminals disagree on how wide some characters are. With wrapping off, a line is one row regardless.
        frame += "\x1b[?7l";
        for line in live {
            let line = truncate_str(line, width, "…");
            self.widths.push(measure_text_width(&line));
            let _ = writeln!(frame, "{line}");
        }
        frame + "\x1b[?7h"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redraw_goes_back_over_lines_that_a_narrower_terminal_has_folded() {
        let mut screen = Screen::default();
        screen.frame(&["final".into()], &["語".repeat(15), String::new()], 80);
        assert!(screen.frame(&[], &[], 20).starts_with("\r\x1b[3A"));
    }
}
