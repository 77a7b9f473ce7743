//! `discovery`: where agents are found beside the config, and how those that are found join it.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;

use ipnet::IpNet;
use serde::Deserialize;

use super::check::{Checked, Key};
use super::{AgentConfig, Config, LONG_WORK_TOOLS, default_tool_name};

/// Each takes two connections to the API server.
const MOST_NAMESPACES: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct DiscoveryConfig {
    pub(crate) kubernetes: Option<KubernetesConfig>,
}

/// Each labelled Service is an agent, `NAME.NAMESPACE`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct KubernetesConfig {
    pub(crate) namespaces: Vec<String>,
    /// If there are any, a pod's address must be in one of them.
    #[serde(default)]
    pub(crate) pod_networks: Vec<Network>,
}

/// A range of addresses, such as `10.244.0.0/16`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Network(IpNet);

impl TryFrom<String> for Network {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse().map(Network).map_err(|_| "expected a network, such as 10.244.0.0/16")
    }
}

impl KubernetesConfig {
    /// Whether a pod may be called at this address. Loopback is the gateway's own pod, so it counts only where a
    /// network names nothing else. A link-local address may be a cloud's metadata server, and never counts.
    pub(crate) fn admits(&self, address: IpAddr) -> bool {
        let address = address.to_canonical();
        let is_special = match address {
            IpAddr::V4(v4) => v4.is_link_local() || v4.is_broadcast() || v4.octets()[0] == 0,
            IpAddr::V6(v6) => v6.is_unicast_link_local() || v6.is_unspecified(),
        };
        if is_special || address.is_multicast() {
            return false;
        }
        let mut networks = self.pod_networks.iter().map(|it| it.0).filter(|network| network.contains(&address));
        match address.is_loopback() {
            true => networks.any(|network| network.network().is_loopback()),
            false => self.pod_networks.is_empty() || networks.next().is_some(),
        }
    }
}

impl DiscoveryConfig {
    pub(crate) fn is_on(&self) -> bool {
        self.kubernetes.is_some()
    }

    /// Whether an agent of this name could be discovered.
    pub(super) fn may_find(&self, agent: &str) -> bool {
        let found_in = self.kubernetes.as_ref().zip(agent.split_once('.'));
        found_in.is_some_and(|(kubernetes, (_, namespace))| kubernetes.namespaces.iter().any(|it| it == namespace))
    }

    pub(super) fn check(&self, key: &Key) -> Checked {
        let Some(KubernetesConfig { namespaces, .. }) = &self.kubernetes else { return Ok(()) };
        let key = key.at("kubernetes").at("namespaces");
        key.clone().require((1..=MOST_NAMESPACES).contains(&namespaces.len()), "must list 1 to 64 namespaces")?;
        for (index, name) in namespaces.iter().enumerate() {
            let is_label = (1..=63).contains(&name.len())
                && name.trim_matches('-') == name
                && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
            key.at(index).require(is_label, "a namespace is 1 to 63 of a-z, 0-9 and `-`; there is no wildcard")?;
            key.at(index).require(!namespaces[..index].contains(name), "is listed twice")?;
        }
        Ok(())
    }
}

impl Config {
    /// This config with the agents that were found, and the names of those that lost a clash with it: over an agent's
    /// name, or a tool's. A tool whose agent has not been found is left out.
    pub(crate) fn with_discovered(&self, found: &BTreeMap<String, AgentConfig>) -> (Config, Vec<String>) {
        let mut tool_names: HashSet<_> = self.agent_tools().map(|(name, _)| name.into_owned()).collect();
        tool_names.extend(LONG_WORK_TOOLS.map(String::from));
        let (mut merged, mut clashes) = (self.clone(), Vec::new());
        for (name, agent) in found {
            let has_tool = self.tools.values().any(|tool| tool.agent == *name);
            if !self.agents.contains_key(name) && (has_tool || tool_names.insert(default_tool_name(name))) {
                merged.agents.insert(name.clone(), agent.clone());
            } else {
                clashes.push(name.clone());
            }
        }
        merged.tools.retain(|_, tool| merged.agents.contains_key(&tool.agent));
        (merged, clashes)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn config(mut json: Value) -> Config {
        json["discovery"] = json!({"kubernetes": {"namespaces": ["ns"]}});
        serde_json::from_value(json).unwrap()
    }

    #[test]
    fn the_config_wins_a_clash_over_an_agents_name_or_a_tools() {
        let own = json!({"url": "http://configured"});
        let tools = json!({"c_ns": {"agent": "b_ns"}, "ask": {"agent": "d.ns"}, "later": {"agent": "absent.ns"}});
        let config = config(json!({"agents": {"a.ns": own, "b_ns": own, "e_ns": own}, "tools": tools}));
        config.validate().unwrap();
        let found = AgentConfig::at("http://found".parse().unwrap());
        let found = ["a.ns", "b.ns", "c.ns", "d.ns", "e.ns"].map(|name| (name.to_owned(), found.clone()));

        let (merged, clashes) = config.with_discovered(&found.into());
        assert_eq!(clashes, ["a.ns", "c.ns", "e.ns"]);
        assert_eq!(merged.agents["a.ns"], config.agents["a.ns"]);
        let tools: Vec<_> = merged.agent_tools().map(|(name, tool)| format!("{name}={}", tool.agent)).collect();
        assert_eq!(tools, ["ask=d.ns", "c_ns=b_ns", "a_ns=a.ns", "b_ns=b.ns", "e_ns=e_ns"]);
        merged.validate().unwrap();
    }

    #[test]
    fn a_tool_may_name_an_agent_of_a_watched_namespace_but_gives_it_no_headers() {
        let refusal = |tool| config(json!({"tools": {"t": tool}})).validate().unwrap_err().to_string();
        assert!(refusal(json!({"agent": "a.other"})).starts_with("tools.t.agent: must name"));
        assert!(refusal(json!({"agent": "a.ns", "headers": {"x-key": "k"}})).starts_with("tools.t.headers: "));
    }

    #[test]
    fn namespaces_are_named_one_by_one() {
        for namespaces in [json!([]), json!(["*"]), json!([""]), json!(["a/../b"]), json!(["-a"]), json!(["a", "a"])] {
            let json = json!({"discovery": {"kubernetes": {"namespaces": namespaces}}});
            let refusal = serde_json::from_value::<Config>(json).unwrap().validate().unwrap_err().to_string();
            assert!(refusal.starts_with("discovery.kubernetes.namespaces"), "{refusal}");
        }
    }

    #[test]
    fn only_a_pods_address_is_admitted() {
        let admits = |networks: &[&str], address: &str| {
            let json = json!({"namespaces": ["ns"], "pod_networks": networks});
            serde_json::from_value::<KubernetesConfig>(json).unwrap().admits(address.parse().unwrap())
        };
        for networks in [&[][..], &["0.0.0.0/0", "::/0"]] {
            assert!(admits(networks, "192.0.2.1") && admits(networks, "2001:db8::1"));
            let own = ["127.0.0.1", "127.9.9.9", "::1", "::ffff:127.0.0.1", "0.0.0.0", "0.1.2.3", "::"];
            let near = ["169.254.0.1", "::ffff:169.254.0.1", "fe80::1", "224.0.0.1", "ff02::1", "255.255.255.255"];
            for address in own.into_iter().chain(near) {
                assert!(!admits(networks, address), "{address} in {networks:?}");
            }
        }
        assert!(admits(&["192.0.2.0/25"], "192.0.2.1") && !admits(&["192.0.2.0/25"], "192.0.2.200"));
        assert!(admits(&["127.0.0.0/8"], "127.0.0.1") && !admits(&["169.254.0.0/16"], "169.254.0.1"));
    }
}
