//! Wakes the readers that wait for a delegation of a durable store.
//!
//! A reader that is waiting for a writer in its own process is handed what the store has just taken, so a token costs
//! the store one write and no read. One that comes later asks the store, where an erasure may have changed the events.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::error::Result;
use crate::journal::{Appended, Batch, Page, Record};

/// A reader asks the store this often, in case its wake-up was lost or another replica has taken the work over.
const LOOK_AGAIN: Duration = Duration::from_secs(5);
/// The largest write that is kept for readers. A larger one is worth its read.
const TAIL_BYTES: usize = 8 << 10;

#[derive(Default)]
pub(crate) struct Watchers(Mutex<HashMap<String, Watched>>);

/// It is kept while it has readers, or this process is writing it.
#[derive(Default)]
struct Watched {
    changed: watch::Sender<()>,
    readers: usize,
    tail: Option<Tail>,
}

/// Where this process's own writes have brought a delegation.
#[derive(Default)]
struct Tail {
    last: u64,
    /// The latest events, or none if they were too large.
    events: Batch,
    has_ended: bool,
    /// The store may have more than this.
    is_in_doubt: bool,
}

/// Who will tell a reader of the next change.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Writer {
    Here,
    /// The store must do it.
    Elsewhere,
}

impl Tail {
    /// `None` if only the store can tell.
    fn page_after(&self, after: u64, has_waited: bool) -> Option<Page> {
        let events = match after {
            _ if self.is_in_doubt => return None,
            _ if after == self.last => Batch::default(),
            // A delegation's first event is its own request, which no erasure rewrites.
            _ if !has_waited && self.last > 1 => return None,
            _ if after == self.events.previous() && !self.events.is_empty() => self.events.clone(),
            _ => return None,
        };
        Some(Page { events, ended: self.has_ended })
    }
}

impl Watched {
    fn is_needed(&self) -> bool {
        self.readers > 0 || self.tail.as_ref().is_some_and(|tail| !tail.has_ended)
    }

    fn let_go(&mut self) {
        self.tail = None;
        self.changed.send_replace(());
    }

    fn doubt(&mut self) {
        self.tail.iter_mut().for_each(|tail| tail.is_in_doubt = true);
        self.changed.send_replace(());
    }
}

impl Watchers {
    /// Waits for the events after `after`, or the end. It calls `read` for what this process cannot tell.
    pub(crate) async fn wait<F>(&self, id: &str, after: u64, read: impl Fn(Writer) -> F) -> Result<Page>
    where
        F: Future<Output = Result<Page>>,
    {
        let mut changed = self.change(id, |watched| {
            watched.readers += 1;
            watched.changed.subscribe()
        });
        let (_leave, mut has_waited, mut must_ask) = (Leave(self, id), false, false);
        loop {
            let page = match self.look(id, after, has_waited) {
                (Some(page), _) if !must_ask => page,
                // Boxed, so that a reader which only waits holds no room for it.
                (_, writer) => Box::pin(read(writer)).await?,
            };
            if page.ended || !page.events.is_empty() {
                return Ok(page);
            }
            must_ask = tokio::time::timeout(LOOK_AGAIN, changed.changed()).await.is_err();
            has_waited = true;
        }
    }

    fn look(&self, id: &str, after: u64, has_waited: bool) -> (Option<Page>, Writer) {
        match self.0.lock().get(id).and_then(|watched| watched.tail.as_ref()) {
            Some(tail) if after <= tail.last => (tail.page_after(after, has_waited), Writer::Here),
            _ => (None, Writer::Elsewhere),
        }
    }

    /// Notes a delegation that the store has taken as new.
    pub(crate) fn created(&self, record: &Record, events: &Batch) {
        self.change(record.id(), |watched| watched.tail = Some(Tail::default()));
        self.appended(record.id(), events, Some(record), &Ok(Appended::Done));
    }

    /// Notes what came of an append.
    pub(crate) fn appended(&self, id: &str, events: &Batch, record: Option<&Record>, result: &Result<Appended>) {
        match result {
            Ok(Appended::Done) => self.change(id, |watched| {
                if events.last() > watched.tail.as_ref().map_or(0, |tail| tail.last) {
                    let is_small = events.large().is_empty() && events.size() <= TAIL_BYTES;
                    let kept = if is_small { events.clone() } else { Batch::default() };
                    watched.tail = Some(Tail { last: events.last(), events: kept, ..Tail::default() });
                }
                let has_ended = record.is_some_and(Record::has_ended);
                watched.tail.iter_mut().for_each(|tail| tail.has_ended = has_ended);
                if has_ended || !events.is_empty() {
                    watched.changed.send_replace(());
                }
            }),
            _ => self.let_go(id),
        }
    }

    /// This process no longer knows where the delegation stands.
    pub(crate) fn let_go(&self, id: &str) {
        self.change(id, Watched::let_go);
    }

    /// The same for all, since another process may have taken them over.
    #[cfg(feature = "valkey")]
    pub(crate) fn let_all_go(&self) {
        self.0.lock().retain(|_, watched| {
            watched.let_go();
            watched.is_needed()
        });
    }

    /// Has its readers ask the store.
    pub(crate) fn wake(&self, id: &str) {
        self.0.lock().get_mut(id).into_iter().for_each(Watched::doubt);
    }

    #[cfg(feature = "valkey")]
    pub(crate) fn wake_all(&self) {
        self.0.lock().values_mut().for_each(Watched::doubt);
    }

    fn change<T>(&self, id: &str, change: impl FnOnce(&mut Watched) -> T) -> T {
        let mut all = self.0.lock();
        let watched = match all.get_mut(id) {
            Some(watched) => watched,
            None => all.entry(id.to_owned()).or_default(),
        };
        let result = change(watched);
        if !watched.is_needed() {
            all.remove(id);
        }
        result
    }
}

struct Leave<'a>(&'a Watchers, &'a str);

impl Drop for Leave<'_> {
    fn drop(&mut self) {
        self.0.change(self.1, |watched| watched.readers -= 1);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use futures_util::FutureExt;

    use super::*;
    use crate::proto::Event;

    const ID: &str = "id";
    const DONE: Result<Appended> = Ok(Appended::Done);

    fn event(sequence: u64) -> Batch {
        Batch::of(&[Event { sequence, ..Event::default() }])
    }

    fn record(has_ended: bool) -> Record {
        let mut record = Record::default();
        (record.delegation.id, record.delegation.end_time) = (ID.into(), has_ended.then(Default::default));
        record
    }

    /// What a reader gets at once, and how it asked a store that has nothing.
    fn read(watchers: &Watchers, after: u64) -> (Option<Page>, Vec<Writer>) {
        let asked = RefCell::new(Vec::new());
        let store = |writer| {
            asked.borrow_mut().push(writer);
            async { Ok(Page::default()) }
        };
        let page = watchers.wait(ID, after, store).now_or_never().map(Result::unwrap);
        (page, asked.into_inner())
    }

    #[tokio::test]
    async fn only_a_reader_that_was_waiting_is_handed_later_events_than_the_first() {
        let watchers = Watchers::default();
        watchers.created(&record(false), &event(1));
        assert_eq!(read(&watchers, 0), (Some(Page { events: event(1), ended: false }), vec![]));
        let mut waiting = Box::pin(watchers.wait(ID, 1, |_| std::future::pending()));
        assert!((&mut waiting).now_or_never().is_none());
        watchers.appended(ID, &event(2), None, &DONE);
        assert_eq!(read(&watchers, 1), (None, vec![Writer::Here]));
        assert_eq!(waiting.await.unwrap(), Page { events: event(2), ended: false });
        assert_eq!(read(&watchers, 2), (None, vec![]));
        assert_eq!(read(&watchers, 0), (None, vec![Writer::Here]));
        assert_eq!(read(&watchers, 3), (None, vec![Writer::Elsewhere]));
    }

    #[tokio::test]
    async fn events_that_the_store_has_not_taken_are_given_to_nobody() {
        for refusal in [Appended::Fenced, Appended::Missing, Appended::Behind { last: 0 }] {
            let watchers = Watchers::default();
            watchers.created(&record(false), &event(1));
            watchers.appended(ID, &event(2), None, &Ok(refusal));
            assert_eq!(read(&watchers, 1), (None, vec![Writer::Elsewhere]));
            assert!(watchers.0.lock().is_empty());
        }
    }

    #[tokio::test]
    #[cfg(feature = "valkey")]
    async fn after_a_lost_lease_readers_ask_the_store_to_wake_them() {
        let watchers = Watchers::default();
        watchers.created(&record(false), &event(1));
        watchers.let_all_go();
        assert_eq!(read(&watchers, 1), (None, vec![Writer::Elsewhere]));
        assert!(watchers.0.lock().is_empty());
    }

    #[tokio::test]
    async fn a_wake_up_sends_readers_to_the_store_until_the_next_events() {
        let watchers = Watchers::default();
        watchers.created(&record(false), &event(1));
        watchers.wake(ID);
        assert_eq!(read(&watchers, 0), (None, vec![Writer::Here]));
        watchers.appended(ID, &event(2), None, &DONE);
        assert_eq!(read(&watchers, 2), (None, vec![]));
    }

    #[tokio::test]
    async fn a_waiting_reader_gets_the_end_and_then_nothing_is_kept() {
        let watchers = Watchers::default();
        watchers.created(&record(false), &event(1));
        let mut waiting = Box::pin(watchers.wait(ID, 1, |_| std::future::pending()));
        assert!((&mut waiting).now_or_never().is_none());
        watchers.appended(ID, &event(2), Some(&record(true)), &DONE);
        assert_eq!(waiting.await.unwrap(), Page { events: event(2), ended: true });
        assert!(watchers.0.lock().is_empty());
    }
}
