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
    /// In wire format.
    pub name: Box<[u8]>,
    pub reason: Reason,
    pub count: u64,
}

pub struct ClientFailures {
    pub first_at: Instant,
    pub failures: Vec<Failure>,
    /// The queries for which it had no room, by their reason.
    pub left_out: Vec<(Reason, u64)>,
}

#[derive(Default)]
pub(crate) struct Failures {
    /// The unspecified address stands for the clients that found no room.
    clients: Mutex<HashMap<IpAddr, ClientFailures>>,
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
        let new = || ClientFailures {
            first_at: now,
            failures: Vec::new(),
            left_out: Vec::new(),
        };
        let ClientFailures {
            failures, left_out, ..
        } = clients.entry(client).or_insert_with(new);
        let name = name.as_bytes();
        let mut alike = 0;
        for failure in failures.iter_mut() {
            if failure.reason == reason && *failure.name == *name {
                failure.count += 1;
                return;
            }
            alike += usize::from(failure.reason.is_of_policy() == reason.is_of_policy());
        }
        if has_room && alike < MAX_NAMES {
            failures.push(Failure {
                name: name.into(),
                reason,
                count: 1,
            });
        } else if let Some((_, count)) = left_out.iter_mut().find(|(it, _)| *it == reason) {
            *count += 1;
        } else {
            left_out.push((reason, 1));
        }
    }

    pub(crate) async fn any(&self) {
        self.first.notified().await;
    }

    pub(crate) fn take(&self) -> HashMap<IpAddr, ClientFailures> {
        std::mem::take(&mut self.clients.lock())
    }
}
