//! Keeps an agent's endpoints in step with DNS. Names are looked up only while the agent is in use.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, timeout_at};

use super::Endpoints;
use crate::net::{addresses_of, is_private};
use crate::runtime;

/// Addresses of this age are looked up again, in the background.
const LIFETIME: Duration = Duration::from_secs(1);
/// A new conversation waits for the lookup if they are older than this.
pub(in crate::agents) const USABLE: Duration = Duration::from_secs(5);
/// The same, for a request that has just failed at one of them.
pub(in crate::agents) const JUST_NOW: Duration = Duration::from_millis(100);
/// How long after a lookup began callers stop waiting for it: for an agent's first lookup, and for later ones.
const FIRST_PATIENCE: Duration = Duration::from_secs(10);
const PATIENCE: Duration = Duration::from_millis(500);
/// How long addresses serve while their name cannot be looked up.
const OUTAGE: Duration = Duration::from_secs(30);
const MOST_ADDRESSES: usize = 256;

/// What DNS has said of one entry's name.
#[derive(Clone)]
pub(super) struct Found {
    /// Empty if the name as a whole is the endpoint.
    pub(super) addresses: Vec<SocketAddr>,
    time: Instant,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Lookups {
    last_ended: Option<Instant>,
    /// When the current lookup began, if one is under way.
    began: Option<Instant>,
}

impl Endpoints {
    /// Looks the names up if that is due, and waits for it if the addresses are older than `age`.
    pub(in crate::agents) async fn refresh(self: &Arc<Self>, age: Duration) {
        if !self.entries.iter().any(|entry| entry.is_looked_up) {
            return;
        }
        let (now, last_ended) = (Instant::now(), self.lookups.borrow().last_ended);
        let is_within = |age| last_ended.is_some_and(|ended| now - ended < age);
        if is_within(LIFETIME.min(age)) {
            return;
        }
        let (mut began, mut is_new) = (now, false);
        self.lookups.send_if_modified(|lookups| {
            is_new = lookups.began.is_none();
            began = *lookups.began.get_or_insert(now);
            false
        });
        if is_new {
            runtime::spawn(self.clone().look_up());
        }
        if !is_within(age) {
            let until = began + if last_ended.is_some() { PATIENCE } else { FIRST_PATIENCE };
            let mut lookups = self.lookups.subscribe();
            let _ = Box::pin(timeout_at(until, lookups.wait_for(|lookups| lookups.began.is_none()))).await;
        }
    }

    async fn look_up(self: Arc<Self>) {
        let named = (0..self.entries.len()).filter(|index| self.entries[*index].is_looked_up);
        join_all(named.map(|index| self.look_up_entry(index)).collect::<Vec<_>>()).await;
        self.lookups.send_replace(Lookups { last_ended: Some(Instant::now()), began: None });
    }

    async fn look_up_entry(&self, index: usize) {
        self.take_lookup(index, addresses_of(&self.entries[index].config.url).await);
    }

    pub(super) fn take_lookup(&self, index: usize, found: io::Result<Vec<SocketAddr>>) {
        let mut state = self.state.lock();
        let mut addresses = match found {
            Ok(addresses) => addresses,
            Err(_) if state.found[index].as_ref().is_some_and(|known| known.time.elapsed() < OUTAGE) => return,
            // The next connection looks the name up itself, and its error tells the caller.
            Err(_) => Vec::new(),
        };
        // The addresses of a public host all lead to one service, unless the config lists it as a set of endpoints.
        if !self.is_listed() && !addresses.iter().all(|address| is_private(address.ip())) {
            addresses.clear();
        }
        addresses.truncate(MOST_ADDRESSES);
        let has_changed = state.found[index].as_ref().is_none_or(|known| known.addresses != addresses);
        state.found[index] = Some(Found { addresses, time: Instant::now() });
        if has_changed {
            self.rebuild(&mut state);
        }
    }
}
