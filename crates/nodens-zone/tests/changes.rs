//! Whatever way the index came to hold some objects, it answers as one built from them alone.
#![cfg(test)]

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use nodens_wire::{Name, Type};
use nodens_zone::{
    AddressType, Change, EndpointSpec, Feed, Id, Index, Kind, LabelSet, Lookup, Object, PodNames,
    Port, Service, ServiceKind, Slice, TrafficDistribution, Zone, ZoneConfig,
};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

// Few of each, so that names, labels and addresses collide all the time.
const NAMESPACES: &[&str] = &["n", "o"];
const SERVICES: &[&str] = &["s", "t"];
const SLICES: &[&str] = &["x", "y", "z"];
const LABELS: &[&str] = &["", "", "a", "b", "10-0-0-1"];
const V4: &[&str] = &["10.0.0.1", "10.0.0.2", "10.0.0.3"];
const V6: &[&str] = &["fd00::", "fd00::1"];

fn ports() -> impl Strategy<Value = Vec<Port>> {
    let port = (
        select(&["", "p", "q"][..]),
        select(&["TCP", "UDP"][..]),
        1..3,
    );
    prop::collection::vec(
        port.prop_map(|(name, protocol, number)| Port::new(name, protocol, number).unwrap()),
        0..3,
    )
}

fn service() -> impl Strategy<Value = Object> {
    (
        select(NAMESPACES),
        select(SERVICES),
        0..5,
        select(V4),
        ports(),
        any::<bool>(),
        prop::bool::weighted(0.3),
    )
        .prop_map(
            |(namespace, name, kind, address, ports, publish, is_import)| {
                let kind = match kind {
                    0 => ServiceKind::ClusterIp([address.parse().unwrap()].into()),
                    1 => ServiceKind::ExternalName(Box::new("out.example".parse().unwrap())),
                    _ => ServiceKind::Headless,
                };
                let service = Service::new(namespace, name, kind, ports, publish)
                    .unwrap()
                    .with_distribution(Some(TrafficDistribution::PreferSameNode));
                Object::Service(Arc::new(if is_import {
                    service.imported()
                } else {
                    service
                }))
            },
        )
}

fn slice() -> impl Strategy<Value = Object> {
    let families = [
        (AddressType::Ipv4, V4),
        (AddressType::Ipv6, V6),
        (AddressType::Fqdn, &["f.example", "g.example"]),
    ];
    select(families.to_vec()).prop_flat_map(|(family, addresses)| {
        let endpoint = (
            select(addresses),
            select(LABELS),
            select(LABELS),
            prop::bool::weighted(0.8),
            select(&["", "east", "west"][..]),
            select(&["", "here", "there"][..]),
        )
            .prop_map(|(address, hostname, pod, ready, zone, node)| EndpointSpec {
                address,
                hostname,
                pod,
                pod_namespace: "",
                ready,
                zone,
                node,
            });
        let import = (select(SERVICES), select(&["", "c1", "c2"][..]));
        let owner = prop::option::weighted(0.9, select(SERVICES));
        (
            select(NAMESPACES),
            select(SLICES),
            owner,
            ports(),
            prop::collection::vec(endpoint, 0..5),
            prop::option::of(import),
        )
            .prop_map(move |(namespace, name, owner, ports, endpoints, import)| {
                let mut slice =
                    Slice::new(namespace, name, owner, family, ports, endpoints.into_iter())
                        .unwrap();
                if let Some((service, cluster)) = import {
                    slice = slice.with_import(service, cluster);
                }
                Object::Slice(Arc::new(slice)).seen_from(Some("here"))
            })
    })
}

fn object() -> impl Strategy<Value = Object> {
    prop_oneof![1 => select(NAMESPACES).prop_map(|name| Object::namespace(name, LabelSet::default()).unwrap()), 3 => service(), 6 => slice()]
}

#[derive(Clone, Debug)]
enum Step {
    Put(Object),
    Remove(Object),
    /// A list, and whether it reaches its end.
    List(Kind, Vec<Object>, bool),
}

fn step() -> impl Strategy<Value = Step> {
    let list = (
        select(&Kind::ALL[..]),
        prop::collection::vec(object(), 0..8),
        any::<bool>(),
    );
    prop_oneof![
        8 => object().prop_map(Step::Put),
        2 => object().prop_map(Step::Remove),
        1 => list.prop_map(|(kind, objects, ends)| Step::List(kind, objects, ends)),
    ]
}

fn names() -> Vec<Name> {
    let mut names = Vec::new();
    for namespace in NAMESPACES {
        names.push(format!("{namespace}.svc"));
        for service in SERVICES {
            for front in [
                "",
                "a.",
                "b.",
                "10-0-0-1.",
                "10-0-0-2.",
                "fd00--0.",
                "_tcp.",
                "_p._tcp.",
                "_q._udp.",
                "a.c1.",
                "east.pin._zone.",
            ] {
                names.push(format!("{front}{service}.{namespace}.svc"));
            }
        }
    }
    let names = names.iter().flat_map(|name| {
        ["cluster", "clusterset"].map(|domain| format!("{name}.{domain}.local").parse().unwrap())
    });
    names
        .chain(
            V4.iter()
                .chain(V6)
                .map(|address| Name::reverse(address.parse().unwrap())),
        )
        .collect()
}

/// The data of every record at `name`, or the kind of negative answer.
fn ask(zone: &Zone, rules: &ZoneConfig, name: &Name, rotation: u32) -> Vec<String> {
    let node = match zone.lookup(rules, name) {
        Lookup::Found(node) => node,
        Lookup::Alias(target) => return vec![format!("CNAME {target}")],
        Lookup::NoSuchName => return vec!["NXDOMAIN".into()],
        Lookup::NotOurs => return vec!["forwarded".into()],
        Lookup::Unknown => panic!("the zone is synced"),
    };
    let mut records = Vec::new();
    for qtype in [Type::A, Type::AAAA, Type::SRV, Type::PTR] {
        let start = records.len();
        node.records(name, qtype, rotation, |record| {
            records.push(format!("{qtype} {}", record.data()));
            Ok(())
        })
        .unwrap();
        // PTRs have a fixed order.
        if qtype != Type::PTR {
            records[start..].sort();
        }
    }
    records
}

fn answers(zone: &Zone, rotation: u32) -> BTreeMap<String, Vec<String>> {
    let mut answers = BTreeMap::new();
    for pod_names in [PodNames::Canonical, PodNames::Alias, PodNames::Off] {
        let rules = ZoneConfig {
            pod_names,
            clusterset_domain: (pod_names == PodNames::Canonical)
                .then(|| "clusterset.local".parse().unwrap()),
            zonal: true,
            same_zone: pod_names == PodNames::Alias,
            node_zone: Some("east".to_owned()),
            ..ZoneConfig::default()
        };
        for name in names() {
            let records = ask(zone, &rules, &name, rotation);
            assert_eq!(
                records.iter().collect::<BTreeSet<_>>().len(),
                records.len(),
                "{name}: {records:?}"
            );
            for record in records
                .iter()
                .filter(|record| record.starts_with("SRV") || record.starts_with("PTR"))
            {
                let target = ask(
                    zone,
                    &rules,
                    &record.rsplit(' ').next().unwrap().parse().unwrap(),
                    0,
                );
                assert!(
                    target.iter().any(|record| record.starts_with('A')),
                    "{record} leads to {target:?}"
                );
            }
            answers.insert(format!("{pod_names:?} {name}"), records);
        }
    }
    answers
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_order_of_changes_equals_a_rebuild(steps in prop::collection::vec(step(), 1..40), rotation: u32) {
        let key = |object: &Object| (object.kind().to_string(), object.id().clone());
        let mut stored: BTreeMap<(String, Id), Object> = BTreeMap::new();
        let mut index = Index::default();
        for kind in Kind::ALL {
            index.apply(Feed::Main, Change::ListEnd(kind));
        }
        let mut zone = index.snapshot(0).unwrap();
        let mut halfway = None;
        for (n, step) in steps.iter().cloned().enumerate() {
            match step {
                Step::Put(object) => {
                    stored.insert(key(&object), object.clone());
                    index.apply(Feed::Main, Change::Put(object));
                }
                Step::Remove(object) => {
                    stored.remove(&key(&object));
                    index.apply(Feed::Main, Change::Remove(object.kind(), object.id().clone()));
                }
                Step::List(kind, objects, ends) => {
                    // A relist repeats some of what is stored.
                    let all = stored.values().step_by(2).cloned().chain(objects).filter(|object| object.kind() == kind);
                    let listed: BTreeMap<_, _> = all.map(|object| (key(&object), object)).collect();
                    index.apply(Feed::Main, Change::ListStart(kind));
                    listed.values().cloned().for_each(|object| index.apply(Feed::Main, Change::Listed(object)));
                    if ends {
                        index.apply(Feed::Main, Change::ListEnd(kind));
                        stored.retain(|_, object| object.kind() != kind);
                        stored.extend(listed);
                    }
                }
            }
            zone = index.snapshot(0).unwrap_or(zone);
            if n == steps.len() / 2 {
                halfway = Some((zone.clone(), stored.clone()));
            }
        }
        // The older snapshot must be untouched by what came after it.
        for (zone, stored) in [halfway.unwrap(), (zone, stored)] {
            let rebuilt = Index::build(stored.into_values(), 0);
            prop_assert_eq!(zone.size(), rebuilt.size());
            prop_assert_eq!(answers(&zone, rotation), answers(&rebuilt, 0));
        }
    }
}

#[test]
fn there_is_no_snapshot_before_every_kind_is_listed_nor_for_a_change_that_alters_nothing() {
    let mut index = Index::default();
    let put = Change::Put(Object::namespace("shop", LabelSet::default()).unwrap());
    index.apply(Feed::Main, Change::ListEnd(Kind::Namespace));
    index.apply(Feed::Main, Change::ListEnd(Kind::Service));
    index.apply(Feed::Main, put.clone());
    assert!(index.snapshot(0).is_none());
    index.apply(Feed::Main, Change::ListEnd(Kind::EndpointSlice));
    assert_eq!(index.snapshot(0).unwrap().size().namespaces, 1);
    index.apply(Feed::Main, put);
    assert!(index.snapshot(0).is_none());
}
