use std::sync::Arc;

use serde_json::{Value, json};

use super::services::{Found, MOST_AGENTS, MOST_PODS};
use crate::config::{AgentConfig, KubernetesConfig};

/// Replaces the value at each JSON pointer, or adds it to an object that exists.
fn with(mut object: Value, changes: &[(&str, Value)]) -> Value {
    for (pointer, value) in changes {
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        object.pointer_mut(parent).unwrap()[key.replace("~1", "/")] = value.clone();
    }
    object
}

fn service(changes: &[(&str, Value)]) -> Value {
    let metadata = json!({"name": "a", "namespace": "ns", "annotations": {}});
    let spec = json!({"selector": {"app": "a"}, "ports": [{"name": "web", "port": 80}]});
    with(json!({"metadata": metadata, "spec": spec}), changes)
}

fn annotated(key: &str, value: &str) -> Value {
    service(&[("/metadata/annotations", json!({format!("baton-agent/{key}"): value}))])
}

fn pod(address: &str, conditions: Value) -> Value {
    json!({"addresses": [address], "conditions": conditions, "targetRef": {"kind": "Pod", "namespace": "ns"}})
}

fn slice(changes: &[(&str, Value)]) -> Value {
    let labels = json!({
        "kubernetes.io/service-name": "a", "endpointslice.kubernetes.io/managed-by": "endpointslice-controller.k8s.io",
    });
    let slice = json!({
        "metadata": {"labels": labels}, "addressType": "IPv4",
        "ports": [{"name": "web", "port": 8080}], "endpoints": [pod("192.0.2.1", json!({}))],
    });
    with(slice, changes)
}

fn find(services: &[Value], slices: &[Value]) -> Found {
    fn typed<K: serde::de::DeserializeOwned>(objects: &[Value]) -> Vec<Arc<K>> {
        objects.iter().map(|object| Arc::new(K::deserialize(object).unwrap())).collect()
    }
    let (mut found, config) = (Found::default(), KubernetesConfig { namespaces: Vec::new(), pod_networks: Vec::new() });
    found.add_namespace(&config, &typed(services), &typed(slices));
    found
}

/// The addresses of `a.ns`, with a `!` after each that takes no new work.
fn addresses(found: &Found) -> Vec<String> {
    let addresses = found.agents["a.ns"].endpoints[0].addresses.as_ref().unwrap();
    addresses.iter().map(|it| format!("{}{}", it.socket, if it.is_ready { "" } else { "!" })).collect()
}

fn url(service: Value) -> String {
    find(&[service], &[]).agents["a.ns"].endpoints[0].url.to_string()
}

#[track_caller]
fn assert_refused(service: Value, words: &str) {
    let found = find(&[service], &[slice(&[])]);
    assert!(found.agents.is_empty() && found.problems.iter().any(|(_, it)| it.contains(words)), "{found:?}");
}

#[test]
fn a_service_gives_its_pods_a_path_and_a_description_and_nothing_else() {
    let annotations = json!({
        "baton-agent/path": "/a2a/x", "baton-agent/description": " Plans. ", "baton-agent/url": "http://other",
        "baton-agent/headers": "authorization: x", "baton-agent/credentials": "aws", "baton-agent/expose": "true",
    });
    let elsewhere = [("/spec/externalIPs", json!(["192.0.2.9"])), ("/spec/clusterIP", json!("192.0.2.8"))];
    let service = with(service(&elsewhere), &[("/metadata/annotations", annotations)]);
    let found = find(&[service], &[slice(&[])]);
    let agent = &found.agents["a.ns"];
    assert_eq!(agent.endpoints[0].url.as_str(), "http://a.ns.svc/a2a/x");
    assert_eq!(addresses(&found), ["192.0.2.1:8080"]);
    let plain = AgentConfig::at_endpoints(agent.endpoints.clone());
    assert_eq!(*agent, AgentConfig { description: Some("Plans.".into()), ..plain });
    assert!(found.problems.is_empty());
}

#[test]
fn a_service_with_no_pods_is_an_agent_whose_name_is_never_looked_up() {
    assert!(addresses(&find(&[service(&[])], &[])).is_empty());
}

#[test]
fn the_port_is_the_annotated_one_or_the_only_one_or_has_a_usual_name() {
    let ports = |ports: Value| service(&[("/spec/ports", ports)]);
    let two = |name| json!([{"name": "admin", "port": 1}, {"name": name, "port": 2}]);
    let choosing = |port| with(annotated("port", port), &[("/spec/ports", two("x"))]);
    let with_udp = json!([{"name": "a2a", "port": 1, "protocol": "UDP"}, {"name": "x", "port": 2}]);
    for service in [choosing("x"), choosing("2"), ports(two("a2a")), ports(two("http")), ports(with_udp)] {
        assert_eq!(url(service), "http://a.ns.svc:2/");
    }
    for service in [ports(two("x")), ports(json!([])), choosing("3"), choosing(""), choosing("2@other")] {
        assert_refused(service, "baton-agent/port");
    }
}

#[test]
fn each_slice_has_its_own_number_for_the_port() {
    let ports = |ports| slice(&[("/ports", ports)]);
    let newer = ports(json!([{"name": "admin", "port": 1}, {"name": "web", "port": 9090}]));
    let slices = [newer, slice(&[]), ports(json!([{"name": "admin", "port": 1}])), ports(json!([{"name": "web"}]))];
    assert_eq!(addresses(&find(&[service(&[])], &slices)), ["192.0.2.1:8080", "192.0.2.1:9090"]);
}

#[test]
fn a_path_cannot_name_a_host() {
    let long = format!("/{}", "a".repeat(1024));
    let hosts = ["//other/", "@other", ".other/", ":1/", "http://other/", "/\\other", "/a//b"];
    for path in hosts.into_iter().chain(["", "a2a", "/a?b", "/a#b", "/a b", "/a\r\nb", "/%2f", &long]) {
        assert_refused(annotated("path", path), "baton-agent/path");
    }
    assert_eq!(url(annotated("path", "/../../x")), "http://a.ns.svc/x");
}

#[test]
fn a_service_without_pods_of_its_own_is_no_agent() {
    let external = service(&[("/spec/type", json!("ExternalName")), ("/spec/externalName", json!("other"))]);
    for service in [external, service(&[("/spec/selector", json!({}))]), service(&[("/spec/selector", json!(null))])] {
        assert_refused(service, "no pods of its own");
    }
}

#[test]
fn only_addresses_that_kubernetes_found_for_its_pods_are_used() {
    let managed_by = "/metadata/labels/endpointslice.kubernetes.io~1managed-by";
    for (change, problem) in [
        ((managed_by, json!("someone")), "did not make"),
        ((managed_by, json!("endpointslicemirroring-controller.k8s.io")), "did not make"),
        (("/metadata/labels", json!({"kubernetes.io/service-name": "a"})), "did not make"),
        (("/endpoints/0/targetRef", json!(null)), "not of a pod"),
        (("/endpoints/0/targetRef/kind", json!("Node")), "not of a pod"),
        (("/endpoints/0/targetRef/namespace", json!("other")), "not of a pod"),
        (("/endpoints/0/addresses", json!(["127.0.0.1", "192.0.2.1"])), "loopback"),
        (("/endpoints/0/addresses", json!(["169.254.0.1"])), "link-local"),
        (("/endpoints/0/addresses", json!(["other.example"])), "an address"),
        (("/endpoints/0/addresses", json!([])), "an address"),
        (("/addressType", json!("FQDN")), ""),
        (("/metadata/labels/kubernetes.io~1service-name", json!("b")), ""),
    ] {
        let found = find(&[service(&[])], &[slice(&[change])]);
        let said: String = found.problems.iter().map(|(_, problem)| *problem).collect();
        assert!(addresses(&found).is_empty() && said.contains(problem), "{found:?}");
    }
}

#[test]
fn terminating_and_unready_pods_stay_and_take_no_new_work() {
    let pods = json!([
        pod("192.0.2.1", json!({"ready": true, "serving": true, "terminating": false})),
        pod("192.0.2.2", json!({"ready": false})),
        pod("192.0.2.3", json!({"ready": true, "serving": true, "terminating": true})),
        pod("192.0.2.4", json!({"ready": true, "serving": false})),
        pod("192.0.2.1", json!({})),
    ]);
    let found = find(&[service(&[])], &[slice(&[("/endpoints", pods)])]);
    assert_eq!(addresses(&found), ["192.0.2.1:8080", "192.0.2.2:8080!", "192.0.2.3:8080!", "192.0.2.4:8080!"]);
}

#[test]
fn a_pod_of_a_dual_stack_service_counts_once() {
    let v6 = slice(&[("/addressType", json!("IPv6")), ("/endpoints/0/addresses", json!(["2001:db8::1"]))]);
    let service = service(&[("/spec/ipFamilies", json!(["IPv6", "IPv4"]))]);
    assert_eq!(addresses(&find(&[service], &[slice(&[]), v6])), ["[2001:db8::1]:8080"]);
}

#[test]
fn names_descriptions_agents_and_pods_are_bounded() {
    assert_refused(service(&[("/metadata/name", json!("a".repeat(62)))]), "64 characters");
    let described = find(&[annotated("description", &"é".repeat(600))], &[]);
    assert_eq!(described.agents["a.ns"].description, Some("é".repeat(512)));

    let made = |name: String, year: u32| {
        let time = json!(format!("{year}-01-01T00:00:00Z"));
        service(&[("/metadata/name", json!(name)), ("/metadata/creationTimestamp", time)])
    };
    let older = (0..MOST_AGENTS).map(|index| made(format!("b{index}"), 2020));
    let found = find(&[made("a".into(), 2021)].into_iter().chain(older).collect::<Vec<_>>(), &[]);
    assert_eq!((found.agents.len(), &*found.problems.first().unwrap().0), (MOST_AGENTS, "a.ns"));

    let pods = (0..=MOST_PODS).map(|index| pod(&format!("2001:db8::{index}"), json!({"ready": index > 0})));
    let many = slice(&[("/addressType", json!("IPv6")), ("/endpoints", pods.collect())]);
    let kept = addresses(&find(&[service(&[("/spec/ipFamilies", json!(["IPv6"]))])], &[many]));
    assert!(kept.len() == MOST_PODS && kept.iter().all(|address| !address.ends_with('!')));
}
