//! A UDP worker's copies of the replies that it has just made from the cache or the zone.
//!
//! Apart from which address comes first, such a reply stays the same, byte for byte, until its TTLs
//! next count down or the zone changes. Giving it again takes one lookup and one copy. A popular
//! name is still read from the main cache once a second, which keeps it from being evicted there.

use std::hash::BuildHasher as _;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use nodens_resolve::Source;
use nodens_wire::{AddressSet, MAX_UDP};
use nodens_zone::Zone;

use crate::telemetry::stats::Outcome;

/// When either is reached, all copies are dropped. The first covers a full cache of the default size.
const MAX_COPIES: usize = 14_336;
const MAX_BYTES: usize = 2 << 20;
/// All copies are also dropped when a new one comes this long after the first. So memory depends on
/// how many names are popular at one time, and not on how many ever were.
const GENERATION: Duration = Duration::from_secs(10);
/// The id is all that differs between two queries for the same thing.
const ID: usize = 2;

#[derive(Default)]
pub(crate) struct PacketCache {
    /// That of the client at hand. Only clients with the same key share copies.
    pub key: u64,
    /// By the hash of the query, mixed with the key. So a copy for the same query is one for the same key.
    copies: HashMap<u64, CachedPacket>,
    /// Each query and its reply, without their ids.
    bytes: Vec<u8>,
    started: Option<Instant>,
    epoch: u64,
    /// It keeps the snapshot's address from being used again, and nothing more.
    zone: Weak<Zone>,
    /// How many snapshots this worker has seen.
    zone_number: u32,
}

#[derive(Clone, Copy)]
struct CachedPacket {
    start: u32,
    query_len: u16,
    reply_len: u16,
    until: Instant,
    zone_number: u32,
    outcome: Outcome,
    /// The reply's address records, which are rotated for each query.
    addresses: Option<AddressSet>,
}

impl CachedPacket {
    #[inline]
    fn range(&self) -> std::ops::Range<usize> {
        let start = self.start as usize;
        start..start + usize::from(self.query_len) + usize::from(self.reply_len)
    }
}

impl PacketCache {
    /// Drops the copies of any other [`Server::epoch`](crate::Server::epoch), and stops using those
    /// from any other zone.
    #[inline]
    pub(crate) fn enter(&mut self, epoch: u64, zone: &Arc<Zone>) {
        if self.zone.as_ptr() != Arc::as_ptr(zone) {
            self.zone = Arc::downgrade(zone);
            self.zone_number = self.zone_number.wrapping_add(1);
        }
        if std::mem::replace(&mut self.epoch, epoch) != epoch {
            self.clear();
        }
    }

    /// Puts the reply to `packet` in the empty `out`, if there is a copy.
    #[inline]
    pub(crate) fn replay(&self, packet: &[u8], now: Instant, out: &mut Vec<u8>) -> Option<Outcome> {
        let (id, query) = packet.split_first_chunk::<ID>()?;
        let copy = self.copies.get(&self.hash(query))?;
        let (asked, reply) = self.bytes[copy.range()].split_at(copy.query_len.into());
        let is_current =
            copy.zone_number == self.zone_number || copy.outcome.verdict.source != Source::Zone;
        (is_current && now < copy.until && asked == query).then(|| {
            out.extend_from_slice(id);
            out.extend_from_slice(reply);
            if let Some(addresses) = copy.addresses {
                addresses.rotate(out, fastrand::u32(..));
            }
            copy.outcome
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
        let hash = self.hash(query);
        let len = query.len() + reply.len();
        // A second later, the reply differs only in its TTLs, and takes the old one's place.
        let old = self.copies.get(&hash).map(CachedPacket::range);
        let start = match old.filter(|old| old.len() == len) {
            Some(old) => old.start,
            None => self.make_room(len, now),
        };
        self.bytes[start..][..query.len()].copy_from_slice(query);
        self.bytes[start + query.len()..][..reply.len()].copy_from_slice(reply);
        let small = "the limits on both are far lower";
        let copy = CachedPacket {
            start: start.try_into().expect(small),
            query_len: query.len().try_into().expect(small),
            reply_len: reply.len().try_into().expect(small),
            until: now + outcome.verdict.cacheable_for,
            zone_number: self.zone_number,
            outcome,
            addresses: addresses.flatten(),
        };
        self.copies.insert(hash, copy);
    }

    /// Returns where the room starts.
    fn make_room(&mut self, len: usize, now: Instant) -> usize {
        let is_full = self.copies.len() == MAX_COPIES || self.bytes.len() + len > MAX_BYTES;
        if is_full
            || self
                .started
                .is_some_and(|started| now >= started + GENERATION)
        {
            self.clear();
        }
        self.started.get_or_insert(now);
        let start = self.bytes.len();
        self.bytes.resize(start + len, 0);
        start
    }

    #[inline]
    fn hash(&self, query: &[u8]) -> u64 {
        self.copies.hasher().hash_one(query) ^ self.key
    }

    /// It keeps as much memory as was in use.
    fn clear(&mut self) {
        let copies = self.copies.len();
        let bytes = self.bytes.len();
        self.copies.clear();
        self.copies.shrink_to(copies);
        self.bytes.clear();
        self.bytes.shrink_to(bytes);
        self.started = None;
    }
}

#[cfg(test)]
mod tests {
    use nodens_forward::Forwarder;
    use nodens_metrics::Registry;
    use nodens_wire::{Name, Question, Rcode, Type};

    use super::*;
    use crate::server::Server;
    use nodens_config::{Limit, Limits};
    use nodens_resolve::ServerConfig;
    use nodens_resolve::Verdict;

    fn keep(packet_cache: &mut PacketCache, query: &[u8], now: Instant) {
        keep_from(Source::CachedSuccess, packet_cache, query, now);
    }

    fn keep_from(source: Source, packet_cache: &mut PacketCache, query: &[u8], now: Instant) {
        let verdict = Verdict {
            cacheable_for: Duration::from_millis(500),
            ..Verdict::new(Rcode::NOERROR, source)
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
    fn a_copy_takes_the_new_id_ends_on_time_and_memory_follows_the_hot_names() {
        let mut packet_cache = PacketCache::default();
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
        assert!(packet_cache.bytes.len() <= MAX_BYTES);
        for generation in 1..=2 {
            let query = format!("..new {generation}");
            keep(
                &mut packet_cache,
                query.as_bytes(),
                now + GENERATION * generation,
            );
        }
        assert!(packet_cache.bytes.capacity() < 100 && packet_cache.copies.capacity() < 10);
    }

    #[test]
    fn a_new_snapshot_ends_the_copies_from_the_zone_alone() {
        let now = Instant::now();
        for (source, survives) in [(Source::Zone, false), (Source::CachedSuccess, true)] {
            let mut packet_cache = PacketCache::default();
            let zone = Arc::default();
            packet_cache.enter(0, &zone);
            keep_from(source, &mut packet_cache, b"..query", now);
            packet_cache.enter(0, &zone);
            assert!(replay(&packet_cache, b"..query", now).is_some());
            drop(zone);
            packet_cache.enter(0, &Arc::default());
            assert_eq!(replay(&packet_cache, b"..query", now).is_some(), survives);
        }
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
        let mut packet_cache = PacketCache::default();
        let now = Instant::now();
        let mut survives = |change: &dyn Fn()| {
            keep(&mut packet_cache, b"..query", now);
            change();
            packet_cache.enter(server.epoch(), &Arc::default());
            replay(&packet_cache, b"..query", now).is_some()
        };
        assert!(survives(&|| {}));
        assert!(!survives(&|| server.set_config(ServerConfig::default())));
        assert!(!survives(&|| _ = server.forwarder.flush(&Name::ROOT)));
    }
}
