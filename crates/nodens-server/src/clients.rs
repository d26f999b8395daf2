//! Which DNS policies apply to a client's address.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::{ArcSwap, ArcSwapOption, Guard};
use foldhash::HashMap;
use nodens_resolve::{Candidate, Policy, Scope};
use nodens_zone::{Pods, Zone};

/// How long a query waits to learn which pod has sent it.
pub(crate) const MAX_CLIENT_WAIT: Duration = Duration::from_secs(2);

pub struct Clients {
    /// Empty without `watch-pods`, and until their first list.
    pub pods: Arc<ArcSwapOption<Pods>>,
    /// The main loop keeps them up to date.
    pub node_addresses: ArcSwap<Vec<IpAddr>>,
    table: ArcSwap<Table>,
}

/// The scopes of the clients that are known for certain, with what they were worked out from.
#[derive(Default)]
pub(crate) struct Table {
    scopes: HashMap<IpAddr, Option<Scope>>,
    policies: Arc<[Arc<Policy>]>,
    pods: Option<Arc<Pods>>,
    node_addresses: Arc<Vec<IpAddr>>,
    /// `None` until the zone is synced.
    namespace_changes: Option<u64>,
}

impl Clients {
    pub(crate) fn new(pods: Arc<ArcSwapOption<Pods>>) -> Self {
        Self {
            pods,
            node_addresses: ArcSwap::default(),
            table: ArcSwap::default(),
        }
    }

    /// It is made again as soon as a pod, a namespace or the policies have changed.
    pub(crate) fn table(&self, policies: &Arc<[Arc<Policy>]>, zone: &Zone) -> Guard<Arc<Table>> {
        let (table, pods, node_addresses) = (
            self.table.load(),
            self.pods.load(),
            self.node_addresses.load(),
        );
        let namespace_changes = zone.is_synced().then(|| zone.namespace_changes());
        if Arc::ptr_eq(&table.policies, policies)
            && table.pods.as_ref().map(Arc::as_ptr) == pods.as_ref().map(Arc::as_ptr)
            && Arc::ptr_eq(&table.node_addresses, &node_addresses)
            && table.namespace_changes == namespace_changes
        {
            return table;
        }
        let certain = pods
            .iter()
            .flat_map(|pods| pods.addresses().filter_map(|it| Some((it, pods.at(it)?))));
        let scopes = certain
            .map(|(address, pod)| (address, Scope::new(policies, &[Candidate::Pod(pod)], zone)));
        let of_node = pods
            .iter()
            .flat_map(|pods| &pods.node_addresses)
            .chain(node_addresses.iter());
        let table = Arc::new(Table {
            scopes: scopes.chain(of_node.map(|&it| (it, None))).collect(),
            policies: Arc::clone(policies),
            pods: pods.clone(),
            node_addresses: node_addresses.clone(),
            namespace_changes,
        });
        self.table.store(Arc::clone(&table));
        Guard::from_inner(table)
    }
}

impl Table {
    #[inline]
    pub(crate) fn scope(&self, address: IpAddr, zone: &Zone) -> Option<Cow<'_, Scope>> {
        match self.scopes.get(&address) {
            Some(scope) => scope.as_ref().map(Cow::Borrowed),
            None => self.uncertain_scope(address, zone).map(Cow::Owned),
        }
    }

    /// If no known pod can have the address, or the watch has broken, the client could be any pod: one
    /// that the watch is late to show, one on another node, or one with a second interface.
    #[cold]
    fn uncertain_scope(&self, address: IpAddr, zone: &Zone) -> Option<Scope> {
        let pods = self.pods.iter().flat_map(|pods| pods.candidates(address));
        let mut candidates: Vec<_> = pods.map(Candidate::Pod).collect();
        if candidates.is_empty() || self.pods.as_ref().is_some_and(|pods| pods.is_stale) {
            candidates.push(Candidate::AnyPod);
        }
        Scope::new(&self.policies, &candidates, zone)
    }
}

#[cfg(test)]
mod tests {
    use nodens_zone::{Id, Index, LabelSet, Object, Phase, Pod, Tenure};

    use super::*;

    #[test]
    fn an_unknown_address_is_taken_for_a_starting_pods_only_while_the_watch_runs() {
        let zone = Index::build([Object::namespace("free", LabelSet::default()).unwrap()], 0);
        let policy = Policy {
            namespaces: "sandbox".parse().unwrap(),
            ..Policy::default()
        };
        let policies: Arc<[_]> = Arc::new([Arc::new(policy)]);
        let pod = Pod {
            id: Id::new("free", "app"),
            workload: String::new(),
            labels: LabelSet::default(),
            addresses: Vec::new(),
            node_addresses: vec![[10, 0, 0, 2].into()],
            phase: Phase::Starting,
            search: None,
        };
        let tenure = Tenure {
            pod: Arc::new(pod),
            from: None,
            until: None,
        };
        for is_stale in [false, true] {
            let mut pods = Pods::new([&tenure].into_iter());
            pods.is_stale = is_stale;
            let table =
                Clients::new(Arc::new(ArcSwapOption::from_pointee(pods))).table(&policies, &zone);
            let is_restricted = |last| table.scope([10, 0, 0, last].into(), &zone).is_some();
            assert_eq!((is_restricted(2), is_restricted(9)), (false, is_stale));
        }
    }
}
