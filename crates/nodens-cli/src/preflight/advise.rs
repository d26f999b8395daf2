//! From what was read of a cluster to the chart's values, and the findings. No I/O.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::node_cache::NodeCache;
use super::pod_spec::is_ready;
use super::report::{Level, Report};
use super::survey::{Node, Survey};
use super::{listen, policies, rules, sizing};
use crate::objects::{full_name, items, some_of, text};
use nodens_corefile::Corefile;

pub(super) fn advise(survey: &Survey) -> Report {
    let mut report = Report::new();
    report.say(Level::Found, "Kubernetes", &survey.version);
    if let Some(nodes) = report.checked("nodes", &survey.nodes) {
        check_nodes(nodes, &mut report);
    }
    if let Some(service) = report.checked("DNS Service", &survey.dns) {
        dns_service(service, &mut report);
        if let Some(pods) = report.checked("DNS pods", &survey.dns_pods)
            && !service.is_null()
            && !pods.iter().any(is_ready)
        {
            let text = "none is ready. The agents need one for the Corefile's rules, and for the times when they are down";
            report.say(Level::Harm, "DNS pods", text);
        }
    }
    let kubelet = kubelet(survey, &mut report);
    let kubelets_domain = text(&kubelet["clusterDomain"]);
    let coredns = rules::of_coredns(survey, kubelets_domain).and_then(Result::ok);
    cluster_domain(kubelets_domain, coredns.as_ref(), &mut report);
    if let Some(cache) = &survey.node_cache {
        node_cache(cache, &mut report);
    }
    if survey.daemon_set(&["nodens"]).is_some() {
        let text = "it is already installed. These values keep its addresses, but none of its other values";
        report.say(Level::Warning, "nodens", text);
    }
    let asked = text(&kubelet["clusterDNS"][0]).parse().ok();
    listen::choose(survey, asked, &mut report);
    let needs_all_slices = rules::advise(survey, &mut report);
    size(survey, needs_all_slices, &mut report);
    policies::check_search_shortcut(survey, survey.has_search_shortcut(), &mut report);
    report
}

fn kernel_version(release: &str) -> Option<(u32, u32)> {
    let mut numbers = release.split(|character: char| !character.is_ascii_digit());
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

fn check_nodes(nodes: &[Node], report: &mut Report) {
    let (linux, others): (Vec<_>, Vec<_>) = nodes.iter().partition(|node| node.is_linux);
    let kinds = |of: fn(&Node) -> &str| {
        let kinds: BTreeSet<_> = linux.iter().map(|node| of(node)).collect();
        some_of(&Vec::from_iter(kinds))
    };
    let text = format!(
        "{} with Linux {} on {}",
        linux.len(),
        kinds(|node| &node.kernel),
        kinds(|node| &node.architecture)
    );
    report.say(Level::Found, "nodes", text);
    let mut note = |level, nodes: Vec<&&Node>, what: &str| {
        if !nodes.is_empty() {
            let names: Vec<_> = nodes.iter().map(|node| &node.name).collect();
            report.say(level, "nodes", format!("{}: {what}", some_of(&names)));
        }
    };
    let with_kernel = |is_meant: fn(Option<(u32, u32)>) -> bool| {
        let nodes = linux.iter();
        nodes
            .filter(|node| is_meant(kernel_version(&node.kernel)))
            .collect()
    };
    note(
        Level::Harm,
        with_kernel(|version| version.is_some_and(|version| version < (5, 10))),
        "nodens needs Linux 5.10 or later. Upgrade these nodes, or leave them out with nodeSelector",
    );
    note(
        Level::Warning,
        with_kernel(|version| matches!(version, Some((5, 10 | 11)))),
        "before Linux 5.12, a node fails open only if its kernel has CONFIG_NFT_SOCKET. Check that with `nodens status` after the install",
    );
    note(
        Level::Unchecked,
        with_kernel(|version| version.is_none()),
        "could not check the kernel, because the node does not report its version",
    );
    let has_no_image = |node: &&&Node| !matches!(&*node.architecture, "amd64" | "arm64" | "");
    note(
        Level::Harm,
        linux.iter().filter(has_no_image).collect(),
        "the image is only for amd64 and arm64. Leave these nodes out with nodeSelector",
    );
    note(
        Level::Found,
        others.iter().collect(),
        "Windows nodes get no agent",
    );
}

fn dns_service(service: &Value, report: &mut Report) {
    const TOPIC: &str = "DNS Service";
    if service.is_null() {
        let text = "none was found, and nodens needs one for the times when an agent is down. Set namespace and clusterDns by hand";
        return report.say(Level::Harm, TOPIC, text);
    }
    let spec = &service["spec"];
    let name = full_name(service);
    let target = |protocol: &str| {
        let mut ports = items(&spec["ports"]);
        let port = ports.find(|port| port["port"] == 53 && port["protocol"] == protocol);
        port.map(|port| &port["targetPort"])
    };
    let (Some(udp), Some(tcp), Some(selector)) =
        (target("UDP"), target("TCP"), spec["selector"].as_object())
    else {
        let text = format!(
            "{name} lacks a selector, or port 53 on UDP or TCP, so nodens could not fail open to its pods"
        );
        return report.say(Level::Harm, TOPIC, text);
    };
    report.values["namespace"] = service["metadata"]["namespace"].clone();
    report.values["clusterDns"] = json!({
        "service": service["metadata"]["name"],
        "selector": selector,
        "targetPorts": {"udp": udp, "tcp": tcp},
    });
    let list = |key| {
        items(&spec[key])
            .map(text)
            .collect::<Vec<_>>()
            .join(" and ")
    };
    let text = format!(
        "{name} at {} ({}), to the ports {udp} and {tcp}",
        list("clusterIPs"),
        list("ipFamilies")
    );
    report.say(Level::Found, TOPIC, text);
}

/// What a kubelet runs with, or else what kubeadm gives kubelets.
fn kubelet(survey: &Survey, report: &mut Report) -> Value {
    let of_kubeadm = survey.config_maps["kubelet-config"].as_ref().ok();
    let of_kubeadm =
        of_kubeadm.and_then(|data| serde_saphyr::from_str(data["kubelet"].as_str()?).ok());
    let running = report.checked("kubelet", &survey.kubelet).cloned();
    running.or(of_kubeadm).unwrap_or_default()
}

/// The kubelet's, if CoreDNS serves that. `of_kubelet` is empty if it is not known.
fn cluster_domain(of_kubelet: &str, coredns: Option<&Corefile>, report: &mut Report) {
    const TOPIC: &str = "cluster domain";
    let of_kubelet = of_kubelet.trim_end_matches('.').to_ascii_lowercase();
    let served = coredns.into_iter().flat_map(Corefile::cluster_domains);
    let served = served.map(|name| name.to_string().trim_end_matches('.').to_owned());
    let served = served.filter(|name| !name.is_empty());
    let of_coredns = served.min_by_key(|name| *name != of_kubelet);
    let domain = of_coredns.as_ref().unwrap_or(&of_kubelet);
    if domain.is_empty() {
        let text = "could not check it. If it is not cluster.local, the agents stay unready and report the right one";
        return report.say(Level::Unchecked, TOPIC, text);
    }
    report.say(Level::Found, TOPIC, domain);
    if !of_kubelet.is_empty() && of_kubelet != *domain {
        let text = format!(
            "the kubelet gives pods the domain {of_kubelet}, but CoreDNS keeps the cluster's names in {domain}. \
             The values follow CoreDNS, so do not change clusterDomain in them"
        );
        report.say(Level::Warning, TOPIC, text);
    }
    report.values["clusterDomain"] = domain.clone().into();
}

fn node_cache(cache: &NodeCache, report: &mut Report) {
    const TOPIC: &str = "NodeLocal DNSCache";
    let NodeCache {
        namespace, name, ..
    } = cache;
    let addresses: Vec<_> = cache.addresses.iter().map(ToString::to_string).collect();
    let text = format!("{namespace}/{name} on {}", addresses.join(" and "));
    report.say(Level::Found, TOPIC, text);
    if addresses.is_empty() && !cache.is_on_pod_network() {
        let text = "its -localip cannot be read. Set listen to the addresses that it serves";
        report.say(Level::Harm, TOPIC, text);
    }
    report.values["metrics"]["prefix"] = "coredns".into();
    if let Some(port) = cache.metrics_port() {
        report.values["metrics"]["port"] = port.into();
    }
    // Its Service then finds the agents. But their own selector has this label too.
    if cache.selector["app.kubernetes.io/name"].is_null() {
        report.values["podLabels"] = cache.selector.clone();
    } else {
        let text = "its Service will not find the agents' metrics. Set metrics.podMonitor.enabled";
        report.say(Level::Warning, TOPIC, text);
    }
    let text = format!(
        "nodens will run beside it, and use its metric names. After the install, follow docs/replacing-nodelocaldns.md, which ends with: kubectl -n {namespace} delete daemonset {name}"
    );
    report.say(Level::Change, TOPIC, text);
}

fn size(survey: &Survey, needs_all_slices: bool, report: &mut Report) {
    let Some(&services) = report.checked("size", &survey.service_count) else {
        return;
    };
    let pods = report
        .checked("size", &survey.pod_count)
        .map_or(0, |&pods| pods);
    let memory = sizing::memory_mib(services, pods);
    report.values["resources"]["requests"]["memory"] = format!("{memory}Mi").into();
    let mut text = format!("{services} Services and {pods} pods: each agent requests {memory} MiB");
    if let Ok(nodes) = &survey.nodes {
        let seconds = sizing::list_spread_seconds(nodes.len() as u64, services, pods);
        report.values["listSpread"] = format!("{seconds}s").into();
        text = format!("{text}, and the agents spread their first API requests over {seconds} s");
    }
    report.say(Level::Found, "size", text);
    let nodes = survey.nodes.as_ref().map_or(0, Vec::len) as u64;
    if !sizing::is_large(nodes, services, pods) {
        return;
    }
    let text = if needs_all_slices {
        "watch: headless would lighten the load on the API server, but the Corefile's ignore empty_service needs every EndpointSlice"
    } else {
        report.values["watch"] = "headless".into();
        "the agents will watch only the EndpointSlices of headless Services, to lighten the load on the API server. They pass queries for other endpoints' names to the cluster's DNS"
    };
    report.say(Level::Found, "size", text);
}
