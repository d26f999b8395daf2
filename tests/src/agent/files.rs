//! `--from`.

use std::fs::{self, File};

use crate::support::{Agent, Launch, assert_has, cluster_ip, repo};

const JSON_SPEC: &str =
    r#""metadata": {"name": "cart", "namespace": "shop"}, "spec": {"clusterIP": "10.96.0.5"}"#;

fn from(name: &str, content: impl AsRef<[u8]>) -> Launch {
    Launch::new().file(name, content).flag("--from", name)
}

#[track_caller]
fn has_cart(agent: &Agent) {
    assert_eq!(agent.ask("cart.shop.svc A"), "A 10.96.0.5");
}

#[test]
fn a_real_dump_is_read_from_standard_input() {
    let agent = Launch::new()
        .flags("--from -")
        .stdin(File::open(repo("tests/lab/dump.yaml")).unwrap())
        .start();
    agent.expect(&[
        ("kubernetes.default.svc A", "A 10.96.0.1"),
        ("unready.default.svc A", "NXDOMAIN"),
    ]);
    assert!(
        agent
            .ask("db-0.db.default.svc A")
            .starts_with("A 10.244.0.")
    );
    assert_eq!(
        agent.ask("db-0.db-peers.default.svc A"),
        agent.ask("db-0.db.default.svc A")
    );
}

#[test]
fn every_shape_that_people_have_gives_the_same_service() {
    let yaml = "apiVersion: v1\nkind: Service\nmetadata:\n  name: cart\n  namespace: shop\nspec:\n  clusterIP: 10.96.0.5\n";
    let utf16: Vec<u8> = format!("\u{feff}{yaml}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    has_cart(&from("powershell.yaml", utf16).start());
    has_cart(
        &from(
            "windows-1252.yaml",
            [b"# caf\xe9\n", yaml.as_bytes()].concat(),
        )
        .start(),
    );
    for (name, text) in [
        (
            "windows.yaml",
            format!("\u{feff}{}", yaml.replace('\n', "\r\n")),
        ),
        ("capitals.yaml", yaml.to_uppercase()),
        (
            "empty-documents.yaml",
            format!("---\n# Source: a.yaml\n---\n\n---\n{yaml}---\n...\n"),
        ),
        ("flow", cluster_ip("cart", "10.96.0.5").replace("---\n", "")),
        (
            "anchors.yaml",
            format!(
                "x: &s {{clusterIP: 10.96.0.5}}\n{}",
                yaml.replace("clusterIP: 10.96.0.5", "<<: *s")
            ),
        ),
        (
            "repeats.yaml",
            yaml.replace(
                "spec:",
                "  name: cart\n  labels: {v: 1, v: 2, w: [x]}\nspec:",
            ),
        ),
        (
            "nulls.yaml",
            format!("{yaml}  ports:\n  type:\nstatus: {{}}\n"),
        ),
        (
            "one.json",
            format!("\u{feff}{{\"kind\": \"Service\", {JSON_SPEC}}}"),
        ),
        (
            "lines.json",
            format!("{{\"kind\": \"Pod\"}}\n{{\"kind\": \"Service\", {JSON_SPEC}}}\n"),
        ),
        (
            "array.json",
            format!("[{{\"kind\": \"Service\", {JSON_SPEC}}}]"),
        ),
        (
            "raw.json",
            format!("{{\"kind\": \"ServiceList\", \"items\": [{{{JSON_SPEC}}}]}}"),
        ),
        (
            "sorted.json",
            format!("{{\"items\": [{{{JSON_SPEC}}}], \"kind\": \"ServiceList\"}}"),
        ),
    ] {
        println!("{name}");
        has_cart(&from(name, text).start());
    }
}

#[test]
fn helm_output_takes_the_defaults_and_other_kinds_are_passed_over() {
    let agent = from(
        "helm.yaml",
        "kind: Service\napiVersion: v1\nmetadata: {name: fresh}\nspec: {ports: [{port: 80}]}\n---\n\
         kind: Service\napiVersion: serving.knative.dev/v1\nmetadata: {name: knative}\nspec: {ports: 7}\n---\n\
         kind: ConfigMap\nmetadata: {name: c, namespace: tools, name: twice}\ndata: {9000: x, y: .inf, z: !!binary /w==}\n---\n\
         replicas: 3\n",
    )
    .start();
    agent.expect(&[
        ("fresh.default.svc A", "NODATA"),
        ("knative.default.svc A", "NXDOMAIN"),
        ("tools.svc A", "NODATA"),
    ]);
    assert_has(
        &agent.log(),
        &["Service default/fresh has no cluster IP yet"],
    );
}

#[test]
fn a_folder_is_read_in_depth_and_a_later_object_wins() {
    let launch = Launch::new()
        .file("all/a.YML", cluster_ip("cart", "10.96.0.99"))
        .file("all/deep/b.yaml", cluster_ip("cart", "10.96.0.5"))
        .file("all/README.md", "not: [yaml")
        .file("all/.git/c.yaml", "not: [yaml");
    let agent = launch.flags("--from all").start();
    has_cart(&agent);
    assert_has(&agent.log(), &["Service shop/cart is defined twice"]);
}

#[test]
fn a_bad_file_stops_start_up_with_its_name_line_and_cause() {
    let service = "---\n# first\n---\nkind: Namespace\nmetadata: {name: a}\n---\nkind: Service\nmetadata:\n  name: cart\nspec:\n";
    let slice = "items:\n- {kind: Pod}\n- kind: EndpointSlice\n  metadata: {name: s}\n  addressType: IPv4\n  endpoints:\n";
    let json = "{\"items\": [\n{\"kind\": \"Service\",\n\"metadata\": {\"name\": \"cart\"},\n\"spec\": {\"ports\": 7}}\n]}";
    for (name, text, parts) in [
        (
            "a.yaml",
            format!("{service}  ports: [\n  type: x\n"),
            &["a.yaml, line "][..],
        ),
        (
            "b.yaml",
            format!("{service}  ports:\n  - port: 1\n  - port: http\n"),
            &["b.yaml, line 13", "Service cart", "spec.ports[1].port"],
        ),
        (
            "c.yaml",
            format!("{service}  type: ClusterIP\n  clusterIP: 10.96.0.300\n"),
            &["c.yaml, line 12", "\"10.96.0.300\" is not an address"],
        ),
        (
            "d.yaml",
            format!("{service}  type: ClusterIP\nkind: Namespace\n"),
            &["d.yaml, line 12", "`---` missing"],
        ),
        (
            "e.yaml",
            format!("{slice}  - addresses: [10.0.0.1]\n  - addresses: ['fd00::1']\n"),
            &["e.yaml, line 8", "not an IPv4 address"],
        ),
        (
            "f.yaml",
            "a: 1\n---\nmetadata: {name: cart}\n".to_owned(),
            &["f.yaml, line 3", "it has no kind"],
        ),
        (
            "g.yaml",
            "a: 1\nb: {{ .Values.b | quote }}\n{{- end }}\n".to_owned(),
            &["g.yaml, line ", "helm template"],
        ),
        (
            "k.yaml",
            "a: 1\nkind: Service.\n".to_owned(),
            &["k.yaml, line 2", "kind \"Service.\""],
        ),
        (
            "l.yaml",
            format!("{service}  clusterIP: 10.96.0.5\n  clusterip: 10.96.0.6\n"),
            &["l.yaml, line 12", "spec.clusterIP", "stands twice"],
        ),
        (
            "m.yaml",
            format!("{service}{}  - 10.96.0.5\n", "  # a comment\n".repeat(200)),
            &["m.yaml, line 10", "spec: it is not a mapping"],
        ),
        (
            "n.json",
            format!("{{\"kind\": \"Pod\"}}\nnull\n{json}"),
            &["n.json, line 6", "spec.ports"],
        ),
        (
            "o.yaml",
            "a: 1\n---\nWarning, no chart\n---\nb: 2\n".to_owned(),
            &["o.yaml, line 3", "not a Kubernetes object"],
        ),
        ("h.json", json.to_owned(), &["h.json, line 4", "spec.ports"]),
        ("i.json", json[..40].to_owned(), &["i.json, line 3", "EOF"]),
    ] {
        assert_has(&from(name, text).refusal(), parts);
    }
    assert_has(
        &Launch::new().flags("--from absent.yaml").refusal(),
        &["absent.yaml: No such file"],
    );
}

#[test]
fn deep_nesting_alias_bombs_and_oversized_files_are_refused() {
    let levels = (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9)));
    let bomb = levels.fold("a0: &a0 [x]\n".to_owned(), |text, level| text + &level);
    assert_has(&from("bomb.yaml", bomb).refusal(), &["bomb.yaml, line "]);
    assert_has(
        &from("deep.yaml", "spec: ".to_owned() + &"[".repeat(100_000)).refusal(),
        &["deep.yaml, line 1"],
    );
    assert_has(
        &from("deep.json", "{\"spec\": ".repeat(100_000)).refusal(),
        &["deep.json, line 1", "recursion limit"],
    );

    let launch = from("huge.yaml", "");
    fs::OpenOptions::new()
        .write(true)
        .open(launch.dir.path().join("huge.yaml"))
        .unwrap()
        .set_len(257 << 20)
        .unwrap();
    assert_has(
        &launch.refusal(),
        &["huge.yaml: it is over the limit of 256 MiB"],
    );
}

#[test]
fn a_dump_past_the_yaml_librarys_own_budget_is_read() {
    let services: String = (0..12_000)
        .map(|n| cluster_ip(&format!("s{n}"), &format!("10.97.{}.{}", n / 250, n % 250)))
        .collect();
    let agent = from(
        "list.yaml",
        format!("items:\n{}", services.replace("---\n", "- ")),
    )
    .file(
        "many.yaml",
        services
            .split_inclusive("---\n")
            .take(2000)
            .collect::<String>(),
    )
    .flags("--from many.yaml")
    .start();
    assert_eq!(
        agent.metric("nodens_index_objects kind=\"service\""),
        12_000
    );
}

#[test]
fn aliases_may_add_as_many_nodes_as_the_docs_say() {
    // 900 aliases of 1,001 nodes each, in a file of a few kilobytes.
    let text = format!(
        "a: &a [{}]\nb: [{}]\n{}",
        "x,".repeat(1000),
        "*a,".repeat(900),
        cluster_ip("cart", "10.96.0.5")
    );
    has_cart(&from("aliases.yaml", text).start());
}

#[test]
#[ignore = "needs dig; scripts/test runs it"]
fn the_bundled_example_gives_what_the_readme_says() {
    let agent = Launch::new()
        .flag("--from", repo("manifests/examples/cluster.yaml"))
        .start();
    let readme = fs::read_to_string(repo("README.md")).unwrap();
    let lines: Vec<_> = readme
        .lines()
        .filter_map(|line| {
            line.strip_prefix("dig @127.0.0.1 -p 1053 ")?
                .split_once(" # ")
        })
        .collect();
    assert!(lines.len() >= 3);
    for (arguments, want) in lines {
        let mut dig = std::process::Command::new("dig");
        dig.args([&format!("@{}", agent.address.ip()), "-p", "1053"])
            .args(arguments.split_whitespace());
        assert_eq!(
            crate::support::run(&mut dig, "").trim(),
            want.split(',').next().unwrap()
        );
    }
}
