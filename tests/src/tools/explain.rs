//! `nodens explain`.

use hickory_proto::op::ResponseCode;
use proptest::prelude::*;
use serde_json::Value;

use super::tool;
use crate::conformance;
use crate::support::{
    Launch, Mock, address_record, alias, answer, assert_has, cluster_ip, deny, headless,
    property_runner, query, repo, slice, summary,
};

#[test]
fn each_cause_has_its_message() {
    let unlabelled = slice("bare", 1, ["10.9.0.1"]).replace("kubernetes.io/service-name", "app");
    let extra = [
        headless("bare"),
        unlabelled,
        headless("lonely"),
        alias("legacy", "192.0.2.7"),
        alias("gone", "ghost.shop.svc.cluster.local"),
    ];
    let objects = conformance::cluster() + &extra.concat();
    for (arguments, status, parts) in [
        (
            "db-0.db.shop.svc",
            0,
            &["10.244.2.10  (Service shop/db, slice db-"][..],
        ),
        (
            "stable-0.both.pets.svc",
            0,
            &["slice both-1, pod pets/stable-0"],
        ),
        (
            "web.shpo.svc.cluster.local",
            1,
            &[
                "there is no namespace shpo",
                "did you mean the namespace shop?",
                "web.shop.svc",
            ],
        ),
        (
            "wbe.shop.svc.cluster.local",
            1,
            &["there is no Service wbe", "did you mean web.shop.svc"],
        ),
        (
            "web -n pets",
            1,
            &[
                "the same name is in another namespace: web.shop.svc",
                "1. web.pets.svc.cluster.local.",
                "4. web.",
            ],
        ),
        ("lonely.shop", 1, &["has no EndpointSlices"]),
        (
            "db-2.db -n shop",
            1,
            &["not ready in the Service shop/db: db-2 (10.244.2.12)"],
        ),
        (
            "bare.shop",
            1,
            &[
                "bare-1 has no kubernetes.io/service-name label",
                "kubectl label",
            ],
        ),
        (
            "taken.odd.pets",
            0,
            &["taken by a higher rank", "10-244-7-2.odd"],
        ),
        (
            "web-6c9f7d-x2x4k.web.shop",
            1,
            &["only under a headless Service", "10-244-1-10.web"],
        ),
        (
            "web.shop AAAA",
            1,
            &["(NODATA)", "it has IPv4 addresses only"],
        ),
        (
            "_https._tcp.dual.shop",
            1,
            &["port 443 of shop/dual is unnamed"],
        ),
        ("legacy.shop", 1, &["an IP address; it must be a DNS name"]),
        ("gone.shop", 1, &["dangles", "there is no Service ghost"]),
        ("ping.pets", 1, &["(SERVFAIL)", "the ExternalNames loop"]),
        (
            "shop.svc.cluster.local",
            1,
            &["only names beneath it", "musl"],
        ),
        (
            "10.244.3.73",
            0,
            &[
                "stable-0.stable.pets.svc.cluster.local., the PTR",
                "stable-0.both.pets.svc.cluster.local., which loses",
            ],
        ),
        ("www.example.test", 0, &["is forwarded"]),
        ("a..b", 2, &[]),
    ] {
        let (code, said) = tool(&format!("explain {arguments} --from -"), &objects);
        assert_has(&said, parts);
        assert_eq!(code, status, "{said}");
    }
}

#[test]
fn the_running_agent_tells_of_routes_its_cache_and_not_being_synced() {
    let upstream = Mock::constant(1);
    let agent = Launch::new()
        .without_api()
        .upstream(upstream.address)
        .spawn();
    agent.await_log("serving DNS");
    let (status, said) = agent.command("explain web.shop.svc.cluster.local");
    assert!(
        status == 2 && said.contains("nodens is not synced"),
        "{said}"
    );
    let explain = || agent.command("explain www.example.").1;
    assert_has(
        &explain(),
        &[
            "resolves",
            "for the zone .",
            &format!("{} is up", upstream.address),
            "no entry",
        ],
    );
    assert_has(&explain(), &["NOERROR, fresh for"]);
    assert_eq!(
        agent.command("flush Example --output json"),
        (0, "{\"flushed\":1}\n".to_owned())
    );
    assert_has(&explain(), &["no entry"]);
}

/// What `explain -o json` printed, as [`summary`] writes a reply.
fn explained(json: &str) -> String {
    let said: Value = serde_json::from_str(json).unwrap();
    let mut parts = Vec::new();
    for record in said["records"].as_array().unwrap() {
        let words: Vec<_> = record["record"].as_str().unwrap().split(' ').collect();
        let part = match words[..] {
            [_, _, "IN", "SRV", _, _, port, target] => format!("SRV {port} {target}"),
            [_, _, "IN", "TXT", text] => format!("TXT \"{}\"", text.trim_matches('"')),
            _ => words[3..].join(" "),
        };
        parts.push(part.replace(".cluster.local.", ""));
    }
    parts.sort();
    match said["rcode"].as_str().unwrap() {
        "NOERROR" if parts.is_empty() => parts.push("NODATA".to_owned()),
        "NOERROR" => {}
        rcode => parts.insert(0, rcode.to_owned()),
    }
    parts.join(", ")
}

/// `explain` and the server share `respond`, so each is held to the written cases.
#[test]
fn explain_and_the_server_agree_with_the_conformance_cases() {
    let upstream = conformance::upstream();
    let launch = Launch::new().objects(&conformance::cluster());
    let agent = launch.upstream(upstream.address).start();
    for case in conformance::cases() {
        let message = query(case["ask"].as_str().unwrap());
        let asked = &message.queries[0];
        let question = format!("{} {}", asked.name.to_ascii(), asked.query_type);
        let want = conformance::wanted(&case);
        let (status, json) = agent.command(&format!("explain {question} -o json"));
        assert_eq!(explained(&json), want, "{question}");
        assert_eq!(summary(&agent.tcp(&message)), want, "{question}");
        // An alias alone does not count as an answer.
        let resolves = want
            .split(", ")
            .any(|record| record.starts_with(&format!("{} ", asked.query_type)));
        assert_eq!(status, i32::from(!resolves), "{question}");
    }
}

#[test]
fn explain_from_files_gives_the_records_that_a_running_agent_sends() {
    let agent = Launch::new().objects(&conformance::cluster()).start();
    let asks = conformance::cases().into_iter().map(|case| {
        case["ask"]
            .as_str()
            .unwrap()
            .split(' ')
            .next()
            .unwrap()
            .to_owned()
    });
    let names: Vec<_> = asks
        .filter(|name| {
            !name.ends_with('.') && !name.contains("billing") && !name.contains("dotted")
        })
        .collect();
    let pick = |from: &'static [&'static str]| prop::sample::select(from);
    let questions = (
        pick(&["", "", "", "db-0.", "_tcp."]),
        prop::sample::select(names),
        pick(&["A", "AAAA", "SRV", "TXT"]),
    );
    let outcome = property_runner(200, 5).run(&questions, |(front, name, qtype)| {
        let question = format!("{front}{name}.cluster.local. {qtype}");
        let (status, json) = tool(
            &format!("explain {question} --from tests/conformance/cluster.yaml -o json"),
            "",
        );
        let said: Value = serde_json::from_str(&json).unwrap();
        let reply = agent.tcp(&query(&question));
        let mut ours: Vec<_> = said["records"]
            .as_array()
            .unwrap()
            .iter()
            .map(|record| record["record"].as_str().unwrap().replace('"', ""))
            .collect();
        let mut theirs: Vec<_> = reply
            .answers
            .iter()
            .map(|record| record.to_string().to_lowercase())
            .collect();
        ours = ours.iter().map(|record| record.to_lowercase()).collect();
        ours.sort();
        theirs.sort();
        prop_assert_eq!(ours, theirs);
        prop_assert_eq!(
            said["rcode"].as_str().unwrap(),
            format!("{:?}", reply.metadata.response_code).to_uppercase()
        );
        prop_assert_eq!(status == 0, said["cause"].is_null());
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn the_readmes_transcript_is_real() {
    let readme = std::fs::read_to_string(repo("README.md")).unwrap();
    let (arguments, rest) = readme
        .split_once("$ nodens ")
        .unwrap()
        .1
        .split_once('\n')
        .unwrap();
    assert_eq!(tool(arguments, "").1, rest.split_once("```").unwrap().0);
}

#[test]
fn a_name_that_only_the_clusters_dns_knows_is_pointed_out() {
    let coredns = Mock::new(|request| {
        Some(match &*request.name() {
            "legacy.svc.cluster.local." => {
                answer(request, [address_record(request, 5, [192, 0, 2, 7])])
            }
            _ => deny(request, ResponseCode::NXDomain),
        })
    });
    let agent = Launch::new()
        .objects(&cluster_ip("cart", "10.96.0.5"))
        .upstream(coredns.address)
        .flag("--cluster-dns", coredns.address.to_string())
        .start();
    let (status, said) = agent.command("explain legacy -n shop");
    assert_eq!(status, 1);
    assert_has(
        &said,
        &[
            "legacy.svc.cluster.local. A does not",
            "DNS knows this name",
            "192.0.2.7",
        ],
    );
    assert_has(
        &agent.command("explain ghost -n shop").1,
        &["denies it too"],
    );
}

#[test]
fn a_service_from_helm_template_is_not_told_to_get_the_selector_that_it_has() {
    let service = |selector| {
        format!(
            "---\n# Source: a/templates/b.yaml\n{{apiVersion: v1, kind: Service, metadata: {{name: peers}}, spec: {{clusterIP: None, selector: {selector}}}}}\n"
        )
    };
    let explain = |selector| {
        tool(
            "explain store-0.peers -n default --from -",
            &service(selector),
        )
        .1
    };
    assert_has(
        &explain("{app: store}"),
        &["has a selector but no EndpointSlices yet"],
    );
    assert_has(&explain("{}"), &["give it a selector"]);
}
