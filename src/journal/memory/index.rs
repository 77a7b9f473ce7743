//! The ways to a delegation in memory: by its id, by its place in a listing, and by its task or its context.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::hash::BuildHasher;
use std::ops::Bound;
use std::sync::Arc;

use bytes::Bytes;

use super::entry::Entry;
use crate::journal::{Filter, Position};

#[derive(Default)]
pub(super) struct Index {
    by_id: HashMap<Box<str>, Filed>,
    by_position: BTreeMap<Position, Arc<Entry>>,
    /// By the hash of a task's or a context's id. Each turn of a conversation looks for the others.
    by_conversation: HashMap<u64, Vec<Arc<Entry>>>,
    pub(super) tombstones: HashMap<Box<str>, Bytes>,
}

struct Filed {
    entry: Arc<Entry>,
    /// Its keys in `by_conversation`.
    keys: [Option<u64>; 2],
}

impl Index {
    pub(super) fn get(&self, id: &str) -> Option<&Arc<Entry>> {
        self.by_id.get(id).map(|filed| &filed.entry)
    }

    pub(super) fn insert(&mut self, entry: &Arc<Entry>) {
        self.by_id.insert(entry.position.id.as_str().into(), Filed { entry: entry.clone(), keys: [None; 2] });
        self.by_position.insert(entry.position.clone(), entry.clone());
    }

    /// Files a delegation under its task and its context, in place of those that it had. Either may be empty.
    pub(super) fn set_conversation(&mut self, id: &str, task_id: &str, context_id: &str) {
        let keys = [self.key(task_id), self.key(context_id).filter(|_| context_id != task_id)];
        let Some(Filed { entry, keys: earlier }) = self.by_id.get_mut(id) else { return };
        for key in earlier.iter().flatten().filter(|key| !keys.contains(&Some(**key))) {
            unfile(&mut self.by_conversation, *key, entry);
        }
        for key in keys.iter().flatten().filter(|key| !earlier.contains(&Some(**key))) {
            self.by_conversation.entry(*key).or_insert_with(|| Vec::with_capacity(1)).push(entry.clone());
        }
        *earlier = keys;
    }

    pub(super) fn remove(&mut self, position: &Position) {
        let Some(Filed { entry, keys }) = self.by_id.remove(&*position.id) else { return };
        keys.into_iter().flatten().for_each(|key| unfile(&mut self.by_conversation, key, &entry));
        self.by_position.remove(position);
    }

    /// Newest first.
    pub(super) fn older_than(&self, before: Option<&Position>) -> impl Iterator<Item = &Arc<Entry>> {
        let older = self.by_position.range((Bound::Unbounded, before.map_or(Bound::Unbounded, Bound::Excluded)));
        older.rev().map(|(_, entry)| entry)
    }

    /// The same, but at most `most`, and without many that `filter` cannot match.
    pub(super) fn candidates(&self, filter: &Filter, before: Option<&Position>, most: usize) -> Vec<Arc<Entry>> {
        let Some(key) = self.key(&filter.task_id).or_else(|| self.key(&filter.context_id)) else {
            return self.older_than(before).take(most).cloned().collect();
        };
        let turns = self.by_conversation.get(&key).into_iter().flatten();
        let mut turns: Vec<_> = turns.filter(|turn| before.is_none_or(|before| turn.position < *before)).collect();
        turns.sort_by_key(|turn| Reverse(&turn.position));
        turns.into_iter().take(most).cloned().collect()
    }

    fn key(&self, id: &str) -> Option<u64> {
        (!id.is_empty()).then(|| self.by_conversation.hasher().hash_one(id))
    }
}

fn unfile(by_conversation: &mut HashMap<u64, Vec<Arc<Entry>>>, key: u64, entry: &Arc<Entry>) {
    let Some(turns) = by_conversation.get_mut(&key) else { return };
    turns.retain(|turn| !Arc::ptr_eq(turn, entry));
    if turns.is_empty() {
        by_conversation.remove(&key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(index: &mut Index, micros: i64, task_id: &str, context_id: &str) -> Position {
        let position = Position { micros, id: micros.to_string() };
        index.insert(&Arc::new(Entry {
            position: position.clone(),
            kept: Default::default(),
            changed: Default::default(),
        }));
        index.set_conversation(&position.id, task_id, context_id);
        position
    }

    #[test]
    fn a_conversation_gives_only_its_own_turns_and_leaves_nothing_behind() {
        let mut index = Index::default();
        let all = [(3, "t", "c"), (1, "c", "c"), (2, "", "other"), (4, "", "c")];
        let all = all.map(|(micros, task_id, context_id)| add(&mut index, micros, task_id, context_id));
        index.set_conversation("4", "u", "other");
        let turns = |before, most| {
            let found = index.candidates(&Filter { context_id: "c".into(), ..Filter::default() }, before, most);
            found.iter().map(|turn| turn.position.micros).collect::<Vec<_>>()
        };
        assert_eq!([turns(None, 9), turns(None, 1), turns(Some(&all[0]), 9)], [vec![3, 1], vec![3], vec![1]]);
        all.iter().for_each(|position| index.remove(position));
        assert!(index.by_conversation.is_empty() && index.by_position.is_empty());
    }
}
