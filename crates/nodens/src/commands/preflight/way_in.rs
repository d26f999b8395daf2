//! How pods' queries can reach the agent in this cluster, and what would break on the way.

use std::net::IpAddr;

use nodens_config::ServerAddress;
use nodens_node::{LOCAL_V4, LOCAL_V6};
use serde_json::{Value, json};

use super::policies;
use super::report::{Level, Report};
use super::survey::{Survey, env_value, flag_values, pod_of};
use crate::objects::{some_of, text};

const TOPIC: &str = "way in";

/// What holds addresses on the nodes today: a node cache, or nodens itself.
#[derive(Default)]
struct Held {
    addresses: Vec<IpAddr>,
    has_cluster_ip: bool,
    exists: bool,
}

/// Sets `network`, `listen` and `takeClusterIP`.
pub(super) fn choose(survey: &Survey, kubelet_dns: &[IpAddr], report: &mut Report) {
    let is_clear = report.checked("DaemonSets", &survey.daemon_sets).is_some();
    let mode = proxy_mode(survey, report);
    let cilium = cilium(survey, mode.as_deref(), report);
    if cilium == Cilium::InPlaceOfKubeProxy {
        report.values["network"] = "pod".into();
        let text = "a Local Redirect Policy. After the install, apply examples/cilium-redirect.yaml; until then pods ask CoreDNS";
        return report.say(Level::Change, TOPIC, text);
    }

    let cluster_ips = survey.dns_addresses();
    let held = held(survey, &cluster_ips);
    let mut own = held.addresses.clone();
    if own.is_empty() {
        let usual = |address: &IpAddr| match address {
            IpAddr::V4(_) => IpAddr::from(LOCAL_V4),
            IpAddr::V6(_) => IpAddr::from(LOCAL_V6),
        };
        own.extend(cluster_ips.iter().map(usual));
    } else if own != [LOCAL_V4] {
        report.values["listen"] = json!(own);
    }
    let is_known = |address: &&IpAddr| cluster_ips.contains(address) || own.contains(address);
    if let Some(other) = kubelet_dns
        .first()
        .filter(|first| !is_known(first) && is_clear)
    {
        let text = format!(
            "the kubelet sends pods to {other}, which is neither the cluster's DNS nor a node cache that nodens can replace"
        );
        report.say(Level::Harm, TOPIC, text);
    }

    let is_calico_in_bpf = is_calico_in_bpf(survey, report);
    let cuts_pods_off = has_strict_security_groups(survey, held.exists, report);
    let could_take = is_clear
        && matches!(mode.as_deref(), Some("iptables" | "nftables"))
        && cilium == Cilium::None
        && !is_calico_in_bpf
        && !cuts_pods_off;
    let mut takes = if held.exists {
        held.has_cluster_ip && mode.as_deref() != Some("ipvs")
    } else {
        could_take
    };
    let mut addresses = own.clone();
    addresses.extend(cluster_ips.iter().filter(|_| takes));
    // What holds the addresses today has met the policies already.
    if !held.exists && !are_let_through(survey, &addresses, report) {
        takes = false;
    }

    report.values["takeClusterIP"] = takes.into();
    let own: Vec<_> = own.iter().map(ToString::to_string).collect();
    let own = own.join(" and ");
    let points_here = kubelet_dns
        .first()
        .is_some_and(|first| !cluster_ips.contains(first));
    let text = if takes {
        format!(
            "the cluster IP of the DNS Service, and {own}. Running pods use the agent as soon as it is ready"
        )
    } else if points_here || held.exists && kubelet_dns.is_empty() {
        format!("{own}, which pods ask already")
    } else {
        format!(
            "{own}. Pods use the agent once each kubelet's clusterDNS is set to that; do so only when `nodens status` is clean"
        )
    };
    report.say(Level::Change, TOPIC, text);
}

fn held(survey: &Survey, cluster_ips: &[IpAddr]) -> Held {
    let mut held = Held::default();
    let on_host = survey
        .node_cache
        .iter()
        .filter(|cache| !cache.is_on_pod_network());
    for cache in on_host {
        held.exists = true;
        held.addresses.clone_from(&cache.addresses);
        held.has_cluster_ip = cluster_ips.iter().any(|one| cache.addresses.contains(one));
    }
    let ours = survey.daemon_set(&["nodens"]).map(pod_of);
    if let Some(pod) = ours.filter(|pod| !held.exists && pod["hostNetwork"] == true) {
        let listen = flag_values(pod, "listen").into_iter();
        let listen = listen.flat_map(str::parse::<ServerAddress>);
        held.exists = true;
        held.addresses = listen.map(|address| address.0.ip()).collect();
        held.has_cluster_ip = !flag_values(pod, "take-service").is_empty();
    }
    held.addresses
        .retain(|address| !cluster_ips.contains(address));
    held
}

/// `None` if there is no kube-proxy, or no telling.
fn proxy_mode(survey: &Survey, report: &mut Report) -> Option<String> {
    let mode = find_proxy_mode(survey);
    let mode = report.checked("kube-proxy", &mode)?.clone();
    let text = match mode.as_deref() {
        None => "none was found, so the cluster IP is left alone".to_owned(),
        Some("ipvs") => {
            "IPVS mode, in which no program on the node can take a cluster IP".to_owned()
        }
        Some(mode) => format!("{mode} mode"),
    };
    report.say(Level::Found, "kube-proxy", text);
    mode
}

fn find_proxy_mode(survey: &Survey) -> Result<Option<String>, String> {
    let or_default = |mode: &str| {
        let mode = if mode.is_empty() { "iptables" } else { mode };
        Ok(Some(mode.to_ascii_lowercase()))
    };
    let k3s = survey.nodes.iter().flatten();
    let k3s: Vec<_> = k3s
        .filter_map(|node| node.k3s_arguments.as_deref())
        .collect();
    if k3s
        .iter()
        .any(|arguments| arguments.contains("--disable-kube-proxy"))
    {
        return Ok(None);
    }
    if !k3s.is_empty() {
        let has = |mode: &&str| {
            k3s.iter()
                .any(|one| one.contains(&format!("proxy-mode={mode}")))
        };
        return or_default(["ipvs", "nftables"].into_iter().find(has).unwrap_or(""));
    }
    let pod = match survey.daemon_set(&["kube-proxy"]) {
        Some(daemon_set) => pod_of(daemon_set),
        None => &survey.kube_proxy.as_ref()?["spec"],
    };
    if pod.is_null() {
        return Ok(None);
    }
    // With a settings file, kube-proxy ignores this flag.
    if flag_values(pod, "config").is_empty() {
        return or_default(flag_values(pod, "proxy-mode").first().unwrap_or(&""));
    }
    for (map, key) in [
        ("kube-proxy", "config.conf"),
        ("kube-proxy-config", "config"),
    ] {
        if let Some(file) = survey.config_maps[map].as_ref()?[key].as_str() {
            let config: Value = serde_saphyr::from_str(file).map_err(|error| error.to_string())?;
            return or_default(text(&config["mode"]));
        }
    }
    Err("its settings are in a file on the nodes".to_owned())
}

#[derive(PartialEq, Eq)]
enum Cilium {
    None,
    /// It still translates cluster IPs in BPF, before any rule on the node.
    BesideKubeProxy,
    InPlaceOfKubeProxy,
}

fn cilium(survey: &Survey, proxy_mode: Option<&str>, report: &mut Report) -> Cilium {
    if survey.daemon_set(&["cilium", "anetd"]).is_none() {
        return Cilium::None;
    }
    let config = report.checked("Cilium", &survey.config_maps["cilium-config"]);
    let config = config.unwrap_or(&Value::Null);
    let replaces = matches!(text(&config["kube-proxy-replacement"]), "true" | "strict");
    if !replaces && proxy_mode.is_some() {
        let text = "beside kube-proxy. It translates cluster IPs itself, so that of the DNS cannot be taken";
        report.say(Level::Found, "Cilium", text);
        return Cilium::BesideKubeProxy;
    }
    let text = "in place of kube-proxy. nodens has not been run with it, so try one node first";
    report.say(Level::Warning, "Cilium", text);
    if config["enable-local-redirect-policy"] != "true" {
        let text = "Local Redirect Policies are not seen to be on; set localRedirectPolicies.enabled in its chart";
        report.say(Level::Warning, "Cilium", text);
    }
    Cilium::InPlaceOfKubeProxy
}

/// True also where that cannot be told.
fn is_calico_in_bpf(survey: &Survey, report: &mut Report) -> bool {
    let Some(calico) = survey.daemon_set(&["calico-node", "canal", "rke2-canal"]) else {
        return false;
    };
    let is_on = match env_value(pod_of(calico), "FELIX_BPFENABLED") {
        Some(value) => value.eq_ignore_ascii_case("true"),
        None => match report.checked("Calico", &survey.felix) {
            Some(felix) => felix["spec"]["bpfEnabled"] == true,
            None => return true,
        },
    };
    if is_on {
        let text =
            "in eBPF mode, where the cluster IP cannot be taken, and failing open has not been run";
        report.say(Level::Warning, "Calico", text);
    } else {
        report.say(Level::Found, "Calico", "not in eBPF mode");
    }
    is_on
}

fn has_strict_security_groups(survey: &Survey, is_held: bool, report: &mut Report) -> bool {
    let Some(pod) = survey.daemon_set(&["aws-node"]).map(pod_of) else {
        return false;
    };
    let is_strict = env_value(pod, "ENABLE_POD_ENI") == Some("true")
        && env_value(pod, "POD_SECURITY_GROUP_ENFORCING_MODE") != Some("standard");
    if is_strict {
        let level = if is_held { Level::Warning } else { Level::Harm };
        let text = "security groups for pods are strict, so such pods cannot reach DNS on their node; \
                    set POD_SECURITY_GROUP_ENFORCING_MODE=standard on aws-node";
        report.say(level, "EKS", text);
    } else {
        report.say(Level::Found, "EKS", "no strict security groups for pods");
    }
    is_strict
}

fn are_let_through(survey: &Survey, addresses: &[IpAddr], report: &mut Report) -> bool {
    const TOPIC: &str = "NetworkPolicies";
    let Some(policies) = report.checked(TOPIC, &survey.policies) else {
        return false;
    };
    let blocking = policies::blocking(policies, addresses);
    let addresses: Vec<_> = addresses.iter().map(ToString::to_string).collect();
    let addresses = addresses.join(", ");
    if blocking.is_empty() {
        let text = format!(
            "none blocks {addresses}. A network plugin's own kinds of policy were not read"
        );
        report.say(Level::Found, TOPIC, text);
    } else {
        let text = format!(
            "{} would keep pods from port 53 of {addresses}; allow that, as examples/network-policy.yaml does",
            some_of(&blocking)
        );
        report.say(Level::Harm, TOPIC, text);
    }
    blocking.is_empty()
}
