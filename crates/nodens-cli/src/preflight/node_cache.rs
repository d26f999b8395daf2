//! A running NodeLocal DNSCache, under whatever name.

use std::net::IpAddr;

use serde_json::Value;

use super::pod_spec::{flag_values, pod_of};
use crate::objects::{items, text};

pub(super) struct NodeCache {
    pub namespace: String,
    pub name: String,
    /// The spec of its pods.
    pub pod: Value,
    /// What its Service and its PodMonitor select by.
    pub selector: Value,
    pub addresses: Vec<IpAddr>,
    /// How many nodes it is meant for, once its controller has said.
    pub nodes: Option<u64>,
    /// The data of its ConfigMap, or why that could not be read.
    pub config: Result<Value, String>,
}

impl NodeCache {
    pub(super) fn new(daemon_set: &Value) -> Option<Self> {
        let pod = pod_of(daemon_set);
        let addresses = flag_values(pod, "localip");
        let namespace = text(&daemon_set["metadata"]["namespace"]);
        // A tenant's DaemonSet must not get to write the cluster's routes.
        let is_trusted = namespace == "kube-system" || pod["hostNetwork"] == true;
        let status = &daemon_set["status"];
        let nodes = status["desiredNumberScheduled"].as_u64();
        let nodes = nodes.filter(|_| !status["observedGeneration"].is_null());
        (is_trusted && nodes != Some(0) && !addresses.is_empty()).then(|| Self {
            namespace: namespace.to_owned(),
            name: text(&daemon_set["metadata"]["name"]).to_owned(),
            pod: pod.clone(),
            selector: daemon_set["spec"]["selector"]["matchLabels"].clone(),
            addresses: addresses.into_iter().flat_map(str::parse).collect(),
            nodes,
            config: Ok(Value::Null),
        })
    }

    /// As under Cilium's Local Redirect Policy, where it holds no address of the node's.
    pub(super) fn is_on_pod_network(&self) -> bool {
        self.pod["hostNetwork"] != true
    }

    /// The one from which it reads stub domains. Empty if it mounts none.
    pub(super) fn kube_dns_config_map(&self) -> &str {
        let folder = flag_values(&self.pod, "kubednscm").pop();
        let folder = folder.unwrap_or("/etc/kube-dns").trim_end_matches('/');
        let mut mounts = items(&self.pod["containers"]).flat_map(|it| items(&it["volumeMounts"]));
        let mount = mounts.find(|mount| text(&mount["mountPath"]).trim_end_matches('/') == folder);
        let is_its = |volume: &&Value| mount.is_some_and(|mount| mount["name"] == volume["name"]);
        let volume = items(&self.pod["volumes"]).find(is_its);
        volume.map_or("", |volume| text(&volume["configMap"]["name"]))
    }

    fn corefile(&self) -> Option<&str> {
        self.config.as_ref().ok()?["Corefile"].as_str()
    }

    pub(super) fn metrics_port(&self) -> Option<u16> {
        let words = self.corefile()?.split_whitespace();
        let address = words.skip_while(|word| *word != "prometheus").nth(1)?;
        address.rsplit(':').next()?.parse().ok()
    }
}
