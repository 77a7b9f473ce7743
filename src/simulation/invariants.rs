//! The six invariants, held against what the callers were told, what the agents got, and what the store has.
//!
//! Each exception that they make is a limit that `docs/promises.md` states.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::World;
use super::agents::{Agents, Task, Turn, answer_of, data_of};
use super::callers::{Exchange, Kind, Knowledge};
use super::scenario::{AgentKind, Ending, Fault, Verb};
use crate::delegation::CANCELED_WITH_PARENT;
use crate::error::Reason;
use crate::journal::Record;
use crate::proto::{Channel, Event, Outcome, QuestionState, RemoteCancel, State, activity};

const SLACK: Duration = Duration::from_secs(2);
const EVER: (Duration, Duration) = (Duration::ZERO, Duration::MAX);

macro_rules! ensure {
    ($holds:expr, $($why:tt)+) => {
        if !$holds {
            return Err(format!($($why)+));
        }
    };
}

type Verdict = Result<(), String>;

struct Evidence<'a> {
    world: &'a World,
    tasks: &'a [Task],
    exchanges: &'a [Exchange],
    knowledge: Vec<Knowledge>,
    records: BTreeMap<String, Record>,
}

/// Names the first invariant that the run has broken. `restless` is what never came to rest.
pub(super) fn check(world: &World, restless: &[String]) -> Verdict {
    let (agents, exchanges) = (world.agents.lock(), world.exchanges.lock());
    let knowledge = world.knowledge.lock().iter().map(|knows| std::mem::take(&mut *knows.lock())).collect();
    let it = Evidence { world, tasks: &agents.tasks, exchanges: &exchanges, knowledge, records: world.store.records() };
    ensure!(restless.is_empty(), "nothing left running: these never end: {restless:?}");
    let named = |name: &str, verdict: Verdict| verdict.map_err(|why| format!("{name}: {why}"));
    named("once", it.once())?;
    named("answered once", it.answered_once(&agents))?;
    named("endpoints", it.endpoints(&agents.strays))?;
    named("on time", it.on_time())?;
    named("nothing left running", it.nothing_left_running())?;
    named("no silent hole", it.no_silent_hole())?;
    named("whole trees", it.whole_trees())?;
    named("no neighbour suffers", it.no_neighbour_suffers())
}

fn reason_of(outcome: &Outcome) -> &str {
    outcome.error.as_ref().map_or("", |error| &error.reason)
}

fn loses_writes(fault: Fault) -> bool {
    matches!(fault, Fault::Failover { .. } | Fault::StoreEmptied)
}

fn stops_a_gateway(fault: Fault) -> bool {
    matches!(fault, Fault::Kill { .. } | Fault::Redeploy { .. } | Fault::Failover { .. })
}

fn hinders_the_store(fault: Fault) -> bool {
    use Fault::*;
    loses_writes(fault)
        || matches!(fault, CutFromStore { .. } | StoreDown(_) | StoreFrozen(_) | StoreFull(_) | StoreFlaky(_) | Damage)
}

fn hinders_agents(fault: Fault) -> bool {
    matches!(fault, Fault::AgentsCut(_) | Fault::StreamsSilenced | Fault::ReplicaCut { .. })
}

fn has_left(fault: Fault) -> bool {
    matches!(fault, Fault::ReplicaUnlisted { .. })
}

/// The answer that a lane's events add up to.
fn folded(events: &[Event], lane: &str) -> String {
    let mut answer = String::new();
    for activity in events.iter().filter(|event| event.lane_id == lane).flat_map(|event| &event.activities) {
        if let Some(activity::Kind::Text(text)) = &activity.kind
            && text.channel() == Channel::Answer
        {
            answer.truncate(if text.replace { 0 } else { answer.len() });
            answer.push_str(&text.text);
        }
    }
    answer
}

impl Evidence<'_> {
    fn turns(&self) -> impl Iterator<Item = &Turn> {
        self.tasks.iter().flat_map(|task| &task.turns)
    }

    fn struck(&self, (from, until): (Duration, Duration), is_one: impl Fn(Fault) -> bool) -> bool {
        self.world.struck.lock().iter().any(|&(began, ended, fault)| began <= until && from <= ended && is_one(fault))
    }

    fn record_of(&self, turn: &Turn) -> Option<&Record> {
        let is_its = |record: &&Record| record.is_tombstone || record.message_id == turn.message_id;
        self.records.get(&turn.delegation_id).filter(is_its)
    }

    /// Whether a request id may have been taken for a new one: the store forgot it, or it was only ever in the memory of
    /// a gateway that stopped.
    fn may_have_run_anew(&self, key: &str, id: &str) -> bool {
        let work = self.world.work(key);
        let is_in_memory = !self.world.scenario.is_shared && work.verb != Verb::Start;
        work.retries
            && (self.world.store.times_forgotten(id) > 0 || (is_in_memory && self.struck(EVER, stops_a_gateway)))
    }

    /// The same, for the work or for a parent, which then asks for its children again.
    fn runs_anew(&self, key: &str) -> bool {
        self.turns().any(|it| key.starts_with(&it.work.key) && self.may_have_run_anew(&it.work.key, &it.delegation_id))
    }

    fn once(&self) -> Verdict {
        let (mut messages, mut keys) = (BTreeSet::new(), BTreeMap::new());
        for turn in self.turns() {
            let (key, id) = (&turn.work.key, &turn.delegation_id);
            ensure!(messages.insert(&turn.message_id), "the message of {key} was sent twice");
            if !self.runs_anew(key) {
                ensure!(keys.insert(key, id).is_none(), "{key} ran twice");
                let told = self.knowledge.iter().filter(|knows| knows.id == *id).filter_map(|it| it.outcome.as_ref());
                ensure!(told.into_iter().all(|(time, _)| turn.sent <= *time), "{key} was sent after its end was told");
            }
        }
        Ok(())
    }

    fn answered_once(&self, agents: &Agents) -> Verdict {
        // A store that forgets may forget a closing, and one that is away leaves a question to one gateway's memory.
        if self.struck(EVER, loses_writes) {
            return Ok(());
        }
        ensure!(agents.second_answers.is_empty(), "a second answer was sent: {:?}", agents.second_answers);
        for Task { turns, .. } in
            self.tasks.iter().filter(|task| agents.withdrawn.contains(&task.turns[0].delegation_id))
        {
            ensure!(
                turns.len() == 1 || self.runs_anew(&turns[0].work.key),
                "{} was answered though it was withdrawn",
                turns[0].work.key
            );
        }
        for record in self.records.values() {
            ensure!(record.delegation.question_state() != QuestionState::Open, "{} stays open", record.id());
        }
        Ok(())
    }

    /// An answer goes to the replica that asked, and a record names the replica that ran its turn.
    fn endpoints(&self, strays: &[String]) -> Verdict {
        ensure!(strays.is_empty() || self.struck(EVER, |fault| hinders_agents(fault) || has_left(fault)), "{strays:?}");
        for (task, turn) in self.tasks.iter().flat_map(|task| task.turns.iter().map(move |turn| (task, turn))) {
            let Some(record) = self.record_of(turn).filter(|it| !it.is_tombstone).map(|it| &it.delegation) else {
                continue;
            };
            if record.state() == State::Completed {
                let is_named = record.endpoint.ends_with(&format!(":{}", task.replica));
                ensure!(is_named, "{} ran on replica {}, not at {:?}", turn.work.key, task.replica, record.endpoint);
            }
        }
        // While any replica can be reached, a new conversation is not turned away.
        let faults = self
            .world
            .struck
            .lock()
            .iter()
            .filter(|it| hinders_agents(it.2) || has_left(it.2))
            .map(|it| it.2)
            .collect::<Vec<_>>();
        if self.world.scenario.replicas > 1 && matches!(faults[..], [] | [Fault::ReplicaCut { .. }]) {
            for call in self.exchanges.iter().filter(|it| !it.key.ends_with('+')) {
                let is_refused = call.error == Some(Reason::CircuitOpen)
                    || (call.error == Some(Reason::AgentUnreachable)
                        && self.turns().all(|turn| turn.work.key != call.key));
                ensure!(!is_refused, "{} did not move on to another replica", call.key);
            }
        }
        Ok(())
    }

    fn on_time(&self) -> Verdict {
        for Exchange { key, kind, began, ended, .. } in self.exchanges.iter().filter(|it| !it.was_frozen) {
            let work = self.world.work(key);
            // A watcher stays for children that have deadlines of their own, and its first look at the store may be slow.
            let allowed = match kind {
                Kind::Cancel => SLACK,
                Kind::Call => work.timeout + SLACK,
                Kind::Watch if work.children.is_empty() => work.timeout.max(Duration::from_secs(10)) + SLACK,
                Kind::Watch => Duration::MAX,
            };
            ensure!(*ended - *began <= allowed, "a {kind:?} of {key} took from {began:?} to {ended:?}");
            let cancels =
                self.exchanges.iter().filter(|it| it.key == *key && it.kind == Kind::Cancel && it.error.is_none());
            for canceled in cancels.map(|cancel| cancel.ended.max(*began)).filter(|time| *ended > *time + SLACK) {
                // A replica that cannot read the store cannot know of the cancel.
                let is_cut_off =
                    self.struck((canceled.saturating_sub(Duration::from_secs(10)), *ended), hinders_the_store);
                ensure!(
                    is_cut_off || self.runs_anew(key),
                    "a {kind:?} of {key} went on from its cancel at {canceled:?} to {ended:?}"
                );
            }
        }
        Ok(())
    }

    fn nothing_left_running(&self) -> Verdict {
        for (number, task) in self.tasks.iter().enumerate().filter(|(_, task)| !task.state.is_settled()) {
            let turn = task.turns.last().unwrap();
            let (record, has_stopped) = (self.record_of(turn), turn.sender.is_dead());
            // Attached work is known only to its gateway, and so is work that the store has forgotten.
            let had_no_chance = !turn.sender.has_drained() || self.struck(EVER, hinders_the_store);
            let is_known_to_nobody = has_stopped
                && had_no_chance
                && record.is_none_or(|_| self.world.store.times_forgotten(&turn.delegation_id) > 0);
            // A task cannot be canceled if nobody who is left has heard its name, and its agent cannot find it.
            let is_nameless = task.turns[0].work.agent != AgentKind::Modern && (turn.named.is_none() || has_stopped);
            let is_reported =
                record.is_none_or(|it| it.is_tombstone || it.delegation.remote_cancel() == RemoteCancel::Failed);
            // An endpoint that has left the config, and takes no connection, is gone for good.
            let has_left =
                self.struck(EVER, |it| matches!(it, Fault::ReplicaUnlisted { replica, .. } if replica == task.replica));
            let is_cut = self.struck(EVER, |it| match it {
                Fault::ReplicaCut { replica, .. } => replica == task.replica,
                other => matches!(other, Fault::AgentsCut(_)),
            });
            let is_excused = is_known_to_nobody || (is_nameless && is_reported) || (has_left && is_cut);
            ensure!(is_excused, "task {number} of {} runs on", turn.work.key);
        }
        for record in self.records.values().filter(|record| !record.is_tombstone) {
            ensure!(record.delegation.remote_cancel() != RemoteCancel::Pending, "{} stays pending", record.id());
        }
        Ok(())
    }

    fn no_silent_hole(&self) -> Verdict {
        let mut numbered = BTreeMap::new();
        for Knowledge { key, id, events, outcome } in
            self.knowledge.iter().filter(|it| !self.may_have_run_anew(&it.key, &it.id))
        {
            ensure!(events.iter().filter_map(Event::outcome).count() <= 1, "a reader of {key} has two outcomes");
            let mut last = 0;
            for (index, event) in events.iter().enumerate() {
                let sequence = event.sequence;
                ensure!(event.previous_sequence.unwrap_or(sequence - 1) == last, "{key} has {sequence} after {last}");
                last = sequence;
                let first = *numbered.entry((id, sequence)).or_insert(event);
                // Two readers may be given an outcome that the store never had, from different places in the stream.
                let is_closing = |event: &Event| event.previous_sequence.is_some() && event.outcome().is_some();
                ensure!(
                    first == event || (is_closing(first) && is_closing(event)),
                    "{sequence} of {key} is two events:\n{first:?}\n{event:?}"
                );
                if let Some(crate::proto::event::Kind::Outcome(outcome)) = &event.kind {
                    let read = folded(&events[..=index], &event.lane_id);
                    ensure!(read == outcome.text, "a reader of {key} has {read:?} for {:?}", outcome.text);
                }
            }
            if let Some((_, outcome)) = outcome.as_ref().filter(|(_, outcome)| outcome.state() == State::Completed) {
                let work = self.world.work(key);
                let work = match &work.ending {
                    Ending::Asks(next) => next.clone(),
                    _ => work,
                };
                // What the task had said before this turn may be forgotten, and these agents keep no history that tells.
                let may_repeat = work.key.ends_with('+') && self.struck(EVER, loses_writes);
                let before = outcome.text.strip_suffix(&answer_of(&work));
                ensure!(
                    before.is_some_and(|it| it.is_empty() || may_repeat),
                    "{key} completed with {:?}",
                    outcome.text
                );
                let mut parts = outcome.artifacts.iter().flat_map(|artifact| &artifact.parts);
                ensure!(parts.any(|part| *part == data_of(&work)), "{key} completed without its data");
            }
        }
        Ok(())
    }

    fn whole_trees(&self) -> Verdict {
        let is_sound = |id: &str| !self.world.store.was_damaged(id) && self.world.store.times_forgotten(id) == 0;
        let whole = |id: &str| self.records.get(id).filter(|record| !record.is_tombstone && is_sound(id));
        for child in self.turns().filter_map(|turn| whole(&turn.delegation_id)).map(|record| &record.delegation) {
            let Some(parent) = whole(&child.parent_id).map(|record| &record.delegation) else { continue };
            let (id, outcome) = (&child.id, child.outcome.as_ref().unwrap());
            let work = self.world.work(&parent.request.as_ref().unwrap().text);
            // A parent that ran anew has its id again, and not the children of its first run.
            if !parent.lanes.iter().any(|lane| lane.id == *id) {
                ensure!(self.may_have_run_anew(&work.key, &parent.id), "{id} is no lane of {}", parent.id);
                continue;
            }
            let lasted = child.end_time.unwrap().seconds - parent.end_time.unwrap().seconds;
            if parent.state() == State::Canceled {
                ensure!(reason_of(outcome) != "DEADLINE_EXCEEDED" || lasted < 45, "{id} outlived its canceled parent");
            }
            // A parent that is canceled after its outcome, by a caller or from above, still has that outcome.
            let is_left_alone = work.cancels_after.is_none() && !work.key.contains('/');
            if child.detached && parent.state() == State::Completed && is_left_alone {
                let why = outcome.error.as_ref().map_or("", |error| &error.message);
                ensure!(why != CANCELED_WITH_PARENT, "{id} was canceled with a parent that completed");
            }
        }
        Ok(())
    }

    fn no_neighbour_suffers(&self) -> Verdict {
        for turn in self.turns() {
            let Some(outcome) = self.record_of(turn).and_then(|record| record.delegation.outcome.as_ref()) else {
                continue;
            };
            let (work, reason) = (&turn.work, reason_of(outcome));
            ensure!(reason != "UNKNOWN_AGENT", "{} was failed by a gateway that lacks its agent", work.key);
            ensure!(reason != "INTERNAL" || matches!(work.ending, Ending::Panics), "{} met {outcome:?}", work.key);
            // Detached work whose task completed, with time to spare after the last fault, has that answer.
            let calm = self.world.struck.lock().iter().map(|(_, ended, _)| *ended).max().unwrap_or_default();
            let has_time =
                turn.completed.is_some_and(|time| time.max(calm) + Duration::from_secs(25) < turn.sent + work.timeout);
            let is_left_alone = work.verb == Verb::Start && work.cancels_after.is_none() && !work.key.contains('/');
            // An answer for a call that waits has that call's deadline, and leaves with its caller.
            let is_awaited = self.record_of(turn).is_some_and(|record| record.is_awaited);
            if has_time && !is_awaited && is_left_alone && !self.world.store.was_damaged(&turn.delegation_id) {
                ensure!(
                    outcome.state() == State::Completed || reason == "DELIVERY_UNKNOWN",
                    "{} met {outcome:?}",
                    work.key
                );
            }
        }
        for call in self.exchanges.iter().filter(|it| it.kind == Kind::Call && !it.was_frozen) {
            let (work, time) = (self.world.work(&call.key), (call.began, call.ended));
            let is_root = !work.key.contains('/');
            // A plain attached call needs neither the store nor another replica.
            if is_root
                && work.verb != Verb::Start
                && !work.retries
                && work.children.is_empty()
                && work.cancels_after.is_none()
                && !work.waits
                && !work.key.ends_with('+')
            {
                ensure!(call.error != Some(Reason::JournalUnavailable), "{} needed the store", work.key);
                let needs = work.naming + work.gap * work.tokens as u32 + SLACK;
                let ends = !matches!(work.ending, Ending::Never | Ending::Panics);
                ensure!(
                    !ends || time.1 - time.0 <= needs || self.struck(time, hinders_agents),
                    "{} was slowed",
                    work.key
                );
            }
            // Starting work needs the store, and no other replica. After a failover a request id waits for repairs.
            let awaits_repairs = work.retries && self.struck((Duration::ZERO, time.1), loses_writes);
            if is_root
                && work.verb == Verb::Start
                && !work.key.ends_with('+')
                && !awaits_repairs
                && !self.struck(time, hinders_the_store)
            {
                ensure!(time.1 - time.0 < Duration::from_millis(100), "{} waited for another replica", work.key);
            }
        }
        Ok(())
    }
}
