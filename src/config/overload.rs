//! `quota` and `breaker`: how much work is let in, and when an agent is given a rest.

use std::fmt;
use std::num::NonZeroU32;
use std::time::Duration;

use serde::Deserialize;

use super::Span;
use super::check::{Checked, Key};

/// How much one agent may be given, or one caller may ask for. By default there is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Quota {
    /// How many delegations may run at once.
    pub(crate) concurrency: Option<NonZeroU32>,
    /// How often one may start.
    pub(crate) rate: Option<Rate>,
    /// How many may start together after a quiet time. By default, the count in `rate`.
    pub(crate) burst: Option<NonZeroU32>,
}

impl Quota {
    pub(super) fn check(&self, key: &Key) -> Checked {
        key.at("burst").require(self.burst.is_none() || self.rate.is_some(), "needs a `rate` beside it")
    }
}

/// So many in a period, such as `10/s` or `500/15m`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Rate {
    pub(crate) count: NonZeroU32,
    /// Never zero.
    period: Span,
}

impl Rate {
    /// The time between two starts at a steady pace.
    pub(crate) fn interval(self) -> Duration {
        (self.period.0 / self.count.get()).max(Duration::from_nanos(1))
    }
}

impl TryFrom<String> for Rate {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Rate, Self::Error> {
        const EXPECTED: &str = "expected a whole number above zero and a period, such as 10/s, 600/m or 500/15m";
        let (count, period) = text.split_once('/').ok_or(EXPECTED)?;
        let one = if period.trim_start().starts_with(|c: char| c.is_ascii_digit()) { "" } else { "1" };
        let period = format!("{one}{}", period.trim()).parse().ok().filter(|period: &Span| !period.0.is_zero());
        Ok(Rate { count: count.trim().parse().map_err(|_| EXPECTED)?, period: period.ok_or(EXPECTED)? })
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} in {}", self.count, self.period)
    }
}

/// When calls to an agent that is down are refused without being tried.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct BreakerConfig {
    /// How many calls in a row must find the agent down. Zero turns the breaker off.
    pub(crate) failures: u32,
    /// The time between the calls that are let through to try it again.
    pub(crate) pause: Span,
}

impl Default for BreakerConfig {
    fn default() -> Self {
        BreakerConfig { failures: 5, pause: Span::seconds(5) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_a_count_and_a_period() {
        let interval = |text: &str| Rate::try_from(text.to_owned()).ok().map(|rate| rate.interval().as_millis());
        for (text, millis) in [("10/s", 100), ("600 / min", 100), ("3/15m", 300_000), ("1/h", 3_600_000)] {
            assert_eq!(interval(text), Some(millis), "{text}");
        }
        for text in ["10", "0/s", "1.5/s", "-1/s", "1/0s", "1/", "1/M", "/s"] {
            assert_eq!(interval(text), None, "{text}");
        }
    }
}
