//! An agent that follows a Corefile. A mock has CoreDNS's place, to show who is asked and to inject
//! faults. `tools::differential` has the real one.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use hickory_proto::op::ResponseCode;
use hickory_proto::rr::RData;
use hickory_proto::rr::rdata::CNAME;

use crate::support::{
    Agent, Launch, Mock, address_record, answer, assert_has, cluster_ip, deny, eventually, query,
};

const CART: (&str, &str) = ("cart.shop.svc A", "A 10.96.0.5");
const BY_NODE: &str = "A 192.0.2.1";
const BY_COREDNS: &str = "A 192.0.2.2";
const STUB: &str = "corp.test {\n forward . 192.0.2.53\n}\n";

/// As kubeadm's, with more lines for `kubernetes` and for the block. A semicolon ends a line.
fn corefile(options: &str, plugins: &str) -> String {
    let reverse = "in-addr.arpa ip6.arpa";
    format!(
        ".:53 {{; kubernetes cluster.local {reverse} {{; fallthrough {reverse}; {options}; }}; {plugins}; forward . /etc/resolv.conf; }}; "
    )
    .replace("; ", "\n")
}

struct Servers {
    node: Mock,
    coredns: Mock,
}

impl Servers {
    fn new() -> Self {
        Self::with(Mock::constant(2))
    }

    fn with(coredns: Mock) -> Self {
        let node = Mock::constant(1);
        Self { node, coredns }
    }

    fn launch(&self) -> Launch {
        Launch::new()
            .objects(&cluster_ip("cart", "10.96.0.5"))
            .file("conf", format!("nameserver {}", self.node.address))
            .flags("--resolv-conf conf --corefile dns/Corefile")
            .flag("--cluster-dns", self.coredns.address.to_string())
    }

    fn start(&self, corefile: &str) -> Agent {
        self.launch().file("dns/Corefile", corefile).start()
    }
}

fn ttl(agent: &Agent, question: &str) -> u32 {
    agent.udp(&query(question)).answers[0].ttl
}

#[test]
fn with_a_stock_corefile_coredns_is_never_asked_and_its_options_are_the_defaults() {
    let servers = Servers::new();
    let text = corefile(
        "ttl 20",
        "cache 30 {; disable success fresh.test cluster.local; }",
    );
    let agent = servers.start(&text);
    agent.expect(&[
        CART,
        ("ghost.shop.svc A", "NXDOMAIN"),
        ("10-0-0-1.shop.pod A", "NXDOMAIN"),
    ]);
    let ttls = |agent| [CART.0, "a.test. A", "a.fresh.test. A"].map(|name| ttl(agent, name));
    assert_eq!(ttls(&agent), [20, 30, 0]);
    assert_eq!(servers.coredns.count(), 0);

    let launch = servers.launch().file("dns/Corefile", &text);
    let own = launch.flags("--ttl 7 --min-ttl 100").start();
    assert_eq!(ttls(&own), [7, 100, 100]);
}

#[test]
fn an_edit_applies_at_once_and_a_broken_one_leaves_the_last_good_one() {
    let servers = Servers::new();
    let text = corefile("", "errors") + "import custom/*.server\n";
    let launch = servers.launch().flags("--supervise");
    let agent = launch
        .file("dns/Corefile", &text)
        .file("dns/custom/none", "")
        .start();
    agent.expect(&[("db.corp.test. A", BY_NODE); 4]);
    agent.rewrite("dns/custom/corp.server", STUB);
    agent.expect(&[("db.corp.test. A", BY_COREDNS); 4]);
    assert_eq!(
        (ttl(&agent, "www.corp.test. A"), servers.coredns.count()),
        (30, 2)
    );
    assert_has(
        &agent.command("explain db.corp.test.").1,
        &["line 2 of custom/corp.server has `forward . 192.0.2.53`"],
    );

    agent.rewrite("dns/Corefile", &text.replace("errors", "errors {"));
    agent.await_log("the last good one stays: dns/Corefile: line 1: this block is never closed");
    agent.expect(&[("db.corp.test. A", BY_COREDNS), ("a.test. A", BY_NODE)]);
    assert_eq!(
        (agent.metric("nodens_reload_ok"), servers.coredns.count()),
        (0, 2)
    );

    agent.rewrite("dns/Corefile", &text.replace("errors", "log"));
    agent.expect(&[("db.corp.test. A", BY_COREDNS)]);
    assert_eq!(
        (agent.metric("nodens_reload_ok"), servers.coredns.count()),
        (1, 3)
    );
    fs::remove_file(agent.dir.path().join("dns/custom/corp.server")).unwrap();
    agent.await_answer("db.corp.test. A", BY_NODE);
}

#[test]
fn a_refusal_from_coredns_ends_an_old_answer_and_its_silence_does_not() {
    let has_reloaded = Arc::new(AtomicBool::new(false));
    let flag = Arc::clone(&has_reloaded);
    let servers = Servers::with(Mock::new(move |request| match request.name().as_str() {
        "gone.corp.test." if flag.load(Relaxed) => Some(deny(request, ResponseCode::Refused)),
        "kept.corp.test." if flag.load(Relaxed) => None,
        _ => Some(answer(
            request,
            [address_record(request, 1, [192, 0, 2, 2])],
        )),
    }));
    let agent = servers.start(&(corefile("", "errors") + STUB));
    agent.expect(&[
        ("kept.corp.test. A", BY_COREDNS),
        ("gone.corp.test. A", BY_COREDNS),
    ]);
    has_reloaded.store(true, Relaxed);
    agent.await_answer("gone.corp.test. A", "REFUSED");
    agent.expect(&[
        ("kept.corp.test. A", BY_COREDNS),
        ("gone.corp.test. A", "REFUSED"),
    ]);
}

#[test]
fn with_no_corefile_to_read_outside_names_go_to_the_clusters_dns() {
    let servers = Servers::new();
    for launch in [servers.launch(), servers.launch().file("dns/Corefile", "{")] {
        let agent = launch.start();
        agent.expect(&[
            CART,
            ("a.test. A", BY_COREDNS),
            ("ghost.shop.svc A", BY_COREDNS),
        ]);
    }
    let agent = servers.launch().upstream(servers.node.address).start();
    agent.expect(&[("a.test. A", BY_NODE), ("ghost.shop.svc A", "NXDOMAIN")]);
}

#[test]
fn the_operators_own_rules_come_first() {
    let servers = Servers::new();
    let settings = format!(
        "routes: {{corp.test: '{}'}}\nhosts: {{a.test: 192.0.2.9}}\nnamespaces: [blog]",
        servers.node.address
    );
    let launch = servers.launch().config(&settings);
    let agent = launch
        .file("dns/Corefile", corefile("", "novel") + STUB)
        .start();
    agent.expect(&[
        ("db.corp.test. A", BY_NODE),
        ("a.test. A", "A 192.0.2.9"),
        ("b.test. A", BY_COREDNS),
        (CART.0, "NXDOMAIN"),
    ]);
}

#[test]
fn an_acl_judges_each_client_before_any_cache() {
    let servers = Servers::new();
    let acl = "acl {; block net 127.0.0.2; drop net 127.0.0.3; }";
    let agent = servers.start(&corefile("", acl));
    let from = |last| agent.from([127, 0, 0, last].into());
    for question in [CART, ("a.test. A", BY_NODE)] {
        from(4).expect(&[question; 6]);
        from(2).expect(&[(question.0, "REFUSED")]);
    }
    let dropped = from(3).socket();
    dropped.send(&query(CART.0).to_vec().unwrap()).unwrap();
    eventually("it is dropped", || {
        agent.metric("nodens_dns_dropped_total reason=\"acl_drops\"") == 1
    });
    dropped
        .set_read_timeout(Some(Duration::from_millis(100)))
        .unwrap();
    assert!(dropped.recv(&mut [0; 512]).is_err());
    assert_has(
        &agent.command("explain a.test.").1,
        &["has `acl`, which may stop some clients"],
    );
}

#[test]
fn no_cname_that_coredns_follows_for_the_node_leads_a_client_past_an_acl() {
    let servers = Servers::with(Mock::new(|request| {
        let mut records = [0, 1].map(|_| address_record(request, 60, [192, 0, 2, 2]));
        records[1].name = "db.secret.test.".parse().unwrap();
        records[0].data = RData::CNAME(CNAME(records[1].name.clone()));
        Some(answer(request, records))
    }));
    let plugins = "acl secret.test {; block net 127.0.0.2; }; rewrite name a.test alias.shop.svc.cluster.local";
    let launch = servers.launch().config("routes: {local: nxdomain}");
    let plugins = format!("{plugins}; rewrite name old.cluster.local a.test");
    let agent = launch.file("dns/Corefile", corefile("", &plugins)).start();
    for question in ["a.test. A", "old A"] {
        agent.expect(&[(question, "A 192.0.2.2, CNAME db.secret.test."); 5]);
        let blocked = agent.from([127, 0, 0, 2].into());
        blocked.expect(&[(question, "CNAME db.secret.test.")]);
    }
}

#[test]
fn a_corefile_that_hides_the_api_or_refuses_the_node_is_no_wrong_domain() {
    for code in [ResponseCode::NXDomain, ResponseCode::Refused] {
        let servers = Servers::with(Mock::new(move |request| {
            let is_known =
                code == ResponseCode::NXDomain && request.name().starts_with("dns-version");
            Some(deny(
                request,
                if is_known {
                    ResponseCode::NoError
                } else {
                    code
                },
            ))
        }));
        let text = corefile("namespaces shop", "acl {; block net 127.0.0.9; }");
        let launch = servers.launch().flags("--check-cluster-domain on");
        launch.file("dns/Corefile", text).start().expect(&[CART]);
    }
}

#[test]
fn an_agent_that_cannot_keep_a_rule_is_not_ready_and_says_why() {
    let servers = Servers::with(Mock::new(|request| {
        Some(deny(request, ResponseCode::Refused))
    }));
    let agent = servers.start(&corefile("", "errors"));
    for (plugins, why) in [
        (
            "view inner {; expr true; }",
            "line 6 of the Corefile has `view inner`",
        ),
        (
            "acl {; block net 127.0.0.1; }; rewrite name a.test b.test",
            "CoreDNS refuses this node",
        ),
    ] {
        agent.rewrite("dns/Corefile", &corefile("", plugins));
        eventually(why, || agent.http("/readyz").1.contains(why));
    }
    agent.rewrite("dns/Corefile", &corefile("", "errors"));
    eventually("it is ready", || agent.http("/readyz").0 == 200);
}

#[test]
fn only_the_clusters_dns_may_answer_under_another_name() {
    let renaming = || {
        Mock::new(|request| {
            let mut record = address_record(request, 5, [192, 0, 2, 2]);
            record.name = "new.test.".parse().unwrap();
            Some(answer(request, [record]))
        })
    };
    let servers = Servers {
        node: renaming(),
        coredns: renaming(),
    };
    let launch = servers
        .launch()
        .config("routes: {routed.test: cluster-dns}");
    let agent = launch
        .file("dns/Corefile", corefile("", "errors") + STUB)
        .start();
    agent.expect(&[
        ("db.corp.test. A", BY_COREDNS),
        ("routed.test. A", BY_COREDNS),
    ]);
    assert_eq!(agent.udp(&query("a.test. A")).answers, []);
}
