//! From Services and their EndpointSlices to agents. No I/O.
//!
//! Whoever writes a Service is trusted with its own pods and no more. So it gives only a port, a path and a description,
//! and its addresses are those that Kubernetes itself has found for its selector.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use k8s_openapi::api::core::v1::{Service, ServicePort, ServiceSpec};
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointSlice};
use kube::ResourceExt;
use url::Url;

use crate::config::{Address, AgentConfig, EndpointConfig, KubernetesConfig};

const PORT: &str = "baton-agent/port";
const PATH: &str = "baton-agent/path";
const DESCRIPTION: &str = "baton-agent/description";
const SERVICE_NAME: &str = "kubernetes.io/service-name";
const MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";
const CONTROLLER: &str = "endpointslice-controller.k8s.io";

/// The most agents in one namespace, and the most pods of one agent.
pub(super) const MOST_AGENTS: usize = 256;
pub(super) const MOST_PODS: usize = 256;
const MAX_NAME: usize = 64;
/// The most bytes of a path, and of a description.
const MAX_TEXT: usize = 1024;

/// What a view of the cluster comes to.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Found {
    pub(super) agents: BTreeMap<String, AgentConfig>,
    /// A Service's `NAME.NAMESPACE`, and why it or a part of it is left out.
    pub(super) problems: BTreeSet<(String, Problem)>,
}

type Problem = &'static str;

impl Found {
    /// Takes the labelled objects of one namespace, in any order.
    pub(super) fn add_namespace(
        &mut self,
        config: &KubernetesConfig,
        services: &[Arc<Service>],
        slices: &[Arc<EndpointSlice>],
    ) {
        let mut slices_of: HashMap<_, Vec<_>> = HashMap::new();
        for slice in slices {
            slices_of.entry(slice.labels().get(SERVICE_NAME)).or_default().push(&**slice);
        }
        // Oldest first, so that new Services cannot push out those that are in use.
        let mut services: Vec<_> = services.iter().collect();
        services.sort_by_key(|service| (&service.metadata.creation_timestamp, &service.metadata.name));
        let full = self.agents.len() + MOST_AGENTS;
        for service in services {
            let name = format!("{}.{}", service.name_any(), service.namespace().unwrap_or_default());
            let slices = slices_of.get(&service.metadata.name.as_ref()).map_or(&[][..], Vec::as_slice);
            let mut problems = Vec::new();
            match agent(config, &name, service, slices, &mut problems) {
                Ok(_) if self.agents.len() >= full => problems.push("its namespace has 256 agents already"),
                Ok(agent) => _ = self.agents.insert(name.clone(), agent),
                Err(problem) => problems.push(problem),
            }
            self.problems.extend(problems.into_iter().map(|problem| (name.clone(), problem)));
        }
    }
}

fn agent(
    config: &KubernetesConfig,
    name: &str,
    service: &Service,
    slices: &[&EndpointSlice],
    problems: &mut Vec<Problem>,
) -> Result<AgentConfig, Problem> {
    if name.len() > MAX_NAME {
        return Err("NAME.NAMESPACE is longer than an agent's 64 characters");
    }
    let has_pods = |spec: &&ServiceSpec| {
        spec.type_.as_deref() != Some("ExternalName") && spec.selector.as_ref().is_some_and(|it| !it.is_empty())
    };
    let spec = service
        .spec
        .as_ref()
        .filter(has_pods)
        .ok_or("it has no pods of its own: it needs a selector, and cannot be an ExternalName")?;
    let annotation = |key| service.annotations().get(key).map(|value: &String| value.trim());
    let port = port(spec, annotation(PORT))?;
    let url = url(name, port, annotation(PATH).unwrap_or("/"))?;

    // A pod of a dual-stack Service is in a slice of each family.
    let family = spec.ip_families.iter().flatten().next().map_or("IPv4", String::as_str);
    let mut is_ready = BTreeMap::new();
    for slice in slices.iter().filter(|slice| slice.address_type == family) {
        if slice.labels().get(MANAGED_BY).is_none_or(|manager| manager != CONTROLLER) {
            problems.push("an EndpointSlice that Kubernetes did not make from its selector is left out");
            continue;
        }
        let Some(number) = port_in(slice, port) else { continue };
        for endpoint in &slice.endpoints {
            match pod_address(config, service, endpoint) {
                // A pod that moves between slices is in both for a moment.
                Ok(ip) => *is_ready.entry(SocketAddr::new(ip, number)).or_insert(true) &= takes_new_work(endpoint),
                Err(problem) => problems.push(problem),
            }
        }
    }
    let mut addresses: Vec<_> = is_ready.into_iter().map(|(socket, is_ready)| Address { socket, is_ready }).collect();
    if addresses.len() > MOST_PODS {
        problems.push("it has more than 256 pods, and the rest are left out");
        addresses.sort_by_key(|address| !address.is_ready);
        addresses.truncate(MOST_PODS);
    }

    let endpoint = EndpointConfig { addresses: Some(addresses), ..EndpointConfig::at(url) };
    let description = annotation(DESCRIPTION).filter(|text| !text.is_empty());
    let description = description.map(|text| text[..text.floor_char_boundary(MAX_TEXT)].to_owned());
    Ok(AgentConfig { description, ..AgentConfig::at_endpoints(vec![endpoint]) })
}

/// The port that the annotation names; else the only one; else the one named `a2a`, or `http`.
fn port<'a>(spec: &'a ServiceSpec, wanted: Option<&str>) -> Result<&'a ServicePort, Problem> {
    let is_tcp = |port: &&ServicePort| port.protocol.as_deref().is_none_or(|protocol| protocol == "TCP");
    let ports: Vec<_> = spec.ports.iter().flatten().filter(is_tcp).collect();
    let named = |name: &str| {
        ports.iter().copied().find(|port| port.name.as_deref() == Some(name) || name.parse() == Ok(port.port))
    };
    match (wanted, &ports[..]) {
        (Some(wanted), _) => named(wanted).ok_or("baton-agent/port is not the name or number of one of its TCP ports"),
        (None, [only]) => Ok(only),
        (None, _) => named("a2a").or_else(|| named("http")).ok_or("name one of its TCP ports in baton-agent/port"),
    }
}

/// The name in it is never looked up.
fn url(name: &str, port: &ServicePort, path: &str) -> Result<Url, Problem> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte);
    if !path.starts_with('/') || path.contains("//") || path.len() > MAX_TEXT || !path.bytes().all(is_plain) {
        return Err("baton-agent/path must be a path alone, such as /a2a, of letters, digits and `/-._~`");
    }
    let mut url = Url::parse(&format!("http://{name}.svc:{}", port.port)).map_err(|_| "its name is no host name")?;
    url.set_path(path);
    Ok(url)
}

/// The pods' own number for a Service's port. It may differ from one slice to the next.
fn port_in(slice: &EndpointSlice, port: &ServicePort) -> Option<u16> {
    let name = port.name.as_deref().unwrap_or_default();
    let found = slice.ports.iter().flatten().find(|found| found.name.as_deref().unwrap_or_default() == name)?;
    found.port?.try_into().ok()
}

fn pod_address(config: &KubernetesConfig, service: &Service, endpoint: &Endpoint) -> Result<IpAddr, Problem> {
    let target = endpoint.target_ref.as_ref();
    if !target.is_some_and(|it| it.kind.as_deref() == Some("Pod") && it.namespace == service.metadata.namespace) {
        return Err("an address that is not of a pod in its namespace is left out");
    }
    // Kubernetes gives no meaning to any address but the first.
    let address = endpoint.addresses.first().and_then(|address| address.parse().ok());
    address
        .filter(|address| config.admits(*address))
        .ok_or("an address that is loopback, link-local or outside discovery.kubernetes.pod_networks is left out")
}

/// `serving` comes first, since `publishNotReadyAddresses` makes every pod `ready`.
fn takes_new_work(endpoint: &Endpoint) -> bool {
    endpoint.conditions.as_ref().is_none_or(|it| it.serving.or(it.ready) != Some(false) && it.terminating != Some(true))
}
