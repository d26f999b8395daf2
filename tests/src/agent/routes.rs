//! Routes, hosts, aliases, and the cluster's DNS as a route.

use hickory_proto::op::ResponseCode;

use crate::support::{Launch, Mock, address_record, alias, answer, cluster_ip, deny, query};

/// kubernetes/dns#243
#[test]
fn an_external_name_follows_stub_domains() {
    let stub = Mock::constant(1);
    let default = Mock::new(|request| Some(deny(request, ResponseCode::NXDomain)));
    let launch = Launch::new()
        .objects(&alias("dir", "ldap.corp.test"))
        .upstream(default.address);
    let launch = launch.file(
        "kube-dns/stubDomains",
        format!("{{\"corp.test\": [\"{}\"]}}", stub.address),
    );
    let agent = launch.flags("--kube-dns-config kube-dns").start();
    assert_eq!(
        (agent.ask("dir.shop.svc A").as_str(), default.count()),
        ("A 192.0.2.1, CNAME ldap.corp.test.", 0)
    );
    assert_eq!(agent.udp(&query("www.corp.test. A")).answers[0].ttl, 30);
}

#[test]
fn the_longest_zone_wins_and_a_route_inherits_from_the_one_above() {
    let [root, corp, lab, cluster_dns] = [1, 2, 3, 4].map(Mock::constant);
    let config = format!(
        "cluster-dns: {}\nroutes:\n  .: {}\n  quick.corp.test: {{max-ttl: 7}}\n  Corp.Test.: {{upstream: {}, protocol: tcp}}\n  \
         lab.corp.test: [{}]\n  clusterset.local: cluster-dns\n  in-addr.arpa: {{upstream: cluster-dns, min-ttl: 2m}}\n",
        cluster_dns.address, root.address, corp.address, lab.address
    );
    let agent = Launch::new()
        .objects(&cluster_ip("cart", "10.96.0.5"))
        .config(&config)
        .start();
    for (name, last, ttl) in [
        ("xcorp.test.", 1, 60),
        ("corp.test.", 2, 60),
        ("a.quick.corp.test.", 2, 7),
        ("a.b.lab.corp.test.", 3, 60),
        ("db.shop.svc.clusterset.local.", 4, 60),
        ("9.9.9.10.in-addr.arpa.", 4, 120),
    ] {
        let record = agent.udp(&query(&format!("{name} A"))).answers.remove(0);
        assert_eq!(
            (record.data.to_string(), record.ttl),
            (format!("192.0.2.{last}"), ttl),
            "{name}"
        );
    }
    assert!(corp.requests().iter().all(|request| request.tcp) && !lab.requests()[0].tcp);
    agent.expect(&[("5.0.96.10.in-addr.arpa. PTR", "PTR cart.shop.svc")]);
}

#[test]
fn a_route_for_a_network_takes_its_reverse_names_and_a_blocked_zone_reaches_no_upstream() {
    let [public, private] = [1, 2].map(Mock::constant);
    let config = format!(
        "routes:\n  172.16.0.0/15: {0}\n  \"2001:db8::/32\": {0}\n  172.17.9.0/24: nxdomain\n",
        private.address
    );
    let launch = Launch::new()
        .objects(&cluster_ip("cart", "10.96.0.5"))
        .upstream(public.address);
    let agent = launch.config(&config).start();
    let ipv6 = format!("{}8.b.d.0.1.0.0.2.ip6.arpa. A", "0.".repeat(24));
    agent.expect(&[
        ("4.3.16.172.in-addr.arpa. A", "A 192.0.2.2"),
        ("4.3.17.172.in-addr.arpa. A", "A 192.0.2.2"),
        (&ipv6, "A 192.0.2.2"),
        ("4.9.17.172.in-addr.arpa. A", "NXDOMAIN"),
        ("4.3.18.172.in-addr.arpa. A", "A 192.0.2.1"),
    ]);
    assert_eq!((public.count(), private.count()), (1, 3));
}

#[test]
fn aliases_come_before_hosts_and_hosts_before_the_zone() {
    let upstream = Mock::constant(1);
    let config = "hosts-file: etc/hosts\nhosts:\n  printer.example: [192.0.2.9, '2001:db8::9']\n  till.shop.svc.cluster.local: 192.0.2.8\n\
                  aliases:\n  nas.example: printer.example\n  shop.example: cart.shop.svc.cluster.local\n  \
                  '*.old.example': '*.svc.cluster.local'\n  '*.far.old.example': '*.new.example'\n";
    let objects = [
        cluster_ip("cart", "10.96.0.5"),
        cluster_ip("till", "10.96.0.6"),
        alias("out", "shop.example"),
    ]
    .concat();
    let hosts = "\u{feff}# files\r\n192.0.2.7\tFiles.Example. nas.example # both\r\n192.0.2.7 files.example\r\nfe80::1%lo0 localhost\r\n";
    let agent = Launch::new()
        .objects(&objects)
        .config(config)
        .file("etc/hosts", hosts)
        .upstream(upstream.address)
        .start();
    agent.expect(&[
        ("files.example. A", "A 192.0.2.7"),
        ("files.example. AAAA", "NODATA"),
        ("7.2.0.192.in-addr.arpa. PTR", "PTR files.example."),
        ("printer.example. AAAA", "AAAA 2001:db8::9"),
        ("nas.example. A", "A 192.0.2.9"),
        ("till.shop.svc A", "A 192.0.2.8"),
        ("ghost.shop.old.example. A", "NXDOMAIN"),
        ("out.shop.svc A", "A 10.96.0.5, CNAME shop.example."),
    ]);
    assert_eq!(upstream.count(), 0);
    for (name, address) in [
        ("Shop.Example.", "10.96.0.5"),
        ("cart.shop.old.example.", "10.96.0.5"),
        ("a.b.far.old.example.", "192.0.2.1"),
    ] {
        let reply = agent.udp(&query(&format!("{name} A")));
        assert_eq!(
            reply
                .answers
                .iter()
                .map(|record| format!("{} {}", record.name.to_ascii(), record.data))
                .collect::<Vec<_>>(),
            [format!("{name} {address}")]
        );
    }
    assert_eq!(upstream.requests()[0].name(), "a.b.new.example.");
}

#[test]
fn fallthrough_asks_the_clusters_dns_only_about_what_the_zone_denies() {
    let cluster_dns = Mock::new(|request| {
        Some(match request.name().split('.').next().unwrap() {
            "custom" => answer(request, [address_record(request, 30, [192, 0, 2, 4])]),
            "broken" => deny(request, ResponseCode::ServFail),
            _ => deny(request, ResponseCode::NXDomain),
        })
    });
    let launch = Launch::new()
        .objects(&cluster_ip("cart", "10.96.0.5"))
        .flag("--cluster-dns", cluster_dns.address.to_string());
    let agent = launch.flags("--fallthrough").start();
    agent.expect(&[
        ("cart.shop.svc A", "A 10.96.0.5"),
        ("cart.shop.svc AAAA", "NODATA"),
    ]);
    assert_eq!(cluster_dns.count(), 0);
    agent.expect(&[
        ("custom.shop.svc A", "A 192.0.2.4"),
        ("ghost.shop.svc A", "NXDOMAIN"),
        ("broken.shop.svc A", "NXDOMAIN"),
    ]);
    assert!(agent.udp(&query("custom.shop.svc A")).answers[0].ttl <= 5);
}
