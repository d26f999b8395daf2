//! What forwarding shows to Prometheus. Names and labels follow CoreDNS's where the meaning does.

use std::net::SocketAddr;
use std::sync::OnceLock;
use std::time::Duration;

use nodens_metrics::{self as metrics, Counter, Family, Histogram, Registry, exponential_buckets};
use nodens_wire::Rcode;

/// The value of the label `proxy_name`, as in CoreDNS.
const PROXY_NAME: &str = "forward";

pub(crate) struct Metrics {
    pub all_down: Counter,
    pub hedged: Counter,
    pub joined: Counter,
    pub prefetches: Counter,
    pub too_many_lookups: Counter,
    durations: Family<Histogram, 3>,
    failures: Family<Counter, 2>,
    bad_replies: Family<Counter, 2>,
}

pub(crate) struct UpstreamMetrics {
    pub failures: Counter,
    pub bad_replies: Counter,
    address: String,
    durations: Family<Histogram, 3>,
    by_rcode: [OnceLock<Histogram>; Rcode::NAMES.len()],
}

impl Metrics {
    pub(crate) fn new(registry: &mut Registry) -> Self {
        let histogram = || Histogram::new(exponential_buckets(0.00025, 2.0, 16));
        Self {
            all_down: metrics::FORWARD_HEALTHCHECK_BROKEN.register(registry),
            hedged: metrics::FORWARD_HEDGED.register(registry),
            joined: metrics::FORWARD_JOINED.register(registry),
            prefetches: metrics::CACHE_PREFETCH.register(registry),
            too_many_lookups: metrics::FORWARD_FLIGHT_REJECTS.register(registry),
            durations: metrics::PROXY_REQUEST_DURATION.register_family_of(registry, histogram),
            failures: metrics::PROXY_HEALTHCHECK_FAILURES.register_family(registry),
            bad_replies: metrics::PROXY_BAD_REPLIES.register_family(registry),
        }
    }

    pub(crate) fn upstream(&self, address: SocketAddr) -> UpstreamMetrics {
        let address = address.to_string();
        UpstreamMetrics {
            failures: self.failures.with([PROXY_NAME, &address]),
            bad_replies: self.bad_replies.with([PROXY_NAME, &address]),
            address,
            durations: self.durations.clone(),
            by_rcode: Default::default(),
        }
    }
}

impl UpstreamMetrics {
    pub(crate) fn replied(&self, rcode: Rcode, took: Duration) {
        let labels = [PROXY_NAME, &self.address, Rcode::NAMES[rcode.index()]];
        let histogram = self.by_rcode[rcode.index()].get_or_init(|| self.durations.with(labels));
        histogram.observe(took.as_secs_f64());
    }
}
