//! Listing tasks. The journal lists turns by creation and tasks are listed by update, so recent turns are sorted here.

use std::cmp::Reverse;
use std::collections::HashMap;

use prost_types::Timestamp;

use super::stored::{ServedTask, StoredTasks, Turn, filter_for};
use crate::caller::Caller;
use crate::error::{Result, invalid};
use crate::journal::{Position, Record, micros};
use crate::paging;
use crate::proto::State;

/// A listing covers this many of the caller's newest delegations to the agent.
const MAX_SCANNED: u32 = 10_000;
const SCAN_PAGE: u32 = 500;

/// Which of a caller's tasks to list. An empty or unset field matches all.
pub(crate) struct TaskFilter<'a> {
    pub(crate) context_id: &'a str,
    pub(crate) state: State,
    pub(crate) updated_since: Option<Timestamp>,
    pub(crate) page_size: usize,
    pub(crate) page_token: &'a str,
}

/// Tasks, the latest to change first.
pub(crate) struct TaskPage {
    pub(crate) tasks: Vec<ServedTask>,
    pub(crate) next_page_token: String,
    /// How many match, on all pages.
    pub(crate) total: usize,
}

impl StoredTasks {
    pub(crate) async fn list(&self, caller: &Caller, agent: &str, filter: TaskFilter<'_>) -> Result<TaskPage> {
        let before = position_in(filter.page_token)?;
        let since = filter.updated_since.map_or(i64::MIN, micros);
        let mut tasks = Vec::new();
        for (id, turns) in self.recent_turns(caller, agent).await? {
            if filter.context_id.is_empty() || turns.first().is_some_and(|it| it.context_id() == filter.context_id) {
                tasks.extend(self.assemble(&caller.name, agent, &id, turns).await?);
            }
        }
        tasks.retain(|task| {
            (filter.state == State::Unspecified || task.state() == filter.state) && micros(task.update_time()) >= since
        });
        tasks.sort_by_cached_key(|task| Reverse(position(task)));
        let total = tasks.len();
        tasks.retain(|task| before.as_ref().is_none_or(|before| position(task) < *before));
        let has_more = tasks.len() > filter.page_size;
        tasks.truncate(filter.page_size);
        let next_page_token = tasks.last().filter(|_| has_more).map(ServedTask::page_token).unwrap_or_default();
        Ok(TaskPage { tasks, next_page_token, total })
    }

    /// By the id of their task, oldest first.
    async fn recent_turns(&self, caller: &Caller, agent: &str) -> Result<HashMap<String, Vec<Turn>>> {
        let (mut tasks, mut filter) = (HashMap::<_, Vec<_>>::new(), filter_for(&caller.name, agent));
        (filter.user, filter.limit) = (caller.user.clone(), SCAN_PAGE);
        for _ in 0..MAX_SCANNED / SCAN_PAGE {
            let summaries = self.store().list(&filter).await?;
            let has_more = summaries.len() >= SCAN_PAGE as usize;
            filter.before = summaries.last().map(Record::position);
            for summary in
                summaries.into_iter().filter(|summary| !summary.served_task_id.is_empty() && caller.owns(summary))
            {
                tasks.entry(summary.served_task_id.clone()).or_default().insert(0, self.turn(summary));
            }
            if !has_more {
                break;
            }
        }
        Ok(tasks)
    }
}

impl ServedTask {
    /// The token of the page that follows it.
    pub(crate) fn page_token(&self) -> String {
        paging::page_token(Some(&position(self)))
    }
}

fn position(task: &ServedTask) -> Position {
    Position { micros: micros(task.update_time()), id: task.id.clone() }
}

fn position_in(token: &str) -> Result<Option<Position>> {
    let position =
        paging::position_in(token).ok().filter(|position| position.as_ref().is_none_or(|it| !it.id.is_empty()));
    position.ok_or_else(|| invalid("pageToken is not the nextPageToken of an earlier page"))
}
