//! One client against its neighbours.

use crate::support::{
    Launch, Mock, address_record, answer, cluster_ip, eventually, loopback, query, summary,
};

use super::forwarding::forwarding_to;

#[test]
fn a_client_that_floods_misses_and_connections_leaves_room_for_another() {
    let upstream = Mock::new(|request| {
        request
            .name()
            .starts_with("good")
            .then(|| answer(request, [address_record(request, 60, [192, 0, 2, 1])]))
    });
    let agent = forwarding_to(
        &[&upstream],
        "--max-in-flight-per-client 10 --max-tcp-connections-per-client 5 --timeout 10s",
    );
    let flooder = agent.from(loopback(0).ip());
    let socket = flooder.socket();
    let _idle = [(); 20].map(|()| flooder.connect());
    for n in 0..50 {
        socket
            .send(&query(&format!("{n}.example. A")).to_vec().unwrap())
            .unwrap();
    }
    eventually("the excess is turned away", || {
        let rejects =
            |name| agent.find_metric(&format!("nodens_{name}_rejects_total limit=\"client\""));
        (rejects("forward_max_concurrent"), rejects("tcp_connection")) == (Some(40), Some(15))
    });
    assert_eq!(
        [
            agent.ask("good.example. A"),
            summary(&agent.tcp(&query("good2.example. A")))
        ],
        ["A 192.0.2.1"; 2]
    );
    flooder.expect(&[
        ("good.example. A", "A 192.0.2.1"),
        ("cart.shop.svc A", "A 10.96.0.5"),
        ("good3.example. A", "REFUSED"),
    ]);
}

#[test]
fn only_allowed_networks_are_answered() {
    let agent = Launch::new()
        .objects(&cluster_ip("cart", "10.96.0.5"))
        .config("allow: [127.0.0.0/24, 'fd00::/8']")
        .start();
    let stranger = agent.from(loopback(0).ip());
    let cart = query("cart.shop.svc A");
    assert_eq!(
        [agent.udp(&cart), stranger.udp(&cart), stranger.tcp(&cart)]
            .each_ref()
            .map(summary),
        ["A 10.96.0.5", "REFUSED", "REFUSED"]
    );
    assert_eq!(agent.metric("nodens_dns_not_allowed_total"), 2);
}
