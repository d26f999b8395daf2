//! A pod behind a bandwidth limit, whose replies wait in the send buffer that all pods share.

use std::net::UdpSocket;

use super::{CART, FROM_AGENT, LOCAL, Node, launch};
use crate::support::{Client, query, sh};

#[test]
#[ignore = "needs root; scripts/test runs it"]
fn replies_that_wait_for_a_slow_link_leave_room_for_a_neighbours() {
    let node = Node::enter();
    let agent = launch().start();
    node.expect(FROM_AGENT);
    // As the bandwidth plugin sets it up, with a queue of hundreds of megabytes.
    sh("tc qdisc add dev veth root tbf rate 80kbit burst 2k limit 256m");
    let slow: UdpSocket = node.pod.run(|| Client::routed(LOCAL[0]).socket());
    let packet = query(CART).to_vec().unwrap();
    let neighbour = Client::routed(LOCAL[0]);
    for _ in 0..200 {
        for _ in 0..100 {
            slow.send(&packet).unwrap();
        }
        assert_eq!(neighbour.ask(CART), FROM_AGENT);
    }
    assert!(agent.metric("nodens_dns_dropped_total reason=\"send_buffer_full\"") > 10_000);

    sh("tc qdisc delete dev veth root");
    node.expect(FROM_AGENT);
}
