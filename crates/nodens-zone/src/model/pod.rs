//! The pods on this node, and which of them has an address.
//!
//! A pod's address reaches the API only after its first queries, and stays there after another pod
//! has been given it. But the pod itself is known early, as one that waits for an address.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use nodens_wire::Name;

use crate::{Id, LabelSet};

#[derive(Debug, PartialEq, Eq)]
pub struct Pod {
    pub id: Id,
    /// Such as `deployment/web`, or `pod/web` if no controller owns it.
    pub workload: String,
    pub labels: LabelSet,
    /// Empty on the host's network.
    pub addresses: Vec<IpAddr>,
    /// Empty unless it is on the host's network.
    pub node_addresses: Vec<IpAddr>,
    pub phase: Phase,
    /// `None` unless its policy is ClusterFirst.
    pub search: Option<Search>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// It has no address yet, as far as the API knows.
    Starting,
    Running,
    /// Its containers have ended, or it is being deleted and none runs. Its address may be another's already.
    Ending,
    Finished,
}

/// What its `dnsConfig` adds to the kubelet's resolv.conf.
#[derive(Debug, PartialEq, Eq)]
pub struct Search {
    pub domains: Vec<Name>,
    pub ndots: usize,
}

/// A pod, and when the agent saw it come and go.
#[derive(Clone)]
pub struct Tenure {
    pub pod: Arc<Pod>,
    /// `None` if it was there at the first list.
    pub from: Option<Instant>,
    pub until: Option<Instant>,
}

#[derive(Clone, Default)]
pub struct Pods {
    by_address: HashMap<IpAddr, Vec<Tenure>>,
    starting: Vec<Arc<Pod>>,
    /// An agent on the pod network cannot see these for itself.
    pub node_addresses: Vec<IpAddr>,
    /// Whether the watch has broken, so that pods may have come and gone unseen.
    pub is_stale: bool,
}

impl Pods {
    /// Of the pods that are here, and those that have lately gone.
    pub fn new<'a>(tenures: impl Iterator<Item = &'a Tenure>) -> Self {
        let mut pods = Self::default();
        for tenure in tenures {
            if tenure.until.is_none()
                && tenure.pod.addresses.is_empty()
                && tenure.pod.phase == Phase::Starting
            {
                pods.starting.push(Arc::clone(&tenure.pod));
            }
            pods.node_addresses.extend(&tenure.pod.node_addresses);
            for &address in &tenure.pod.addresses {
                pods.by_address
                    .entry(address)
                    .or_default()
                    .push(tenure.clone());
            }
        }
        pods
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.by_address.keys().copied()
    }

    fn holders(&self, address: IpAddr) -> impl Iterator<Item = &Pod> {
        let tenures = self.by_address.get(&address).into_iter().flatten();
        tenures.filter(|it| it.until.is_none()).map(|it| &*it.pod)
    }

    /// The one running pod that has this address. An address passes from a pod that is ending to
    /// its successor before the first is gone.
    #[inline]
    pub fn at(&self, address: IpAddr) -> Option<&Pod> {
        let mut running = self
            .holders(address)
            .filter(|pod| pod.phase == Phase::Running);
        running.next().filter(|_| running.next().is_none())
    }

    /// Every pod that a query from this address could be from. One that is deleted by force leaves the
    /// API while it still runs.
    pub fn candidates(&self, address: IpAddr) -> Vec<&Pod> {
        if let Some(pod) = self.at(address) {
            return vec![pod];
        }
        let tenures = self.by_address.get(&address).into_iter().flatten();
        let tenures = tenures.filter(|it| it.until.is_none() || it.pod.phase != Phase::Finished);
        let pods = tenures.map(|it| &it.pod).chain(&self.starting);
        pods.map(|pod| &**pod).collect()
    }

    /// Whether the pod that has this address may only be known later.
    #[inline]
    pub fn may_learn_of(&self, address: IpAddr) -> bool {
        !self.starting.is_empty() && self.at(address).is_none()
    }

    /// For reports: the newest pod that may have had this address at that time.
    pub fn owner(&self, address: IpAddr, at: Instant) -> Option<&Pod> {
        let covers = |it: &&Tenure| {
            it.from.is_none_or(|from| from <= at) && it.until.is_none_or(|until| at <= until)
        };
        let tenures = self.by_address.get(&address)?.iter().filter(covers);
        let newest = tenures.max_by_key(|it| (it.from, it.pod.phase == Phase::Running));
        newest.map(|it| &*it.pod)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn an_address_is_certain_only_with_a_running_pod_and_is_remembered_for_reports() {
        let start = Instant::now();
        let at = |second| start + Duration::from_secs(second);
        let address = IpAddr::from([10, 0, 0, 1]);
        let tenure = |name, phase, from, until: Option<u64>| Tenure {
            pod: Arc::new(Pod {
                id: Id::new("shop", name),
                workload: String::new(),
                labels: LabelSet::default(),
                addresses: Vec::from_iter((phase != Phase::Starting).then_some(address)),
                node_addresses: Vec::new(),
                phase,
                search: None,
            }),
            from: Some(at(from)),
            until: until.map(at),
        };
        let gone = tenure("gone", Phase::Finished, 1, Some(3));
        let (ending, starting) = (
            tenure("ending", Phase::Ending, 5, None),
            tenure("new", Phase::Starting, 7, None),
        );
        let running = tenure("running", Phase::Running, 9, None);
        let names = |pods: &Pods| {
            let pods = pods.candidates(address);
            pods.iter()
                .map(|pod| pod.id.name().to_owned())
                .collect::<Vec<_>>()
        };

        let forced = tenure("forced", Phase::Running, 1, Some(3));
        assert_eq!(
            names(&Pods::new([&forced, &starting].into_iter())),
            ["forced", "new"]
        );
        let pods = Pods::new([&gone, &ending, &starting].into_iter());
        assert_eq!(names(&pods), ["ending", "new"]);
        assert!(pods.may_learn_of(address));
        let pods = Pods::new([&gone, &ending, &starting, &running].into_iter());
        assert_eq!(names(&pods), ["running"]);
        let owners =
            [2, 4, 6, 10].map(|second| pods.owner(address, at(second)).map(|pod| pod.id.name()));
        assert_eq!(
            owners,
            [Some("gone"), None, Some("ending"), Some("running")]
        );
    }
}
