//! What a task held before this turn, so that none of it is reported as this turn's.

use std::collections::{HashMap, HashSet};

use prost_types::Timestamp;

use super::fingerprint::{fingerprint, message_fingerprint};
use super::object::Object;
use super::usage;
use crate::proto::{Artifact, Part, State, Task, TaskStatus, Usage};

#[derive(Default)]
pub(super) struct Earlier {
    /// The state, time and message fingerprint of its last status. None if the task could not be had.
    status: Option<(State, Option<Timestamp>, Option<u64>)>,
    messages: HashSet<u64>,
    artifacts: HashMap<String, EarlierArtifact>,
    /// This turn has had a snapshot before the agent took it up.
    has_had_snapshot: bool,
    pub(super) usage: Option<Usage>,
}

struct EarlierArtifact {
    part_count: usize,
    parts: u64,
    /// The fingerprint of its name and description.
    title: u64,
}

fn title(artifact: &Artifact) -> u64 {
    fingerprint(&artifact.name, &[Part::text(&*artifact.description)])
}

impl Earlier {
    pub(super) fn of(task: &Task) -> Self {
        let status = task.status.clone().unwrap_or_default();
        let mut earlier = Earlier {
            status: Some((status.state(), status.timestamp, status.message.as_ref().map(message_fingerprint))),
            messages: task.history.iter().chain(&status.message).map(message_fingerprint).collect(),
            artifacts: HashMap::new(),
            has_had_snapshot: false,
            usage: usage::reported(&Object::of(&task.metadata)),
        };
        task.artifacts.iter().for_each(|artifact| earlier.add_artifact(artifact));
        earlier
    }

    pub(super) fn is_known(&self) -> bool {
        self.status.is_some()
    }

    /// Whether this is still the earlier turn's last status. The Python SDK moves its message into the history.
    pub(super) fn has_status(&self, status: &TaskStatus) -> bool {
        self.status.is_some_and(|(state, time, message)| {
            state == status.state()
                && time.zip(status.timestamp).is_none_or(|(then, now)| then == now)
                && status.message.as_ref().is_none_or(|now| message == Some(message_fingerprint(now)))
        })
    }

    pub(super) fn has_message(&self, fingerprint: u64) -> bool {
        self.messages.contains(&fingerprint)
    }

    pub(super) fn add_artifact(&mut self, artifact: &Artifact) {
        let id = artifact.artifact_id.clone();
        self.artifacts.entry(id).or_insert_with(|| EarlierArtifact {
            part_count: artifact.parts.len(),
            parts: fingerprint("", &artifact.parts),
            title: title(artifact),
        });
    }

    pub(super) fn has_artifact(&self, artifact: &Artifact) -> bool {
        self.artifacts.contains_key(&artifact.artifact_id)
    }

    /// True the first time that it is asked.
    pub(super) fn is_first_snapshot(&mut self) -> bool {
        !std::mem::replace(&mut self.has_had_snapshot, true)
    }

    /// This turn has written the artifact afresh.
    pub(super) fn forget_artifact(&mut self, id: &str) {
        if !self.artifacts.is_empty() {
            self.artifacts.remove(id);
        }
    }

    /// The parts of a snapshot's artifact that this turn gave it.
    pub(super) fn new_parts<'a>(&self, artifact: &'a Artifact) -> &'a [Part] {
        let rest = self.artifacts.get(&artifact.artifact_id).and_then(|earlier| {
            let (start, rest) = artifact.parts.split_at_checked(earlier.part_count)?;
            let is_retitled = rest.is_empty() && title(artifact) != earlier.title;
            (fingerprint("", start) == earlier.parts && !is_retitled).then_some(rest)
        });
        rest.unwrap_or(&artifact.parts)
    }
}
