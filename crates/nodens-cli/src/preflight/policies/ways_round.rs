//! Where a pod could resolve what a DNS policy denies it, by asking another server than the agent.

use std::collections::BTreeSet;
use std::net::IpAddr;

use nodens_config::{LOCAL_V4, LOCAL_V6};
use serde_json::Value;

use super::dns::DnsPolicy;
use super::model::{Access, Connection, Direction, Party, Pod, PolicySet};
use super::paths::{Agent, Network};
use super::verdict::Check;
use crate::objects::{items, some_of, text};
use crate::preflight::survey::Survey;

/// The DaemonSets of plugins that enforce network policies, beside those that do so on the way to the node too.
const OTHER_ENFORCERS: [&str; 5] = [
    "antrea-agent",
    "azure-npm",
    "kube-network-policies",
    "kube-ovn-cni",
    "weave-net",
];

pub(in crate::preflight) fn has_dns_policies(settings: &Value) -> bool {
    !DnsPolicy::read_all(settings).is_empty()
}

/// For the DNS policies that are installed.
pub(in crate::preflight) fn ways_round(survey: &Survey) -> Vec<String> {
    let dns_policies = DnsPolicy::read_all(&survey.settings);
    if dns_policies.is_empty() {
        return Vec::new();
    }
    let fence = Vec::from_iter(survey.policies.fence.clone());
    let check = Check::with(survey, &Agent::OnTheNode(Vec::new()), &fence);
    if let Some(cause) = survey.daemon_sets.as_ref().err().or(check.unknown.first()) {
        return vec![format!(
            "could not check whether pods can get round them: {cause}"
        )];
    }
    if !check.network.filters_to_node && survey.daemon_set(&OTHER_ENFORCERS).is_none() {
        return vec!["no plugin was found that enforces network policies, so any pod may be able to ask CoreDNS or an outside server itself".to_owned()];
    }
    let mut ways = Vec::new();
    let agents = survey.daemon_set(&["nodens"]);
    if agents.is_some_and(|it| it["spec"]["template"]["spec"]["hostNetwork"] != true) {
        ways.push("with network: pod, a pod can ask another node's agent, and pass for a pod that is starting there".to_owned());
    }
    for policy in &dns_policies {
        let mut say = |reaches: &dyn Fn(Party<'_>, _, bool) -> Result<Access, String>,
                       what: &str| {
            let is_open = |pod: &&Pod| {
                let mut ways = check.network.ways();
                policy.selects(pod)
                    && ways.any(|(protocol, is_ipv4)| {
                        reaches(Party::Pod(pod), protocol, is_ipv4) != Ok(Access::Denied)
                    })
            };
            let open: Vec<_> = check
                .pods
                .iter()
                .filter(is_open)
                .map(|pod| &pod.name)
                .collect();
            if !open.is_empty() {
                ways.push(format!(
                    "under {}, {} may reach {what}",
                    policy.name,
                    some_of(&open)
                ));
            }
        };
        let why = if policy.pods.is_empty() {
            ""
        } else {
            ", which the chart cannot close for a policy with `pods`"
        };
        let to_coredns = |from: Party<'_>, protocol, is_ipv4| {
            check
                .network
                .dns_access(&check.policies, from, protocol, is_ipv4)
        };
        say(&to_coredns, &format!("CoreDNS itself{why}"));
        if policy.restricts_outside {
            say(
                &|from, protocol, is_ipv4| {
                    let named = named_servers(&check.policies, from, survey).into_iter();
                    let mut named = named.filter(|it| it.is_ipv4() == is_ipv4).map(|server| {
                        let (to, port) = (Party::Outside(server), 53);
                        check.policies.access(&Connection {
                            from,
                            to,
                            protocol,
                            port,
                            is_ipv4,
                        })
                    });
                    let open = named.find(|it| *it != Ok(Access::Denied));
                    open.unwrap_or_else(|| {
                        Network::outside_access(&check.policies, from, protocol, is_ipv4)
                    })
                },
                "port 53 outside the cluster",
            );
        }
    }
    ways
}

/// An address from each network in the pod's egress rules, apart from those at which the agents listen.
fn named_servers(policies: &PolicySet, from: Party<'_>, survey: &Survey) -> Vec<IpAddr> {
    let mut networks = BTreeSet::new();
    if let Party::Pod(pod) = from {
        for rule in (policies.of(pod, Direction::Egress).iter()).flat_map(|it| &it.rules) {
            rule.condition.add_networks(&mut networks);
        }
    }
    let is_agents = |address: &IpAddr| {
        let mut cluster_ips = survey
            .dns
            .iter()
            .flat_map(|it| items(&it["spec"]["clusterIPs"]));
        *address == LOCAL_V4
            || *address == LOCAL_V6
            || cluster_ips.any(|it| text(it).parse() == Ok(*address))
    };
    let addresses = networks.iter().map(ipnet::IpNet::broadcast);
    addresses.filter(|it| !is_agents(it)).collect()
}

impl Check<'_> {
    /// Whether the operator's own policies turn some away from the DNS pods.
    pub(in crate::preflight) fn has_closed_dns_pods(&self) -> bool {
        let is_isolated =
            |pod| (self.policies.of(pod, Direction::Ingress).iter()).any(|it| it.isolates);
        self.network.dns_pods.iter().any(is_isolated)
    }
}
