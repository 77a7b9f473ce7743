//! The metrics of spend, by caller and agent. Users and labels are left to the ledger, since callers choose them.

use std::collections::HashSet;
use std::sync::atomic::AtomicU64;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use rust_decimal::prelude::ToPrimitive;

use super::metrics::{Labels, OTHER, add, admit, labels};
use crate::spend::Spend;

const MAX_PAIRS: usize = 4096;

pub(super) struct SpendMetrics {
    tokens: Family<Labels<3>, Counter>,
    cost: Family<Labels<2>, Counter<f64, AtomicU64>>,
    pairs: Mutex<HashSet<Labels<2>>>,
}

impl SpendMetrics {
    pub(super) fn new(registry: &mut Registry) -> SpendMetrics {
        SpendMetrics {
            tokens: add(registry, "spend_tokens", "Model tokens entered in the ledger", Family::default()),
            cost: add(registry, "spend_cost", "Cost entered in the ledger, at the agents' prices", Family::default()),
            pairs: Mutex::default(),
        }
    }

    /// A delegation's start counts no tokens. It begins the series at zero, so that `increase` sees the first that do.
    pub(super) fn count(&self, caller: &str, agent: &str, spend: &Spend) {
        let is_kept = admit(&mut self.pairs.lock(), &labels([("caller", caller), ("agent", agent)]), MAX_PAIRS);
        let [caller, agent] = [("caller", caller), ("agent", agent)].map(|it| if is_kept { it } else { (it.0, OTHER) });
        for (kind, count) in [("input", spend.input_tokens), ("output", spend.output_tokens)] {
            self.tokens.get_or_create(&labels([caller, agent, ("type", kind)])).inc_by(count);
        }
        let cost = spend.cost.and_then(|cost| cost.to_f64()).unwrap_or_default();
        self.cost.get_or_create(&labels([caller, agent])).inc_by(cost);
    }
}
