//! Answers that are caused by a setting, and answers for names outside the cluster domain.

use nodens_wire::{Name, Type};

use super::cause::{Cause, list, text};
use super::{endpoints, ports};
use crate::answer::dashed;
use crate::answer::endpoints::Endpoints;
use crate::answer::lookup::is_empty;
use crate::answer::node::NameKind;
use crate::answer::scope::Scope;
use crate::index::budget::Budget;
use crate::model::slice::Endpoint;
use crate::{AddressType, PodRecords, ServiceKind, Zone, ZoneConfig, ZoneNode};

impl Zone {
    pub(super) fn why_unknown(&self, config: &ZoneConfig, name: &Name) -> Option<Cause> {
        if !self.has_imports && config.domain_of(name) == config.clusterset_domain.as_ref() {
            return Some(Cause::new(
                "imports-not-listed",
                "the ServiceImports have not been listed yet, so the name is left to the cluster's DNS",
                "run `nodens status` to see what is in the way",
            ));
        }
        unverified_pod(config, name)
    }

    /// For a name that does not exist. `None` if the cluster's own objects are the cause.
    pub(super) fn why_left_out(
        &self,
        config: &ZoneConfig,
        name: &Name,
        budget: &Budget,
    ) -> Option<Cause> {
        let domain = config.domain_of(name)?;
        let is_external = config.external_domain.as_ref() == Some(domain);
        let labels: Vec<_> = name.below(domain)?.collect();
        let namespace = match labels[..] {
            [.., namespace] if is_external => Some(namespace),
            [.., namespace, b"svc" | b"pod"] => Some(namespace),
            _ => None,
        };
        let namespace = namespace.filter(|namespace| self.has_namespace(namespace));
        if let Some(namespace) = namespace.filter(|name| !self.serves_namespace(config, name)) {
            return Some(namespace_not_selected(config, &text(namespace)));
        }
        let Some((members, front)) = self.split_at_service(config, name) else {
            return match namespace {
                _ if is_external => Some(absent("no-such-service", "Service", name, namespace)),
                _ if *domain != config.domain => {
                    Some(absent("no-such-import", "ServiceImport", name, namespace))
                }
                Some(_) => unverified_pod(config, name),
                None => None,
            };
        };
        let all = Endpoints::new(self, config, members, budget);
        let service = all.service;
        let id = &service.id;
        if !self.serves_service(config, service) {
            let selector = &config.selection.service_labels;
            return Some(Cause::new(
                "service-not-selected",
                format!("{id} exists, but its labels do not match service-labels: {selector}"),
                "label it, or change that setting",
            ));
        }
        let has_cluster_ip = matches!(service.kind, ServiceKind::ClusterIp(_));
        match front[..] {
            _ if is_external => Some(why_not_external(all, &front)),
            _ if config.deny_empty_services && has_cluster_ip && is_empty(all) => {
                let Cause { why, fix, .. } = endpoints::why_none_served(all);
                let why = format!("empty-services is nxdomain, and {why}");
                Some(Cause::new("empty-service", why, fix))
            }
            [.., b"_zone"] if !id.is_import() => Some(why_not_zonal(all)),
            [] | [.., [b'_', ..]] => None,
            _ if id.is_import() => Some(why_no_imported_endpoint(all)),
            _ => None,
        }
    }
}

fn namespace_not_selected(config: &ZoneConfig, namespace: &str) -> Cause {
    let selection = &config.selection;
    let why = if selection.lists(namespace) {
        let selector = &selection.namespace_labels;
        format!("its labels do not match namespace-labels: {selector}")
    } else {
        format!(
            "the setting namespaces has only {}",
            list(&selection.namespaces)
        )
    };
    Cause::new(
        "namespace-not-selected",
        format!("the namespace {namespace} exists, but {why}"),
        "select it too, if its names should resolve",
    )
}

/// `namespace` is the name's, if that exists.
fn absent(code: &'static str, kind: &str, name: &Name, namespace: Option<&[u8]>) -> Cause {
    let place = namespace.map_or("-A".to_owned(), |namespace| {
        format!("-n {}", text(namespace))
    });
    Cause {
        near: namespace.is_some(),
        ..Cause::new(
            code,
            format!("no {kind} has the name {name}"),
            format!("see `kubectl get {}s {place}`", kind.to_ascii_lowercase()),
        )
    }
}

fn unverified_pod(config: &ZoneConfig, name: &Name) -> Option<Cause> {
    let [label, namespace, b"pod"] = name.below(&config.domain)?.collect::<Vec<_>>()[..] else {
        return None;
    };
    let fix = match config.pod_records {
        PodRecords::On | PodRecords::Off => return None,
        PodRecords::Verified => "the cluster's DNS decides on pods that are behind no Service",
        PodRecords::EndpointsOnly => "for pods that are behind no Service, set cluster-dns",
    };
    let why = format!(
        "pod-records is verified, and no slice in {} has a pod at {}",
        text(namespace),
        dashed::parse(label)?
    );
    Some(Cause::new("pod-not-verified", why, fix))
}

fn why_not_external(all: Endpoints<'_, '_>, front: &[&[u8]]) -> Cause {
    let id = &all.service.id;
    match (&all.service.external, front) {
        (Some(_), [[b'_', name @ ..], [b'_', protocol @ ..]]) => {
            ports::why_no_port(all, Some(name), protocol)
        }
        (Some(_), [_, ..]) => Cause::new(
            "no-such-form",
            format!("in the external domain, {id} has only its own name and SRV names"),
            "ask for one of those",
        ),
        _ => Cause::new(
            "no-external-address",
            format!("{id} has no externalIPs, and no load balancer's address or host name"),
            format!(
                "see `kubectl get service -n {} {}`",
                id.namespace(),
                id.name()
            ),
        ),
    }
}

fn why_not_zonal(all: Endpoints<'_, '_>) -> Cause {
    if !all.config.zonal {
        Cause::new(
            "zonal-off",
            "names under _zone are turned off",
            "set zonal to on",
        )
    } else if all.service.is_headless() {
        let why = "only <zone>.pin and <zone>.prefer stand in front of _zone";
        Cause::new("no-such-form", why, "ask for one of those")
    } else {
        let why = format!(
            "{} is not headless, so it has no names under _zone",
            all.service.id
        );
        Cause::new(
            "not-headless",
            why,
            "give it a trafficDistribution, which kube-proxy follows",
        )
    }
}

/// An SRV record needs its target's name, and that needs the cluster's id.
pub(super) fn nameless_import(node: ZoneNode<'_>, qtype: Type, budget: &Budget) -> Option<Cause> {
    let (NameKind::Service(members) | NameKind::Port(members, _)) = node.kind else {
        return None;
    };
    let all = node.endpoints(members, budget);
    let is_nameless = all.service.id.is_import()
        && all.service.is_headless()
        && all.live_slices().all(|slice| slice.cluster().is_none());
    (is_nameless && qtype == Type::SRV).then(|| why_no_imported_endpoint(all))
}

fn why_no_imported_endpoint(all: Endpoints<'_, '_>) -> Cause {
    let id = &all.service.id;
    if !all.service.is_headless() {
        let why = format!("the ServiceImport {id} is not headless, so its endpoints have no names");
        return Cause::new("not-headless", why, "export a headless Service");
    }
    let served = all.every().filter(|&endpoint| all.serves(endpoint));
    let names = list(served.filter_map(|endpoint| all.canonical_name(endpoint)));
    let fix = if names.is_empty() {
        "its slices need one or two DNS labels as multicluster.kubernetes.io/source-cluster, and a ready endpoint".to_owned()
    } else {
        format!("it has {names}")
    };
    let why = format!("no ready endpoint of the ServiceImport {id} has that <hostname>.<cluster>");
    Cause::new("no-such-endpoint", why, fix)
}

/// For a pinned zone that has no endpoints.
pub(super) fn empty_zone(node: ZoneNode<'_>, budget: &Budget) -> Option<Cause> {
    let NameKind::Service(members) = node.kind else {
        return None;
    };
    let part = node.endpoints(members, budget);
    if part.live_slices().next().is_some() || !members.service.is_headless() {
        return None;
    }
    let all = part.within(Scope::All);
    if all.live_slices().next().is_none() {
        return Some(endpoints::why_none_served(all));
    }
    let served = all.every().filter(|&endpoint| all.serves(endpoint));
    let zones = list(served.filter_map(Endpoint::zone).map(str::escape_debug));
    let fix = if zones.is_empty() {
        "its endpoints have no zone; label the nodes with topology.kubernetes.io/zone".to_owned()
    } else {
        format!("it has some in {zones}; with prefer in place of pin, the name falls back to those")
    };
    let why = format!("{} has no ready endpoint in that zone", all.service.id);
    Some(Cause::new("empty-zone", why, fix))
}

/// What a headless Service's `trafficDistribution` does to this answer.
pub(super) fn topology(node: ZoneNode<'_>, qtype: Type, budget: &Budget) -> Option<String> {
    let (NameKind::Service(members) | NameKind::Port(members, _)) = node.kind else {
        return None;
    };
    let service = members.service;
    let wish = service.distribution.filter(|_| service.is_headless())?;
    if !node.config.same_zone {
        return Some(format!(
            "{} has {wish:?}, which counts only with same-zone: prefer",
            service.id
        ));
    }
    if members.scope != Scope::Nearest {
        return None;
    }
    let chosen = node
        .endpoints(members, budget)
        .nearest(|slice| match (node.kind, qtype) {
            (NameKind::Port(_, filter), _) => filter.numbers(&slice.ports, budget).next().is_some(),
            (_, Type::A) => slice.address_type() == AddressType::Ipv4,
            (_, Type::AAAA) => slice.address_type() == AddressType::Ipv6,
            _ => true,
        });
    let outcome = match (chosen.members.scope, node.zone.node_zone(node.config)) {
        (Scope::Node, _) => "so only its endpoints on this node are given".to_owned(),
        (Scope::Zone(zone), _) => format!("so only its endpoints in {zone:?} are given"),
        (_, Some(zone)) => {
            format!("but no ready endpoint for this question in {zone:?}, so all are given")
        }
        (_, None) => {
            "but this node's zone is not known, so all are given; set node-zone".to_owned()
        }
    };
    Some(format!("{} has {wish:?}, {outcome}", service.id))
}
