//! A few words on a negative answer under a Service that exists, for an Extended DNS Error.

use nodens_wire::{Name, Type};

use crate::answer::endpoints::Endpoints;
use crate::answer::lookup::last_first;
use crate::index::budget::Budget;
use crate::inspect::goes_by;
use crate::{ServiceKind, Zone, ZoneConfig};

/// A hint is not worth a long search.
const STEPS: usize = 256;

impl Zone {
    /// `exists` tells NODATA from NXDOMAIN. Any other miss costs one lookup of a Service at most.
    pub fn hint(
        &self,
        config: &ZoneConfig,
        name: &Name,
        qtype: Type,
        exists: bool,
    ) -> Option<&'static str> {
        let (path, depth) = last_first(name.below(&config.domain)?);
        let [b"svc", namespace, service, ref front @ ..] = path[..depth.min(path.len())] else {
            return None;
        };
        let members = self.members(namespace, service)?;
        if !self.serves_service(config, members.service) {
            return None;
        }
        let budget = Budget::of(STEPS);
        let all = Endpoints::new(self, config, members, &budget);
        let has_none_ready = || members.service.is_headless() && all.live_slices().next().is_none();
        Some(match front {
            _ if exists && matches!(qtype, Type::A | Type::AAAA) => {
                "nodens: the name has no address in this family"
            }
            _ if exists => "nodens: the name has no record of this type",
            _ if matches!(members.service.kind, ServiceKind::ExternalName(_)) => {
                if front.is_empty() {
                    "nodens: the Service's externalName is an address, and not a name"
                } else {
                    "nodens: an ExternalName Service has no names beneath it"
                }
            }
            [[b'_', ..], ..] if !has_none_ready() => "nodens: the Service has no such port",
            [] | [[b'_', ..], ..] if all.every().next().is_none() => {
                "nodens: the Service has no endpoints"
            }
            [] | [[b'_', ..], ..] => "nodens: no endpoint of the Service is ready",
            [label] => {
                let label = str::from_utf8(label).ok()?;
                match all.every().find(|&endpoint| goes_by(endpoint, label)) {
                    Some(endpoint) if !all.service.serves(endpoint) => {
                        "nodens: that endpoint of the Service is not ready"
                    }
                    Some(_) if !all.service.is_headless() => {
                        "nodens: pods have their names only under a headless Service"
                    }
                    _ => "nodens: no ready endpoint of the Service has that name",
                }
            }
            _ => "nodens: a Service has no name of this form",
        })
    }
}
