//! Live queries, for whoever reads them. With no reader it costs one load of a counter.

use std::net::IpAddr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use nodens_wire::{Name, Rcode, Transport, Type};
use tokio::sync::broadcast;

use crate::{Source, lock};

/// A reader that falls further behind misses queries; the workers never wait for it.
const BACKLOG: usize = 8192;

pub struct Seen {
    pub time: SystemTime,
    pub client: IpAddr,
    pub transport: Transport,
    pub name: Name,
    pub qtype: Type,
    pub rcode: Rcode,
    pub source: Source,
    pub took: Duration,
}

#[derive(Default)]
pub(crate) struct Tap {
    readers: AtomicUsize,
    /// The backlog's memory is held only while there is a reader.
    sender: Mutex<Option<broadcast::Sender<Arc<Seen>>>>,
}

impl Tap {
    #[inline]
    pub(crate) fn is_read(&self) -> bool {
        self.readers.load(Relaxed) > 0
    }

    #[inline]
    pub(crate) fn offer(&self, seen: impl FnOnce() -> Seen) {
        if self.is_read() {
            let seen = Arc::new(seen());
            // The last reader may have just left.
            let _ = lock(&self.sender).as_ref().map(|sender| sender.send(seen));
        }
    }

    pub(crate) fn attach(self: &Arc<Self>) -> Reader {
        let mut sender = lock(&self.sender);
        self.readers.fetch_add(1, Relaxed);
        Reader {
            tap: Arc::clone(self),
            receiver: sender
                .get_or_insert_with(|| broadcast::Sender::new(BACKLOG))
                .subscribe(),
        }
    }
}

pub struct Reader {
    tap: Arc<Tap>,
    receiver: broadcast::Receiver<Arc<Seen>>,
}

impl Reader {
    /// The next query, or how many were missed.
    pub async fn next(&mut self) -> Result<Arc<Seen>, u64> {
        self.receiver.recv().await.map_err(|error| match error {
            broadcast::error::RecvError::Lagged(missed) => missed,
            broadcast::error::RecvError::Closed => unreachable!("the sender outlives its readers"),
        })
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let mut sender = lock(&self.tap.sender);
        if self.tap.readers.fetch_sub(1, Relaxed) == 1 {
            *sender = None;
        }
    }
}
