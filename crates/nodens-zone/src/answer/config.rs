//! The settings that answers depend on. The index does not, so they can change at any time.

use std::collections::BTreeSet;
use std::net::IpAddr;

use nodens_wire::Name;

use crate::Selector;

/// What a pod's name does under a headless Service.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PodNames {
    /// It resolves, and stands in SRV targets and PTRs where there is no hostname.
    #[default]
    Canonical,
    /// It resolves, but SRV targets and PTRs are as in CoreDNS.
    Alias,
    Off,
}

/// Whether `<dashed-address>.<namespace>.pod` resolves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PodRecords {
    #[default]
    On,
    Off,
    /// If a slice of that namespace has such a pod. Of other addresses the zone cannot tell.
    Verified,
    /// As `Verified`, for an agent with no cluster DNS to ask. Other addresses get NXDOMAIN.
    EndpointsOnly,
}

/// The Services that have names. The default is all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    /// Empty for all.
    pub namespaces: BTreeSet<String>,
    pub namespace_labels: Selector,
    pub service_labels: Selector,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ZoneConfig {
    pub domain: Name,
    pub ttl: u32,
    pub pod_names: PodNames,
    pub pod_records: PodRecords,
    /// The addresses of `ns.dns`.
    pub name_servers: Vec<IpAddr>,
    pub selection: Selection,
    /// Whether a cluster IP with no endpoint behind it has no name.
    pub deny_empty_services: bool,
    /// Where Services have their external addresses.
    pub external_domain: Option<Name>,
    /// Where ServiceImports have their names.
    pub clusterset_domain: Option<Name>,
    /// Whether headless Services have `<zone>.pin._zone` and `<zone>.prefer._zone`.
    pub zonal: bool,
    /// Whether headless Services follow their `trafficDistribution`.
    pub same_zone: bool,
    /// The node's topology zone, in lower case. It overrides what the slices say.
    pub node_zone: Option<String>,
}

impl ZoneConfig {
    /// The cluster's, the clusterset's or the external domain, whichever is first to hold `name`.
    #[inline]
    pub fn domain_of(&self, name: &Name) -> Option<&Name> {
        let others = self.clusterset_domain.iter().chain(&self.external_domain);
        std::iter::once(&self.domain)
            .chain(others)
            .find(|domain| name.below(domain).is_some())
    }

    /// The namespace that owns `name`, if it is at or beneath a namespace's name in one of the domains.
    pub fn namespace_of<'a>(&self, name: &'a Name) -> Option<&'a [u8]> {
        let domain = self.domain_of(name)?;
        let labels = name.below(domain)?;
        let (before_last, last) = labels.fold((None, None), |(_, last), label| (last, Some(label)));
        match last? {
            b"svc" | b"pod" if Some(domain) != self.external_domain.as_ref() => before_last,
            namespace => Some(namespace).filter(|_| Some(domain) == self.external_domain.as_ref()),
        }
    }

    /// Whether only a setting gives `name` a meaning, so that the cluster's DNS may not know it.
    pub fn is_extension(&self, name: &Name) -> bool {
        match self.domain_of(name) {
            Some(domain) if *domain != self.domain => true,
            Some(_) => self.zonal && name.labels().any(|label| label == b"_zone"),
            None => false,
        }
    }
}

impl Default for ZoneConfig {
    fn default() -> Self {
        Self {
            domain: "cluster.local".parse().expect("it is a name"),
            ttl: 5,
            pod_names: PodNames::default(),
            pod_records: PodRecords::default(),
            name_servers: Vec::new(),
            selection: Selection::default(),
            deny_empty_services: false,
            external_domain: None,
            clusterset_domain: None,
            zonal: false,
            same_zone: false,
            node_zone: None,
        }
    }
}
