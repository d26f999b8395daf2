//! Queries by the client's namespace, in a bounded number of series.

use std::collections::HashSet;
use std::time::Duration;

use nodens_config::EventFilter;
use nodens_metrics::{self as metrics, Registry};
use nodens_server::Names;
use nodens_wire::Rcode;

use super::observer::QueryObserver;
use nodens_control::query_line::NODE;

/// Further ones count as `(other)`.
const MAX_NAMESPACES: usize = 200;
const SWEEP: Duration = Duration::from_secs(10);

pub(crate) fn count_by_namespace(observer: &QueryObserver, registry: &mut Registry) {
    let responses = metrics::NAMESPACE_RESPONSES.register_family(registry);
    let missed = metrics::NAMESPACE_MISSED.register(registry);
    let mut feed = observer.attach(EventFilter::default());
    let mut counted = HashSet::<String>::new();
    tokio::spawn(async move {
        let mut sweep = tokio::time::interval(SWEEP);
        loop {
            let tally = tokio::select! {
                tally = feed.subscription.next_tally(Names::Together) => tally,
                _ = sweep.tick() => {
                    let zone = feed.from.zone.load();
                    for gone in counted.extract_if(|namespace| zone.is_synced() && !zone.has_namespace(namespace.as_bytes())) {
                        for rcode in Rcode::NAMES {
                            responses.remove([&gone, rcode]);
                        }
                    }
                    continue;
                }
            };
            let Ok(tally) = tally.map_err(|count| missed.inc_by(count)) else {
                continue;
            };
            for (event, count) in tally.iter().filter(|(event, _)| !event.is_drop()) {
                let pod = feed.clients.name(
                    event.client,
                    &feed.from.zone.load(),
                    feed.from.pods.load().as_deref(),
                );
                let namespace = match pod.as_deref().map(|pod| pod.split_once('/')) {
                    None => "(unknown)",
                    Some(None) => NODE,
                    Some(Some((namespace, _))) if counted.contains(namespace) => namespace,
                    Some(Some((namespace, _)))
                        if counted.len() < MAX_NAMESPACES
                            && counted.insert(namespace.to_owned()) =>
                    {
                        namespace
                    }
                    Some(Some(_)) => "(other)",
                };
                responses
                    .with([namespace, Rcode::NAMES[event.rcode.index()]])
                    .inc_by(*count);
            }
        }
    });
}
