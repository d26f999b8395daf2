//! How fast packets may go to one name server. No I/O.
//!
//! The limit is `max-rate`, or less while the server is seen to drop packets. A packet counts as
//! lost only if a resend of its query was answered, so a name that hangs is no loss.

use std::time::{Duration, Instant};

/// So many packets may go at once as the limit allows in this time.
const BURST: Duration = Duration::from_millis(20);
/// Probes do not wait, and over TCP those of a long outage could otherwise be paid for long after it.
const MAX_DEBT: Duration = Duration::from_secs(2);
/// A limit is learnt from losses that go on for this long, with no longer gap between them than the
/// second constant. A hiccup loses its packets all at once.
const STREAK: Duration = Duration::from_millis(500);
const MAX_GAP: Duration = Duration::from_millis(200);
/// They must also be so many, and one for every so many replies.
const MIN_LOSSES: u32 = 10;
const REPLIES_PER_LOSS: u32 = 50;
/// A learnt limit starts a tenth below the rate that got through, and reaches it after this time.
/// It goes on rising, ever faster, until packets are lost again.
const RAMP: Duration = Duration::from_secs(8);
/// It starts with a pause, since the server has no room for a burst just then.
const PAUSE: Duration = Duration::from_millis(100);
/// So many losses below that rate show that the rate was not their cause.
const DISPROOF: u32 = 3;
/// A learnt limit ends when no packet has waited for this long.
const UNNEEDED: Duration = Duration::from_secs(1);

pub(super) struct RateLimit {
    pub max: Option<u32>,
    /// The replies a second that came while the server dropped packets.
    got_through: Option<f64>,
    /// When that was last set or cleared. Packets from before say nothing about the new limit.
    changed: Instant,
    streak: Option<Streak>,
    /// When the packets so far will have been paid for.
    paid_at: Instant,
    /// When a query last had to wait for this limit, or was refused for another of its client's.
    pub last_wait: Option<Instant>,
}

struct Streak {
    began: Instant,
    last_loss: Instant,
    losses: u32,
    replies: u32,
}

impl RateLimit {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            max: None,
            got_through: None,
            changed: now,
            streak: None,
            paid_at: now,
            last_wait: None,
        }
    }

    /// Packets a second.
    pub(super) fn limit(&self, now: Instant) -> Option<f64> {
        let is_needed = now < self.changed + UNNEEDED || self.has_queue(now);
        let learnt = self.got_through.filter(|_| is_needed).map(|rate| {
            let ramp = (now - self.changed).div_duration_f64(RAMP);
            rate * (0.9 + 0.1 * ramp * ramp)
        });
        // That leaves room in every second for a burst, and for probes, which do not wait.
        let max = self.max.map(|max| f64::from(max) * 0.98 - 3.0);
        learnt.into_iter().chain(max).reduce(f64::min)
    }

    /// Whether packets have had to wait lately.
    pub(super) fn has_queue(&self, now: Instant) -> bool {
        self.last_wait.is_some_and(|last| now < last + UNNEEDED)
    }

    /// How long the next packet must wait, if at all.
    pub(super) fn wait(&mut self, now: Instant) -> Option<Duration> {
        if self.got_through.is_some() && now >= self.changed + UNNEEDED && !self.has_queue(now) {
            self.learn(None, now);
        }
        let wait = self.paid_at.checked_duration_since(now + BURST);
        let wait = wait.filter(|wait| !wait.is_zero())?;
        self.last_wait = Some(now);
        Some(wait)
    }

    pub(super) fn sent(&mut self, packets: u32, now: Instant) {
        if let Some(limit) = self.limit(now) {
            let cost = Duration::from_secs_f64(f64::from(packets) / limit);
            self.paid_at = (self.paid_at.max(now) + cost).min(now + MAX_DEBT);
        }
    }

    pub(super) fn replied(&mut self) {
        if let Some(streak) = &mut self.streak {
            streak.replies = streak.replies.saturating_add(1);
        }
    }

    pub(super) fn lost(&mut self, sent: Instant, now: Instant) {
        if sent < self.changed {
            return;
        }
        let is_below_rate = self.got_through.is_some() && sent < self.changed + RAMP;
        (self.streak).take_if(|streak| !is_below_rate && streak.last_loss + MAX_GAP < now);
        let streak = self.streak.get_or_insert(Streak {
            began: now,
            last_loss: now,
            losses: 0,
            replies: 0,
        });
        streak.losses += 1;
        streak.last_loss = now;
        let length = now - streak.began;
        if is_below_rate {
            if streak.losses >= DISPROOF {
                self.learn(None, now);
            }
        } else if length >= STREAK
            && let Some(streak) = self.streak.take()
            && streak.losses >= MIN_LOSSES.max(streak.replies / REPLIES_PER_LOSS)
        {
            // Each loss was shown by a reply.
            let replies = streak.replies.max(streak.losses);
            self.learn(Some(f64::from(replies) / length.as_secs_f64()), now);
            self.paid_at = self.paid_at.max(now + PAUSE);
        }
    }

    /// With `None`, it forgets the losses so far, as after an outage.
    pub(super) fn learn(&mut self, got_through: Option<f64>, now: Instant) {
        self.got_through = got_through;
        self.changed = now;
        self.streak = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 1,000 replies a second for a second, of which `is_loss` picks those that show a loss.
    fn limit_after(is_loss: fn(u64) -> bool) -> Option<f64> {
        let start = Instant::now();
        let mut rate = RateLimit::new(start);
        let at = |ms| start + Duration::from_millis(ms);
        for ms in 0..1000 {
            rate.replied();
            if is_loss(ms) {
                rate.lost(at(ms), at(ms + 1000));
            }
        }
        rate.limit(at(2000)).map(f64::round)
    }

    #[test]
    fn only_steady_loss_sets_a_limit_and_that_is_just_below_what_got_through() {
        assert_eq!(limit_after(|ms| ms % 10 == 0), Some(900.0));
        assert_eq!(limit_after(|ms| ms % 100 == 0), None, "a little loss");
        assert_eq!(limit_after(|ms| ms < 300), None, "a hiccup");
        assert_eq!(limit_after(|ms| ms % 400 < 100), None, "three hiccups");
    }

    #[test]
    fn a_learnt_limit_ends_when_it_does_not_help_or_nobody_waits() {
        let start = Instant::now();
        let limited = || {
            let mut rate = RateLimit::new(start);
            rate.learn(Some(1000.0), start);
            rate.sent(100, start);
            assert!(rate.wait(start).is_some());
            rate
        };
        assert!(limited().limit(start + UNNEEDED / 2).is_some());
        assert_eq!(limited().limit(start + UNNEEDED), None);
        let mut rate = limited();
        (0..DISPROOF).for_each(|_| rate.lost(start, start));
        assert_eq!(rate.limit(start), None);
    }
}
