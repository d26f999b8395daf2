use super::Liveness::{Down, OnTime, Silent, Slow};
use super::*;

/// A `Health` whose first probe was answered long ago. Times are in milliseconds from the start.
struct Server {
    start: Instant,
    health: Health,
}

impl Server {
    fn at_distance(ms: u64) -> Self {
        let start = Instant::now();
        let mut health = Health::new(2, start);
        health.time_probe(Duration::from_millis(ms));
        health.hear(start, start);
        Self { start, health }
    }

    fn at(&self, ms: u64) -> Instant {
        self.start + Duration::from_millis(ms)
    }

    fn doubt(&mut self, sent: u64, ms: u64) -> bool {
        self.health.doubt(self.at(sent), self.at(ms))
    }

    fn hear(&mut self, sent: u64, ms: u64) -> bool {
        self.health.hear(self.at(sent), self.at(ms))
    }

    fn liveness(&self, sent: u64, ms: u64) -> Liveness {
        self.health.liveness(self.at(sent), self.at(ms)).0
    }

    /// When the probes that began at `since` go, if none is answered.
    fn probes(&self, since: u64, until: u64) -> Vec<u64> {
        let next = |&ms: &u64| {
            let pause = self.health.probe_pause(self.at(since), self.at(ms))?;
            Some(ms + u64::try_from(pause.as_millis()).unwrap())
        };
        let all = std::iter::successors(Some(since), next);
        all.take_while(|&ms| ms < until).collect()
    }
}

#[test]
fn unanswered_probes_make_a_server_silent_and_then_down() {
    let mut server = Server::at_distance(1);
    assert_eq!(server.liveness(1000, 1019), OnTime);
    assert!(server.doubt(1000, 1020));
    for (ms, expected) in [(1069, Slow), (1070, Silent), (1919, Silent), (1920, Down)] {
        assert_eq!(server.liveness(1000, ms), expected, "at {ms} ms");
    }
    assert_eq!(server.probes(1020, 1920), [1020, 1045, 1295, 1545, 1795]);
    assert!(server.hear(1795, 1950));
    assert_eq!(server.health.fault(server.at(1950)), None);
    let pause = (server.health).probe_pause(server.at(1020), server.at(2045));
    assert_eq!(pause, None);
}

#[test]
fn a_far_server_is_given_more_time() {
    let mut server = Server::at_distance(200);
    assert_eq!(server.liveness(1000, 1249), OnTime);
    server.doubt(1000, 1250);
    assert_eq!(server.liveness(1000, 1649), Slow);
    assert_eq!(server.liveness(1000, 1650), Silent);
}

#[test]
fn names_that_hang_cost_a_few_probes_a_second_and_never_make_it_down() {
    let mut server = Server::at_distance(1);
    let probes = (1020..11_020).filter(|&ms| server.doubt(ms - 20, ms) && !server.hear(ms, ms));
    assert!((35..=42).contains(&probes.count()));
    assert_eq!(server.liveness(7000, 11_020), Slow);
}

#[test]
fn only_a_reply_to_something_later_vouches_for_a_query() {
    for (other_sent, liveness, is_probed) in [(999, Silent, true), (1001, Slow, false)] {
        let mut server = Server::at_distance(1);
        server.hear(other_sent, 1005);
        assert_eq!(server.doubt(1000, 1020), is_probed);
        assert_eq!(server.liveness(1000, 1070), liveness);
    }
}

#[test]
fn a_server_that_dies_under_a_slow_query_is_still_found_out() {
    let mut server = Server::at_distance(1);
    server.hear(1001, 1002);
    assert!(!server.doubt(1000, 1500) && server.doubt(1000, 1501));
    assert_eq!(server.liveness(1000, 2400), Slow);
    assert_eq!(server.liveness(1000, 2401), Down);
}

#[test]
fn a_failed_probe_counts_unless_the_fault_is_ours_or_is_over() {
    for (cause, is_over, fault) in [
        (Some("refused"), false, Some("refused")),
        (Some("refused"), true, None),
        (None, false, None),
    ] {
        let mut server = Server::at_distance(1);
        server.doubt(1000, 1020);
        if is_over {
            server.hear(1021, 1022);
        }
        let sent = server.at(1020);
        server.health.probe_failed(sent, cause.map(str::to_owned));
        assert_eq!(server.health.fault(server.at(5000)), fault);
    }
}

#[test]
fn a_dead_server_that_nobody_needs_is_left_almost_alone() {
    let mut server = Server::at_distance(1);
    server.doubt(1000, 1020);
    let probes = server.probes(1020, 600_000);
    assert!((25..40).contains(&probes.len()), "{probes:?}");
}

#[test]
fn a_reply_is_overdue_when_it_is_later_than_usual() {
    for (usual, overdue_after) in [(1, 50), (200, 200)] {
        let mut health = Server::at_distance(1).health;
        (0..100).for_each(|_| health.time_query(Duration::from_millis(usual)));
        assert_eq!(health.overdue_after().as_millis(), overdue_after);
    }
}
