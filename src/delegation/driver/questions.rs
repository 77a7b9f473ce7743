//! A driver's part in questions: it opens the one that its turn asks, and reports on the answer that its turn carries.

use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, timeout, timeout_at};

use super::{Driver, Scope};
use crate::backoff::Backoff;
use crate::conversation::questions::{expiry_job, withdrawal_job};
use crate::delegation::Stop;
use crate::error::Reason;
use crate::journal::{self, Record, Undelivered};
use crate::proto::QuestionState;
use crate::runtime::{self, in_micros};

/// How long an outcome waits for its question to be stored or opened again. That goes on behind it.
const PATIENCE: Duration = Duration::from_millis(600);

/// The wait for an attached turn's question to reach the durable store.
pub(super) struct Moving {
    tried: oneshot::Receiver<()>,
    until: Instant,
}

impl Scope {
    /// Whether [`open_question`](Self::open_question) has anything to do.
    #[inline]
    pub(super) fn has_question_to_open(&self) -> bool {
        let asks = self.recorder.timeline().outcome().is_some_and(|outcome| outcome.state().is_question());
        asks && (!self.recorder.record().has_asked() || self.moving.is_some())
    }

    /// Has the next commit put the turn's question in the inbox. It may be dropped and called again.
    pub(super) async fn open_question(&mut self) {
        if !self.recorder.record().has_asked() {
            let (record, now) = (self.recorder.record(), runtime::now().into());
            let own = self.launcher.registry.get(&record.delegation.agent).config.question_timeout;
            let expiry =
                journal::micros(now).saturating_add(in_micros(own.unwrap_or(self.limits().question_timeout).0));
            let deadline =
                record.delegation.deadline_time.filter(|_| record.is_awaited).map_or(i64::MAX, journal::micros);
            self.recorder.amend(|record| {
                (record.asked_at, record.question_expiry) = (Some(now), expiry.min(deadline));
                record.delegation.set_question_state(QuestionState::Open);
            });
            self.recorder.add_jobs([expiry_job(self.recorder.record())]);
            if !self.recorder.is_durable() {
                let (cluster, shutdown) = (self.launcher.cluster.clone(), self.launcher.shutdown.clone());
                let (tell, tried) = oneshot::channel();
                runtime::spawn(self.recorder.keepsake().move_question(cluster, shutdown, tell));
                self.moving = Some(Box::new(Moving { tried, until: Instant::now() + PATIENCE }));
            }
        }
        if let Some(moving) = &mut self.moving {
            _ = timeout_at(moving.until, &mut moving.tried).await;
        }
        self.moving = None;
    }

    /// Has the questions that its children left open withdrawn, after the next commit.
    pub(super) fn withdraw_questions_below(&mut self) {
        let lanes = self.recorder.record().delegation.lanes.iter();
        let asking: Vec<_> =
            lanes.filter(|it| it.id == it.delegation_id && it.state().is_question()).cloned().collect();
        for lane in asking {
            let job = withdrawal_job(&lane.id);
            self.recorder.add_jobs([job.clone()]);
            self.to_cancel.push((lane.id, Some(job)));
        }
    }

    fn answer(&self) -> Record {
        self.recorder.record().clone().into_summary()
    }
}

impl Driver {
    /// Makes sure, just before the send, that this turn's answer is still the one.
    pub(super) async fn claim_question(&mut self) -> Result<(), Stop> {
        let (launcher, answer) = (self.launcher(), self.scope.answer());
        let mut backoff = Backoff::up_to(Duration::from_secs(1));
        let claim = async {
            loop {
                match launcher.conversations.questions.claim(&answer).await {
                    Err(error) if error.reason() == Reason::JournalUnavailable => backoff.wait().await,
                    claimed => return claimed,
                }
            }
        };
        self.scope.during(claim).await?.map_err(Stop::Broken)
    }

    /// Makes sure, just before the send, that a message which is no answer cannot pass for one.
    pub(super) async fn guard_conversation(&mut self) -> Result<(), Stop> {
        let (launcher, record) = (self.launcher(), self.scope.recorder.record());
        let (caller, id, context_id) = (record.caller.clone(), record.id().to_owned(), self.link.context_to_continue());
        let guarded = launcher.conversations.questions.guard_again(&self.link.agent, &caller, context_id, &id);
        self.scope.during(guarded).await?.map_err(Stop::Broken)
    }

    /// Closes the question for good, or opens it again. The future waits briefly for that, and may be dropped.
    pub(super) fn report_answer(&mut self, undelivered: Undelivered) -> impl Future<Output = ()> + use<> {
        self.carries_answer = false;
        if undelivered != Undelivered::No {
            self.scope.recorder.amend(|record| record.set_undelivered(undelivered));
        }
        let (questions, answer) = (self.scope.launcher.conversations.questions.clone(), self.scope.answer());
        // If this fails, the question's own job finds out.
        let concluded = self.scope.launcher.shutdown.spawn(async move { _ = questions.conclude(&answer).await });
        async move {
            if undelivered != Undelivered::No {
                _ = timeout(PATIENCE, concluded).await;
            }
        }
    }
}
