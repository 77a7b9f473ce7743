//! What is in `deploy/`, each part checked by the tool that would run it.

mod chart;
mod cluster;
mod compose;
mod discovery;
mod image;
mod monitoring;
mod phoenix;
mod pod;
mod prometheus;
mod sidecar;
mod three_services;

use std::net::SocketAddr;
use std::process::Command;

use serde_json::Value;

use crate::support::*;

/// An installed tool, run from the repository's root.
fn tool(name: &str) -> Command {
    let mut tool = command(installed(name));
    tool.current_dir(repository(""));
    tool
}

/// Starts a server that cannot pick a port itself, and waits until it prints `ready`.
async fn on_free_port(ready: &str, mut server: impl FnMut(SocketAddr) -> Command) -> (SocketAddr, Process) {
    // Another process may take a free port first.
    for _ in 0..5 {
        let address = ClosedPort::new().address;
        let mut process = Process::spawn(&mut server(address));
        let taken = |line: &str| line.to_lowercase().contains("address already in use");
        if process.line(ready, |line| (line.contains(ready) || taken(line)).then(|| !taken(line))).await {
            return (address, process);
        }
    }
    panic!("no port stayed free");
}

fn http() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}

/// The items of a JSON array; none if it is absent.
fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[track_caller]
fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no string"))
}

/// The longest that Baton takes to exit after its drain: to cancel tasks, close connections and send its spans.
const AFTER_DRAIN: u64 = 3 + 2 + 3;
