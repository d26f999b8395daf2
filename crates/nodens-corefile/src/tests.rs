//! What CoreDNS 1.8.4 cannot run, and what its answers cannot show: who is asked. The differential
//! test has the rest.

use std::collections::BTreeMap;

use nodens_wire::{Name, Type};
use serde_json::{Value, json};

use super::*;

const CLUSTER: &str = "kubernetes cluster.local in-addr.arpa ip6.arpa { pods insecure; fallthrough in-addr.arpa ip6.arpa }";

struct Folder(BTreeMap<&'static str, &'static str>);

impl Files for Folder {
    fn folder(&self) -> &'static str {
        "/mounted"
    }

    fn read(&mut self, path: &str) -> Option<String> {
        self.0.get(path).map(ToString::to_string)
    }

    fn list(&mut self, folder: &str) -> Option<Vec<String>> {
        let names = self.0.keys().filter_map(|it| it.strip_prefix("custom/"));
        (folder == "custom").then(|| names.map(str::to_owned).collect())
    }
}

/// A semicolon ends a line.
fn try_read(text: &str, has_upstreams: bool) -> Result<Corefile, Fault> {
    let mut files = Folder(BTreeMap::from([
        ("NodeHosts", "192.0.2.1 Node-1.test. # a note\r\n"),
        ("custom/a.server", "a.test {\n import ../custom/b.part\n}"),
        ("custom/b.part", "forward . 192.0.2.1"),
        ("broken", "a.test {"),
    ]));
    let text = text.replace("CLUSTER", CLUSTER).replace("; ", "\n");
    let agent = Agent {
        domain: &"cluster.local".parse().unwrap(),
        has_upstreams,
        accepts: &|setting| setting.values != ["refused"],
    };
    Corefile::new(&Source::read(&text, &mut files)?, agent)
}

fn read(text: &str) -> Corefile {
    try_read(text, false).unwrap()
}

/// A stock Corefile with more directives in its block.
fn stock_with(directives: &str) -> String {
    format!(". {{ CLUSTER; {directives}; forward . /etc/resolv.conf }}")
}

fn question(text: &str) -> (Name, Type) {
    let (name, qtype) = text.split_once(' ').unwrap_or((text, "A"));
    let name = name
        .parse()
        .map_or_else(|_| name.parse().unwrap(), Name::reverse);
    (name, qtype.parse().unwrap())
}

/// Those asked, in order, with the first word of the line that sends the name to CoreDNS.
fn asked(corefile: &Corefile, text: &str) -> String {
    let (name, qtype) = question(text);
    let word = |line: &Line| format!("CoreDNS by {}", line.text.split(' ').next().unwrap());
    let then = |line: Option<&Line>| line.map_or(String::new(), |it| format!(", {}", word(it)));
    match corefile.decide(&name, qtype) {
        Decision::CoreDns(line) | Decision::Outside(Some(line)) => word(line),
        Decision::Cluster(line) => format!("zone{}", then(line)),
        Decision::SecondDomain(_, line) => format!("second{}", then(line)),
        Decision::Outside(None) => "node".to_owned(),
    }
}

#[test]
#[expect(clippy::too_many_lines, reason = "it is one table")]
fn only_the_names_that_a_directive_touches_go_to_coredns() {
    const WEB: &str = "web.shop.svc.cluster.local";
    let cases: &[(&str, &[(&str, &str)])] = &[
        (
            "log; cache 30; loadbalance; autopath @kubernetes; prometheus {$IP}:9153",
            &[
                (WEB, "zone"),
                ("10.1.1.1 PTR", "zone"),
                ("a.test", "node"),
                (".", "node"),
            ],
        ),
        (
            "rewrite name A.test b.test",
            &[("a.test", "CoreDNS by rewrite"), ("x.a.test", "node")],
        ),
        (
            "rewrite name prefix web x",
            &[(WEB, "CoreDNS by rewrite"), ("webs.test", "node")],
        ),
        (
            "rewrite name suffix p.test b.test",
            &[("a.corp.test", "CoreDNS by rewrite"), ("a.test", "node")],
        ),
        (
            "rewrite name substring shop x",
            &[(WEB, "CoreDNS by rewrite"), ("shops.test", "node")],
        ),
        (
            r"rewrite stop { name regex ^app-\d+\. {1}; answer auto }",
            &[("app-7.test", "CoreDNS by rewrite"), ("app-x.test", "node")],
        ),
        (
            r"rewrite name regex \Qa.b\E c",
            &[(WEB, "CoreDNS by rewrite")],
        ),
        (
            "rewrite name regex [a&&b] c",
            &[("x.test", "CoreDNS by rewrite")],
        ),
        (
            "rewrite ttl regex ^a 5; rewrite rcode b.test 2 0",
            &[
                ("a.test", "CoreDNS by rewrite"),
                ("b.test", "CoreDNS by rewrite"),
                ("c.test", "node"),
            ],
        ),
        (
            "rewrite type AAAA A",
            &[("a.test AAAA", "CoreDNS by rewrite"), ("a.test", "node")],
        ),
        (
            "rewrite edns0 nsid set",
            &[("a.test", "CoreDNS by rewrite"), (WEB, "zone")],
        ),
        (
            "template IN AAAA",
            &[
                ("a.test AAAA", "CoreDNS by template"),
                ("a.test ANY", "CoreDNS by template"),
                ("a.test", "node"),
            ],
        ),
        (
            "template ANY ANY a.test { match ^x; fallthrough }",
            &[
                ("x.a.test", "CoreDNS by template"),
                ("y.a.test", "node"),
                ("x.test", "node"),
            ],
        ),
        (
            "template ANY ANY a.test { match ^x }",
            &[("y.a.test", "CoreDNS by template")],
        ),
        (
            "hosts /etc/coredns/NodeHosts { fallthrough }",
            &[
                ("node-1.test MX", "CoreDNS by hosts"),
                ("192.0.2.1 PTR", "CoreDNS by hosts"),
                ("node-2.test", "node"),
            ],
        ),
        (
            "hosts { fallthrough }",
            &[("ip6-localhost", "CoreDNS by hosts"), ("a.test", "node")],
        ),
        (
            "hosts /dev/null a.test",
            &[("x.a.test", "CoreDNS by hosts"), ("b.test", "node")],
        ),
        (
            "hosts /elsewhere a.test { fallthrough }",
            &[("x.a.test", "CoreDNS by hosts"), ("b.test", "node")],
        ),
        (
            "forward a.test 127.0.0.1:5353; file db b.test; k8s_external c.test",
            &[
                ("a.test", "CoreDNS by forward"),
                ("b.test", "CoreDNS by file"),
                ("c.test", "CoreDNS by k8s_external"),
                ("d.test", "node"),
            ],
        ),
        (
            "forward . 192.0.2.1 { except a.test }",
            &[
                ("a.test", "node"),
                ("b.test", "CoreDNS by forward"),
                ("10.1.1.1 PTR", "zone, CoreDNS by forward"),
                (WEB, "zone"),
            ],
        ),
        (
            "forward . /etc/resolv.conf { next NXDOMAIN }",
            &[("a.test", "CoreDNS by forward")],
        ),
        (
            "forward {$ZONE} 192.0.2.1",
            &[("a.test", "CoreDNS by forward")],
        ),
        (
            "novel",
            &[
                ("a.test", "CoreDNS by novel"),
                (WEB, "zone, CoreDNS by novel"),
            ],
        ),
        (
            "import absent",
            &[
                ("a.test", "CoreDNS by import"),
                (WEB, "zone, CoreDNS by import"),
            ],
        ),
        (
            "import other/*.override",
            &[("a.test", "CoreDNS by import")],
        ),
        ("import ../NodeHosts", &[("a.test", "CoreDNS by import")]),
        ("import custom/*.override", &[("a.test", "node")]),
    ];
    for (directives, questions) in cases {
        let corefile = read(&stock_with(directives));
        for (question, want) in *questions {
            assert_eq!(
                asked(&corefile, question),
                *want,
                "{directives}: {question}"
            );
        }
    }
}

#[test]
fn other_blocks_go_to_coredns_unless_they_have_the_agents_own_cluster() {
    let corefile = read(&format!(
        "{}; import /mounted/custom/*.server; b.test:5353 {{ whoami }}; tls://c.test {{ whoami }}; \
         same.test {{ kubernetes {{ pods insecure }} }}; other.test {{ kubernetes {{ pods verified }} }}; \
         blog.svc.cluster.local {{ forward . /etc/resolv.conf }}",
        stock_with("errors")
    ));
    for (question, want) in [
        ("x.a.test", "CoreDNS by forward"),
        ("b.test", "node"),
        ("c.test", "node"),
        ("web.shop.svc.same.test", "second"),
        ("web.shop.svc.same.test SRV", "CoreDNS by kubernetes"),
        ("web.shop.svc.other.test", "CoreDNS by kubernetes"),
        ("posts.blog.svc.cluster.local", "CoreDNS by forward"),
    ] {
        assert_eq!(asked(&corefile, question), want, "{question}");
    }
    assert_eq!(corefile.rule_for_each_client(true), None);
}

#[test]
fn the_cluster_goes_to_coredns_if_the_agent_cannot_take_an_option() {
    for option in ["noendpoints", "labels refused"] {
        let corefile = read(&format!(". {{ kubernetes cluster.local {{ {option} }} }}"));
        assert_eq!(asked(&corefile, "cluster.local"), "CoreDNS by kubernetes");
        assert_eq!(corefile.cluster_defaults(), []);
    }
}

#[test]
fn the_operators_upstreams_replace_only_the_roots_forward() {
    let text = ". { forward a.test 192.0.2.1; forward . 192.0.2.2 }";
    let corefile = try_read(text, true).unwrap();
    assert_eq!(asked(&corefile, "b.test"), "node");
    assert_eq!(asked(&corefile, "a.test"), "CoreDNS by forward");
    assert_eq!(asked(&corefile, "x.cluster.local"), "CoreDNS by .");
}

#[test]
fn a_rule_that_depends_on_the_client_is_found() {
    for (directive, is_found) in [
        ("view inner { expr true }", true),
        ("whoami", true),
        ("rewrite edns0 subnet set 24 56", true),
        ("rewrite edns0 local set 0xffee {client_ip}", true),
        (
            "template IN TXT a.test { answer \"a.test TXT {{ .Remote }}\" }",
            true,
        ),
        ("acl { block net {$NET} }", true),
        ("dns64", true),
        ("dns64 { allow_ipv4 }", false),
        ("acl { block net 10.0.0.0/8 }", false),
    ] {
        let corefile = read(&stock_with(directive));
        assert_eq!(
            corefile.rule_for_each_client(true).is_some(),
            is_found,
            "{directive}"
        );
    }
    assert_eq!(read(&stock_with("dns64")).rule_for_each_client(false), None);
}

#[test]
fn the_first_policy_that_matches_decides_and_no_rewrite_lifts_it() {
    let corefile = read(&stock_with(
        "acl a.test { allow net 10.1.0.0/16 fd00::1; drop type TXT; filter type AAAA net 10.0.0.0/8 }; \
         acl test { block net 10.2.0.0/16 10.1.0.0/16 }; rewrite name regex ^(.*)\\.public\\.$ {1}.b.test",
    ));
    for (text, client, want) in [
        ("a.test", "10.1.0.1", None),
        ("a.test TXT", "fd00::1", None),
        ("a.test TXT", "fd00::2", Some(AclAction::Drop)),
        ("a.test AAAA", "10.2.0.1", Some(AclAction::Filter)),
        ("a.test", "10.2.0.1", Some(AclAction::Block)),
        ("b.test", "10.1.255.255", Some(AclAction::Block)),
        ("b.test", "10.3.0.0", None),
        ("x.public", "10.2.0.1", Some(AclAction::Block)),
        ("x.public", "10.3.0.1", None),
    ] {
        let (name, qtype) = question(text);
        let client = client.parse().unwrap();
        let got = corefile.judge(&name, qtype, Some(client)).map(|it| it.0);
        assert_eq!(got, want, "{text} from {client}");
        assert!(got.is_none() || !corefile.is_unrestricted(client));
    }
    assert!(corefile.is_unrestricted("fd00::1".parse().unwrap()));
}

#[test]
fn a_list_must_allow_the_node_only_if_it_guards_names_that_go_to_coredns() {
    for (zone, more, want) in [
        ("", "errors", 0),
        ("", "forward a.test 192.0.2.1", 1),
        (
            "vault.svc.cluster.local",
            "hosts { 192.0.2.1 a.test; fallthrough }",
            0,
        ),
        (
            "vault.svc.cluster.local",
            "rewrite name a.test db.vault.svc.cluster.local",
            1,
        ),
        ("vault.svc.cluster.local", "template IN AAAA", 1),
    ] {
        let corefile = read(&stock_with(&format!(
            "acl {zone} {{ block net 10.0.0.0/8 }}; {more}"
        )));
        let counts = [false, true].map(|sends_all| corefile.acls_before_coredns(sends_all).count());
        assert_eq!(counts, [want, 1], "{zone} {more}");
    }
}

#[test]
fn a_wildcard_host_and_an_odd_name_are_not_missed() {
    let corefile = read(&stock_with(
        r"hosts { 192.0.2.1 *.apps.test; fallthrough }; acl b.test { block net 10.0.0.0/8 }; rewrite name regex .*\.a\.test db.b.test",
    ));
    assert_eq!(asked(&corefile, "web.apps.test"), "CoreDNS by hosts");
    let odd = Name::from_wire(b"\x03a+b\x01a\x04test\0").unwrap();
    assert!(
        corefile
            .judge(&odd, Type::A, Some([10, 0, 0, 1].into()))
            .is_some()
    );
}

#[test]
fn a_fault_names_its_file_and_line() {
    for (text, want) in [
        (". { a \"b; c\"; }; }", "line 4: this } closes nothing"),
        (
            "import broken",
            "broken, line 1: this block is never closed",
        ),
        (
            ". { errors }; forward . 192.0.2.1",
            "line 2: this stands outside any server block",
        ),
        (
            "# nothing",
            "line 1: this is no Corefile: it has no server block",
        ),
    ] {
        assert_eq!(try_read(text, false).unwrap_err().to_string(), want);
    }
}

/// A directive that is `reported` starts with `~` if it is minor.
#[track_caller]
fn check_translation(corefile: &str, settings: &Value, reported: &[&str]) {
    let translation = translate(&read(corefile), &|_| true);
    let got = translation.bypassed.iter().map(|entry| {
        let mark = if entry.minor { "~" } else { "" };
        format!("{mark}{}", entry.remark.directive)
    });
    assert_eq!(got.collect::<Vec<_>>(), reported);
    assert_eq!(Value::from(translation.settings), *settings);
}

#[test]
fn a_block_inherits_nothing_though_a_route_would() {
    check_translation(
        ". { forward . 192.0.2.1 192.0.2.2 { force_tcp }; cache { success 9 600 300 } }; \
         a.test { forward . 192.0.2.1 192.0.2.2 { policy sequential }; cache 30 { disable denial b.a.test } }",
        &json!({
            "upstream": ["192.0.2.1", "192.0.2.2"], "order": "random", "protocol": "tcp", "max-ttl": "600s", "min-ttl": "300s",
            "routes": {
                "a.test": {"upstream": ["192.0.2.1", "192.0.2.2"], "order": "sequential", "max-ttl": "30s", "min-ttl": "0s"},
                "b.a.test": {"max-negative-ttl": "0s", "min-negative-ttl": "0s"},
            },
        }),
        &[],
    );
}

#[test]
fn what_is_not_exact_goes_to_coredns_or_without_one_is_bypassed() {
    let rest = "a.test { forward . 127.0.0.1:5353 }; b.test { forward . tls://192.0.2.1 { tls /ca.pem } }; \
                c.test { rewrite name suffix .x.c.test .y.c.test; forward . 192.0.2.1 }";
    let coredns = json!({"upstream": ["cluster-dns"]});
    check_translation(
        &format!("{}; {rest}", stock_with("errors")),
        &json!({
            "cluster-dns-service": "kube-system/kube-dns",
            "routes": {"a.test": coredns, "b.test": coredns, "c.test": {"upstream": ["192.0.2.1"]}, "x.c.test": coredns},
        }),
        &[],
    );
    check_translation(
        &format!(". {{ forward . /etc/resolv.conf }}; {rest}"),
        &json!({"routes": {
            "a.test": {"upstream": ["127.0.0.1:5353"]}, "b.test": {"upstream": "refuse"}, "c.test": {"upstream": ["192.0.2.1"]},
        }}),
        &[
            "forward . tls://192.0.2.1",
            "rewrite name suffix .x.c.test .y.c.test",
        ],
    );
}

#[test]
fn no_translation_lifts_an_acl_in_silence() {
    check_translation(
        &stock_with("acl a.test { block net 10.0.0.0/8 }"),
        &json!({"cluster-dns-service": "kube-system/kube-dns", "routes": {"a.test": {"upstream": ["cluster-dns"]}}}),
        &["acl a.test"],
    );
}
