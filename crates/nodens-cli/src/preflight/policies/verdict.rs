//! From the survey to the findings about network policies.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::fix::Fixer;
use super::model::{Match, Party, Pod, Policy, PolicySet, Protocol};
use super::paths::{Agent, Change, Network};
use super::read::{CALICO, CILIUM, KUBERNETES, Policies};
use super::{calico, cilium, kubernetes};
use crate::objects::{items, some_of, text};
use crate::preflight::report::{Level, Report};
use crate::preflight::survey::Survey;

const TOPIC: &str = "NetworkPolicies";
/// The DaemonSets of the plugins that apply a pod's policies to what it sends to its own node.
const FILTER_TO_NODE: [&str; 6] = [
    "cilium",
    "anetd",
    "calico-node",
    "canal",
    "rke2-canal",
    "kube-router",
];

/// What the policies would make of one way to install.
pub(in crate::preflight) struct Check<'a> {
    survey: &'a Survey,
    network: Network,
    policies: PolicySet,
    pods: Vec<Pod>,
    /// For each kind of change, the places in `pods` of those that it befalls.
    changed: BTreeMap<Change, Vec<usize>>,
    agents_get_through: bool,
    /// What could not be read or evaluated.
    unknown: BTreeSet<String>,
}

impl<'a> Check<'a> {
    pub(in crate::preflight) fn new(survey: &'a Survey, agent: &Agent) -> Self {
        Self::with(survey, agent, &[])
    }

    /// As if the policies in `more` were applied too.
    pub(super) fn with(survey: &'a Survey, agent: &Agent, more: &[Value]) -> Self {
        let read = &survey.policies;
        let network = network(survey, agent);
        let mut unknown: BTreeSet<_> = read.faults.iter().cloned().collect();
        let objects = read
            .objects
            .iter()
            .map(|(group, object)| (&**group, object));
        let more = more.iter().map(|object| match text(&object["apiVersion"]) {
            version if version.contains("calico") => (CALICO, object),
            version => (version.split('/').next().unwrap_or_default(), object),
        });
        let mut policies = Vec::new();
        for (group, object) in objects.chain(more) {
            match parse(survey, &network, group, object) {
                Some(parsed) => policies.extend(parsed),
                None => {
                    let (kind, name) = (text(&object["kind"]), text(&object["metadata"]["name"]));
                    unknown.insert(format!("{name} is a {kind} of {group}"));
                }
            }
        }
        if survey.cilium_setting("enable-policy") == "always" {
            let spec = json!({"ingress": [{}], "egress": [{}]});
            policies.extend(cilium::parse(
                &json!({"metadata": {"name": "enable-policy"}, "spec": spec}),
                &[],
            ));
        }
        let policies = PolicySet::new(policies);
        let mut pods = network.kinds_of_pods(read, &policies);
        if policies.iter().next().is_some() && network.dns_pods.is_empty() {
            unknown.insert("no DNS pod was found".to_owned());
            pods.clear();
        }
        let mut changed = BTreeMap::<_, Vec<_>>::new();
        for (at, pod) in pods.iter().enumerate() {
            let changes = network.changes(&policies, pod);
            for change in changes
                .map_err(|what| unknown.insert(what))
                .unwrap_or_default()
            {
                changed.entry(change).or_default().push(at);
            }
        }
        let gets_through = (!pods.is_empty()).then(|| network.agents_get_through(&policies));
        let gets_through = gets_through.and_then(|it| it.map_err(|what| unknown.insert(what)).ok());
        Self {
            survey,
            network,
            policies,
            pods,
            changed,
            agents_get_through: gets_through != Some(false),
            unknown,
        }
    }

    pub(in crate::preflight) fn is_harmful(&self) -> bool {
        !self.changed.is_empty() || !self.agents_get_through
    }

    pub(in crate::preflight) fn is_proven_harmless(&self) -> bool {
        !self.is_harmful() && self.unknown.is_empty()
    }

    /// `level` is that of a change. `target` says where the queries would go.
    pub(in crate::preflight) fn report(&self, level: Level, target: &str, report: &mut Report) {
        const REMEDY: &str = "`nodens preflight --policies` prints the policies that prevent this";
        for (change, pods) in &self.changed {
            let both = |as_udp: Change| self.changed.get(&as_udp) == Some(pods);
            let over = |protocol: Protocol, other: Change| {
                if both(other) {
                    "UDP and TCP"
                } else {
                    protocol.name()
                }
            };
            let what = match *change {
                Change::Loses(Protocol::Tcp) if both(Change::Loses(Protocol::Udp)) => continue,
                Change::Gains(Protocol::Tcp) if both(Change::Gains(Protocol::Udp)) => continue,
                Change::Loses(Protocol::Tcp) => {
                    format!("would lose DNS over TCP at {target}. {REMEDY}")
                }
                Change::Gains(Protocol::Tcp) => format!("would gain DNS over TCP at {target}"),
                Change::Loses(udp) => format!(
                    "would lose DNS over {} at {target}. {REMEDY}",
                    over(udp, Change::Loses(Protocol::Tcp))
                ),
                Change::Gains(udp) => format!(
                    "would gain DNS over {} at {target}",
                    over(udp, Change::Gains(Protocol::Tcp))
                ),
                Change::MayGain => format!(
                    "may gain DNS at {target}, since this network plugin is not known to apply policies on the way to a pod's own node"
                ),
                Change::OtherProxyRules => format!(
                    "would not pass the same rules of Cilium's DNS proxy at {target}. {REMEDY}"
                ),
            };
            let names: Vec<_> = pods.iter().map(|&at| &self.pods[at].name).collect();
            let text = format!(
                "under {}, {} {what}",
                some_of(&self.causes(pods)),
                some_of(&names)
            );
            report.say(level, TOPIC, text);
        }
        if !self.agents_get_through {
            let text =
                format!("the agents could not ask the DNS pods, or their own upstreams. {REMEDY}");
            report.say(level, TOPIC, text);
        }
        if !self.unknown.is_empty() {
            let list = some_of(&Vec::from_iter(&self.unknown));
            report.say(Level::Unchecked, TOPIC, format!("could not check: {list}"));
        } else if !self.is_harmful() {
            let count = self.survey.policies.objects.len();
            let text = format!(
                "there are {count}, and the same pods would have DNS at {target} as have it today"
            );
            report.say(Level::Found, TOPIC, text);
        }
    }

    /// The egress policies of these pods or, if they have none, the ingress policies of the servers.
    fn causes(&self, pods: &[usize]) -> Vec<String> {
        use super::model::Direction::{Egress, Ingress};
        let mut causes = BTreeSet::new();
        for &at in pods {
            let mut policies = self.policies.of(&self.pods[at], Egress);
            if policies.is_empty() {
                let servers = self.network.dns_pods.iter().chain(&self.network.agent_pod);
                policies.extend(servers.flat_map(|pod| self.policies.of(pod, Ingress)));
            }
            causes.extend(policies.into_iter().map(Policy::full_name));
        }
        causes.into_iter().collect()
    }

    /// The policies to add. It reports what they would leave unmended.
    pub(in crate::preflight) fn fix(&self, agent: &Agent, report: &mut Report) -> Vec<Value> {
        let service = self.survey.dns.as_ref().unwrap_or(&Value::Null);
        let fixer = Fixer {
            network: &self.network,
            policies: &self.policies,
            is_cilium: self.survey.has_cilium(),
            calico_version: &self.survey.policies.calico_version,
            namespace: text(&service["metadata"]["namespace"]),
            dns_labels: &service["spec"]["selector"],
        };
        let changed: Vec<_> = self
            .changed
            .values()
            .flatten()
            .map(|&at| &self.pods[at])
            .collect();
        let objects = fixer.write(&changed, &self.pods, self.agents_get_through);
        if !self.agents_get_through && self.network.agent_pod.is_none() && !fixer.is_cilium {
            let text = "nodens-to-dns lists the addresses that the nodes have now. Widen it to their networks, or new nodes' agents cannot ask the DNS pods";
            report.say(Level::Warning, TOPIC, text);
        }
        Check::with(self.survey, agent, &objects).report(Level::Harm, "the agent", report);
        objects
    }

    #[cfg(test)]
    pub(super) fn changes_of(&self, name: &str) -> Vec<Change> {
        let has = |pods: &[usize]| pods.iter().any(|&at| self.pods[at].name == name);
        let changes = self.changed.iter().filter(|(_, pods)| has(pods));
        changes.map(|(change, _)| *change).collect()
    }
}

/// `None` for a kind that cannot be evaluated.
fn parse(survey: &Survey, network: &Network, group: &str, object: &Value) -> Option<Vec<Policy>> {
    match (group, text(&object["kind"])) {
        (KUBERNETES, "NetworkPolicy") => Some(kubernetes::parse(object, survey.has_cilium())),
        (CILIUM, "CiliumNetworkPolicy" | "CiliumClusterwideNetworkPolicy") => {
            Some(cilium::parse(object, &survey.services))
        }
        (CALICO, "NetworkPolicy" | "GlobalNetworkPolicy") => {
            Some(calico::parse(object, &survey.services))
        }
        // A selector can mean such a set. That matters only if it holds an address on a query's way.
        (CALICO, "NetworkSet" | "GlobalNetworkSet") => {
            let networks =
                items(&object["spec"]["nets"]).map(|it| Match::network(it, &Value::Null));
            let networks = Match::Any(networks.collect());
            let of_pods = network.dns_pods.iter().flat_map(|pod| &pod.addresses);
            let mut addresses = network.agent_addresses.iter().chain(of_pods);
            addresses
                .all(|&it| networks.selects(Party::Outside(it)) == Ok(false))
                .then(Vec::new)
        }
        _ => None,
    }
}

fn network(survey: &Survey, agent: &Agent) -> Network {
    let service = survey.dns.as_ref().unwrap_or(&Value::Null);
    let target = |protocol: Protocol| {
        let mut ports = items(&service["spec"]["ports"]);
        let port = ports.find(|port| port["port"] == 53 && port["protocol"] == protocol.name());
        port.map_or(Value::Null, |port| port["targetPort"].clone())
    };
    let read: &Policies = &survey.policies;
    let mut dns_pods: Vec<_> = survey
        .dns_pods
        .iter()
        .flatten()
        .map(|pod| read.pod(pod))
        .collect();
    if dns_pods.iter().any(|pod| !pod.addresses.is_empty()) {
        dns_pods.retain(|pod| !pod.addresses.is_empty());
    }
    let nodes = survey.nodes.iter().flatten().filter(|node| node.is_linux);
    let is_k3s = nodes.clone().any(|node| node.k3s_arguments.is_some());
    let mut network = Network {
        dns_pods,
        target_ports: Protocol::BOTH.map(target),
        families: survey
            .dns_addresses()
            .iter()
            .map(std::net::IpAddr::is_ipv4)
            .collect(),
        node_addresses: nodes.flat_map(|node| node.addresses.clone()).collect(),
        // k3s has kube-router's policy controller built in.
        filters_to_node: is_k3s || survey.daemon_set(&FILTER_TO_NODE).is_some(),
        agent_addresses: Vec::new(),
        agent_pod: None,
    };
    match agent {
        Agent::OnTheNode(addresses) => network.agent_addresses.clone_from(addresses),
        Agent::InAPod(pod) => {
            let addresses = network.address_of_a_pod();
            network.agent_pod = Some(Pod {
                addresses,
                ..read.pod(pod)
            });
        }
    }
    network
}

/// A plugin that allows traffic by domain name notes the name that was asked. With the shortcut, that
/// is a name on the search path.
pub(in crate::preflight) fn check_search_shortcut(
    survey: &Survey,
    is_on: bool,
    report: &mut Report,
) {
    fn names_domains(value: &Value) -> bool {
        const KEYS: [&str; 6] = [
            "toFQDNs",
            "fqdn",
            "fqdns",
            "domains",
            "domainNames",
            "dnsName",
        ];
        let mut fields = value.as_object().into_iter().flatten();
        fields.any(|(key, value)| KEYS.contains(&key.as_str()) || names_domains(value))
            || items(value).any(names_domains)
    }
    let objects = survey
        .policies
        .objects
        .iter()
        .filter(|(_, object)| names_domains(object));
    let names: Vec<_> = objects
        .map(|(_, object)| text(&object["metadata"]["name"]))
        .collect();
    if !names.is_empty() {
        let (level, advice) = if is_on {
            (Level::Harm, "Turn it off")
        } else {
            (Level::Found, "Leave it off")
        };
        let text = format!(
            "{} allow traffic by domain name, which search-shortcut breaks. {advice}",
            some_of(&names)
        );
        report.say(level, TOPIC, text);
    }
}
