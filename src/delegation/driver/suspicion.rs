//! Notices durable work that is large enough to kill a gateway, so that it does not kill each one that takes it over.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::scope::Scope;
use crate::memory::Purpose;

/// Work is never taken for what killed its gateway unless it has this much in the journal, or claims it for one event.
pub(super) const SUSPECT_SIZE: usize = 16 << 20;
/// A gateway that has run large work for this long was not killed by it.
const PROBATION: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Probation {
    None,
    Since(Instant),
    Cleared,
}

impl Scope {
    /// Keeps count of the gateways that ended while this work was large and new to them. The next commit stores it.
    pub(super) fn update_suspicion(&mut self) {
        match self.probation {
            Probation::None if self.recorder.durable_size() >= SUSPECT_SIZE => {
                self.suspect();
                self.handle.verify();
            }
            Probation::Since(since) if since.elapsed() >= PROBATION => self.clear_suspicion(),
            _ => {}
        }
    }

    /// Whether durable work has claimed much memory for an event, and the store does not know that it is large.
    pub(super) fn is_reading_unsuspected(&self) -> bool {
        self.recorder.is_durable()
            && self.is_unsuspected()
            && self.recorder.allowance().claim.held_for(Purpose::Event) >= SUSPECT_SIZE
    }

    pub(super) fn is_unsuspected(&self) -> bool {
        self.probation == Probation::None
    }

    /// Counts this gateway as one that the work has killed, until it is seen to have survived.
    pub(super) fn suspect(&mut self) {
        if self.probation == Probation::None {
            self.probation = Probation::Since(Instant::now());
            self.recorder.amend(|record| record.takeovers = record.takeovers.saturating_add(1));
            let handle = Arc::downgrade(&self.handle);
            crate::runtime::spawn(async move {
                sleep(PROBATION).await;
                handle.upgrade().inspect(|handle| handle.verify());
            });
        }
    }

    pub(super) fn clear_suspicion(&mut self) {
        if self.recorder.record().takeovers > 0 {
            self.probation = Probation::Cleared;
            self.recorder.amend(|record| record.takeovers = 0);
            self.handle.verify();
        }
    }
}
