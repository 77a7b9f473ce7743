//! Ctrl-C and SIGTERM. The first asks for an orderly stop, and the second ends the process.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::exit::{Exit, Failure};

/// Takes the signals over from now on. The token is cancelled by the first.
pub(super) fn stop() -> Result<CancellationToken, Failure> {
    let mut next = listen().map_err(cannot_listen)?;
    let stop = CancellationToken::new();
    let asked = stop.clone();
    tokio::spawn(async move {
        next.recv().await;
        asked.cancel();
        next.recv().await;
        std::process::exit(Exit::Interrupted as i32);
    });
    Ok(stop)
}

/// The signals of a command that takes many turns. Ctrl-C stops only the turn, and between turns it ends the process.
pub(super) struct Turns {
    current: Arc<Mutex<CancellationToken>>,
    /// Cancelled by SIGTERM.
    pub(super) last: CancellationToken,
}

impl Turns {
    pub(super) fn listen() -> Result<Turns, Failure> {
        let mut next = listen().map_err(cannot_listen)?;
        let turns = Turns { current: Arc::default(), last: CancellationToken::new() };
        turns.current.lock().cancel();
        let (current, last) = (turns.current.clone(), turns.last.clone());
        tokio::spawn(async move {
            loop {
                let is_final = next.recv().await;
                let turn = current.lock().clone();
                if turn.is_cancelled() {
                    std::process::exit(Exit::Interrupted as i32);
                }
                if is_final { last.cancel() } else { turn.cancel() }
            }
        });
        Ok(turns)
    }

    /// The token of a new turn, which must be cancelled when the turn is over.
    pub(super) fn begin(&self) -> CancellationToken {
        let turn = self.last.child_token();
        *self.current.lock() = turn.clone();
        turn
    }
}

fn cannot_listen(error: io::Error) -> Failure {
    Failure::broken(format!("cannot listen for signals: {error}"))
}

#[cfg(unix)]
struct Signals([tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl Signals {
    /// Waits for a signal, and tells whether it is SIGTERM.
    async fn recv(&mut self) -> bool {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => false,
            _ = terminate.recv() => true,
        }
    }
}

#[cfg(unix)]
fn listen() -> io::Result<Signals> {
    use tokio::signal::unix::{SignalKind, signal};
    Ok(Signals([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
}

#[cfg(windows)]
struct Signals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Signals {
    async fn recv(&mut self) -> bool {
        self.0.recv().await;
        false
    }
}

#[cfg(windows)]
fn listen() -> io::Result<Signals> {
    tokio::signal::windows::ctrl_c().map(Signals)
}
