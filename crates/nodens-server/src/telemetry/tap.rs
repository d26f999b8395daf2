//! Live queries, for whoever reads them. With no subscriber it costs one load of a counter.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use nodens_wire::{Name, Rcode, Reason, Transport, Type};
use parking_lot::Mutex;
use tokio::sync::broadcast;

use crate::Source;

/// A subscriber that falls further behind misses queries; the workers never wait for it.
const BACKLOG: usize = 8192;

/// A reply, or a message that got none.
pub struct QueryEvent {
    pub time: SystemTime,
    pub client: IpAddr,
    pub transport: Transport,
    pub name: Name,
    pub qtype: Type,
    pub rcode: Rcode,
    pub source: Source,
    /// Set for a failure, a stale answer and a drop.
    pub reason: Option<Reason>,
    pub took: Duration,
}

impl QueryEvent {
    /// Whether no reply was sent. `rcode` means nothing then.
    pub fn is_drop(&self) -> bool {
        self.reason.is_some_and(|reason| reason.rcode().is_none())
    }
}

#[derive(Default)]
pub(crate) struct Tap {
    subscribers: AtomicUsize,
    /// The backlog's memory is held only while there is a subscriber.
    sender: Mutex<Option<broadcast::Sender<Arc<QueryEvent>>>>,
}

impl Tap {
    #[inline]
    pub(crate) fn has_subscribers(&self) -> bool {
        self.subscribers.load(Relaxed) > 0
    }

    #[inline]
    pub(crate) fn offer(&self, event: impl FnOnce() -> QueryEvent) {
        if self.has_subscribers() {
            let event = Arc::new(event());
            // The last subscriber may have just left.
            let _ = self.sender.lock().as_ref().map(|sender| sender.send(event));
        }
    }

    pub(crate) fn subscribe(self: &Arc<Self>) -> Subscription {
        let mut sender = self.sender.lock();
        self.subscribers.fetch_add(1, Relaxed);
        Subscription {
            tap: Arc::clone(self),
            receiver: sender
                .get_or_insert_with(|| broadcast::Sender::new(BACKLOG))
                .subscribe(),
        }
    }
}

pub struct Subscription {
    tap: Arc<Tap>,
    receiver: broadcast::Receiver<Arc<QueryEvent>>,
}

impl Subscription {
    /// The next query, or how many were missed.
    pub async fn next(&mut self) -> Result<Arc<QueryEvent>, u64> {
        self.receiver.recv().await.map_err(|error| match error {
            broadcast::error::RecvError::Lagged(missed) => missed,
            broadcast::error::RecvError::Closed => {
                unreachable!("the sender outlives its subscribers")
            }
        })
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut sender = self.tap.sender.lock();
        if self.tap.subscribers.fetch_sub(1, Relaxed) == 1 {
            *sender = None;
        }
    }
}
