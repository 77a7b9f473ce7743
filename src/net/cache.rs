//! A value that is fetched once for many waiters, and kept for a while: a card or a token.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::error::{Error, Result};

/// After a failure, how long the last value serves before another fetch is tried.
const RETRY_PAUSE: Duration = Duration::from_secs(5);
/// While the age of an unfinished fetch is in this range, callers take the last value and do not wait.
const HANGING: Range<Duration> = Duration::from_secs(1)..Duration::from_secs(30);

pub(crate) struct Cache<T> {
    state: Mutex<State<T>>,
    /// Held while fetching. If the holder is dropped, the next waiter fetches.
    turn: tokio::sync::Mutex<()>,
}

struct State<T> {
    value: Option<Arc<T>>,
    /// Until when `value` is fresh.
    until: Option<Instant>,
    /// How the last fetch failed, and when.
    failure: Option<(Error, Instant)>,
    /// When fetching began, until a fetch finishes. A caller with a short deadline may drop one before it fails.
    began: Option<Instant>,
    fetches: u64,
}

impl<T> Cache<T> {
    pub(crate) fn new() -> Self {
        let state = State { value: None, until: None, failure: None, began: None, fetches: 0 };
        Cache { state: Mutex::new(state), turn: tokio::sync::Mutex::new(()) }
    }

    /// The last value, however old.
    pub(crate) fn last(&self) -> Option<Arc<T>> {
        self.state.lock().value.clone()
    }

    /// Makes the next `get` fetch, if the value is still the one that `is_bad`.
    pub(crate) fn expire(&self, is_bad: impl FnOnce(&T) -> bool) {
        let mut state = self.state.lock();
        if state.value.as_deref().is_some_and(is_bad) {
            state.until = None;
        }
    }

    /// The fresh value, or what `fetch` gives: a value and its lifetime. Those who wait for a fetch share its result.
    pub(crate) async fn get<F>(&self, fetch: impl FnOnce() -> F) -> Result<Arc<T>>
    where
        F: Future<Output = Result<(Arc<T>, Duration)>>,
    {
        let seen = match &*self.state.lock() {
            State { value: Some(value), until: Some(until), .. } if Instant::now() < *until => return Ok(value.clone()),
            state => state.fetches,
        };
        let _turn = self.turn.lock().await;
        match &mut *self.state.lock() {
            State { fetches, began, .. } if *fetches == seen => {
                *began = began.filter(|began| began.elapsed() < HANGING.end).or_else(|| Some(Instant::now()));
            }
            State { failure: Some((error, _)), .. } => return Err(error.clone()),
            State { value: Some(value), .. } => return Ok(value.clone()),
            _ => {}
        }
        // Boxed, so that the rare fetch does not enlarge every call's future.
        let fetched = Box::pin(fetch()).await;
        let mut state = self.state.lock();
        (state.fetches, state.began) = (state.fetches + 1, None);
        state.failure = fetched.as_ref().err().map(|error| (error.clone(), Instant::now()));
        let (value, lifetime) = fetched?;
        (state.value, state.until) = (Some(value.clone()), Some(Instant::now() + lifetime));
        Ok(value)
    }

    /// Like `get`, but when fetching fails or hangs the last value serves, if it `will_do` after the last failure.
    pub(crate) async fn get_or_last<F>(
        &self,
        fetch: impl FnOnce() -> F,
        will_do: impl Fn(&T, Option<&Error>) -> bool,
    ) -> Result<Arc<T>>
    where
        F: Future<Output = Result<(Arc<T>, Duration)>>,
    {
        if let State { value: Some(value), failure, began, .. } = &*self.state.lock()
            && (failure.as_ref().is_some_and(|(_, when)| when.elapsed() < RETRY_PAUSE)
                || began.is_some_and(|began| HANGING.contains(&began.elapsed())))
            && will_do(value, failure.as_ref().map(|(error, _)| error))
        {
            return Ok(value.clone());
        }
        self.get(fetch).await.or_else(|error| self.last().filter(|value| will_do(value, Some(&error))).ok_or(error))
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures_util::future::join_all;
    use tokio::time::{advance, sleep, timeout};

    use super::*;
    use crate::error::Reason;

    const SECOND: Duration = Duration::from_secs(1);

    async fn count(fetches: &Cell<u32>, works: bool) -> Result<(Arc<u32>, Duration)> {
        fetches.set(fetches.get() + 1);
        sleep(SECOND).await;
        if works { Ok((Arc::new(fetches.get()), Duration::ZERO)) } else { Err(Error::new(Reason::Internal, "down")) }
    }

    #[tokio::test(start_paused = true)]
    async fn waiters_share_one_fetch_whether_it_works_or_fails() {
        let (cache, fetches) = (Cache::new(), Cell::new(0));
        for (round, works) in [(1, false), (2, true)] {
            let results = join_all((0..9).map(|_| cache.get(|| count(&fetches, works)))).await;
            assert!(results.iter().all(|result| result.is_ok() == works));
            assert_eq!(fetches.get(), round);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_waiter_takes_over_from_a_fetcher_that_leaves() {
        let (cache, fetches) = (Cache::new(), Cell::new(0));
        let get = || cache.get(|| count(&fetches, true));
        let (left, stayed) = tokio::join!(biased; timeout(SECOND / 2, get()), get());
        assert!(left.is_err());
        assert_eq!(*stayed.unwrap(), 2);
    }

    #[tokio::test(start_paused = true)]
    async fn the_last_value_serves_once_a_fetch_hangs_even_if_its_caller_has_left() {
        let (cache, fetches) = (Cache::new(), Cell::new(0));
        cache.get(|| count(&fetches, true)).await.unwrap();
        let get = || timeout(2 * SECOND, cache.get_or_last(std::future::pending, |_, _| true));
        assert!(get().await.is_err());
        assert_eq!(*get().await.unwrap().unwrap(), 1);
        advance(HANGING.end).await;
        assert_eq!(*cache.get_or_last(|| count(&fetches, true), |_, _| true).await.unwrap(), 2);
    }

    #[tokio::test(start_paused = true)]
    async fn the_last_value_serves_through_a_failure_without_a_fetch_for_each_call() {
        let (cache, fetches) = (Cache::new(), Cell::new(0));
        let fetches = &fetches;
        let get = |works| cache.get_or_last(move || count(fetches, works), |_, _| true);
        assert_eq!([get(true).await, get(false).await, get(true).await].map(|got| *got.unwrap()), [1, 1, 1]);
        advance(RETRY_PAUSE).await;
        assert_eq!(*get(true).await.unwrap(), 3);
    }
}
