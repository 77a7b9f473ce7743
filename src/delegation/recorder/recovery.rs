//! How a recorder goes on, or ends, when its timeline is not the one that gave the stored events.

use std::mem;

use super::{Pending, Recorder, closing_event, record};
use crate::proto::{self, State, Task, TaskStatus, Update};
use crate::timeline::{Input, Timeline};

impl Recorder {
    /// Goes on from a timeline that was rebuilt from the stored events, of which `last` is the last.
    pub(in crate::delegation) fn restore(&mut self, timeline: Timeline, last: u64, size: usize) {
        (self.timeline, self.has_timeline, self.durable_size) = (timeline, true, Some(size));
        self.log.go_back_to(last);
        self.pending = Pending { jobs: mem::take(&mut self.pending.jobs), ..Pending::default() };
        self.observer.draw_lanes(!self.timeline.is_traced_by_agent());
        self.account.recall(&self.timeline);
        self.observer.recall(self.timeline.lanes(), self.timeline.outcome().is_some());
        self.read_clock();
        if !self.record.lost_events {
            return;
        }
        self.timeline.continue_after(record::unused_sequence(&self.record.delegation, last) - 1);
        let (task_id, context_id) = (self.record.delegation.task_id.clone(), self.record.delegation.context_id.clone());
        let has_outcome = self.timeline.outcome().is_some();
        self.lane_changes = usize::MAX / 8;
        self.amend(|record| _ = record.delegation.outcome.take_if(|_| !has_outcome));
        if self.timeline.task_id().is_empty() && !task_id.is_empty() {
            let status = Some(TaskStatus { state: State::Working.into(), ..TaskStatus::default() });
            self.step(Input::Update(Update::Task(Box::new(Task {
                id: task_id,
                context_id,
                status,
                ..Task::default()
            }))));
        }
    }

    /// The store lacks events that readers may have seen, and they cannot be written again.
    pub(in crate::delegation) fn forget_lost_events(&mut self) {
        self.abandon_timeline();
        self.amend(|record| record.lost_events = true);
        self.stored.has_outcome = false;
    }

    /// The timeline can no longer be trusted.
    pub(in crate::delegation) fn abandon_timeline(&mut self) {
        if !self.timeline.task_id().is_empty() && self.record.delegation.task_id.is_empty() {
            let task_id = self.timeline.task_id().to_owned();
            self.amend(|record| record.delegation.task_id = task_id);
        }
        self.has_timeline = false;
        let pending = &mut self.pending;
        if pending.batch.previous() == self.log.last() {
            // A step that panicked may have left events with no number.
            pending.events.retain(|event| (1..=pending.batch.last()).contains(&event.sequence));
        } else {
            (pending.events, pending.batch) = Default::default();
        }
    }

    /// Takes the last input, which is [`Input::Broken`] or [`Input::Canceled`] unless the timeline needs no more.
    pub(in crate::delegation) fn conclude(&mut self, input: Option<Input>) {
        let input = input.map(|input| match input {
            Input::Broken(error) => {
                self.retry_after = error.retry_after();
                Input::Broken(error.of_agent(&self.record.delegation.agent))
            }
            input => input,
        });
        let (state, error) = match input {
            Some(Input::Broken(error)) if !self.has_timeline => (State::Failed, proto::Error::from(&error)),
            Some(Input::Canceled(why)) if !self.has_timeline => (State::Canceled, proto::Error::canceled(why)),
            input => {
                input.into_iter().for_each(|input| self.step(input));
                return self.update_record();
            }
        };
        let has_outcome = self.stored.has_outcome || self.pending.events.iter().any(|it| it.outcome().is_some());
        let now = self.now;
        self.amend(|record| record::end(record, state, error, now));
        if !has_outcome {
            self.add_closing_event();
        }
    }

    fn add_closing_event(&mut self) {
        let pending = &mut self.pending;
        let mut event = closing_event(&self.record.delegation, self.log.last().max(pending.batch.last()));
        // A leap can only begin a batch. Behind events of this process's own, the next number is as good.
        if !pending.batch.is_empty() || !self.is_durable() {
            event.sequence = event.previous_sequence.take().unwrap_or_default() + 1;
        }
        let pending = &mut self.pending;
        pending.batch.extend_sharing(std::slice::from_mut(&mut event), &self.record.large);
        pending.events.push(event);
    }
}
