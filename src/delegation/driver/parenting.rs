//! What a delegation does for its children: it adopts them, relays their events into lanes, and cancels them.

use super::children::Child;
use super::scope::Scope;
use crate::delegation::handle::Arrival;
use crate::delegation::{Adoption, Batches, CANCELED_WITH_PARENT, Offer, Stop};
use crate::outbox;
use crate::proto::{Event, event::Kind};
use crate::timeline::{self, Input};

impl Scope {
    /// A child is answered only once the journal has its lane.
    pub(super) async fn adopt(&mut self, arrivals: impl IntoIterator<Item = Arrival>) -> Result<(), Stop> {
        let mut answers = Vec::new();
        for Arrival { offer, events, answer } in arrivals {
            if self.children.is_another_run(&offer.delegation_id, &offer.message_id) {
                // Its events are numbered from 1 again, and must not be taken for those of the first run.
                self.children.remove(&offer.delegation_id);
                self.recorder.step(Input::ChildEnded(offer.delegation_id));
                answers.push((answer, Adoption::Taken));
                continue;
            }
            if !self.children.knows(&offer.delegation_id) {
                if self.is_full() {
                    let _ = answer.send(Adoption::Full);
                    continue;
                }
                self.open_lane(offer, events);
            }
            answers.push((answer, Adoption::Adopted));
        }
        self.commit().await?;
        answers.into_iter().for_each(|(answer, adoption)| _ = answer.send(adoption));
        Ok(())
    }

    /// Without `events`, the child is read from the durable store.
    pub(super) fn open_lane(&mut self, offer: Offer, events: Option<Batches>) {
        let Offer { delegation_id, agent, tool_call_id, background, detached, message_id } = offer;
        self.children.note_lane(delegation_id.clone(), message_id);
        let child = Child { is_durable: events.is_none(), is_detached: detached, has_outcome: false };
        let events = events.unwrap_or_else(|| self.launcher.cluster.follow_child(&delegation_id, 0));
        self.children.add(delegation_id.clone(), child, Some(events));
        self.handle.set_full(self.is_full());
        let background = background || self.recorder.timeline().outcome().is_some();
        self.recorder.step(Input::ChildJoined(timeline::Child { delegation_id, agent, tool_call_id, background }));
    }

    fn is_full(&self) -> bool {
        self.children.running().len() >= self.limits().fan_out
    }

    pub(super) fn relay(&mut self, id: &str, events: Vec<Event>) {
        let (mut has_outcome, mut has_lanes) = (false, false);
        // A child whose events were lost ends with its outcome, which may have been relayed before.
        let had_outcome = self.children.get_mut(id).is_some_and(|child| child.has_outcome);
        for event in events.into_iter().filter(|event| !had_outcome || event.outcome().is_none()) {
            has_outcome |= event.outcome().is_some();
            has_lanes |= matches!(event.kind, Some(Kind::Lane(_)));
            self.recorder.relay(event);
        }
        let Some(child) = self.children.get_mut(id).filter(|_| has_outcome || has_lanes) else { return };
        child.has_outcome |= has_outcome;
        if child.has_outcome && !self.recorder.timeline().open_children().iter().any(|(open, _)| open == id) {
            self.children.remove(id);
            self.handle.set_full(self.is_full());
        }
    }

    /// Whether the delegation has completed, and has children that must not end with its deadline or its callers.
    pub(super) fn has_children_to_outlive(&self) -> bool {
        self.recorder.has_announced_verdict() && self.children.running().any(Child::is_independent)
    }

    /// Has the children that `is_picked` picks stopped, after the next commit. A cancel of a durable child is stored
    /// first, so that it outlives this process.
    pub(super) fn cancel_children(&mut self, is_picked: impl Fn(&str, &Child) -> bool) {
        for (id, child) in self.children.take(is_picked) {
            let job = child.is_durable.then(|| outbox::cancel_delegation(&id, true));
            self.recorder.add_jobs(job.clone());
            self.to_cancel.push((id, job));
        }
        self.handle.set_full(self.is_full());
    }

    /// A delegation that is kept in memory has no write of its own for these jobs to go with.
    pub(super) async fn store_cancels(&mut self) {
        if !self.recorder.is_durable() {
            let jobs = self.to_cancel.iter().filter_map(|(_, job)| job.as_ref());
            futures_util::future::join_all(jobs.map(|job| self.launcher.outbox.store(job))).await;
        }
    }

    pub(super) fn send_cancels(&mut self) {
        for (id, job) in self.to_cancel.drain(..) {
            if let Some(child) = self.launcher.cluster.running().get(&id) {
                child.stop(Stop::Canceled(CANCELED_WITH_PARENT));
            }
            job.into_iter().for_each(|job| self.launcher.outbox.deliver(job, true, None));
        }
    }
}
