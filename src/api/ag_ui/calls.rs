//! The ids of tool calls. A client needs them unique within its thread, and an agent's are so only within one lane of
//! one turn. An agent's id is kept wherever it is free.

use std::collections::{HashSet, VecDeque};

use crate::timeline::fingerprint;

/// How many ids are remembered, and how many calls may be without a result.
const MOST: usize = 8192;
const LONGEST: usize = 256;

/// The calls in a run's input.
#[derive(Default)]
pub(super) struct Earlier {
    /// The fingerprints of their ids.
    all: HashSet<u64>,
    unanswered: HashSet<u64>,
}

impl Earlier {
    pub(super) fn new(called: Vec<String>, answered: &HashSet<String>) -> Earlier {
        let fingerprint_of = |id: &String| fingerprint(id, &[]);
        let unanswered = called.iter().filter(|id| !answered.contains(*id)).map(fingerprint_of).collect();
        Earlier { all: called.iter().map(fingerprint_of).collect(), unanswered }
    }
}

/// A call that has no result yet.
pub(super) struct Open {
    pub(super) lane: String,
    /// The fingerprint of the agent's id.
    own: u64,
    pub(super) id: String,
}

pub(super) struct Calls {
    taken: HashSet<u64>,
    /// The calls that the interrupted run left open. Their results belong to this one.
    resumed: HashSet<u64>,
    open: VecDeque<Open>,
}

impl Calls {
    pub(super) fn new(earlier: Earlier, resumes: bool) -> Calls {
        let resumed = if resumes { earlier.unanswered } else { HashSet::new() };
        Calls { taken: earlier.all, resumed, open: VecDeque::new() }
    }

    /// Opens a call. Gives its id, or `None` if the client has the call already. `spare` is an id that nothing else has.
    pub(super) fn begin(&mut self, lane: &str, id: &str, spare: String) -> Option<String> {
        let own = fingerprint(id, &[]);
        let is_resumed = lane.is_empty() && self.resumed.remove(&own);
        let is_free = (1..=LONGEST).contains(&id.len()) && self.taken.len() < MOST && self.taken.insert(own);
        let id = if is_resumed || is_free { id.to_owned() } else { spare };
        self.open.push_back(Open { lane: lane.to_owned(), own, id: id.clone() });
        (!is_resumed).then_some(id)
    }

    /// The id of an open call.
    pub(super) fn find(&self, lane: &str, id: &str) -> Option<&str> {
        self.position(lane, id).map(|index| self.open[index].id.as_str())
    }

    pub(super) fn end(&mut self, lane: &str, id: &str) -> Option<Open> {
        self.open.remove(self.position(lane, id)?)
    }

    /// Takes the oldest open call if there are too many, or if `all` are to go.
    pub(super) fn give_up(&mut self, all: bool) -> Option<Open> {
        if all || self.open.len() > MOST { self.open.pop_front() } else { None }
    }

    fn position(&self, lane: &str, id: &str) -> Option<usize> {
        let own = fingerprint(id, &[]);
        self.open.iter().rposition(|open| open.own == own && open.lane == lane)
    }
}
