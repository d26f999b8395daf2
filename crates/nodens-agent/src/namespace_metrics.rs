//! Queries by the client's namespace, in a bounded number of series.

use std::collections::HashSet;
use std::time::Duration;

use foldhash::HashMap;
use nodens_config::EventFilter;
use nodens_control::query_line::NODE;
use nodens_metrics::{self as metrics, Counter, Family, Registry};
use nodens_server::QueryBatch;
use nodens_wire::Rcode;

use super::observer::QueryObserver;

/// Further ones count as `(other)`.
const MAX_NAMESPACES: usize = 200;
const CLEANUP_INTERVAL: Duration = Duration::from_secs(10);

struct NamespaceCounts {
    observer: QueryObserver,
    responses: Family<Counter, 2>,
    missed: Counter,
    /// Those that have series of their own.
    namespaces: HashSet<String>,
}

pub(crate) fn count_by_namespace(observer: &QueryObserver, registry: &mut Registry) {
    let mut counts = NamespaceCounts {
        observer: observer.clone(),
        responses: metrics::NAMESPACE_RESPONSES.register_family(registry),
        missed: metrics::NAMESPACE_MISSED.register(registry),
        namespaces: HashSet::new(),
    };
    let (subscription, mut queries) = observer.server.subscribe(EventFilter::default(), None);
    tokio::spawn(async move {
        let _subscription = subscription;
        let mut cleanup = tokio::time::interval(CLEANUP_INTERVAL);
        loop {
            tokio::select! {
                Some(batch) = queries.next_batch() => counts.add(batch),
                _ = cleanup.tick() => counts.remove_deleted_namespaces(),
            }
        }
    });
}

impl NamespaceCounts {
    fn add(&mut self, batch: &QueryBatch) {
        self.missed.inc_by(batch.missed);
        // Finding a client's pod is the slow part, so that is not done for each query.
        let mut by_client = HashMap::default();
        for (event, _) in batch.events().filter(|(event, _)| !event.kind.is_drop()) {
            let key = (event.kind.client, event.kind.rcode);
            by_client.entry(key).or_insert((event.ended, 0)).1 += 1;
        }
        for ((client, rcode), (at, count)) in by_client {
            let pod = self.observer.sender(client, at).pod;
            let labels = [self.label(pod.as_deref()), Rcode::NAMES[rcode.index()]];
            self.responses.with(labels).inc_by(count);
        }
    }

    fn label<'a>(&mut self, pod: Option<&'a str>) -> &'a str {
        match pod.map(|pod| pod.split_once('/')) {
            None => "(unknown)",
            Some(None) => NODE,
            Some(Some((namespace, _))) if self.namespaces.contains(namespace) => namespace,
            Some(Some(_)) if self.namespaces.len() == MAX_NAMESPACES => "(other)",
            Some(Some((namespace, _))) => {
                self.namespaces.insert(namespace.to_owned());
                namespace
            }
        }
    }

    fn remove_deleted_namespaces(&mut self) {
        let zone = self.observer.zone.load();
        let is_deleted = |name: &String| zone.is_synced() && !zone.has_namespace(name.as_bytes());
        for namespace in self.namespaces.extract_if(is_deleted) {
            for rcode in Rcode::NAMES {
                self.responses.remove([&namespace, rcode]);
            }
        }
    }
}
