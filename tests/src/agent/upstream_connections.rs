//! Upstreams over TCP that do not pipeline, and sockets that are no longer needed.

use std::fmt::Write as _;
use std::net::{SocketAddr, TcpListener};
use std::thread::{sleep, spawn};
use std::time::Duration;

use hickory_proto::op::Message;

use super::forwarding::forwarding_to;
use crate::support::{
    Agent, Launch, Mock, Request, Tcp, address_record, answer, eventually, loopback, query, summary,
};

/// Answers each connection's queries in order, and closes it after `limit` of them. A name with
/// `hung` in it holds up its connection for good.
fn in_order_server(limit: usize) -> SocketAddr {
    let listener = TcpListener::bind(loopback(1054)).unwrap();
    let address = listener.local_addr().unwrap();
    spawn(move || {
        while let Ok((stream, peer)) = listener.accept() {
            spawn(move || {
                let mut connection = Tcp(stream);
                for _ in 0..limit {
                    let request = Request {
                        message: Message::from_vec(&connection.receive().ok()?).unwrap(),
                        tcp: true,
                        peer,
                    };
                    while request.name().contains("hung") {
                        connection.receive().ok()?;
                    }
                    let reply = answer(&request, [address_record(&request, 60, [192, 0, 2, 1])]);
                    connection.send(&reply.to_vec().unwrap()).ok()?;
                }
                Some(())
            });
        }
    });
    address
}

/// Sends all the names at once, and then reads as many replies as there are without `hung`.
fn ask_together(agent: &Agent, names: &[String]) -> Vec<String> {
    let mut connection = agent.connect().unwrap();
    for name in names {
        connection
            .send(&query(&format!("{name} A")).to_vec().unwrap())
            .unwrap();
    }
    let answered = names.iter().filter(|name| !name.contains("hung"));
    answered
        .map(|_| summary(&Message::from_vec(&connection.receive().unwrap()).unwrap()))
        .collect()
}

fn names(count: usize, suffix: &str) -> Vec<String> {
    (0..count).map(|n| format!("{n}.{suffix}")).collect()
}

#[test]
fn a_hung_name_holds_up_no_other_at_a_server_that_answers_in_order() {
    let upstream = in_order_server(usize::MAX);
    let agent = forwarding_to(&[], &format!("--protocol tcp --upstream {upstream}"));
    let mixed = [names(8, "hung.example."), names(30, "example.")].concat();
    assert_eq!(ask_together(&agent, &mixed), ["A 192.0.2.1"; 30]);
}

#[test]
fn a_server_may_close_after_each_reply() {
    let upstream = in_order_server(1);
    let agent = forwarding_to(&[], &format!("--protocol tcp --upstream {upstream}"));
    for round in ["a.example.", "b.example.", "c.example."] {
        assert_eq!(
            ask_together(&agent, &names(100, round)),
            ["A 192.0.2.1"; 100]
        );
    }
}

#[test]
fn a_held_up_query_and_its_copy_may_both_fail() {
    let listener = TcpListener::bind(loopback(1054)).unwrap();
    let upstream = listener.local_addr().unwrap();
    spawn(move || {
        while let Ok((stream, _)) = listener.accept() {
            spawn(move || {
                let mut connection = Tcp(stream);
                let first = Message::from_vec(&connection.receive().ok()?).unwrap();
                let is_slow = first.queries[0].name.to_ascii().contains("slow");
                is_slow.then(|| sleep(Duration::from_millis(500)))
            });
        }
    });
    let agent = forwarding_to(&[], &format!("--protocol tcp --upstream {upstream}"));
    let mixed = [names(4, "slow.example."), names(4, "example.")].concat();
    assert_eq!(ask_together(&agent, &mixed), ["SERVFAIL"; 8]);
}

#[test]
fn many_routes_share_their_sockets_and_idle_ones_close() {
    let upstream = Mock::constant(1);
    let mut settings = "routes:\n".to_owned();
    for n in 0..200 {
        let protocol = ["udp", "tcp"][n % 2];
        let route = format!(
            "{{upstream: ['{}'], protocol: {protocol}}}",
            upstream.address
        );
        writeln!(settings, "  z{n}.example: {route}").unwrap();
    }
    let agent = Launch::new()
        .objects("")
        .config(&settings)
        .upstream(upstream.address)
        .start();
    let descriptors = || {
        std::fs::read_dir(format!("/proc/{}/fd", agent.pid()))
            .unwrap()
            .count()
    };
    let before = descriptors();
    for n in 0..200 {
        assert_eq!(agent.ask(&format!("www.z{n}.example. A")), "A 192.0.2.1");
    }
    assert!(descriptors() < before + 10);
    ask_together(&agent, &names(60, "z0.example."));
    ask_together(&agent, &names(60, "z1.example."));
    eventually("they have closed", || descriptors() <= before);
}
