//! A delegation on a terminal: the main lane's text as it comes, and under it whatever is still at work.

use std::io::{self, Write};
use std::time::{Duration, Instant, SystemTime};

use console::{Term, style};

use super::View;
use super::prose::Prose;
use super::screen::Screen;
use super::tree::{Frame, Tree, mark};
use crate::cli::artifacts::attachments;
use crate::cli::output::{self, elapsed, moment, one_line};
use crate::proto::{Channel, Event, Outcome, State, Text, activity, event::Kind};

const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];
const SPINNER_STEP_MS: u128 = 80;
/// The most bytes of text that are remembered, so that a question is not shown again.
const SAID: usize = 16 << 10;
/// The least time between two drawings.
const REDRAW: Duration = Duration::from_millis(25);

pub(super) struct Live {
    screen: Screen,
    prose: Prose,
    tree: Tree,
    /// Final lines that are not drawn yet.
    done: Vec<String>,
    /// What the last final line was part of. A blank line goes between blocks.
    block: Option<Block>,
    /// The end of the text that `prose` was given.
    said: String,
    agent: String,
    trace_id: String,
    start: Option<SystemTime>,
    /// The outcome's state and time.
    settled: Option<(State, SystemTime)>,
    /// Rows and columns.
    size: (usize, usize),
    opened: Instant,
    drawn: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq)]
enum Block {
    Text,
    Tree,
    Attachments,
    Summary,
}

impl Live {
    pub(super) fn new() -> Live {
        Live {
            screen: Screen::default(),
            prose: Prose::default(),
            tree: Tree::default(),
            done: Vec::new(),
            block: None,
            said: String::new(),
            agent: "agent".into(),
            trace_id: String::new(),
            start: None,
            settled: None,
            size: size(),
            opened: Instant::now(),
            drawn: None,
        }
    }

    fn frame(&self) -> Frame {
        let step = self.opened.elapsed().as_millis() / SPINNER_STEP_MS;
        Frame { now: SystemTime::now(), spinner: SPINNER[step as usize % SPINNER.len()], width: self.size.1 }
    }

    fn begin(&mut self, block: Block) {
        self.prose.close(&mut self.done);
        if self.block.replace(block).is_some_and(|last| last != block || block == Block::Text) {
            self.done.push(String::new());
        }
    }

    /// Makes the tree's finished branches final, or all of them.
    fn settle_tree(&mut self, all: bool) {
        let rows = self.tree.take(all, self.frame());
        if !rows.is_empty() {
            self.begin(Block::Tree);
            self.done.extend(rows);
        }
    }

    fn text(&mut self, text: &Text) {
        if text.already_shown {
            // The rest of the answer goes on from the status text that turned out to be its start.
            if self.prose.channel == Channel::Status && !text.text.is_empty() {
                self.prose.channel = text.channel();
            }
            return;
        }
        // A branch that ends in mid-sentence waits for the end of the row.
        if self.prose.open_row().is_none() {
            self.settle_tree(false);
        }
        let mut words = text.text.as_str();
        if self.block != Some(Block::Text) || self.prose.channel != text.channel() || text.replace {
            words = words.trim_start_matches(['\r', '\n']);
            if words.is_empty() && !text.replace {
                return;
            }
            self.begin(Block::Text);
            self.prose = Prose::default();
            self.prose.channel = text.channel();
            if text.replace {
                self.done.push(style("(the agent rewrote its answer)").dim().to_string());
            }
        }
        self.prose.push(words, self.size.1, &mut self.done);
        self.said += words;
        if self.said.len() > 2 * SAID {
            self.said.drain(..self.said.ceil_char_boundary(self.said.len() - SAID));
        }
    }

    fn outcome(&mut self, outcome: &Outcome, time: SystemTime) {
        self.prose.close(&mut self.done);
        self.settle_tree(false);
        for attachment in attachments(&outcome.artifacts) {
            self.begin(Block::Attachments);
            self.done.push(format!("{} {attachment}", style("attached").dim()));
        }
        self.settled = Some((outcome.state(), time));
    }

    fn summary(&self, frame: Frame) -> String {
        let (state, end) = self.settled.unwrap_or((State::Working, frame.now));
        let (name, time) = (style(&self.agent).bold(), style(elapsed(self.start.unwrap_or(end), end)).dim());
        format!("{} {name} {} {time}", mark(state, frame.spinner), output::state(state))
    }

    fn draw(&mut self, live: &[String]) -> io::Result<()> {
        let frame = self.screen.frame(&self.done, live, self.size.1);
        self.done.clear();
        self.drawn = Some(Instant::now());
        let mut out = io::stdout().lock();
        out.write_all(frame.as_bytes()).and_then(|()| out.flush())
    }
}

impl View for Live {
    fn event(&mut self, event: &Event) -> io::Result<()> {
        let (lane, time) = (event.lane_id.as_str(), moment(event.time));
        self.start.get_or_insert(time);
        match &event.kind {
            Some(Kind::Handoff(handoff)) if lane.is_empty() => {
                (self.agent, self.trace_id) = (one_line(&handoff.agent), one_line(&handoff.trace_id));
            }
            Some(Kind::Lane(lane)) => self.tree.lane(lane, time),
            _ => {}
        }
        for activity in event.activities.iter().filter_map(|activity| activity.kind.as_ref()) {
            match activity {
                activity::Kind::Text(text) if lane.is_empty() => self.text(text),
                activity::Kind::Text(text) => self.tree.text(lane, text),
                activity::Kind::ToolCall(call) => {
                    if lane.is_empty() {
                        self.prose.close(&mut self.done);
                    }
                    self.tree.call(lane, call, time);
                }
                activity::Kind::ToolResult(result) => self.tree.result(lane, result, time),
            }
        }
        match &event.kind {
            Some(Kind::Outcome(outcome)) if lane.is_empty() => self.outcome(outcome, time),
            Some(Kind::Outcome(outcome)) => self.tree.outcome(lane, outcome),
            _ => {}
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.drawn.is_some_and(|drawn| drawn.elapsed() < REDRAW) {
            return Ok(());
        }
        self.size = size();
        // The cursor rests on the last row.
        let (frame, height) = (self.frame(), self.size.0.saturating_sub(1).max(1));
        // Besides the tree there are the open row, the summary and two blank lines.
        let room = height.saturating_sub(4);
        // Branches keep their order while they work side by side, unless the room is needed.
        if self.prose.open_row().is_none() && (self.tree.all_final() || self.tree.rows(frame, room + 1).len() > room) {
            self.settle_tree(false);
        }
        let mut live: Vec<_> = self.prose.open_row().into_iter().collect();
        if !self.tree.is_empty() && room > 0 {
            live.extend(self.block.filter(|&block| block != Block::Tree).map(|_| String::new()));
            live.extend(self.tree.rows(frame, room));
        }
        if height > 2 && (self.block.is_some() || !live.is_empty()) {
            live.push(String::new());
        }
        live.push(self.summary(frame));
        live.truncate(height);
        self.draw(&live)
    }

    fn pause(&mut self) -> io::Result<()> {
        self.prose.close(&mut self.done);
        self.block = Some(Block::Summary);
        self.draw(&[])
    }

    fn seen(&self) -> &str {
        if console::user_attended_stderr() { &self.said } else { "" }
    }

    fn finish(&mut self) -> io::Result<()> {
        self.prose.close(&mut self.done);
        self.settle_tree(true);
        if self.settled.is_some() {
            self.begin(Block::Summary);
            let trace = if self.trace_id.is_empty() { String::new() } else { format!("  trace {}", self.trace_id) };
            self.done.push(format!("{}{}", self.summary(self.frame()), style(trace).dim()));
        }
        self.draw(&[])
    }
}

fn size() -> (usize, usize) {
    let (rows, columns) = Term::stdout().size();
    (rows.into(), usize::from(columns).max(2))
}
