//! What a client may hold at one time. One rule, [`check`], covers every resource.

use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use foldhash::HashMap;
use nodens_config::{Limit, Limits};
use nodens_metrics::{self as metrics, Counter, Metric, Registry, unlabelled};

use crate::{Account, Accounts};

const MAX_REPEATS: Limit = Limit {
    total: 4096,
    per_client: 1024,
};
/// A question's first few queries are exempt from [`MAX_REPEATS`]. So a name that two of a client's
/// threads look up at once still resolves while its repeats of a hung name are at the limit.
const FREE_REPEATS: usize = 3;
const MAX_ANSWER_BYTES: Limit = Limit {
    total: 8 << 20,
    per_client: 4 << 20,
};

#[derive(Clone, Copy)]
enum Resource {
    /// Distinct in-flight questions. Each holds sockets.
    Questions,
    /// Further queries for those. They hold only memory, and must not let one hung name use up the questions.
    Repeats,
    Connections,
    /// The bytes of upstreams' replies that wait for the client's turn.
    AnswerBytes,
}

/// Which of the two limits turned a client away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exceeded {
    Total,
    PerClient,
}

/// By [`Resource`].
pub(crate) struct Totals([Total; 4]);

struct Total {
    limit: Limit,
    held: Arc<AtomicUsize>,
    /// By [`Exceeded`].
    rejects: [Counter; 2],
}

#[derive(Default)]
pub(crate) struct Held {
    /// By [`Resource`].
    amounts: [usize; 4],
    /// How many permits there are for each question, by its hash.
    questions: HashMap<u64, usize>,
}

/// It gives back what it holds when it is dropped.
pub struct Permit {
    pub account: Arc<Account>,
    holds: Option<(Resource, usize)>,
    question: Option<u64>,
}

/// Whether a client that has `own` may take more, when all clients together have `all`. If the
/// total limit is above `most`, both limits shrink in proportion.
fn check(limit: Limit, most: usize, own: usize, all: usize) -> Result<(), Exceeded> {
    let Limit {
        mut total,
        mut per_client,
    } = limit;
    if most < total {
        per_client = per_client.saturating_mul(most).div_ceil(total);
        total = most;
    }
    match total.saturating_sub(all) {
        0 => Err(Exceeded::Total),
        // Beside others, a client never holds more than is still free. So several greedy clients
        // together leave room for a modest one.
        free if own >= per_client || own >= free && own < all => Err(Exceeded::PerClient),
        _ => Ok(()),
    }
}

impl Totals {
    pub(crate) fn new(limits: Limits, registry: &mut Registry) -> Self {
        let mut rejects = |metric: &Metric<Counter, 1>| {
            let family = metric.register_family(registry);
            ["total", "client"].map(|limit| family.with([limit]))
        };
        let misses = rejects(&metrics::FORWARD_MAX_CONCURRENT_REJECTS);
        let connections = rejects(&metrics::TCP_CONNECTION_REJECTS);
        let totals = [
            (limits.in_flight, misses.clone()),
            (MAX_REPEATS, misses.clone()),
            (limits.tcp_connections, connections),
            (MAX_ANSWER_BYTES, misses),
        ]
        .map(|(limit, rejects)| Total {
            limit,
            held: Arc::default(),
            rejects,
        });
        let open = Arc::clone(&totals[Resource::Connections as usize].held);
        metrics::on_scrape(registry, move |out| {
            let open = open.load(Relaxed) as u64;
            out.gauge(&metrics::TCP_CONNECTIONS, unlabelled(open))
        });
        Self(totals)
    }

    fn take(
        &self,
        held: &mut Held,
        (resource, amount): (Resource, usize),
        most: usize,
    ) -> Result<(), Exceeded> {
        let total = &self.0[resource as usize];
        let own = &mut held.amounts[resource as usize];
        let add = |all| check(total.limit, most, *own, all).map(|()| all + amount);
        if let Err(all) = (total.held).fetch_update(Relaxed, Relaxed, |all| add(all).ok()) {
            let exceeded = add(all).expect_err("it has just failed");
            total.rejects[exceeded as usize].inc();
            return Err(exceeded);
        }
        *own += amount;
        Ok(())
    }

    fn give_back(&self, held: &mut Held, (resource, amount): (Resource, usize)) {
        self.0[resource as usize].held.fetch_sub(amount, Relaxed);
        held.amounts[resource as usize] -= amount;
    }
}

impl Accounts {
    pub fn has_connections(&self) -> bool {
        let connections = &self.totals.permits.0[Resource::Connections as usize];
        connections.held.load(Relaxed) > 0
    }
}

impl Account {
    /// Lets one query wait, given the hash of its question. The process can afford `descriptors`
    /// sockets for upstreams.
    pub fn admit_query(
        self: &Arc<Self>,
        question: u64,
        descriptors: usize,
    ) -> Result<Permit, Exceeded> {
        let totals = &self.totals.permits;
        let mut held = self.permits.lock();
        let earlier = held.questions.get(&question).copied().unwrap_or(0);
        let holds = (earlier >= FREE_REPEATS).then_some((Resource::Repeats, 1));
        if let Some(repeat) = holds {
            totals.take(&mut held, repeat, usize::MAX)?;
        } else if earlier == 0 {
            totals.take(&mut held, (Resource::Questions, 1), descriptors)?;
        }
        held.questions.insert(question, earlier + 1);
        Ok(Permit {
            account: Arc::clone(self),
            holds,
            question: Some(question),
        })
    }

    /// The process can afford `descriptors` connections from clients.
    pub fn admit_connection(self: &Arc<Self>, descriptors: usize) -> Result<Permit, Exceeded> {
        self.admit((Resource::Connections, 1), descriptors)
    }

    /// Lets an upstream's reply of this size wait for the client's turn.
    pub fn admit_answer(self: &Arc<Self>, bytes: usize) -> Result<Permit, Exceeded> {
        self.admit((Resource::AnswerBytes, bytes), usize::MAX)
    }

    fn admit(self: &Arc<Self>, wanted: (Resource, usize), most: usize) -> Result<Permit, Exceeded> {
        (self.totals.permits).take(&mut self.permits.lock(), wanted, most)?;
        Ok(Permit {
            account: Arc::clone(self),
            holds: Some(wanted),
            question: None,
        })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let totals = &self.account.totals.permits;
        let mut held = self.account.permits.lock();
        if let Some(holds) = self.holds {
            totals.give_back(&mut held, holds);
        }
        if let Some(Entry::Occupied(mut permits)) = self.question.map(|at| held.questions.entry(at))
        {
            *permits.get_mut() -= 1;
            if *permits.get() == 0 {
                permits.remove();
                totals.give_back(&mut held, (Resource::Questions, 1));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::{accounts, client};

    fn greedily(account: &Arc<Account>) -> Vec<Permit> {
        std::iter::from_fn(|| account.admit_connection(usize::MAX).ok()).collect()
    }

    #[test]
    fn greedy_clients_leave_room_and_give_it_all_back() {
        let accounts = accounts(400, 100);
        let held = [1, 2, 3, 4, 5, 6].map(|last| greedily(&client(&accounts, last)));
        assert_eq!(held.each_ref().map(Vec::len), [100, 100, 100, 50, 25, 13]);
        drop(held);
        assert!(!accounts.has_connections());
    }

    #[test]
    fn a_client_alone_stops_at_the_total() {
        let accounts = accounts(10, 100);
        assert_eq!(greedily(&client(&accounts, 1)).len(), 10);
        let rejects = &accounts.totals.permits.0[Resource::Connections as usize].rejects;
        assert_eq!(rejects.each_ref().map(Counter::get), [1, 0]);
    }

    #[test]
    fn repeats_have_a_limit_of_their_own_and_leave_the_share_alone() {
        let account = client(&accounts(40, 2), 1);
        let admit = |question| account.admit_query(question, usize::MAX);
        let hung: Vec<_> = std::iter::from_fn(|| admit(1).ok()).collect();
        assert_eq!(hung.len(), FREE_REPEATS + MAX_REPEATS.per_client);
        let good = [(); 2].map(|()| admit(2).unwrap());
        assert_eq!(admit(3).err(), Some(Exceeded::PerClient));
        drop((hung, good));
        let held = account.permits.lock();
        assert!(held.amounts == [0; 4] && held.questions.is_empty());
    }
}
