//! Negative answers that are caused by Namespaces and Services, whatever the slices hold.

use nodens_wire::{Name, Type};

use super::cause::{Cause, is_near, list, text};
use super::{endpoints, ports, settings};
use crate::answer::endpoints::Endpoints;
use crate::answer::node::{NameKind, is_address};
use crate::answer::record_type::RecordType;
use crate::index::budget::Budget;
use crate::{Id, PodRecords, ServiceKind, Zone, ZoneConfig, ZoneNode};

impl Zone {
    fn service_ids(&self) -> impl Iterator<Item = &Id> {
        self.groups
            .iter()
            .filter(|(id, group)| group.service.is_some() && !id.is_import())
            .map(|(id, _)| id)
    }

    pub(super) fn why_no_name(&self, config: &ZoneConfig, name: &Name, budget: &Budget) -> Cause {
        if let Some((members, front)) = self.split_at_service(config, name) {
            return under_service(Endpoints::new(self, config, members, budget), &front);
        }
        let labels: Vec<_> = name
            .below(&config.domain)
            .into_iter()
            .flatten()
            .map(text)
            .collect();
        let labels: Vec<_> = labels.iter().map(String::as_str).collect();
        let domain = &config.domain;
        match labels[..] {
            [.., "pod"] if config.pod_records == PodRecords::Off => Cause::new(
                "pod-records-off",
                format!("names under pod.{domain} are turned off"),
                "set pod-records to on",
            ),
            [ref front @ .., namespace, "svc" | "pod"]
                if !self.has_namespace(namespace.as_bytes()) =>
            {
                self.no_namespace(config, namespace, front.last().copied())
            }
            [ref front @ .., service, namespace, "svc"] => self.no_service(
                config,
                &Id::new(namespace, service),
                front.is_empty(),
                budget,
            ),
            [.., namespace, "pod"] => Cause::new(
                "not-an-address",
                format!(
                    "only an address with dashes for its dots stands in front of {namespace}.pod.{domain}"
                ),
                "to reach a pod by its name, put it behind a headless Service",
            ),
            [ref front @ .., service, namespace]
                if self.service(&Id::new(namespace, service)).is_some() =>
            {
                let meant = [front, &[service, namespace, "svc"]].concat().join(".");
                Cause::new(
                    "no-such-form",
                    "the label svc is missing",
                    format!("ask for {meant}.{domain}"),
                )
            }
            _ => {
                let why = format!(
                    "no name in {domain} has this form; a search path makes such names of outside ones"
                );
                Cause {
                    near: false,
                    ..Cause::new(
                        "no-such-form",
                        why,
                        format!("a Service is <service>.<namespace>.svc.{domain}"),
                    )
                }
            }
        }
    }

    fn no_namespace(&self, config: &ZoneConfig, namespace: &str, service: Option<&str>) -> Cause {
        let similar = list(
            self.namespaces
                .keys()
                .filter(|id| is_near(namespace, id.name())),
        );
        let elsewhere = self.service_ids().filter(|id| Some(id.name()) == service);
        let elsewhere = list(elsewhere.map(|id| full_name(config, id)));
        let fix = [
            (&similar, "did you mean the namespace {}?"),
            (&elsewhere, "a Service of that name is at {}"),
        ];
        suggest(
            "no-such-namespace",
            format!("there is no namespace {namespace}"),
            &fix,
            "see `kubectl get namespaces`",
        )
    }

    fn no_service(
        &self,
        config: &ZoneConfig,
        id: &Id,
        asked_for_itself: bool,
        budget: &Budget,
    ) -> Cause {
        let namespace = id.namespace();
        let name = id.name();
        let similar = self
            .service_ids()
            .filter(|other| other.namespace() == namespace && is_near(name, other.name()));
        let similar = list(similar.map(|other| full_name(config, other)));
        let elsewhere = list(
            self.service_ids()
                .filter(|other| other.name() == name)
                .map(|other| full_name(config, other)),
        );
        let orphans = list(
            self.groups
                .get(id)
                .into_iter()
                .flat_map(|group| &group.slices)
                .map(|(_, slice)| &slice.id),
        );
        let local = self
            .slices
            .values()
            .filter(|slice| slice.id.namespace() == namespace)
            .flat_map(|slice| slice.endpoints());
        let pods = local.filter(|endpoint| {
            endpoint.hostname() == Some(name) || endpoint.pod_label() == Some(name)
        });
        let as_pod =
            list(pods.filter_map(|pod| {
                Endpoints::serving(self, config, pod, budget)?.canonical_name(pod)
            }));
        let fix = [
            (&similar, "did you mean {}?"),
            (&elsewhere, "the same name is in another namespace: {}"),
            (&as_pod, "a pod of that name is at {}"),
            (
                &orphans,
                "create the Service: without it, the slice {} gives nothing",
            ),
        ];
        let why = format!("there is no Service {name} in the namespace {namespace}");
        let cause = suggest(
            "no-such-service",
            why,
            &fix,
            &format!("see `kubectl get services -n {namespace}`"),
        );
        Cause {
            near: cause.near || asked_for_itself,
            ..cause
        }
    }
}

fn full_name(config: &ZoneConfig, service: &Id) -> String {
    format!(
        "{}.{}.svc.{}",
        service.name(),
        service.namespace(),
        config.domain
    )
}

/// Each suggestion is what was found and a sentence to put it in.
fn suggest(
    code: &'static str,
    why: String,
    suggestions: &[(&String, &str)],
    otherwise: &str,
) -> Cause {
    let found = suggestions.iter().filter(|(found, _)| !found.is_empty());
    let fixes: Vec<_> = found
        .map(|(found, sentence)| sentence.replace("{}", found))
        .collect();
    Cause {
        code,
        why,
        near: !fixes.is_empty(),
        fix: if fixes.is_empty() {
            otherwise.to_owned()
        } else {
            fixes.join("\n")
        },
    }
}

fn under_service(all: Endpoints<'_, '_>, front: &[&[u8]]) -> Cause {
    let id = &all.service.id;
    let target = if let ServiceKind::ExternalName(target) = &all.service.kind {
        Some(&**target)
    } else {
        None
    };
    match (target, front) {
        (Some(target), []) if is_address(target) => Cause::new(
            "external-name-is-address",
            format!("the externalName of {id} is {target}, an IP address; it must be a DNS name"),
            "make it a headless Service with no selector, and put the address in an EndpointSlice",
        ),
        (Some(target), _) => Cause::new(
            "beneath-external-name",
            format!("{id} is an ExternalName, and has no names beneath it"),
            format!("ask for the name under {target} itself"),
        ),
        (None, []) => endpoints::why_none_served(all),
        (None, [[b'_', protocol @ ..]]) => ports::why_no_port(all, None, protocol),
        (None, [[b'_', name @ ..], [b'_', protocol @ ..]]) => {
            ports::why_no_port(all, Some(name), protocol)
        }
        (None, _) => endpoints::why_no_label(
            all,
            &front
                .iter()
                .map(|label| text(label))
                .collect::<Vec<_>>()
                .join("."),
        ),
    }
}

pub(super) fn why_no_data(node: ZoneNode<'_>, name: &Name, qtype: Type, budget: &Budget) -> Cause {
    if let Some(cause) = settings::empty_zone(node, budget) {
        return cause;
    }
    let present: Vec<_> = RecordType::ALL
        .into_iter()
        .map(RecordType::on_wire)
        .filter(|&rtype| {
            node.each(rtype, 0, budget, |_, _: &[u8], _| Err(nodens_wire::Full)) == Ok(true)
        })
        .collect();
    let (asked, other, other_type) = if qtype == Type::A {
        ("IPv4", "IPv6", Type::AAAA)
    } else {
        ("IPv6", "IPv4", Type::A)
    };
    match node.kind {
        NameKind::Service(all) | NameKind::Port(all, _) if all.service.is_pending() => Cause::new(
            "no-cluster-ip",
            format!(
                "the Service {} has no cluster IP yet: the API assigns one when it is created",
                all.service.id
            ),
            "read it from the cluster, or give it a clusterIP in the file",
        ),
        _ if matches!(qtype, Type::A | Type::AAAA) && present.contains(&other_type) => Cause::new(
            "wrong-family",
            format!("it has {other} addresses only, and {qtype} asks for {asked}"),
            format!(
                "ask for {other_type}, or give the Service both families with ipFamilyPolicy: PreferDualStack"
            ),
        ),
        NameKind::Service(all) | NameKind::Label(all, _) if qtype == Type::SRV => Cause::new(
            "no-ports",
            format!(
                "{} has no port with a number, and an SRV record needs one",
                all.service.id
            ),
            "add ports to the Service, and to any slice that was made by hand",
        ),
        NameKind::Empty => Cause::new(
            "only-names-beneath",
            format!(
                "{name} has only names beneath it, as a namespace has. That is NODATA, at which musl (Alpine) ends its search: \
                 a short name that is also a namespace's never gets further"
            ),
            "ask for a name beneath it; if an outside name was meant, end that with a dot",
        ),
        _ => Cause::new(
            "no-such-type",
            format!("the name exists, but has no {qtype} record"),
            format!("it has: {}", list(present)),
        ),
    }
}
