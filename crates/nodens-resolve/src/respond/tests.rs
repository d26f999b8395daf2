use std::fmt::Write as _;

use hickory_proto::op::Message;
use nodens_wire::Edns;
use nodens_zone::{Change, Feed, Index, Kind, PodNames};

use super::*;
use crate::fixture::{self, name};

/// What an upstream says to every question.
#[derive(Clone, Copy)]
enum Says {
    /// 192.0.2.1 for a minute, validated.
    Address,
    Nxdomain,
    Nodata,
    /// The address, two minutes after it was fetched.
    Expired,
    Fails(Reason),
}

impl Says {
    fn to(self, question: &Question) -> Served {
        let address = b"\x81\xa0\0\x01\0\0\0\0\xc0\x0c\0\x01\0\x01\0\0\0\x3c\0\x04\xc0\0\x02\x01";
        let aged = |rest: &[u8], seconds| {
            let answer = fixture::upstream_answer(question, rest).unwrap();
            Served::aged(answer, Duration::from_secs(seconds))
        };
        match self {
            Self::Address => aged(address, 0),
            Self::Expired => aged(address, 120),
            Self::Nxdomain => aged(b"\x81\x83\0\0\0\0\0\0", 0),
            Self::Nodata => aged(b"\x81\x80\0\0\0\0\0\0", 0),
            Self::Fails(reason) => Served::failure(reason),
        }
    }
}

struct Setup {
    zone: Zone,
    config: ServerConfig,
    pod: Option<Pod>,
    routes: Says,
    cluster_dns: Says,
    cluster_dns_srv: Says,
}

impl Setup {
    fn new() -> Self {
        Self {
            zone: fixture::zone(),
            config: fixture::config(),
            pod: None,
            routes: Says::Address,
            cluster_dns: Says::Address,
            cluster_dns_srv: Says::Nxdomain,
        }
    }

    fn inputs<'a>(&'a self, fetched: &'a [(UpstreamQuery, Served)]) -> Inputs<'a> {
        Inputs {
            zone: &self.zone,
            config: &self.config,
            cache: &|_, _| None,
            fetched,
            rotation: 0,
            client: [10, 0, 0, 1].into(),
            pod: self.pod.as_ref(),
            scope: None,
            is_overdue: false,
            target: None,
            recorder: None,
        }
    }

    /// Whom it asked, and then the reply: its code, AD, source, reason and answers.
    fn ask(&self, question: &str) -> String {
        let packet = packet(question);
        let query = Query::parse(&packet).unwrap();
        let mut fetched = Vec::new();
        let mut out = Vec::new();
        let mut story = String::new();
        let verdict = loop {
            match respond(self.inputs(&fetched), &query, Transport::Udp, &mut out) {
                Action::Reply { verdict, .. } => break verdict,
                Action::Fetch(Missing::List(list)) => {
                    return format!("{story}waits for {list:?}").replace(".cluster.local.", "");
                }
                Action::Fetch(Missing::Client) => unreachable!("there is no policy"),
                Action::Fetch(Missing::Answer(missing)) => {
                    write!(story, "{:?}({}) ", missing.via, missing.question.name).unwrap();
                    let served = match missing.via {
                        Via::Routes => self.routes.to(&missing.question),
                        Via::ClusterDns if missing.question.qtype == Type::SRV => {
                            self.cluster_dns_srv.to(&missing.question)
                        }
                        Via::ClusterDns | Via::Corefile => self.cluster_dns.to(&missing.question),
                    };
                    fetched.push((*missing, served));
                }
            }
        };
        let reply = Message::from_vec(&out).unwrap();
        assert_eq!(
            usize::from(reply.response_code.low()),
            verdict.rcode.index()
        );
        write!(story, "{} {:?}", verdict.rcode, verdict.source).unwrap();
        story.extend(reply.authentic_data.then_some(" ad"));
        story.extend(verdict.reason.map(|reason| format!(" {}", reason.label())));
        for record in &reply.answers {
            write!(story, ", {} {}", record.name, record.data).unwrap();
        }
        story.replace(".svc.cluster.local.", ".svc")
    }

    #[track_caller]
    fn expect(&self, cases: &[(&str, &str)]) {
        for (question, expected) in cases {
            assert_eq!(self.ask(question), *expected, "{question}");
        }
    }
}

fn packet(question: &str) -> Vec<u8> {
    let question = question.replace(".svc ", ".svc.cluster.local ");
    let (qname, qtype) = question.split_once(' ').unwrap();
    Question::new(name(qname), qtype.parse().unwrap()).encode(7, Edns::On)
}

#[test]
fn the_order_is_rewrites_hosts_the_zone_and_the_routes() {
    Setup::new().expect(&[
        ("shop.example A", "NOERROR Zone, shop.example. 10.96.0.5"),
        ("printer.lan A", "NOERROR Hosts, printer.lan. 192.0.2.9"),
        ("printer.lan AAAA", "NOERROR Hosts"),
        ("web.shop.svc A", "NOERROR Zone, web.shop.svc 10.96.0.5"),
        ("web.shop.svc AAAA", "NOERROR Zone"),
        ("nope.shop.svc A", "NXDOMAIN Zone"),
        (
            "www.example A",
            "Routes(www.example.) NOERROR Upstream ad, www.example. 192.0.2.1",
        ),
    ]);
}

#[test]
fn a_host_decides_its_addresses_alone_and_exists_whatever_an_upstream_says() {
    let mut setup = Setup::new();
    setup.routes = Says::Fails(Reason::UpstreamTimeout);
    setup.expect(&[
        ("printer.lan HTTPS", "NOERROR Hosts"),
        ("printer.lan SVCB", "NOERROR Hosts"),
        ("printer.lan ANY", "NOERROR Hosts, printer.lan. 192.0.2.9"),
        (
            "printer.lan MX",
            "Routes(printer.lan.) SERVFAIL Upstream upstream_timeout",
        ),
        (
            "9.2.0.192.in-addr.arpa PTR",
            "NOERROR Hosts, 9.2.0.192.in-addr.arpa. printer.lan.",
        ),
    ]);
    setup.routes = Says::Nxdomain;
    setup.expect(&[("printer.lan MX", "Routes(printer.lan.) NOERROR Hosts")]);
}

#[test]
fn special_use_names_are_answered_here_even_before_a_sync_or_once_cut_off() {
    let v6 = Name::reverse("::1".parse().unwrap());
    for (zone, cut_off) in [
        (fixture::zone(), false),
        (fixture::zone(), true),
        (Zone::default(), false),
    ] {
        let mut setup = Setup {
            zone,
            ..Setup::new()
        };
        setup.config.cut_off = cut_off;
        setup.expect(&[
            ("localhost A", "NOERROR Local, localhost. 127.0.0.1"),
            ("app.localhost AAAA", "NOERROR Local, app.localhost. ::1"),
            ("localhost MX", "NOERROR Local"),
            ("invalid SOA", "NXDOMAIN Local"),
            ("a.b.invalid A", "NXDOMAIN Local"),
            ("hidden.onion A", "NXDOMAIN Local"),
            ("_dns.resolver.arpa SVCB", "NOERROR Local"),
            (
                "1.0.0.127.in-addr.arpa PTR",
                "NOERROR Local, 1.0.0.127.in-addr.arpa. localhost.",
            ),
            ("2.0.0.127.in-addr.arpa PTR", "NXDOMAIN Local"),
            ("0.127.in-addr.arpa PTR", "NOERROR Local"),
            (
                "127.in-addr.arpa NS",
                "NOERROR Local, 127.in-addr.arpa. 127.in-addr.arpa.",
            ),
            (
                &format!("{v6} PTR"),
                &format!("NOERROR Local, {v6} localhost."),
            ),
        ]);
    }
}

#[test]
fn only_a_route_within_a_special_use_zone_takes_names_from_it() {
    let mut setup = Setup::new();
    setup.routes = Says::Nxdomain;
    let routes = [".", "in-addr.arpa", "onion", "dev.localhost"].map(name);
    setup.config.special = crate::SpecialNames::except(routes);
    setup.expect(&[
        ("hidden.onion A", "Routes(hidden.onion.) NXDOMAIN Upstream"),
        (
            "a.dev.localhost A",
            "Routes(a.dev.localhost.) NXDOMAIN Upstream",
        ),
        ("localhost A", "NOERROR Local, localhost. 127.0.0.1"),
        ("2.0.0.127.in-addr.arpa PTR", "NXDOMAIN Local"),
        ("notlocalhost A", "Routes(notlocalhost.) NXDOMAIN Upstream"),
        (
            "1.0.168.192.in-addr.arpa PTR",
            "Routes(1.0.168.192.in-addr.arpa.) NXDOMAIN Upstream",
        ),
    ]);
}

#[test]
fn a_cluster_domain_within_a_special_use_zone_is_the_clusters() {
    let mut setup = Setup::new();
    setup.config.zone.domain = name("k8s.invalid");
    setup.expect(&[(
        "web.shop.svc.k8s.invalid A",
        "NOERROR Zone, web.shop.svc.k8s.invalid. 10.96.0.5",
    )]);
    setup.zone = Zone::default();
    setup.cluster_dns = Says::Nxdomain;
    setup.expect(&[(
        "k8s.invalid A",
        "ClusterDns(k8s.invalid.) NXDOMAIN Upstream",
    )]);
}

#[test]
fn a_rewrite_or_a_cname_of_ours_takes_the_ad_bit_away() {
    Setup::new().expect(&[
        (
            "a.old.example A",
            "Routes(a.new.example.) NOERROR Upstream, a.old.example. 192.0.2.1",
        ),
        (
            "same.example A",
            "Routes(same.example.) NOERROR Upstream, same.example. 192.0.2.1",
        ),
        (
            "out.shop.svc A",
            "Routes(www.example.) NOERROR Upstream, out.shop.svc www.example., www.example. 192.0.2.1",
        ),
        ("out.shop.svc CNAME", "NOERROR Zone, out.shop.svc www.example."),
    ]);
}

#[test]
fn every_failure_and_stale_answer_has_its_reason() {
    let mut setup = Setup::new();
    setup.routes = Says::Fails(Reason::UpstreamRefused);
    setup.expect(&[
        ("ping.shop.svc A", "SERVFAIL Zone cname_loop"),
        ("web.shop.svc AXFR", "REFUSED Rejected zone_transfer"),
        ("web.shop.svc TYPE253", "NOTIMP Rejected not_implemented"),
        (
            "www.example A",
            "Routes(www.example.) REFUSED Upstream upstream_refused",
        ),
    ]);
    setup.routes = Says::Expired;
    setup.expect(&[(
        "www.example A",
        "Routes(www.example.) NOERROR Stale ad upstream_timeout, www.example. 192.0.2.1",
    )]);
}

#[test]
fn before_the_first_sync_cluster_names_go_to_the_clusters_dns_alone() {
    let mut setup = Setup::new();
    setup.zone = Zone::default();
    setup.cluster_dns = Says::Fails(Reason::UpstreamTimeout);
    setup.expect(&[(
        "web.shop.svc A",
        "ClusterDns(web.shop.svc) SERVFAIL Upstream not_synced",
    )]);
    setup.cluster_dns = Says::Nxdomain;
    setup.routes = Says::Nxdomain;
    setup.expect(&[
        (
            "web.shop.svc A",
            "ClusterDns(web.shop.svc) NXDOMAIN Upstream",
        ),
        (
            "1.0.0.10.in-addr.arpa PTR",
            "ClusterDns(1.0.0.10.in-addr.arpa.) Routes(1.0.0.10.in-addr.arpa.) NXDOMAIN Upstream",
        ),
    ]);
}

#[test]
fn before_the_first_sync_a_pod_name_waits_unless_its_service_is_denied() {
    let mut setup = Setup::new();
    setup.zone = Zone::default();
    setup.cluster_dns = Says::Nxdomain;
    let asked = "ClusterDns(x.db.shop.svc) ClusterDns(db.shop.svc)";
    for (says, expected) in [
        (Says::Nxdomain, "NXDOMAIN Upstream"),
        (Says::Nodata, "waits for First"),
        (Says::Fails(Reason::UpstreamTimeout), "waits for First"),
    ] {
        setup.cluster_dns_srv = says;
        setup.expect(&[("x.db.shop.svc A", &format!("{asked} {expected}"))]);
    }
    setup.config.zone.pod_names = PodNames::Off;
    setup.expect(&[(
        "x.db.shop.svc A",
        "ClusterDns(x.db.shop.svc) NXDOMAIN Upstream",
    )]);
}

#[test]
fn once_synced_only_imported_names_wait_and_only_for_their_own_list() {
    let mut index = Index::services_only();
    for kind in [Kind::Namespace, Kind::Service, Kind::EndpointSlice] {
        index.apply(Feed::Main, Change::ListEnd(kind));
    }
    let mut setup = Setup::new();
    setup.zone = index.snapshot(0).unwrap();
    setup.config.zone.clusterset_domain = Some(name("set"));
    setup.cluster_dns = Says::Nxdomain;
    setup.cluster_dns_srv = Says::Nodata;
    setup.expect(&[
        (
            "db.shop.svc.set A",
            "ClusterDns(db.shop.svc.set.) ClusterDns(shop.svc) waits for Imports",
        ),
        ("db.shop.set A", "ClusterDns(db.shop.set.) NXDOMAIN Upstream"),
        (
            "1.0.0.10.in-addr.arpa A",
            "ClusterDns(1.0.0.10.in-addr.arpa.) Routes(1.0.0.10.in-addr.arpa.) NOERROR Upstream ad, 1.0.0.10.in-addr.arpa. 192.0.2.1",
        ),
    ]);
}

#[test]
fn once_cut_off_the_clusters_dns_comes_first_and_the_snapshot_covers_its_failures() {
    let mut setup = Setup::new();
    setup.config.cut_off = true;
    for (says, expected) in [
        (Says::Address, "NOERROR Upstream ad, web.shop.svc 192.0.2.1"),
        (Says::Nxdomain, "NXDOMAIN Upstream"),
        (
            Says::Fails(Reason::UpstreamTimeout),
            "NOERROR Zone, web.shop.svc 10.96.0.5",
        ),
    ] {
        setup.cluster_dns = says;
        setup.expect(&[(
            "web.shop.svc A",
            &format!("ClusterDns(web.shop.svc) {expected}"),
        )]);
    }
}

#[test]
fn once_cut_off_the_snapshot_keeps_the_names_that_the_clusters_dns_may_never_have_had() {
    let mut setup = Setup::new();
    setup.config.cut_off = true;
    setup.config.zone.zonal = true;
    setup.config.zone.external_domain = Some(name("ext.example"));
    setup.cluster_dns = Says::Nxdomain;
    setup.expect(&[
        ("east.pin._zone.db.shop.svc A", "NOERROR Zone"),
        ("shop.ext.example A", "NOERROR Zone"),
        ("ghost.shop.ext.example A", "NXDOMAIN Zone"),
    ]);
}

#[test]
fn fallthrough_asks_only_about_names_that_the_zone_denies() {
    let mut setup = Setup::new();
    setup.config.fallthrough = vec![Name::ROOT];
    setup.expect(&[
        ("web.shop.svc A", "NOERROR Zone, web.shop.svc 10.96.0.5"),
        (
            "new.shop.svc A",
            "ClusterDns(new.shop.svc) NOERROR Upstream ad, new.shop.svc 192.0.2.1",
        ),
    ]);
    setup.cluster_dns = Says::Fails(Reason::UpstreamTimeout);
    setup.expect(&[("new.shop.svc A", "ClusterDns(new.shop.svc) NXDOMAIN Zone")]);
}

#[test]
fn the_search_shortcut_stops_where_the_pod_would() {
    let mut setup = Setup::new();
    setup.pod = Some(fixture::pod());
    setup.expect(&[
        (
            "web.shop.blog.svc A",
            "NOERROR Shortcut, web.shop.blog.svc web.shop.svc, web.shop.svc 10.96.0.5",
        ),
        // It has an address of the other family.
        (
            "web.shop.blog.svc AAAA",
            "NOERROR Shortcut, web.shop.blog.svc web.shop.svc",
        ),
        // Not the first name of this pod's search.
        ("web.shop.shop.svc A", "NXDOMAIN Zone"),
    ]);
    setup.routes = Says::Fails(Reason::UpstreamTimeout);
    setup.expect(&[(
        "www.example.blog.svc A",
        "Routes(www.example.) NXDOMAIN Zone",
    )]);
}

#[test]
fn only_a_plain_cache_hit_or_answer_from_the_zone_may_be_replayed() {
    let setup = Setup::new();
    let cache = |question: &Question, _| {
        let served = Says::Address.to(question);
        // The first few hits are counted, so they go the long way.
        while served.cacheable_for().is_zero() {
            served.is_due_for_prefetch();
        }
        Some(served)
    };
    for (question, may_be_replayed) in [
        ("www.example A", true),
        ("same.example A", false),
        ("out.shop.svc A", false),
        ("web.shop.svc A", true),
        ("none.shop.svc A", true),
        ("web.shop.svc SRV", false),
        ("1.2.0.192.in-addr.arpa A", false),
    ] {
        let inputs = Inputs {
            cache: &cache,
            ..setup.inputs(&[])
        };
        let packet = packet(question);
        let query = Query::parse(&packet).unwrap();
        let Action::Reply { verdict, .. } =
            respond(inputs, &query, Transport::Udp, &mut Vec::new())
        else {
            panic!("{question} missed");
        };
        assert_eq!(
            !verdict.cacheable_for.is_zero(),
            may_be_replayed,
            "{question}"
        );
    }
}
