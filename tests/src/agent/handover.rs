//! An old and a new agent at one address.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hickory_proto::op::ResponseCode;
use nix::sys::signal::Signal;
use socket2::{Domain, Socket, Type};

use crate::support::{
    Launch, Load, Mock, assert_has, cluster_ip, deny, eventually, loopback, output, query, summary,
    text,
};

const CART: (&str, &str) = ("cart.shop.svc A", "A 10.96.0.5");

/// kubernetes/dns#732
#[test]
fn handovers_lose_nothing_on_udp_tcp_or_the_admin_port() {
    let address = loopback(1053);
    let start = || {
        Launch::at(address)
            .objects(&cluster_ip("cart", "10.96.0.5"))
            .start()
    };
    let mut agent = start();
    let client = *agent;
    let admin = agent.admin;
    let done = AtomicBool::new(false);
    let load = Load::start(client, CART.0, CART.1);
    std::thread::scope(|scope| {
        let tcp = scope.spawn(|| {
            while !done.load(Relaxed) {
                assert_eq!(summary(&client.tcp(&query(CART.0))), CART.1);
                assert_eq!(crate::support::http(admin, "/livez").0, 200);
                std::thread::sleep(std::time::Duration::from_millis(1));
            }
        });
        for _ in 0..10 {
            let mut old = std::mem::replace(&mut agent, start());
            old.signal(Signal::SIGTERM);
            assert!(old.wait().success());
        }
        done.store(true, Relaxed);
        tcp.join().unwrap();
    });
    assert_eq!(load.lost(), 0);
    assert_eq!(agent.command("probe ready"), (0, "ok\n".to_owned()));
}

#[test]
fn a_new_agent_that_cannot_sync_takes_nothing_and_is_not_ready() {
    let old = Launch::new()
        .objects(&cluster_ip("cart", "10.96.0.5"))
        .start();
    let new = Launch::at(old.address).without_api().spawn();
    new.await_log("cannot list services");
    for _ in 0..50 {
        old.expect(&[CART]);
        assert_eq!(old.http("/readyz").0, 200);
    }
    let (status, why) = new.command("probe ready");
    assert!(
        status == 1 && why.contains("cannot list") && why.contains("not listening"),
        "{why}"
    );
    assert_eq!(new.command("probe live").0, 0);

    // With nobody else there, outside names at least are served.
    drop(old);
    new.await_log("serving DNS");
}

#[test]
fn a_failure_of_the_clusters_dns_does_not_approve_a_domain_that_it_has_denied() {
    let asked = std::sync::atomic::AtomicUsize::new(0);
    let cluster_dns = Mock::new(move |request| {
        // The first check has two questions.
        let first = !request.is_probe() && asked.fetch_add(1, Relaxed) < 2;
        Some(deny(
            request,
            if first {
                ResponseCode::NXDomain
            } else {
                ResponseCode::ServFail
            },
        ))
    });
    let launch = Launch::new()
        .objects("")
        .flag("--cluster-dns", cluster_dns.address.to_string());
    let agent = launch.flags("--ttl 0 --check-cluster-domain on").spawn();
    eventually("it has asked again", || cluster_dns.count() >= 4);
    assert!(
        agent
            .http("/readyz")
            .1
            .contains("the cluster domain is wrong")
    );
}

/// Whichever agent stops, the other must get the handshakes of its last moments.
#[test]
fn rollbacks_lose_no_tcp_handshake() {
    let address = loopback(1053);
    let start = || {
        Launch::at(address)
            .objects(&cluster_ip("cart", "10.96.0.5"))
            .start()
    };
    let old = start();
    let client = *old;
    for _ in 0..5 {
        let mut new = start();
        let done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    while !done.load(Relaxed) {
                        assert_eq!(summary(&client.tcp(&query(CART.0))), CART.1);
                    }
                });
            }
            new.signal(Signal::SIGTERM);
            let status = new.wait();
            done.store(true, Relaxed);
            assert!(status.success());
        });
    }

    // The race above is seldom lost. But the steering outlives the agent, and shows where it led:
    // a listener that takes the stopped one's place gets nothing.
    let stand_in = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    stand_in.set_reuse_address(true).unwrap();
    stand_in.set_reuse_port(true).unwrap();
    stand_in.bind(&address.into()).unwrap();
    stand_in.listen(1).unwrap();
    for _ in 0..20 {
        assert_eq!(summary(&client.tcp(&query(CART.0))), CART.1);
    }
    drop(stand_in);

    // A later agent clears it, and shares the connections with the old one.
    let _new = Launch::at(address)
        .objects(&cluster_ip("cart", "10.96.0.6"))
        .start();
    for answer in [CART.1, "A 10.96.0.6"] {
        eventually(answer, || summary(&client.tcp(&query(CART.0))) == answer);
    }
}

#[test]
fn a_new_agent_does_not_replace_one_that_can_reach_what_it_cannot() {
    let upstream = Mock::constant(1);
    let dead = loopback(9);
    let launch = |address, settings: String| Launch::at(address).objects("").config(&settings);
    let with_dead_route = format!(
        "upstream: {}\nroutes: {{gone.test: '{dead}'}}",
        upstream.address
    );
    let old = launch(loopback(1053), with_dead_route.clone()).start();

    let new = launch(old.address, format!("upstream: {dead}")).spawn();
    new.await_log("while the older agent answers such names");
    assert_has(
        &new.command("probe ready").1,
        &["cannot be reached", "not listening"],
    );
    for n in 0..20 {
        assert_eq!(old.ask(&format!("{n}.example. A")), "A 192.0.2.1");
    }
    drop(new);

    // What neither can reach holds up no rollout.
    launch(old.address, with_dead_route).start();
}

#[test]
fn behind_a_redirect_an_agent_says_whether_it_is_in_force_and_serves_on_while_unready() {
    // Nothing redirects here, and the Service's address is one of loopback's.
    let service = cluster_ip("dns", &loopback(53).ip().to_string());
    let launch = Launch::new().objects(&(service + &cluster_ip("cart", "10.96.0.5")));
    let mut agent = launch.flags("--redirected-service shop/dns").start();
    eventually("the status says so", || {
        let status = output(&mut agent.tool("relay"), "\"status\"\n");
        text(&status.stdout).contains("No redirect is in force")
    });
    agent.signal(Signal::SIGTERM);
    let told = std::time::Instant::now();
    eventually("it is not ready", || {
        agent.http("/readyz") == (503, "stopping\n".to_owned())
    });
    agent.expect(&[CART]);
    assert!(agent.wait().success() && told.elapsed().as_secs() >= 5);
}
