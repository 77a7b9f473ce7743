//! Amounts of spend, and limits on them. Costs are exact decimals.

use std::fmt;

use rust_decimal::Decimal;

use crate::proto::{Budget, TotalUsage, Usage};

/// What some delegations have spent. Sums stop at the largest value, and differences at zero.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Spend {
    pub(crate) input_tokens: u64,
    pub(crate) output_tokens: u64,
    pub(crate) delegations: u32,
    /// `None` if none of it has a price.
    pub(crate) cost: Option<Decimal>,
}

impl Spend {
    pub(crate) const DELEGATION: Spend = Spend { input_tokens: 0, output_tokens: 0, delegations: 1, cost: None };

    pub(crate) fn tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }

    pub(crate) fn is_zero(&self) -> bool {
        self.tokens() == 0 && self.delegations == 0 && self.cost.is_none_or(|cost| cost.is_zero())
    }

    pub(crate) fn plus(self, other: Spend) -> Spend {
        Spend {
            input_tokens: self.input_tokens.saturating_add(other.input_tokens),
            output_tokens: self.output_tokens.saturating_add(other.output_tokens),
            delegations: self.delegations.saturating_add(other.delegations),
            cost: [self.cost, other.cost].into_iter().flatten().reduce(Decimal::saturating_add),
        }
    }

    /// The greater of the two in each part.
    pub(crate) fn at_least(self, other: Spend) -> Spend {
        Spend {
            input_tokens: self.input_tokens.max(other.input_tokens),
            output_tokens: self.output_tokens.max(other.output_tokens),
            delegations: self.delegations.max(other.delegations),
            cost: self.cost.max(other.cost),
        }
    }

    pub(crate) fn minus(self, other: Spend) -> Spend {
        Spend {
            input_tokens: self.input_tokens.saturating_sub(other.input_tokens),
            output_tokens: self.output_tokens.saturating_sub(other.output_tokens),
            delegations: self.delegations.saturating_sub(other.delegations),
            cost: self.cost.map(|cost| cost.saturating_sub(other.cost.unwrap_or_default()).max(Decimal::ZERO)),
        }
    }
}

impl From<Usage> for Spend {
    fn from(usage: Usage) -> Spend {
        Spend { input_tokens: usage.input_tokens.into(), output_tokens: usage.output_tokens.into(), ..Spend::default() }
    }
}

impl From<&TotalUsage> for Spend {
    fn from(total: &TotalUsage) -> Spend {
        let TotalUsage { input_tokens, output_tokens, delegations, .. } = *total;
        Spend { input_tokens, output_tokens, delegations, cost: parse_cost(&total.cost) }
    }
}

impl From<Spend> for TotalUsage {
    fn from(Spend { input_tokens, output_tokens, delegations, cost }: Spend) -> TotalUsage {
        TotalUsage { input_tokens, output_tokens, delegations, cost: cost_text(cost) }
    }
}

/// Reads plain digits with at most one point: no sign and no exponent.
pub(crate) fn parse_cost(text: &str) -> Option<Decimal> {
    let is_plain = text.len() <= 40 && text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    (is_plain && !text.is_empty()).then(|| Decimal::from_str_exact(text).ok()).flatten()
}

/// A cost as the contract spells it.
pub(crate) fn cost_text(cost: Option<Decimal>) -> String {
    cost.map(|cost| cost.normalize().to_string()).unwrap_or_default()
}

/// The most that may be spent.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Limit {
    pub(crate) tokens: Option<u64>,
    pub(crate) cost: Option<Decimal>,
    pub(crate) delegations: Option<u32>,
}

/// One of the three parts of a limit, for a message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Bound {
    Tokens(u64),
    Cost(Decimal),
    Delegations(u32),
}

impl Limit {
    /// The part that `spend` has used up, if any.
    pub(crate) fn reached_by(&self, spend: &Spend) -> Option<Bound> {
        self.first(spend, std::cmp::Ordering::is_ge)
    }

    /// The part that `spend` is over, if any.
    pub(crate) fn passed_by(&self, spend: &Spend) -> Option<Bound> {
        self.first(spend, std::cmp::Ordering::is_gt)
    }

    fn first(&self, spend: &Spend, holds: fn(std::cmp::Ordering) -> bool) -> Option<Bound> {
        let tokens = self.tokens.filter(|most| holds(spend.tokens().cmp(most))).map(Bound::Tokens);
        let cost = self.cost.filter(|most| holds(spend.cost.unwrap_or_default().cmp(most))).map(Bound::Cost);
        let delegations = self.delegations.filter(|most| holds(spend.delegations.cmp(most))).map(Bound::Delegations);
        tokens.or(cost).or(delegations)
    }

    /// The lower of the two in each part.
    pub(crate) fn within(self, other: Limit) -> Limit {
        fn lower<T: Ord>(one: Option<T>, other: Option<T>) -> Option<T> {
            one.into_iter().chain(other).min()
        }
        Limit {
            tokens: lower(self.tokens, other.tokens),
            cost: lower(self.cost, other.cost),
            delegations: lower(self.delegations, other.delegations),
        }
    }
}

impl From<Option<&Budget>> for Limit {
    fn from(budget: Option<&Budget>) -> Limit {
        budget.map_or_else(Limit::default, |budget| Limit {
            tokens: Some(budget.tokens).filter(|most| *most > 0),
            cost: parse_cost(&budget.cost).filter(|most| !most.is_zero()),
            delegations: Some(budget.delegations).filter(|most| *most > 0),
        })
    }
}

impl From<Limit> for Budget {
    fn from(Limit { tokens, cost, delegations }: Limit) -> Budget {
        Budget { tokens: tokens.unwrap_or(0), cost: cost_text(cost), delegations: delegations.unwrap_or(0) }
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Bound::Tokens(most) => write!(out, "`budget.tokens` of {most}"),
            Bound::Cost(most) => write!(out, "`budget.cost` of {most}"),
            Bound::Delegations(most) => write!(out, "`budget.delegations` of {most}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn costing(text: &str) -> Spend {
        Spend { cost: parse_cost(text), ..Spend::default() }
    }

    #[test]
    fn costs_add_up_exactly_and_never_overflow() {
        assert_eq!(cost_text(costing("0.1").plus(costing("0.20")).cost), "0.3");
        assert_eq!(Spend::DELEGATION.plus(Spend::DELEGATION).cost, None);
        let most = Spend { cost: Some(Decimal::MAX), ..Spend::default() };
        assert_eq!(most.plus(most), most);
        assert_eq!(cost_text(costing("1").minus(costing("2")).cost), "0");
    }

    #[test]
    fn a_cost_is_plain_digits() {
        for text in ["", ".", "-1", "+1", "1e3", "1_000", "1.2.3", "$1", " 1", "NaN", &"9".repeat(35)] {
            assert_eq!(parse_cost(text), None, "{text}");
        }
    }

    #[test]
    fn a_limit_is_reached_at_its_value_and_passed_above_it() {
        let limit = Limit { cost: parse_cost("2.5"), ..Limit::default() };
        assert!(limit.reached_by(&costing("2.49")).is_none() && limit.reached_by(&costing("2.50")).is_some());
        assert!(limit.passed_by(&costing("2.50")).is_none() && limit.passed_by(&costing("2.51")).is_some());
    }
}
