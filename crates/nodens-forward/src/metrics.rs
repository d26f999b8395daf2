//! What forwarding counts for Prometheus.

use std::collections::BTreeMap;
use std::time::Duration;

use nodens_metrics::{self as metrics, Counter, Observations, Registry, exponential_buckets};
use nodens_wire::Rcode;
use parking_lot::Mutex;

pub(crate) struct Metrics {
    pub all_down: Counter,
    pub hedged: Counter,
    pub joined: Counter,
    pub prefetches: Counter,
    pub too_many_lookups: Counter,
}

/// A name server keeps its own counts, so they go when it does.
#[derive(Default)]
pub(crate) struct UpstreamMetrics {
    pub failures: Counter,
    pub bad_replies: Counter,
    /// By the name of the response code.
    pub durations: Mutex<BTreeMap<&'static str, Observations>>,
}

impl Metrics {
    pub(crate) fn new(registry: &mut Registry) -> Self {
        Self {
            all_down: metrics::FORWARD_HEALTHCHECK_BROKEN.register(registry),
            hedged: metrics::FORWARD_HEDGED.register(registry),
            joined: metrics::FORWARD_JOINED.register(registry),
            prefetches: metrics::CACHE_PREFETCH.register(registry),
            too_many_lookups: metrics::FORWARD_FLIGHT_REJECTS.register(registry),
        }
    }
}

/// With CoreDNS's buckets.
pub(crate) fn no_durations() -> Observations {
    let bounds = exponential_buckets(0.00025, 2.0, 16).chain([f64::INFINITY]);
    (0.0, bounds.map(|bound| (bound, 0)).collect())
}

impl UpstreamMetrics {
    pub(crate) fn replied(&self, rcode: Rcode, took: Duration) {
        let mut durations = self.durations.lock();
        let series = durations.entry(Rcode::NAMES[rcode.index()]);
        let (sum, buckets) = series.or_insert_with(no_durations);
        let seconds = took.as_secs_f64();
        let at = buckets.partition_point(|&(bound, _)| bound < seconds);
        buckets[at].1 += 1;
        *sum += seconds;
    }
}
