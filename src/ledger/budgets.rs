//! Callers' budgets, as this process last knew them.

use std::time::Duration;

use super::rows::{self, BudgetPeriod};
use super::{Ledger, State, seconds};
use crate::config::time_text;
use crate::error::{Error, Reason, Result};
use crate::journal::Record;
use crate::proto::{Budget, CallerBudget, TotalUsage};
use crate::spend::{Limit, Spend};

/// A delegation's place in its caller's budget, while it is being recorded.
pub(crate) struct Reservation<'a> {
    ledger: &'a Ledger,
    /// Unset if the caller has no budget.
    caller: Option<String>,
}

impl Ledger {
    /// Refuses new work of a caller whose budget is used up.
    pub(crate) fn reserve(&self, caller: &str) -> Result<Reservation<'_>> {
        let Some((period, limit)) = self.budget_of(caller) else {
            return Ok(Reservation { ledger: self, caller: None });
        };
        let mut state = self.state.lock();
        let starting = Spend { delegations: state.starting.get(caller).copied().unwrap_or(0), ..Spend::default() };
        if let Some(bound) = limit.reached_by(&state.used(&period).plus(starting)) {
            let message = format!("its {bound} is used up, and renews at {}", time_text(period.end));
            let wait = Duration::from_secs(period.end.saturating_sub(seconds()));
            let error = Error::new(Reason::BudgetExceeded, message).with("renew_time", &time_text(period.end));
            return Err(error.of_caller(caller).retry_in(wait));
        }
        *state.starting.entry(caller.to_owned()).or_default() += 1;
        Ok(Reservation { ledger: self, caller: Some(period.caller) })
    }

    /// The present period of a caller's budget, if it has one.
    pub(super) fn budget_of(&self, caller: &str) -> Option<(BudgetPeriod, Limit)> {
        let budget = self.registry.config().callers.get(caller)?.budget?;
        Some((BudgetPeriod::new(caller, budget.per.around(seconds())), budget.limit()))
    }

    fn budgets(&self) -> Vec<(BudgetPeriod, Limit)> {
        self.registry.config().callers.keys().filter_map(|caller| self.budget_of(caller)).collect()
    }

    pub(super) async fn read_budgets(&self) -> Result<()> {
        let periods: Vec<_> = self.budgets().into_iter().map(|(period, _)| period).collect();
        if periods.is_empty() {
            return Ok(());
        }
        let _writer = self.writer.lock().await;
        let keys: Vec<_> = periods.iter().map(BudgetPeriod::key).collect();
        let values = self.store.entries(&keys).await?;
        let used = keys.iter().zip(values).map(|(key, value)| rows::decode::<TotalUsage>(key, value));
        let stored = periods.into_iter().zip(used.map(|used| Spend::from(&used.unwrap_or_default())));
        let mut state = self.state.lock();
        // The store may or may not have a write that is in doubt.
        if state.writing.is_none() {
            let known = std::mem::take(&mut state.stored);
            for (period, stored) in stored {
                let used = stored.at_least(known.get(&period).copied().unwrap_or_default());
                if used != stored {
                    // The store has lost data, and the next write puts it back.
                    state.gathering.budgets.entry(period.clone()).or_default();
                }
                state.stored.insert(period, used);
            }
        }
        Ok(())
    }

    /// The budgets of one caller, or of all.
    pub(super) fn describe_budgets(&self, only: Option<&str>) -> Vec<CallerBudget> {
        let budgets = self.budgets().into_iter().filter(|(period, _)| only.is_none_or(|only| only == period.caller));
        let describe = |(period, limit): (BudgetPeriod, Limit)| {
            let (Budget { tokens, cost, delegations }, used) = (limit.into(), self.state.lock().used(&period));
            let renew_time = Some(prost_types::Timestamp { seconds: period.end as i64, nanos: 0 });
            CallerBudget { caller: period.caller, tokens, cost, delegations, used: Some(used.into()), renew_time }
        };
        budgets.map(describe).collect()
    }
}

impl State {
    fn used(&self, period: &BudgetPeriod) -> Spend {
        let batches = [&self.gathering].into_iter().chain(self.writing.as_deref());
        let unstored = batches.filter_map(|batch| batch.budgets.get(period));
        unstored.chain(self.stored.get(period)).copied().fold(Spend::default(), Spend::plus)
    }
}

impl Reservation<'_> {
    /// The delegation has begun. One that has a payer is another gateway's handoff, which that gateway has counted.
    pub(crate) fn begin(self, record: &Record) {
        if record.payer.is_none() {
            self.ledger.charge(record, Spend::DELEGATION);
        }
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        if let Some(caller) = self.caller.take() {
            self.ledger.state.lock().starting.entry(caller).and_modify(|starting| *starting -= 1);
        }
    }
}
