//! What forwarding shows to Prometheus. Names and labels follow CoreDNS's where the meaning does.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use nodens_wire::Rcode;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::Forwarder;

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
            "Upstream queries with no usable reply",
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

/// What is read off the forwarder when Prometheus asks.
pub(crate) struct Scrape(pub Arc<Forwarder>);

impl fmt::Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Scrape")
    }
}

impl Collector for Scrape {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        let stats = self.0.cache.stats();
        let types = ["success", "denial"].map(|name| [("type", name)]);
        let mut entries = out.encode_descriptor(
            "cache_entries",
            "Entries in the cache.",
            None,
            MetricType::Gauge,
        )?;
        for (labels, count) in types.iter().zip(stats.entries) {
            entries.encode_family(labels)?.encode_gauge(&count)?;
        }
        let mut evictions = out.encode_descriptor(
            "cache_evictions",
            "Entries dropped for room.",
            None,
            MetricType::Counter,
        )?;
        for (labels, count) in types.iter().zip(stats.evictions) {
            evictions
                .encode_family(labels)?
                .encode_counter::<NoLabelSet, _, u64>(&count, None)?;
        }
        out.encode_descriptor(
            "cache_size_bytes",
            "What the entries count against cache-size.",
            None,
            MetricType::Gauge,
        )?
        .encode_gauge(&stats.bytes)?;
        out.encode_descriptor(
            "forward_in_flight",
            "Questions that wait for an upstream.",
            None,
            MetricType::Gauge,
        )?
        .encode_gauge(&(self.0.flights.lock().len() as u64))?;

        let mut upstreams = BTreeMap::new();
        for upstream in self.0.routes.load().upstreams() {
            let labels = [
                ("to", upstream.target.address.to_string()),
                ("zone", upstream.zone.to_string()),
            ];
            let looping = upstream.loops.is_looping();
            upstreams.insert(labels, [!looping && !upstream.health().is_down(), looping]);
        }
        let gauges = [
            (
                "forward_upstream_up",
                "Whether the upstream answered when last asked.",
            ),
            (
                "forward_loop_detected",
                "Whether the upstream leads back to this agent.",
            ),
        ];
        for (at, (name, help)) in gauges.into_iter().enumerate() {
            let mut gauge = out.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (labels, state) in &upstreams {
                gauge
                    .encode_family(labels)?
                    .encode_gauge(&i64::from(state[at]))?;
            }
        }
        Ok(())
    }
}
