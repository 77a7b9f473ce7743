//! A real Valkey or Redis server.

use std::net::SocketAddr;

use tempfile::TempDir;

use super::{ClosedPort, Process, command, installed};

/// A server of the test's own, which keeps its data across `restart`.
pub(crate) struct Valkey {
    pub(crate) address: SocketAddr,
    pub(crate) process: Process,
    folder: TempDir,
    is_tls: bool,
}

impl Valkey {
    pub(crate) async fn start() -> Valkey {
        Valkey::start_in(TempDir::new().unwrap(), false).await
    }

    /// One that speaks only TLS, with this certificate and key.
    pub(crate) async fn with_tls(pem: &str) -> Valkey {
        let folder = TempDir::new().unwrap();
        std::fs::write(folder.path().join("tls.pem"), pem).unwrap();
        Valkey::start_in(folder, true).await
    }

    async fn start_in(folder: TempDir, is_tls: bool) -> Valkey {
        // The server cannot pick a port itself, and another process may take a free one first.
        for _ in 0..5 {
            let address = ClosedPort::new().address;
            if let Some(process) = serve(address, &folder, is_tls).await {
                return Valkey { address, process, folder, is_tls };
            }
        }
        panic!("Valkey found no free port");
    }

    pub(crate) fn url(&self) -> String {
        format!("{}://{}", if self.is_tls { "rediss" } else { "redis" }, self.address)
    }

    /// Where it logs every write.
    pub(crate) fn folder(&self) -> &std::path::Path {
        self.folder.path()
    }

    pub(crate) fn kill(&mut self) {
        self.process.kill();
    }

    /// Like [`restart`](Self::restart), with none of its data.
    pub(crate) async fn restart_empty(&mut self) {
        self.kill();
        self.folder = TempDir::new().unwrap();
        self.restart().await;
    }

    /// Kills it if it still runs, and starts it again at the same address.
    pub(crate) async fn restart(&mut self) {
        self.kill();
        self.process = serve(self.address, &self.folder, self.is_tls).await.expect("Valkey's port was taken");
    }
}

async fn serve(address: SocketAddr, folder: &TempDir, is_tls: bool) -> Option<Process> {
    let mut server = command(installed("valkey"));
    server.args(["--bind", "127.0.0.1", "--save", "", "--appendonly", "yes"]);
    if is_tls {
        server.args([
            "--port",
            "0",
            "--tls-auth-clients",
            "no",
            "--tls-cert-file",
            "tls.pem",
            "--tls-key-file",
            "tls.pem",
        ]);
    }
    server.args([if is_tls { "--tls-port" } else { "--port" }, &address.port().to_string()]);
    let mut process = Process::spawn(server.current_dir(folder));
    let ready = |line: &str| {
        let ready = line.contains("Ready to accept connections");
        (ready || line.contains("Address already in use")).then_some(ready)
    };
    process.line("Valkey to start", ready).await.then_some(process)
}
