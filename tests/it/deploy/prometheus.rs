//! A real Prometheus, with the Compose file's config and the alert rules.

use std::fs;
use std::net::SocketAddr;

use serde_json::Value;
use tempfile::TempDir;

use super::{http, on_free_port, tool};
use crate::support::*;

pub(super) struct Prometheus {
    address: SocketAddr,
    _process: Process,
    _folder: TempDir,
}

impl Prometheus {
    /// Scrapes these two in place of the Compose file's `baton` and `demo`, every second.
    pub(super) async fn scraping([baton, demo]: [SocketAddr; 2]) -> Prometheus {
        let config = fs::read_to_string(repository("deploy/compose/prometheus.yaml")).unwrap();
        assert_eq!(config.matches("targets:").count(), 2, "each target needs a stand-in");
        let config = config.replace("127.0.0.1:7411", &demo.to_string()).replace("baton:7412", &baton.to_string());
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("prometheus.yaml"), config.replace(": 5s", ": 1s")).unwrap();
        fs::copy(repository("deploy/helm/baton/alerts.yaml"), folder.path().join("alerts.yaml")).unwrap();
        let (address, _process) = on_free_port("Server is ready to receive web requests", |address| {
            let mut server = tool("prometheus");
            server.args(["--config.file=prometheus.yaml", "--storage.tsdb.path=data"]).current_dir(&folder);
            server.arg("--enable-feature=exemplar-storage").arg(format!("--web.listen-address={address}"));
            server
        })
        .await;
        Prometheus { address, _process, _folder: folder }
    }

    /// The `data` of an API call.
    pub(super) async fn get(&self, path: &str, parameters: &[(&str, &str)]) -> Value {
        let url = url::Url::parse_with_params(&format!("http://{}/api/v1/{path}", self.address), parameters).unwrap();
        let mut reply: Value = http().get(url).send().await.unwrap().json().await.unwrap();
        assert_eq!(reply["status"], "success", "{parameters:?}: {reply}");
        reply["data"].take()
    }

    /// Waits until a query gives numbers, and returns their series.
    pub(super) async fn numbers(&self, query: &str) -> Vec<Value> {
        eventually(&format!("data for {query}"), async || {
            let found = self.get("query", &[("query", query)]).await;
            let series = super::items(&found["result"]).filter(|series| series["value"][1] != "NaN");
            Some(series.cloned().collect::<Vec<_>>()).filter(|series| !series.is_empty())
        })
        .await
    }
}
