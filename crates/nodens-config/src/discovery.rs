//! The addresses of Services that the settings name, so that none has to be typed in.

use std::collections::HashMap;
use std::net::IpAddr;

use nodens_wire::Name;
use nodens_zone::Zone;

use crate::settings::StartupSettings;
use crate::values::ServiceName;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Discovered {
    /// Of `--cluster-dns-service`.
    pub cluster_dns: Vec<IpAddr>,
    /// Of `--take-service`.
    pub taken: Vec<IpAddr>,
    /// Of the servers that the `kube-dns` ConfigMap gives by name.
    pub servers: HashMap<Name, Vec<IpAddr>>,
}

impl Discovered {
    /// Before the index has a Service, the kubelet's environment gives its first address.
    pub(crate) fn at_start(settings: &StartupSettings) -> Self {
        let from_env = |service: Option<&ServiceName>| {
            Vec::from_iter(service.and_then(|service| service_address_from_env(service.0.name())))
        };
        Self {
            cluster_dns: from_env(settings.cluster_dns_service.as_ref()),
            taken: from_env(settings.take_service.as_ref()),
            servers: HashMap::new(),
        }
    }

    /// A Service that is gone keeps its last addresses, which running pods still have.
    pub(crate) fn follow(&mut self, settings: &StartupSettings, zone: &Zone) {
        for (service, addresses) in [
            (&settings.cluster_dns_service, &mut self.cluster_dns),
            (&settings.take_service, &mut self.taken),
        ] {
            let known = service.as_ref().map(|service| zone.cluster_ips(&service.0));
            if let Some(known) = known.filter(|known| !known.is_empty()) {
                known.clone_into(addresses);
            }
        }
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
