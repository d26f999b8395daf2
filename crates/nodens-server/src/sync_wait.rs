//! Where queries wait for a list from the API server.

use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use nodens_resolve::List;
use nodens_zone::Zone;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout_at};

const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// A queue. Only the query at its head looks at the zone, so a long one costs no more CPU time
/// than a short one. Those behind it wait for the same list or a later one.
#[derive(Default)]
pub(crate) struct SyncWait(Mutex<()>);

impl SyncWait {
    /// Whether `zone` has got `list` by the deadline.
    pub(crate) async fn until(&self, zone: &ArcSwap<Zone>, list: List, deadline: Instant) -> bool {
        let has_come = || list.is_in(&zone.load());
        let poll = async {
            let _head = self.0.lock().await;
            while !has_come() {
                sleep(POLL_INTERVAL).await;
            }
        };
        has_come() || timeout_at(deadline.into(), poll).await.is_ok() || has_come()
    }
}
