//! The questions of `tests/conformance/settings`. One agent takes each group's settings as it runs.

use std::fs;

use hickory_proto::op::ResponseCode;
use hickory_proto::rr::rdata::PTR;
use hickory_proto::rr::{RData, Record, RecordType};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{as_summary, wanted};
use crate::support::{
    Agent, ControlPlane, Launch, Mock, answer, assert_has, deny, eventually, query, repo, summary,
};

const IMPORT: &str = "web.shop.svc.clusterset.local. A";

fn read(file: &str) -> String {
    fs::read_to_string(repo("tests/conformance/settings").join(file)).unwrap()
}

fn upstream() -> Mock {
    Mock::new(|request| {
        let asked = &request.message.queries[0];
        let name = request.name().to_lowercase();
        let pointer = |target: &str| RData::PTR(PTR(target.parse().unwrap()));
        let data = match (name.trim_end_matches(".example.test."), asked.query_type) {
            ("www" | "bare", RecordType::A) => RData::A("192.0.2.80".parse().unwrap()),
            ("www" | "bare", _) | ("80.2.0.192.in-addr.arpa.", RecordType::TXT) => {
                return Some(deny(request, ResponseCode::NoError));
            }
            ("dual", RecordType::A) => RData::A("192.0.2.81".parse().unwrap()),
            ("dual", _) => RData::AAAA("2001:db8::81".parse().unwrap()),
            ("mapped", RecordType::A) => RData::A("192.0.2.82".parse().unwrap()),
            ("mapped", _) => RData::AAAA("::ffff:192.0.2.82".parse().unwrap()),
            ("broken", RecordType::A) => RData::A("192.0.2.83".parse().unwrap()),
            ("broken", _) => return Some(deny(request, ResponseCode::ServFail)),
            ("80.2.0.192.in-addr.arpa.", _) => pointer("www.example.test."),
            _ if name.starts_with("9.9.") => pointer("private.example.test."),
            _ => return Some(deny(request, ResponseCode::NXDomain)),
        };
        Some(answer(
            request,
            [Record::from_rdata(asked.name.clone(), 60, data)],
        ))
    })
}

struct Neighbours {
    upstream: Mock,
    other: Mock,
    cluster_dns: Mock,
}

impl Neighbours {
    fn new() -> Self {
        Self {
            upstream: upstream(),
            other: Mock::constant(99),
            cluster_dns: Mock::constant(98),
        }
    }

    fn launch(&self, settings: &str) -> Launch {
        Launch::new()
            .config(settings)
            .env("NODE_NAME", "here")
            .upstream(self.upstream.address)
            .flag("--cluster-dns", self.cluster_dns.address.to_string())
    }

    fn check(&self, agent: &Agent) {
        let groups: Vec<Value> = serde_saphyr::from_str(&read("cases.yaml")).unwrap();
        let cases = |group: &Value| group["cases"].as_array().unwrap().clone();
        set(agent, "{}");
        for case in groups.iter().flat_map(cases) {
            let want = as_summary(case.get("off").unwrap_or(&case["want"]));
            assert_eq!(
                agent.ask(case["ask"].as_str().unwrap()),
                want,
                "with no settings: {case}"
            );
        }
        for group in &groups {
            let settings = group["settings"].as_str().unwrap();
            set(
                agent,
                &settings.replace("OTHER", &self.other.address.to_string()),
            );
            assert_has(
                &agent.command("check-config").1,
                &[group["shown"].as_str().unwrap()],
            );
            if settings.contains("multicluster: on") {
                agent.await_answer(IMPORT, "A 10.42.0.1");
            }
            for case in cases(group) {
                let message = query(case["ask"].as_str().unwrap());
                for reply in [agent.udp(&message), agent.tcp(&message)] {
                    assert_eq!(summary(&reply), wanted(&case), "{settings}: {case}");
                }
                let asked = &message.queries[0];
                if let Some(part) = case["explain"].as_str() {
                    let command = format!("explain {} {}", asked.name.to_ascii(), asked.query_type);
                    assert_has(&agent.command(&command).1, &[part]);
                }
            }
        }
        let mut asked = self.upstream.requests().into_iter();
        assert!(asked.all(|request| !request.name().ends_with("cluster.local.")));
    }
}

fn set(agent: &Agent, settings: &str) {
    let reloads = || agent.metric("nodens_reload_succeeded_total");
    let before = reloads();
    let folder = agent.dir.path();
    fs::write(folder.join("new"), settings).unwrap();
    fs::rename(folder.join("new"), folder.join("nodens.yaml")).unwrap();
    agent.signal(Signal::SIGHUP);
    eventually(&format!("it has taken {settings}"), || {
        assert_eq!(agent.metric("nodens_reload_ok"), 1, "{settings}");
        reloads() > before
    });
}

#[test]
fn from_files() {
    let neighbours = Neighbours::new();
    neighbours.check(
        &neighbours
            .launch("{}")
            .objects(&read("cluster.yaml"))
            .start(),
    );
}

#[test]
#[ignore = "needs Kubernetes; scripts/test runs it"]
fn from_the_api_with_a_crd_that_comes_and_goes() {
    let plane = ControlPlane::start();
    let neighbours = Neighbours::new();
    let launch = || {
        let launch = neighbours.launch("multicluster: clusterset.local");
        launch.flag("--kubeconfig", plane.kubeconfig()).start()
    };
    let agent = launch();
    agent.await_log("the CRD serviceimports.multicluster.x-k8s.io is not installed");
    agent.await_answer(IMPORT, "NXDOMAIN");

    plane.apply(&read("crd.yaml"));
    plane.kubectl("wait --for condition=established crd --all", "");
    plane.apply(&read("cluster.yaml"));
    // `apply` leaves the status out.
    for object in serde_saphyr::from_multiple::<Value>(&read("cluster.yaml")).unwrap() {
        if let (Some(status), Some(name)) =
            (object.get("status"), object["metadata"]["name"].as_str())
        {
            let patch = json!({"status": status});
            plane.kubectl(
                &format!(
                    "-n shop patch service {name} --subresource status --type merge -p {patch}"
                ),
                "",
            );
        }
    }
    agent.await_answer(IMPORT, "A 10.42.0.1");
    neighbours.check(&agent);

    let agent = launch();
    agent.await_answer(IMPORT, "A 10.42.0.1");
    let patch = r#"{"spec":{"ips":["10.42.0.2"]}}"#;
    plane.kubectl(
        &format!("-n shop patch serviceimport web --type merge -p {patch}"),
        "",
    );
    agent.await_answer(IMPORT, "A 10.42.0.2");
    plane.kubectl("-n shop delete serviceimport web", "");
    agent.await_answer(IMPORT, "NXDOMAIN");
    plane.kubectl("delete crd --all", "");
    agent.await_log("is not installed");
    agent.expect(&[
        ("pets.shop.svc.clusterset.local. A", "NXDOMAIN"),
        ("web.shop.svc A", "A 10.96.2.10"),
    ]);
    assert_eq!(agent.http("/readyz").0, 200);
}
