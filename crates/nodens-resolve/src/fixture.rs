//! A small cluster with a name of each kind, for the tests and the fuzzer of `respond`.

use std::sync::Arc;

use nodens_wire::{Answer, Edns, Name, Question};
use nodens_zone::{
    AddressType, EndpointSpec, Id, Index, LabelSet, Object, Phase, Pod, Port, Search, Service,
    ServiceKind, Slice, Zone,
};

use crate::{Hosts, Rewrites, ServerConfig};

const VALID: &str = "the fixture is valid";

pub(crate) fn name(text: &str) -> Name {
    text.parse().expect(VALID)
}

/// In the namespace `shop`: `web` has a cluster IP, `db` is headless with two pods and `big` with
/// 600, `out` leads to `www.example`, and `ping` and `pong` lead to each other.
pub(crate) fn zone() -> Zone {
    let ports = || vec![Port::new("http", "TCP", 80).expect(VALID)];
    let service = |service, kind| {
        let service = Service::new("shop", service, kind, ports(), false);
        Object::Service(Arc::new(service.expect(VALID)))
    };
    let external = |target| ServiceKind::ExternalName(Box::new(name(target)));
    let slice = |service: &str, network: u8, count: u16| {
        let pods: Vec<_> = (1..=count)
            .map(|n| {
                let address = format!("10.{network}.{}.{}", n / 256, n % 256);
                (address, format!("{service}-{n}"))
            })
            .collect();
        let endpoints = pods.iter().map(|(address, pod)| EndpointSpec {
            address,
            pod,
            hostname: pod,
            ready: true,
            ..EndpointSpec::default()
        });
        let family = AddressType::Ipv4;
        let slice = Slice::new("shop", service, Some(service), family, ports(), endpoints);
        Object::Slice(Arc::new(slice.expect(VALID)))
    };
    let objects = [
        service(
            "web",
            ServiceKind::ClusterIp([[10, 96, 0, 5].into()].into()),
        ),
        service("db", ServiceKind::Headless),
        slice("db", 1, 2),
        service("big", ServiceKind::Headless),
        slice("big", 2, 600),
        service("out", external("www.example")),
        service("ping", external("pong.shop.svc.cluster.local")),
        service("pong", external("ping.shop.svc.cluster.local")),
    ];
    Index::build(objects, 0)
}

/// `printer.lan` is a static host, `shop.example` stands for `web`, and `same.example` for itself.
pub(crate) fn config() -> ServerConfig {
    let mut hosts = Hosts::default();
    hosts.add(&name("printer.lan"), [192, 0, 2, 9].into());
    let mut rewrites = Rewrites::default();
    rewrites.add_exact(&name("shop.example"), &name("web.shop.svc.cluster.local"));
    rewrites.add_exact(&name("same.example"), &name("same.example"));
    rewrites.add_suffix(&name("old.example"), &name("new.example"));
    ServerConfig {
        hosts: Arc::new(hosts),
        rewrites: Arc::new(rewrites),
        ..ServerConfig::default()
    }
}

/// A pod in the namespace `blog`, with the kubelet's usual resolv.conf.
pub(crate) fn pod() -> Pod {
    Pod {
        id: Id::new("blog", "client"),
        addresses: Vec::new(),
        node_addresses: Vec::new(),
        workload: String::new(),
        labels: LabelSet::default(),
        phase: Phase::Running,
        search: Some(Search {
            domains: Vec::new(),
            ndots: 5,
        }),
    }
}

/// An upstream's answer to `question`. `rest` is its flags, its three counts and its records.
pub(crate) fn upstream_answer(question: &Question, rest: &[u8]) -> Option<Answer> {
    let (flags, rest) = rest.split_at_checked(2)?;
    let (counts, records) = rest.split_at_checked(6)?;
    let mut packet = question.encode(0, Edns::Off);
    packet[2..4].copy_from_slice(flags);
    packet[6..12].copy_from_slice(counts);
    packet.extend(records);
    Answer::parse(&packet, 0, question).ok()
}
