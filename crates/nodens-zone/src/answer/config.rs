//! The settings that answers depend on. The index does not, so they can change at any time.

use std::net::IpAddr;

use nodens_wire::Name;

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
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ZoneConfig {
    pub domain: Name,
    pub ttl: u32,
    pub pod_names: PodNames,
    pub pod_records: PodRecords,
    /// The addresses of `ns.dns`.
    pub name_servers: Vec<IpAddr>,
}

impl Default for ZoneConfig {
    fn default() -> Self {
        Self {
            domain: "cluster.local".parse().expect("it is a name"),
            ttl: 5,
            pod_names: PodNames::default(),
            pod_records: PodRecords::default(),
            name_servers: Vec::new(),
        }
    }
}
