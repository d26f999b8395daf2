//! The watch of this node's Pods. Nothing else depends on it, readiness included.

use std::collections::HashMap;
use std::sync::Arc;

use arc_swap::ArcSwapOption;
use nodens_zone::{Id, Pod, Pods, Search, parse_address};
use prost::Message as _;

use super::resource::Resource;
use super::watcher::Event;
use crate::proto;

/// What the kubelet writes unless the pod says otherwise.
const NDOTS: usize = 5;

impl Resource<Pod> {
    pub(crate) fn pods_on(node: &str) -> Self {
        let decode = |bytes| {
            let pod = proto::Pod::decode(bytes)?;
            let converted = convert(&pod);
            Ok((pod.metadata, Ok(converted)))
        };
        Self {
            plural: "pods",
            group: "",
            namespace: None,
            selector: format!("fieldSelector=spec.nodeName%3D{node}&"),
            decode,
        }
    }
}

fn convert(
    proto::Pod {
        metadata,
        spec,
        status,
    }: &proto::Pod,
) -> Pod {
    // A finished pod keeps its address in the API long after another has been given it.
    let has_own_address =
        !spec.host_network && !matches!(status.phase.as_str(), "Succeeded" | "Failed");
    let addresses = status
        .pod_ips
        .iter()
        .filter(|_| has_own_address)
        .filter_map(|address| parse_address(&address.ip));
    let search = || {
        let ndots = spec
            .dns_config
            .options
            .iter()
            .rfind(|option| option.key == "ndots");
        let domains = spec
            .dns_config
            .searches
            .iter()
            .map(|domain| domain.parse().ok())
            .collect::<Option<_>>()?;
        Some(Search {
            domains,
            ndots: ndots.map_or(Some(NDOTS), |option| option.value.parse().ok())?,
        })
    };
    Pod {
        id: Id::new(&metadata.namespace, &metadata.name),
        addresses: addresses.collect(),
        terminating: metadata.deletion_timestamp.is_some(),
        search: spec
            .dns_policy
            .starts_with("ClusterFirst")
            .then(search)
            .flatten(),
    }
}

pub(crate) struct PodWriter {
    /// Empty while the watch is not running: addresses may have changed hands since.
    pub published: Arc<ArcSwapOption<Pods>>,
    pub held: HashMap<Id, Arc<Pod>>,
}

impl PodWriter {
    pub(crate) fn apply(&mut self, event: Event<Pod>) {
        match event {
            Event::ListStart => self.held.clear(),
            Event::Listed(pod) | Event::Put(pod) => {
                drop(self.held.insert(pod.id.clone(), Arc::new(pod)))
            }
            Event::Remove(id) => drop(self.held.remove(&id)),
            Event::ListEnd => {}
            Event::Flush => self
                .published
                .store(Some(Arc::new(Pods::new(self.held.values())))),
            Event::Disconnected => self.published.store(None),
        }
    }
}
