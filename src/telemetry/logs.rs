//! JSON logs on standard error. A thread of their own writes them, so that a reader who stalls stalls nothing else.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

use super::metrics::{DROPPED_AUDIT_LINES, DROPPED_LOG_LINES};
use super::{audit, refusals};
use crate::error::{Error, Reason, Result};

/// Lines that would take the backlog past this are dropped, and counted.
const MAX_BACKLOG: usize = 1 << 20;
/// Audit lines have this much room beyond it, so that no other line crowds them out.
const AUDIT_BACKLOG: usize = 8 << 20;
/// The rest after each write, so that a busy gateway makes one system call for many lines.
const PAUSE: Duration = Duration::from_millis(5);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// Dropping it waits, briefly, for the backlog to be written.
pub(super) struct Logs(Arc<Backlog>);

impl Logs {
    pub(super) fn install() -> Result<Logs> {
        let filter = filter(&std::env::var("BATON_LOG").unwrap_or_default())?;
        let logs = Logs::writing_to(io::stderr())
            .map_err(|error| Error::new(Reason::Internal, format!("cannot start the log's thread: {error}")))?;
        let format = tracing_subscriber::fmt::layer().json().flatten_event(true).with_target(false);
        let format = format.with_current_span(false).with_span_list(false).with_writer(logs.0.clone());
        // A program that has a subscriber already keeps it.
        let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(filter).with(format));
        Ok(logs)
    }

    fn writing_to(out: impl Write + Send + 'static) -> io::Result<Logs> {
        let backlog = Arc::new(Backlog::default());
        let shared = backlog.clone();
        std::thread::Builder::new().name("log".into()).spawn(move || shared.drain_into(out))?;
        Ok(Logs(backlog))
    }
}

impl Drop for Logs {
    fn drop(&mut self) {
        refusals::summarise();
        let busy = |pending: &mut Pending| pending.writing || !pending.lines.is_empty();
        self.0.written.wait_while_for(&mut self.0.pending.lock(), busy, FLUSH_TIMEOUT);
    }
}

/// A bare level is Baton's own. Libraries log only errors unless named, since at `debug` they print headers.
fn filter(setting: &str) -> Result<Targets> {
    let (mut own, mut named) = (LevelFilter::INFO, Vec::new());
    for directive in setting.split(',').map(str::trim).filter(|directive| !directive.is_empty()) {
        let (target, level) = directive.split_once('=').unwrap_or(("baton", directive));
        let level = level.parse().map_err(|_| {
            let message = format!("BATON_LOG: {level:?} is not a level; use off, error, warn, info, debug or trace");
            Error::new(Reason::InvalidConfig, message)
        })?;
        if target == "baton" { own = level } else { named.push((target, level)) }
    }
    Ok(Targets::new()
        .with_default(own.min(LevelFilter::ERROR))
        .with_target("baton", own)
        .with_targets(named)
        .with_target(audit::TARGET, LevelFilter::INFO))
}

#[derive(Default)]
struct Backlog {
    pending: Mutex<Pending>,
    added: Condvar,
    written: Condvar,
}

#[derive(Default)]
struct Pending {
    lines: Vec<u8>,
    writing: bool,
}

impl Backlog {
    fn drain_into(&self, mut out: impl Write) {
        let mut lines = Vec::new();
        loop {
            let mut pending = self.pending.lock();
            self.added.wait_while(&mut pending, |pending| pending.lines.is_empty());
            std::mem::swap(&mut pending.lines, &mut lines);
            pending.writing = true;
            drop(pending);
            if out.write_all(&lines).is_err() {
                count_dropped(&lines);
            }
            lines.clear();
            self.pending.lock().writing = false;
            self.written.notify_all();
            std::thread::sleep(PAUSE);
        }
    }
}

/// No text of a caller's or an agent's can hold this mark, since its quotes are escaped.
fn audit_lines(lines: &[u8]) -> u64 {
    memchr::memmem::find_iter(lines, br#""audit":true"#).count() as u64
}

fn count_dropped(lines: &[u8]) {
    DROPPED_LOG_LINES.inc_by(memchr::memchr_iter(b'\n', lines).count().max(1) as u64);
    DROPPED_AUDIT_LINES.inc_by(audit_lines(lines));
}

/// The formatter writes each line in one call.
impl Write for &Backlog {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut pending = self.pending.lock();
        let size = pending.lines.len() + line.len();
        if size > MAX_BACKLOG && (size > MAX_BACKLOG + AUDIT_BACKLOG || audit_lines(line) == 0) {
            count_dropped(line);
        } else {
            pending.lines.extend_from_slice(line);
            self.added.notify_one();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tracing::Level;

    use super::*;

    #[test]
    fn reader_that_stalls_costs_lines_and_blocks_nobody() {
        let (_unread, pipe) = io::pipe().unwrap();
        let logs = Logs::writing_to(pipe).unwrap();
        for _ in 0..4096 {
            (&*logs.0).write_all(&[b'x'; 1024]).unwrap();
        }
        assert!(logs.0.pending.lock().lines.len() <= MAX_BACKLOG);
        assert!(DROPPED_LOG_LINES.get() >= 1024);

        let line = br#"{"audit":true,"action":"erase"}"#.repeat(64);
        (&*logs.0).write_all(&line).unwrap();
        assert!(logs.0.pending.lock().lines.ends_with(&line) && DROPPED_AUDIT_LINES.get() == 0);
    }

    #[test]
    fn bare_level_leaves_libraries_quiet() {
        let targets = filter("debug, hyper=info").unwrap();
        assert!(targets.would_enable("baton::api", &Level::DEBUG) && targets.would_enable("hyper", &Level::INFO));
        assert!(!targets.would_enable("h2", &Level::WARN));
        assert!(filter("verbose").unwrap_err().to_string().contains("BATON_LOG"));
    }
}
