//! Turning work away: quotas for agents and callers, and a circuit breaker for each agent. Nothing ever queues.

mod breaker;
mod health;
mod usage;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use self::breaker::Breaker;
use self::usage::Usage;
use super::Engine;
use super::agents::{Agent, Settings};
use crate::config::Quota;
use crate::error::Result;
use crate::telemetry::{Load, QuotaLoad};

/// How long a description waits for an agent whose breaker is open.
pub(super) const LOOK: Duration = Duration::from_secs(1);

/// One agent's breaker. Clones share it.
#[derive(Clone, Default)]
pub(super) struct SharedBreaker(Arc<Mutex<Breaker>>);

/// The quota and the usage of every agent, or of every caller, by name.
pub(super) struct Accounts(BTreeMap<String, Account>);

struct Account {
    quota: Quota,
    usage: Arc<Mutex<Usage>>,
}

/// A delegation's place in its agent's and its caller's concurrency, until it is dropped.
pub(super) struct Permit([Option<Arc<Mutex<Usage>>>; 2]);

impl Accounts {
    /// Usage is carried over from `previous`, also for a name that is gone but may be back before its work has ended.
    pub(super) fn new<'a>(quotas: impl Iterator<Item = (&'a String, Quota)>, previous: Option<&Accounts>) -> Accounts {
        let usage = |name: &String| Some(previous?.0.get(name)?.usage.clone());
        let busy = previous.into_iter().flat_map(|it| &it.0).filter(|(_, account)| account.usage.lock().running > 0);
        let mut accounts = BTreeMap::new();
        let mut add = |name: &String, quota| {
            accounts.insert(name.clone(), Account { quota, usage: usage(name).unwrap_or_default() });
        };
        busy.for_each(|(name, _)| add(name, Quota::default()));
        quotas.for_each(|(name, quota)| add(name, quota));
        Accounts(accounts)
    }

    fn loads(&self, scope: &'static str) -> impl Iterator<Item = QuotaLoad<'_>> {
        self.0.iter().map(move |(name, Account { quota, usage })| {
            let usage = usage.lock();
            QuotaLoad {
                scope,
                name,
                running: usage.running,
                concurrency: quota.concurrency.map(|most| (most.get(), usage.refused_for_concurrency)),
                refused_for_rate: quota.rate.map(|_| usage.refused_for_rate),
            }
        })
    }
}

impl Settings {
    /// Lets new work in, or says when to try again. A request that one limit refuses uses up nothing of the others.
    ///
    /// A caller's concurrency does not refuse a child of that caller's own work, `is_own_child`: a tree would starve on
    /// the place that its root holds.
    pub(super) fn permit(&self, agent: &Agent, caller: &str, is_own_child: bool) -> Result<Permit> {
        let accounts = [self.agent_accounts.0.get(&agent.name), self.caller_accounts.0.get(caller)];
        // Always locked in this order.
        let mut breaker = agent.breaker.0.lock();
        let [mut of_agent, mut of_caller] = accounts.map(|account| account.map(|it| (&it.quota, it.usage.lock())));
        let now = Instant::now();
        breaker.check(&agent.config.breaker, now).map_err(|error| error.of_agent(&agent.name))?;
        if let Some((quota, usage)) = &mut of_caller {
            let has_room = if is_own_child { Ok(()) } else { usage.check_concurrency(quota) };
            let checked = has_room.and_then(|()| usage.check_rate(quota, now));
            checked.map_err(|error| error.of_caller(caller).with("agent", &agent.name))?;
        }
        if let Some((quota, usage)) = &mut of_agent {
            let checked = usage.check_concurrency(quota).and_then(|()| usage.check_rate(quota, now));
            checked.map_err(|error| error.of_agent(&agent.name))?;
        }
        breaker.let_through(now);
        [of_agent, of_caller].into_iter().flatten().for_each(|(quota, mut usage)| usage.start(quota, now));
        Ok(Permit::of(accounts))
    }

    /// Counts work that is taken over. It was let in once, and is never refused.
    pub(super) fn permit_again(&self, agent: &str, caller: &str) -> Permit {
        let accounts = [self.agent_accounts.0.get(agent), self.caller_accounts.0.get(caller)];
        accounts.iter().flatten().for_each(|account| account.usage.lock().running += 1);
        Permit::of(accounts)
    }
}

impl Permit {
    fn of(accounts: [Option<&Account>; 2]) -> Permit {
        Permit(accounts.map(|account| account.map(|account| account.usage.clone())))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.iter().flatten().for_each(|usage| usage.lock().running -= 1);
    }
}

impl Engine {
    /// Every metric, in the OpenMetrics text format.
    pub(crate) fn metrics(&self) -> String {
        let settings = self.0.settings.load();
        self.0.telemetry.render(&Load {
            quotas: settings.agent_accounts.loads("agent").chain(settings.caller_accounts.loads("caller")).collect(),
            breakers: settings.agents().map(|agent| (agent.name.as_str(), agent.breaker_is_open())).collect(),
        })
    }
}
