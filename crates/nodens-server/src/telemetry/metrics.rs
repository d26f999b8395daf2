//! The threads' counts, summed for Prometheus under CoreDNS's names and labels.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{SocketAddr, UdpSocket};
use std::sync::{Arc, Weak};

use nodens_metrics::{self as metrics, Observations, Registry, Scrape};
use nodens_wire::{Name, Rcode, Reason, Transport, Type};
use parking_lot::Mutex;

use crate::mmsg;
use crate::telemetry::stats::{
    Buckets, ByReason, Count, DURATIONS, FIRST_DURATION, OTHER_ZONES, SIZES, TYPES, WorkerStats,
    ZoneStats,
};

type Watched = (SocketAddr, Weak<UdpSocket>);

/// Since the start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub queries: u64,
    /// Those that were dropped, or got a code such as SERVFAIL or REFUSED. A negative answer is no failure.
    pub failures: u64,
}

#[derive(Clone)]
pub(crate) struct StatsCollector {
    domain: String,
    all: Arc<Mutex<Vec<Arc<WorkerStats>>>>,
    sockets: Arc<Mutex<Vec<Watched>>>,
}

impl StatsCollector {
    pub(crate) fn new(domain: &Name, registry: &mut Registry) -> Self {
        let stats = Self {
            domain: domain.to_string(),
            all: Arc::default(),
            sockets: Arc::default(),
        };
        let scraped = stats.clone();
        metrics::on_scrape(registry, move |out| scraped.write(out));
        stats
    }

    /// Counters for one thread alone to write to.
    pub(crate) fn add(&self, address: SocketAddr, transport: Transport) -> Arc<WorkerStats> {
        let stats = Arc::new(WorkerStats::new(address, transport));
        self.all.lock().push(Arc::clone(&stats));
        stats
    }

    pub(crate) fn totals(&self) -> Totals {
        let sum = |by_reason: &ByReason| by_reason.counts().map(|(_, count)| count).sum::<u64>();
        let mut totals = Totals::default();
        for stats in self.all.lock().iter() {
            let replies = stats.zones.iter().flat_map(|zone| &zone.responses);
            totals.queries += replies.map(Count::get).sum::<u64>() + sum(&stats.dropped);
            totals.failures += sum(&stats.failures) + sum(&stats.dropped);
        }
        totals
    }

    /// Reports what the kernel drops from this socket's queue.
    pub(crate) fn watch(&self, address: SocketAddr, socket: &Arc<UdpSocket>) {
        self.sockets.lock().push((address, Arc::downgrade(socket)));
    }

    fn write(&self, out: &mut Scrape<'_>) -> fmt::Result {
        let workers = self.all.lock().clone();
        let mut zones = Vec::new();
        for worker in &workers {
            let names = std::iter::once(self.domain.as_str()).chain(OTHER_ZONES);
            for (name, counts) in names.zip(&worker.zones) {
                // The two main zones are there from the start, so that rates have a zero to rise from.
                let is_main = !name.ends_with(".arpa.");
                if is_main || counts.requests.iter().any(|count| count.get() > 0) {
                    zones.push(WorkerZone {
                        worker,
                        name,
                        counts,
                    });
                }
            }
        }
        write_traffic(out, &zones)?;
        write_histograms(out, &zones)?;
        write_cache(out, &zones)?;

        let usual = [Reason::UpstreamTimeout];
        let failures = by_reason(&workers, |worker| &worker.failures, &usual);
        out.counter(&metrics::DNS_FAILURES, summed(failures))?;
        let stale = by_reason(&workers, |worker| &worker.stale, &usual);
        out.counter(&metrics::DNS_STALE_ANSWERS, summed(stale))?;
        let by_policy = by_reason(
            &workers,
            |worker| &worker.by_policy,
            &[Reason::PolicyDenies],
        );
        out.counter(&metrics::DNS_POLICY_MATCHES, summed(by_policy))?;

        let usual = [Reason::NotAQuery, Reason::SendFailed];
        let dropped = by_reason(&workers, |worker| &worker.dropped, &usual);
        let sockets = self.sockets.lock().clone();
        let overflows = sockets.iter().filter_map(|(address, socket)| {
            let buffers = mmsg::buffers(&socket.upgrade()?).ok()?;
            Some((
                reason_labels(*address, Reason::QueueFull),
                buffers.dropped.into(),
            ))
        });
        out.counter(&metrics::DNS_DROPPED, summed(dropped.chain(overflows)))
    }
}

/// One thread's counts for one zone.
struct WorkerZone<'a> {
    worker: &'a WorkerStats,
    name: &'a str,
    counts: &'a ZoneStats,
}

impl WorkerZone<'_> {
    /// The values of the labels `server`, `zone` and `view`, followed by `more`.
    fn labels<const MORE: usize, const N: usize>(&self, more: [&str; MORE]) -> [String; N] {
        const { assert!(N == 3 + MORE) };
        std::array::from_fn(|at| match at {
            0 => server_label(self.worker.address),
            1 => self.name.to_owned(),
            2 => String::new(),
            _ => more[at - 3].to_owned(),
        })
    }

    fn proto(&self) -> &'static str {
        match self.worker.transport {
            Transport::Udp => "udp",
            Transport::Tcp => "tcp",
        }
    }
}

fn server_label(address: SocketAddr) -> String {
    format!("dns://{address}")
}

fn reason_labels(address: SocketAddr, reason: Reason) -> [String; 2] {
    [server_label(address), reason.label().to_owned()]
}

/// The series of the reasons that have come up. Those in `always` are there from the start, so
/// that rates have a zero to rise from.
fn by_reason(
    workers: &[Arc<WorkerStats>],
    pick: fn(&WorkerStats) -> &ByReason,
    always: &[Reason],
) -> impl Iterator<Item = ([String; 2], u64)> {
    workers.iter().flat_map(move |worker| {
        pick(worker)
            .counts()
            .filter(|(reason, count)| *count > 0 || always.contains(reason))
            .map(|(reason, count)| (reason_labels(worker.address, reason), count))
    })
}

fn write_traffic(out: &mut Scrape<'_>, zones: &[WorkerZone<'_>]) -> fmt::Result {
    let mut requests = Vec::new();
    let mut responses = Vec::new();
    for zone in zones {
        let family = if zone.worker.address.is_ipv4() {
            "1"
        } else {
            "2"
        };
        for (at, count) in zone.counts.requests.iter().map(Count::get).enumerate() {
            if count > 0 || at == 0 {
                let qtype = TYPES.get(at).map(|&code| Type(code).to_string());
                let qtype = qtype.as_deref().unwrap_or("other");
                requests.push((zone.labels([zone.proto(), family, qtype]), count));
            }
        }
        for (rcode, count) in Rcode::NAMES.into_iter().zip(&zone.counts.responses) {
            if count.get() > 0 || matches!(rcode, "NOERROR" | "NXDOMAIN" | "SERVFAIL") {
                responses.push((zone.labels([rcode]), count.get()));
            }
        }
    }
    out.counter(&metrics::DNS_REQUESTS, summed(requests))?;
    out.counter(&metrics::DNS_RESPONSES, summed(responses))?;
    let dnssec_ok = by_zone(zones, |counts| counts.dnssec_ok.get());
    out.counter(&metrics::DNS_DO_REQUESTS, dnssec_ok)
}

fn write_histograms(out: &mut Scrape<'_>, zones: &[WorkerZone<'_>]) -> fmt::Result {
    let nanos: [_; DURATIONS] = std::array::from_fn(|doublings| FIRST_DURATION << doublings);
    let durations = zones
        .iter()
        .map(|zone| (zone.labels([]), &zone.counts.durations));
    out.histogram(
        &metrics::DNS_REQUEST_DURATION,
        merged(&nanos, 1e9, durations),
    )?;

    let bytes = SIZES.map(u64::from);
    let queries = zones
        .iter()
        .map(|zone| (zone.labels([zone.proto()]), &zone.counts.query_sizes));
    out.histogram(&metrics::DNS_REQUEST_SIZE, merged(&bytes, 1.0, queries))?;
    let replies = zones
        .iter()
        .map(|zone| (zone.labels([zone.proto()]), &zone.counts.reply_sizes));
    out.histogram(&metrics::DNS_RESPONSE_SIZE, merged(&bytes, 1.0, replies))
}

fn write_cache(out: &mut Scrape<'_>, zones: &[WorkerZone<'_>]) -> fmt::Result {
    let hits = zones.iter().flat_map(|zone| {
        [
            (zone.labels(["success"]), zone.counts.cached_successes.get()),
            (zone.labels(["denial"]), zone.counts.cached_negatives.get()),
        ]
    });
    out.counter(&metrics::CACHE_HITS, summed(hits))?;
    let misses = by_zone(zones, |counts| counts.cache_misses.get());
    out.counter(&metrics::CACHE_MISSES, misses)?;
    let stale = by_zone(zones, |counts| counts.served_stale.get());
    out.counter(&metrics::CACHE_SERVED_STALE, stale)?;
    let requests = by_zone(zones, |counts| {
        let hits = counts.cached_successes.get() + counts.cached_negatives.get();
        hits + counts.cache_misses.get() + counts.served_stale.get()
    });
    out.counter(&metrics::CACHE_REQUESTS, requests)
}

fn by_zone(zones: &[WorkerZone<'_>], count: fn(&ZoneStats) -> u64) -> BTreeMap<[String; 3], u64> {
    summed(
        zones
            .iter()
            .map(|zone| (zone.labels([]), count(zone.counts))),
    )
}

/// Adds up the threads' counts that have the same labels.
fn summed<L: Ord>(series: impl IntoIterator<Item = (L, u64)>) -> BTreeMap<L, u64> {
    let mut sums = BTreeMap::new();
    for (labels, count) in series {
        *sums.entry(labels).or_default() += count;
    }
    sums
}

/// Adds up the threads' histograms that have the same labels. Bounds and sums are divided by `per_unit`.
#[expect(clippy::cast_precision_loss, reason = "Prometheus keeps floats")]
fn merged<'a, L: Ord, const N: usize>(
    bounds: &[u64],
    per_unit: f64,
    series: impl Iterator<Item = (L, &'a Buckets<N>)>,
) -> BTreeMap<L, Observations> {
    let empty: Vec<_> = bounds
        .iter()
        .map(|&bound| bound as f64 / per_unit)
        .chain([f64::INFINITY])
        .map(|bound| (bound, 0))
        .collect();
    let mut sums = BTreeMap::new();
    for (labels, observed) in series {
        let (sum, buckets) = sums.entry(labels).or_insert_with(|| (0.0, empty.clone()));
        *sum += observed.sum.get() as f64 / per_unit;
        for ((_, total), count) in buckets.iter_mut().zip(&observed.counts) {
            *total += count.get();
        }
    }
    sums
}
