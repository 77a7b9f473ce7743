//! Which delegations of a durable store this process is running.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;
use uuid::Uuid;

use super::decode_record;
use crate::error::Result;
use crate::journal::Record;

/// A delegation is held only once `create` or `claim` has handed it to its caller. If either fails or is dropped after
/// the store has acted, the next claim finds the delegation.
pub(crate) struct Holds {
    ids: Mutex<HashMap<String, Hold>>,
    /// Some delegation may be this process's to run, and not be running.
    in_doubt: AtomicBool,
}

#[derive(Default)]
struct Hold {
    /// Tells this hold from every other, before or since.
    token: Option<Uuid>,
    attempts: usize,
}

/// An attempt to take hold of a delegation. While it lasts, claims pass the delegation over.
pub(crate) struct Attempt<'a> {
    holds: &'a Holds,
    pub(crate) id: String,
    pub(crate) token: Uuid,
}

impl Holds {
    pub(crate) fn new() -> Holds {
        Holds { ids: Mutex::default(), in_doubt: AtomicBool::new(true) }
    }

    pub(crate) fn attempt(&self, id: &str) -> Attempt<'_> {
        self.ids.lock().entry(id.to_owned()).or_default().attempts += 1;
        Attempt { holds: self, id: id.to_owned(), token: Uuid::new_v4() }
    }

    /// An attempt on each of `ids` that is neither held nor being attempted.
    pub(crate) fn attempt_free(&self, mut ids: Vec<String>) -> Vec<Attempt<'_>> {
        let mut taken = self.ids.lock();
        ids.retain(|id| !taken.contains_key(id));
        taken.extend(ids.iter().map(|id| (id.clone(), Hold { token: None, attempts: 1 })));
        ids.into_iter().map(|id| Attempt { holds: self, id, token: Uuid::new_v4() }).collect()
    }

    pub(crate) fn token(&self, id: &str) -> Option<Uuid> {
        self.ids.lock().get(id)?.token
    }

    /// Gives up the hold on a delegation that has ended.
    pub(crate) fn end(&self, id: &str) {
        let mut ids = self.ids.lock();
        if let Some(hold) = ids.get_mut(id) {
            hold.token = None;
            if hold.attempts == 0 {
                ids.remove(id);
            }
        }
    }

    /// Gives up the hold on a delegation that has not ended.
    pub(crate) fn release(&self, id: &str) {
        self.end(id);
        self.doubt();
    }

    pub(crate) fn doubt(&self) {
        self.in_doubt.store(true, SeqCst);
    }

    /// Starts a search for delegations that nobody runs, if there may be any.
    pub(crate) fn search(&self) -> Option<Search<'_>> {
        self.in_doubt.swap(false, SeqCst).then(|| Search(Some(self)))
    }
}

/// A search that is dropped unfinished is made again.
pub(crate) struct Search<'a>(Option<&'a Holds>);

impl Search<'_> {
    pub(crate) fn finish(mut self) {
        self.0 = None;
    }
}

impl Drop for Search<'_> {
    fn drop(&mut self) {
        self.0.inspect(|holds| holds.doubt());
    }
}

impl Attempt<'_> {
    /// Ends a claim, given the stored record. One that is damaged stays held, so that it is reported once.
    pub(crate) fn take_over(self, encoded: Result<Vec<u8>>) -> Option<Record> {
        let record = encoded.and_then(|encoded| decode_record(&self.id, encoded));
        match &record {
            Ok(record) if record.has_ended() => return None,
            Ok(_) => {}
            Err(error) => tracing::error!(delegation_id = self.id, %error, "a delegation cannot be taken over"),
        }
        self.succeed();
        record.ok()
    }

    pub(crate) fn succeed(self) {
        if let Some(hold) = self.holds.ids.lock().get_mut(&self.id) {
            hold.token = Some(self.token);
        }
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        let mut ids = self.holds.ids.lock();
        let Some(hold) = ids.get_mut(&self.id) else { return };
        hold.attempts -= 1;
        if hold.attempts == 0 && hold.token.is_none() {
            ids.remove(&self.id);
            self.holds.doubt();
        }
    }
}
