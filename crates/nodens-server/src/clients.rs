//! Which DNS policies apply to a client's address.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::{ArcSwap, ArcSwapOption, Guard};
use foldhash::HashMap;
use nodens_resolve::{Candidate, Policy, Scope};
use nodens_zone::{Pods, Zone};
use parking_lot::Mutex;

/// How long a query waits to learn which pod has sent it.
pub(crate) const MAX_CLIENT_WAIT: Duration = Duration::from_secs(2);
const MAX_STRANGERS: usize = 4096;

pub struct Clients {
    /// Empty without `watch-pods`, and until their first list.
    pub pods: Arc<ArcSwapOption<Pods>>,
    /// The main loop keeps them up to date.
    pub node_addresses: ArcSwap<Vec<IpAddr>>,
    table: ArcSwap<Table>,
    /// When each address that no pod could have first asked.
    strangers: Mutex<HashMap<IpAddr, Instant>>,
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
            strangers: Mutex::default(),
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
        let table = Arc::new(Table {
            scopes: scopes
                .chain(node_addresses.iter().map(|&it| (it, None)))
                .collect(),
            policies: Arc::clone(policies),
            pods: pods.clone(),
            node_addresses: node_addresses.clone(),
            namespace_changes,
        });
        self.table.store(Arc::clone(&table));
        Guard::from_inner(table)
    }

    #[inline]
    pub(crate) fn scope<'a>(
        &self,
        table: &'a Table,
        address: IpAddr,
        zone: &Zone,
        now: Instant,
    ) -> Option<Cow<'a, Scope>> {
        match table.scopes.get(&address) {
            Some(scope) => scope.as_ref().map(Cow::Borrowed),
            None => self
                .uncertain_scope(table, address, zone, now)
                .map(Cow::Owned),
        }
    }

    /// An address that no known pod can have may be that of a pod which the watch is late to show. If
    /// the watch runs, and shows none in time, the client is no pod.
    #[cold]
    fn uncertain_scope(
        &self,
        table: &Table,
        address: IpAddr,
        zone: &Zone,
        now: Instant,
    ) -> Option<Scope> {
        let pods = table.pods.iter().flat_map(|pods| pods.candidates(address));
        let mut candidates: Vec<_> = pods.map(Candidate::Pod).collect();
        let is_watching = table.pods.as_ref().is_some_and(|pods| !pods.is_stale);
        let mut strangers = self.strangers.lock();
        if candidates.is_empty() && is_watching {
            if strangers.len() == MAX_STRANGERS {
                strangers.clear();
            }
            strangers.entry(address).or_insert(now);
        }
        if (strangers.get(&address)).is_some_and(|&since| now >= since + MAX_CLIENT_WAIT) {
            candidates.push(Candidate::NoPod);
        }
        drop(strangers);
        if candidates.is_empty() {
            candidates.push(Candidate::AnyPod);
        }
        Scope::new(&table.policies, &candidates, zone)
    }
}
