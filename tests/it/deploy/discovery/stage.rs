//! A namespace whose pods are servers on this machine, and a gateway that watches it with the chart's rights.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};

use axum::body::Body;
use axum::extract::Request;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::deploy::chart::{IMAGE, OPEN, render};
use crate::deploy::cluster::Namespace;
use crate::support::*;

/// The API server refuses a loopback address in an EndpointSlice. So every pod has this one, which is reserved for
/// documentation, and the gateway reads the API through a relay that writes 127.0.0.1 in its place.
pub(super) const POD_IP: &str = "192.0.2.1";
/// The settings under which a gateway takes 127.0.0.1 for a pod's address, and no other.
pub(super) const LOCAL_PODS: &str = "pod_networks: [127.0.0.1/32]";

pub(super) struct Stage {
    pub(super) namespace: Namespace,
    /// The gateway's way to the API server.
    pub(super) wire: Proxy,
    pub(super) relay: SocketAddr,
    _relaying: AbortOnDropHandle<()>,
}

impl Stage {
    pub(super) async fn set(name: &'static str) -> Stage {
        let namespace = Namespace::create(name).await;
        namespace.cluster.make_endpoint_slices();
        let flags = [format!("--namespace={name}"), format!("--set=config.discovery.kubernetes.namespaces={{{name}}}")];
        let rights = render(&[IMAGE, OPEN, "--show-only=templates/discovery.yaml", &flags[0], &flags[1]]).await;
        namespace.apply(&rights.success()).await.success();

        let (relay, _relaying) = relay(&namespace).await;
        let stage = Stage { namespace, wire: Proxy::to(relay).await, relay, _relaying };
        for (kind, name) in [("ServiceAccount", "baton"), ("ServiceAccount", "default"), ("Node", name)] {
            stage.apply(json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}})).await;
        }
        stage
    }

    pub(super) async fn apply(&self, object: Value) {
        self.namespace.apply(&object.to_string()).await.success();
    }

    pub(super) async fn kubectl(&self, args: &[&str]) -> String {
        run(self.namespace.client("kubectl").args(args)).await.success()
    }

    /// A ready pod of the Service `app`, which is the server at this port.
    pub(super) async fn pod(&self, name: &str, app: &str, port: u16) {
        let security = json!({
            "runAsNonRoot": true, "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
        });
        let ports = json!([{"name": "agent", "containerPort": port}]);
        let container = json!({"name": "agent", "image": "agent", "ports": ports, "securityContext": security});
        self.apply(json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": app}},
            "spec": {"nodeName": self.namespace.name, "containers": [container]},
        }))
        .await;
        self.set_ready(name, true).await;
    }

    /// Reports as a kubelet would.
    pub(super) async fn set_ready(&self, pod: &str, is_ready: bool) {
        let ready = json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }});
        let status = json!({"phase": "Running", "podIP": POD_IP, "podIPs": [{"ip": POD_IP}], "conditions": [ready]});
        let patch = json!({"status": status}).to_string();
        self.kubectl(&["patch", "pod", pod, "--subresource=status", "--type=merge", "--patch", &patch]).await;
    }

    /// The config's `discovery`, with more keys under `kubernetes`.
    pub(super) fn discovery(&self, more: &str) -> String {
        format!("discovery: {{ kubernetes: {{ namespaces: [{}], {more} }} }}\n", self.namespace.name)
    }

    pub(super) async fn gateway(&self, config: &str) -> Gateway {
        watching(&self.wire.url(), &self.namespace.token("baton", &[]).await, config).start().await
    }
}

/// A labelled Service whose pods have the label `app: NAME`.
pub(super) fn service(name: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"name": name, "labels": {"baton-agent": "true"}},
        "spec": {"selector": {"app": name}, "ports": [{"name": "a2a", "port": 80, "targetPort": "agent"}]},
    })
}

/// A gateway that knows of no API server but this one.
pub(super) fn watching(server: &str, token: &str, config: &str) -> Launch {
    let kubeconfig = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "test",
        "clusters": [{"name": "test", "cluster": {"server": server}}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
    });
    Gateway::launch(config).file("kubeconfig", kubeconfig.to_string()).env("KUBECONFIG", "kubeconfig")
}

async fn relay(namespace: &Namespace) -> (SocketAddr, AbortOnDropHandle<()>) {
    let roots = reqwest::Certificate::from_pem_bundle(&fs::read(namespace.cluster.ca_file()).unwrap()).unwrap();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only(roots).build().unwrap();
    let server = namespace.cluster.address;
    let forward = async move |request: Request| {
        let forwarded = client.get(format!("https://{server}{}", request.uri()));
        let reply = forwarded.header("authorization", &request.headers()["authorization"]).send().await.unwrap();
        let status = reply.status();
        // A list and each event of a watch end with a line break.
        let lines = stream::unfold((reply, Vec::new()), async |(mut reply, mut unsent)| {
            unsent.extend(reply.chunk().await.ok()??);
            let whole = unsent.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
            let lines = String::from_utf8(unsent.drain(..whole).collect()).unwrap();
            Some((lines.replace(POD_IP, "127.0.0.1"), (reply, unsent)))
        });
        (status, Body::from_stream(lines.map(Ok::<_, std::io::Error>)))
    };
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let address = listener.local_addr().unwrap();
    let routes = axum::Router::new().fallback(move |request: Request| {
        let forward = forward.clone();
        async move { forward(request).await }
    });
    (address, AbortOnDropHandle::new(tokio::spawn(async { axum::serve(listener, routes).await.unwrap() })))
}
