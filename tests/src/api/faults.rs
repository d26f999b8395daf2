//! An API server that goes away, goes silent, or forgets.

use hickory_proto::op::ResponseCode;

use crate::support::{
    Agent, ControlPlane, Fault, Launch, Mock, Proxy, Shared, address_record, answer, assert_has,
    cluster_ip, deny, eventually, headless, query, slice,
};

const OLD: (&str, &str) = ("old.shop.svc A", "A 10.96.0.5");

fn watching(flags: &str) -> (Shared, Proxy, Agent) {
    let plane = ControlPlane::shared();
    plane.apply(&cluster_ip("old", "10.96.0.5"));
    let proxy = Proxy::new(&plane);
    let agent = Launch::new()
        .flag("--kubeconfig", &proxy.kubeconfig)
        .flags(flags)
        .start();
    eventually("all three are watched", || {
        agent.find_metric("nodens_kubernetes_rest_client_requests_total verb=\"watch\"") >= Some(3)
    });
    (plane, proxy, agent)
}

/// Replaces the Service `old` with `new`, unseen: the last snapshot must serve.
fn change_behind_its_back(plane: &ControlPlane, agent: &Agent) {
    plane.kubectl("-n shop delete service old", "");
    plane.apply(&cluster_ip("new", "10.96.0.6"));
    agent.expect(&[OLD, ("new.shop.svc A", "NXDOMAIN")]);
    assert_eq!(agent.http("/readyz").0, 200);
}

fn catches_up(agent: &Agent) {
    agent.await_answer("new.shop.svc A", "A 10.96.0.6");
    agent.expect(&[
        ("old.shop.svc A", "NXDOMAIN"),
        ("6.0.96.10.in-addr.arpa. PTR", "PTR new.shop.svc"),
    ]);
}

fn lists(agent: &Agent) -> u64 {
    agent.metric("nodens_kubernetes_lists_total resource=\"services\"")
}

#[test]
#[ignore = "needs Kubernetes; scripts/test runs it"]
fn a_cut_watch_resumes_without_a_relist() {
    let (plane, proxy, agent) = watching("");
    proxy.set(Fault::Cut);
    change_behind_its_back(&plane, &agent);
    proxy.set(Fault::None);
    catches_up(&agent);
    assert_eq!(lists(&agent), 1);
    assert!(
        proxy
            .requests()
            .iter()
            .any(|line| line.starts_with("GET /api/v1/namespaces/default/services?"))
    );
    assert!(
        proxy
            .requests()
            .contains(&"GET /api/v1/services?resourceVersion=0 HTTP/1.1".to_owned())
    );
}

/// coredns/coredns#3879
#[test]
#[ignore = "needs Kubernetes; scripts/test runs it"]
fn a_relist_after_410_finds_the_deletion() {
    let (plane, proxy, agent) = watching("");
    proxy.set(Fault::Cut);
    change_behind_its_back(&plane, &agent);
    proxy.set(Fault::Watches("410 Gone"));
    catches_up(&agent);
    assert_eq!(lists(&agent), 2);
    let relist = |line: &String| {
        line.starts_with("GET /api/v1/services?resourceVersion=") && line.contains("NotOlderThan")
    };
    assert!(proxy.requests().iter().any(relist));
}

/// lf-edge/eve#6113
#[test]
#[ignore = "needs Kubernetes; scripts/test runs it"]
fn silence_ends_in_a_reconnect_and_shows_in_a_metric() {
    let (plane, proxy, agent) = watching("--watch-timeout 2s");
    proxy.set(Fault::Silent);
    change_behind_its_back(&plane, &agent);
    eventually("silence is noticed", || {
        agent.find_metric(
            "nodens_kubernetes_watch_failures_total reason=\"silent\" resource=\"services\"",
        ) > Some(0)
    });
    assert!(agent.metric("nodens_kubernetes_watch_age_seconds resource=\"services\"") >= 2);
    proxy.set(Fault::None);
    catches_up(&agent);
}

#[test]
#[ignore = "needs Kubernetes; scripts/test runs it"]
fn a_server_restored_from_a_backup_is_listed_again() {
    let (plane, proxy, agent) = watching("");
    // The agent's version must be well past where the new store starts.
    plane.apply(
        &(0..150)
            .map(|n| headless(&format!("s{n}")))
            .collect::<String>(),
    );
    eventually("it has them", || {
        agent.metric("nodens_index_objects kind=\"service\"") == 152
    });
    let restored = ControlPlane::start();
    restored.apply(&cluster_ip("new", "10.96.0.6"));
    proxy.set(Fault::Cut);
    proxy.lead_to(&restored);
    proxy.set(Fault::None);
    catches_up(&agent);
}

#[test]
#[ignore = "needs Kubernetes; scripts/test runs it"]
fn before_the_first_list_the_clusters_dns_is_asked_and_never_hides_the_zone() {
    let plane = ControlPlane::shared();
    plane.apply(&cluster_ip("old", "10.96.0.5"));
    let proxy = Proxy::new(&plane);
    let cluster_dns = Mock::constant(7);
    let upstream = Mock::constant(1);
    proxy.set(Fault::Cut);
    let launch = Launch::new()
        .flag("--kubeconfig", &proxy.kubeconfig)
        .flag("--cluster-dns", cluster_dns.address.to_string());
    let agent = launch.upstream(upstream.address).flags("--ttl 40").spawn();
    eventually("it listens", || {
        agent.http("/readyz").1.contains("cannot list")
    });
    agent.expect(&[
        (OLD.0, "A 192.0.2.7"),
        ("5.0.96.10.in-addr.arpa. A", "A 192.0.2.7"),
        ("www.example. A", "A 192.0.2.1"),
    ]);
    assert!(agent.udp(&query(OLD.0)).answers[0].ttl <= 40);
    assert_eq!((cluster_dns.count(), upstream.count()), (2, 1));

    proxy.set(Fault::None);
    eventually("it is ready", || agent.http("/readyz").0 == 200);
    agent.expect(&[OLD]);
}

#[test]
#[ignore = "needs Kubernetes; scripts/test runs it"]
fn after_max_stale_the_clusters_dns_comes_first_but_not_for_pod_names_nor_when_it_fails() {
    let cluster_dns = Mock::new(|request| {
        Some(match request.name().split('.').next().unwrap() {
            "new" | "old" => answer(request, [address_record(request, 30, [192, 0, 2, 7])]),
            "db" => deny(request, ResponseCode::ServFail),
            _ => deny(request, ResponseCode::NXDomain),
        })
    });
    let (plane, proxy, agent) = watching(&format!(
        "--max-stale 1s --cluster-dns {}",
        cluster_dns.address
    ));
    plane.apply(
        &[
            cluster_ip("gone", "10.96.0.8"),
            headless("db"),
            slice("db", 1, ["10.1.0.1 targetRef: {kind: Pod, name: db-x}"]),
        ]
        .concat(),
    );
    agent.await_answer("db-x.db.shop.svc A", "A 10.1.0.1");
    agent.await_answer("gone.shop.svc A", "A 10.96.0.8");
    assert_eq!(cluster_dns.count(), 0);

    proxy.set(Fault::Cut);
    eventually("it is cut off", || {
        agent.metric("nodens_index_cut_off") == 1
    });
    agent.expect(&[
        (OLD.0, "A 192.0.2.7"),
        ("new.shop.svc A", "A 192.0.2.7"),
        ("gone.shop.svc A", "NXDOMAIN"),
        ("db.shop.svc A", "A 10.1.0.1"),
        ("db-x.db.shop.svc A", "A 10.1.0.1"),
    ]);
    let says_stale = |question| {
        let mut message = query(question);
        message.edns.get_or_insert_default();
        let reply = agent.raw(&message.to_vec().unwrap()).unwrap();
        // The code for a stale answer, and the start of its text.
        String::from_utf8_lossy(&reply).contains("\0\x03nodens: no contact with the API")
    };
    assert!(says_stale("db.shop.svc A") && says_stale("db-x.db.shop.svc A") && !says_stale(OLD.0));
    proxy.set(Fault::None);
    eventually("it is back", || agent.metric("nodens_index_cut_off") == 0);
    agent.expect(&[OLD]);
    assert!(!says_stale("db-x.db.shop.svc A"));
}

#[test]
#[ignore = "needs Kubernetes; scripts/test runs it"]
fn the_first_list_waits_for_its_turn_while_the_clusters_dns_answers() {
    let plane = ControlPlane::shared();
    let proxy = Proxy::new(&plane);
    let cluster_dns = Mock::constant(7);
    let launch = |spread: &str| {
        let flags = format!(
            "--list-spread {spread} --cluster-dns {}",
            cluster_dns.address
        );
        Launch::new()
            .flag("--kubeconfig", &proxy.kubeconfig)
            .flags(&flags)
    };
    let waiting = launch("50years").spawn();
    waiting.await_log("serving DNS");
    waiting.expect(&[(OLD.0, "A 192.0.2.7")]);
    launch("1s").start().expect(&[(OLD.0, "NXDOMAIN")]);
    assert_eq!(
        proxy
            .requests()
            .iter()
            .filter(|line| line.contains("services?resourceVersion=0"))
            .count(),
        1
    );
    assert_has(
        &waiting.http("/readyz").1,
        &["the first full list", "for list-spread"],
    );
}

#[test]
#[ignore = "needs Kubernetes; scripts/test runs it"]
fn an_agent_that_is_restarted_in_its_pod_does_not_wait() {
    let plane = ControlPlane::shared();
    let launch = Launch::new();
    drop(std::os::unix::net::UnixListener::bind(launch.dir.path().join("socket")).unwrap());
    let agent = launch
        .flag("--kubeconfig", plane.kubeconfig())
        .flags("--list-spread 50years")
        .start();
    agent.expect(&[("kubernetes.default.svc A", "A 10.96.0.1")]);
}
