//! Keeps a client's automatic retry from running an agent again, though the request has no id. No I/O.
//!
//! A request is known by its digest. A retry is let in if no such request has begun, or if one was turned away unsent.

use std::collections::VecDeque;
use std::time::Duration;

use prost::Message;
use tokio::time::Instant;

/// Longer than clients wait for a reply before they try again, which is ten minutes by default.
pub(super) const LIFETIME: Duration = Duration::from_secs(3600);
/// How long after the advised wait a client that was turned away is expected back, in seconds.
const RETURN: i64 = 30;
const MOST_EXPECTED: usize = 512;
/// A client that does not count its attempts comes back within this time.
const SILENT_RETURN: Duration = Duration::from_secs(10);
const MOST_UNANSWERED: usize = 1024;

/// What a request shows of its client's retries.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Retries {
    /// The client is not known to make any.
    Unknown,
    /// So many attempts came before this one.
    Counted(u32),
    /// The client tries again when its connection breaks before the reply, and does not say so.
    Silent,
}

/// The attempts at one request, by clients that count theirs.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Attempts {
    /// When the latest began, in minutes since 1970.
    #[prost(int64, tag = "1")]
    minute: i64,
    #[prost(message, repeated, tag = "2")]
    expected: Vec<Expected>,
}

/// An attempt that was turned away unsent, and may be made again.
#[derive(Clone, PartialEq, Message)]
struct Expected {
    #[prost(uint32, tag = "1")]
    count: u32,
    /// In seconds since 1970.
    #[prost(int64, tag = "2")]
    until: i64,
}

impl Attempts {
    /// Whether the attempt that follows `count` others may begin. `now` is in seconds.
    pub(super) fn begin(&mut self, count: u32, now: i64) -> bool {
        self.expected.retain(|expected| expected.until > now);
        let earlier = self.expected.iter().enumerate().filter(|(_, expected)| expected.count < count);
        match earlier.max_by_key(|(_, expected)| expected.count).map(|(index, _)| index) {
            Some(index) => drop(self.expected.remove(index)),
            None if count > 0 && self.minute != 0 => return false,
            None => {}
        }
        self.minute = now / 60;
        true
    }

    /// That attempt did not reach the agent, and its client was told to come back after `wait`.
    pub(super) fn expect_again(&mut self, count: u32, wait: Duration, now: i64) {
        self.expected.drain(..self.expected.len().saturating_sub(MOST_EXPECTED - 1));
        self.expected.push(Expected { count, until: now + wait.min(LIFETIME).as_secs() as i64 + RETURN });
    }
}

/// The latest requests whose clients left before any reply, and retry silently.
#[derive(Default)]
pub(super) struct Unanswered(VecDeque<(String, Instant)>);

impl Unanswered {
    pub(super) fn add(&mut self, key: String, now: Instant) {
        self.0.truncate(MOST_UNANSWERED - 1);
        self.0.push_front((key, now));
    }

    /// Whether a request is the retry of one of them. Only one is, so a person can try again after that.
    pub(super) fn take(&mut self, key: &str, now: Instant) -> bool {
        self.0.retain(|(_, left)| now < *left + SILENT_RETURN);
        self.0.iter().position(|(other, _)| other == key).and_then(|index| self.0.remove(index)).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: i64 = 1_000_000;

    #[test]
    fn a_retry_begins_only_if_the_attempt_before_it_did_not_run() {
        assert!(Attempts::default().begin(1, NOW), "the first never arrived");
        let mut attempts = Attempts::default();
        assert!(attempts.begin(0, NOW) && attempts.begin(0, NOW) && !attempts.begin(1, NOW));
        attempts.expect_again(0, Duration::ZERO, NOW);
        assert!(attempts.begin(1, NOW) && !attempts.begin(2, NOW));
    }

    #[test]
    fn a_client_that_gave_up_lets_no_later_retry_in() {
        let mut attempts = Attempts::default();
        attempts.expect_again(2, Duration::ZERO, NOW);
        attempts.expect_again(0, Duration::ZERO, NOW - RETURN);
        assert!(attempts.begin(0, NOW) && !attempts.begin(1, NOW));
    }
}
