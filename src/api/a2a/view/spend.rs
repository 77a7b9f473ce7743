//! Tells a client of the lanes extension what a turn and all below it have spent, whether or not it sees the lanes.

use serde_json::json;

use crate::agents::a2a::extension;
use crate::proto::{Event, Usage};
use crate::spend::Spend;
use crate::timeline::{SPEND_KEY, Tally};

pub(in crate::api::a2a) struct SpendReports {
    tally: Tally,
    /// The client is a gateway with the same journal, whose ledger has it all already.
    is_counted: bool,
    /// The total that the client was last told.
    told: Spend,
    is_due: bool,
}

impl SpendReports {
    pub(in crate::api::a2a) fn new(tally: Tally, is_counted: bool) -> SpendReports {
        SpendReports { tally, is_counted, told: Spend::DELEGATION, is_due: false }
    }

    /// Whether a report is due: at each new model call, sub-agent or outcome, and not at each token of a running count.
    pub(super) fn take(&mut self, event: &Event) -> bool {
        if self.tally.take(event) {
            let (total, told) = (self.tally.total(), self.told);
            let is_outcome = matches!(event.kind, Some(crate::proto::event::Kind::Outcome(_)));
            self.is_due |= (total.input_tokens, total.delegations) != (told.input_tokens, told.delegations)
                || (is_outcome && total != told);
        }
        self.is_due
    }

    pub(super) fn is_due(&self) -> bool {
        self.is_due
    }

    /// The metadata of a status. `usage` is that of the outcome, if the status is the closing one.
    pub(super) fn report(&mut self, usage: Option<Usage>) -> String {
        (self.told, self.is_due) = (self.tally.total(), false);
        let (turn, total) = (extension::spend(self.tally.turn()), extension::spend(self.told));
        let mut metadata = json!({SPEND_KEY: {"turn": turn, "total": total, "counted": self.is_counted}});
        if let Some(usage) = usage {
            metadata["usage"] = extension::tokens(usage);
        }
        metadata.to_string()
    }
}
