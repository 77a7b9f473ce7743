//! Erases work: stops it, takes its copies out of the lanes above it, and removes it with its children.
//!
//! The delegation that was named goes last, so an erasure that fails can be asked for again. It is audited before it
//! begins, so that a gateway that is killed leaves no erasure untold.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::Instant;

use super::Lookup;
use super::search::within_sight;
use crate::backoff::Backoff;
use crate::caller::Caller;
use crate::cluster::{Cluster, Purge};
use crate::conversation::OlderContexts;
use crate::conversation::questions::Questions;
use crate::delegation::attribution::user_named;
use crate::error::{Error, Reason, Result};
use crate::journal::{Filter, Record, Repeats};
use crate::ledger::Ledger;
use crate::proto::{Erasure, QuestionState};
use crate::shutdown::{Shutdown, shutting_down};
use crate::telemetry::audit::audit;
use crate::telemetry::refused;

/// How long each step waits for work to stop, or for its last events to reach the lanes above.
const PATIENCE: Duration = Duration::from_secs(10);
/// After this long, the erasure of a user begins no further work, and says that there is more.
const TIME_FOR_A_USER: Duration = Duration::from_secs(15);
/// How many of a user's delegations are erased at once.
const AT_ONCE: u32 = 32;

pub(crate) struct Eraser {
    pub(super) cluster: Arc<Cluster>,
    pub(super) lookup: Arc<Lookup>,
    pub(super) questions: Arc<Questions>,
    pub(super) older_contexts: Arc<OlderContexts>,
    pub(super) ledger: Arc<Ledger>,
    pub(super) shutdown: Shutdown,
}

impl Eraser {
    /// It is not stopped halfway if the caller leaves.
    pub(crate) async fn erase_delegation(self: &Arc<Self>, caller: Arc<Caller>, id: String) -> Result<Erasure> {
        let (root, _) = self.lookup.summary(&caller, &id).await?;
        if !caller.is_admin && !caller.owns(&root) {
            let message = "only the caller that a delegation belongs to, or an administrator, may erase it";
            return Err(refused(&caller, Error::new(Reason::PermissionDenied, message).with("delegation_id", &id)));
        }
        audit!(&caller, "erase", delegation_id = id);
        let eraser = self.clone();
        let erasing = self.shutdown.spawn(async move {
            let erased = async {
                let count = eraser.erase_tree(&caller, root.id()).await?.len();
                eraser.cluster.store_of_detached().scrub().await?;
                Ok(Erasure { delegations: count as u32, more: false })
            };
            let erased: Result<Erasure> = erased.await;
            match &erased {
                Ok(Erasure { delegations, .. }) => tracing::info!(delegation_id = id, delegations, "work is erased"),
                Err(error) => audit!(&caller, "erase_failed", delegation_id = id, failure = error.reason().name()),
            }
            erased
        });
        erasing.await.map_err(|_| shutting_down())?
    }

    /// It is not stopped halfway if the caller leaves.
    pub(crate) async fn erase_user(self: &Arc<Self>, caller: Arc<Caller>, user: String) -> Result<Erasure> {
        if user.is_empty() {
            return Err(Error::new(Reason::InvalidRequest, "`user` is required"));
        }
        let anyone = Caller::default();
        user_named(if caller.is_admin { &anyone } else { &caller }, &user)?;
        audit!(&caller, "erase_user", erased_user = user);
        let eraser = self.clone();
        let erasing = self.shutdown.spawn(async move {
            let mut count = 0;
            let more = eraser.erase_work_of(&caller, &user, &mut count).await;
            match &more {
                Ok(more) => tracing::info!(delegations = count, more, "a user's work is erased"),
                Err(error) => audit!(&caller, "erase_failed", erased_user = user, failure = error.reason().name()),
            }
            more.map(|more| Erasure { delegations: count, more })
        });
        erasing.await.map_err(|_| shutting_down())?
    }

    /// Returns whether there is more.
    async fn erase_work_of(&self, caller: &Caller, user: &str, count: &mut u32) -> Result<bool> {
        let theirs = Filter { user: user.to_owned(), limit: AT_ONCE, ..Filter::default() };
        let Some(theirs) = within_sight(caller, theirs) else { return Ok(false) };
        let until = Instant::now() + TIME_FOR_A_USER;
        let more = loop {
            let records = self.cluster.list(&theirs).await?.whole()?;
            if records.is_empty() || Instant::now() > until || self.shutdown.is_draining() {
                break !records.is_empty();
            }
            let mut roots = BTreeSet::new();
            for record in &records {
                roots.insert(self.topmost(caller, user, record).await?);
            }
            let erased = try_join_all(roots.iter().map(|root| self.erase_tree(caller, root))).await?;
            *count += erased.into_iter().flatten().collect::<BTreeSet<_>>().len() as u32;
        };
        self.ledger.forget_user(Some(&*caller.name).filter(|_| !caller.is_admin), user).await?;
        self.cluster.store_of_detached().scrub().await?;
        Ok(more)
    }

    /// The highest delegation at or above `record` that is to be erased too, so that its events need no rewriting.
    async fn topmost(&self, caller: &Caller, user: &str, record: &Record) -> Result<String> {
        for above in record.ancestors.iter().filter(|above| above.user == user) {
            if (caller.is_admin || caller.is(&above.ancestor.caller, user))
                && let Some((root, _)) = self.cluster.find_summary(&above.ancestor.delegation_id).await?
            {
                return Ok(root.delegation.id);
            }
        }
        Ok(record.id().to_owned())
    }

    /// Returns the ids of what it has removed.
    async fn erase_tree(&self, caller: &Caller, id: &str) -> Result<Vec<String>> {
        let tree = self.stop_tree(caller, id).await?;
        let mut purges = Vec::new();
        for top in tree.values().filter(|record| !tree.contains_key(&record.delegation.parent_id)) {
            let mut ancestors = self.ancestors_of(top).await?;
            ancestors.retain(|ancestor| !tree.contains_key(ancestor));
            let parent = self.parent_that_shows(top).await?;
            purges.push(Purge { copied: top.id().to_owned(), ancestors, parent, ..Purge::default() });
        }
        for turn in tree.values() {
            self.questions.shut_if_waiting(turn).await?;
            purges.extend(self.purge_of_later_turns(turn, &tree).await?);
        }
        // A context of version 0.1.0 may have no note yet, and would lose its owner with these turns.
        self.older_contexts.note(tree.values()).await?;
        let askers = tree.values().map(|record| record.delegation.question_id.clone());
        let answered = askers.filter(|asker| !asker.is_empty() && !tree.contains_key(asker)).collect();
        let (itself, below) = tree.keys().cloned().partition(|other| other == id);
        purges.push(Purge { answered, ..Purge::default() });
        purges.extend([below, itself].map(|removed| Purge { removed, ..Purge::default() }));
        for purge in purges {
            let (mut backoff, until) = (Backoff::up_to(PATIENCE / 20), Instant::now() + PATIENCE);
            let is_empty = purge.ancestors.is_empty() && purge.answered.is_empty() && purge.removed.is_empty();
            while !is_empty && !self.cluster.purge(&purge).await? {
                if Instant::now() > until {
                    return Err(unfinished(
                        id,
                        "a replica does not answer, or a delegation above has yet to take its last events",
                    ));
                }
                backoff.wait().await;
            }
        }
        if self.cluster.find_summary(id).await?.is_some() {
            return Err(unfinished(id, "a replica of an older version has it in memory, and cannot erase"));
        }
        Ok(tree.into_keys().collect())
    }

    /// Cancels a delegation and all below it, withdraws their questions, and returns them once they have ended.
    async fn stop_tree(&self, caller: &Caller, id: &str) -> Result<BTreeMap<String, Record>> {
        let (mut backoff, until) = (Backoff::up_to(PATIENCE / 20), Instant::now() + PATIENCE);
        let mut has_withdrawn = false;
        loop {
            let tree = self.tree_of(id).await?;
            let running: Vec<_> = tree.values().filter(|record| !record.has_ended()).collect();
            let asking: Vec<_> = tree.values().filter(|record| is_asking(record)).collect();
            for asker in &asking {
                self.questions.abandon_if_open(asker.id(), QuestionState::Withdrawn, Some(caller)).await?;
            }
            // An answer may have come first, and begun a turn of a call that waits.
            if running.is_empty() && (has_withdrawn || asking.is_empty()) {
                return Ok(tree);
            } else if Instant::now() > until {
                return Err(unfinished(id, "it has not stopped yet"));
            }
            try_join_all(running.into_iter().map(|record| self.cluster.ask_to_cancel(record.id(), false))).await?;
            has_withdrawn = !asking.is_empty();
            backoff.wait().await;
        }
    }

    async fn tree_of(&self, id: &str) -> Result<BTreeMap<String, Record>> {
        let (mut tree, mut seen, mut unvisited) = (BTreeMap::new(), BTreeSet::new(), vec![id.to_owned()]);
        while let Some(id) = unvisited.pop() {
            if !seen.insert(id.clone()) {
                continue;
            }
            if let Some((record, _)) = self.cluster.find_summary(&id).await? {
                // Its lanes also name the work below a child that the journal has dropped.
                let lanes = record.delegation.lanes.iter().map(|lane| &lane.delegation_id);
                unvisited.extend(lanes.filter(|id| !id.is_empty()).cloned());
                // To its caller, a call that waits for answers is one delegation.
                let answer =
                    record.delegation.resolution.iter().filter(|_| record.is_awaited).map(|it| &it.delegation_id);
                unvisited.extend(answer.filter(|id| !id.is_empty()).cloned());
                tree.insert(id.clone(), record.into_summary());
            }
            let children = self.cluster.list(&Filter { parent_id: id, ..Filter::default() }).await?.whole()?;
            unvisited.extend(children.into_iter().map(|child| child.delegation.id));
        }
        Ok(tree)
    }

    /// The id of its parent, if that has it as a lane.
    async fn parent_that_shows(&self, child: &Record) -> Result<String> {
        let parent = self.cluster.find_summary(&child.delegation.parent_id).await?.map(|(it, _)| it.delegation);
        let parent = parent.filter(|parent| parent.lanes.iter().any(|lane| lane.id == child.id()));
        Ok(parent.map(|parent| parent.id).unwrap_or_default())
    }

    /// An agent's snapshot of a task holds the earlier turns too.
    async fn purge_of_later_turns(&self, turn: &Record, tree: &BTreeMap<String, Record>) -> Result<Option<Purge>> {
        let (agent, task_id) = (turn.delegation.agent.clone(), turn.delegation.task_id.clone());
        if task_id.is_empty() {
            return Ok(None);
        }
        let of_task = Filter { caller: Some(turn.caller.clone()), agent, task_id, ..Filter::default() };
        let mut later = self.cluster.list(&of_task).await?.whole()?;
        later.retain(|other| {
            let goes_on = other.delegation.request.as_ref().is_some_and(|request| !request.task_id.is_empty());
            goes_on && other.position() > turn.position()
        });
        let mut holders = Vec::new();
        for other in &later {
            holders.push(other.id().to_owned());
            holders.extend(self.ancestors_of(other).await?);
        }
        let mut seen = BTreeSet::new();
        holders.retain(|id| !tree.contains_key(id) && seen.insert(id.clone()));
        if holders.is_empty() {
            return Ok(None);
        }
        let whole = match self.cluster.find(turn.id()).await {
            // Work that cannot be read can still be erased, by what its summary tells.
            Err(error) if matches!(error.reason(), Reason::JournalDamaged | Reason::TooLarge) => Some(turn.clone()),
            found => found?.map(|(whole, _)| whole),
        };
        Ok(whole.map(|whole| Purge {
            copied: turn.id().to_owned(),
            ancestors: holders,
            repeats: Some(Repeats::of(&whole, &later)),
            ..Purge::default()
        }))
    }

    /// Nearest first, since copies travel upward. The first format kept only each delegation's parent.
    async fn ancestors_of(&self, record: &Record) -> Result<Vec<String>> {
        let mut ids: Vec<_> = record.ancestors.iter().rev().map(|above| above.ancestor.delegation_id.clone()).collect();
        let mut next = ids.pop().unwrap_or_else(|| record.delegation.parent_id.clone());
        while !next.is_empty() && !ids.contains(&next) {
            let parent = self.cluster.find_summary(&next).await?.map(|(it, _)| it.delegation.parent_id);
            ids.push(std::mem::replace(&mut next, parent.unwrap_or_default()));
        }
        Ok(ids)
    }
}

fn unfinished(id: &str, why: &str) -> Error {
    Error::new(Reason::JournalUnavailable, format!("the erasure is not complete: {why}; try again"))
        .with("delegation_id", id)
}

/// The first format kept no state of a question.
fn is_asking(record: &Record) -> bool {
    record.delegation.state().is_question()
        && matches!(record.delegation.question_state(), QuestionState::Open | QuestionState::Unspecified)
}
