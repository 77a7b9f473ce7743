//! A2A's operations on tasks, whatever the binding.

mod list;
mod push;
mod replay;
mod send;

use std::sync::Arc;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use http::HeaderMap;

use self::replay::Reader;
pub(super) use self::{push::TaskWriter, send::Sending};
use super::Door;
use super::fault::{Kind, Result, ended, require};
use super::view::{Audience, Fold, View, status_at};
use crate::agents::a2a::extension;
use crate::config::ExposeConfig;
use crate::conversation::{ServedTask, TaskError};
use crate::engine::{Caller, Engine, Events};
use crate::error::{Error, Reason, quoted};
use crate::proto::{State, StatusUpdate, Task, Update};
use crate::timeline::Conventions;

/// A2A 0.3 spells the header the second way.
pub(super) const EXTENSION_HEADERS: [&str; 2] = ["a2a-extensions", "x-a2a-extensions"];

/// A task, and then its updates.
pub(super) type Updates = BoxStream<'static, Result<Update>>;

/// One caller's tasks with one exposed agent.
#[derive(Clone)]
pub(super) struct Tasks {
    pub(super) door: Arc<Door>,
    pub(super) agent: String,
    pub(super) expose: ExposeConfig,
    pub(super) caller: Arc<Caller>,
    pub(super) audience: Audience,
    /// This gateway adds spans to the client's trace for all that the client is shown.
    is_traced: bool,
    pub(super) conventions: Arc<Conventions>,
}

impl Door {
    /// The exposed agent of this name. With no name, the one at the root.
    pub(super) fn exposed(&self, name: Option<&str>) -> Result<(String, ExposeConfig)> {
        let config = self.engine.config();
        let found = config.exposed().find(|(other, expose)| name.map_or(expose.root, |name| name == *other));
        let (name, expose) = found.ok_or_else(|| {
            let message = match name {
                Some(name) => format!("no agent {} is served as A2A; its config needs `expose: true`", quoted(name)),
                None => "no agent is at the root; name one in the path, as /a2a/NAME, or on gRPC in `tenant`".into(),
            };
            Error::new(Reason::UnknownAgent, message)
        })?;
        Ok((name.into(), expose.clone()))
    }

    pub(super) fn tasks(
        self: &Arc<Self>,
        name: Option<&str>,
        caller: Arc<Caller>,
        headers: &HeaderMap,
    ) -> Result<Tasks> {
        let (agent, expose) = self.exposed(name)?;
        let conventions = self.engine.agents().conventions(&caller, &agent)?;
        let audience = match extensions_in(headers).any(|uri| uri == extension::URI) {
            true if expose.share_lanes => Audience::Lanes,
            true => Audience::Activity,
            false => Audience::Plain,
        };
        let is_traced = audience != Audience::Plain && self.engine.telemetry().joins_trace(headers);
        Ok(Tasks { door: self.clone(), agent, is_traced, expose, caller, audience, conventions })
    }
}

fn extensions_in(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let values = EXTENSION_HEADERS.into_iter().flat_map(|name| headers.get_all(name));
    values.filter_map(|value| value.to_str().ok()).flat_map(|value| value.split(',')).map(str::trim)
}

fn check_history_length(length: Option<i32>) -> Result<()> {
    require(length.is_none_or(|length| length >= 0), "historyLength cannot be negative")
}

impl Tasks {
    fn engine(&self) -> &Engine {
        &self.door.engine
    }

    fn reader(&self) -> Reader<'_> {
        Reader {
            engine: self.engine(),
            large_replay: &self.door.large_replay,
            audience: self.audience,
            conventions: self.conventions.clone(),
        }
    }

    /// The task that a client follows its work from.
    fn snapshot(&self, fold: Fold, history_length: Option<i32>) -> Task {
        let task = fold.into_task(history_length);
        if self.is_traced { Task { metadata: extension::traced(&task.metadata), ..task } } else { task }
    }

    async fn load(&self, id: &str) -> Result<ServedTask> {
        Ok(self.engine().tasks().stored().load_own(&self.caller, &self.agent, id).await?)
    }

    /// Enough of a task to show it with `history_length` messages.
    async fn load_excerpt(&self, id: &str, history_length: Option<i32>) -> Result<ServedTask> {
        let messages = history_length.map(i32::unsigned_abs);
        Ok(self.engine().tasks().stored().load_excerpt(&self.caller, &self.agent, id, messages).await?)
    }

    pub(super) async fn get(&self, id: &str, history_length: Option<i32>) -> Result<Task> {
        check_history_length(history_length)?;
        let task = self.load_excerpt(id, history_length).await?;
        Ok(self.snapshot(self.reader().replay(&task, true).await?.fold, history_length))
    }

    pub(super) async fn cancel(&self, id: &str) -> Result<Task> {
        match self.engine().tasks().cancel(self.caller.clone(), self.load(id).await?).await {
            Err(TaskError::Ended(state)) => Err(ended(Kind::TaskNotCancelable, state)),
            task => Ok(self.reader().replay(&task?, true).await?.fold.into_task(None)),
        }
    }

    /// Follows the running turn to its end. A task that waits for input is followed through its next turn.
    pub(super) async fn subscribe(&self, id: &str) -> Result<Updates> {
        let task = self.load(id).await?;
        let replay = self.reader().replay(&task, true).await?;
        let rest = match replay.fold.state() {
            state if state.is_question() => stream::once(self.clone().next_turn(task)).try_flatten().boxed(),
            state if state.is_settled() => return Err(ended(Kind::Unsupported, state)),
            _ => {
                let events = self.engine().delegations().watch(&self.caller, &task.last().id, replay.sequence).await?;
                stream::iter(replay.view.recap().into_iter().map(Ok)).chain(follow(replay.view, events)).boxed()
            }
        };
        Ok(opening_with(self.snapshot(replay.fold, None), rest))
    }

    async fn next_turn(self, waiting: ServedTask) -> Result<Updates> {
        let task = self.engine().tasks().until_moved(&waiting).await?;
        let later = task.turns().iter().rev().take_while(|turn| turn.id != waiting.last().id);
        if let Some(turn) = later.last() {
            let events = self.engine().delegations().watch(&self.caller, &turn.id, 0).await?;
            return Ok(follow(self.reader().view(&task, turn), events));
        }
        let status = Some(status_at(State::Canceled, None, task.canceled));
        let (task_id, context_id) = (task.id, task.context_id);
        let update = StatusUpdate { task_id, context_id, status, r#final: true, ..StatusUpdate::default() };
        Ok(stream::iter([Ok(Update::Status(Box::new(update)))]).boxed())
    }
}

fn opening_with(task: Task, rest: Updates) -> Updates {
    stream::iter([Ok(Update::Task(Box::new(task)))]).chain(rest).boxed()
}

/// A turn's updates. The error of a broken handoff is left out, since the failed status has told of it.
fn follow(view: View, events: Events) -> Updates {
    let updates = stream::unfold(Some((view, events.shared(), Vec::new())), |state| async {
        let (mut view, mut events, mut pending) = state?;
        while pending.is_empty() {
            if view.is_over() {
                return None;
            }
            match events.next().await? {
                Ok(event) => view.take_shared(event, &mut pending),
                Err(_) if view.has_settled() => return None,
                Err(error) => return Some((Err(error.into()), None)),
            }
            pending.reverse();
        }
        Some((Ok(pending.pop()?), Some((view, events, pending))))
    });
    updates.boxed()
}
