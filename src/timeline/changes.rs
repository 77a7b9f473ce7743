//! Turns a snapshot into the updates that a stream would have carried since the last one.
//!
//! Events are stored, so a task that is polled a hundred times would otherwise be stored a hundred times. The updates
//! are read like any others, which is also how a replay reads them.

use std::collections::HashMap;

use super::Timeline;
use super::conventions::Purpose;
use super::fingerprint::fingerprint;
use super::lanes::MAIN;
use super::object::Object;
use super::seen::Checklist;
use super::snapshot::TurnMessages;
use super::text::{Comparison, Difference, continues_file};
use super::usage;
use crate::proto::{Artifact, ArtifactUpdate, Message, Part, State, StatusUpdate, Task, TaskStatus, Update};

/// What a snapshot does to one artifact.
enum Change {
    None,
    Append(Vec<Part>),
    Replace(Vec<Part>),
}

impl Timeline {
    /// What is new in a snapshot. `None` if the snapshot is to be kept whole, since it repeats nothing or says something
    /// that no update could.
    pub(super) fn changes_in(&self, task: &Task) -> Option<Vec<Update>> {
        let is_under_way = self.task.exists() && self.task.verdict().is_none() && task.id == self.task.id();
        if !is_under_way || self.reveals_earlier_artifacts(task) {
            return None;
        }
        let status = task.status.as_ref()?;
        let state = status.state();
        let mut checklist = self.seen.checklist();
        let TurnMessages { history, current } = self.turn_messages(task, &mut checklist);
        let missed: Vec<&Message> = history.iter().filter(|(_, is_new)| *is_new).map(|(message, _)| *message).collect();
        let mut repeats = missed.len() < task.history.len() || current.is_some_and(|(_, is_new)| !is_new);

        let update = |status, metadata| {
            let (task_id, context_id) = (task.id.clone(), task.context_id.clone());
            Update::Status(Box::new(StatusUpdate {
                task_id,
                context_id,
                status: Some(status),
                metadata,
                r#final: false,
            }))
        };
        let meanwhile = if state == State::Submitted { state } else { State::Working };
        let said = |message: &&Message| {
            let status = TaskStatus { state: meanwhile.into(), message: Some((*message).clone()), timestamp: None };
            update(status, String::new())
        };
        let mut updates: Vec<Update> = missed.iter().map(said).collect();
        if !state.is_settled() {
            let message = current.filter(|(_, is_new)| *is_new).map(|(message, _)| message.clone());
            if message.is_some() || state != State::Submitted && !self.task.is_working() {
                updates
                    .push(update(TaskStatus { state: status.state, message, timestamp: status.timestamp }, "".into()));
            }
        }
        for artifact in &task.artifacts {
            repeats |= self.lanes.holder_of(&artifact.artifact_id).is_some() || self.earlier.has_artifact(artifact);
            let chunks = self.chunks_of(artifact, &mut checklist)?.into_iter();
            updates.extend(chunks.map(|(artifact, append)| {
                let (task_id, context_id, artifact) = (task.id.clone(), task.context_id.clone(), Some(artifact));
                Update::Artifact(Box::new(ArtifactUpdate {
                    task_id,
                    context_id,
                    artifact,
                    append,
                    ..Default::default()
                }))
            }));
        }
        if state.is_settled() {
            let message = current.map(|(message, _)| message.clone());
            let ending =
                update(TaskStatus { state: status.state, message, timestamp: status.timestamp }, task.metadata.clone());
            let report = usage::reported(&Object::of(&task.metadata));
            let is_misread = current.is_some_and(|(_, is_new)| !is_new)
                || self.names_lane(&ending)
                || self.lanes.in_charge() != MAIN
                || report.is_some() && report == self.earlier.usage
                || state == State::Completed
                    && self.must_choose_among(&missed, task, current.map(|(message, _)| message));
            if is_misread {
                return None;
            }
            updates.push(ending);
        }
        repeats.then_some(updates)
    }

    /// Whether a snapshot's artifacts hold just what has been read.
    pub(crate) fn agrees_with(&self, task: &Task) -> bool {
        let mut checklist = self.seen.checklist();
        task.artifacts.iter().all(|artifact| {
            let (change, is_behind) = self.change_of(artifact, &mut checklist);
            matches!(change, Change::None) && !is_behind
        })
    }

    /// Whether the answer is the last of several messages that are known only from a finished task's history. As
    /// updates, they would all be the answer.
    fn must_choose_among(&self, missed: &[&Message], task: &Task, closing: Option<&Message>) -> bool {
        let has_text = |parts: &[Part]| parts.iter().any(|part| part.as_text().is_some());
        !self.lanes[MAIN].text.has_spoken()
            && missed.iter().filter(|message| has_text(&message.parts)).count() > 1
            && !task.artifacts.iter().any(|artifact| has_text(self.earlier.new_parts(artifact)))
            && !closing.is_some_and(|closing| has_text(&closing.parts))
    }

    /// The chunks that bring an artifact up to date, each with its `append` flag. `None` if they would be misread.
    fn chunks_of(&self, artifact: &Artifact, checklist: &mut Checklist) -> Option<Vec<(Artifact, bool)>> {
        let id = &artifact.artifact_id;
        let holder = self.lanes.holder_of(id);
        let names_lane = self.conventions.lane(&Object::of(&artifact.metadata)).is_some();
        let continues_earlier = self.earlier.new_parts(artifact).len() < artifact.parts.len();
        let head = || Artifact {
            artifact_id: id.clone(),
            name: artifact.name.clone(),
            description: artifact.description.clone(),
            parts: Vec::new(),
            metadata: artifact.metadata.clone(),
            extensions: artifact.extensions.clone(),
        };
        let is_described = holder.is_some_and(|lane| self.lanes[lane].text.describes(artifact));
        let rest = |parts, is_described: bool| match is_described && !names_lane {
            true => Artifact { artifact_id: id.clone(), name: artifact.name.clone(), parts, ..Artifact::default() },
            false => Artifact { parts, ..head() },
        };
        Some(match self.change_of(artifact, checklist).0 {
            Change::None if is_described || holder.is_none() => Vec::new(),
            Change::None => vec![(head(), true)],
            Change::Append(parts) if holder.is_some() || continues_earlier => vec![(rest(parts, is_described), true)],
            // An update would replace the earlier turn's parts too, or would go to the main lane.
            Change::Replace(_) if continues_earlier || holder.is_some_and(|lane| lane != MAIN && !names_lane) => {
                return None;
            }
            Change::Append(mut parts) | Change::Replace(mut parts) => {
                // The chunks of a file are joined only where they are appended, so all that follows a file is.
                let first_file = parts.iter().position(|part| continues_file(part, part));
                let chunks = first_file.map(|index| parts.split_off(index + 1)).filter(|parts| !parts.is_empty());
                let appended = chunks.map(|parts| (rest(parts, true), true));
                [(Artifact { parts, ..head() }, false)].into_iter().chain(appended).collect()
            }
        })
    }

    /// How an artifact differs from what has been read of it, and whether it lacks text that has been read.
    fn change_of(&self, artifact: &Artifact, checklist: &mut Checklist) -> (Change, bool) {
        let id = &artifact.artifact_id;
        let lane_in = |metadata: &Object<'_>| self.conventions.lane(metadata).map(|id| self.stream_lane(&id));
        let home = lane_in(&Object::of(&artifact.metadata)).unwrap_or(self.lanes.holder_of(id).or(Some(MAIN)));
        let known = home.and_then(|lane| self.lanes[lane].text.purpose_of(id));
        let is_notices = known.unwrap_or_else(|| self.conventions.purpose(&artifact.name)) == Purpose::Notices;

        // `None` is any lane that is yet to open.
        let mut lanes: HashMap<Option<usize>, Comparison<'_>> = HashMap::new();
        let (mut appended, mut whole, mut differs) = (Vec::new(), Vec::new(), false);
        for part in self.earlier.new_parts(artifact) {
            let metadata = Object::of(&part.metadata);
            if is_notices || self.conventions.signal(part, &metadata, false).is_some() {
                if !checklist.check_off(fingerprint(id, std::slice::from_ref(part))) {
                    appended.push(part.clone());
                    whole.push(part);
                }
                continue;
            }
            whole.push(part);
            let lane = lane_in(&metadata).unwrap_or(home);
            let begin = || lane.map(|lane| self.lanes[lane].text.compare(id)).unwrap_or_default();
            match lanes.entry(lane).or_insert_with(begin).next(part) {
                Difference::None => {}
                Difference::Adds(rest) => appended.push(rest),
                Difference::Contradicts => differs = true,
            }
        }
        let is_behind = lanes.values().any(Comparison::has_more_text);
        let has_content = whole.iter().any(|part| part.as_text() != Some(""));
        let change = if differs || has_content && !is_behind && lanes.values().any(Comparison::has_more_files) {
            Change::Replace(whole.into_iter().cloned().collect())
        } else if appended.is_empty() {
            Change::None
        } else {
            Change::Append(appended)
        };
        (change, is_behind)
    }
}
