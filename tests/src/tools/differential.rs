//! The Corefiles of `tests/corefiles/cases.yaml` on a real CoreDNS and, translated, on nodens.

use std::collections::BTreeSet;
use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::sync::Mutex;

use hickory_proto::op::{Message, ResponseCode};
use hickory_proto::rr::rdata::{PTR, TXT};
use hickory_proto::rr::{Name, RData, Record, RecordType};
use serde_json::Value;
use tempfile::TempDir;

use super::tool;
use crate::support::{
    Agent, Client, ControlPlane, Launch, Mock, Server, answer, deny, loopback, query, repo,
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
    let packet = client.raw(&message(question).to_vec().unwrap()).unwrap();
    let reply = Message::from_vec(&packet).unwrap();
    let data = reply.answers.iter().map(|record| match &record.data {
        RData::SRV(srv) => format!("SRV {} {}", srv.port, srv.target),
        data => format!("{} {data}", record.record_type()),
    });
    let data: BTreeSet<_> = data.map(|text| text.to_lowercase()).collect();
    format!("{:?} {data:?}", reply.metadata.response_code)
}

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    let items = list.as_array().into_iter().flatten();
    items.map(|item| item.as_str().unwrap())
}

/// IPv6 has one loopback address, so there a port has to be found.
fn free_ipv6_address() -> SocketAddr {
    let listener = TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).unwrap();
    listener.local_addr().unwrap()
}

struct Bench {
    kubeconfig: String,
    /// The node's resolver, `FIRST` and `SECOND`.
    upstreams: [Mock; 3],
}

impl Bench {
    /// Writes the Corefile and the files beside it, each passed through `edit`.
    fn folder(&self, case: &Value, edit: impl Fn(&str) -> String) -> TempDir {
        let dir = TempDir::new().unwrap();
        let others = case["files"].as_object().into_iter().flatten();
        let others = others.map(|(name, text)| (name.as_str(), text));
        for (name, text) in others.chain([("Corefile", &case["corefile"])]) {
            let text = (text.as_str().unwrap().replace("CLUSTER", CLUSTER))
                .replace("FIRST", &self.upstreams[1].address.to_string())
                .replace("SECOND", &self.upstreams[2].address.to_string());
            let path = dir.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, edit(&text)).unwrap();
        }
        dir
    }

    /// It is told what its pod would give it: an address, the API server and the node's resolver.
    fn coredns(&self, case: &Value, address: SocketAddr) -> Server {
        let edit = |line: &str| {
            let line = line.replace("/etc/resolv.conf", &self.upstreams[0].address.to_string());
            if line.ends_with(":53 {") {
                let keys = line.replace(":53 ", &format!(":{} ", address.port()));
                format!("{keys}\nbind {}\n", address.ip())
            } else if line.trim().starts_with("kubernetes") {
                format!("{line}\nkubeconfig {} test\n", self.kubeconfig)
            } else {
                format!("{line}\n")
            }
        };
        let dir = self.folder(case, |text| text.lines().map(edit).collect());
        Server::start(address, dir, "coredns")
    }

    fn nodens(&self, mut settings: Value, coredns: SocketAddr, more: Option<SocketAddr>) -> Agent {
        let mut launch = Launch::new().flag("--kubeconfig", &self.kubeconfig);
        let settings = settings.as_object_mut().unwrap();
        // Only a translation that asks for it may lean on CoreDNS.
        if settings.remove("cluster-dns-service").is_some() {
            launch = launch.flag("--cluster-dns", coredns.to_string());
        }
        if !settings.contains_key("upstream") {
            launch = launch.upstream(self.upstreams[0].address);
        }
        if let Some(address) = more {
            launch = launch.flag("--listen", address.to_string());
        }
        launch
            .config(&serde_json::to_string(settings).unwrap())
            .start()
    }

    /// What is not as the case says.
    fn faults(&self, case: &Value, questions: &[&str]) -> Vec<String> {
        let translation = translate(self.folder(case, str::to_owned).path());
        let mut faults = Vec::new();
        let reported = translation["bypassed"].as_array().unwrap().iter();
        let reported: Vec<_> = reported
            .map(|entry| entry["directive"].as_str().unwrap())
            .collect();
        let expected: Vec<_> = texts(&case["reported"]).collect();
        if !(reported.iter())
            .all(|directive| expected.iter().any(|start| directive.starts_with(start)))
            || !(expected.iter()).all(|start| {
                reported
                    .iter()
                    .any(|directive| directive.starts_with(start))
            })
        {
            faults.push(format!("reported: {}", translation["bypassed"]));
        }

        let over_ipv6 = case["ipv6"] == true;
        let address = if over_ipv6 {
            free_ipv6_address()
        } else {
            loopback(1054)
        };
        let _coredns = self.coredns(case, address);
        let more = over_ipv6.then(free_ipv6_address);
        let agent = self.nodens(translation["settings"].clone(), address, more);
        let clients = [address, more.unwrap_or(agent.address)].map(Client::new);
        let differs: Vec<_> = texts(&case["differs"]).collect();
        assert!(differs.is_empty() || !expected.is_empty());
        assert!(differs.iter().all(|question| questions.contains(question)));
        for question in questions {
            let [theirs, ours] = clients.map(|client| outcome(client, question));
            if (theirs != ours) != differs.contains(question) {
                faults.push(format!("{question}: CoreDNS {theirs}, nodens {ours}"));
            }
        }
        if !faults.is_empty() {
            faults.push(format!("settings: {}", translation["settings"]));
        }
        faults
    }
}

fn translate(folder: &Path) -> Value {
    let command = format!("compare --corefile {}/Corefile -o json", folder.display());
    let mut report: Value = serde_json::from_str(&tool(&command, "").1).unwrap();
    report["corefile"].take()
}

#[test]
#[ignore = "needs Kubernetes and CoreDNS; scripts/test runs it"]
fn over_one_api_server_a_translation_answers_as_coredns_does_or_names_the_directive() {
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
    let bench = Bench {
        kubeconfig: plane.kubeconfig().display().to_string(),
        upstreams: [0, 1, 2].map(upstream),
    };
    let all: Value = serde_saphyr::from_str(&read("cases.yaml")).unwrap();
    let questions: Vec<_> = texts(&all["questions"]).collect();
    let cases = all["cases"].as_object().unwrap();
    let exact = cases.values().filter(|case| case["reported"].is_null());
    assert!(exact.count() >= 20);

    let waiting = Mutex::new(cases.iter());
    let failures = Mutex::new(Vec::new());
    let next = || waiting.lock().unwrap().next();
    // Each case mostly waits for two servers to start.
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                while let Some((name, case)) = next() {
                    let faults = bench.faults(case, &questions);
                    if !faults.is_empty() {
                        let failure = format!("{name}:\n  {}", faults.join("\n  "));
                        failures.lock().unwrap().push(failure);
                    }
                }
            });
        }
    });
    let failures = failures.into_inner().unwrap();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
