//! The threads' counts, summed for Prometheus under CoreDNS's names and labels.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{SocketAddr, UdpSocket};
use std::sync::{Arc, Weak};

use nodens_wire::{Name, Rcode, Reason, Transport, Type};
use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use crate::net::mmsg;
use crate::telemetry::stats::{
    Buckets, ByReason, Count, DURATIONS, FIRST_DURATION, OTHER_ZONES, SIZES, SizeBuckets, TYPES,
    WorkerStats, ZoneStats,
};

type Labels = Vec<(&'static str, String)>;
type Watched = (SocketAddr, Weak<UdpSocket>);

/// Since the start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub queries: u64,
    /// Those that were dropped, or got a code such as SERVFAIL or REFUSED. A denial is no failure.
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
        registry.register_collector(Box::new(stats.clone()));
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
}

impl fmt::Debug for StatsCollector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("StatsCollector")
    }
}

/// One zone of one thread's counts.
#[derive(Clone, Copy)]
struct Cell<'a> {
    stats: &'a WorkerStats,
    zone: &'a str,
    counts: &'a ZoneStats,
}

fn server(address: SocketAddr) -> (&'static str, String) {
    ("server", format!("dns://{address}"))
}

impl Cell<'_> {
    /// CoreDNS's cache calls the zone's label `zones`.
    fn labels(self, zone: &'static str, more: &[(&'static str, &str)]) -> Labels {
        let fixed = [(zone, self.zone), ("view", "")];
        let rest = fixed
            .iter()
            .chain(more)
            .map(|&(name, value)| (name, value.to_owned()));
        std::iter::once(server(self.stats.address))
            .chain(rest)
            .collect()
    }

    fn proto(self) -> (&'static str, &'static str) {
        (
            "proto",
            if self.stats.transport == Transport::Udp {
                "udp"
            } else {
                "tcp"
            },
        )
    }
}

impl Collector for StatsCollector {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        let workers = self.all.lock().clone();
        let mut cells = Vec::new();
        for stats in &workers {
            for (zone, counts) in std::iter::once(self.domain.as_str())
                .chain(OTHER_ZONES)
                .zip(&stats.zones)
            {
                // The two main zones are there from the start, so that rates have a zero to rise from.
                let main = !zone.ends_with(".arpa.");
                if main || counts.requests.iter().any(|count| count.get() > 0) {
                    cells.push(Cell {
                        stats,
                        zone,
                        counts,
                    });
                }
            }
        }
        traffic(&mut out, &cells)?;
        cache(&mut out, &cells)?;

        // The reasons that are there from the start give rates a zero to rise from.
        let usual = [Reason::UpstreamTimeout];
        let failures = by_reason(&workers, |stats| &stats.failures, &usual);
        counters(
            &mut out,
            "dns_failures",
            "Replies with a failing code, by reason.",
            failures,
        )?;
        let stale = by_reason(&workers, |stats| &stats.stale, &usual);
        counters(
            &mut out,
            "dns_stale_answers",
            "Expired answers given, by what failed.",
            stale,
        )?;

        let usual = [Reason::NotAQuery, Reason::SendFailed];
        let dropped = by_reason(&workers, |stats| &stats.dropped, &usual);
        let sockets = self.sockets.lock().clone();
        let overflows = sockets.iter().filter_map(|(address, socket)| {
            let buffers = mmsg::buffers(&socket.upgrade()?).ok()?;
            Some((
                reason_labels(*address, Reason::QueueFull),
                buffers.dropped.into(),
            ))
        });
        counters(
            &mut out,
            "dns_dropped",
            "Messages that got no reply.",
            dropped.chain(overflows),
        )
    }
}

fn reason_labels(address: SocketAddr, reason: Reason) -> Labels {
    vec![server(address), ("reason", reason.label().to_owned())]
}

/// The series of the reasons that have come up, and of those that are `always` shown.
fn by_reason(
    workers: &[Arc<WorkerStats>],
    pick: fn(&WorkerStats) -> &ByReason,
    always: &[Reason],
) -> impl Iterator<Item = (Labels, u64)> {
    workers.iter().flat_map(move |stats| {
        pick(stats)
            .counts()
            .filter(|(reason, count)| *count > 0 || always.contains(reason))
            .map(|(reason, count)| (reason_labels(stats.address, reason), count))
    })
}

fn traffic(out: &mut DescriptorEncoder<'_>, cells: &[Cell<'_>]) -> fmt::Result {
    let requests = cells.iter().flat_map(|cell| {
        let family = (
            "family",
            if cell.stats.address.is_ipv4() {
                "1"
            } else {
                "2"
            },
        );
        let counts = cell.counts.requests.iter().map(Count::get).enumerate();
        counts
            .filter(|&(at, count)| at == 0 || count > 0)
            .map(move |(at, count)| {
                let name = TYPES
                    .get(at)
                    .map_or_else(|| "other".to_owned(), |&code| Type(code).to_string());
                (
                    cell.labels("zone", &[cell.proto(), family, ("type", &name)]),
                    count,
                )
            })
    });
    counters(out, "dns_requests", "Queries answered, by type.", requests)?;

    let responses = cells.iter().flat_map(|cell| {
        let counts = Rcode::NAMES
            .into_iter()
            .zip(cell.counts.responses.iter().map(Count::get));
        let shown = counts.filter(|&(name, count)| {
            count > 0 || matches!(name, "NOERROR" | "NXDOMAIN" | "SERVFAIL")
        });
        shown.map(|(name, count)| (cell.labels("zone", &[("rcode", name)]), count))
    });
    counters(
        out,
        "dns_responses",
        "Replies, by response code.",
        responses,
    )?;

    let dnssec_ok = cells
        .iter()
        .map(|cell| (cell.labels("zone", &[]), cell.counts.dnssec_ok.get()));
    counters(
        out,
        "dns_do_requests",
        "Queries with the DO bit.",
        dnssec_ok,
    )?;

    let bounds: Vec<_> = (0..DURATIONS)
        .map(|doublings| FIRST_DURATION << doublings)
        .collect();
    let durations = cells
        .iter()
        .map(|cell| (cell.labels("zone", &[]), &cell.counts.durations));
    histograms(
        out,
        "dns_request_duration_seconds",
        "Time from reading a query to sending its reply.",
        &bounds,
        1e9,
        durations,
    )?;

    let mut sizes = |name, help, pick: fn(&ZoneStats) -> &SizeBuckets| {
        let series = cells
            .iter()
            .map(|cell| (cell.labels("zone", &[cell.proto()]), pick(cell.counts)));
        histograms(out, name, help, &SIZES.map(u64::from), 1.0, series)
    };
    sizes("dns_request_size_bytes", "Size of queries.", |zone| {
        &zone.query_sizes
    })?;
    sizes("dns_response_size_bytes", "Size of replies.", |zone| {
        &zone.reply_sizes
    })
}

fn cache(out: &mut DescriptorEncoder<'_>, cells: &[Cell<'_>]) -> fmt::Result {
    let hits = cells.iter().flat_map(|cell| {
        let counts = [
            ("success", &cell.counts.cached_successes),
            ("denial", &cell.counts.cached_denials),
        ];
        counts.map(|(name, count)| (cell.labels("zones", &[("type", name)]), count.get()))
    });
    counters(out, "cache_hits", "Queries answered from the cache.", hits)?;
    let mut plain = |name, help, count: fn(&ZoneStats) -> u64| {
        counters(
            out,
            name,
            help,
            cells
                .iter()
                .map(|cell| (cell.labels("zones", &[]), count(cell.counts))),
        )
    };
    plain("cache_misses", "Queries answered by an upstream.", |zone| {
        zone.cache_misses.get()
    })?;
    plain(
        "cache_served_stale",
        "Queries given an expired answer.",
        |zone| zone.served_stale.get(),
    )?;
    plain(
        "cache_requests",
        "Queries that the cache was asked about.",
        |zone| {
            let hits = zone.cached_successes.get() + zone.cached_denials.get();
            hits + zone.cache_misses.get() + zone.served_stale.get()
        },
    )
}

/// Writes one counter family, summing the series that have the same labels.
fn counters(
    out: &mut DescriptorEncoder<'_>,
    name: &str,
    help: &str,
    series: impl Iterator<Item = (Labels, u64)>,
) -> fmt::Result {
    let mut sums = BTreeMap::<Labels, u64>::new();
    for (labels, count) in series {
        *sums.entry(labels).or_default() += count;
    }
    let mut family = out.encode_descriptor(name, help, None, MetricType::Counter)?;
    sums.iter().try_for_each(|(labels, sum)| {
        family
            .encode_family(labels)?
            .encode_counter::<NoLabelSet, _, u64>(sum, None)
    })
}

/// As [`counters`]. Bounds and sums are divided by `per_unit`.
#[expect(clippy::cast_precision_loss, reason = "Prometheus keeps floats")]
fn histograms<'a, const N: usize>(
    out: &mut DescriptorEncoder<'_>,
    name: &str,
    help: &str,
    bounds: &[u64],
    per_unit: f64,
    series: impl Iterator<Item = (Labels, &'a Buckets<N>)>,
) -> fmt::Result {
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
    let mut family = out.encode_descriptor(name, help, None, MetricType::Histogram)?;
    sums.iter().try_for_each(|(labels, (sum, buckets))| {
        let count = buckets.iter().map(|(_, count)| count).sum();
        family
            .encode_family(labels)?
            .encode_histogram::<NoLabelSet>(*sum, count, buckets, None)
    })
}
