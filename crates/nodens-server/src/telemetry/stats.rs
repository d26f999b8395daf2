//! Counting queries without a lock, a hash or an atomic instruction.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use nodens_wire::{Name, Question, Rcode, Transport, Type};

use crate::resolve::respond::{Source, Verdict};

/// The cluster domain, then these: the server blocks of NodeLocal DNSCache.
pub(crate) const OTHER_ZONES: [&str; 3] = ["in-addr.arpa.", "ip6.arpa.", "."];
/// The types that CoreDNS counts by name. The rest are "other".
pub(crate) const TYPES: [u16; 18] = [
    1, 28, 12, 33, 65, 16, 5, 15, 2, 6, 43, 46, 47, 48, 50, 251, 252, 255,
];
/// CoreDNS's buckets, in bytes.
pub(crate) const SIZES: [u32; 14] = [
    0, 100, 200, 300, 400, 511, 1023, 2047, 4095, 8291, 16000, 32000, 48000, 64000,
];
/// CoreDNS's buckets: 16, doubling from this many nanoseconds.
pub(crate) const FIRST_DURATION: u64 = 250_000;
pub(crate) const DURATIONS: usize = 16;

/// What is counted of one reply.
#[derive(Clone, Copy)]
pub(crate) struct Outcome {
    pub verdict: Verdict,
    qtype: Type,
    zone: u8,
    dnssec_ok: bool,
    /// Of the query and of the reply.
    sizes: [u32; 2],
}

impl Outcome {
    #[inline]
    pub(crate) fn new(
        question: &Question,
        domain: &Name,
        verdict: Verdict,
        sizes: [usize; 2],
    ) -> Self {
        let zone = match &question.name {
            // A label that only ends like the domain is miscounted, which spares every query a walk.
            name if name.as_bytes().ends_with(domain.as_bytes()) => 0,
            name if name.is_reverse_v4() => 1,
            name if name.is_reverse_v6() => 2,
            _ => 3,
        };
        let sizes = sizes.map(|size| size.try_into().unwrap_or(u32::MAX));
        Self {
            verdict,
            qtype: question.qtype,
            zone,
            dnssec_ok: question.dnssec_ok,
            sizes,
        }
    }
}

/// A counter that only one thread adds to.
#[derive(Default)]
pub(crate) struct Count(AtomicU64);

impl Count {
    #[inline]
    pub(crate) fn add(&self, amount: u64) {
        self.0.store(self.get().wrapping_add(amount), Relaxed);
    }

    #[inline]
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// The last bucket has no upper bound.
pub(crate) struct Buckets<const N: usize> {
    pub counts: [Count; N],
    pub sum: Count,
}

impl<const N: usize> Default for Buckets<N> {
    fn default() -> Self {
        Self {
            counts: std::array::from_fn(|_| Count::default()),
            sum: Count::default(),
        }
    }
}

impl<const N: usize> Buckets<N> {
    #[inline]
    fn observe(&self, bucket: usize, value: u64) {
        self.counts[bucket.min(N - 1)].add(1);
        self.sum.add(value);
    }
}

#[derive(Default)]
pub(crate) struct ZoneStats {
    pub requests: [Count; TYPES.len() + 1],
    pub responses: [Count; Rcode::NAMES.len()],
    pub dnssec_ok: Count,
    pub durations: Buckets<{ DURATIONS + 1 }>,
    /// Of queries and of replies.
    pub sizes: [Buckets<{ SIZES.len() + 1 }>; 2],
    /// Successes and denials.
    pub cache_hits: [Count; 2],
    pub cache_misses: Count,
    pub served_stale: Count,
}

/// One thread's counts for one address and transport.
pub(crate) struct WorkerStats {
    pub address: SocketAddr,
    pub transport: Transport,
    pub zones: [ZoneStats; 4],
    /// Messages that get no reply: responses, and fragments of a header.
    pub ignored: Count,
    pub unsent: Count,
}

impl WorkerStats {
    #[inline]
    pub(crate) fn record(&self, outcome: &Outcome, took: Duration) {
        let zone = &self.zones[usize::from(outcome.zone)];
        zone.requests[TYPES
            .iter()
            .position(|&known| known == outcome.qtype.0)
            .unwrap_or(TYPES.len())]
        .add(1);
        zone.responses[outcome.verdict.rcode.index()].add(1);
        zone.dnssec_ok.add(outcome.dnssec_ok.into());
        let nanos = u64::try_from(took.as_nanos()).unwrap_or(u64::MAX);
        let doublings = (nanos.saturating_sub(1) / FIRST_DURATION)
            .checked_ilog2()
            .map_or(0, |log| log + 1);
        zone.durations.observe(doublings as usize, nanos);
        for (buckets, size) in zone.sizes.iter().zip(outcome.sizes) {
            buckets.observe(
                SIZES.iter().take_while(|&&bound| bound < size).count(),
                size.into(),
            );
        }
        match outcome.verdict.source {
            Source::Rejected | Source::Hosts | Source::Zone | Source::Shortcut => {}
            Source::CachedSuccess => zone.cache_hits[0].add(1),
            Source::CachedDenial => zone.cache_hits[1].add(1),
            Source::Upstream => zone.cache_misses.add(1),
            Source::Stale => zone.served_stale.add(1),
        }
    }
}
