use super::Liveness::{Alive, Down, OnTime, Silent, Unknown};
use super::*;

/// A `Health` with its timer, in milliseconds from the start.
struct Clock {
    start: Instant,
    health: Health,
    ticks: Vec<Instant>,
    probes: Vec<u64>,
    changes: Vec<(u64, Change)>,
}

impl Clock {
    fn new() -> Self {
        let start = Instant::now();
        Self {
            start,
            health: Health::new(2, start),
            ticks: Vec::new(),
            probes: Vec::new(),
            changes: Vec::new(),
        }
    }

    /// Its first probe took this long, and a second has passed.
    fn at_distance(ms: u64) -> Self {
        let mut clock = Self::new();
        clock.tell(0, Event::Start(clock.start));
        clock.probe_answered(0, ms);
        clock.run_until(1000);
        clock.probes.clear();
        clock.changes.clear();
        clock
    }

    fn at(&self, ms: u64) -> Instant {
        self.start + Duration::from_millis(ms)
    }

    fn step(&mut self, now: Instant, event: Event) {
        let ms = (now - self.start).as_millis().try_into().unwrap();
        let actions = self.health.step(event, now);
        self.ticks.extend(actions.tick_at);
        self.probes.extend(actions.probe.then_some(ms));
        self.changes
            .extend(actions.change.map(|change| (ms, change)));
    }

    fn run_until(&mut self, ms: u64) {
        let end = self.at(ms);
        self.ticks.sort();
        while self.ticks.first().is_some_and(|&tick| tick <= end) {
            let tick = self.ticks.remove(0);
            self.step(tick, Event::Tick);
            self.ticks.sort();
        }
    }

    fn tell(&mut self, ms: u64, event: Event) {
        self.run_until(ms);
        self.step(self.at(ms), event);
    }

    fn late(&mut self, sent: u64, ms: u64) {
        let sent = self.at(sent);
        self.tell(ms, Event::Unanswered { sent });
    }

    fn replied(&mut self, sent: u64, ms: u64) {
        let sent = self.at(sent);
        self.tell(ms, Event::Replied { sent });
    }

    fn probe_answered(&mut self, sent: u64, ms: u64) {
        let sent = self.at(sent);
        self.tell(ms, Event::ProbeAnswered { sent });
    }

    fn liveness(&mut self, sent: u64, ms: u64) -> Liveness {
        self.run_until(ms);
        self.health.outlook(self.at(sent), self.at(ms)).liveness
    }
}

#[test]
fn unanswered_probes_make_a_server_silent_and_then_down() {
    let mut clock = Clock::at_distance(1);
    assert_eq!(clock.liveness(1000, 1019), OnTime);
    clock.late(1000, 1020);
    for (ms, expected) in [
        (1069, Unknown),
        (1070, Silent),
        (1919, Silent),
        (1920, Down),
    ] {
        assert_eq!(clock.liveness(1000, ms), expected, "at {ms} ms");
    }
    assert_eq!(clock.probes, [1020, 1270, 1520, 1770]);
    clock.probe_answered(1770, 1950);
    assert_eq!(
        clock.changes,
        [(1920, Change::WentDown), (1950, Change::CameBack)]
    );
}

#[test]
fn a_far_server_is_given_more_time() {
    let mut clock = Clock::at_distance(200);
    assert_eq!(clock.liveness(1000, 1249), OnTime);
    clock.late(1000, 1250);
    assert_eq!(clock.liveness(1000, 1649), Unknown);
    assert_eq!(clock.liveness(1000, 1650), Silent);
}

#[test]
fn names_that_hang_cost_a_few_probes_a_second_and_never_make_it_down() {
    let mut clock = Clock::at_distance(1);
    for ms in 1020..11_020 {
        clock.late(ms - 20, ms);
        if clock.probes.last() == Some(&ms) {
            clock.probe_answered(ms, ms);
        }
    }
    assert!(
        (35..=42).contains(&clock.probes.len()),
        "{:?}",
        clock.probes
    );
    assert_eq!(clock.changes, []);
    assert_eq!(clock.liveness(7000, 11_020), Alive);
}

#[test]
fn only_a_reply_to_something_later_vouches_for_a_query() {
    for (other_sent, liveness, probes) in [(999, Unknown, 1), (1001, Alive, 0)] {
        let mut clock = Clock::at_distance(1);
        clock.replied(other_sent, 1005);
        clock.late(1000, 1020);
        assert_eq!(clock.liveness(1000, 1020), liveness);
        assert_eq!(clock.probes.len(), probes);
    }
}

#[test]
fn a_server_that_dies_under_a_slow_query_is_still_found_out() {
    let mut clock = Clock::at_distance(1);
    clock.replied(1001, 1002);
    clock.late(1000, 1501);
    clock.late(1000, 1502);
    assert_eq!(clock.probes, [1502]);
    assert_eq!(clock.liveness(1000, 2401), Alive);
    assert_eq!(clock.liveness(1000, 2402), Down);
}

#[test]
fn a_failed_probe_counts_unless_the_fault_is_ours_or_is_over() {
    let failed = |clock: &Clock| Event::ProbeFailed {
        sent: clock.at(1020),
        cause: "refused".to_owned(),
    };
    let probed = || {
        let mut clock = Clock::at_distance(1);
        clock.late(1000, 1020);
        clock
    };
    let mut clock = probed();
    clock.tell(1021, failed(&clock));
    assert_eq!(clock.health.fault(), Some("refused"));

    let mut clock = probed();
    clock.replied(1021, 1022);
    clock.tell(1023, failed(&clock));
    assert_eq!(clock.health.fault(), None);

    let mut clock = probed();
    for ms in (1021..5000).step_by(10) {
        clock.tell(ms, Event::ProbeNotSent);
    }
    assert_eq!(clock.changes, []);
    assert!(clock.probes.len() < 20, "{:?}", clock.probes);
}

#[test]
fn a_server_that_nobody_needs_is_left_almost_alone() {
    let mut healthy = Clock::at_distance(1);
    healthy.run_until(600_000);
    assert!(healthy.probes.is_empty(), "{:?}", healthy.probes);

    let mut dead = Clock::new();
    dead.tell(0, Event::Start(dead.at(100)));
    dead.run_until(600_000);
    assert_eq!(dead.probes[0], 100);
    assert!((25..40).contains(&dead.probes.len()), "{:?}", dead.probes);
    dead.tell(600_000, Event::Needed);
    assert_eq!(dead.probes.last(), Some(&600_000));
}

#[test]
fn a_reply_is_overdue_when_it_is_later_than_usual() {
    for (usual, overdue_after) in [(1, 50), (200, 200)] {
        let mut clock = Clock::new();
        for _ in 0..100 {
            clock.replied(0, usual);
        }
        let is_overdue = |ms: u64| {
            clock
                .health
                .outlook(clock.at(1000), clock.at(1000 + ms))
                .is_overdue
        };
        assert!(!is_overdue(overdue_after - 1) && is_overdue(overdue_after + 1));
    }
}
