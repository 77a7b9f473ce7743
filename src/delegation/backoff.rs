//! Waits that grow.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(10);

/// Gives no wait at first, then one that grows by half each time, up to a ceiling.
#[derive(Clone, Copy, Debug)]
pub(super) struct Backoff {
    next: Duration,
    ceiling: Duration,
}

impl Backoff {
    pub(super) const fn up_to(ceiling: Duration) -> Backoff {
        Backoff { next: Duration::ZERO, ceiling }
    }

    pub(super) fn reset(&mut self) {
        self.next = Duration::ZERO;
    }

    pub(super) fn next(&mut self) -> Duration {
        let wait = self.next;
        self.next = (wait * 3 / 2).max(FIRST).min(self.ceiling);
        wait
    }

    pub(super) async fn wait(&mut self) {
        let wait = self.next();
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn waits_start_at_nothing_and_grow_to_the_ceiling() {
        let mut backoff = Backoff::up_to(Duration::from_millis(20));
        let mut waits = Vec::new();
        for _ in 0..5 {
            let start = Instant::now();
            backoff.wait().await;
            waits.push(start.elapsed().as_millis());
        }
        assert_eq!(waits, [0, 10, 15, 20, 20]);
    }
}
