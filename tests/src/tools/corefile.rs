//! `nodens compare --corefile`: where Corefiles come from, and that the result loads.

use std::fs;

use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::tool;
use crate::support::{assert_has, loopback, nodens, output, property_runner, repo, text};

const STDIN: &str = "compare --corefile /dev/stdin";

fn stock(name: &str) -> String {
    fs::read_to_string(repo("tests/corefiles/stock").join(name)).unwrap()
}

fn translation(command: &str, input: &str) -> Value {
    let mut report: Value =
        serde_json::from_str(&tool(&format!("{command} -o json"), input).1).unwrap();
    report["corefile"].take()
}

#[track_caller]
fn assert_loads(settings: &str) {
    let check = format!(
        "check-config --config /dev/stdin --upstream {}",
        loopback(9)
    );
    assert_eq!(tool(&check, settings).0, 0, "{settings}");
}

#[track_caller]
fn refusal(input: &str) -> String {
    let done = output(nodens().args(STDIN.split(' ')), input);
    assert_eq!(
        (done.status.code(), text(&done.stdout)),
        (Some(2), String::new())
    );
    text(&done.stderr)
}

fn config_map(name: &str, data: &Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})
}

#[test]
fn stock_corefiles_raise_no_alarm() {
    let plain = json!({"max-ttl": "30s"});
    let with_ttl = json!({"max-ttl": "30s", "ttl": "30s"});
    let blocked = json!({
        "internal.cloudapp.net": {"upstream": ["cluster-dns"]},
        "reddog.microsoft.com": {"upstream": "nxdomain"},
    });
    let reverse = json!({"upstream": ["cluster-dns"], "protocol": "tcp"});
    for (name, settings) in [
        ("kubeadm", &with_ttl),
        ("eks", &plain),
        (
            "aks",
            &json!({"max-ttl": "30s", "ttl": "30s", "routes": blocked, "cluster-dns-service": "kube-system/kube-dns"}),
        ),
        (
            "k3s",
            &json!({"max-ttl": "30s", "hosts": {"server-1": ["192.0.2.21"]}}),
        ),
        ("rke2", &with_ttl),
        ("kubespray", &plain),
        (
            "node-local-dns",
            &json!({
                "max-ttl": "30s",
                "cluster-dns-service": "kube-system/kube-dns",
                "routes": {"in-addr.arpa": reverse, "ip6.arpa": reverse},
            }),
        ),
    ] {
        let command = format!("compare --corefile tests/corefiles/stock/{name}");
        let (status, said) = tool(&command, "");
        assert_eq!(status, 0, "{said}");
        assert_loads(&said);
        assert_eq!(translation(&command, "")["settings"], *settings, "{name}");
    }
}

#[test]
fn a_corefile_means_the_same_however_it_was_saved() {
    let corefile = stock("kubeadm")
        + "corp.example:53 {\n hosts {\n 2001:db8::a db.corp.example\n fallthrough\n }\n \
           rewrite name suffix .a.corp.example .b.corp.example answer auto\n \
           template ANY ANY ads.corp.example {\n rcode NXDOMAIN\n }\n forward . 192.0.2.53\n whoami\n}\n";
    let essence = |text: &str| {
        let all = translation(STDIN, text);
        (all["settings"].clone(), all["bypassed"][0]["line"].clone())
    };
    for saved in [
        corefile.replace('\n', "\r\n"),
        corefile.replace('\n', "\r"),
        format!("\u{feff}{corefile}"),
        corefile.replace('\n', " # a \"note {\n"),
        corefile.replace(' ', "\t"),
        corefile.replace(' ', "\u{a0}"),
        corefile.to_uppercase(),
        corefile.to_lowercase(),
        corefile.trim_end().to_owned(),
    ] {
        assert_eq!(essence(&saved), essence(&corefile), "{saved}");
    }
}

#[test]
fn manifests_are_read_with_their_other_keys_and_with_coredns_custom() {
    let main = config_map(
        "coredns",
        &json!({"Corefile": stock("k3s"), "NodeHosts": stock("NodeHosts")}),
    );
    let custom = config_map(
        "coredns-custom",
        &json!({"corp.server": "corp.example {\n forward . 192.0.2.53\n}", "odd.override": "\nnovel"}),
    );
    let cache = config_map(
        "node-local-dns",
        &json!({"Corefile": stock("node-local-dns")}),
    );
    let yaml = |object: &Value| serde_saphyr::to_string(object).unwrap();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [cache, custom, main]});
    for manifests in [
        yaml(&list),
        list.to_string(),
        format!("{}---\n{}", yaml(&main), yaml(&custom)),
    ] {
        let all = translation(STDIN, &manifests);
        assert_eq!(
            all["settings"]["hosts"],
            json!({"server-1": ["192.0.2.21"]})
        );
        assert_eq!(all["settings"]["upstream"], json!(["cluster-dns"]));
        assert_eq!(
            all["settings"]["routes"]["corp.example"]["upstream"],
            json!(["192.0.2.53"])
        );
        let reported = &all["bypassed"][0];
        assert_eq!(
            (&reported["file"], &reported["line"]),
            (&json!("custom/odd.override"), &json!(2))
        );
    }
    assert_has(
        &refusal(&yaml(&custom)),
        &["get configmap coredns coredns-custom"],
    );
    assert_has(&refusal("kind: ConfigMap\ndata: [\n"), &["not valid YAML"]);
    let two = format!("{0}---\n{0}", yaml(&cache));
    assert_has(&refusal(&two), &["several Corefiles"]);
}

#[test]
fn only_files_beside_the_corefile_are_read() {
    let dir = TempDir::new().unwrap();
    let path = |name: &str| dir.path().join(name).display().to_string();
    fs::create_dir_all(path("conf/more")).unwrap();
    fs::write(path("outside"), "192.0.2.1 secret.example\n").unwrap();
    fs::write(path("conf/more/a.conf"), "import b.part\n").unwrap();
    fs::write(path("conf/more/b.part"), "forward . 192.0.2.1\n").unwrap();
    let corefile = format!(
        ". {{\n import more/*.conf\n import ../outside\n import {0}\n import absent\n hosts {0} {{\n fallthrough\n }}\n}}\n",
        path("outside")
    );
    fs::write(path("conf/Corefile"), corefile).unwrap();
    let all = translation(&format!("compare --corefile {}", path("conf/Corefile")), "");
    assert_eq!(all["settings"], json!({"upstream": ["192.0.2.1"]}));
    let reported = all["bypassed"].as_array().unwrap().iter();
    assert_eq!(
        reported.map(|entry| &entry["line"]).collect::<Vec<_>>(),
        [3, 4, 5, 6]
    );
    assert!(!all.to_string().contains("secret"));
}

#[test]
fn a_corefile_that_would_grow_without_end_is_refused() {
    let doubling = (1..12).map(|n| {
        format!(
            "(s{n}) {{\n{}}}\n",
            format!("import s{}\n", n - 1).repeat(9)
        )
    });
    let doubling = format!(
        "(s0) {{\n}}\n{}. {{\n import s11\n}}",
        doubling.collect::<String>()
    );
    for (corefile, cause) in [
        (
            "(a) {\n import a\n}\n. {\n import a\n}\n".to_owned(),
            "cycle",
        ),
        (doubling, "100000 directives"),
        (
            format!(". {{\n cache {}\n}}", "10.0.0.0/9 ".repeat(1000)),
            "50000 zones",
        ),
        (format!(". {{\n{}}}", "errors\n".repeat(400_000)), "2 MiB"),
        (". {\n a {\n".repeat(50), "nested too deep"),
        (
            format!(". {{\n{}}}", "forward . 192.0.2.1\n".repeat(1001)),
            "1000 rules",
        ),
        (
            format!(". {{\n{}}}", "rewrite name regex a b\n".repeat(1001)),
            "1000 regular",
        ),
        (stub_domains(17_000, 15), "250,000 upstreams"),
    ] {
        assert_has(&refusal(&corefile), &[cause]);
    }
}

/// One server block, which forwards all its zones.
fn stub_domains(zones: usize, upstreams: usize) -> String {
    let zones: Vec<_> = (0..zones).map(|n| format!("z{n}.example")).collect();
    let upstreams: Vec<_> = (1..=upstreams).map(|n| format!("192.0.2.{n}")).collect();
    format!(
        "{} {{\n forward . {}\n}}\n",
        zones.join(" "),
        upstreams.join(" ")
    )
}

#[test]
fn a_corefile_at_the_limits_is_translated_whole() {
    for (zones, upstreams) in [(20_000, 1), (1, 15)] {
        let all = translation(STDIN, &stub_domains(zones, upstreams));
        assert_eq!(all["bypassed"], json!([]));
        assert_eq!(all["settings"]["routes"].as_object().unwrap().len(), zones);
    }
    let all = translation(STDIN, &stub_domains(1, 16));
    assert_has(&all["bypassed"].to_string(), &["forward . 192.0.2.1"]);
}

/// Blocks of directives whose words are drawn from small sets, so that they often bear on each other.
fn corefiles(directives: Vec<&'static str>) -> impl Strategy<Value = String> {
    let zone = || {
        select(vec![
            ".",
            "test",
            "a.test",
            "b.a.test",
            "c.test",
            "cluster.local",
            "svc.cluster.local",
            "old.cluster.local",
            "in-addr.arpa",
            "10.in-addr.arpa",
            "localhost",
        ])
    };
    let directive = (select(directives), zone(), zone()).prop_map(|(text, first, second)| {
        let text = text.replace("PATTERN", &first.replace('.', r"\."));
        text.replace("ZONE", first)
            .replace("OTHER", second)
            .replace("; ", "\n")
    });
    let block = (zone(), prop::collection::vec(directive, 0..8));
    let block =
        block.prop_map(|(zone, directives)| format!("{zone} {{\n{}\n}}\n", directives.join("\n")));
    prop::collection::vec(block, 1..5).prop_map(|blocks| blocks.concat())
}

const SOUND: [&str; 27] = [
    "forward . /etc/resolv.conf",
    "forward . 192.0.2.1",
    "forward ZONE 192.0.2.1 192.0.2.2 { except OTHER; force_tcp; max_age 1m }",
    "forward . tls://192.0.2.1 { tls_servername dns.test }",
    "forward . __PILLAR__CLUSTER__DNS__",
    "cache 10 ZONE",
    "cache { success 100 600 300; denial 100 60 90; servfail 1s }",
    "cache 30 { disable success ZONE; serve_stale 2h }",
    "kubernetes cluster.local in-addr.arpa { pods verified; fallthrough ZONE }",
    "kubernetes ZONE OTHER { ignore empty_service; zonal; namespaces a b }",
    "kubernetes cluster.local c.test { multicluster c.test; labels a=b; fallthrough }",
    "k8s_external ZONE",
    "k8s_external ZONE { fallthrough }",
    "hosts { 192.0.2.1 x.ZONE; ::1 OTHER; fallthrough }",
    "hosts none ZONE { 192.0.2.1 x.OTHER }",
    "rewrite name x.ZONE y.OTHER",
    "rewrite continue name suffix .ZONE .OTHER",
    r"rewrite name regex (.*)\.PATTERN {1}.OTHER answer auto",
    "rewrite type AAAA A",
    "template ANY ANY ZONE { rcode NXDOMAIN }",
    "template IN AAAA ZONE",
    "template IN A a.test { answer \"{{ .Name }} IN A 192.0.2.1\" }",
    "template IN ANY c.test { answer \"{{ .Name }} IN CNAME x.OTHER\" }",
    "dns64 { translate_all }",
    "acl ZONE { block }",
    "acl { allow net 10.0.0.0/8; block }",
    "log ZONE { class denial error }",
];

const UNSOUND: [&str; 14] = [
    "forward . 192.0.2.1 { max_age soon }",
    "forward . tls://192.0.2.1 { tls_servername a..b; tls /absent/ca.pem }",
    "cache 99999999999",
    "cache 4000000000 { servfail 1h }",
    "kubernetes cluster.local { ttl -1; labels in in (; namespaces a.b }",
    "hosts /absent { 192.0.2.1 192.0.2.2 true 1e3 *.x }",
    "rewrite name x.ZONE 192.0.2.1",
    "template IN A ZONE { answer \"{{ .Name }} IN A 192.0.2.1\" }",
    "dns64 2001:db8::/33",
    "acl { allow net here; block }",
    "bufsize 7",
    "import absent",
    "\"\"",
    "caf\u{e9}\u{1b}[0m \u{2028} #",
];

#[test]
fn whatever_the_corefile_its_translation_loads_and_so_do_settings_that_follow_it() {
    let all = corefiles([&SOUND[..], &UNSOUND].concat());
    let own = select(vec![
        "{}",
        "{min-ttl: 60, watch: headless}",
        "{max-ttl: 5, routes: {b.a.test: {min-ttl: 5}}}",
        "{upstream: 192.0.2.1, protocol: tls, tls-server-name: a.test}",
        "{routes: {x.a.test: {max-ttl: 1}, c.test: {min-ttl: 900}}}",
    ]);
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("Corefile");
    fs::write(
        dir.path().join("conf"),
        format!("nameserver {}", loopback(9)),
    )
    .unwrap();
    let follow = format!(
        "check-config --config /dev/stdin --corefile {0}/Corefile --resolv-conf {0}/conf --cluster-dns {1}",
        dir.path().display(),
        loopback(9)
    );
    let result = property_runner(200, 53).run(&(all, own), |(corefile, own)| {
        let (status, said) = tool(STDIN, &corefile);
        prop_assert!(status < 2);
        assert_loads(&said);
        fs::write(&path, corefile).unwrap();
        prop_assert_eq!(tool(&follow, own).0, 0);
        Ok(())
    });
    result.unwrap();
}
