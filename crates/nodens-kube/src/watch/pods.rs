//! The watch of this node's Pods. Readiness depends on it only under DNS policies.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use bytes::Bytes;
use nodens_zone::{Id, Phase, Pod, Pods, Search, Tenure, parse_address};
use prost::{DecodeError, Message};

use super::resource::Resource;
use super::watcher::Event;
use crate::kinds::{Collection, Decoded};
use crate::proto::{Label, ObjectMeta};

/// What the kubelet writes unless the pod says otherwise.
const NDOTS: usize = 5;
/// For how long reports can still name a pod that has gone.
const REMEMBERED: Duration = Duration::from_mins(3);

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
    #[prost(message, repeated, tag = 8)]
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Message)]
struct ContainerStatus {
    #[prost(message, required, tag = 2)]
    state: ContainerState,
}

#[derive(Message)]
struct ContainerState {
    #[prost(bytes = "bytes", optional, tag = 2)]
    running: Option<Bytes>,
    #[prost(bytes = "bytes", optional, tag = 3)]
    terminated: Option<Bytes>,
}

/// The same object, read for its owners. Other kinds are spared that.
#[derive(Message)]
struct Owned {
    #[prost(message, required, tag = 1)]
    metadata: Owners,
}

#[derive(Message)]
struct Owners {
    #[prost(message, repeated, tag = 13)]
    references: Vec<OwnerReference>,
}

#[derive(Message)]
struct OwnerReference {
    #[prost(string, tag = 1)]
    kind: String,
    #[prost(string, tag = 3)]
    name: String,
    #[prost(bool, tag = 6)]
    controller: bool,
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
    } = PodMessage::decode(bytes.clone())?;
    let owners = Owned::decode(bytes)?.metadata.references;
    let all = status.pod_ips.iter().filter_map(|it| parse_address(&it.ip));
    let (node_addresses, addresses): (Vec<_>, Vec<_>) = all.partition(|_| spec.host_network);
    let containers = &status.container_statuses;
    let have_ended =
        !containers.is_empty() && containers.iter().all(|it| it.state.terminated.is_some());
    let phase = match status.phase.as_str() {
        "Succeeded" | "Failed" => Phase::Finished,
        _ if addresses.is_empty() && !spec.host_network => Phase::Starting,
        // A pod may run for its whole grace period. Its end is reported while a successor is still starting.
        _ if containers.iter().any(|it| it.state.running.is_some()) => Phase::Running,
        _ if have_ended || metadata.deletion_timestamp.is_some() => Phase::Ending,
        _ => Phase::Running,
    };
    let owner = owners.iter().find(|owner| owner.controller);
    let pod = Pod {
        id: Id::new(&metadata.namespace, &metadata.name),
        workload: workload(&metadata, owner, crate::unix_now() / 60),
        labels: metadata.label_set(),
        addresses,
        node_addresses,
        phase,
        search: search(&spec),
    };
    Ok(Decoded {
        metadata,
        object: Ok(pod),
    })
}

/// A Deployment names its ReplicaSets by the hash in their pods' labels, and a CronJob names its Jobs
/// by the minute since 1970 for which they were due.
fn workload(pod: &ObjectMeta, owner: Option<&OwnerReference>, minute: u32) -> String {
    const YEAR: u32 = 365 * 24 * 60;
    let Some(OwnerReference { kind, name, .. }) = owner else {
        return format!("pod/{}", pod.name);
    };
    let is_recent = |due: &str| due.parse().is_ok_and(|due| minute.abs_diff(due) < YEAR);
    match (kind.as_str(), name.rsplit_once('-')) {
        ("ReplicaSet", Some((front, hash))) if pod.label("pod-template-hash") == Some(hash) => {
            format!("deployment/{front}")
        }
        ("Job", Some((front, due))) if is_recent(due) => format!("cronjob/{front}"),
        // A tenant can write anything here.
        _ => {
            let text = format!("{}/{name}", kind.to_ascii_lowercase());
            text.chars()
                .filter(char::is_ascii_graphic)
                .take(320)
                .collect()
        }
    }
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
    /// Empty until the first list.
    published: Arc<ArcSwapOption<Pods>>,
    by_id: HashMap<Id, Tenure>,
    /// During a list: the pods from before it that it has not named yet.
    unlisted: HashMap<Id, Tenure>,
    gone: Vec<Tenure>,
}

impl PodWriter {
    pub(crate) fn new(published: Arc<ArcSwapOption<Pods>>) -> Self {
        Self {
            published,
            by_id: HashMap::new(),
            unlisted: HashMap::new(),
            gone: Vec::new(),
        }
    }

    pub(crate) fn apply(&mut self, event: Event<Pod>) {
        let now = Instant::now();
        match event {
            Event::ListStart => self.unlisted.extend(self.by_id.drain()),
            Event::Listed(pod) => {
                let earlier = self.unlisted.remove(&pod.id);
                self.put(pod, earlier, None);
            }
            Event::Put(pod) => {
                let earlier = self.by_id.remove(&pod.id);
                self.put(pod, earlier, Some(now));
            }
            Event::Remove(id) => self.gone.extend(self.by_id.remove(&id)),
            Event::ListEnd => self.gone.extend(self.unlisted.drain().map(|(_, it)| it)),
            Event::Flush => {
                self.gone
                    .retain_mut(|it| now - *it.until.get_or_insert(now) < REMEMBERED);
                let pods = Pods::new(
                    self.by_id
                        .values()
                        .chain(self.unlisted.values())
                        .chain(&self.gone),
                );
                self.published.store(Some(Arc::new(pods)));
            }
            Event::Disconnected => {
                if let Some(mut pods) = self.published.load_full() {
                    Arc::make_mut(&mut pods).is_stale = true;
                    self.published.store(Some(pods));
                }
            }
        }
    }

    /// A finished pod keeps its address in the API long after another has been given it.
    fn put(&mut self, pod: Pod, earlier: Option<Tenure>, from: Option<Instant>) {
        let was_here = earlier.is_some();
        let from = earlier.map_or(from, |earlier| earlier.from);
        let (pod, until) = (Arc::new(pod), None);
        if pod.phase != Phase::Finished {
            self.by_id
                .insert(pod.id.clone(), Tenure { pod, from, until });
        } else if was_here {
            self.gone.push(Tenure { pod, from, until });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_belongs_to_the_workload_that_made_it() {
        let hash = Label {
            key: "pod-template-hash".to_owned(),
            value: "5d8f7".to_owned(),
        };
        let pod = ObjectMeta {
            name: "one".to_owned(),
            labels: vec![hash],
            ..ObjectMeta::default()
        };
        for (kind, name, want) in [
            ("ReplicaSet", "my-web-5d8f7", "deployment/my-web"),
            ("ReplicaSet", "my-web", "replicaset/my-web"),
            ("StatefulSet", "db", "statefulset/db"),
            ("Job", "backup-29979360", "cronjob/backup"),
            ("Job", "backup-20270101", "job/backup-20270101"),
            ("Odd", "a\n b", "odd/ab"),
        ] {
            let owner = OwnerReference {
                kind: kind.to_owned(),
                name: name.to_owned(),
                controller: true,
            };
            assert_eq!(workload(&pod, Some(&owner), 29_979_400), want);
        }
        assert_eq!(workload(&pod, None, 0), "pod/one");
    }
}
