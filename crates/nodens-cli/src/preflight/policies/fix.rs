//! The further policies under which the agents are treated as the DNS pods are.
//!
//! Each rule that allows or denies the way to the DNS pods gets a twin for the way to the agent, with
//! the same selector. So the twins also hold for pods that do not exist yet.

use std::collections::HashMap;

use ipnet::IpNet;
use serde_json::{Value, json};

use super::cilium;
use super::model::{Connection, Dialect, Direction, Party, Pod, Policy, PolicySet, Protocol, Rule};
use super::paths::Network;

const AGENTS: (&str, &str) = ("app.kubernetes.io/name", "nodens");
/// The API's limit, less the room for a number.
const MAX_NAME: usize = 245;

pub(super) struct Fixer<'a> {
    pub network: &'a Network,
    pub policies: &'a PolicySet,
    pub is_cilium: bool,
    pub calico_version: &'a str,
    /// The namespace of the DNS pods, and the labels that their Service selects.
    pub namespace: &'a str,
    pub dns_labels: &'a Value,
}

fn object(version: &str, kind: &str, namespace: Option<&str>, name: &str, spec: Value) -> Value {
    let name: String = format!("nodens-{}", name.trim_start_matches("default."))
        .chars()
        .take(MAX_NAME)
        .collect();
    let mut object = json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}});
    if let Some(namespace) = namespace {
        object["metadata"]["namespace"] = namespace.into();
    }
    object["spec"] = spec;
    object
}

fn kubernetes_policy(namespace: &str, name: &str, spec: Value) -> Value {
    object(
        "networking.k8s.io/v1",
        "NetworkPolicy",
        Some(namespace),
        name,
        spec,
    )
}

fn cilium_policy(namespace: Option<&str>, name: &str, spec: Value) -> Value {
    let kind = match namespace {
        Some(_) => "CiliumNetworkPolicy",
        None => "CiliumClusterwideNetworkPolicy",
    };
    object("cilium.io/v2", kind, namespace, name, spec)
}

/// Cilium writes the number as text.
fn ports(protocols: &[Protocol], port: &Value) -> Value {
    (protocols
        .iter()
        .map(|protocol| json!({"protocol": protocol.name(), "port": port})))
    .collect()
}

fn cilium_ports(protocols: &[Protocol], rule: &Rule) -> Value {
    let mut to_ports = json!({"ports": ports(protocols, &json!("53"))});
    let names = rule
        .proxy_rules
        .iter()
        .flat_map(|it| serde_json::from_str::<Value>(it));
    if !rule.proxy_rules.is_empty() {
        to_ports["rules"] = json!({"dns": names.collect::<Value>()});
    }
    json!([to_ports])
}

impl Fixer<'_> {
    /// `changed` are the pods whose DNS would change, and `pods` all that there are.
    pub(super) fn write(
        &self,
        changed: &[&Pod],
        pods: &[Pod],
        agents_get_through: bool,
    ) -> Vec<Value> {
        let mut objects = Vec::new();
        for policy in self.policies.iter().filter(|_| !changed.is_empty()) {
            let selects = |pod: &Pod| policy.selects(pod) == Ok(true);
            // What a twin allows, the twin of a denial may have to take back.
            let denies = policy.rules.iter().any(|rule| !rule.allows);
            objects.extend(match policy.direction {
                Direction::Egress if denies || changed.iter().any(|pod| selects(pod)) => {
                    self.egress_twin(policy)
                }
                Direction::Ingress if self.network.dns_pods.iter().any(selects) => {
                    self.ingress_twin(policy, pods)
                }
                _ => None,
            });
        }
        if !agents_get_through || self.network.agent_pod.is_some() && !changed.is_empty() {
            objects.extend(self.for_the_agents());
        }
        let mut counts = HashMap::<_, u32>::new();
        for object in &mut objects {
            let count = counts
                .entry(json!([object["kind"], object["metadata"]]).to_string())
                .or_default();
            *count += 1;
            if let Value::String(name) = &mut object["metadata"]["name"]
                && *count > 1
            {
                *name = format!("{name}-{count}");
            }
        }
        objects
    }

    /// Each rule that matches a query from one of `clients` to a DNS pod, with the protocols for which it does.
    fn rules_for_dns<'a>(
        &self,
        policy: &'a Policy,
        clients: &[Pod],
    ) -> Vec<(&'a Rule, Vec<Protocol>)> {
        let matches = |rule: &Rule, protocol| {
            let holds = |it: Connection<'_>| {
                let peer = if policy.direction == Direction::Egress {
                    it.to
                } else {
                    it.from
                };
                rule.condition.holds(peer, &it) == Ok(true)
            };
            let mut ways = clients
                .iter()
                .flat_map(|pod| self.network.families.iter().map(move |&it| (pod, it)));
            ways.any(|(pod, is_ipv4)| {
                self.network
                    .to_dns_pods(Party::Pod(pod), protocol, is_ipv4)
                    .any(holds)
            })
        };
        let with_protocols = |rule| {
            (
                rule,
                Vec::from_iter(Protocol::BOTH.into_iter().filter(|&it| matches(rule, it))),
            )
        };
        let rules = policy.rules.iter().map(with_protocols);
        rules
            .filter(|(_, protocols)| !protocols.is_empty())
            .collect()
    }

    fn egress_twin(&self, policy: &Policy) -> Option<Value> {
        let rules = self.rules_for_dns(policy, &[Pod::default()]);
        let allows = rules.first()?.0.allows;
        let (namespace, name, spec) = (policy.namespace.as_deref(), &policy.name, &policy.spec);
        let addresses = self.network.agent_addresses.iter();
        let networks = addresses.map(|&address| IpNet::from(address).to_string());
        let is_in_a_pod = self.network.agent_pod.is_some();
        Some(match policy.dialect {
            Dialect::Kubernetes if is_in_a_pod || !self.is_cilium => {
                let blocks = networks.map(|cidr| json!({"ipBlock": {"cidr": cidr}}));
                let to: Value = blocks
                    .chain(is_in_a_pod.then(|| self.agents_as_peer()))
                    .collect();
                let rule = |(_, protocols): &(_, Vec<_>)| json!({"to": to, "ports": ports(protocols, &json!(53))});
                let egress: Value = rules.iter().map(rule).collect();
                let spec = json!({"podSelector": spec["podSelector"], "policyTypes": ["Egress"], "egress": egress});
                kubernetes_policy(namespace?, name, spec)
            }
            // To Cilium, an address on the node is the entity `host`, which only its own kinds can name.
            Dialect::Kubernetes | Dialect::Cilium => {
                let agents = json!([{"matchLabels": {cilium::NAMESPACE: self.namespace, AGENTS.0: AGENTS.1}}]);
                let (key, to) = if is_in_a_pod {
                    ("toEndpoints", agents)
                } else {
                    ("toEntities", json!(["host"]))
                };
                let rule = |(rule, protocols): &(&Rule, Vec<_>)| json!({key: to, "toPorts": cilium_ports(protocols, rule)});
                let selector = spec.get("endpointSelector").unwrap_or(&spec["podSelector"]);
                let mut twin = json!({"endpointSelector": selector});
                twin[cilium::list_key(Direction::Egress, allows)] =
                    rules.iter().map(rule).collect();
                if !policy.isolates {
                    twin["enableDefaultDeny"] = json!({"egress": false});
                }
                cilium_policy(namespace, name, twin)
            }
            Dialect::Calico => {
                let mut twin = spec.clone();
                twin.as_object_mut()?.remove("ingress");
                twin["types"] = json!(["Egress"]);
                // A rule can have networks of only one family.
                let ways = rules
                    .iter()
                    .flat_map(|(rule, protocols)| protocols.iter().map(move |it| (rule, it)));
                let twins = ways.flat_map(|(rule, protocol)| {
                    networks.clone().map(move |network| {
                        let destination = json!({"nets": [network], "ports": [53]});
                        json!({"action": rule.source["action"], "protocol": protocol.name(), "destination": destination})
                    })
                });
                twin["egress"] = twins.collect();
                // Just before the original, which may end by denying everything else.
                twin["order"] = (policy.order.min(f64::from(u32::MAX)) - 0.001).into();
                let kind = if namespace.is_some() {
                    "NetworkPolicy"
                } else {
                    "GlobalNetworkPolicy"
                };
                object(self.calico_version, kind, namespace, name, twin)
            }
        })
    }

    /// Only agents in pods are subject to ingress policies.
    fn ingress_twin(&self, policy: &Policy, clients: &[Pod]) -> Option<Value> {
        self.network.agent_pod.as_ref()?;
        let rules = self.rules_for_dns(policy, clients);
        let allows = rules.first()?.0.allows;
        let twins = rules.iter().map(|(rule, protocols)| {
            let mut twin = rule.source.clone();
            match policy.dialect {
                Dialect::Cilium => twin["toPorts"] = cilium_ports(protocols, rule),
                _ => twin["ports"] = ports(protocols, &json!(53)),
            }
            twin
        });
        let name = format!("{}-ingress", policy.name);
        match policy.dialect {
            Dialect::Kubernetes => {
                let agents = json!({"matchLabels": {AGENTS.0: AGENTS.1}});
                let spec = json!({"podSelector": agents, "policyTypes": ["Ingress"], "ingress": twins.collect::<Value>()});
                Some(kubernetes_policy(self.namespace, &name, spec))
            }
            Dialect::Cilium => {
                let agents =
                    json!({"matchLabels": {cilium::NAMESPACE: self.namespace, AGENTS.0: AGENTS.1}});
                let key = cilium::list_key(Direction::Ingress, allows);
                let spec = json!({"endpointSelector": agents, key: twins.collect::<Value>()});
                Some(cilium_policy(policy.namespace.as_deref(), &name, spec))
            }
            Dialect::Calico => None,
        }
    }

    fn agents_as_peer(&self) -> Value {
        json!({
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self.namespace}},
            "podSelector": {"matchLabels": {AGENTS.0: AGENTS.1}},
        })
    }

    /// What lets the agents themselves ask the DNS pods, and from a pod reach all else.
    fn for_the_agents(&self) -> Vec<Value> {
        let Network {
            dns_pods,
            target_ports,
            agent_pod,
            node_addresses,
            ..
        } = self.network;
        let is_isolated =
            |pod| (self.policies.of(pod, Direction::Ingress).iter()).any(|it| it.isolates);
        let has_closed_dns = dns_pods.iter().any(is_isolated);
        let mut objects = Vec::new();
        if agent_pod.is_some() {
            // Where the DNS pods admit only some, the twins open port 53. The metrics stay open.
            let all_but_dns = json!({"ports": [{"protocol": "TCP", "port": 54, "endPort": 65535}]});
            let spec = json!({
                "podSelector": {"matchLabels": {AGENTS.0: AGENTS.1}},
                "policyTypes": ["Ingress", "Egress"],
                "ingress": [if has_closed_dns { all_but_dns } else { json!({}) }],
                "egress": [{}],
            });
            objects.push(kubernetes_policy(self.namespace, "agents", spec));
        }
        if !has_closed_dns {
            return objects;
        }
        let targets = |as_text: bool| -> Value {
            let port = |it: &Value| {
                if as_text && it.is_u64() {
                    it.to_string().into()
                } else {
                    it.clone()
                }
            };
            (Protocol::BOTH
                .map(|it| json!({"protocol": it.name(), "port": port(&target_ports[it as usize])})))
            .into()
        };
        let selector = json!({"matchLabels": self.dns_labels});
        objects.push(if self.is_cilium && agent_pod.is_none() {
            let rule = json!({"fromEntities": ["host", "remote-node"], "toPorts": [{"ports": targets(true)}]});
            cilium_policy(Some(self.namespace), "to-dns", json!({"endpointSelector": selector, "ingress": [rule]}))
        } else {
            let block = |&address| json!({"ipBlock": {"cidr": IpNet::from(address).to_string()}});
            let from: Value = match agent_pod {
                Some(_) => json!([self.agents_as_peer()]),
                None => node_addresses.iter().map(block).collect(),
            };
            let rule = json!({"from": from, "ports": targets(false)});
            let spec = json!({"podSelector": selector, "policyTypes": ["Ingress"], "ingress": [rule]});
            kubernetes_policy(self.namespace, "to-dns", spec)
        });
        objects
    }
}
