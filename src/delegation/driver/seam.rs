//! Where a subscription's snapshot meets its live events.
//!
//! The Python SDK stores an event before it hands it to subscribers, so a subscription that opens in between gets it
//! twice: in the snapshot, and live. Chunks have no ids, and an agent may well say the same thing again, so an echo
//! cannot be told from news. Only another snapshot can settle it.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use prost::Message as _;

use crate::proto::{Message, Part, State, Task, Update};

/// How far live events may lag behind the snapshot. It is the length of that SDK's queue.
const REACH: usize = 1024;

pub(super) struct Seam {
    /// Hashes of each artifact's last parts, and of the last messages.
    tails: HashMap<String, Vec<u64>>,
    messages: Vec<u64>,
    /// Chunks that match a stretch of one tail, short of its end, and the hashes of their parts.
    held: Vec<Update>,
    run: Vec<u64>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Crossing {
    /// The next event will tell.
    Wait,
    /// This is safe to take, and says nothing of what follows.
    Pass(Update),
    /// These are news, and so is all that follows.
    Clear(Vec<Update>),
    /// It may be an echo. What was held is dropped, since the next snapshot has it if it is not.
    Doubt,
}

impl Seam {
    pub(super) fn after(snapshot: &Task) -> Seam {
        let tail = |parts: &[Part]| parts[parts.len().saturating_sub(REACH)..].iter().map(hash_part).collect();
        let current = snapshot.status.iter().flat_map(|status| &status.message);
        Seam {
            tails: snapshot.artifacts.iter().map(|it| (it.artifact_id.clone(), tail(&it.parts))).collect(),
            messages: current.chain(snapshot.history.iter().rev().take(REACH)).map(hash_message).collect(),
            held: Vec::new(),
            run: Vec::new(),
        }
    }

    pub(super) fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    pub(super) fn cross(&mut self, update: Update) -> Crossing {
        let chunk = chunk_in(&update).filter(|(_, parts)| !parts.is_empty());
        if self.held.first().is_some_and(|first| chunk_in(first).map(|it| it.0) != chunk.map(|it| it.0)) {
            return Crossing::Doubt;
        }
        let Some((artifact_id, parts)) = chunk else {
            return match message_in(&update) {
                _ if update.state().is_some_and(State::is_settled) => Crossing::Clear(vec![update]),
                Some(message) if self.messages.contains(&hash_message(message)) => Crossing::Doubt,
                _ => Crossing::Pass(update),
            };
        };
        self.run.extend(parts.iter().map(hash_part));
        let tail = self.tails.get(artifact_id).map_or(&[][..], Vec::as_slice);
        self.held.push(update);
        if tail.ends_with(&self.run) {
            Crossing::Doubt
        } else if tail.windows(self.run.len()).any(|stretch| stretch == self.run) {
            Crossing::Wait
        } else {
            Crossing::Clear(std::mem::take(&mut self.held))
        }
    }
}

fn chunk_in(update: &Update) -> Option<(&str, &[Part])> {
    let Update::Artifact(update) = update else { return None };
    update.artifact.as_ref().map(|artifact| (&*artifact.artifact_id, &*artifact.parts))
}

fn message_in(update: &Update) -> Option<&Message> {
    match update {
        Update::Status(update) => update.status.as_ref()?.message.as_ref(),
        Update::Message(message) => Some(message),
        Update::Task(_) | Update::Artifact(_) => None,
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn hash_part(part: &Part) -> u64 {
    hash(part.encode_to_vec())
}

fn hash_message(message: &Message) -> u64 {
    hash((&message.message_id, message.parts.iter().map(hash_part).collect::<Vec<_>>()))
}
