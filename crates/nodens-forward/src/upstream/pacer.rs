//! The queue in front of a name server's rate limit. Clients take turns in it, packet by packet.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::rate::RateLimit;
use crate::now;

/// Tokio grants a lock in the order in which it was asked for.
type Queue = tokio::sync::Mutex<()>;

pub(super) struct Pacer {
    pub rate: Mutex<RateLimit>,
    /// Only the first packet of each client's own queue is in this one.
    shared: Queue,
    by_client: Mutex<HashMap<Option<IpAddr>, Arc<Queue>>>,
}

impl Pacer {
    pub(super) fn new() -> Self {
        Self {
            rate: Mutex::new(RateLimit::new(now())),
            shared: Queue::default(),
            by_client: Mutex::default(),
        }
    }

    pub(super) fn has_room(&self) -> bool {
        self.rate.lock().wait(now()).is_none() && self.shared.try_lock().is_ok()
    }

    /// Returns true when a packet may go for `client`, and the caller must then send it at once.
    /// Returns false if it has been behind the client's other packets for all of `patience`.
    pub(super) async fn room(&self, client: Option<IpAddr>, patience: Duration) -> bool {
        if self.has_room() {
            return true;
        }
        let own = {
            let mut queues = self.by_client.lock();
            if queues.len() == queues.capacity() {
                queues.retain(|_, queue| Arc::strong_count(queue) > 1);
            }
            Arc::clone(queues.entry(client).or_default())
        };
        // Giving up any later would cost the client its turn.
        let Ok(_first_of_own) = timeout(patience, own.lock()).await else {
            return false;
        };
        let _first_of_all = self.shared.lock().await;
        while let Some(wait) = { self.rate.lock().wait(now()) } {
            sleep(wait).await;
        }
        true
    }

    /// Every packet is counted, also one that did not wait.
    pub(super) fn sent(&self, packets: u32) {
        self.rate.lock().sent(packets, now());
    }
}
