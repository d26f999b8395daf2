//! A client's share of one thread's time.

use std::cell::Cell;
use std::time::{Duration, Instant};

use nix::time::ClockId;

/// A client may use one part in this many of the time.
const SHARE: u32 = 8;
/// A client that has been idle may use this much at once.
pub(crate) const BURST: Duration = Duration::from_millis(8);

/// The most that a [`Stopwatch`] adds to work during which the thread lost its core.
const SLACK: Duration = Duration::from_millis(1);

thread_local! {
    /// The last reading of this thread's CPU clock, and when it was taken.
    static READING: Cell<Option<(Duration, Instant)>> = const { Cell::new(None) };
}

fn cpu_time() -> Duration {
    let time = ClockId::CLOCK_THREAD_CPUTIME_ID.now();
    time.map_or(Duration::ZERO, Duration::from)
}

/// Times work on one thread. The wall clock alone would blame a client for the time in which the
/// thread had no core, and the CPU clock costs a system call, so that one is read rarely.
#[derive(Clone, Copy)]
pub(crate) struct Stopwatch {
    started: Instant,
    cpu_before: Duration,
}

impl Stopwatch {
    #[inline]
    pub(crate) fn start(now: Instant) -> Self {
        let recent = READING.get().filter(|(_, at)| now < *at + SLACK);
        let reading = recent.unwrap_or_else(|| (cpu_time(), now));
        READING.set(Some(reading));
        Self {
            started: now,
            cpu_before: reading.0,
        }
    }

    /// The CPU time since the start. If the wall clock shows no more than `harmless`, that is
    /// returned instead, which saves the system call.
    #[inline]
    pub(crate) fn worked(self, harmless: Duration, now: Instant) -> Duration {
        let wall = now - self.started;
        if wall <= harmless {
            return wall;
        }
        let cpu = cpu_time();
        READING.set(Some((cpu, now)));
        wall.min(cpu.saturating_sub(self.cpu_before))
    }
}

/// A leaky bucket, kept as the time at which it will be empty.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Share {
    empty_at: Instant,
}

impl Share {
    pub(crate) fn unused(now: Instant) -> Self {
        Self { empty_at: now }
    }

    pub(crate) fn charge(&mut self, work: Duration, now: Instant) {
        self.empty_at = now.max(self.empty_at) + work * SHARE;
    }

    /// How long until the client may have more work, if it may not now.
    pub(crate) fn wait(self, now: Instant) -> Option<Duration> {
        self.empty_at.checked_duration_since(now + BURST * SHARE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_without_a_core_is_not_work() {
        let start = Instant::now();
        let stopwatch = Stopwatch::start(start);
        let before = cpu_time();
        while cpu_time() < before + SLACK {}
        let worked = stopwatch.worked(SLACK, start + Duration::from_mins(1));
        assert!(
            (SLACK..Duration::from_secs(30)).contains(&worked),
            "{worked:?}"
        );
    }
}
