//! What callers have spent, by day, user, agent and labels, and what is left of their budgets.
//!
//! A call touches only this process's memory. About each second, and at shutdown, what has gathered there is added to
//! the store, and the other replicas' use of each budget is read back.

mod batch;
mod budgets;
mod draft;
mod erasure;
mod report;
mod rows;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use self::batch::Batch;
use self::rows::{BudgetPeriod, Subject};
use crate::agents::Registry;
use crate::backoff::Backoff;
use crate::error::{Error, Reason, Result};
use crate::journal::{Record, Store};
use crate::runtime;
use crate::shutdown::Shutdown;
use crate::spend::Spend;
use crate::telemetry::Telemetry;

const INTERVAL: Duration = Duration::from_secs(1);
/// How long a start or a shutdown waits for the store.
const STORE_PATIENCE: Duration = Duration::from_secs(1);
/// How often a write is tried at once while other replicas come between.
const ATTEMPTS: usize = 10;

pub(crate) struct Ledger {
    store: Arc<dyn Store>,
    registry: Arc<Registry>,
    telemetry: Arc<Telemetry>,
    state: Mutex<State>,
    /// Held by whoever is writing, or reading the budgets.
    writer: tokio::sync::Mutex<Writer>,
}

#[derive(Default)]
struct State {
    gathering: Batch,
    /// It stays the same until the store is known to have it.
    writing: Option<Arc<Batch>>,
    /// The most that the store has ever said that each budget had used.
    stored: BTreeMap<BudgetPeriod, Spend>,
    /// How many delegations of each caller with a budget have been let in, and are being recorded.
    starting: BTreeMap<String, u32>,
}

struct Writer {
    key: String,
    /// How many batches the store is known to have from this process.
    written: u64,
}

fn seconds() -> u64 {
    runtime::seconds().unsigned_abs()
}

fn contended() -> Error {
    Error::new(Reason::JournalUnavailable, "other replicas keep changing the totals of spend; try again")
}

impl Ledger {
    pub(crate) fn new(store: Arc<dyn Store>, registry: Arc<Registry>, telemetry: Arc<Telemetry>) -> Ledger {
        let writer = Writer { key: format!("spend/writer/{:016x}", runtime::random()), written: 0 };
        Ledger { store, registry, telemetry, state: Mutex::default(), writer: writer.into() }
    }

    /// Enters what a delegation has spent.
    pub(crate) fn charge(&self, record: &Record, spend: Spend) {
        if spend.is_zero() {
            return;
        }
        let subject = Subject::of(record, seconds());
        self.telemetry.spent(&subject.caller, &subject.agent, &spend);
        let budget = self.budget_of(&subject.caller);
        let gathering = &mut self.state.lock().gathering;
        if let Some((period, _)) = budget {
            // While the store is away, periods that are over are of no more use.
            gathering.budgets.retain(|other, _| other.caller != period.caller || *other == period);
            let used = gathering.budgets.entry(period).or_default();
            *used = used.plus(spend);
        }
        gathering.add(subject, spend, runtime::micros());
    }

    /// Keeps the store and this process in step, until the shutdown has ended.
    pub(crate) async fn run(self: Arc<Self>, shutdown: Shutdown) {
        let mut is_failing = false;
        let keeping_up = async {
            loop {
                sleep(INTERVAL).await;
                let result = async { self.flush().await.and(self.read_budgets().await) }.await;
                if let (Err(error), false) = (&result, is_failing) {
                    tracing::warn!(%error, "spend is kept in memory for now, and budgets go by this gateway's own");
                }
                is_failing = result.is_err();
            }
        };
        shutdown.until_closed::<()>(keeping_up).await;
    }

    /// Learns what the budgets have used, before any work is taken.
    pub(crate) async fn open(&self) {
        if !matches!(timeout(STORE_PATIENCE, self.read_budgets()).await, Ok(Ok(()))) {
            tracing::warn!("budgets count as unused until the journal answers");
        }
    }

    /// Stores what is left, once no more work runs.
    pub(crate) async fn close(&self) {
        if !matches!(timeout(STORE_PATIENCE, self.flush()).await, Ok(Ok(()))) {
            tracing::warn!("the latest spend is lost, since the journal did not take it");
        }
    }

    /// Stores what has gathered so far. It may be dropped at any point.
    async fn flush(&self) -> Result<()> {
        if self.state.lock().writes() == 0 {
            return Ok(());
        }
        let mut writer = self.writer.lock().await;
        let writes = self.state.lock().writes();
        for _ in 0..writes {
            let batch = self.state.lock().next_write();
            let used = self.write(&batch, &writer).await?;
            writer.written += 1;
            let mut state = self.state.lock();
            state.stored.extend(used);
            state.writing = None;
        }
        Ok(())
    }

    async fn write(&self, batch: &Batch, writer: &Writer) -> Result<Vec<(BudgetPeriod, Spend)>> {
        let (mut backoff, known) = (Backoff::up_to(Duration::from_millis(100)), self.state.lock().stored.clone());
        for _ in 0..ATTEMPTS {
            backoff.wait().await;
            if let Some(used) = batch.write(&*self.store, (&writer.key, writer.written + 1), &known, seconds()).await? {
                return Ok(used);
            }
        }
        Err(contended())
    }
}

impl State {
    fn writes(&self) -> usize {
        usize::from(self.writing.is_some()) + self.gathering.writes()
    }

    fn next_write(&mut self) -> Arc<Batch> {
        self.writing.get_or_insert_with(|| Arc::new(self.gathering.split_off())).clone()
    }
}
