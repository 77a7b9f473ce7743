//! Ctrl-C and SIGTERM. The first asks for an orderly stop, and the second ends the process.

use std::io;

use tokio_util::sync::CancellationToken;

use super::exit::{Exit, Failure};

/// Takes the signals over from now on. The token is cancelled by the first.
pub(super) fn stop() -> Result<CancellationToken, Failure> {
    let mut next = listen().map_err(|error| Failure::broken(format!("cannot listen for signals: {error}")))?;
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

#[cfg(unix)]
struct Signals([tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl Signals {
    async fn recv(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

#[cfg(unix)]
fn listen() -> io::Result<Signals> {
    use tokio::signal::unix::{SignalKind, signal};
    Ok(Signals([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
}

#[cfg(windows)]
fn listen() -> io::Result<tokio::signal::windows::CtrlC> {
    tokio::signal::windows::ctrl_c()
}
