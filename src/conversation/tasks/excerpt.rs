//! Loads only the turns that a reply needs, so that a long task costs no more than a short one: the latest turns, and
//! the earlier ones that have artifacts. Each turn's record says where the last of those is.

use super::stored::{MAX_TURNS, ServedTask, StoredTasks, Turn, filter_for};
use crate::caller::Caller;
use crate::error::Result;
use crate::journal::{Filter, TurnsBefore};

impl ServedTask {
    /// What the next turn's record says of these. `artifacts_in` is the id of the last that has artifacts, or empty.
    pub(crate) fn before_next(&self, artifacts_in: String) -> TurnsBefore {
        TurnsBefore { count: self.turn_count(), context_id: self.context_id.clone(), artifacts_in }
    }
}

impl StoredTasks {
    /// Like [`load_own`](Self::load_own), but it may leave out turns that add nothing to the task's artifacts or to its
    /// last `messages`. So its [first](ServedTask::first) turn may be a later one.
    pub(crate) async fn load_excerpt(
        &self,
        caller: &Caller,
        agent: &str,
        id: &str,
        messages: Option<u32>,
    ) -> Result<ServedTask> {
        if let Some(messages) = messages.filter(|messages| *messages < MAX_TURNS && !id.is_empty())
            && let Some(turns) = self.needed_turns(&caller.name, agent, id, messages.max(1)).await?
            && let Some(task) = self.assemble(&caller.name, agent, id, turns).await?
            && caller.is(&task.caller, &task.user)
        {
            return Ok(task);
        }
        self.load_own(caller, agent, id).await
    }

    /// Oldest first. `None` if only all the turns can tell: one of them does not say what came before it, or has gone.
    async fn needed_turns(&self, caller: &str, agent: &str, id: &str, latest: u32) -> Result<Option<Vec<Turn>>> {
        let filter = Filter { served_task_id: id.into(), limit: latest + 1, ..filter_for(caller, agent) };
        let mut turns: Vec<_> = self.store().list(&filter).await?.into_iter().map(|it| self.turn(it)).collect();
        if turns.len() > latest as usize {
            // Only the turn that asked can tell that an answer reached the agent.
            if !turns.windows(2).all(|pair| pair[0].answers(&pair[1])) {
                return Ok(None);
            }
            // The latest turn must tell how many there are.
            if turns[0].before.is_none() {
                return Ok(None);
            }
            turns.pop();
            while let Some(oldest) = turns.last().filter(|turn| turn.is_follow_up) {
                let Some(TurnsBefore { artifacts_in, .. }) = &oldest.before else { return Ok(None) };
                if artifacts_in.is_empty() {
                    break;
                }
                let is_earlier = |turn: &Turn| turn.number() < oldest.number();
                let summary = self.store().summary(artifacts_in).await?.filter(|it| !it.is_tombstone);
                let Some(earlier) = summary.map(|it| self.turn(it)).filter(is_earlier) else { return Ok(None) };
                turns.push(earlier);
            }
        }
        turns.reverse();
        Ok(Some(turns))
    }
}
