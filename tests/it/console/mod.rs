//! The console, in Chromium. A test here sets the stage, and its scenario in `tests/browser` is the person at the page.

mod live;
mod pages;
mod staged;

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::*;

/// A scenario that is being played.
pub(crate) struct Browser(Process);

impl Browser {
    /// `scenario` is a file in `tests/browser` and a name in it: `live/eventSource`.
    fn play(scenario: &str, url: &str) -> Browser {
        Browser::play_with(scenario, url, &[])
    }

    /// The same, with `settings` in its environment. With `GRPCURL` it also runs the commands that it copies for that program.
    pub(crate) fn play_with(scenario: &str, url: &str, settings: &[(&str, String)]) -> Browser {
        let mut play = node("tests/browser/play.cjs");
        play.args([scenario, url]).env("NODE_PATH", installed("node-browser").join("node_modules"));
        Browser(Process::spawn(play.env("CHROMIUM", installed("chromium")).envs(settings.iter().cloned())))
    }

    /// Waits until the scenario asks for this.
    async fn cue(&mut self, cue: &str) {
        self.0.line(cue, |line| (line.strip_prefix("cue: ") == Some(cue)).then_some(())).await;
    }

    pub(crate) async fn passes(mut self) {
        print!("{}", self.0.finish().await.success());
    }
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

#[tokio::test]
async fn every_file_is_served_under_a_strict_policy() {
    let (gateway, assets) = (Gateway::start("{}").await, repository("src/api/console/assets"));
    for file in files_under(&assets) {
        let path = match file.strip_prefix(&assets).unwrap().to_str().unwrap() {
            "api/types.d.ts" => continue,
            "index.html" => "/".to_owned(),
            name => format!("/console/{name}"),
        };
        let reply = within(&path, gateway.http_client().get(gateway.url(&path)).send()).await.unwrap();
        assert_eq!(reply.status(), 200, "{path}");
        let policy = reply.headers()["content-security-policy"].to_str().unwrap();
        let mut sources = policy.split(';').flat_map(|directive| directive.split_whitespace().skip(1));
        assert!(sources.all(|source| ["'none'", "'self'", "'script'"].contains(&source)), "{policy}");
        assert!(policy.starts_with("default-src 'none';") && policy.contains("frame-ancestors 'none'"), "{policy}");
        assert_eq!(reply.headers()["x-content-type-options"], "nosniff");
        assert_eq!(reply.text().await.unwrap(), fs::read_to_string(&file).unwrap(), "{path}");
    }
    assert_eq!(fetch(gateway.http_client().get(gateway.url("/console/mod.rs"))).await.0, 404);
}

#[tokio::test]
async fn copied_commands_get_the_public_grpc_address() {
    let gateway = Gateway::start("listen: { public_grpc: 'baton.example:443' }").await;
    let (_, about) = fetch(gateway.http_client().get(gateway.url("/v1/gateway"))).await;
    assert_eq!(about["grpcAddress"], "baton.example:443");
}
