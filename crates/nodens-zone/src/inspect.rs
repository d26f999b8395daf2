//! Questions about the zone as a whole, for the tools around the server.

use std::borrow::Borrow;
use std::collections::HashSet;
use std::net::IpAddr;

use nodens_wire::{Name, Type};

use crate::answer::dashed;
use crate::answer::endpoints::Endpoints;
use crate::answer::members::Members;
use crate::answer::record_type::RecordType;
use crate::index::budget::Budget;
use crate::model::fields::IMPORT_MARK;
use crate::model::label::Label;
use crate::model::slice::Endpoint;
use crate::{Lookup, Slice, Zone, ZoneConfig};

/// The budget for finding a client's pod. It is small, since that is done for every observed query.
const CLIENT_STEPS: usize = 1024;

impl Zone {
    /// The Service or ServiceImport that `name` is or lies beneath, selected or not, and the labels
    /// in front of it.
    pub(crate) fn split_at_service<'a>(
        &'a self,
        config: &'a ZoneConfig,
        name: &'a Name,
    ) -> Option<(Members<'a>, Vec<&'a [u8]>)> {
        let domain = config.domain_of(name)?;
        let labels: Vec<_> = name.below(domain)?.collect();
        let (members, front) = match &labels[..] {
            [front @ .., service, namespace] if config.external_domain.as_ref() == Some(domain) => {
                (self.members(namespace, service), front)
            }
            [front @ .., service, namespace, b"svc"] if *domain == config.domain => {
                (self.members(namespace, service), front)
            }
            [front @ .., service, namespace, b"svc"] => {
                (self.group(namespace, service, &[IMPORT_MARK]), front)
            }
            _ => return None,
        };
        Some((members?, front.to_vec()))
    }

    /// Every name that the cluster's objects give, with the types that matter there, in a fixed order.
    pub fn questions(&self, config: &ZoneConfig) -> Vec<(Name, Type)> {
        let mut ids: Vec<_> = self.groups.keys().collect();
        ids.sort_unstable();
        let mut questions = Vec::new();
        let mut seen = HashSet::new();
        let mut add = |name: Option<Name>, qtype: Type| {
            questions.extend(
                name.filter(|name| seen.insert((Box::<[u8]>::from(name.as_bytes()), qtype)))
                    .map(|name| (name, qtype)),
            );
        };
        add(config.domain.child([&b"dns-version"[..]]), Type::TXT);
        // This is no query: it is meant to visit everything.
        let budget = Budget::of(usize::MAX);
        for members in ids
            .into_iter()
            .filter_map(|id| Members::of(self, id.borrow()))
        {
            let all = Endpoints::new(self, config, members, &budget);
            let Some(name) = all.name(None) else { continue };
            if matches!(self.lookup(config, &name), Lookup::Alias(_)) {
                add(Some(name), Type::CNAME);
                continue;
            }
            for rtype in RecordType::ALL {
                if rtype.is_at_services() {
                    add(Some(name.clone()), rtype.on_wire());
                }
            }
            let ports = all
                .service
                .ports
                .iter()
                .chain(all.live_slices().flat_map(|slice| &slice.ports));
            for port in ports.filter(|port| !port.name.is_empty()) {
                let labels = [
                    format!("_{}", port.name),
                    format!("_{}", port.protocol.as_str()),
                ];
                add(name.child(labels.iter().map(String::as_bytes)), Type::SRV);
            }
            for &address in all.service.cluster_ips() {
                add(Some(Name::reverse(address)), Type::PTR);
            }
            for endpoint in all
                .live_slices()
                .flat_map(Slice::endpoints)
                .filter(|&endpoint| all.service.serves(endpoint))
            {
                let (Some(address), Some(peers)) = (endpoint.address(), all.around(endpoint))
                else {
                    continue;
                };
                let pod = endpoint.pod_label().filter(|_| all.service.is_headless());
                let labels = [endpoint.hostname(), pod]
                    .into_iter()
                    .flatten()
                    .map(|text| Label::Hostname(text.as_bytes()));
                for label in labels.chain([Label::Address(address)]) {
                    add(
                        peers.name(Some(label)),
                        if address.is_ipv4() {
                            Type::A
                        } else {
                            Type::AAAA
                        },
                    );
                }
                add(Some(Name::reverse(address)), Type::PTR);
            }
        }
        questions
    }

    /// The addresses that another server could mean by `name`: any label of any endpoint will do.
    pub fn addresses_behind(&self, config: &ZoneConfig, name: &Name) -> Vec<IpAddr> {
        let Some((members, front)) = self.split_at_service(config, name) else {
            return Vec::new();
        };
        let budget = Budget::of(usize::MAX);
        let all = Endpoints::new(self, config, members, &budget);
        if front.is_empty() {
            return all.service.cluster_ips().to_vec();
        }
        let label = String::from_utf8_lossy(&front.join(&b'.')).into_owned();
        if let Some(address) = dashed::parse(label.as_bytes())
            .filter(|&address| all.holders(Label::Address(address)).next().is_some())
        {
            return vec![address];
        }
        let served = all.every().filter(|&endpoint| all.service.serves(endpoint));
        served
            .filter(|&endpoint| goes_by(endpoint, &label))
            .filter_map(Endpoint::address)
            .collect()
    }

    /// The namespace and name of the pod that slices give this address, unless they disagree. A ready
    /// endpoint beats one that is not, which may be a pod that has gone.
    pub fn pod_at(&self, address: IpAddr) -> Option<(&str, &str)> {
        let budget = Budget::of(CLIENT_STEPS);
        let any_ready = self.endpoints_at(address, &budget).any(Endpoint::is_ready);
        let mut pods = self
            .endpoints_at(address, &budget)
            .filter(|endpoint| endpoint.is_ready() == any_ready)
            .filter_map(Endpoint::pod);
        pods.next()
            .filter(|&first| pods.all(|other| other == first) && !budget.is_spent())
    }

    /// Whether a cluster name that does not exist was probably made by a resolver's search path.
    pub fn is_search_miss(&self, config: &ZoneConfig, name: &Name) -> bool {
        let Some(labels) = name.below(&config.domain) else {
            return false;
        };
        match labels.collect::<Vec<_>>()[..] {
            [_, namespace, b"svc" | b"pod"] => !self.has_namespace(namespace),
            _ => self.split_at_service(config, name).is_none(),
        }
    }
}

/// Whether the endpoint would answer to `label`, if rank, readiness and the settings are ignored.
pub(crate) fn goes_by(endpoint: Endpoint<'_>, label: &str) -> bool {
    endpoint.hostname() == Some(label)
        || endpoint.pod_label() == Some(label)
        || endpoint.pod().is_some_and(|(_, pod)| pod == label)
        || endpoint
            .address()
            .is_some_and(|address| dashed::parse(label.as_bytes()) == Some(address))
}
