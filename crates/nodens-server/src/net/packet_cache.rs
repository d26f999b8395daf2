//! A UDP worker's copies of the replies that it has just made from the cache.
//!
//! Such a reply stays the same, byte for byte, until its TTLs next count down, apart from which
//! address comes first. Giving it again takes one lookup and one copy, where making it reads moka and three blocks of the heap. A hot
//! name still goes the long way once a second, which keeps its place in the LRU order.

use std::hash::BuildHasher as _;
use std::time::Instant;

use foldhash::{HashMap, HashMapExt as _};
use nodens_wire::{AddressSet, MAX_UDP};

use crate::telemetry::stats::Outcome;

/// When either is reached, all copies are dropped.
const MAX_COPIES: usize = 1792;
const MAX_BYTES: usize = 256 << 10;
/// The id is all that differs between two askings.
const ID: usize = 2;

pub(crate) struct PacketCache {
    /// By the hash of the query.
    copies: HashMap<u64, CachedPacket>,
    /// Each query and its reply, without their ids.
    bytes: Vec<u8>,
    epoch: u64,
}

struct CachedPacket {
    /// Where the query starts, where the reply starts, and where it ends.
    bounds: [usize; 3],
    until: Instant,
    outcome: Outcome,
    /// Those that each asking gets in a new rotation.
    addresses: Option<AddressSet>,
}

impl PacketCache {
    pub(crate) fn new() -> Self {
        Self {
            copies: HashMap::with_capacity(MAX_COPIES),
            bytes: Vec::with_capacity(MAX_BYTES),
            epoch: 0,
        }
    }

    /// Drops the copies of any other [`Server::epoch`](crate::Server::epoch).
    #[inline]
    pub(crate) fn enter(&mut self, epoch: u64) {
        if std::mem::replace(&mut self.epoch, epoch) != epoch {
            self.clear();
        }
    }

    /// Puts the reply to `packet` in the empty `out`, if there is a copy.
    #[inline]
    pub(crate) fn replay(&self, packet: &[u8], now: Instant, out: &mut Vec<u8>) -> Option<Outcome> {
        let (id, query) = packet.split_first_chunk::<ID>()?;
        let CachedPacket {
            bounds: [start, middle, end],
            until,
            outcome,
            addresses,
        } = *self.copies.get(&self.hash(query))?;
        (now < until && self.bytes[start..middle] == *query).then(|| {
            out.extend_from_slice(id);
            out.extend_from_slice(&self.bytes[middle..end]);
            if let Some(addresses) = addresses {
                addresses.rotate(out, fastrand::u32(..));
            }
            outcome
        })
    }

    /// Copies a reply that was made at `now`, if it will stay the same for a while.
    #[inline]
    pub(crate) fn keep(&mut self, packet: &[u8], reply: &[u8], outcome: Outcome, now: Instant) {
        // A few large replies would push out all the others.
        if outcome.verdict.cacheable_for.is_zero() || reply.len() > MAX_UDP.into() {
            return;
        }
        let addresses = outcome.verdict.rotates.then(|| AddressSet::find(reply));
        let query = &packet[ID..];
        let reply = &reply[ID..];
        if self.copies.len() == MAX_COPIES
            || self.bytes.len() + query.len() + reply.len() > MAX_BYTES
        {
            self.clear();
        }
        let bounds = [&[], query, reply].map(|part| {
            self.bytes.extend_from_slice(part);
            self.bytes.len()
        });
        let until = now + outcome.verdict.cacheable_for;
        self.copies.insert(
            self.hash(query),
            CachedPacket {
                bounds,
                until,
                outcome,
                addresses: addresses.flatten(),
            },
        );
    }

    #[inline]
    fn hash(&self, query: &[u8]) -> u64 {
        self.copies.hasher().hash_one(query)
    }

    fn clear(&mut self) {
        self.copies.clear();
        self.bytes.clear();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Duration;

    use nodens_forward::Forwarder;
    use nodens_wire::{Name, Question, Rcode, Type};
    use prometheus_client::registry::Registry;

    use super::*;
    use crate::resolve::respond::Verdict;
    use crate::{Limit, Limits, Server, ServerConfig, Source};

    fn keep(packet_cache: &mut PacketCache, query: &[u8], now: Instant) {
        let verdict = Verdict {
            cacheable_for: Duration::from_millis(500),
            ..Verdict::new(Rcode::NOERROR, Source::CachedSuccess)
        };
        let outcome = Outcome::new(
            &Question::new(Name::ROOT, Type::A),
            &Name::ROOT,
            verdict,
            0,
            0,
        );
        packet_cache.keep(query, b"..reply", outcome, now);
    }

    fn replay(packet_cache: &PacketCache, query: &[u8], now: Instant) -> Option<Vec<u8>> {
        let mut out = Vec::new();
        packet_cache.replay(query, now, &mut out).map(|_| out)
    }

    #[test]
    fn a_copy_takes_the_new_id_ends_on_time_and_never_grows_the_buffer() {
        let mut packet_cache = PacketCache::new();
        let now = Instant::now();
        for n in 0..20_000 {
            keep(
                &mut packet_cache,
                format!("..{n:0width$}", width = n / 50).as_bytes(),
                now,
            );
        }
        keep(&mut packet_cache, b"..query", now);
        assert_eq!(
            replay(&packet_cache, b"idquery", now + Duration::from_millis(499)).unwrap(),
            b"idreply"
        );
        assert_eq!(
            replay(&packet_cache, b"idquery", now + Duration::from_millis(500)),
            None
        );
        assert_eq!(replay(&packet_cache, b"idQuery", now), None);
        assert_eq!(packet_cache.bytes.capacity(), MAX_BYTES);
    }

    #[tokio::test]
    async fn new_settings_or_a_flush_drop_the_copies_at_once() {
        let mut registry = Registry::default();
        let limit = Limit {
            total: 1,
            per_client: 1,
        };
        let forwarder = Forwarder::new(1, 1, &mut registry);
        let limits = Limits {
            in_flight: limit,
            tcp_connections: limit,
        };
        let server = Server::new(
            Arc::default(),
            Arc::default(),
            ServerConfig::default(),
            forwarder,
            limits,
            &mut registry,
        );
        let mut packet_cache = PacketCache::new();
        let now = Instant::now();
        let mut survives = |change: &dyn Fn()| {
            keep(&mut packet_cache, b"..query", now);
            change();
            packet_cache.enter(server.epoch());
            replay(&packet_cache, b"..query", now).is_some()
        };
        assert!(survives(&|| {}));
        assert!(!survives(&|| server.set_config(ServerConfig::default())));
        assert!(!survives(&|| _ = server.forwarder.flush(&Name::ROOT)));
    }
}
