//! `max-rate`, and the series of upstreams that come and go. The forwarder's simulation has the exact rates.

use hickory_proto::op::Message;

use crate::support::{Launch, Mock, assert_has, eventually, loopback, query, summary};

#[test]
fn the_lowest_max_rate_of_an_upstream_holds_back_a_flood_and_not_its_neighbour() {
    let (private, public) = (Mock::constant(1), Mock::constant(2));
    let settings = format!(
        "max-rate: 1000\nroutes: {{slow.example: {{upstream: '{}', max-rate: 20}}}}",
        private.address
    );
    let launch = Launch::new().objects("").config(&settings);
    let agent = launch.upstream(private.address).start();
    assert_eq!(agent.metric("nodens_forward_rate_limit"), 17);
    agent.rewrite(
        "nodens.yaml",
        &format!(
            "routes: {{example: {{upstream: ['{}', '{}'], max-rate: 20}}}}",
            private.address, public.address
        ),
    );

    let flood = agent.from(loopback(0).ip()).socket();
    for n in 0..100 {
        let packet = query(&format!("{n}.example. A")).to_vec().unwrap();
        flood.send(&packet).unwrap();
    }
    // The flood has this name too, at the end of its queue.
    assert_eq!(agent.ask("99.example. A"), "A 192.0.2.1");
    let replies = [(); 100].map(|()| {
        let mut buffer = [0; 512];
        let len = flood.recv(&mut buffer).unwrap();
        summary(&Message::from_vec(&buffer[..len]).unwrap())
    });
    let refused = agent.metric("nodens_dns_failures_total reason=\"upstream_rate_limit\"");
    let answered = replies.iter().filter(|reply| *reply == "A 192.0.2.1");
    assert!(refused > 50 && answered.count() > 0, "{replies:?}");
    assert!(private.count() < 50, "{}", private.count());
}

#[test]
fn a_max_rate_that_leaves_no_room_for_queries_is_refused() {
    for rate in ["0", "9", "1.5", "on"] {
        let launch = Launch::new().objects("");
        let refusal = launch.config(&format!("max-rate: {rate}")).refusal();
        assert_has(&refusal, &["line 1", "max-rate", "from 10 up"]);
    }
}

#[test]
fn the_series_of_an_upstream_go_with_it() {
    let [old, new] = [1, 2].map(Mock::constant);
    let settings = |upstream: &Mock| format!("routes: {{example: '{}'}}", upstream.address);
    let agent = Launch::new().objects("").config(&settings(&old)).start();
    assert_eq!(agent.ask("www.example. A"), "A 192.0.2.1");
    let series = |upstream: &Mock| {
        let label = format!("to=\"{}\"", upstream.address);
        agent.http("/metrics").1.matches(&label).count()
    };
    let before = series(&old);
    agent.rewrite("nodens.yaml", &settings(&new));
    assert_eq!(agent.ask("www.example. A"), "A 192.0.2.2");
    eventually("they have moved", || {
        (series(&old), series(&new)) == (0, before)
    });
}
