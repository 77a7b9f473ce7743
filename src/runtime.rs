//! The wall clock, chance and new tasks. The engine has no other source of any, so the simulation can replace all three.

use std::time::{Duration, SystemTime};

use prost_types::Timestamp;
use tokio::task::JoinHandle;
use tokio::time::Instant;
use uuid::Uuid;

pub(crate) fn now() -> SystemTime {
    #[cfg(test)]
    if let Some(now) = crate::simulation::host::now() {
        return now;
    }
    SystemTime::now()
}

/// [`now`], in microseconds since 1970.
pub(crate) fn micros() -> i64 {
    in_micros(now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
}

/// [`now`], in seconds since 1970.
pub(crate) fn seconds() -> i64 {
    micros() / 1_000_000
}

/// A length of time in the unit of [`micros`].
pub(crate) fn in_micros(duration: Duration) -> i64 {
    i64::try_from(duration.as_micros()).unwrap_or(i64::MAX)
}

/// How long ago a stored time was. Zero if it is unset or yet to come.
pub(crate) fn since(time: Option<Timestamp>) -> Duration {
    time.and_then(|time| now().duration_since(SystemTime::try_from(time).ok()?).ok()).unwrap_or_default()
}

/// A stored time, for a timer. One that is unset or has passed is now, and none is over two years away.
pub(crate) fn instant_of(time: Option<Timestamp>) -> Instant {
    const FURTHEST: Duration = Duration::from_secs(2 * 366 * 24 * 3600);
    let left = time.and_then(|time| SystemTime::try_from(time).ok()?.duration_since(now()).ok());
    Instant::now() + left.unwrap_or_default().min(FURTHEST)
}

/// For jitter and ids. Not for secrets.
pub(crate) fn random() -> u64 {
    #[cfg(test)]
    if let Some(random) = crate::simulation::host::random() {
        return random;
    }
    // Each half of a UUID has a few fixed bits, in different places.
    let (high, low) = Uuid::new_v4().as_u64_pair();
    high ^ low
}

pub(crate) fn spawn<T: Send + 'static>(task: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    #[cfg(test)]
    return crate::simulation::host::spawn(task);
    #[cfg(not(test))]
    tokio::spawn(task)
}
