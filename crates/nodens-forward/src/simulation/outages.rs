//! Upstreams that disagree, and are late, silent, lying or recovering as a random schedule says.

use nodens_config::Order;
use proptest::prelude::*;

use super::network::{Log, Outage, Says, Script, Speaks};
use super::{Lookup, Outcome, TIMEOUT, World, seeded};

const NAMES: usize = 4;
const LENGTH: u64 = 30_000;
/// For so long after an outage, a client may still join a lookup that began in it.
const AFTERMATH: u64 = TIMEOUT + 1000;
/// For so long, what was learnt before a change may still be in the cache as well.
const MEMORY: u64 = AFTERMATH + 5000;

#[derive(Clone, Debug)]
struct Schedule {
    order: Order,
    upstreams: Vec<Script>,
    /// When, and which name.
    lookups: Vec<(u64, usize)>,
    /// When a neighbour asks for names on which every upstream hangs.
    hung_lookups: Vec<u64>,
}

fn script() -> impl Strategy<Value = Script> {
    use Speaks::{TcpInOrder, TcpPipelined, Udp};

    let says = prop_oneof![
        5 => Just(Says::Address),
        4 => Just(Says::Negative),
        1 => Just(Says::Servfail),
        1 => Just(Says::BareRefusal),
        1 => Just(Says::Referral),
        1 => Just(Says::Nothing),
    ];
    let delay = prop::sample::select(vec![0, 0, 15, 60, 150, 950, 1500]);
    let length = prop_oneof![1..300_u64, 300..3000_u64, 3000..LENGTH];
    let outage = (100..LENGTH, length, any::<bool>()).prop_map(|(start, length, refuses)| Outage {
        during: start..start + length,
        refuses,
    });
    (
        prop::sample::select(vec![Udp, Udp, TcpInOrder, TcpPipelined]),
        prop::option::of(200..LENGTH),
        prop::sample::select(vec![1, 1, 10, 70]),
        prop::collection::vec((says, delay, 0..4_u32), NAMES),
        prop::collection::vec(outage, 0..3),
    )
        .prop_map(
            |(speaks, connections_die_at, distance, names, outages)| Script {
                speaks,
                distance,
                names,
                outages,
                connections_die_at,
                ..Script::default()
            },
        )
}

/// Times come in clusters, so that lookups meet each other.
fn times(clusters: usize) -> impl Strategy<Value = Vec<u64>> {
    let cluster = (200..LENGTH, prop::collection::vec(0..300_u64, 1..5));
    prop::collection::vec(cluster, 1..clusters).prop_map(|clusters| {
        let spread = |(start, gaps): (u64, Vec<u64>)| gaps.into_iter().map(move |gap| start + gap);
        clusters.into_iter().flat_map(spread).collect()
    })
}

fn schedule() -> impl Strategy<Value = Schedule> {
    let names = prop::collection::vec(0..NAMES, 32);
    (
        prop::collection::vec(script(), 2..4),
        times(8),
        names,
        times(5),
    )
        .prop_map(|(upstreams, times, names, hung_lookups)| Schedule {
            order: Order::Sequential,
            upstreams,
            lookups: times.into_iter().zip(names).collect(),
            hung_lookups,
        })
}

/// The outcomes of the lookups, and then of the hung ones.
fn run(schedule: &Schedule) -> (Vec<Outcome>, Vec<Log>) {
    let lookups = schedule.lookups.iter().map(|&(at, name)| Lookup {
        at,
        client: u8::try_from(at % 3).unwrap(),
        name: format!("{name}.example"),
    });
    let hung = schedule.hung_lookups.iter().map(|&at| Lookup {
        at,
        client: 3,
        name: format!("hung-{at}.example"),
    });
    let world = World {
        order: schedule.order,
        max_rate: None,
        upstreams: schedule.upstreams.clone(),
    };
    world.run(lookups.chain(hung))
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn no_name_or_upstream_spoils_anothers_lookup(schedule in schedule()) {
        let (outcomes, logs) = run(&schedule);
        let (unspoilt, _) = run(&Schedule { hung_lookups: Vec::new(), ..schedule.clone() });
        let first = &schedule.upstreams[0];

        for &(at, name) in logs[1..].iter().flat_map(|log| &log.queries) {
            // A later upstream's own outage can hold a query back for any length of time.
            let may_be_old = schedule.upstreams[1..].iter().any(|later| !later.is_up_throughout(at.saturating_sub(AFTERMATH)..at));
            let has_cause = name.is_none_or(|name| first.fails(name)) || !first.is_up_throughout(at.saturating_sub(MEMORY)..at);
            prop_assert!(has_cause || may_be_old, "name {:?} leaked at {}", name, at);
        }
        for ((&(at, name), outcome), unspoilt) in schedule.lookups.iter().zip(&outcomes).zip(&unspoilt) {
            prop_assert!(!outcome.is_stale || outcome.from == Some(0), "a stale fallback answer at {}", at);
            if first.is_up_throughout(at.saturating_sub(AFTERMATH)..at + TIMEOUT) {
                prop_assert!(first.fails(name) || outcome.from.is_none_or(|from| from == 0), "the first was passed over at {}", at);
                prop_assert!(!first.answers(name) || outcome.from == Some(0), "no answer at {}", at);
            }
            // Around the start or end of an outage, a probe more or less may decide.
            let around = at.saturating_sub(MEMORY)..at + TIMEOUT;
            let is_steady = schedule.upstreams.iter().all(|script| script.is_steady_throughout(&around));
            if is_steady && !outcome.is_stale && !unspoilt.is_stale {
                prop_assert_eq!(outcome.from, unspoilt.from, "hung names changed the answer at {}", at);
            }
        }
    }
}

/// The first upstream is silent from 1 s to 20 s. Both have an address for name 0, and only the
/// first has one for name 1.
fn with_a_silent_first(lookups: &[(u64, usize)]) -> Vec<(Option<u8>, u64)> {
    let script = |second_name, outages| Script {
        distance: 1,
        names: vec![(Says::Address, 0, 0), (second_name, 0, 0)],
        outages,
        ..Script::default()
    };
    let outage = Outage {
        during: 1000..20_000,
        refuses: false,
    };
    let (outcomes, _) = run(&Schedule {
        order: Order::Sequential,
        upstreams: vec![
            script(Says::Address, vec![outage]),
            script(Says::Negative, vec![]),
        ],
        lookups: lookups.to_vec(),
        hung_lookups: Vec::new(),
    });
    outcomes
        .iter()
        .map(|outcome| (outcome.from, outcome.took))
        .collect()
}

#[test]
fn a_silent_first_upstream_costs_under_100_ms_for_an_address_and_a_second_for_a_negative_answer() {
    let outcomes = with_a_silent_first(&[(2000, 0), (2100, 0), (2000, 1), (4000, 0), (4030, 1)]);
    let expected = [71, 21, 920, 21, 21].map(|took| (Some(1), took));
    assert_eq!(outcomes, expected);
}

#[test]
fn the_first_counts_again_from_the_first_lookup_after_a_quiet_recovery() {
    let outcomes = with_a_silent_first(&[(2000, 0), (20_001, 1)]);
    assert_eq!(outcomes[1], (Some(0), 1));
}

#[test]
fn no_negative_answer_is_given_without_trying_the_first_whoever_took_its_trial() {
    let mut lookups: Vec<_> = (2000..20_000).step_by(10).map(|at| (at, 0)).collect();
    lookups.push((20_001, 1));
    assert_eq!(with_a_silent_first(&lookups).last().unwrap().0, Some(0));
}

#[test]
fn between_its_trials_an_upstream_that_is_down_delays_nobody() {
    let lookups: Vec<_> = (2000..6000).step_by(100).map(|at| (at, 0)).collect();
    let outcomes = with_a_silent_first(&lookups);
    let delayed = outcomes[20..].iter().filter(|&&(_, took)| took > 1);
    assert_eq!(delayed.count(), 4, "one trial in each half second");
}

/// How many of 100 lookups the first upstream answers, when it is 9 ms further off than the second.
fn share_of_the_slower(order: Order) -> usize {
    let script = |distance| Script {
        distance,
        names: vec![(Says::Address, 0, 0)],
        ..Script::default()
    };
    let (outcomes, _) = run(&Schedule {
        order,
        upstreams: vec![script(10), script(1)],
        lookups: (1..=100).map(|n| (n * 100, 0)).collect(),
        hung_lookups: Vec::new(),
    });
    outcomes
        .iter()
        .filter(|outcome| outcome.from == Some(0))
        .count()
}

#[test]
fn each_order_asks_its_own_choice_first() {
    assert_eq!(share_of_the_slower(Order::Sequential), 100);
    // The one lookup that measures it.
    assert_eq!(share_of_the_slower(Order::Fastest), 1);
    // A fair coin falls outside this less than once in 10^15 runs.
    assert!((10..=90).contains(&share_of_the_slower(Order::Random)));
}
