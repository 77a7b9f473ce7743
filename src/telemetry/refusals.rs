//! Audits refused credentials and denied access. Anyone can cause these at will, so a flood is summarised.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;

use super::audit::{TARGET, audit};
use crate::caller::Caller;
use crate::error::{Error, Reason};

const WINDOW: Duration = Duration::from_secs(10);
/// How many lines each source gets in a window.
const LINES: u64 = 20;
/// How many sources a window tells apart. Later ones count as one.
const SOURCES: usize = 64;

/// The refusals of this window. Like the log, it belongs to the process.
static WINDOWS_REFUSALS: Mutex<Tally> = Mutex::new(Tally(BTreeMap::new()));

/// The default stands for all that are not told apart.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Source {
    caller: String,
    user: String,
    address: Option<std::net::IpAddr>,
}

#[derive(Default)]
struct Tally(BTreeMap<Source, u64>);

impl Tally {
    /// Says whether this refusal gets a line of its own.
    fn count(&mut self, source: Source) -> bool {
        let is_told_apart = self.0.len() < SOURCES || self.0.contains_key(&source);
        let count = self.0.entry(if is_told_apart { source } else { Source::default() }).or_default();
        *count += 1;
        *count <= LINES
    }

    /// How many refusals of each source had no line.
    fn unwritten(self) -> impl Iterator<Item = (Source, u64)> {
        self.0.into_iter().filter(|(_, count)| *count > LINES).map(|(source, count)| (source, count - LINES))
    }
}

/// Audits a refusal, and returns it. It must be called inside a runtime.
pub(crate) fn refused(caller: &Caller, error: Error) -> Error {
    let address = caller.address.map(|address| address.ip());
    let mut tally = WINDOWS_REFUSALS.lock();
    let opens_window = tally.0.is_empty();
    let has_line = tally.count(Source { caller: caller.name.clone(), user: caller.user.clone(), address });
    drop(tally);
    if opens_window {
        // A guard, so that a runtime that stops early closes the window too.
        let window = Window;
        tokio::spawn(async move {
            tokio::time::sleep(WINDOW).await;
            drop(window);
        });
    }
    let about = |wanted| error.metadata().find(|(key, _)| *key == wanted).map(|(_, value)| value);
    let (agent, delegation_id) = (about("agent"), about("delegation_id"));
    match error.reason() {
        _ if !has_line => {}
        Reason::Unauthenticated => audit!(caller, "refuse_credential", %error),
        _ => audit!(caller, "deny", agent, delegation_id, %error),
    }
    error
}

struct Window;

impl Drop for Window {
    fn drop(&mut self) {
        summarise();
    }
}

/// Ends the window, with one line for each source that had more refusals than lines.
pub(super) fn summarise() {
    let tally = std::mem::take(&mut *WINDOWS_REFUSALS.lock());
    for (Source { caller, user, address }, count) in tally.unwritten() {
        let (user, peer) = (Some(user).filter(|user| !user.is_empty()), address.map(tracing::field::display));
        tracing::info!(target: TARGET, audit = true, action = "refusals", caller, user, peer, count, "audit");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_refusal_is_written_or_counted_however_many_sources_there_are() {
        let (mut tally, source) =
            (Tally::default(), |number: u32| Source { user: number.to_string(), ..Source::default() });
        let written = (0..100_000).filter(|number| tally.count(source(number % 1000))).count() as u64;
        assert_eq!(written, (SOURCES as u64 + 1) * LINES);
        assert_eq!(written + tally.unwritten().map(|(_, count)| count).sum::<u64>(), 100_000);
    }
}
