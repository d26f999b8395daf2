//! What users have stored: settings files, chart values, and the addresses and rules on a node.
//!
//! `tests/promises` has a sample of each format, and every format must go on loading. The settings
//! and the values are still in format 1, and each release's new keys have a sample of their own.

use std::fs;

use serde_json::Value;

use super::{Lines, hold, promised};
use crate::chart::render;
use crate::support::{Client, Launch, Namespace, assert_has, cluster_ip, nodens, repo, run, sh};

/// The kept files whose names start with `prefix`.
fn kept(prefix: &str) -> Vec<Value> {
    let files = fs::read_dir(repo("tests/promises"))
        .unwrap()
        .map(Result::unwrap);
    files
        .filter(|file| file.file_name().to_string_lossy().starts_with(prefix))
        .map(|file| serde_saphyr::from_str(&fs::read_to_string(file.path()).unwrap()).unwrap())
        .collect()
}

fn check_config(file: &str) -> String {
    let path = repo("tests/promises").join(file);
    run(nodens().args(["check-config", "--config"]).arg(path), "")
}

#[test]
fn the_kept_settings_files_use_every_setting() {
    let files = kept("settings-");
    let flags = promised("commands.txt");
    let keys = flags
        .iter()
        .filter_map(|line| line.strip_prefix("serve --"))
        .filter(|flag| !flag.contains(' ') && !["config", "help"].contains(flag));
    for key in keys.chain(["routes", "hosts", "aliases", "policies"]) {
        assert!(
            files.iter().any(|file| !file[key].is_null()),
            "use {key} in a new tests/promises/settings-*.yaml"
        );
    }
}

#[test]
fn the_newest_settings_load() {
    let path = repo("tests/promises/settings-format-1-newest.yaml");
    let shown = run(
        nodens()
            .args(["check-config", "--upstream", "127.0.0.1", "--config"])
            .arg(path),
        "",
    );
    assert_has(&shown, &["The settings are valid."]);
}

#[test]
fn settings_in_format_1_load_and_mean_the_same() {
    assert_has(
        &check_config("settings-format-1-node.yaml"),
        &[
            "serve k8s.example. on 169.254.25.10:53, [fd00:169:254:20::10]:53",
            "answer 2 aliases and 3 hosts",
            "forward . to tls://127.0.0.2:853, tls://127.0.0.3:8853, and cache for up to 600s",
            "forward stub.example. to 127.0.0.7:53, and cache for up to 30s",
            "forward corp.example. to 127.0.0.4:53, 127.0.0.5:5353, and cache for up to 600s",
            "forward lab.corp.example. to 127.0.0.4:53, 127.0.0.5:5353, and cache for up to 10s",
            "forward clusterset.local. to 127.0.0.10:53, and cache for up to 600s",
            "forward all.example. to tls://127.0.0.6:853, and cache for up to 120s",
        ],
    );
    assert_has(
        &check_config("settings-format-1-files.yaml"),
        &[
            "serve cluster.local. on 127.0.0.1:1053",
            "forward . to tcp://127.0.0.8:53, and cache for up to 60s",
        ],
    );
}

#[test]
fn the_settings_that_were_added_to_format_1_load_and_mean_the_same() {
    assert_has(
        &check_config("settings-format-1-more.yaml"),
        &[
            "serve only Services labelled tier=front,!legacy",
            "answer 1 aliases and 1 hosts",
            "keep negative answers for at least 5s; without EDNS; ask for no AAAA records; make AAAA records in 64:ff9b::/96",
            "refuse no.example.",
            "log a share of 0.01 of the queries in corp.example. with SERVFAIL or REFUSED slower than 100ms",
        ],
    );
}

/// Adds the path to each value that a schema declares, and each choice of a value.
fn add_values(path: &str, schema: &Value, values: &mut Lines) {
    for (key, property) in schema["properties"].as_object().into_iter().flatten() {
        let path = format!("{path}/{key}");
        for choice in property["enum"].as_array().into_iter().flatten() {
            values.insert(format!("{path} {choice}"));
        }
        if key != "settings" {
            add_values(&path, property, values);
        }
        values.insert(path);
    }
}

#[test]
fn every_chart_value_is_still_there_and_the_kept_values_files_use_it() {
    let schema = fs::read_to_string(repo("manifests/chart/values.schema.json")).unwrap();
    let mut offered = Lines::new();
    add_values("", &serde_json::from_str(&schema).unwrap(), &mut offered);
    hold("values.txt", &offered);

    let files = kept("values-");
    for path in offered.iter().filter(|line| !line.contains(' ')) {
        assert!(
            files.iter().any(|file| file.pointer(path).is_some()),
            "use {path} in a new tests/promises/values-*.yaml"
        );
    }
}

#[test]
#[ignore = "needs helm; scripts/test runs it"]
fn a_values_file_in_format_1_renders_an_agent_that_starts() {
    let manifests = render("-f ../tests/promises/values-format-1.yaml");

    // The free texts of that file are numbered, so that each can be followed into the manifests.
    let values = fs::read_to_string(repo("tests/promises/values-format-1.yaml")).unwrap();
    let words = values.split(|c: char| !c.is_ascii_alphanumeric());
    let marks: Vec<_> = words.filter(|word| word.starts_with("mark")).collect();
    assert_eq!(marks.len(), 20);
    assert_has(&manifests, &marks);
    assert_has(
        &manifests,
        &[
            "imagePullPolicy: Never",
            "nominalConcurrencyShares: 17",
            "minReadySeconds: 11",
            "maxSurge: 3",
            "targetPort: 1053",
            "interval: 45s",
            "memory: 99Mi",
        ],
    );

    let (arguments, checked) = crate::chart::check_config(&manifests, "");
    assert_has(
        &arguments,
        &[
            "--admin [127.0.0.1]:9999",
            "--conntrack",
            "--take-service mark01/mark06",
            "--watch services",
            "--list-spread 7s",
            "--watch-pods node",
            "--cache-size 16Mi",
        ],
    );
    assert_has(
        &checked,
        &[
            "serve mark05.example. on 169.254.25.10:53",
            "answer 0 aliases and 1 hosts",
            "forward corp.example. to 127.0.0.4:53",
        ],
    );
}

/// `chart::values` follows the other values of this file into the manifests.
#[test]
#[ignore = "needs helm; scripts/test runs it"]
fn the_values_that_were_added_to_format_1_render_an_agent_that_starts() {
    let manifests = render("-f ../tests/promises/values-format-1-more.yaml");
    assert_has(&manifests, &["node-a"]);
    let (arguments, _) = crate::chart::check_config(&manifests, "--upstream 127.0.0.2");
    assert_has(&arguments, &["--remove-nodelocaldns"]);
}

/// Moves this thread to a new node whose firewall drops DNS.
fn enter_a_closed_node() {
    Namespace::new().enter();
    sh(
        "for tables in iptables-nft ip6tables-nft; do $tables -A INPUT -p udp --dport 53 -j DROP; done",
    );
}

/// The addresses and rules, in sorted lines. The elements of a set come and go with the traffic.
fn node_state() -> String {
    sh("{ ip -oneline address show lo; nft --stateless --terse list ruleset 2>/dev/null; } | sort")
}

/// Puts on this node what an agent leaves there when it stops.
fn load_node(table: &str) {
    sh(&format!(
        "cd '{}'; ip -batch node-addresses.ip; nft --file {table}
         iptables-nft-restore --noflush node-firewall-ipv4.rules
         ip6tables-nft-restore --noflush node-firewall-ipv6.rules",
        repo("tests/promises").display()
    ));
}

/// What an agent leaves on this node, after it has answered there.
fn state_after_an_agent() -> String {
    let agent = Launch::on_node()
        .objects(&cluster_ip("cart", "10.96.0.5"))
        .flags("--node-setup --cluster-dns 10.96.0.11 --cluster-dns fd00:96::b")
        .flags("--listen 169.254.20.10:53 --listen [fd00:169:254:20::10]:53 --listen 10.96.0.10:53")
        .spawn();
    // No cluster's DNS answers here, so the agent would put off its readiness.
    agent.await_log("synced");
    Client::routed("169.254.20.10:53").expect(&[("cart.shop.svc A", "A 10.96.0.5")]);
    drop(agent);
    node_state()
}

const TABLES: [&str; 3] = [
    "node-format-1.nft",
    "node-format-2.nft",
    "node-format-3.nft",
];

#[test]
#[ignore = "needs root; scripts/test runs it"]
fn teardown_removes_every_format_of_the_node() {
    for table in TABLES {
        enter_a_closed_node();
        let clean = node_state();
        load_node(table);
        assert_ne!(node_state(), clean);
        run(nodens().arg("teardown"), "");
        assert_eq!(node_state(), clean, "{table}");
    }
}

#[test]
#[ignore = "needs root; scripts/test runs it"]
fn an_agent_takes_over_every_format_of_the_node() {
    enter_a_closed_node();
    let fresh = state_after_an_agent();
    for table in TABLES {
        enter_a_closed_node();
        load_node(table);
        assert_eq!(state_after_an_agent(), fresh, "{table}");
    }
}
