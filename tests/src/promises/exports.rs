//! Each crate's exports, with their signatures, fields and variants. If one goes missing, this file
//! does not compile; nothing in it is run.
//!
//! A struct that has a `Default`, a constructor or no reason to be built outside its crate may gain
//! fields, and an enum may gain variants. The others are built here in full.
#![allow(deprecated, dead_code, reason = "the old names are only named")]
#![allow(
    clippy::type_complexity,
    clippy::too_many_lines,
    reason = "signatures are spelt out"
)]

use std::error::Error;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use arc_swap::{ArcSwap, ArcSwapOption};
use nodens_wire::{Answer, Full, Name, Question, Rcode, Record, Section, Transport, Type};
use prometheus_client::registry::Registry;

/// A value of whatever type is wanted.
pub(super) fn any<T>() -> T {
    unreachable!("this is only compiled")
}

pub(super) fn is<T>(_: T) {}
fn is_plain<T: Clone + Debug + Eq>() {}
fn is_small<T: Copy + Debug + Eq>() {}
fn is_key<T: Clone + Debug + Display + Eq + Hash>() {}
fn is_parsed<T: FromStr>() {}
fn is_error<T: Error + Send + Sync>() {}
fn has_default<T: Default>() {}

fn wire_0_2_0() {
    use nodens_wire::Completeness::{Denial, Incomplete, Positive};
    use nodens_wire::{BadAnswer, BadName, Completeness, Edns, Labels, Query, Rejection, Reply};

    is::<u16>(nodens_wire::MAX_UDP);
    is::<fn(Rcode) -> Answer>(Answer::empty);
    is::<fn(&[u8], u16, &Question) -> Result<Answer, BadAnswer>>(Answer::parse);
    is::<Option<(Section, Record<'_>)>>(any::<&Answer>().records(any()).clone().next());
    is::<fn(&Answer) -> u32>(Answer::ttl);
    is::<fn(&Answer) -> usize>(Answer::size);
    let answer = any::<Answer>();
    is::<(Rcode, bool, Completeness)>((answer.rcode, answer.authentic, answer.completeness));
    is([Positive, Denial, Incomplete]);
    is([
        BadAnswer::Unrelated,
        BadAnswer::Truncated,
        BadAnswer::Malformed,
    ]);

    is([
        Type(0_u16),
        Type::A,
        Type::NS,
        Type::CNAME,
        Type::SOA,
        Type::PTR,
        Type::HINFO,
    ]);
    is([Type::TXT, Type::AAAA, Type::SRV, Type::ANY]);
    is([
        Rcode::NOERROR,
        Rcode::FORMERR,
        Rcode::SERVFAIL,
        Rcode::NXDOMAIN,
        Rcode::NOTIMP,
    ]);
    is([Rcode::REFUSED, Rcode::BADVERS]);
    is::<[&str; 8]>(Rcode::NAMES);
    is::<fn(Rcode) -> usize>(Rcode::index);
    is::<fn(Rcode) -> bool>(Rcode::is_failure);

    is::<fn(&[u8]) -> Option<Name>>(Name::from_wire);
    is::<Option<Name>>(Name::ROOT.child([any::<&[u8]>()]));
    is::<fn(&Name) -> &[u8]>(Name::as_bytes);
    is::<fn(&Name) -> Labels<'_>>(Name::labels);
    is::<Option<&[u8]>>(any::<&Name>().suffixes().next());
    is::<Option<&[u8]>>(any::<Labels<'_>>().clone().next());
    is::<for<'a> fn(&'a Name, &Name) -> Option<Labels<'a>>>(Name::below);
    is::<[fn(&Name) -> bool; 2]>([Name::is_reverse_v4, Name::is_reverse_v6]);
    is::<fn(IpAddr) -> Name>(Name::reverse);
    is::<fn(&Name) -> Option<IpAddr>>(Name::reversed_address);
    is(BadName {
        text: String::new(),
        why: "",
    });

    let query: Query<'_> = Query::parse(any::<&[u8]>()).unwrap();
    is::<&Question>(&query.question);
    is::<Option<Rejection>>(query.rejection());
    is([
        Rejection::Malformed,
        Rejection::NotImplemented,
        Rejection::EdnsVersion,
    ]);
    is([Rejection::ZoneTransfer, Rejection::ForeignClass]);
    is::<fn(Rejection) -> Rcode>(Rejection::rcode);
    is(Question {
        name: Name::ROOT,
        qtype: Type::A,
        dnssec_ok: true,
        checking_disabled: true,
    });
    is::<fn(Name, Type) -> Question>(Question::new);
    is::<fn(&Question, u16, Edns) -> Vec<u8>>(Question::encode);
    is([Edns::On, Edns::Off]);
    is([Section::Answer, Section::Authority, Section::Additional]);
    let record = Record {
        owner: any::<&[u8]>(),
        rtype: Type::A,
        ttl: 0_u32,
        rdata: any(),
    };
    is::<[String; 2]>([record.data(), record.to_string()]);

    is([Transport::Udp, Transport::Tcp]);
    is::<usize>(Reply::UDP_CAPACITY);
    let mut reply = Reply::new(&query, Transport::Udp, any::<&mut Vec<u8>>());
    reply.clear();
    is::<bool>(reply.retry_compressed());
    reply.set_authoritative();
    reply.set_authentic();
    is::<Result<(), Full>>(reply.push(Section::Answer, record));
    is::<Result<(), Full>>(reply.optional(|_: &mut Reply<'_>| Err(Full)));
    reply.finish(Rcode::NOERROR);

    is([
        is_key::<Name>,
        is_key::<Type>,
        is_key::<Rcode>,
        is_parsed::<Name>,
        is_parsed::<Type>,
    ]);
    is([
        is_plain::<Answer>,
        is_plain::<Question>,
        is_error::<BadAnswer>,
        is_error::<BadName>,
    ]);
    is([
        is_small::<Completeness>,
        is_small::<Rejection>,
        is_small::<Transport>,
    ]);
}

fn zone_0_2_0() {
    use nodens_zone::{
        AddressType, BadObject, Cause, Change, EndpointSpec, Findings, Id, Index, Kind, Lookup,
        Node, Object, Pod, PodNames, PodRecords, Pods, Port, Rules, Search, Service, ServiceKind,
        Size, Slice, Sourced, Zone,
    };

    let cause = Cause::new("code", "why", String::new());
    is::<(&str, String, String, bool)>((cause.code, cause.why, cause.fix, cause.near));
    let found = Findings::default();
    is::<(Vec<Sourced>, Option<Cause>, Vec<String>)>((found.records, found.cause, found.notes));
    let Sourced {
        record,
        service,
        slice,
        pod,
        ..
    } = any();
    is::<(String, [Option<String>; 3])>((record, [service, slice, pod]));

    is([
        Change::Put(any::<Object>()),
        Change::Remove(any::<Kind>(), any::<Id>()),
    ]);
    is([
        Change::ListStart(any()),
        Change::Listed(any()),
        Change::ListEnd(any()),
    ]);
    is::<[fn() -> Index; 2]>([Index::default, Index::services_only]);
    is::<fn(&mut Index, Change)>(Index::apply);
    is::<fn(&mut Index, u32) -> Option<Zone>>(Index::snapshot);
    is::<Zone>(Index::build([any::<Object>()], 0_u32));

    is([
        Lookup::Found(any::<Node<'_>>()),
        Lookup::Alias(any::<&Name>()),
    ]);
    is([Lookup::NoSuchName, Lookup::Unknown, Lookup::NotOurs]);
    let node = any::<Node<'_>>();
    is::<bool>(node.is_pod_name());
    is::<bool>(node.records(any(), Type::A, 0_u32, |_: Record<'_>| Err(Full)));
    is::<Result<(), Full>>(node.targets(0_u32, |_: &Name, _: Node<'_>| Err(Full)));

    is([Kind::Namespace, Kind::Service, Kind::EndpointSlice]);
    is::<&[Kind]>(&Kind::ALL);
    is([
        Object::Namespace(any::<Id>()),
        Object::Service(any::<Arc<Service>>()),
    ]);
    is(Object::Slice(any::<Arc<Slice>>()));
    is::<fn(&str) -> Result<Object, BadObject>>(Object::namespace);
    is::<fn(&Object) -> Kind>(Object::kind);
    is::<fn(&Object) -> &Id>(Object::id);
    is([
        BadObject::Label {
            field: "",
            text: String::new(),
        },
        BadObject::Name(any()),
    ]);
    is(BadObject::Value {
        field: "",
        text: String::new(),
        expected: "",
    });
    is::<&str>(BadObject::value("field", 0, "expected").text());
    is::<fn(&str) -> Option<IpAddr>>(nodens_zone::parse_address);
    is::<fn(&str, &str) -> Id>(Id::new);
    is::<[fn(&Id) -> &str; 2]>([Id::namespace, Id::name]);
    is::<fn(&str, &str, i32) -> Result<Port, BadObject>>(Port::new);
    is([
        ServiceKind::ClusterIp(any::<Box<[IpAddr]>>()),
        ServiceKind::Headless,
    ]);
    is(ServiceKind::ExternalName(any::<Box<Name>>()));
    is::<fn(&str, &str, ServiceKind, Vec<Port>, bool) -> Result<Service, BadObject>>(Service::new);
    is::<fn(&Service) -> bool>(Service::is_pending);
    is([AddressType::Ipv4, AddressType::Ipv6, AddressType::Fqdn]);
    let spec = EndpointSpec::default();
    is::<([&str; 4], bool)>((
        [spec.address, spec.hostname, spec.pod, spec.pod_namespace],
        spec.ready,
    ));
    let slice = Slice::new(
        "",
        "",
        Some(""),
        any(),
        any::<Vec<Port>>(),
        [spec].into_iter(),
    );
    is::<Result<Slice, BadObject>>(slice);

    let search = Some(Search {
        domains: any::<Vec<Name>>(),
        ndots: 0_usize,
    });
    let pod = Pod {
        id: any(),
        addresses: any::<Vec<IpAddr>>(),
        terminating: true,
        search,
    };
    is::<Option<&Pod>>(Pods::new([Arc::new(pod)].iter()).at(any::<IpAddr>()));

    is([PodNames::Canonical, PodNames::Alias, PodNames::Off]);
    is([PodRecords::On, PodRecords::Off]);
    let Rules {
        domain,
        ttl,
        pod_names,
        pod_records,
        name_servers,
        ..
    } = Rules::default();
    is::<(Name, u32, Vec<IpAddr>)>((domain, ttl, name_servers));
    is::<(PodNames, PodRecords)>((pod_names, pod_records));

    let Size {
        namespaces,
        services,
        slices,
        endpoints,
        ..
    } = Zone::default().size();
    is::<[usize; 4]>([namespaces, services, slices, endpoints]);
    is::<fn(&Zone) -> bool>(Zone::is_synced);
    is::<for<'a> fn(&'a Zone, &Id) -> &'a [IpAddr]>(Zone::cluster_ips);
    is::<fn(&Zone, &Id, IpAddr) -> bool>(Zone::has_backend);
    is::<for<'a> fn(&'a Zone, &'a Rules, &'a Name) -> Lookup<'a>>(Zone::lookup);
    is::<fn(&Zone, &Rules, &Name, Type) -> Findings>(Zone::explain);
    is::<u32>(any::<&Zone>().soa(any::<&Rules>(), |soa: Record<'_>| soa.ttl));
    is::<fn(&Zone, &[u8]) -> bool>(Zone::has_namespace);
    is::<fn(&Zone, &Rules) -> Vec<(Name, Type)>>(Zone::questions);
    is::<fn(&Zone, &Rules, &Name) -> Vec<IpAddr>>(Zone::addresses_behind);
    is::<fn(&Zone, IpAddr) -> Option<(&str, &str)>>(Zone::pod_at);
    is::<fn(&Zone, &Rules, &Name) -> bool>(Zone::is_search_miss);

    is([
        is_key::<Id>,
        is_key::<Kind>,
        is_plain::<Object>,
        is_plain::<Rules>,
        is_plain::<Port>,
    ]);
    is([
        is_small::<Size>,
        is_small::<PodNames>,
        is_small::<PodRecords>,
        is_error::<BadObject>,
    ]);
}

async fn forward_0_2_0() {
    use nodens_forward::{
        BadTls, CachePolicy, Forwarder, Freshness, Order, Plan, Protocol, Report, RouteSpec,
        Served, Target, Tls, UpstreamReport, Via,
    };

    let cache = CachePolicy::default();
    is::<[u32; 3]>([cache.min_ttl, cache.max_ttl, cache.max_negative_ttl]);
    is::<(u32, u32, bool)>((cache.failure_ttl, cache.serve_stale, cache.prefetch));
    is([Freshness::Fresh, Freshness::Stale]);
    is::<fn(&Served) -> &Answer>(Served::answer);
    is::<fn(&Served) -> Freshness>(Served::freshness);
    is::<Option<(Section, Record<'_>)>>(any::<&Served>().records(any()).clone().next());
    is::<fn(&Served) -> bool>(Served::is_due_for_prefetch);
    is::<fn(&Served) -> u16>(Served::steady_ms);

    is::<fn(u64, usize, &mut Registry) -> Arc<Forwarder>>(Forwarder::new);
    is::<fn(&Forwarder, Plan)>(Forwarder::configure);
    is::<fn(&Forwarder, &Name) -> usize>(Forwarder::flush);
    is::<fn(&Forwarder) -> u64>(Forwarder::purges);
    is::<fn(&Forwarder, &Question, Via, Instant) -> Option<Served>>(Forwarder::cached);
    is::<fn(&Forwarder, &Question, Via, Instant) -> Served>(Forwarder::without_asking);
    is::<Served>(
        any::<Arc<Forwarder>>()
            .resolve(any::<&Question>(), Via::Routes)
            .await,
    );
    is::<fn(&Arc<Forwarder>, &Question, Via)>(Forwarder::prefetch);
    is::<fn(&Forwarder, &Question, Via) -> Option<Report>>(Forwarder::report);
    let Report {
        zone,
        upstreams,
        cached,
        ..
    } = any();
    is::<(Name, Vec<UpstreamReport>, Option<(Rcode, Freshness, u32)>)>((zone, upstreams, cached));
    let UpstreamReport {
        target,
        fault,
        round_trip,
        ..
    } = any();
    is::<(Target, Option<String>, Option<Duration>)>((target, fault, round_trip));

    is([Via::Routes, Via::ClusterDns]);
    is([Order::Sequential, Order::Fastest, Order::Random]);
    is([Protocol::Udp, Protocol::Tcp, Protocol::Tls(any::<Tls>())]);
    is(Target {
        address: any::<SocketAddr>(),
        protocol: any::<Protocol>(),
    }
    .to_string());
    let route = RouteSpec::new(Name::ROOT, any::<Vec<Target>>());
    is::<(&Name, &Vec<Target>)>((&route.zone, &route.upstreams));
    is::<(Order, CachePolicy)>((route.order, route.cache));
    is::<[Duration; 2]>([route.timeout, route.max_connection_age]);
    is(Plan {
        routes: vec![route.clone()],
        cluster_dns: route,
        own: any::<Vec<SocketAddr>>(),
    });
    is::<fn(&str, Option<&str>) -> Result<Tls, BadTls>>(Tls::new);
    is([
        BadTls::ServerName(String::new()),
        BadTls::Ca,
        BadTls::NoRoots,
    ]);

    is([
        is_plain::<Plan>,
        is_plain::<RouteSpec>,
        is_plain::<Target>,
        is_error::<BadTls>,
    ]);
    is([
        is_small::<CachePolicy>,
        is_small::<Via>,
        is_small::<Order>,
        has_default::<Order>,
    ]);
}

async fn server_0_2_0() {
    use nodens_forward::{Forwarder, Report, Via};
    use nodens_server::{
        Acceptor, Aliases, Hop, Hosts, Limit, Limits, Listeners, Policy, Reader, Seen, Server,
        Source, Trace, Upstreams,
    };
    use nodens_zone::{Pods, Rules, Zone};
    use tokio_util::sync::CancellationToken;

    is::<fn(SocketAddr) -> io::Result<bool>>(nodens_server::is_shared);
    is::<fn(SocketAddr, CancellationToken) -> io::Result<Acceptor>>(Acceptor::bind);
    is::<fn(&Acceptor) -> io::Result<SocketAddr>>(Acceptor::address);
    is::<Option<(tokio::net::TcpStream, SocketAddr)>>(any::<Acceptor>().accept().await);
    is::<[fn(&mut Aliases, &Name, Name); 2]>([Aliases::add_exact, Aliases::add_suffix]);
    is::<usize>(Aliases::default().count());
    is::<fn(&Aliases, &Name) -> Option<Name>>(Aliases::apply);
    is::<fn(&mut Hosts, &Name, IpAddr)>(Hosts::add);
    is::<fn(&mut Hosts)>(Hosts::drop_repeats);
    is::<usize>(Hosts::default().count());
    let limit = Limit {
        total: 0_usize,
        per_client: 0_usize,
    };
    let limits = Limits {
        in_flight: limit,
        tcp_connections: limit,
    };
    is::<fn(Arc<Server>) -> io::Result<Listeners>>(Listeners::new);
    is::<fn(&mut Listeners, SocketAddr, NonZeroUsize) -> io::Result<SocketAddr>>(Listeners::bind);
    any::<Listeners>().drain().await;

    let policy = Policy::default().clone();
    is::<(Rules, Arc<Aliases>, Arc<Hosts>)>((policy.rules, policy.aliases, policy.hosts));
    is::<[bool; 3]>([policy.fallthrough, policy.cut_off, policy.search_shortcut]);
    is::<(Vec<Name>, Vec<ipnet::IpNet>)>((policy.node_search, policy.allow));
    let server: Arc<Server> = Server::new(
        any::<Arc<ArcSwap<Zone>>>(),
        any::<Arc<ArcSwapOption<Pods>>>(),
        any::<Policy>(),
        any::<Arc<Forwarder>>(),
        limits,
        any::<&mut Registry>(),
    );
    is::<fn(&Server) -> Arc<Policy>>(Server::policy);
    is::<fn(&Server, Policy)>(Server::set_policy);
    is::<fn(&Server) -> Reader>(Server::queries);
    is::<Result<Arc<Seen>, u64>>(any::<Reader>().next().await);
    let seen = any::<Seen>();
    is::<(SystemTime, IpAddr, Transport, Name)>((
        seen.time,
        seen.client,
        seen.transport,
        seen.name,
    ));
    is::<(Type, Rcode, Source, Duration)>((seen.qtype, seen.rcode, seen.source, seen.took));
    is([
        Source::Rejected,
        Source::Hosts,
        Source::Zone,
        Source::CachedSuccess,
    ]);
    is([
        Source::CachedDenial,
        Source::Stale,
        Source::Upstream,
        Source::Shortcut,
    ]);

    is([Upstreams::Ask, Upstreams::Spare]);
    let trace: Trace = server.trace(any::<&Question>(), Upstreams::Ask).await;
    is::<(Arc<Zone>, Arc<Policy>, Vec<Hop>)>((trace.zone, trace.policy, trace.hops));
    is::<(Option<(Answer, Source)>, Option<(Via, Report)>)>((trace.reply, trace.forwarded));
    let Hop { shown, name, .. } = any();
    is::<[Name; 2]>([shown, name]);
    is([is_small::<Limit>, is_small::<Limits>, is_small::<Source>]);
}

async fn kube_0_2_0() {
    use nodens_kube::{Api, BadApi, BadFile, Live, Slices, WatchOptions};
    use nodens_zone::{Id, Pods, Zone};

    is::<fn(&[PathBuf]) -> Result<Zone, BadFile>>(nodens_kube::read_files);
    is::<Result<Api, BadApi>>(Api::new(any::<Option<&Path>>(), any::<Option<http::Uri>>()).await);
    is::<fn(&Api) -> &http::Uri>(Api::url);
    is::<Result<String, String>>(any::<&Api>().config_map("namespace", "name", "key").await);
    is([
        BadApi::Kubeconfig(String::new()),
        BadApi::NotFound(String::new()),
    ]);
    is([Slices::All, Slices::Of(any::<Id>()), Slices::None]);
    let options = WatchOptions {
        slices: Slices::All,
        pods_on: any::<Option<String>>(),
        timeout: Duration::ZERO,
        list_spread: Duration::ZERO,
    };
    is::<io::Result<Live>>(Live::start(
        any::<&Api>().clone(),
        options,
        any::<Arc<ArcSwap<Zone>>>(),
        any::<Arc<ArcSwapOption<Pods>>>(),
        any::<&mut Registry>(),
    ));
    any::<&Live>().synced().await;
    is::<fn(&Live) -> Option<Duration>>(Live::outage);
    is::<fn(&Live) -> Vec<String>>(Live::problems);
    is([
        is_plain::<WatchOptions>,
        is_error::<BadApi>,
        is_error::<BadFile>,
    ]);
}

fn node_0_2_0() {
    use nodens_node::{Error, Node, Role, Spec, Status};

    is::<(Ipv4Addr, Ipv6Addr)>((nodens_node::LOCAL_V4, nodens_node::LOCAL_V6));
    let listen = any::<Vec<SocketAddr>>();
    let spec = Spec {
        listen,
        cluster_dns: any::<Vec<IpAddr>>(),
        track_udp: true,
    };
    is::<Option<SocketAddr>>(spec.shared().next());
    is([Role::Standby, Role::Owner]);
    let Status {
        errors, fails_open, ..
    } = Status::default();
    is::<(Vec<String>, bool)>((errors, fails_open));
    is::<fn(&mut Registry) -> Node>(Node::new);
    is::<fn(&mut Node, &Spec, &[IpAddr], Role) -> Status>(Node::reconcile);
    is::<fn(&Node, &Spec)>(Node::welcome);
    is::<fn() -> Result<Vec<String>, Error>>(nodens_node::teardown);
    is(Error::System {
        what: String::new(),
        cause: any::<io::Error>(),
    });
    is(Error::Program {
        program: "",
        stderr: String::new(),
    });
    is([
        is_plain::<Spec>,
        is_plain::<Status>,
        is_small::<Role>,
        is_error::<Error>,
    ]);
}
