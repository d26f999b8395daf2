//! What is read off the forwarder when Prometheus asks.

use std::collections::BTreeMap;
use std::fmt;

use nodens_metrics::{self as metrics, Scrape, unlabelled};

use super::Forwarder;

impl Forwarder {
    pub(super) fn write_metrics(&self, out: &mut Scrape<'_>) -> fmt::Result {
        let stats = self.cache.stats();
        let by_type =
            |[success, negative]: [u64; 2]| [(["success"], success), (["denial"], negative)];
        out.gauge(&metrics::CACHE_ENTRIES, by_type(stats.entries))?;
        out.counter(&metrics::CACHE_EVICTIONS, by_type(stats.evictions))?;
        out.gauge(&metrics::CACHE_SIZE, unlabelled(stats.bytes))?;
        let in_flight = self.lookups.lock().len() as u64;
        out.gauge(&metrics::FORWARD_IN_FLIGHT, unlabelled(in_flight))?;

        let mut up = BTreeMap::new();
        let mut looping = BTreeMap::new();
        for upstream in self.routes.load().upstreams() {
            let labels = [
                upstream.server.target.address.to_string(),
                upstream.zone.to_string(),
            ];
            let is_up = !upstream.is_looping() && !upstream.server.health().is_down();
            up.insert(labels.clone(), i64::from(is_up));
            looping.insert(labels, i64::from(upstream.is_looping()));
        }
        out.gauge(&metrics::FORWARD_UPSTREAM_UP, up)?;
        out.gauge(&metrics::FORWARD_LOOP_DETECTED, looping)
    }
}
