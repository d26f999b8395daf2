//! Whether a UDP worker keeps up. No I/O.
//!
//! Datagrams cannot be served in turn, since all clients share the socket's one queue. So while a
//! worker is behind, it times each query, and turns away the clients that are over their share.

use std::net::{IpAddr, Ipv4Addr};
use std::time::{Duration, Instant};

use crate::mmsg::{BATCH, Buffers};

/// A worker is behind when a query that arrives now would wait this long.
const BEHIND: Duration = Duration::from_millis(2);
/// The same, for [`CONTENDED`] after a client was turned away beside another. Otherwise that client would fill every
/// batch with [`BEHIND`] of work, and the worker would never be idle when a neighbour asks.
const BEHIND_AGAIN: Duration = Duration::from_micros(100);
const CONTENDED: Duration = Duration::from_secs(1);
/// A client that has the worker to itself keeps only itself waiting. But the queue must stay short
/// for a neighbour, which cannot be seen until its query is read.
const BEHIND_ALONE: Duration = Duration::from_millis(50);
/// It has the worker to itself when no other has asked for this long.
const ALONE_AFTER: Duration = Duration::from_secs(1);
/// It is a flood when the wait is so many times as long.
const FLOOD: u32 = 4;
/// What a small datagram takes of the queue, with the kernel's overhead.
const DATAGRAM_BYTES: usize = 768;

/// What a client that is over its share gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    /// An empty reply with TC sends the client to TCP, where it is served in turn.
    Truncate,
    /// In a flood, even an empty reply would take too long.
    Drop,
}

pub(crate) struct Backlog {
    /// How long the queue would have taken to empty, at the end of the last batch.
    queue_time: Duration,
    last_client: IpAddr,
    shared_until: Instant,
    contended_until: Instant,
}

impl Backlog {
    pub(crate) fn new(now: Instant) -> Self {
        Self {
            queue_time: Duration::ZERO,
            last_client: Ipv4Addr::UNSPECIFIED.into(),
            shared_until: now,
            contended_until: now,
        }
    }

    /// For the next query of a batch that began at `began` and has taken `so_far`. `None` unless the
    /// worker is behind.
    #[inline]
    pub(crate) fn refusal(
        &mut self,
        client: IpAddr,
        began: Instant,
        so_far: Duration,
    ) -> Option<Refusal> {
        if std::mem::replace(&mut self.last_client, client) != client {
            self.shared_until = began + ALONE_AFTER;
        }
        let wait = self.queue_time.max(so_far);
        if wait <= BEHIND_AGAIN {
            return None;
        }
        let is_shared = began < self.shared_until;
        if wait <= BEHIND {
            return (is_shared && began < self.contended_until).then_some(Refusal::Truncate);
        }
        let limit = if is_shared { BEHIND } else { BEHIND_ALONE };
        if wait > limit * FLOOD {
            Some(Refusal::Drop)
        } else {
            (wait > limit).then_some(Refusal::Truncate)
        }
    }

    /// Notes that a client was turned away, with the same times as for [`Self::refusal`].
    pub(crate) fn turned_away(&mut self, began: Instant, so_far: Duration) {
        if self.queue_time.max(so_far) > BEHIND {
            self.contended_until = began + CONTENDED;
        }
    }

    /// `queue` is `None` after a batch that was not full, and so has emptied the queue.
    #[inline]
    pub(crate) fn end_batch(&mut self, took: Duration, queue: Option<Buffers>) {
        self.queue_time = match queue {
            None => Duration::ZERO,
            Some(queue) if queue.received > queue.receive_limit / 2 => Duration::MAX,
            Some(queue) => {
                let batches = queue.received as usize / DATAGRAM_BYTES / BATCH;
                took * u32::try_from(batches).unwrap_or(u32::MAX)
            }
        };
    }
}

#[cfg(test)]
mod tests {
    use super::Refusal::{Drop, Truncate};
    use super::*;

    #[test]
    fn a_worker_is_behind_only_while_queries_wait_and_sooner_if_they_are_anothers() {
        let start = Instant::now();
        let [busy, other] = [[10, 0, 0, 1], [10, 0, 0, 2]].map(IpAddr::from);
        // The batches in the queue, of 1 ms each, and the refusals with a neighbour and without.
        for (batches, shared, alone) in [
            (2, None, None),
            (3, Some(Truncate), None),
            (9, Some(Drop), None),
            (51, Some(Drop), Some(Truncate)),
            (101, Some(Drop), Some(Drop)),
        ] {
            let bytes = |batches: usize| (batches * BATCH * DATAGRAM_BYTES).try_into().unwrap();
            let queue = Buffers {
                received: bytes(batches),
                receive_limit: bytes(200),
                ..Buffers::default()
            };
            let mut backlog = Backlog::new(start);
            backlog.refusal(other, start, Duration::ZERO);
            backlog.end_batch(Duration::from_millis(1), Some(queue));
            let refusals = [start, start + ALONE_AFTER]
                .map(|began| backlog.refusal(busy, began, Duration::ZERO));
            assert_eq!(refusals, [shared, alone], "{batches}");
            backlog.end_batch(Duration::from_secs(1), None);
            assert_eq!(backlog.refusal(other, start, Duration::ZERO), None);
        }
    }

    #[test]
    fn after_a_client_is_turned_away_a_short_wait_counts_too_but_does_not_prolong_that() {
        let start = Instant::now();
        let mut backlog = Backlog::new(start);
        let mut clients = (1..).map(|last| IpAddr::from([10, 0, 0, last]));
        let short = BEHIND / 2;
        backlog.turned_away(start, BEHIND * 2);
        for (after, so_far, want) in [
            (CONTENDED / 2, BEHIND_AGAIN, None),
            (CONTENDED / 2, short, Some(Truncate)),
            (CONTENDED, short, None),
        ] {
            let client = clients.next().unwrap();
            assert_eq!(backlog.refusal(client, start + after, so_far), want);
            backlog.turned_away(start + after, so_far);
        }
    }
}
