//! The same Corefiles on a real CoreDNS and on nodens: those of `tests/corefiles/cases.yaml`, and random ones.
//!
//! The two copies differ in one word. CoreDNS has an upstream's address in place of /etc/resolv.conf, and the agent
//! has that address in its `--resolv-conf`.

use std::collections::BTreeSet;
use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;

use hickory_proto::op::{Message, ResponseCode};
use hickory_proto::rr::rdata::{PTR, TXT};
use hickory_proto::rr::{Name, RData, Record, RecordType};
use nix::sys::signal::Signal;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree as _;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::tool;
use crate::support::{
    Agent, Client, ControlPlane, Launch, Mock, Server, Shared, answer, deny, eventually, loopback,
    property_runner, query, repo,
};

const CLUSTER: &str = "kubernetes cluster.local in-addr.arpa ip6.arpa {
  pods insecure
  fallthrough in-addr.arpa ip6.arpa
}";

/// Its addresses tell which upstream was asked, and for which name.
fn upstream(number: u8) -> Mock {
    Mock::new(move |request| {
        let name = request.name().to_lowercase();
        let hash = (name.bytes()).fold(0_u16, |hash, byte| hash.wrapping_mul(31) ^ u16::from(byte));
        let [high, low] = hash.to_be_bytes();
        let asked = &request.message.queries[0];
        let data = match asked.query_type {
            _ if name.starts_with("missing") => return Some(deny(request, ResponseCode::NXDomain)),
            RecordType::A => RData::A(Ipv4Addr::new(100, number, high, low).into()),
            RecordType::AAAA if !name.starts_with("v4") => {
                RData::AAAA(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, number.into(), hash).into())
            }
            RecordType::PTR => RData::PTR(PTR(format!("from-{number}.test.").parse().unwrap())),
            RecordType::TXT => RData::TXT(TXT::try_new([[b'0' + number]].into_iter()).unwrap()),
            _ => return Some(deny(request, ResponseCode::NoError)),
        };
        let record = Record::from_rdata(asked.name.clone(), 60, data);
        Some(answer(request, [record]))
    })
}

fn message(question: &str) -> Message {
    let (name, qtype) = question.split_once(' ').unwrap();
    match name.parse::<IpAddr>() {
        Ok(address) => query(&format!("{} {qtype}", Name::from(address))),
        Err(_) => query(question),
    }
}

/// The code and the data of the answer section.
fn outcome(client: Client, question: &str) -> String {
    let Ok(packet) = client.raw(&message(question).to_vec().unwrap()) else {
        return "no reply".to_owned();
    };
    let reply = Message::from_vec(&packet).unwrap();
    let data = reply.answers.iter().map(|record| match &record.data {
        RData::SRV(srv) => format!("SRV {} {}", srv.port, srv.target),
        data => format!("{} {data}", record.record_type()),
    });
    let data: BTreeSet<_> = data.map(|text| text.to_lowercase()).collect();
    // As docs/records.md says, an ExternalName Service has its target's code. CoreDNS says NOERROR.
    let is_external_name = question.starts_with("billing") && !data.is_empty();
    let code = (!is_external_name).then_some(reply.metadata.response_code);
    format!("{code:?} {data:?}")
}

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    let items = list.as_array().into_iter().flatten();
    items.map(|item| item.as_str().unwrap())
}

/// The two clients. The agent asks CoreDNS from 127.0.0.1.
const ALICE: Ipv4Addr = Ipv4Addr::new(127, 0, 1, 1);
const BOB: Ipv4Addr = Ipv4Addr::new(127, 0, 2, 1);

struct Bench {
    plane: Shared,
    /// The node's resolver, `FIRST` and `SECOND`.
    upstreams: [Mock; 3],
    /// CoreDNS's.
    address: SocketAddr,
    all: Value,
}

impl Bench {
    fn new() -> Self {
        let read = |name| fs::read_to_string(repo("tests/corefiles").join(name)).unwrap();
        let plane = ControlPlane::shared();
        plane.apply(&read("cluster.yaml"));
        for (object, status) in [
            (
                "pod/lone",
                r#"{"podIP":"10.244.3.3","podIPs":[{"ip":"10.244.3.3"}]}"#,
            ),
            (
                "service/gateway",
                r#"{"loadBalancer":{"ingress":[{"ip":"203.0.113.12"}]}}"#,
            ),
        ] {
            let patch = format!("-n shop patch {object} --subresource=status --type=merge -p");
            plane.kubectl(&format!("{patch} {{\"status\":{status}}}"), "");
        }
        Self {
            plane,
            upstreams: [0, 1, 2].map(upstream),
            address: loopback(1054),
            all: serde_saphyr::from_str(&read("cases.yaml")).unwrap(),
        }
    }

    /// Writes the Corefile and the files beside it, with what a pod would give CoreDNS: an address and the API server.
    fn write(&self, case: &Value, folder: &Path, resolv_conf: &str) {
        let line = |line: &str| {
            if line.ends_with(":53 {") {
                let keys = line.replace(":53 ", ":1054 ");
                format!("{keys}\nbind {}\n", self.address.ip())
            } else if line.trim().starts_with("kubernetes") {
                format!(
                    "{line}\nkubeconfig {} test\n",
                    self.plane.kubeconfig().display()
                )
            } else {
                format!("{line}\n")
            }
        };
        let _ = fs::remove_dir_all(folder.join("custom"));
        fs::create_dir_all(folder.join("custom")).unwrap();
        let others = case["files"].as_object().into_iter().flatten();
        let others = others.map(|(name, text)| (name.as_str(), text));
        for (name, text) in others.chain([("Corefile", &case["corefile"])]) {
            let text = (text.as_str().unwrap().replace("CLUSTER", CLUSTER))
                .replace("FIRST", &self.upstreams[1].address.to_string())
                .replace("SECOND", &self.upstreams[2].address.to_string())
                .replace("ALICE", &ALICE.to_string())
                .replace("BOB", &BOB.to_string())
                .replace("/etc/resolv.conf", resolv_conf);
            fs::write(
                folder.join(name),
                text.lines().map(line).collect::<String>(),
            )
            .unwrap();
        }
    }

    fn coredns(&self, case: &Value) -> Server {
        let dir = TempDir::new().unwrap();
        self.write(case, dir.path(), &self.upstreams[0].address.to_string());
        Server::start(self.address, dir, "coredns")
    }

    fn launch(&self) -> Launch {
        Launch::new()
            .flag("--kubeconfig", self.plane.kubeconfig())
            .file("conf", format!("nameserver {}", self.upstreams[0].address))
            .flags("--resolv-conf conf")
    }

    /// Each is asked twice, so that one client meets what the other has left in the caches.
    fn differences(&self, agent: &Agent, clients: &[Ipv4Addr]) -> Vec<String> {
        let mut differences = Vec::new();
        for question in texts(&self.all["questions"]) {
            for &client in clients {
                let ask = |server| outcome(Client::new(server).from(client.into()), question);
                let theirs = ask(self.address);
                let ours = [ask(agent.address), ask(agent.address)];
                if ours.iter().any(|ours| *ours != theirs) {
                    differences.push(format!(
                        "{question} from {client}: CoreDNS {theirs}, nodens {ours:?}"
                    ));
                }
            }
        }
        differences
    }

    /// One agent follows all the cases in turn, as edits of its Corefile.
    fn follow<'a>(&self, cases: impl Iterator<Item = &'a Value>) {
        let launch = self.launch().flags("--supervise --corefile dns/Corefile");
        let agent = launch
            .flag("--cluster-dns", self.address.to_string())
            .start();
        let reloads = || agent.metric("nodens_reload_succeeded_total");
        let mut failures = Vec::new();
        for (number, case) in cases.enumerate() {
            let _coredns = self.coredns(case);
            // As the kubelet does it.
            let dir = agent.dir.path();
            self.write(case, &dir.join(number.to_string()), "/etc/resolv.conf");
            std::os::unix::fs::symlink(number.to_string(), dir.join("new")).unwrap();
            let before = reloads();
            fs::rename(dir.join("new"), dir.join("dns")).unwrap();
            agent.signal(Signal::SIGHUP);
            eventually("the edit is in force", || reloads() > before);
            assert_eq!(agent.metric("nodens_reload_ok"), 1, "{case:#}");
            let differences = self.differences(&agent, &[ALICE, BOB]);
            if !differences.is_empty() {
                let corefile = case["corefile"].as_str().unwrap();
                failures.push(format!(
                    "{corefile}{}\n  {}",
                    case["files"],
                    differences.join("\n  ")
                ));
            }
        }
        assert!(failures.is_empty(), "{}", failures.join("\n\n"));
    }
}

#[test]
#[ignore = "needs Kubernetes and CoreDNS; scripts/test runs it"]
fn over_one_api_server_an_agent_follows_each_case_as_coredns_does() {
    let bench = Bench::new();
    bench.follow(bench.all["cases"].as_object().unwrap().values());
}

/// A semicolon ends a line. Each list has the forms of a plugin that a block may have once.
const ONCE: [&[&str]; 7] = [
    &["", "cache 30", "cache 5 ZONE"],
    &[
        "",
        "",
        "forward . FIRST",
        "forward ZONE SECOND",
        "forward . /etc/resolv.conf { except ZONE }",
    ],
    &["", "", "", "file db ZONE"],
    &["", "", "", "k8s_external edge.test"],
    &[
        "",
        "",
        "hosts names { fallthrough }",
        "hosts { 192.0.2.9 www.ZONE web.shop.svc.cluster.local; fallthrough }",
        "hosts absent ZONE { 192.0.2.9 db.ZONE }",
        "hosts names { fallthrough ZONE cluster.local }",
    ],
    &[
        "",
        "",
        "acl ZONE { block }",
        "acl ZONE { block net BOB }",
        "acl { filter type AAAA net ALICE; block type TXT PTR }",
        "acl ZONE shop.svc.cluster.local { allow net ALICE 127.0.0.1; block }",
        "acl { allow type A net 127.0.2.0/24; block net BOB }",
    ],
    &["", "", "import custom/*.override"],
];

/// A `match` always has `fallthrough`, since CoreDNS 1.8.4 otherwise sends no reply for the other names.
const REPEATABLE: [&str; 16] = [
    "rewrite name www.ZONE posts.blog.svc.cluster.local",
    "rewrite name exact web.shop.svc.cluster.local www.vendor.test",
    "rewrite name prefix web posts",
    "rewrite name suffix .ZONE .vendor.test",
    "rewrite name suffix .ZONE .blog.svc.cluster.local answer auto",
    "rewrite name substring corp vendor",
    r"rewrite name regex ^(db|www)\.(.*)\.test\.$ {1}.vendor.test",
    r"rewrite stop { name regex (.*)\.apps\.test {1}.vendor.test; answer name (.*)\.vendor\.test {1}.apps.test }",
    "rewrite continue name prefix ghost missing",
    "rewrite ttl regex ^www 7",
    "template IN AAAA ZONE",
    "template ANY ANY ZONE { rcode NXDOMAIN }",
    "template IN A ZONE { answer \"{{ .Name }} 60 IN A 192.0.2.10\" }",
    "template IN A { match ^(db|ghost); answer \"other.test. 60 IN A 192.0.2.11\"; fallthrough }",
    "template IN ANY ZONE { match ^www; rcode REFUSED; fallthrough }",
    "template IN TXT { match (?i)^WWW; rcode SERVFAIL; fallthrough }",
];

const CLUSTERS: [&str; 7] = [
    "CLUSTER",
    "CLUSTER",
    "kubernetes cluster.local in-addr.arpa ip6.arpa {; namespaces shop; fallthrough }",
    "kubernetes cluster.local k8s.test in-addr.arpa {; pods insecure }",
    "kubernetes k8s.test cluster.local 10.244.0.0/16 {; fallthrough k8s.test }",
    "kubernetes cluster.local {; ignore empty_service; pods verified }",
    "kubernetes cluster.local in-addr.arpa {; noendpoints }",
];

const ZONES: [&str; 6] = [
    "corp.test",
    "lab.corp.test",
    "ads.test",
    "apps.test",
    "172.in-addr.arpa",
    "legacy.cluster.local",
];

fn random_case() -> impl Strategy<Value = Value> {
    let zoned = |texts: &'static [&str]| {
        (select(texts), select(&ZONES[..])).prop_map(|(text, zone)| text.replace("ZONE", zone))
    };
    let repeatable = move || prop::collection::vec(zoned(&REPEATABLE), 0..3);
    let plugins = move || {
        (ONCE.map(zoned), repeatable()).prop_map(|(once, more)| {
            let forward = if once[1].is_empty() {
                "forward . /etc/resolv.conf"
            } else {
                ""
            };
            format!("{}; {}; {forward}", once.join("; "), more.join("; "))
        })
    };
    let others = prop::collection::btree_map(select(&ZONES[..]), plugins(), 0..3);
    (select(&CLUSTERS[..]), plugins(), others, repeatable()).prop_map(|(cluster, root, others, imported)| {
        let lines = |text: String| text.replace("; ", "\n").replace(" { ", " {\n").replace(" }\n", "\n}\n");
        // An imported file's own imports would start at its folder.
        let mut blocks = (others.into_iter())
            .map(|(zone, plugins)| lines(format!("{zone}:53 {{; {plugins}; }}; ")).replace("import custom/", "import ../custom/"));
        let in_file = blocks.next().unwrap_or_default();
        let rest = blocks.collect::<String>().replace("../custom/", "custom/");
        json!({
            "corefile": lines(format!(".:53 {{; {cluster}; {root}; }}; import custom/*.server; ")) + &rest,
            "files": {
                "custom/more.server": in_file,
                "custom/rules.override": lines(imported.join("; ") + "; "),
                "names": "192.0.2.4 db.corp.test ghost.shop.svc.cluster.local\n2001:db8::77 web.apps.test",
                "db": "@ 60 SOA ns admin 1 1 1 1 60\n@ NS ns\nwww A 192.0.2.12\ndb CNAME www",
            },
        })
    })
}

#[test]
#[ignore = "needs Kubernetes and CoreDNS; scripts/test runs it"]
fn over_one_api_server_an_agent_follows_random_corefiles_as_coredns_does() {
    let mut runner = property_runner(40, 21);
    let cases =
        (0..runner.config().cases).map(|_| random_case().new_tree(&mut runner).unwrap().current());
    Bench::new().follow(cases.collect::<Vec<_>>().iter());
}

#[test]
#[ignore = "needs Kubernetes and CoreDNS; scripts/test runs it"]
fn over_one_api_server_a_translation_that_reports_nothing_answers_as_coredns_does() {
    let bench = Bench::new();
    let mut failures = Vec::new();
    let mut exact = 0;
    for (name, case) in bench.all["cases"].as_object().unwrap() {
        let dir = TempDir::new().unwrap();
        bench.write(case, dir.path(), "/etc/resolv.conf");
        let command = format!(
            "compare --corefile {}/Corefile -o json",
            dir.path().display()
        );
        let (status, report) = tool(&command, "");
        if status != 0 {
            assert_eq!(status, 1, "{name}");
            continue;
        }
        exact += 1;
        let mut report: Value = serde_json::from_str(&report).unwrap();
        let settings = report["corefile"]["settings"].as_object_mut().unwrap();
        let mut launch = bench.launch();
        // Only a translation that asks for it may lean on CoreDNS.
        if settings.remove("cluster-dns-service").is_some() {
            launch = launch.flag("--cluster-dns", bench.address.to_string());
        }
        let settings = json!(settings).to_string();
        let _coredns = bench.coredns(case);
        let differences = bench.differences(&launch.config(&settings).start(), &[ALICE]);
        if !differences.is_empty() {
            failures.push(format!(
                "{name}: {settings}\n  {}",
                differences.join("\n  ")
            ));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert!(exact >= 20, "{exact}");
}
