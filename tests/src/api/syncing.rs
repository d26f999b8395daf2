//! Names that only nodens knows, while its first list is held up. The cluster's DNS is a real CoreDNS.

use std::thread;
use std::time::{Duration, Instant};

use hickory_proto::op::ResponseCode;
use tempfile::TempDir;

use crate::support::{
    Agent, Client, ControlPlane, Fault, Launch, Mock, Proxy, Server, Shared, alias, assert_has,
    cluster_ip, deny, eventually, headless, loopback, query, slice, summary,
};

const POD: &str = "worker-x.db.shop.svc A";

/// CoreDNS says NXDOMAIN for each of these.
const ONLY_NODENS_KNOWS: [(&str, &str); 10] = [
    (POD, "A 10.1.0.1"),
    ("worker-x.db.shop.svc AAAA", "NODATA"),
    ("worker-x.db.shop.svc SRV", "SRV 7000 worker-x.db.shop.svc"),
    ("worker-y.portless.shop.svc AAAA", "AAAA fd00::1"),
    ("10-1-0-2.db.shop.svc A", "A 10.1.0.2"),
    ("10-1-0-3.shop.shop.svc A", "A 10.1.0.3"),
    ("10-9-9-9.shop.pod A", "A 10.9.9.9"),
    ("east.pin._zone.db.shop.svc A", "A 10.1.0.1"),
    ("east.pin._zone.idle.shop.svc A", "NODATA"),
    ("gate.shop.example.test. A", "A 203.0.113.1"),
];

struct Syncing {
    agent: Agent,
    proxy: Proxy,
    upstream: Mock,
    _coredns: Server,
    _plane: Shared,
}

fn objects() -> String {
    let pod = |address, name| format!("{address} targetRef: {{kind: Pod, name: {name}}}");
    [
        headless("db"),
        slice(
            "db",
            1,
            [
                pod("10.1.0.1 zone: east,", "worker-x"),
                "10.1.0.2 hostname: db-0".to_owned(),
            ],
        ),
        headless("portless"),
        slice("portless", 1, [pod("fd00::1", "worker-y")]).replace("{name: peer, port: 7000}", ""),
        alias("to-gate", "gate.shop.example.test"),
        alias("to-worker", "worker-x.db.shop.svc.cluster.local"),
        alias("to-db", "db-0.db.shop.svc.cluster.local"),
        headless("idle"),
        slice(
            "idle",
            1,
            [pod("10.1.0.4 conditions: {ready: false},", "worker-z")],
        ),
        // It has its namespace's name, so the search for `web.shop` passes beneath it.
        cluster_ip("shop", "10.96.0.5"),
        slice("shop", 1, ["10.1.0.3 hostname: front"]),
        cluster_ip("gate", "10.96.0.6").replace("ports:", "externalIPs: [203.0.113.1], ports:"),
    ]
    .concat()
}

fn coredns(plane: &ControlPlane) -> Server {
    let address = loopback(1054);
    let dir = TempDir::new().unwrap();
    // The template stands for an outside resolver, to which CoreDNS would forward other names.
    let corefile = format!(
        ".:1054 {{\nbind {}\nkubernetes cluster.local in-addr.arpa ip6.arpa {{\nkubeconfig {} test\npods verified\nttl 60\n}}\n\
         template ANY ANY example.test clusterset.local {{\nrcode NXDOMAIN\n\
         authority \". 60 IN SOA ns. admin. 1 1 1 1 60\"\n}}\n}}\n",
        address.ip(),
        plane.kubeconfig().display()
    );
    std::fs::write(dir.path().join("Corefile"), corefile).unwrap();
    let server = Server::start(address, dir, "coredns");
    Client::new(address).await_answer("db-0.db.shop.svc A", "A 10.1.0.2");
    for (question, _) in ONLY_NODENS_KNOWS {
        let answer = Client::new(address).ask(question);
        assert_eq!(answer, "NXDOMAIN", "{question}");
    }
    server
}

impl Syncing {
    fn start(flags: &str) -> Self {
        let plane = ControlPlane::shared();
        plane.apply(&objects());
        let coredns = coredns(&plane);
        let proxy = Proxy::new(&plane);
        proxy.set(Fault::Stalled);
        let upstream = Mock::new(|request| Some(deny(request, ResponseCode::NXDomain)));
        let agent = Launch::new()
            .flag("--kubeconfig", &proxy.kubeconfig)
            .flag("--cluster-dns", coredns.address.to_string())
            .upstream(upstream.address)
            .flags("--ttl 60 --zonal on --external-domain example.test")
            .flags(flags)
            .spawn();
        agent.await_log("serving DNS");
        Self {
            agent,
            proxy,
            upstream,
            _coredns: coredns,
            _plane: plane,
        }
    }

    /// Returns when that many queries are in flight, and none of them waits for CoreDNS.
    fn await_held(&self, count: usize) {
        eventually(&format!("{count} queries are held"), || {
            self.agent.metric("nodens_dns_requests_in_flight") == count as u64
                && self.agent.metric("nodens_forward_in_flight") == 0
        });
    }

    /// Asks each question over UDP and over TCP, all at once, and calls `meanwhile` when all are held.
    fn ask_all(&self, questions: &[&str], meanwhile: impl FnOnce()) -> Vec<[String; 2]> {
        let client = Client::new(self.agent.address);
        thread::scope(|scope| {
            let both = |question| {
                [Client::udp, Client::tcp]
                    .map(|send| scope.spawn(move || summary(&send(&client, &query(question)))))
            };
            let asking: Vec<_> = questions.iter().copied().map(both).collect();
            self.await_held(2 * questions.len());
            meanwhile();
            (asking.into_iter())
                .map(|pair| pair.map(|thread| thread.join().unwrap()))
                .collect()
        })
    }
}

#[test]
#[ignore = "needs Kubernetes and CoreDNS; scripts/test runs it"]
fn a_name_that_only_nodens_knows_is_answered_when_the_list_comes() {
    let syncing = Syncing::start("");
    let questions = ONLY_NODENS_KNOWS.map(|(question, _)| question);
    let answers = syncing.ask_all(&questions, || syncing.proxy.set(Fault::None));
    for ((question, want), answers) in ONLY_NODENS_KNOWS.into_iter().zip(answers) {
        assert_eq!(answers, [want; 2], "{question}");
    }
    assert_eq!(syncing.upstream.count(), 0);
}

#[test]
#[ignore = "needs Kubernetes and CoreDNS; scripts/test runs it"]
fn an_external_name_service_that_leads_to_such_a_name_is_held_too() {
    let syncing = Syncing::start("");
    let questions = ["to-gate.shop.svc A", "to-worker.shop.svc A"];
    let answers = syncing.ask_all(&questions, || syncing.proxy.set(Fault::None));
    let want = [
        ["A 203.0.113.1, CNAME gate.shop.example.test."; 2],
        ["A 10.1.0.1, CNAME worker-x.db.shop.svc"; 2],
    ];
    assert_eq!(answers, want);
}

#[test]
#[ignore = "needs Kubernetes and CoreDNS; scripts/test runs it"]
fn without_the_list_it_fails_before_the_client_gives_up_and_explain_says_why() {
    let syncing = Syncing::start("--multicluster clusterset.local");
    let questions = [
        POD,
        "db.shop.svc.clusterset.local. A",
        "7.0.2.10.in-addr.arpa. PTR",
    ];
    let started = Instant::now();
    let answers = syncing.ask_all(&questions, || {});
    assert!(started.elapsed() < Duration::from_secs(5));
    assert_eq!(answers, [["SERVFAIL"; 2]; 3]);
    assert_eq!(syncing.upstream.count(), 0);

    for name in [
        "worker-x.db.shop.svc.cluster.local.",
        "worker-x.db.shop --namespace shop",
    ] {
        let (status, said) = syncing.agent.command(&format!("explain {name}"));
        assert_has(&said, &["SERVFAIL", "is not synced", "waits up to 3 s"]);
        assert_eq!(status, 2, "{said}");
    }
}

/// The list never comes, so a query that was held would get SERVFAIL.
#[test]
#[ignore = "needs Kubernetes and CoreDNS; scripts/test runs it"]
fn misses_on_the_search_path_and_names_that_coredns_knows_are_not_held() {
    let syncing = Syncing::start("");
    syncing.agent.expect(&[
        ("db-0.db.shop.svc A", "A 10.1.0.2"),
        ("db-0.db.shop.svc AAAA", "NODATA"),
        ("gate.shop.svc AAAA", "NODATA"),
        ("to-db.shop.svc AAAA", "NODATA"),
        ("1.0.1.10.in-addr.arpa. PTR", "PTR 10-1-0-1.db.shop.svc"),
        ("7.0.2.10.in-addr.arpa. PTR", "NXDOMAIN"),
        ("nope.shop.svc A", "NXDOMAIN"),
        ("example.com.shop.svc A", "NXDOMAIN"),
        ("www.example.com.svc A", "NXDOMAIN"),
        ("www.example.db.shop.svc A", "NXDOMAIN"),
        ("web.shop.shop.svc A", "NXDOMAIN"),
        ("10-1-0-1.shop.pod.svc A", "NXDOMAIN"),
        ("worker-z.idle.shop.svc A", "NXDOMAIN"),
        ("example.com.example.test. A", "NXDOMAIN"),
    ]);
    syncing.proxy.set(Fault::None);
    syncing.agent.await_answer(POD, "A 10.1.0.1");
    (syncing.agent).expect(&[("worker-z.idle.shop.svc A", "NXDOMAIN")]);
}

#[test]
#[ignore = "needs Kubernetes and CoreDNS; scripts/test runs it"]
fn held_queries_count_against_the_clients_limit() {
    let syncing = Syncing::start("--max-in-flight-per-client 2");
    let client = Client::new(syncing.agent.address);
    // CoreDNS's answers are cached after this, so the query needs nothing but the list.
    let cached = query("worker-y.portless.shop.svc AAAA");
    assert_eq!(summary(&client.udp(&cached)), "SERVFAIL");
    syncing.await_held(0);
    thread::scope(|scope| {
        scope.spawn(|| client.udp(&query(POD)));
        scope.spawn(|| client.tcp(&query("10-1-0-2.db.shop.svc A")));
        syncing.await_held(2);
        assert_eq!(summary(&client.udp(&cached)), "REFUSED");
        assert_eq!(summary(&client.tcp(&cached)), "REFUSED");
        let neighbour = client.from([127, 0, 0, 2].into());
        neighbour.expect(&[("db-0.db.shop.svc A", "A 10.1.0.2")]);
    });
    syncing.await_held(0);
    client.expect(&[("db-0.db.shop.svc AAAA", "NODATA")]);
}
