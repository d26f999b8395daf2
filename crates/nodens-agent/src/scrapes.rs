//! The text of `/metrics`, at a bounded cost however often it is asked for.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use nodens_metrics::{Registry, encode};
use tokio::sync::{Notify, broadcast};
use tokio::time::{Instant, sleep};

use crate::status::StatusBoard;
use crate::threads::off_main_thread;

/// The pause after a round, in multiples of what the round took.
const REST: u32 = 9;
const MAX_REST: Duration = Duration::from_millis(500);

/// Works in rounds, off the runtime's thread. All who wait share the next round's text, so none
/// queues behind another, and none gets numbers from before it asked.
pub(super) struct Scrapes {
    wanted: Arc<Notify>,
    texts: broadcast::Sender<(Instant, Option<Bytes>)>,
}

impl Scrapes {
    pub(super) fn start(registry: Registry, board: Arc<StatusBoard>) -> Self {
        let scrapes = Self {
            wanted: Arc::default(),
            texts: broadcast::Sender::new(1),
        };
        let wanted = Arc::clone(&scrapes.wanted);
        let texts = scrapes.texts.clone();
        let registry = Arc::new(registry);
        tokio::spawn(async move {
            loop {
                wanted.notified().await;
                let began = Instant::now();
                let registry = Arc::clone(&registry);
                let mut text = board.supervisor_metrics.lock().clone();
                let text = off_main_thread(move || {
                    encode(&mut text, &registry).ok().map(|()| text.into())
                });
                let _ = texts.send((began, text.await));
                sleep((began.elapsed() * REST).min(MAX_REST)).await;
            }
        });
        scrapes
    }

    pub(super) async fn text(&self) -> Option<Bytes> {
        let asked = Instant::now();
        let mut texts = self.texts.subscribe();
        self.wanted.notify_one();
        loop {
            if let Ok((began, text)) = texts.recv().await
                && began >= asked
            {
                return text;
            }
        }
    }
}
