//! The watch of this node's Pods. Nothing else depends on it, readiness included.

use std::collections::HashMap;
use std::sync::Arc;

use arc_swap::ArcSwapOption;
use bytes::Bytes;
use nodens_zone::{Id, Pod, Pods, Search, parse_address};
use prost::{DecodeError, Message};

use super::resource::Resource;
use super::watcher::Event;
use crate::kinds::{Collection, Decoded};
use crate::proto::{Label, ObjectMeta};

/// What the kubelet writes unless the pod says otherwise.
const NDOTS: usize = 5;

#[derive(Message)]
struct PodMessage {
    #[prost(message, required, tag = 1)]
    metadata: ObjectMeta,
    #[prost(message, required, tag = 2)]
    spec: PodSpec,
    #[prost(message, required, tag = 3)]
    status: PodStatus,
}

#[derive(Message)]
struct PodSpec {
    #[prost(string, tag = 6)]
    dns_policy: String,
    #[prost(bool, tag = 11)]
    host_network: bool,
    #[prost(message, required, tag = 26)]
    dns_config: PodDnsConfig,
}

#[derive(Message)]
struct PodDnsConfig {
    #[prost(string, repeated, tag = 2)]
    searches: Vec<String>,
    /// An option has the same two fields as a label.
    #[prost(message, repeated, tag = 3)]
    options: Vec<Label>,
}

#[derive(Message)]
struct PodStatus {
    #[prost(string, tag = 1)]
    phase: String,
    #[prost(message, repeated, tag = 12)]
    pod_ips: Vec<PodIp>,
}

#[derive(Message)]
struct PodIp {
    #[prost(string, tag = 1)]
    ip: String,
}

impl Resource<Pod> {
    pub(crate) fn pods_on(node: &str) -> Self {
        Self {
            name: "pods",
            collection: Collection {
                group: "",
                version: "v1",
                plural: "pods",
                is_custom: false,
                namespaced: true,
            },
            namespace: None,
            selector: Some(format!("fieldSelector=spec.nodeName%3D{node}")),
            decode,
        }
    }
}

fn decode(bytes: Bytes) -> Result<Decoded<Pod>, DecodeError> {
    let PodMessage {
        metadata,
        spec,
        status,
    } = PodMessage::decode(bytes)?;
    // A finished pod keeps its address in the API long after another has been given it.
    let has_finished = matches!(status.phase.as_str(), "Succeeded" | "Failed");
    let addresses = if spec.host_network || has_finished {
        Vec::new()
    } else {
        status
            .pod_ips
            .iter()
            .filter_map(|address| parse_address(&address.ip))
            .collect()
    };
    let pod = Pod {
        id: Id::new(&metadata.namespace, &metadata.name),
        addresses,
        terminating: metadata.deletion_timestamp.is_some(),
        search: search(&spec),
    };
    Ok(Decoded {
        metadata,
        object: Ok(pod),
    })
}

/// `None` unless the pod uses the cluster's search path, and all that it adds can be read.
fn search(spec: &PodSpec) -> Option<Search> {
    if !spec.dns_policy.starts_with("ClusterFirst") {
        return None;
    }
    let PodDnsConfig { searches, options } = &spec.dns_config;
    let ndots = match options.iter().rfind(|option| option.key == "ndots") {
        Some(option) => option.value.parse().ok()?,
        None => NDOTS,
    };
    let domains = searches.iter().map(|domain| domain.parse().ok());
    Some(Search {
        domains: domains.collect::<Option<_>>()?,
        ndots,
    })
}

pub(crate) struct PodWriter {
    /// Empty while the watch is not running: addresses may have changed hands since.
    published: Arc<ArcSwapOption<Pods>>,
    by_id: HashMap<Id, Arc<Pod>>,
}

impl PodWriter {
    pub(crate) fn new(published: Arc<ArcSwapOption<Pods>>) -> Self {
        Self {
            published,
            by_id: HashMap::new(),
        }
    }

    pub(crate) fn apply(&mut self, event: Event<Pod>) {
        match event {
            Event::ListStart => self.by_id.clear(),
            Event::Listed(pod) | Event::Put(pod) => {
                self.by_id.insert(pod.id.clone(), Arc::new(pod));
            }
            Event::Remove(id) => {
                self.by_id.remove(&id);
            }
            Event::ListEnd => {}
            Event::Flush => {
                let pods = Pods::new(self.by_id.values());
                self.published.store(Some(Arc::new(pods)));
            }
            Event::Disconnected => self.published.store(None),
        }
    }
}
