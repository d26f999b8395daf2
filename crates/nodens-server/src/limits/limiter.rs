//! A limit that clients share, so that no pod can starve its neighbours.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::net::IpAddr;
use std::sync::Arc;

use nix::sys::resource::{Resource, getrlimit};
use nodens_config::Limit;
use nodens_metrics::{self as metrics, Counter, Gauge, Metric, Registry};
use parking_lot::Mutex;

pub(crate) struct ConcurrencyLimiter {
    limit: Limit,
    state: Mutex<State>,
    in_use: Gauge,
    rejects: Rejects,
}

#[derive(Clone)]
pub(crate) struct Rejects {
    over_total: Counter,
    over_share: Counter,
}

impl Rejects {
    pub(crate) fn new(metric: &Metric<Counter, 1>, registry: &mut Registry) -> Self {
        let family = metric.register_family(registry);
        Self {
            over_total: family.with(["total"]),
            over_share: family.with(["client"]),
        }
    }
}

/// A third of the descriptors that the process may have, which can change while it runs. Clients'
/// connections get one third, and upstream sockets another.
pub(crate) fn descriptor_share() -> usize {
    let (soft, _) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or((u64::MAX, 0));
    usize::try_from(soft / 3).unwrap_or(usize::MAX)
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
    pub(crate) fn new(limit: Limit, in_use: Gauge, rejects: Rejects) -> Arc<Self> {
        Arc::new(Self {
            limit,
            state: Mutex::default(),
            in_use,
            rejects,
        })
    }

    pub(crate) fn connections(limit: Limit, registry: &mut Registry) -> Arc<Self> {
        let rejects = Rejects::new(&metrics::TCP_CONNECTION_REJECTS, registry);
        Self::new(limit, metrics::TCP_CONNECTIONS.register(registry), rejects)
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
            self.rejects.over_total.inc();
            return Err(Exceeded::Total);
        }
        if greedy {
            self.rejects.over_share.inc();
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
        assert_eq!(
            (
                limiter.rejects.over_total.get(),
                limiter.rejects.over_share.get()
            ),
            (1, 0)
        );
    }
}
