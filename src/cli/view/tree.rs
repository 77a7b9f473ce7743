//! Tool calls and lanes, as a tree of rows. It has no I/O and no clock.

use std::collections::HashMap;
use std::time::SystemTime;

use console::{measure_text_width, style, truncate_str};

use super::prose::emphasised;
use crate::cli::output::{elapsed, one_line};
use crate::proto::{Channel, Lane, Outcome, State, Text, ToolCall, ToolResult};

/// The most bytes that are kept of anything that is shown on one row.
const EXCERPT: usize = 1024;
/// Deeper nodes are not indented further.
const INDENT_LIMIT: usize = 8;

/// What one drawing of the tree depends on.
#[derive(Clone, Copy)]
pub(super) struct Frame {
    pub(super) now: SystemTime,
    pub(super) spinner: char,
    pub(super) width: usize,
}

/// A tool call, or a lane. A lane takes the place of the call that spawned it.
struct Node {
    name: String,
    is_lane: bool,
    background: bool,
    state: State,
    start: SystemTime,
    end: Option<SystemTime>,
    /// A call's arguments, or the start of a lane's answer; why either failed, if it did.
    summary: String,
    /// The end of what a lane is saying now.
    latest: String,
    channel: Channel,
    children: Vec<usize>,
}

#[derive(Default)]
pub(super) struct Tree {
    nodes: Vec<Node>,
    /// The main lane's nodes that are not final yet.
    roots: Vec<usize>,
    lanes: HashMap<String, usize>,
    /// By the lane that made the call, and the call's id.
    calls: HashMap<(String, String), usize>,
}

impl Tree {
    fn add(&mut self, lane_id: &str, name: &str, start: SystemTime) -> usize {
        let index = self.nodes.len();
        self.nodes.push(Node {
            name: one_line(head(name)),
            is_lane: false,
            background: false,
            state: State::Working,
            start,
            end: None,
            summary: String::new(),
            latest: String::new(),
            channel: Channel::Unspecified,
            children: Vec::new(),
        });
        match self.lanes.get(lane_id) {
            Some(&lane) if self.nodes[lane].end.is_none() => self.nodes[lane].children.push(index),
            // A lane that has settled may have scrolled away.
            _ => self.roots.push(index),
        }
        index
    }

    pub(super) fn lane(&mut self, lane: &Lane, time: SystemTime) {
        let index = self.lanes.get(&lane.id).copied().unwrap_or_else(|| {
            let call = if lane.tool_call_id.is_empty() { &lane.id } else { &lane.tool_call_id };
            let key = (lane.parent_id.clone(), call.clone());
            let open_call = |&index: &usize| !self.nodes[index].is_lane && self.nodes[index].end.is_none();
            let index = self.calls.get(&key).copied().filter(open_call);
            let index = index.unwrap_or_else(|| self.add(&lane.parent_id, "sub-agent", time));
            self.nodes[index].summary.clear();
            self.calls.insert(key, index);
            self.lanes.insert(lane.id.clone(), index);
            index
        });
        let node = &mut self.nodes[index];
        if !lane.name.is_empty() {
            node.name = one_line(head(&lane.name));
        }
        (node.is_lane, node.background, node.state) = (true, lane.background, lane.state());
        node.end = node.state.is_settled().then_some(time);
    }

    pub(super) fn call(&mut self, lane_id: &str, call: &ToolCall, time: SystemTime) {
        let key = (lane_id.to_owned(), call.id.clone());
        // A nested delegation can arrive before its caller has reported the call.
        if !self.calls.get(&key).is_some_and(|&index| self.nodes[index].is_lane) {
            let index = self.add(lane_id, &call.name, time);
            self.nodes[index].summary = head(&call.arguments).to_owned();
            self.calls.insert(key, index);
        }
    }

    pub(super) fn result(&mut self, lane_id: &str, result: &ToolResult, time: SystemTime) {
        let known = self.calls.get(&(lane_id.to_owned(), result.id.clone())).copied();
        let index = known.unwrap_or_else(|| self.add(lane_id, &result.name, time));
        let node = &mut self.nodes[index];
        if !node.is_lane {
            (node.state, node.end) = (if result.is_error { State::Failed } else { State::Completed }, Some(time));
            if result.is_error && !result.result.is_empty() {
                node.summary = head(&result.result).to_owned();
            }
        }
    }

    pub(super) fn text(&mut self, lane_id: &str, text: &Text) {
        let Some(node) = self.lanes.get(lane_id).map(|&index| &mut self.nodes[index]) else { return };
        if text.channel() == Channel::Answer {
            if text.replace {
                node.summary.clear();
            }
            if node.summary.len() < EXCERPT {
                node.summary += head(&text.text);
            }
        }
        if !text.already_shown {
            if text.replace || node.channel != text.channel() {
                node.latest.clear();
            }
            node.channel = text.channel();
            node.latest += &text.text;
            node.latest.drain(..node.latest.ceil_char_boundary(node.latest.len().saturating_sub(EXCERPT)));
        }
    }

    pub(super) fn outcome(&mut self, lane_id: &str, outcome: &Outcome) {
        let why = outcome.error.as_ref().map_or(&outcome.question, |error| &error.message);
        if let Some(&index) = self.lanes.get(lane_id).filter(|_| !why.is_empty()) {
            self.nodes[index].summary = head(why).to_owned();
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.roots.is_empty()
    }

    /// Whether a node can change no more. A call with no result ends with its lane, but a lane can outlive its parent.
    fn is_final(&self, index: usize) -> bool {
        let node = &self.nodes[index];
        node.end.is_some() && node.children.iter().all(|&child| !self.nodes[child].is_lane || self.is_final(child))
    }

    pub(super) fn all_final(&self) -> bool {
        self.roots.iter().all(|&root| self.is_final(root))
    }

    /// Takes out the branches that can change no more, or all of them, and gives their rows.
    pub(super) fn take(&mut self, all: bool, frame: Frame) -> Vec<String> {
        let (taken, kept): (Vec<_>, _) = self.roots.iter().partition(|&&root| all || self.is_final(root));
        self.roots = kept;
        self.draw(&taken, true, Frame { spinner: '·', ..frame })
    }

    /// The rows of what is still changing, in at most `height` rows. Finished calls give way first.
    pub(super) fn rows(&self, frame: Frame, height: usize) -> Vec<String> {
        let mut rows = self.draw(&self.roots, true, frame);
        if rows.len() > height {
            rows = self.draw(&self.roots, false, frame);
        }
        if rows.len() > height {
            let hidden = rows.len() + 1 - height;
            rows.truncate(height.saturating_sub(1));
            rows.extend((height > 0).then(|| style(format!("… {hidden} more")).dim().to_string()));
        }
        rows
    }

    fn draw(&self, roots: &[usize], whole: bool, frame: Frame) -> Vec<String> {
        let mut rows = Vec::new();
        // Each entry is a node, the guides before its own row, and the guides before the rows below it.
        let mut pending: Vec<_> = roots.iter().rev().map(|&root| (root, String::new(), String::new())).collect();
        while let Some((index, lead, below)) = pending.pop() {
            let node = &self.nodes[index];
            let mut push = |lead: &str, row: String| {
                rows.push(truncate_str(&format!("{}{row}", style(lead).dim()), frame.width, "…").into_owned());
            };
            let room = frame.width.saturating_sub(measure_text_width(&below) + 3);
            let words = node.words(room).filter(|_| whole);
            push(&lead, node.row(frame));
            let children: Vec<_> = node.children.iter().filter(|&&child| whole || !self.is_final(child)).collect();
            if let Some(words) = words {
                push(&format!("{below}{}", if children.is_empty() { "   " } else { "│  " }), words);
            }
            for (from_last, &&child) in children.iter().rev().enumerate() {
                let (branch, guide) = if from_last == 0 { ("└─ ", "   ") } else { ("├─ ", "│  ") };
                let guide = if below.chars().count() < 3 * INDENT_LIMIT { guide } else { "" };
                pending.push((child, format!("{below}{branch}"), format!("{below}{guide}")));
            }
        }
        rows
    }
}

impl Node {
    fn row(&self, frame: Frame) -> String {
        let name = if self.is_lane { style(&self.name).bold() } else { style(&self.name) };
        let time = elapsed(self.start, self.end.unwrap_or(frame.now));
        let mut row = format!("{} {name} {}", mark(self.state, frame.spinner), style(time).dim());
        if self.background {
            row += &format!(" {}", style("background").magenta());
        }
        if self.is_lane && self.state.is_settled() && self.state != State::Completed {
            row += &format!(" {}", crate::cli::output::state(self.state));
        }
        if !self.is_lane && !matches!(self.summary.as_str(), "" | "{}") {
            row += &format!("  {}", style(one_line(&self.summary)).dim());
        }
        row
    }

    /// What a lane is saying, or how its answer begins once it has settled.
    fn words(&self, room: usize) -> Option<String> {
        let settled = self.end.is_some();
        let text = one_line(if settled { &self.summary } else { &self.latest });
        let text = if settled { text } else { tail(&text, room) };
        (self.is_lane && !text.is_empty()).then(|| match self.channel {
            Channel::Thinking if !settled => style(text).dim().italic().to_string(),
            _ if console::colors_enabled() => emphasised(&text),
            _ => text,
        })
    }
}

pub(super) fn mark(state: State, spinner: char) -> String {
    match state {
        State::Completed => style('✓').green(),
        State::Failed | State::Rejected => style('✗').red(),
        State::Canceled => style('■').yellow(),
        State::InputRequired | State::AuthRequired => style('?').yellow(),
        State::Unspecified | State::Submitted | State::Working => style(spinner).cyan(),
    }
    .to_string()
}

fn head(text: &str) -> &str {
    &text[..text.floor_char_boundary(EXCERPT)]
}

/// As much of the text's end as fits.
fn tail(text: &str, room: usize) -> String {
    if measure_text_width(text) <= room {
        return text.to_owned();
    }
    let mut width = 1;
    let fits = text.char_indices().rev().take_while(|(_, c)| {
        width += measure_text_width(c.encode_utf8(&mut [0; 4]));
        width <= room
    });
    format!("…{}", &text[fits.last().map_or(text.len(), |(start, _)| start)..])
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;

    fn at(seconds: u64) -> SystemTime {
        UNIX_EPOCH + Duration::from_secs(seconds)
    }

    fn frame(width: usize) -> Frame {
        Frame { now: at(9), spinner: '*', width }
    }

    fn lane(id: &str, parent: &str, state: State) -> Lane {
        Lane { id: id.into(), parent_id: parent.into(), name: id.into(), state: state.into(), ..Lane::default() }
    }

    fn call(id: &str) -> ToolCall {
        ToolCall { id: id.into(), name: id.into(), ..ToolCall::default() }
    }

    fn result(id: &str) -> ToolResult {
        ToolResult { id: id.into(), ..ToolResult::default() }
    }

    fn plain(rows: Vec<String>) -> Vec<String> {
        rows.iter().map(|row| console::strip_ansi_codes(row).into_owned()).collect()
    }

    #[test]
    fn a_lane_takes_the_place_of_its_call_and_outlives_its_result() {
        let mut tree = Tree::default();
        tree.call("", &call("a"), at(0));
        tree.lane(&lane("a", "", State::Working), at(1));
        tree.result("", &result("a"), at(1));
        tree.call("a", &call("grep"), at(2));
        tree.result("a", &result("grep"), at(4));
        tree.lane(&lane("b", "a", State::Working), at(5));
        tree.lane(&lane("a", "", State::Completed), at(6));
        assert!(tree.take(false, frame(80)).is_empty());
        assert_eq!(plain(tree.rows(frame(80), 9)), ["✓ a 6.0s", "├─ ✓ grep 2.0s", "└─ * b 4.0s"]);
        tree.lane(&lane("b", "a", State::Failed), at(7));
        assert_eq!(plain(tree.take(false, frame(80)))[2], "└─ ✗ b 2.0s failed");
        assert!(tree.is_empty());
    }

    #[test]
    fn rows_fit_any_terminal_and_carry_no_controls() {
        let mut tree = Tree::default();
        for id in (0..12).map(|number| format!("調査\x07{number}")) {
            tree.lane(&lane(&id, "", State::Working), at(0));
            tree.call(&id, &ToolCall { arguments: "\u{9b}2J\n".repeat(40), ..call("検索") }, at(1));
            tree.text(&id, &Text { text: "日本語\x1b]0;x\n".repeat(200), ..Text::default() });
        }
        for (width, height) in [(1, 0), (2, 1), (7, 3), (20, 30), (80, 100)] {
            let rows = plain(tree.rows(frame(width), height));
            assert!(rows.len() <= height && (height == 0 || !rows.is_empty()));
            assert!(rows.iter().all(|row| !row.contains(char::is_control)), "{rows:?}");
            assert!(rows.iter().all(|row| row.starts_with('…') || measure_text_width(row) <= width), "{rows:?}");
        }
    }
}
