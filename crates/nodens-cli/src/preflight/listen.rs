//! How pods' queries can reach the agent in this cluster, and what would break on the way.

use std::net::IpAddr;

use nodens_config::ServerAddress;
use nodens_config::{LOCAL_V4, LOCAL_V6};
use serde_json::json;

use super::pod_spec::{flag_values, pod_of};
use super::policies::{Agent, Check};
use super::report::{Level, Report};
use super::survey::Survey;
use super::{agent_pod, network};
use crate::objects::{items, text};

const TOPIC: &str = "listen";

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
    let has_cilium = survey.has_cilium();
    if has_cilium {
        network::check_cilium(survey, report);
    }
    let cluster_ips = survey.dns_addresses();
    let holder = holder(survey, &cluster_ips);
    let is_redirected = has_cilium && holder.is_none();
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
    if has_cilium {
        let text = "nodens takes over the addresses on the host, but under Cilium it may not fail open. Check that with `helm test` after the install";
        report.say(Level::Warning, TOPIC, text);
    }
    if !own.iter().all(|address| *address == usual_address(address)) {
        report.values["listen"] = json!(own);
    }

    let is_everywhere = holder.as_ref().is_some_and(|holder| holder.is_everywhere);
    let can_work = network::check_link_local(survey, report);
    let is_calico_in_bpf = network::is_calico_in_bpf(survey, report);
    let cuts_pods_off = network::has_strict_security_groups(survey, is_everywhere, report);
    let mut takes = match &holder {
        Some(holder) => holder.has_cluster_ip && mode.as_deref() != Some("ipvs"),
        None => {
            sees_all
                && matches!(mode.as_deref(), Some("iptables" | "nftables"))
                && can_work
                && !is_calico_in_bpf
                && !cuts_pods_off
        }
    };
    if !is_everywhere {
        let wanted = if takes { &cluster_ips[..] } else { &[] };
        takes &= policies_let_through(survey, &own, wanted, report);
    }
    if !can_work {
        report.values["takeClusterIP"] = false.into();
        return;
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

pub(super) fn usual_address(family: &IpAddr) -> IpAddr {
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
        // Its addresses may be in no kubelet's settings yet.
        is_everywhere: false,
    })
}

/// The addresses at which a node cache, or nodens itself, answers on every node.
pub(super) fn served_everywhere(survey: &Survey) -> Vec<IpAddr> {
    let cluster_ips = survey.dns_addresses();
    let is_whole = |holder: &Holder| holder.is_everywhere || is_installed_everywhere(survey);
    let Some(mut holder) = holder(survey, &cluster_ips).filter(is_whole) else {
        return Vec::new();
    };
    if holder.addresses.is_empty() {
        holder
            .addresses
            .extend(cluster_ips.iter().map(usual_address));
    }
    (holder.addresses).extend(cluster_ips.iter().filter(|_| holder.has_cluster_ip));
    holder.addresses
}

fn is_installed_everywhere(survey: &Survey) -> bool {
    let linux = survey.nodes.iter().flatten().filter(|node| node.is_linux);
    let nodes = survey
        .daemon_set(&["nodens"])
        .and_then(|it| it["status"]["desiredNumberScheduled"].as_u64());
    nodes.is_some_and(|nodes| nodes >= linux.count() as u64)
}

/// Whether Cilium already sends the DNS Service's queries to agents on every node.
pub(super) fn is_redirected(survey: &Survey) -> bool {
    let mut names = survey.dns.iter().map(|dns| &dns["metadata"]["name"]);
    let redirects = |name: &serde_json::Value| {
        let mut redirects = survey.redirects.iter();
        redirects.any(|it| it["spec"]["redirectFrontend"]["serviceMatcher"]["serviceName"] == *name)
    };
    is_installed_everywhere(survey) && names.any(redirects)
}

fn by_redirect(survey: &Survey, report: &mut Report) {
    report.values["network"] = "pod".into();
    let ports = survey
        .dns
        .iter()
        .flat_map(|dns| items(&dns["spec"]["ports"]));
    for port in ports.filter(|port| port["port"] == 53) {
        let protocol = text(&port["protocol"]).to_ascii_lowercase();
        report.values["clusterDns"]["portNames"][protocol] = port["name"].clone();
    }
    let agent = Agent::InAPod(agent_pod::from_values(&report.values, ""));
    let mut check = Check::new(survey, &agent);
    let needs_dns_policies = keep_isolated(survey, &mut check, report);
    check.report(Level::Harm, "the agents' pods", report);
    report.wanted = Some(agent);
    let text = if check.is_proven_harmless() && !needs_dns_policies || is_redirected(survey) {
        "the chart adds a Local Redirect Policy, unless there is one. Running pods use the agent as soon as it is ready"
    } else {
        report.values["redirect"] = false.into();
        "the chart will add no Local Redirect Policy, so pods keep querying CoreDNS. Once the network policies are known to allow the agents, set redirect to auto"
    };
    report.say(Level::Change, TOPIC, text);
}

/// Returns whether the values need DNS policies for that.
fn keep_isolated(survey: &Survey, check: &mut Check<'_>, report: &mut Report) -> bool {
    let Some(settings) = check.isolate() else {
        return false;
    };
    report.values["settings"] = settings;
    report.values["watchPods"] = true.into();
    let mut installed = crate::objects::setting(&survey.settings, "policies")
        .as_object()
        .into_iter()
        .flatten();
    if installed.all(|(name, _)| name.starts_with("isolated-")) {
        report.values["closeClusterDns"] = false.into();
        let text = "the values turn closeClusterDns off, since network policies keep those pods from CoreDNS already. Remove it when you add DNS policies of your own";
        report.say(Level::Change, "DNS policies", text);
    }
    let text = "pods that have no DNS today could reach the agents, so the values have DNS policies that deny them every name. \
                Those cover only the namespaces that exist now, so the values move no running pod. Read them, and extend them to your future namespaces";
    report.say(Level::Change, "DNS policies", text);
    true
}

/// Returns whether it is shown that no pod's DNS would change at any of these addresses.
fn policies_let_through(
    survey: &Survey,
    own: &[IpAddr],
    cluster_ips: &[IpAddr],
    report: &mut Report,
) -> bool {
    report.wanted = Some(Agent::OnTheNode([own, cluster_ips].concat()));
    let mut check = Check::new(survey, &Agent::OnTheNode(own.to_vec()));
    let needs_dns_policies = keep_isolated(survey, &mut check, report);
    check.report(Level::Harm, &list(own), report);
    if needs_dns_policies || !check.is_proven_harmless() {
        return false;
    }
    let check = Check::new(survey, &Agent::OnTheNode(cluster_ips.to_vec()));
    if !check.is_proven_harmless() {
        check.report(Level::Warning, &list(cluster_ips), report);
        let text = "because of those policies, the agents will not take the cluster IP";
        report.say(Level::Warning, TOPIC, text);
    }
    check.is_proven_harmless()
}
