//! The outbox's jobs for questions. A job's body is one byte that names it, which is a stored format.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

use super::Questions;
use super::answering::ARRIVAL;
use crate::error::{Error, Reason, Result};
use crate::journal::{Job, JobKind, Record};
use crate::outbox::{Attempt, Handler};
use crate::proto::QuestionState;
use crate::runtime::{self, in_micros};

const EXPIRE: &[u8] = b"e";
const REVIEW: &[u8] = b"r";
const WITHDRAW: &[u8] = b"w";

/// Any gateway can do these, since whatever needs the agent is a job of its own, or is retried.
fn job(id: String, question_id: &str, body: &'static [u8], due: i64) -> Job {
    let (delegation_id, kind) = (question_id.to_owned(), JobKind::Question.into());
    Job { id, delegation_id, agent: String::new(), kind, created: due, due, body: Bytes::from_static(body) }
}

/// Ends a question that nobody has answered in time.
pub(crate) fn expiry_job(turn: &Record) -> Job {
    job(format!("expiry/{}", turn.id()), turn.id(), EXPIRE, turn.question_expiry)
}

/// Finds out whether an answer has arrived, if its own gateway never says.
pub(super) fn review_job(turn: &Record, answer_id: &str) -> Job {
    let job = job(format!("answer/{answer_id}"), turn.id(), REVIEW, runtime::micros() + in_micros(ARRIVAL));
    Job { agent: turn.delegation.agent.clone(), ..job }
}

/// Withdraws a child's question, if it is still open.
pub(crate) fn withdrawal_job(id: &str) -> Job {
    let now = runtime::micros();
    Job { created: now, ..job(format!("withdrawal/{id}"), id, WITHDRAW, now + in_micros(ARRIVAL)) }
}

impl Questions {
    async fn do_job(&self, Job { delegation_id: id, body, .. }: &Job) -> Result<()> {
        let Some(asked) = self.find(id).await? else { return Ok(()) };
        self.review(&asked).await?;
        match &body[..] {
            EXPIRE => self.abandon_if_open(id, QuestionState::Expired, None).await?,
            WITHDRAW => self.abandon_if_open(id, QuestionState::Withdrawn, None).await?,
            _ => return Ok(()),
        }
        // An answer that came just now may yet fail.
        match self.find(id).await?.and_then(|asked| asked.turn.closing()) {
            Some(closing) if closing.is_tentative => {
                Err(Error::new(Reason::DeliveryUnknown, "an answer is on its way"))
            }
            _ => Ok(()),
        }
    }
}

#[async_trait]
impl Handler for Questions {
    async fn attempt(&self, job: &mut Job) -> Attempt {
        match self.do_job(job).await {
            Ok(()) => Attempt::Done,
            Err(error) if error.reason() == Reason::JournalDamaged => Attempt::GiveUp(error),
            Err(error) => Attempt::Retry(error),
        }
    }

    async fn settle(&self, job: &Job, result: Result<()>) -> Result<()> {
        if let Err(error) = result {
            tracing::warn!(delegation_id = job.delegation_id, %error, "could not settle what became of a question");
        }
        Ok(())
    }

    fn patience(&self) -> Duration {
        Duration::from_secs(7 * 24 * 3600)
    }
}
