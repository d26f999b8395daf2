//! `nodens compare`.

use serde_json::Value;

use super::tool;
use crate::conformance;
use crate::support::{
    Client, ControlPlane, Launch, Server, assert_has, loopback, nodens, output, repo, text,
};

#[test]
#[ignore = "needs Kubernetes and CoreDNS; scripts/test runs it"]
fn a_real_coredns_on_the_api_differs_only_by_design_but_for_a_planted_answer() {
    let plane = ControlPlane::shared();
    plane.apply(&conformance::cluster());
    let kubeconfig = plane.kubeconfig().display().to_string();
    // The static host takes the name over, so its A and its SRV both differ.
    for (planted, want) in [
        ("", &[][..]),
        (
            "10.9.9.9 web.shop.svc.cluster.local",
            &["web.shop.svc.cluster.local."; 2],
        ),
    ] {
        let address = loopback(1054);
        let dir = tempfile::TempDir::new().unwrap();
        let corefile = format!(
            ".:1054 {{\n bind {}\n hosts /dev/null {{\n {planted}\n fallthrough\n }}\n \
             kubernetes cluster.local in-addr.arpa ip6.arpa {{\n kubeconfig {kubeconfig} test\n pods insecure\n }}\n}}\n",
            address.ip()
        );
        std::fs::write(dir.path().join("Corefile"), corefile).unwrap();
        let _coredns = Server::start(address, dir, "coredns");
        Client::new(address).await_answer("db-1.db.shop.svc A", "A 10.244.2.11");
        let (status, json) = tool(
            &format!("compare --with {address} --kubeconfig {kubeconfig} --rate 1000 -o json"),
            "",
        );
        let report: Value = serde_json::from_str(&json).unwrap();
        let unexpected: Vec<_> = report["unexpected"]
            .as_array()
            .unwrap()
            .iter()
            .map(|difference| difference["name"].as_str().unwrap())
            .collect();
        assert_eq!(
            (&unexpected[..], status),
            (want, i32::from(!want.is_empty())),
            "{}",
            report["unexpected"]
        );
        assert_has(
            &report["by_design"].to_string(),
            &[
                "canary-0.canary.pets",
                "10-244-2-10.db.shop",
                "73.3.244.10.in-addr",
                "_logs._tcp.workers",
            ],
        );
    }
    plane.apply(&std::fs::read_to_string(crate::support::repo("tests/lab/coredns.yaml")).unwrap());
    assert_has(
        &tool(
            &format!("compare --corefile coredns --kubeconfig {kubeconfig}"),
            "",
        )
        .1,
        &["nothing in the Corefile would be bypassed"],
    );
    plane.kubectl(
        "-n kube-system create configmap rules --from-file=Corefile=/dev/stdin",
        &std::fs::read_to_string(repo("tests/corefiles/stock/aks")).unwrap(),
    );
    plane.apply(
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: coredns-custom, namespace: kube-system}, \
         data: {a.override: 'rewrite name a.example b.example'}}",
    );
    let (status, said) = tool(
        &format!("compare --corefile rules --kubeconfig {kubeconfig}"),
        "",
    );
    assert_eq!(status, 0, "{said}");
    assert_has(&said, &["a.example: b.example"]);
}

#[test]
fn a_corefile_becomes_valid_settings_and_what_has_no_equivalent_is_named() {
    let corefile = ".:53 {\r\n errors # note\r\n rewrite name suffix .old.example .new.example answer auto\r\n rewrite name regex (.*) {1}\r\n \
                    forward . 192.0.2.1\r\n cache 30\r\n whoami\r\n}\r\ncorp.example:53 {\r\n forward . 192.0.2.53 {\r\n force_tcp\r\n }\r\n}\r\n";
    let (status, settings) = tool("compare --corefile /dev/stdin", corefile);
    assert_eq!(status, 1);
    assert_has(
        &settings,
        &[
            "line 4: rewrite name regex",
            "line 7: whoami",
            "line 3: rewrite name suffix",
        ],
    );
    let checked = tool("check-config --config /dev/stdin", &settings).1;
    assert_has(
        &checked,
        &[
            "forward . to 192.0.2.1:53, and cache for up to 30s",
            "corp.example. to tcp://192.0.2.53:53",
        ],
    );
}

#[test]
fn a_server_that_does_not_answer_is_an_error() {
    assert_eq!(
        tool(
            &format!(
                "compare --with {} --from tests/conformance/cluster.yaml",
                loopback(9)
            ),
            ""
        )
        .0,
        2
    );
}

#[test]
fn a_comparison_with_nodens_itself_is_refused() {
    let agent = Launch::new().objects(&conformance::cluster()).start();
    for transport in ["--rate=5000", "--tcp"] {
        let mut compare = nodens();
        compare.args([
            "compare",
            transport,
            "--with",
            &agent.address.to_string(),
            "--from",
        ]);
        let done = output(compare.arg(repo("tests/conformance/cluster.yaml")), "");
        assert_eq!(done.status.code(), Some(2));
        assert_has(&text(&done.stderr), &["is nodens ", "nodens-cluster-dns"]);
    }
}

#[test]
fn a_rule_that_needs_settings_is_not_called_safe() {
    let (_, said) = tool(
        "compare --corefile /dev/stdin",
        "corp.example {\n forward . 192.0.2.53\n}\n",
    );
    assert_has(&said, &["With these settings, nothing", "corp.example:"]);
}

#[test]
fn what_the_settings_would_do_otherwise_is_not_called_equivalent() {
    let root = ".:53 {\n kubernetes cluster.local in-addr.arpa\n forward . 192.0.2.1\n}\n";
    for block in [
        ".:5353 {\n forward . 192.0.2.9\n}",
        "old.example {\n rewrite name suffix .old.example .ad.internal\n forward . 192.0.2.9\n}",
    ] {
        let (_, said) = tool("compare --corefile /dev/stdin", &format!("{root}{block}"));
        let mut settings = said.lines().filter(|line| !line.starts_with('#'));
        assert!(
            !settings.any(|line| line.contains("192.0.2.9") || line.contains("aliases")),
            "{said}"
        );
        assert_eq!(
            said.contains("cluster-dns"),
            block.contains("rewrite"),
            "{said}"
        );
    }
    let node_cache =
        ".:53 {\n forward . 192.0.2.1\n}\nec2.internal:53 {\n forward . /etc/resolv.conf\n}";
    let (status, said) = tool("compare --corefile /dev/stdin", node_cache);
    assert_eq!(status, 1, "{said}");
    assert_has(&said, &["line 5: forward . /etc/resolv.conf"]);
}
