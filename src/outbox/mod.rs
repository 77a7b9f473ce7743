//! What must still happen after the caller has gone: a cancel, a webhook, or the closing of a question. It is retried
//! until it is done.
//!
//! A job is tried at once by the process that makes it, which needs no store for that. The durable store keeps it too,
//! with a time at which any gateway that has its agent takes it up. So it outlives both an outage and the process.

mod cancel;
mod vault;
mod webhook;

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::{Notify, Semaphore};
use tokio::time::{sleep, timeout};

pub(crate) use self::cancel::{CancelTask, NAMING_PATIENCE, Session, cancel_delegation};
use self::cancel::{DelegationCanceler, TaskCanceler};
pub(crate) use self::vault::Vault;
pub(crate) use self::webhook::News;
use self::webhook::WebhookSender;
use crate::agents::Registry;
use crate::backoff::Backoff;
use crate::cluster::Cluster;
use crate::error::{Error, Reason, Result};
use crate::journal::{Job, JobKind};
use crate::runtime::{self, in_micros};
use crate::shutdown::Shutdown;
use crate::telemetry::Telemetry;

/// How often the store is asked for jobs that are due.
const INTERVAL: Duration = Duration::from_secs(1);
/// How long a job is left to the process that has made it, beyond its next attempt, and to one that has claimed it.
const OWN_LEASE: Duration = Duration::from_secs(10);
const CLAIM_LEASE: Duration = Duration::from_secs(30);
/// How long a write of a job may hold up its next attempt.
const STORE_PATIENCE: Duration = Duration::from_millis(500);
const RETRIES: Backoff = Backoff::between(Duration::from_millis(250), Duration::from_secs(30));
/// How many jobs a process retries from its memory, and how many claimed ones it works on at once. The rest wait in
/// the store.
const OWN_JOBS: usize = 10_000;
const CLAIMED_JOBS: usize = 256;
/// How many attempts may be waiting for webhooks, so that slow ones leave room for cancels.
const WEBHOOK_ATTEMPTS: usize = 128;

/// Does one kind of job. A job may be done more than once.
#[async_trait]
pub(crate) trait Handler: Send + Sync {
    /// One attempt, which must end well within 30 seconds. It may change the job's body.
    async fn attempt(&self, job: &mut Job) -> Attempt;

    /// Takes note of how the job has ended. If this fails, the job stays in the store.
    async fn settle(&self, _job: &Job, _result: Result<()>) -> Result<()> {
        Ok(())
    }

    /// Writes again what `settle` wrote, once the job has been removed.
    async fn restate(&self, _job: &Job, _has_succeeded: bool) -> Result<()> {
        Ok(())
    }

    /// How long a job is retried.
    fn patience(&self) -> Duration {
        Duration::from_secs(24 * 3600)
    }
}

/// What came of an attempt.
pub(crate) enum Attempt {
    Done,
    Retry(Error),
    GiveUp(Error),
}

/// Clones share it.
#[derive(Clone)]
pub(crate) struct Outbox(Arc<Shared>);

struct Shared {
    registry: Arc<Registry>,
    cluster: Arc<Cluster>,
    telemetry: Arc<Telemetry>,
    shutdown: Shutdown,
    webhooks: OnceLock<Weak<dyn Handler>>,
    questions: OnceLock<Weak<dyn Handler>>,
    vault: Arc<Vault>,
    news: Arc<WebhookSender>,
    webhook_attempts: Semaphore,
    own_jobs: Semaphore,
    claimed_jobs: Arc<Semaphore>,
    woken: Notify,
}

fn is_webhook(job: &Job) -> bool {
    matches!(job.kind(), JobKind::Webhooks | JobKind::News)
}

pub(crate) fn age_of(job: &Job) -> Duration {
    Duration::from_micros(runtime::micros().saturating_sub(job.created).max(0).unsigned_abs())
}

impl Outbox {
    pub(crate) fn new(
        registry: Arc<Registry>,
        cluster: Arc<Cluster>,
        telemetry: Arc<Telemetry>,
        shutdown: Shutdown,
    ) -> Outbox {
        let vault = Arc::new(Vault::new(registry.clone()));
        Outbox(Arc::new(Shared {
            news: Arc::new(WebhookSender::new(cluster.clone(), vault.clone())),
            vault,
            webhook_attempts: Semaphore::new(WEBHOOK_ATTEMPTS),
            registry,
            cluster,
            telemetry,
            shutdown,
            webhooks: OnceLock::new(),
            questions: OnceLock::new(),
            own_jobs: Semaphore::new(OWN_JOBS),
            claimed_jobs: Arc::new(Semaphore::new(CLAIMED_JOBS)),
            woken: Notify::new(),
        }))
    }

    pub(crate) fn vault(&self) -> &Vault {
        &self.0.vault
    }

    /// Names who does the jobs of webhooks. Until then they are left to other gateways.
    pub(crate) fn set_webhook_handler(&self, handler: Weak<dyn Handler>) {
        self.0.webhooks.get_or_init(|| handler);
    }

    pub(crate) fn set_question_handler(&self, handler: Weak<dyn Handler>) {
        self.0.questions.get_or_init(|| handler);
    }

    /// Asks the store for jobs at once, since one has just come due.
    pub(crate) fn look_now(&self) {
        self.0.woken.notify_one();
    }

    /// Puts a job into the store that keeps it, and says whether that is known to have worked.
    pub(crate) async fn store(&self, job: &Job) -> bool {
        // A cancel is worth storing only where it outlives the process. Webhooks wait wherever their task is.
        if self.0.cluster.durable().is_none() && !is_webhook(job) {
            return false;
        }
        let store = self.0.cluster.store_of_detached();
        matches!(timeout(STORE_PATIENCE, store.put_job(job)).await, Ok(Ok(())))
    }

    /// Waits for work on a job. If a drain begins first, the job is stored meanwhile, since the process may end before
    /// the work does.
    pub(crate) async fn outlasting_a_drain<T>(
        &self,
        job: &Job,
        is_stored: &mut bool,
        work: impl Future<Output = T>,
    ) -> T {
        let mut work = std::pin::pin!(work);
        if *is_stored {
            return work.await;
        }
        if let Some(done) = self.0.shutdown.until_draining(&mut work).await {
            return done;
        }
        let done;
        (done, *is_stored) = futures_util::join!(work, self.store(job));
        done
    }

    /// Does a job that this process has made. One that is not stored goes to the store only if its first attempt fails.
    pub(crate) fn deliver(&self, job: Job, is_stored: bool, session: Option<Session>) {
        let outbox = self.clone();
        self.0.shutdown.spawn(async move {
            let slot = outbox.0.own_jobs.try_acquire();
            // Another gateway may have the agent.
            let has_agent = session.as_ref().is_none_or(|session| !session.router.agent().is_absent());
            outbox.work_on(job, is_stored, slot.is_ok() && has_agent, session).await;
        });
    }

    /// Takes up the jobs in the store as they come due.
    pub(crate) async fn run(self) {
        let Shared { registry, cluster, shutdown, claimed_jobs, woken, .. } = &*self.0;
        let store = cluster.store_of_detached();
        while !shutdown.is_draining() {
            let (now, room) = (runtime::micros(), claimed_jobs.available_permits());
            // A failure goes unreported here, since the takeover of delegations meets the same one.
            let jobs = store.claim_jobs(&registry.names(), now, now + in_micros(CLAIM_LEASE), room).await;
            let jobs = jobs.unwrap_or_default();
            let may_be_more = jobs.len() == room;
            for job in jobs {
                let (outbox, slot) = (self.clone(), claimed_jobs.clone().try_acquire_owned());
                shutdown.spawn(async move {
                    outbox.work_on(job, true, false, None).await;
                    drop(slot);
                    if may_be_more {
                        outbox.0.woken.notify_one();
                    }
                });
            }
            shutdown.until_draining(timeout(INTERVAL, woken.notified())).await;
        }
    }

    fn handler(&self, job: &Job, session: Option<Session>) -> Option<Arc<dyn Handler>> {
        let Shared { registry, cluster, telemetry, webhooks, vault, news, .. } = &*self.0;
        Some(match JobKind::try_from(job.kind).ok()? {
            JobKind::CancelTask => Arc::new(TaskCanceler::new(registry, cluster, telemetry, vault, session)),
            JobKind::CancelDelegation => Arc::new(DelegationCanceler(cluster.clone())),
            JobKind::Webhooks => webhooks.get()?.upgrade()?,
            JobKind::News => news.clone(),
            JobKind::Question => self.0.questions.get()?.upgrade()?,
        })
    }

    async fn attempt(&self, handler: &dyn Handler, job: &mut Job) -> Attempt {
        match is_webhook(job).then(|| self.0.webhook_attempts.try_acquire()).transpose() {
            Ok(_slot) => handler.attempt(job).await,
            Err(_) => Attempt::Retry(Error::new(Reason::Overloaded, "too many webhooks have yet to answer")),
        }
    }

    /// With `keeps_it`, this process makes the retries too. Otherwise a job that fails is left to the store.
    async fn work_on(&self, mut job: Job, mut is_stored: bool, keeps_it: bool, session: Option<Session>) {
        let Some(handler) = self.handler(&job, session) else {
            // It is handed back, for a gateway that knows its kind, or for this one once its A2A door is open.
            self.store(&Job { due: runtime::micros() + in_micros(INTERVAL), ..job }).await;
            return;
        };
        let shutdown = &self.0.shutdown;
        let result = loop {
            let error =
                match self.outlasting_a_drain(&job.clone(), &mut is_stored, self.attempt(&*handler, &mut job)).await {
                    Attempt::Done => break Ok(()),
                    Attempt::Retry(error) if age_of(&job) < handler.patience() => error,
                    Attempt::Retry(error) | Attempt::GiveUp(error) => break Err(error),
                };
            let (wait, keeps_it) = (RETRIES.after(age_of(&job)).next(), keeps_it && !shutdown.is_draining());
            let due = runtime::micros() + in_micros(if keeps_it { wait + OWN_LEASE } else { wait });
            let next = Job { due, ..job.clone() };
            if self.store(&next).await {
                (job, is_stored) = (next, true);
            }
            match (keeps_it, is_stored) {
                (true, _) => _ = shutdown.until_draining(sleep(wait)).await,
                (false, true) => return,
                (false, false) => {
                    let message = format!("{error}, and no journal can keep it for another attempt");
                    break Err(Error::new(Reason::JournalUnavailable, message));
                }
            }
        };
        let has_succeeded = result.is_ok();
        // If either fails, the job comes due again, and is found to be done.
        if handler.settle(&job, result).await.is_ok() && is_stored {
            let _ = self.0.cluster.store_of_detached().finish_job(&job).await;
            // A store that had lost the record may have got it back between the two, with the job that is now gone.
            if let Err(error) = handler.restate(&job, has_succeeded).await {
                tracing::debug!(delegation_id = job.delegation_id, %error, "could not write a job's result again");
            }
        }
    }
}
