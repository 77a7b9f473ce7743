//! Enters one delegation's spend in the ledger, and holds its tree to its budget.

use std::sync::Arc;

use crate::error::{Error, Reason, Result};
use crate::journal::Record;
use crate::ledger::Ledger;
use crate::spend::{Limit, Spend};
use crate::timeline::{Need, Timeline};

pub(in crate::delegation) struct Account {
    ledger: Arc<Ledger>,
    charged: Spend,
    /// With what earlier turns have spent of it.
    budget: Option<Box<(Limit, Spend)>>,
}

impl Account {
    pub(in crate::delegation) fn new(ledger: Arc<Ledger>, record: &Record) -> Account {
        let before = record.spent_before.as_deref().map(Spend::from).unwrap_or_default();
        let budget = record.budget.as_ref().map(|budget| Box::new((Limit::from(Some(budget)), before)));
        Account { ledger, charged: Spend::default(), budget }
    }

    /// Charges nothing until the store has the outcome, so that of all the owners that the work may have, one does.
    #[inline]
    pub(super) fn charge(&mut self, record: &Record, timeline: &Timeline) {
        if record.delegation.outcome.is_some() {
            let due = timeline.tally().chargeable().minus(self.charged);
            self.charged = self.charged.plus(due);
            self.ledger.charge(record, due);
        }
    }

    /// A timeline that is rebuilt with its outcome has been charged for.
    pub(super) fn recall(&mut self, timeline: &Timeline) {
        if timeline.outcome().is_some() {
            self.charged = timeline.tally().chargeable();
        }
    }

    /// An answer that the agent has given is kept, whatever it cost.
    #[inline]
    pub(in crate::delegation) fn check_budget(&self, timeline: &Timeline) -> Result<()> {
        let Some((limit, before)) = self.budget.as_deref() else { return Ok(()) };
        let is_working = matches!(timeline.need(), Need::Task | Need::Lanes | Need::Children);
        let Some(bound) = limit.passed_by(&before.plus(timeline.tally().total())).filter(|_| is_working) else {
            return Ok(());
        };
        Err(Error::new(Reason::BudgetExceeded, format!("the work went over its {bound}, and was canceled")))
    }
}
