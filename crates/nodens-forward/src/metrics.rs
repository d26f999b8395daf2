//! What forwarding shows to Prometheus. Names and labels follow CoreDNS's where the meaning does.

use std::net::SocketAddr;
use std::sync::OnceLock;
use std::time::Duration;

use nodens_wire::Rcode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

type Labels = Vec<(&'static str, String)>;
type Durations = Family<Labels, Histogram, fn() -> Histogram>;

pub(crate) struct Metrics {
    pub all_down: Counter,
    pub hedged: Counter,
    pub joined: Counter,
    pub prefetches: Counter,
    pub too_many_flights: Counter,
    durations: Durations,
    failures: Family<Labels, Counter>,
    bad_replies: Family<Labels, Counter>,
}

pub(crate) struct UpstreamMetrics {
    pub failures: Counter,
    pub bad_replies: Counter,
    labels: Labels,
    durations: Durations,
    by_rcode: [OnceLock<Histogram>; Rcode::NAMES.len()],
}

impl Metrics {
    pub(crate) fn new(registry: &mut Registry) -> Self {
        let mut counter = |name, help| {
            let counter = Counter::default();
            registry.register(name, help, counter.clone());
            counter
        };
        let metrics = Self {
            all_down: counter(
                "forward_healthcheck_broken",
                "Questions asked while all their upstreams were down",
            ),
            hedged: counter(
                "forward_hedged",
                "Queries sent to a further upstream because one was late",
            ),
            joined: counter(
                "forward_joined",
                "Misses that shared an upstream query already in flight",
            ),
            prefetches: counter(
                "cache_prefetch",
                "Popular answers fetched again before they expired",
            ),
            too_many_flights: counter(
                "forward_flight_rejects",
                "Misses refused because of max-in-flight",
            ),
            durations: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.00025, 2.0, 16))
            }),
            failures: Family::default(),
            bad_replies: Family::default(),
        };
        registry.register(
            "proxy_request_duration_seconds",
            "Time to an upstream's reply",
            metrics.durations.clone(),
        );
        registry.register(
            "proxy_healthcheck_failures",
            "Upstream queries and probes with no usable reply",
            metrics.failures.clone(),
        );
        registry.register(
            "proxy_bad_replies",
            "Datagrams ignored as malformed or unrelated",
            metrics.bad_replies.clone(),
        );
        metrics
    }

    pub(crate) fn upstream(&self, address: SocketAddr) -> UpstreamMetrics {
        let labels = vec![
            ("proxy_name", "forward".to_owned()),
            ("to", address.to_string()),
        ];
        UpstreamMetrics {
            failures: self.failures.get_or_create_owned(&labels),
            bad_replies: self.bad_replies.get_or_create_owned(&labels),
            labels,
            durations: self.durations.clone(),
            by_rcode: Default::default(),
        }
    }
}

impl UpstreamMetrics {
    pub(crate) fn replied(&self, rcode: Rcode, took: Duration) {
        let histogram = self.by_rcode[rcode.index()].get_or_init(|| {
            let labels = [
                &self.labels[..],
                &[("rcode", Rcode::NAMES[rcode.index()].to_owned())],
            ]
            .concat();
            self.durations.get_or_create_owned(&labels)
        });
        histogram.observe(took.as_secs_f64());
    }
}
