//! A limit that clients share, so that no pod can starve its neighbours.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    pub total: usize,
    pub per_client: usize,
}

pub(crate) struct ConcurrencyLimiter {
    limit: Limit,
    state: Mutex<State>,
    in_use: Gauge,
    over_total: Counter,
    over_share: Counter,
}

#[derive(Default)]
struct State {
    total: usize,
    by_client: HashMap<IpAddr, usize>,
}

/// Which of the two limits turned a client away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exceeded {
    Total,
    PerClient,
}

pub(crate) struct Permit {
    limiter: Arc<ConcurrencyLimiter>,
    client: IpAddr,
}

impl ConcurrencyLimiter {
    pub(crate) fn in_flight(limit: Limit, registry: &mut Registry) -> Arc<Self> {
        let rejects = (
            "forward_max_concurrent_rejects",
            "Queries refused because too many wait for an upstream",
        );
        Self::new(
            limit,
            (
                "dns_requests_in_flight",
                "Queries that wait for an upstream",
            ),
            rejects,
            registry,
        )
    }

    pub(crate) fn connections(limit: Limit, registry: &mut Registry) -> Arc<Self> {
        let rejects = (
            "tcp_connection_rejects",
            "TCP connections closed because there are too many",
        );
        Self::new(
            limit,
            ("tcp_connections", "Open TCP connections of clients"),
            rejects,
            registry,
        )
    }

    fn new(
        limit: Limit,
        gauge: (&str, &str),
        counter: (&str, &str),
        registry: &mut Registry,
    ) -> Arc<Self> {
        let in_use = Gauge::default();
        let rejects = Family::<[(&str, &str); 1], Counter>::default();
        registry.register(gauge.0, gauge.1, in_use.clone());
        registry.register(counter.0, counter.1, rejects.clone());
        let [over_total, over_share] =
            ["total", "client"].map(|limit| rejects.get_or_create_owned(&[("limit", limit)]));
        Arc::new(Self {
            limit,
            state: Mutex::default(),
            in_use,
            over_total,
            over_share,
        })
    }

    pub(crate) fn admit(self: &Arc<Self>, client: IpAddr) -> Result<Permit, Exceeded> {
        self.admit_within(client, usize::MAX)
    }

    /// Where the total is more than `most`, both limits shrink in proportion.
    pub(crate) fn admit_within(
        self: &Arc<Self>,
        client: IpAddr,
        most: usize,
    ) -> Result<Permit, Exceeded> {
        let Limit {
            mut total,
            mut per_client,
        } = self.limit;
        if most < total {
            per_client = per_client.saturating_mul(most).div_ceil(total);
            total = most;
        }
        let mut state = self.state.lock();
        let free = total.saturating_sub(state.total);
        let held = state.by_client.get(&client).copied().unwrap_or(0);
        // Beside others, a client never holds more than is still free. So several greedy clients
        // together leave room for a modest one.
        let greedy = held >= per_client || held >= free && held < state.total;
        if free == 0 {
            self.over_total.inc();
            return Err(Exceeded::Total);
        }
        if greedy {
            self.over_share.inc();
            return Err(Exceeded::PerClient);
        }
        state.total += 1;
        state.by_client.insert(client, held + 1);
        self.in_use.inc();
        Ok(Permit {
            limiter: Arc::clone(self),
            client,
        })
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.state.lock().total == 0
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut state = self.limiter.state.lock();
        state.total -= 1;
        if let Entry::Occupied(mut held) = state.by_client.entry(self.client) {
            *held.get_mut() -= 1;
            if *held.get() == 0 {
                held.remove();
            }
        }
        self.limiter.in_use.dec();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn greedily(limiter: &Arc<ConcurrencyLimiter>, client: u8) -> Vec<Permit> {
        std::iter::from_fn(|| limiter.admit([127, 0, 0, client].into()).ok()).collect()
    }

    #[test]
    fn greedy_clients_leave_room_and_give_it_all_back() {
        let limiter = ConcurrencyLimiter::connections(
            Limit {
                total: 400,
                per_client: 100,
            },
            &mut Registry::default(),
        );
        let held: Vec<_> = (1..=6).map(|client| greedily(&limiter, client)).collect();
        assert_eq!(
            held.iter().map(Vec::len).collect::<Vec<_>>(),
            [100, 100, 100, 50, 25, 13]
        );
        drop(held);
        assert!(limiter.is_idle() && limiter.state.lock().by_client.is_empty());
    }

    #[test]
    fn a_client_alone_stops_at_the_total() {
        let limiter = ConcurrencyLimiter::connections(
            Limit {
                total: 10,
                per_client: 100,
            },
            &mut Registry::default(),
        );
        assert_eq!(greedily(&limiter, 1).len(), 10);
        assert_eq!((limiter.over_total.get(), limiter.over_share.get()), (1, 0));
    }
}
