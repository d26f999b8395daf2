//! Finding every kind of network policy through the API's discovery, and the pods that they select.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use nodens_kube::UserClient;
use serde_json::{Value, json};

use super::model::{Labels, Pod, labels};
use crate::objects::{full_name, items, text};

pub(super) const KUBERNETES: &str = "networking.k8s.io";
pub(super) const CILIUM: &str = "cilium.io";
pub(super) const CALICO: &str = "crd.projectcalico.org";
/// Calico's own API server, where there is one, shows the same objects in this group.
const CALICO_API: &str = "projectcalico.org";
/// The label of the policy that the chart makes for DNS policies, which is no operator's wish.
const OWN_LABEL: (&str, &str) = ("app.kubernetes.io/name", "nodens");

#[derive(Default)]
pub(in crate::preflight) struct Policies {
    /// Each with its API group. Calico's sets of networks are among them.
    pub(super) objects: Vec<(String, Value)>,
    /// The version in which Calico's policies are to be written.
    pub(super) calico_version: String,
    /// What could not be read.
    pub(super) faults: Vec<String>,
    pub(super) namespaces: BTreeMap<String, Rc<Labels>>,
    /// One of each set of pods that no policy can tell apart by their labels.
    pub(super) pods: Vec<Pod>,
}

/// The chart grants its check the groups of the same kinds.
fn is_policy(kind: &str) -> bool {
    let is_enforced = !kind.starts_with("Staged");
    is_enforced && (kind.ends_with("NetworkPolicy") || kind.ends_with("NetworkSet"))
        || matches!(
            kind,
            "EgressFirewall" | "SecurityGroupPolicy" | "SecurityPolicy"
        )
}

pub(in crate::preflight) async fn read(api: &UserClient) -> Policies {
    let mut read = Policies {
        calico_version: format!("{CALICO}/v1"),
        ..Policies::default()
    };
    match api.get("/apis").await {
        Ok(apis) => {
            for group in items(&apis["groups"]) {
                let has_crds = || items(&apis["groups"]).any(|group| group["name"] == CALICO);
                match text(&group["name"]) {
                    CALICO_API if has_crds() => read.calico_version = format!("{CALICO_API}/v3"),
                    // These are often down, and hold no policy.
                    name if name.ends_with("metrics.k8s.io") => {}
                    name => read.read_group(api, name, group).await,
                }
            }
        }
        Err(error) => read.faults.push(error.to_string()),
    }
    if !read.objects.is_empty()
        && let Err(fault) = read.read_pods(api).await
    {
        read.faults.push(fault);
    }
    read
}

impl Policies {
    /// A kind need not be in its group's preferred version, which comes first.
    async fn read_group(&mut self, api: &UserClient, name: &str, group: &Value) {
        let mut done = HashSet::new();
        for version in items(&group["versions"]).map(|it| text(&it["groupVersion"])) {
            let list = match api.get(&format!("/apis/{version}")).await {
                Ok(list) => list,
                Err(error) => return self.faults.push(format!("{version}: {error}")),
            };
            for resource in items(&list["resources"]) {
                let (kind, plural) = (text(&resource["kind"]), text(&resource["name"]));
                // Envoy Gateway has a SecurityPolicy too.
                let is_other = kind == "SecurityPolicy" && !name.contains("nsx");
                if !is_policy(kind)
                    || is_other
                    || plural.contains('/')
                    || !done.insert(kind.to_owned())
                {
                    continue;
                }
                let keep = |object: &Value| {
                    let mut object = object.clone();
                    object["kind"] = kind.into();
                    object["metadata"]["managedFields"].take();
                    object["metadata"]["annotations"].take();
                    let group = if name == CALICO_API { CALICO } else { name };
                    (group.to_owned(), object)
                };
                match api
                    .list(&format!("/apis/{version}/{plural}"), None, None, keep)
                    .await
                {
                    Ok(objects) => self
                        .objects
                        .extend(objects.into_iter().filter(|(_, it)| !is_the_charts(it))),
                    Err(error) => self.faults.push(error.to_string()),
                }
            }
        }
    }

    async fn read_pods(&mut self, api: &UserClient) -> Result<(), String> {
        let namespace = |it: &Value| {
            let metadata = &it["metadata"];
            (
                text(&metadata["name"]).to_owned(),
                Rc::new(labels(&metadata["labels"])),
            )
        };
        let namespaces = api.list("/api/v1/namespaces", None, None, namespace).await;
        self.namespaces = BTreeMap::from_iter(namespaces.map_err(|error| error.to_string())?);
        let seen = RefCell::new(HashSet::new());
        let keep = |pod: &Value| {
            let (metadata, spec) = (&pod["metadata"], &pod["spec"]);
            let kind = json!([
                metadata["namespace"],
                metadata["labels"],
                spec["serviceAccountName"]
            ]);
            let asks_the_cluster = spec["hostNetwork"] != true && spec["dnsPolicy"] != "Default";
            (asks_the_cluster && seen.borrow_mut().insert(kind.to_string()))
                .then(|| Box::new(self.pod(pod)))
        };
        let running = Some("status.phase!=Succeeded,status.phase!=Failed");
        let pods = api.list("/api/v1/pods", None, running, keep).await;
        let pods = pods.map_err(|error| error.to_string())?;
        self.pods = pods.into_iter().flatten().map(|pod| *pod).collect();
        Ok(())
    }

    pub(super) fn pod(&self, pod: &Value) -> Pod {
        let (metadata, spec) = (&pod["metadata"], &pod["spec"]);
        let namespace = text(&metadata["namespace"]);
        let ports = items(&spec["containers"]).flat_map(|container| items(&container["ports"]));
        let named = |port: &Value| {
            let number = port["containerPort"].as_u64()?.try_into().ok()?;
            let protocol = port["protocol"].as_str().unwrap_or("TCP").to_owned();
            Some((port["name"].as_str()?.to_owned(), protocol, number))
        };
        let addresses = items(&pod["status"]["podIPs"]).map(|it| text(&it["ip"]).parse());
        Pod {
            name: full_name(pod),
            namespace: namespace.to_owned(),
            namespace_labels: self.namespaces.get(namespace).cloned().unwrap_or_default(),
            labels: labels(&metadata["labels"]),
            service_account: text(&spec["serviceAccountName"]).to_owned(),
            addresses: addresses.flatten().collect(),
            ports: ports.filter_map(named).collect(),
        }
    }
}

fn is_the_charts(object: &Value) -> bool {
    let metadata = &object["metadata"];
    metadata["name"] == "nodens-dns-policies" && metadata["labels"][OWN_LABEL.0] == OWN_LABEL.1
}
