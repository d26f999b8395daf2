//! The pods on this node, by address.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use nodens_wire::Name;

use crate::Id;

#[derive(Debug, PartialEq, Eq)]
pub struct Pod {
    pub id: Id,
    /// Empty if it has none of its own: it is on the host's network, or has finished.
    pub addresses: Vec<IpAddr>,
    pub terminating: bool,
    /// `None` unless its policy is ClusterFirst.
    pub search: Option<Search>,
}

/// What its `dnsConfig` adds to the kubelet's resolv.conf.
#[derive(Debug, PartialEq, Eq)]
pub struct Search {
    pub domains: Vec<Name>,
    pub ndots: usize,
}

pub struct Pods(HashMap<IpAddr, Option<Arc<Pod>>>);

impl Pods {
    /// An address passes from a terminating pod to its successor before the first is gone. Where
    /// that does not settle a clash, the address belongs to nobody.
    pub fn new<'a>(pods: impl Iterator<Item = &'a Arc<Pod>>) -> Self {
        let pods: Vec<_> = pods.collect();
        let mut by_address = HashMap::new();
        for terminating in [true, false] {
            let mut claims = HashMap::new();
            for pod in pods.iter().filter(|pod| pod.terminating == terminating) {
                for &address in &pod.addresses {
                    claims
                        .entry(address)
                        .and_modify(|clash| *clash = None)
                        .or_insert_with(|| Some(Arc::clone(pod)));
                }
            }
            by_address.extend(claims);
        }
        Self(by_address)
    }

    #[inline]
    pub fn at(&self, address: IpAddr) -> Option<&Pod> {
        self.0.get(&address)?.as_deref()
    }
}
