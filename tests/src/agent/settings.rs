//! The settings file, its neighbours, and reloading them.

use std::fs;
use std::os::unix::fs::symlink;

use nix::sys::signal::Signal;

use crate::support::{
    Agent, Launch, Load, Mock, assert_has, cluster_ip, eventually, nodens, output, query, text,
};

const WWW: &str = "www.example. A";

/// The exit status and all that `check-config` prints. Each file is a name and its content.
fn check(files: &[(&str, &str)]) -> (i32, String) {
    let launch = files.iter().fold(Launch::new(), |launch, (name, content)| {
        launch.file(name, content)
    });
    let done = output(
        nodens().current_dir(&launch.dir).args([
            "check-config",
            "--config",
            files[0].0,
            "--upstream",
            "127.0.0.1",
        ]),
        "",
    );
    (
        done.status.code().unwrap(),
        text(&[done.stdout, done.stderr].concat()),
    )
}

#[test]
fn flags_beat_the_file_which_beats_the_config_map_which_beats_resolv_conf() {
    let mocks = [1, 2, 3, 4].map(Mock::constant);
    for layers in 1..=4 {
        let mut launch = Launch::new()
            .objects("")
            .file("conf", format!("nameserver {}", mocks[0].address));
        launch = launch.flags("--resolv-conf conf --kube-dns-config map");
        if layers > 1 {
            launch = launch.file(
                "map/upstreamNameservers",
                format!("[\"{}\"]", mocks[1].address),
            );
        }
        launch = launch.config(&if layers > 2 {
            format!("upstream: [{}]", mocks[2].address)
        } else {
            String::new()
        });
        if layers > 3 {
            launch = launch.upstream(mocks[3].address);
        }
        assert_eq!(launch.start().ask(WWW), format!("A 192.0.2.{layers}"));
    }
}

#[test]
fn a_file_as_people_type_it_means_the_same() {
    let clean = check(&[(
        "a.yaml",
        "cluster-domain: k8s.example\nmax-ttl: 60\nroutes:\n  corp.example: {upstream: [192.0.2.53], protocol: tcp}\n",
    )]);
    assert_has(
        &clean.1,
        &[
            "serve k8s.example. on",
            "forward corp.example. to tcp://192.0.2.53:53, and cache for up to 60s",
        ],
    );
    let typed = "\u{feff}---\r\n# ours\r\n---\r\nclusterDomain: K8S.Example.\r\nMAX_TTL: '1m'\r\nhosts:\r\nprefetch: true\r\n\
                 Routes:\r\n  Corp.Example.:\r\n    Upstream: 192.0.2.53 # one\r\n    protocol: TCP\r\n---\r\n";
    assert_eq!(check(&[("a.yaml", typed)]), clean);
}

#[test]
fn a_fault_gets_its_line_and_the_nearest_choice() {
    let deep = format!("allow: {}", "[".repeat(100_000));
    let bomb = (1..12).fold("a0: &a0 [x]\n".to_owned(), |text, n| {
        text + &format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9))
    });
    for (yaml, parts) in [
        (
            "ttl: 5\nupstreams: [192.0.2.1]\n",
            &["line 2: upstreams: there is no such setting here; the nearest is upstream"][..],
        ),
        ("\npod-names: aliass\n", &["line 2", "the nearest is alias"]),
        ("\nttl:\u{a0}5\n", &["line 2", "no-break space"]),
        ("rotes: {}\n", &["the nearest is routes"]),
        (
            "workers: 0\n",
            &["line 1: workers: \"0\" is not a whole number above 0"],
        ),
        ("ttl: [1, 2]\n", &["one value, not a list"]),
        ("max-ttl: 1\nmaxTtl: 2\n", &["line 2", "set twice"]),
        (
            "allow:\n- 10.0.0.0/8\n- 10.0.0.0/33\n",
            &["line 3", "is not a network"],
        ),
        (
            "routes:\n  a.example:\n    upstream: 192.0.2.1\n    protocl: tcp\n",
            &["line 4", "the nearest is protocol"],
        ),
        (
            "routes:\n  a.example: tls://192.0.2.1\n",
            &["line 2", "set protocol to \"tls\""],
        ),
        (
            "routes:\n  a.example: {upstream: 192.0.2.1, protocol: tls}\n",
            &["line 2", "needs tls-server-name"],
        ),
        (
            "routes:\n  a.example: 192.0.2.1\n  A.example.: 192.0.2.2\n",
            &["line 3", "has a route already"],
        ),
        (
            "routes: {a.example: cluster-dns}\n",
            &["set cluster-dns or cluster-dns-service"],
        ),
        (
            "hosts:\n  192.0.2.1: a.example\n",
            &["line 2", "the name comes first"],
        ),
        (
            "aliases:\n  a.example: '*.b.example'\n",
            &["line 2", "both sides"],
        ),
        ("ttl: 1\n---\nttl: 2\n", &["line 3", "a second document"]),
        (
            "hosts-file: hosts\n",
            &["hosts, line 2: \"a.example\" is not an IP address"],
        ),
        (
            "kube-dns-config: map\n",
            &["map/stubDomains", "line 1 column"],
        ),
        (&deep, &["a.yaml, line 1"]),
        (&bomb, &["a.yaml, line "]),
    ] {
        let (status, said) = check(&[
            ("a.yaml", yaml),
            ("hosts", "\na.example 192.0.2.1"),
            ("map/stubDomains", "{a: b}"),
        ]);
        assert_eq!(status, 1, "{said}");
        assert_has(&said, parts);
    }
}

#[test]
fn a_change_applies_live_and_empties_only_the_cache_of_the_route_that_changed() {
    let [root, old, new] = [1, 2, 3].map(Mock::constant);
    let config = |corp: &Mock, more: &str| {
        format!(
            "routes: {{corp.test: {}}}\nhosts-file: hosts\n{more}",
            corp.address
        )
    };
    let launch = Launch::new()
        .objects("")
        .config(&config(&old, ""))
        .file("hosts", "")
        .file("conf", format!("nameserver {}", root.address));
    let agent = launch.flags("--resolv-conf conf").start();
    agent.expect(&[(WWW, "A 192.0.2.1"), ("a.corp.test. A", "A 192.0.2.2")].repeat(2));

    agent.rewrite("nodens.yaml", &config(&new, "ttl: 9"));
    agent.expect(&[(WWW, "A 192.0.2.1"), ("a.corp.test. A", "A 192.0.2.3")]);
    assert_eq!(
        (
            root.count(),
            agent.udp(&query("dns-version TXT")).answers[0].ttl
        ),
        (1, 9)
    );
    agent.rewrite("conf", &format!("nameserver {}", old.address));
    agent.expect(&[(WWW, "A 192.0.2.2")]);
    agent.rewrite("hosts", "192.0.2.9 www.example");
    agent.expect(&[(WWW, "A 192.0.2.9")]);

    agent.rewrite("nodens.yaml", "ttl: 1\nrotes: {}\n");
    agent.expect(&[(WWW, "A 192.0.2.9"), ("b.corp.test. A", "A 192.0.2.3")]);
    assert_eq!(
        (
            agent.metric("nodens_reload_failed_total"),
            agent.metric("nodens_reload_ok")
        ),
        (1, 0)
    );
    assert_has(
        &agent.log(),
        &["the last good ones stay: nodens.yaml, line 2"],
    );

    agent.rewrite(
        "nodens.yaml",
        &config(&old, "cluster-domain: other.example"),
    );
    agent.expect(&[
        ("a.corp.test. A", "A 192.0.2.2"),
        ("dns-version TXT", "TXT \"1.1.0\""),
    ]);
    assert_eq!(
        (
            agent.metric("nodens_reload_ok"),
            agent.metric("nodens_reload_restart_needed")
        ),
        (1, 1)
    );
    assert_has(
        &agent.log(),
        &["a change to cluster-domain needs a restart"],
    );
    agent.rewrite("nodens.yaml", &config(&old, ""));
    assert_eq!(agent.metric("nodens_reload_restart_needed"), 0);
}

#[test]
fn a_config_map_is_followed_as_it_appears_and_through_its_symlink_swap() {
    let mocks = [1, 2, 3].map(Mock::constant);
    let agent = Launch::new()
        .objects("")
        .upstream(mocks[0].address)
        .flags("--kube-dns-config map")
        .start();
    let map = agent.dir.path().join("map");
    agent.expect(&[("a.corp.test. A", "A 192.0.2.1")]);
    for (n, mock) in mocks.iter().enumerate().skip(1) {
        fs::create_dir_all(map.join(format!("..{n}"))).unwrap();
        fs::write(
            map.join(format!("..{n}/stubDomains")),
            format!("{{\"corp.test\": [\"{}\"]}}", mock.address),
        )
        .unwrap();
        symlink(format!("..{n}"), map.join("..new"))
            .and_then(|()| fs::rename(map.join("..new"), map.join("..data")))
            .unwrap();
        let _ = symlink("..data/stubDomains", map.join("stubDomains"));
        agent.await_answer("a.corp.test. A", &format!("A 192.0.2.{}", n + 1));
    }
}

#[test]
fn a_hundred_reloads_lose_no_query() {
    let mocks = [1, 2].map(Mock::constant);
    let config = |n: u64| {
        format!(
            "upstream: {}\n",
            mocks[usize::from(n.is_multiple_of(2))].address
        )
    };
    let agent = Launch::new()
        .objects(&cluster_ip("cart", "10.96.0.5"))
        .config(&config(0))
        .start();
    let loads = [
        Load::accepting(*agent, WWW, &["A 192.0.2.1", "A 192.0.2.2"]),
        Load::start(*agent, "cart.shop.svc A", "A 10.96.0.5"),
    ];
    for n in 1..=100 {
        fs::write(agent.dir.path().join("new"), config(n)).unwrap();
        fs::rename(
            agent.dir.path().join("new"),
            agent.dir.path().join("nodens.yaml"),
        )
        .unwrap();
        agent.signal(Signal::SIGHUP);
        eventually("it has reloaded", || {
            agent.ask(WWW) == format!("A 192.0.2.{}", 2 - n % 2)
        });
    }
    assert_eq!(loads.map(Load::lost), [0, 0]);
}

#[test]
fn a_reload_that_failed_for_want_of_descriptors_is_tried_again_and_reported_once() {
    let agent = Launch::new().objects("").config("").start();
    agent.limit_descriptors(0);
    let settings = "hosts: {www.example: 192.0.2.9}";
    fs::write(agent.dir.path().join("nodens.yaml"), settings).unwrap();
    agent.await_log("Too many open files");
    let is_repeated = || agent.log().matches("are refused").count() > 1;
    assert!(!crate::support::within(
        std::time::Duration::from_secs(3),
        is_repeated
    ));
    agent.limit_descriptors(256);
    agent.await_answer(WWW, "A 192.0.2.9");
    assert_eq!(agent.metric("nodens_reload_ok"), 1);
    assert_eq!(agent.metric("nodens_reload_failed_total"), 1);
}

#[test]
fn an_emptied_file_is_not_applied_but_one_that_sets_nothing_is() {
    let upstream = Mock::constant(1);
    let agent = Launch::new()
        .objects("")
        .upstream(upstream.address)
        .config("")
        .file("hosts", "")
        .flags("--hosts-file hosts")
        .start();
    for (file, content, nothing) in [
        ("nodens.yaml", "hosts: {www.example: 192.0.2.9}", "{}"),
        ("hosts", "192.0.2.9 www.example", "# none"),
    ] {
        agent.rewrite(file, content);
        agent.await_answer(WWW, "A 192.0.2.9");
        for blank in ["", "\u{feff}\r\n"] {
            agent.rewrite(file, blank);
            agent.expect(&[(WWW, "A 192.0.2.9")]);
            assert_eq!(agent.metric("nodens_reload_ok"), 0);
        }
        assert_has(&agent.log(), &[&format!("{file} has been emptied")]);
        agent.rewrite(file, nothing);
        agent.await_answer(WWW, "A 192.0.2.1");
    }
}

#[test]
fn the_config_maps_bad_entries_are_skipped_and_its_named_servers_are_resolved() {
    let [root, plain, named, service] = [1, 2, 3, 4].map(Mock::constant);
    let stubs = serde_json::json!({
        "plain.test": ["10.0.0.300", 7, plain.address],
        "named.test": [format!("dns.lan:{}", named.address.port())],
        "service.test": [format!("dns.shop.svc.cluster.local:{}", service.address.port())],
        "bad..test": [plain.address],
        "empty.test": [],
    });
    let agent = Launch::new()
        .objects(&cluster_ip("dns", &service.address.ip().to_string()))
        .config("aliases: {dns.lan: dns.late.svc.cluster.local}")
        .file("map/stubDomains", stubs.to_string())
        .file(
            "map/upstreamNameservers",
            format!(r#"["x y", "{}"]"#, root.address),
        )
        .flags("--kube-dns-config map")
        .start();
    agent.await_answer("a.service.test. A", "A 192.0.2.4");
    // Until its server is found, a stub domain's names must not go outside.
    agent.await_log("no address is found for dns.lan.");
    agent.expect(&[
        (WWW, "A 192.0.2.1"),
        ("a.plain.test. A", "A 192.0.2.2"),
        ("a.named.test. A", "SERVFAIL"),
    ]);
    assert_eq!(agent.log().matches("ConfigMap is skipped").count(), 5);
    agent.rewrite(
        "nodens.yaml",
        &format!("hosts: {{dns.lan: {}}}", named.address.ip()),
    );
    agent.await_answer("a.named.test. A", "A 192.0.2.3");
}

#[test]
fn the_digest_follows_the_settings_in_force_and_not_their_layout() {
    let digest = |agent: &Agent| {
        let (_, page) = agent.http("/metrics");
        let (_, rest) = page.split_once("nodens_settings_info{digest=\"").unwrap();
        assert!(!rest.contains("nodens_settings_info{"));
        rest[..16].to_owned()
    };
    let settings = "ttl: 9\nworkers: 2\naliases: {a.lan: b.lan}\nroutes: {a.test: 127.0.0.1:9, b.test: 127.0.0.2:9}\n";
    let launch = || {
        Launch::new()
            .objects("")
            .flags("--hosts-file hosts --kube-dns-config map")
    };
    let one = launch()
        .config(settings)
        .file("hosts", "192.0.2.9 www.example")
        .file("map/stubDomains", "{}")
        .start();
    let other = launch()
        .config("# same\r\nroutes:\r\n  B.test.: {upstream: [127.0.0.2:9]}\r\n  a.test: 127.0.0.1:9\r\naliases: {A.lan.: b.lan}\r\nWorkers: 2\r\n")
        .flags("--ttl 9")
        .file("hosts", "# same\r\n192.0.2.9\tWWW.example.\r\n")
        .start();
    // Written out, since it must not change from one build to the next.
    let first = "db5c002ea0a857fb";
    assert_eq!([digest(&one), digest(&other)], [first; 2]);

    one.rewrite("nodens.yaml", &settings.replace("workers: 2", "workers: 3"));
    assert_eq!(digest(&one), first, "that setting waits for a restart");
    for (file, content) in [
        ("nodens.yaml", settings.replace("ttl: 9", "ttl: 8")),
        ("nodens.yaml", settings.replace("b.lan", "c.lan")),
        ("nodens.yaml", settings.replace("2:9", "3:9")),
    ] {
        one.rewrite(file, &content);
        eventually("the digest has changed", || digest(&one) != first);
        one.rewrite(file, settings);
        eventually("it is back", || digest(&one) == first);
    }
    for (file, content) in [
        ("hosts", "192.0.2.8 www.example"),
        ("map/stubDomains", r#"{"c.test": ["127.0.0.1:9"]}"#),
    ] {
        let before = digest(&one);
        one.rewrite(file, content);
        eventually("the digest has changed", || digest(&one) != before);
    }
}

#[test]
fn a_large_hosts_file_is_not_held_twice_after_reloads() {
    let hosts = |last: u8| {
        let line = |n: u32| format!("192.0.2.{last} host-{n}.blocked.example");
        (0..100_000).map(line).collect::<Vec<_>>().join("\n")
    };
    // Without the pages of the binary, of which a reload touches more.
    let resident = |agent: &Agent| {
        let status = fs::read_to_string(format!("/proc/{}/status", agent.pid())).unwrap();
        let (_, rest) = status.split_once("RssAnon:").unwrap();
        rest.split_whitespace()
            .next()
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };
    let empty = resident(&Launch::new().objects("").start());
    let launch = Launch::new().objects("").file("hosts", hosts(1));
    let agent = launch.flags("--hosts-file hosts").start();
    let table = resident(&agent) - empty;
    for last in 2..4 {
        agent.rewrite("hosts", &hosts(last));
        agent.await_answer("host-7.blocked.example. A", &format!("A 192.0.2.{last}"));
    }
    eventually("the old tables have gone back", || {
        resident(&agent) - empty < table * 7 / 4
    });
}
