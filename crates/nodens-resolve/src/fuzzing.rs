//! What the fuzzer needs to call `respond`. It is no part of the crate's interface.

use std::sync::LazyLock;
use std::time::Duration;

use nodens_cache::{Served, Via};
use nodens_wire::{Name, Query, Question, Reason, Transport};
use nodens_zone::Zone;

use crate::fixture;
use crate::respond::{Action, Inputs, Missing, UpstreamQuery, reject, respond};
use crate::{RouteRule, RouteRules};

static ZONE: LazyLock<Zone> = LazyLock::new(fixture::zone);

pub struct Exchange {
    pub reply: Vec<u8>,
    pub reason: Option<Reason>,
    /// What was asked of the forwarder, in order.
    pub fetched: Vec<(Question, Via)>,
}

/// Answers `packet` from the fixture. The bits of `options` choose the settings. Every upstream
/// answers with `upstream`, as [`fixture::upstream_answer`] reads it, or else fails.
pub fn exchange(
    packet: &[u8],
    transport: Transport,
    options: u8,
    upstream: &[u8],
) -> Option<Exchange> {
    let query = Query::parse(packet)?;
    let bit = |at: u8| options >> at & 1 == 1;
    let mut config = fixture::config();
    config.cut_off = bit(0);
    config.fallthrough = Vec::from_iter(bit(1).then_some(nodens_wire::Name::ROOT));
    if bit(5) {
        config.max_udp_size = 600;
    }
    if bit(6) {
        let rule = RouteRule {
            aaaa: bit(7),
            dns64: "64:ff9b::/96".parse().ok(),
            ..RouteRule::PLAIN
        };
        let mut routes = RouteRules::default();
        routes.add(&Name::ROOT, rule);
        config.routes = routes.into();
    }
    let pod = bit(2).then(fixture::pod);
    let not_synced = Zone::default();
    let zone = if bit(3) { &not_synced } else { &*ZONE };
    let age = Duration::from_secs(if bit(4) { 3600 } else { 0 });

    let mut fetched: Vec<(UpstreamQuery, Served)> = Vec::new();
    let mut reply = Vec::new();
    let verdict = loop {
        let inputs = Inputs {
            zone,
            config: &config,
            cache: &|_, _| None,
            fetched: &fetched,
            rotation: options.into(),
            client: [10, 0, 0, options].into(),
            pod: pod.as_ref(),
            scope: None,
            is_overdue: false,
            target: None,
            recorder: None,
        };
        let missing = match respond(inputs, &query, transport, &mut reply) {
            Action::Fetch(Missing::Answer(missing)) => *missing,
            Action::Fetch(Missing::List(_) | Missing::Client) => {
                break reject(&config, &query, Reason::SyncTimeout, transport, &mut reply);
            }
            Action::Reply { verdict, .. } => break verdict,
        };
        assert!(
            fetched.iter().all(|(done, _)| *done != missing),
            "{missing:?} is asked twice"
        );
        let served = match fixture::upstream_answer(&missing.question, upstream) {
            Some(answer) if !answer.rcode.is_failure() => Served::aged(answer, age),
            _ => Served::failure(Reason::UpstreamFailed),
        };
        fetched.push((missing, served));
    };
    assert!(verdict.reason.is_some() || !verdict.rcode.is_failure());
    let asked = fetched
        .into_iter()
        .map(|(done, _)| (done.question, done.via));
    Some(Exchange {
        reply,
        reason: verdict.reason,
        fetched: asked.collect(),
    })
}
