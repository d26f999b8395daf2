//! The settings in force, and noticing when they should change.

use std::net::IpAddr;

use anyhow::Result;
use nodens_zone::Zone;

use super::{Resolved, Settings};
use crate::discovery::{self, Discovered};

pub(crate) struct Current {
    pub resolved: Resolved,
    settings: Settings,
    discovered: Discovered,
}

impl Settings {
    fn discover(&self, zone: &Zone) -> Discovered {
        let [cluster_dns, taken] = [&self.cluster_dns_service, &self.take_service]
            .map(|service| discovery::cluster_ips(zone, service.as_ref().map(|service| &service.0)));
        Discovered { cluster_dns, taken }
    }
}

impl Current {
    pub(crate) fn load(settings: Settings) -> Result<Self> {
        let discovered = settings.discover(&Zone::default());
        Ok(Self { resolved: settings.resolve(&discovered)?, settings, discovered })
    }

    /// Returns what was in force before, if that has changed.
    pub(crate) fn refresh(&mut self, zone: &Zone) -> Option<Resolved> {
        let discovered = self.settings.discover(zone);
        if discovered == self.discovered {
            return None;
        }
        self.discovered = discovered;
        let resolved =
            self.settings.resolve(&self.discovered).inspect_err(|error| tracing::error!("{error:#}")).ok()?;
        Some(std::mem::replace(&mut self.resolved, resolved))
    }

    /// The addresses of the cluster's DNS that the index shows no pod behind.
    pub(crate) fn unserved_cluster_dns(&self, zone: &Zone) -> Vec<IpAddr> {
        let Some(service) = self.settings.cluster_dns_service.as_ref().filter(|_| zone.is_synced()) else {
            return Vec::new();
        };
        self.discovered
            .cluster_dns
            .iter()
            .copied()
            .filter(|&address| !zone.has_backend(&service.0, address))
            .collect()
    }
}
