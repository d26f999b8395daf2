//! One account for each client, so that no pod can use up what its neighbours need. A client is one
//! source address.
//!
//! `permit` counts what a client holds, such as in-flight queries and connections. `time` counts the
//! time that the agent works for it, and `unsent` the bytes of replies that it has not taken.

mod permit;
mod time;
mod unsent;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use nodens_config::Limits;
use nodens_metrics::Registry;
use parking_lot::Mutex;

pub use permit::{Exceeded, Permit};
pub use time::TIME_SLICE;
pub use unsent::{UNCOUNTED, Unsent};

pub struct Accounts {
    by_address: Mutex<HashMap<IpAddr, Arc<Account>>>,
    totals: Arc<Totals>,
}

/// What all clients use together.
struct Totals {
    permits: permit::Totals,
    unsent: unsent::Totals,
}

pub struct Account {
    pub address: IpAddr,
    totals: Arc<Totals>,
    permits: Mutex<permit::Held>,
    time: time::Used,
    unsent: unsent::Held,
}

impl Accounts {
    pub fn new(limits: Limits, registry: &mut Registry) -> Self {
        Self {
            by_address: Mutex::default(),
            totals: Arc::new(Totals {
                permits: permit::Totals::new(limits, registry),
                unsent: unsent::Totals::new(registry),
            }),
        }
    }

    pub fn of(&self, address: IpAddr) -> Arc<Account> {
        let mut accounts = self.by_address.lock();
        if let Some(account) = accounts.get(&address) {
            return Arc::clone(account);
        }
        let now = now();
        // Before the table grows, it forgets the clients that hold nothing and owe nothing.
        if accounts.len() == accounts.capacity() {
            accounts.retain(|_, account| {
                Arc::strong_count(account) > 1
                    || account.time.is_owed(now)
                    || account.unsent.in_udp_buffer(now) > 0
            });
        }
        let account = Arc::new(Account {
            address,
            totals: Arc::clone(&self.totals),
            permits: Mutex::default(),
            time: time::Used::new(now),
            unsent: unsent::Held::default(),
        });
        accounts.insert(address, Arc::clone(&account));
        account
    }
}

/// Tokio's clock, which tests can pause.
fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use nodens_config::Limit;

    use super::*;

    pub(crate) fn accounts(total: usize, per_client: usize) -> Accounts {
        let limit = Limit { total, per_client };
        let limits = Limits {
            in_flight: limit,
            tcp_connections: limit,
        };
        Accounts::new(limits, &mut Registry::default())
    }

    pub(crate) fn client(accounts: &Accounts, last: u8) -> Arc<Account> {
        accounts.of([10, 0, 0, last].into())
    }

    #[test]
    fn many_addresses_neither_grow_the_table_nor_clear_a_debt() {
        let accounts = accounts(1, 1);
        client(&accounts, 1).charge_worker_time(Duration::from_mins(1), now());
        for other in 0..10_000_u32 {
            accounts.of(other.to_be_bytes().into());
        }
        assert!(accounts.by_address.lock().len() < 16);
        assert!(client(&accounts, 1).is_over_worker_share(now()));
    }
}
