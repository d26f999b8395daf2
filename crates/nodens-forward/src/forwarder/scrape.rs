//! What is read off the forwarder when Prometheus asks.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

use super::Forwarder;

pub(super) struct Scrape(pub Arc<Forwarder>);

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
                ("to", upstream.server.target.address.to_string()),
                ("zone", upstream.zone.to_string()),
            ];
            let looping = upstream.is_looping();
            upstreams.insert(
                labels,
                [!looping && !upstream.server.health().is_down(), looping],
            );
        }
        let gauges = [
            (
                "forward_upstream_up",
                "Whether the upstream replies, to probes or to queries.",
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
