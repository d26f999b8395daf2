//! Whether a name exists, which does not depend on the type of record that is asked for.

use std::borrow::Borrow;
use std::net::IpAddr;

use nodens_wire::{Labels, Name};

use crate::answer::dashed;
use crate::answer::endpoints::Endpoints;
use crate::answer::members::Members;
use crate::answer::node::{Lookup, NameKind, cname};
use crate::answer::ports::PortFilter;
use crate::answer::scope::Scope;
use crate::index::budget::{Budget, MAX_STEPS};
use crate::index::snapshot::Coverage;
use crate::model::fields::IMPORT_MARK;
use crate::{PodRecords, ServiceKind, Slice, Zone, ZoneConfig};

/// The versions of the specifications, as the data of a TXT record.
const DNS_VERSION: &[u8] = b"\x051.1.0";
const MULTICLUSTER_DNS_VERSION: &[u8] = b"\x051.0.0";
/// `pin._zone.<service>.<namespace>.svc`
const ZONAL_LABELS: usize = 5;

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
            return self.find_elsewhere(config, name, budget);
        };
        if !self.synced {
            return Lookup::Unknown;
        }
        let (path, depth) = last_first(labels);
        let pods = config.pod_records != PodRecords::Off;
        let exists = |namespace: &[u8]| self.serves_namespace(config, namespace);
        let kind = match path[..depth.min(path.len())] {
            [b"svc", namespace, service, ref front @ ..] => {
                let members = self.members(namespace, service);
                let Some(members) =
                    members.filter(|found| self.serves_service(config, found.service))
                else {
                    return Lookup::NoSuchName;
                };
                return match front {
                    [b"_zone", rest @ ..] if config.zonal && members.service.is_headless() => {
                        let zone = name.labels().take(depth.saturating_sub(ZONAL_LABELS));
                        self.under_zone(config, members, rest, &zone, budget)
                    }
                    _ => self.under(config, members, front, budget),
                };
            }
            [] => Some(NameKind::Apex),
            [b"svc" | b"dns"] => Some(NameKind::Empty),
            [b"svc", namespace] => exists(namespace).then_some(NameKind::Empty),
            [b"pod"] if pods => Some(NameKind::Empty),
            [b"pod", namespace] if pods => exists(namespace).then_some(NameKind::Empty),
            [b"pod", namespace, label] if pods && exists(namespace) => {
                let address = dashed::parse(label);
                let is_verified = |&address: &IpAddr| {
                    config.pod_records == PodRecords::On || self.has_pod(namespace, address, budget)
                };
                match address.filter(is_verified) {
                    None if address.is_some() && config.pod_records == PodRecords::Verified => {
                        return Lookup::Unknown;
                    }
                    verified => verified.map(NameKind::Pod),
                }
            }
            [b"dns", b"ns"] => Some(NameKind::NameServer),
            [b"dns-version"] => Some(NameKind::Version(DNS_VERSION)),
            _ => None,
        };
        kind.map_or(Lookup::NoSuchName, |kind| self.found(config, kind, budget))
    }

    /// For a name outside the cluster domain.
    #[inline]
    fn find_elsewhere<'a>(
        &'a self,
        config: &'a ZoneConfig,
        name: &'a Name,
        budget: &Budget,
    ) -> Lookup<'a> {
        let below = |domain: &Option<Name>| name.below(domain.as_ref()?).map(last_first);
        if let Some((path, depth)) = below(&config.clusterset_domain) {
            if !(self.synced && self.has_imports) {
                return Lookup::Unknown;
            }
            let path = path.get(..depth);
            return path.map_or(Lookup::NoSuchName, |path| {
                self.find_import(config, path, budget)
            });
        }
        if let Some((path, depth)) = below(&config.external_domain) {
            if !self.synced {
                return Lookup::Unknown;
            }
            return self.find_external(config, &path[..depth.min(path.len())], budget);
        }
        self.lookup_reverse(config, name, budget)
    }

    fn find_import<'a>(
        &'a self,
        config: &'a ZoneConfig,
        path: &[&'a [u8]],
        budget: &Budget,
    ) -> Lookup<'a> {
        let kind = match *path {
            [b"svc", namespace, service, ref front @ ..] => {
                let members = self.group(namespace, service, &[IMPORT_MARK]);
                return members
                    .filter(|found| self.serves_service(config, found.service))
                    .map_or(Lookup::NoSuchName, |members| {
                        self.under(config, members, front, budget)
                    });
            }
            [] => Some(NameKind::Apex),
            [b"svc"] => Some(NameKind::Empty),
            [b"svc", namespace] => {
                (self.serves_namespace(config, namespace)).then_some(NameKind::Empty)
            }
            [b"dns-version"] => Some(NameKind::Version(MULTICLUSTER_DNS_VERSION)),
            _ => None,
        };
        kind.map_or(Lookup::NoSuchName, |kind| self.found(config, kind, budget))
    }

    /// Whether a slice in `namespace` has a pod of that namespace at `address`. Slices in other
    /// namespaces do not count, since their owners could name any pod.
    fn has_pod(&self, namespace: &[u8], address: IpAddr, budget: &Budget) -> bool {
        self.endpoints_at(address, budget).any(|endpoint| {
            let own = endpoint.slice.id.namespace();
            own.as_bytes() == namespace
                && !endpoint.slice.is_imported()
                && endpoint.pod().is_some_and(|(of_pod, _)| of_pod == own)
        })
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
        let kind = match self.service_at(config, address, budget) {
            Some(service) => Members::of(self, service.id.borrow()).map(NameKind::ReverseOfService),
            None if self.has_pointer(config, address, budget) => {
                Some(NameKind::ReverseOfEndpoints(address))
            }
            None if self.coverage == Coverage::All => None,
            None => return Lookup::Unknown,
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
        let near = members.for_this_node(config);
        let is_import = members.service.id.is_import();
        let kind = match (&members.service.kind, front) {
            (ServiceKind::ExternalName(target), []) => return cname(target),
            (ServiceKind::ExternalName(_), _) => None,
            _ if !self.has_slices_of(members.service) && needs_endpoints(all, front) => {
                return Lookup::Unknown;
            }
            (ServiceKind::ClusterIp(_), _) if config.deny_empty_services && is_empty(all) => None,
            (ServiceKind::Headless, []) if all.live_slices().next().is_none() => {
                return members.first_fqdn(budget).map_or(Lookup::NoSuchName, cname);
            }
            (_, []) => Some(NameKind::Service(near)),
            (_, [[b'_', protocol @ ..]]) => {
                has_port(all, PortFilter::Protocol(protocol)).then_some(NameKind::Empty)
            }
            (_, [[b'_', protocol @ ..], [b'_', name @ ..]]) => {
                let filter = PortFilter::Named { name, protocol };
                has_port(all, filter).then_some(NameKind::Port(near, filter))
            }
            (_, [text]) if !is_import => {
                all.label(text).map(|label| NameKind::Label(members, label))
            }
            (ServiceKind::Headless, _) if is_import => in_cluster(all, front),
            _ => None,
        };
        kind.map_or(Lookup::NoSuchName, |kind| self.found(config, kind, budget))
    }

    /// A name at or beneath `_zone` of a headless Service. `front` holds the labels in front of
    /// that, last first.
    fn under_zone<'a>(
        &'a self,
        config: &'a ZoneConfig,
        members: Members<'a>,
        front: &[&[u8]],
        zone: &(impl Iterator<Item = &'a [u8]> + Clone),
        budget: &Budget,
    ) -> Lookup<'a> {
        let all = Endpoints::new(self, config, members, budget);
        let kind = match *front {
            [] | [b"pin" | b"prefer"] => NameKind::Empty,
            [b"pin" | b"prefer", ..] if !self.has_slices_of(members.service) => {
                return Lookup::Unknown;
            }
            [directive @ (b"pin" | b"prefer"), ..] => match all.zone_named(zone) {
                Some(zone) => NameKind::Service(members.within(Scope::Zone(zone))),
                None if directive == b"prefer" => NameKind::Service(members),
                None => NameKind::Service(members.within(Scope::Zone(""))),
            },
            _ => return Lookup::NoSuchName,
        };
        self.found(config, kind, budget)
    }
}

/// The last six of `labels`, last first, and how many there are. A cluster name has more
/// only if it holds a topology zone with dots.
#[inline]
pub(super) fn last_first(labels: Labels<'_>) -> ([&[u8]; 6], usize) {
    let mut path: [&[u8]; 6] = [b""; 6];
    let mut depth = 0;
    for label in labels {
        path = [label, path[0], path[1], path[2], path[3], path[4]];
        depth += 1;
    }
    (path, depth)
}

/// `<hostname>.<cluster>` of an import, last first. A cluster's id has one label or two (KEP-2149).
fn in_cluster<'a>(all: Endpoints<'a, '_>, front: &[&'a [u8]]) -> Option<NameKind<'a>> {
    let mut found = None;
    for cluster in all.live_slices().filter_map(Slice::cluster) {
        let mut rest = front.iter();
        let mut pairs = cluster.rsplit('.').zip(&mut rest);
        if !pairs.all(|(own, asked)| own.as_bytes() == *asked) {
            continue;
        }
        let part = all.within(Scope::Cluster(cluster.as_bytes()));
        match rest.as_slice() {
            // The specification gives one cluster's part of an import no records.
            [] => found = Some(NameKind::Empty),
            [text] => {
                if let Some(label) = part.label(text) {
                    return Some(NameKind::Label(part.members, label));
                }
            }
            _ => {}
        }
    }
    found
}

pub(crate) fn is_empty(all: Endpoints<'_, '_>) -> bool {
    all.zone.has_slices_of(all.service) && all.live_slices().next().is_none()
}

fn needs_endpoints(all: Endpoints<'_, '_>, front: &[&[u8]]) -> bool {
    match front {
        [] | [[b'_', ..]] | [[b'_', ..], [b'_', ..]] => all.service.is_headless(),
        _ if all.service.id.is_import() => all.service.is_headless(),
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
