//! Whether a name exists. The type asked plays no part in that.

use std::borrow::Borrow;

use nodens_wire::Name;

use crate::answer::dashed;
use crate::answer::endpoints::{Endpoints, Members};
use crate::answer::records::{NameKind, PortFilter, ZoneNode};
use crate::index::budget::{Budget, MAX_STEPS};
use crate::{PodRecords, ServiceKind, Zone, ZoneConfig};

pub enum Lookup<'a> {
    /// The name exists, perhaps with no record of the type asked. NXDOMAIN for such a name would
    /// deny every name below it (RFC 8020).
    Found(ZoneNode<'a>),
    /// The name has a CNAME with this target.
    Alias(&'a Name),
    NoSuchName,
    /// The name may be the cluster's, but this snapshot cannot tell, or not within a query's budget.
    Unknown,
    NotOurs,
}

impl Zone {
    #[inline]
    pub fn lookup<'a>(&'a self, config: &'a ZoneConfig, name: &'a Name) -> Lookup<'a> {
        self.lookup_within(config, name, &Budget::of(MAX_STEPS))
    }

    #[inline]
    pub(crate) fn lookup_within<'a>(
        &'a self,
        config: &'a ZoneConfig,
        name: &'a Name,
        budget: &Budget,
    ) -> Lookup<'a> {
        let lookup = self.find(config, name, budget);
        // A search that was cut short proves nothing.
        if budget.is_spent() {
            Lookup::Unknown
        } else {
            lookup
        }
    }

    #[inline]
    fn find<'a>(&'a self, config: &'a ZoneConfig, name: &'a Name, budget: &Budget) -> Lookup<'a> {
        let Some(labels) = name.below(&config.domain) else {
            return self.lookup_reverse(config, name, budget);
        };
        if !self.synced {
            return Lookup::Unknown;
        }
        // No name has more than five labels in front of the domain. Keep the last six, last first.
        let mut path: [&[u8]; 6] = [b""; 6];
        let mut depth: usize = 0;
        for label in labels {
            path = [label, path[0], path[1], path[2], path[3], path[4]];
            depth += 1;
        }
        let pods = config.pod_records == PodRecords::On;
        let exists = |namespace: &[u8]| self.has_namespace(namespace);
        let kind = match path[..depth.min(path.len())] {
            [b"svc", namespace, service, ref front @ ..] => {
                return self
                    .members(namespace, service)
                    .map_or(Lookup::NoSuchName, |members| {
                        self.under(config, members, front, budget)
                    });
            }
            [] => Some(NameKind::Apex),
            [b"svc" | b"dns"] => Some(NameKind::Empty),
            [b"svc", namespace] => exists(namespace).then_some(NameKind::Empty),
            [b"pod"] if pods => Some(NameKind::Empty),
            [b"pod", namespace] if pods => exists(namespace).then_some(NameKind::Empty),
            [b"pod", namespace, label] if pods && exists(namespace) => {
                dashed::parse(label).map(NameKind::Pod)
            }
            [b"dns", b"ns"] => Some(NameKind::NameServer),
            [b"dns-version"] => Some(NameKind::Version),
            _ => None,
        };
        kind.map_or(Lookup::NoSuchName, |kind| self.found(config, kind, budget))
    }

    #[inline]
    fn found<'a>(
        &'a self,
        config: &'a ZoneConfig,
        kind: NameKind<'a>,
        budget: &Budget,
    ) -> Lookup<'a> {
        Lookup::Found(ZoneNode {
            zone: self,
            config,
            kind,
            steps: budget.left(),
        })
    }

    #[inline]
    pub(crate) fn members(&self, namespace: &[u8], service: &[u8]) -> Option<Members<'_>> {
        let mut id = [b'/'; 127];
        id.get_mut(..namespace.len())?.copy_from_slice(namespace);
        let len = namespace.len() + 1 + service.len();
        id.get_mut(namespace.len() + 1..len)?
            .copy_from_slice(service);
        Members::of(self, &id[..len])
    }

    fn lookup_reverse<'a>(
        &'a self,
        config: &'a ZoneConfig,
        name: &Name,
        budget: &Budget,
    ) -> Lookup<'a> {
        if !self.synced && (name.is_reverse_v4() || name.is_reverse_v6()) {
            return Lookup::Unknown;
        }
        let Some(address) = name.reversed_address() else {
            return Lookup::NotOurs;
        };
        let kind = match self.service_at(address) {
            Some(service) => Members::of(self, service.id.borrow()).map(NameKind::ReverseOfService),
            None if self.services_only => return Lookup::Unknown,
            None => self
                .has_pointer(config, address, budget)
                .then_some(NameKind::ReverseOfEndpoints(address)),
        };
        kind.map_or(Lookup::NotOurs, |kind| self.found(config, kind, budget))
    }

    /// The Service's own name, or one beneath it. `front` holds the labels in front, last first.
    #[inline]
    fn under<'a>(
        &'a self,
        config: &'a ZoneConfig,
        members: Members<'a>,
        front: &[&'a [u8]],
        budget: &Budget,
    ) -> Lookup<'a> {
        let all = Endpoints::new(self, config, members, budget);
        let kind = match (&members.service.kind, front) {
            (ServiceKind::ExternalName(target), []) => return cname(target),
            (ServiceKind::ExternalName(_), _) => None,
            _ if all.zone.services_only && needs_endpoints(all, front) => return Lookup::Unknown,
            (ServiceKind::Headless, []) if all.live_slices().next().is_none() => {
                return members.first_fqdn(budget).map_or(Lookup::NoSuchName, cname);
            }
            (_, []) => Some(NameKind::Service(members)),
            (_, [[b'_', protocol @ ..]]) => {
                has_port(all, PortFilter::Protocol(protocol)).then_some(NameKind::Empty)
            }
            (_, [[b'_', protocol @ ..], [b'_', name @ ..]]) => {
                let filter = PortFilter::Named { name, protocol };
                has_port(all, filter).then_some(NameKind::Port(members, filter))
            }
            (_, [text]) => all.label(text).map(|label| NameKind::Label(members, label)),
            _ => None,
        };
        kind.map_or(Lookup::NoSuchName, |kind| self.found(config, kind, budget))
    }
}

fn needs_endpoints(all: Endpoints<'_, '_>, front: &[&[u8]]) -> bool {
    match front {
        [] | [[b'_', ..]] | [[b'_', ..], [b'_', ..]] => all.service.is_headless(),
        [_label] => true,
        _ => false,
    }
}

fn has_port(all: Endpoints<'_, '_>, filter: PortFilter<'_>) -> bool {
    if all.service.is_headless() {
        all.live_slices()
            .any(|slice| filter.numbers(&slice.ports, all.budget).next().is_some())
    } else {
        filter
            .numbers(&all.service.ports, all.budget)
            .next()
            .is_some()
    }
}

fn cname(target: &Name) -> Lookup<'_> {
    if is_address(target) {
        Lookup::NoSuchName
    } else {
        Lookup::Alias(target)
    }
}

/// The API takes dotted digits for a name, but no such name exists.
pub(crate) fn is_address(name: &Name) -> bool {
    let octet = |label: &[u8]| str::from_utf8(label).is_ok_and(|text| text.parse::<u8>().is_ok());
    name.labels().all(octet) && name.labels().count() == 4
}
