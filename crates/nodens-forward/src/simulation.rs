//! The whole forwarder but its sockets, on paused time, against scripted name servers.
//!
//! `outages` has upstreams that disagree and are late, silent or recovering. `load` has busy clients
//! and upstreams that drop packets or pause. All times are in milliseconds from the start.

mod load;
pub(crate) mod network;
mod outages;

use std::hash::{BuildHasher as _, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Duration;

use nodens_account::{Account, Accounts};
use nodens_cache::{Freshness, Served, Via};
use nodens_config::{ForwardConfig, Limit, Limits, Order, Protocol, RouteSpec, Target};
use nodens_metrics::Registry;
use nodens_wire::{Name, Question, Reason, Type};
use proptest::test_runner::{Config, RngSeed};
use tokio::time::{Instant, sleep_until};

use self::network::{Log, SERVERS, Script, Server, Speaks};
use crate::{Caller, Forwarder};

const TIMEOUT: u64 = 4000;
/// The agent's default.
const IN_FLIGHT: Limit = Limit {
    total: 4096,
    per_client: 1024,
};

fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(11),
        failure_persistence: None,
        max_shrink_time: 10_000,
        ..Config::default()
    }
}

/// The one route's settings, and what its upstreams do.
#[derive(Clone, Debug, Default)]
struct World {
    order: Order,
    max_rate: Option<u32>,
    upstreams: Vec<Script>,
}

struct Lookup {
    at: u64,
    client: u8,
    name: String,
}

#[derive(Clone, Debug, PartialEq)]
struct Outcome {
    /// The upstream that gave the address or the negative answer. `None` for a failure.
    from: Option<u8>,
    is_stale: bool,
    took: u64,
}

impl World {
    /// The outcome of each lookup, and what each upstream saw.
    fn run(&self, lookups: impl IntoIterator<Item = Lookup>) -> (Vec<Outcome>, Vec<Log>) {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        runtime.block_on(async {
            let start = Instant::now();
            let servers = (0..).zip(self.upstreams.clone());
            SERVERS.set(servers.map(|(n, script)| Server::new(n, script)).collect());
            let forwarder = self.forwarder();
            let limits = Limits {
                in_flight: IN_FLIGHT,
                tcp_connections: IN_FLIGHT,
            };
            let accounts = Accounts::new(limits, &mut Registry::default());
            let spawn = |Lookup { at, client, name }| {
                let account = accounts.of([10, 0, 0, client].into());
                let at = start + Duration::from_millis(at);
                tokio::spawn(look_up(Arc::clone(&forwarder), account, name, at))
            };
            let tasks: Vec<_> = lookups.into_iter().map(spawn).collect();
            let mut outcomes = Vec::new();
            for task in tasks {
                outcomes.push(task.await.unwrap());
            }
            let log = |server: &Arc<Server>| server.log.lock().clone();
            let logs = SERVERS.with_borrow(|servers| servers.iter().map(log).collect());
            (outcomes, logs)
        })
    }

    fn forwarder(&self) -> Arc<Forwarder> {
        let target = |(number, script): (u16, &Script)| Target {
            address: ([192, 0, 2, 1], number).into(),
            protocol: match script.speaks {
                Speaks::Udp => Protocol::Udp,
                Speaks::TcpInOrder | Speaks::TcpPipelined => Protocol::Tcp,
            },
        };
        let route = RouteSpec {
            order: self.order,
            max_rate: self.max_rate,
            ..RouteSpec::new(Name::ROOT, (0..).zip(&self.upstreams).map(target).collect())
        };
        assert_eq!(route.timeout, Duration::from_millis(TIMEOUT));
        let forwarder = Forwarder::new(1 << 20, IN_FLIGHT.total, &mut Registry::default());
        forwarder.configure(&ForwardConfig {
            rules: Arc::default(),
            routes: vec![route],
            cluster_dns: RouteSpec::new(Name::ROOT, Vec::new()),
            corefile: None,
            own: Vec::new(),
        });
        forwarder.probe_upstreams();
        forwarder
    }
}

/// Does what the server does for a client.
async fn look_up(
    forwarder: Arc<Forwarder>,
    account: Arc<Account>,
    name: String,
    at: Instant,
) -> Outcome {
    sleep_until(at).await;
    let question = Question::new(name.parse().unwrap(), Type::A);
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(&question);
    let (via, now) = (Via::Routes, at.into_std());
    let served: Served = if let Some(served) = forwarder.cached(&question, via, now) {
        served
    } else if let Ok(permit) = account.admit_query(hash, usize::MAX) {
        let caller = Caller {
            permit: Some(Arc::new(permit)),
            ..Caller::default()
        };
        forwarder.resolve(&question, via, caller).await
    } else {
        forwarder.stale_or_failure(&question, via, Reason::ClientLimit, now)
    };
    let is_stale = served.freshness() == Freshness::Stale;
    assert_eq!(
        served.reason().is_some(),
        is_stale || served.answer().rcode.is_failure()
    );
    assert!(!served.answer().is_referral());
    let took = at.elapsed().as_millis().try_into().unwrap();
    assert!(took <= TIMEOUT, "no reply in time for {name}");
    Outcome {
        from: network::author(served.answer()),
        is_stale,
        took,
    }
}
