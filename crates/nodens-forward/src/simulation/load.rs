//! Busy clients, and upstreams that limit their rate, lose packets or pause.

use std::ops::Range;

use proptest::prelude::*;

use super::network::{Log, Outage, Says, Script, Speaks, scatter};
use super::{Lookup, Outcome, World, seeded};
use crate::upstream::stream::MAX_CONNECTIONS;

/// The upstreams answer new names under the first, and hang on those under the second.
const QUICK: usize = 0;
const HUNG: usize = 1;

/// One client's new names, evenly spread.
#[derive(Clone, Debug)]
struct Load {
    zone: usize,
    per_second: u64,
    during: Range<u64>,
}

impl Load {
    fn new(zone: usize, per_second: u64, during: Range<u64>) -> Self {
        Self {
            zone,
            per_second,
            during,
        }
    }

    fn times(&self) -> impl Iterator<Item = u64> {
        // With no jitter, each resend would go in the same millisecond as a new query, and after it.
        let time = |n| (n * 1000 + scatter(n + self.during.start) % 1000) / self.per_second;
        let times = (0..).map(move |n| self.during.start + time(n));
        times.take_while(|at| self.during.contains(at))
    }
}

/// For each client and its load, the outcomes with their times.
fn run(world: &World, loads: &[(u8, Load)]) -> (Vec<Vec<(u64, Outcome)>>, Vec<Log>) {
    let lookups = loads.iter().enumerate().flat_map(|(at, (client, load))| {
        load.times().enumerate().map(move |(n, time)| Lookup {
            at: time,
            client: *client,
            name: format!("{n}-{at}.{}.example", load.zone),
        })
    });
    let (outcomes, logs) = world.run(lookups);
    let mut outcomes = outcomes.into_iter();
    let by_load = (loads.iter()).map(|(_, load)| load.times().zip(&mut outcomes).collect());
    (by_load.collect(), logs)
}

fn upstream(says: Says, delay: u64) -> Script {
    Script {
        distance: 1,
        names: vec![(says, delay, 60), (Says::Nothing, 0, 0)],
        ..Script::default()
    }
}

fn alone(script: Script) -> World {
    World {
        upstreams: vec![script],
        ..World::default()
    }
}

fn percent(outcomes: &[(u64, Outcome)], holds: impl Fn(&Outcome) -> bool) -> usize {
    100 * outcomes.iter().filter(|(_, one)| holds(one)).count() / outcomes.len()
}

fn busiest_second(log: &Log) -> usize {
    let within = |(at, (time, _)): (usize, &(u64, _))| {
        log.queries[at..].partition_point(|(other, _)| *other < time + 1000)
    };
    log.queries.iter().enumerate().map(within).max().unwrap()
}

proptest! {
    #![proptest_config(seeded(6))]

    #[test]
    fn noisy_pods_leave_a_neighbour_its_part_of_a_rate_limited_upstream(
        limit in 150..300_u64,
        noisy in 1..3_u8,
        delay in prop::sample::select(vec![0, 30]),
        loses_one_in in prop::option::of(Just(1000)),
    ) {
        let private = Script { rate_limit: Some(limit), loses_one_in, ..upstream(Says::Address, delay) };
        let world = World { upstreams: vec![private, upstream(Says::Negative, 0)], ..World::default() };
        let mut loads = vec![(0, Load::new(QUICK, 20, 2007..10_000))];
        let each = Load::new(QUICK, 2 * limit / u64::from(noisy), 200..10_000);
        loads.extend((1..=noisy).map(|client| (client, each.clone())));
        let (outcomes, logs) = run(&world, &loads);

        let answered = percent(&outcomes[0], |one| one.from == Some(0));
        let prompt = percent(&outcomes[0], |one| one.took < 200);
        prop_assert!(answered >= 99 && prompt >= 90, "{}% answered, {}% promptly", answered, prompt);
        prop_assert!(outcomes.iter().flatten().all(|(_, one)| one.from != Some(1)), "a wrong denial");
        prop_assert!(logs[1].queries.iter().all(|(_, name)| name.is_none()), "a leak");
        for noisy in &outcomes[1..] {
            prop_assert!(percent(noisy, |one| one.from == Some(0)) >= 35, "the limit is far too low");
        }
    }

    #[test]
    fn max_rate_counts_every_packet_and_is_shared_fairly(max in 50..200_u32, zone in QUICK..=HUNG) {
        let world = World { max_rate: Some(max), ..alone(upstream(Says::Address, 30)) };
        let loads = [
            (0, Load::new(QUICK, 10, 200..6000)),
            (1, Load::new(zone, 2 * u64::from(max), 200..6000)),
            (2, Load::new(QUICK, 4 * u64::from(max), 200..6000)),
        ];
        let (outcomes, logs) = run(&world, &loads);

        let busiest = busiest_second(&logs[0]);
        prop_assert!((max as usize * 85 / 100..=max as usize).contains(&busiest), "{}", busiest);
        prop_assert_eq!(percent(&outcomes[0], |one| one.from == Some(0) && one.took < 200), 100);
        if zone == QUICK {
            let answered = |at: usize| outcomes[at].iter().filter(|(_, one)| one.from.is_some()).count();
            prop_assert!(answered(1).abs_diff(answered(2)) < answered(1) / 10);
        }
    }

    #[test]
    fn all_is_well_within_two_seconds_of_a_pause(pause in prop_oneof![50..200_u64, 200..3000_u64], delay in 0..40_u64) {
        for speaks in [Speaks::Udp, Speaks::TcpInOrder, Speaks::TcpPipelined] {
            let outages = vec![Outage { during: 1000..1000 + pause, refuses: false }];
            let world = alone(Script { speaks, outages, ..upstream(Says::Address, delay) });
            let (outcomes, logs) = run(&world, &[(0, Load::new(QUICK, 200, 200..pause + 4000))]);

            prop_assert!(logs[0].most_connections <= MAX_CONNECTIONS);
            let is_brief = speaks == Speaks::TcpPipelined && pause < 200;
            prop_assert!(!is_brief || logs[0].most_connections <= 10, "{}", logs[0].most_connections);
            for (at, outcome) in outcomes[0].iter().filter(|(at, _)| *at >= pause + 3000) {
                prop_assert!(outcome.from == Some(0) && outcome.took <= 2 * delay + 70, "{:?} at {}: {:?}", speaks, at, outcome);
            }
        }
    }
}

#[test]
fn hung_names_slow_no_other_name_even_of_the_same_client() {
    for (speaks, client, hung) in [
        (Speaks::Udp, 1, 200),
        (Speaks::TcpPipelined, 1, 200),
        // There, each hung name blocks a connection for a second, and the client has only so many.
        (Speaks::TcpInOrder, 1, 20),
        (Speaks::TcpInOrder, 2, 200),
    ] {
        let world = alone(Script {
            speaks,
            ..upstream(Says::Address, 5)
        });
        let loads = [
            (client, Load::new(QUICK, 100, 200..6000)),
            (1, Load::new(HUNG, hung, 200..6000)),
        ];
        let (outcomes, logs) = run(&world, &loads);
        let is_prompt = |one: &Outcome| one.from == Some(0) && one.took < 100;
        assert_eq!(percent(&outcomes[0], is_prompt), 100, "{speaks:?}, {hung}");
        let most = logs[0].most_connections;
        assert!(most <= 4 || speaks == Speaks::TcpInOrder, "{most}");
        assert!(most <= MAX_CONNECTIONS);
    }
}

#[test]
fn loss_that_no_client_causes_turns_nobody_away() {
    for one_in in [100, 20, 10] {
        let world = alone(Script {
            loses_one_in: Some(one_in),
            ..upstream(Says::Address, 0)
        });
        let (outcomes, _) = run(&world, &[(0, Load::new(QUICK, 400, 200..10_000))]);
        let answered = percent(&outcomes[0], |one| one.from == Some(0));
        assert!(answered >= 99, "one in {one_in}: {answered}%");
    }
}

#[test]
fn a_query_is_answered_however_many_connections_have_died() {
    for speaks in [Speaks::TcpInOrder, Speaks::TcpPipelined] {
        let world = alone(Script {
            speaks,
            connections_die_at: Some(2100),
            ..upstream(Says::Address, 40)
        });
        let loads = [
            (0, Load::new(QUICK, 500, 200..2000)),
            (0, Load::new(QUICK, 10, 2001..6000)),
        ];
        let (outcomes, logs) = run(&world, &loads);
        assert!(logs[0].most_connections > 10 || speaks == Speaks::TcpPipelined);
        let is_answered = |one: &Outcome| one.from == Some(0) && one.took < 1200;
        assert_eq!(percent(&outcomes[1], is_answered), 100, "{speaks:?}");
    }
}
