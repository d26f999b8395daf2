//! What is read off the forwarder when Prometheus asks.

use std::collections::BTreeMap;
use std::fmt;

use nodens_metrics::{self as metrics, Scrape, unlabelled};

use super::Forwarder;
use crate::metrics::no_durations;

/// The value of the label `proxy_name`, as in CoreDNS.
const PROXY_NAME: &str = "forward";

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
            let is_up = !upstream.is_looping() && !upstream.server.is_down();
            up.insert(labels.clone(), i64::from(is_up));
            looping.insert(labels, i64::from(upstream.is_looping()));
        }
        out.gauge(&metrics::FORWARD_UPSTREAM_UP, up)?;
        out.gauge(&metrics::FORWARD_LOOP_DETECTED, looping)?;
        self.write_server_metrics(out)
    }

    /// Servers with one address and different protocols share their series.
    fn write_server_metrics(&self, out: &mut Scrape<'_>) -> fmt::Result {
        let mut failures = BTreeMap::<_, u64>::new();
        let mut bad_replies = BTreeMap::<_, u64>::new();
        let mut durations = BTreeMap::new();
        let mut rate_limits = BTreeMap::new();
        for server in &self.routes.load().servers {
            let [proxy, to] = [PROXY_NAME.to_owned(), server.target.address.to_string()];
            let labels = || [proxy.clone(), to.clone()];
            *failures.entry(labels()).or_default() += server.metrics.failures.get();
            *bad_replies.entry(labels()).or_default() += server.metrics.bad_replies.get();
            for (&rcode, (sum, buckets)) in &*server.metrics.durations.lock() {
                let labels = [proxy.clone(), to.clone(), rcode.to_owned()];
                let (all_sum, all_buckets) = durations.entry(labels).or_insert_with(no_durations);
                *all_sum += sum;
                (all_buckets.iter_mut().zip(buckets)).for_each(|(all, own)| all.1 += own.1);
            }
            let limit = rate_limits.entry([to]).or_insert(0.0);
            *limit = server.rate_limit().map_or(*limit, f64::round);
        }
        out.histogram(&metrics::PROXY_REQUEST_DURATION, durations)?;
        out.counter(&metrics::PROXY_HEALTHCHECK_FAILURES, failures)?;
        out.counter(&metrics::PROXY_BAD_REPLIES, bad_replies)?;
        out.gauge(&metrics::FORWARD_RATE_LIMIT, rate_limits)
    }
}
