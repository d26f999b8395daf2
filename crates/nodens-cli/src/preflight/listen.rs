//! How pods' queries can reach the agent in this cluster, and what would break on the way.

use std::net::IpAddr;

use nodens_config::ServerAddress;
use nodens_config::{LOCAL_V4, LOCAL_V6};
use serde_json::json;

use super::network::{self, Cilium};
use super::pod_spec::{flag_values, pod_of};
use super::policies::{self, Target};
use super::report::{Level, Report};
use super::survey::Survey;
use crate::objects::{items, some_of, text};

const TOPIC: &str = "listen";
const POLICIES: &str = "NetworkPolicies";

/// What holds addresses on the nodes today: a node cache, or nodens itself.
struct Holder {
    /// Without the cluster IPs. Empty for the usual ones.
    addresses: Vec<IpAddr>,
    has_cluster_ip: bool,
    /// If so, every pod that would be cut off is so already.
    is_everywhere: bool,
}

/// Sets `network`, `listen` and `takeClusterIP`. `asked` is where the kubelet sends pods.
pub(super) fn choose(survey: &Survey, asked: Option<IpAddr>, report: &mut Report) {
    let sees_all = report.checked("DaemonSets", &survey.daemon_sets).is_some();
    let mode = network::proxy_mode(survey, report);
    let cilium = network::cilium(survey, mode.as_deref(), report);
    let cluster_ips = survey.dns_addresses();
    let holder = holder(survey, &cluster_ips);
    let is_redirected = cilium == Cilium::InPlaceOfKubeProxy && holder.is_none();
    let own = match &holder {
        _ if is_redirected => Vec::new(),
        Some(holder) if !holder.addresses.is_empty() => holder.addresses.clone(),
        _ => cluster_ips.iter().map(usual_address).collect(),
    };
    let is_foreign = |asked: &IpAddr| !cluster_ips.contains(asked) && !own.contains(asked);
    if let Some(other) = asked.filter(|asked| is_foreign(asked) && !cluster_ips.is_empty()) {
        let text = format!(
            "the kubelet sends pods to {other}, where neither the cluster's DNS nor a node cache that nodens can replace was found"
        );
        report.say(Level::Harm, TOPIC, text);
    }
    if is_redirected {
        return by_redirect(survey, report);
    }
    if cilium == Cilium::InPlaceOfKubeProxy {
        let text = "nodens takes over the addresses on the host, but without kube-proxy it may not fail open. Check that with `nodens status` after the install";
        report.say(Level::Warning, TOPIC, text);
    }
    if !own.iter().all(|address| *address == usual_address(address)) {
        report.values["listen"] = json!(own);
    }

    let is_everywhere = holder.as_ref().is_some_and(|holder| holder.is_everywhere);
    let is_calico_in_bpf = network::is_calico_in_bpf(survey, report);
    let cuts_pods_off = network::has_strict_security_groups(survey, is_everywhere, report);
    let mut takes = match &holder {
        Some(holder) => holder.has_cluster_ip && mode.as_deref() != Some("ipvs"),
        None => {
            sees_all
                && matches!(mode.as_deref(), Some("iptables" | "nftables"))
                && cilium == Cilium::None
                && !is_calico_in_bpf
                && !cuts_pods_off
        }
    };
    if !is_everywhere {
        let wanted = if takes { &cluster_ips[..] } else { &[] };
        takes &= policies_let_through(survey, &own, wanted, report);
    }
    report.values["takeClusterIP"] = takes.into();

    let is_asked = asked.map_or(is_everywhere, |asked| own.contains(&asked));
    let own = list(&own);
    let text = if takes {
        format!(
            "the agents will listen on the cluster IP of the DNS Service, and on {own}. Running pods use the agent as soon as it is ready"
        )
    } else if is_asked {
        format!("the agents will listen on {own}, which pods already query")
    } else {
        format!(
            "the agents will listen on {own}. Pods use them once you set each kubelet's clusterDNS to that address. Do so only when `nodens status` reports no problem"
        )
    };
    report.say(Level::Change, TOPIC, text);
}

fn usual_address(family: &IpAddr) -> IpAddr {
    match family {
        IpAddr::V4(_) => LOCAL_V4.into(),
        IpAddr::V6(_) => LOCAL_V6.into(),
    }
}

fn list(addresses: &[IpAddr]) -> String {
    let addresses: Vec<_> = addresses.iter().map(ToString::to_string).collect();
    if addresses.is_empty() {
        return "the link-local address".to_owned();
    }
    addresses.join(" and ")
}

fn holder(survey: &Survey, cluster_ips: &[IpAddr]) -> Option<Holder> {
    let cache = survey.node_cache.as_ref();
    if let Some(cache) = cache.filter(|cache| !cache.is_on_pod_network()) {
        let linux = survey.nodes.iter().flatten().filter(|node| node.is_linux);
        let own = cache
            .addresses
            .iter()
            .filter(|address| !cluster_ips.contains(address));
        return Some(Holder {
            addresses: own.copied().collect(),
            has_cluster_ip: cluster_ips
                .iter()
                .any(|address| cache.addresses.contains(address)),
            is_everywhere: cache
                .nodes
                .is_none_or(|nodes| nodes >= linux.count() as u64),
        });
    }
    let pod = pod_of(survey.daemon_set(&["nodens"])?);
    let listen = flag_values(pod, "listen").into_iter();
    let listen = listen.flat_map(str::parse::<ServerAddress>);
    (pod["hostNetwork"] == true).then(|| Holder {
        addresses: listen.map(|address| address.0.ip()).collect(),
        has_cluster_ip: !flag_values(pod, "take-service").is_empty(),
        // It may be a canary.
        is_everywhere: false,
    })
}

fn by_redirect(survey: &Survey, report: &mut Report) {
    report.values["network"] = "pod".into();
    let dns = survey.dns.clone().unwrap_or_default();
    let ports = items(&dns["spec"]["ports"]).filter(|port| port["port"] == 53);
    let ports: Vec<_> = ports.map(|port| text(&port["name"])).collect();
    let text = format!(
        "pods will reach the agents through a Local Redirect Policy. After the install, apply examples/cilium-redirect.yaml, with the serviceName {} and the port names {}. Until then, pods query CoreDNS",
        text(&dns["metadata"]["name"]),
        ports.join(" and ")
    );
    report.say(Level::Change, TOPIC, text);
    if let Some(policies) = report.checked(POLICIES, &survey.policies) {
        let blocking = policies::blocking(policies, &[Target::AgentsPods]);
        report_blocking(&blocking, "the agents' pods", report);
    }
}

/// Returns whether pods could reach all of these.
fn policies_let_through(
    survey: &Survey,
    own: &[IpAddr],
    taken: &[IpAddr],
    report: &mut Report,
) -> bool {
    let Some(policies) = report.checked(POLICIES, &survey.policies) else {
        return false;
    };
    let blocking = |addresses: &[IpAddr]| {
        let targets: Vec<_> = addresses.iter().copied().map(Target::Address).collect();
        policies::blocking(policies, &targets)
    };
    if !report_blocking(&blocking(own), &list(own), report) {
        return false;
    }
    let blocking = blocking(taken);
    if !blocking.is_empty() {
        let text = format!(
            "{} would keep pods from {} on their node, so the agents will not take the cluster IP",
            some_of(&blocking),
            list(taken)
        );
        report.say(Level::Warning, POLICIES, text);
    }
    blocking.is_empty()
}

/// Returns whether there are none.
fn report_blocking(blocking: &[String], target: &str, report: &mut Report) -> bool {
    if blocking.is_empty() {
        let text =
            format!("none blocks {target}. A network plugin's own kinds of policy were not read");
        report.say(Level::Found, POLICIES, text);
    } else {
        let text = format!(
            "{} would keep pods from port 53 of {target}. Allow that traffic, as examples/network-policy.yaml does",
            some_of(blocking)
        );
        report.say(Level::Harm, POLICIES, text);
    }
    blocking.is_empty()
}
