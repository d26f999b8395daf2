//! Whether this agent can be relied on, and if not, why.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arc_swap::ArcSwap;
use nodens_kube::Live;
use nodens_zone::Zone;

pub(crate) struct Readiness {
    zone: Arc<ArcSwap<Zone>>,
    live: Option<Live>,
    listening: AtomicBool,
}

impl Readiness {
    pub(crate) fn new(zone: Arc<ArcSwap<Zone>>, live: Option<Live>) -> Arc<Self> {
        Arc::new(Self { zone, live, listening: false.into() })
    }

    pub(crate) fn set_listening(&self, listening: bool) {
        self.listening.store(listening, Relaxed);
    }

    pub(crate) async fn synced(&self) {
        if let Some(live) = &self.live {
            live.synced().await;
        }
    }

    /// Empty when ready. Losing the API later does not count: the last snapshot serves.
    pub(crate) fn obstacles(&self) -> Vec<String> {
        let mut obstacles = Vec::new();
        if !self.zone.load().is_synced() {
            obstacles.push("the first full list from the API has not arrived".to_owned());
            obstacles.extend(self.live.iter().flat_map(Live::problems));
        }
        if !self.listening.load(Relaxed) {
            obstacles.push("not listening".to_owned());
        }
        obstacles
    }
}
