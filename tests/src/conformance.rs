//! The questions of `tests/conformance`, with the cluster in files and in a real API server.

mod settings;

use std::collections::BTreeMap;

use hickory_proto::op::{Edns, ResponseCode};
use hickory_proto::rr::rdata::PTR;
use hickory_proto::rr::{RData, Record, RecordType};
use serde_json::Value;

use crate::support::{
    Agent, ControlPlane, Launch, Mock, address_record, answer, deny, query, repo, summary,
};

pub(crate) fn upstream() -> Mock {
    Mock::new(|request| {
        let asked = &request.message.queries[0];
        Some(
            match (request.name().to_lowercase().as_str(), asked.query_type) {
                ("www.example.test.", RecordType::A) => {
                    answer(request, [address_record(request, 60, [192, 0, 2, 80])])
                }
                ("www.example.test.", _) => deny(request, ResponseCode::NoError),
                ("80.2.0.192.in-addr.arpa.", RecordType::PTR) => {
                    let data = RData::PTR(PTR("www.example.test.".parse().unwrap()));
                    answer(request, [Record::from_rdata(asked.name.clone(), 60, data)])
                }
                _ => deny(request, ResponseCode::NXDomain),
            },
        )
    })
}

pub(crate) fn cases() -> Vec<Value> {
    let text = std::fs::read_to_string(repo("tests/conformance/cases.yaml")).unwrap();
    let groups: BTreeMap<String, Vec<Value>> = serde_saphyr::from_str(&text).unwrap();
    groups.into_values().flatten().collect()
}

/// The right answer to a case, as [`summary`] writes it.
pub(crate) fn wanted(case: &Value) -> String {
    as_summary(&case["want"])
}

fn as_summary(want: &Value) -> String {
    let Some(records) = want.as_array() else {
        return want.as_str().unwrap().to_owned();
    };
    let mut records: Vec<_> = records.iter().map(|one| one.as_str().unwrap()).collect();
    records.sort_unstable();
    records.join(", ")
}

pub(crate) fn cluster() -> String {
    std::fs::read_to_string(repo("tests/conformance/cluster.yaml")).unwrap()
}

#[track_caller]
pub(crate) fn check(agent: &Agent, upstream: &Mock) {
    let cases = cases();
    assert_eq!(cases.len(), 103);
    for case in cases {
        let question = case["ask"].as_str().unwrap();
        let want = wanted(&case);
        let mut message = query(question);
        message.set_edns(Edns::new().set_max_payload(1232).clone());
        for reply in [agent.udp(&message), agent.tcp(&message)] {
            assert_eq!(summary(&reply), want, "{question}");
            if message.queries[0]
                .name
                .to_ascii()
                .ends_with("cluster.local.")
                && want != "SERVFAIL"
            {
                assert!(reply.metadata.authoritative, "{question}");
            }
        }
    }
    assert!(
        upstream
            .requests()
            .iter()
            .all(|request| !request.name().ends_with("cluster.local."))
    );
}

#[test]
fn from_files() {
    let upstream = upstream();
    check(
        &Launch::new()
            .objects(&cluster())
            .upstream(upstream.address)
            .start(),
        &upstream,
    );
}

#[test]
#[ignore = "needs Kubernetes; scripts/test runs it"]
fn from_the_api_by_events_by_a_list_and_through_kubectl() {
    let plane = ControlPlane::shared();
    let upstream = upstream();
    let live = || {
        Launch::new()
            .flag("--kubeconfig", plane.kubeconfig())
            .upstream(upstream.address)
            .start()
    };
    let watching = live();
    plane.apply(&cluster());
    let listing = live();
    let size = |agent: &Agent| agent.metric("nodens_index_objects");
    crate::support::eventually("the events have arrived", || {
        size(&watching) == size(&listing)
    });
    check(&watching, &upstream);
    check(&listing, &upstream);

    for format in ["yaml", "json"] {
        let dump = plane.kubectl(
            &format!("get ns,svc,endpointslices -A -o {format} --show-managed-fields"),
            "",
        );
        let agent = Launch::new()
            .file("dump", dump)
            .flags("--from dump")
            .upstream(upstream.address)
            .start();
        check(&agent, &upstream);
        assert_eq!(size(&agent), size(&listing));
    }
}
