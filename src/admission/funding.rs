//! What a delegation may spend, and whose spend it is.

use crate::delegation::Parent;
use crate::error::{Error, Reason, Result, quoted};
use crate::journal::Record;
use crate::proto::{Ancestor, DelegateRequest};
use crate::spend::{Limit, Spend, parse_cost};

#[derive(Clone, Default)]
pub(super) struct Funding {
    limit: Limit,
    payer: Option<Box<Ancestor>>,
    spent_before: Spend,
}

impl Funding {
    /// The request is this delegation's own handoff, which has come to the A2A door of a gateway with the same journal.
    pub(super) fn serve(&mut self, Parent { id, lineage }: &Parent) {
        let (agent, caller) = (lineage.agent.clone(), lineage.caller.clone());
        self.payer = Some(Box::new(Ancestor { delegation_id: id.clone(), agent, caller }));
    }

    /// `asked` is the turn whose question the request answers. It goes on with that budget, unless it has one of its own.
    pub(super) fn set_limit(
        &mut self,
        request: &DelegateRequest,
        parent: Option<&Parent>,
        asked: Option<&Record>,
    ) -> Result<()> {
        if let Some(budget) = request.budget.as_ref().filter(|it| !it.cost.is_empty() && parse_cost(&it.cost).is_none())
        {
            let message =
                format!("`budget.cost` must be a decimal number such as 2.50, and not {}", quoted(&budget.cost));
            return Err(Error::new(Reason::InvalidRequest, message));
        }
        let inherited = parent.map(|parent| parent.lineage.budget).unwrap_or_default();

        let (own, spent_before) = match asked.filter(|_| request.budget.is_none()) {
            Some(asked) => (Limit::from(asked.budget.as_ref()), spent_by(asked)),
            None => (Limit::from(request.budget.as_ref()), Spend::default()),
        };
        if let Some(bound) = own.passed_by(&spent_before) {
            let message = format!("the work that asks is over its {bound}; withdraw its question");
            return Err(Error::new(Reason::BudgetExceeded, message));
        }
        (self.limit, self.spent_before) = (own.within(inherited), spent_before);
        Ok(())
    }

    pub(super) fn write_into(&self, record: &mut Record) {
        record.budget = (self.limit != Limit::default()).then(|| self.limit.into());
        record.payer.clone_from(&self.payer);
        record.spent_before =
            (record.budget.is_some() && !self.spent_before.is_zero()).then(|| Box::new(self.spent_before.into()));
    }
}

/// The turns of one piece of work count as one delegation.
fn spent_by(turn: &Record) -> Spend {
    let totals = turn.spent_before.as_deref().into_iter().chain(&turn.delegation.total_usage);
    totals.map(Spend::from).fold(Spend::default(), Spend::plus).minus(Spend::DELEGATION)
}
