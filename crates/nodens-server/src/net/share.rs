//! A client's share of one thread's time.

use std::time::{Duration, Instant};

use nix::time::ClockId;

/// A client gets this part of the time,
const SHARE: u32 = 8;
/// and this much work at once.
pub(crate) const BURST: Duration = Duration::from_millis(8);

/// This thread's. The wall clock would blame clients for the time in which it had no core.
pub(crate) fn cpu_time() -> Duration {
    let time = ClockId::CLOCK_THREAD_CPUTIME_ID.now();
    time.map_or(Duration::ZERO, Duration::from)
}

/// A leaky bucket, kept as the time at which it will be empty.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Share {
    paid_at: Instant,
}

impl Share {
    pub(crate) fn unused(now: Instant) -> Self {
        Self { paid_at: now }
    }

    pub(crate) fn charge(&mut self, work: Duration, now: Instant) {
        self.paid_at = now.max(self.paid_at) + work * SHARE;
    }

    /// How long until the client may have more work, if it may not now.
    pub(crate) fn wait(self, now: Instant) -> Option<Duration> {
        self.paid_at.checked_duration_since(now + BURST * SHARE)
    }
}
