//! `agents.NAME.price` and `callers.NAME.budget`: what work costs, and how much a caller may spend.

use std::num::{NonZeroU32, NonZeroU64};
use std::ops::Range;
use std::time::{Duration, SystemTime};

use rust_decimal::Decimal;
use serde::Deserialize;

use super::Span;
use super::check::{Checked, Key};
use crate::spend::{Limit, Spend, parse_cost};

/// A day, in seconds.
pub(crate) const DAY: u64 = 24 * 3600;

/// An amount of money, small and round enough for every product with a count of tokens to be exact.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Amount(Decimal);

impl TryFrom<String> for Amount {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Amount, Self::Error> {
        let amount = parse_cost(text.trim()).map(|amount| amount.normalize());
        let amount = amount.filter(|amount| amount.scale() <= 9 && *amount <= Decimal::from(1_000_000_000));
        amount.map(Amount).ok_or("expected a number such as 2.50, up to a billion and with at most 9 decimals")
    }
}

/// What an agent's work costs. All agents' prices are in one currency.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Price {
    /// For a million tokens read.
    input: Amount,
    /// For a million tokens written.
    output: Amount,
    per_call: Amount,
}

impl Price {
    pub(crate) fn of_tokens(&self, spend: &Spend) -> Decimal {
        let cost = |tokens: u64, price: Amount| Decimal::from_i128_with_scale(tokens.into(), 6).saturating_mul(price.0);
        cost(spend.input_tokens, self.input).saturating_add(cost(spend.output_tokens, self.output))
    }

    pub(crate) fn of_call(&self) -> Decimal {
        self.per_call.0
    }
}

/// What a caller may spend in each period.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct BudgetConfig {
    tokens: Option<NonZeroU64>,
    cost: Option<Amount>,
    delegations: Option<NonZeroU32>,
    pub(crate) per: Period,
}

impl BudgetConfig {
    pub(crate) fn limit(&self) -> Limit {
        Limit {
            tokens: self.tokens.map(NonZeroU64::get),
            cost: self.cost.map(|cost| cost.0),
            delegations: self.delegations.map(NonZeroU32::get),
        }
    }

    pub(super) fn check(&self, key: &Key) -> Checked {
        key.at("cost").require(self.cost.is_none_or(|cost| !cost.0.is_zero()), "must be more than zero")?;
        key.clone().require(self.limit() != Limit::default(), "needs one of tokens, cost and delegations")
    }
}

/// How often a budget renews, in UTC.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) enum Period {
    /// So many seconds, counted from 1970.
    Every(NonZeroU64),
    /// From Monday.
    Week,
    Month,
}

impl TryFrom<String> for Period {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Period, Self::Error> {
        let span = match text.trim() {
            "week" => return Ok(Period::Week),
            "month" => return Ok(Period::Month),
            "hour" => "1h",
            "day" => "1d",
            span => span,
        };
        let span = span.parse::<Span>().ok().filter(|span| span.0.subsec_nanos() == 0);
        let seconds = span.and_then(|span| NonZeroU64::new(span.0.as_secs()));
        seconds.map(Period::Every).ok_or("expected hour, day, week, month, or a duration in whole seconds such as 15m")
    }
}

impl Period {
    /// The period that holds this time. All are in seconds since 1970.
    pub(crate) fn around(self, time: u64) -> Range<u64> {
        let first_of_month = |time: u64| {
            let day: u64 = date_of(time).rsplit('-').next().and_then(|day| day.parse().ok()).unwrap_or(1);
            (time / DAY + 1).saturating_sub(day) * DAY
        };
        let (start, length) = match self {
            Period::Every(length) => (time - time % length, length.get()),
            // 1970 began on a Thursday.
            Period::Week => (time.saturating_sub((time + 3 * DAY) % (7 * DAY)), 7 * DAY),
            Period::Month => return first_of_month(time)..first_of_month(first_of_month(time) + 31 * DAY),
        };
        start..start + length
    }
}

/// A time in seconds since 1970, as `2026-03-01T00:00:00Z`.
pub(crate) fn time_text(time: u64) -> String {
    const LAST_OF_9999: u64 = 253_402_300_799;
    humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + Duration::from_secs(time.min(LAST_OF_9999))).to_string()
}

/// The UTC day of a time in seconds since 1970, as `2026-03-01`.
pub(crate) fn date_of(time: u64) -> String {
    let mut text = time_text(time);
    text.truncate(10);
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_follow_the_calendar() {
        for (per, time, start, end) in [
            ("hour", "2028-02-29T10:59:59Z", "2028-02-29T10:00:00Z", "2028-02-29T11:00:00Z"),
            ("15m", "2028-02-29T10:45:00Z", "2028-02-29T10:45:00Z", "2028-02-29T11:00:00Z"),
            ("day", "2028-02-29T10:00:00Z", "2028-02-29T00:00:00Z", "2028-03-01T00:00:00Z"),
            ("week", "2028-03-05T23:59:59Z", "2028-02-28T00:00:00Z", "2028-03-06T00:00:00Z"),
            ("month", "2028-02-29T10:00:00Z", "2028-02-01T00:00:00Z", "2028-03-01T00:00:00Z"),
            ("month", "2027-12-01T00:00:00Z", "2027-12-01T00:00:00Z", "2028-01-01T00:00:00Z"),
        ] {
            let time = humantime::parse_rfc3339(time).unwrap().duration_since(SystemTime::UNIX_EPOCH).unwrap();
            let period = Period::try_from(per.to_owned()).unwrap().around(time.as_secs());
            assert_eq!([time_text(period.start), time_text(period.end)], [start, end], "{per}");
        }
        for per in ["0s", "1500ms", "fortnight", ""] {
            assert!(Period::try_from(per.to_owned()).is_err(), "{per}");
        }
    }
}
