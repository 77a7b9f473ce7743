//! An endpoint's circuit breaker. It opens when several calls in a row find the agent down, and then lets one call through
//! after each pause. Any answer from the agent closes it, whatever the answer says.

use std::time::Duration;

use tokio::time::Instant;

use crate::config::BreakerConfig;
use crate::error::{Error, Reason};

/// Failures that are further apart than this may have had a recovery between them.
const ONE_OUTAGE: Duration = Duration::from_secs(90);

#[derive(Default)]
pub(super) struct Breaker {
    /// When the agent last answered. A call that began before that says nothing of how it is now.
    answered: Option<Instant>,
    /// How many calls have failed since the agent last answered.
    failures: u32,
    open: Option<Open>,
    /// The times of the first and the last failed connection since the agent last answered.
    doubt: Option<(Instant, Instant)>,
    /// The agent is being asked whether it is there.
    pub(super) is_pinging: bool,
}

struct Open {
    cause: Error,
    /// The last failure, or the last call that was let through. One that hangs thus holds up the next by one pause.
    tried: Instant,
}

impl Breaker {
    pub(super) fn is_open(&self) -> bool {
        self.open.is_some()
    }

    /// Why it is open, if it is.
    pub(super) fn error(&self) -> Option<Error> {
        let cause = &self.open.as_ref()?.cause;
        Some(Error::new(Reason::CircuitOpen, format!("not tried, since it is down ({cause})")))
    }

    /// Fails if it is open and the pause is not over.
    pub(super) fn check(&self, config: &BreakerConfig, now: Instant) -> Result<(), Error> {
        let ends = self.open.as_ref().map(|open| open.tried + config.pause.0).filter(|ends| now < *ends);
        ends.and_then(|ends| Some(self.error()?.retry_in(ends - now))).map_or(Ok(()), Err)
    }

    pub(super) fn let_through(&mut self, now: Instant) {
        if let Some(open) = &mut self.open {
            open.tried = now;
        }
    }

    pub(super) fn answered(&mut self, now: Instant) {
        (self.answered, self.failures, self.open, self.doubt) = (Some(now), 0, None, None);
    }

    /// A connection that was begun at `began` has failed.
    pub(super) fn doubt(&mut self, began: Instant, now: Instant) {
        if !self.has_answered_since(began) {
            let first = self.doubt.filter(|(_, last)| now - *last < ONE_OUTAGE).map_or(now, |(first, _)| first);
            self.doubt = Some((first, now));
        }
    }

    pub(super) fn trust(&mut self) {
        self.doubt = None;
    }

    pub(super) fn is_doubted(&self) -> bool {
        self.doubt.is_some() || self.is_open()
    }

    pub(super) fn down_for(&self) -> Duration {
        self.doubt.map_or(Duration::ZERO, |(first, last)| last - first)
    }

    /// Whether a pause has passed since the last failure.
    pub(super) fn has_rested(&self, config: &BreakerConfig, now: Instant) -> bool {
        self.check(config, now).is_ok() && self.doubt.is_none_or(|(_, last)| now - last >= config.pause.0)
    }

    /// Whether the agent has answered that recently, and nothing has failed since.
    pub(super) fn is_heard_within(&self, span: Duration, now: Instant) -> bool {
        !self.is_doubted() && self.answered.is_some_and(|answered| now - answered < span)
    }

    pub(super) fn has_news_since(&self, time: Instant) -> bool {
        self.has_answered_since(time) || self.doubt.is_some_and(|(_, last)| last > time)
    }

    /// Counts a failed call. True if there are enough of them to open for.
    pub(super) fn failed(&mut self, config: &BreakerConfig, began: Instant) -> bool {
        if config.failures == 0 || self.has_answered_since(began) {
            return false;
        }
        self.failures = self.failures.saturating_add(1);
        self.failures >= config.failures
    }

    /// A request that began at `began` has shown that the agent is down.
    pub(super) fn open(&mut self, cause: Error, began: Instant, now: Instant) {
        if !self.has_answered_since(began) {
            self.open = Some(Open { cause, tried: now });
        }
    }

    fn has_answered_since(&self, began: Instant) -> bool {
        self.answered.is_some_and(|answered| answered > began)
    }
}

#[cfg(test)]
mod tests {

    use super::*;
    use crate::config::Span;

    const CONFIG: BreakerConfig = BreakerConfig { failures: 2, pause: Span::seconds(10) };

    fn clock() -> impl Fn(u64) -> Instant {
        let start = Instant::now();
        move |seconds| start + Duration::from_secs(seconds)
    }

    fn refused() -> Error {
        Error::new(Reason::AgentUnreachable, "refused")
    }

    fn wait(breaker: &Breaker, now: Instant) -> Option<u64> {
        Some(breaker.check(&CONFIG, now).err()?.retry_after()?.as_secs())
    }

    #[test]
    fn only_failures_in_a_row_are_enough() {
        let (mut breaker, at) = (Breaker::default(), clock());
        assert!(!breaker.failed(&CONFIG, at(0)));
        breaker.answered(at(1));
        assert_eq!([2, 3].map(|second| breaker.failed(&CONFIG, at(second))), [false, true]);
        assert!(!breaker.failed(&BreakerConfig { failures: 0, ..CONFIG }, at(4)));
    }

    #[test]
    fn one_call_is_let_through_after_each_pause_even_if_the_last_one_hangs() {
        let (mut breaker, at) = (Breaker::default(), clock());
        breaker.open(refused(), at(0), at(0));
        assert_eq!(wait(&breaker, at(1)), Some(9));
        for second in [10, 20] {
            assert_eq!(wait(&breaker, at(second)), None);
            breaker.let_through(at(second));
            assert_eq!(wait(&breaker, at(second)), Some(10));
        }
        breaker.answered(at(21));
        assert_eq!(wait(&breaker, at(21)), None);
    }

    #[test]
    fn requests_from_before_a_recovery_do_not_open_it_again() {
        let (mut breaker, at) = (Breaker::default(), clock());
        breaker.answered(at(5));
        assert!((0..9).all(|_| !breaker.failed(&CONFIG, at(0))));
        breaker.open(refused(), at(0), at(10));
        assert!(!breaker.is_open());
    }
}
