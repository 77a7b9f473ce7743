//! The outbox's jobs for webhooks: the one that each task has while anything may be owed, and intents.

use std::time::Duration;

use prost::Message as _;

use super::Sealed;
use crate::conversation::tasks::ServedTask;
use crate::journal::Job;
use crate::runtime::{self, in_micros};

/// How long an intent is left to the process that has stored it.
const INTENT_LEASE: Duration = Duration::from_secs(5);

/// This is a stored format: never reuse or renumber a tag. The body of a job that was made for format 1 is empty.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Body {
    #[prost(string, tag = "1")]
    pub(super) task_id: String,
    #[prost(string, tag = "2")]
    pub(super) caller: String,
    #[prost(bool, tag = "3")]
    pub(super) is_intent: bool,
    /// The webhook of an intent, until it has been saved.
    #[prost(message, optional, tag = "4")]
    pub(super) new: Option<Sealed>,
    /// What the webhooks have failed to be told since the job's `created`, if anything.
    #[prost(string, tag = "5")]
    pub(super) failing: String,
}

impl Body {
    /// Notes a failure to tell this news. Retries are counted from the first, however long the turn took before it.
    pub(super) fn fail(&mut self, job: &mut Job, news: String) {
        if self.failing != news {
            (self.failing, job.created) = (news, runtime::micros());
        }
    }
}

/// A job that is stored before a task changes. It comes due only if the process dies or fails before it has put the
/// task's own job.
pub(in crate::conversation) struct Intent {
    pub(super) job: Job,
    pub(super) body: Body,
}

impl Intent {
    pub(super) fn new(agent: &str, body: Body) -> Intent {
        let (body, now) = (Body { is_intent: true, ..body }, runtime::micros());
        let job = Job {
            id: format!("intent/{}/{:016x}", body.task_id, runtime::random()),
            due: now + in_micros(INTENT_LEASE),
            body: body.encode_to_vec().into(),
            ..Job::webhooks("", agent, now)
        };
        Intent { job, body }
    }
}

/// A task's own job, due now. The outcome of its last turn makes it due again.
pub(super) fn of(task: &ServedTask) -> Job {
    let body = Body { task_id: task.id.clone(), caller: task.caller.clone(), ..Body::default() };
    Job {
        delegation_id: task.last().id.clone(),
        body: body.encode_to_vec().into(),
        ..Job::webhooks(&task.first().id, &task.agent, runtime::micros())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waiting_for_a_long_turn_does_not_use_up_the_retries() {
        let (mut body, mut job, began) = (Body::default(), Job::webhooks("turn", "planner", 1), runtime::micros());
        for news in ["asked", "completed"] {
            body.fail(&mut job, news.into());
            assert!(job.created >= began);
            job.created = 1;
            body.fail(&mut job, news.into());
            assert_eq!(job.created, 1, "a repeated failure does not begin them again");
        }
    }
}
