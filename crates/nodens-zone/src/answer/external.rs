//! `<service>.<namespace>.<external domain>`: how a Service is reached from outside the cluster.

use nodens_wire::Name;

use crate::answer::node::{Lookup, NameKind, cname};
use crate::answer::ports::PortFilter;
use crate::index::budget::Budget;
use crate::model::service::External;
use crate::{Service, Zone, ZoneConfig};

impl Zone {
    /// `path` holds the labels in front of the domain, last first.
    pub(super) fn find_external<'a>(
        &'a self,
        config: &'a ZoneConfig,
        path: &[&'a [u8]],
        budget: &Budget,
    ) -> Lookup<'a> {
        let kind = match *path {
            [] => Some(NameKind::Apex),
            [namespace] => (self.serves_namespace(config, namespace)).then_some(NameKind::Empty),
            [namespace, service, ref front @ ..] => {
                let service = self.members(namespace, service).map(|found| found.service);
                let Some(service) = service.filter(|found| self.serves_service(config, found))
                else {
                    return Lookup::NoSuchName;
                };
                let has_port = |filter: PortFilter<'_>| {
                    filter.numbers(&service.ports, budget).next().is_some()
                };
                match (service.external.as_deref(), front) {
                    (Some(External::Hostname(target)), []) => return cname(target),
                    (Some(External::Addresses(_)), []) => {
                        Some(NameKind::External(service, PortFilter::All))
                    }
                    (Some(_), [[b'_', protocol @ ..]]) => {
                        has_port(PortFilter::Protocol(protocol)).then_some(NameKind::Empty)
                    }
                    (Some(_), [[b'_', protocol @ ..], [b'_', name @ ..]]) => {
                        let filter = PortFilter::Named { name, protocol };
                        has_port(filter).then_some(NameKind::External(service, filter))
                    }
                    _ => None,
                }
            }
        };
        kind.map_or(Lookup::NoSuchName, |kind| self.found(config, kind, budget))
    }
}

/// The name that has the Service's external addresses. An SRV target may be no alias (RFC 2782).
pub(crate) fn target(config: &ZoneConfig, service: &Service) -> Option<Name> {
    match service.external.as_deref()? {
        External::Hostname(name) => Some(Name::clone(name)),
        External::Addresses(_) => {
            let labels = [service.id.name(), service.id.namespace()].map(str::as_bytes);
            config.external_domain.as_ref()?.child(labels)
        }
    }
}
