//! What the tests of policies draw at random, and the agent, CoreDNS and upstream that answer.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use nodens_cache::{Served, Via};
use nodens_corefile::{Agent, Corefile, Files, Source};
use nodens_wire::{Answer, Edns, Query, Question, Transport, Type};
use nodens_zone::{
    AddressType, EndpointSpec, Id, Index, LabelSet, Object, Pod, Port, Service, ServiceKind, Slice,
    Zone,
};

use crate::fixture::{self, name};
use crate::{
    Action, AllowList, Candidate, ClusterNames, FollowedCorefile, Inputs, Missing, Policy,
    Recorder, Rewrites, RouteRule, RouteRules, Scope, ServerConfig, Verdict, respond,
};

/// The pod is in the first.
pub(super) const NAMESPACES: [&str; 5] = ["own", "b", "c", "platform", "default"];
const SERVICES: [&str; 3] = ["web", "db", "kubernetes"];
const OUTSIDE: [&str; 5] = [
    "api.vendor.example",
    "x.cdn.vendor.example",
    "cdn.vendor.example",
    "evil.example",
    "gone.example",
];

fn pick<T: Copy>(rng: &mut Rng, all: &[T]) -> T {
    all[rng.usize(..all.len())]
}

fn some<T: Copy>(rng: &mut Rng, all: &[T]) -> Vec<T> {
    all.iter().copied().filter(|_| rng.bool()).collect()
}

#[derive(Clone)]
pub(super) struct Cluster {
    /// Those that exist, with their label `tenant`.
    namespaces: BTreeMap<&'static str, Option<&'static str>>,
    /// Each Service with its slices and imports, by its namespace and name.
    services: BTreeMap<(&'static str, &'static str), Vec<Object>>,
}

impl Cluster {
    pub(super) fn random(rng: &mut Rng) -> Self {
        let mut cluster = Self {
            namespaces: BTreeMap::new(),
            services: BTreeMap::new(),
        };
        for (n, namespace) in NAMESPACES.into_iter().enumerate() {
            if matches!(namespace, "b" | "c" | "platform") && rng.u8(..4) == 0 {
                continue;
            }
            cluster.namespaces.insert(
                namespace,
                pick(rng, &[None, Some("x"), Some("x"), Some("y")]),
            );
            for (s, service) in SERVICES.into_iter().enumerate() {
                if rng.u8(..4) > 0 || (namespace, service) == ("default", "kubernetes") {
                    let slot = u8::try_from(n * SERVICES.len() + s).unwrap();
                    cluster
                        .services
                        .insert((namespace, service), objects(rng, namespace, service, slot));
                }
            }
        }
        cluster
    }

    pub(super) fn tenant(&self, namespace: &str) -> Option<&'static str> {
        self.namespaces.get(namespace).copied().flatten()
    }

    /// What is seen stays. All else is drawn again, whole namespaces and their labels too.
    pub(super) fn with_other_hidden_objects(
        &self,
        rng: &mut Rng,
        sees: impl Fn(&Self, &str, &str) -> bool,
    ) -> Self {
        loop {
            let mut other = Self::random(rng);
            let stays = |namespace| namespace == NAMESPACES[0] || sees(self, namespace, "");
            other.namespaces.retain(|namespace, _| !stays(namespace));
            other
                .namespaces
                .extend(self.namespaces.iter().filter(|(it, _)| stays(it)));
            other
                .services
                .retain(|(namespace, service), _| !sees(self, namespace, service));
            let seen = self
                .services
                .iter()
                .filter(|((namespace, service), _)| sees(self, namespace, service));
            other
                .services
                .extend(seen.map(|(key, objects)| (*key, objects.clone())));
            if NAMESPACES
                .iter()
                .all(|it| sees(self, it, "") == sees(&other, it, ""))
            {
                return other;
            }
        }
    }

    fn zone(&self) -> Zone {
        let namespaces = self.namespaces.iter().map(|(namespace, tenant)| {
            Object::namespace(namespace, LabelSet::new(tenant.map(|it| ("tenant", it)))).unwrap()
        });
        let objects: Vec<_> = namespaces
            .chain(self.services.values().flatten().cloned())
            .collect();
        // The time of the last change tells about the objects too.
        let changed_at = objects.len().try_into().unwrap();
        Index::build(objects, changed_at)
    }
}

/// All Services draw their endpoints and external addresses from the same few, as tenants can.
fn objects(rng: &mut Rng, namespace: &str, service: &str, slot: u8) -> Vec<Object> {
    let ports = || vec![Port::new("http", "TCP", 80).unwrap()];
    let with_ip = |network| ServiceKind::ClusterIp([[10, network, 0, slot].into()].into());
    let kind = match rng.u8(..4) {
        0 => ServiceKind::ExternalName(Box::new(name(&plain_name(rng)))),
        1 => with_ip(96),
        2 if rng.bool() => with_ip(96),
        _ => ServiceKind::Headless,
    };
    let is_headless = kind == ServiceKind::Headless;
    let new = |kind| Service::new(namespace, service, kind, ports(), false).unwrap();
    let external = some(rng, &[1, 2])
        .into_iter()
        .map(|last| IpAddr::from([203, 0, 113, last]));
    let pods = some(
        rng,
        &[("10.1.0.1", "p1"), ("10.1.0.2", "p2"), ("10.96.0.3", "p3")],
    );
    let endpoints = pods.into_iter().map(|(address, pod)| EndpointSpec {
        address,
        pod,
        pod_namespace: namespace,
        ready: rng.u8(..4) > 0,
        zone: "east",
        ..EndpointSpec::default()
    });
    let endpoints: Vec<_> = endpoints.collect();
    let mut slice = Slice::new(
        namespace,
        service,
        Some(service),
        AddressType::Ipv4,
        ports(),
        endpoints.into_iter(),
    )
    .unwrap();
    let mut objects = vec![Object::Service(Arc::new(
        new(kind).with_external(external.collect(), None),
    ))];
    if rng.bool() {
        let kind = if is_headless {
            ServiceKind::Headless
        } else {
            with_ip(97)
        };
        objects.push(Object::Service(Arc::new(new(kind).imported())));
        slice = slice.with_import(service, "east");
    }
    objects.push(Object::Slice(Arc::new(slice)));
    objects
}

fn plain_name(rng: &mut Rng) -> String {
    if rng.bool() {
        return pick(rng, &OUTSIDE).to_owned();
    }
    format!(
        "{}.{}.svc.cluster.local",
        pick(rng, &SERVICES),
        pick(rng, &NAMESPACES)
    )
}

pub(super) fn questions(rng: &mut Rng) -> Vec<(String, Type)> {
    let forms = [
        "S.N.svc.cluster.local",
        "S.N.svc.cluster.local",
        "p1.S.N.svc.cluster.local",
        "10-1-0-2.S.N.svc.cluster.local",
        "_http._tcp.S.N.svc.cluster.local",
        "east.pin._zone.S.N.svc.cluster.local",
        "N.svc.cluster.local",
        "N.pod.cluster.local",
        "10-1-0-1.N.pod.cluster.local",
        "svc.cluster.local",
        "cluster.local",
        "S.N.svc.second.local",
        "S.N.svc.set.local",
        "p1.east.S.N.svc.set.local",
        "N.svc.set.local",
        "svc.set.local",
        "S.N.ext.example",
        "N.ext.example",
        "ext.example",
        "S.N.alias.example",
        "S.N.core.alias.example",
        "S.N.own.svc.cluster.local",
        "S.N.svc.own.svc.cluster.local",
        "O.own.svc.cluster.local",
        "O.cluster.local",
        "O",
        "O",
        "#.0.96.10.in-addr.arpa",
        "#.0.97.10.in-addr.arpa",
        "1.0.1.10.in-addr.arpa",
        "2.0.1.10.in-addr.arpa",
        "1.113.0.203.in-addr.arpa",
        "0.96.10.in-addr.arpa",
    ];
    let question = |form: &str| {
        let name = form
            .replace('S', pick(rng, &SERVICES))
            .replace('N', pick(rng, &NAMESPACES));
        let name = name
            .replace('O', pick(rng, &OUTSIDE))
            .replace('#', &rng.u8(..15).to_string());
        let usual = if form.ends_with("arpa") {
            Type::PTR
        } else {
            Type::A
        };
        (
            name,
            pick(
                rng,
                &[
                    usual,
                    usual,
                    usual,
                    Type::AAAA,
                    Type::SRV,
                    Type::ANY,
                    Type::CNAME,
                    Type::SOA,
                ],
            ),
        )
    };
    forms.repeat(5).into_iter().map(question).collect()
}

/// A policy, as the settings have it.
#[derive(Clone, Debug)]
pub(super) struct Rule {
    pub select: &'static str,
    pub pods: &'static str,
    /// Left out, `none`, or whether it has `same-label` and the namespaces that it lists.
    #[expect(clippy::option_option, reason = "the model is to be plain")]
    pub cluster: Option<Option<(bool, Vec<&'static str>)>>,
    pub outside: Option<Vec<&'static str>>,
    pub is_audit: bool,
}

impl Rule {
    pub(super) fn random(rng: &mut Rng) -> Self {
        let entries = [
            "api.vendor.example",
            "*.cdn.vendor.example",
            "evil.example",
            "*.alias.example",
            "*.10.in-addr.arpa",
        ];
        Self {
            select: pick(
                rng,
                &[
                    "tenant",
                    "tenant=x",
                    "kubernetes.io/metadata.name",
                    "!absent",
                ],
            ),
            pods: pick(rng, &["", "", "", "role=runner", "role=other"]),
            cluster: (rng.u8(..5) > 0)
                .then(|| (rng.u8(..6) > 0).then(|| (rng.bool(), some(rng, &["platform"])))),
            outside: rng.bool().then(|| some(rng, &entries)),
            is_audit: rng.u8(..6) == 0,
        }
    }

    fn policy(&self) -> Policy {
        let list = |entries: &Vec<&str>| {
            let mut list = AllowList::default();
            for entry in entries {
                match entry.strip_prefix("*.") {
                    Some(parent) => list.add_beneath(&name(parent)),
                    None => list.add_exact(&name(entry)),
                }
            }
            list
        };
        Policy {
            name: format!("{self:?}"),
            namespaces: self.select.parse().unwrap(),
            pods: self.pods.parse().unwrap_or_default(),
            cluster: match &self.cluster {
                None => ClusterNames::All,
                Some(None) => ClusterNames::None,
                Some(Some((has_same_label, listed))) => ClusterNames::Some {
                    same_label: has_same_label.then(|| "tenant".to_owned()),
                    namespaces: listed.iter().map(|it| it.as_bytes().to_vec()).collect(),
                },
            },
            outside: self.outside.as_ref().map(list),
            is_audit: self.is_audit,
        }
    }
}

#[derive(Debug)]
pub(super) struct Settings(Vec<&'static str>);

struct NoFiles;

impl Files for NoFiles {
    fn folder(&self) -> &'static str {
        "/"
    }

    fn read(&mut self, _: &str) -> Option<String> {
        None
    }

    fn list(&mut self, _: &str) -> Option<Vec<String>> {
        None
    }
}

const COREFILE: &str = ".:53 {
    rewrite name suffix .core.alias.example .svc.cluster.local answer auto
    kubernetes cluster.local second.local in-addr.arpa {
        pods insecure
        fallthrough in-addr.arpa
    }
    forward . /etc/resolv.conf
}";

impl Settings {
    pub(super) fn random(rng: &mut Rng) -> Self {
        let mut names = some(
            rng,
            &[
                "search-shortcut",
                "corefile",
                "external-domain",
                "multicluster",
                "zonal",
                "aliases",
            ],
        );
        names.extend(
            ["fallthrough", "cut off", "route"]
                .into_iter()
                .filter(|_| rng.u8(..4) == 0),
        );
        Self(names)
    }

    pub(super) fn has(&self, setting: &str) -> bool {
        self.0.contains(&setting)
    }

    fn config(&self) -> ServerConfig {
        let has = |setting| self.has(setting);
        let mut config = ServerConfig {
            search_shortcut: has("search-shortcut"),
            cut_off: has("cut off"),
            fallthrough: Vec::from_iter(has("fallthrough").then(|| name("cluster.local"))),
            ..ServerConfig::default()
        };
        config.zone.hides_serial = true;
        config.zone.zonal = has("zonal");
        config.zone.external_domain = has("external-domain").then(|| name("ext.example"));
        config.zone.clusterset_domain = has("multicluster").then(|| name("set.local"));
        if has("aliases") {
            config.rewrites = aliases(&["alias.example"]);
        }
        if has("route") && has("external-domain") {
            let mut routes = RouteRules::default();
            routes.add(
                &name("ext.example"),
                RouteRule {
                    takes_unknown_names: true,
                    ..RouteRule::PLAIN
                },
            );
            config.routes = Arc::new(routes);
        }
        if has("corefile") {
            let agent = Agent {
                domain: &config.zone.domain,
                has_upstreams: false,
                accepts: &|_| true,
            };
            let rules =
                Corefile::new(&Source::read(COREFILE, &mut NoFiles).unwrap(), agent).unwrap();
            config.corefile = Some(Arc::new(FollowedCorefile {
                rules: Arc::new(rules),
                defaults: Vec::new(),
                for_each_client: None,
                acls_before_coredns: Vec::new(),
                whole_zone: None,
            }));
        }
        config
    }
}

fn aliases(suffixes: &[&str]) -> Arc<Rewrites> {
    let mut rewrites = Rewrites::default();
    for suffix in suffixes {
        rewrites.add_suffix(&name(suffix), &name("svc.cluster.local"));
    }
    Arc::new(rewrites)
}

pub(super) struct Asker {
    zone: Zone,
    config: ServerConfig,
    /// An agent with no policies stands in for CoreDNS. It sees everything.
    coredns: ServerConfig,
    pod: Pod,
    scope: Option<Scope>,
}

pub(super) struct Outcome {
    pub reply: Vec<u8>,
    pub verdict: Verdict,
    /// Those that the agent looked up on the way to its reply.
    pub names: Vec<String>,
    /// By the upstream, from the agent or from CoreDNS.
    pub heard: Vec<String>,
}

impl Asker {
    pub(super) fn new(cluster: &Cluster, rules: &[Rule], settings: &Settings) -> Self {
        let policies: Vec<_> = rules.iter().map(|rule| Arc::new(rule.policy())).collect();
        let pod = Pod {
            id: Id::new(NAMESPACES[0], "client"),
            labels: LabelSet::new([("role", "runner")]),
            ..fixture::pod()
        };
        let zone = cluster.zone();
        Self {
            scope: Scope::new(&policies, &[Candidate::Pod(&pod)], &zone),
            config: settings.config(),
            coredns: ServerConfig {
                rewrites: aliases(&["core.alias.example", "svc.second.local"]),
                ..ServerConfig::default()
            },
            zone,
            pod,
        }
    }

    pub(super) fn ask(&self, (qname, qtype): &(String, Type)) -> Outcome {
        self.serve(&Question::new(name(qname), *qtype), false)
    }

    fn serve(&self, question: &Question, is_coredns: bool) -> Outcome {
        let packet = question.encode(0, Edns::On);
        let query = Query::parse(&packet).unwrap();
        let (mut fetched, mut reply, mut heard) = (Vec::new(), Vec::new(), Vec::new());
        let text = |name: &nodens_wire::Name| name.to_string().trim_end_matches('.').to_owned();
        let config = if is_coredns {
            &self.coredns
        } else {
            &self.config
        };
        loop {
            let recorder = RefCell::new(Recorder::default());
            let inputs = Inputs {
                zone: &self.zone,
                config,
                cache: &|_, _| None,
                fetched: &fetched,
                rotation: 0,
                client: [10, 1, 9, 9].into(),
                pod: Some(&self.pod).filter(|_| config.search_shortcut),
                scope: self.scope.as_ref().filter(|_| !is_coredns),
                is_overdue: false,
                target: None,
                recorder: Some(&recorder),
            };
            let missing = match respond(inputs, &query, Transport::Udp, &mut reply) {
                Action::Reply { verdict, .. } => {
                    let names = recorder
                        .take()
                        .hops
                        .iter()
                        .flat_map(|hop| [text(&hop.shown), text(&hop.name)])
                        .collect();
                    return Outcome {
                        reply,
                        verdict,
                        names,
                        heard,
                    };
                }
                Action::Fetch(Missing::Answer(missing)) => missing,
                Action::Fetch(other) => panic!("nothing is unknown, but it waits for {other:?}"),
            };
            let answer = if missing.via == Via::Routes {
                heard.push(text(&missing.question.name));
                upstreams_answer(&missing.question)
            } else {
                let outcome = self.serve(&missing.question, true);
                heard.extend(outcome.heard);
                Answer::parse(&outcome.reply, 0, &missing.question).unwrap()
            };
            fetched.push((*missing, Served::aged(answer, Duration::ZERO)));
        }
    }
}

/// A tenant runs `evil.example`, and points it at a cluster IP to learn whether that is in use.
fn upstreams_answer(question: &Question) -> Answer {
    let name = question.name.to_string();
    let with_address = |address: [u8; 4]| {
        [
            &b"\x81\x80\0\x01\0\0\0\0\xc0\x0c\0\x01\0\x01\0\0\0\x3c\0\x04"[..],
            &address,
        ]
        .concat()
    };
    let rest = match question.qtype {
        _ if name != "evil.example." && !name.ends_with("vendor.example.") => {
            b"\x81\x83\0\0\0\0\0\0".to_vec()
        }
        Type::A if name == "evil.example." => with_address([10, 96, 0, 3]),
        Type::A => with_address([192, 0, 2, 1]),
        _ => b"\x81\x80\0\0\0\0\0\0".to_vec(),
    };
    fixture::upstream_answer(question, &rest).unwrap()
}
