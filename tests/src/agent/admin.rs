//! Starting, stopping, the log and the admin routes.

use std::net::TcpListener;

use nix::sys::signal::Signal;
use serde_json::Value;

use super::forwarding::forwarding_to;
use crate::support::{Launch, Mock, address_record, answer, assert_has, eventually};

#[test]
fn metrics_have_the_names_and_labels_of_coredns() {
    let upstream = Mock::constant(1);
    let agent = forwarding_to(&[&upstream], "");
    for question in [
        "cart.shop.svc A",
        "ghost.shop.svc AAAA",
        "www.example. A",
        "www.example. A",
    ] {
        agent.ask(question);
    }
    eventually("all are counted", || {
        agent.find_metric("nodens_dns_requests_total") == Some(4)
    });
    let server = format!("server=\"dns://{}\"", agent.address);
    let to = format!("to=\"{}\"", upstream.address);
    for (selector, want) in [
        (
            format!(
                "dns_requests_total {server} zone=\"cluster.local.\" proto=\"udp\" family=\"1\" type=\"AAAA\""
            ),
            1,
        ),
        ("dns_responses_total rcode=\"NOERROR\"".to_owned(), 3),
        ("dns_responses_total rcode=\"NXDOMAIN\"".to_owned(), 1),
        (
            "dns_request_duration_seconds_count zone=\".\"".to_owned(),
            2,
        ),
        ("dns_response_size_bytes_count".to_owned(), 4),
        ("cache_hits_total type=\"success\"".to_owned(), 1),
        ("cache_requests_total".to_owned(), 2),
        ("cache_entries type=\"success\"".to_owned(), 1),
        (
            format!(
                "proxy_request_duration_seconds_count proxy_name=\"forward\" {to} rcode=\"NOERROR\""
            ),
            1,
        ),
        ("index_objects kind=\"service\"".to_owned(), 1),
        ("build_info".to_owned(), 1),
    ] {
        assert_eq!(
            agent.metric(&format!("nodens_{selector}")),
            want,
            "{selector}"
        );
    }
    assert!(agent.metric("process_resident_memory_bytes") > 1 << 20);
    assert_has(
        &agent.http("/metrics").1,
        &[
            "process_cpu_seconds_total ",
            "le=\"0.00025\"",
            "dns_request_duration_seconds_bucket{le=\"+Inf\"",
            "# EOF",
        ],
    );
    assert_eq!([agent.http("/livez").0, agent.http("/other").0], [200, 404]);
}

#[test]
fn start_up_says_what_is_served_where_and_forwarded_to_whom() {
    let upstream = Mock::constant(1);
    let agent = forwarding_to(&[&upstream], "--log-format json");
    assert!(
        agent
            .log()
            .lines()
            .all(|line| serde_json::from_str::<Value>(line).unwrap()["message"].is_string())
    );
    assert_has(
        &agent.log(),
        &[
            "cluster.local.",
            "cluster.yaml",
            &agent.address.to_string(),
            &upstream.address.to_string(),
        ],
    );
}

#[test]
fn sigterm_lets_a_waiting_query_finish() {
    let upstream = Mock::new(|request| {
        if !request.is_probe() {
            std::thread::sleep(std::time::Duration::from_millis(500));
        }
        Some(answer(
            request,
            [address_record(request, 60, [192, 0, 2, 1])],
        ))
    });
    let mut agent = forwarding_to(&[&upstream], "");
    let client = *agent;
    let _idle = agent.connect().unwrap();
    let asking = std::thread::spawn(move || client.ask("www.example. A"));
    eventually("it is in flight", || upstream.count() > 0);
    agent.signal(Signal::SIGTERM);
    assert_eq!(asking.join().unwrap(), "A 192.0.2.1");
    assert!(agent.wait().success());
    assert!(!agent.log().contains("WARN"), "{}", agent.log());
}

#[test]
fn a_taken_port_or_a_bad_value_stops_start_up_with_the_reason() {
    let launch = Launch::new().objects("");
    let _taken = TcpListener::bind(launch.address).unwrap();
    let address = launch.address;
    assert_has(
        &launch.refusal(),
        &[&format!(
            "cannot listen on {address}: Address already in use"
        )],
    );
    assert_has(
        &Launch::new()
            .objects("")
            .flags("--upstream dns.example")
            .refusal(),
        &["is not an IP address"],
    );
    assert_has(
        &Launch::new().flags("--kubeconfig absent").refusal(),
        &["cannot use the kubeconfig", "absent"],
    );
}
