//! Reading what `preflight` needs of a cluster.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::{Context as _, Result};
use nodens_corefile::{Fault, Source};
use nodens_kube::{ApiError, UserClient};
use serde_json::Value;

use super::node_cache::NodeCache;
use super::pod_spec::{container_flag_values, is_ready};
use super::policies::{self, Policies};
use crate::corefile::{Folder, Mount};
use crate::fleet::REAL_NODES;
use crate::objects::{items, text};

/// What was read, or why it could not be. An object that does not exist is `Null`.
pub(super) type Read<T> = Result<T, String>;

/// Where distributions put their DNS.
const DNS_NAMESPACES: [&str; 2] = ["kube-system", "openshift-dns"];
/// Those that are read, beside the ones that the DNS pods and a node cache mount.
const CONFIG_MAPS: [&str; 5] = [
    "nodens",
    "cilium-config",
    "kube-proxy",
    "kube-proxy-config",
    "kubelet-config",
];

const REDIRECTS: &str = "/apis/cilium.io/v2/namespaces/kube-system/ciliumlocalredirectpolicies";

pub(super) struct Survey {
    pub version: String,
    pub nodes: Read<Vec<Node>>,
    /// The running settings of one node's kubelet.
    pub kubelet: Read<Value>,
    /// The Service of the cluster's DNS.
    pub dns: Read<Value>,
    /// Those beside it.
    pub services: Vec<Value>,
    /// Those that it selects, with the ready ones first.
    pub dns_pods: Read<Vec<Value>>,
    /// `None` if they have none from a ConfigMap, as with kube-dns.
    pub corefile: Read<Option<DnsCorefile>>,
    pub daemon_sets: Read<Vec<Value>>,
    pub node_cache: Option<NodeCache>,
    /// One of kube-proxy's pods, which may be a static one.
    pub kube_proxy: Read<Value>,
    /// The data of each of [`CONFIG_MAPS`].
    pub config_maps: BTreeMap<&'static str, Read<Value>>,
    /// Calico's settings.
    pub felix: Read<Value>,
    /// Cilium's Local Redirect Policies, beside the DNS Service.
    pub redirects: Vec<Value>,
    pub policies: Policies,
    pub service_count: Read<u64>,
    pub pod_count: Read<u64>,
}

pub(super) struct DnsCorefile {
    /// Its name in its folder.
    pub file: String,
    pub mounts: Vec<Mount>,
    pub source: Result<Source, Fault>,
}

#[derive(Clone, Default)]
pub(super) struct Node {
    pub name: String,
    pub is_ready: bool,
    pub is_linux: bool,
    pub kernel: String,
    pub architecture: String,
    /// Its own, and those of Calico's tunnels.
    pub addresses: Vec<IpAddr>,
    /// k3s runs kube-proxy inside itself, and records its own arguments.
    pub k3s_arguments: Option<String>,
}

impl Node {
    fn new(node: &Value) -> Self {
        let info = &node["status"]["nodeInfo"];
        let k3s_arguments = node["metadata"]["annotations"]["k3s.io/node-args"].as_str();
        let own = items(&node["status"]["addresses"]).filter(|it| it["type"] == "InternalIP");
        let annotations = node["metadata"]["annotations"]
            .as_object()
            .into_iter()
            .flatten();
        let tunnels = annotations
            .filter(|(key, _)| key.starts_with("projectcalico.org/") && key.ends_with("Addr"));
        let addresses = own
            .map(|it| &it["address"])
            .chain(tunnels.map(|(_, value)| value));
        Self {
            addresses: addresses.flat_map(|it| text(it).parse()).collect(),
            name: text(&node["metadata"]["name"]).to_owned(),
            is_ready: is_ready(node),
            is_linux: info["operatingSystem"] != "windows",
            kernel: text(&info["kernelVersion"]).to_owned(),
            architecture: text(&info["architecture"]).to_owned(),
            k3s_arguments: k3s_arguments.map(str::to_owned),
        }
    }
}

pub(super) async fn survey(api: &UserClient) -> Result<Survey> {
    let version = api.get("/version").await;
    let version = version.context("cannot reach the API server")?;
    let nodes = list(api, "/api/v1/nodes", Some(REAL_NODES), Node::new).await;
    let services = services(api).await;
    let dns = services.clone().map(|services| dns_service(&services));
    let dns_pods = dns_pods(api, &dns).await;
    let daemon_sets = list(api, "/apis/apps/v1/daemonsets", None, Value::clone).await;
    // With rights in kube-system alone, a node cache can still be found.
    let seen = if let Ok(all) = &daemon_sets {
        all.clone()
    } else {
        let path = "/apis/apps/v1/namespaces/kube-system/daemonsets";
        list(api, path, None, Value::clone)
            .await
            .unwrap_or_default()
    };
    let mut node_cache = seen.iter().find_map(NodeCache::new);
    if let Some(cache) = &mut node_cache {
        cache.config = mounted_corefile(api, &cache.namespace, &cache.pod).await;
    }
    let mut config_maps = BTreeMap::new();
    for name in CONFIG_MAPS {
        config_maps.insert(name, config_map(api, "kube-system", name).await);
    }
    Ok(Survey {
        version: text(&version["gitVersion"]).to_owned(),
        kubelet: kubelet(api, &nodes).await,
        nodes,
        corefile: dns_corefile(api, &dns, &dns_pods).await,
        dns_pods,
        dns,
        services: services.unwrap_or_default(),
        daemon_sets,
        node_cache,
        kube_proxy: kube_proxy(api).await,
        config_maps,
        felix: get(
            api,
            "/apis/crd.projectcalico.org/v1/felixconfigurations/default",
        )
        .await,
        redirects: list(api, REDIRECTS, None, Value::clone)
            .await
            .unwrap_or_default(),
        policies: policies::read(api).await,
        service_count: (api.count("/api/v1/services").await).map_err(|error| error.to_string()),
        pod_count: (api.count("/api/v1/pods").await).map_err(|error| error.to_string()),
    })
}

async fn get(api: &UserClient, path: &str) -> Read<Value> {
    match api.get(path).await {
        Err(ApiError::NotFound(_)) => Ok(Value::Null),
        read => read.map_err(|error| error.to_string()),
    }
}

async fn list<T>(
    api: &UserClient,
    path: &str,
    labels: Option<&str>,
    keep: impl Fn(&Value) -> T,
) -> Read<Vec<T>> {
    let listed = api.list(path, labels, None, keep).await;
    listed.map_err(|error| error.to_string())
}

async fn config_map(api: &UserClient, namespace: &str, name: &str) -> Read<Value> {
    let path = format!("/api/v1/namespaces/{namespace}/configmaps/{name}");
    Ok(get(api, &path).await?["data"].clone())
}

async fn first_pod(api: &UserClient, namespace: &str, labels: &str) -> Read<Value> {
    let path = format!("/api/v1/namespaces/{namespace}/pods?limit=1&labelSelector={labels}");
    Ok(get(api, &path).await?["items"][0].clone())
}

async fn kube_proxy(api: &UserClient) -> Read<Value> {
    let pod = first_pod(api, "kube-system", "k8s-app%3Dkube-proxy").await?;
    if pod.is_null() {
        return first_pod(api, "kube-system", "component%3Dkube-proxy").await;
    }
    Ok(pod)
}

async fn kubelet(api: &UserClient, nodes: &Read<Vec<Node>>) -> Read<Value> {
    let mut nodes = nodes.as_ref()?.iter();
    let node = nodes.find(|node| node.is_ready && node.is_linux);
    let name = &node.ok_or("no node is ready")?.name;
    let config = api
        .get(&format!("/api/v1/nodes/{name}/proxy/configz"))
        .await;
    let config =
        config.map_err(|error| format!("the kubelet of {name} cannot be asked: {error}"))?;
    Ok(config["kubeletconfig"].clone())
}

async fn services(api: &UserClient) -> Read<Vec<Value>> {
    for namespace in DNS_NAMESPACES {
        let path = format!("/api/v1/namespaces/{namespace}/services");
        let services = list(api, &path, None, Value::clone).await?;
        if !dns_service(&services).is_null() {
            return Ok(services);
        }
    }
    Ok(Vec::new())
}

/// The Service that kubelets point pods to. Node caches add others, for the same pods.
fn dns_service(services: &[Value]) -> Value {
    let rank = |service: &Value| {
        let name = text(&service["metadata"]["name"]);
        let is_labelled = service["metadata"]["labels"]["k8s-app"] == "kube-dns";
        let has_address = !matches!(text(&service["spec"]["clusterIP"]), "" | "None");
        let has_port = items(&service["spec"]["ports"]).any(|port| port["port"] == 53);
        let usual = [
            "kube-dns",
            "coredns",
            "rke2-coredns-rke2-coredns",
            "dns-default",
        ];
        let rank = usual.iter().position(|usual| *usual == name);
        rank.or((is_labelled && !name.contains("upstream")).then_some(usual.len()))
            .filter(|_| has_address && has_port)
    };
    let ranked = services
        .iter()
        .filter_map(|service| Some((rank(service)?, service)));
    let best = ranked.min_by_key(|&(rank, _)| rank);
    best.map_or(Value::Null, |(_, service)| service.clone())
}

async fn dns_pods(api: &UserClient, dns: &Read<Value>) -> Read<Vec<Value>> {
    let dns = dns.as_ref()?;
    let Some(selector) = dns["spec"]["selector"].as_object() else {
        return Ok(Vec::new());
    };
    let labels = (selector.iter()).map(|(key, value)| format!("{key}={}", text(value)));
    let labels = labels.collect::<Vec<_>>().join(",");
    let namespace = text(&dns["metadata"]["namespace"]);
    let path = format!("/api/v1/namespaces/{namespace}/pods");
    let mut pods = list(api, &path, Some(&labels), Value::clone).await?;
    pods.sort_by_key(|pod| !is_ready(pod));
    Ok(pods)
}

/// Found as CoreDNS finds it: by its argument `-conf`, among the volumes of its own container.
async fn dns_corefile(
    api: &UserClient,
    dns: &Read<Value>,
    pods: &Read<Vec<Value>>,
) -> Read<Option<DnsCorefile>> {
    let namespace = text(&dns.as_ref()?["metadata"]["namespace"]);
    let pod = &pods
        .as_ref()?
        .first()
        .ok_or("the cluster's DNS has no pod")?["spec"];
    for container in items(&pod["containers"]) {
        let conf = container_flag_values(container, "conf").pop();
        let path = match conf.unwrap_or("Corefile") {
            path if path.starts_with('/') => path.to_owned(),
            path => format!(
                "{}/{path}",
                text(&container["workingDir"]).trim_end_matches('/')
            ),
        };
        let mounts = Mount::beside(&path, container, pod);
        let folder = Folder::fetch(api, namespace, &mounts).await;
        let file = path.rsplit('/').next().unwrap_or_default().to_owned();
        if let Some(source) = folder.map_err(|error| error.to_string())?.source(&file) {
            return Ok(Some(DnsCorefile {
                file,
                mounts,
                source,
            }));
        }
    }
    Ok(None)
}

/// The data of the pod's ConfigMap that has a Corefile.
async fn mounted_corefile(api: &UserClient, namespace: &str, pod: &Value) -> Read<Value> {
    for name in items(&pod["volumes"]).filter_map(|volume| volume["configMap"]["name"].as_str()) {
        let data = config_map(api, namespace, name).await?;
        if data["Corefile"].is_string() {
            return Ok(data);
        }
    }
    Ok(Value::Null)
}

impl Survey {
    pub(super) fn daemon_set(&self, names: &[&str]) -> Option<&Value> {
        let mut all = self.daemon_sets.iter().flatten();
        all.find(|daemon_set| names.contains(&text(&daemon_set["metadata"]["name"])))
    }

    pub(super) fn has_cilium(&self) -> bool {
        self.daemon_set(&["cilium", "anetd"]).is_some()
    }

    /// Empty if it is not set, or cannot be read.
    pub(super) fn cilium_setting(&self, key: &str) -> &str {
        let config = self.config_maps.get("cilium-config");
        (config.and_then(|data| data.as_ref().ok())).map_or("", |data| text(&data[key]))
    }

    /// In the settings of the agents that are installed.
    pub(super) fn has_search_shortcut(&self) -> bool {
        let file = self.config_maps["nodens"]
            .as_ref()
            .map(|data| text(&data["nodens.yaml"]));
        let settings: Value = serde_saphyr::from_str(file.unwrap_or_default()).unwrap_or_default();
        settings
            .as_object()
            .into_iter()
            .flatten()
            .any(|(key, value)| {
                let is_it = key
                    .replace(['-', '_'], "")
                    .eq_ignore_ascii_case("searchshortcut");
                is_it
                    && (*value == true
                        || ["on", "yes", "true"].contains(&&*text(value).to_lowercase()))
            })
    }

    /// The cluster IPs of its DNS.
    pub(super) fn dns_addresses(&self) -> Vec<IpAddr> {
        self.dns.iter().flat_map(cluster_ips).collect()
    }
}

pub(super) fn cluster_ips(service: &Value) -> impl Iterator<Item = IpAddr> {
    items(&service["spec"]["clusterIPs"]).filter_map(|address| text(address).parse().ok())
}
