//! When to fetch a task whose agent has promised push notifications.
//!
//! Polling is the safety net, and slows down for as long as it finds nothing that was not announced. Promises are not
//! always kept: the public URL may be out of the agent's reach, and the Python SDK 0.3 stops notifying once the client
//! of a stream has gone.

use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::resume::DETACHED_POLL;
use crate::delegation::backoff::Backoff;

/// Agents notify for each token, and a fetch brings the whole task. Notifications this close together share one.
const GAP: Duration = Duration::from_secs(1);
const SLOWEST_POLL: Duration = Duration::from_secs(60);

pub(super) struct Pace {
    promise: Promise,
    /// When it was made, or last kept.
    since: Instant,
    /// The hash of the task before the last fetch.
    snapshot: Option<u64>,
    /// The last fetch was a poll, so any change that it found came unannounced.
    polled: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Promise {
    Untested,
    Kept,
    Broken,
}

impl Pace {
    pub(super) fn new() -> Pace {
        Pace { promise: Promise::Untested, since: Instant::now(), snapshot: None, polled: false }
    }

    /// Waits for the next fetch, and says whether a notification asked for it. `snapshot` is a hash of the task as last
    /// fetched, and `backoff` the pace of plain polling.
    pub(super) async fn wait(
        &mut self,
        snapshot: Option<u64>,
        backoff: &mut Backoff,
        notified: impl Future<Output = ()>,
    ) -> bool {
        if std::mem::replace(&mut self.snapshot, snapshot) != snapshot && self.polled {
            self.promise = Promise::Broken;
        }
        let slack = (self.since.elapsed() / 2).min(SLOWEST_POLL - DETACHED_POLL);
        let poll = async {
            match self.promise {
                Promise::Untested => sleep(slack + backoff.next()).await,
                Promise::Kept => sleep(slack + DETACHED_POLL).await,
                Promise::Broken => backoff.wait().await,
            }
        };
        let notification = async {
            if self.promise == Promise::Kept {
                sleep_until(self.since + GAP).await;
            }
            notified.await;
        };
        self.polled = tokio::select! {
            biased;
            () = notification => false,
            () = poll => true,
        };
        if !self.polled {
            (self.promise, self.since) = (Promise::Kept, Instant::now());
        }
        !self.polled
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use super::*;

    /// The whole seconds before each of `count` fetches.
    async fn waits(pace: &mut Pace, backoff: &mut Backoff, count: usize, snapshot: u64, notified: bool) -> Vec<u64> {
        let mut waits = Vec::new();
        for _ in 0..count {
            let start = Instant::now();
            let notification = async { if notified { ready(()).await } else { pending().await } };
            assert_eq!(pace.wait(Some(snapshot), backoff, notification).await, notified);
            waits.push(start.elapsed().as_secs());
        }
        waits
    }

    #[tokio::test(start_paused = true)]
    async fn notification_is_followed_at_once_and_a_flood_once_a_second() {
        let (pace, backoff) = (&mut Pace::new(), &mut Backoff::up_to(DETACHED_POLL));
        assert_eq!(waits(pace, backoff, 4, 1, true).await, [0, 1, 1, 1]);
    }

    #[tokio::test(start_paused = true)]
    async fn polls_of_a_quiet_task_slow_down_to_one_a_minute() {
        let (pace, backoff) = (&mut Pace::new(), &mut Backoff::up_to(DETACHED_POLL));
        assert_eq!(waits(pace, backoff, 30, 1, false).await.last(), Some(&60));
        waits(pace, backoff, 1, 1, true).await;
        assert_eq!(waits(pace, backoff, 9, 2, false).await, [5, 7, 11, 16, 25, 37, 56, 60, 60]);
    }

    #[tokio::test(start_paused = true)]
    async fn unannounced_change_brings_plain_polling_back_until_the_next_notification() {
        let (pace, backoff) = (&mut Pace::new(), &mut Backoff::up_to(DETACHED_POLL));
        waits(pace, backoff, 30, 1, false).await;
        assert_eq!(waits(pace, backoff, 9, 2, false).await, [5; 9]);
        waits(pace, backoff, 1, 2, true).await;
        assert_eq!(waits(pace, backoff, 9, 3, false).await.last(), Some(&60));
    }
}
