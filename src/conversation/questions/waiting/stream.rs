//! The events of a call that waits for answers, as one stream: one id, one count, and one outcome.

use std::slice;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::Instant;

use super::{Sequel, Waiting};
use crate::cluster::unknown;
use crate::conversation::questions::shown;
use crate::delegation::Batches;
use crate::error::{Error, Result};
use crate::journal::Batch;
use crate::payload::Shared;
use crate::proto::event::Kind;
use crate::proto::{Activity, Channel, Event, Text, activity};
use crate::runtime;

struct Turns {
    waiting: Arc<Waiting>,
    first_id: String,
    deadline: Instant,
    /// The reader has the events up to this one already.
    after: u64,
    is_over: Arc<AtomicBool>,
    /// The present turn's id and events.
    id: String,
    batches: Batches,
    /// The count before that turn began, and now.
    offset: u64,
    last: u64,
    has_asked: bool,
    /// The turn that asked wrote an answer too, which the next one must clear, since it is no part of its own.
    has_written: bool,
    must_clear: bool,
}

impl Waiting {
    /// `batches` are all the events of the turn `id`. `is_over` is set once the last turn has ended.
    pub(crate) fn events(
        self: &Arc<Self>,
        id: &str,
        batches: Batches,
        after: u64,
        deadline: Instant,
        is_over: Arc<AtomicBool>,
    ) -> Batches {
        let (waiting, first_id, id) = (self.clone(), id.to_owned(), id.to_owned());
        let (offset, last, has_asked, has_written, must_clear) = Default::default();
        let turns = Turns {
            waiting,
            first_id,
            deadline,
            after,
            is_over,
            id,
            batches,
            offset,
            last,
            has_asked,
            has_written,
            must_clear,
        };
        let next = |mut turns: Turns| async { Ok(turns.next().await?.map(|batch| (batch, turns))) };
        stream::try_unfold(turns, next).into_stream().fuse().boxed()
    }
}

impl Turns {
    async fn next(&mut self) -> Result<Option<Batch>> {
        loop {
            if let Some(batch) = self.batches.try_next().await? {
                return self.renumber(batch).await.map(Some);
            }
            if !std::mem::take(&mut self.has_asked) {
                self.is_over.store(true, Relaxed);
                return Ok(None);
            }
            (self.offset, self.must_clear) = (self.last, self.has_written);
            let cluster = &self.waiting.questions.cluster;
            self.batches = match self.waiting.sequel(&self.id, self.deadline).await? {
                Sequel::Turn(id) => {
                    self.id = id;
                    let (_, place) = cluster.find_summary(&self.id).await?.ok_or_else(|| unknown(&self.id))?;
                    cluster.follow(place, &self.id, self.deadline)
                }
                Sequel::End(outcome) => {
                    let error = Error::after(&outcome).map(|error| Err(error.with("delegation_id", &self.id)));
                    let closed = self.waiting.questions.find(&self.id).await.ok().flatten();
                    let time =
                        closed.and_then(|it| it.turn.delegation.resolution?.time).or(Some(runtime::now().into()));
                    let event = Event { sequence: 1, time, kind: Some(Kind::Outcome(outcome)), ..Event::default() };
                    stream::iter([Ok(Batch::of(&[event]))].into_iter().chain(error)).boxed()
                }
            };
        }
    }

    async fn renumber(&mut self, mut batch: Batch) -> Result<Batch> {
        let mut renumbered = Batch::default();
        while let Some(Shared { message: mut event, large }) = batch.pop_event().transpose()? {
            event.delegation_id.clone_from(&self.first_id);
            event.sequence += self.offset;
            event.previous_sequence = event.previous_sequence.map(|previous| previous + self.offset);
            self.last = event.sequence;
            if std::mem::take(&mut self.must_clear) {
                let nothing = Text { channel: Channel::Answer.into(), replace: true, ..Text::default() };
                event.activities.insert(0, Activity { kind: Some(activity::Kind::Text(nothing)) });
            }
            if let Some(outcome) = event.outcome().filter(|outcome| outcome.state().is_question()).cloned() {
                let found = self.waiting.questions.cluster.find_latest_summary(&self.id).await?;
                let (turn, _) = found.ok_or_else(|| unknown(&self.id))?;
                (self.has_asked, self.has_written) = (true, !outcome.text.is_empty());
                event.kind = Some(Kind::Question(Box::new(shown(&turn, outcome))));
            }
            if event.sequence > self.after {
                renumbered.extend_sharing(slice::from_mut(&mut event), &large);
            }
        }
        Ok(renumbered)
    }
}
