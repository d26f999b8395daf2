//! What kube-proxy and the network plugin do with a query.

use serde_json::Value;

use super::pod_spec::{env_value, flag_values, pod_of};
use super::report::{Level, Report};
use super::survey::Survey;
use crate::objects::text;

/// `None` if there is no kube-proxy, or no telling.
pub(super) fn proxy_mode(survey: &Survey, report: &mut Report) -> Option<String> {
    let mode = find_proxy_mode(survey);
    let mode = report.checked("kube-proxy", &mode)?.clone();
    let text = match mode.as_deref() {
        None => "none was found, so the agents will not take the cluster IP of the DNS Service"
            .to_owned(),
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
                .any(|arguments| arguments.contains(&format!("proxy-mode={mode}")))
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

/// With or without kube-proxy, Cilium translates cluster IPs in BPF, before any rule on the node.
pub(super) fn check_cilium(survey: &Survey, report: &mut Report) {
    let text = "nodens has been tested only with a stand-in for it, so try one node first";
    report.say(Level::Warning, "Cilium", text);
    report.checked("Cilium", &survey.config_maps["cilium-config"]);
    if survey.cilium_setting("enable-local-redirect-policy") != "true" {
        let text = "Local Redirect Policies do not seem to be enabled. Set localRedirectPolicies.enabled in Cilium's chart";
        report.say(Level::Warning, "Cilium", text);
    }
}

/// Under OVN-Kubernetes, pods' packets skip the host's stack. OpenShift also reserves 169.254.0.0/17.
pub(super) fn check_link_local(survey: &Survey, report: &mut Report) -> bool {
    let is_openshift =
        (survey.dns.iter()).any(|dns| dns["metadata"]["namespace"] == "openshift-dns");
    let cannot_work = is_openshift || survey.daemon_set(&["ovnkube-node"]).is_some();
    if cannot_work {
        let text = "nodens cannot run on OpenShift or under OVN-Kubernetes, because pods there cannot reach an address on their node. Do not install it";
        report.say(Level::Harm, "network", text);
    }
    !cannot_work
}

/// True also where that cannot be told.
pub(super) fn is_calico_in_bpf(survey: &Survey, report: &mut Report) -> bool {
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
        let text = "it runs in eBPF mode, in which the agents cannot take the cluster IP of the DNS Service. Nodes may not fail open in that mode: `helm test` shows whether they do";
        report.say(Level::Warning, "Calico", text);
    } else {
        report.say(Level::Found, "Calico", "not in eBPF mode");
    }
    is_on
}

/// A node cache that `is_everywhere` has cut those pods off already, if anything would.
pub(super) fn has_strict_security_groups(
    survey: &Survey,
    is_everywhere: bool,
    report: &mut Report,
) -> bool {
    let Some(pod) = survey.daemon_set(&["aws-node"]).map(pod_of) else {
        return false;
    };
    let is_strict = env_value(pod, "ENABLE_POD_ENI") == Some("true")
        && env_value(pod, "POD_SECURITY_GROUP_ENFORCING_MODE") != Some("standard");
    if is_strict {
        let level = if is_everywhere {
            Level::Warning
        } else {
            Level::Harm
        };
        let text = "security groups for pods are strict, so such pods cannot reach DNS on their node. \
                    Set POD_SECURITY_GROUP_ENFORCING_MODE=standard on aws-node";
        report.say(level, "EKS", text);
    } else {
        report.say(Level::Found, "EKS", "no strict security groups for pods");
    }
    is_strict
}
