//! What a query costs, in steps, and what its order depends on.

use std::collections::HashSet;
use std::net::Ipv4Addr;
use std::sync::Arc;

use nodens_wire::{Name, Type};

use crate::index::budget::{Budget, MAX_STEPS};
use crate::{
    AddressType, Change, EndpointSpec, Feed, Index, Kind, Lookup, Object, OverBudget, Port,
    Service, ServiceKind, Slice, Zone, ZoneConfig, ZoneNode,
};

const FARM: &str = "farm.shop.svc.cluster.local";
const FIRST: &str = "0.0.0.10.in-addr.arpa";

/// The headless Service `farm`, with slices of 100. `endpoint` gives an address's number and a hostname.
fn farm(
    namespace: &str,
    size: u32,
    ports: i32,
    endpoint: impl Fn(u32) -> (u32, String),
) -> Vec<Object> {
    let service = Service::new(namespace, "farm", ServiceKind::Headless, vec![], false);
    let mut objects = vec![Object::Service(Arc::new(service.unwrap()))];
    let endpoints: Vec<_> = (0..size)
        .map(endpoint)
        .map(|(number, hostname)| (Ipv4Addr::from(0x0a00_0000 + number).to_string(), hostname))
        .collect();
    for (n, chunk) in endpoints.chunks(100).enumerate() {
        let ports = (1..=ports).map(|port| Port::new(&format!("p{port}"), "", port).unwrap());
        let specs = chunk.iter().map(|(address, hostname)| EndpointSpec {
            address,
            hostname,
            ready: true,
            ..EndpointSpec::default()
        });
        let name = format!("farm-{n}");
        let slice = Slice::new(
            namespace,
            &name,
            Some("farm"),
            AddressType::Ipv4,
            ports.collect(),
            specs,
        );
        objects.push(Object::Slice(Arc::new(slice.unwrap())));
    }
    objects
}

fn plain(n: u32) -> (u32, String) {
    (n, String::new())
}

/// The records' data, unless the zone cannot tell, and the steps taken.
fn ask(zone: &Zone, name: &str, qtype: Type, steps: usize) -> (Option<Vec<Vec<u8>>>, usize) {
    let config = ZoneConfig::default();
    let name: Name = name.parse().unwrap();
    let budget = Budget::of(steps);
    let mut records = Vec::new();
    let outcome = match zone.lookup_within(&config, &name, &budget) {
        Lookup::Found(node) => node.each(qtype, 1234, &budget, |_, rdata: &[u8], _| {
            records.push(rdata.to_vec());
            Ok(())
        }),
        Lookup::Unknown => Err(OverBudget),
        _ => Ok(false),
    };
    assert_eq!(records.iter().collect::<HashSet<_>>().len(), records.len());
    (outcome.ok().map(|_| records), steps - budget.left())
}

#[test]
fn large_services_are_answered_whole_in_linear_work() {
    let wide = Index::build(farm("shop", 5000, 100, plain), 0);
    let short = Index::build(farm("shop", 50, 100, plain), 0);
    let shared = Index::build(farm("shop", 5000, 100, |n| (n, "same".into())), 0);
    let huge = Index::build(farm("shop", 70_000, 1, plain), 0);
    for (zone, front, qtype, records, most_steps) in [
        (&wide, "", Type::A, 5000, 5500),
        (&wide, "_p50._tcp.", Type::SRV, 5000, 25_000),
        (&short, "", Type::SRV, 5000, 5500),
        (&shared, "", Type::SRV, 100, 11_000),
        (&shared, "same.", Type::A, 5000, 16_000),
        (&huge, "", Type::A, 8192, 10_000),
        (&huge, "10-0-0-7.", Type::A, 1, 5),
    ] {
        let (found, steps) = ask(zone, &format!("{front}{FARM}"), qtype, MAX_STEPS);
        assert_eq!(found.unwrap().len(), records, "{front} {qtype}");
        assert!(
            (records..most_steps).contains(&steps),
            "{front} {qtype}: {steps}"
        );
    }
}

#[test]
fn a_spent_budget_gives_the_start_of_the_set_or_no_answer_but_never_a_negative_one() {
    let mut objects = farm("shop", 120, 3, |n| (n / 2, format!("h{}", n % 4)));
    objects.extend((0..40).flat_map(|n| farm(&format!("n{n}"), 1, 1, plain)));
    let zone = Index::build(objects, 0);
    let under = |front| format!("{front}{FARM}");
    for (name, qtype) in [
        (under(""), Type::A),
        (under(""), Type::ANY),
        (under("_p3._tcp."), Type::SRV),
        (under("h3."), Type::A),
        (under("h3."), Type::SRV),
        (under("10-0-0-0."), Type::A),
        (FIRST.to_owned(), Type::PTR),
    ] {
        let (whole, cost) = ask(&zone, &name, qtype, MAX_STEPS);
        let whole = whole.unwrap();
        assert_eq!(ask(&zone, &name, qtype, 0).0, None, "{name}");
        for part in (0..=cost).filter_map(|steps| ask(&zone, &name, qtype, steps).0) {
            assert!(!part.is_empty() && whole.starts_with(&part), "{name}");
        }
    }
}

#[test]
fn a_ptr_has_every_namespace_in_order() {
    let namespaces = || (0..500).map(|n| format!("n{n:03}"));
    let zone = Index::build(
        namespaces()
            .rev()
            .flat_map(|name| farm(&name, 2, 1, |_| plain(0))),
        0,
    );
    let target = |name| format!("10-0-0-0.farm.{name}.svc.cluster.local").parse::<Name>();
    let want = namespaces().map(|name| target(name).unwrap().as_bytes().to_vec());
    assert_eq!(
        ask(&zone, FIRST, Type::PTR, MAX_STEPS).0,
        Some(want.collect())
    );
}

#[test]
fn a_crowd_at_an_address_ends_the_ptr_walk_and_leaves_its_owner_a_name() {
    let mut objects = farm("shop", 10, 1, plain);
    objects.extend(farm("crowd", 70_000, 1, |_| plain(0)));
    let zone = Index::build(objects, 0);
    assert_eq!(ask(&zone, FIRST, Type::PTR, MAX_STEPS), (None, MAX_STEPS));
    let findings = zone.explain(&ZoneConfig::default(), &FIRST.parse().unwrap(), Type::PTR);
    assert_eq!(findings.cause.unwrap().code, "over-budget");
    let (found, steps) = ask(&zone, &format!("10-0-0-0.{FARM}"), Type::A, MAX_STEPS);
    assert_eq!(found, Some(vec![vec![10, 0, 0, 0]]));
    assert!(steps < 1000, "{steps}");
}

#[test]
fn the_targets_of_an_srv_set_share_one_budget_and_each_is_whole() {
    let zone = Index::build(farm("shop", 5000, 1, |n| (n, format!("h{}", n % 250))), 0);
    let config = ZoneConfig::default();
    let name = FARM.parse().unwrap();
    let Lookup::Found(node) = zone.lookup(&config, &name) else {
        panic!("it exists");
    };
    let mut steps = 0;
    let _ = node.targets(0, |name, target: ZoneNode<'_>| {
        let mut count = 0;
        target
            .records(name, Type::A, 19, |_| {
                count += 1;
                Ok(())
            })
            .unwrap();
        assert_eq!(count, 20);
        steps += 2 * target.steps;
        Ok(())
    });
    assert!((1..MAX_STEPS).contains(&steps), "{steps}");
}

#[test]
fn the_order_of_a_set_depends_on_its_own_service_alone() {
    let own = farm("shop", 350, 2, |n| {
        (n % 120, format!("h{}", n % 7 + n % 50))
    });
    let other = farm("other", 900, 1, |n| plain(n % 3));
    let alone = Index::build(own.clone(), 0);
    let mut index = Index::default();
    for kind in Kind::ALL {
        index.apply(Feed::Main, Change::ListEnd(kind));
    }
    for object in other.iter().chain(own.iter().rev()) {
        index.apply(Feed::Main, Change::Put(object.clone()));
    }
    for gone in other.iter().skip(1).step_by(3) {
        index.apply(Feed::Main, Change::Remove(gone.kind(), gone.id().clone()));
        let among_others = index.snapshot(0).unwrap();
        for front in ["", "_p2._tcp.", "h20.", "10-0-0-1."] {
            for qtype in [Type::A, Type::SRV] {
                let order = |zone| ask(zone, &format!("{front}{FARM}"), qtype, MAX_STEPS).0;
                assert_eq!(order(&among_others), order(&alone), "{front} {qtype}");
            }
        }
    }
}
