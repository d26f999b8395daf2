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
/// Long enough for four probes.
const MIN_DOWN_AFTER: Duration = Duration::from_millis(900);
/// On average. Two may go closer together, so that one just sent does not hold up the next.
const PROBE_SPACING: Duration = Duration::from_millis(250);
/// For how long a reply vouches for a server while a query goes on waiting.
const VOUCHES_FOR: Duration = Duration::from_millis(500);
/// A server that is down is probed less often the longer nobody has needed it.
const MIN_DOWN_INTERVAL: Duration = Duration::from_millis(500);
const MAX_DOWN_INTERVAL: Duration = Duration::from_secs(30);
const TRIAL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub(crate) enum Event {
    /// The server is in use. Its first probe is due then.
    Start(Instant),
    /// It is down, and a route with it has a question.
    Needed,
    /// A query is still waiting, or has failed with no reply.
    Unanswered {
        sent: Instant,
    },
    Replied {
        sent: Instant,
    },
    ProbeAnswered {
        sent: Instant,
    },
    /// A closed port, no route, or a failed handshake.
    ProbeFailed {
        sent: Instant,
        cause: String,
    },
    /// The node had no socket for it.
    ProbeNotSent,
    /// The time in [`Actions::tick_at`] has come.
    Tick,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Actions {
    pub probe: bool,
    pub tick_at: Option<Instant>,
    pub change: Option<Change>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    WentDown,
    /// It was down.
    CameBack,
    /// It was silent, and so others may have answered in its place.
    SpokeAgain,
}

/// What is known of the server, for one query that waits for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Liveness {
    /// The query is not late yet.
    OnTime,
    /// It is late, and the probe has not had its time.
    Unknown,
    /// The server has replied to something that was sent later.
    Alive,
    /// The probe is late too.
    Silent,
    Down,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Outlook {
    pub liveness: Liveness,
    /// Whether the reply is later than this server's usually are.
    pub is_overdue: bool,
    /// When to look again.
    pub until: Instant,
}

pub(crate) struct Health {
    /// How many times its usual time a probe is given.
    probe_margin: u32,
    /// The smoothed round trip of queries and its variation, as TCP keeps them (RFC 6298).
    estimate: Option<(Duration, Duration)>,
    /// What the last two probes took.
    probe_times: [Option<Duration>; 2],
    last_reply: Option<Instant>,
    /// When the latest of the answered queries and probes was sent.
    last_answered: Option<Instant>,
    /// Only a reply to something sent from then on will spare a probe.
    doubted_since: Option<Instant>,
    /// When the first probe since the last reply was sent.
    silent_since: Option<Instant>,
    /// Why it is down, if it is.
    fault: Option<String>,
    first_probe: Option<Instant>,
    last_probe: Option<Instant>,
    /// No probe goes before this.
    next_probe: Instant,
    last_needed: Instant,
    next_trial: Instant,
    /// It was last found down long ago. Until the new probe has had its time, every query tries it.
    rechecking_until: Instant,
    /// The earliest tick that has been asked for and has not come.
    tick_at: Option<Instant>,
}

impl Health {
    pub(crate) fn new(probe_margin: u32, now: Instant) -> Self {
        Self {
            probe_margin,
            estimate: None,
            probe_times: [None; 2],
            last_reply: None,
            last_answered: None,
            doubted_since: None,
            silent_since: None,
            fault: None,
            first_probe: None,
            last_probe: None,
            next_probe: now,
            last_needed: now,
            next_trial: now,
            rechecking_until: now,
            tick_at: None,
        }
    }

    pub(crate) fn is_new(&self) -> bool {
        self.first_probe.or(self.last_probe).is_none()
    }

    pub(crate) fn is_down(&self) -> bool {
        self.fault.is_some()
    }

    pub(crate) fn fault(&self) -> Option<&str> {
        self.fault.as_deref()
    }

    pub(crate) fn round_trip(&self) -> Option<Duration> {
        self.estimate.map(|(smoothed, _)| smoothed)
    }

    /// How far away it is. One slow probe does not count.
    pub(crate) fn probe_time(&self) -> Option<Duration> {
        self.probe_times.into_iter().flatten().min()
    }

    /// Whether a real query may go to it for the sake of learning about it. Some servers answer
    /// those and no probe: they drop it, or pass it on to a resolver that hangs.
    pub(crate) fn take_trial(&mut self, now: Instant) -> bool {
        let is_due = self.next_trial <= now;
        if is_due {
            self.next_trial = now + TRIAL_INTERVAL;
        }
        is_due || now < self.rechecking_until
    }

    pub(crate) fn step(&mut self, event: Event, now: Instant) -> Actions {
        let mut change = self.learn(event, now);
        if !self.is_down() && self.down_at().is_some_and(|at| at <= now) {
            self.fault = Some("no reply to probes".to_owned());
            change = Some(Change::WentDown);
        }

        if change == Some(Change::WentDown) {
            self.last_needed = now;
        }

        let probe = self.probe_due().is_some_and(|at| at <= now);
        if probe {
            self.first_probe = None;
            self.last_probe = Some(now);
            self.next_probe = (self.next_probe + PROBE_SPACING).max(now);
            self.silent_since.get_or_insert(now);
        }

        let down_at = self.down_at().filter(|_| !self.is_down());
        let wanted = self.probe_due().into_iter().chain(down_at).min();
        let tick_at = wanted.filter(|&at| self.tick_at.is_none_or(|asked| at < asked));
        self.tick_at = tick_at.or(self.tick_at);
        Actions {
            probe,
            tick_at,
            change,
        }
    }

    pub(crate) fn outlook(&self, sent: Instant, now: Instant) -> Outlook {
        let late_at = sent + self.late_after();
        let overdue_at = (sent + self.hedge_delay()).max(late_at);
        let down_at = self.down_at();
        let soon = now + PROBE_SPACING;
        let (liveness, until) = if now < late_at {
            (Liveness::OnTime, late_at)
        } else if self.is_down() || down_at.is_some_and(|at| at <= now) {
            (Liveness::Down, soon)
        } else if self.last_answered >= Some(sent) {
            // It has seen this query, so one lost probe is no reason to go round it.
            (Liveness::Alive, down_at.map_or(soon, |at| at.min(soon)))
        } else if self.is_silent(now) {
            (Liveness::Silent, down_at.map_or(soon, |at| at.min(soon)))
        } else {
            let probed = self.silent_since.unwrap_or(self.next_probe.max(now));
            (Liveness::Unknown, probed + self.probe_wait())
        };
        let is_overdue = overdue_at <= now;
        Outlook {
            liveness,
            is_overdue,
            until: if is_overdue {
                until
            } else {
                until.min(overdue_at)
            },
        }
    }

    fn learn(&mut self, event: Event, now: Instant) -> Option<Change> {
        match event {
            Event::Start(at) => self.first_probe = Some(at),
            Event::Needed => {
                self.last_needed = now;
                if self
                    .last_probe
                    .is_some_and(|last| last + 2 * MIN_DOWN_INTERVAL <= now)
                {
                    self.rechecking_until = now + self.late_after();
                }
            }
            Event::Unanswered { sent } if self.last_answered < Some(sent) => {
                self.doubted_since = self.doubted_since.max(Some(sent));
            }
            Event::Unanswered { .. }
                if self.last_reply.is_some_and(|at| at + VOUCHES_FOR <= now) =>
            {
                self.doubted_since.get_or_insert(now);
            }
            Event::Replied { sent } => {
                self.estimate = Some(smoothed(self.estimate, now - sent));
                return self.hear(sent, now);
            }
            Event::ProbeAnswered { sent } => {
                let change = self.hear(sent, now);
                self.probe_times = [Some(now - sent), self.probe_times[0]];
                return change;
            }
            Event::ProbeFailed { sent, cause } if self.last_answered <= Some(sent) => {
                let was_up = self.fault.replace(cause).is_none();
                return was_up.then_some(Change::WentDown);
            }
            Event::ProbeNotSent => self.silent_since = None,
            Event::Tick => self.tick_at = self.tick_at.filter(|&at| now < at),
            Event::Unanswered { .. } | Event::ProbeFailed { .. } => {}
        }
        None
    }

    /// Any reply shows life, whatever its code.
    fn hear(&mut self, sent: Instant, now: Instant) -> Option<Change> {
        let change = if self.fault.take().is_some() {
            Some(Change::CameBack)
        } else {
            self.is_silent(now).then_some(Change::SpokeAgain)
        };
        self.last_reply = Some(now);
        self.last_answered = self.last_answered.max(Some(sent));
        self.doubted_since = self.doubted_since.filter(|&since| sent < since);
        self.silent_since = None;
        change
    }

    fn probe_due(&self) -> Option<Instant> {
        let due = match self.last_probe {
            Some(last) if self.is_down() => {
                let unneeded = last.saturating_duration_since(self.last_needed);
                last + (unneeded / 2).clamp(MIN_DOWN_INTERVAL, MAX_DOWN_INTERVAL)
            }
            Some(last) if self.silent_since.is_some() => last + PROBE_SPACING,
            _ => self.doubted_since.or(self.first_probe)?,
        };
        Some(due.max(self.next_probe))
    }

    fn late_after(&self) -> Duration {
        (self.probe_time().unwrap_or_default() * 5 / 4).max(MIN_LATE)
    }

    fn probe_wait(&self) -> Duration {
        (self.probe_time().unwrap_or_default() * self.probe_margin).max(MIN_PROBE_WAIT)
    }

    fn is_silent(&self, now: Instant) -> bool {
        let since = self.silent_since;
        since.is_some_and(|since| since + self.probe_wait() <= now)
    }

    fn down_at(&self) -> Option<Instant> {
        Some(self.silent_since? + (2 * self.probe_wait()).max(MIN_DOWN_AFTER))
    }

    fn hedge_delay(&self) -> Duration {
        let (smoothed, variation) = self.estimate.unwrap_or_default();
        (smoothed + 4 * variation).clamp(MIN_HEDGE_DELAY, MAX_HEDGE_DELAY)
    }
}

fn smoothed(estimate: Option<(Duration, Duration)>, sample: Duration) -> (Duration, Duration) {
    let Some((smoothed, variation)) = estimate else {
        return (sample, sample / 2);
    };
    (
        (7 * smoothed + sample) / 8,
        (3 * variation + smoothed.abs_diff(sample)) / 4,
    )
}
