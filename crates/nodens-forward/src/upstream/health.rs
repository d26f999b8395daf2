//! Whether a name server is alive, and how fast it is. No I/O.
//!
//! A late reply says something about that name only. So it is no more than a reason for a probe: a
//! question that the server needs no recursion for. Any reply proves life, and only probes that go
//! unanswered make a server silent, and then down.

#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

/// These two add up to what a server that has just gone silent costs a client.
const MIN_LATE: Duration = Duration::from_millis(20);
const MIN_PROBE_WAIT: Duration = Duration::from_millis(50);
/// Sooner than this, a busy node's own scheduling would have the next upstream asked.
const MIN_HEDGE_DELAY: Duration = Duration::from_millis(50);
const MAX_HEDGE_DELAY: Duration = Duration::from_secs(1);
const MIN_DOWN_AFTER: Duration = Duration::from_millis(900);
/// On average. Two may go closer together, so that one just sent does not hold up the next.
const PROBE_SPACING: Duration = Duration::from_millis(250);
/// What is known of a server holds for this long, whether it is up or down.
const RECHECK_AFTER: Duration = Duration::from_millis(500);
/// A server that is down and that nobody needs is probed ever less often, down to this.
const MAX_PROBE_PAUSE: Duration = Duration::from_secs(30);

/// What is known of the server, for one query that waits for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Liveness {
    /// The query is not late yet.
    OnTime,
    /// It is late, but the server has replied to something later, or the probe has not had its time.
    Slow,
    /// The probe is late too.
    Silent,
    Down,
}

pub(crate) struct Health {
    /// How many times its usual time a probe is given.
    probe_margin: u32,
    /// The smoothed round trip of queries and its variation, as TCP keeps them (RFC 6298).
    estimate: Option<(Duration, Duration)>,
    /// What the last two probes took.
    probe_times: [Option<Duration>; 2],
    /// When the latest of the answered queries and probes was sent.
    answered: Option<Instant>,
    /// When the first probe since the last reply was sent.
    silent_since: Option<Instant>,
    /// Why a probe could not be delivered, such as a closed port.
    fault: Option<String>,
    next_probe: Instant,
    /// When queries were last sent for the sake of learning about the server.
    trial: Option<Instant>,
}

impl Health {
    pub(crate) fn new(probe_margin: u32, now: Instant) -> Self {
        Self {
            probe_margin,
            estimate: None,
            probe_times: [None; 2],
            answered: None,
            silent_since: None,
            fault: None,
            next_probe: now,
            trial: None,
        }
    }

    pub(crate) fn is_new(&self) -> bool {
        self.answered.or(self.silent_since).is_none()
    }

    /// Why it is down, if it is.
    pub(crate) fn fault(&self, now: Instant) -> Option<&str> {
        let is_unheard = self.down_at().is_some_and(|at| at <= now);
        (self.fault.as_deref()).or(is_unheard.then_some("no reply to probes"))
    }

    pub(crate) fn round_trip(&self) -> Option<Duration> {
        self.estimate.map(|(smoothed, _)| smoothed)
    }

    /// How far away it is. One slow probe does not count.
    pub(crate) fn probe_time(&self) -> Option<Duration> {
        self.probe_times.into_iter().flatten().min()
    }

    /// For a query that is late, or has failed with no reply. Returns whether probes must begin.
    pub(crate) fn doubt(&mut self, sent: Instant, now: Instant) -> bool {
        let vouches = |answered| sent <= answered && now < answered + RECHECK_AFTER;
        let begins = self.silent_since.is_none()
            && self.next_probe <= now
            && !self.answered.is_some_and(vouches);
        if begins {
            self.silent_since = Some(now);
            self.next_probe = (self.next_probe + PROBE_SPACING).max(now);
        }
        begins
    }

    /// For the probes that began at `since`: the pause after one that goes now, or `None` if they are over.
    pub(crate) fn probe_pause(&self, since: Instant, now: Instant) -> Option<Duration> {
        (self.silent_since == Some(since)).then(|| match now - since {
            silence if self.fault(now).is_some() => {
                (silence / 2).clamp(RECHECK_AFTER, MAX_PROBE_PAUSE)
            }
            // One lost packet must not make the server silent.
            silence if silence < self.probe_wait() / 2 => self.probe_wait() / 2,
            _ => PROBE_SPACING,
        })
    }

    /// Records a reply, whatever its code. Returns whether the server had been silent or down.
    pub(crate) fn hear(&mut self, sent: Instant, now: Instant) -> bool {
        let was_silent = self.fault.take().is_some() || self.is_silent(now);
        self.answered = self.answered.max(Some(sent));
        self.silent_since = None;
        was_silent
    }

    pub(crate) fn time_query(&mut self, took: Duration) {
        self.estimate = Some(self.estimate.map_or((took, took / 2), |(mean, variation)| {
            (
                (7 * mean + took) / 8,
                (3 * variation + mean.abs_diff(took)) / 4,
            )
        }));
    }

    pub(crate) fn time_probe(&mut self, took: Duration) {
        self.probe_times = [Some(took), self.probe_times[0]];
    }

    /// `cause` is `None` if the node had no socket for the probe, which says nothing about the server.
    pub(crate) fn probe_failed(&mut self, sent: Instant, cause: Option<String>) {
        if self.silent_since.is_some_and(|since| since <= sent) {
            self.fault = cause.or(self.fault.take());
            self.silent_since.take_if(|_| self.fault.is_none());
        }
    }

    /// Whether a trial begins. Some servers answer real queries and no probe: they drop it, or pass
    /// it on to a resolver that hangs.
    pub(crate) fn begin_trial(&mut self, now: Instant) -> bool {
        let is_due = self.trial.is_none_or(|last| last + RECHECK_AFTER <= now);
        if is_due {
            self.trial = Some(now);
        }
        is_due
    }

    /// Until a trial's first query is late, the server may be back, and so every query tries it.
    pub(crate) fn is_on_trial(&self, now: Instant) -> bool {
        (self.trial).is_some_and(|began| now < began + self.late_after())
    }

    /// For a query that was sent at `sent`, with the time at which to look again.
    pub(crate) fn liveness(&self, sent: Instant, now: Instant) -> (Liveness, Instant) {
        let late_at = sent + self.late_after();
        let soon = now + PROBE_SPACING;
        let down_or_soon = self.down_at().map_or(soon, |at| at.min(soon));
        if now < late_at {
            (Liveness::OnTime, late_at)
        } else if self.fault(now).is_some() {
            (Liveness::Down, soon)
        } else if self.answered >= Some(sent) {
            // It has seen this query, so a brief silence is no reason to go round it.
            (Liveness::Slow, down_or_soon)
        } else if self.is_silent(now) {
            (Liveness::Silent, down_or_soon)
        } else {
            let verdict_at = self.silent_since.map(|since| since + self.probe_wait());
            let probe_at = self.next_probe.max(now + MIN_LATE);
            (Liveness::Slow, verdict_at.unwrap_or(probe_at))
        }
    }

    /// Whether nothing has come from it since it was last probed.
    pub(crate) fn is_in_doubt(&self) -> bool {
        self.silent_since.is_some()
    }

    /// After this, a reply is later than this server's usually are.
    pub(crate) fn overdue_after(&self) -> Duration {
        let (mean, variation) = self.estimate.unwrap_or_default();
        let usual = (mean + 4 * variation).clamp(MIN_HEDGE_DELAY, MAX_HEDGE_DELAY);
        usual.max(self.late_after())
    }

    pub(crate) fn late_after(&self) -> Duration {
        (self.probe_time().unwrap_or_default() * 5 / 4).max(MIN_LATE)
    }

    fn probe_wait(&self) -> Duration {
        (self.probe_time().unwrap_or_default() * self.probe_margin).max(MIN_PROBE_WAIT)
    }

    fn is_silent(&self, now: Instant) -> bool {
        (self.silent_since).is_some_and(|since| since + self.probe_wait() <= now)
    }

    fn down_at(&self) -> Option<Instant> {
        Some(self.silent_since? + (2 * self.probe_wait()).max(MIN_DOWN_AFTER))
    }
}
