//! Whatever a Service's author writes, its agent is at that Service's own name and pods.
#![allow(clippy::unwrap_used, reason = "a panic is how a fuzz target reports")]

use std::sync::Arc;

use serde_json::{from_value, json};

use super::services::Found;
use crate::config::KubernetesConfig;

/// The lines are the annotations for the path, the port and the description, and a pod's address.
pub(crate) fn service(text: &str) {
    let mut lines = text.split('\n');
    let [path, port, description, address] = [(); 4].map(|()| lines.next().unwrap_or_default());
    let annotations =
        json!({"baton-agent/path": path, "baton-agent/port": port, "baton-agent/description": description});
    let service = json!({
        "metadata": {"name": "a", "namespace": "ns", "annotations": annotations},
        "spec": {"selector": {"app": "a"}, "ports": [{"name": "web", "port": 81}]},
    });
    let labels = json!({
        "kubernetes.io/service-name": "a", "endpointslice.kubernetes.io/managed-by": "endpointslice-controller.k8s.io",
    });
    let slice = json!({
        "metadata": {"labels": labels}, "addressType": "IPv4", "ports": [{"name": "web", "port": 8080}],
        "endpoints": [{"addresses": [address], "targetRef": {"kind": "Pod", "namespace": "ns"}}],
    });
    let (mut found, config) = (Found::default(), KubernetesConfig { namespaces: Vec::new(), pod_networks: Vec::new() });
    found.add_namespace(&config, &[Arc::new(from_value(service).unwrap())], &[Arc::new(from_value(slice).unwrap())]);
    let Some(agent) = found.agents.get("a.ns") else { return assert!(!found.problems.is_empty()) };
    let (url, pods) = (&agent.endpoints[0].url, agent.endpoints[0].addresses.as_ref().unwrap());
    assert_eq!(url.as_str(), format!("http://a.ns.svc:81{}", url.path()));
    assert!(agent.description.as_ref().is_none_or(|description| description.len() <= 1024));
    let mut addresses = pods.iter().map(|pod| pod.socket.ip().to_canonical());
    assert!(addresses.all(|address| !address.is_loopback() && !address.is_unspecified()));
}
