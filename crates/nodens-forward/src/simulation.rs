//! The whole forwarder, on paused time, against upstreams that disagree and are late, silent, lying
//! or recovering as a random schedule says.

mod network;

use std::sync::Arc;
use std::time::Duration;

use nodens_metrics::Registry;
use nodens_wire::{Name, Question, Type};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tokio::time::{Instant, sleep_until};

use self::network::{Outage, Says, Script, ScriptedClient};
use crate::Forwarder;
use crate::upstream::client::Client;
use nodens_cache::{Freshness, Served, Via};
use nodens_config::{ForwardConfig, Order, Protocol, RouteSpec, Target};

const NAMES: usize = 4;
/// All times are in milliseconds from the start.
const LENGTH: u64 = 30_000;
const TIMEOUT: u64 = 4000;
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

#[derive(Clone, Debug, PartialEq)]
struct Outcome {
    /// The upstream that gave the address or the negative answer. `None` for a failure.
    from: Option<u8>,
    is_stale: bool,
    took: Duration,
}

fn script() -> impl Strategy<Value = Script> {
    let says = prop_oneof![
        5 => Just(Says::Address),
        4 => Just(Says::Negative),
        1 => Just(Says::Servfail),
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
        prop::sample::select(vec![1, 1, 10, 70]),
        prop::collection::vec((says, delay, 0..4_u32), NAMES),
        prop::collection::vec(outage, 0..3),
    )
        .prop_map(|(distance, names, outages)| Script {
            distance,
            names,
            outages,
        })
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

fn forwarder(order: Order, scripts: &[Script], start: Instant) -> Arc<Forwarder> {
    let target = |number| Target {
        address: ([192, 0, 2, 1], number).into(),
        protocol: Protocol::Udp,
    };
    let route = RouteSpec::new(Name::ROOT, (0..).take(scripts.len()).map(target).collect());
    assert_eq!(route.timeout, Duration::from_millis(TIMEOUT));
    let scripts = scripts.to_vec();
    let make_client = move |target: &Target, _| -> Box<dyn Client> {
        let number = u8::try_from(target.address.port()).unwrap();
        let script = scripts[usize::from(number)].clone();
        Box::new(ScriptedClient {
            number,
            script,
            start,
        })
    };
    let registry = &mut Registry::default();
    let forwarder = Forwarder::with_clients(1 << 20, 4096, Box::new(make_client), registry);
    forwarder.configure(&ForwardConfig {
        rules: Arc::default(),
        routes: vec![RouteSpec { order, ..route }],
        cluster_dns: RouteSpec::new(Name::ROOT, Vec::new()),
        own: Vec::new(),
    });
    forwarder.probe_upstreams();
    forwarder
}

/// Does what the server does for a client.
async fn look_up(forwarder: Arc<Forwarder>, name: String, at: Instant) -> Outcome {
    sleep_until(at).await;
    let question = Question::new(name.parse().unwrap(), Type::A);
    let served: Served = match forwarder.cached(&question, Via::Routes, at.into_std()) {
        Some(served) => served,
        None => {
            forwarder
                .resolve(&question, Via::Routes, crate::Caller::default())
                .await
        }
    };
    let is_stale = served.freshness() == Freshness::Stale;
    assert_eq!(
        served.reason().is_some(),
        is_stale || served.answer().rcode.is_failure()
    );
    assert!(!served.answer().is_referral());
    Outcome {
        from: network::author(served.answer()),
        is_stale,
        took: at.elapsed(),
    }
}

/// The outcomes of the lookups, and then of the hung ones.
fn run(schedule: &Schedule) -> Vec<Outcome> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let start = Instant::now();
        let forwarder = forwarder(schedule.order, &schedule.upstreams, start);
        let lookups = schedule
            .lookups
            .iter()
            .map(|(at, name)| (at, format!("{name}.example")));
        let hung = schedule
            .hung_lookups
            .iter()
            .map(|at| (at, format!("hung-{at}.example")));
        let tasks: Vec<_> = lookups
            .chain(hung)
            .map(|(&at, name)| {
                let at = start + Duration::from_millis(at);
                tokio::spawn(look_up(Arc::clone(&forwarder), name, at))
            })
            .collect();
        let mut outcomes = Vec::new();
        for task in tasks {
            outcomes.push(task.await.unwrap());
        }
        outcomes
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(11), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_name_or_upstream_spoils_anothers_lookup(schedule in schedule()) {
        let outcomes = run(&schedule);
        let unspoilt = run(&Schedule { hung_lookups: Vec::new(), ..schedule.clone() });

        for outcome in &outcomes {
            prop_assert!(outcome.took <= Duration::from_millis(TIMEOUT), "no reply in time: {outcome:?}");
        }
        for ((&(at, name), outcome), unspoilt) in schedule.lookups.iter().zip(&outcomes).zip(&unspoilt) {
            let first = &schedule.upstreams[0];
            if first.is_up_throughout(at.saturating_sub(AFTERMATH)..at + TIMEOUT) && first.answers(name) {
                prop_assert_eq!(outcome.from, Some(0), "the first was passed over at {}", at);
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
fn with_a_silent_first(lookups: &[(u64, usize)]) -> Vec<(Option<u8>, u128)> {
    let script = |second_name, outages| Script {
        distance: 1,
        names: vec![(Says::Address, 0, 0), (second_name, 0, 0)],
        outages,
    };
    let outage = Outage {
        during: 1000..20_000,
        refuses: false,
    };
    let outcomes = run(&Schedule {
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
        .map(|outcome| (outcome.from, outcome.took.as_millis()))
        .collect()
}

#[test]
fn a_silent_first_upstream_costs_under_100_ms_for_an_address_and_a_second_for_a_negative_answer() {
    let outcomes = with_a_silent_first(&[(2000, 0), (2100, 0), (2000, 1), (4000, 0), (4030, 1)]);
    let expected = [70, 21, 920, 21, 21].map(|took| (Some(1), took));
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
        outages: Vec::new(),
    };
    let outcomes = run(&Schedule {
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
