//! Counting queries without a lock, a hash or an atomic instruction.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use nodens_wire::{Name, Question, Rcode, Reason, Transport, Type};

use nodens_resolve::{Source, Verdict};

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
    query_size: u32,
    reply_size: u32,
}

impl Outcome {
    #[inline]
    pub(crate) fn new(
        question: &Question,
        domain: &Name,
        verdict: Verdict,
        query_size: usize,
        reply_size: usize,
    ) -> Self {
        let zone = match &question.name {
            // A label that only ends like the domain is miscounted, which spares every query a walk.
            name if name.as_bytes().ends_with(domain.as_bytes()) => 0,
            name if name.is_reverse_v4() => 1,
            name if name.is_reverse_v6() => 2,
            _ => 3,
        };
        Self {
            verdict,
            qtype: question.qtype,
            zone,
            dnssec_ok: question.dnssec_ok,
            query_size: query_size.try_into().unwrap_or(u32::MAX),
            reply_size: reply_size.try_into().unwrap_or(u32::MAX),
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

pub(crate) type SizeBuckets = Buckets<{ SIZES.len() + 1 }>;

impl SizeBuckets {
    #[inline]
    fn observe_size(&self, size: u32) {
        let bucket = SIZES.iter().take_while(|&&bound| bound < size).count();
        self.observe(bucket, size.into());
    }
}

/// A count for each [`Reason`].
pub(crate) struct ByReason([Count; Reason::ALL.len()]);

impl ByReason {
    fn new() -> Self {
        Self(std::array::from_fn(|_| Count::default()))
    }

    pub(crate) fn add(&self, reason: Reason) {
        self.0[reason as usize].add(1);
    }

    pub(crate) fn counts(&self) -> impl Iterator<Item = (Reason, u64)> {
        Reason::ALL
            .iter()
            .copied()
            .zip(self.0.iter().map(Count::get))
    }
}

#[derive(Default)]
pub(crate) struct ZoneStats {
    pub requests: [Count; TYPES.len() + 1],
    pub responses: [Count; Rcode::NAMES.len()],
    pub dnssec_ok: Count,
    pub durations: Buckets<{ DURATIONS + 1 }>,
    pub query_sizes: SizeBuckets,
    pub reply_sizes: SizeBuckets,
    pub cached_successes: Count,
    pub cached_negatives: Count,
    pub cache_misses: Count,
    pub served_stale: Count,
}

/// One thread's counts for one address and transport.
pub(crate) struct WorkerStats {
    pub address: SocketAddr,
    pub transport: Transport,
    pub zones: [ZoneStats; 4],
    pub failures: ByReason,
    pub stale: ByReason,
    pub dropped: ByReason,
    pub by_policy: ByReason,
}

impl WorkerStats {
    pub(crate) fn new(address: SocketAddr, transport: Transport) -> Self {
        Self {
            address,
            transport,
            zones: Default::default(),
            failures: ByReason::new(),
            stale: ByReason::new(),
            dropped: ByReason::new(),
            by_policy: ByReason::new(),
        }
    }

    #[inline]
    pub(crate) fn record(&self, outcome: &Outcome, took: Duration) {
        let zone = &self.zones[usize::from(outcome.zone)];
        let known = TYPES.iter().position(|&known| known == outcome.qtype.0);
        zone.requests[known.unwrap_or(TYPES.len())].add(1);
        zone.responses[outcome.verdict.rcode.index()].add(1);
        zone.dnssec_ok.add(outcome.dnssec_ok.into());
        let nanos = u64::try_from(took.as_nanos()).unwrap_or(u64::MAX);
        let doublings = (nanos.saturating_sub(1) / FIRST_DURATION)
            .checked_ilog2()
            .map_or(0, |log| log + 1);
        zone.durations.observe(doublings as usize, nanos);
        zone.query_sizes.observe_size(outcome.query_size);
        zone.reply_sizes.observe_size(outcome.reply_size);
        match outcome.verdict.reason {
            None => {}
            Some(reason) if outcome.verdict.rcode.is_failure() => self.failures.add(reason),
            Some(reason) => self.stale.add(reason),
        }
        if let Some(reason) = outcome.verdict.by_policy {
            self.by_policy.add(reason);
        }
        match outcome.verdict.source {
            Source::Rejected
            | Source::Hosts
            | Source::Zone
            | Source::Shortcut
            | Source::Local
            | Source::Route
            | Source::Policy
            | Source::Acl => {}
            Source::CachedSuccess => zone.cached_successes.add(1),
            Source::CachedNegative => zone.cached_negatives.add(1),
            Source::Upstream => zone.cache_misses.add(1),
            Source::Stale => zone.served_stale.add(1),
        }
    }
}
