//! Who has lately failed on which names, for the summary in the log.
//!
//! Each client has room of its own, so none can crowd out another, whatever it sends.

use std::net::IpAddr;
use std::time::Instant;

use foldhash::HashMap;
use nodens_wire::{Name, Reason};
use parking_lot::Mutex;
use tokio::sync::Notify;

/// Twice what a node has, with two addresses for each of 250 pods.
const MAX_CLIENTS: usize = 1000;
/// For each client: as many for failures, and as many for what policies do.
const MAX_NAMES: usize = 24;

pub struct Failure {
    /// In wire format. `None` for the queries whose names found no room.
    pub name: Option<Box<[u8]>>,
    pub reason: Reason,
    pub count: u64,
    pub first_at: Instant,
    pub last_at: Instant,
}

#[derive(Default)]
pub(crate) struct Failures {
    /// The unspecified address stands for the clients that found no room.
    clients: Mutex<HashMap<IpAddr, Vec<Failure>>>,
    first: Notify,
}

impl Failures {
    pub(crate) fn add(&self, client: IpAddr, name: &Name, reason: Reason, now: Instant) {
        let mut clients = self.clients.lock();
        if clients.is_empty() {
            self.first.notify_one();
        }
        let has_room = clients.len() < MAX_CLIENTS || clients.contains_key(&client);
        let client = if has_room {
            client
        } else {
            IpAddr::from([0; 4])
        };
        let failures = clients.entry(client).or_default();
        let mut name = Some(name.as_bytes());
        let place = |name| {
            (failures.iter()).position(|it| it.reason == reason && it.name.as_deref() == name)
        };
        let mut found = place(name);
        let alike = failures
            .iter()
            .filter(|it| it.reason.is_of_policy() == reason.is_of_policy());
        if found.is_none() && (!has_room || alike.count() >= MAX_NAMES) {
            (name, found) = (None, place(None));
        }
        match found {
            Some(found) => {
                failures[found].count += 1;
                failures[found].last_at = now;
            }
            None => failures.push(Failure {
                name: name.map(Box::from),
                reason,
                count: 1,
                first_at: now,
                last_at: now,
            }),
        }
    }

    pub(crate) async fn any(&self) {
        self.first.notified().await;
    }

    pub(crate) fn take(&self) -> HashMap<IpAddr, Vec<Failure>> {
        std::mem::take(&mut self.clients.lock())
    }
}
