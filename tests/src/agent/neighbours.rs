//! What one client can take of the agent's time, socket memory and descriptors.

use std::io::{Read as _, Write as _};

use hickory_proto::op::Message;
use nix::sys::signal::Signal;

use crate::support::{
    Agent, Client, Launch, Mock, Tcp, cluster_ip, eventually, headless, loopback, query, slice,
    summary,
};

/// With `big`, whose addresses fill a TCP reply.
fn agent_with_a_large_service(upstream: &Mock) -> Agent {
    with_a_large_service(upstream).start()
}

fn with_a_large_service(upstream: &Mock) -> Launch {
    let slices = (0..50).map(|n| slice("big", n, (1..=100).map(|at| format!("10.244.{n}.{at}"))));
    let objects = cluster_ip("cart", "10.96.0.5") + &headless("big") + &slices.collect::<String>();
    Launch::new().objects(&objects).upstream(upstream.address)
}

fn pipeline(client: Client, question: &str, depth: usize) -> Tcp {
    let packet = query(question).to_vec().unwrap();
    let framed = [
        &u16::try_from(packet.len()).unwrap().to_be_bytes(),
        &packet[..],
    ]
    .concat();
    let mut connection = client.connect().unwrap();
    connection.0.write_all(&framed.repeat(depth)).unwrap();
    connection
}

/// The bytes that the kernel has yet to deliver for the agent, on closed connections too.
fn in_send_buffers(agent: &Agent) -> usize {
    let std::net::SocketAddr::V4(address) = agent.address else {
        unreachable!("agents listen on IPv4 loopback");
    };
    let ip = u32::from_ne_bytes(address.ip().octets());
    let local = format!("{ip:08X}:{:04X}", address.port());
    let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
    (table
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>()))
    .filter(|fields| fields[1] == local)
    .map(|fields| usize::from_str_radix(&fields[4][..8], 16).unwrap())
    .sum()
}

#[test]
fn a_miss_does_not_wait_for_a_backlog_of_large_answers() {
    a_miss_overtakes(|_| {});
}

#[test]
fn a_miss_does_not_wait_for_the_queries_of_connections_that_were_reset() {
    a_miss_overtakes(|backlog| {
        for connection in backlog.drain(..) {
            let socket = socket2::SockRef::from(&connection.0);
            socket.set_linger(Some(std::time::Duration::ZERO)).unwrap();
        }
    });
}

fn a_miss_overtakes(meanwhile: fn(&mut Vec<Tcp>)) {
    let upstream = Mock::constant(1);
    let agent = with_a_large_service(&upstream).flags("--query-log").start();
    let greedy = agent.from(loopback(0).ip());
    agent.signal(Signal::SIGSTOP);
    let mut backlog = Vec::from([(); 100].map(|()| pipeline(greedy, "big.shop.svc A", 20)));
    meanwhile(&mut backlog);
    let mut modest = pipeline(agent.from(loopback(0).ip()), "miss.example. A", 1);
    agent.signal(Signal::SIGCONT);
    let reply = Message::from_vec(&modest.receive().unwrap()).unwrap();
    assert_eq!(summary(&reply), "A 192.0.2.1");
    // The log keeps the order of the replies, however late this test comes to read it.
    agent.await_log("miss.example.");
    let log = agent.log();
    let (before_the_miss, _) = log.split_once("miss.example.").unwrap();
    let answered = before_the_miss.matches("big.shop.svc").count();
    // The backlog has 2,000 queries. One reply for each of its connections would be 100.
    assert!(answered < 100, "{answered}");
}

#[test]
fn clients_that_never_read_hold_little_and_lock_out_no_slow_reader() {
    let upstream = Mock::constant(1);
    let agent = agent_with_a_large_service(&upstream);
    let _unread: Vec<_> = (0..12)
        .map(|_| agent.from(loopback(0).ip()))
        .flat_map(|client| [(); 10].map(|()| pipeline(client, "big.shop.svc A", 20)))
        .collect();
    // The gauge is read all along, since the agent closes such connections after 10 s in any case.
    let mut most_counted = 0;
    eventually("the total is reached", || {
        most_counted = most_counted.max(agent.metric("nodens_tcp_unsent_bytes"));
        let held = in_send_buffers(&agent);
        assert!(held < 9 << 20, "{held} bytes");
        let resets = agent.find_metric("nodens_dns_dropped_total reason=\"not_reading\"");
        resets.is_some()
    });
    assert!(
        (1 << 20..=8 << 20).contains(&most_counted),
        "{most_counted}"
    );

    let mut slow = pipeline(agent.from(loopback(0).ip()), "big.shop.svc A", 4);
    for _ in 0..4 {
        agent.expect(&[("cart.shop.svc A", "A 10.96.0.5")]);
        assert!(slow.receive().unwrap().len() > 60_000);
    }
}

#[test]
fn a_client_that_has_closed_its_side_is_counted_until_it_has_read() {
    let upstream = Mock::constant(1);
    let agent = agent_with_a_large_service(&upstream);
    let mut connection = pipeline(agent.from(loopback(0).ip()), "big.shop.svc A", 8);
    connection.0.shutdown(std::net::Shutdown::Write).unwrap();
    eventually("replies wait", || {
        agent.metric("nodens_tcp_unsent_bytes") > 0
    });
    let mut replies = Vec::new();
    connection.0.read_to_end(&mut replies).unwrap();
    assert!(replies.len() > 8 * 60_000);
    eventually("all is freed", || {
        agent.metric("nodens_tcp_unsent_bytes") == 0
    });
}

#[test]
fn connections_leave_descriptors_for_misses_and_for_other_clients() {
    let upstream = Mock::constant(1);
    let agent = agent_with_a_large_service(&upstream);
    agent.limit_descriptors(120);
    let greedy = [(); 3].map(|()| agent.from(loopback(0).ip()));
    let _idle = greedy.map(|client| [(); 50].map(|()| client.connect().unwrap()));
    assert_eq!(agent.ask("miss.example. A"), "A 192.0.2.1");
    assert_eq!(
        summary(&agent.tcp(&query("other.example. A"))),
        "A 192.0.2.1"
    );
    assert_eq!(agent.metric("nodens_tcp_connection_rejects_total"), 120);
}

#[test]
fn a_flood_of_costly_datagrams_is_shed_and_a_neighbour_in_it_is_answered() {
    let upstream = Mock::constant(1);
    let agent = agent_with_a_large_service(&upstream);
    let flooder = agent.from(loopback(0).ip());
    let [flood, modest] = [flooder, agent.from(loopback(0).ip())].map(|client| client.socket());
    let mut costly = query("big.shop.svc SRV");
    costly.edns.get_or_insert_default().set_max_payload(8192);
    let costly = costly.to_vec().unwrap();
    let cheap = query("cart.shop.svc A").to_vec().unwrap();
    let mut buffer = [0; 512];
    // How many datagrams use up a share depends on the CPU and the build, and the socket's queue
    // may hold little more than one round. So rounds repeat until the share is used up, and the
    // neighbour must be answered in every one. The unit tests of the accounts hold the exact figures.
    eventually("the flooder is turned away", || {
        agent.signal(Signal::SIGSTOP);
        for _ in 0..400 {
            flood.send(&costly).unwrap();
        }
        modest.send(&cheap).unwrap();
        agent.signal(Signal::SIGCONT);
        let len = modest.recv(&mut buffer).unwrap();
        let reply = Message::from_vec(&buffer[..len]).unwrap();
        assert_eq!(summary(&reply), "A 10.96.0.5");
        let shed = agent.find_metric("nodens_dns_dropped_total reason=\"over_share\"");
        shed.is_some()
    });
    flooder.await_answer("cart.shop.svc A", "A 10.96.0.5");
}
