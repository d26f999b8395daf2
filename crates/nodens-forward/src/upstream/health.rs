//! What is known of one upstream: whether it answers, and how fast.

use std::time::{Duration, Instant};

/// Sooner than this, a busy node's own scheduling would pass for a late upstream.
const MIN_HEDGE_DELAY: Duration = Duration::from_millis(50);
const FIRST_HEDGE_DELAY: Duration = Duration::from_millis(80);
const MAX_HEDGE_DELAY: Duration = Duration::from_secs(1);
const PROBE_INTERVAL: Duration = Duration::from_millis(500);
/// Clients can make an upstream flap, by the names that they ask.
const LOG_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Health {
    /// The smoothed round trip and its variation, as TCP keeps them (RFC 6298).
    estimate: Option<(Duration, Duration)>,
    last_reply: Option<Instant>,
    /// Why it is down, if it is.
    fault: Option<String>,
    /// No probe starts before this.
    next_probe: Option<Instant>,
    /// When going down was last worth a log line, and whether coming back is.
    reported: Option<Instant>,
    report_recovery: bool,
}

impl Health {
    pub(crate) fn is_down(&self) -> bool {
        self.fault.is_some()
    }

    pub(crate) fn fault(&self) -> Option<&str> {
        self.fault.as_deref()
    }

    pub(crate) fn round_trip(&self) -> Option<Duration> {
        self.estimate.map(|(smoothed, _)| smoothed)
    }

    /// How long a reply may take before it is later than usual.
    pub(crate) fn hedge_delay(&self) -> Duration {
        let usual = self
            .estimate
            .map_or(FIRST_HEDGE_DELAY, |(smoothed, variation)| {
                smoothed + 4 * variation
            });
        if self.is_down() {
            MIN_HEDGE_DELAY
        } else {
            usual.clamp(MIN_HEDGE_DELAY, MAX_HEDGE_DELAY)
        }
    }

    /// Any reply shows life, whatever its code. Returns whether to log a recovery.
    pub(crate) fn replied(&mut self, sent: Instant, now: Instant) -> bool {
        let sample = now - sent;
        self.estimate = Some(match self.estimate {
            None => (sample, sample / 2),
            Some((smoothed, variation)) => (
                (7 * smoothed + sample) / 8,
                (3 * variation + smoothed.abs_diff(sample)) / 4,
            ),
        });
        self.last_reply = Some(now);
        self.fault = None;
        std::mem::take(&mut self.report_recovery)
    }

    /// One name that hangs does not condemn an upstream that has answered others meanwhile.
    /// Returns whether to log that it is down.
    pub(crate) fn failed(&mut self, sent: Instant, cause: &impl ToString) -> bool {
        let went_down = self.last_reply.is_none_or(|reply| reply < sent)
            && self.fault.replace(cause.to_string()).is_none();
        let report = went_down
            && self
                .reported
                .is_none_or(|reported| sent >= reported + LOG_INTERVAL);
        if report {
            self.reported = Some(sent);
            self.report_recovery = true;
        }
        report
    }

    /// Whether a query that nobody waits for may run now, to learn about this upstream.
    pub(crate) fn may_probe(&mut self, now: Instant) -> bool {
        let due = self.next_probe.is_none_or(|next| next <= now);
        if due {
            self.next_probe = Some(now + PROBE_INTERVAL);
        }
        due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    #[test]
    fn the_hedge_delay_follows_the_usual_round_trip() {
        let start = Instant::now();
        let mut near = Health::default();
        let mut far = Health::default();
        for _ in 0..50 {
            near.replied(start, start + MS);
            far.replied(start, start + 200 * MS);
        }
        assert_eq!(near.hedge_delay(), MIN_HEDGE_DELAY);
        assert!((200 * MS..210 * MS).contains(&far.hedge_delay()));
    }

    #[test]
    fn a_failure_counts_only_if_nothing_else_was_answered_meanwhile() {
        let start = Instant::now();
        let mut health = Health::default();
        health.replied(start, start + 2 * MS);
        assert!(!health.failed(start + MS, &"timeout") && !health.is_down());
        assert!(health.failed(start + 3 * MS, &"timeout") && health.is_down());
        assert!(health.replied(start + 4 * MS, start + 5 * MS) && !health.is_down());
    }
}
