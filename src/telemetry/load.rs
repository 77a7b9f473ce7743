//! The metrics of quotas, breakers and questions. They are read at each scrape, so their labels are the config's names.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::metrics::{Labels, add, labels};

/// How busy the gateway is now.
#[derive(Default)]
pub(crate) struct Load<'a> {
    pub(crate) questions: Vec<OpenQuestions>,
    pub(crate) quotas: Vec<QuotaLoad<'a>>,
    /// Each agent, and whether its breaker is open.
    pub(crate) breakers: Vec<(&'a str, bool)>,
}

/// One agent's questions in the inbox.
#[derive(Clone)]
pub(crate) struct OpenQuestions {
    pub(crate) agent: String,
    pub(crate) count: u32,
    pub(crate) oldest: Duration,
}

/// What one agent or caller is using.
pub(crate) struct QuotaLoad<'a> {
    /// `agent` or `caller`.
    pub(crate) scope: &'static str,
    pub(crate) name: &'a str,
    pub(crate) running: u32,
    /// The limit, if there is one, and how many requests it has refused.
    pub(crate) concurrency: Option<(u32, u64)>,
    /// Set if there is a limit on the rate.
    pub(crate) refused_for_rate: Option<u64>,
}

impl Load<'_> {
    pub(super) fn registry(&self) -> Registry {
        let mut registry = Registry::with_prefix("baton");
        let r = &mut registry;
        let open: Family<Labels<1>, Gauge> = add(r, "breaker_open", "1 while an agent is down", Family::default());
        let used: Family<Labels<2>, Gauge> =
            add(r, "concurrency_used", "Delegations that count toward a concurrency quota", Family::default());
        let limits: Family<Labels<2>, Gauge> = add(r, "concurrency_limit", "A concurrency quota", Family::default());
        let refusals: Family<Labels<3>, Counter> =
            add(r, "quota_refusals", "Requests that a quota turned away", Family::default());
        for &(agent, is_open) in &self.breakers {
            open.get_or_create(&labels([("agent", agent)])).set(is_open.into());
        }
        let waiting: Family<Labels<1>, Gauge> =
            add(r, "open_questions", "Questions in the inbox, which replicas share", Family::default());
        let age: Family<Labels<1>, Gauge> =
            add(r, "oldest_question_age_seconds", "How long the oldest open question has waited", Family::default());
        for OpenQuestions { agent, count, oldest } in &self.questions {
            waiting.get_or_create(&labels([("agent", agent)])).set((*count).into());
            age.get_or_create(&labels([("agent", agent)])).set(oldest.as_secs().cast_signed());
        }
        for quota in &self.quotas {
            let (scope, name) = (("scope", quota.scope), ("name", quota.name));
            used.get_or_create(&labels([scope, name])).set(quota.running.into());
            if let Some((most, refused)) = quota.concurrency {
                limits.get_or_create(&labels([scope, name])).set(most.into());
                refusals.get_or_create(&labels([scope, name, ("limit", "concurrency")])).inc_by(refused);
            }
            if let Some(refused) = quota.refused_for_rate {
                refusals.get_or_create(&labels([scope, name, ("limit", "rate")])).inc_by(refused);
            }
        }
        registry
    }
}
