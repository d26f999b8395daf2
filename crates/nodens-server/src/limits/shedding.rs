//! Which clients a UDP worker turns away when it cannot keep up.
//!
//! Datagrams cannot be served in turn, since all clients share the socket's one queue. So a worker
//! that has fallen behind times each query for a while, and holds each client to a share of its
//! time. A worker that keeps up counts nothing.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashMapExt as _};

use crate::limits::share::Share;

/// A worker is behind when a query that arrives waits for this much work.
pub(crate) const BEHIND: Duration = Duration::from_millis(2);
/// How long queries are timed after that.
const TIMED_FOR: Duration = Duration::from_secs(10);
/// Cheaper queries count only in a flood, so that a burst of them is answered in full.
pub(crate) const COSTLY: Duration = Duration::from_micros(25);
/// It is a flood when the worker stays behind for this long.
const FLOOD_AFTER: Duration = Duration::from_millis(100);
/// About what the kernel takes to receive a query and send a reply, and for each byte of that.
const PER_REPLY: Duration = Duration::from_micros(2);
const PER_BYTE: Duration = Duration::from_nanos(1);
/// About what the runtime's thread takes to ask an upstream, and to pass its answer on.
pub(crate) const PER_MISS: Duration = Duration::from_micros(50);
const MAX_CLIENTS: usize = 448;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Treatment {
    Answer,
    /// An empty reply with TC sends the client to TCP, where it is served in turn.
    Truncate,
    /// In a flood, even an empty reply would take too long.
    Drop,
}

pub(crate) struct Shedder {
    shares: HashMap<IpAddr, Share>,
    timing_until: Instant,
    flood_until: Instant,
    behind_since: Option<Instant>,
}

impl Shedder {
    pub(crate) fn new(now: Instant) -> Self {
        Self {
            shares: HashMap::with_capacity(MAX_CLIENTS),
            timing_until: now,
            flood_until: now,
            behind_since: None,
        }
    }

    /// Whether queries must go through [`Self::treat`] and [`Self::charge`].
    #[inline]
    pub(crate) fn is_timing(&self, now: Instant) -> bool {
        now < self.timing_until
    }

    /// Records whether the worker was behind at the end of a batch.
    #[inline]
    pub(crate) fn observe(&mut self, is_behind: bool, now: Instant) {
        if !is_behind {
            self.behind_since = None;
            return;
        }
        self.timing_until = now + TIMED_FOR;
        let since = *self.behind_since.get_or_insert(now);
        if now < self.flood_until || now >= since + FLOOD_AFTER {
            self.flood_until = now + FLOOD_AFTER * 10;
        }
    }

    pub(crate) fn treat(&mut self, client: IpAddr, now: Instant) -> Treatment {
        let share = self.shares.get(&client);
        if share.is_none_or(|share| share.wait(now).is_none()) {
            return Treatment::Answer;
        }
        self.timing_until = now + TIMED_FOR;
        if self.is_flooded(now) {
            Treatment::Drop
        } else {
            Treatment::Truncate
        }
    }

    /// `work` is the CPU time that it took to make a reply of `bytes`.
    pub(crate) fn charge(&mut self, client: IpAddr, work: Duration, bytes: u16, now: Instant) {
        let cost = work + PER_REPLY + PER_BYTE * bytes.into();
        if cost < COSTLY && !self.is_flooded(now) {
            return;
        }
        let unused = Share::unused(now);
        if self.shares.len() == MAX_CLIENTS {
            // Make room by forgetting the clients that have used least. That is always at least one.
            let least = self
                .shares
                .values()
                .min()
                .map_or(unused, |share| unused.max(*share));
            self.shares.retain(|_, share| *share > least);
        }
        self.shares
            .entry(client)
            .or_insert(unused)
            .charge(cost, now);
    }

    fn is_flooded(&self, now: Instant) -> bool {
        self.behind_since.is_some() && now < self.flood_until
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;
    use crate::limits::share::BURST;

    const HEAVY: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 0, 0, 1));
    const MODEST: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 0, 0, 2));
    const CHEAP: Duration = Duration::from_micros(1);

    /// A worker is behind for `span`, with a query of the heavy client's every 4 µs. Returns the
    /// work that this client got and how else it was treated. The other must always be answered.
    fn behind_for(span: Duration, work: Duration) -> (Duration, Vec<Treatment>) {
        let start = Instant::now();
        let mut shedder = Shedder::new(start);
        let mut now = start;
        let mut worked = Duration::ZERO;
        let mut refusals = Vec::new();
        for n in (0..).take_while(|n| Duration::from_micros(4) * *n < span) {
            now = start + Duration::from_micros(4) * n;
            shedder.observe(true, now);
            match shedder.treat(HEAVY, now) {
                Treatment::Answer => {
                    shedder.charge(HEAVY, work, 100, now);
                    worked += work;
                }
                other => refusals.push(other),
            }
            if n % 100 == 0 {
                assert_eq!(shedder.treat(MODEST, now), Treatment::Answer);
                shedder.charge(MODEST, CHEAP, 100, now);
            }
        }
        assert_eq!(shedder.treat(HEAVY, now + FLOOD_AFTER), Treatment::Answer);
        assert!(!shedder.is_timing(now + TIMED_FOR));
        refusals.dedup();
        (worked, refusals)
    }

    #[test]
    fn costly_queries_get_an_eighth_of_the_time() {
        let (worked, refusals) = behind_for(Duration::from_secs(1), Duration::from_millis(1));
        assert!((125..=135).contains(&worked.as_millis()), "{worked:?}");
        assert_eq!(refusals, [Treatment::Truncate, Treatment::Drop]);
    }

    #[test]
    fn cheap_queries_are_answered_in_a_burst_and_dropped_in_a_flood() {
        assert_eq!(behind_for(FLOOD_AFTER, CHEAP).1, []);
        assert_eq!(behind_for(FLOOD_AFTER * 2, CHEAP).1, [Treatment::Drop]);
    }

    #[test]
    fn many_addresses_neither_grow_the_table_nor_reset_a_share() {
        let now = Instant::now();
        let mut shedder = Shedder::new(now);
        shedder.charge(HEAVY, BURST * 2, 100, now);
        for n in 0..10_000_u32 {
            shedder.charge(n.to_be_bytes().into(), COSTLY, 100, now);
        }
        assert!(shedder.shares.len() <= MAX_CLIENTS);
        assert_eq!(shedder.treat(HEAVY, now), Treatment::Truncate);
    }
}
