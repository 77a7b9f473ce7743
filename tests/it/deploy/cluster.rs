//! A real Kubernetes API server on etcd. It has no nodes, so it admits and stores objects but runs nothing.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, OnceLock, Weak};

use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};
use tokio::sync::Mutex;

use super::{on_free_port, tool};
use crate::support::*;

pub(super) struct Cluster {
    pub(super) address: SocketAddr,
    controller: OnceLock<Process>,
    _processes: [Process; 2],
    folder: TempDir,
}

impl Cluster {
    /// Tests that run at the same time share one.
    async fn shared() -> Arc<Cluster> {
        static RUNNING: Mutex<Weak<Cluster>> = Mutex::const_new(Weak::new());
        let mut running = RUNNING.lock().await;
        let cluster = match running.upgrade() {
            Some(cluster) => cluster,
            None => Arc::new(Cluster::start().await),
        };
        *running = Arc::downgrade(&cluster);
        cluster
    }

    async fn start() -> Cluster {
        let (folder, token) = (TempDir::new().unwrap(), uuid::Uuid::new_v4());
        let write = |name: &str, contents: String| fs::write(folder.path().join(name), contents).unwrap();
        write("tokens.csv", format!("{token},admin,1,system:masters"));
        let key = rcgen::KeyPair::generate().unwrap();
        write("signing.pem", key.serialize_pem());
        write("public.pem", key.public_key_pem());

        // These are socket files in the folder.
        let mut etcd = tool("etcd");
        etcd.args(["--listen-client-urls=unix://etcd:1", "--advertise-client-urls=unix://etcd:1"]);
        let etcd = Process::spawn(etcd.arg("--listen-peer-urls=unix://etcd:2").current_dir(&folder));
        let (address, server) = on_free_port("Serving securely", |address| {
            let mut server = tool("kube-apiserver");
            server.current_dir(&folder).arg(format!("--secure-port={}", address.port())).args([
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
                "--etcd-servers=unix://etcd:1",
                "--cert-dir=.",
                "--token-auth-file=tokens.csv",
                "--authorization-mode=RBAC",
                "--service-account-issuer=https://kubernetes.default.svc.cluster.local",
                "--service-account-key-file=public.pem",
                "--service-account-signing-key-file=signing.pem",
            ]);
            server
        })
        .await;
        let kubeconfig = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": {"server": format!("https://{address}"), "certificate-authority": "apiserver.crt"}}],
            "users": [{"name": "test", "user": {"token": token.to_string()}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        });
        write("kubeconfig", kubeconfig.to_string());

        let cluster = Cluster { address, controller: OnceLock::new(), _processes: [server, etcd], folder };
        let is_ready = async || run(cluster.client("kubectl").args(["get", "--raw=/readyz"])).await.status.success();
        eventually("the API server", async || is_ready().await.then_some(())).await;
        cluster.define_operator_kinds().await;
        cluster
    }

    /// The Prometheus Operator's definitions are in no package. These stand-ins check names and labels, and no `spec`.
    async fn define_operator_kinds(&self) {
        let definitions = ["ServiceMonitor", "PodMonitor", "PrometheusRule"].map(|kind| {
            let plural = format!("{}s", kind.to_lowercase());
            let spec = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
            let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}});
            json!({
                "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
                "metadata": {"name": format!("{plural}.monitoring.coreos.com")},
                "spec": {
                    "group": "monitoring.coreos.com", "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
                    "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
                },
            })
        });
        let file = self.folder.path().join("definitions.json");
        fs::write(&file, json!({"apiVersion": "v1", "kind": "List", "items": definitions}).to_string()).unwrap();
        run(self.client("kubectl").args(["create", "--filename"]).arg(&file)).await.success();
        let are_served = async || {
            let found = run(self.client("kubectl").args(["get", "--raw=/apis/monitoring.coreos.com/v1"])).await.stdout;
            definitions.iter().all(|kind| found.contains(&kind["spec"]["names"]["kind"].to_string())).then_some(())
        };
        eventually("the operator's kinds", are_served).await;
    }

    /// `kubectl` or `helm`, which know of no other cluster.
    fn client(&self, name: &str) -> Command {
        let mut client = tool(name);
        client.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", self.folder.path());
        client.env("KUBECONFIG", self.folder.path().join("kubeconfig"));
        client
    }

    /// From now on, Kubernetes' own controller makes EndpointSlices from Services and pods.
    pub(super) fn make_endpoint_slices(&self) {
        self.controller.get_or_init(|| {
            let flags = [
                "--controllers=endpointslice-controller",
                "--kubeconfig=kubeconfig",
                "--leader-elect=false",
                "--secure-port=0",
            ];
            Process::spawn(tool("kube-controller-manager").args(flags).current_dir(&self.folder))
        });
    }

    pub(super) fn ca_file(&self) -> PathBuf {
        self.folder.path().join("apiserver.crt")
    }
}

/// A namespace that holds its pods to the `restricted` Pod Security Standard.
pub(super) struct Namespace {
    pub(super) cluster: Arc<Cluster>,
    pub(super) name: &'static str,
}

impl Namespace {
    pub(super) async fn create(name: &'static str) -> Namespace {
        let namespace = Namespace { cluster: Cluster::shared().await, name };
        // `enforce` judges only pods. `warn` judges the workloads that would make them.
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted", "pod-security.kubernetes.io/warn": "restricted"});
        let object = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}});
        namespace.apply(&object.to_string()).await.success();
        namespace
    }

    pub(super) fn client(&self, name: &str) -> Command {
        let mut client = self.cluster.client(name);
        client.arg(format!("--namespace={}", self.name));
        client
    }

    /// Fails on an unknown or repeated field, and on any warning.
    pub(super) async fn apply(&self, manifests: &str) -> Finished {
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, manifests).unwrap();
        let strictly = ["apply", "--server-side", "--validate=strict", "--warnings-as-errors", "--filename"];
        run(self.client("kubectl").args(strictly).arg(file.path())).await
    }

    /// An object as the server has it: `get("deployment/baton")`.
    pub(super) async fn get(&self, what: &str) -> Value {
        let found = run(self.client("kubectl").args(["get", what, "--output=json"])).await;
        serde_json::from_str(&found.success()).unwrap()
    }

    /// A token of a service account.
    pub(super) async fn token(&self, account: &str, flags: &[&str]) -> String {
        run(self.client("kubectl").args(["create", "token", account]).args(flags)).await.success().trim().to_owned()
    }
}
