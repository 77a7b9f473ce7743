//! A value that is fetched once for many waiters, and kept for a while: a card or a token.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::error::{Error, Result};

/// After a failure, how long the last value serves before another fetch is tried.
const RETRY_PAUSE: Duration = Duration::from_secs(5);

pub(super) struct Cache<T> {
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
    fetches: u64,
}

impl<T> Cache<T> {
    pub(super) fn new() -> Self {
        let state = State { value: None, until: None, failure: None, fetches: 0 };
        Cache { state: Mutex::new(state), turn: tokio::sync::Mutex::new(()) }
    }

    /// The last value, however old.
    pub(super) fn last(&self) -> Option<Arc<T>> {
        self.state.lock().value.clone()
    }

    /// Makes the next `get` fetch, if the value is still the one that `is_bad`.
    pub(super) fn expire(&self, is_bad: impl FnOnce(&T) -> bool) {
        let mut state = self.state.lock();
        if state.value.as_deref().is_some_and(is_bad) {
            state.until = None;
        }
    }

    /// The fresh value, or what `fetch` gives: a value and its lifetime. Those who wait for a fetch share its result.
    pub(super) async fn get<F>(&self, fetch: impl FnOnce() -> F) -> Result<Arc<T>>
    where
        F: Future<Output = Result<(Arc<T>, Duration)>>,
    {
        let seen = match &*self.state.lock() {
            State { value: Some(value), until: Some(until), .. } if Instant::now() < *until => return Ok(value.clone()),
            state => state.fetches,
        };
        let _turn = self.turn.lock().await;
        match &*self.state.lock() {
            State { fetches, .. } if *fetches == seen => {}
            State { failure: Some((error, _)), .. } => return Err(error.clone()),
            State { value: Some(value), .. } => return Ok(value.clone()),
            _ => {}
        }
        // Boxed, so that the rare fetch does not enlarge every call's future.
        let fetched = Box::pin(fetch()).await;
        let mut state = self.state.lock();
        state.fetches += 1;
        state.failure = fetched.as_ref().err().map(|error| (error.clone(), Instant::now()));
        let (value, lifetime) = fetched?;
        (state.value, state.until) = (Some(value.clone()), Some(Instant::now() + lifetime));
        Ok(value)
    }

    /// Like `get`, but when fetching fails the last value serves, if it `will_do`.
    pub(super) async fn get_or_last<F>(
        &self,
        fetch: impl FnOnce() -> F,
        will_do: impl Fn(&T, &Error) -> bool,
    ) -> Result<Arc<T>>
    where
        F: Future<Output = Result<(Arc<T>, Duration)>>,
    {
        if let State { value: Some(value), failure: Some((error, when)), .. } = &*self.state.lock()
            && when.elapsed() < RETRY_PAUSE
            && will_do(value, error)
        {
            return Ok(value.clone());
        }
        self.get(fetch).await.or_else(|error| self.last().filter(|value| will_do(value, &error)).ok_or(error))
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
    async fn the_last_value_serves_through_a_failure_without_a_fetch_for_each_call() {
        let (cache, fetches) = (Cache::new(), Cell::new(0));
        let fetches = &fetches;
        let get = |works| cache.get_or_last(move || count(fetches, works), |_, _| true);
        assert_eq!([get(true).await, get(false).await, get(true).await].map(|got| *got.unwrap()), [1, 1, 1]);
        advance(RETRY_PAUSE).await;
        assert_eq!(*get(true).await.unwrap(), 3);
    }
}
