//! Reads large rows only once the budget has room for them.

use std::sync::Arc;

use crate::error::Result;
pub(crate) use crate::memory::UNCLAIMED;
use crate::memory::{Budget, COPIES, Claim, Purpose};
use crate::payload::{Collector, Field, Rope, Shaped};
use crate::proto::Event;

/// A large row is written and read in pieces of this size.
pub(crate) const PIECE: usize = 1 << 20;

/// The most that a read claims beyond its row, for the pieces that are held twice while it is decoded.
const MARGIN: usize = 8 << 20;

/// What came of a read that was given some room.
#[derive(Clone, Debug)]
pub(crate) enum Loaded<T> {
    Whole(T),
    /// It has this many bytes, and the room was too little.
    Needs(usize),
}

impl<T> Loaded<T> {
    pub(crate) fn map<U>(self, change: impl FnOnce(T) -> U) -> Loaded<U> {
        match self {
            Loaded::Whole(value) => Loaded::Whole(change(value)),
            Loaded::Needs(bytes) => Loaded::Needs(bytes),
        }
    }
}

impl<T: Default> Default for Loaded<T> {
    fn default() -> Self {
        Loaded::Whole(T::default())
    }
}

/// Calls `load` with more room until it has enough. The claim is there if that took one.
pub(crate) async fn within_budget<T, F: Future<Output = Result<Loaded<T>>>>(
    budget: &Budget,
    load: impl Fn(usize) -> F,
) -> Result<(T, Option<Arc<Claim>>)> {
    growing(budget, load, |_, size| size).await
}

/// The same for a page of events. A batch may say its text four times and is held with one copy, so it is first given
/// only the room that the largest answer takes.
pub(crate) async fn events_within_budget<T, F: Future<Output = Result<Loaded<T>>>>(
    budget: &Budget,
    load: impl Fn(usize) -> F,
) -> Result<(T, Option<Arc<Claim>>)> {
    growing(budget, load, |room, size| size.min((2 * room).max(budget.most_for_one() / COPIES + PIECE))).await
}

/// `next_room` is given the room that was too little, and the size of the row.
async fn growing<T, F: Future<Output = Result<Loaded<T>>>>(
    budget: &Budget,
    load: impl Fn(usize) -> F,
    next_room: impl Fn(usize, usize) -> usize,
) -> Result<(T, Option<Arc<Claim>>)> {
    let (mut room, mut claim) = (UNCLAIMED, None);
    loop {
        match load(room).await? {
            Loaded::Whole(value) => return Ok((value, claim)),
            Loaded::Needs(size) => {
                room = next_room(room, size);
                let with_margin = room + (room / 2).min(MARGIN);
                claim.get_or_insert_with(|| Arc::new(budget.claim())).grow(Purpose::Reply, with_margin).await?;
            }
        }
    }
}

/// A large batch of events that is being read in pieces.
pub(crate) struct LargeBatch {
    collector: Collector,
    size: usize,
    room: usize,
}

impl LargeBatch {
    pub(crate) fn new(size: usize, room: usize) -> LargeBatch {
        LargeBatch { collector: Collector::new(|_| Field::Message(Event::field)), size, room }
    }

    /// Where the next piece begins. `None` once it is whole, and when there is no room to go on.
    pub(crate) fn next_piece(&self) -> Option<usize> {
        let has_room = self.room > UNCLAIMED && self.collector.footprint() <= self.room;
        Some(self.collector.given()).filter(|at| has_room && *at < self.size)
    }

    pub(crate) fn push(&mut self, piece: &[u8]) {
        self.collector.push(piece);
    }

    pub(crate) fn finish(self) -> Loaded<Rope> {
        if self.collector.given() < self.size {
            Loaded::Needs(self.size)
        } else {
            Loaded::Whole(self.collector.finish())
        }
    }
}
