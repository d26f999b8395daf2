//! The addresses of Services that the settings name, so that none has to be typed in.

use std::net::IpAddr;

use nodens_zone::{Id, Zone};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Discovered {
    /// Of `--cluster-dns-service`.
    pub cluster_dns: Vec<IpAddr>,
    /// Of `--take-service`.
    pub taken: Vec<IpAddr>,
}

/// A Service's cluster IPs. Before the index has them, the kubelet's environment gives the first.
pub(crate) fn cluster_ips(zone: &Zone, service: Option<&Id>) -> Vec<IpAddr> {
    let Some(service) = service else {
        return Vec::new();
    };
    let known = zone.cluster_ips(service);
    if known.is_empty() {
        service_address_from_env(service.name())
            .into_iter()
            .collect()
    } else {
        known.to_vec()
    }
}

pub fn service_address_from_env(service: &str) -> Option<IpAddr> {
    std::env::var(format!(
        "{}_SERVICE_HOST",
        service.to_ascii_uppercase().replace('-', "_")
    ))
    .ok()?
    .parse()
    .ok()
}
