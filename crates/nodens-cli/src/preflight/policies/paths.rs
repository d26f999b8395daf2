//! The ways that a pod's query can take, and whether the policies treat them alike.

use std::collections::{BTreeSet, HashSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde_json::Value;

use super::model::{Access, Connection, Party, Pod, PolicySet, Protocol};
use super::read::Policies;
use crate::objects::text;

/// Where the agents would listen.
#[derive(Clone)]
pub(in crate::preflight) enum Agent {
    OnTheNode(Vec<IpAddr>),
    /// With the pod as the chart would make it.
    InAPod(Value),
}

/// What is needed to follow a query.
pub(super) struct Network {
    pub dns_pods: Vec<Pod>,
    /// The DNS Service's target ports for UDP and TCP: numbers or names.
    pub target_ports: [Value; 2],
    /// For each family of the DNS Service, whether it is IPv4.
    pub families: Vec<bool>,
    /// Those from which a node's own packets may come.
    pub node_addresses: Vec<IpAddr>,
    /// Whether the plugin is known to apply a pod's policies to what it sends to its own node.
    pub filters_to_node: bool,
    pub agent_addresses: Vec<IpAddr>,
    pub agent_pod: Option<Pod>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Change {
    Loses(Protocol),
    Gains(Protocol),
    /// The policies forbid it, but this plugin may not apply them to the node.
    MayGain,
    /// It keeps DNS, but not under the same rules of Cilium's DNS proxy.
    OtherProxyRules,
}

fn connection<'a>(
    from: Party<'a>,
    to: Party<'a>,
    protocol: Protocol,
    port: u16,
    is_ipv4: bool,
) -> Connection<'a> {
    Connection {
        from,
        to,
        protocol,
        port,
        is_ipv4,
    }
}

impl Network {
    /// One for each DNS pod that has the target port.
    pub(super) fn to_dns_pods<'a>(
        &'a self,
        from: Party<'a>,
        protocol: Protocol,
        is_ipv4: bool,
    ) -> impl Iterator<Item = Connection<'a>> {
        let target = &self.target_ports[protocol as usize];
        let number = target.as_u64().and_then(|number| number.try_into().ok());
        self.dns_pods.iter().filter_map(move |pod| {
            let port = number.or_else(|| pod.port(text(target), protocol))?;
            Some(connection(from, Party::Pod(pod), protocol, port, is_ipv4))
        })
    }

    fn dns_access(
        &self,
        policies: &PolicySet,
        from: Party<'_>,
        protocol: Protocol,
        is_ipv4: bool,
    ) -> Result<Access, String> {
        let mut each = self.to_dns_pods(from, protocol, is_ipv4);
        each.try_fold(Access::Denied, |best, it| {
            Ok(best.max(policies.access(&it)?))
        })
    }

    fn agents(&self, is_ipv4: bool) -> impl Iterator<Item = Party<'_>> {
        let addresses = self.agent_addresses.iter();
        let addresses = addresses.filter(move |address| address.is_ipv4() == is_ipv4);
        (addresses.copied().map(Party::OwnNode)).chain(self.agent_pod.iter().map(Party::Pod))
    }

    fn ways(&self) -> impl Iterator<Item = (Protocol, bool)> {
        let families = self.families.iter();
        families.flat_map(|&is_ipv4| Protocol::BOTH.map(|protocol| (protocol, is_ipv4)))
    }

    /// How the agent would change this pod's DNS, over each protocol and family.
    ///
    /// Today its queries go to a DNS pod. They do so too while its node fails open: the node then
    /// rewrites them before any policy sees them, and keeps their source.
    pub(super) fn changes(
        &self,
        policies: &PolicySet,
        pod: &Pod,
    ) -> Result<BTreeSet<Change>, String> {
        let from = Party::Pod(pod);
        let mut changes = BTreeSet::new();
        let mut has_dns = false;
        for (protocol, is_ipv4) in self.ways() {
            let today = self.dns_access(policies, from, protocol, is_ipv4)?;
            has_dns |= today != Access::Denied;
            for to in self.agents(is_ipv4) {
                let then = policies.access(&connection(from, to, protocol, 53, is_ipv4))?;
                changes.extend(match (&today, &then) {
                    _ if today == then => None,
                    (_, Access::Denied) => Some(Change::Loses(protocol)),
                    (Access::Denied, _) => Some(Change::Gains(protocol)),
                    _ => Some(Change::OtherProxyRules),
                });
            }
        }
        let may_gain = !has_dns && !self.filters_to_node && !self.agent_addresses.is_empty();
        if may_gain && changes.is_empty() {
            changes.insert(Change::MayGain);
        }
        Ok(changes)
    }

    /// Whether the agents could ask the DNS pods, and from a pod also the outside, as those do.
    pub(super) fn agents_get_through(&self, policies: &PolicySet) -> Result<bool, String> {
        for (protocol, is_ipv4) in self.ways() {
            let nodes = self
                .node_addresses
                .iter()
                .filter(|it| it.is_ipv4() == is_ipv4);
            let agents: Vec<_> = match &self.agent_pod {
                Some(pod) => vec![Party::Pod(pod)],
                None => nodes.copied().map(Party::OtherNode).collect(),
            };
            for from in agents {
                if self.dns_access(policies, from, protocol, is_ipv4)? == Access::Denied
                    || Self::outside_access(policies, from, protocol, is_ipv4)? == Access::Denied
                {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// To port 53 of some server on the internet.
    pub(super) fn outside_access(
        policies: &PolicySet,
        from: Party<'_>,
        protocol: Protocol,
        is_ipv4: bool,
    ) -> Result<Access, String> {
        let address = if is_ipv4 {
            Ipv4Addr::new(192, 0, 2, 53).into()
        } else {
            Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 0x53).into()
        };
        policies.access(&connection(
            from,
            Party::Outside(address),
            protocol,
            53,
            is_ipv4,
        ))
    }

    /// The pods that run, and those that may come: in each namespace one with no label, and one for
    /// each policy's selector. Those without an address are given one from the pods' network.
    pub(super) fn kinds_of_pods(&self, read: &Policies, policies: &PolicySet) -> Vec<Pod> {
        let mut pods = read.pods.clone();
        let global = || policies.iter().filter(|policy| policy.namespace.is_none());
        let mut seen = HashSet::new();
        for (namespace, labels) in &read.namespaces {
            let plain = Pod {
                namespace: namespace.clone(),
                namespace_labels: labels.clone(),
                service_account: "default".to_owned(),
                ..Pod::default()
            };
            let dressed =
                (policies.in_namespace(namespace).iter().chain(global())).filter_map(|policy| {
                    let mut pod = plain.clone();
                    policy.subject.dress(&mut pod);
                    (policy.selects(&pod) != Ok(false)).then_some(pod)
                });
            for mut pod in std::iter::once(plain.clone()).chain(dressed) {
                let labels: Vec<_> = pod
                    .labels
                    .iter()
                    .map(|(key, value)| format!("{key}={value}"))
                    .collect();
                pod.name = match &*labels.join(",") {
                    "" => format!("a new pod in {namespace}"),
                    labels => format!("a new pod in {namespace} with {labels}"),
                };
                if seen.insert((pod.name.clone(), pod.service_account.clone())) {
                    pods.push(pod);
                }
            }
        }
        for pod in pods.iter_mut().filter(|pod| pod.addresses.is_empty()) {
            pod.addresses = self.address_of_a_pod();
        }
        pods
    }

    pub(super) fn address_of_a_pod(&self) -> Vec<IpAddr> {
        let first = self.dns_pods.first();
        first.map(|pod| pod.addresses.clone()).unwrap_or_default()
    }
}
