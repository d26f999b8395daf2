//! The fast path allocates nothing. The count is the whole process's, so this is the only test here.
#![cfg(test)]

use std::alloc::System;
use std::net::{SocketAddr, UdpSocket};
use std::sync::{Arc, mpsc};
use std::time::Instant;

use arc_swap::ArcSwap;
use nodens_config::{ForwardConfig, Protocol, RouteSpec, Target};
use nodens_config::{Limit, Limits};
use nodens_forward::Forwarder;
use nodens_metrics::Registry;
use nodens_resolve::ServerConfig;
use nodens_server::{Listeners, Server};
use nodens_wire::{Edns, Name, Question, Type};
use nodens_zone::{
    AddressType, EndpointSpec, Index, Object, Port, Service, ServiceKind, Slice, Zone,
};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

fn zone() -> Zone {
    let ports = || vec![Port::new("http", "TCP", 80).unwrap()];
    let service = |name, kind| {
        Object::Service(Arc::new(
            Service::new("shop", name, kind, ports(), false).unwrap(),
        ))
    };
    let pods: Vec<_> = (1..=100)
        .map(|n| (format!("10.1.0.{n}"), format!("pod-{n}")))
        .collect();
    let endpoints = pods.iter().map(|(address, pod)| EndpointSpec {
        address,
        pod,
        ready: true,
        ..EndpointSpec::default()
    });
    let objects = [
        service(
            "web",
            ServiceKind::ClusterIp(["10.96.0.5".parse().unwrap()].into()),
        ),
        service("db", ServiceKind::Headless),
        service(
            "out",
            ServiceKind::ExternalName(Box::new("www.example".parse().unwrap())),
        ),
        Object::Slice(Arc::new(
            Slice::new(
                "shop",
                "db-1",
                Some("db"),
                AddressType::Ipv4,
                ports(),
                endpoints,
            )
            .unwrap(),
        )),
    ];
    Index::build(objects, 0)
}

/// Gives every name one address.
fn upstream() -> SocketAddr {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let address = socket.local_addr().unwrap();
    std::thread::spawn(move || {
        let mut buffer = [0; 512];
        while let Ok((len, peer)) = socket.recv_from(&mut buffer) {
            buffer[2] = 0x81;
            buffer[7] = 1;
            buffer[11] = 0;
            let record = [0xc0, 12, 0, 1, 0, 1, 0, 0, 9, 0, 0, 4, 192, 0, 2, 1];
            socket
                .send_to(&[&buffer[..len - 11], &record].concat(), peer)
                .unwrap();
        }
    });
    address
}

fn start() -> SocketAddr {
    let (announce, announced) = mpsc::channel();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let serve = async move {
        let mut registry = Registry::default();
        let forwarder = Forwarder::new(1 << 20, 10, &mut registry);
        let route = RouteSpec::new(
            Name::ROOT,
            vec![Target {
                address: upstream(),
                protocol: Protocol::Udp,
            }],
        );
        forwarder.configure(&ForwardConfig {
            rules: Arc::default(),
            routes: vec![route.clone()],
            cluster_dns: route,
            corefile: None,
            own: Vec::new(),
        });
        let limit = Limit {
            total: 10,
            per_client: 10,
        };
        let zone = Arc::new(ArcSwap::from_pointee(zone()));
        let limits = Limits {
            in_flight: limit,
            tcp_connections: limit,
        };
        let mut listeners = Listeners::new(Server::new(
            zone,
            Arc::default(),
            ServerConfig::default(),
            forwarder,
            limits,
            &mut registry,
        ))
        .unwrap();
        let tcp = nodens_server::bind_tcp("127.0.0.1:0".parse().unwrap()).unwrap();
        let udp = nodens_server::bind_udp(tcp.local_addr().unwrap()).unwrap();
        announce
            .send(listeners.serve(tcp.into(), vec![udp.into()]).unwrap())
            .unwrap();
        std::future::pending::<()>().await;
    };
    std::thread::spawn(move || runtime.block_on(serve));
    announced.recv().unwrap()
}

#[test]
fn zone_answers_and_cache_hits_allocate_nothing() {
    const ROUNDS: usize = 640;
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.connect(start()).unwrap();
    // How many of the rounds allocate, after one to warm up.
    let allocating = |name: &str, qtype, answered: bool| {
        let mut packet = Question::new(name.parse().unwrap(), qtype).encode(1, Edns::On);
        // It offers 4096 bytes, which the SRV set of `db` overflows.
        let size = packet.len() - 8;
        packet[size..size + 2].copy_from_slice(&4096_u16.to_be_bytes());
        let round = |_: &usize| {
            let region = Region::new(ALLOCATOR);
            let mut reply = [0; 1232];
            socket
                .send(&packet)
                .and_then(|_| socket.recv(&mut reply))
                .unwrap();
            assert_eq!(reply[7] > 0, answered, "{name} {qtype}");
            region.change().allocations + region.change().reallocations > 0
        };
        round(&0);
        (0..ROUNDS).filter(round).count()
    };

    for (name, qtype, answered) in [
        ("web.shop.svc.cluster.local", Type::A, true),
        ("web.shop.svc.cluster.local", Type::AAAA, false),
        ("www.example.shop.svc.cluster.local", Type::A, false),
        ("db.shop.svc.cluster.local", Type::A, true),
        ("_http._tcp.db.shop.svc.cluster.local", Type::SRV, true),
        ("pod-7.db.shop.svc.cluster.local", Type::SRV, true),
        ("10-1-0-7.db.shop.svc.cluster.local", Type::A, true),
        ("10-1-0-7.shop.pod.cluster.local", Type::A, true),
        ("7.0.1.10.in-addr.arpa", Type::PTR, true),
        ("localhost", Type::A, true),
    ] {
        let start = Instant::now();
        let rounds = allocating(name, qtype, answered) as u64;
        // The watchdog spawns a task on an idle runtime, once in two seconds.
        let watchdogs = 1 + start.elapsed().as_secs() / 2;
        assert!(rounds <= watchdogs, "{name} {qtype}: {rounds}");
    }
    // moka keeps house every 64 reads, and every 300 ms.
    for name in ["www.example", "out.shop.svc.cluster.local"] {
        assert!(allocating(name, Type::A, true) <= ROUNDS / 32, "{name}");
    }
}
