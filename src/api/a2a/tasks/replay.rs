//! A served task as an A2A client sees it: the sum of its turns' views.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::timeout;

use super::super::view::{Audience, Fold, View};
use crate::api::a2a::view::SpendReports;
use crate::conversation::{ServedTask, Turn};
use crate::engine::Engine;
use crate::error::{Error, Reason, Result};
use crate::memory::{Claim, Purpose, UNCLAIMED};
use crate::proto::State;
use crate::timeline::{Conventions, Tally};

/// How long a large task waits for those that are read before it.
const PATIENCE: Duration = Duration::from_secs(20);
const RETRY_AFTER: Duration = Duration::from_secs(2);

/// Reads tasks for one audience.
pub(super) struct Reader<'a> {
    pub(super) engine: &'a Engine,
    /// Large tasks are read one at a time. Together they could fill the budget and leave no room for their next pages.
    pub(super) large_replay: &'a Mutex<()>,
    pub(super) audience: Audience,
    pub(super) conventions: Arc<Conventions>,
}

/// A task up to one event of its last turn.
pub(super) struct Replay {
    pub(super) fold: Fold,
    pub(super) view: View,
    pub(super) sequence: u64,
    /// The id of the last turn that may show artifacts, or empty.
    pub(super) artifacts_in: String,
}

impl Reader<'_> {
    pub(super) fn view(&self, task: &ServedTask, turn: &Turn) -> View {
        let follow_up = turn.is_follow_up.then_some(&*turn.id);
        let spend = SpendReports::new(Tally::new(self.engine.config(), &task.agent), turn.has_payer);
        View::new(&task.id, &task.context_id, follow_up, self.audience, self.conventions.clone()).reporting(spend)
    }

    /// Without `artifacts` no event is read, and the task's artifacts may be incomplete.
    pub(super) async fn replay(&self, task: &ServedTask, artifacts: bool) -> Result<Replay> {
        match self.replay_under(task, artifacts, None).await? {
            Some(replay) => Ok(replay),
            None => self.replay_large(task, artifacts).await,
        }
    }

    /// The same for a task that is known to be large.
    pub(super) async fn replay_large(&self, task: &ServedTask, artifacts: bool) -> Result<Replay> {
        let busy =
            || Error::new(Reason::Overloaded, "the gateway is busy reading other large tasks").retry_in(RETRY_AFTER);
        let _turn = timeout(PATIENCE, self.large_replay.lock()).await.map_err(|_| busy())?;
        let claim = self.engine.memory().claim();
        Box::pin(self.replay_under(task, artifacts, Some(&claim))).await?.ok_or_else(busy)
    }

    /// With no claim, it gives up on a task that needs one.
    async fn replay_under(&self, task: &ServedTask, artifacts: bool, claim: Option<&Claim>) -> Result<Option<Replay>> {
        let mut fold = Fold::new(&task.id, &task.context_id);
        let (mut view, mut sequence, mut updates) = (self.view(task, task.first()), 0, Vec::new());
        let mut artifacts_in = String::new();
        for turn in task.turns() {
            let (message, mut transcript) = self.engine.tasks().stored().transcript(turn, artifacts).await?;
            fold.begin(message, transcript.create_time());
            view = self.view(task, turn);
            while let Some(events) = transcript.next().await? {
                if claim.is_none()
                    && fold.size() + events.iter().map(|event| event.large.footprint()).sum::<usize>() > UNCLAIMED
                {
                    return Ok(None);
                }
                for event in events {
                    view.take_shared(event, &mut updates);
                    updates.drain(..).for_each(|update| fold.apply(update));
                }
                if let Some(claim) = claim {
                    // The view has the text too.
                    claim.grow(Purpose::Reply, 2 * fold.size()).await?;
                }
            }
            sequence = transcript.sequence();
            if view.may_show_artifacts() {
                artifacts_in.clone_from(&turn.id);
            }
        }
        if task.canceled.is_some() {
            fold.move_on(State::Canceled, task.canceled);
        }
        Ok(Some(Replay { fold, view, sequence, artifacts_in }))
    }
}
