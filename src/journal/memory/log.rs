//! One delegation's events, encoded, in chunks that can be dropped from the front.

use std::collections::VecDeque;
use std::mem;

use bytes::Bytes;
use tokio::time::Instant;

use crate::error::Result;
use crate::journal::batch::{self, Batch, PAGE_BYTES, Run};

/// The room of the open chunk. It is sealed a little short of this, so that the next token seldom outgrows it.
const CHUNK_BYTES: usize = 4096;
const SEAL_BYTES: usize = CHUNK_BYTES - 512;
/// A batch of this size is shared with its writer and not copied. A smaller one may have much unused room.
const SHARED_BYTES: usize = 1 << 20;

/// Sealed chunks, then an open one. A chunk never ends inside an append.
#[derive(Default)]
pub(super) struct Log {
    sealed: VecDeque<Chunk>,
    open: Vec<u8>,
    /// The sequence before the first event that is kept.
    dropped: u64,
    last: u64,
    bytes: usize,
}

pub(super) struct Chunk {
    pub(super) last: u64,
    pub(super) sealed_at: Instant,
    events: Run,
    /// Its size with no stand-ins.
    bytes: usize,
}

impl Chunk {
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Log {
    pub(super) fn last(&self) -> u64 {
        self.last
    }

    pub(super) fn dropped(&self) -> u64 {
        self.dropped
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn chunks(&self) -> impl Iterator<Item = &Chunk> {
        self.sealed.iter()
    }

    /// Adds the events that it does not have yet.
    pub(super) fn push(&mut self, events: &Batch) {
        if events.last() <= self.last {
            return;
        }
        let encoded = &events.encoded()[batch::offset(events.encoded(), self.last)..];
        if encoded.len() >= SHARED_BYTES || !events.large().is_empty() {
            self.seal();
            let events = events.after(self.last);
            let (last, bytes) = (events.last(), events.size());
            (self.last, self.bytes) = (last, self.bytes + bytes);
            let events = Run { encoded: events.encoded().clone(), large: events.large().clone() };
            return self.sealed.push_back(Chunk { last, sealed_at: Instant::now(), events, bytes });
        }
        if encoded.len() >= SEAL_BYTES {
            // It becomes a chunk of its own, of just its size.
            self.seal();
        } else if self.open.is_empty() {
            // Most delegations are short, so only one that has filled a chunk gets a whole one in advance.
            self.open.reserve(if self.last == 0 { 512 } else { CHUNK_BYTES });
        }
        self.open.extend_from_slice(encoded);
        self.bytes += encoded.len();
        self.last = events.last();
        if self.open.len() >= SEAL_BYTES {
            self.seal();
        }
    }

    pub(super) fn seal(&mut self) {
        if !self.open.is_empty() {
            let bytes = self.open.len();
            let events = Run { encoded: mem::take(&mut self.open).into_boxed_slice().into(), ..Run::default() };
            self.sealed.push_back(Chunk { last: self.last, sealed_at: Instant::now(), events, bytes });
        }
    }

    /// Replaces each chunk for which `change` gives other events with the same sequences.
    pub(super) fn rewrite(&mut self, id: &str, mut change: impl FnMut(Batch) -> Result<Option<Batch>>) -> Result<()> {
        self.seal();
        let mut after = self.dropped;
        for chunk in &mut self.sealed {
            if let Some(events) = change(batch::page(id, after, vec![chunk.events.clone()], chunk.last, false)?.events)?
            {
                self.bytes = self.bytes - mem::replace(&mut chunk.bytes, events.size()) + chunk.bytes;
                chunk.events = Run { encoded: events.encoded().clone(), large: events.large().clone() };
            }
            after = chunk.last;
        }
        Ok(())
    }

    pub(super) fn drop_oldest(&mut self) {
        if let Some(chunk) = self.sealed.pop_front() {
            self.dropped = chunk.last;
            self.bytes -= chunk.bytes;
        }
    }

    /// About a page of the encoded events after `after`, which lies between `dropped` and `last`.
    pub(super) fn after(&self, after: u64) -> Vec<Run> {
        let start = self.sealed.partition_point(|chunk| chunk.last <= after);
        let (mut batches, mut bytes) = (Vec::new(), 0);
        for chunk in self.sealed.range(start..) {
            let Run { encoded, large } = &chunk.events;
            let skipped = batch::offset(encoded, after);
            bytes += chunk.bytes - skipped;
            batches.push(Run { encoded: encoded.slice(skipped..), large: large.clone() });
            if bytes >= PAGE_BYTES {
                return batches;
            }
        }
        let encoded = Bytes::copy_from_slice(&self.open[batch::offset(&self.open, after)..]);
        batches.push(Run { encoded, ..Run::default() });
        batches
    }
}
