//! What a delegation's webhook is to be told of one commit.

use crate::journal::{Job, Record, Undelivered};
use crate::outbox::{News, Outbox};
use crate::proto::Event;
use crate::proto::event::Kind;

/// The jobs for the questions among `events`, in any lane, and for the outcome if that is new. A turn that ends by asking
/// is not the end of the work, and nor is an answer that was never sent.
pub(super) fn jobs(record: &Record, events: &[Event], had_outcome: bool) -> Vec<Job> {
    if record.webhook.is_empty() {
        return Vec::new();
    }
    let questions = events.iter().filter_map(|event| {
        let Some(Kind::Outcome(outcome)) = &event.kind else { return None };
        let id = event.lane_id.rsplit('/').next().filter(|id| !id.is_empty() && outcome.state().is_question())?;
        Some(News::of_question(id, Some(event.previous_sequence.unwrap_or(event.sequence.saturating_sub(1)))))
    });
    let outcome =
        record.delegation.outcome.as_ref().filter(|_| !had_outcome && record.undelivered() != Undelivered::Unsent);
    let own =
        outcome.map(|it| if it.state().is_question() { News::of_question(record.id(), None) } else { News::of_end() });
    questions.chain(own).filter_map(|news| news.job(record)).collect()
}

/// Sets off the jobs of a commit that is done. Only a durable store has taken them with it.
pub(super) fn send(outbox: &Outbox, jobs: Vec<Job>, are_stored: bool) {
    for job in jobs {
        if are_stored { outbox.look_now() } else { outbox.deliver(job, false, None) }
    }
}
