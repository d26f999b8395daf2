//! What CoreDNS 1.8.4 cannot run, or its answers cannot show. `tests/corefiles` has the rest.

use serde_json::{Value, json};

use super::*;

const CLUSTER: &str = "kubernetes cluster.local in-addr.arpa ip6.arpa { pods insecure; fallthrough in-addr.arpa ip6.arpa }";
const DNS: &str = "kube-system/kube-dns";

/// A semicolon ends a line. A directive that is `reported` starts with `~` if it is minor.
#[track_caller]
fn check(corefile: &str, settings: &Value, reported: &[&str]) {
    let text = corefile.replace("CLUSTER", CLUSTER).replace("; ", "\n");
    let domain = "cluster.local".parse().unwrap();
    let translation = translate(&text, &Files::None, &domain).unwrap();
    let got = translation.bypassed.iter().map(|entry| {
        let mark = if entry.minor { "~" } else { "" };
        format!("{mark}{}", entry.remark.directive)
    });
    let mut got: Vec<_> = got.collect();
    got.dedup();
    assert_eq!(got, reported, "{translation}");
    assert_eq!(Value::from(translation.settings), *settings);
}

/// The same for directives in a root block that forwards to the node's resolvers.
#[track_caller]
fn check_root(directives: &str, settings: &Value, reported: &[&str]) {
    check(
        &format!(". {{ {directives}; forward . /etc/resolv.conf }}"),
        settings,
        reported,
    );
}

#[test]
fn the_first_forward_that_matches_wins() {
    check(
        ". { forward a.test 192.0.2.1; forward . 192.0.2.2 { except c.test }; forward b.test 192.0.2.3; forward . 192.0.2.4 }",
        &json!({"upstream": ["192.0.2.2"], "routes": {"a.test": {"upstream": ["192.0.2.1"]}, "c.test": {"upstream": ["192.0.2.4"]}}}),
        &[],
    );
}

#[test]
fn a_block_inherits_nothing_though_a_route_would() {
    check(
        ". { forward . 192.0.2.1 192.0.2.2 { force_tcp }; cache { success 9 600 300 } }; \
         a.test { forward . 192.0.2.1 192.0.2.2 { policy sequential }; cache 30 }",
        &json!({
            "upstream": ["192.0.2.1", "192.0.2.2"], "order": "random", "protocol": "tcp", "max-ttl": "600s", "min-ttl": "300s",
            "max-negative-ttl": "1800s",
            "routes": {"a.test": {
                "upstream": ["192.0.2.1", "192.0.2.2"], "order": "sequential", "max-ttl": "30s", "min-ttl": "0s", "max-negative-ttl": "30s",
            }},
        }),
        &[],
    );
}

#[test]
fn a_cache_can_be_off_for_a_zone_and_keep_negative_answers_for_a_time() {
    check_root(
        "cache 60 { denial 9 60 20; disable denial a.test; keepttl }",
        &json!({
            "max-ttl": "60s", "min-negative-ttl": "20s",
            "routes": {"a.test": {"max-negative-ttl": "0s", "min-negative-ttl": "0s"}},
        }),
        &["~keepttl"],
    );
}

#[test]
fn tls_is_never_dropped_for_want_of_a_file() {
    let over_tls =
        |address, name| json!({"upstream": [address], "protocol": "tls", "tls-server-name": name});
    check(
        ". { forward . tls://192.0.2.1%dns.test:8853 }",
        &over_tls("192.0.2.1:8853", "dns.test"),
        &[],
    );
    check(
        ". { forward . tls://192.0.2.1 { tls /etc/ca.pem } }",
        &over_tls("192.0.2.1", "192.0.2.1"),
        &["tls /etc/ca.pem"],
    );
    check(
        ". { forward . tls://192.0.2.1 192.0.2.2 }",
        &json!({}),
        &["forward . tls://192.0.2.1 192.0.2.2"],
    );
}

#[test]
fn a_zone_twice_a_view_and_another_port_are_reported() {
    check(
        ". { view inner { expr true }; forward . 192.0.2.1 }; .:53 { forward . 192.0.2.2 }; \
         dns://. { forward . 192.0.2.3 }; .:5353 { forward . 192.0.2.4 }; tls://. { forward . 192.0.2.5 }",
        &json!({"upstream": ["192.0.2.2"]}),
        &[".", "dns://.", ".:5353", "tls://."],
    );
}

#[test]
fn an_empty_block_refuses_and_an_unknown_plugin_gets_no_route() {
    check(
        ". { forward . 192.0.2.1 }; a.test; { }; b.test { file db.b }",
        &json!({"upstream": ["192.0.2.1"], "routes": {"a.test": {"upstream": "refuse"}}}),
        &["file db.b"],
    );
}

#[test]
fn the_newer_options_of_kubernetes() {
    check_root(
        "kubernetes cluster.local clusterset.local in-addr.arpa { multicluster clusterset.local; zonal; startup_timeout 9s; noendpoints; fallthrough in-addr.arpa }",
        &json!({"multicluster": "clusterset.local", "zonal": true, "pod-records": false}),
        &["noendpoints"],
    );
}

#[test]
fn an_external_domain_that_falls_through_gets_a_route() {
    check(
        ". { CLUSTER; k8s_external a.test b.test { fallthrough; headless }; forward . 192.0.2.1 }",
        &json!({"upstream": ["192.0.2.1"], "external-domain": "a.test", "routes": {"a.test": {"upstream": ["192.0.2.1"]}}}),
        &["k8s_external a.test b.test", "headless"],
    );
    check_root(
        "CLUSTER; k8s_external a.test { fallthrough }",
        &json!({"cluster-dns-service": DNS, "external-domain": "a.test", "routes": {"a.test": {"upstream": ["cluster-dns"]}}}),
        &[],
    );
}

#[test]
fn dns64_is_exact_for_outside_names_and_both_families() {
    check(
        ". { CLUSTER; forward . /etc/resolv.conf }; a.test { dns64 { allow_ipv4; translate_all }; forward . /etc/resolv.conf }",
        &json!({"routes": {"a.test": {"dns64": "64:ff9b::/96", "aaaa": false}}}),
        &[],
    );
    check_root(
        "CLUSTER; dns64 { allow_ipv4 }",
        &json!({"dns64": "64:ff9b::/96"}),
        &["~dns64"],
    );
}

#[test]
fn translate_all_beneath_the_same_prefix_repeats_it() {
    let block = |zone, more| {
        format!("{zone} {{ dns64 {{ allow_ipv4; {more} }}; forward . /etc/resolv.conf }}; ")
    };
    check(
        &(block(".", "") + &block("a.test", "translate_all")),
        &json!({"dns64": "64:ff9b::/96", "routes": {"a.test": {"dns64": "64:ff9b::/96", "aaaa": false}}}),
        &[],
    );
}

#[test]
fn logs_become_one_filter() {
    let errors = ["SERVFAIL", "REFUSED", "FORMERR", "NOTIMP"];
    check_root("log", &json!({"query-log": true}), &[]);
    check_root(
        "log . { class denial }",
        &json!({"query-log": {"rcodes": ["NXDOMAIN"]}}),
        &["~log ."],
    );
    check_root(
        "log . { class error }",
        &json!({"query-log": {"rcodes": errors}}),
        &[],
    );
    check_root(
        "log a.test b.test \"{name}\"",
        &json!({"query-log": {"names": ["a.test", "b.test"]}}),
        &[],
    );
    check_root(
        "log a.test; log . { class error }",
        &json!({"query-log": true}),
        &["~log ."],
    );
}

#[test]
fn an_access_list_must_guard_every_zone() {
    let list = "acl { allow net 10.0.0.0/8; block }";
    check_root(list, &json!({"allow": ["10.0.0.0/8"]}), &[]);
    check_root(
        &list.replace("acl", "acl a.test"),
        &json!({}),
        &["acl a.test"],
    );
    check_root("acl { block net 10.0.0.0/8 }", &json!({}), &["acl"]);
}

#[test]
fn a_rewrite_that_an_alias_cannot_follow_is_left_out() {
    check_root(
        "rewrite continue name a.test b.test; rewrite name b.test c.test",
        &json!({"aliases": {"b.test": "c.test"}}),
        &["rewrite continue name a.test b.test"],
    );
    check(
        ". { rewrite name suffix .a.test .b.test; forward . 192.0.2.1 }; x.a.test { forward . 192.0.2.1 }",
        &json!({"upstream": ["192.0.2.1"]}),
        &["rewrite name suffix .a.test .b.test"],
    );
    check_root(
        "rewrite name prefix a b",
        &json!({}),
        &["rewrite name prefix a b"],
    );
}

#[test]
fn an_answer_rule_must_restore_the_name() {
    check_root(
        r"rewrite { name regex (.*)\.a\.test\.$ {1}.b.test; answer name (.*)\.b\.test {1}.c.test }",
        &json!({"aliases": {"*.a.test": "*.b.test"}}),
        &["~rewrite"],
    );
}

#[test]
fn a_template_that_computes_or_has_a_hole_is_left_out() {
    let template = "template IN A a.test";
    check_root(
        &format!("{template} {{ answer \"{{{{ .Name }}}} IN A {{{{ .Group.a }}}}\" }}"),
        &json!({}),
        &[template],
    );
    check_root(
        &format!(
            "template ANY ANY x.a.test {{ rcode NXDOMAIN }}; {template} {{ answer \"{{{{.Name}}}} A 192.0.2.1\" }}"
        ),
        &json!({"routes": {"x.a.test": {"upstream": "nxdomain"}}, "hosts": {"a.test": ["192.0.2.1"]}}),
        &[template],
    );
}

#[test]
fn a_block_on_cluster_names_is_reported() {
    check_root(
        "CLUSTER; template ANY ANY cluster.local { rcode NXDOMAIN }",
        &json!({}),
        &["template ANY ANY cluster.local"],
    );
}

#[test]
fn what_nodens_would_refuse_is_left_out_alone() {
    check(
        ". { forward . 192.0.2.1; cache 30 { servfail 1h }; rewrite name a.test 192.0.2.1; rewrite name b.test c.test }",
        &json!({"upstream": ["192.0.2.1"], "max-ttl": "30s", "aliases": {"b.test": "c.test"}}),
        &["cache 30", "rewrite name a.test 192.0.2.1"],
    );
}

#[test]
fn a_network_becomes_its_reverse_zones() {
    let zones = |text| {
        Zone::parse_all(text)
            .unwrap()
            .iter()
            .map(Zone::to_string)
            .collect::<Vec<_>>()
    };
    assert_eq!(
        zones("10.1.2.3/15"),
        ["0.10.in-addr.arpa", "1.10.in-addr.arpa"]
    );
    assert_eq!(zones("0.0.0.0/0"), ["in-addr.arpa"]);
    assert_eq!(zones("fc00::/7"), ["c.f.ip6.arpa", "d.f.ip6.arpa"]);
}

#[test]
fn with_two_cluster_domains_the_settings_say_which_one_they_are_for() {
    let plugin = "kubernetes prod.test cluster.local in-addr.arpa ip6.arpa";
    check_root(
        &format!("{plugin} {{ pods insecure; fallthrough in-addr.arpa ip6.arpa }}"),
        &json!({
            "cluster-domain": "cluster.local",
            "aliases": {"prod.test": "cluster.local", "*.prod.test": "*.cluster.local"},
        }),
        &[&format!("~{plugin}")],
    );
}
