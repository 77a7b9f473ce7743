//! Pairs each tool result with its call.

use std::collections::{HashMap, VecDeque};

use super::clip;
use super::fingerprint::of_json;
use crate::proto::{ToolCall, ToolResult};

/// How many calls are remembered. The result of an older one is reported without its call.
const REMEMBERED: usize = 8192;

/// The latest tool calls. Each has a serial number, counted from the turn's first.
#[derive(Default)]
pub(super) struct Calls {
    recent: VecDeque<Call>,
    forgotten: usize,
    size: usize,
    /// Sub-agents number their calls by themselves, so an id is unique only within its lane.
    by_id: HashMap<(usize, String), usize>,
    latest_with_id: HashMap<String, usize>,
    /// The calls of each lane and tool, oldest first, for results that have no id.
    by_name: HashMap<(usize, String), VecDeque<usize>>,
}

pub(super) struct Call {
    pub(super) lane: usize,
    id: String,
    name: String,
    /// What a lane that it spawns is called.
    pub(super) lane_name: String,
    is_open: bool,
    arguments: Reported,
    result: Reported,
}

/// The fingerprint of some JSON, if the agent gave any.
#[derive(Clone, Copy)]
struct Reported(Option<u64>);

impl Reported {
    fn of(json: &str) -> Self {
        Reported((!matches!(json, "" | "{}")).then(|| of_json(json)))
    }

    fn differs_from(self, other: Reported) -> bool {
        self.0.zip(other.0).is_some_and(|(ours, theirs)| ours != theirs)
    }
}

/// What a result turned out to be.
#[derive(PartialEq)]
pub(super) enum Pairing {
    Paired,
    Repeated,
    /// No call of it is known.
    Unannounced,
}

impl Call {
    /// The indexes have further copies.
    fn size(&self) -> usize {
        size_of::<Call>() + self.id.len() + self.name.len() + self.lane_name.len()
    }
}

impl Calls {
    pub(super) fn size(&self) -> usize {
        self.size
    }

    /// The latest call with this id, in any lane.
    pub(super) fn find(&self, id: &str) -> Option<&Call> {
        self.get(*self.latest_with_id.get(clip(id))?)
    }

    /// Takes a call, and gives it an id if it has none. False if it repeats one that is known. Some agents use an id
    /// again once its call has ended, so that counts as a repeat only in an event that `restates`.
    pub(super) fn begin(&mut self, lane: usize, call: &mut ToolCall, sub_agent: Option<&str>, restates: bool) -> bool {
        let serial = self.forgotten + self.recent.len();
        if call.id.is_empty() {
            call.id = format!("baton-call-{}", serial + 1);
        }
        let (id, name) = (clip(&call.id).to_owned(), clip(&call.name).to_owned());
        let known = self.by_id.get(&(lane, id.clone())).and_then(|&serial| self.get(serial));
        let arguments = Reported::of(&call.arguments);
        let is_alike = |known: &Call| known.name == name && !known.arguments.differs_from(arguments);
        if known.is_some_and(|known| is_alike(known) && (known.is_open || restates)) {
            return false;
        }
        self.by_id.insert((lane, id.clone()), serial);
        self.latest_with_id.insert(id.clone(), serial);
        self.by_name.entry((lane, name.clone())).or_default().push_back(serial);
        let lane_name = sub_agent.map_or(&*name, clip).to_owned();
        let call = Call { lane, id, name, lane_name, is_open: true, arguments, result: Reported(None) };
        self.size += call.size();
        self.recent.push_back(call);
        if self.recent.len() > REMEMBERED {
            self.forget_oldest();
        }
        true
    }

    /// Takes a result, and fills in the id or name that it lacks.
    pub(super) fn end(&mut self, lane: usize, result: &mut ToolResult) -> Pairing {
        let serial = if result.id.is_empty() {
            self.oldest_open(lane, clip(&result.name))
        } else {
            let id = clip(&result.id);
            let elsewhere = || self.latest_with_id.get(id).filter(|_| self.find(id).is_some_and(|call| call.is_open));
            self.by_id.get(&(lane, id.to_owned())).or_else(elsewhere).copied()
        };
        let Some(call) = serial.and_then(|serial| self.recent.get_mut(serial.checked_sub(self.forgotten)?)) else {
            return Pairing::Unannounced;
        };
        for (field, known) in [(&mut result.id, &call.id), (&mut result.name, &call.name)] {
            if field.is_empty() {
                field.clone_from(known);
            }
        }
        // A tool that takes long may report that it has begun, and later what came of it.
        let reported = Reported::of(&result.result);
        let has_changed = call.result.differs_from(reported);
        call.result = Reported(reported.0.or(call.result.0));
        if std::mem::take(&mut call.is_open) || has_changed { Pairing::Paired } else { Pairing::Repeated }
    }

    fn get(&self, serial: usize) -> Option<&Call> {
        self.recent.get(serial.checked_sub(self.forgotten)?)
    }

    fn oldest_open(&mut self, lane: usize, name: &str) -> Option<usize> {
        let key = (lane, name.to_owned());
        loop {
            let serial = self.by_name.get_mut(&key)?.pop_front()?;
            if self.get(serial).is_some_and(|call| call.is_open) {
                return Some(serial);
            }
        }
    }

    fn forget_oldest(&mut self) {
        let Some(oldest) = self.recent.pop_front() else { return };
        self.size -= oldest.size();
        let Call { lane, id, name, .. } = oldest;
        let serial = self.forgotten;
        self.forgotten += 1;
        if self.latest_with_id.get(&id) == Some(&serial) {
            self.latest_with_id.remove(&id);
        }
        let (by_id, by_name) = ((lane, id), (lane, name));
        if self.by_id.get(&by_id) == Some(&serial) {
            self.by_id.remove(&by_id);
        }
        if let Some(queue) = self.by_name.get_mut(&by_name) {
            queue.pop_front_if(|first| *first == serial);
            if queue.is_empty() {
                self.by_name.remove(&by_name);
            }
        }
    }
}
