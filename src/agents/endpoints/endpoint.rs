//! One process that serves an agent.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use parking_lot::Mutex;
use tokio::sync::watch;
use url::Url;

use super::breaker::Breaker;
use super::watch::Sight;
use crate::agents::Transport;
use crate::config::BreakerConfig;
use crate::net::shown;

pub(in crate::agents) struct Endpoint {
    /// See [`name_of`].
    pub(in crate::agents) name: Arc<str>,
    pub(in crate::agents) transport: Arc<dyn Transport>,
    /// The config no longer names its origin, so it is sent nothing in confidence.
    pub(in crate::agents) is_anonymous: bool,
    pub(super) agent: String,
    pub(super) breaker_config: BreakerConfig,
    pub(super) status: Arc<Status>,
    pub(super) sight: watch::Sender<Sight>,
}

/// What is known of the process itself, and so outlasts a change of the agent's settings.
#[derive(Default)]
pub(super) struct Status {
    pub(super) breaker: Mutex<Breaker>,
    running: AtomicU32,
    is_balancer: AtomicBool,
}

/// Counts one delegation as running at an endpoint, until it is dropped.
pub(in crate::agents) struct Running(Arc<Status>);

/// The URL without its secrets, and the address if the endpoint is one of those behind the URL's name. Records hold
/// such names, so their shape is a stored format.
pub(super) fn name_of(url: &Url, address: Option<SocketAddr>) -> String {
    address.map_or_else(|| shown(url), |address| format!("{} at {address}", shown(url)))
}

/// The opposite of [`name_of`].
pub(super) fn parts_of(name: &str) -> Option<(Url, Option<SocketAddr>)> {
    match name.split_once(" at ") {
        Some((url, address)) => Some((url.parse().ok()?, Some(address.parse().ok()?))),
        None => Some((name.parse().ok()?, None)),
    }
}

impl Status {
    pub(super) fn running(&self) -> u32 {
        self.running.load(Ordering::Relaxed)
    }
}

impl Endpoint {
    pub(in crate::agents) fn count(&self) -> Running {
        self.status.running.fetch_add(1, Ordering::Relaxed);
        Running(self.status.clone())
    }

    /// Whether it has shown that several processes stand behind it.
    pub(in crate::agents) fn is_balancer(&self) -> bool {
        self.status.is_balancer.load(Ordering::Relaxed)
    }

    /// One connection to it knew a task that another did not.
    pub(in crate::agents) fn note_balancer(&self) {
        if !self.status.is_balancer.swap(true, Ordering::Relaxed) {
            tracing::warn!(
                agent = self.agent,
                endpoint = &*self.name,
                "a balancer spreads requests over replicas that share no tasks; list the replicas in `endpoints`, or \
                 turn on its cookie affinity"
            );
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.running.fetch_sub(1, Ordering::Relaxed);
    }
}
