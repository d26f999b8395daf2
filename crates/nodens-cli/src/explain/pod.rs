//! What a pod's own spec does to its lookups, before any query reaches an agent.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use nodens_config::{LOCAL_V4, LOCAL_V6};
use nodens_control::explanation::{Explanation, Record, ResolvConf, Verdict};
use nodens_zone::Cause;
use serde_json::Value;

use crate::fleet::ClientPod;
use crate::objects::{items, printable, text};

pub(super) fn resolv_conf(spec: &Value) -> ResolvConf {
    let config = &spec["dnsConfig"];
    let ndots = items(&config["options"]).rfind(|option| option["name"] == "ndots");
    ResolvConf {
        has_only_own_domains: spec["dnsPolicy"] == "None",
        domains: items(&config["searches"])
            .map(|it| text(it).to_owned())
            .collect(),
        // C libraries take no more than 15.
        ndots: ndots
            .and_then(|it| text(&it["value"]).parse().ok())
            .map(|it: usize| it.min(15)),
    }
}

/// `explanation` comes in as what an agent would answer. `cluster_ips` are those of the cluster's DNS, if known.
pub(super) fn apply(
    pod: &ClientPod,
    typed: &str,
    cluster_ips: &[IpAddr],
    explanation: &mut Explanation,
) {
    let spec = &pod.spec;
    let servers: Vec<_> = items(&spec["dnsConfig"]["nameservers"]).map(text).collect();
    let is_ours = |server: &&str| {
        let address = server.parse::<IpAddr>();
        address.is_ok_and(|it| it == LOCAL_V4 || it == LOCAL_V6 || cluster_ips.contains(&it))
    };
    let others = servers
        .iter()
        .filter(|it| !is_ours(it))
        .copied()
        .collect::<Vec<_>>()
        .join(", ");
    let records = hosts_file(pod, typed, &explanation.qtype);
    let is_clusters = [".svc.", ".pod."]
        .iter()
        .any(|it| explanation.name.contains(it));
    let elsewhere = match text(&spec["dnsPolicy"]) {
        "ClusterFirst" if spec["hostNetwork"] == true => Some((
            "the pod has hostNetwork, so with the dnsPolicy ClusterFirst it asks the node's own resolvers".to_owned(),
            "set dnsPolicy: ClusterFirstWithHostNet",
        )),
        "Default" => Some(("the pod has dnsPolicy: Default, so it asks the node's own resolvers".to_owned(), "set dnsPolicy: ClusterFirst")),
        _ => None,
    };
    if !records.is_empty() {
        explanation.overrule(Verdict::Resolves, None);
        (explanation.name, explanation.records) = (printable(typed), records);
        explanation.search.clear();
        let note = "this comes from the pod's /etc/hosts, which has its own name and its hostAliases. No query is sent";
        explanation.notes.push(note.to_owned());
    } else if let Some((why, fix)) = elsewhere {
        let (verdict, cause) = if !servers.is_empty() {
            let why = format!(
                "{why}, and {} too. glibc takes the first that answers, and musl the quickest",
                servers.join(", ")
            );
            (Verdict::Unknown, Cause::new("pod-dns-policy", why, fix))
        } else if is_clusters && explanation.verdict == Verdict::Resolves {
            (
                Verdict::Nxdomain,
                Cause::new(
                    "pod-dns-policy",
                    format!("{why}, which have no cluster names"),
                    fix,
                ),
            )
        } else {
            (
                Verdict::Unknown,
                Cause::new(
                    "pod-dns-policy",
                    format!("{why}, and not nodens"),
                    format!("look the name up on the node; for cluster names, {fix}"),
                ),
            )
        };
        explanation.overrule(verdict, Some(cause.into()));
        explanation.name = printable(typed);
        explanation.search.clear();
    } else if spec["dnsPolicy"] == "None" && !servers.first().is_some_and(is_ours) {
        let why = format!(
            "the pod has dnsPolicy: None, and asks {others}, which is not known to be the cluster's DNS"
        );
        let cause = Cause::new(
            "pod-dns-policy",
            why,
            "ask that server; for cluster names, set dnsPolicy: ClusterFirst",
        );
        explanation.overrule(Verdict::Unknown, Some(cause.into()));
        explanation.search.clear();
    } else if !others.is_empty() {
        explanation.notes.push(format!(
            "the pod also has the name servers {others}. glibc asks those only if nodens fails, but musl (Alpine) asks all at once, and takes the first reply"
        ));
    }
}

/// What the kubelet writes there. C libraries compare the text, so a final dot makes it another name.
fn hosts_file(pod: &ClientPod, typed: &str, qtype: &str) -> Vec<Record> {
    let spec = &pod.spec;
    let hostname = spec["hostname"].as_str().unwrap_or(&pod.name.name);
    let in_full = format!(
        "{hostname}.{}.{}.svc.",
        text(&spec["subdomain"]),
        pod.name.namespace
    );
    let own = match &*typed.to_ascii_lowercase() {
        "localhost" => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
        name if pod.is_on_host_network || name.ends_with('.') => Vec::new(),
        name if name == hostname || name.starts_with(&in_full) => pod.addresses.clone(),
        _ => Vec::new(),
    };
    let has_name =
        |alias: &&Value| items(&alias["hostnames"]).any(|it| text(it).eq_ignore_ascii_case(typed));
    let addresses = items(&spec["hostAliases"]).filter(has_name);
    let addresses = addresses.flat_map(|alias| text(&alias["ip"]).parse::<IpAddr>());
    let record = |address: IpAddr| Record {
        text: format!(
            "{} {} {address}",
            printable(typed),
            if address.is_ipv4() { "A" } else { "AAAA" }
        ),
        ..Record::default()
    };
    addresses
        .chain(own)
        .filter(|_| matches!(qtype, "A" | "AAAA"))
        .map(record)
        .collect()
}
