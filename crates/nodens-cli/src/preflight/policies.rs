//! NetworkPolicies that let pods reach the cluster's DNS pods, but not an address on the node.

use std::collections::HashMap;
use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::{Map, Value, json};

use crate::objects::{full_name, items, text};

/// Where pods' queries are to go.
#[derive(Clone, Copy)]
pub(super) enum Target {
    Address(IpAddr),
    /// On the pod network.
    AgentsPods,
}

/// Policies add up, so one is excused by another that surely selects the same pods.
pub(super) fn blocking(policies: &[Value], targets: &[Target]) -> Vec<String> {
    let mut by_namespace = HashMap::<_, Vec<_>>::new();
    for policy in policies {
        if items(&policy["spec"]["policyTypes"]).any(|kind| kind == "Egress") {
            let namespace = text(&policy["metadata"]["namespace"]);
            by_namespace.entry(namespace).or_default().push(policy);
        }
    }
    let mut blocking = Vec::new();
    for neighbours in by_namespace.values() {
        for policy in neighbours
            .iter()
            .filter(|policy| dns_rules(policy).any(is_for_pods))
        {
            let is_allowed = |target: &Target| {
                let covering = neighbours.iter().filter(|other| covers(other, policy));
                let mut rules = covering.flat_map(|other| dns_rules(other));
                rules.any(|rule| allows(rule, *target))
            };
            if !targets.iter().all(is_allowed) {
                blocking.push(full_name(policy));
            }
        }
    }
    blocking.sort();
    blocking
}

fn covers(policy: &Value, other: &Value) -> bool {
    let selector = &policy["spec"]["podSelector"];
    is_empty(selector) || *selector == other["spec"]["podSelector"]
}

fn is_empty(selector: &Value) -> bool {
    selector.as_object().is_none_or(Map::is_empty)
}

/// The egress rules that pass UDP to port 53, or to a port with a name that may stand for it.
fn dns_rules(policy: &Value) -> impl Iterator<Item = &Value> {
    let is_dns = |port: &Value| {
        let first = port["port"].as_u64().unwrap_or(53);
        let last = port["endPort"].as_u64().unwrap_or(first);
        port["protocol"] == "UDP" && (first..=last).contains(&53)
    };
    items(&policy["spec"]["egress"])
        .filter(move |rule| items(&rule["ports"]).len() == 0 || items(&rule["ports"]).any(is_dns))
}

/// Whether it may be what lets DNS out today. A rule for some pods of the same namespace is not.
fn is_for_pods(rule: &Value) -> bool {
    let has_ports = items(&rule["ports"]).len() > 0;
    has_ports || items(&rule["to"]).any(|peer| !peer["namespaceSelector"].is_null())
}

fn allows(rule: &Value, target: Target) -> bool {
    let mut peers = items(&rule["to"]);
    let Target::Address(address) = target else {
        let agents = json!({"matchLabels": {"app.kubernetes.io/name": "nodens"}});
        let has_agents = |peer: &Value| {
            let pods = &peer["podSelector"];
            !peer["namespaceSelector"].is_null() && (is_empty(pods) || *pods == agents)
        };
        return peers.len() == 0 || peers.any(has_agents);
    };
    let holds = |network: &Value| {
        let network = text(network).parse::<IpNet>();
        network.is_ok_and(|network| network.contains(&address))
    };
    let is_in = |block: &Value| holds(&block["cidr"]) && !items(&block["except"]).any(holds);
    // A port's name means something only for a pod.
    let by_number = items(&rule["ports"]).any(|port| !port["port"].is_string());
    (by_number || items(&rule["ports"]).len() == 0)
        && (peers.len() == 0 || peers.any(|peer| is_in(&peer["ipBlock"])))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TO_DNS_PODS: &str = "{to: [{namespaceSelector: {}}], ports: [{protocol: UDP, port: 53}]}";

    /// Each policy is its pod selector and its one egress rule.
    fn blocks(policies: &[(&str, &str)]) -> bool {
        let yaml = |text| serde_saphyr::from_str::<Value>(text).unwrap();
        let policy = |&(selector, rule)| {
            let spec = json!({"policyTypes": ["Egress"], "podSelector": yaml(selector), "egress": [yaml(rule)]});
            json!({"metadata": {"namespace": "shop", "name": "one"}, "spec": spec})
        };
        let policies: Vec<_> = policies.iter().map(policy).collect();
        !blocking(&policies, &[Target::Address([169, 254, 20, 10].into())]).is_empty()
    }

    #[test]
    #[rustfmt::skip]
    fn a_policy_blocks_if_it_lets_dns_reach_pods_but_not_the_address() {
        let web = "{matchLabels: {app: web}}";
        let to_node = "{to: [{ipBlock: {cidr: 169.254.20.10/32}}]}";
        let cases: [(&[(&str, &str)], bool); 11] = [
            (&[("{}", TO_DNS_PODS)], true),
            (&[("{}", "{to: [{namespaceSelector: {}}]}")], true),
            (&[("{}", "{ports: [{protocol: UDP, port: dns}]}")], true),
            (&[("{}", "{ports: [{protocol: UDP, port: 53}]}")], false),
            (&[("{}", "{ports: [{protocol: UDP, port: 1, endPort: 99}]}")], false),
            // These have no DNS today.
            (&[("{}", "{ports: [{protocol: TCP, port: 443}]}")], false),
            (&[("{}", "{to: [{podSelector: {}}]}")], false),
            (&[(web, TO_DNS_PODS), ("{}", to_node)], false),
            (&[(web, TO_DNS_PODS), (web, to_node)], false),
            (&[("{}", TO_DNS_PODS), (web, to_node)], true),
            (&[("{}", TO_DNS_PODS), ("{}", "{to: [{ipBlock: {cidr: 0.0.0.0/0, except: [169.254.0.0/16]}}]}")], true),
        ];
        for (policies, expected) in cases {
            assert_eq!(blocks(policies), expected, "{policies:?}");
        }
    }
}
